// Scheduler is a small Kubernetes scheduler built on snug.
//
//	go run ./examples/scheduler -kubeconfig ~/.kube/config -config examples/scheduler/packing.yaml
//
// It binds the pods whose schedulerName has a profile in the configuration. Pods
// that share the label pod-group.scheduling.sigs.k8s.io/name are bound only when
// all of them fit, and there are as many as their label
// pod-group.scheduling.sigs.k8s.io/min-available says.
//
// What it cannot place gets the condition PodScheduled=False, with the reason
// Unschedulable, which is what autoscalers look for.
//
// It neither preempts nor elects a leader: run one copy.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/snug/snug/kube"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "`file` that names the cluster (default: the one this pod runs in)")
	config := flag.String("config", "", "KubeSchedulerConfiguration `file` (required)")
	flag.Parse()
	if err := connectAndRun(*kubeconfig, *config); err != nil {
		fmt.Fprintln(os.Stderr, "scheduler:", err)
		os.Exit(2)
	}
}

func connectAndRun(kubeconfig, configPath string) error {
	if configPath == "" {
		return errors.New("-config is required; see packing.yaml beside the source")
	}
	file, err := os.Open(configPath)
	if err != nil {
		return err
	}
	config, err := kube.ReadConfig(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return fmt.Errorf("%s: %w", configPath, err)
	}
	rest, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	rest.QPS, rest.Burst = 200, 400
	client, err := kubernetes.NewForConfig(rest)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return run(ctx, client, config, slog.Default())
}

// Package controller implements the controller subcommand. The elected replica watches the
// cluster, plans at an interval with a [repack.Tracker], and executes the plans with
// package drive.
package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/drive"
	"github.com/snug/snug/kube/internal/cli/options"
	"github.com/snug/snug/kube/internal/lease"
	"github.com/snug/snug/kube/internal/live"
)

// componentName is the name of the leader's Lease, of the ConfigMap with the state, and of the source of Events.
const componentName = "snug-controller"

// The timing of the leader election is that of Kubernetes' own controllers.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// Options are the parsed flags of the subcommand.
type Options struct {
	Common *options.Common
	Plan   *options.Plan
	Driver drive.Options

	Pools                                []string // empty means that nothing is changed
	Interval, UnneededFor, DelayAfterAdd time.Duration
	Backoff                              time.Duration
	TimeLimit                            time.Duration // of one run; 0 means no limit
	MakeRoom                             bool
	MetricsAddress                       string // empty means no server
	Logger                               *slog.Logger
}

func (o *Options) validate() error {
	if o.Interval <= 0 {
		return fmt.Errorf("--interval: got %v, expected a duration > 0", o.Interval)
	}
	durations := map[string]time.Duration{"unneeded-for": o.UnneededFor, "delay-after-add": o.DelayAfterAdd, "backoff": o.Backoff, "time-limit": o.TimeLimit}
	for _, flag := range slices.Sorted(maps.Keys(durations)) {
		if durations[flag] < 0 {
			return fmt.Errorf("--%s: got %v, expected a duration >= 0", flag, durations[flag])
		}
	}
	if slices.Contains(o.Pools, "") {
		return errors.New("--pool is empty: expected the name of a pool, as \"kubectl snug report\" shows it")
	}
	return nil
}

// isDryRun reports whether the controller may change nothing.
func (o *Options) isDryRun() bool { return len(o.Pools) == 0 }

// A configError is an error in the flags that only the cluster reveals. It ends the
// controller, whereas every other error is logged and retried.
type configError struct{ error }

func (e configError) Unwrap() error { return e.error }

// An environment holds what outlives a term of leadership.
type environment struct {
	options Options
	levels  []string // the node labels of the fabric
	config  *rest.Config
	clients live.Clients
	driver  *drive.Driver // for Undo and Release; each run has options of its own
	metrics *metricSet
	events  record.EventRecorder // nil in a dry run

	isReady atomic.Bool // whether this replica is on standby, or its last reconciliation succeeded
}

// Run runs the controller until ctx ends, and then returns nil once the run in progress
// has been cleaned up. It returns an error only for invalid options.
func Run(ctx context.Context, o Options) (err error) {
	if err := o.validate(); err != nil {
		return err
	}
	env := &environment{options: o, metrics: newMetricSet()}
	if env.options.Driver.Adapter, err = o.Common.AdapterOptions(); err != nil {
		return err
	}
	if _, err := kube.NewAdapter(env.options.Driver.Adapter); err != nil {
		return err
	}
	if env.levels, err = o.Common.Model.FabricLevels(); err != nil {
		return err
	}
	if env.config, err = o.Common.Connection.RESTConfig(); err != nil {
		return err
	}
	if env.clients, err = live.NewClients(env.config); err != nil {
		return err
	}
	if env.driver, err = drive.New(env.config, env.options.Driver); err != nil {
		return err
	}
	if o.MetricsAddress != "" {
		stop, err := env.startServer()
		if err != nil {
			return fmt.Errorf("--metrics-address: %w", err)
		}
		defer stop()
	}
	o.Logger.Info("starting", "version", options.Version(), "server", env.config.Host, "pools", o.Pools, "dry_run", o.isDryRun())
	defer o.Logger.Info("stopped")
	if o.isDryRun() {
		return env.reconcileUntilDone(ctx)
	}
	// client-go logs through the context, which keeps its messages in the same JSON stream.
	ctx = klog.NewContext(ctx, logr.FromSlogHandler(cancellationFilter{o.Logger.Handler()}))
	// Only ReplacementFailed repeats, so a small cache suffices. The default grows to 5 MB of deleted pods.
	broadcaster := record.NewBroadcaster(record.WithContext(context.WithoutCancel(ctx)), record.WithCorrelatorOptions(record.CorrelatorOptions{LRUCacheSize: 128}))
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: env.clients.Typed.CoreV1().Events("")})
	env.events = broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: componentName})
	for ctx.Err() == nil {
		if err := env.runTerm(ctx); errors.As(err, new(configError)) {
			return err
		}
	}
	return nil
}

// A cancellationFilter drops the errors that client-go logs for the requests that a shutdown cancels.
type cancellationFilter struct{ slog.Handler }

func (f cancellationFilter) Handle(ctx context.Context, record slog.Record) error {
	for attribute := range record.Attrs {
		if err, _ := attribute.Value.Any().(error); errors.Is(err, context.Canceled) {
			return nil
		}
	}
	return f.Handler.Handle(ctx, record)
}

// runTerm waits to become the leader, and reconciles until ctx ends or leadership is lost.
func (env *environment) runTerm(ctx context.Context) error {
	host, _ := os.Hostname() // the name only helps operators to find the leader
	identity := host + "_" + rand.String(8)
	config := leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: env.options.Driver.LockNamespace, Name: componentName},
			Client:    env.clients.Typed.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
		},
		LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
	}
	config.Callbacks.OnNewLeader = func(leader string) {
		if leader != identity { // a standby replica must be ready, or a rolling update would stall
			env.isReady.Store(true)
		}
	}
	defer env.metrics.resetGauges()
	return lease.Hold(ctx, config, klog.FromContext(ctx), func(ctx context.Context) error {
		env.metrics.leader.Set(1)
		return env.reconcileUntilDone(ctx)
	})
}

// reconcileUntilDone reconciles at every interval until ctx ends or a [configError] occurs.
func (env *environment) reconcileUntilDone(ctx context.Context) error {
	r := &reconciler{env: env, options: &env.options, log: env.options.Logger, retryAfter: map[string]time.Time{}, lastMessages: map[string]string{}}
	defer r.stopWatching()
	for {
		err := r.reconcile(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.As(err, new(configError)):
			return err
		case err != nil:
			r.log.Error("reconciliation failed", "error", err)
			env.metrics.errors.Inc()
		}
		env.isReady.Store(err == nil)
		if !r.waitForNextReconciliation(ctx) {
			return nil
		}
	}
}

// startServer serves the metrics and the health probes until stop is called.
func (env *environment) startServer() (stop func(), err error) {
	listener, err := net.Listen("tcp", env.options.MetricsAddress)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(env.metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !env.isReady.Load() {
			http.Error(w, "not ready: see the log", http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	env.options.Logger.Info("serving metrics", "address", listener.Addr().String())
	go func() { _ = server.Serve(listener) }() // returns when the server is closed
	return func() { _ = server.Close() }, nil
}

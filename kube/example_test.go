package kube_test

import (
	"fmt"
	"log"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/score"
)

func cpuNode(name, cpu string) *v1.Node {
	return &v1.Node{
		Name:   name,
		Status: v1.NodeStatus{Allocatable: v1.ResourceList{"cpu": resource.MustParse(cpu), "pods": resource.MustParse("110")}},
	}
}

func cpuPod(name, cpu, node string) *v1.Pod {
	requests := v1.ResourceList{"cpu": resource.MustParse(cpu)}
	return &v1.Pod{
		Name: name,
		Spec: v1.PodSpec{NodeName: node, Containers: []v1.Container{{Resources: v1.ResourceRequirements{Requests: requests}}}},
	}
}

func loadObjects(opts kube.Options, objects ...runtime.Object) *kube.Adapter {
	adapter, err := kube.NewAdapter(opts)
	if err != nil {
		log.Fatal(err)
	}
	for _, obj := range objects {
		if err := adapter.Set(obj); err != nil {
			log.Fatal(err)
		}
	}
	return adapter
}

// The heart of a scheduler: pick a node for each pending pod, and reserve it.
func Example() {
	config, err := kube.NewConfig(kube.Strategy{Type: "MostAllocated"})
	if err != nil {
		log.Fatal(err)
	}
	adapter := loadObjects(kube.Options{Config: config}, cpuNode("a", "4"), cpuNode("b", "4"),
		cpuPod("api", "1", ""), cpuPod("cache", "2", ""), cpuPod("db", "4", ""))

	placer, err := score.NewPlacer(adapter.Cluster(), config.Profiles()[0].Scorer(), score.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, pod := range adapter.Pending() {
		if pod.Gated || len(pod.Unmodelled) > 0 {
			continue
		}
		if pick, ok := placer.Best(pod.Shape); ok && adapter.Reserve(pod, pick) == nil {
			fmt.Println("bind", pod.Key, "to", adapter.Cluster().NodeName(pick.Node))
		}
	}
	// Output:
	// bind default/api to a
	// bind default/cache to a
	// bind default/db to b
}

func ExampleAdapter_Explain() {
	adapter := loadObjects(kube.Options{}, cpuNode("a", "4"), cpuNode("b", "4"),
		cpuPod("db", "2", "a"), cpuPod("web", "1", ""), cpuPod("huge", "8", ""))

	for _, pod := range adapter.Pending() {
		e, err := adapter.Explain(pod.Key)
		if err != nil {
			log.Fatal(err)
		}
		if e.Message != "" {
			fmt.Println(pod.Name+":", e.Message)
		}
		for _, r := range e.Ranking {
			fmt.Println(pod.Name, "on", r.Node, "scores", r.Plugins["NodeResourcesFit"])
		}
	}
	// Output:
	// huge: 0/2 nodes are available: 2 Insufficient cpu.
	// web on b scores 75
	// web on a scores 25
}

func ExampleAdapter_Handler() {
	adapter := loadObjects(kube.Options{})
	var mu sync.Mutex // hold it too while using the adapter or its cluster
	handler := adapter.Handler(&mu, func(err error) {
		if err != nil {
			log.Print(err)
		}
	})

	// Informers make these calls, once given the handler by AddEventHandler.
	db := cpuPod("db", "3", "a")
	handler.OnAdd(db, true) // before its node
	handler.OnAdd(cpuNode("a", "4"), true)
	node, _ := adapter.Cluster().LookupNode("a")
	fmt.Println(adapter.Cluster().Balance(node, "cpu").Room)
	handler.OnDelete(cache.DeletedFinalStateUnknown{Key: "default/db", Obj: db})
	fmt.Println(adapter.Cluster().Balance(node, "cpu").Room)
	// Output:
	// 1000
	// 4000
}

func ExampleAdapter_ConvertPod() {
	pod := cpuPod("web", "500m", "")
	pod.Spec.Overhead = v1.ResourceList{"cpu": resource.MustParse("250m")}
	request, err := loadObjects(kube.Options{}).ConvertPod(pod)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("requests", request.Resources, "and is scored with", request.ScoreAs)
	// Output: requests map[cpu:750] and is scored with map[memory:209715200]
}

func ExamplePod_unmodelled() {
	train := cpuPod("train", "1", "")
	train.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "gpu"}}
	pod, _ := loadObjects(kube.Options{}, train).Pod("default/train")
	fmt.Println(pod.Unmodelled)
	// Output: [DRA resource claim "gpu"]
}

func ExampleReadConfig() {
	config, err := kube.ReadConfig(strings.NewReader(`
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: default-scheduler
- schedulerName: packer
  pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy: {type: MostAllocated, resources: [{name: nvidia.com/gpu, weight: 5}]}
`))
	if err != nil {
		log.Fatal(err)
	}
	for _, p := range config.Profiles() {
		fmt.Println(p.Name(), p.Strategy().Type, p.Strategy().Weights)
	}
	// Output:
	// default-scheduler LeastAllocated map[cpu:1 memory:1]
	// packer MostAllocated map[nvidia.com/gpu:5]
}

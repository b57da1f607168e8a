// Package demo generates the cluster behind kubectl-snug's --demo flag: three
// pools after months of spreading, with work waiting.
package demo

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/snug/snug/kube/internal/prices"
)

// RackLabel names the rack of a node with GPUs.
const RackLabel = "example.com/rack"

const gpuResource = "nvidia.com/gpu"

// Now returns the time at which the generated cluster is observed.
func Now() time.Time { return time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC) }

// resources is an amount of millicores, GiB and GPUs.
type resources struct{ cpu, memory, gpus int64 }

func (s resources) toResourceList() v1.ResourceList {
	list := v1.ResourceList{
		v1.ResourceCPU:    *resource.NewMilliQuantity(s.cpu, resource.DecimalSI),
		v1.ResourceMemory: *resource.NewQuantity(s.memory<<30, resource.BinarySI),
	}
	if s.gpus > 0 {
		list[gpuResource] = *resource.NewQuantity(s.gpus, resource.DecimalSI)
	}
	return list
}

type nodeState struct {
	name, pool string
	free       resources
}

type generator struct {
	objects []runtime.Object
	nodes   []nodeState
	random  *rand.Rand
}

// Cluster returns the cluster's objects, the same at every call.
func Cluster() []runtime.Object {
	g := &generator{random: rand.New(rand.NewPCG(1, 2))}
	g.addPool("general", "standard-16", 14, resources{16_000, 64, 0})
	g.addPool("memory", "highmem-8", 4, resources{8_000, 128, 0})
	g.addPool("gpu", "gpu-8", 12, resources{96_000, 768, 8})

	g.addRunningPods("shop/web", "ReplicaSet", "general", 22, resources{1000, 2, 0})
	g.addRunningPods("shop/search", "ReplicaSet", "general", 8, resources{3000, 8, 0})
	g.addRunningPods("shop/cart", "ReplicaSet", "general", 14, resources{500, 6, 0})
	g.addRunningPods("shop/checkout", "ReplicaSet", "general", 9, resources{4000, 4, 0})
	g.addRunningPods("data/export", "Job", "general", 2, resources{2000, 8, 0})
	g.addRunningPods("shop/debug", "", "general", 1, resources{500, 1, 0})
	g.addRunningPods("data/postgres", "StatefulSet", "memory", 3, resources{4000, 48, 0})
	g.addRunningPods("data/cache", "ReplicaSet", "memory", 5, resources{1000, 24, 0})
	g.addRunningPods("ml/chat", "ReplicaSet", "gpu", 4, resources{32_000, 256, 4})
	g.addRunningPods("ml/rank", "ReplicaSet", "gpu", 7, resources{16_000, 96, 2})
	g.addRunningPods("ml/embed", "ReplicaSet", "gpu", 12, resources{8000, 48, 1})
	g.addBudget("shop", "web", 4)
	g.addBudget("data", "postgres", 0)
	g.addBudget("ml", "embed", 2)

	g.addPendingPod("shop/web-22", "ReplicaSet", "general", resources{1000, 2, 0})
	g.addPendingPod("data/reindex-0", "Job", "general", resources{15_000, 32, 0})
	g.addPendingPod("data/warehouse-0", "StatefulSet", "memory", resources{6000, 192, 0})
	for i := range 3 {
		pod := g.addPendingPod(fmt.Sprint("ml/train-", i), "Job", "gpu", resources{64_000, 512, 8})
		pod.Labels["kueue.x-k8s.io/pod-group-name"] = "train"
		pod.Annotations = map[string]string{"kueue.x-k8s.io/podset-required-topology": RackLabel}
	}
	return g.objects
}

// Prices returns the hourly price of each instance type in the cluster.
func Prices() prices.List {
	return prices.List{"standard-16": {{Price: 0.77}}, "highmem-8": {{Price: 0.83}}, "gpu-8": {{Price: 32}}}
}

func (g *generator) addPool(name, instanceType string, count int, requests resources) {
	for i := range count {
		node := &v1.Node{Name: fmt.Sprintf("%s-%02d", name, i)}
		node.Labels = map[string]string{
			"nodepool":                 name,
			v1.LabelHostname:           node.Name,
			v1.LabelInstanceTypeStable: instanceType,
			v1.LabelTopologyZone:       fmt.Sprintf("zone-%c", 'a'+3*i/count),
		}
		if requests.gpus > 0 {
			node.Labels[RackLabel] = fmt.Sprint("rack-", i/4)
			node.Spec.Taints = []v1.Taint{{Key: gpuResource, Effect: v1.TaintEffectNoSchedule}}
		}
		node.Status.Allocatable = requests.toResourceList()
		node.Status.Allocatable[v1.ResourcePods] = resource.MustParse("110")
		g.objects = append(g.objects, node)
		g.nodes = append(g.nodes, nodeState{node.Name, name, requests})
		agent := resources{200, 1, 0}
		g.bindPod(g.addPendingPod(fmt.Sprint("monitoring/agent-", len(g.nodes)), "DaemonSet", name, agent), &g.nodes[len(g.nodes)-1], agent)
	}
}

// addRunningPods binds each replica to the emptier of two random nodes of pool that fit it.
func (g *generator) addRunningPods(key, owner, pool string, replicas int, requests resources) {
	for i := range replicas {
		var feasible []*nodeState
		for j := range g.nodes {
			if h := &g.nodes[j]; h.pool == pool && h.free.cpu >= requests.cpu && h.free.memory >= requests.memory && h.free.gpus >= requests.gpus {
				feasible = append(feasible, h)
			}
		}
		a, b := feasible[g.random.IntN(len(feasible))], feasible[g.random.IntN(len(feasible))]
		if b.free.cpu > a.free.cpu {
			a = b
		}
		g.bindPod(g.addPendingPod(fmt.Sprint(key, "-", i), owner, pool, requests), a, requests)
	}
}

func (g *generator) bindPod(pod *v1.Pod, h *nodeState, s resources) {
	h.free = resources{h.free.cpu - s.cpu, h.free.memory - s.memory, h.free.gpus - s.gpus}
	pod.Spec.NodeName, pod.Status.Phase = h.name, v1.PodRunning
	pod.CreationTimestamp.Time = Now().Add(-time.Duration(1+g.random.IntN(72)) * time.Hour)
}

// addPendingPod adds and returns a pending pod. key has the form "namespace/app-number".
func (g *generator) addPendingPod(key, owner, pool string, s resources) *v1.Pod {
	namespace, name, _ := strings.Cut(key, "/")
	app, _, _ := strings.Cut(name, "-")
	pod := &v1.Pod{
		Namespace: namespace, Name: name, Labels: map[string]string{"app": app}, CreationTimestamp: metav1.NewTime(Now()),
		Spec: v1.PodSpec{
			Containers:   []v1.Container{{Name: app, Resources: v1.ResourceRequirements{Requests: s.toResourceList()}}},
			NodeSelector: map[string]string{"nodepool": pool},
		},
		Status: v1.PodStatus{Phase: v1.PodPending},
	}
	if pool == "gpu" {
		pod.Spec.Tolerations = []v1.Toleration{{Key: gpuResource, Operator: v1.TolerationOpExists}}
	}
	if owner != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: owner, Name: app, Controller: new(true)}}
	}
	g.objects = append(g.objects, pod)
	return pod
}

// addBudget adds the PodDisruptionBudget and the Service of app.
func (g *generator) addBudget(namespace, app string, unavailable int32) {
	meta, selector := metav1.ObjectMeta{Namespace: namespace, Name: app}, map[string]string{"app": app}
	g.objects = append(g.objects,
		&v1.Service{ObjectMeta: meta, Spec: v1.ServiceSpec{Selector: selector}},
		&policyv1.PodDisruptionBudget{ObjectMeta: meta, Spec: policyv1.PodDisruptionBudgetSpec{
			Selector:       &metav1.LabelSelector{MatchLabels: selector},
			MaxUnavailable: new(intstr.FromInt32(unavailable)),
		}})
}

package peers

import (
	"fmt"
	"math/rand/v2"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/score"
)

const (
	zoneKey = "topology.kubernetes.io/zone"
	hostKey = "kubernetes.io/hostname"
	typeKey = "node.kubernetes.io/instance-type"
)

// A decideCase says which features a workload uses.
type decideCase struct {
	name                 string
	gpus, labels, spread bool
}

func decideCases() []decideCase {
	return []decideCase{
		{name: "cpumem"},
		{name: "gpu", gpus: true},
		{name: "labels", gpus: true, labels: true},
		{name: "spread", spread: true},
	}
}

func (k decideCase) scoreWeights() score.Weights {
	if k.gpus {
		return score.Weights{"cpu": 1, "memory": 1, fit.GPU: 1}
	}
	return score.Weights{"cpu": 1, "memory": 1}
}

// A workload is a cluster in snug's terms, from which Kubernetes' objects are made too.
type workload struct {
	decideCase
	nodes   []fit.Node
	running [][]fit.Request // by node
	pending []fit.Request
}

const (
	podsPerNode   = 8
	pendingShapes = 32
	apps          = 400 // so an app has a replica on one node in fifty
)

// generateWorkload makes n nodes of four sizes, each running 4 to 12 pods of mixed sizes.
func generateWorkload(k decideCase, n int) *workload {
	r := rand.New(rand.NewPCG(1, 2))
	w := &workload{decideCase: k, running: make([][]fit.Request, n)}
	for i := range n {
		node := w.generateNode(r, i)
		w.nodes = append(w.nodes, node)
		cpu, memory, gpus := node.Capacity["cpu"], node.Capacity["memory"], node.GPUs.Count
		for range podsPerNode - 4 + r.IntN(9) {
			pod := w.generatePod(r, r.IntN(apps))
			pod.GPU.Count = min(pod.GPU.Count*(r.IntN(4)/3), gpus)
			if pod.Resources["cpu"] <= cpu && pod.Resources["memory"] <= memory {
				cpu, memory, gpus = cpu-pod.Resources["cpu"], memory-pod.Resources["memory"], gpus-pod.GPU.Count
				w.running[i] = append(w.running[i], pod)
			}
		}
	}
	for app := range pendingShapes {
		w.pending = append(w.pending, w.addPendingConstraints(w.generatePod(r, app), app))
	}
	return w
}

func (w *workload) generateNode(r *rand.Rand, i int) fit.Node {
	cores, name := []int64{16, 32, 64, 96}[r.IntN(4)], fmt.Sprintf("node-%06d", i)
	node := fit.Node{
		Name:     name,
		Capacity: fit.Resources{"cpu": cores*1000 - 150, "memory": cores*(4<<30) - 1700<<20, fit.Pods: 110},
		Labels:   map[string]string{hostKey: name, zoneKey: fmt.Sprint("zone-", i%3), typeKey: fmt.Sprint("c", cores)},
	}
	if w.gpus && r.IntN(10) > 0 {
		node.GPUs = gpu.Devices{Count: 8}
	}
	if w.labels {
		node.Labels["os"], node.Labels["pool"] = "linux", fmt.Sprint("pool-", r.IntN(20))
		if roll := r.IntN(10); roll < 2 {
			node.Taints = []fit.Taint{{Key: []string{"spot", "reserved"}[roll], Value: "true", Effect: fit.NoSchedule}}
		}
	}
	return node
}

func (w *workload) generatePod(r *rand.Rand, app int) fit.Request {
	pod := fit.Request{Namespace: "default", Resources: fit.Resources{"cpu": 250 * (1 + r.Int64N(12)), "memory": (1 + r.Int64N(20)) << 29}}
	if w.gpus {
		pod.GPU.Count = 1 + r.IntN(2)
	}
	if w.spread {
		pod.Labels = map[string]string{"app": fmt.Sprint("app-", app)}
		pod.AntiAffinity = []fit.Term{{Selector: appSelector(app), TopologyKey: hostKey}}
	}
	return pod
}

func appSelector(app int) []fit.Requirement {
	return []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{fmt.Sprint("app-", app)}}}
}

// addPendingConstraints adds what matters only while a pod is pending.
func (w *workload) addPendingConstraints(pod fit.Request, app int) fit.Request {
	if w.labels {
		pod.NodeSelector = map[string]string{"os": "linux"}
		pod.NodeAffinity = []fit.NodeTerm{{Labels: []fit.Requirement{
			{Key: zoneKey, Operator: fit.In, Values: []string{"zone-0", "zone-1", "zone-2"}},
			{Key: "pool", Operator: fit.NotIn, Values: []string{fmt.Sprint("pool-", app%20)}},
		}}}
		pod.Tolerations = []fit.Toleration{{Key: "spot", AnyValue: true}}
	}
	if w.spread {
		// The skew allowed grows as the random one does, so most nodes stay feasible.
		skew := 1
		for skew*skew*apps < podsPerNode*len(w.nodes) {
			skew++
		}
		pod.Spread = []fit.Spread{{Selector: appSelector(app), TopologyKey: zoneKey, MaxSkew: skew}}
	}
	return pod
}

// buildCluster builds the workload in snug, and returns the shapes of the pending pods.
func (w *workload) buildCluster() (*fit.Cluster, []fit.Shape, error) {
	c := fit.NewCluster()
	ids, err := c.AddNodes(w.nodes)
	if err != nil {
		return nil, nil, err
	}
	for i, pods := range w.running {
		for _, pod := range pods {
			s, err := c.Compile(pod)
			if err == nil {
				_, err = c.Record("", s, fit.Pick{Node: ids[i]})
			}
			if err != nil {
				return nil, nil, err
			}
		}
	}
	shapes := make([]fit.Shape, len(w.pending))
	for i, pod := range w.pending {
		if shapes[i], err = c.Compile(pod); err != nil {
			return nil, nil, err
		}
	}
	return c, shapes, nil
}

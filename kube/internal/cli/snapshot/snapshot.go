// Package snapshot holds one state of a cluster, with the indexes that kubectl-snug's
// subcommands share: pools, gangs, device resources and pending pods.
package snapshot

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/devices"
)

// A Snapshot is a loaded cluster. It is valid until its adapter changes.
type Snapshot struct {
	Adapter     *kube.Adapter
	Cluster     *fit.Cluster
	Now         time.Time
	Gangs       *GangIndex
	Nominations Nominations
	Pools       []*Pool // sorted by name; virtual nodes, whose capacity is nominal, are in none

	// The loader sets the remaining exported fields.

	AdapterOptions   kube.Options          // for building another adapter of the same cluster
	PodCount         int                   // in the input, including finished pods
	MayLackBudgets   bool                  // whether the input is a dump without any PodDisruptionBudget
	PodDetails       map[string]PodDetails // by the key of a pending pod
	WhatIf           []*WhatIfWorkload
	DefaultNamespace string // for pods that are named without a namespace

	deviceResources map[string]bool
	replicasPerGPU  map[fit.NodeID]int // of the nodes that have GPUs
}

// PodDetails holds the attributes of a pending pod that [kube.Pod] does not expose.
type PodDetails struct {
	Images        string // of all containers and image volumes, concatenated
	NeverPreempts bool
	ReplicaOf     *WhatIfWorkload // nil for a pod that exists in the input
}

// A WhatIfWorkload is a workload that a file describes and whose controller would create pods.
type WhatIfWorkload struct {
	Kind, Key string
	Existing  int        // the number of its pods in the input
	Pods      []kube.Pod // generated and pending
	BoundPods []kube.Pod // generated, and bound because they are daemon pods that fit their nodes
}

// A Pool is a set of nodes that is managed as a unit.
type Pool struct {
	Name           string
	Nodes          fit.NodeSet
	DeviceResource string // the resource name of its devices, if it has any
	MaxDevices     int    // on one node
}

// New indexes the current state of a. levels holds the node labels of the fabric, widest first.
func New(a *kube.Adapter, levels []string, now time.Time) (*Snapshot, error) {
	nominations := findNominations(a)
	gangs, err := newGangIndex(a, levels, nominations)
	if err != nil {
		return nil, err
	}
	s := &Snapshot{Adapter: a, Cluster: a.Cluster(), Now: now, Gangs: gangs, Nominations: nominations, deviceResources: map[string]bool{}, replicasPerGPU: map[fit.NodeID]int{}}
	pools := map[string]*Pool{}
	for id := range s.Cluster.Nodes() {
		class := a.NodeClass(id)
		if class.Virtual {
			continue
		}
		name := class.Pool
		if pools[name] == nil {
			pools[name] = &Pool{Name: name}
		}
		pool := pools[name]
		pool.Nodes.Add(id)
		if node, _ := s.Cluster.Node(id); node.GPUs.Count > 0 {
			resource := cmp.Or(node.GPUResource, fit.GPU)
			s.deviceResources[resource], s.replicasPerGPU[id] = true, devices.CountReplicasPerGPU(&node)
			if node.GPUs.Count > pool.MaxDevices {
				pool.DeviceResource, pool.MaxDevices = resource, node.GPUs.Count
			}
		}
	}
	s.Pools = slices.SortedFunc(maps.Values(pools), func(p, q *Pool) int { return strings.Compare(p.Name, q.Name) })
	return s, nil
}

// PoolNames returns the sorted names of the pools.
func (s *Snapshot) PoolNames() (names []string) {
	for _, pool := range s.Pools {
		names = append(names, pool.Name)
	}
	return names
}

// HasNodeLabel reports whether any node of cluster has the label key.
func HasNodeLabel(cluster *fit.Cluster, key string) bool {
	for id := range cluster.Nodes() {
		if _, ok := cluster.Label(id, key); ok {
			return true
		}
	}
	return false
}

// IsNodeEligible reports whether the name, labels, taints and cordon of node id admit shape.
func IsNodeEligible(cluster *fit.Cluster, shape fit.Shape, id fit.NodeID) bool {
	var explanation fit.Explanation
	cluster.ExplainNode(&explanation, shape, id)
	return explanation.Available > 0 || explanation.Reasons[0].Rule > fit.RuleNodeAffinity
}

// FindPending returns the pending pods that name identifies. name is "namespace/name" or
// a bare name, and is looked up as a pod, then as a gang, then as a what-if workload.
func (s *Snapshot) FindPending(name string) ([]kube.Pod, error) {
	if _, isPod := s.Adapter.Pod(name); !isPod {
		name = strings.TrimPrefix(name, "pod/")
	}
	if s.DefaultNamespace != "" && !strings.Contains(name, "/") {
		name = s.DefaultNamespace + "/" + name
	}
	matchesName := func(key string) bool { return key == name || strings.HasSuffix(key, "/"+name) }
	pods := slices.DeleteFunc(s.Adapter.Pending(), func(p kube.Pod) bool { return !matchesName(p.Key) })
	gangs := slices.DeleteFunc(slices.Clone(s.Gangs.All), func(g *kube.Gang) bool { return !matchesName(g.Key) || len(g.Pending) == 0 })
	workloads := slices.DeleteFunc(slices.Clone(s.WhatIf), func(w *WhatIfWorkload) bool { return !matchesName(w.Key) || len(w.Pods) == 0 })
	switch {
	case len(pods) == 1:
		return pods, nil
	case len(pods) == 0 && len(gangs) == 1:
		return gangs[0].Pending, nil
	case len(pods)+len(gangs) == 0 && len(workloads) == 1:
		return workloads[0].Pods, nil
	case len(pods)+len(gangs)+len(workloads) > 1:
		return nil, fmt.Errorf("%q is pending in several namespaces: write namespace/name", name)
	}
	for pod := range s.Adapter.Pods() {
		if matchesName(pod.Key) && pod.Node != "" {
			return nil, fmt.Errorf("pod %q is not pending: it is on node %q", pod.Key, pod.Node)
		}
	}
	var keys []string
	for _, pod := range s.Adapter.Pending() {
		keys = append(keys, pod.Key)
	}
	return nil, fmt.Errorf("the input has no pending pod or gang %q (pending: %s)", name, cmp.Or(printer.JoinTruncated(keys, 3), "none"))
}

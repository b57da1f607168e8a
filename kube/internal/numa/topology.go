// Package numa models the kubelet's Topology Manager from NodeResourceTopology objects.
//
// A [Store] holds the topologies of the nodes whose policy can reject a pod. [Topology.Apply]
// converts one for package fit, [Store.UpdateRequest] says which parts of a pod are aligned, and
// [Store.Reconcile] says which zones the pods on a node hold.
package numa

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/devices"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/resources"
)

// maxZones is the largest number of NUMA nodes that package fit, and by default the kubelet, supports.
const maxZones = 8

// A Topology is what a NodeResourceTopology says of a node.
type Topology struct {
	policy       fit.NUMAPolicy
	perContainer bool
	zones        []zone        // in order of NUMA node ID
	totalUsed    fit.Resources // over all zones, for every resource that one lists

	// podsFingerprint makes a report differ from the last one if a pod has replaced an equal one.
	podsFingerprint string
}

// A zone is one NUMA node. The three maps have the same keys.
type zone struct {
	name                        string
	id                          int
	capacity, allocatable, used fit.Resources
}

// topologyObject has the fields of a NodeResourceTopology that are read.
type topologyObject struct {
	Attributes []struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	} `json:"attributes"`
	TopologyPolicies []string     `json:"topologyPolicies"` // the deprecated form of Attributes
	Zones            []zoneObject `json:"zones"`
}

type zoneObject struct {
	Name      string `json:"name"`
	Type      string `json:"type"`
	Resources []struct {
		Name        v1.ResourceName    `json:"name"`
		Capacity    resource.Quantity  `json:"capacity"`
		Allocatable *resource.Quantity `json:"allocatable"` // v1alpha1 objects may lack it
		Available   resource.Quantity  `json:"available"`
	} `json:"resources"`
}

// parseTopology returns nil if the policy of obj never rejects a pod.
func parseTopology(obj *unstructured.Unstructured) (*Topology, error) {
	var decoded topologyObject
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &decoded); err != nil {
		return nil, err
	}
	topology := &Topology{perContainer: true, totalUsed: fit.Resources{}}
	for _, name := range decoded.TopologyPolicies {
		topology.perContainer = !strings.HasSuffix(name, "PodLevel")
		if strings.HasPrefix(name, "SingleNUMANode") {
			topology.policy = fit.NUMASingleNode
		} else if strings.HasPrefix(name, "Restricted") {
			topology.policy = fit.NUMARestricted
		}
	}
	for _, attribute := range decoded.Attributes {
		switch attribute.Name {
		case "topologyManagerPolicy":
			topology.policy = fit.NUMAPolicy(attribute.Value)
		case "topologyManagerScope":
			topology.perContainer = attribute.Value != "pod"
		case "nodeTopologyPodsFingerprint":
			topology.podsFingerprint = attribute.Value
		}
	}
	if topology.policy != fit.NUMASingleNode && topology.policy != fit.NUMARestricted {
		return nil, nil
	}
	for i, z := range decoded.Zones {
		if z.Type != "Node" && z.Type != "" {
			continue // a socket, a core or a cache
		}
		converted, err := convertZone(z)
		if err != nil {
			return nil, fmt.Errorf("zones[%d].resources: %w", i, err)
		}
		topology.zones = append(topology.zones, converted)
		for name, amount := range converted.used {
			topology.totalUsed[name] += min(amount, math.MaxInt64-topology.totalUsed[name])
		}
	}
	slices.SortStableFunc(topology.zones, func(a, b zone) int { return cmp.Compare(a.id, b.id) })
	return topology, nil
}

func convertZone(z zoneObject) (converted zone, err error) {
	converted.name = z.Name
	converted.id, _ = object.ParseCount(strings.TrimPrefix(z.Name, "node-"))
	capacity, allocatable, available := v1.ResourceList{}, v1.ResourceList{}, v1.ResourceList{}
	for _, r := range z.Resources {
		capacity[r.Name], allocatable[r.Name], available[r.Name] = r.Capacity, *cmp.Or(r.Allocatable, &r.Capacity), r.Available
	}
	var errs [3]error
	converted.capacity, errs[0] = resources.ConvertList(capacity)
	converted.allocatable, errs[1] = resources.ConvertList(allocatable)
	converted.used, errs[2] = resources.ConvertList(available)
	for name, amount := range converted.used {
		converted.used[name] = max(0, converted.allocatable[name]-amount)
	}
	return converted, cmp.Or(errs[:]...)
}

// listUsed returns a copy of what each zone has in use.
func (t *Topology) listUsed() (used []fit.Resources) {
	for _, z := range t.zones {
		used = append(used, maps.Clone(z.used))
	}
	return used
}

// Apply sets node.NUMA, and reports whether it describes how the node's kubelet aligns pods. t may
// be nil. It assigns GPUs to zones only if their IDs are arbitrary, as those of a device plugin are.
//
// What running pods hold becomes Used, which no release frees, because the object does not say
// which pod holds which zone. If empty is true, nothing is in use, as on a new node.
func (t *Topology) Apply(node *fit.Node, empty bool) (isModelled bool) {
	node.NUMA = fit.NUMATopology{}
	if t == nil || len(t.zones) == 0 || len(t.zones) > maxZones {
		return t == nil
	}
	node.NUMA = fit.NUMATopology{Policy: t.policy, PerContainer: t.perContainer}
	for _, z := range t.zones {
		converted := fit.NUMANode{Capacity: fit.Resources{}, Reserved: fit.Resources{}, Used: fit.Resources{}}
		for name, allocatable := range z.allocatable {
			if _, ok := node.Capacity[name]; ok {
				converted.Capacity[name], converted.Reserved[name] = allocatable, max(0, z.capacity[name]-allocatable)
			}
		}
		node.NUMA.Nodes = append(node.NUMA.Nodes, converted)
	}
	_, listsGPUs := t.totalUsed[cmp.Or(node.GPUResource, fit.GPU)]
	isModelled = !listsGPUs || node.GPUs.Count == 0 || devices.HasPluginGPUs(node) && t.assignGPUs(node)
	if !empty {
		setUsed(node, t.listUsed())
	}
	return isModelled
}

// assignGPUs numbers the GPUs of node zone by zone. It returns false if the zones list another number.
func (t *Topology) assignGPUs(node *fit.Node) bool {
	gpuResource := cmp.Or(node.GPUResource, fit.GPU)
	var listedCount int64
	for _, z := range t.zones {
		listedCount += min(z.allocatable[gpuResource], gpu.MaxDevices+1)
	}
	if listedCount != int64(node.GPUs.Count) || listedCount > gpu.MaxDevices {
		return false
	}
	var firstID int64
	for i, z := range t.zones {
		node.NUMA.Nodes[i].GPUs = (1<<z.allocatable[gpuResource] - 1) << firstID
		firstID += z.allocatable[gpuResource]
	}
	return true
}

// setUsed sets what each zone of node has in use. The used GPUs of a zone are its lowest.
func setUsed(node *fit.Node, used []fit.Resources) {
	for i := range node.NUMA.Nodes {
		z := &node.NUMA.Nodes[i]
		z.Used = fit.Resources{}
		for name := range z.Capacity {
			z.Used[name] = used[i][name]
		}
		z.UsedGPUs = selectLowest(z.GPUs, used[i][cmp.Or(node.GPUResource, fit.GPU)])
	}
}

// selectLowest returns the lowest count of ids, or all of them if there are fewer.
func selectLowest(ids gpu.Set, count int64) gpu.Set {
	others := ids
	for ; count > 0 && others != 0; count-- {
		others &= others - 1
	}
	return ids &^ others
}

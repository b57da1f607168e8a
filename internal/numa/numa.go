// Package numa decides which NUMA nodes of one host a request gets, and how much of each
// resource it takes from each of them. It chooses by best fit, or predicts the choice of the
// kubelet's Topology Manager. It holds no state: the caller fills a Host for each query.
//
// Sets of NUMA nodes are gpu.Set values, as in gpu.Grant. A set's width is its size.
package numa

import "github.com/snug/snug/gpu"

const (
	// MaxNodes is the maximum number of NUMA nodes of a host.
	MaxNodes = 8
	// MaxResources is the maximum number of resources that a request aligns, apart from devices.
	MaxResources = 8
)

// A Policy says how a host's NUMA nodes are chosen.
type Policy uint8

// The policies. Package fit documents them.
const (
	BestFit Policy = iota
	SingleNode
	Restricted
)

// Amounts holds one resource by NUMA node.
type Amounts [MaxNodes]int64

// AtLeast returns the NUMA nodes below nodeCount that have at least amount.
func (a *Amounts) AtLeast(amount int64, nodeCount int) (nodes gpu.Set) {
	for node, value := range a[:nodeCount] {
		var bit gpu.Set
		if value >= amount {
			bit = 1
		}
		nodes |= bit << (node % MaxNodes)
	}
	return nodes
}

// A Container holds the aligned amounts of one container, or of a whole request.
type Container struct {
	Amounts [MaxResources]int64 // by the request's resource index
	GPUs    int                 // the number of devices
	Init    bool                // the container exits before the next one starts
}

// A Request is the aligned part of a shape.
type Request struct {
	NodeCount  int     // 0 for the minimal width; 1; or more for an even split
	Memory     gpu.Set // the resource indexes that the kubelet's Memory Manager allocates
	CPU        gpu.Set // likewise for its CPU Manager
	Containers []Container
	Total      Container    // see SumContainers
	GPU        *gpu.Request // nil unless devices are aligned
}

// SumContainers returns the peak amounts of containers that start in order. An init container
// runs beside the earlier containers that are not init containers. The sums must not overflow.
func SumContainers(containers []Container) (peak Container) {
	var running Container
	for _, c := range containers {
		current := running
		for r, amount := range c.Amounts {
			current.Amounts[r] += amount
			peak.Amounts[r] = max(peak.Amounts[r], current.Amounts[r])
		}
		current.GPUs += c.GPUs
		peak.GPUs = max(peak.GPUs, current.GPUs)
		if !c.Init {
			running = current
		}
	}
	return peak
}

// Share returns amount divided over width NUMA nodes, rounded up.
func Share(amount int64, width int) int64 {
	if width <= 1 || amount == 0 {
		return amount
	}
	return (amount-1)/int64(width) + 1
}

// IsEven reports whether r takes Share(total, nodes.Len()) of each resource from each of nodes.
// Otherwise the amounts depend on the state of the host, and must be stored.
func (r *Request) IsEven(nodes gpu.Set) bool { return r.NodeCount > 1 || nodes.Len() <= 1 }

// deviceLimit returns the most whole devices that r may take from one NUMA node, or 0 for no limit.
func (r *Request) deviceLimit() int {
	if r.NodeCount <= 1 || r.GPU == nil {
		return 0
	}
	return int(Share(int64(r.GPU.Count), r.NodeCount))
}

// A Topology is the part of a host's description that does not depend on the request.
type Topology struct {
	Policy       Policy
	PerContainer bool // the Topology Manager's scope is "container"
	NodeCount    int
	Devices      [MaxNodes]gpu.Set
	UsedDevices  gpu.Set // they count toward the minimal width, and are never free
}

// allocatesEachContainer reports whether the host allocates the containers of r one at a time.
func (t *Topology) allocatesEachContainer(r *Request) bool {
	return t.Policy != BestFit && len(r.Containers) > 1
}

// alignsEachContainer reports whether the host also chooses NUMA nodes for each of them.
func (t *Topology) alignsEachContainer(r *Request) bool {
	return t.PerContainer && t.allocatesEachContainer(r)
}

// DevicesOf returns the devices that are attached to nodes.
func (t *Topology) DevicesOf(nodes gpu.Set) (devices gpu.Set) {
	for node := range nodes.All() {
		devices |= t.Devices[node]
	}
	return devices
}

// AllNodes returns the set of the host's NUMA nodes.
func (t *Topology) AllNodes() gpu.Set { return 1<<t.NodeCount - 1 }

// MemoryGroups holds, by NUMA node, the set of NUMA nodes over which its memory is pinned, or 0.
// The kubelet's Memory Manager gives such a NUMA node only to requests that get the same set.
type MemoryGroups struct {
	Sets      [MaxNodes]uint8
	Conflicts gpu.Set // the NUMA nodes that were recorded in two different groups
}

// Add records that memory is pinned over nodes.
func (g *MemoryGroups) Add(nodes gpu.Set) {
	for node := range nodes.All() {
		if g.Sets[node] != 0 && g.Sets[node] != uint8(nodes) {
			g.Conflicts |= 1 << node
		}
		g.Sets[node] = uint8(nodes)
	}
}

// Merge adds the groups of other.
func (g *MemoryGroups) Merge(other *MemoryGroups) {
	for _, nodes := range other.Sets {
		g.Add(gpu.Set(nodes))
	}
}

func (g *MemoryGroups) allowsSet(nodes gpu.Set) bool {
	for node := range nodes.All() {
		if g.Sets[node] != 0 && g.Sets[node] != uint8(nodes) {
			return false
		}
	}
	return nodes&g.Conflicts == 0
}

// An Allocation is what one request holds of a host's NUMA nodes.
type Allocation struct {
	Nodes   gpu.Set
	Amounts [MaxResources]Amounts // by the request's resource index
	Groups  MemoryGroups
	Devices gpu.Grant // zero unless the host aligns the request's devices
}

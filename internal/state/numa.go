package state

import (
	"math"
	"slices"
	"strings"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/numa"
)

// A NUMASpec is a fit.NUMATopology that has been validated. It is immutable, and shared between
// copies of a cluster.
type NUMASpec struct {
	numa.Topology
	Nodes []NUMANodeSpec
}

// A NUMANodeSpec holds the amounts of a fit.NUMANode.
type NUMANodeSpec struct{ Capacity, Reserved, Used map[string]int64 }

// A NUMARequestSpec is a fit.NUMARequest that has been validated. It aligns at least one
// resource, or the devices.
type NUMARequestSpec struct {
	Resources  []string // sorted; numa.Container.Amounts is in this order
	NodeCount  int
	Containers []numa.Container // at least one
}

func (spec *NUMARequestSpec) appendKey(key *containers.KeyBuilder) {
	key.Bool(spec != nil)
	if spec == nil {
		return
	}
	key.Strings(spec.Resources)
	key.Len(spec.NodeCount)
	key.Len(len(spec.Containers))
	for _, c := range spec.Containers {
		for _, amount := range c.Amounts[:len(spec.Resources)] {
			key.Int(amount)
		}
		key.Len(c.GPUs)
		key.Bool(c.Init)
	}
}

// isMemory reports whether the kubelet's Memory Manager allocates the named resource.
func isMemory(name string) bool { return name == "memory" || strings.HasPrefix(name, "hugepages-") }

// A numaRequest is the compiled form of a NUMARequestSpec.
type numaRequest struct {
	numa.Request
	shares []Amount // by aligned resource: its total, divided by NodeCount for an even split

	// minLargest is, by aligned resource, what one NUMA node must have free if the request is not
	// spread unevenly: its share, or less if its containers may be aligned separately.
	minLargest []float32
}

func (s *Shape) compileNUMA(c *Cluster) {
	spec := s.Spec.NUMA
	s.HasNUMA = spec != nil
	s.NeedsGrant = s.HasNUMA || s.GPUResource != None
	if spec == nil {
		return
	}
	r := &numaRequest{NodeCount: spec.NodeCount, Containers: spec.Containers, Total: numa.SumContainers(spec.Containers)}
	for i, name := range spec.Resources {
		r.shares = append(r.shares, Amount{Resource: c.ResourceIndex(name), Value: numa.Share(r.Total.Amounts[i], spec.NodeCount)})
		var largest int64
		for _, container := range spec.Containers {
			largest = max(largest, container.Amounts[i])
		}
		r.minLargest = append(r.minLargest, float32(min(largest, r.shares[i].Value)))
		if isMemory(name) {
			r.Memory |= 1 << i
		} else if name == "cpu" {
			r.CPU |= 1 << i
		}
	}
	if r.Total.GPUs > 0 {
		r.GPU = &s.GPU
	}
	s.numa = r
}

// A numaTable holds the NUMA state that is not in the columns. Its slices stay empty in a cluster
// without NUMA nodes.
type numaTable struct {
	hosts     []numaHost // by node
	hostCount int        // the number of nodes that have a spec

	placements  []numaPlacement
	allocations []numa.Allocation // of the placements whose amounts are not even
	ids         containers.IDPool // of allocations
}

type numaHost struct {
	spec      *NUMASpec
	wideCount int32 // the number of placements that span several NUMA nodes

	// Copies of the fields of spec that most checks read, which saves a cache miss.
	nodeCount    uint8
	policy       numa.Policy
	perContainer bool
}

type numaPlacement struct {
	allocation int32 // 1 + an index into numaTable.allocations, or 0
	nodes      uint8
	isUnknown  bool
}

// A numaCell is one resource on the NUMA nodes of one node.
type numaCell struct {
	free     numa.Amounts // capacity minus what placements hold
	size     numa.Amounts // see numa.Host.Size
	capacity numa.Amounts // after overcommit, and less NUMANodeSpec.Used
}

func (t *numaTable) copyFrom(src *numaTable) {
	containers.Copy(&t.hosts, src.hosts)
	containers.Copy(&t.placements, src.placements)
	containers.Copy(&t.allocations, src.allocations)
	t.ids.CopyFrom(&src.ids)
	t.hostCount = src.hostCount
}

// specOf returns the topology of node, or nil.
func (t *numaTable) specOf(node int) *NUMASpec {
	if node < len(t.hosts) {
		return t.hosts[node].spec
	}
	return nil
}

// setSpec sets the topology of node. The caller then updates the columns with refreshNUMACell.
func (t *numaTable) setSpec(node int, spec *NUMASpec) {
	if t.specOf(node) != nil {
		t.hostCount--
		t.hosts[node] = numaHost{wideCount: t.hosts[node].wideCount}
	}
	if spec != nil {
		t.hostCount++
		containers.Extend(&t.hosts, node+1, numaHost{})
		t.hosts[node] = numaHost{spec, t.hosts[node].wideCount, uint8(spec.NodeCount), spec.Policy, spec.PerContainer}
	}
}

// placement returns the NUMA record of placement p.
func (t *numaTable) placement(p int) numaPlacement {
	if p < len(t.placements) {
		return t.placements[p]
	}
	return numaPlacement{}
}

// storeAllocation keeps a, and returns a value for numaPlacement.allocation.
func (t *numaTable) storeAllocation(a *numa.Allocation) int32 {
	id := t.ids.Get()
	containers.Resize(&t.allocations, t.ids.Span())
	t.allocations[id] = *a
	return int32(id + 1)
}

func (t *numaTable) freeAllocation(allocation int32) {
	if allocation != 0 {
		t.ids.Put(int(allocation - 1))
	}
}

// refreshNUMACell sets the amounts of the resource name on the NUMA nodes of node from spec,
// which may be nil. What placements hold is preserved.
func (col *Column) refreshNUMACell(name string, node int, spec *NUMASpec) {
	var cell numaCell
	isListed := false
	for i := 0; spec != nil && i < spec.NodeCount; i++ {
		n := &spec.Nodes[i]
		capacity, ok := n.Capacity[name]
		isListed = isListed || ok
		if spec.Policy == numa.BestFit { // the kubelet allocates exclusive CPUs and physical memory
			capacity, _ = col.scaleCapacity(capacity, col.Limit(node))
		}
		cell.capacity[i], cell.size[i] = max(capacity-n.Used[name], 0), capacity
		if spec.Policy != numa.BestFit && !isMemory(name) {
			cell.size[i] = checked.Sum(capacity, n.Reserved[name])
		}
	}
	if !isListed && !col.numaListed.Has(node) {
		return
	}
	col.numaListed.Grow(node + 1)
	col.numaListed.Put(node, isListed)
	containers.Extend(&col.numa, node+1, numaCell{})
	for i, previous := range col.numa[node].capacity {
		cell.free[i] = cell.capacity[i] - (previous - col.numa[node].free[i])
	}
	col.numa[node] = cell
	if len(col.numaLargest32) == 0 {
		col.numaMinSize = math.MaxInt64
		containers.Extend(&col.numaLargest32, len(col.Capacity), float32(math.Inf(1)))
	}
	col.numaLargest32[node] = float32(math.Inf(1))
	if isListed {
		col.numaMinSize = min(col.numaMinSize, slices.Min(cell.size[:spec.NodeCount]))
		col.refreshNUMALargest(node)
	}
}

func (col *Column) refreshNUMALargest(node int) {
	col.numaLargest32[node] = float32(slices.Max(col.numa[node].free[:]))
}

// NUMA is the view of a cluster that reads its NUMA state.
type NUMA struct{ c *Cluster }

// NUMA returns the view of c's NUMA state.
func (c *Cluster) NUMA() NUMA { return NUMA{c} }

// Spec returns the topology of node, or nil if it lists no NUMA nodes.
func (v NUMA) Spec(node int) *NUMASpec { return v.c.numa.specOf(node) }

// HasHosts reports whether any node lists NUMA nodes.
func (v NUMA) HasHosts() bool { return v.c.numa.hostCount > 0 }

// Constrains reports whether NUMA alignment can reject s on some node.
func (v NUMA) Constrains(s *Shape) bool { return s.HasNUMA && v.c.numa.hostCount > 0 }

// IsPredicted reports whether node chooses NUMA nodes by the kubelet's rule. What a request gets
// there depends on the order of arrivals and departures.
func (v NUMA) IsPredicted(node int) bool {
	spec := v.Spec(node)
	return spec != nil && spec.Policy != numa.BestFit
}

// Free returns the free amount of resource on each NUMA node of node, or nil if they do not list
// the resource. Amounts may be negative.
func (v NUMA) Free(resource, node int) []int64 {
	if col := v.c.Column(resource); col.numaListed.Has(node) {
		return col.numa[node].free[:v.c.numa.hosts[node].nodeCount]
	}
	return nil
}

// Held returns what placement p holds, on each NUMA node, of the i'th resource that it aligns.
func (v NUMA) Held(p, i int) (held numa.Amounts) {
	record := v.c.numa.placement(p)
	if record.allocation != 0 {
		return v.c.numa.allocations[record.allocation-1].Amounts[i]
	}
	nodes := gpu.Set(record.nodes)
	share := numa.Share(v.c.ShapeOf(p).numa.Total.Amounts[i], nodes.Len())
	for node := range nodes.All() {
		held[node] = share
	}
	return held
}

// Allocation returns the stored allocation of placement p, or nil if its amounts are even.
func (v NUMA) Allocation(p int) *numa.Allocation {
	if id := v.c.numa.placement(p).allocation; id != 0 {
		return &v.c.numa.allocations[id-1]
	}
	return nil
}

// accountPlacement adds (sign +1) or removes (sign -1) what placement p holds of its NUMA nodes.
func (v NUMA) accountPlacement(p int, sign int32) {
	c, node := v.c, v.c.NodeOf(p)
	nodes := gpu.Set(c.numa.placement(p).nodes)
	if nodes == 0 {
		return
	}
	if nodes.Len() > 1 {
		containers.Extend(&c.numa.hosts, node+1, numaHost{})
		c.numa.hosts[node].wideCount += sign
	}
	for i, share := range c.ShapeOf(p).numa.shares {
		col, held := c.Column(share.Resource), v.Held(p, i)
		containers.Extend(&col.numa, node+1, numaCell{})
		for n := range nodes.All() {
			col.numa[node].free[n] -= int64(sign) * held[n]
		}
		if col.numaListed.Has(node) {
			col.refreshNUMALargest(node)
		}
	}
}

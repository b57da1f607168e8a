package state

import (
	"cmp"
	"math"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
)

const (
	// Pods is the index of the resource that counts placements.
	Pods = 0
	// PodsName is the name of that resource.
	PodsName = "pods"
	// Unlimited is the capacity of Pods on a node that states none.
	Unlimited = math.MaxInt32
	// MaxResources is the maximum number of resource names that may be in use at once.
	MaxResources = 1024
)

// A Limit is a fit.Limit.
type Limit struct{ Overcommit, Ceiling, UsageCeiling int }

// A Column is one resource on every node. Unused indexes hold zeros.
type Column struct {
	Capacity  []int64 // after overcommit, and less the unused part of unhealthy devices
	Used      []int64 // the sum of requests
	Available []int64 // what one more request may take: Capacity-Used, or less under a ceiling

	// Approximations for kernel.Prefilter, empty for Pods: Available, Scored as a percentage of
	// Capacity, and one unit as a percentage of Capacity. The last two are NaN where Capacity is 0.
	Available32, Load32, Unit32 []float32

	// Listed holds the nodes whose spec names the resource, each with a reference.
	Listed bitset.Set

	columnFlags
	scored []int64      // if hasScoredAmounts
	used32 []float32    // if hasScoredAmounts, except for Pods
	limits []nodeLimits // if hasLimits

	// These grow only as far as the highest index that has a value.
	placementUsage []PlacementUsage
	numa           []numaCell // by node
	numaListed     bitset.Set // the nodes whose NUMA nodes list the resource

	// numaLargest32 is, by node, the most that one NUMA node has free, or +Inf if they do not list the
	// resource. It is empty until some node lists it.
	numaLargest32 []float32
}

type columnFlags struct {
	kind             resourceKind
	limit            Limit // for the cluster; holds a reference if set
	nodeCount        int   // nodes with some capacity
	hasScoredAmounts bool  // some shape scores with another amount than it requests
	hasLimits        bool  // some limit or usage was set
	hasCeiling       bool  // some ceiling was set
	numaMinSize      int64 // if numaLargest32 is not empty: a lower bound on the size of every NUMA node
}

type resourceKind uint8

const (
	kindUnspecified resourceKind = iota
	kindScalar
	kindDevice
)

// nodeLimits holds the limits and usage of one resource on one node. Most clusters have none, so
// they are stored apart from the other amounts.
type nodeLimits struct {
	baseCapacity int64 // capacity before overcommit
	withheld     int64 // the unused amount of unhealthy devices, which Capacity excludes

	// The ceilings on requests and on usage, in the units of Capacity, or None.
	ceilingAmount, usageCeilingAmount int64

	usage                 nodeUsage
	overcommit            int32 // this and the next two are the node's own Limit
	ceiling, usageCeiling uint8
}

var noLimits = nodeLimits{ceilingAmount: None, usageCeilingAmount: None}

// Scored returns, by node, the sum of the amounts that placements are scored with.
func (col *Column) Scored() []int64 {
	if col.hasScoredAmounts {
		return col.scored
	}
	return col.Used
}

// Used32 is Load32 for Used in place of Scored.
func (col *Column) Used32() []float32 {
	if col.hasScoredAmounts {
		return col.used32
	}
	return col.Load32
}

// IsDevice reports whether the resource counts thousandths of devices.
func (col *Column) IsDevice() bool { return col.kind == kindDevice }

// NodeCount returns the number of nodes that have some of the resource.
func (col *Column) NodeCount() int { return col.nodeCount }

// HasCeiling reports whether Available may be less than Capacity-Used anywhere.
func (col *Column) HasCeiling() bool { return col.hasCeiling }

// HasLimitsOrUsage reports whether any node may have a limit or a measured usage.
func (col *Column) HasLimitsOrUsage() bool { return col.hasLimits }

// BaseCapacity returns a node's capacity before overcommit.
func (col *Column) BaseCapacity(node int) int64 {
	if col.hasLimits {
		return col.limits[node].baseCapacity
	}
	return col.Capacity[node]
}

// Limit returns the limit set for one node.
func (col *Column) Limit(node int) Limit {
	if !col.hasLimits {
		return Limit{}
	}
	t := &col.limits[node]
	return Limit{int(t.overcommit), int(t.ceiling), int(t.usageCeiling)}
}

// computeAvailable returns what Available would be on node if its requests summed to used and the
// usage in removed were gone.
func (col *Column) computeAvailable(node int, used int64, removed PlacementUsage) int64 {
	available := col.Capacity[node] - used
	if !col.hasCeiling {
		return available
	}
	t := &col.limits[node]
	if t.ceilingAmount != None {
		available = min(available, t.ceilingAmount-used)
	}
	if t.usageCeilingAmount != None {
		available = min(available, t.usageCeilingAmount-col.computeScaledLoad(node, used, removed))
	}
	return available
}

// refreshAvailable recomputes Available and the approximations of node.
func (col *Column) refreshAvailable(node int) {
	available := col.Capacity[node] - col.Used[node]
	if col.hasCeiling {
		available = col.computeAvailable(node, col.Used[node], PlacementUsage{})
	}
	col.Available[node] = available
	if len(col.Available32) > 0 {
		col.Available32[node] = float32(available)
		col.Load32[node] = float32(col.Scored()[node]) * col.Unit32[node]
		if col.hasScoredAmounts {
			col.used32[node] = float32(col.Used[node]) * col.Unit32[node]
		}
	}
}

// setCapacity sets a node's capacity and its own limit. The product must be in range.
func (col *Column) setCapacity(node int, base int64, override Limit) {
	capacity := base
	if override != (Limit{}) {
		col.enableLimits(override)
	}
	if col.hasLimits {
		capacity, _ = col.scaleCapacity(base, override)
		t := &col.limits[node]
		t.baseCapacity, t.ceilingAmount, t.usageCeilingAmount = base, None, None
		t.overcommit, t.ceiling, t.usageCeiling = int32(override.Overcommit), uint8(override.Ceiling), uint8(override.UsageCeiling)
		if ceiling := cmp.Or(override.Ceiling, col.limit.Ceiling); ceiling != 0 {
			t.ceilingAmount = checked.Scale(int64(ceiling), 100, capacity)
		}
		if ceiling := cmp.Or(override.UsageCeiling, col.limit.UsageCeiling, override.Ceiling, col.limit.Ceiling); ceiling != 0 {
			t.usageCeilingAmount = checked.Scale(int64(ceiling), 100, capacity)
		}
		capacity -= t.withheld
	}
	col.nodeCount += int(min(capacity, 1) - min(col.Capacity[node], 1))
	col.Capacity[node] = capacity
	if len(col.Unit32) > 0 {
		col.Unit32[node] = float32(math.NaN())
		if capacity > 0 {
			col.Unit32[node] = float32(100 / float64(capacity))
		}
	}
	col.refreshAvailable(node)
}

// setWithheld sets how far a node's capacity lies below what its spec says. A ceiling
// stays a percentage of all of it.
func (col *Column) setWithheld(node int, amount int64) {
	col.enableLimits(Limit{})
	col.limits[node].withheld = amount
	col.setCapacity(node, col.BaseCapacity(node), col.Limit(node))
}

func (col *Column) withheld(node int) int64 {
	if !col.hasLimits {
		return 0
	}
	return col.limits[node].withheld
}

func (col *Column) scaleCapacity(base int64, override Limit) (int64, bool) {
	return checked.MulDiv(base, int64(cmp.Or(override.Overcommit, col.limit.Overcommit, 100)), 100)
}

// enableLimits allocates col.limits, for the limit l or for measured usage.
func (col *Column) enableLimits(l Limit) {
	col.hasCeiling = col.hasCeiling || l.Ceiling != 0 || l.UsageCeiling != 0
	if col.hasLimits {
		return
	}
	col.hasLimits = true
	containers.Resize(&col.limits, len(col.Capacity))
	for node, capacity := range col.Capacity {
		col.limits[node] = noLimits
		col.limits[node].baseCapacity = capacity
	}
}

func (col *Column) enableScoredAmounts() {
	if !col.hasScoredAmounts {
		col.hasScoredAmounts = true
		containers.Copy(&col.scored, col.Used)
		containers.Copy(&col.used32, col.Load32)
	}
}

func (col *Column) grow(span int, approximate bool) {
	containers.Extend(&col.Capacity, span, 0)
	containers.Extend(&col.Used, span, 0)
	containers.Extend(&col.Available, span, 0)
	col.Listed.Grow(span)
	if len(col.numaLargest32) > 0 {
		containers.Extend(&col.numaLargest32, span, float32(math.Inf(1)))
	}
	if approximate {
		containers.Extend(&col.Available32, span, 0)
		containers.Extend(&col.Load32, span, float32(math.NaN()))
		containers.Extend(&col.Unit32, span, float32(math.NaN()))
	}
	if col.hasScoredAmounts {
		containers.Extend(&col.scored, span, 0)
		containers.Extend(&col.used32, len(col.Load32), float32(math.NaN()))
	}
	if col.hasLimits {
		containers.Extend(&col.limits, span, noLimits)
	}
}

func (col *Column) copyFrom(src *Column) {
	containers.Copy(&col.Capacity, src.Capacity)
	containers.Copy(&col.Used, src.Used)
	containers.Copy(&col.Available, src.Available)
	containers.Copy(&col.Available32, src.Available32)
	containers.Copy(&col.Load32, src.Load32)
	containers.Copy(&col.Unit32, src.Unit32)
	containers.Copy(&col.scored, src.scored)
	containers.Copy(&col.used32, src.used32)
	containers.Copy(&col.limits, src.limits)
	containers.Copy(&col.placementUsage, src.placementUsage)
	containers.Copy(&col.numa, src.numa)
	containers.Copy(&col.numaLargest32, src.numaLargest32)
	col.numaListed.CopyFrom(src.numaListed)
	col.Listed.CopyFrom(src.Listed)
	col.columnFlags = src.columnFlags
}

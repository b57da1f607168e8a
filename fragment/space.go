package fragment

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/aggregate"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/mix"
	"github.com/snug/snug/internal/state"
)

// A Space describes the remaining capacity of some nodes for a shape, under all the rules of
// [fit.Cluster.Place]. For a mix, each value is the weighted mean over its shapes. With no nodes,
// or an empty mix, every value is 0. A node that is full or overcommitted in a resource that the
// shape requests has no holes, and all its other free capacity is stranded.
type Space struct {
	// Holes is the number of additional copies of the shape that could be placed, counting at most
	// MaxInt32 per node.
	Holes float64

	// UpperBound is set if copies limit each other across nodes, as under a spread constraint. Holes
	// and Largest may then be too high, and the stranded amounts too low. Otherwise they are exact.
	UpperBound bool

	// Pooled is the number of copies that would fit if the free capacity of the eligible nodes were
	// on one node. A node is eligible if its labels, taints and GPU model allow the shape. Pooled is
	// at least Holes, and at most what the shape's ports and anti-affinity allow.
	Pooled float64

	// Scatter is the external fragmentation: 1 - Holes/Pooled, or 0 if Pooled is 0, as in a full
	// cluster. When too few copies fit, a value near 1 means that the capacity exists but is
	// fragmented, so repacking may help. A value near 0 means that only more nodes will help. An
	// empty cluster has some scatter if its node sizes are not multiples of the shape.
	Scatter float64

	// Hosts is the number of eligible nodes that could fit a copy if they were empty. If it is 0,
	// repacking cannot help, regardless of Scatter.
	Hosts float64

	// GPUFragmentation is the free GPU capacity, in thousandths, that the next request could not
	// use, as defined by Weng et al., "Beware of Fragmentation" (USENIX ATC 2023). A node
	// contributes all its free GPU capacity if the request asks for no GPU, or fails there on "cpu",
	// the model or the number of devices that fit it. Otherwise it contributes the free capacity of
	// the devices that are too full for the request. As in the paper, other resources and rules are
	// ignored. The value ranges from 0 to the total free GPU capacity.
	GPUFragmentation float64

	// Resources has the entries of [Usage.Resources], in the same order.
	Resources []ResourceSpace

	// Causes says why no more copies fit, in order of rule and then of detail.
	Causes []Cause
}

// ResourceSpace is the [Space] in one resource.
type ResourceSpace struct {
	Name string

	// Free is [ResourceUsage.Free]. Stranded is the part of Free that would remain after filling the
	// holes. It includes reserved headroom.
	Free, Stranded float64

	// Largest is the maximum amount of this resource that one request could get, if it were
	// otherwise equal to the shape, or 0 if no node fits the shape's other amounts. For a GPU
	// resource it is a number of whole devices or, if none is available, a share of one.
	Largest float64
}

// A Cause is one reason why nodes fit no more copies once their holes are filled. A node counts
// under the first rule that excludes the shape regardless of capacity, or else under each exhausted
// resource, so causes can overlap.
type Cause struct {
	Rule   fit.Rule
	Detail string // as in [fit.Reason]
	Nodes  float64

	// Stranded is the stranded amount on those nodes, in the order of [Space.Resources].
	Stranded []float64
}

// String formats the cause as [fit.Reason.String] does: "Insufficient cpu".
func (c Cause) String() string { return fit.Reason{Rule: c.Rule, Detail: c.Detail}.String() }

// Resource returns the entry for the named resource, with zero amounts if there is none.
func (s *Space) Resource(name string) ResourceSpace {
	for _, r := range s.Resources {
		if r.Name == name {
			return r
		}
	}
	return ResourceSpace{Name: name}
}

// Space sets dst to the remaining capacity for shape s, reusing dst's storage. If s is stale, it
// empties dst and returns an error that wraps [fit.ErrStale].
//
// Running totals take about 8 bytes per node for each shape, and are kept for up to 1,024 shapes,
// or fewer above 8,192 nodes. A shape that is subject to inter-pod rules is recounted on every
// call.
func (m *Meter) Space(dst *Space, s fit.Shape) error {
	if m.cluster == nil {
		return errZeroMeter
	}
	m.resetSpace(dst)
	shape := m.cluster.Shape(state.Handle(s))
	if shape == nil {
		return errStaleShape
	}
	m.addSpace(dst, shape, 1)
	return nil
}

// MixSpace sets dst to the expected remaining capacity for the next request from mix x. It costs
// one call of [Meter.Space] per shape. A nil mix is empty.
func (m *Meter) MixSpace(dst *Space, x *Mix) {
	m.resetSpace(dst)
	if x == nil {
		return
	}
	for shape, weight := range (*mix.Mix)(x).ShapesIn(m.cluster) {
		m.addSpace(dst, shape, weight)
	}
	// Weights add up to 1 only within rounding.
	dst.Scatter = min(dst.Scatter, 1)
	for i := range dst.Resources {
		r := &dst.Resources[i]
		r.Stranded = min(r.Stranded, r.Free)
	}
}

func (m *Meter) resetSpace(dst *Space) {
	m.refreshLayout()
	*dst = Space{Resources: dst.Resources[:0], Causes: dst.Causes[:0]}
	for _, r := range m.resources {
		dst.Resources = append(dst.Resources, ResourceSpace{Name: r.name})
	}
}

// The entries of a spaceTotals are these, then two for each resource, one for each of the shape's
// checked amounts, and then the causes.
const (
	spaceHoles = iota
	spaceHosts
	spaceFragments
	spaceAllowed      // the copies that inter-pod rules allow
	spaceDeviceCopies // the result of countPooledDevices, times copyOne
	spaceEntryCount
)

// copyOne is one copy, in the fixed point that keeps running totals exact.
const copyOne = 1 << 20

type spaceTotals struct {
	logCursor
	aggregate.BlockSums
	shape            state.Handle
	firstAmountEntry int
	causes           []causeEntry
	largest          []aggregate.BlockMax
}

func freeEntry(resource int) int     { return spaceEntryCount + 2*resource }
func strandedEntry(resource int) int { return spaceEntryCount + 2*resource + 1 }

// A causeEntry locates a cause's entries: its node count at first, then one stranded amount per
// resource.
type causeEntry struct {
	reason
	first int
	nodes uint64 // in the current block
}

type reason struct {
	rule   fit.Rule
	detail string
}

// These limit a meter's running totals. maxCachedShapes equals the number of shapes that the
// scorers read from a mix. At about 512 bytes per block, maxCachedBlocks is 64 MiB.
const (
	maxCachedShapes = 1024
	maxCachedBlocks = 1 << 17
)

// updateSpaceTotals updates the subtotals for shape s, and reports whether its hole count is exact.
func (m *Meter) updateSpaceTotals(s *state.Shape) (totals *spaceTotals, exact bool) {
	slot := s.ID % min(max(maxCachedBlocks/max(m.endWord-m.firstWord, 1), 1), maxCachedShapes)
	containers.Extend(&m.spaces, slot+1, nil)
	if m.spaces[slot] == nil {
		m.spaces[slot] = new(spaceTotals)
	}
	totals = m.spaces[slot]
	hasInterPodRules := m.cluster.InterPodIndex().HasActiveRules(s.ID)
	if totals.shape != s.Handle || hasInterPodRules {
		totals.shape, totals.epoch = s.Handle, 0
	}
	words, rebuild := m.findDirtyWords(&totals.logCursor)
	if rebuild {
		totals.Reset(m.endWord - m.firstWord)
		totals.AddEntries(freeEntry(len(m.resources)))
		totals.firstAmountEntry, totals.causes = totals.AddEntries(len(s.CheckedAmounts)), totals.causes[:0]
		containers.Resize(&totals.largest, len(m.resources))
		for i := range totals.largest {
			totals.largest[i].Reset(m.endWord - m.firstWord)
		}
	}
	exact = m.counter.reset(m, totals, s, len(words), hasInterPodRules)
	for _, word := range words {
		if word < len(m.cluster.LiveNodes()) {
			m.counter.countBlock(word)
		}
	}
	if hasInterPodRules {
		totals.epoch = 0 // a change on another node can deactivate the rules
	}
	return totals, exact
}

func (m *Meter) addSpace(dst *Space, s *state.Shape, weight float64) {
	totals, exact := m.updateSpaceTotals(s)
	// The conversion keeps the product from being fused with a sum.
	weighted := func(v float64) float64 { return float64(weight * v) }

	holes, pooled := totals.Total(spaceHoles), totals.Total(spaceAllowed)
	if checksResources(s) {
		for i, a := range s.CheckedAmounts {
			pooled = min(pooled, math.Floor(totals.Total(totals.firstAmountEntry+i)/float64(a.Value)))
		}
	}
	if s.HasVariableAmount && checksDevices(s) {
		pooled = min(pooled, math.Floor(totals.Total(spaceDeviceCopies)/copyOne))
	}
	pooled = max(pooled, holes)
	dst.UpperBound = dst.UpperBound || !exact
	dst.Holes += weighted(holes)
	dst.Pooled += weighted(pooled)
	dst.Scatter += weighted(divideOrZero(pooled-holes, pooled))
	dst.Hosts += weighted(totals.Total(spaceHosts))
	dst.GPUFragmentation += weighted(totals.Total(spaceFragments))
	for i := range dst.Resources {
		r := &dst.Resources[i]
		largest, _ := totals.largest[i].Max()
		r.Free = totals.Total(freeEntry(i))
		r.Stranded += weighted(totals.Total(strandedEntry(i)))
		r.Largest += weighted(float64(largest))
	}
	for _, cause := range totals.causes {
		if nodes := totals.Total(cause.first); nodes > 0 {
			c := dst.findOrInsertCause(cause.reason)
			c.Nodes += weighted(nodes)
			for i := range c.Stranded {
				c.Stranded[i] += weighted(totals.Total(cause.first + 1 + i))
			}
		}
	}
}

// findOrInsertCause returns the cause for r. A new cause reuses the storage beyond the length of
// s.Causes.
func (s *Space) findOrInsertCause(r reason) *Cause {
	i, found := slices.BinarySearchFunc(s.Causes, r, func(c Cause, r reason) int {
		return cmp.Or(cmp.Compare(c.Rule, r.rule), cmp.Compare(c.Detail, r.detail))
	})
	if !found {
		last := len(s.Causes)
		containers.Resize(&s.Causes, last+1)
		stranded := s.Causes[last].Stranded
		containers.Resize(&stranded, len(s.Resources))
		clear(stranded)
		copy(s.Causes[i+1:], s.Causes[i:])
		s.Causes[i] = Cause{Rule: r.rule, Detail: r.detail, Stranded: stranded}
	}
	return &s.Causes[i]
}

package builder

import (
	"cmp"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
)

// maxRejectionsBeforeMask is how many nodes with enough capacity may reject a move before the inter-pod rules are
// applied to all nodes at once. That costs about as many checks, unless there are unusually many
// rules.
const maxRejectionsBeforeMask = 16

// destinationList holds a builder's candidate destinations.
//
// An item moves by first fit, or to the best of the first few nodes that fit. The listed nodes are
// tried first. Only if none fits is one taken from the reserve, which holds the nodes that the plan
// may still free.
type destinationList struct {
	listed       []int32
	position     []int32           // by node: 1 + its index in listed, or 0
	reserve      []int32           // the last is taken first
	window       int               // how many nodes that fit are compared
	filter       DestinationFilter // or nil
	drainingNode int               // the node whose items are leaving, or state.None

	// firstWithCapacity holds, by shape, the index in listed before which no node has enough capacity.
	firstWithCapacity []int32

	// hints holds the destinations that the local search assigned to the items of each shape. Any
	// item of the shape may use each of them, once.
	hints           []destinationHint // sorted by shape
	firstUnusedHint []int32           // by shape: the index of its first unused hint

	scan  destinationScan
	usage usageFilter

	mask, within, untried bitset.Set
	masked                bool
	rejectionCount        int
	scratch               state.Scratch
	terms                 []int32
}

type destinationHint struct{ shape, node int32 }

func (t *destinationList) reset(st *state.Cluster) {
	t.listed, t.reserve, t.hints, t.window, t.drainingNode = t.listed[:0], t.reserve[:0], t.hints[:0], 1, state.None
	t.filter = nil
	t.position, t.firstWithCapacity = containers.Zeroed(t.position, st.NodeSpan()), containers.Zeroed(t.firstWithCapacity, len(st.Shapes()))
}

// SetWindow sets how many feasible nodes are compared for each item. The default is 1.
func (b *Builder) SetWindow(n int) { b.destinations.window = n }

// SetDestinationFilter excludes the destinations that v rejects, until the next Begin. An item that
// the scheduler would send to such a node is not moved.
func (b *Builder) SetDestinationFilter(v DestinationFilter) {
	b.destinations.filter = v
	b.Rescan()
}

// A DestinationFilter rejects the destinations that would work against the goal of a plan.
type DestinationFilter interface {
	Rejects(s *state.Shape, node int) bool
}

// Rescan makes the builder check again the listed nodes that it has found to be full.
func (b *Builder) Rescan() { clear(b.destinations.firstWithCapacity) }

// AddDestination appends node to the list of destinations, unless it is listed already.
func (b *Builder) AddDestination(node int) {
	if t := &b.destinations; t.position[node] == 0 {
		t.listed = append(t.listed, int32(node))
		t.position[node] = int32(len(t.listed))
	}
}

// AddDestinationsExcept lists every node except those of reserve. The last node of reserve is the
// first to be listed once no listed node fits.
func (b *Builder) AddDestinationsExcept(reserve []int32) {
	t := &b.destinations
	t.mask.CopyFrom(b.sequencer.State().LiveNodes())
	for _, node := range reserve {
		t.mask.Remove(int(node))
	}
	for node := range t.mask.All() {
		b.AddDestination(node)
	}
	t.reserve = append(t.reserve[:0], reserve...)
}

// markAvailable records that node may have capacity for shape s again.
func (t *destinationList) markAvailable(s *state.Shape, node int32) {
	if at := t.position[node]; at > 0 {
		t.firstWithCapacity[s.ID] = min(t.firstWithCapacity[s.ID], at-1)
	}
}

// SetDestinationHints replaces the destination hints with the destinations of a, which may be nil.
func (b *Builder) SetDestinationHints(a *snapshot.Assignment) {
	t, source := &b.destinations, b.snap.State()
	t.hints = t.hints[:0]
	if a == nil {
		return
	}
	for _, m := range a.Moves {
		t.hints = append(t.hints, destinationHint{int32(source.ShapeOf(int(m.Item)).ID), b.sequencer.StepOf(m).To})
	}
	slices.SortFunc(t.hints, func(x, y destinationHint) int {
		return cmp.Or(cmp.Compare(x.shape, y.shape), cmp.Compare(x.node, y.node))
	})
	t.firstUnusedHint = containers.Zeroed(t.firstUnusedHint, len(source.Shapes()))
	for k, a := range slices.Backward(t.hints) {
		t.firstUnusedHint[a.shape] = int32(k)
	}
}

// isAllowedDestination reports whether step s may end on node, ignoring capacity and rules.
func (b *Builder) isAllowedDestination(s *ordering.Step, node int) bool {
	return node != int(s.From) && node != b.destinations.drainingNode && !b.freed.Has(node) && !b.sequencer.CordonedNodes().Has(node)
}

// hasCapacity reports whether node has the amounts that s requests, and passes the destination filter.
func (b *Builder) hasCapacity(s *state.Shape, node int) bool {
	st, skip := b.sequencer.State(), b.sequencer.SkipRules|s.SkipRules
	for _, need := range s.CheckedAmounts {
		if st.Available(need.Resource, node, skip) < need.Value {
			return false
		}
	}
	return !b.isFilteredOut(s, node)
}

func (b *Builder) isFilteredOut(s *state.Shape, node int) bool {
	return b.destinations.filter != nil && b.destinations.filter.Rejects(s, node)
}

// isFeasible reports whether step s could start on node, which has enough capacity for it.
func (b *Builder) isFeasible(s *ordering.Step, node int, within bitset.Set) bool {
	t := &b.destinations
	if within != nil && !within.Has(node) || !b.isAllowedDestination(s, node) || t.masked && !t.mask.Has(node) {
		return false
	}
	extra := b.snap.ExtraWork(b.sequencer.Shape(s))
	b.budget.Used += checkWork + extra.Check()
	if b.budget.PollContext() {
		return false
	}
	s.To, s.Devices = int32(node), gpu.Grant{}
	if b.sequencer.Check(s) == (ordering.Rejection{}) {
		return true
	}
	t.rejectionCount++
	if int64(t.rejectionCount) == maxRejectionsBeforeMask+extra.Filter/checkWork {
		t.masked = true
		b.budget.Used += extra.Filter + maxRejectionsBeforeMask*checkWork
		b.sequencer.Candidates(&t.mask, s, &t.scratch)
	}
	return false
}

// selectDestination sets the destination of s, among the nodes of within if that is not nil, and reports
// whether there is one.
func (b *Builder) selectDestination(s *ordering.Step, within bitset.Set) bool {
	t, shape := &b.destinations, b.sequencer.Shape(s)
	t.masked, t.rejectionCount = false, 0
	if len(t.hints) > 0 && b.useHint(s, within) {
		return true
	}
	b.beginScan(shape)
	b.beginUsageScan(s)
	first := b.findNextWithCapacity(shape, int(t.firstWithCapacity[shape.ID]))
	best, bestKey, found, at := int32(state.None), 0.0, 0, b.findNextCandidate(shape, first)
	for ; at < len(t.listed); at = b.findNextCandidate(shape, at+1) {
		if node := int(t.listed[at]); b.isFeasible(s, node, within) {
			if key := b.snap.Alignment(b.sequencer.State(), shape, node); found == 0 || key > bestKey {
				best, bestKey = int32(node), key
			}
			if found++; found == t.window {
				break
			}
		}
	}
	b.budget.Used += ScanWork * int64(at-int(t.firstWithCapacity[shape.ID]))
	t.firstWithCapacity[shape.ID] = int32(first)
	if found > 0 {
		s.To = best
		return true
	}
	for n := len(t.reserve); n > 0 && t.position[t.reserve[n-1]] > 0; n-- {
		t.reserve = t.reserve[:n-1]
	}
	for _, node := range slices.Backward(t.reserve) {
		b.budget.Used += ScanWork
		if t.position[node] == 0 && t.scan.admitting.Has(int(node)) && b.hasCapacity(shape, int(node)) && b.isFeasible(s, int(node), within) {
			b.AddDestination(int(node))
			return true
		}
	}
	return false
}

// maxHintAttempts is how many hints are tried for one item. If all fail, half of them are dropped.
// Hints that a rule unknown to the local search rejects would otherwise be tried for every item.
const maxHintAttempts = 256

// useHint sets the destination of s to an unused hint of its shape, and reports whether one fits.
func (b *Builder) useHint(s *ordering.Step, within bitset.Set) bool {
	t, shape := &b.destinations, b.sequencer.Shape(s)
	from := int(t.firstUnusedHint[shape.ID])
	for k := from; k < len(t.hints) && int(t.hints[k].shape) == shape.ID; k++ {
		if k == from+maxHintAttempts {
			t.firstUnusedHint[shape.ID] += maxHintAttempts / 2
			break
		}
		if node := int(t.hints[k].node); b.hasCapacity(shape, node) && b.isFeasible(s, node, within) {
			t.hints[from], t.hints[k] = t.hints[k], t.hints[from]
			t.firstUnusedHint[shape.ID]++
			return true
		}
	}
	return false
}

// selectLeastAllocatedNode is like selectDestination, but selects the node with the most available capacity outside
// except. It also tries the reserve if no listed node fits, on a retry, and when within is set.
func (b *Builder) selectLeastAllocatedNode(s *ordering.Step, within bitset.Set, except []int32) bool {
	t, shape := &b.destinations, b.sequencer.Shape(s)
	t.masked, t.rejectionCount = false, 0
	best, maxSlack := int32(state.None), 0.0
	consider := func(node int32) bool {
		if !b.hasCapacity(shape, int(node)) || slices.Contains(except, node) {
			return false
		}
		slack := b.snap.Slack(b.sequencer.State(), shape, int(node))
		if best != state.None && slack <= maxSlack || !b.isFeasible(s, int(node), within) {
			return false
		}
		best, maxSlack = node, slack
		return true
	}
	for _, node := range t.listed {
		consider(node)
	}
	b.budget.Used += 4 * ScanWork * int64(len(t.listed))
	if best == state.None || len(except) > 0 || within != nil {
		for _, node := range slices.Backward(t.reserve) {
			if t.position[node] == 0 && consider(node) {
				break
			}
		}
	}
	if best == state.None {
		return false
	}
	s.To = best
	return true
}

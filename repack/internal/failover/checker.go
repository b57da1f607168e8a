package failover

import (
	"cmp"
	"context"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/ordering"
)

// An Answer has the values of repack.Answer.
type Answer uint8

// The values of an Answer. Yes and No are proved.
const (
	Unknown Answer = iota
	Yes
	No
)

// A Demand has the fields of repack.Demand, which converts to it.
type Demand struct {
	Shape fit.Shape
	Count int
}

// The work that each operation consumes: about its duration in nanoseconds.
const (
	placeWork  = 400 // to place one item, plus 1 for each node
	deviceWork = 20  // times the square of a node's device count, to search for a device set
)

// maxChoices is how many feasible nodes are listed for an item. The tightest fit is tried first. A
// search that never finds that many is exhaustive.
const maxChoices = 32

// A Checker searches for placements for the items of failed nodes. The zero value is ready to use.
type Checker struct {
	sim       *ordering.Simulator // provides the caller's filter and the set of daemons
	st        *state.Cluster
	skipRules rule.Set
	lost      bitset.Set
	items     []lostItem
	removed   []int
	demands   []Demand

	ctx           context.Context
	remainingWork int64
	complete      bool // the search has been exhaustive so far
	maxDepth      int  // the index of the last item that the search has tried to place
	choices       []int32

	afterPlan             fit.Cluster // see FindCriticalNode
	shortages, previous   []Shortage  // the results of the last two calls of findShortages
	unchecked, lostBefore bitset.Set
	workUsed              int64

	mask   bitset.Set
	tmp    state.Scratch
	counts state.Counts
	needs  []int64
}

type lostItem struct {
	shape *state.Shape
	size  float64
	phase int8

	// A passive item competes with others only for resources: it has no devices, and takes part in
	// no hard inter-pod rule. It need not be removed from its lost node.
	isPassive bool
}

// Lost items are placed in the order of these phases, and largest first within a phase.
const (
	phaseAffinityTargets    = iota // other items have required affinity to it
	phaseAffinityDependents        // while there is still capacity beside their targets
	phaseOthers
)

// FailNodes removes all items from the given nodes of sim's cluster, in which nothing may have
// moved, and makes them the items to place.
func (a *Checker) FailNodes(sim *ordering.Simulator, nodes []fit.NodeID) {
	sim.RecordDaemons()
	a.sim, a.st, a.skipRules = sim, sim.State(), sim.SkipRules
	a.clearItems()
	for _, id := range nodes {
		a.removeItemsOf(id.Index(), false)
	}
	a.sortItems()
	a.demands = a.demands[:0]
	for _, it := range a.items {
		if n := len(a.demands); n == 0 || a.demands[n-1].Shape != fit.Shape(it.shape.Handle) {
			a.demands = append(a.demands, Demand{Shape: fit.Shape(it.shape.Handle)})
		}
		a.demands[len(a.demands)-1].Count++
	}
}

// Demands returns the lost items, by shape.
func (a *Checker) Demands() []Demand { return a.demands }

func (a *Checker) clearItems() {
	a.items = a.items[:0]
	a.lost.Reset(bitset.Words(a.st.NodeSpan()))
}

// removeItemsOf makes the items of node lost, and removes its placements, except those of passive
// items if keepPassive is set.
func (a *Checker) removeItemsOf(node int, keepPassive bool) {
	a.lost.Add(node)
	a.removed = a.removed[:0]
	for p := range a.st.PlacementsOn(node) {
		s, interPod := a.st.ShapeOf(p), a.st.InterPodIndex()
		it := lostItem{shape: s, size: a.sim.Snapshot.ShapeSize(s), phase: a.phaseOf(s)}
		it.isPassive = it.phase == phaseOthers && !s.NeedsGrant && s.SkipRules == 0 && len(s.Spec.Unchecked) == 0 &&
			!interPod.HasActiveRules(s.ID) && !interPod.CountsInHardSpread(s.ID)
		if !a.sim.Daemons.Has(p) {
			a.items = append(a.items, it)
		}
		if !it.isPassive || !keepPassive {
			a.removed = append(a.removed, p)
		}
	}
	for _, p := range a.removed {
		a.st.RemovePlacement(p)
	}
}

func (a *Checker) phaseOf(s *state.Shape) int8 {
	if s.HasRequiredAffinity() {
		return phaseAffinityDependents
	}
	if a.sim.Snapshot.IsAffinityTarget(s) {
		return phaseAffinityTargets
	}
	return phaseOthers
}

func (a *Checker) sortItems() {
	slices.SortFunc(a.items, func(x, y lostItem) int {
		return cmp.Or(cmp.Compare(x.phase, y.phase), cmp.Compare(y.size, x.size), cmp.Compare(x.shape.ID, y.shape.ID))
	})
}

// ExceedsCapacity reports whether counting proves that the lost items cannot all be placed, by the
// copies of one shape or by the total of one resource.
func (a *Checker) ExceedsCapacity(ctx context.Context) bool {
	a.mask.Reset(len(a.lost))
	for _, d := range a.demands {
		if a.hasTooFewSlots(ctx, d) {
			return true
		}
		if ctx.Err() != nil {
			return false
		}
	}
	a.needs = containers.Zeroed(a.needs, a.st.ResourceSpan())
	for _, it := range a.items {
		for _, need := range it.shape.CheckedAmounts {
			a.needs[need.Resource] = checked.Sum(a.needs[need.Resource], need.Value)
		}
	}
	for resource, need := range a.needs {
		for node := range a.mask.All() {
			if need > 0 {
				need -= max(a.st.Available(resource, node, a.skipRules), 0)
			}
		}
		if need > 0 {
			return true
		}
	}
	return false
}

// hasTooFewSlots reports whether fewer than d.Count copies of d.Shape fit, even with no other
// demand. It adds to a.mask the nodes that may fit one.
func (a *Checker) hasTooFewSlots(ctx context.Context, d Demand) bool {
	// Other items may later satisfy the shape's affinity or reduce its skew.
	s, skip, slots := a.st.Shape(state.Handle(d.Shape)), a.skipRules|rule.Affinity|rule.Spread, int64(0)
	a.st.CountCopiesByNode(&a.counts, s, skip|expensiveRules(a.st, s))
	a.counts.Mask.AndNot(a.lost)
	for node := range a.counts.Mask.All() {
		copies, enough := int(a.counts.Copies[node]), slots >= int64(d.Count)
		if copies == 0 || enough && a.mask.Has(node) || !a.sim.Permits(d.Shape, node) {
			continue
		}
		if !enough && expensiveRules(a.st, s) != 0 {
			if ctx.Err() != nil {
				return false
			}
			copies = min(copies, a.st.CountCopies(s, node, skip))
		}
		if copies > 0 {
			slots += int64(copies)
			a.mask.Add(node)
		}
	}
	return slots < int64(d.Count)
}

// expensiveRules returns the rules of s that should not be checked on all nodes at once. Choosing
// among linked devices can take milliseconds per node.
func expensiveRules(st *state.Cluster, s *state.Shape) rule.Set {
	if st.HasFungibleDevices(s) {
		return 0
	}
	return rule.GPUs
}

// Search places the lost items, backtracking until work is used up, and then restores the cluster.
// The first descent runs to its end regardless of work.
func (a *Checker) Search(ctx context.Context, work int64) Answer {
	a.ctx, a.remainingWork, a.complete, a.choices = ctx, work, true, a.choices[:0]
	for _, it := range a.items {
		// The search is incomplete if the order of placement or the choice of devices can matter.
		s := it.shape
		a.complete = a.complete && a.st.HasFungibleDevices(s) && s.SkipRules&rule.Capacity == 0 && len(s.Spec.Unchecked) == 0 &&
			(len(a.items) == 1 || !s.IsOrderDependent())
	}
	checkpoint := a.st.Checkpoint()
	a.maxDepth = 0
	found := a.placeFrom(0)
	a.st.Rollback(checkpoint)
	a.ctx, a.workUsed = nil, a.workUsed+work-a.remainingWork
	switch {
	case found:
		return Yes
	case a.complete:
		return No
	}
	return Unknown
}

// placeFrom places a.items[k:], and reports whether all fit.
func (a *Checker) placeFrom(k int) bool {
	if k == len(a.items) {
		return true
	}
	it, base := &a.items[k], len(a.choices)
	defer func() { a.choices = a.choices[:base] }()
	a.maxDepth = max(a.maxDepth, k)
	a.listChoices(it.shape, it.phase == phaseAffinityTargets)
	for i := base; i < len(a.choices); i++ {
		checkpoint := a.st.Checkpoint()
		if _, err := a.st.AddPlacement("", it.shape, int(a.choices[i]), gpu.Grant{}); err == nil && a.placeFrom(k+1) {
			return true
		}
		a.st.Rollback(checkpoint)
		if a.remainingWork <= 0 || a.ctx.Err() != nil {
			a.complete = false
			return false
		}
	}
	a.complete = a.complete && len(a.choices)-base < maxChoices
	return false
}

// listChoices appends the feasible nodes for s to a.choices. The tightest fit comes first, or the
// loosest if loosestFirst is set. It appends none if the context is cancelled.
func (a *Checker) listChoices(s *state.Shape, loosestFirst bool) {
	st, base := a.st, len(a.choices)
	if a.ctx.Err() != nil {
		a.complete = false
		return
	}
	expensive, minKey := expensiveRules(st, s), 0.0
	st.FindFeasible(&a.mask, s, a.skipRules|expensive, &a.tmp)
	a.mask.AndNot(a.lost)
	a.remainingWork -= placeWork + int64(st.NodeSpan())
	for node := range a.mask.All() {
		if !a.sim.Permits(fit.Shape(s.Handle), node) || expensive != 0 && !a.hasDevices(s, node) {
			continue
		}
		a.choices = append(a.choices, int32(node))
		last, key := len(a.choices)-1, a.sim.Snapshot.Slack(st, s, node)
		if loosestFirst {
			key = -key
		}
		if last == base || key < minKey {
			minKey, a.choices[base], a.choices[last] = key, a.choices[last], a.choices[base]
		}
		if last-base+1 == maxChoices {
			break
		}
	}
}

func (a *Checker) hasDevices(s *state.Shape, node int) bool {
	if devices := a.st.GPUs(node); devices != nil && s.HasDeviceConstraints {
		a.remainingWork -= deviceWork * int64(devices.Len()*devices.Len())
		if a.ctx.Err() != nil {
			return false
		}
	}
	return a.st.Check(s, node, a.skipRules|rule.Static|rule.InterPod) == 0
}

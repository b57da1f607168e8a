package failover

import (
	"context"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
)

// nodeBacktrackWork is the backtracking budget for the failure of one node, in addition to the work
// of placing its items once. One millisecond decides a tight fit of a dozen items; a plan that
// needs more has too little margin.
const nodeBacktrackWork = 1e6

// A Shortage is a node whose failure the other nodes cannot absorb.
type Shortage struct {
	Node  int
	shape int // the ID of the shape at which the search for a placement failed
}

// FindCriticalNode returns a node whose items could not be placed on the other nodes, or
// state.None. It checks sim's cluster as it would be with the freed nodes removed and the cordons
// lifted, and does not modify it. sim.RecordDaemons must have been called. Once ctx is cancelled,
// any node may be returned.
//
// Items that no other node admits are ignored, because no plan can protect them.
func (a *Checker) FindCriticalNode(ctx context.Context, sim *ordering.Simulator, freed []int32) int {
	if found := a.findShortages(ctx, sim, freed, 1); len(found) > 0 {
		return found[0].Node
	}
	return state.None
}

// FindShortages is like FindCriticalNode, but returns a critical node for each region (see
// FindRegion) that has one, so that independent node pools can be repaired together. If some
// shortages of the previous call persist, it returns only those. The result is valid until the
// next call.
func (a *Checker) FindShortages(ctx context.Context, sim *ordering.Simulator, freed []int32) []Shortage {
	return a.findShortages(ctx, sim, freed, math.MaxInt)
}

func (a *Checker) findShortages(ctx context.Context, sim *ordering.Simulator, freed []int32, limit int) []Shortage {
	snapshot.CopyForPlanning(&a.afterPlan, &sim.Cluster)
	a.sim, a.st, a.skipRules = sim, (*state.Cluster)(&a.afterPlan), sim.SkipRules
	for _, node := range freed {
		a.st.RemoveNode(int(node))
	}
	if sim.Snapshot.HonorsTaints {
		for node := range a.st.LiveNodes().All() {
			a.st.SetCordonTaint(node, false)
		}
	}
	a.unchecked.CopyFrom(a.st.LiveNodes())
	a.shortages, a.previous = a.previous[:0], a.shortages
	check := func(node int) {
		if len(a.shortages) == limit || len(a.shortages) > 0 && ctx.Err() != nil || !a.unchecked.Has(node) {
			return
		}
		a.unchecked.Remove(node)
		if !a.survivesLoss(ctx, node) {
			a.shortages = append(a.shortages, Shortage{node, a.items[a.maxDepth].shape.ID})
			a.FindRegion(&a.mask, a.shortages[len(a.shortages)-1])
			a.unchecked.AndNot(a.mask)
		}
	}
	// A node that was critical for one plan is likely to be critical for the next.
	for _, s := range a.previous {
		check(s.Node)
	}
	if len(a.shortages) == 0 {
		for node := range a.st.LiveNodes().All() {
			check(node)
		}
	}
	return a.shortages
}

// FindRegion sets dst to the nodes whose capacity could resolve s: the critical node, and the
// nodes, freed or not, that would admit the item that failed if they were empty.
func (a *Checker) FindRegion(dst *bitset.Set, s Shortage) {
	st := a.sim.State()
	shape := st.Shapes()[s.shape]
	dst.CopyFrom(st.LiveNodes())
	st.FilterByStaticRules(*dst, shape, 0, &a.tmp)
	for node := range dst.All() {
		isTooSmall := func(need state.Amount) bool { return st.Column(need.Resource).Capacity[node] < need.Value }
		dst.Put(node, !slices.ContainsFunc(shape.CheckedAmounts, isTooSmall) && a.sim.Permits(fit.Shape(shape.Handle), node))
	}
	dst.Add(s.Node)
}

// Reset discards the state of earlier calls, so that the next call behaves like a new checker's.
func (a *Checker) Reset() { a.shortages, a.workUsed = a.shortages[:0], 0 }

// WorkUsed returns the work consumed since Reset.
func (a *Checker) WorkUsed() int64 { return a.workUsed }

// survivesLoss reports whether the items of node fit on the other nodes.
func (a *Checker) survivesLoss(ctx context.Context, node int) bool {
	checkpoint := a.st.Checkpoint()
	defer a.st.Rollback(checkpoint)
	a.clearItems()
	a.removeItemsOf(node, true)
	a.items = slices.DeleteFunc(a.items, func(it lostItem) bool { return a.isBoundToNode(it.shape, node) })
	a.sortItems()
	return a.placeByNextFit(ctx) || a.Search(ctx, nodeBacktrackWork+int64(len(a.items))*(placeWork+int64(a.st.NodeSpan()))) == Yes
}

// placeByNextFit reports whether the lost items fit if each tries the node of the previous item,
// and otherwise takes a node with much free capacity. It filters all nodes far less often than
// Search does, and succeeds for most nodes of a cluster. It restores the cluster.
func (a *Checker) placeByNextFit(ctx context.Context) bool {
	checkpoint := a.st.Checkpoint()
	a.ctx, a.remainingWork = ctx, 0
	a.lostBefore.CopyFrom(a.lost)
	defer func() {
		a.st.Rollback(checkpoint)
		a.lost.CopyFrom(a.lostBefore)
		a.ctx, a.workUsed = nil, a.workUsed-a.remainingWork
	}()
	node := state.None
	for _, it := range a.items {
		if a.remainingWork -= 2 * placeWork; it.isPassive {
			continue
		}
		if !a.acceptsShape(node, it.shape) {
			if node = a.findLoosestNode(it.shape); node == state.None {
				return false
			}
		}
		if _, err := a.st.AddPlacement("", it.shape, node, gpu.Grant{}); err != nil {
			return false
		}
	}
	return a.countPassiveItems(node)
}

// countPassiveItems is placeByNextFit for the passive items, starting at node. It only sums their
// amounts, so it never returns to a node, which it ensures by adding each to a.lost.
func (a *Checker) countPassiveItems(node int) bool {
	a.needs = containers.Zeroed(a.needs, a.st.ResourceSpan())
	exceedsNode := func(need state.Amount) bool {
		return need.Value > a.st.Available(need.Resource, node, a.skipRules)-a.needs[need.Resource]
	}
	for _, it := range a.items {
		if !it.isPassive {
			continue
		}
		if !a.acceptsShape(node, it.shape) || slices.ContainsFunc(it.shape.CheckedAmounts, exceedsNode) {
			if node = a.findLoosestNode(it.shape); node == state.None {
				return false
			}
			clear(a.needs)
		}
		a.lost.Add(node)
		for _, need := range it.shape.CheckedAmounts {
			a.needs[need.Resource] += need.Value
		}
	}
	return true
}

func (a *Checker) acceptsShape(node int, s *state.Shape) bool {
	return node != state.None && a.st.Check(s, node, a.skipRules) == 0 && a.sim.Permits(fit.Shape(s.Handle), node)
}

// findLoosestNode returns a feasible node for s that has much free capacity, or state.None.
func (a *Checker) findLoosestNode(s *state.Shape) int {
	a.choices = a.choices[:0]
	if a.listChoices(s, true); len(a.choices) == 0 {
		return state.None
	}
	return int(a.choices[0])
}

// isBoundToNode reports whether the static rules of s exclude every node that the cluster had
// before the plan, except node.
func (a *Checker) isBoundToNode(s *state.Shape, node int) bool {
	source := a.sim.Snapshot.State()
	if !s.HasStaticRules || !source.LiveNodes().Has(node) {
		return false
	}
	a.mask.CopyFrom(source.LiveNodes())
	source.FilterByStaticRules(a.mask, s, rule.Cordon|rule.Taints, &a.tmp)
	a.mask.Remove(node)
	return a.mask.Len() == 0
}

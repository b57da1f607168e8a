package ordering

import (
	"context"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// maxRetryMoves limits the attempts to remove moves one at a time, each of which costs a simulation.
// It is about the total number of moves in those simulations.
const maxRetryMoves = 1 << 20

// A Pruner removes the moves of items that could have stayed on their source nodes.
type Pruner struct {
	redundant []int32    // the first item of each unit
	dropped   bitset.Set // by item
	entered   bitset.Set // by node
	stepOf    []int32    // by item
	waveOf    []int32    // by item
	saved     snapshot.Assignment
}

// Prune removes the redundant moves of t, which q has just ordered, and leaves q with the result
// ordered. pending is the work that has been placed after the moves. simulate must order t again,
// and report whether it is still valid.
func (p *Pruner) Prune(ctx context.Context, q *Sequencer, t *snapshot.Assignment, pending []Member, simulate func() bool) {
	retriesLeft := 4 + maxRetryMoves/(len(t.Moves)+len(q.Snapshot.Items)/16+len(q.Snapshot.Nodes)+1)
	for p.findRedundantUnits(q, t, pending); len(p.redundant) > 0; p.findRedundantUnits(q, t, pending) {
		if p.tryRemoveUnits(q.Snapshot, t, p.redundant, simulate) {
			continue
		}
		// Some move is needed only while the plan runs.
		dropped, good := false, false
		for k := 0; k < len(p.redundant) && len(p.redundant) > 1 && retriesLeft > 0 && ctx.Err() == nil; k++ {
			retriesLeft--
			good = p.tryRemoveUnits(q.Snapshot, t, p.redundant[k:k+1], simulate)
			dropped = dropped || good
		}
		if !good {
			simulate()
		}
		if !dropped {
			return
		}
	}
}

// tryRemoveUnits removes from t the units whose first items are heads, and restores them unless t is still
// valid.
func (p *Pruner) tryRemoveUnits(c *snapshot.Snapshot, t *snapshot.Assignment, heads []int32, simulate func() bool) bool {
	p.saved.CopyFrom(t)
	p.dropped.Reset(bitset.Words(len(c.Items)))
	for _, head := range heads {
		p.dropped.Add(int(head))
	}
	t.Moves = slices.DeleteFunc(t.Moves, func(sh snapshot.Relocation) bool { return p.dropped.Has(c.FirstOfUnit(int(sh.Item))) })
	// The previous order is the most likely to succeed again.
	for k := range t.Moves {
		t.Moves[k].Rank = p.waveOf[t.Moves[k].Item]
	}
	if simulate() {
		return true
	}
	t.CopyFrom(&p.saved)
	return false
}

// findRedundantUnits finds the units that leave no freed node, and that could all be on their source nodes in the
// final state.
func (p *Pruner) findRedundantUnits(q *Sequencer, t *snapshot.Assignment, pending []Member) {
	c, st := q.Snapshot, q.State()
	p.redundant = p.redundant[:0]
	p.stepOf = slices.Grow(p.stepOf[:0], len(c.Items))[:len(c.Items)]
	p.waveOf = slices.Grow(p.waveOf[:0], len(c.Items))[:len(c.Items)]
	p.entered.Reset(bitset.Words(st.NodeSpan()))
	p.dropped.Reset(bitset.Words(len(c.Items)))
	for _, node := range t.Freed {
		p.entered.Add(int(node))
	}
	for k := range q.Done {
		s := &q.Done[k]
		p.stepOf[s.Item], p.waveOf[s.Item] = int32(k), s.Wave
		if p.entered.Has(int(s.From)) {
			p.dropped.Add(c.FirstOfUnit(int(s.Item))) // temporarily, the units that must move
		}
	}
	clear(p.entered)
	for k := range q.Done {
		if to := q.Done[k].To; to != snapshot.Preempted {
			p.entered.Add(int(to))
		}
	}
	for _, m := range pending {
		p.entered.Add(m.Pick.Node.Index())
	}
	all := st.Checkpoint()
	for _, v := range slices.Backward(q.Done) {
		if item := int(v.Item); c.FirstOfUnit(item) == item && !p.dropped.Has(item) {
			if checkpoint := st.Checkpoint(); p.restoreToSource(q, item) {
				st.Commit(checkpoint)
				p.redundant = append(p.redundant, int32(item))
			} else {
				st.Rollback(checkpoint)
			}
		}
	}
	st.Rollback(all)
}

// restoreToSource undoes the moves of a unit in the final state, and reports whether its items still fit
// their source nodes.
func (p *Pruner) restoreToSource(q *Sequencer, head int) bool {
	c, st := q.Snapshot, q.State()
	for item := head; item != state.None; item = c.NextOfUnit(item) {
		if s := &q.Done[p.stepOf[item]]; s.To != snapshot.Preempted {
			st.RemovePlacement(int(s.replacement))
		}
	}
	for item := head; item != state.None; item = c.NextOfUnit(item) {
		shape, source, held := c.State().ShapeOf(item), c.State().NodeOf(item), c.State().GrantOf(item)
		if p.entered.Has(source) && isDisplaced(q, item) {
			return false
		}
		restored, err := st.AddPlacement("", shape, source, held)
		if err != nil {
			return false
		}
		st.Usage().Copy(restored, c.State(), item)
	}
	return true
}

// isDisplaced reports whether the arrivals on item's source node certainly keep it from staying
// there. An item that did not fit there initially, on an overcommitted node or an unhealthy device,
// may block no other move, so the simulation decides. It also decides on anti-affinity conflicts,
// which may have existed before the plan.
func isDisplaced(q *Sequencer, item int) bool {
	source, st := q.Snapshot.State(), q.State()
	shape, sourceNode := source.ShapeOf(item), source.NodeOf(item)
	skip := q.SkipRules | rule.Static | rule.Counts | rule.AntiAffinity | rule.ExistingAntiAffinity
	if st.Check(shape, sourceNode, skip|rule.NUMA) == 0 && shape.CanKeepGrant(st, sourceNode, source.GrantOf(item)) {
		return false
	}
	itself := state.ExcludedPlacements{Len: 1, At: func(int) int { return item }}
	return !source.HoldsUnhealthyDevice(item) && source.CheckWithout(shape, sourceNode, skip, itself) == 0
}

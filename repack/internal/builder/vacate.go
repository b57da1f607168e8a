package builder

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// RemainingMoves returns how many more moves MaxMoves allows.
func (b *Builder) RemainingMoves() int {
	return cmp.Or(b.snap.Options.MaxMoves, math.MaxInt32) - len(b.steps)
}

// MinMoves returns a lower bound on the moves off v's node that would reach v, or false if no moves
// would.
func (b *Builder) MinMoves(v snapshot.CapacityTarget) (int, bool) {
	b.blockers = b.blockers[:0]
	for item := range b.snap.State().PlacementsOn(v.Node) {
		if b.snap.Items[item].Movable() && !b.moved.Has(item) {
			b.blockers = append(b.blockers, int32(item))
		}
	}
	b.budget.Consume(itemWork * len(b.blockers))
	return v.MinMoves(b.sequencer.State(), b.blockers, &b.amounts)
}

// countCopies returns how many copies of s would fit node without its cordon.
func (b *Builder) countCopies(s *state.Shape, node int) int {
	if b.sequencer.CordonedNodes().Has(node) {
		b.sequencer.SetCordonTaint(node, false)
		defer b.sequencer.SetCordonTaint(node, true)
	}
	return b.sequencer.State().CountCopies(s, node, 0)
}

// Vacate moves items off v's node until v is reached, and reports whether it was. If not, the
// caller must roll the moves back. It moves first the item with the highest removal benefit or,
// with largestFirst, the largest item.
func (b *Builder) Vacate(v snapshot.CapacityTarget, largestFirst bool) bool {
	st := b.sequencer.State()
	b.MinMoves(v)
	for b.countCopies(v.Shape, v.Node) < v.Copies {
		b.blockers = slices.DeleteFunc(b.blockers, func(item int32) bool { return b.moved.Has(int(item)) })
		b.budget.Consume(checkWork + 3*itemWork*len(b.blockers))
		if moves, ok := v.MinMoves(st, b.blockers, &b.amounts); !ok || moves > b.RemainingMoves() || b.budget.PollContext() {
			return false
		}
		next := b.selectNextBlocker(v, largestFirst)
		if next == state.None {
			return false
		}
		item := b.blockers[next]
		b.blockers = slices.Delete(b.blockers, next, next+1)
		shape := st.ShapeOf(int(item))
		if !b.Move(item) && b.Failure.Cause == snapshot.CauseNotFound && b.snap.Items[item].Group == 0 && !shape.IsOrderDependent() && !b.snap.IsColocationLimited(int(item)) {
			// Items of the same shape would fail too.
			b.blockers = slices.DeleteFunc(b.blockers, func(other int32) bool {
				return b.snap.State().ShapeOf(int(other)).ID == shape.ID && b.snap.Items[other].StopFirst == b.snap.Items[item].StopFirst
			})
		}
	}
	return true
}

// selectNextBlocker returns the index in b.blockers of the item to move next, or state.None if
// none would help. A group takes many moves, so its members come last.
func (b *Builder) selectNextBlocker(v snapshot.CapacityTarget, largestFirst bool) int {
	st := b.sequencer.State()
	best, bestKey := state.None, [4]float64{}
	for k, item := range b.blockers {
		benefit := v.RemovalBenefit(st, int(item))
		if benefit == 0 {
			continue
		}
		it, size := &b.snap.Items[item], b.snap.ShapeSize(st.ShapeOf(int(item)))
		key := [...]float64{float64(b.snap.Groups[it.Group].Size), -benefit, float64(it.Cost), size}
		if largestFirst {
			key[1] = -size
		}
		if b.snap.ConsumesBudgetPermanently(int(item)) {
			key[0] += float64(len(b.snap.Items))
		}
		if best == state.None || slices.Compare(key[:], bestKey[:]) < 0 {
			best, bestKey = k, key
		}
	}
	return best
}

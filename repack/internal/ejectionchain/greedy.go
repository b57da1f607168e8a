package ejectionchain

import (
	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/workbudget"
)

// isExhaustive reports whether a round that is not truncated has tried every plan. The search works
// on the final state, so it does not model a scheduler's choices, or the moves that a cordon allows
// by removing a node from a spread constraint's domains.
func (k *Search) isExhaustive() bool {
	return k.sequencer.ChoosesDestinations() && !k.snap.HonorsTaints
}

// searchMoves searches for a plan without preemption, and reports whether a better plan than its
// result may exist.
func (s *gangGoal) searchMoves() (truncated bool) {
	k := s.search
	if !s.runRounds() && (k.isExhaustive() || s.slotCount == 0) {
		return false
	}
	if len(s.members) == 1 && s.required.domain == state.None && s.segments[0].within.domain == state.None {
		s.clearGreedily()
	}
	meetsBound := k.found && k.bestDisruption.cost == 0 && k.bestDisruption.moves <= s.bound
	return !meetsBound
}

// clearGreedily is the greedy baseline for a single request. It cordons each node in turn, in order
// of lower bound, and has a builder move items off it until the request fits. It simulates the real
// moves, so it finds plans that the search cannot.
func (s *gangGoal) clearGreedily() {
	k, b, shape := s.search, &s.builder, s.parts[0].shape
	budget := workbudget.New(k.Context(), baseWork+k.memberWork())
	best, found, bestNode := k.bestDisruption, k.found, state.None
	b.Begin(k.sequencer, &budget, nil)
	b.AddDestinationsExcept(nil)
	for _, sl := range s.slots[:s.slotCount] {
		node, lowerBound := int(sl.node), k.lowerBound(sl.bound)
		if budget.IsExhausted() || found && !lowerBound.less(best) {
			break
		}
		for _, largestFirst := range [...]bool{false, true} {
			if budget.IsExhausted() {
				break
			}
			start := b.Checkpoint()
			b.Cordon(node)
			if b.Vacate(snapshot.CapacityTarget{Shape: shape, Node: node, Copies: 1}, largestFirst) {
				if t := (disruption{cost: b.Cost(), moves: len(b.Plan.Moves)}); !found || t.less(best) {
					best, found, bestNode = t, true, node
					k.path.CopyFrom(&b.Plan)
				}
			}
			b.Rollback(start)
			b.Uncordon(node)
		}
	}
	if bestNode != state.None {
		k.sequencer.SetCordoned(bestNode, true)
		s.members[0].Pick, k.disruption = fit.Pick{Node: fit.NodeID(k.trialState().NodeHandle(bestNode))}, best
		k.offerAssignment(&k.path)
		k.sequencer.UndoOrder()
		k.sequencer.SetCordoned(bestNode, false)
		k.path.Reset()
		k.disruption = disruption{}
	}
}

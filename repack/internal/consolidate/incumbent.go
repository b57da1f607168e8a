package consolidate

import (
	"cmp"
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/repack/internal/builder"
	"github.com/snug/snug/repack/internal/snapshot"
)

// An incumbent is the best valid plan so far.
type incumbent struct {
	snapshot.Assignment
	gain      int64 // the value of the freed nodes, minus the added nodes and the move costs
	skipRules rule.Set

	// sequential is true if the moves come from a builder and need Sequencer.Compact. Otherwise they
	// need Sequencer.FindBlocked, which has already ordered them once.
	sequential bool

	// simulated is true while the sequencer holds the plan's waves and final state.
	simulated bool
}

// nodeValue returns the gain from freeing node.
func (p *Planner) nodeValue(node int) int64 {
	if p.isDrain {
		return snapshot.Micro
	}
	return p.snap.Nodes[node].Price
}

// moveCost returns the cost of moving item.
func (p *Planner) moveCost(item int32) int64 {
	if p.isDrain {
		return 0
	}
	return p.snap.Items[item].Cost
}

func (p *Planner) computeGain(t *snapshot.Assignment) (gain int64) {
	for _, node := range t.Freed {
		gain += p.nodeValue(int(node))
	}
	for _, typ := range t.Added {
		gain -= p.snap.Types[typ].Price
	}
	for _, m := range t.Moves {
		gain -= p.moveCost(m.Item)
	}
	return gain
}

// compareWithBest returns a positive number if t is better than the incumbent: it gains more, or
// else has fewer moves, or else cordons fewer nodes that it does not free. A plan that gains
// nothing is worse than the empty plan.
func (p *Planner) compareWithBest(t *snapshot.Assignment) int {
	gain := p.computeGain(t)
	if gain <= 0 || gain == p.best.gain && p.sequencer.SkipRules != p.best.skipRules {
		return -1
	}
	return cmp.Or(cmp.Compare(gain, p.best.gain), cmp.Compare(len(p.best.Moves), len(t.Moves)), cmp.Compare(len(p.best.Cordoned), len(t.Cordoned)))
}

func (p *Planner) setBest(t *snapshot.Assignment, sequential bool) {
	p.best.CopyFrom(t)
	p.best.gain, p.best.skipRules = p.computeGain(t), p.sequencer.SkipRules
	p.best.sequential, p.best.simulated = sequential, !sequential
}

// offerBuilderPlan makes the builder's plan the incumbent if it is better.
func (p *Planner) offerBuilderPlan() {
	p.builder.RecordCordonedNodes()
	if t := &p.builder.Plan; p.compareWithBest(t) > 0 {
		p.setBest(t, true)
	}
}

// offerUnordered makes t the incumbent if it is valid and no worse, and then offers it again
// without its redundant moves and added nodes. It modifies t. It returns false only if t could have
// won but is invalid.
func (p *Planner) offerUnordered(t *snapshot.Assignment) bool {
	if p.computeGain(t) < max(p.best.gain, 1) {
		return true
	}
	if !p.checkPoolLimits(t) || !p.orderMoves(t) {
		return false
	}
	if !p.survivesFailure(t.Freed) {
		for _, node := range t.Freed {
			p.reasons[node] = snapshot.Reason{Cause: snapshot.CauseFailure}
		}
		return false
	}
	if p.compareWithBest(t) >= 0 {
		p.setBest(t, false)
	}
	moves, added, valid := len(t.Moves), len(t.Added), true
	p.pruner.Prune(p.budget.Context(), p.sequencer, t, nil, func() bool {
		valid = p.orderMoves(t)
		return valid && p.survivesFailure(t.Freed)
	})
	if !valid {
		return true // cancelled
	}
	if p.dropUnusedNodes(t) && !p.orderMoves(t) {
		return true
	}
	if (len(t.Moves) < moves || len(t.Added) < added) && p.compareWithBest(t) >= 0 && p.survivesFailure(t.Freed) {
		p.setBest(t, false)
	}
	return true
}

// orderMoves reports whether the sequencer can assign every move of t to a wave.
func (p *Planner) orderMoves(t *snapshot.Assignment) bool {
	p.best.simulated = false
	tries := p.sequencer.AttemptCount()
	blocked := p.sequencer.FindBlocked(t)
	p.budget.Used += builder.RestartWork(p.snap) + (p.sequencer.AttemptCount()-tries)*builder.MoveWork(p.sequencer)
	for _, item := range blocked {
		if reason := &p.reasons[p.snap.State().NodeOf(int(item))]; reason.Cause == 0 {
			reason.Cause = snapshot.CauseOrder
		}
	}
	return len(blocked) == 0
}

// checkPoolLimits reports whether the pools allow t's nodes to be freed. It sets p.pools to the
// limits that remain after t.
func (p *Planner) checkPoolLimits(t *snapshot.Assignment) bool {
	p.pools = p.snap.AppendPoolsAfter(p.pools[:0], t)
	return !slices.ContainsFunc(p.pools, func(pool snapshot.Pool) bool { return pool.RemovableCount < 0 || pool.MaxFreed < 0 })
}

// dropUnusedNodes removes from t the added nodes that receive no item and that no pool's minimum
// size requires. It reports whether there were any.
func (p *Planner) dropUnusedNodes(t *snapshot.Assignment) bool {
	if len(t.Added) == 0 {
		return false
	}
	p.checkPoolLimits(t)
	p.arrivals = containers.Zeroed(p.arrivals, len(t.Added))
	for _, m := range t.Moves {
		if m.To < snapshot.Preempted {
			p.arrivals[snapshot.AddedNode(m.To)]++
		}
	}
	renamed, kept := p.arrivals, t.Added[:0]
	for k, typ := range t.Added {
		if pool := &p.pools[p.snap.Types[typ].Pool]; p.arrivals[k] == 0 && pool.RemovableCount > 0 {
			pool.RemovableCount--
			continue
		}
		renamed[k], kept = snapshot.AddedNode(int32(len(kept))), append(kept, typ)
	}
	if len(kept) == len(t.Added) {
		return false
	}
	t.Added = kept
	for k := range t.Moves {
		if m := &t.Moves[k]; m.To < snapshot.Preempted {
			m.To = renamed[snapshot.AddedNode(m.To)]
		}
	}
	return true
}

// pruneBest offers an incumbent that came from a builder again as an unordered assignment, so that
// the pruner examines it. Only a move off a node that is not freed can be redundant.
func (p *Planner) pruneBest() {
	best := &p.best
	isIndirect := func(m snapshot.Relocation) bool {
		return !slices.Contains(best.Freed, int32(p.snap.State().NodeOf(int(m.Item))))
	}
	if best.sequential && best.skipRules == p.sequencer.SkipRules && p.sequencer.ChoosesDestinations() && !p.budget.CheckContext() &&
		len(best.Moves) <= maxPrunedMoves && slices.ContainsFunc(best.Moves, isIndirect) {
		p.trial.CopyFrom(&best.Assignment)
		p.trial.Cordoned = p.trial.Cordoned[:0]
		p.offerUnordered(&p.trial)
	}
}

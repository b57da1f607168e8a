package ordering

import (
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A Limiter counts what the moves of a wave consume of the disruption budgets and of MaxDraining.
// It also separates moves whose spread or affinity would depend on their order, so that the moves
// of a wave may start in any order.
type Limiter struct {
	snap          *snapshot.Snapshot
	wave          int32
	lastRejection limit

	budgetUse []int32 // by budget

	remainingMoves []int32 // by node that is being freed: its unfinished moves
	drainStarted   bitset.Set
	draining       int
	newlyDraining  []int32

	terms        termWaves
	neutralMoves []neutralMove // by term: the last one
}

// Begin starts the first wave of a plan with the given steps and freed nodes. span is greater than
// every node index.
func (g *Limiter) Begin(c *snapshot.Snapshot, span int, freed []int32, steps []Step) {
	g.snap, g.wave = c, 1
	g.budgetUse, g.remainingMoves = containers.Zeroed(g.budgetUse, len(c.BudgetLimits)), containers.Zeroed(g.remainingMoves, span)
	g.terms.reset(c)
	g.neutralMoves = containers.Zeroed(g.neutralMoves, c.State().InterPodIndex().TermSpan())
	g.drainStarted.Reset(bitset.Words(span))
	for _, node := range freed {
		g.drainStarted.Add(int(node))
	}
	for k := range steps {
		if from := steps[k].From; g.drainStarted.Has(int(from)) {
			g.remainingMoves[from]++
		}
	}
	g.resetDraining()
}

// A limit is the budget or term that kept steps out of a wave, so that a retry can check it first.
// It points to a budget's use and its maximum, or to a term's last wave and the current wave.
type limit struct{ value, maximum *int32 }

// isReached reports whether the limit is certain to reject again in this wave.
func (l limit) isReached() bool { return l.value != nil && *l.value >= *l.maximum }

// admitsSteps reports whether the steps, which move describes, may join the wave. If a limit rejects
// them, it sets g.lastRejection.
func (g *Limiter) admitsSteps(steps []Step, move neutralMove) bool {
	if b := g.FindExceededBudget(steps); b >= 0 {
		g.lastRejection = limit{&g.budgetUse[b], &g.snap.BudgetLimits[b]}
		return false
	}
	return !g.ExceedsMaxDraining(steps) && !g.sharesTerm(steps, move)
}

// FindExceededBudget returns a budget that the steps would exceed, or -1. A preemption counts
// against an implicit budget, so that it delays moves, but is never rejected by one.
func (g *Limiter) FindExceededBudget(steps []Step) int {
	over := -1
	for k := range steps {
		for _, b := range g.snap.MoveBudgetsOf(int(steps[k].Item)) {
			g.budgetUse[b]++
			if g.budgetUse[b] > g.snap.BudgetLimits[b] && (steps[k].To != snapshot.Preempted || !g.snap.IsImplicitBudget(int(b))) {
				over = int(b)
			}
		}
	}
	g.consumeBudgets(steps, -1)
	return over
}

func (g *Limiter) consumeBudgets(steps []Step, n int32) {
	for k := range steps {
		for _, b := range g.snap.MoveBudgetsOf(int(steps[k].Item)) {
			g.budgetUse[b] += n
		}
	}
}

// startsDrain reports whether a step would be the first to leave a node that is being freed.
func (g *Limiter) startsDrain(s *Step) bool {
	return g.remainingMoves[s.From] > 0 && !g.drainStarted.Has(int(s.From))
}

// ExceedsMaxDraining reports whether steps would start to drain more nodes than MaxDraining allows.
func (g *Limiter) ExceedsMaxDraining(steps []Step) bool {
	limit := g.snap.Options.MaxDraining
	if limit == 0 {
		return false
	}
	g.newlyDraining = g.newlyDraining[:0]
	for k := range steps {
		if from := steps[k].From; g.startsDrain(&steps[k]) && !slices.Contains(g.newlyDraining, from) {
			g.newlyDraining = append(g.newlyDraining, from)
		}
	}
	return g.draining+len(g.newlyDraining) > limit
}

// sharesTerm reports whether one of steps is checked against a spread or affinity term in which
// another move of the wave counts, or the reverse. Equal neutral moves do not conflict.
func (g *Limiter) sharesTerm(steps []Step, move neutralMove) bool {
	sharedTerm := int32(state.None)
	if move.term != state.None && g.neutralMoves[move.term] == move {
		sharedTerm = move.term
	}
	for k := range steps {
		if lastWave := g.terms.findConflict(&steps[k], g.wave, sharedTerm); lastWave != nil {
			if move.term == state.None {
				g.lastRejection = limit{lastWave, &g.wave}
			}
			return true
		}
	}
	return false
}

// AddSteps counts steps that have joined the wave.
func (g *Limiter) AddSteps(steps []Step) {
	g.consumeBudgets(steps, 1)
	for k := range steps {
		s := &steps[k]
		if g.startsDrain(s) {
			g.drainStarted.Add(int(s.From))
			g.draining++
		}
		g.terms.recordStep(s, g.wave)
	}
}

// EndWave starts the next wave, given the steps of the last. A move returns what it consumed of a
// budget only if its replacement becomes ready.
func (g *Limiter) EndWave(steps []Step) {
	for k := range steps {
		if s := &steps[k]; s.To != snapshot.Preempted && !g.snap.Items[s.Item].NoReturn {
			g.consumeBudgets(steps[k:k+1], -1)
		}
		if from := steps[k].From; g.remainingMoves[from] > 0 {
			g.remainingMoves[from]--
			if g.remainingMoves[from] == 0 && g.drainStarted.Has(int(from)) {
				g.drainStarted.Remove(int(from))
				g.draining--
			}
		}
	}
	g.wave++
}

// resetDraining stops counting the nodes that have started to drain.
func (g *Limiter) resetDraining() {
	clear(g.drainStarted)
	g.draining = 0
}

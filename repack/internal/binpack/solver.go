package binpack

import (
	"context"
	"math"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/repack/internal/workbudget"
)

// A Solver holds the buffers of a run and reuses them in the next. The zero value is ready to use.
type Solver struct {
	state *state

	filler       filler
	firstFit     firstFit
	fleet        fleetSearch
	drainer      drainer
	neighborhood neighborhood
	exchanger    exchanger
	deadlocks    deadlockFinder
	cover        coverSearch
	columns      columnSearch

	incumbent        Solution // the best solution that passed validation
	incumbentScore   score
	nextValidationAt int64 // the value of budget.Used before which validation is deferred
}

// Solve returns the best solution that it finds for p. The work budget affects only when the run
// ends, so a larger p.Work never gives a worse solution.
func (sv *Solver) Solve(ctx context.Context, p *Problem) Result {
	sv.initRun(ctx, p)
	s := sv.state
	if p.Work == 0 {
		s.budget.Limit = sv.computeDefaultWork()
	}
	if sv.constructSolution() {
		s.budget.Restart()
		sv.improveSolution()
	}
	result := Result{Solution: &sv.incumbent, Bound: s.bound, Unplaceable: s.unplaceable, Truncated: s.budget.Cancelled() || !s.isOptimal() || !sv.isMoveCostOptimal()}
	s.budget = workbudget.Budget{} // releases the context
	return result
}

// isMoveCostOptimal reports whether the best solution is optimal once move costs are included. A
// bin either stays open or pays for its items' moves, so every solution pays the smaller of the
// two. The remainder is bounded like bin costs.
func (sv *Solver) isMoveCostOptimal() bool {
	s := sv.state
	if s.best.cost <= s.bound {
		return true
	}
	fixedCost := int64(0)
	for b := range int32(len(s.Bins)) {
		if site := &s.boundProblem.Sites[b]; !site.Kept {
			gain := max(0, s.closingGain(b))
			fixedCost, site.Cost = fixedCost+site.Cost-gain, gain
		}
	}
	return s.best.cost <= fixedCost+s.boundFinder.Find(&s.boundProblem)
}

// Inspect returns a result with only the Bound and Unplaceable of p, without solving it.
func (sv *Solver) Inspect(p *Problem) Result {
	sv.initRun(context.Background(), p)
	return Result{Bound: sv.state.bound, Unplaceable: sv.state.unplaceable}
}

// AppendWeightedCapacities appends to dst the capacity of each existing bin of the last problem, with
// each dimension weighted by its scarcity. The bins with the highest cost per weighted capacity are
// the best to close.
func (sv *Solver) AppendWeightedCapacities(dst []float64) []float64 {
	s, start := sv.state, len(dst)
	containers.Extend(&dst, start+len(s.Bins), 0)
	for k, p := range s.partition.parts {
		sv.drainer.sampleWeights(k, 0)
		for _, site := range s.partition.sites[p.start:p.end] {
			if !s.isAdded(site.ID) {
				dst[start+int(site.ID)] = sv.drainer.usableCapacity(site.ID)
			}
		}
	}
	return dst
}

// Bound returns a lower bound on the cost of placing counts[c] items of each class c of p, whose
// items must have no source bins.
func (sv *Solver) Bound(p *Problem, counts []int32) int64 {
	sv.Inspect(p)
	s := sv.state
	for c, n := range counts {
		s.boundProblem.Classes[c].Count = n
	}
	return s.boundFinder.Find(&s.boundProblem)
}

func (sv *Solver) initRun(ctx context.Context, p *Problem) {
	if sv.state == nil {
		s := new(state)
		sv.state, sv.filler.state, sv.drainer.state, sv.neighborhood.state, sv.firstFit.state = s, s, s, s, s
		sv.exchanger.state, sv.deadlocks.state, sv.cover.state, sv.columns.state, sv.fleet.state = s, s, s, s, s
	}
	sv.state.initState(ctx, p)
	sv.exchanger.exchangeCounters, sv.exchanger.weighted = exchangeCounters{epoch: 1}, sv.exchanger.weighted[:0]
	sv.filler.round, sv.neighborhood.nextRankingAt, sv.nextValidationAt = 0, 0, 0
}

// computeDefaultWork returns the budget for Problem.Work == 0. It grows with the square of the
// problem size, up to about 0.1 s, or 1 s for one dimension.
func (sv *Solver) computeDefaultWork() int64 {
	s := sv.state
	n := int64(len(s.Items) + len(s.Bins) + 4)
	if s.hasSources {
		// In a very large cluster the initial solution is close to the bound, and the few nodes that
		// a search gains do not justify a long run.
		work := min(min(n, 1000)*n*4000, 80e6, max(2e16/(n*n), 8*n))
		if len(s.Types) > 1 {
			work *= 3 // the search has far more sets of bins to choose from
		}
		return work
	}
	if sv.columns.workLimit() == scalarColumnWork {
		return min(n*n*100_000, scalarColumnWork+100e6)
	}
	return min(n*n*30_000, 100e6)
}

// secondOrderWork is the work below which first fit is repeated with a second item order. The order
// matters most where bins are few.
const secondOrderWork = 500_000

// constructPacking builds the initial solution for items without source bins: the filler's, or that
// of first-fit decreasing if it is better.
func (sv *Solver) constructPacking() {
	s, ff := sv.state, &sv.firstFit
	ff.orderByScalarSize()
	baseline := ff.buildPlan()
	if s.budget.Used < secondOrderWork && !s.budget.Cancelled() && ff.orderByAmounts() {
		other := ff.buildPlan()
		if baseline.less(other) {
			ff.orderByScalarSize()
			other = ff.buildPlan()
		}
		baseline = other
	}
	sv.filler.fillBins()
	sv.insertUnplacedItems()
	if baseline.less(s.current) {
		s.detachRulesIfCancelled()
		s.unassignAll()
		ff.applyPlan()
		sv.insertUnplacedItems()
	}
}

// constructSolution builds the initial solution and stores it in sv.incumbent. It returns false if
// the solution still fails validation after the repair rounds.
func (sv *Solver) constructSolution() bool {
	s := sv.state
	s.budget.IgnoreLimit = true // only the context can end construction
	if s.hasSources || len(s.Items) == 0 {
		sv.drainer.drainBins(0)
	} else {
		sv.constructPacking()
	}
	s.saveSolution()
	ok := sv.validateSaved(initialRepairRounds, score{unplaced: math.MaxInt})
	sv.incumbent.copyFrom(&s.saved)
	sv.incumbentScore, s.budget.IgnoreLimit = s.best, false
	return ok
}

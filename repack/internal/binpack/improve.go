package binpack

import (
	"math"

	"github.com/snug/snug/repack/internal/workbudget"
)

const (
	// The work of the shortest attempt, in packing and in consolidation. Later attempts are longer,
	// following the Luby sequence.
	packAttemptWork                                           = 300_000
	consolidationAttemptWork, consolidationAttemptWorkPerItem = 2e6, 5000

	// The number of steps without progress after which a repair stops.
	shortRepairSteps = 6
	longRepairSteps  = 16

	// maxFailedAttempts is the number of consecutive attempts that may fail to remove a move once
	// the bin cost is known to be optimal.
	maxFailedAttempts = 64

	// Above maxFleetFirstItems, packing a few fleets would use the whole default budget, so the
	// filler's restarts, which repeat patterns, go first.
	maxFleetFirstItems = 10_000

	// Above maxLocalSearchBins, the local search is too slow to repair the initial packing bin by bin.
	maxLocalSearchBins = 32

	// temperature is the mean increase in energy that annealing accepts, and the energy of one move.
	temperature = meanScalarSize / 8
)

// An objective is the quantity that an attempt tries to improve.
type objective int

const (
	minimizeCost   objective = iota // the cost of the bins
	minimizeMoves                   // the cost of the moves, then their number
	maximizePlaced                  // the number of items placed
)

// isOptimal reports whether the saved solution places every placeable item and its bin cost equals
// the bound.
func (s *state) isOptimal() bool {
	return s.best.unplaced == s.unplaceable && s.saved.Cost <= s.bound
}

// isSingleType reports whether the problem is a packing into one type with all items placed, so
// that the search can vary only the assignment.
func (s *state) isSingleType() bool {
	return !s.hasSources && len(s.Types) == 1 && s.best.unplaced == s.unplaceable
}

// improveSolution runs attempts, each from the best solution so far, until the run ends.
func (sv *Solver) improveSolution() {
	s := sv.state
	if s.hasSources {
		sv.columns.raiseBoundByPatterns()
		sv.restartDrain()
	} else if len(s.Items) > 0 {
		sv.restartFirstFit()
		sv.reconstructPacking()
		sv.solveAsCover()
	}
	idle := 0 // attempts since the last success
	mayReplace := s.hasSources && len(s.Items) <= maxFleetFirstItems
	for n := uint(0); !s.budget.IsExhausted(); n++ {
		if mayReplace && s.budget.Used >= replacementWork {
			mayReplace = false
			sv.submitCandidate(true)
			sv.searchFleets()
		}
		g := minimizeCost
		switch {
		case s.isOptimal() && (s.best.moves == 0 || idle >= maxFailedAttempts):
			sv.submitCandidate(true)
			if s.isOptimal() {
				return
			}
		case s.isOptimal() || s.best.moves > 0 && n%3 == 2:
			g = minimizeMoves
		case s.best.unplaced > s.unplaceable && (n%2 == 0 || len(s.open) == 0):
			g = maximizePlaced
		}
		length := sv.minAttemptWork() * workbudget.Luby(n/3+1)
		sv.exchanger.mayDisplace = s.AllowIndirectMoves && n%4 != 0
		idle++
		for sv.runAttempt(g, s.budget.Used+length) {
			idle = 0
		}
		s.restoreSaved()
		sv.submitCandidate(false)
	}
	sv.submitCandidate(true)
}

// reconstructPacking runs the methods that build a whole new packing, the most promising first.
func (sv *Solver) reconstructPacking() {
	s := sv.state
	if len(s.Items) > maxFleetFirstItems {
		sv.restartFill(math.MaxInt64)
		sv.generateColumns()
		sv.searchFleets()
		return
	}
	initial := s.best
	isNearFleetCost := sv.searchFleets()
	if !isNearFleetCost {
		sv.generateColumns()
	}
	if !isNearFleetCost || s.best == initial && len(s.open) > maxLocalSearchBins {
		sv.restartFill(s.budget.Used + fillRestartWork)
	}
}

func (sv *Solver) minAttemptWork() int64 {
	switch s := sv.state; {
	case s.isSingleType():
		return 1000 * packAttemptWork // the weights diversify the search, so a restart only loses progress
	case s.hasSources:
		return min(consolidationAttemptWork, consolidationAttemptWorkPerItem*int64(len(s.Items)))
	}
	return packAttemptWork
}

// runAttempt tries to improve objective g from the saved solution until budget.Used reaches
// deadline. It reports whether it saved a better solution and further attempts are useful.
func (sv *Solver) runAttempt(g objective, deadline int64) bool {
	s := sv.state
	if !sv.beginAttempt(g) {
		return false
	}
	for s.budget.Used < deadline && !s.budget.IsExhausted() && sv.submitCandidate(false) {
		if len(s.queue) == 0 && sv.finalizeCandidate() {
			sv.saveCandidate()
			reached := g == minimizeCost && s.isOptimal() || g == maximizePlaced && s.best.unplaced == s.unplaceable
			return sv.submitCandidate(false) && !s.budget.IsExhausted() && !reached
		}
		if len(s.queue) == 0 || !s.isSingleType() && s.rand.IntN(4) == 0 {
			sv.runAnnealingStep(g)
		} else {
			sv.exchanger.repairSolution(longRepairSteps)
		}
	}
	return false
}

// beginAttempt makes the change that the attempt then has to repair, and returns false if it finds
// none.
func (sv *Solver) beginAttempt(g objective) bool {
	s, ex, nb := sv.state, &sv.exchanger, &sv.neighborhood
	s.budget.Consume(stepWork)
	ex.epoch++
	ex.breadth = maxBreadth
	if s.hasSources {
		ex.breadth = 1 // many short repairs are more effective than few thorough ones
	}
	if !s.isSingleType() {
		ex.resetWeights()
	}
	nb.rankBins()
	s.target = s.best
	switch g {
	case maximizePlaced:
		nb.maxBinCost = math.MaxInt64
		s.moveItem(sv.sampleUnplacedItem(), queued)
	case minimizeMoves:
		nb.maxBinCost = s.best.cost // more expensive bins are acceptable if the moves save more
	case minimizeCost:
		nb.maxBinCost = s.binCost - 1
		var c binChange
		if !nb.selectChange(&c, 256, 1+s.rand.IntN(16)) {
			return false
		}
		nb.applyChange(&c)
	}
	return true
}

// sampleUnplacedItem returns a random item that is unplaced but placeable.
func (sv *Solver) sampleUnplacedItem() int32 {
	s := sv.state
	for i := s.rand.IntN(len(s.items)); ; i = (i + 1) % len(s.items) {
		s.budget.Consume(1)
		if it := &s.items[i]; it.bin == Nowhere && s.classes[it.class].placeable {
			return int32(i)
		}
	}
}

// runAnnealingStep tries another set of open bins and accepts it by the Metropolis criterion:
// always if the queued size decreases, and sometimes if it increases slightly.
func (sv *Solver) runAnnealingStep(g objective) {
	s := sv.state
	if g == minimizeMoves && len(s.queue) == 0 && len(s.displaced) > 0 && s.rand.IntN(2) == 0 {
		sv.undoIndirectMove()
		return
	}
	var c binChange
	if !sv.neighborhood.selectChange(&c, 32, 2) {
		return
	}
	energy := func() int64 { return s.queuedSize + int64(s.current.moves)*temperature }
	before := energy()
	s.begin()
	sv.neighborhood.applyChange(&c)
	sv.exchanger.repairSolution(shortRepairSteps)
	if s.beatsTarget(s.current) && energy() <= before+int64(s.rand.Exponential()*temperature) {
		s.commit()
	} else {
		s.rollback()
	}
	// Weights identify the hard items, but eventually they dominate the sizes.
	if s.hasSources && s.rand.IntN(50) == 0 {
		sv.exchanger.resetWeights()
	}
}

// Package setcover packs items into the fewest equal bins by solving a set cover problem. It suits
// bins that hold only a few items, where a local search rarely finds the good combinations.
//
// A pattern is a maximal set of items for one bin: no other item fits with them. The search
// enumerates every pattern (patterns.go). A linear relaxation then gives a lower bound and selects
// a core of promising patterns (relax.go). A weighted local search looks in the core for few
// patterns that contain every item (cover.go).
package setcover

import (
	"iter"

	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/workbudget"
)

// MaxItems is the maximum number of items in a problem. With more, there are almost always too many
// patterns to enumerate.
const MaxItems = 1024

// These were tuned on the Vectorpack instances.
const (
	roundWork   = 2e6 // of the local search in the shortest round
	firstPasses = 8   // of pricing before the first round; later rounds have one
	relaxSteps  = 60  // of the relaxation in each pass
	corePerItem = 6   // patterns that the core keeps for each item
)

// A Problem is a set of items and one bin capacity.
type Problem struct {
	Items          []Item
	Capacity       []int64
	ScalarCapacity float64 // Capacity in the units of Item.ScalarSize
	Lanes          vec.Lanes
}

// An Item is one object to pack.
type Item struct {
	Size       []int64
	ScalarSize int64 // the weighted sum of Size; 0 excludes the item
}

// A Search holds the state of a run. The zero value is ready for [Search.Start].
type Search struct {
	// Bound is a lower bound on the number of bins.
	Bound int

	budget     *workbudget.Budget
	enumerator enumerator
	relaxation relaxation
	cover      cover
	round      uint
	deadline   int64 // the value of budget.Used at which the round ends
}

// Start begins a run with the known lower bound bound, and returns false if there are too many
// patterns.
func (s *Search) Start(p *Problem, bound int, budget *workbudget.Budget, rand *workbudget.Random) bool {
	s.Bound, s.budget, s.round, s.deadline = bound, budget, 0, 0
	if !s.enumerator.listPatterns(p, budget, rand) {
		return false
	}
	s.relaxation.initPrices(p, &s.enumerator.all, budget, rand)
	s.cover.budget, s.cover.rand = budget, rand
	return true
}

// Improve searches for a packing into fewer than bins bins. It returns false when the budget is
// exhausted or Bound proves that none exists.
func (s *Search) Improve(bins int) bool {
	for !s.isDone(bins) {
		if s.budget.Used >= s.deadline && !s.startRound(bins) {
			return false
		}
		if s.cover.findCover(bins, s.deadline) {
			return true
		}
		s.deadline = 0
	}
	return false
}

// Bins yields the items of each bin after a successful Improve. An item may appear in more than one
// bin.
func (s *Search) Bins() iter.Seq[[]uint16] {
	return func(yield func([]uint16) bool) {
		for _, j := range s.cover.chosen {
			if !yield(s.relaxation.core.at(j)) {
				return
			}
		}
	}
}

func (s *Search) isDone(bins int) bool { return s.budget.IsExhausted() || bins <= s.Bound }

// startRound refines the relaxation and restarts the local search on its core. It returns false if
// the run ended first.
func (s *Search) startRound(bins int) bool {
	r, passes := &s.relaxation, 1
	s.round++
	if s.round == 1 {
		s.Bound = max(s.Bound, r.priceAllPatterns())
		passes = firstPasses
	}
	for ; passes > 0 && !s.isDone(bins); passes-- {
		r.runPrimalDual(relaxSteps)
		r.pruneCore(corePerItem * len(r.price))
		s.Bound = max(s.Bound, r.priceAllPatterns())
	}
	if s.isDone(bins) {
		return false
	}
	r.runPrimalDual(relaxSteps)
	s.cover.initCover(r)
	s.deadline = s.budget.Used + workbudget.Luby(s.round)*roundWork
	return true
}

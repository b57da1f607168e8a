package binpack

import (
	"slices"

	"github.com/snug/snug/repack/internal/binpack/setcover"
	"github.com/snug/snug/repack/internal/binpack/vec"
)

// warmUpWork is the budget of a short local search, which solves the easy problems before a search
// over patterns begins.
const warmUpWork = 1e6

// A coverSearch converts a problem for package setcover.
type coverSearch struct {
	state   *state
	problem setcover.Problem
	search  setcover.Search
}

// isApplicable reports whether all bins are of one type and only amounts constrain them.
func (cs *coverSearch) isApplicable() bool {
	s := cs.state
	return s.isSingleType() && s.Validator == nil && len(s.Bins) == 0 && len(s.items) <= setcover.MaxItems &&
		!slices.ContainsFunc(s.Classes, func(c Class) bool { return c.Checked || c.Tracked || c.ExclusiveGroup > 0 })
}

// buildProblem starts the search, and returns false if there are too many patterns.
func (cs *coverSearch) buildProblem() bool {
	s, p := cs.state, &cs.problem
	capacity := s.siteCapacity(s.typeSite(0))
	*p = setcover.Problem{Items: p.Items[:0], Capacity: capacity, ScalarCapacity: vec.Dot(s.scalarWeight, capacity), Lanes: s.lanes}
	for _, it := range s.Items {
		p.Items = append(p.Items, setcover.Item{Size: s.classSize(it.Class), ScalarSize: s.classes[it.Class].scalarSize})
	}
	return cs.search.Start(p, int(s.bound/s.Types[0].Cost), &s.budget, &s.rand)
}

// reduceBinCount repacks the state into fewer bins, and reports whether it succeeded.
func (cs *coverSearch) reduceBinCount() bool {
	s := cs.state
	found := cs.search.Improve(len(s.open))
	s.bound = max(s.bound, int64(cs.search.Bound)*s.Types[0].Cost)
	if !found {
		return false
	}
	s.evacuateClosableBins()
	for items := range cs.search.Bins() {
		b := s.provisionBin(0)
		for _, i := range items {
			if s.items[i].bin == queued {
				s.moveItem(int32(i), b)
			}
		}
	}
	return true
}

// solveAsCover improves the solution by set cover, unless there are too many patterns.
func (sv *Solver) solveAsCover() {
	s := sv.state
	if !sv.cover.isApplicable() || s.isOptimal() {
		return
	}
	sv.runLocalSearch(warmUpWork)
	if s.isOptimal() || s.budget.IsExhausted() || !sv.cover.buildProblem() {
		return
	}
	for sv.cover.reduceBinCount() {
		sv.cleanUpSolution()
		sv.submitState()
	}
}

// runLocalSearch runs the local search until it has consumed work.
func (sv *Solver) runLocalSearch(work int64) {
	s := sv.state
	for end := s.budget.Used + work; sv.runAttempt(minimizeCost, end); {
	}
	s.restoreSaved()
	sv.submitCandidate(true)
}

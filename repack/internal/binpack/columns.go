package binpack

import (
	"slices"

	"github.com/snug/snug/repack/internal/binpack/colgen"
	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/workbudget"
)

const (
	// In one dimension the knapsack problems are solved exactly, and column generation almost always
	// reaches the optimum, so it gets up to a second. That suffices for 500 items of 350 sizes. The
	// root linear program may use five sevenths of the work.
	scalarColumnWork = 700e6

	// In several dimensions column generation helps only where classes are few and large.
	vectorColumnWork = 40e6
	maxVectorClasses = 100
	minItemsPerClass = 4
)

// A columnSearch converts a problem for package colgen. Only the items in added bins take part;
// existing bins are unchanged. colgen ignores the Rules, so its bound is valid but its packings
// must be checked.
type columnSearch struct {
	state   *state
	problem colgen.Problem
	search  colgen.Search

	// For raiseBoundByPatterns.
	sizes, capacities []int64
	rand              workbudget.Random

	next []int32 // for each class, the number of items already visited
}

// workLimit returns the work that column generation may use. It is 0 unless the classes are few and
// the order of placement is irrelevant.
func (cs *columnSearch) workLimit() int64 {
	s := cs.state
	switch {
	case s.hasSources || s.Validator != nil || len(s.Types) == 0 || len(s.Classes)+len(s.Types) > colgen.MaxClasses,
		slices.ContainsFunc(s.Bins, func(b Bin) bool { return b.Cost > 0 }):
	case s.Dims == 1 && len(s.Bins) == 0 && len(s.Types) == 1 && !s.tracking:
		return scalarColumnWork
	case len(s.Classes) <= maxVectorClasses && len(s.Items) >= minItemsPerClass*len(s.Classes):
		return vectorColumnWork
	}
	return 0
}

// buildProblem starts a search for the items that the saved solution has in added bins.
func (cs *columnSearch) buildProblem() {
	s, p := cs.state, &cs.problem
	*p = colgen.Problem{Dims: s.Dims, Counts: vec.Zeroed(p.Counts, len(s.Classes)), Groups: p.Groups[:0], Sizes: s.Sizes,
		Types: p.Types[:0], Capacities: s.capacities[len(s.Bins)*s.Dims:], Limits: p.Limits[:0], Prices: p.Prices[:0]}
	items, maxCost := int32(0), int64(0)
	for _, it := range s.items {
		if it.bin >= 0 && s.isAdded(it.bin) {
			p.Counts[it.class]++
			items++
		}
	}
	rate := 0.0 // the minimum cost per unit of weighted capacity
	for t, spec := range s.Types {
		if volume := vec.Dot(s.boundFinder.Weights, s.siteCapacity(s.typeSite(t))); volume > 0 && (rate == 0 || float64(spec.Cost)/volume < rate) {
			rate = float64(spec.Cost) / volume
		}
		limit := spec.Max
		if limit >= items {
			limit = -1
		}
		p.Types, maxCost = append(p.Types, colgen.Type{Cost: spec.Cost, Max: limit}), max(maxCost, spec.Cost)
		for c, n := range p.Counts {
			p.Limits = append(p.Limits, s.maxItemsPerBin(s.typeSite(t), int32(c), n))
		}
	}
	for c, cl := range s.Classes {
		p.Groups = append(p.Groups, cl.ExclusiveGroup)
		p.Prices = append(p.Prices, vec.Dot(s.boundFinder.Weights, s.classSize(int32(c)))*rate/float64(maxCost))
	}
	s.budget.Consume(len(s.items) + 20*len(p.Limits))
	cs.search.Start(p, &s.budget, &s.rand)
}

// maxItemsPerBin returns how many items of class c, up to n, an empty bin of site can hold.
func (s *instance) maxItemsPerBin(site, c, n int32) int32 {
	cl := &s.classes[c]
	switch {
	case !s.siteHolds(site, c):
		return 0
	case cl.ExclusiveGroup > 0:
		n = min(n, 1)
	case cl.PerBin > 0:
		n = min(n, cl.PerBin)
	}
	return int32(vec.Copies(s.siteCapacity(site), s.classSize(c), int64(n)))
}

// applyDive replaces the added bins by those of the last dive. Items that the Rules reject stay
// queued.
func (cs *columnSearch) applyDive() {
	s := cs.state
	s.evacuateClosableBins()
	cs.next = vec.Zeroed(cs.next, len(s.Classes))
	for t, pattern := range cs.search.Bins() {
		if !s.canProvision(t) {
			continue // colgen ignores quotas
		}
		b := s.provisionBin(t)
		for _, part := range pattern {
			items, next := s.byClass.itemsOf(part.Class), &cs.next[part.Class]
			for n := part.Count; n > 0 && int(*next) < len(items); *next++ {
				if i := items[*next]; s.items[i].bin == queued {
					if s.checkRules(i, b) {
						s.moveItem(i, b)
					}
					n--
				}
			}
		}
	}
}

// commitDive saves an applied dive after a short repair has placed the queued items. If the repair
// fails, it restores the best solution and returns false.
func (sv *Solver) commitDive() bool {
	s := sv.state
	s.target, sv.exchanger.breadth = s.best, maxBreadth
	sv.exchanger.repairSolution(longRepairSteps)
	if len(s.queue) > 0 {
		s.restoreSaved()
		return false
	}
	sv.cleanUpSolution()
	sv.submitState()
	return true
}

// generateColumns improves the solution by column generation. Between dives, the local search tries
// to improve on the last one.
func (sv *Solver) generateColumns() {
	s, cs := sv.state, &sv.columns
	work := cs.workLimit()
	if work == 0 || s.isOptimal() {
		return
	}
	sv.runLocalSearch(warmUpWork)
	if s.isOptimal() || s.budget.IsExhausted() || s.binCost == 0 {
		return
	}
	deadline := s.budget.Used + work
	cs.buildProblem()
	bound, ready := cs.search.Relax(s.binCost, s.budget.Used+work*5/7)
	if len(s.Bins) == 0 && s.best.unplaced == s.unplaceable {
		s.bound = max(s.bound, bound)
	}
	// The linear program covers only the items that were in added bins at the start.
	left := s.best.unplaced
	for ready && s.binCost > bound && s.best.unplaced == left && !s.isOptimal() && !s.budget.IsExhausted() && s.budget.Used < deadline {
		start := s.budget.Used
		if cs.search.Dive(s.binCost, deadline) {
			cs.applyDive()
			ready = sv.commitDive()
		}
		if len(s.Bins) == 0 && !s.isOptimal() {
			sv.runLocalSearch((s.budget.Used - start) / 3)
		}
	}
}

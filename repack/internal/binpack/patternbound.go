package binpack

import (
	"slices"

	"github.com/snug/snug/repack/internal/binpack/colgen"
	"github.com/snug/snug/repack/internal/binpack/vec"
)

const (
	// The pattern bound is computed only if bins hold at most maxMeanItemCount items on average. With
	// smaller items it hardly exceeds the volume bound.
	maxMeanItemCount = 8

	// These limits keep the bound to about 50 ms.
	maxBinKinds, maxItemSizes = 32, 256
	patternBoundWork          = 50e6
)

// raiseBoundByPatterns raises the bound of a consolidation problem by the cutting-stock linear
// program, in which any item may use any bin that has the capacity. Items of equal size form one
// class, and sites of equal cost and capacity one type. Its work is added to the budget.
func (cs *columnSearch) raiseBoundByPatterns() {
	s, p := cs.state, &cs.problem
	if len(s.Items) > maxMeanItemCount*len(s.Bins) || s.Dims == 0 || s.isOptimal() || s.budget.IsExhausted() {
		return
	}
	*p = colgen.Problem{Dims: s.Dims, Counts: p.Counts[:0], Groups: p.Groups[:0], Sizes: cs.sizes[:0],
		Types: p.Types[:0], Capacities: cs.capacities[:0], Limits: p.Limits[:0], Prices: p.Prices[:0]}
	fixedCost, isSmall := cs.listBinKinds()
	isSmall = isSmall && cs.listItemSizes()
	cs.sizes, cs.capacities = p.Sizes, p.Capacities
	if !isSmall || !slices.ContainsFunc(p.Types, func(t colgen.Type) bool { return t.Cost > 0 }) {
		return
	}
	for t := range p.Types {
		for c, count := range p.Counts {
			p.Limits = append(p.Limits, int32(vec.Copies(p.Capacities[t*s.Dims:][:s.Dims], p.Sizes[c*s.Dims:][:s.Dims], int64(count))))
		}
	}
	p.Groups, p.Prices = vec.Zeroed(p.Groups, len(p.Counts)), vec.Zeroed(p.Prices, len(p.Counts))

	// A separate generator leaves the search's random sequence unchanged.
	budget := s.budget
	cs.rand, s.budget.IgnoreLimit = s.rand, true
	cs.search.Start(p, &s.budget, &cs.rand)
	bound, _ := cs.search.Relax(s.saved.Cost-fixedCost, s.budget.Used+patternBoundWork)
	s.bound, s.budget = max(s.bound, fixedCost+bound), budget
}

// listBinKinds fills the types of cs.problem, in which a bin that cannot close is free. It returns
// the total cost of those bins, and false if there are too many kinds.
func (cs *columnSearch) listBinKinds() (fixedCost int64, ok bool) {
	s, p := cs.state, &cs.problem
	for k, site := range s.boundProblem.Sites {
		if site.Kept {
			fixedCost, site.Cost = fixedCost+site.Cost, 0
		}
		capacity, t := s.siteCapacity(int32(k)), 0
		for t < len(p.Types) && (p.Types[t].Cost != site.Cost || !slices.Equal(p.Capacities[t*s.Dims:][:s.Dims], capacity)) {
			t++
		}
		if t == maxBinKinds {
			return 0, false
		}
		if t == len(p.Types) {
			p.Types, p.Capacities = append(p.Types, colgen.Type{Cost: site.Cost}), append(p.Capacities, capacity...)
		}
		p.Types[t].Max = min(p.Types[t].Max+site.Max, int32(len(s.Items)))
	}
	return fixedCost, true
}

// listItemSizes fills the classes of cs.problem, and returns false if there are too many.
func (cs *columnSearch) listItemSizes() bool {
	s, p := cs.state, &cs.problem
	for c := range int32(len(s.classes)) {
		size, k := s.classSize(c), 0
		for k < len(p.Counts) && !slices.Equal(p.Sizes[k*s.Dims:][:s.Dims], size) {
			k++
		}
		if k == maxItemSizes {
			return false
		}
		if k == len(p.Counts) {
			p.Counts, p.Sizes = append(p.Counts, 0), append(p.Sizes, size...)
		}
		p.Counts[k] += s.placeableCount(c)
	}
	return true
}

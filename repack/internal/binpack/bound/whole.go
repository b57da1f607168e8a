package bound

import (
	"math"

	"github.com/snug/snug/repack/internal/binpack/vec"
)

// These limits keep boundByWholeBins to about 100 microseconds. That bound matters for small
// problems, where one bin is a large part of the cost.
const (
	maxBranches     = 5000
	maxBranchGroups = 64
)

// boundByWholeBins returns the minimum cost of whole bins whose capacities add up to the demand,
// found by branch and bound, or 0 if it exceeds maxBranches. f.groups must be sorted by unitCost,
// as boundByVolume leaves it.
func (f *Finder) boundByWholeBins() float64 {
	if len(f.groups) < 2 || len(f.groups) > maxBranchGroups {
		return 0
	}
	f.deficit = vec.Zeroed(f.deficit, (len(f.groups)+1)*f.p.Dims)
	for d, demand := range f.Demand {
		f.deficit[d] = float64(demand*margin) - f.fixedCapacity[d]
	}
	best, steps := math.Inf(1), maxBranches
	f.branchOnGroup(0, 0, &best, &steps)
	if steps <= 0 || math.IsInf(best, 1) {
		return 0
	}
	return best
}

// branchOnGroup tries each number of bins of f.groups[k], and lowers *best to the cost of the
// cheapest cover.
func (f *Finder) branchOnGroup(k int, cost float64, best *float64, steps *int) {
	dims := f.p.Dims
	deficit := f.deficit[k*dims:][:dims]
	covered, volume := true, 0.0
	for d, x := range deficit {
		covered, volume = covered && x <= 0, volume+float64(f.Weights[d]*max(x, 0))
	}
	if covered {
		*best = min(*best, cost)
	}
	*steps--
	if covered || k == len(f.groups) {
		return
	}
	o := &f.groups[k]
	if cost >= *best || volume > 0 && cost+float64(volume*o.unitCost*(1-1e-9)) >= *best {
		return
	}
	capacity, useful := f.p.siteCapacity(o.site), 0.0
	for d, x := range deficit {
		if capacity[d] > 0 {
			useful = max(useful, math.Ceil(x/float64(capacity[d])))
		}
	}
	next := f.deficit[(k+1)*dims:][:dims]
	for n := min(useful, float64(o.count)); n >= 0 && *steps > 0; n-- {
		for d, x := range deficit {
			next[d] = x - float64(n*float64(capacity[d]))
		}
		f.branchOnGroup(k+1, cost+float64(n*float64(o.cost)), best, steps)
	}
}

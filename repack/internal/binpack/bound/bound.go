// Package bound computes a lower bound on the cost of the bins that a packing needs. [Finder.Find]
// returns the maximum of several bounds:
//
//   - volume: items are divisible and bins can be used fractionally (volume.go)
//   - whole bins: the capacities must add up to the demand (whole.go)
//   - each class alone, and pairwise conflicting items (items.go)
//   - the number of large items that each bin can hold (large.go)
//   - the moves that closing a bin needs, if moves are limited (moves.go)
//
// For example, three items of size 5 in bins of size 10 and cost 10 have a volume bound of 15.
// Every solution costs a multiple of 10, so the result is 20.
package bound

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/repack/internal/binpack/vec"
)

// margin reduces a floating-point sum by far more than its rounding error, so that the error is
// never counted as demand.
const margin = 1 - 1e-11

// A Problem is the part of a packing problem that the bounds use.
type Problem struct {
	Dims int

	Classes []Class
	Sizes   []int64 // Dims for each class

	// The first Existing sites are bins. The others are bin types.
	Sites      []Site
	Existing   int
	Capacities []int64 // Dims for each site
	Largest    []int64 // the maximum capacity in each dimension

	MaxMoves int // the maximum number of items that leave their bins; 0 for no limit

	// HasSources means that the items start in bins. An item may stay in a bin that would not admit it.
	HasSources bool
}

// A Class is a number of equal items.
type Class struct {
	Count          int32
	PerBin         int32    // the maximum number of its items in any bin; 0 if unknown
	ExclusiveGroup int32    // if positive, a bin holds at most one item of this group
	Sites          []uint64 // bit i is set if site i admits the class; nil if all sites do
}

// A Site is an existing bin, or a type of which up to Max bins can be opened.
type Site struct {
	Cost      int64
	Max       int32
	Residents int32 // the number of items that start in the bin
	Kept      bool  // the bin is open in every solution
	Sealed    bool  // the bin accepts only the items that start in it
}

func (p *Problem) classSize(c int32) []int64       { return p.Sizes[int(c)*p.Dims:][:p.Dims] }
func (p *Problem) siteCapacity(site int32) []int64 { return p.Capacities[int(site)*p.Dims:][:p.Dims] }

// siteHolds reports whether an item of class c could enter site if it were empty.
func (p *Problem) siteHolds(site, c int32) bool {
	if s := &p.Sites[site]; s.Max == 0 || s.Sealed {
		return false
	}
	if sites := p.Classes[c].Sites; sites != nil && sites[site>>6]>>(site&63)&1 == 0 {
		return false
	}
	return vec.Holds(p.siteCapacity(site), p.classSize(c))
}

// A Finder holds the buffers of [Finder.Find]. The zero value is ready to use.
type Finder struct {
	// By dimension, from the last call: the total item size, the weight of one unit in the volume
	// bound, and the capacity of the bins that the volume bound uses. The weighted demand sums to 1.
	Demand, Weights, Supply []float64

	p             *Problem
	groups        []siteGroup
	fixedCapacity []float64 // the capacity of the Kept sites

	trialWeights, deficit []float64
	minSiteCost           []int64
	order                 []vec.Ranked
	sizes                 []sizeCount
	slots                 []vec.Ranked
}

// A siteGroup is a number of optional sites with equal cost and capacity.
type siteGroup struct {
	site             int32
	count            int64
	cost             int64
	weightedCapacity float64 // under the weights being evaluated
	unitCost         float64 // cost divided by weightedCapacity
}

// Find returns a lower bound on the cost of any packing of all items of p.
func (f *Finder) Find(p *Problem) int64 {
	f.p, f.Demand = p, vec.Zeroed(f.Demand, p.Dims)
	for c := range p.Classes {
		for d, x := range p.classSize(int32(c)) {
			f.Demand[d] += float64(float64(p.Classes[c].Count) * float64(x))
		}
	}
	fixed, step := f.listSiteGroups()
	bound := max(f.boundByVolume(), f.boundByWholeBins(), f.boundByConflicts(), f.boundByLargeItems(), f.boundByMoves())
	bound = f.boundByClass(bound)
	if step == 0 {
		return fixed
	}
	// Every solution costs a multiple of step, so the bound is rounded up to one.
	return fixed + step*int64(math.Ceil(float64(bound/float64(step)*margin)-1e-7))
}

// listSiteGroups fills f.groups and f.fixedCapacity. It returns the total cost of the Kept sites
// and the greatest common divisor of the other sites' costs.
func (f *Finder) listSiteGroups() (fixed, step int64) {
	p := f.p
	f.fixedCapacity, f.groups = vec.Zeroed(f.fixedCapacity, p.Dims), f.groups[:0]
	for k, site := range p.Sites {
		if !site.Kept {
			if site.Max > 0 {
				f.groups = append(f.groups, siteGroup{site: int32(k), count: int64(site.Max), cost: site.Cost})
			}
			continue
		}
		fixed += site.Cost
		if site.Sealed && !p.HasSources {
			continue
		}
		for d, x := range p.siteCapacity(int32(k)) {
			f.fixedCapacity[d] += float64(x)
		}
	}
	compare := func(a, b siteGroup) int {
		return cmp.Or(cmp.Compare(a.cost, b.cost), slices.Compare(p.siteCapacity(a.site), p.siteCapacity(b.site)))
	}
	slices.SortFunc(f.groups, compare)
	merged := f.groups[:0]
	for _, o := range f.groups {
		if n := len(merged); n > 0 && compare(merged[n-1], o) == 0 {
			merged[n-1].count += o.count
			continue
		}
		merged = append(merged, o)
		step = vec.GCD(step, o.cost)
	}
	f.groups = merged
	return fixed, step
}

package bound

import (
	"cmp"
	"slices"

	"github.com/snug/snug/repack/internal/binpack/vec"
)

const (
	// An item is large if at most largePerBin copies fit the largest bin. For smaller items,
	// counting adds little to the volume bound.
	largePerBin = 8

	// maxLargeWork limits the pairs of a size threshold and a site that are evaluated in each
	// dimension, to about a millisecond in total.
	maxLargeWork = 1 << 14
)

// A sizeCount is a size in one dimension and the number of items that have it.
type sizeCount struct{ size, count int64 }

// boundByLargeItems is a cardinality bound. For each dimension and size threshold, it takes the
// items of at least that size, computes the maximum number of them that each site can hold, and
// selects the cheapest slots for all of them.
//
// For example, five items of sizes 34 to 38 need three bins of 100, because no bin holds three,
// although their volume would fit in two.
func (f *Finder) boundByLargeItems() (bound float64) {
	p := f.p
	for d := range p.Dims {
		f.listLargeSizes(d)
		stride := 1 + len(f.sizes)*len(p.Sites)/maxLargeWork
		for from := 0; from < len(f.sizes); from += stride {
			bound = max(bound, f.computeSlotCost(d, f.sizes[from:]))
		}
	}
	return bound
}

// listLargeSizes fills f.sizes with the large sizes of dimension d, in ascending order.
func (f *Finder) listLargeSizes(d int) {
	p := f.p
	f.sizes = f.sizes[:0]
	for c, cl := range p.Classes {
		if size := p.classSize(int32(c))[d]; cl.Count > 0 && size > p.Largest[d]/(largePerBin+1) {
			f.sizes = append(f.sizes, sizeCount{size, int64(cl.Count)})
		}
	}
	slices.SortFunc(f.sizes, func(a, b sizeCount) int { return cmp.Compare(a.size, b.size) })
	merged := f.sizes[:0]
	for _, s := range f.sizes {
		if n := len(merged); n > 0 && merged[n-1].size == s.size {
			merged[n-1].count += s.count
		} else {
			merged = append(merged, s)
		}
	}
	f.sizes = merged
	// Make the counts cumulative: each includes the larger items.
	for k := len(merged) - 2; k >= 0; k-- {
		merged[k].count += merged[k+1].count
	}
}

// computeSlotCost returns the minimum cost of one slot in dimension d for every item of sizes.
func (f *Finder) computeSlotCost(d int, sizes []sizeCount) (cost float64) {
	p, need := f.p, sizes[0].count
	for k, site := range p.Sites[:p.Existing] {
		if site.Kept && (!site.Sealed || p.HasSources) {
			need -= countSlots(p.siteCapacity(int32(k))[d], sizes)
		}
	}
	f.slots = f.slots[:0]
	for k, o := range f.groups {
		if n := countSlots(p.siteCapacity(o.site)[d], sizes); n > 0 && need > 0 {
			f.slots = append(f.slots, vec.Ranked{Key: float64(o.cost) / float64(n), Tie: n * o.count, ID: int32(k)})
		}
	}
	vec.Sort(f.slots)
	for _, r := range f.slots {
		n := min(need, r.Tie)
		cost, need = cost+float64(r.Key*float64(n)), need-n
	}
	return cost
}

// countSlots returns the number of items of sizes that fit in capacity, taking the smallest first.
func countSlots(capacity int64, sizes []sizeCount) (n int64) {
	for k, s := range sizes {
		count := s.count
		if k+1 < len(sizes) {
			count -= sizes[k+1].count
		}
		taken := min(count, capacity/s.size)
		n, capacity = n+taken, capacity-taken*s.size
		if taken < count {
			break
		}
	}
	return n
}

package bound

import (
	"math"
	"slices"

	"github.com/snug/snug/repack/internal/binpack/vec"
)

// These limits keep each bound to about a millisecond.
const (
	maxClassSites = 1 << 18 // pairs of a class and a site
	maxConflicts  = 600     // classes among which all pairs are compared
)

// boundByClass returns the maximum of bound and the bounds for each class alone, which account for
// indivisible items and for sites that do not admit the class.
func (f *Finder) boundByClass(bound float64) float64 {
	p, maxCost := f.p, int64(0)
	for _, o := range f.groups {
		maxCost = max(maxCost, o.cost)
	}
	// In a large problem, only classes with PerBin justify the time: the volume bound is certain to
	// underestimate them.
	large := len(p.Sites)*len(p.Classes) > maxClassSites
	for c := range p.Classes {
		if cl := &p.Classes[c]; float64(cl.Count)*float64(maxCost) > bound && (cl.PerBin > 0 || !large) {
			bound = max(bound, f.boundSingleClass(int32(c)))
		}
	}
	return bound
}

// boundSingleClass returns a lower bound for the items of class c.
func (f *Finder) boundSingleClass(c int32) float64 {
	p := f.p
	need := int64(p.Classes[c].Count)
	maxPerBin := need
	if perBin := p.Classes[c].PerBin; perBin > 0 {
		maxPerBin = min(maxPerBin, int64(perBin))
	}
	rate, minCost := math.Inf(1), math.Inf(1) // the minimum cost per item, and per site
	for site := int32(0); int(site) < len(p.Sites) && need > 0; site++ {
		held := int64(0)
		if p.HasSources && int(site) < p.Existing || p.siteHolds(site, c) {
			held = vec.Copies(p.siteCapacity(site), p.classSize(c), maxPerBin)
		}
		switch s := &p.Sites[site]; {
		case held == 0:
		case s.Kept:
			need -= held
		default:
			rate, minCost = min(rate, float64(s.Cost)/float64(held)), min(minCost, float64(s.Cost))
		}
	}
	if need <= 0 || math.IsInf(rate, 1) {
		return 0
	}
	return max(float64(need)*rate, minCost)
}

// boundByConflicts greedily finds a clique in the conflict graph: items of which no two can share a
// bin and none fits an existing bin. Each needs its own new bin.
func (f *Finder) boundByConflicts() (bound float64) {
	p := f.p
	if p.HasSources || len(p.Classes) > maxConflicts {
		return 0
	}
	f.minSiteCost, f.order = vec.Zeroed(f.minSiteCost, len(p.Classes)), f.order[:0]
	for c := range int32(len(p.Classes)) {
		f.minSiteCost[c] = f.findMinSiteCost(c)
		if f.minSiteCost[c] > 0 {
			f.order = append(f.order, vec.Ranked{ID: c})
		}
	}
	for k := range f.order {
		for j := range k {
			if f.classesConflict(f.order[k].ID, f.order[j].ID) {
				f.order[k].Key--
				f.order[j].Key--
			}
		}
	}
	vec.Sort(f.order)
	clique := f.order[:0]
	for _, r := range f.order {
		if slices.ContainsFunc(clique, func(o vec.Ranked) bool { return !f.classesConflict(r.ID, o.ID) }) {
			continue
		}
		clique = append(clique, r)
		n := int32(1)
		if cl := &p.Classes[r.ID]; cl.PerBin == 1 || f.classesConflict(r.ID, r.ID) {
			n = cl.Count
		}
		bound += float64(float64(n) * float64(f.minSiteCost[r.ID]))
	}
	return bound
}

// findMinSiteCost returns the minimum cost of a bin for an item of class c. It is 0 if the item
// fits an existing bin, and negative if the class is empty or fits no site.
func (f *Finder) findMinSiteCost(c int32) int64 {
	p, minCost := f.p, int64(-1)
	for site := int32(len(p.Sites)) - 1; site >= 0 && p.Classes[c].Count > 0; site-- {
		switch cost := p.Sites[site].Cost; {
		case !p.siteHolds(site, c):
		case int(site) < p.Existing:
			return 0
		case minCost < 0 || cost < minCost:
			minCost = cost
		}
	}
	return minCost
}

// classesConflict reports whether items of classes a and b are mutually exclusive, or together
// exceed the maximum capacity in some dimension.
func (f *Finder) classesConflict(a, b int32) bool {
	p := f.p
	if group := p.Classes[a].ExclusiveGroup; group > 0 && group == p.Classes[b].ExclusiveGroup {
		return true
	}
	other := p.classSize(b)
	for d, x := range p.classSize(a) {
		if x > p.Largest[d]-other[d] {
			return true
		}
	}
	return false
}

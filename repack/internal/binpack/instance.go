package binpack

import (
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/repack/internal/binpack/bound"
	"github.com/snug/snug/repack/internal/binpack/vec"
)

// meanScalarSize is the scalar size of the average item. An item's scalar size is the sum of its
// amounts, each weighted by the scarcity of its dimension.
const meanScalarSize = 1 << 16

// An instance is a Problem plus the derived data that is constant during a run.
type instance struct {
	Problem

	classes                    []class
	capacities                 []int64 // Capacities, reduced to what some set of items can use
	largest                    []int64 // the maximum capacity in each dimension
	lanes                      vec.Lanes
	byClass, bySource, byGroup itemIndex
	unclosable                 []bool // for each existing bin, whether it is known to be impossible to close
	hasSources                 bool   // the items start in source bins
	tracking                   bool   // some class is Tracked
	unplaceable                int    // the number of items that no site can hold

	// For each dimension: the scalar size of one unit, one unit as a fraction of the average item,
	// and the dimension's fraction of the total scalar size.
	scalarWeight, relativeUnit, dimensionShare []float64

	bound        int64 // a lower bound on the cost of the open bins
	boundFinder  bound.Finder
	boundProblem bound.Problem
	partition    partition

	totalDemand, sizeGCD []int64 // scratch, by dimension
	residentCounts       []int32 // scratch, by bin
}

type class struct {
	Class
	packedSize uint64 // the size, packed by instance.lanes
	scalarSize int64
	placeable  bool // some site can hold an item of the class
}

func (s *instance) classSize(c int32) []int64       { return s.Sizes[int(c)*s.Dims:][:s.Dims] }
func (s *instance) siteCapacity(site int32) []int64 { return s.capacities[int(site)*s.Dims:][:s.Dims] }
func (s *instance) isAdded(b int32) bool            { return int(b) >= len(s.Bins) }
func (s *instance) typeSite(t int) int32            { return int32(len(s.Bins) + t) }

// placeableCount returns the number of items of class c that a solution should place.
func (s *instance) placeableCount(c int32) int32 {
	if !s.classes[c].placeable {
		return 0
	}
	return int32(len(s.byClass.itemsOf(c)))
}

func (c *Class) admittedAt(site int32) bool {
	return c.Sites == nil || c.Sites[site>>6]>>(site&63)&1 != 0
}

// loadProblem computes the derived data for p.
func (s *instance) loadProblem(p *Problem) {
	s.Problem = *p
	s.hasSources = len(p.Items) > 0 && p.Items[0].Source >= 0
	s.byClass.build(p.Items, len(p.Classes), func(it *Item) int32 { return it.Class })
	s.bySource.build(p.Items, len(p.Bins), func(it *Item) int32 { return it.Source })
	groups := int32(0)
	for i := range p.Items {
		groups = max(groups, p.Items[i].Group)
	}
	s.byGroup.build(p.Items, int(groups), func(it *Item) int32 { return it.Group - 1 })
	s.loadVectors()
	s.findUnclosableBins()
	s.buildBoundProblem()
	s.bound = s.boundFinder.Find(&s.boundProblem)
	s.bound = max(s.bound, s.partition.build(s))
	s.computeDimensionWeights()
}

// loadVectors caps each capacity at the total demand and rounds it down to a multiple of the sizes'
// greatest common divisor. The cap keeps unlimited capacities from dominating sums and lanes; the
// rounding tightens the bound.
func (s *instance) loadVectors() {
	total, grain := vec.Zeroed(s.totalDemand, s.Dims), vec.Zeroed(s.sizeGCD, s.Dims)
	for c := range s.Classes {
		n := int64(len(s.byClass.itemsOf(int32(c))))
		for d, x := range s.classSize(int32(c)) {
			grain[d] = vec.GCD(x, grain[d])
			demand, _ := checked.MulDiv(x, n, 1)
			total[d] = checked.Sum(total[d], demand)
		}
	}
	s.totalDemand, s.sizeGCD, s.largest = total, grain, vec.Zeroed(s.largest, s.Dims)
	s.capacities = append(s.capacities[:0], s.Capacities...)
	for site := range len(s.Bins) + len(s.Types) {
		capacity := s.siteCapacity(int32(site))
		for d := range capacity {
			capacity[d] = min(capacity[d], total[d])
			capacity[d] -= capacity[d] % max(grain[d], 1)
			s.largest[d] = max(s.largest[d], capacity[d])
		}
	}
	s.lanes.Init(s.largest)
	s.classes = vec.Zeroed(s.classes, len(s.Classes))
	s.tracking = false
	for c, spec := range s.Classes {
		s.classes[c] = class{Class: spec, packedSize: s.lanes.Pack(s.classSize(int32(c)))}
		s.tracking = s.tracking || spec.Tracked
	}
}

// findUnclosableBins marks the classes that no site can hold, and the bins that cannot close
// because one of their items fits no other site.
func (s *instance) findUnclosableBins() {
	s.unclosable, s.unplaceable = vec.Zeroed(s.unclosable, len(s.Bins)), 0
	for k := range s.classes {
		c := int32(k)
		found, only := 0, int32(0)
		for site := int32(len(s.Bins)+len(s.Types)) - 1; site >= 0 && found < 2; site-- {
			if s.siteHolds(site, c) {
				found, only = found+1, site
			}
		}
		s.classes[c].placeable = found > 0 || s.hasSources
		s.unplaceable += len(s.byClass.itemsOf(c)) - int(s.placeableCount(c))
		if s.hasSources && found < 2 {
			for _, i := range s.byClass.itemsOf(c) {
				if source := s.Items[i].Source; found == 0 || source == only {
					s.unclosable[source] = true
				}
			}
		}
	}
}

// siteHolds reports whether an item of class c could enter site if it were empty.
func (s *instance) siteHolds(site, c int32) bool {
	if t := int(site) - len(s.Bins); t >= 0 && s.Types[t].Max == 0 || t < 0 && s.Bins[site].Sealed {
		return false
	}
	return s.classes[c].admittedAt(site) && vec.Holds(s.siteCapacity(site), s.classSize(c))
}

// closingGain returns the cost of bin b minus the cost of moving its items.
func (s *instance) closingGain(b int32) int64 {
	gain := s.Bins[b].Cost
	for _, i := range s.bySource.itemsOf(b) {
		gain -= s.Items[i].Cost
	}
	return gain
}

// buildBoundProblem fills s.boundProblem.
func (s *instance) buildBoundProblem() {
	o := &s.boundProblem
	*o = bound.Problem{Dims: s.Dims, Classes: o.Classes[:0], Sizes: s.Sizes, Sites: o.Sites[:0],
		Existing: len(s.Bins), Capacities: s.capacities, Largest: s.largest, MaxMoves: s.MaxMoves, HasSources: s.hasSources}
	for c, cl := range s.Classes {
		if cl.PerBin > 0 && s.hasSources {
			cl.PerBin = max(cl.PerBin, s.countMaxResidents(int32(c)))
		}
		o.Classes = append(o.Classes, bound.Class{Count: s.placeableCount(int32(c)), PerBin: cl.PerBin, ExclusiveGroup: cl.ExclusiveGroup, Sites: cl.Sites})
	}
	for b, spec := range s.Bins {
		o.Sites = append(o.Sites, bound.Site{Cost: spec.Cost, Max: 1, Kept: spec.Cost == 0 || s.unclosable[b], Sealed: spec.Sealed, Residents: int32(len(s.bySource.itemsOf(int32(b))))})
	}
	for _, spec := range s.Types {
		o.Sites = append(o.Sites, bound.Site{Cost: spec.Cost, Max: min(spec.Max, int32(len(s.Items)))})
	}
}

// countMaxResidents returns the maximum number of items of class c that start in one bin.
func (s *instance) countMaxResidents(c int32) (maximum int32) {
	s.residentCounts = vec.Zeroed(s.residentCounts, len(s.Bins))
	for _, i := range s.byClass.itemsOf(c) {
		s.residentCounts[s.Items[i].Source]++
		maximum = max(maximum, s.residentCounts[s.Items[i].Source])
	}
	return maximum
}

// computeDimensionWeights sets the weight of each dimension and the scalar size of each class. The
// volume bound often puts all its weight on one dimension, but the others still block placements,
// so they are weighted by their utilization.
func (s *instance) computeDimensionWeights() {
	items := len(s.Items) - s.unplaceable
	s.scalarWeight = vec.Zeroed(s.scalarWeight, s.Dims)
	sum := 0.0
	for d, demand := range s.boundFinder.Demand {
		if demand > 0 {
			fullness := demand / max(demand, s.boundFinder.Supply[d])
			s.scalarWeight[d] = (float64(fullness*fullness) + float64(s.boundFinder.Weights[d]*demand)) / demand
			sum += float64(s.scalarWeight[d] * demand)
		}
	}
	s.relativeUnit, s.dimensionShare = vec.Zeroed(s.relativeUnit, s.Dims), vec.Zeroed(s.dimensionShare, s.Dims)
	for d, demand := range s.boundFinder.Demand {
		if demand > 0 {
			s.relativeUnit[d], s.dimensionShare[d] = float64(items)/max(demand, s.boundFinder.Supply[d]), s.scalarWeight[d]*demand/sum
			s.scalarWeight[d] *= float64(items) * meanScalarSize / sum
		}
	}
	for c := range s.classes {
		if s.classes[c].placeable {
			s.classes[c].scalarSize = 1 + int64(vec.Dot(s.scalarWeight, s.classSize(int32(c))))
		}
	}
}

// An itemIndex lists item indexes by a small integer key.
type itemIndex struct{ start, items []int32 }

func (x *itemIndex) itemsOf(key int32) []int32 { return x.items[x.start[key]:x.start[key+1]] }

// build indexes items by key, whose results must be below keys. It omits items with a negative key.
func (x *itemIndex) build(items []Item, keys int, key func(*Item) int32) {
	x.start = vec.Zeroed(x.start, keys+2)
	for i := range items {
		if k := key(&items[i]); k >= 0 {
			x.start[k+2]++
		}
	}
	for k := range keys {
		x.start[k+2] += x.start[k+1]
	}
	x.items = vec.Zeroed(x.items, int(x.start[keys+1]))
	if len(x.items) == 0 {
		return
	}
	for i := range items {
		if k := key(&items[i]); k >= 0 {
			x.items[x.start[k+1]] = int32(i)
			x.start[k+1]++
		}
	}
}

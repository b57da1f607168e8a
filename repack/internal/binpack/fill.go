package binpack

import (
	"math"
	"slices"

	"github.com/snug/snug/repack/internal/binpack/vec"
)

const (
	fillWindow   = 256 // classes compared for one position in a bin
	fillTypes    = 3   // types compared for one pattern while many items remain
	allTypesWork = 1e6 // until this much work is used, all types are compared

	// maxDimensionWeight caps a dimension's component of filler.freeDirection, as a multiple of the
	// mean, so that one abundant dimension does not decide alone.
	maxDimensionWeight = 1.3
)

// A classCount is a number of items of one class.
type classCount struct{ class, count int32 }

// A remainingClass is a class that has unplaced items.
type remainingClass struct {
	packedSize uint64
	scalarSize int64
	class      int32
}

// A filler builds an initial solution for items without source bins, one bin at a time. A pattern
// is the contents that it selects for one bin.
type filler struct {
	state                *state
	trackedItems         []int32          // the pattern's items that have been reported to the Rules
	devicesReassigned    bool             // the Rules reassigned devices while the pattern was built
	remainingClasses     []remainingClass // by descending scalar size
	exhaustedCount       int              // the number of remainingClasses whose items are all placed
	remaining            []int32          // for each class, the number of unplaced items
	rejectedInPattern    []int32          // for each class, the last pattern in which the Rules rejected it
	patternCount         int32            // the number of patterns built
	remainingSize        int64            // the total scalar size of the unplaced items
	pattern, bestPattern []classCount
	typeEfficiency       []float64 // for each type, the value per cost of its last pattern
	freeDirection        []float64 // for each dimension, the weighted free capacity of the current bin
	classDirection       []float64 // Dims for each class: its size, scaled by its priority
	classValue           []float64 // for each class, the fraction of the cost attributed to one item
	attributedCost       []float64
	retryBins            []retryBin
	scannedBinCount      int          // the number of open bins already considered for retryBins
	round                int          // the number of earlier constructions
	seedClasses          []vec.Ranked // the classes, in the order in which bins are provisioned for them
	types                []vec.Ranked
}

// fillBins fills the existing bins, then provisions new ones: for the most constrained remaining
// class it finds the type and pattern with the best value per cost, and repeats that pattern while
// enough items remain. Its time therefore depends more on the number of classes than of items.
func (f *filler) fillBins() {
	s := f.state
	f.listRemainingClasses()
	for before := -1; s.current.unplaced != before && s.current.unplaced > s.unplaceable; {
		before = s.current.unplaced
		for k := 0; k < len(s.open) && f.remainingSize > 0 && !s.budget.PollContext(); k++ {
			if b := s.open[k]; !s.bins[b].sealed {
				s.markBinDirty(b) // so that insertUnplacedItems considers it
				f.buildPattern(b, -1)
				f.placePattern(b, f.pattern)
			}
		}
		for _, seed := range f.seedClasses {
			f.retryBins, f.scannedBinCount = f.retryBins[:0], 0
			f.retryOpenBins(seed.ID)
			for f.remaining[seed.ID] > 0 && !s.budget.PollContext() && f.provisionForClass(seed.ID) {
				f.retryOpenBins(seed.ID)
			}
		}
		if !s.tracking {
			break // only under Rules can placing one item make another feasible
		}
	}
}

// listRemainingClasses lists the classes to place and sorts f.seedClasses.
func (f *filler) listRemainingClasses() {
	s := f.state
	f.remaining, f.rejectedInPattern = vec.Zeroed(f.remaining, len(s.classes)), vec.Zeroed(f.rejectedInPattern, len(s.classes))
	f.typeEfficiency, f.freeDirection = vec.Zeroed(f.typeEfficiency, len(s.Types)), vec.Zeroed(f.freeDirection, s.Dims)
	f.seedClasses, f.remainingClasses, f.exhaustedCount, f.patternCount, f.remainingSize = f.seedClasses[:0], f.remainingClasses[:0], 0, 0, 0
	for t := range f.typeEfficiency {
		f.typeEfficiency[t] = math.Inf(1)
	}
	for c := range int32(len(s.classes)) {
		if n := s.placeableCount(c); n > 0 {
			f.remaining[c] = n
			f.remainingSize += int64(n) * s.classes[c].scalarSize
			f.seedClasses = append(f.seedClasses, vec.Ranked{Key: -float64(s.classes[c].scalarSize), ID: c})
		}
	}
	vec.Sort(f.seedClasses)
	for k, r := range f.seedClasses {
		cl := &s.classes[r.ID]
		f.remainingClasses = append(f.remainingClasses, remainingClass{packedSize: cl.packedSize, scalarSize: cl.scalarSize, class: r.ID})
		// Classes that few types admit go first, while other classes remain to fill their bins.
		f.seedClasses[k].Key, f.seedClasses[k].Tie = 0, int64(k)
		for t := range s.Types {
			if s.siteHolds(s.typeSite(t), r.ID) {
				f.seedClasses[k].Key++
			}
		}
		if cl.PerBin > 0 {
			f.seedClasses[k].Key = -float64(f.remaining[r.ID]) / float64(cl.PerBin)
		}
		if cl.HasAffinity {
			f.seedClasses[k].Key = math.Inf(-1) // before its affinity targets are all placed
		}
	}
	f.computeClassValues()
	vec.Sort(f.seedClasses)
}

// A retryBin is a bin that has capacity for a class that the Rules have rejected so far.
type retryBin struct{ bin, rejectionCount int32 }

// retryOpenBins offers class c to the open bins again, one item at a time. Each item that a spread
// constraint admits to one domain allows another in the next domain, so without retries every few
// items would open a new bin.
func (f *filler) retryOpenBins(c int32) {
	s := f.state
	const maxRejectionStreak = 16
	size := s.classSize(c)
	if !s.classes[c].OrderDependent || f.remaining[c] == 0 {
		return
	}
	for _, b := range s.open[f.scannedBinCount:] {
		if vec.Holds(s.freeCapacity(b), size) {
			f.retryBins = append(f.retryBins, retryBin{bin: b})
		}
	}
	f.scannedBinCount = len(s.open)
	for before := int32(-1); f.remaining[c] != before && !s.budget.PollContext(); {
		before = f.remaining[c]
		kept := f.retryBins[:0]
		for _, r := range f.retryBins {
			if f.remaining[c] == 0 {
				return
			}
			r.rejectionCount++
			if vec.Holds(s.freeCapacity(r.bin), size) && s.isAdmitted(f.nextItem(c), r.bin) {
				if f.placePattern(r.bin, []classCount{{c, 1}}) {
					r.rejectionCount = 0
				}
				if r.rejectionCount < maxRejectionStreak {
					kept = append(kept, r)
				}
			}
		}
		f.retryBins = kept
	}
}

// nextItem returns the next unplaced item of class c.
func (f *filler) nextItem(c int32) int32 {
	items := f.state.byClass.itemsOf(c)
	return items[len(items)-int(f.remaining[c])]
}

// provisionForClass opens bins for one pattern that includes class c, and reports whether it placed
// any item of c.
func (f *filler) provisionForClass(c int32) bool {
	s := f.state
	f.types = f.types[:0]
	for t := range s.Types {
		if s.canProvision(t) && s.siteHolds(s.typeSite(t), c) {
			f.types = append(f.types, vec.Ranked{Key: -f.typeEfficiency[t], ID: int32(t)})
		}
	}
	vec.Sort(f.types)
	best, bestValue, bestSize, tried := -1, -1.0, int64(0), 0
	randomIndex := s.rand.IntN(max(1, len(f.types))) // lets a type recover from one poor pattern
	for k, r := range f.types {
		t := int(r.ID)
		if tried >= fillTypes && k != randomIndex && !math.IsInf(r.Key, -1) && s.budget.Used > allTypesWork && f.remainingSize > 4*bestSize {
			continue
		}
		b := s.provisionBin(t)
		scalarSize := f.buildPattern(b, c)
		s.toggleBin(b)
		if scalarSize == 0 {
			continue
		}
		tried++
		totalValue := 0.0
		for _, p := range f.pattern {
			totalValue += float64(float64(p.count) * f.classValue[p.class])
		}
		f.typeEfficiency[t] = totalValue / (float64(s.Types[t].Cost) + 1e-3)
		if f.typeEfficiency[t] > bestValue {
			best, bestValue, bestSize = t, f.typeEfficiency[t], scalarSize
			f.bestPattern, f.pattern = f.pattern, f.bestPattern
		}
	}
	if best < 0 {
		return false
	}
	before := f.remaining[c]
	for complete := true; complete && s.canProvision(best) && !s.budget.PollContext(); {
		b := s.provisionBin(best)
		complete = f.placePattern(b, f.bestPattern)
		if s.bins[b].len == 0 {
			s.toggleBin(b)
		}
		complete = complete && !slices.ContainsFunc(f.bestPattern, func(p classCount) bool { return f.remaining[p.class] < p.count })
	}
	return f.remaining[c] < before
}

// placePattern puts the items of pattern in bin b, and reports whether the Rules allowed all of
// them.
func (f *filler) placePattern(b int32, pattern []classCount) (complete bool) {
	s := f.state
	total := s.bins[b].len
	for _, p := range pattern {
		total += p.count
	}
	if total > s.bins[b].cap {
		s.reserveSlots(b, total+s.bins[b].len/2)
	}
	for _, p := range pattern {
		for range p.count {
			i := f.nextItem(p.class)
			if !s.checkRules(i, b) {
				break
			}
			s.moveItem(i, b)
			f.remainingSize -= s.classes[p.class].scalarSize
			f.remaining[p.class]--
			if f.remaining[p.class] == 0 {
				f.exhaustedCount++
			}
		}
	}
	if f.exhaustedCount*16 > len(f.remainingClasses) {
		f.remainingClasses, f.exhaustedCount = slices.DeleteFunc(f.remainingClasses, func(st remainingClass) bool { return f.remaining[st.class] == 0 }), 0
	}
	return s.bins[b].len == total
}

package binpack

import (
	"math"
	"slices"
	"sort"

	"github.com/snug/snug/repack/internal/binpack/vec"
)

// buildPattern computes in f.pattern the items to add to bin b, starting with class first unless
// first is negative, and returns their scalar size. It leaves the state unchanged.
func (f *filler) buildPattern(b, first int32) (scalarSize int64) {
	s := f.state
	f.pattern = f.pattern[:0]
	f.patternCount++
	free := s.scratchVector
	copy(free, s.freeCapacity(b))
	f.trackedItems = f.trackedItems[:0]
	for c := first; !s.budget.PollContext(); c = -1 {
		if c < 0 {
			c = f.selectClass(free, s.bins[b].site)
			if c < 0 {
				break
			}
		}
		// Taking half of what fits leaves capacity to rebalance the dimensions.
		requested := int32(min(int64(f.remaining[c]), (vec.Copies(free, s.classSize(c), math.MaxInt32)+1)/2))
		n := f.reserveItems(c, b, requested)
		if n == 0 && c == first && len(f.pattern) == 0 {
			if !s.classes[c].HasAffinity || !f.addAffinityTarget(c, b, free) {
				break
			}
			n = f.reserveItems(c, b, int32(min(int64(requested), vec.Copies(free, s.classSize(c), math.MaxInt32))))
		}
		if n < requested {
			f.rejectedInPattern[c] = f.patternCount
		}
		f.addToPattern(c, n, free)
	}
	for _, i := range f.trackedItems {
		s.Rules.Drop(i)
	}
	if f.devicesReassigned {
		f.restoreDevices(b)
	}
	for _, p := range f.pattern {
		f.remaining[p.class] += p.count
		scalarSize += int64(p.count) * s.classes[p.class].scalarSize
	}
	return scalarSize
}

// restoreDevices gives the items of bin b the devices that they had before buildPattern.
func (f *filler) restoreDevices(b int32) {
	s := f.state
	f.devicesReassigned = false
	for _, sl := range s.binSlots(b) {
		if s.classes[s.items[sl.item].class].Tracked {
			s.Rules.Drop(sl.item)
		}
	}
	for _, sl := range s.binSlots(b) {
		if s.classes[s.items[sl.item].class].Tracked {
			s.Rules.Put(sl.item, b, s.devices[sl.item])
		}
	}
}

// addToPattern adds n items of class c to f.pattern and subtracts their size from free.
func (f *filler) addToPattern(c, n int32, free []int64) {
	vec.Add(free, -int64(n), f.state.classSize(c))
	if k := slices.IndexFunc(f.pattern, func(p classCount) bool { return p.class == c }); k >= 0 {
		f.pattern[k].count += n
	} else if n > 0 {
		f.pattern = append(f.pattern, classCount{c, n})
	}
}

// addAffinityTarget starts the pattern with one item that satisfies the affinity of class c in bin
// b, and reserves the other items of that class for other bins. It reports whether there is such an
// item.
func (f *filler) addAffinityTarget(c, b int32, free []int64) bool {
	s := f.state
	for _, st := range slices.Backward(f.remainingClasses) {
		k, size := st.class, s.classSize(st.class)
		if cl := &s.classes[k]; k == c || !cl.Tracked || f.remaining[k] == 0 || !cl.admittedAt(s.bins[b].site) ||
			!vec.Holds(free, size) || f.reserveItems(k, b, 1) == 0 {
			continue
		}
		f.addToPattern(k, 1, free)
		if vec.Holds(free, s.classSize(c)) && s.checkRules(f.nextItem(c), b) {
			f.rejectedInPattern[k] = f.patternCount
			return true
		}
		f.addToPattern(k, -1, free)
		s.Rules.Drop(f.trackedItems[0])
		f.trackedItems, f.pattern = f.trackedItems[:0], f.pattern[:0]
		f.remaining[k]++
	}
	return false
}

// reserveItems reserves up to n items of class c for bin b, and returns the number that the Rules
// allowed.
func (f *filler) reserveItems(c, b, n int32) int32 {
	s := f.state
	cl := &s.classes[c]
	if cl.ExclusiveGroup > 0 {
		if s.findConflictingItem(b, cl.ExclusiveGroup) != nil || slices.ContainsFunc(f.pattern, func(p classCount) bool { return s.classes[p.class].ExclusiveGroup == cl.ExclusiveGroup }) {
			return 0
		}
		n = min(n, 1)
	}
	if !cl.Checked && !cl.Tracked {
		f.remaining[c] -= n
		return n
	}
	for k := range n {
		i := f.nextItem(c)
		if !s.checkRules(i, b) {
			return k
		}
		if cl.Tracked {
			f.devicesReassigned = s.putInRules(i, b) || f.devicesReassigned
			f.trackedItems = append(f.trackedItems, i)
		}
		f.remaining[c]--
	}
	return n
}

// selectClass returns the class that fits in free on site and whose size vector is most nearly
// parallel to free (the dot-product heuristic), or -1.
func (f *filler) selectClass(free []int64, site int32) int32 {
	s := f.state
	level := 0.0
	for d, x := range free {
		f.freeDirection[d] = float64(x) * s.relativeUnit[d]
		level += float64(float64(s.boundFinder.Weights[d]*s.boundFinder.Demand[d]) * f.freeDirection[d])
	}
	for d, x := range f.freeDirection {
		if level > 0 {
			x = min(x, maxDimensionWeight*level)
		}
		f.freeDirection[d] = x * s.scalarWeight[d]
	}
	packed, capacity := s.lanes.Pack(free), int64(min(vec.Dot(s.scalarWeight, free), 1<<60))+2
	start := sort.Search(len(f.remainingClasses), func(k int) bool { return f.remainingClasses[k].scalarSize <= capacity })
	pull := f.freeDirection
	best, maximum, seen, k := int32(-1), -1.0, 0, start
	for ; k < len(f.remainingClasses) && seen < fillWindow && (k-start < 4*fillWindow || best < 0); k++ {
		st := &f.remainingClasses[k]
		c := st.class
		if !s.lanes.MayHold(packed, st.packedSize) || f.remaining[c] == 0 {
			continue
		}
		seen++
		dotProduct := 0.0
		for d, x := range f.classDirection[int(c)*len(pull):][:len(pull)] {
			dotProduct += float64(x * pull[d])
		}
		if dotProduct > maximum && vec.Holds(free, s.classSize(c)) && f.rejectedInPattern[c] != f.patternCount && s.classes[c].admittedAt(site) {
			best, maximum = c, dotProduct
		} else if best < 0 {
			seen--
		}
	}
	s.budget.Consume(k - start + 3*seen + 50)
	return best
}

// initialValue returns the value of class c before any solution exists: its size under the volume
// bound's weights plus its fraction of the total scalar size.
func (f *filler) initialValue(c int32) float64 {
	s := f.state
	return vec.Dot(s.boundFinder.Weights, s.classSize(c)) + float64(s.classes[c].scalarSize)/float64(f.remainingSize)
}

// computeClassValues sets classValue and classDirection for each remaining class.
func (f *filler) computeClassValues() {
	s := f.state
	if f.round == 0 {
		f.classValue = vec.Zeroed(f.classValue, len(s.classes))
	}
	f.classDirection = vec.Zeroed(f.classDirection, len(s.Sizes))
	for _, st := range f.remainingClasses {
		c := st.class
		if f.round == 0 {
			f.classValue[c] = f.initialValue(c)
		}
		length := 0.0
		for d, x := range s.classSize(c) {
			length += float64(float64(float64(x)*s.scalarWeight[d]) * float64(float64(x)*s.relativeUnit[d]))
		}
		// Direction counts for more than size. If the largest item were always selected, the last
		// bins would get only small items and be limited by pod slots.
		preference := f.classValue[c] / f.initialValue(c)
		length = math.Sqrt(length)
		if length > 0 {
			preference /= length
			if f.round%2 == 0 {
				preference *= math.Sqrt(math.Sqrt(math.Sqrt(length)))
			}
		}
		for d, x := range s.classSize(c) {
			f.classDirection[int(c)*s.Dims+d] = preference * float64(x)
		}
	}
}

// correctClassValues divides the cost of each added bin among its items and updates their values
// accordingly, so that classes that ended in poorly utilized bins are selected earlier. The method
// is known as sequential value correction.
func (f *filler) correctClassValues() {
	s := f.state
	f.attributedCost = vec.Zeroed(f.attributedCost, len(s.classes))
	total := 0.0
	for _, b := range s.open {
		if !s.isAdded(b) {
			continue
		}
		totalValue := 0.0
		for _, sl := range s.binSlots(b) {
			totalValue += f.classValue[s.items[sl.item].class]
		}
		total += totalValue
		for _, sl := range s.binSlots(b) {
			f.attributedCost[s.items[sl.item].class] += float64(s.bins[b].cost) / totalValue
		}
	}
	for c := range int32(len(s.classes)) {
		if n := s.placeableCount(c); n > 0 && s.binCost > 0 {
			f.classValue[c] *= max(0.5, min(2, f.attributedCost[c]/float64(n)*total/float64(s.binCost)))
		}
	}
}

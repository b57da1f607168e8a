package binpack

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/snug/snug/repack/internal/binpack/vec"
)

// First fit stops after firstFitWork plus firstFitWorkPerClass for each class. That is many times
// the usual work, and prevents quadratic time on a million distinct items.
const firstFitWork, firstFitWorkPerClass = 100e6, 5000

// firstFit implements first-fit decreasing, the baseline that every packing must match. It takes
// the classes in order, initially largest first, and puts each item in the first bin that accepts
// it, or else in a new bin of the cheapest type that does.
//
// It plans on its own copy of the free capacities, one run of equal items at a time, so that a
// discarded plan is cheap.
type firstFit struct {
	state *state
	order []vec.Ranked // the classes
	types []vec.Ranked // by ascending cost

	bins         []plannedBin
	freeAmounts  []int64 // Dims for each of bins
	runs         []itemRun
	trackedItems []int32 // the items that have been reported to the Rules
	remaining    []int32 // for each class, the number of unplaced items

	// A segment tree over the bins. Each node holds the lane-wise maximum of the packed free
	// capacities below it, so that findBin skips whole subtrees.
	tree []uint64
}

type plannedBin struct {
	bin, site int32 // indexes in the state
	lastRun   int32 // 1 + the index of its latest run, or 0
}

// An itemRun is a number of items of one class in one of firstFit.bins.
type itemRun struct {
	classCount
	bin, previous int32 // previous is encoded like plannedBin.lastRun
}

func (ff *firstFit) freeCapacity(k int) []int64 {
	return ff.freeAmounts[k*ff.state.Dims:][:ff.state.Dims]
}

// orderByScalarSize sorts the classes by descending scalar size and the types by ascending cost.
func (ff *firstFit) orderByScalarSize() {
	s := ff.state
	ff.order, ff.types = ff.order[:0], ff.types[:0]
	for c := range int32(len(s.classes)) {
		if s.placeableCount(c) > 0 {
			ff.order = append(ff.order, vec.Ranked{Key: -float64(s.classes[c].scalarSize), ID: c})
		}
	}
	for t, spec := range s.Types {
		ff.types = append(ff.types, vec.Ranked{Tie: spec.Cost, ID: int32(t)})
	}
	vec.Sort(ff.order)
	vec.Sort(ff.types)
}

// orderByAmounts sorts the classes by descending size vector, lexicographically. It reports whether
// the order changed.
func (ff *firstFit) orderByAmounts() bool {
	s := ff.state
	compare := func(a, b vec.Ranked) int {
		return cmp.Or(slices.Compare(s.classSize(b.ID), s.classSize(a.ID)), cmp.Compare(a.ID, b.ID))
	}
	if slices.IsSortedFunc(ff.order, compare) {
		return false
	}
	slices.SortFunc(ff.order, compare)
	return true
}

// promoteUnplaced moves the classes with unplaced items in the state to the front of the order.
func (ff *firstFit) promoteUnplaced() {
	s := ff.state
	for k, r := range ff.order {
		ff.order[k].Key, ff.order[k].Tie = 1, int64(k)
		if slices.ContainsFunc(s.byClass.itemsOf(r.ID), func(i int32) bool { return s.items[i].bin == Nowhere }) {
			ff.order[k].Key = 0
		}
	}
	vec.Sort(ff.order)
	s.budget.Consume(len(s.items) + 50*len(ff.order))
}

// buildPlan plans a packing from a state in which no item is placed, and returns its score. It
// leaves the state unchanged.
func (ff *firstFit) buildPlan() score {
	s := ff.state
	ff.bins, ff.freeAmounts, ff.runs, ff.trackedItems = ff.bins[:0], ff.freeAmounts[:0], ff.runs[:0], ff.trackedItems[:0]
	ff.tree, ff.remaining = vec.Zeroed(ff.tree, 2), vec.Zeroed(ff.remaining, len(s.classes))
	for b := range int32(len(s.Bins)) {
		ff.addBin(b, b)
	}
	for _, r := range ff.order {
		ff.remaining[r.ID] = s.placeableCount(r.ID)
	}
	limit := s.budget.Used + firstFitWork + firstFitWorkPerClass*int64(len(ff.order)) + 4*ruleCheckWork*int64(len(s.Items))
	for again := true; again; {
		before := len(ff.runs)
		for _, r := range ff.order {
			ff.placeClass(r.ID, limit)
		}
		// Under Rules, placing one item may have made another feasible.
		again = s.tracking && len(ff.runs) > before
	}
	return ff.endPlan()
}

// endPlan restores the state and the Rules, and returns the plan's score.
func (ff *firstFit) endPlan() score {
	s := ff.state
	if !s.detachRulesIfCancelled() {
		for _, i := range slices.Backward(ff.trackedItems) {
			s.Rules.Drop(i)
		}
	}
	sc := score{unplaced: s.unplaceable, cost: s.current.cost, added: s.current.added}
	for _, n := range ff.remaining {
		sc.unplaced += int(n)
	}
	for _, b := range slices.Backward(ff.bins[len(s.Bins):]) {
		s.toggleBin(b.bin)
	}
	return sc
}

// placeClass plans the remaining items of class c, until budget.Used reaches limit.
func (ff *firstFit) placeClass(c int32, limit int64) {
	s := ff.state
	cl := &s.classes[c]
	for from, remainingAtScan := 0, ff.remaining[c]; ff.remaining[c] > 0 && s.budget.Used < limit && !s.budget.PollContext(); {
		switch k := ff.findBin(from, cl.packedSize); {
		case k < len(ff.bins):
			ff.assignItems(c, k)
			from = k + 1
		case cl.OrderDependent && ff.remaining[c] < remainingAtScan:
			from, remainingAtScan = 0, ff.remaining[c] // the bins that rejected the class may now accept it
		case ff.openCheapestBin(c):
			from = len(ff.bins)
		default:
			return
		}
	}
}

// findBin returns the first bin at or after from that may hold the size packed, or len(ff.bins).
func (ff *firstFit) findBin(from int, packed uint64) int {
	s, leaves := ff.state, len(ff.tree)/2
	if from >= len(ff.bins) {
		return len(ff.bins)
	}
	for node := leaves + from; ; {
		s.budget.Consume(2)
		switch {
		case !s.lanes.MayHold(ff.tree[node], packed):
			// Go to the next subtree on the right.
			node++
			if node&(node-1) == 0 {
				return len(ff.bins)
			}
			node >>= bits.TrailingZeros(uint(node))
		case node < leaves:
			node *= 2
		default:
			return min(node-leaves, len(ff.bins))
		}
	}
}

// openCheapestBin adds a bin of the cheapest type that accepts an item of class c, and reports
// whether there is one.
func (ff *firstFit) openCheapestBin(c int32) bool {
	s := ff.state
	for _, r := range ff.types {
		t, site := int(r.ID), s.typeSite(int(r.ID))
		if !s.canProvision(t) || !s.siteHolds(site, c) {
			continue
		}
		b := s.provisionBin(t)
		if s.checkRules(ff.nextItem(c), b) {
			ff.addBin(b, site)
			return ff.assignItems(c, len(ff.bins)-1)
		}
		s.toggleBin(b)
	}
	return false
}

func (ff *firstFit) addBin(b, site int32) {
	s := ff.state
	ff.bins, ff.freeAmounts = append(ff.bins, plannedBin{bin: b, site: site}), append(ff.freeAmounts, s.siteCapacity(site)...)
	if len(ff.bins) <= len(ff.tree)/2 {
		ff.updateTree(len(ff.bins) - 1)
		return
	}
	ff.tree = vec.Zeroed(ff.tree, 2*len(ff.tree))
	for k := range ff.bins {
		ff.updateTree(k)
	}
}

// updateTree propagates the free capacity of bin k up the tree.
func (ff *firstFit) updateTree(k int) {
	lanes, node := &ff.state.lanes, len(ff.tree)/2+k
	for packed := lanes.Pack(ff.freeCapacity(k)); node > 0 && ff.tree[node] != packed; node /= 2 {
		ff.tree[node] = packed
		packed = lanes.Max(packed, ff.tree[node^1])
	}
}

// nextItem returns the next unplanned item of class c.
func (ff *firstFit) nextItem(c int32) int32 {
	items := ff.state.byClass.itemsOf(c)
	return items[len(items)-int(ff.remaining[c])]
}

// assignItems plans as many items of class c in bin k as fit, and reports whether any fit.
func (ff *firstFit) assignItems(c int32, k int) bool {
	s, b := ff.state, &ff.bins[k]
	cl := &s.classes[c]
	s.budget.Consume(moveWork)
	if s.bins[b.bin].sealed || !cl.admittedAt(b.site) {
		return false
	}
	maximum := int32(vec.Copies(ff.freeCapacity(k), s.classSize(c), int64(ff.remaining[c])))
	if cl.ExclusiveGroup > 0 {
		maximum = min(maximum, 1)
		for r := b.lastRun; r > 0 && maximum > 0; r = ff.runs[r-1].previous {
			s.budget.Consume(2)
			if s.classes[ff.runs[r-1].class].ExclusiveGroup == cl.ExclusiveGroup {
				return false
			}
		}
	}
	before := ff.remaining[c]
	if !cl.Checked && !cl.Tracked {
		ff.remaining[c] -= maximum
	}
	for before-ff.remaining[c] < maximum && s.checkRules(ff.nextItem(c), b.bin) {
		if cl.Tracked {
			s.putInRules(ff.nextItem(c), b.bin)
			ff.trackedItems = append(ff.trackedItems, ff.nextItem(c))
		}
		ff.remaining[c]--
	}
	n := before - ff.remaining[c]
	if n == 0 {
		return false
	}
	ff.runs = append(ff.runs, itemRun{classCount{c, n}, int32(k), b.lastRun})
	b.lastRun = int32(len(ff.runs))
	vec.Add(ff.freeCapacity(k), -int64(n), s.classSize(c))
	ff.updateTree(k)
	return true
}

// detachRulesIfCancelled stops all calls to the Rules if the run is cancelled and has a validator,
// which checks the solution anyway. It reports whether it did. With slow rules, undoing the trial
// placements would take as long as the run so far.
func (s *state) detachRulesIfCancelled() bool {
	if !s.budget.Cancelled() || s.Validator == nil {
		return false
	}
	s.Rules = nil
	for c := range s.classes {
		s.classes[c].Checked, s.classes[c].Tracked, s.classes[c].ReassignsDevices = false, false, false
	}
	return true
}

// applyPlan executes the plan on a state in which no item is placed.
func (ff *firstFit) applyPlan() {
	s := ff.state
	for k := range ff.bins {
		if k < len(s.Bins) {
			s.markBinDirty(int32(k)) // so that insertUnplacedItems considers it
		} else {
			ff.bins[k].bin = Nowhere
		}
	}
	for _, r := range ff.order {
		ff.remaining[r.ID] = s.placeableCount(r.ID)
	}
	for _, r := range ff.runs {
		b := &ff.bins[r.bin]
		if b.bin == Nowhere {
			b.bin = s.provisionBin(int(b.site) - len(s.Bins))
		}
		for range r.count {
			s.moveItem(ff.nextItem(r.class), b.bin)
			ff.remaining[r.class]--
		}
	}
}

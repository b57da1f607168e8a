package binpack

import (
	"math"
	"slices"

	"github.com/snug/snug/repack/internal/binpack/vec"
)

const (
	drainWindow  = 48 // destinations to scan once a feasible one is found
	drainChoices = 8  // feasible destinations to compare

	// These limits prevent quadratic time in a highly utilized cluster. After fullScanWork plus
	// fullScanWorkPerItem for each item, which is several times the usual work, an item scans at
	// most limitedScanWindow destinations.
	fullScanWork, fullScanWorkPerItem = 10e6, 400
	limitedScanWindow                 = 1024

	// maxRuleRejections ends an item's scan. A spread constraint admits whole domains, so after this
	// many rejections among shuffled destinations it almost certainly admits none. Items with
	// required affinity are exempt, because they may fit a single node.
	maxRuleRejections = 128
)

// A destination is a bin that receives items while others are drained. packedFree is a copy, so
// that the scan reads nothing else, and may overstate the free capacity.
type destination struct {
	packedFree uint64
	bin        int32
}

// A drainer builds an initial solution for items with source bins: it greedily empties one bin at a
// time into the others.
type drainer struct {
	state *state
	order []vec.Ranked // the bins with a positive closing gain, best first

	slack, remainingSlack []float64 // by dimension: the free capacity of the current part, and a copy

	weights []float64 // by dimension, for usableCapacity
	loss    float64   // the weighted capacity that a bin of any size loses to fragmentation

	destinations  []destination
	startWork     int64   // budget.Used at the start of drainBins
	cursor        int     // in destinations
	refreshed     []int32 // the destinations whose packedFree the current drain has reduced
	keys          []uint64
	outgoingItems []int32
}

func (dr *drainer) addDestination(b int32) {
	s := dr.state
	if !s.bins[b].sealed {
		dr.destinations = append(dr.destinations, destination{s.bins[b].packedFree, b})
	}
}

// drainBins drains each part of the problem. noise, from 0 to 1, perturbs the order of the bins.
func (dr *drainer) drainBins(noise float64) {
	s := dr.state
	dr.startWork = s.budget.Used
	for k, p := range s.partition.parts {
		dr.sampleWeights(k, noise)
		dr.drainPart(s.partition.sites[p.start:p.end])
	}
}

// drainPart empties each bin among sites that it can, by descending cost per capacity. Bins that
// are expected to close receive no items until their own drain has failed.
func (dr *drainer) drainPart(sites []vec.Ranked) {
	s := dr.state
	dr.order, dr.destinations, dr.cursor, dr.slack = dr.order[:0], dr.destinations[:0], 0, vec.Zeroed(dr.slack, s.Dims)
	for _, site := range sites {
		b := site.ID
		if s.isAdded(b) {
			break
		}
		for d, x := range s.freeCapacity(b) {
			dr.slack[d] += float64(x)
		}
		if s.isClosable(b) && s.closingGain(b) > 0 {
			dr.order = append(dr.order, vec.Ranked{Key: -float64(s.closingGain(b)) / dr.usableCapacity(b), Tie: int64(s.bins[b].len)<<40 + s.bins[b].load>>8, ID: b})
		} else {
			dr.addDestination(b)
		}
	}
	expected := dr.rankBins()
	for _, r := range dr.order[expected:] {
		dr.addDestination(r.ID)
	}
	// An item scans only a few consecutive destinations, which should not all be of one kind.
	for k := range dr.destinations {
		j := s.rand.IntN(k + 1)
		dr.destinations[k], dr.destinations[j] = dr.destinations[j], dr.destinations[k]
	}
	for k, r := range dr.order {
		if s.budget.IsExhausted() {
			return
		}
		dr.refreshed = dr.refreshed[:0]
		if dr.drainBin(r.ID) {
			continue
		}
		for _, j := range dr.refreshed {
			dr.destinations[j].packedFree = s.bins[dr.destinations[j].bin].packedFree
		}
		if k < expected {
			dr.addDestination(r.ID)
		}
	}
	for _, r := range dr.order {
		if s.bins[r.ID].open && len(s.Types) > 0 && !s.budget.IsExhausted() {
			dr.downsizeBin(r.ID)
		}
	}
}

// rankBins sorts dr.order, and returns the length of the prefix for whose items the other bins have
// enough total capacity.
func (dr *drainer) rankBins() (expected int) {
	s := dr.state
	vec.Sort(dr.order)
	expected, moves := dr.countExpected()
	if s.MaxMoves > 0 && moves > s.MaxMoves {
		// MaxMoves is the tighter constraint, so rank by gain per move.
		for k, r := range dr.order {
			dr.order[k].Key = -float64(s.closingGain(r.ID)) / (float64(s.bins[r.ID].len) + 1e-9)
		}
		vec.Sort(dr.order)
		expected, _ = dr.countExpected()
	}
	return expected
}

// usableCapacity returns the weighted capacity of bin b, net of dr.loss.
func (dr *drainer) usableCapacity(b int32) float64 {
	capacity := vec.Dot(dr.weights, dr.state.siteCapacity(b))
	return 1e-12 + max(capacity/2, capacity-dr.loss)
}

// countExpected returns the length of the prefix of dr.order for whose items the other bins have
// enough total capacity, and the number of moves that it needs, or the first total above MaxMoves.
func (dr *drainer) countExpected() (expected, moves int) {
	s := dr.state
	dr.remainingSlack = append(dr.remainingSlack[:0], dr.slack...)
	for _, r := range dr.order {
		for d, x := range s.siteCapacity(r.ID) {
			dr.remainingSlack[d] -= float64(x)
			if dr.remainingSlack[d] < 0 {
				return expected, moves
			}
		}
		moves += int(s.bins[r.ID].len)
		if s.MaxMoves > 0 && moves > s.MaxMoves {
			break
		}
		expected++
	}
	return expected, moves
}

// drainBin moves the items of bin b to the destinations, largest first, and closes b. If that fails
// or saves nothing, it rolls back and returns false.
func (dr *drainer) drainBin(b int32) bool {
	s := dr.state
	if !s.mayClose(b) || !s.hasAggregateCapacity(&binChange{closing: 1, close: [3]int32{b}}) || !dr.listOutgoingItems(b) {
		return false
	}
	s.target = s.current
	s.begin()
	for _, i := range dr.outgoingItems {
		from := s.items[i].bin
		if s.classes[s.items[i].class].Tracked {
			s.moveItem(i, queued)
		}
		to := dr.selectDestination(i, b, from)
		if to == Nowhere {
			s.rollback()
			return false
		}
		s.moveItem(i, to)
	}
	return dr.closeIfBetter(b)
}

// closeIfBetter closes the emptied bin b and commits, or rolls back if the cost does not decrease.
func (dr *drainer) closeIfBetter(b int32) bool {
	s := dr.state
	s.toggleBin(b)
	if s.current.cost >= s.target.cost || !s.beatsTarget(s.current) {
		s.rollback()
		return false
	}
	s.commit()
	return true
}

// listOutgoingItems lists the items that must move for bin b to close: grouped items by group, then
// the others, largest first. Moves made in that order can be executed in it, unless a group has
// already moved into b, in which case it returns false.
func (dr *drainer) listOutgoingItems(b int32) bool {
	s := dr.state
	dr.keys, dr.outgoingItems = dr.keys[:0], dr.outgoingItems[:0]
	for _, sl := range s.binSlots(b) {
		switch spec := &s.Items[sl.item]; {
		case spec.Group <= 0:
			// Positive floats sort like their bit patterns.
			dr.keys = append(dr.keys, uint64(^math.Float32bits(float32(s.classes[spec.Class].scalarSize)))<<32|uint64(sl.item))
		case spec.Source != b:
			return false
		default:
			for _, j := range s.byGroup.itemsOf(spec.Group - 1) {
				dr.keys = append(dr.keys, uint64(spec.Group)<<32|uint64(j))
			}
		}
	}
	slices.Sort(dr.keys)
	for _, key := range slices.Compact(dr.keys) {
		dr.outgoingItems = append(dr.outgoingItems, int32(uint32(key)))
	}
	return true
}

// selectDestination returns, among the next few destinations that can hold item i, the one whose
// free capacity becomes most proportional to the demand, or Nowhere. It skips the bins closing and
// from.
func (dr *drainer) selectDestination(i, closing, from int32) int32 {
	s := dr.state
	c := s.items[i].class
	packed, guards, size := s.classes[c].packedSize, s.lanes.Guards, s.classSize(c)
	best, minimum, found := int32(Nowhere), math.Inf(1), 0
	maximum := len(dr.destinations)
	if s.budget.Used-dr.startWork > fullScanWorkPerItem*int64(len(s.Items))+fullScanWork {
		maximum = min(maximum, limitedScanWindow)
	}
	choices := drainChoices
	if s.classes[c].scalarSize < meanScalarSize/2 {
		choices = 2 // a small item has little effect on the balance
	}
	seen, resume, rejections := 0, -1, 0
	for seen < maximum && rejections < maxRuleRejections && found < choices && (seen < drainWindow || found == 0) {
		if resume < 0 && maximum < len(dr.destinations) && seen > maximum/2 {
			// The newest destinations are bins that failed to drain, and have the most free capacity.
			resume, dr.cursor = dr.cursor, len(dr.destinations)-(maximum-seen)
		}
		if dr.cursor == len(dr.destinations) {
			dr.cursor = 0
		}
		ahead := dr.destinations[dr.cursor:]
		ahead = ahead[:min(len(ahead), maximum-seen, 128)]
		k := firstHolding(ahead, packed, guards)
		seen, dr.cursor = seen+k+1, dr.cursor+k+1
		b := ahead[k].bin
		bn := &s.bins[b]
		if bn.packedFree != ahead[k].packedFree {
			ahead[k].packedFree, dr.refreshed = bn.packedFree, append(dr.refreshed, int32(dr.cursor-1))
		}
		free := s.freeCapacity(b)
		if !bn.open || b == closing || b == from || !s.classes[c].admittedAt(bn.site) || !vec.Holds(free, size) {
			continue
		}
		if change := dr.imbalanceDelta(free, size); change >= minimum {
			found++
		} else if s.isAdmitted(i, b) && s.fitsBesideGroup(i, b, true) {
			if s.checkRules(i, b) {
				best, minimum = b, change
				found++
			} else if !s.classes[c].HasAffinity {
				rejections++
			}
		}
	}
	if resume >= 0 {
		dr.cursor = resume
	}
	s.budget.Consume(seen + 20*found)
	return best
}

// firstHolding returns the index of the first destination that may hold the size packed, or the
// last index.
func firstHolding(destinations []destination, packed, guards uint64) int {
	for k := range destinations {
		if (destinations[k].packedFree+(guards-packed))&guards == guards {
			return k
		}
	}
	return len(destinations) - 1
}

// imbalanceDelta returns how much subtracting size from free increases the weighted standard
// deviation of the free amounts.
func (dr *drainer) imbalanceDelta(free, size []int64) float64 {
	s := dr.state
	var before, after, sumBefore, sumAfter float64
	for d, x := range size {
		b, a := float64(float64(free[d])*s.relativeUnit[d]), float64(float64(free[d]-x)*s.relativeUnit[d])
		w := s.dimensionShare[d]
		before += float64(float64(b*b) * w)
		after += float64(float64(a*a) * w)
		sumBefore += float64(b * w)
		sumAfter += float64(a * w)
	}
	return math.Sqrt(max(0, after-float64(sumAfter*sumAfter))) - math.Sqrt(max(0, before-float64(sumBefore*sumBefore)))
}

// downsizeBin replaces bin b by bins of one type, if that is cheaper. It takes the type for which the
// fewest bins with enough total capacity cost the least, and fills them by first fit.
func (dr *drainer) downsizeBin(b int32) {
	s := dr.state
	best, minCost := -1, s.bins[b].cost
	for t, spec := range s.Types {
		if count := dr.countReplacements(b, t); spec.Cost < minCost && count*spec.Cost < minCost && s.canProvision(t) &&
			!slices.ContainsFunc(s.binSlots(b), func(sl slot) bool { return !s.siteHolds(s.typeSite(t), s.items[sl.item].class) }) {
			best, minCost = t, count*spec.Cost
		}
	}
	if best < 0 || !dr.listOutgoingItems(b) {
		return
	}
	s.target = s.current
	s.begin()
	first := len(s.open) // the new bins are appended
	for _, i := range dr.outgoingItems {
		s.moveItem(i, queued)
		k := first
		for k < len(s.open) && !s.itemFits(i, s.open[k]) {
			k++
		}
		if k == len(s.open) && (int64(k-first+1)*s.Types[best].Cost >= s.bins[b].cost || !s.canProvision(best) || !s.itemFits(i, s.provisionBin(best))) {
			s.rollback()
			return
		}
		s.moveItem(i, s.open[k])
	}
	if !s.mayClose(b) {
		s.rollback()
		return
	}
	dr.closeIfBetter(b)
}

// countReplacements returns how many bins of type t have the total capacity for the items of bin b,
// but no more than b has items.
func (dr *drainer) countReplacements(b int32, t int) int64 {
	s, count := dr.state, int64(1)
	for d, capacity := range s.siteCapacity(s.typeSite(t)) {
		if used := s.siteCapacity(s.bins[b].site)[d] - s.freeCapacity(b)[d]; used > capacity {
			count = max(count, (used-1)/max(capacity, 1)+1)
		}
	}
	return min(count, max(int64(s.bins[b].len), 1))
}

// sampleWeights sets dr.weights to the weights of the volume bound of a part, perturbed by noise.
// The bound often gives a dimension zero weight, so a small term for each dimension breaks
// ties.
func (dr *drainer) sampleWeights(part int, noise float64) {
	s := dr.state
	item := 1 / float64(len(s.Items)+1)
	dr.weights = vec.Zeroed(dr.weights, s.Dims)
	for d, w := range s.partition.weights[part*s.Dims:][:s.Dims] {
		epsilon := 0.002 + float64(noise*s.rand.Float64()/16)
		dr.weights[d] = float64(w*(1+float64(noise*(s.rand.Float64()-0.5)))) + float64(epsilon*s.scalarWeight[d]*item/meanScalarSize)
	}
	dr.loss = math.Sqrt(noise) * (s.rand.Float64() - 0.25) * item
}

package binpack

import (
	"math"
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/repack/internal/binpack/vec"
)

const (
	fleetRounds      = 12 // the maximum number of fleets that are packed
	fleetPasses      = 4  // the maximum number of times that one fleet is extended
	fleetDives       = 2  // the covering solutions compared for each fleet
	maxFleetFailures = 3  // the search ends if this many fleets in a row bring no improvement
	initialMargin    = 0.3

	// maxFleetPairs is the maximum number of pairs of a class and a type.
	maxFleetPairs = 1 << 21

	// A consolidation tries to replace all its closable bins by a fleet after replacementWork. That
	// moves every item, so it must save the fraction minReplacementGain of their cost.
	replacementWork, minReplacementGain = 15e6, 0.005

	// levelWeight is the importance of equal free capacity among bins, relative to that of equal
	// utilization among the dimensions of one bin.
	levelWeight = 0.05

	// fleetWindow is the number of bins that an item compares once one of them fits.
	fleetWindow = 48

	// Methods based on patterns are skipped if bins hold more than smallItemsPerBin items on average,
	// and the cost exceeds that of the first fleet by at most the fraction fleetGap.
	smallItemsPerBin, fleetGap = 4, 0.015
)

// A fleetSearch selects a whole set of added bins, a fleet, before it places any item. An integer
// covering program (fleetprogram.go) finds the cheapest types whose capacities add up to the demand,
// less a margin in each bin. The items are then distributed largest first, and ejection chains place
// most of the remainder. The fleet is extended in the same way for the items that are still queued,
// and finally each bin is downsized.
//
// Choosing one bin at a time cannot do this: the cheapest fleet mixes, for example,
// compute-optimized and general-purpose types in the ratio of the total demand, and has just as
// many bins as the largest exclusive group has items.
type fleetSearch struct {
	state *state

	// initial is the program for the items of the bins that a fleet replaces, and extension the one for
	// the items that a fleet has left queued.
	initial, extension fleetProgram

	bins []int32

	equivalents     []int   // see selectEquivalentType
	equivalentCosts []int64 // by index in equivalents: the cost of the fleet's bins

	// By dimension: the inverse of the free capacity, the importance, and see computeDirection.
	scales, weights, direction []float64
}

// searchFleets improves the solution by packing fleets with varying margins. It reports whether the
// solution is so close to the covering program that methods based on patterns would add nothing.
func (sv *Solver) searchFleets() bool {
	s, fp := sv.state, &sv.fleet.initial
	// With one type, a fleet helps only by giving each bin a share of every exclusive group.
	hasChoice := len(s.Types) > 1 || len(s.Types) == 1 && slices.ContainsFunc(s.Classes, func(c Class) bool { return c.ExclusiveGroup > 0 })
	if !hasChoice || len(s.Types)*len(s.Classes) > maxFleetPairs || s.budget.IsExhausted() ||
		s.isOptimal() && (s.best.added < 2 || s.hasSources) {
		return false
	}
	fp.listDemands(s, func(bin int32) bool { return bin < 0 || s.isClosable(bin) })
	fixed, minGain := s.computeFixedScore()
	margin, firstFleetCost, failures := initialMargin, int64(0), 0
	for round := 0; round < fleetRounds && failures < maxFleetFailures && fp.itemCount > 0 && !s.budget.IsExhausted() && (round < 2 || !s.isOptimal()); round++ {
		sc, ok := fp.selectFleet(margin)
		if round == 0 {
			firstFleetCost = sc.cost
		}
		s.target = s.best
		s.target.cost -= minGain
		if !ok || !s.beatsTarget(score{s.unplaceable, fixed.cost + sc.cost, fixed.moves, sc.added}) {
			margin *= 0.6
			continue
		}
		target := s.target
		passes := sv.packFleet(margin)
		if s.target = target; len(s.queue) == 0 && s.beatsTarget(s.current) && !s.budget.IsExhausted() {
			sv.submitState()
			failures, minGain = 0, 0
		} else {
			s.restoreSaved()
			failures++
		}
		if passes == 1 {
			margin *= 0.6
		} else {
			margin = margin*1.5 + 0.05
		}
	}
	return fp.itemCount > smallItemsPerBin*s.best.added && float64(s.best.cost) <= (1+fleetGap)*float64(firstFleetCost)
}

// computeFixedScore returns the cost and the moves that remain if a fleet replaces all closable bins,
// and the minimum by which the fleet must lower the cost.
func (s *state) computeFixedScore() (fixed score, minGain int64) {
	fixed = s.current
	for _, b := range s.open {
		if !s.isClosable(b) {
			continue
		}
		fixed.cost -= s.bins[b].cost
		for _, sl := range s.binSlots(b) {
			if spec := &s.Items[sl.item]; spec.Source == b {
				fixed.cost, fixed.moves = fixed.cost+spec.Cost, fixed.moves+1
			}
		}
	}
	if s.hasSources {
		minGain = int64(minReplacementGain * float64(s.current.cost-fixed.cost))
	}
	return fixed, max(minGain, 0)
}

// packFleet replaces the closable bins by the initial program's fleet and any extensions, and returns
// the number of passes. Items that it cannot place stay queued.
func (sv *Solver) packFleet(margin float64) (passes int) {
	s, fs, ex := sv.state, &sv.fleet, &sv.exchanger
	breadth, stallSteps := maxBreadth, 2*longRepairSteps
	if s.tracking && s.hasSources {
		breadth, stallSteps = 1, shortRepairSteps // checking the Rules makes each step slow
	}
	s.evacuateClosableBins()
	for i := range s.items {
		if it := &s.items[i]; it.bin == Nowhere && fs.initial.counts[it.class] > 0 {
			s.moveItem(int32(i), queued)
		}
	}
	fs.bins, fs.equivalentCosts = fs.bins[:0], fs.equivalentCosts[:0]
	for fp := &fs.initial; ; fp = &fs.extension {
		passes++
		fs.fillFleet(fp)
		ex.epoch++
		ex.mayDisplace = false
		ex.resetWeights()
		s.target, ex.breadth = s.best, breadth
		ex.repairSolution(stallSteps)
		if len(s.queue) == 0 {
			break
		}
		if passes == fleetPasses || s.budget.IsExhausted() {
			return passes
		}
		fs.extension.listDemands(s, func(bin int32) bool { return bin == queued })
		if _, ok := fs.extension.selectFleet(margin * float64(passes)); !ok {
			return passes
		}
	}
	sv.cleanUpSolution()
	for _, b := range fs.bins {
		if s.budget.Consume(3 * len(s.Types)); s.bins[b].open {
			sv.drainer.downsizeBin(b)
		}
	}
	return passes
}

// fillFleet opens the bins of fp.fleet, and places the queued items that fit without ejections.
func (fs *fleetSearch) fillFleet(fp *fleetProgram) {
	s := fs.state
	for t, count := range fp.fleet {
		for ; count > 0 && s.canProvision(t); count-- {
			fs.bins = append(fs.bins, s.provisionBin(fs.selectEquivalentType(fp, t)))
			last, k := len(fs.bins)-1, s.rand.IntN(len(fs.bins))
			fs.bins[k], fs.bins[last] = fs.bins[last], fs.bins[k]
		}
	}
	fs.computeWeights(fp)
	cursor := 0
	for _, r := range fp.order {
		fs.computeDirection(r.ID)
		// If the order matters, an item that fails says nothing about the next, and may fit after it.
		isOrderDependent := s.classes[r.ID].OrderDependent
		for before := -1; before < 0 || isOrderDependent && len(s.queue) < before; {
			before = len(s.queue)
			for _, i := range s.byClass.itemsOf(r.ID) {
				if s.items[i].bin == queued && (s.budget.IsExhausted() || !fs.placeItem(i, &cursor) && !isOrderDependent) {
					break
				}
			}
		}
	}
}

// selectEquivalentType returns one of the types that the program cannot distinguish from type t. Such types
// differ in their topology domain, and spread constraints need capacity in each, so it selects the
// position in that list on which the fleet has spent the least.
func (fs *fleetSearch) selectEquivalentType(fp *fleetProgram, t int) int {
	s := fs.state
	if !s.tracking {
		return t
	}
	equivalents := fs.equivalents[:0]
	for other, spec := range s.Types {
		if spec.Cost == s.Types[t].Cost && s.canProvision(other) && slices.Equal(s.siteCapacity(s.typeSite(other)), s.siteCapacity(s.typeSite(t))) &&
			!slices.ContainsFunc(fp.sets, func(r vec.Ranked) bool { return fp.typeSet(r.ID).Has(other) != fp.typeSet(r.ID).Has(t) }) {
			equivalents = append(equivalents, other)
		}
	}
	fs.equivalents = equivalents
	containers.Extend(&fs.equivalentCosts, len(equivalents), 0)
	k := slices.Index(fs.equivalentCosts, slices.Min(fs.equivalentCosts[:len(equivalents)]))
	fs.equivalentCosts[k] += s.Types[t].Cost
	return equivalents[k]
}

// computeWeights sets fs.scales and fs.weights from the bins' free capacity and the demand of fp. A
// dimension's weight falls quickly with its utilization.
func (fs *fleetSearch) computeWeights(fp *fleetProgram) {
	s := fs.state
	fs.scales, fs.weights = vec.Zeroed(fs.scales, s.Dims), vec.Zeroed(fs.weights, s.Dims)
	total := 1e-30
	for d, demand := range fp.demands[len(fp.sets)*(s.Dims+1):][:s.Dims] {
		free := 1.0
		for _, b := range fs.bins {
			free += float64(s.freeCapacity(b)[d])
		}
		square := float64(demand / free * (demand / free))
		fs.scales[d], fs.weights[d] = 1/free, float64(square*square)
		total += fs.weights[d]
	}
	for d := range fs.weights {
		fs.weights[d] /= total
	}
}

// computeDirection sets fs.direction for class c. Its dot product with a bin's free capacity is
// the amount by which an item of c reduces the weighted variance of that bin's free amounts, plus
// levelWeight times the worst-fit criterion. Memory-heavy items therefore go to the bins that have
// memory in excess.
func (fs *fleetSearch) computeDirection(c int32) {
	size, mean := fs.state.classSize(c), 0.0
	for d, x := range size {
		mean += float64(fs.weights[d] * fs.scales[d] * float64(x))
	}
	fs.direction = fs.direction[:0]
	for d, x := range size {
		fs.direction = append(fs.direction, fs.weights[d]*fs.scales[d]*(float64(fs.scales[d]*float64(x))-float64((1-levelWeight)*mean)))
	}
}

// placeItem puts the queued item i in the bin whose free capacity has the largest dot product with
// fs.direction, and reports whether any bin accepts it. It scans fs.bins cyclically from *cursor.
func (fs *fleetSearch) placeItem(i int32, cursor *int) bool {
	s := fs.state
	c := s.items[i].class
	packed := s.classes[c].packedSize
	best, maxProduct, scanned := int32(Nowhere), math.Inf(-1), 0
	for ; scanned < len(fs.bins) && (scanned < fleetWindow || best == Nowhere); scanned++ {
		if *cursor++; *cursor >= len(fs.bins) {
			*cursor = 0
		}
		b := fs.bins[*cursor]
		if !s.lanes.MayHold(s.bins[b].packedFree, packed) {
			continue
		}
		if product := vec.Dot(fs.direction, s.freeCapacity(b)); product > maxProduct && s.itemFits(i, b) {
			best, maxProduct = b, product
		}
	}
	s.budget.Consume(6 * scanned)
	if best != Nowhere {
		s.moveItem(i, best)
	}
	return best != Nowhere
}

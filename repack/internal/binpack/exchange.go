package binpack

import (
	"math"

	"github.com/snug/snug/repack/internal/binpack/vec"
)

const (
	immovable = math.MaxInt64 / 8 // the weight of an item that may not be ejected
	maxWeight = 1 << 48

	maxPairCandidates = 24 // pairs are formed from this many of a bin's lowest-weight items
	maxRuleChecks     = 8  // calls of Rules.Allows for one item and one bin
	maxBreadth        = 8  // queued items that one step evaluates
	maxTabu           = 5  // steps before a placed item may be ejected again

	// ejectionScanWork is the work after which the search for an ejection stops scanning bins.
	ejectionScanWork = 20_000

	// findFeasibleBin returns the tightest of gapChoices feasible bins, or the best among
	// gapScanBins scanned bins.
	gapChoices  = 8
	gapScanBins = 2048

	// At each step the weight of a queued item grows by its scalar size divided by growthDivisor,
	// plus minWeightGrowth.
	growthDivisor   = 27
	minWeightGrowth = meanScalarSize / 160

	displaceWeight = 3 * meanScalarSize // added for ejecting an item from its source bin, which costs one more move
)

// An exchange puts a queued item in a bin and queues some of that bin's items.
type exchange struct {
	item, bin int32
	weight    int64 // the total weight of the ejected items
	count     int
	ejected   [2]int32
}

// An exchanger places the queued items by ejection chains. It is a tabu search with weights: an
// item that was just placed cannot be ejected, and an item that has been queued for long costs more
// to eject.
type exchanger struct {
	state *state
	exchangeCounters
	weighted             []int32              // the items whose weight has grown
	previous, candidates [maxBreadth]exchange // the best exchange for each item, at the previous step and at the current one
	heaviestItems        [maxBreadth]int32
}

// exchangeCounters is the part of an exchanger that is zeroed at the start of each run.
type exchangeCounters struct {
	mayDisplace         bool  // items may be ejected from their source bins
	breadth             int   // queued items that one step evaluates
	epoch               int32 // counts attempts; a bin's sort order is valid for one epoch
	steps               int64
	recentBins          [maxTabu]int32 // the bins of the last steps
	previousCount       int            // the number of valid entries in previous
	previousChangeCount int64          // state.changeCount when previous was set
	ruleCheckCount      int            // for the current item and bin
}

// repairSolution runs steps until the queue is empty, or the queued size has reached no new minimum
// for maxStallSteps steps.
func (ex *exchanger) repairSolution(maxStallSteps int) {
	s := ex.state
	low := s.queuedSize
	for left := maxStallSteps; left > 0 && len(s.queue) > 0 && len(s.open) > 0 && !s.budget.IsExhausted(); left-- {
		ex.runStep()
		if s.queuedSize < low {
			low, left = s.queuedSize, maxStallSteps+1
		}
	}
	s.budget.Consume(stepWork)
}

// runStep evaluates exchanges for a few queued items and applies the one that minimizes the queue's
// total weight. Queued items gain weight, so hard items end up packed and easy items end up in the
// queue, from which they fit into gaps.
func (ex *exchanger) runStep() {
	s := ex.state
	ex.steps++
	s.budget.Used += stepWork + int64(len(s.queue))
	known := ex.previous[:ex.previousCount]
	if s.changeCount != ex.previousChangeCount {
		known = nil
	}
	best, gain := -1, int64(-immovable/2)
	items := ex.selectHeaviestItems()
	for k, i := range items {
		ex.findExchange(&ex.candidates[k], i, known)
		if g := s.items[i].weight - ex.candidates[k].weight; g > gain {
			best, gain = k, g
		}
	}
	if best < 0 {
		ex.previousCount = 0
		ex.addWeight(meanScalarSize / 8)
		return
	}
	e := &ex.candidates[best]
	// Part of a loss is compensated immediately, instead of over many steps without progress.
	ex.addWeight(max(0, -gain) * 2 / 5)
	for _, j := range e.ejected[:e.count] {
		s.moveItem(j, queued)
	}
	s.moveItem(e.item, e.bin)
	s.items[e.item].tabuUntil = ex.steps + 2 + int64(s.rand.IntN(maxTabu-2))
	ex.recentBins[ex.steps%maxTabu] = e.bin
	ex.previousCount, ex.previousChangeCount = copy(ex.previous[:], ex.candidates[:len(items)]), s.changeCount
}

// addWeight increases the weight of every queued item by extra plus the regular growth.
func (ex *exchanger) addWeight(extra int64) {
	s := ex.state
	for _, i := range s.queue {
		it := &s.items[i]
		scalarSize := s.classes[it.class].scalarSize
		if it.weight == scalarSize {
			ex.weighted = append(ex.weighted, i)
		}
		it.weight = min(maxWeight, it.weight+extra+scalarSize/growthDivisor+minWeightGrowth)
	}
}

// resetWeights resets every item's weight to its scalar size.
func (ex *exchanger) resetWeights() {
	s := ex.state
	for _, i := range ex.weighted {
		it := &s.items[i]
		it.weight = s.classes[it.class].scalarSize
		if it.bin >= 0 {
			s.bins[it.bin].sortedEpoch = 0
		}
	}
	ex.weighted = ex.weighted[:0]
}

// selectHeaviestItems returns up to ex.breadth queued items, by descending weight.
func (ex *exchanger) selectHeaviestItems() []int32 {
	s := ex.state
	top := ex.heaviestItems[:0:ex.breadth]
	for _, i := range s.queue {
		w := s.items[i].weight
		if len(top) < cap(top) {
			top = append(top, i)
		} else if w <= s.items[top[len(top)-1]].weight {
			continue
		}
		k := len(top) - 1
		for ; k > 0 && s.items[top[k-1]].weight < w; k-- {
			top[k] = top[k-1]
		}
		top[k] = i
	}
	return top
}

// findExchange stores in e the best exchange for the queued item i. If known, the previous step's
// exchanges, has one for i, only the bins that have changed or whose tabu has expired can offer a
// better one.
func (ex *exchanger) findExchange(e *exchange, i int32, known []exchange) {
	s := ex.state
	last := ex.recentBins[(ex.steps-1)%maxTabu]
	for k := range known {
		if old := &known[k]; old.item == i && old.bin != Nowhere && old.bin != last && !s.classes[s.items[i].class].Checked {
			*e = *old
			if e.weight > 0 && s.lanes.MayHold(s.bins[last].packedFree, s.classes[s.items[i].class].packedSize) && s.itemFits(i, last) {
				e.bin, e.weight, e.count = last, 0, 0
			}
			if e.count == 0 || !s.hasSources {
				ex.ejectFromAny(e, ex.recentBins[:min(ex.steps-1, maxTabu)])
				return
			}
		}
	}
	e.item, e.bin, e.weight, e.count = i, Nowhere, immovable, 0
	ex.findFeasibleBin(e)
	if e.bin != Nowhere {
		return
	}
	// Start at a random bin, so that ties and the scan limit favor no bin.
	start := s.rand.IntN(len(s.open))
	limit, stride := s.budget.Used+ejectionScanWork, max(4, min(64, 256*len(s.open)/len(s.items)))
	for _, bins := range [2][]int32{s.open[start:], s.open[:start]} {
		for ; len(bins) > 0 && s.budget.Used < limit; bins = bins[min(stride, len(bins)):] {
			ex.ejectFromAny(e, bins[:min(stride, len(bins))])
		}
	}
}

// findFeasibleBin looks for a bin that accepts e.item without ejections: its source bin, or else
// the bin with the least free capacity.
func (ex *exchanger) findFeasibleBin(e *exchange) {
	s := ex.state
	i := e.item
	if source := s.Items[i].Source; source >= 0 && s.bins[source].open && s.itemFits(i, source) {
		e.bin, e.weight = source, 0
		return
	}
	packed, guards := s.classes[s.items[i].class].packedSize, s.lanes.Guards
	minimum, found := math.Inf(1), 0
	n := len(s.open)
	k, seen := s.rand.IntN(n), 0
	for ; seen < min(n, gapScanBins) && found < gapChoices; seen++ {
		k++
		if k >= n {
			k = 0
		}
		b := s.open[k]
		if ((s.bins[b].packedFree|guards)-packed)&guards != guards || !vec.Holds(s.freeCapacity(b), s.classSize(s.items[i].class)) || !s.isAdmitted(i, b) {
			continue
		}
		s.budget.Consume(8)
		if left := vec.Dot(s.scalarWeight, s.freeCapacity(b)); left >= minimum {
			found++
		} else if s.fitsBesideGroup(i, b, ex.epoch%4 != 0) && s.checkRules(i, b) {
			e.bin, e.weight, minimum = b, 0, left
			found++
		}
	}
	s.budget.Consume(seen * 3 / 2)
}

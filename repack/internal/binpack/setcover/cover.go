package setcover

import (
	"math"

	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/workbudget"
)

// These were tuned on the Vectorpack instances.
const (
	priceWeight = 200 // an item's initial weight per unit of price
	dropTabu    = 1   // steps before an added pattern may be dropped
	addTabu     = 3   // steps before a dropped pattern may be added
)

// A cover is a local search for a given number of core patterns that together contain every item.
// Each step replaces one pattern by another that contains an uncovered item. Uncovered items gain
// weight, which moves the search out of local optima.
type cover struct {
	core   *patternList
	budget *workbudget.Budget
	rand   *workbudget.Random

	itemStart, patternsByItem []int32 // patternsByItem[itemStart[i]:itemStart[i+1]] are the patterns that contain item i
	order                     []vec.Ranked
	chosen                    []int32 // patterns
	loss                      []int64 // for each chosen pattern, the weight that it alone covers
	changedAt                 []int64 // for each pattern, the step at which it was last added or dropped
	items                     []itemCoverage
	uncovered                 []uint16 // items in no chosen pattern
	uncoveredWeight           []int64  // for each item, its weight if it is uncovered, else 0
	step                      int64
}

// An itemCoverage records which chosen patterns contain one item.
type itemCoverage struct {
	weight int64
	count  int32 // the number of chosen patterns that contain the item
	sum    int32 // the sum of their indexes, which identifies the pattern if count is 1
	index  int32 // in cover.uncovered
}

// initCover chooses the patterns with the largest amounts in r.
func (c *cover) initCover(r *relaxation) {
	n := len(r.items)
	c.core = &r.core
	c.itemStart = vec.Zeroed(c.itemStart, n+2)
	c.patternsByItem = vec.Zeroed(c.patternsByItem, len(r.core.items))
	start := c.itemStart
	for _, i := range r.core.items {
		start[i+2]++
	}
	for i := range n {
		start[i+2] += start[i+1]
	}
	c.order = c.order[:0]
	for j := range int32(r.core.len()) {
		for _, i := range r.core.at(j) {
			c.patternsByItem[start[i+1]] = j
			start[i+1]++
		}
		if r.amount[j] > 0 {
			c.order = append(c.order, vec.Ranked{Key: -r.amount[j], ID: j})
		}
	}
	c.loss, c.changedAt = vec.Zeroed(c.loss, r.core.len()), vec.Zeroed(c.changedAt, r.core.len())
	c.items, c.uncoveredWeight = vec.Zeroed(c.items, n), vec.Zeroed(c.uncoveredWeight, n)
	c.chosen, c.uncovered, c.step = c.chosen[:0], c.uncovered[:0], addTabu+1
	for i := range c.items {
		if r.items[i].ScalarSize > 0 {
			c.items[i].weight = 1 + int64(r.price[i]*priceWeight)
			c.markUncovered(uint16(i))
		}
	}
	vec.Sort(c.order)
	for _, q := range c.order {
		overlaps := false
		for _, i := range r.core.at(q.ID) {
			overlaps = overlaps || c.items[i].count > 0 && r.price[i] > 0
		}
		if !overlaps {
			c.addPattern(q.ID)
		}
	}
	c.budget.Consume(10*len(r.core.items) + 100*len(c.order))
}

// markUncovered appends item i to c.uncovered.
func (c *cover) markUncovered(i uint16) {
	c.items[i].index, c.uncoveredWeight[i] = int32(len(c.uncovered)), c.items[i].weight
	c.uncovered = append(c.uncovered, i)
}

func (c *cover) addPattern(j int32) {
	c.chosen, c.loss[j], c.changedAt[j] = append(c.chosen, j), 0, c.step
	for _, i := range c.core.at(j) {
		it := &c.items[i]
		switch it.count {
		case 0:
			last := c.uncovered[len(c.uncovered)-1]
			c.uncovered[it.index], c.items[last].index = last, it.index
			c.uncovered, c.uncoveredWeight[i] = c.uncovered[:len(c.uncovered)-1], 0
			c.loss[j] += it.weight
		case 1:
			c.loss[it.sum] -= it.weight
		}
		it.count++
		it.sum += j
	}
}

// dropPattern removes the chosen pattern with the least loss, except those that are tabu.
func (c *cover) dropPattern() {
	best, minimum, oldest := 0, int64(math.MaxInt64), int64(0)
	for k, j := range c.chosen {
		if loss := c.loss[j]; loss <= minimum && c.changedAt[j] < c.step-dropTabu && (loss < minimum || c.changedAt[j] < oldest) {
			best, minimum, oldest = k, loss, c.changedAt[j]
		}
	}
	j := c.chosen[best]
	c.chosen[best], c.changedAt[j] = c.chosen[len(c.chosen)-1], c.step
	c.chosen = c.chosen[:len(c.chosen)-1]
	for _, i := range c.core.at(j) {
		it := &c.items[i]
		it.count--
		it.sum -= j
		switch it.count {
		case 0:
			c.markUncovered(i)
		case 1:
			c.loss[it.sum] += it.weight
		}
	}
}

// findCover reports whether it finds a cover of fewer than bins patterns before budget.Used reaches
// deadline.
func (c *cover) findCover(bins int, deadline int64) bool {
	for c.budget.Used < deadline && !c.budget.IsExhausted() {
		c.step++
		if len(c.uncovered) == 0 && len(c.chosen) < bins {
			return true
		}
		for len(c.chosen) > 0 && len(c.chosen) >= bins-1 {
			c.dropPattern()
			c.budget.Consume(len(c.chosen))
		}
		if len(c.uncovered) == 0 {
			continue
		}
		item := c.uncovered[c.rand.IntN(len(c.uncovered))]
		options := c.patternsByItem[c.itemStart[item]:c.itemStart[item+1]]
		if len(options) == 0 {
			return false // no core pattern contains the item
		}
		best, maximum := options[0], int64(-1)
		for _, j := range options {
			gain := int64(0)
			for _, i := range c.core.at(j) {
				gain += c.uncoveredWeight[i]
			}
			if gain >= maximum && c.changedAt[j] < c.step-addTabu && (gain > maximum || c.changedAt[j] < c.changedAt[best]) {
				best, maximum = j, gain
			}
		}
		c.addPattern(best)
		for _, i := range c.uncovered {
			c.items[i].weight++
			c.uncoveredWeight[i]++
		}
		c.budget.Consume(50 + 4*len(options) + len(c.uncovered))
	}
	return false
}

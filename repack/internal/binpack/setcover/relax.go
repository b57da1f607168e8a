package setcover

import (
	"math"
	"slices"

	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/workbudget"
)

// relaxation is the linear program that covers every item with the fewest patterns, fractions
// allowed. Its dual gives each item a price such that no pattern's value exceeds one bin. The sum
// of the prices is a lower bound that almost always equals the optimum, and the best packings
// consist of patterns whose value is close to 1.
type relaxation struct {
	items  []Item
	all    *patternList
	budget *workbudget.Budget
	rand   *workbudget.Random

	core        patternList // the patterns of the restricted problem
	ids         []int32     // their indexes among all patterns
	inCore      []bool
	amount      []float64      // the primal value of each core pattern
	price       []float64      // the dual value of each item
	covered     []float64      // for each item, the total amount of the patterns that contain it
	stepSize    []float64      // for each item, the step size of its price
	topPatterns []ratedPattern // for each item, its most valuable patterns outside the core
	order       []vec.Ranked
}

type ratedPattern struct {
	value   float64
	pattern int32
}

// initPrices sets each price to the item's relative scalar size, and empties the core.
func (r *relaxation) initPrices(p *Problem, all *patternList, budget *workbudget.Budget, rand *workbudget.Random) {
	n := len(p.Items)
	r.items, r.all, r.budget, r.rand = p.Items, all, budget, rand
	r.core.reset()
	r.ids, r.amount = r.ids[:0], r.amount[:0]
	r.inCore = vec.Zeroed(r.inCore, all.len())
	r.price, r.covered, r.stepSize = vec.Zeroed(r.price, n), vec.Zeroed(r.covered, n), vec.Zeroed(r.stepSize, n)
	for i, it := range p.Items {
		r.price[i] = float64(it.ScalarSize) / (p.ScalarCapacity + 1)
	}
}

func (r *relaxation) patternValue(pattern []uint16) (sum float64) {
	for _, i := range pattern {
		sum += r.price[i]
	}
	return sum
}

// priceAllPatterns scans all patterns. It adds the few most valuable for each item to the core, and
// returns the lower bound that the prices give.
func (r *relaxation) priceAllPatterns() (bound int) {
	const topCount = 3
	all := r.all
	r.topPatterns = vec.Zeroed(r.topPatterns, topCount*len(r.items))
	maximum := r.covered // by item: the maximum value of a pattern that contains it
	clear(maximum)
	threshold := r.stepSize // by item: the minimum value among its topPatterns
	for i := range threshold {
		threshold[i] = -1
	}
	for k := range r.topPatterns {
		r.topPatterns[k] = ratedPattern{-1, -1}
	}
	for j := range int32(all.len()) {
		pattern := all.at(j)
		value := r.patternValue(pattern)
		taken := r.inCore[j]
		for _, i := range pattern {
			if value > maximum[i] {
				maximum[i] = value
			}
			if value > threshold[i] && !taken {
				taken = true
				list := r.topPatterns[int(i)*topCount:][:topCount]
				k := topCount - 1
				for ; k > 0 && list[k-1].value < value; k-- {
					list[k] = list[k-1]
				}
				list[k], threshold[i] = ratedPattern{value, j}, list[topCount-1].value
			}
		}
	}
	r.budget.Consume(len(all.items) + 2*all.len())
	// Dividing each price by the maximum value of a pattern that contains the item makes the prices
	// dual feasible.
	bins := 0.0
	for i, p := range r.price {
		if p > 0 {
			bins += p / maximum[i]
		}
	}
	for _, l := range r.topPatterns {
		if l.pattern >= 0 {
			r.inCore[l.pattern] = true
			r.ids, r.amount = append(r.ids, l.pattern), append(r.amount, 0)
			r.core.add(all.at(l.pattern))
		}
	}
	return int(math.Ceil(bins - 1e-6))
}

// pruneCore reduces the core to about size patterns: those in use and the most valuable others.
func (r *relaxation) pruneCore(size int) {
	if len(r.ids) <= size {
		return
	}
	r.order = r.order[:0]
	for j, amount := range r.amount {
		r.order = append(r.order, vec.Ranked{Key: -amount - r.patternValue(r.core.at(int32(j))), ID: int32(j)})
	}
	var keys [64]float64 // a sample estimates the cutoff well enough
	for k := range keys {
		keys[k] = r.order[r.rand.IntN(len(r.order))].Key
	}
	slices.Sort(keys[:])
	cut := keys[len(keys)*size/len(r.order)]
	r.core.reset()
	n := 0
	for j, q := range r.order {
		if id := r.ids[j]; q.Key <= cut || r.amount[j] > 0 {
			r.ids[n], r.amount[n] = id, r.amount[j]
			r.core.add(r.all.at(id))
			n++
		} else {
			r.inCore[id] = false
		}
	}
	r.ids, r.amount = r.ids[:n], r.amount[:n]
	r.budget.Consume(15 * len(r.order))
}

// runPrimalDual runs rounds iterations of the primal-dual method of Chambolle and Pock over the
// core.
func (r *relaxation) runPrimalDual(rounds int) {
	clear(r.stepSize)
	for _, i := range r.core.items {
		r.stepSize[i]++
	}
	const balance = 3 // the ratio of primal to dual step size
	for i, degree := range r.stepSize {
		if degree > 0 {
			r.stepSize[i] = 1 / (balance * degree)
		}
	}
	stride := balance * float64(r.core.len()) / float64(len(r.core.items))
	for range rounds {
		clear(r.covered)
		for j, old := range r.amount {
			pattern := r.core.at(int32(j))
			amount := old + float64(stride*(r.patternValue(pattern)-1))
			if amount <= 0 {
				if old == 0 {
					continue
				}
				amount = 0
			}
			r.amount[j] = amount
			for _, i := range pattern {
				r.covered[i] += amount + amount - old
			}
		}
		for i, covered := range r.covered {
			r.price[i] = max(0, r.price[i]+float64(r.stepSize[i]*(1-covered)))
		}
	}
	r.budget.Consume(rounds * (len(r.core.items) + 2*r.core.len()))
}

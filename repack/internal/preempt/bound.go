package preempt

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/checked"
)

// A resourceNeed is an amount of one resource that the request needs, with the columns to check it
// against.
type resourceNeed struct {
	resource       int
	value          int64
	capacity, used []int64           // by node
	slot           int               // its position in index.tracked; negative if it is not tracked
	summaries      []resourceSummary // by node, if it is tracked
}

// isRuledOut reports whether the summary of node shows that it cannot improve on the best result.
// The summary distinguishes only zero, one and more victims.
func (n *nodeSearch) isRuledOut(node int) bool {
	count := int64(0)
	for i := range n.needs {
		a := &n.needs[i]
		if a.slot < 0 {
			continue
		}
		f := a.summaries[node]
		if free := a.capacity[node] - a.used[node] + f.terminating; free < a.value {
			count = max(count, 1)
			if free+f.largest < a.value {
				count = 2
			}
		}
	}
	m := &n.index.minVictim[node]
	if count == 0 || m.priority > n.ceiling {
		return count > 0
	}
	h := preemptionCost{maxPriority: m.priority, prioritySum: count * shiftPriority(m.priority), count: count, started: m.started}
	if n.rules.ByCost {
		h.cost = count * m.cost
	}
	return !n.less(&h, &n.best.cost)
}

// computeLowerBound sets h to a lower bound on the cost of any victims on node. It returns false if
// no set of victims up to the priority ceiling is enough. It considers only resource amounts; other
// rules can only require more victims.
func (n *nodeSearch) computeLowerBound(h *preemptionCost, node int) bool {
	x := &n.index.nodes[node]
	priorities := x.priorities()

	// Find the shortest prefix of the candidates, in ascending priority, that frees enough.
	prefix := 0
	for i := range n.needs {
		a := &n.needs[i]
		free := a.capacity[node] - a.used[node]
		if free >= a.value || a.slot < 0 {
			continue
		}
		for freed := x.resourceSums(a.slot)[freedAt:]; free+freed[prefix] < a.value; prefix++ {
			if prefix == len(priorities) || priorities[prefix] > n.ceiling {
				return false
			}
		}
	}
	if prefix == 0 {
		*h = zeroCost
		return true
	}

	// Some victim has at least the priority of the last item of the prefix, or too little would be
	// freed. The other victims have at least the lowest priorities.
	*h = preemptionCost{maxPriority: priorities[prefix-1], prioritySum: shiftPriority(priorities[prefix-1]), started: math.MaxInt64}
	for i := range n.needs {
		if a := &n.needs[i]; a.slot >= 0 && a.capacity[node]-a.used[node] < a.value {
			n.raiseBound(h, x.resourceSums(a.slot), a.capacity[node]-a.used[node], a.value)
		}
	}
	if n.rules.ByCost {
		n.raiseByReprieves(h, node)
	}
	for _, priority := range priorities[:h.count-1] {
		h.prioritySum += shiftPriority(priority)
	}
	if !x.grouped {
		h.started = x.startTimes()[prefix-1]
	}
	if n.rules.ByCost {
		h.cost = max(h.cost, x.costSums()[h.count-1])
	}
	return true
}

// raiseByReprieves raises the count and cost in h for a request that needs most of node. Once every
// preemptible candidate is removed, the node has some slack of each resource beyond the request,
// and only candidates that fit in that slack together can be reprieved.
func (n *nodeSearch) raiseByReprieves(h *preemptionCost, node int) {
	x := &n.index.nodes[node]
	count, _ := slices.BinarySearch(x.priorities(), n.priority)
	for i := range n.needs {
		a, best := &n.needs[i], &n.best.cost
		if best.violations == 0 && cmp.Or(cmp.Compare(h.cost, best.cost), cmp.Compare(h.count, best.count)) > 0 {
			return // the node is ruled out already
		}
		if a.slot < 0 {
			continue
		}
		freed := x.resourceSums(a.slot)[freedAt:][:count+1]
		if slack := a.capacity[node] - a.used[node] + freed[count] - a.value; slack >= 0 && slack < freed[count]-freed[0] {
			h.count = max(h.count, minVictimValue(freed, nil, slack))
			h.cost = max(h.cost, minVictimValue(freed, x.costs(), slack))
		}
	}
}

// minVictimValue returns a lower bound on the total value of the items that are left out of a
// knapsack of size slack. Item k has the size sums[k+1]-sums[k] and the value values[k], or 1 if
// values is nil.
//
// It is a Lagrangian relaxation, which needs no sorting: for any price per unit of size, the bound is
// the sum over the items of the lower of value and size times price, minus slack times price.
func minVictimValue(sums, values []int64, slack int64) int64 {
	valueOf := func(k int) float64 {
		if values == nil {
			return 1
		}
		return float64(values[k])
	}
	count, total, best := len(sums)-1, 0.0, 0.0
	for k := range count {
		total += valueOf(k)
	}
	price, step := 2*total/float64(sums[count]-sums[0]), 2.0
	for round := 0; round < 3 && total > 0; round++ {
		bound, packed := -float64(float64(slack)*price), int64(0)
		for k := range count {
			size, value := sums[k+1]-sums[k], valueOf(k)
			if priced := float64(float64(size) * price); size <= slack && priced < value {
				value, packed = priced, packed+size
			}
			bound += value
		}
		if best = max(best, bound); packed > slack {
			price *= step
		} else {
			price /= step
		}
		step = math.Sqrt(step)
	}
	return int64(math.Ceil(min(best-float64(total*1e-9), 1<<62))) // the margin exceeds the rounding errors
}

// raiseBound raises the count and cost in h to what freeing needed of one resource requires.
func (n *nodeSearch) raiseBound(h *preemptionCost, sums resourceSums, free, needed int64) {
	if free+sums[freedAt] >= needed {
		return
	}
	// The candidates hold enough, so neither of these overflows.
	deficit, slack := needed-(free+sums[freedAt]), free+sums[len(sums)-1]-needed

	// Each victim frees at most the largest amount, and each item that stays holds at least the
	// smallest.
	if productLess(h.count, sums[largestAt], deficit, 1) {
		h.count = (deficit-1)/sums[largestAt] + 1
	}
	if stay := sums[holdersAt] - h.count; stay > 0 && productLess(slack, 1, stay, sums[smallestAt]) {
		h.count = sums[holdersAt] - slack/sums[smallestAt]
	}
	if n.rules.ByCost && productLess(h.cost, sums[bestFreesAt], deficit, sums[bestCostAt]) {
		h.cost, _ = checked.MulDiv(deficit, sums[bestCostAt], sums[bestFreesAt])
	}
}

// domainBound returns a lower bound on the cost of placing the current request members times on
// nodes, or infiniteCost if that is impossible. The members need a minimum number of nodes, and so
// each criterion is at least the total of that many of the lowest node bounds.
func (g *gangSearch) domainBound(nodes []fit.NodeID, eligible bitset.Set, members int) preemptionCost {
	n := &g.node
	g.bounds = g.bounds[:0]
	maxPerNode, grouped := int64(1), false // the most members that one node could hold
	for _, id := range nodes {
		var h preemptionCost
		if node := id.Index(); eligible.Has(node) && n.computeLowerBound(&h, node) {
			g.bounds, grouped = append(g.bounds, h), grouped || g.index.nodes[node].grouped
			maxPerNode = max(maxPerNode, n.maxCopies(node, maxPerNode))
		}
	}
	needed := int((int64(members)-1)/maxPerNode + 1)
	if needed > len(g.bounds) {
		return infiniteCost
	}
	if grouped {
		return zeroCost // one group may be the victim on several nodes
	}
	lowest := func(field func(*preemptionCost) int64) (sum, last int64) {
		g.values = g.values[:0]
		for i := range g.bounds {
			g.values = append(g.values, field(&g.bounds[i]))
		}
		slices.Sort(g.values)
		for _, value := range g.values[:needed] {
			sum, last = checked.Sum(sum, max(0, value)), value
		}
		return sum, last
	}
	h := zeroCost
	_, h.maxPriority = lowest(func(h *preemptionCost) int64 { return h.maxPriority })
	h.prioritySum, _ = lowest(func(h *preemptionCost) int64 { return h.prioritySum })
	if g.rules.ByCost {
		h.cost, _ = lowest(func(h *preemptionCost) int64 { return h.cost })
		h.count, _ = lowest(func(h *preemptionCost) int64 { return h.count })
	}
	return h
}

// maxCopies returns how many copies of the request the capacity of node holds when empty, or any
// value up to floor if that is at most floor.
func (n *nodeSearch) maxCopies(node int, floor int64) int64 {
	for i := range n.needs {
		if a := &n.needs[i]; productLess(a.capacity[node], 1, floor+1, a.value) {
			return floor
		}
	}
	copies := int64(math.MaxInt32)
	for i := range n.needs {
		copies = min(copies, n.needs[i].capacity[node]/n.needs[i].value)
	}
	return copies
}

// productLess reports whether a×b < c×d, for non-negative arguments.
func productLess(a, b, c, d int64) bool {
	high1, low1 := bits.Mul64(uint64(a), uint64(b))
	high2, low2 := bits.Mul64(uint64(c), uint64(d))
	return high1 < high2 || high1 == high2 && low1 < low2
}

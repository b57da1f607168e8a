package preempt

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/internal/checked"
)

// With ByCost, choosing the victims on one node is a minimum knapsack cover problem. A coverBound
// prunes its branch and bound with a relaxation. An undecided item that is larger than the slack of
// any resource is a forced victim. The others must cover the deficit of the tightest resource,
// which takes at least as many as the largest do, and costs at least the fractional optimum.
type coverBound struct {
	isActive bool // false without ByCost, and on a node with groups, whose units may overlap
	tightest int  // an index into nodeSearch.needs

	items             []coverItem
	amounts           []int64 // by item, then by need
	byAmount, byRatio []int32 // indexes into items: the largest first, and the cheapest per unit first
}

// A coverItem is a candidate victim on the current node.
type coverItem struct {
	placement  int32
	amount     int64   // of the tightest resource
	ratio      float64 // cost per unit of amount
	isOptional bool    // in the current branch it is undecided, and not forced
}

// slackOf returns how much of need i the current node has beyond the request, without the excluded placements.
func (n *nodeSearch) slackOf(i int) int64 {
	a := &n.needs[i]
	return a.capacity[n.current] - a.used[n.current] + n.freed[i] - a.value
}

// beginCover prepares the bound for the current node, whose units are all excluded. It returns
// false if the node cannot improve on the best result.
func (n *nodeSearch) beginCover() bool {
	c := &n.cover
	if c.isActive = n.rules.ByCost && len(n.groups) == 0 && len(n.needs) > 0; !c.isActive {
		return true
	}
	minShare := math.Inf(1)
	for i := range n.needs {
		if n.slackOf(i) < 0 {
			return false
		}
		if share := float64(n.slackOf(i)) / (float64(n.freed[i]) + 1); share < minShare {
			c.tightest, minShare = i, share
		}
	}
	c.items, c.amounts, c.byAmount, c.byRatio = c.items[:0], c.amounts[:0], c.byAmount[:0], c.byRatio[:0]
	for k, p := range n.list.placements {
		for i := range n.needs {
			c.amounts = append(c.amounts, n.target.AmountHeld(int(p), n.needs[i].resource))
		}
		item := coverItem{placement: p, amount: c.amounts[k*len(n.needs)+c.tightest], ratio: math.Inf(1)}
		if item.amount > 0 {
			item.ratio = float64(n.index.entries[p].Cost) / float64(item.amount)
		}
		c.items = append(c.items, item)
	}
	if !n.mayImprove(zeroCost) { // the forced victims alone, since the orders are still empty
		return false
	}
	for k := range c.items {
		c.byAmount, c.byRatio = append(c.byAmount, int32(k)), append(c.byRatio, int32(k))
	}
	slices.SortFunc(c.byAmount, func(a, b int32) int { return cmp.Compare(c.items[b].amount, c.items[a].amount) })
	slices.SortFunc(c.byRatio, func(a, b int32) int {
		x, y := &c.items[a], &c.items[b]
		xCost, yCost := n.index.entries[x.placement].Cost, n.index.entries[y.placement].Cost
		switch { // exact, because the bound must not be rounded up
		case x.amount == 0 || y.amount == 0:
			return cmp.Compare(y.amount, x.amount)
		case productLess(xCost, y.amount, yCost, x.amount):
			return -1
		case productLess(yCost, x.amount, xCost, y.amount):
			return 1
		}
		return 0
	})
	return n.mayImprove(zeroCost)
}

// sortUnitsForCover puts first the units that are best to reprieve: those with the highest cost per
// unit of the tightest resource, and then the smallest. The first descent is then the greedy solution.
func (n *nodeSearch) sortUnitsForCover() {
	slices.SortFunc(n.list.units, func(a, b unit) int {
		x, y := &n.cover.items[a.from], &n.cover.items[b.from]
		return cmp.Or(cmp.Compare(y.ratio, x.ratio), cmp.Compare(x.amount, y.amount), cmp.Compare(b.cost.maxPriority, a.cost.maxPriority),
			cmp.Compare(a.cost.started, b.cost.started), cmp.Compare(x.placement, y.placement))
	})
}

// mayImprove reports whether the current branch, whose victims so far cost h, may lead to a result
// that is better than the best.
func (n *nodeSearch) mayImprove(h preemptionCost) bool {
	c, budgetsBefore := &n.cover, len(n.budgetUse)
	deficit, minPriority := -n.slackOf(c.tightest), int64(math.MaxInt64)
	for k := range c.items {
		item := &c.items[k]
		status, e := &n.states[item.placement], &n.index.entries[item.placement]
		if item.isOptional = status.excluded > 0 && status.victimCount == 0; !item.isOptional {
			continue
		}
		for i, amount := range c.amounts[k*len(n.needs):][:len(n.needs)] {
			item.isOptional = item.isOptional && amount <= n.slackOf(i)
		}
		if item.isOptional {
			deficit, minPriority = deficit+item.amount, min(minPriority, e.Priority)
			continue
		}
		h = h.plus(n.itemCost(&e.Item))
		// With several budgets, whether an item violates one depends on the order of the victims.
		if len(e.Budgets) == 1 && n.budgetUse.add(e.Budgets, n.rules.Budgets) {
			h.violations++
		}
	}
	n.budgetUse.truncate(budgetsBefore)

	remaining := deficit
	for _, k := range c.byAmount {
		if item := &c.items[k]; item.isOptional && remaining > 0 {
			remaining -= item.amount
			h = h.plus(preemptionCost{maxPriority: minPriority, prioritySum: shiftPriority(minPriority), count: 1, started: math.MaxInt64})
		}
	}
	remaining = deficit
	for _, k := range c.byRatio {
		if item := &c.items[k]; item.isOptional && remaining > 0 {
			cost := n.index.entries[item.placement].Cost
			if item.amount > remaining {
				cost = checked.Scale(remaining, item.amount, cost)
			}
			h.cost, remaining = checked.Sum(h.cost, cost), remaining-item.amount
		}
	}
	return n.less(&h, &n.best.cost)
}

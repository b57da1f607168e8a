package ejectionchain

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// isEjectable reports whether placement p of the trial cluster may still leave its node. A
// placement that the search added has an index that was unused or ejected.
func (k *Search) isEjectable(p int) bool {
	return p < len(k.snap.Items) && k.permissions.mayLeave(p) && !k.ejected.Has(p)
}

func (k *Search) removalHelps(e incomingItem, item int) bool {
	return e.capacityTarget().RemovalBenefit(k.trialState(), item) > 0
}

// groupPenalty sorts group members, which take other items with them, after all other blockers of
// equal cost. Any large value works.
const groupPenalty = 1024

// listBlockers pushes onto k.choices the items whose removal helps e to fit, keyed by cost per unit
// of benefit.
func (k *Search) listBlockers(e incomingItem, conflicts []int32) {
	st := k.trialState()
	add := func(item int) {
		if !k.isEjectable(item) {
			return
		}
		if share := e.capacityTarget().RemovalBenefit(k.trialState(), item); share > 0 {
			it := &k.snap.Items[item]
			ch := choice{key: float64(it.Cost) / share, tieBreak: -share, id: int32(item)}
			if it.Group != 0 {
				ch.tieBreak /= groupPenalty
			}
			if e.depth > 0 && k.permissions.preempt && !k.permissions.mayPreempt(item) {
				ch.key = math.MaxFloat64 // a victim ends the chain, so those come first
			}
			k.choices = append(k.choices, ch)
		}
	}
	for item := range st.PlacementsOn(e.node) {
		add(item)
	}
	for _, item := range conflicts {
		if !k.ejected.Has(int(item)) && st.NodeOf(int(item)) != e.node {
			add(int(item))
		}
	}
	k.Used += int64(st.PlacementCountOn(e.node)+len(conflicts)) * (listWork + k.snap.ExtraWork(e.shape).Place/listWork)
}

// areEquivalent reports whether ejecting item a has the same effect as ejecting item b.
func (k *Search) areEquivalent(a, b int) bool {
	c, st := k.snap, k.trialState()
	x, y := &c.Items[a], &c.Items[b]
	return st.ShapeOf(a) == st.ShapeOf(b) && st.NodeOf(a) == st.NodeOf(b) && st.GrantOf(a) == st.GrantOf(b) &&
		x.Group == y.Group && x.Workload == y.Workload && x.Unready == y.Unready && x.Cost == y.Cost && x.Priority == y.Priority && x.StopFirst == y.StopFirst &&
		x.PinCause == y.PinCause && x.Preemptible == y.Preemptible && x.NoReturn == y.NoReturn &&
		slices.Equal(c.BudgetsOf(a), c.BudgetsOf(b)) && !st.Usage().IsTracked()
}

// minDisruption returns a lower bound on the disruption of making e fit by ejecting some of
// blockers, or false if ejecting all is not enough. e must not fit already.
func (k *Search) minDisruption(e incomingItem, blockers []choice) (disruption, bool) {
	st := k.trialState()
	lowerBound, minCost, maxCost := disruption{moves: 1}, int64(math.MaxInt64), int64(-1)
	for _, b := range blockers {
		if cost := k.snap.Items[b.id].Cost; !k.ejected.Has(int(b.id)) {
			minCost, maxCost = min(minCost, cost), max(maxCost, cost)
		}
	}
	if maxCost < 0 {
		return disruption{}, false
	}
	for _, need := range e.shape.CheckedAmounts {
		deficit := e.capacityTarget().Deficit(st, need)
		if deficit <= 0 {
			continue
		}
		k.amounts, k.costedAmounts = k.amounts[:0], k.costedAmounts[:0]
		for _, b := range blockers {
			if item := int(b.id); !k.ejected.Has(item) && st.NodeOf(item) == e.node {
				amount := snapshot.MaxAmountFreed(st, item, need.Resource)
				k.amounts = append(k.amounts, amount)
				if amount > 0 && maxCost > minCost {
					k.costedAmounts = append(k.costedAmounts, costedAmount{amount, k.snap.Items[item].Cost})
				}
			}
		}
		k.Used += int64(len(blockers)+2*len(k.costedAmounts)) * listWork
		lowerBound.cost = max(lowerBound.cost, fractionalCoverCost(k.costedAmounts, deficit))
		n, covered := snapshot.MinCountToCover(k.amounts, deficit)
		if !covered {
			return disruption{}, false
		}
		lowerBound.moves = max(lowerBound.moves, n)
	}
	lowerBound.cost = max(lowerBound.cost, minCost*int64(lowerBound.moves))
	return lowerBound, true
}

// A costedAmount is the amount of one resource that an item holds, and the item's move cost.
type costedAmount struct{ amount, cost int64 }

// fractionalCoverCost returns the minimum cost of covering amount if items could be taken
// fractionally.
func fractionalCoverCost(costed []costedAmount, amount int64) (cost int64) {
	slices.SortFunc(costed, func(a, b costedAmount) int {
		return cmp.Compare(float64(a.cost)/float64(a.amount), float64(b.cost)/float64(b.amount))
	})
	for _, l := range costed {
		if l.amount >= amount {
			return cost + checked.Scale(amount, l.amount, l.cost)
		}
		cost, amount = cost+l.cost, amount-l.amount
	}
	return cost
}

// maxCopiesByAmount returns how many copies of s, up to limit, the resources of node would allow
// with every ejectable item removed.
func (k *Search) maxCopiesByAmount(s *state.Shape, node, limit int) int {
	st := k.trialState()
	for _, need := range s.CheckedAmounts {
		available := st.Available(need.Resource, node, s.SkipRules)
		for item := range st.PlacementsOn(node) {
			if available/need.Value >= int64(limit) {
				break
			} else if k.isEjectable(item) {
				available += min(snapshot.MaxAmountFreed(st, item, need.Resource), math.MaxInt64-max(available, 0))
			}
		}
		limit = int(min(int64(limit), max(available, 0)/need.Value))
	}
	return limit
}

// maxCopies is like maxCopiesByAmount, but also applies the device rules and the inter-pod rules of
// the items that cannot leave.
func (k *Search) maxCopies(s *state.Shape, node, limit int, conflicts []int32) int {
	st, base := k.trialState(), len(k.choices)
	binds := st.InterPodIndex().HasActiveRules(s.ID)
	limit = k.maxCopiesByAmount(s, node, limit)
	if limit == 0 || !binds && !s.NeedsGrant {
		return limit
	}
	for item := range st.PlacementsOn(node) {
		if k.isEjectable(item) {
			k.choices = append(k.choices, choice{id: int32(item)})
		}
	}
	for _, item := range conflicts {
		if st.NodeOf(int(item)) != node {
			k.choices = append(k.choices, choice{id: item})
		}
	}
	absent := state.ExcludedPlacements{Len: len(k.choices) - base, At: func(i int) int { return int(k.choices[base+i].id) }}
	// Spread and affinity depend on where the other members go.
	if st.CheckWithout(s, node, rule.Spread|rule.Affinity, absent) != 0 {
		limit = 0
	} else if binds && st.InterPodIndex().IsExclusive(st.MatchIndex(), s.ID, node, s.SkipRules) {
		limit = 1
	}
	k.choices = k.choices[:base]
	return limit
}

// appendConflictingItems appends the ejectable items that may exclude s from nodes other than their
// own.
func (k *Search) appendConflictingItems(dst []int32, s *state.Shape) []int32 {
	st := k.trialState()
	if !st.InterPodIndex().HasActiveRules(s.ID) {
		return dst
	}
	for item := range k.snap.Items {
		if k.isEjectable(item) && st.InterPodIndex().ConflictsWith(st.MatchIndex(), st.ShapeOf(item).ID, st.NodeOf(item), s.ID, state.None) {
			dst = append(dst, int32(item))
		}
	}
	return dst
}

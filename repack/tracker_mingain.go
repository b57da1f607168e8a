package repack

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/repack/internal/snapshot"
)

// excludePoolsBelowMinGain excludes pools that miss their MinGain in plan, and reports whether
// there were any. It excludes all of them at once, so that the number of plans does not grow with
// the number of pools. The exception is a pool whose items can use the nodes that the excluded
// pools now keep: it may reach its MinGain in the next plan.
func (t *Tracker) excludePoolsBelowMinGain(plan *Plan) bool {
	t.computePoolGains(plan)
	t.belowMinGain = t.belowMinGain[:0]
	for _, pool := range t.pools {
		if pool.isKept = false; pool.freedPrice > 0 && pool.gain < pool.minGain {
			t.belowMinGain = append(t.belowMinGain, pool)
		}
	}
	slices.SortStableFunc(t.belowMinGain, func(a, b *trackedPool) int { return cmp.Compare(a.freedPrice, b.freedPrice) })
	anyKept := false
	for _, pool := range slices.Backward(t.belowMinGain) {
		// The first pool that could gain anything gets another plan even if the estimate falls short.
		if !pool.belowMinGain && t.claimGain(pool, !anyKept) {
			pool.isKept, anyKept = true, true
		}
	}
	for _, pool := range t.belowMinGain {
		pool.belowMinGain = !pool.isKept
	}
	return len(t.belowMinGain) > 0
}

// computePoolGains divides the gain of plan among the pools, in proportion to the price of their freed nodes.
func (t *Tracker) computePoolGains(plan *Plan) {
	for _, pool := range t.pools {
		pool.freedPrice, pool.gain = 0, 0
	}
	total := int64(0)
	for _, name := range plan.Freed {
		n := t.lookupNode(name)
		price := t.planner.snap.Nodes[n.id.Index()].Price
		n.pool.freedPrice, n.pool.freedNode, total = n.pool.freedPrice+price, n.id.Index(), total+price
	}
	gain := max(int64(math.Round((plan.Savings-plan.Disruption)*snapshot.Micro)), 0)
	for _, pool := range t.pools {
		if pool.freedPrice > 0 {
			pool.gain = checked.Scale(pool.freedPrice, total, gain)
		}
	}
}

// claimGain looks for other pools of t.belowMinGain, lowest gain first, whose nodes pool could use
// and whose gains together would lift it to its MinGain. If it finds enough, or finds any and
// acceptPartial is set, it excludes them and returns true.
func (t *Tracker) claimGain(pool *trackedPool, acceptPartial bool) bool {
	gain, last := pool.gain, -1
	isDonor := func(other *trackedPool) bool {
		return other != pool && !other.isKept && !other.belowMinGain && t.canMoveOnto(pool, other.freedNode)
	}
	for k, other := range t.belowMinGain {
		if gain < pool.minGain && isDonor(other) {
			gain, last = gain+other.gain, k
		}
	}
	if last < 0 || gain < pool.minGain && !acceptPartial {
		return false
	}
	for _, other := range t.belowMinGain[:last+1] {
		other.belowMinGain = other.belowMinGain || isDonor(other)
	}
	return true
}

// canMoveOnto reports whether the static rules of node admit a movable item of pool. It samples
// one item of each candidate node.
func (t *Tracker) canMoveOnto(pool *trackedPool, node int) bool {
	snap := &t.planner.snap
	for source := range t.nodes {
		if t.nodes[source].pool != pool || !snap.Nodes[source].Freeable() {
			continue
		}
		for item := range snap.State().PlacementsOn(source) {
			if !snap.Items[item].Movable() {
				continue
			}
			if snap.State().Check(snap.State().ShapeOf(item), node, rule.All&^rule.Static) == 0 {
				return true
			}
			break
		}
	}
	return false
}

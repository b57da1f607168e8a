package preempt

import (
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// The limits of the branch and bound on one node. exactBranchSteps is enough to try every subset of
// maxExactUnits units. A node with more units gets boundedBranchSteps, about 0.1 ms.
const (
	maxExactUnits      = 11
	exactBranchSteps   = 1 << (maxExactUnits + 1)
	boundedBranchSteps = 256
)

// A placementState is the search's temporary state for one placement.
type placementState struct {
	excluded    int32 // how many units currently exclude it from its node
	victimCount int32 // how many of the selected victim units contain it
	listed      bool  // it is in the list being built
	removed     bool  // it was preempted for an earlier member of the gang
}

// A nodeSearch finds the node on which one request has the lowest preemption cost.
type nodeSearch struct {
	*Search
	states    []placementState // by placement
	budgetUse budgetUsage

	// The current request, and the cluster or trial copy to place it in.
	target  *state.Cluster
	shape   *state.Shape
	needs   []resourceNeed
	ceiling int64 // no victim of a better result has a higher priority
	best    struct {
		node    int
		cost    preemptionCost
		victims unitList
	}

	// The state of the current node.
	current   int
	list      unitList
	groups    []elasticGroup
	chosen    []int32 // indexes of units
	removable []int32 // the placements that may be excluded, without duplicates
	without   state.ExcludedPlacements
	freed     []int64 // by need: what the excluded placements hold on this node
	steps     int
	cover     coverBound
	devices   gpu.State
}

// An elasticGroup holds how many more members of a group may be preempted individually.
type elasticGroup struct {
	group     int32
	remaining int
}

func (n *nodeSearch) init(s *Search) {
	n.Search = s
	n.without.At = func(i int) int {
		if p := n.removable[i]; n.states[p].excluded > 0 {
			return int(p)
		}
		return state.None
	}
}

// beginRequest starts the search for shape. Call considerNode for each node next.
func (n *nodeSearch) beginRequest(on *state.Cluster, shape *state.Shape) {
	n.target, n.shape, n.needs, n.freed = on, shape, n.needs[:0], n.freed[:0]
	for _, a := range shape.CheckedAmounts {
		col := on.Column(a.Resource)
		next := resourceNeed{a.Resource, a.Value, col.Capacity, col.Used, slices.Index(n.index.tracked, a.Resource), nil}
		if next.slot >= 0 {
			next.summaries = n.index.summaries[next.slot]
		}
		n.needs, n.freed = append(n.needs, next), append(n.freed, 0)
	}
	n.best.node, n.best.cost, n.ceiling = state.None, infiniteCost, n.priority-1
}

// considerNode searches node, which must match the index, unless its bound rules it out.
func (n *nodeSearch) considerNode(node int) {
	var h preemptionCost
	if !n.isRuledOut(node) && n.computeLowerBound(&h, node) && n.less(&h, &n.best.cost) {
		n.searchNode(node)
	}
}

// searchNode searches node for victims with a lower cost than the best result.
func (n *nodeSearch) searchNode(node int) {
	n.listUnits(node)
	n.addExclusion(n.removable[:n.countTerminating()], +1)
	for i := range n.list.units {
		n.addExclusion(n.list.placementsOf(&n.list.units[i]), +1)
	}
	allow := n.rules.Filter.Allow
	if n.beginCover() && n.fitsWithoutExcluded() && (allow == nil || allow(fit.Shape(n.shape.Handle), fit.NodeID(n.target.NodeHandle(node)))) {
		if n.cover.isActive {
			n.sortUnitsForCover()
		} else {
			n.list.sort(n.rules.ByCost)
		}
		n.orderByBudgets()
		n.steps = exactBranchSteps
		if len(n.list.units) > maxExactUnits {
			n.steps = boundedBranchSteps
		}
		n.branchFrom(0, zeroCost)
	}
	n.clearExclusions()
}

// countTerminating returns how many of n.removable are terminating. They come first.
func (n *nodeSearch) countTerminating() int {
	i := 0
	for i < len(n.removable) && n.index.entries[n.removable[i]].terminating {
		i++
	}
	return i
}

// listUnits lists the preemptible units of node, and the placements that may be excluded.
func (n *nodeSearch) listUnits(node int) {
	n.current, n.removable, n.groups = node, n.removable[:0], n.groups[:0]
	n.list.reset()
	for _, p := range n.index.nodes[node].placements {
		switch e := &n.index.entries[p]; {
		case n.states[p].removed:
		case e.terminating:
			n.removable = append(n.removable, p)
		case !n.isPreemptible(p):
		case e.group == state.None || n.takeElasticMember(e):
			n.addSingle(&n.list, p)
		}
	}
	n.removable = n.list.appendPlacements(n.removable, n.states)
	n.without.Len = len(n.removable)
}

// takeElasticMember lists the group of e as a unit, and reports whether e may also be preempted
// individually, with the group keeping its minimum. It is called for the members in ascending
// importance.
func (n *nodeSearch) takeElasticMember(e *entry) bool {
	i := slices.IndexFunc(n.groups, func(g elasticGroup) bool { return g.group == e.group })
	if i < 0 {
		g, running := elasticGroup{group: e.group}, n.addGroup(&n.list, e.group)
		if minMembers := n.rules.GroupMin(e.Group); minMembers > 0 {
			g.remaining = running - minMembers
		}
		i, n.groups = len(n.groups), append(n.groups, g)
	}
	n.groups[i].remaining--
	return n.groups[i].remaining >= 0
}

// addExclusion excludes placements from the fit check (sign +1), or includes them again (sign -1).
// The cluster is not modified.
func (n *nodeSearch) addExclusion(placements []int32, sign int32) {
	for _, p := range placements {
		was := n.states[p].excluded > 0
		n.states[p].excluded += sign
		if was != (n.states[p].excluded > 0) && n.target.NodeOf(int(p)) == n.current {
			for i := range n.needs {
				n.freed[i] += int64(sign) * n.target.AmountHeld(int(p), n.needs[i].resource)
			}
		}
	}
}

// clearExclusions includes all excluded placements again.
func (n *nodeSearch) clearExclusions() {
	for _, p := range n.removable {
		n.states[p].excluded = 0
	}
	clear(n.freed)
}

// fitsWithoutExcluded reports whether the request fits the current node without the excluded
// placements.
func (n *nodeSearch) fitsWithoutExcluded() bool {
	for i := range n.needs {
		if a := &n.needs[i]; a.capacity[n.current]-a.used[n.current]+n.freed[i] < a.value {
			return false
		}
	}
	return n.target.CheckWithout(n.shape, n.current, rule.Static, n.without) == 0
}

// orderByBudgets follows kube-scheduler. It assumes that every unit is preempted, the most
// important first, and marks those that then violate a budget. They are reprieved first.
func (n *nodeSearch) orderByBudgets() {
	before, broken := len(n.budgetUse), false
	for i := range n.list.units {
		u := &n.list.units[i]
		for _, p := range n.list.placementsOf(u) {
			if n.budgetUse.add(n.index.entries[p].Budgets, n.rules.Budgets) {
				u.violations, broken = u.violations+1, true
			}
		}
	}
	n.budgetUse.truncate(before)
	if broken {
		slices.SortStableFunc(n.list.units, func(a, b unit) int { return int(min(b.violations, 1) - min(a.violations, 1)) })
	}
}

// branchFrom decides the units from index i on, which are all excluded; h is the cost so far. A
// unit is reprieved if the request still fits. With ByCost, preempting it anyway is tried too.
func (n *nodeSearch) branchFrom(i int, h preemptionCost) {
	if !n.less(&h, &n.best.cost) {
		return
	}
	if i == len(n.list.units) {
		n.acceptVictims(h)
		return
	}
	if n.cover.isActive && !n.mayImprove(h) {
		return
	}
	u := &n.list.units[i]
	placements := n.list.placementsOf(u)
	n.steps--
	n.addExclusion(placements, -1)
	reprieved := n.fitsWithoutExcluded()
	if reprieved {
		n.branchFrom(i+1, h)
	}
	n.addExclusion(placements, +1)
	if reprieved && (!n.rules.ByCost || n.steps <= 0) {
		return
	}
	before := len(n.budgetUse)
	n.chosen = append(n.chosen, int32(i))
	n.branchFrom(i+1, h.plus(n.markVictims(u)))
	for _, p := range placements {
		n.states[p].victimCount--
	}
	n.chosen = n.chosen[:len(n.chosen)-1]
	n.budgetUse.truncate(before)
}

// markVictims marks the placements of u as victims, and returns the cost that this adds.
func (n *nodeSearch) markVictims(u *unit) preemptionCost {
	h := zeroCost
	for _, p := range n.list.placementsOf(u) {
		n.states[p].victimCount++
		if item := &n.index.entries[p].Item; n.states[p].victimCount == 1 {
			h = h.plus(n.itemCost(item))
			if n.rules.ByCost && n.budgetUse.add(item.Budgets, n.rules.Budgets) {
				h.violations++
			}
		}
	}
	if !n.rules.ByCost {
		h.violations = u.violations
	}
	return h
}

// acceptVictims makes the chosen units, whose cost is h, the best result.
func (n *nodeSearch) acceptVictims(h preemptionCost) {
	if h.count == 0 && n.target.Check(n.shape, n.current, rule.Static) != 0 {
		h.waits = 1
		if !n.less(&h, &n.best.cost) {
			return
		}
	}
	n.best.node, n.best.cost = n.current, h
	n.best.victims.reset()
	for _, i := range n.chosen {
		n.best.victims.add(&n.list, n.list.units[i])
	}
	if h.violations == 0 && (!n.rules.ByCost || h.count == 0) {
		n.ceiling = h.maxPriority
	}
}

// appendAwaited appends the terminating placements that must end, besides victims, before the
// request fits the best node.
func (n *nodeSearch) appendAwaited(dst, victims []int32) []int32 {
	n.listUnits(n.best.node)
	terminating := n.removable[:n.countTerminating()]
	n.addExclusion(victims, +1)
	n.addExclusion(terminating, +1)
	for i, p := range terminating {
		n.addExclusion(terminating[i:i+1], -1)
		if !n.fitsWithoutExcluded() {
			n.addExclusion(terminating[i:i+1], +1)
			dst = append(dst, p)
		}
	}
	n.clearExclusions()
	return dst
}

// chooseDevices returns the request's devices on the best node, once the placements in gone are
// removed.
func (n *nodeSearch) chooseDevices(devices *gpu.State, gone ...[]int32) gpu.Grant {
	n.devices = *devices
	for _, placements := range gone {
		for _, p := range placements {
			if n.target.NodeOf(int(p)) == n.best.node {
				n.devices.Release(n.target.GrantOf(int(p)))
			}
		}
	}
	return n.devices.Force(&n.shape.GPU)
}

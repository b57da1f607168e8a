package plancheck

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/model"
	"github.com/snug/snug/repack"
)

// maxCopies is the count at which Greedy stops counting the holes of a node.
const maxCopies = 30

// A Greedy is the baseline method that every goal of the planner must match. It clears one node at
// a time, the one with the fewest items first. It moves one item in each wave, to the first
// feasible node in descending order of item count, and moves no item twice. A move is allowed if
// the whole plan so far passes [Check].
type Greedy struct {
	Cluster *fit.Cluster
	Options repack.PlanOptions

	// Accept, if not nil, must also pass each plan that frees a node.
	Accept func(*repack.Plan) error
}

// Consolidate returns a plan that frees each candidate whose price is above the cost of
// its moves. The price of a node is its Host.Price, or 1 under FewestNodes.
func (g Greedy) Consolidate() repack.Plan {
	var plan repack.Plan
	for _, id := range g.sortNodesByItemCount() {
		if g.Options.Candidates != nil && !g.Options.Candidates.Has(id) {
			continue
		}
		price := 1.0
		if g.Options.Objective != repack.FewestNodes {
			price = g.Options.Host(id).Price
		}
		if next, ok := g.freeNode(plan, id); ok && price > next.Disruption-plan.Disruption {
			next.Savings += price
			plan = next
		}
	}
	return plan
}

// Drain returns a plan that frees as many of nodes as it can.
func (g Greedy) Drain(nodes ...fit.NodeID) repack.Plan {
	plan := repack.Plan{SpendsHeadroom: true}
	for _, id := range nodes {
		plan = g.addCordon(plan, id)
	}
	for _, id := range nodes {
		if next, ok := g.freeNode(plan, id); ok {
			plan = next
		}
	}
	return plan
}

// MakeRoom returns the cheapest plan that clears one node for a shape. It has no moves if
// there is none, or if the shape fits already.
func (g Greedy) MakeRoom(s fit.Shape) (best repack.Plan) {
	found := false
	for _, id := range g.sortNodesByItemCount() {
		plan, ok := g.clearNode(g.addCordon(repack.Plan{}, id), id, func(c *model.Cluster) bool { return g.countHolesOn(c, s, id) > 0 }, nil)
		if ok && (!found || cmp.Or(cmp.Compare(plan.Disruption, best.Disruption), len(plan.Moves)-len(best.Moves)) < 0) {
			best, found = plan, true
		}
	}
	return best
}

// Defragment returns a plan that creates every hole for s that takes one move, then two, and so on.
// No move destroys a hole. The plan is empty if a node has too many holes to count.
func (g Greedy) Defragment(s fit.Shape) repack.Plan {
	var plan repack.Plan
	now := model.FromCluster(g.Cluster)
	if slices.ContainsFunc(g.sortNodesByItemCount(), func(id fit.NodeID) bool { return g.countHolesOn(now, s, id) == maxCopies }) {
		return plan
	}
	before := g.countHoles(now, s)
	for _, maximum := range []int{1, 2, 3, math.MaxInt} {
		for _, id := range g.sortNodesByItemCount() {
			for {
				had, total := g.countHolesOn(now, s, id), g.countHoles(now, s)
				next, ok := g.clearNode(g.addCordon(plan, id), id,
					func(c *model.Cluster) bool { return g.countHolesOn(c, s, id) > had },
					func(c *model.Cluster) bool { return g.countHoles(c, s) >= total })
				if !ok || len(next.Moves)-len(plan.Moves) > maximum || len(next.Moves) == len(plan.Moves) {
					break
				}
				plan = next
				now, _ = g.replayPlan(&plan)
			}
		}
	}
	plan.Holes = float64(g.countHoles(now, s) - before)
	return plan
}

func (g Greedy) countHolesOn(c *model.Cluster, s fit.Shape, id fit.NodeID) int {
	r := replay{source: g.Cluster, opts: g.Options}
	name := g.Cluster.NodeName(id)
	if !r.passesFilter(s, name) || g.Options.Unwanted != nil && g.Options.Unwanted.Has(id) {
		return 0
	}
	request, _ := g.Cluster.Request(s)
	return c.CountCopies(&request, c.Node(name), maxCopies)
}

func (g Greedy) countHoles(c *model.Cluster, s fit.Shape) (sum int) {
	for id := range g.Cluster.Nodes() {
		sum += g.countHolesOn(c, s, id)
	}
	return sum
}

// sortNodesByItemCount returns the nodes, those with the fewest items first.
func (g Greedy) sortNodesByItemCount() []fit.NodeID {
	return slices.SortedStableFunc(g.Cluster.Nodes(), func(a, b fit.NodeID) int { return len(g.itemsOn(a)) - len(g.itemsOn(b)) })
}

// itemsOn returns the items of a node, except daemons.
func (g Greedy) itemsOn(id fit.NodeID) []fit.Placement {
	return slices.DeleteFunc(slices.Collect(g.Cluster.Placements(id)), func(p fit.Placement) bool { return g.Options.Item(p).Daemon })
}

func (g Greedy) addCordon(plan repack.Plan, id fit.NodeID) repack.Plan {
	if c := (repack.Cordon{Node: g.Cluster.NodeName(id), Wave: 1}); !slices.Contains(plan.Cordons, c) {
		plan.Cordons = append(slices.Clone(plan.Cordons), c)
	}
	return plan
}

// replayPlan is like Check, but skips the totals.
func (g Greedy) replayPlan(plan *repack.Plan) (*model.Cluster, error) {
	return checkPlan(g.Cluster, g.Options, plan, false)
}

func (g Greedy) freeNode(plan repack.Plan, id fit.NodeID) (repack.Plan, bool) {
	plan, ok := g.clearNode(g.addCordon(plan, id), id, func(c *model.Cluster) bool {
		return !slices.ContainsFunc(g.itemsOn(id), func(p fit.Placement) bool { still, _ := c.Find(p); return still != nil })
	}, nil)
	plan.Freed = append(slices.Clone(plan.Freed), g.Cluster.NodeName(id))
	if _, err := g.replayPlan(&plan); !ok || err != nil {
		return plan, false
	}
	return plan, g.Accept == nil || g.Accept(&plan) == nil
}

// clearNode moves items off a node until isDone holds, and reports whether it does. invariant, if not
// nil, must hold after each move.
func (g Greedy) clearNode(plan repack.Plan, id fit.NodeID, isDone, invariant func(*model.Cluster) bool) (repack.Plan, bool) {
	now, err := g.replayPlan(&plan)
	if err != nil {
		return plan, false
	}
	for _, p := range g.itemsOn(id) {
		if isDone(now) {
			break
		}
		info, _ := g.Cluster.Placement(p)
		it := g.Options.Item(p)
		for _, to := range slices.Backward(g.sortNodesByItemCount()) {
			name := g.Cluster.NodeName(to)
			if it.Ending && !plan.SpendsHeadroom || slices.Contains(plan.Cordons, repack.Cordon{Node: name, Wave: 1}) {
				continue
			}
			next := plan
			next.Disruption += it.Cost
			next.Moves = append(slices.Clone(plan.Moves), repack.Move{Wave: len(plan.Moves) + 1, ID: info.ID, Placement: p,
				From: g.Cluster.NodeName(id), To: name, StopFirst: it.StopFirst,
				Handover: (&replay{source: g.Cluster, opts: g.Options}).needsHandover(p)})
			if after, err := g.replayPlan(&next); err == nil && (invariant == nil || invariant(after)) {
				plan, now = next, after
				break
			}
		}
	}
	return plan, isDone(now)
}

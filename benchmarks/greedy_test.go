package benchmarks

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
)

// A greedyPlanner is the baseline for the planner. It drains one node at a time. Each item, largest
// first, goes to the feasible node with the highest score, by default the most allocated, and no
// item moves twice. It works on a copy of the cluster, with snug's filter.
type greedyPlanner struct {
	cluster   fit.Cluster
	nodes     []fit.NodeID
	isDaemon  func(fit.Placement) bool
	maxMoves  int
	scoreNode func(fit.NodeID) float64 // a node is a destination only if its score is above 0

	plan     repack.Plan // one move in each wave
	arrived  map[fit.Placement]bool
	feasible fit.NodeSet
}

func newGreedyPlanner(c *fit.Cluster, o repack.PlanOptions) *greedyPlanner {
	g := &greedyPlanner{nodes: slices.Collect(c.Nodes()), maxMoves: cmp.Or(o.MaxMoves, math.MaxInt), arrived: map[fit.Placement]bool{}}
	g.isDaemon = func(p fit.Placement) bool { return o.Item != nil && !g.arrived[p] && o.Item(p).Daemon }
	g.scoreNode = g.sumAllocatedFractions
	c.CopyTo(&g.cluster)
	return g
}

func (g *greedyPlanner) itemsOn(n fit.NodeID) []fit.Placement {
	return slices.DeleteFunc(slices.Collect(g.cluster.Placements(n)), g.isDaemon)
}

// sumAllocatedFractions returns the sum of the allocated fractions of n's CPU and memory.
func (g *greedyPlanner) sumAllocatedFractions(n fit.NodeID) (sum float64) {
	for _, resource := range []string{"cpu", "memory"} {
		b := g.cluster.Balance(n, resource)
		sum += float64(b.Requested) / float64(b.Capacity)
	}
	return sum
}

func (g *greedyPlanner) itemSize(p fit.Placement) int64 {
	info, _ := g.cluster.Placement(p)
	r, _ := g.cluster.Request(info.Shape)
	return 4*r.Resources["cpu"] + r.Resources["memory"]
}

// moveItemsUntil moves at most maxMoves items off n until done returns true, or else changes
// nothing. If hole is set, no move may reduce the number of its copies that fit on the destination.
func (g *greedyPlanner) moveItemsUntil(n fit.NodeID, maxMoves int, hole fit.Shape, done func() bool) bool {
	c, before := &g.cluster, len(g.plan.Moves)
	checkpoint, items := c.Checkpoint(), g.itemsOn(n)
	slices.SortStableFunc(items, func(a, b fit.Placement) int { return cmp.Compare(g.itemSize(b), g.itemSize(a)) })
	for _, p := range items {
		if done() || len(g.plan.Moves) == g.maxMoves || len(g.plan.Moves)-before == maxMoves {
			break
		}
		if !g.arrived[p] && !g.moveItem(p, n, hole) && hole == (fit.Shape{}) {
			break
		}
	}
	if !done() {
		_ = c.Rollback(checkpoint)
		g.plan.Moves = g.plan.Moves[:before]
		return false
	}
	_ = c.Commit(checkpoint)
	return true
}

func (g *greedyPlanner) moveItem(p fit.Placement, from fit.NodeID, hole fit.Shape) bool {
	c := &g.cluster
	info, _ := c.Placement(p)
	c.Feasible(&g.feasible, info.Shape)
	var best fit.NodeID
	bestScore := 0.0
	for to := range g.feasible.All() {
		if nodeScore := g.scoreNode(to); to != from && nodeScore > bestScore && c.FitsWithout(info.Shape, to, []fit.Placement{p}) && !g.reducesHoles(info.Shape, to, hole) {
			best, bestScore = to, nodeScore
		}
	}
	moved, err := c.Place("", info.Shape, fit.Pick{Node: best})
	if err != nil || c.Release(p) != nil {
		return false
	}
	g.arrived[moved] = true
	g.plan.Moves = append(g.plan.Moves, repack.Move{Wave: len(g.plan.Moves) + 1, ID: info.ID, Placement: p, From: c.NodeName(from), To: c.NodeName(best)})
	return true
}

func (g *greedyPlanner) reducesHoles(s fit.Shape, n fit.NodeID, hole fit.Shape) bool {
	if hole == (fit.Shape{}) {
		return false
	}
	c := &g.cluster
	before, checkpoint := c.Copies(hole, n), c.Checkpoint()
	defer func() { _ = c.Rollback(checkpoint) }()
	_, err := c.Place("", s, fit.Pick{Node: n})
	return err != nil || c.Copies(hole, n) < before
}

// drainNodes frees the nodes in ascending order of key. If toLast is set, the nodes that come last
// are the preferred destinations. It returns the plan as it was after each freed node.
func (g *greedyPlanner) drainNodes(key func(fit.NodeID) float64, toLast bool) (plans []repack.Plan) {
	slices.SortStableFunc(g.nodes, func(a, b fit.NodeID) int { return cmp.Compare(key(a), key(b)) })
	if toLast {
		turn := make([]float64, len(g.nodes))
		for k, n := range g.nodes {
			turn[n.Index()] = float64(k + 1)
		}
		g.scoreNode = func(n fit.NodeID) float64 { return turn[n.Index()] }
	}
	for _, n := range g.nodes {
		if name := g.cluster.NodeName(n); g.moveItemsUntil(n, math.MaxInt, fit.Shape{}, func() bool { return len(g.itemsOn(n)) == 0 }) {
			_ = g.cluster.SetCordoned(n, true)
			g.plan.Freed, g.plan.Cordons = append(g.plan.Freed, name), append(g.plan.Cordons, repack.Cordon{Node: name, Wave: 1})
			plans = append(plans, g.plan)
		}
	}
	return plans
}

// greedyFreed returns the maximum number of nodes that any of four drains frees in a plan that
// verify accepts. A rejected plan is truncated until it is accepted.
func greedyFreed(c *fit.Cluster, o repack.PlanOptions, verify func(*repack.Plan) error) (maxFreed int) {
	for variant := range 4 {
		byItems, toLast := variant&1 != 0, variant&2 != 0
		g := newGreedyPlanner(c, o)
		plans := g.drainNodes(func(n fit.NodeID) float64 {
			if byItems {
				return float64(len(g.itemsOn(n)))
			}
			return float64(g.cluster.Balance(n, "cpu").Capacity) * (1 + g.sumAllocatedFractions(n))
		}, toLast)
		for len(plans) > maxFreed && verify(&plans[len(plans)-1]) != nil {
			plans = plans[:len(plans)-1]
		}
		maxFreed = max(maxFreed, len(plans))
	}
	return maxFreed
}

// greedyHoles returns the holes gained by making all that take one move, then two, and so on.
func greedyHoles(c *fit.Cluster, o repack.PlanOptions, hole fit.Shape) (gained int) {
	const maxMovesPerHole = 24 // moves for one hole
	g := newGreedyPlanner(c, o)
	for maxMoves := 1; maxMoves <= maxMovesPerHole; maxMoves++ {
		for _, n := range g.nodes {
			for had := g.cluster.Copies(hole, n); g.moveItemsUntil(n, maxMoves, hole, func() bool { return g.cluster.Copies(hole, n) > had }); {
				had = g.cluster.Copies(hole, n)
			}
		}
	}
	for _, n := range g.nodes {
		gained += g.cluster.Copies(hole, n) - c.Copies(hole, n)
	}
	return gained
}

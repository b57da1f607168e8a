package consolidate

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/repack/internal/builder"
	"github.com/snug/snug/repack/internal/snapshot"
)

const (
	// greedyRounds is the maximum number of greedy drains. The first requiredRounds run regardless
	// of the work budget, which guarantees that no plan is worse than they are.
	greedyRounds   = 8
	requiredRounds = 2

	// maxSweeps is how many times a drain iterates over the nodes. A node that spread or affinity
	// blocked may be drained once others have been; a third sweep rarely frees more.
	maxSweeps = 3

	// wideWindow is how many feasible nodes are compared for each item. On generated clusters 8
	// frees about 2% more nodes than first fit, and 32 no more than 8.
	wideWindow = 8
)

// A greedyStrategy holds the parameters of one greedy drain.
type greedyStrategy struct {
	key             orderKey
	window          int
	allDestinations bool // every node is a destination from the start, in reverse drain order
}

// An orderKey selects the order in which nodes are drained: by descending gain per unit of the
// quantity that it names.
type orderKey uint8

const (
	byCapacity        orderKey = iota // the node's capacity, with each resource weighted by its scarcity
	byLoad                            // the total size of the items to move
	byMoves                           // the number of items to move
	byCapacityAndLoad                 // the sum of capacity and load
)

// strategyForRound returns the strategy of a round. Round 1 is the classic first-fit drain.
func (p *Planner) strategyForRound(round int) greedyStrategy {
	all := [greedyRounds]greedyStrategy{
		{byCapacity, wideWindow, false}, {byCapacityAndLoad, 1, true},
		{byLoad, wideWindow, false}, {byMoves, wideWindow, false},
		{byLoad, 1, true}, {byMoves, 1, true},
		{byCapacityAndLoad, wideWindow, false}, {byCapacity, 1, false},
	}
	s := all[round]
	if p.isMoveLimited() && round < requiredRounds {
		s.key = byMoves
	}
	return s
}

// isMoveLimited reports whether MaxMoves is likely to limit the plan before capacity does.
func (p *Planner) isMoveLimited() bool {
	maxMoves := p.snap.Options.MaxMoves
	return maxMoves > 0 && 4*maxMoves < len(p.snap.Items)
}

// greedyState holds the reusable buffers of a greedy drain.
type greedyState struct {
	ranked      []rankedNode
	order       []int32              // the nodes to drain
	checkpoints []builder.Checkpoint // see assemblePatterns
}

type rankedNode struct {
	node            int32
	key, tieBreak   float64
	budgetConsumers int // its items that consume a disruption budget permanently
}

// rankCandidates sets p.greedy.order to the nodes that may be freed, best first according to key.
// Except under byCapacityAndLoad, nodes that would consume a disruption budget permanently come
// last.
func (p *Planner) rankCandidates(key orderKey) {
	g, snap, source := &p.greedy, p.snap, p.snap.State()
	g.ranked = g.ranked[:0]
	for node := range source.LiveNodes().All() {
		if !snap.Nodes[node].Freeable() {
			continue
		}
		gain, load, budgetConsumers := p.nodeValue(node), 0.0, 0
		for item := range source.PlacementsOn(node) {
			if !snap.Items[item].Daemon {
				gain, load = gain-p.moveCost(int32(item)), load+snap.ShapeSize(source.ShapeOf(item))
				if snap.ConsumesBudgetPermanently(item) && key != byCapacityAndLoad {
					budgetConsumers++
				}
			}
		}
		per := [...]float64{byCapacity: p.localSearch.capacities[node], byLoad: load, byMoves: float64(snap.Nodes[node].ItemCount), byCapacityAndLoad: snap.NodeSize(node) + load}
		if gain > 0 {
			g.ranked = append(g.ranked, rankedNode{int32(node), per[key] / float64(gain), load, budgetConsumers})
		}
	}
	slices.SortFunc(g.ranked, func(a, b rankedNode) int {
		return cmp.Or(cmp.Compare(a.budgetConsumers, b.budgetConsumers), cmp.Compare(a.key, b.key), cmp.Compare(a.tieBreak, b.tieBreak), cmp.Compare(a.node, b.node))
	})
	g.order = g.order[:0]
	for _, r := range g.ranked {
		g.order = append(g.order, r.node)
	}
	p.budget.Used += builder.RestartWork(p.snap)
}

// dependsOnCordons reports whether moves depend on the set of cordoned nodes, which must then be
// known before the first move.
func (p *Planner) dependsOnCordons() bool {
	return !p.isDrain && (!p.sequencer.ChoosesDestinations() || p.snap.HonorsTaints)
}

// drainGreedily builds and offers the plan of one round.
func (p *Planner) drainGreedily(round int) {
	if p.budget.CheckContext() {
		return
	}
	s := p.strategyForRound(round)
	p.rankCandidates(s.key)
	if p.dependsOnCordons() {
		p.searchCordons(s, round)
		return
	}
	p.beginBuilder(nil)
	p.setDestinations(s, p.greedy.order)
	p.drainInOrder(p.greedy.order)
}

// setDestinations makes the nodes in order the builder's reserve, and all other nodes its
// destinations.
func (p *Planner) setDestinations(s greedyStrategy, order []int32) {
	b := &p.builder
	b.SetWindow(s.window)
	b.AddDestinationsExcept(order)
	if s.allDestinations {
		for _, node := range slices.Backward(order) {
			b.AddDestination(int(node))
		}
	}
}

// drainInOrder drains each node in order that the builder can empty, and offers the plan.
func (p *Planner) drainInOrder(order []int32) {
	if p.requiresFailover() {
		p.drainWithFailover(order)
		return
	}
	p.sweepNodes(order)
	p.offerBuilderPlan()
}

// sweepNodes tries to drain each node in order, in up to maxSweeps passes.
func (p *Planner) sweepNodes(order []int32) {
	b := &p.builder
	for sweep, freed := 0, -1; sweep < maxSweeps && len(b.Plan.Freed) != freed; sweep++ {
		freed = len(b.Plan.Freed)
		for _, node := range order {
			if b.MayFree(int(node)) && !p.budget.CheckContext() {
				p.drainNode(int(node))
			}
		}
	}
}

// drainNode drains node and returns true, or else makes it a destination.
func (p *Planner) drainNode(node int) bool {
	b := &p.builder
	before := b.Checkpoint()
	value := p.nodeValue(node)
	if p.isDrain {
		value = math.MaxInt64 // move costs do not matter to Drain
	}
	if !b.DrainNode(node, value) {
		b.Rollback(before)
		b.AddDestination(node)
		p.reasons[node] = b.Failure
		return false
	}
	if p.requiresFailover() {
		p.repair.drains = append(p.repair.drains, drainRecord{node: int32(node), before: before, moveCount: len(b.StepsSince(before))})
	} else {
		b.Commit(before)
	}
	return true
}

// drainWithHints greedily drains the nodes that a frees, and then any others. It uses a's
// destinations wherever they are valid at the time of the move.
func (p *Planner) drainWithHints(a *snapshot.Assignment) {
	for again := len(a.Freed) > 0; again && !p.budget.CheckContext(); {
		b, g := &p.builder, &p.greedy
		s := p.strategyForRound(0)
		p.rankCandidates(s.key)
		p.beginBuilder(a.Added)
		hinted := &p.hintedNodes
		hinted.Reset(bitset.Words(len(p.snap.Nodes)))
		for _, node := range a.Freed {
			hinted.Add(int(node))
		}
		g.order = g.order[:0]
		for _, isHinted := range [...]bool{true, false} {
			for _, r := range g.ranked {
				if hinted.Has(int(r.node)) == isHinted {
					g.order = append(g.order, r.node)
				}
			}
		}
		n := min(len(a.Freed), len(g.order))
		if p.dependsOnCordons() {
			g.order = g.order[:n]
			p.cordonAll(g.order)
		}
		p.setDestinations(s, g.order[:n])
		b.SetDestinationHints(a)
		p.drainInOrder(g.order)
		// An added node that receives nothing still costs its price and counts as a spread domain.
		a.CopyFrom(&b.Plan)
		again = p.dropUnusedNodes(a) && len(a.Freed) > 0
	}
}

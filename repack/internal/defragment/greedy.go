package defragment

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/builder"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/workbudget"
)

const (
	// priceGrowth is the minimum factor by which the accepted price of a hole, in moves, rises
	// between passes. With one shape, each move count up to 10 gets its own pass.
	priceGrowth = 1.1

	// maxSweeps is how many times the nodes are iterated over. Creating one hole may free capacity
	// for another. Longer chains are left to the search.
	maxSweeps = 3

	// cordonRounds is how many times a plan is replayed with its cordons set from the start, each
	// time without the nodes that gained no hole.
	cordonRounds = 3

	// With several shapes, most candidates of a large cluster fail, each after a scan of all nodes.
	// A sweep therefore ends once it has used 1/sweepBudgetDivisor of the work budget, plus
	// successCredit times the work of the attempts that created a hole.
	sweepBudgetDivisor = 16
	successCredit      = 4
)

// A greedyStrategy selects the item and node orders of the greedy method.
type greedyStrategy uint8

const (
	// smallestFirst moves the smallest item among those that help the most, and fills first the
	// nodes that are furthest from another hole.
	smallestFirst greedyStrategy = iota

	// largestFirst moves the largest item first, to the fullest node.
	largestFirst

	// shuffled is smallestFirst with the nodes in random order.
	shuffled
)

// greedy creates holes one at a time on a builder.
type greedy struct {
	holeCounter
	sequencer  *ordering.Sequencer
	builder    builder.Builder
	strategy   greedyStrategy
	rand       workbudget.Random
	lossPolicy holeLossPolicy

	// ignoreHoleLoss evicts an item even if it destroys holes on the node that the scheduler
	// chooses. On small random clusters that wins about as often as keeping such items, so an
	// evict-only plan tries both.
	ignoreHoleLoss bool

	nodeValues    []float64 // by node: its weighted holes after the plan so far
	initialPrices []float64 // by target shape, then by node: minPrice while the node is unchanged, or 0 if unknown
	candidates    []candidate
	created       []candidate // the holes created, in order
	ranked        []rankedNode
	seen          bitset.Set
}

// A candidate is a node on which another hole for one of the shapes could be created.
type candidate struct {
	node, shape int32
	lossPolicy  holeLossPolicy
	gained      bool    // creating it increased the hole count
	price       float64 // moves per hole: a lower bound, or the result of the last attempt
}

// A holeLossPolicy says how many holes a move may destroy at its destination.
type holeLossPolicy uint8

const (
	loseNoHoles    holeLossPolicy = iota
	loseFewerHoles                // fewer than it could create at its source
	loseAnyHoles
	breakEven // as loseAnyHoles, and a hole may be created for no net gain, to enable a later one
)

type rankedNode struct {
	node             int32
	potential, slack float64
}

// dependsOnCordons reports whether moves depend on the set of cordoned nodes.
func (g *greedy) dependsOnCordons() bool {
	return !g.sequencer.ChoosesDestinations() || g.snap.HonorsTaints
}

// beginPlan starts an empty plan with strategy s.
func (g *greedy) beginPlan(s greedyStrategy) {
	g.builder.Begin(g.sequencer, g.budget, nil)
	g.st, g.strategy, g.created = g.sequencer.State(), s, g.created[:0]
	g.listCandidates()
	g.ranked = containers.Zeroed(g.ranked, len(g.snap.Nodes))
	for node := range g.ranked {
		g.ranked[node].node = int32(node)
		if g.st.LiveNodes().Has(node) {
			g.ranked[node].slack = g.snap.Slack(g.st, g.shapes[0].shape, node)
		}
	}
	for node := 0; node < len(g.ranked) && s == shuffled; node++ {
		g.ranked[node].potential = g.rand.Float64()
	}
	for _, c := range g.candidates {
		if r := &g.ranked[c.node]; s == smallestFirst {
			r.potential = max(r.potential, 1/c.price)
		}
	}
	slices.SortFunc(g.ranked, func(a, b rankedNode) int {
		return cmp.Or(cmp.Compare(a.potential, b.potential), cmp.Compare(a.slack, b.slack), cmp.Compare(a.node, b.node))
	})
	g.listDestinations()
	g.recountHoles()
}

// restartPlan starts an empty plan with the same strategy as the last.
func (g *greedy) restartPlan() {
	g.builder.Begin(g.sequencer, g.budget, nil)
	g.listDestinations()
}

func (g *greedy) listDestinations() {
	for _, r := range g.ranked {
		if g.st.LiveNodes().Has(int(r.node)) {
			g.builder.AddDestination(int(r.node))
		}
	}
}

// recountHoles recomputes g.nodeValues, after moves that the greedy method did not make.
func (g *greedy) recountHoles() {
	g.nodeValues = containers.Zeroed(g.nodeValues, len(g.snap.Nodes))
	for node := range g.st.LiveNodes().All() {
		if !g.budget.PollContext() {
			g.nodeValues[node] = g.nodeValue(node)
		}
	}
}

func (g *greedy) shouldStop() bool { return g.builder.RemainingMoves() == 0 || g.budget.PollContext() }

// minPrice returns a lower bound on the price of the next hole of c.
func (g *greedy) minPrice(c candidate) float64 {
	w := g.shapes[c.shape]
	moves, ok := g.builder.MinMoves(g.nextHoleTarget(w.shape, int(c.node)))
	if !ok {
		return math.Inf(1)
	}
	return float64(moves) / w.weight
}

// listCandidates sets g.candidates, grouped by shape.
func (g *greedy) listCandidates() {
	nodeCount, targets := len(g.snap.Nodes), g.targetShapes()
	containers.Extend(&g.initialPrices, nodeCount*len(targets), 0)
	g.candidates = g.candidates[:0]
	for i, w := range targets {
		for node := range w.eligible.All() {
			if g.budget.PollContext() {
				return
			}
			c, cached := candidate{node: int32(node), shape: int32(i)}, &g.initialPrices[i*nodeCount+node]
			isUnchanged := g.builder.IncomingCount(node) == 0 && g.builder.RemainingItemCount(node) == g.snap.Nodes[node].ItemCount
			if c.price = *cached; c.price == 0 || !isUnchanged {
				c.price = g.minPrice(c)
			}
			if isUnchanged {
				*cached = c.price
			}
			if !math.IsInf(c.price, 1) {
				g.candidates = append(g.candidates, c)
			}
		}
	}
}

// createHoles creates as many holes as it can. At first no move may destroy a hole of the target
// shape. In the last sweeps a move may, for a larger gain.
func (g *greedy) createHoles() {
	for k := 0; k < maxSweeps && !g.shouldStop() && g.sweepCandidates(loseNoHoles); k++ {
	}
	for _, c := range [...]holeLossPolicy{loseFewerHoles, loseAnyHoles} {
		if !g.shouldStop() && !g.ignoreHoleLoss {
			g.sweepCandidates(c)
		}
	}
	// A scheduler that spreads sends items to the holes, until their nodes are cordoned.
	if !g.sequencer.ChoosesDestinations() && g.strategy != smallestFirst && !g.shouldStop() && g.sweepCandidates(breakEven) {
		g.sweepCandidates(loseAnyHoles)
		for len(g.created) > 0 && !g.created[len(g.created)-1].gained {
			g.created = g.created[:len(g.created)-1]
		}
	}
	if g.dependsOnCordons() {
		g.replayUnderCordons()
	}
}

// sweepCandidates tries the candidates at increasing prices, and reports whether it created a hole.
func (g *greedy) sweepCandidates(policy holeLossPolicy) bool {
	g.listCandidates()
	for k := len(g.candidates) - 1; k > 0 && g.strategy == shuffled; k-- {
		if other := g.rand.IntN(k + 1); g.candidates[k].shape == g.candidates[other].shape {
			g.candidates[k], g.candidates[other] = g.candidates[other], g.candidates[k]
		}
	}
	before := len(g.created)
	deadline := int64(math.MaxInt64)
	if len(g.shapes) > 1 {
		deadline = g.budget.Used + max(g.budget.Limit, defaultWork)/sweepBudgetDivisor
	}
	shouldStop := func() bool { return g.shouldStop() || g.budget.Used > deadline }
	for price := 0.0; len(g.candidates) > 0 && !shouldStop(); {
		cheapest := slices.MinFunc(g.candidates, func(a, b candidate) int { return cmp.Compare(a.price, b.price) })
		price, g.target = max(cheapest.price, price*priceGrowth), nil
		for k := range g.candidates {
			for c := &g.candidates[k]; c.price <= price && !shouldStop(); {
				created, used := len(g.created), g.budget.Used
				c.lossPolicy = policy
				c.price = g.tryCandidate(*c, price)
				if len(g.created) > created {
					deadline = checked.Sum(deadline, successCredit*(g.budget.Used-used))
				}
			}
		}
		g.budget.Consume(scanWork * len(g.candidates))
		g.candidates = slices.DeleteFunc(g.candidates, func(c candidate) bool { return math.IsInf(c.price, 1) })
	}
	return len(g.created) > before
}

// setTarget sets the builder's destination filter for candidate c.
func (g *greedy) setTarget(c candidate) {
	if s := g.shapes[c.shape].shape; g.target != s || g.lossPolicy != c.lossPolicy {
		g.target, g.targetIndex, g.lossPolicy = s, int(c.shape), c.lossPolicy
		g.builder.SetDestinationFilter(g)
	}
}

// Rejects implements builder.DestinationFilter.
func (g *greedy) Rejects(s *state.Shape, node int) bool {
	if g.ignoreHoleLoss {
		return false
	}
	switch g.lossPolicy {
	case loseNoHoles:
		return g.countLostHoles(s, node) > 0
	case loseFewerHoles:
		limit := int64(1)
		for _, need := range g.target.CheckedAmounts {
			limit = max(limit, (s.Amount(need.Resource).Value-1)/need.Value+1)
		}
		return g.countLostHoles(s, node) >= limit
	}
	return false
}

// tryCandidate creates the hole of c if that costs at most price. It returns the price of the
// candidate's next hole.
func (g *greedy) tryCandidate(c candidate, price float64) float64 {
	b, node := &g.builder, int(c.node)
	g.setTarget(c)
	cordon := g.dependsOnCordons() && !g.sequencer.CordonedNodes().Has(node)
	if cordon && b.IncomingCount(node) > 0 {
		return math.Inf(1)
	}
	v, start := g.nextHoleTarget(g.shapes[c.shape].shape, node), b.Checkpoint()
	if cordon {
		b.Cordon(node)
	}
	paid := math.Inf(1)
	if b.Vacate(v, g.strategy == largestFirst) {
		if gain := g.gainSince(start, false); gain > minGain {
			paid, c.gained = float64(len(b.StepsSince(start)))/gain, true
		} else if c.lossPolicy == breakEven && gain > -minGain && len(b.StepsSince(start)) > 0 {
			paid, c.gained = c.price, false
		}
	}
	if math.IsInf(paid, 1) || paid > price*roundingMargin {
		b.Rollback(start)
		if cordon {
			b.Uncordon(node)
		}
		return paid
	}
	g.gainSince(start, true)
	b.Commit(start)
	g.created = append(g.created, c)
	return g.minPrice(c)
}

// gainSince returns the holes that the moves since checkpoint m have gained. If keep is set, it
// updates g.nodeValues.
func (g *greedy) gainSince(m builder.Checkpoint, keep bool) (gain float64) {
	g.seen.Reset(bitset.Words(len(g.nodeValues)))
	for _, s := range g.builder.StepsSince(m) {
		for _, node := range [...]int{int(s.From), int(s.To)} {
			if g.seen.Has(node) {
				continue
			}
			g.seen.Add(node)
			value := g.nodeValue(node)
			gain += value - g.nodeValues[node]
			if keep {
				g.nodeValues[node] = value
			}
		}
	}
	return gain
}

// replayUnderCordons creates the same holes again with all their nodes cordoned before the first
// move, as they will be in execution. That may change or forbid a move.
func (g *greedy) replayUnderCordons() {
	// The plan is not valid until it has been replayed, so a cancelled call replays it once.
	callerBudget := *g.budget
	*g.budget = workbudget.New(context.Background(), callerBudget.Limit)
	defer func() {
		callerBudget.Used += g.budget.Used
		*g.budget = callerBudget
	}()
	for round, holeCount := 0, -1; round == 0 || round < cordonRounds && len(g.created) != holeCount && !callerBudget.CheckContext(); round++ {
		g.candidates, g.created = append(g.candidates[:0], g.created...), g.created[:0]
		holeCount = len(g.candidates)
		g.restartPlan()
		for _, c := range g.candidates {
			g.builder.Cordon(int(c.node))
		}
		g.recountHoles()
		g.target = nil
		for _, c := range g.candidates {
			g.tryCandidate(c, math.Inf(1))
		}
	}
}

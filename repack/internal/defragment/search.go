package defragment

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/workbudget"
)

// These limits keep a step to some tens of microseconds, so that a budget allows many steps.
const (
	maxRuinedNodes     = 2   // nodes whose holes one step gives up
	attemptsPerStep    = 3   // attempts to create a hole in one step
	nodeSampleSize     = 8   // nodes sampled for a hole, at most; the one that needs the fewest moves is tried
	feasibleSampleSize = 6   // feasible nodes sampled for an item; it takes the tightest fit
	fullSampleSize     = 12  // full nodes sampled for an item; the one with the smallest shortfall is cleared
	maxScanned         = 512 // nodes scanned for one item
	maxDepth           = 2   // links of an ejection chain after the first

	// meanPlateauMoves is the mean number of moves that a step may add for no gain. Of 1 to 16, the
	// values 4 and 8 created the most holes on two snapshots of a VM fleet.
	meanPlateauMoves = 4

	// A plan that reaches the bound gets 1/atBoundBudgetDivisor of the budget to reduce its moves.
	atBoundBudgetDivisor = 64

	// stallStepsFactor is how many steps without a gain end the search, per node and per move. The
	// smallest clusters get minStallSteps, which is about ten milliseconds.
	stallStepsFactor = 40
	minStallSteps    = 2000
)

// A localSearch is a large neighbourhood search (ruin and recreate). It accepts a step that gains a
// hole, or that loses none and adds few moves.
type localSearch struct {
	trialCluster
	sequencer    *ordering.Sequencer // for colocation limits, as of the last replay; the next one checks them exactly
	rand         workbudget.Random
	maxMoves     int
	allowPlateau bool // a step may add moves for no gain
	best         snapshot.Assignment

	nodes       []int32
	eligible    []int32    // the nodes that the target shapes could use, grouped by shape
	eligibleEnd []int32    // by shape
	clearing    bitset.Set // the nodes that are being cleared
	outgoing    []int32    // a stack of lists
}

// improvePlan improves the loaded plan, which is gap holes below the bound, and leaves the result
// in s.best. It accepts plateau steps for most of the budget, and then returns to the best plan to
// reduce its moves. It reports whether it found a better plan.
func (s *localSearch) improvePlan(gap float64) bool {
	s.rand, s.maxMoves = workbudget.Random(s.snap.Options.Seed), cmp.Or(s.snap.Options.MaxMoves, math.MaxInt32)
	s.listEligibleNodes()
	moves := len(s.moved)
	s.removeRedundantMoves()
	gained := s.runSteps(gap, s.budget.Limit/8*7, true)
	if s.loadPlan(&s.best) {
		limit := s.budget.Limit
		if gained > gap-minGain {
			limit = min(limit, s.budget.Used+limit/atBoundBudgetDivisor)
		}
		gained += s.runSteps(math.Inf(1), limit, false)
		if s.removeRedundantMoves() {
			s.exportMoves(&s.best)
		}
	}
	return gained > minGain || len(s.best.Moves) < moves
}

// runSteps runs steps until the gain reaches enough, the work used reaches limit, or the search
// stalls. It leaves the best plan in s.best, and returns its gain.
func (s *localSearch) runSteps(enough float64, limit int64, allowPlateau bool) (gained float64) {
	s.exportMoves(&s.best)
	s.allowPlateau, gained = allowPlateau, s.gained
	for idle := 0; idle < max(minStallSteps, stallStepsFactor*(len(s.nodes)+len(s.best.Moves))); idle++ {
		if gained > enough-minGain || s.budget.Used >= limit || s.budget.PollContext() {
			break
		}
		s.runStep()
		if s.gained > gained+minGain || len(s.moved) < len(s.best.Moves) {
			s.exportMoves(&s.best)
			idle, gained = 0, s.gained
		}
	}
	return gained
}

func (s *localSearch) listEligibleNodes() {
	s.eligible, s.eligibleEnd = s.eligible[:0], append(s.eligibleEnd[:0], 0)
	s.nodes = s.nodes[:0]
	for node := range s.st.LiveNodes().All() {
		s.nodes = append(s.nodes, int32(node))
	}
	s.clearing.Reset(bitset.Words(len(s.snap.Nodes)))
	for _, w := range s.targetShapes() {
		for node := range w.eligible.All() {
			s.eligible = append(s.eligible, int32(node))
		}
		s.eligibleEnd = append(s.eligibleEnd, int32(len(s.eligible)))
	}
}

// runStep gives up some holes, tries to create others, and commits or rolls back the result.
func (s *localSearch) runStep() {
	s.journal = s.journal[:0]
	s.budget.Used += placeWork
	start, moves := s.checkpoint(), len(s.moved)
	shape := s.rand.SkewedIntN(len(s.targetShapes()))
	s.target, s.targetIndex = s.shapes[shape].shape, shape
	ruined := state.None
	for n := s.rand.IntN(maxRuinedNodes + 1); n > 0 && len(s.moved) > 0; n-- {
		ruined = s.sourceNode(s.moved[s.rand.IntN(len(s.moved))])
		for item := range s.snap.State().PlacementsOn(ruined) {
			s.revertMove(int32(item))
		}
	}
	for range attemptsPerStep {
		s.makeHole(s.selectNode(shape))
	}
	if ruined != state.None && s.gained < start.gained-minGain {
		s.makeHole(ruined)
	}
	if s.allowPlateau {
		moves += int(s.rand.Exponential() * meanPlateauMoves)
	}
	better := s.gained > start.gained+minGain || s.gained > start.gained-minGain && len(s.moved) <= moves
	s.commitIf(start, better)
}

// selectNode returns, of a few random nodes, the one that needs the fewest moves for another hole,
// or state.None if none can have one.
func (s *localSearch) selectNode(shape int) int {
	nodes := s.eligible[s.eligibleEnd[shape]:s.eligibleEnd[shape+1]]
	best, minMoves := state.None, math.MaxInt
	for n := 1 + s.rand.IntN(nodeSampleSize); n > 0 && len(nodes) > 0; n-- {
		node := int(nodes[s.rand.IntN(len(nodes))])
		base := s.pushOutgoing(node)
		if moves, ok := s.minMoves(s.nextHoleTarget(s.target, node), s.outgoing[base:]); ok && moves < minMoves {
			best, minMoves = node, moves
		}
		s.outgoing = s.outgoing[:base]
	}
	return best
}

// pushOutgoing pushes the movable items of node onto s.outgoing, and returns the index of the
// first.
func (s *localSearch) pushOutgoing(node int) (base int) {
	base = len(s.outgoing)
	for item := range s.st.PlacementsOn(node) {
		if s.movable.Has(item) {
			s.outgoing = append(s.outgoing, int32(item))
		}
	}
	s.budget.Consume(scanWork * s.st.PlacementCountOn(node))
	return base
}

// minMoves returns a lower bound on how many of items must leave to reach v, or false if all are
// not enough.
func (s *localSearch) minMoves(v snapshot.CapacityTarget, items []int32) (int, bool) {
	s.budget.Consume(itemWork * len(items))
	return v.MinMoves(s.st, items, &s.amounts)
}

// makeHole tries to create one more hole on node. It changes nothing unless that is a gain.
func (s *localSearch) makeHole(node int) {
	if node == state.None {
		return
	}
	m := s.checkpoint()
	minValue := m.gained + minGain
	if s.allowPlateau {
		minValue = m.gained - minGain // a plateau move may free capacity on a more useful node
	}
	made := s.clearNode(s.nextHoleTarget(s.target, node), 0) && s.gained > minValue
	if made {
		for item := range s.snap.State().PlacementsOn(node) {
			s.revertIfRedundant(int32(item))
		}
	}
	s.commitIf(m, made && len(s.moved) <= s.maxMoves)
}

// clearNode moves items off v.Node until v is reached, and reports whether it was. depth is the
// number of items that are waiting for this call to succeed.
func (s *localSearch) clearNode(v snapshot.CapacityTarget, depth int) bool {
	base, wasBusy := s.pushOutgoing(v.Node), s.clearing.Has(v.Node)
	s.clearing.Add(v.Node)
	defer func() {
		s.outgoing = s.outgoing[:base]
		s.clearing.Put(v.Node, wasBusy)
	}()
	mayEject := depth < maxDepth && s.rand.IntN(2+2*depth) == 0
	for s.countCopies(v.Shape, v.Node) < v.Copies {
		if _, ok := s.minMoves(v, s.outgoing[base:]); !ok || len(s.moved)-1 > s.maxMoves || s.budget.PollContext() {
			return false
		}
		item := s.popOutgoing(v, base)
		if item == state.None {
			return false
		}
		if s.relocateItem(item) {
			continue
		}
		if mayEject && s.moveByEjection(item, depth) {
			continue
		}
		// Other items of the same shape would fail too.
		mayEject = false
		shape := s.st.ShapeOf(int(item))
		s.outgoing = s.outgoing[:base+len(slices.DeleteFunc(s.outgoing[base:], func(other int32) bool { return s.st.ShapeOf(int(other)) == shape }))]
	}
	return true
}

// popOutgoing removes and returns an item of s.outgoing[base:] with a high removal benefit, or
// state.None. It prefers an item that has already moved, which costs no further move.
func (s *localSearch) popOutgoing(v snapshot.CapacityTarget, base int) int32 {
	best, limit := state.None, 0.0
	for k := base; k < len(s.outgoing); k++ {
		help := float64(v.RemovalBenefit(s.st, int(s.outgoing[k])) * (1 + s.rand.Float64()))
		if s.movedIndex[s.outgoing[k]] > 0 {
			help *= 4
		}
		if help > limit {
			best, limit = k, help
		}
	}
	s.budget.Consume(2 * itemWork * (len(s.outgoing) - base))
	if best == state.None {
		return state.None
	}
	item := s.outgoing[best]
	s.outgoing = slices.Delete(s.outgoing, best, best+1)
	return item
}

// relocateItem moves item to a node where it destroys no hole: its source node, or the tightest fit
// of a sample.
func (s *localSearch) relocateItem(item int32) bool {
	shape, source, span := s.st.ShapeOf(int(item)), s.sourceNode(item), len(s.snap.Nodes)
	isSuitable := func(node int) bool {
		for _, need := range shape.CheckedAmounts {
			if s.st.Available(need.Resource, node, shape.SkipRules) < need.Value {
				return false
			}
		}
		return s.st.LiveNodes().Has(node) && !s.clearing.Has(node) && s.countLostHoles(shape, node) <= 0 && s.isFeasible(shape, node) &&
			(node == source || !s.sequencer.ExceedsColocationLimit(int(item), node))
	}
	if isSuitable(source) && s.moveItem(item, source) {
		return true
	}
	best, minValue, found, scanned := state.None, 0.0, 0, 0
	for node := s.rand.IntN(span); scanned < min(span, maxScanned) && found < feasibleSampleSize; scanned++ {
		node++
		if node == span {
			node = 0
		}
		if node == source || !isSuitable(node) {
			continue
		}
		if left := s.snap.Slack(s.st, shape, node); found == 0 || left < minValue {
			best, minValue = node, left
		}
		found++
	}
	s.budget.Consume(scanWork * scanned)
	return found > 0 && s.moveItem(item, best)
}

// moveByEjection clears a node for item and moves it there, and then tries to restore the holes
// that it destroys.
func (s *localSearch) moveByEjection(item int32, depth int) bool {
	shape := s.st.ShapeOf(int(item))
	best, minValue := state.None, 0.0
	for range fullSampleSize {
		node := int(s.nodes[s.rand.IntN(len(s.nodes))])
		if s.clearing.Has(node) || s.st.Check(shape, node, rule.Capacity|rule.InterPod) != 0 || !s.snap.Permits(fit.Shape(shape.Handle), node) ||
			s.sequencer.ExceedsColocationLimit(int(item), node) {
			continue
		}
		shortfall := float64(s.snap.Shortfall(s.st, shape, node) + float64(s.nodeValues[node]*s.snap.ShapeSize(shape)*s.rand.Float64()))
		if best == state.None || shortfall < minValue {
			best, minValue = node, shortfall
		}
	}
	s.budget.Consume(copiesWork * fullSampleSize)
	if best == state.None {
		return false
	}
	m, had := s.checkpoint(), snapshot.CapacityTarget{Shape: s.target, Node: best, Copies: s.countCopies(s.target, best)}
	if !s.clearNode(snapshot.CapacityTarget{Shape: shape, Node: best, Copies: 1}, depth+1) || !s.isFeasible(shape, best) || !s.moveItem(item, best) {
		return s.commitIf(m, false)
	}
	s.movable.Remove(int(item))
	again := s.checkpoint()
	s.commitIf(again, s.clearNode(had, depth+1))
	s.movable.Add(int(item))
	return s.commitIf(m, true)
}

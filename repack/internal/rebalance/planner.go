package rebalance

import (
	"cmp"
	"context"
	"slices"

	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/builder"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/workbudget"
)

// The work of each operation, in approximate nanoseconds.
const (
	scanWork      = 100 // to compare an item's vector with those of 64 nodes
	candidateWork = 20  // to compute an item's coverage
	checkWork     = 60  // to check a destination against the rules
	iterationWork = 800 // to select, undo and restore the sources of one iteration

	// The default budget is workPerSource for each overloaded node, up to maxDefaultWork.
	workPerSource  = 2_000_000
	maxDefaultWork = 150_000_000
)

// A score rates a plan. Its fields are in order of importance, and lower is better.
type score struct {
	overloadedCount int
	excess          float64
	cost            int64
	moveCount       int
}

func (a score) compare(b score) int {
	return cmp.Or(cmp.Compare(a.overloadedCount, b.overloadedCount), cmp.Compare(a.excess, b.excess), cmp.Compare(a.cost, b.cost), cmp.Compare(a.moveCount, b.moveCount))
}

// A Planner holds the buffers of a rebalancing, for reuse. The zero value is ready to use.
type Planner struct {
	model
	sequencer *ordering.Sequencer
	builder   builder.Builder
	budget    workbudget.Budget
	search    localSearch

	best      snapshot.Assignment
	bestScore score
	plan      ordering.Plan

	order           []int32 // indexes of sources
	movedCandidates []int32
	unit            [1]ordering.Step
	undoneSteps     []ordering.Step
	minMoves        []int32
	feasibility     ordering.FeasibilityCache
}

// Rebalance returns the best plan that it finds for the overloaded candidate nodes of snap, which
// must have thresholds. Each such node is in either the plan's Relieved or its SkippedNodes.
func (p *Planner) Rebalance(ctx context.Context, snap *snapshot.Snapshot, q *ordering.Sequencer) *ordering.Plan {
	p.loadSnapshot(snap)
	p.sequencer = q
	q.Snapshot, q.SkipRules, q.BySize, q.Interrupt = snap, 0, false, nil
	p.budget = workbudget.New(ctx, cmp.Or(snap.Options.Work, min(workPerSource*int64(len(p.sources)), maxDefaultWork)))
	defer func() { p.budget = workbudget.Budget{} }() // releases the context
	p.best.Reset()
	p.bestScore = p.computeScore(0, 0)

	for i, s := range strategies {
		if p.budget.CheckContext() || p.isOptimal() || i >= requiredStrategyCount && p.budget.IsExhausted() {
			break
		}
		if s.cordons == cordonSources || !q.ChoosesDestinations() {
			p.beginPlan(s.cordons)
			p.sortSources(s.compare)
			p.completePlan(s)
		}
	}
	if q.ChoosesDestinations() && len(p.destinations) > 0 && !p.budget.IsExhausted() && !p.isOptimal() {
		p.sortSources(compareByFewestMoves)
		p.search.findSolution(&p.model, &p.budget, p.order)
		p.replaySolution()
	}
	return p.finishPlan()
}

// computeScore rates the model's current headrooms, for moves of the given cost and number.
func (p *Planner) computeScore(cost int64, moveCount int) score {
	s := score{cost: cost, moveCount: moveCount}
	for i := range p.sources {
		if node := p.sources[i].node; p.isOverloaded(node) {
			s.overloadedCount++
			s.excess += p.computeExcess(node)
		}
	}
	return s
}

// offerPlan makes the builder's plan the best one if it is better. A plan with no moves still
// supplies the reasons why nodes stay overloaded.
func (p *Planner) offerPlan() {
	b := &p.builder
	s := p.computeScore(b.Cost(), len(b.Plan.Moves))
	if order := s.compare(p.bestScore); order > 0 || order == 0 && s.moveCount > 0 {
		return
	}
	b.RecordCordonedNodes()
	p.best.CopyFrom(&b.Plan)
	p.bestScore = s
	for i := range p.sources {
		p.sources[i].bestFailure = p.sources[i].failure
	}
}

// computeBound returns a lower bound on the moves of any plan that relieves relievedCount sources.
func (p *Planner) computeBound(relievedCount int) (bound int) {
	p.minMoves = p.minMoves[:0]
	for i := range p.sources {
		if minMoves := p.sources[i].minMoves; minMoves > 0 {
			p.minMoves = append(p.minMoves, minMoves)
		}
	}
	slices.Sort(p.minMoves)
	for _, minMoves := range p.minMoves[:min(relievedCount, len(p.minMoves))] {
		bound += int(minMoves)
	}
	return bound
}

// isOptimal reports whether the best plan relieves every source with the fewest possible moves, and
// no item is cheaper to move than its average one.
func (p *Planner) isOptimal() bool {
	s := p.bestScore
	return s.overloadedCount == 0 && s.moveCount <= p.computeBound(len(p.sources)) &&
		!slices.ContainsFunc(p.candidates, func(c candidate) bool {
			return p.snap.Items[c.item].Cost < (s.cost+int64(s.moveCount)-1)/int64(s.moveCount)
		})
}

// finishPlan orders the best plan, whether or not the context is done.
func (p *Planner) finishPlan() *ordering.Plan {
	q, dst := p.sequencer, &p.plan
	q.MustCompact(&p.best)
	dst.Reset()
	dst.Steps, dst.Cordons = q.Done, q.AppendCordons(dst.Cordons)
	p.readHeadrooms(q.State())
	p.feasibility.Reset(q.State())
	isMovable := false
	for i := range p.sources {
		s := &p.sources[i]
		if !p.isOverloaded(s.node) {
			dst.Relieved = append(dst.Relieved, s.node)
			continue
		}
		reason, hasCandidate := p.explainOverload(s)
		dst.SkippedNodes, isMovable = append(dst.SkippedNodes, ordering.SkippedNode{Node: s.node, Reason: reason}), isMovable || hasCandidate
	}
	dst.Bound = float64(min(p.computeBound(len(dst.Relieved)), len(dst.Steps)))
	dst.Truncated = !p.isOptimal() && (isMovable || len(dst.Steps) > 0)
	return dst
}

// explainOverload returns why s is overloaded in the simulator's state after the plan, and whether
// it still has a movable item that would reduce the excess.
func (p *Planner) explainOverload(s *source) (reason snapshot.Reason, hasCandidate bool) {
	q, st := p.sequencer, p.snap.State()
	for c := s.first; c < s.last; c++ {
		item := p.candidates[c].item
		if q.State().PlacementIndex(st.PlacementHandle(int(item))) == state.None || p.computeCoverage(c, s.node) == 0 {
			continue
		}
		reason = cmp.Or(s.bestFailure, snapshot.Reason{Cause: snapshot.CauseNotFound})
		if reason.Cause == snapshot.CauseThreshold && !p.budget.CheckContext() && q.State().PlacementIndex(st.PlacementHandle(int(reason.Item))) != state.None {
			reason.Cause = cmp.Or(p.feasibility.FindBlockingCause(q, int(reason.Item), nil), reason.Cause)
		}
		return reason, true
	}
	// Otherwise the pinned item with the highest load in an exceeded resource is reported.
	reason = snapshot.Reason{Cause: snapshot.CauseOverhead}
	highestLoad := 0.0
	for item := range st.PlacementsOn(int(s.node)) {
		for d, t := range p.snap.Thresholds {
			load := float64(st.Usage().PlacementLoad(item, t.Resource, int(s.node))) * p.weights[d]
			if cause := p.snap.Items[item].PinCause; cause != 0 && p.headrooms[d][s.node] < 0 && load > highestLoad {
				reason, highestLoad = snapshot.Reason{Cause: cause, Item: int32(item)}, load
			}
		}
	}
	return reason, false
}

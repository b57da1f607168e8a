package rebalance

import (
	"cmp"
	"slices"

	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/builder"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A strategy is one way to relieve the sources greedily.
type strategy struct {
	rule selectionRule

	// compare orders the sources. Nil keeps the order of the nodes' indexes.
	compare func(a, b *source) int

	// keepsPartial keeps the moves off a node that stays overloaded from the start. Otherwise such
	// moves come last, so that they take no capacity that would relieve another node.
	keepsPartial bool

	// cordons is cordonSources, except in strategies that are only for evict-only plans.
	cordons cordonRule
}

// A cordonRule says which nodes an evict-only plan cordons. The scheduler does not know the
// thresholds, and an eviction is omitted if it would choose a node without enough headroom.
type cordonRule uint8

const (
	cordonSources   cordonRule = iota
	cordonNoNodes              // lets the scheduler use the headroom of relieved sources
	cordonFullNodes            // cordons the sources, and the nodes with too little headroom for an average item
)

// strategies lists the greedy strategies. The first requiredStrategyCount run whatever the work
// budget; the second is the textbook method that no plan is worse than.
var strategies = [...]strategy{
	{rule: byCoverageThenSmallest, compare: compareByFewestMoves},
	{rule: bySize, keepsPartial: true},
	{rule: byCoverageThenSmallest, compare: compareByMostExcess},
	{rule: byCoverageThenLargest, compare: compareByMostExcess},
	{rule: byCoverageThenSmallest, compare: compareByFewestMoves, cordons: cordonNoNodes},
	{rule: byCoverageThenSmallest, compare: compareByFewestMoves, cordons: cordonFullNodes},
}

const requiredStrategyCount = 2

func compareByFewestMoves(a, b *source) int {
	return cmp.Or(cmp.Compare(a.minMoves, b.minMoves), cmp.Compare(a.excess, b.excess))
}

func compareByMostExcess(a, b *source) int { return cmp.Compare(b.excess, a.excess) }

func compareByRank(a, b *source) int { return cmp.Compare(a.rank, b.rank) }

// sortSources sets p.order to the indexes of the sources, sorted by compare if that is not nil.
func (p *Planner) sortSources(compare func(a, b *source) int) {
	p.order = p.order[:0]
	for i := range p.sources {
		p.order = append(p.order, int32(i))
	}
	if compare != nil {
		slices.SortFunc(p.order, func(a, b int32) int { return cmp.Or(compare(&p.sources[a], &p.sources[b]), cmp.Compare(a, b)) })
	}
}

// beginPlan starts an empty plan on the builder. The parameter cordons applies only if the plan is
// evict-only.
func (p *Planner) beginPlan(cordons cordonRule) {
	b := &p.builder
	b.Begin(p.sequencer, &p.budget, nil)
	b.AddDestinationsExcept(nil)
	p.readHeadrooms(p.snap.State())
	for i := range p.sources {
		p.sources[i].failure = snapshot.Reason{}
		if !p.sequencer.ChoosesDestinations() && cordons != cordonNoNodes {
			b.Cordon(int(p.sources[i].node))
		}
	}
	if cordons == cordonFullNodes {
		p.cordonFullNodes()
	}
}

// cordonFullNodes cordons the destinations whose headroom is below the candidates' mean load.
func (p *Planner) cordonFullNodes() {
	for d := range p.loadCount {
		totalLoad := 0.0
		for c := range p.candidates {
			totalLoad += float64(p.amountsOf(int32(c))[d])
		}
		for _, node := range p.destinations {
			if float64(p.headrooms[d][node])*float64(len(p.candidates)) < totalLoad {
				p.builder.Cordon(int(node))
			}
		}
	}
}

// completePlan relieves the sources in p.order until no item can move, and offers the plan. A
// relieved node can take items itself, so each pass may enable another.
func (p *Planner) completePlan(s strategy) {
	for keepsPartial := s.keepsPartial; !p.budget.CheckContext(); {
		moveCount := len(p.builder.Plan.Moves)
		for _, i := range p.order {
			if source := &p.sources[i]; p.isOverloaded(source.node) && (keepsPartial || source.minMoves > 0) && !p.budget.PollContext() {
				p.relieveSource(source, s.rule, keepsPartial)
			}
		}
		if len(p.builder.Plan.Moves) == moveCount {
			if keepsPartial {
				break
			}
			keepsPartial = true
		}
	}
	p.offerPlan()
}

// relieveSource moves items off s until it is within its thresholds. If that fails, it keeps the
// moves only with keepsPartial. If the greedy choice has moved an item needlessly, it tries once
// without that item.
func (p *Planner) relieveSource(s *source, rule selectionRule, keepsPartial bool) {
	b := &p.builder
	start := b.Checkpoint()
	isRelieved := p.moveOffSource(s, rule, state.None)
	if i := slices.IndexFunc(p.movedCandidates, func(c int32) bool { return p.isRedundant(c, s.node) }); i >= 0 && rule != bySize {
		redundant, cost, moveCount := p.movedCandidates[i], b.Cost(), len(b.Plan.Moves)
		start = p.restartFrom(start)
		if !p.moveOffSource(s, rule, redundant) || b.Cost() > cost || len(b.Plan.Moves) > moveCount {
			start = p.restartFrom(start)
			isRelieved = p.moveOffSource(s, rule, state.None)
		}
	}
	if !isRelieved && !keepsPartial {
		start = p.restartFrom(start)
	}
	b.Commit(start)
}

// restartFrom rolls the builder back to checkpoint, and returns a new checkpoint at the same state.
func (p *Planner) restartFrom(checkpoint builder.Checkpoint) builder.Checkpoint {
	p.undoneSteps = append(p.undoneSteps[:0], p.builder.StepsSince(checkpoint)...)
	p.builder.Rollback(checkpoint)
	p.readChangedNodes(p.undoneSteps)
	return p.builder.Checkpoint()
}

func (p *Planner) readChangedNodes(steps []ordering.Step) {
	for i := range steps {
		p.readHeadroom(p.sequencer.State(), steps[i].From)
		p.readHeadroom(p.sequencer.State(), steps[i].To)
	}
}

// moveOffSource moves items of s, except the candidate excluded, and lists them in
// p.movedCandidates. It reports whether s is then within its thresholds.
func (p *Planner) moveOffSource(s *source, rule selectionRule, excluded int32) bool {
	for c := s.first; c < s.last; c++ {
		p.candidates[c].isTried = c == excluded || p.builder.IsMoved(int(p.candidates[c].item))
	}
	p.movedCandidates, s.failure = p.movedCandidates[:0], snapshot.Reason{}
	for p.isOverloaded(s.node) {
		p.budget.Consume(candidateWork * int(s.last-s.first))
		c := p.selectCandidate(s, rule)
		switch {
		case c == state.None || p.budget.PollContext():
			return false
		case p.builder.IsMoved(int(p.candidates[c].item)): // it has followed its group or its affinity target
		case p.moveCandidate(s, c, state.None):
			p.movedCandidates = append(p.movedCandidates, c)
		case s.failure.Cause == 0:
			s.failure = p.builder.Failure
			if s.failure.Cause == snapshot.CauseNotFound {
				s.failure = snapshot.Reason{Cause: snapshot.CauseThreshold, Item: p.candidates[c].item}
			}
		}
	}
	return true
}

// moveCandidate moves candidate c of s to the node to, or to its best-fit node if to is state.None.
// The builder selects the destinations of groups, of affinity targets whose dependents cannot
// follow to that node, and in evict-only plans.
func (p *Planner) moveCandidate(s *source, c, to int32) (isMoved bool) {
	b, q, item := &p.builder, p.sequencer, p.candidates[c].item
	start := b.Checkpoint()
	isSingle := q.ChoosesDestinations() && p.snap.Items[item].Group == 0
	p.unit[0] = q.StepOf(snapshot.Relocation{Item: item}) // as a destination, state.None would mean a preemption
	step := &p.unit[0]
	if isSingle && b.IsWithinLimits(p.unit[:]) {
		b.Failure = snapshot.Reason{Cause: snapshot.CauseNotFound}
		if to == state.None {
			to = p.findCheckedDestination(s, c, step)
		}
		step.To = to
		isMoved = to != state.None && b.MoveTo(p.unit[:], true)
	}
	if !isSingle || !isMoved && b.Failure.Cause == snapshot.CauseAnchor {
		b.Rescan()
		isMoved = b.Move(item)
	}
	p.readChangedNodes(b.StepsSince(start))
	b.Commit(start)
	return isMoved
}

// findCheckedDestination returns the best-fit node on which step, the move of candidate c, passes
// every check, or state.None.
func (p *Planner) findCheckedDestination(s *source, c int32, step *ordering.Step) int32 {
	work := checkWork + p.snap.ExtraWork(p.sequencer.Shape(step)).Check()
	p.budget.Consume(scanWork * len(p.destinationSet))
	to, hasHeadroom := p.findBestFit(c, func(node int32) bool {
		step.To = node
		p.budget.Used += work
		return !p.budget.PollContext() && p.sequencer.Check(step) == ordering.Rejection{}
	})
	if !hasHeadroom && !p.snap.HasAffinityDependents() && len(p.snap.Groups) == 1 {
		p.skipLargerCandidates(s, c)
	}
	return to
}

// replaySolution makes the moves of the search's solution on the builder, source by source, and
// completes the plan greedily where a rule that the search does not know rejects a move.
func (p *Planner) replaySolution() {
	b := &p.builder
	p.beginPlan(cordonSources)
	p.sortSources(compareByRank)
	for _, i := range p.order {
		s, start := &p.sources[i], b.Checkpoint()
		for c := s.first; c < s.last && !p.budget.PollContext(); c++ {
			candidate := &p.candidates[c]
			if candidate.to != state.None && !b.IsMoved(int(candidate.item)) && !p.moveCandidate(s, c, candidate.to) {
				p.moveCandidate(s, c, state.None)
			}
		}
		if p.isOverloaded(s.node) {
			start = p.restartFrom(start)
		}
		b.Commit(start)
	}
	p.completePlan(strategies[0])
}

package defragment

import (
	"cmp"
	"context"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/mix"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/workbudget"
)

// defaultWork is about half a second, which leaves as much again for a consolidation. On small
// clusters the search stops long before.
const defaultWork = 500e6

// makeGreedyPlans makes at most greedyRounds plans. The two that are not shuffled run regardless of
// the work budget, and the others within 1/shuffledBudgetDivisor of it. They help on small clusters
// whose rules restrict the search.
const (
	greedyRounds          = 12
	shuffledBudgetDivisor = 32
)

// A Consolidator frees nodes, as consolidate.Planner does.
type Consolidator interface {
	Consolidate(context.Context, *snapshot.Snapshot, *ordering.Sequencer) (*ordering.Plan, error)
}

// A Planner holds the reusable buffers of the stages. The zero value is ready to use.
type Planner struct {
	sequencer *ordering.Sequencer
	budget    workbudget.Budget
	shapes    []weightedShape
	source    holeCounter // counts the unmodified cluster
	before    float64     // the holes of the unmodified cluster

	// best is the best valid plan so far, in a builder's order, and gain is the holes that it gains.
	best snapshot.Assignment
	gain float64

	greedy  greedy
	search  localSearch
	bounder bounder

	hints, trial snapshot.Assignment
	waiting      []snapshot.Relocation
	moveOf       []int32 // by item: its index in the assignment being replayed
	unit         []ordering.Step
	vacated      bitset.Set
	plan         ordering.Plan
}

// Defragment returns the plan with the most holes for m that it finds. m must have a shape of the
// cluster.
func (p *Planner) Defragment(ctx context.Context, snap *snapshot.Snapshot, q *ordering.Sequencer, m *mix.Mix, c Consolidator) *ordering.Plan {
	p.beginCall(ctx, snap, q, m)
	defer func() { p.budget = workbudget.Budget{} }() // releases the context
	bound := p.bounder.maxGain(&p.source)
	if !q.ChoosesDestinations() {
		p.makeGreedyPlans(bound, true)
	}
	p.makeGreedyPlans(bound, false)
	if bound > minGain && q.ChoosesDestinations() && !p.budget.PollContext() {
		p.improveBySearch(bound)
		if p.gain < bound-minGain && snap.HasLargeItems() && snap.Options.Work != 1 && !p.budget.CheckContext() {
			p.followConsolidation(c)
		}
	}

	dst := &p.plan
	dst.Reset()
	if !q.MustCompact(&p.best) {
		p.gain = 0
	}
	dst.Steps, dst.Cordons = q.Done, q.AppendCordons(dst.Cordons)
	dst.Holes, dst.Bound, dst.Truncated = p.gain, max(bound, p.gain), p.gain < bound-minGain
	return dst
}

// makeGreedyPlans offers a plan for each strategy, until one reaches bound.
func (p *Planner) makeGreedyPlans(bound float64, ignoreHoleLoss bool) {
	p.greedy.ignoreHoleLoss = ignoreHoleLoss
	for round := 0; round < greedyRounds && p.gain < bound-minGain && !p.budget.PollContext(); round++ {
		s := min(greedyStrategy(round), shuffled)
		if s == shuffled && p.budget.Used > p.budget.Limit/shuffledBudgetDivisor {
			break
		}
		p.greedy.beginPlan(s)
		p.greedy.createHoles()
		p.offerBuilderPlan(p.greedy.dependsOnCordons())
	}
}

func (p *Planner) beginCall(ctx context.Context, snap *snapshot.Snapshot, q *ordering.Sequencer, m *mix.Mix) {
	p.sequencer, p.budget = q, workbudget.New(ctx, cmp.Or(snap.Options.Work, defaultWork))
	q.Snapshot, q.SkipRules, q.BySize, q.Interrupt = snap, 0, false, nil
	count := 0
	for shape, weight := range m.ShapesIn(snap.State()) {
		count++
		containers.Resize(&p.shapes, count) // keeps the storage of eligible
		p.shapes[count-1].shape, p.shapes[count-1].weight = shape, weight
	}
	slices.SortStableFunc(p.shapes, func(a, b weightedShape) int { return cmp.Compare(b.weight, a.weight) })
	for _, c := range [...]*holeCounter{&p.source, &p.greedy.holeCounter, &p.search.holeCounter} {
		c.snap, c.budget, c.shapes = snap, &p.budget, p.shapes
	}
	p.source.st, p.greedy.sequencer, p.greedy.rand = snap.State(), q, workbudget.Random(snap.Options.Seed)
	p.best.Reset()
	p.source.classifyShapes()
	p.greedy.initialPrices, p.search.sequencer = p.greedy.initialPrices[:0], q
	p.before, p.gain = p.source.countTotal(), 0
}

// offerBuilderPlan makes the builder's plan the best if it gains more holes, or equally many in
// fewer moves. cordoned says that its cordons were set from the start. The builder must be
// restarted afterwards.
func (p *Planner) offerBuilderPlan(cordoned bool) {
	g, t := &p.greedy, &p.trial
	g.builder.RecordCordonedNodes()
	t.CopyFrom(&g.builder.Plan)
	if !cordoned {
		p.cordonNodesWithNewHoles(t)
	}
	// Compact also lifts the cordons, which the count requires.
	if g.dependsOnCordons() && !p.sequencer.Compact(t) {
		return
	}
	gain := g.countTotal() - p.before
	if gain > p.gain+minGain || gain > max(p.gain-minGain, minGain) && len(t.Moves) < len(p.best.Moves) {
		p.best.CopyFrom(t)
		p.gain = gain
	}
}

// cordonNodesWithNewHoles adds to t.Cordoned the nodes on which the builder's moves have created
// holes.
func (p *Planner) cordonNodesWithNewHoles(t *snapshot.Assignment) {
	p.vacated.Reset(bitset.Words(len(p.sequencer.Snapshot.Nodes)))
	for _, m := range t.Moves {
		p.vacated.Add(p.source.st.NodeOf(int(m.Item)))
	}
	for node := range p.vacated.All() {
		if p.greedy.nodeValue(node) > p.source.nodeValue(node)+minGain {
			t.Cordoned = append(t.Cordoned, int32(node))
		}
	}
}

// improveBySearch runs the local search from the best plan, and offers its result.
func (p *Planner) improveBySearch(bound float64) {
	s := &p.search
	if !s.loadPlan(&p.best) || !s.improvePlan(bound-p.gain) {
		return
	}
	p.hints.CopyFrom(&s.best)
	if p.replayAssignment(&p.hints) {
		p.offerBuilderPlan(false)
		return
	}
	p.extendGreedily()
}

// followConsolidation offers the moves that free the most nodes. If items are large, a hole is a
// long chain of moves away, which only repacking from scratch finds.
func (p *Planner) followConsolidation(c Consolidator) {
	plan, err := c.Consolidate(p.budget.Context(), p.sequencer.Snapshot, p.sequencer)
	if err != nil || len(plan.Steps) == 0 {
		return
	}
	p.hints.Reset()
	for _, s := range plan.Steps {
		p.hints.Moves = append(p.hints.Moves, snapshot.Relocation{Item: s.Item, To: s.To, Devices: s.Devices})
	}
	p.replayAssignment(&p.hints)
	p.extendGreedily()
}

// extendGreedily continues a replayed plan with the greedy method, and offers the plan with and
// without its redundant moves.
func (p *Planner) extendGreedily() {
	s := &p.search
	if !p.greedy.dependsOnCordons() {
		p.greedy.recountHoles()
		p.greedy.createHoles()
	}
	p.hints.CopyFrom(&p.greedy.builder.Plan)
	p.offerBuilderPlan(false)
	if !p.budget.PollContext() && s.loadPlan(&p.hints) && s.removeRedundantMoves() {
		s.exportMoves(&p.hints)
		p.replayAssignment(&p.hints)
		p.offerBuilderPlan(false)
	}
}

// replayAssignment has the builder make each move of t as soon as it is valid, and reports whether
// it made all of them.
func (p *Planner) replayAssignment(t *snapshot.Assignment) bool {
	b := &p.greedy.builder
	p.greedy.restartPlan()
	b.SetDestinationHints(t)
	p.moveOf = containers.Zeroed(p.moveOf, len(p.sequencer.Snapshot.Items))
	for k, m := range t.Moves {
		p.moveOf[m.Item] = int32(k)
	}
	p.waiting = append(p.waiting[:0], t.Moves...)
	for moves := -1; moves < len(b.Plan.Moves); {
		moves = len(b.Plan.Moves)
		p.waiting = slices.DeleteFunc(p.waiting, func(m snapshot.Relocation) bool { return b.IsMoved(int(m.Item)) || p.replayUnit(t, int(m.Item)) })
	}
	b.SetDestinationHints(nil)
	return len(p.waiting) == 0
}

// replayUnit makes the moves that t has for item and the rest of its group.
func (p *Planner) replayUnit(t *snapshot.Assignment, item int) bool {
	snap, b := p.sequencer.Snapshot, &p.greedy.builder
	if snap.FirstOfUnit(item) != item {
		return false
	}
	p.unit = p.unit[:0]
	for ; item != state.None; item = snap.NextOfUnit(item) {
		p.unit = append(p.unit, p.sequencer.StepOf(t.Moves[p.moveOf[item]]))
	}
	if b.MoveTo(p.unit, true) {
		return true
	}
	named := false
	for k := range p.unit {
		named = named || p.unit[k].Devices != gpu.Grant{}
		p.unit[k].Devices = gpu.Grant{} // other devices may be free by now
	}
	return named && b.MoveTo(p.unit, true)
}

package consolidate

import (
	"cmp"
	"context"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/builder"
	"github.com/snug/snug/repack/internal/failover"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/workbudget"
)

const (
	// defaultWork is the work budget of all stages except the local search, which has its own: about
	// two thirds of a second. Small clusters finish long before. evictOnlyWork allows three or four
	// drains of 2,000 nodes.
	defaultWork   = 600e6
	evictOnlyWork = 300e6

	// A cluster with more than maxSmallItems items is large. If its moves are valid in any order, it
	// gets a greedy drain only if the local search fails: the search starts with its own greedy
	// drain, which works on plain vectors and is several times faster.
	maxSmallItems = 50_000

	// largeWorkDivisor reduces the default budget of a large cluster. Its state exceeds the
	// processor's caches, so each unit of work takes several times as long.
	largeWorkDivisor = 4

	// By default a large cluster gets no local search once the greedy drain has gained this share of
	// the bound. Validating the search's solution would more than double the time.
	sufficientShare = 0.95

	// A cancelled search's solution is still ordered, and can replace the greedy plan, if it has at
	// most maxMovesAfterCancel moves. That takes up to a few tenths of a second.
	maxMovesAfterCancel = 10_000

	// maxPrunedMoves is the largest builder plan that is checked for redundant moves. Each check
	// costs a simulation, and a builder makes few such moves.
	maxPrunedMoves = 256
)

// A Planner holds the reusable buffers of the stages. The zero value is ready to use.
type Planner struct {
	snap      *snapshot.Snapshot
	sequencer *ordering.Sequencer
	budget    workbudget.Budget
	isDrain   bool // the goal is Drain: all nodes have equal value, and moves cost nothing

	best    incumbent
	reasons []snapshot.Reason // by node: why a stage did not free it
	plan    ordering.Plan

	builder      builder.Builder
	greedy       greedyState
	cordonSearch cordonSearch
	localSearch  localSearch
	rebuilder    rebuilder
	failover     failover.Checker
	repair       failoverRepair
	pruner       ordering.Pruner
	explainer    explainer

	searchResult, trial snapshot.Assignment
	arrivals            []int32
	hintedNodes         bitset.Set
	unhealthyItems      []int32

	pools []snapshot.Pool
}

// Consolidate returns the plan with the highest savings, net of move costs, that it finds. It fails
// only if a node type cannot be added to the cluster.
func (p *Planner) Consolidate(ctx context.Context, snap *snapshot.Snapshot, q *ordering.Sequencer) (*ordering.Plan, error) {
	p.beginCall(ctx, snap, q, false)
	defer p.releaseContext()
	found, err := p.runStages(0)
	if err != nil {
		return nil, err
	}
	plan := p.buildResult()
	plan.Bound = snapshot.FromMicro(max(found.bound, plan.Savings))
	plan.Truncated = !p.isOptimal(found)
	return plan, nil
}

// Drain returns the plan that frees the most candidates among those that it finds. The moves use
// headroom only if that frees more.
func (p *Planner) Drain(ctx context.Context, snap *snapshot.Snapshot, q *ordering.Sequencer) *ordering.Plan {
	p.beginCall(ctx, snap, q, true)
	defer p.releaseContext()
	prices, freeable := int64(0), 0
	for k := range snap.Nodes {
		if n := &snap.Nodes[k]; n.Freeable() {
			prices, freeable = prices+n.Price, freeable+1
		}
	}
	found, _ := p.runStages(0) // Drain adds no node, so this cannot fail
	if len(p.best.Freed) < freeable && hasCeiling(snap.State()) {
		p.budget.Restart()
		found, _ = p.runStages(rule.Headroom)
	}
	plan := p.buildResult()
	if found.bound < snapshot.Micro {
		prices = 0
	}
	plan.Bound = snapshot.FromMicro(max(prices, plan.Savings))
	plan.Truncated = len(plan.Freed) < freeable && !p.isOptimal(found)
	return plan
}

func hasCeiling(st *state.Cluster) bool {
	for resource := range st.ResourceSpan() {
		if st.Column(resource).HasCeiling() {
			return true
		}
	}
	return false
}

func (p *Planner) beginCall(ctx context.Context, snap *snapshot.Snapshot, q *ordering.Sequencer, drain bool) {
	p.snap, p.sequencer, p.isDrain = snap, q, drain
	p.budget = workbudget.New(ctx, cmp.Or(snap.Options.Work, defaultWork))
	if !q.ChoosesDestinations() {
		p.budget.Limit = cmp.Or(snap.Options.Work, evictOnlyWork)
	} else if p.isLarge() {
		p.budget.Limit = cmp.Or(snap.Options.Work, defaultWork/largeWorkDivisor)
	}
	p.best.Reset()
	p.best = incumbent{Assignment: p.best.Assignment, sequential: true}
	p.reasons = containers.Zeroed(p.reasons, len(snap.Nodes))
	p.failover.Reset()
	p.cordonSearch.capacity.snap = nil
	q.Snapshot, q.SkipRules, q.BySize, q.Interrupt = snap, 0, false, ctx
}

// releaseContext drops the references to the caller's context.
func (p *Planner) releaseContext() { p.budget, p.sequencer.Interrupt = workbudget.Budget{}, nil }

// beginBuilder starts an empty plan that adds nodes of the given types.
func (p *Planner) beginBuilder(added []int32) {
	p.best.simulated = false
	p.builder.Begin(p.sequencer, &p.budget, added)
}

// runStages runs all stages, ignoring the filter rules in skipRules.
func (p *Planner) runStages(skipRules rule.Set) (searchOutcome, error) {
	p.sequencer.SkipRules = skipRules
	if err := p.localSearch.buildProblem(p); err != nil {
		return searchOutcome{}, err
	}
	var found searchOutcome
	searchFirst := p.isLarge() && p.isOrderIndependent()
	if searchFirst {
		p.sequencer.Interrupt = nil // there is no other plan to return if the context is cancelled
	} else if p.isLarge() && p.budget.CheckContext() {
		return searchOutcome{bound: p.localSearch.totalValue}, nil // a tighter bound would delay the return
	} else {
		found = p.localSearch.inspectProblem()
		p.drainGreedily(0)
	}
	if searchFirst || p.isSearchUseful(found) {
		found = p.localSearch.runSearch(&p.searchResult)
		if !searchFirst && p.budget.CheckContext() {
			if len(p.searchResult.Moves) > maxMovesAfterCancel {
				return found, nil
			}
			p.sequencer.Interrupt = nil
		}
		p.trial.CopyFrom(&p.searchResult)
		if !p.sequencer.ChoosesDestinations() || !p.offerUnordered(&p.trial) {
			p.drainWithHints(&p.searchResult)
			searchFirst = false
		}
	}
	p.sequencer.Interrupt = p.budget.Context()
	if !p.isOptimal(found) && !p.isDrain {
		p.rebuildNodes()
	}
	for round := 1; round < greedyRounds && !searchFirst && !p.isOptimal(found); round++ {
		isRequired := round < requiredRounds && !p.isLarge()
		if p.budget.CheckContext() || !isRequired && p.budget.IsExhausted() {
			break
		}
		p.drainGreedily(round)
	}
	if p.dependsOnCordons() && !p.isOptimal(found) && !p.budget.IsExhausted() {
		p.addCordonsIncrementally()
	}
	p.pruneBest()
	return found, nil
}

func (p *Planner) isLarge() bool { return len(p.snap.Items) > maxSmallItems }

// isSearchUseful reports whether the local search should follow the first greedy drain.
func (p *Planner) isSearchUseful(found searchOutcome) bool {
	switch {
	case p.budget.CheckContext():
		return false
	case len(p.snap.Types) > 0:
		return true
	case !p.sequencer.ChoosesDestinations():
		// The search packs nodes more tightly than a scheduler will.
		return len(p.snap.Items) <= maxValidatedItems || !p.hasOrderDependentShapes()
	}
	return !p.isLarge() || p.snap.Options.Work > 0 || float64(p.best.gain) < sufficientShare*float64(found.bound)
}

// isOrderIndependent reports whether no rule or option depends on the order of moves.
func (p *Planner) isOrderIndependent() bool {
	o := &p.snap.Options
	return p.sequencer.ChoosesDestinations() && !o.SurviveFailure && len(p.snap.Groups) == 1 && !p.hasOrderDependentShapes()
}

// hasOrderDependentShapes reports whether any shape has a spread constraint or required affinity.
func (p *Planner) hasOrderDependentShapes() bool {
	return slices.ContainsFunc(p.snap.State().Shapes(), func(s *state.Shape) bool { return s != nil && s.IsOrderDependent() })
}

// isOptimal reports whether the local search has proved that no plan gains more than the incumbent.
func (p *Planner) isOptimal(found searchOutcome) bool {
	return p.best.gain >= found.bound || found.proved && p.best.gain >= found.gain
}

// buildResult orders the incumbent into waves, even if the context is cancelled.
func (p *Planner) buildResult() *ordering.Plan {
	q, best, dst := p.sequencer, &p.best, &p.plan
	skipRules := q.SkipRules
	q.SkipRules, q.Interrupt = best.skipRules, nil
	switch {
	case best.simulated:
	case best.sequential && q.MustCompact(&best.Assignment):
	case !best.sequential && len(q.FindBlocked(&best.Assignment)) == 0:
	default:
		// Neither call can fail on a plan that was simulated. If one does, the empty plan is the safe
		// result.
		best.Reset()
		best.gain = 0
		q.Compact(&best.Assignment)
	}
	q.SkipRules = skipRules

	dst.Reset()
	dst.Added, dst.Steps, dst.Freed = q.Added, q.Done, append(dst.Freed, best.Freed...)
	slices.Sort(dst.Freed)
	for _, node := range dst.Freed {
		dst.Savings += p.snap.Nodes[node].Price
	}
	for _, typ := range best.Added {
		dst.Savings -= p.snap.Types[typ].Price
	}
	if len(dst.Freed) > 0 {
		for node := range q.CordonedNodes().All() {
			dst.Cordons = append(dst.Cordons, ordering.Cordon{Node: int32(node), Wave: 1})
		}
	}
	p.explainSkippedNodes(dst)
	return dst
}

package executor

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/consolidate"
	"github.com/snug/snug/repack/internal/ejectionchain"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/rebalance"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/topology"
)

const (
	// serialBudget names a budget of one that all items share, so that each wave has one move. No
	// caller would choose this name.
	serialBudget = "\x00serial"

	// firstAttemptWork is the work budget of a replan's first attempt, a few milliseconds. That
	// usually keeps the goal, and the full budget is spent only before part of it is abandoned.
	firstAttemptWork = 3_000_000
)

// A replanRequest describes what is left to plan.
type replanRequest struct {
	candidates      *fit.NodeSet // the nodes that may be freed or relieved; nil to clear capacity for the pending work
	targetNodeCount int          // a plan that frees this many needs no second attempt
	serial          bool         // one move in each wave, so that no two items swap nodes
}

// A replanner runs the planning stages on the future copy of a clusterSnapshot.
type replanner struct {
	snap        snapshot.Snapshot
	sequencer   ordering.Sequencer
	consolidate consolidate.Planner
	rebalance   rebalance.Planner
}

// findPlan returns a plan within the moves that the run has left. It is empty if none is found.
func (r *replanner) findPlan(ctx context.Context, s *clusterSnapshot, p replanRequest) (Plan, error) {
	o := s.buildPlanOptions(p)
	if o.Work == 0 || o.Work > firstAttemptWork {
		first := o
		first.Work = firstAttemptWork
		plan, err := r.runStages(ctx, s, p, first)
		if err != nil || len(plan.Members) > 0 || p.candidates != nil && len(plan.Freed) >= p.targetNodeCount {
			return plan, err
		}
	}
	return r.runStages(ctx, s, p, o)
}

func (r *replanner) runStages(ctx context.Context, s *clusterSnapshot, p replanRequest, o snapshot.Options) (Plan, error) {
	if err := r.snap.Capture(s.future, o); err != nil {
		return Plan{}, err
	}
	if p.candidates != nil {
		for id := range p.candidates.All() {
			r.snap.Nodes[id.Index()].Candidate = true
		}
	}
	var found *ordering.Plan
	var err error
	switch {
	case p.candidates == nil:
		planner := ejectionchain.NewPlanner(r.snap.Cluster, o.Fabric, o.Filter)
		found, err = planner.MakeRoom(ctx, &r.snap, &r.sequencer, ejectionchain.Pending{Gang: s.Pending})
	case s.e.isDrain:
		found = r.consolidate.Drain(ctx, &r.snap, &r.sequencer)
	case len(o.Thresholds) > 0:
		found = r.rebalance.Rebalance(ctx, &r.snap, &r.sequencer)
	default:
		found, err = r.consolidate.Consolidate(ctx, &r.snap, &r.sequencer)
	}
	if err == nil || errors.Is(err, fit.ErrNoFit) {
		err = ctx.Err() // a cancelled search is no reason to abandon anything
	}
	if err != nil {
		return Plan{}, err
	}
	return r.resolveNames(found), nil
}

// resolveNames converts the indexes of a stage's plan to names.
func (r *replanner) resolveNames(found *ordering.Plan) Plan {
	st, plan := r.snap.State(), Plan{Savings: found.Savings}
	for _, step := range found.Steps {
		plan.Moves = append(plan.Moves, Move{ID: st.IDOf(int(step.Item)), From: st.NodeName(int(step.From)), To: st.NodeName(int(step.To)), GPUs: step.Devices})
	}
	for _, node := range found.Freed {
		plan.Freed = append(plan.Freed, st.NodeName(int(node)))
	}
	for _, m := range found.Members {
		plan.Members = append(plan.Members, Member{Part: m.Part, Node: st.NodeName(m.Pick.Node.Index())})
	}
	return plan
}

// buildPlanOptions returns the view's options, restricted to what the run may still do.
func (s *clusterSnapshot) buildPlanOptions(p replanRequest) snapshot.Options {
	e, o := s.e, s.Options
	movesLeft := e.countMovesLeft(s)
	o.Describer = replanDescriber{Describer: o.Describer, s: s, serial: p.serial, pinsAll: movesLeft <= 0}
	o.MaxMoves, o.Candidates, o.Thresholds = max(movesLeft, 1), p.candidates, e.thresholds
	o.Filter.Nodes, o.ExcludedDestinations = &s.destinations, nil
	if e.isDrain {
		o.MoveEnding, o.Leaving = true, slices.Collect(p.candidates.All())
	}
	// The view's budgets may not yet have recovered from the moves that have just ended.
	o.Budgets = maps.Clone(e.maxBudgets)
	o.Budgets[serialBudget] = 1
	o.InitialConcentrations = map[string]snapshot.Concentration{}
	for name, baseline := range e.baselines {
		o.InitialConcentrations[name] = baseline.concentration
	}
	o.Waiting = nil
	for _, w := range s.Waiting {
		isPending := slices.ContainsFunc(s.Pending.Parts, func(part topology.Part) bool { return part.Shape == w.Shape })
		if _, isValid := s.Cluster.Request(w.Shape); isValid && !isPending && !e.ignoredWaiting[w.ID] && !e.preempted[w.replacementKey()] {
			o.Waiting = append(o.Waiting, w.Shape)
		}
	}
	return o
}

// A replanDescriber describes items as a clusterSnapshot knows them.
type replanDescriber struct {
	snapshot.Describer
	s               *clusterSnapshot
	serial, pinsAll bool
}

func (d replanDescriber) DescribeItem(p fit.Placement) snapshot.ItemSpec {
	it := &d.s.items[p.Index()]
	spec := it.ItemSpec
	if spec.Shape = (fit.Shape{}); spec.Daemon { // the future copy has that shape already
		return spec
	}
	spec.Pinned = spec.Pinned || d.pinsAll || d.s.findPinReason(it) != ""
	spec.StopFirst = d.s.isReleasedBeforeReplacement(it)
	if d.serial && spec.Group == "" {
		spec.Budgets = append(slices.Clip(spec.Budgets), serialBudget)
	}
	return spec
}

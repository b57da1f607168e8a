package ejectionchain

import (
	"context"
	"errors"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/workbudget"
	"github.com/snug/snug/topology"
)

// A Planner holds the reusable buffers of the searches. Create one with [NewPlanner].
type Planner struct {
	search Search
	gang   gangGoal
	plan   ordering.Plan
}

// NewPlanner returns a planner for cluster c that places gangs on fabric, subject to filter.
func NewPlanner(c *fit.Cluster, fabric *topology.Fabric, filter fit.Filter) *Planner {
	p := new(Planner)
	p.gang.placer = topology.NewPlacer(c, fabric)
	p.gang.placer.SetFilter(filter)
	return p
}

// Pending is the work to free capacity for.
type Pending struct {
	Gang     topology.Gang
	Preempt  bool
	Priority int
}

// MakeRoom returns the cheapest plan that it finds after which w fits. If it finds none, it returns
// fit.ErrNoFit and a plan that holds only reasons. After any other error the plan is nil.
func (p *Planner) MakeRoom(ctx context.Context, snap *snapshot.Snapshot, q *ordering.Sequencer, w Pending) (*ordering.Plan, error) {
	s, k, dst := &p.gang, &p.search, &p.plan
	err := s.placer.Best(&s.direct, w.Gang)
	if err != nil && !errors.Is(err, fit.ErrNoFit) {
		return nil, err
	}
	dst.Reset()
	if err == nil {
		for _, m := range s.direct.Members {
			dst.Members = append(dst.Members, ordering.Member{Member: m, Shape: w.Gang.Parts[m.Part].Shape, Priority: w.Priority})
		}
		return dst, nil
	}
	if s.direct.Refusal.Cause == topology.CauseSurvivorsApart {
		return dst, fit.ErrNoFit
	}
	k.reset(ctx, snap, q, s)
	defer func() { k.Budget, q.Interrupt = workbudget.Budget{}, nil }()
	s.reset(k, w.Gang, w.Priority)
	truncated := !s.exceedsTotalCapacity() && s.searchMoves() || k.Cancelled()
	if !k.found && w.Preempt && !k.Cancelled() {
		truncated = s.searchVictims(w.Priority) || truncated
	}
	dst.Bound, dst.Truncated = float64(s.bound), truncated
	if !k.found {
		s.explainFailure(dst)
		return dst, fit.ErrNoFit
	}
	s.buildResult(dst)
	return dst, nil
}

// buildResult orders the best moves again, prunes the redundant ones, and writes the rest to dst.
func (s *gangGoal) buildResult(dst *ordering.Plan) {
	k, q := s.search, s.search.sequencer
	s.members, q.Interrupt = append(s.members[:0], s.best...), nil
	for node := range q.CordonedNodes().All() {
		q.SetCordoned(node, false)
	}
	for _, m := range s.members {
		q.SetCordoned(m.Pick.Node.Index(), true)
	}
	simulate := func() bool { return k.simulateAssignment(&k.best) }
	simulate()
	// The pruner handles a group only as a whole.
	if !slices.ContainsFunc(k.best.Moves, func(m snapshot.Relocation) bool {
		return m.To == snapshot.Preempted && k.snap.Groups[k.snap.Items[m.Item].Group].ElasticCount > 0
	}) {
		k.pruner.Prune(k.Context(), q, &k.best, s.members, simulate)
	}
	dst.Steps, dst.Cordons = q.Done, q.AppendCordons(dst.Cordons)
	dst.Members = append(dst.Members, s.placed...)
	dst.Bound = min(dst.Bound, float64(len(dst.Steps)))
}

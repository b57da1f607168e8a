package controller

import (
	"context"
	"slices"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/kube/internal/policy"
	"github.com/snug/snug/repack"
)

// rebalanceCooldown is the minimum time between two rebalancing runs. The metrics API and
// the watcher's polling take about a minute to show the effect of a move.
const rebalanceCooldown = 2 * time.Minute

// planRebalance returns a plan that relieves the nodes above the thresholds of --rebalance,
// or nil if there is none. If only freed nodes can relieve them, it returns those nodes
// instead, which must be released first.
//
// The goals cannot undo each other: a consolidation takes no node above the thresholds,
// and a rebalancing needs a freed node only if the load has risen since it was freed.
// [reconciler.executePlan] also delays the freeing of its destinations.
func planRebalance(ctx context.Context, s *snapshot.Snapshot, state *live.State, p policy.Policy) (plan *repack.Plan, release []string, err error) {
	rules, err := p.Resolve(s.Adapter, s.Now)
	if err != nil {
		return nil, nil, err
	}
	withFreedNodes := rules.Options
	freed := rules.ExcludeFreedNodes()
	if plan, err = searchForRebalance(ctx, s.Cluster, rules.Options, p.Rebalance); err != nil || len(plan.Moves) > 0 {
		return plan, nil, err
	}
	if len(plan.Stays) == 0 || len(freed.Empty) == 0 {
		return nil, nil, nil
	}
	if plan, err = searchForRebalance(ctx, s.Cluster, withFreedNodes, p.Rebalance); err != nil {
		return nil, nil, err
	}
	return nil, slices.DeleteFunc(freed.Empty, func(node string) bool {
		return !slices.Contains(p.Pools, state.Pool(node)) || !slices.ContainsFunc(plan.Moves, func(m repack.Move) bool { return m.To == node })
	}), nil
}

func searchForRebalance(ctx context.Context, cluster *fit.Cluster, o repack.PlanOptions, thresholds map[string]int) (*repack.Plan, error) {
	engine, err := repack.NewPlanner(cluster, o)
	if err != nil {
		return nil, err
	}
	plan := new(repack.Plan)
	return plan, engine.Rebalance(ctx, plan, thresholds)
}

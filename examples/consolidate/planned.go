package main

import (
	"context"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
)

// drainByPlan returns a scale-down step that uses snug's planner, with a tracker for hysteresis.
func drainByPlan(s *simulation) (func() error, error) {
	planner, err := repack.NewPlanner(s.cluster, repack.PlanOptions{
		Item: func(p fit.Placement) repack.Item {
			info, _ := s.cluster.Placement(p)
			item := s.running[info.ID]
			return repack.Item{Daemon: item == nil, Pinned: item != nil && item.pinned}
		},
		Work: 1_000_000, // a millisecond or two, since it plans every minute
	})
	if err != nil {
		return nil, err
	}
	tracker, err := repack.NewTracker(planner, repack.TrackerOptions{Default: repack.Hysteresis{
		Thresholds:    map[string]int{"cpu": s.threshold, "memory": s.threshold},
		MinItemAge:    minAge * time.Minute,
		UnneededFor:   delay * time.Minute,
		DelayAfterAdd: delay * time.Minute,
	}})
	if err != nil {
		return nil, err
	}
	var plan repack.Plan
	return func() error {
		if err := tracker.Consolidate(context.Background(), &plan, time.Unix(int64(s.now)*60, 0)); err != nil {
			return err
		}
		return s.executePlan(&plan)
	}, nil
}

// executePlan applies plan. It needs no cordons, because no item arrives while it runs.
func (s *simulation) executePlan(plan *repack.Plan) error {
	for _, m := range plan.Moves {
		to, _ := s.cluster.LookupNode(m.To)
		if err := s.moveItem(m.ID, to); err != nil {
			return err
		}
	}
	for _, name := range plan.Freed {
		node, _ := s.cluster.LookupNode(name)
		if err := s.removeNode(node); err != nil {
			return err
		}
	}
	return nil
}

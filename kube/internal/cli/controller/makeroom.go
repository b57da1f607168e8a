package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/kube/internal/policy"
	"github.com/snug/snug/repack"
)

const (
	// pendingIntervals is how many intervals a pod must have been unschedulable before room
	// is made for it, which gives the scheduler's preemption and an autoscaler time to act.
	pendingIntervals = 3

	// roomRetryIntervals is how many intervals pass before the same pod or gang is tried again.
	roomRetryIntervals = 10

	// maxRoomSearches limits the searches of one reconciliation.
	maxRoomSearches = 5
)

// planRoom returns a plan that makes room for the first pending pod or gang, in queue order,
// that moves would help, and that target. The plan is nil if there is none.
func (r *reconciler) planRoom(ctx context.Context, s *snapshot.Snapshot, state *live.State, p policy.Policy) (*repack.Plan, policy.Target, error) {
	searchCount, failedShapes := 0, map[fit.Shape]bool{}
	for _, pod := range s.Adapter.Pending() {
		p.Target = policy.Target{Key: pod.Key, Levels: r.env.levels}
		gang := s.Gangs.ByMember[pod.Key]
		if gang != nil {
			if len(gang.Unmodelled) > 0 || len(gang.Bound)+len(gang.Pending) < gang.Min {
				continue
			}
			p.Target.Key, p.Target.Gang = gang.Key, true
		}
		if _, isDeferred := r.retryAfter[p.Target.Key]; isDeferred || !r.isStuck(pod, state.Pods[pod.Key], s.Now) {
			continue
		}
		r.retryAfter[p.Target.Key] = s.Now.Add(roomRetryIntervals * r.options.Interval)
		if gang == nil && failedShapes[pod.Shape] {
			continue
		}
		plan, err := searchForRoom(ctx, s, p, gang)
		if err != nil && !errors.Is(err, fit.ErrNoFit) {
			return nil, p.Target, fmt.Errorf("making room for %s: %w", p.Target.Key, err)
		}
		if err == nil && len(plan.Moves) > 0 {
			return plan, p.Target, nil
		}
		if gang == nil {
			failedShapes[pod.Shape] = true
		}
		if searchCount++; searchCount == maxRoomSearches {
			break
		}
	}
	return nil, policy.Target{}, nil
}

// isStuck reports whether pod, whose object is given, has been unschedulable for long
// enough at time now, and has only constraints that a plan models.
func (r *reconciler) isStuck(pod kube.Pod, object *v1.Pod, now time.Time) bool {
	since := live.FindPodCondition(object, v1.PodScheduled).LastTransitionTime.Time
	return live.IsPodUnschedulable(object) && !pod.Gated && len(pod.Unmodelled) == 0 && object.Status.NominatedNodeName == "" &&
		now.Sub(since) >= pendingIntervals*r.options.Interval
}

// searchForRoom plans for p.Target, which is gang unless that is nil. It returns [fit.ErrNoFit]
// if the target fits already, or if no moves make room for it.
func searchForRoom(ctx context.Context, s *snapshot.Snapshot, p policy.Policy, gang *kube.Gang) (*repack.Plan, error) {
	evaluator := policy.Evaluator{Policy: p}
	defer evaluator.Release()
	planOptions, pending, err := evaluator.Evaluate(s.Adapter, s.Now)
	if err != nil {
		return nil, err
	}
	// The policy confines the plan to its pools, but the target may fit in another.
	var explanation fit.Explanation
	if gang == nil {
		s.Cluster.Explain(&explanation, pending.Shape)
	}
	if explanation.Available > 0 || gang != nil && s.Gangs.CheckFit(gang).Fits {
		return nil, fit.ErrNoFit
	}
	engine, err := repack.NewPlanner(s.Cluster, planOptions)
	if err != nil {
		return nil, err
	}
	plan := new(repack.Plan)
	return plan, engine.MakeRoom(ctx, plan, pending)
}

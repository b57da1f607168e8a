package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/snug/snug/kube/internal/cli/capacity"
	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/kube/internal/marks"
	"github.com/snug/snug/kube/internal/policy"
	"github.com/snug/snug/repack"
)

// A reconciler holds the state of one term of leadership. Its tracker starts with no
// history, so a restart waits for every delay in full.
type reconciler struct {
	env     *environment
	options *Options
	log     *slog.Logger

	store   *stateStore
	watcher *live.Watcher   // nil until started, and after it has failed
	engine  *repack.Planner // the tracker's planner, on the watcher's cluster
	tracker *repack.Tracker

	policy      policy.Policy // the flags, as last resolved against the cluster
	isValidated bool          // whether the flags have been checked against the cluster
	isRecovered bool          // whether the marks of earlier runs are known to be reverted

	// retryAfter holds the time before which a node is not freed, by its name, and before
	// which no room is made for a pending pod or gang, by "namespace/name".
	retryAfter map[string]time.Time

	justFreed    []string          // by the run of the latest reconciliation
	lastMessages map[string]string // for logChange
}

// A decision is what one reconciliation is to do.
type decision struct {
	release  []string     // freed nodes to return to service
	plan     *repack.Plan // nil if there is none to execute
	policy   policy.Policy
	replicas replicaIndex
	cordoned []string           // the freed nodes that only a release makes schedulable
	pods     map[string]*v1.Pod // by key; set only with plan
}

// describePlan returns the log attributes of d.plan.
func (d *decision) describePlan() []any {
	switch moves := slog.Int("moves", len(d.plan.Moves)); {
	case d.policy.Target.Key != "":
		return []any{"goal", "make room", moves, "for", d.policy.Target.Key}
	case len(d.policy.Rebalance) > 0:
		return []any{"goal", "rebalance", moves}
	default:
		return []any{"goal", "consolidate", moves, "nodes_to_free", slices.Sorted(slices.Values(d.plan.Freed))}
	}
}

// reconcile observes the cluster once, and acts on it unless this is a dry run.
func (r *reconciler) reconcile(ctx context.Context) error {
	if err := r.ensureStarted(ctx); err != nil {
		return err
	}
	var d decision
	isWatcherHealthy := false
	err := r.watcher.Read(func(state *live.State) (err error) {
		isWatcherHealthy = true
		d, err = r.decide(ctx, state, time.Now())
		return err
	})
	if !isWatcherHealthy {
		r.stopWatching()
	}
	if err = cmp.Or(err, r.store.saveState(ctx)); err != nil {
		return err
	}
	switch {
	case r.options.isDryRun():
		if d.plan != nil {
			r.logChange("plan", slog.LevelInfo, "would execute a plan; name its pools with --pool to allow that", d.describePlan()...)
		}
		return nil
	case len(d.release) > 0:
		return r.releaseNodes(ctx, d.release)
	case d.plan != nil:
		return r.executePlan(ctx, &d)
	}
	return nil
}

// waitForNextReconciliation waits for one interval, and returns false if ctx has ended. After a run
// that freed nodes it waits only until the watcher shows their marks, because more nodes may have
// completed their delays during the run.
func (r *reconciler) waitForNextReconciliation(ctx context.Context) bool {
	freed := r.justFreed
	r.justFreed = nil
	if len(freed) == 0 {
		return live.Sleep(ctx, r.options.Interval)
	}
	r.watcher.WaitUntil(ctx, r.options.Interval, func(state *live.State) bool {
		return !slices.ContainsFunc(freed, func(name string) bool { return state.Nodes[name] != nil && !marks.IsFreed(state.Nodes[name]) })
	})
	return ctx.Err() == nil
}

// ensureStarted loads the stored state, reverts the changes of a killed or failed run, and
// starts the watcher, each unless it has been done.
func (r *reconciler) ensureStarted(ctx context.Context) (err error) {
	o := r.options
	if r.store == nil {
		var client typedcorev1.ConfigMapInterface
		if !o.isDryRun() {
			client = r.env.clients.Typed.CoreV1().ConfigMaps(o.Driver.LockNamespace)
		}
		if r.store, err = loadState(ctx, client); err != nil {
			return err
		}
	}
	if !r.isRecovered && !o.isDryRun() {
		reverted, err := r.env.driver.Undo(ctx)
		for _, mark := range reverted {
			r.log.Info("reverted a change of an earlier run", "mark", mark.String())
		}
		if r.isRecovered = err == nil; err != nil {
			return err
		}
	}
	if r.watcher != nil {
		return nil
	}
	if !o.isDryRun() {
		missing, err := r.env.clients.FindMissingHandoverPermission(ctx)
		if err != nil {
			return err
		}
		if o.Plan.Policy.NoHandover = missing != ""; o.Plan.Policy.NoHandover {
			r.log.Warn("a permission is missing, so the pods that need a handover stay", "permission", missing)
		}
	}
	r.watcher, err = live.Watch(ctx, r.env.clients, o.Driver.Adapter)
	return err
}

func (r *reconciler) stopWatching() {
	if r.watcher != nil {
		r.watcher.Stop()
	}
	r.watcher, r.engine, r.tracker = nil, nil, nil
}

// decide updates the metrics and the records of workloads from state, and returns what to do.
func (r *reconciler) decide(ctx context.Context, state *live.State, now time.Time) (d decision, err error) {
	maps.DeleteFunc(r.retryAfter, func(_ string, t time.Time) bool { return !now.Before(t) })
	s, err := snapshot.New(state.Adapter, r.env.levels, now)
	if err != nil {
		return d, configError{err}
	}
	defer s.Gangs.Release()
	if d.policy, err = r.resolvePolicy(s, state); err != nil {
		return d, err
	}
	rules, err := d.policy.Resolve(s.Adapter, now)
	if err != nil {
		return d, err
	}
	freed := rules.ExcludeFreedNodes()
	// The ceilings on usage limit moves, but not the scheduler, so they strand nothing.
	if err := rules.SetLimits(false); err != nil {
		return d, err
	}
	pools, err := capacity.Measure(s, rules.Options.Item)
	if err := cmp.Or(err, rules.SetLimits(true)); err != nil {
		return d, err
	}
	metrics := r.env.metrics
	metrics.pools.Store(&pools)
	metrics.freedNodes.Set(float64(len(freed.Empty)))
	d.replicas = indexReplicas(state, &rules.Options)
	occupied, cordoned := classifyFreedNodes(state, freed, d.policy.Pools)
	needed, err := findNeededNodes(state, cordoned)
	if err != nil {
		return d, err
	}
	d.release, d.cordoned = append(occupied, needed...), cordoned
	isBlocked := r.checkOutstandingEvictions(state, d.replicas, now)

	ctx, cancel := context.WithTimeout(ctx, r.options.Plan.Timeout)
	defer cancel()
	// The tracker is called even if its plan will not be executed, to keep its timers accurate.
	plan, err := r.planConsolidation(ctx, s, rules)
	if err != nil {
		return d, err
	}
	r.logDelayedNodes(plan)
	if !isBlocked && len(d.release) == 0 {
		urgent, err := r.planUrgentGoal(ctx, s, state, &d)
		if err != nil {
			return d, err
		}
		plan = cmp.Or(urgent, plan)
	}
	metrics.plannedNodes.Set(float64(len(plan.Freed)))
	metrics.plannedMoves.Set(float64(len(plan.Moves)))
	if !isBlocked && len(plan.Freed)+len(plan.Moves) > 0 {
		d.plan, d.pods = plan, maps.Clone(state.Pods)
	}
	return d, nil
}

// planUrgentGoal returns a plan that makes room or else rebalances, both of which precede
// consolidation, or nil if there is none. It updates the policy and the releases of d to match.
func (r *reconciler) planUrgentGoal(ctx context.Context, s *snapshot.Snapshot, state *live.State, d *decision) (plan *repack.Plan, err error) {
	if r.options.MakeRoom {
		if plan, d.policy.Target, err = r.planRoom(ctx, s, state, d.policy); plan != nil || err != nil {
			return plan, err
		}
	}
	if len(r.policy.Rebalance) == 0 || s.Now.Sub(r.store.RebalancedAt) < rebalanceCooldown {
		return nil, nil
	}
	rebalancing := d.policy
	rebalancing.Rebalance, rebalancing.UsageCeilings = r.policy.Rebalance, nil
	if plan, d.release, err = planRebalance(ctx, s, state, rebalancing); plan != nil {
		d.policy = rebalancing
	}
	return plan, err
}

// resolvePolicy returns the policy for this reconciliation. The first call fails with a
// [configError] if the flags do not suit the cluster; later calls tolerate changes to it.
func (r *reconciler) resolvePolicy(s *snapshot.Snapshot, state *live.State) (policy.Policy, error) {
	o := r.options
	if s.Cluster.NumNodes() == 0 {
		return policy.Policy{}, errors.New("the cluster has no nodes")
	}
	if resolved, err := planner.ResolvePolicy(s, o.Plan); err == nil {
		r.policy = resolved
	} else if !r.isValidated {
		return resolved, configError{err}
	}
	result := r.policy
	result.Threshold = nil // the tracker applies the thresholds
	result.Rebalance, result.UsageCeilings = nil, r.policy.Rebalance
	result.PinnedWorkloads = r.store.listBackoffWorkloads(s.Now)
	r.env.metrics.backoffWorkloads.Set(float64(len(result.PinnedWorkloads)))
	if err := r.checkPools(s, state); err != nil && !r.isValidated {
		return result, configError{err}
	} else if err != nil {
		return result, err
	}
	for _, resource := range slices.Sorted(maps.Keys(r.policy.Rebalance)) {
		if !policy.HasUsage(s.Cluster, resource) {
			r.logChange("usage "+resource, slog.LevelWarn, "the metrics API reports no usage, so --rebalance uses requests", "resource", resource)
		}
	}
	result.Pools, r.isValidated = o.Pools, true
	return result, nil
}

// planConsolidation returns the tracker's plan under rules.
func (r *reconciler) planConsolidation(ctx context.Context, s *snapshot.Snapshot, rules *policy.Rules) (plan *repack.Plan, err error) {
	for key := range r.retryAfter {
		if id, isNode := s.Cluster.LookupNode(key); isNode {
			rules.Options.Candidates.Remove(id)
		}
	}
	if r.tracker == nil {
		if r.engine, err = repack.NewPlanner(s.Cluster, rules.Options); err != nil {
			return nil, err
		}
		// Nodes with devices may join later, so their resources are included from the start.
		resources := slices.Concat(s.MainResources(), r.options.Common.Model.Devices)
		thresholds, err := r.options.Plan.Threshold.Resolve(resources, slices.Concat(resources, slices.Collect(maps.Keys(r.policy.Threshold))))
		if err != nil {
			return nil, err
		}
		hysteresis := repack.Hysteresis{Thresholds: thresholds, UnneededFor: r.options.UnneededFor, DelayAfterAdd: r.options.DelayAfterAdd}
		if r.tracker, err = repack.NewTracker(r.engine, repack.TrackerOptions{Default: hysteresis}); err != nil {
			return nil, configError{err}
		}
	} else if err := r.engine.SetOptions(rules.Options); err != nil {
		return nil, err
	}
	plan = new(repack.Plan)
	return plan, r.tracker.Consolidate(ctx, plan, s.Now)
}

// logDelayedNodes logs how many underused nodes plan omits because of the delays, whenever that changes.
func (r *reconciler) logDelayedNodes(plan *repack.Plan) {
	count := 0
	for _, stay := range plan.Stays {
		if stay.Cause == repack.CauseWaiting || stay.Cause == repack.CauseAdded {
			count++
		}
	}
	r.logChange("delays", slog.LevelInfo, "underused nodes that wait for the delays", "count", count,
		"unneeded_for", r.options.UnneededFor.String(), "delay_after_add", r.options.DelayAfterAdd.String())
}

// logChange logs message, unless the previous call with the same topic logged the same.
func (r *reconciler) logChange(topic string, level slog.Level, message string, attributes ...any) {
	if text := fmt.Sprint(message, attributes); r.lastMessages[topic] != text {
		r.lastMessages[topic] = text
		r.log.Log(context.Background(), level, message, attributes...)
	}
}

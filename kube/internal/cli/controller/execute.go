package controller

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/snug/snug/kube/drive"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/kube/internal/policy"
	"github.com/snug/snug/repack"
)

// The reasons of the Events that the controller records.
const (
	reasonEvicted           = "Evicted"
	reasonFreed             = "Freed"
	reasonReleased          = "Released"
	reasonMoveFailed        = "MoveFailed"
	reasonReplacementFailed = "ReplacementFailed"
)

// A replicaIndex holds the workload of each bound pod, and each workload's replica counts.
type replicaIndex struct {
	workloadByPod map[string]string
	ready         map[string]int
	specs         map[string]repack.Workload // of the workloads that have pods, bound or pending
}

func indexReplicas(state *live.State, o *repack.PlanOptions) replicaIndex {
	cluster := state.Adapter.Cluster()
	index := replicaIndex{workloadByPod: map[string]string{}, ready: map[string]int{}, specs: maps.Clone(o.Workloads)}
	for id := range cluster.Nodes() {
		for placement := range cluster.Placements(id) {
			if item := o.Item(placement); item.Workload != "" && !item.Daemon {
				info, _ := cluster.Placement(placement)
				index.workloadByPod[info.ID] = item.Workload
				if !item.Unready {
					index.ready[item.Workload]++
				}
				// A custom owner's Replicas only counts its pods, so a missing one would pass for a scale-down.
				if pod := state.Pods[info.ID]; pod != nil && state.Controller(pod) == nil {
					index.specs[item.Workload] = repack.Workload{}
				}
			}
		}
	}
	return index
}

// checkOutstandingEvictions updates the record of each workload with an outstanding
// eviction, and reports whether evictions must wait, as while one is less available than it was.
func (r *reconciler) checkOutstandingEvictions(state *live.State, replicas replicaIndex, now time.Time) (isBlocked bool) {
	failedCount := 0
	for workload, w := range r.store.Workloads {
		if !w.isOutstanding() {
			continue
		}
		spec, hasPods := replicas.specs[workload]
		replacement := state.Pods[w.Replacement]
		isReplacementUnready := replacement != nil && replacement.DeletionTimestamp == nil &&
			!live.IsPodReady(replacement) && replacement.Status.Phase != v1.PodSucceeded && replacement.Status.Phase != v1.PodFailed
		if !isReplacementUnready && (!hasPods || replicas.ready[workload] >= min(w.ExpectedReady, cmp.Or(spec.Replicas, w.ExpectedReady))) {
			if w.Failed {
				w.startBackoff(now, r.options.Backoff)
				r.log.Info("a workload has recovered", "workload", workload, "backoff_until", w.BackoffUntil)
			}
			isBlocked = isBlocked || w.Failed // this reconciliation's policy predates the backoff
			w.clearEviction()
			continue
		}
		isBlocked = true
		if !w.Failed && now.Sub(w.EvictedAt) >= r.options.Driver.Steps.MoveTimeout { // its run was interrupted
			r.recordFailedReplacement(workload, w)
			r.env.metrics.failures.Inc()
		}
		if w.Failed {
			failedCount++
			// The recorder aggregates repeated Events, and repeating keeps this one from expiring.
			r.env.events.Eventf(newPodReference(cmp.Or(w.Replacement, w.Pod), replacement), v1.EventTypeWarning, reasonReplacementFailed,
				"snug evicts nothing until %s has %d Ready replicas again: %s", workload, w.ExpectedReady, cmp.Or(w.Cause, "the replacement is not Ready"))
		}
	}
	r.env.metrics.failedReplacements.Set(float64(failedCount))
	return isBlocked
}

func (r *reconciler) recordFailedReplacement(workload string, w *workloadRecord) {
	w.Failed = true
	r.log.Error("a replacement pod has failed, so nothing is evicted until it recovers",
		"workload", workload, "pod", w.Pod, "replacement", w.Replacement, "cause", w.Cause)
}

// newPodReference returns a reference for Events to the pod with the given key. pod may be nil.
func newPodReference(key string, pod *v1.Pod) *v1.ObjectReference {
	namespace, podName, _ := strings.Cut(key, "/")
	reference := &v1.ObjectReference{APIVersion: "v1", Kind: kinds.Pod, Namespace: namespace, Name: podName}
	if pod != nil {
		reference.UID = pod.UID
	}
	return reference
}

// newNodeReference returns a reference for Events to a node. As in the kubelet's Events, its UID is its name.
func newNodeReference(nodeName string) *v1.ObjectReference {
	return &v1.ObjectReference{APIVersion: "v1", Kind: kinds.Node, Name: nodeName, UID: types.UID(nodeName)}
}

// releaseNodes returns the named freed nodes to service.
func (r *reconciler) releaseNodes(ctx context.Context, names []string) error {
	released, err := r.env.driver.Release(ctx, names...)
	for _, mark := range released {
		r.log.Info("returned a node to service", "node", mark.Name)
		r.env.events.Event(newNodeReference(mark.Name), v1.EventTypeNormal, reasonReleased, "snug returned the node to service, because pods need it")
		r.env.metrics.nodesReleased.Inc()
	}
	return err
}

// executePlan runs the driver on d.plan. The workloads that it moves are stored first, so
// that the next leader after a kill waits for their replacements.
func (r *reconciler) executePlan(ctx context.Context, d *decision) error {
	isRebalance := len(d.policy.Rebalance) > 0
	if isRebalance {
		r.store.RebalancedAt = time.Now()
	}
	for _, move := range d.plan.Moves {
		r.recordEviction(d, move.ID)
	}
	if err := r.store.saveState(ctx); err != nil {
		return err
	}
	r.log.Info("executing a plan", d.describePlan()...)
	result, err := r.runDriver(ctx, d)
	r.recordResult(d, result, err == nil)
	if isRebalance {
		r.store.RebalancedAt = time.Now()
	}
	if len(d.plan.Freed) == 0 {
		// The pods that were moved to make room or to rebalance have no metrics yet, so a
		// consolidation would judge them by their requests, and could move them back.
		for _, move := range result.Moves {
			r.retryAfter[move.To] = time.Now().Add(r.options.DelayAfterAdd)
		}
	}
	if result.DryRunsSkipped {
		r.logChange("dry run", slog.LevelWarn, "the controller may not create pods, so replacements are not checked with a dry run")
	}
	r.isRecovered = !errors.Is(err, drive.ErrMarksLeft)
	if errors.Is(err, errRunStopped) && r.isRecovered {
		err = nil
	} else if err == nil {
		r.justFreed = result.Freed
	}
	return errors.Join(err, r.store.saveState(ctx))
}

// errRunStopped is the cause with which the controller itself ends a run early.
var errRunStopped = errors.New("the run was stopped")

// runDriver executes d.plan on the controller's own watcher. It stops the run at the time limit,
// and if pods need a node of d.cordoned, because no node can be released during a run.
func (r *reconciler) runDriver(ctx context.Context, d *decision) (drive.Result, error) {
	ctx, cancel := context.WithCancelCause(live.NewContext(ctx, r.watcher))
	defer cancel(nil)
	if r.options.TimeLimit > 0 {
		defer time.AfterFunc(r.options.TimeLimit, func() { cancel(errRunStopped) }).Stop()
	}
	evaluator := &policy.Evaluator{Policy: d.policy}
	defer r.watcher.Read(func(*live.State) error { evaluator.Release(); return nil }) //nolint:errcheck // a failed watcher is discarded

	o := r.options.Driver
	o.Goal, o.SteerPools = evaluator.Evaluate, d.policy.Pools
	o.Steps.Substitute = false // a substitute would not have waited for the tracker's delays
	o.Report = func(event drive.Event) {
		r.recordEvent(ctx, d, event)
		if event.Action == repack.ActionWait && r.isAnyNodeNeeded(d.cordoned) {
			cancel(errRunStopped)
		}
	}
	driver, err := drive.New(r.env.config, o)
	if err != nil {
		return drive.Result{}, err
	}
	return driver.Run(ctx, d.plan)
}

// isAnyNodeNeeded reports whether an unschedulable pod would fit one of the cordoned nodes.
func (r *reconciler) isAnyNodeNeeded(cordoned []string) bool {
	var needed []string
	_ = r.watcher.Read(func(state *live.State) (err error) { // the next reconciliation reports an error
		needed, err = findNeededNodes(state, cordoned)
		return err
	})
	return len(needed) > 0
}

// recordEviction notes that the pod with the given key may be evicted from now on.
func (r *reconciler) recordEviction(d *decision, key string) {
	if workload := d.replicas.workloadByPod[key]; workload != "" {
		w := r.store.ensureRecord(workload)
		w.EvictedAt, w.ExpectedReady, w.Pod = time.Now(), d.replicas.ready[workload], key
	}
}

func (r *reconciler) recordEvent(ctx context.Context, d *decision, event drive.Event) {
	switch {
	case event.Refusal != nil:
		r.log.Warn("the cluster rejected a move", "pod", event.ID, "error", event.Refusal.Error())
	case event.Action == repack.ActionEvict:
		r.log.Info("evicted a pod", "pod", event.ID, "node", event.Node)
		r.env.events.Eventf(newPodReference(event.ID, d.pods[event.ID]), v1.EventTypeNormal, reasonEvicted, "snug moved the pod off node %s", event.Node)
		r.env.metrics.evictions.Inc()
		r.recordEviction(d, event.ID)
		if err := r.store.saveState(ctx); err != nil {
			r.log.Error("storing an eviction failed", "error", err)
		}
	}
}

// recordResult updates the metrics, the Events and the stored records after a run. If the
// run did not finish, its evictions remain outstanding until the cluster shows otherwise.
func (r *reconciler) recordResult(d *decision, result drive.Result, isFinished bool) {
	now := time.Now()
	r.log.Info("executed a plan", "freed_nodes", result.Freed, "moves", len(result.Moves), "failures", len(result.Setbacks))
	r.env.metrics.moves.Add(float64(len(result.Moves)))
	r.env.metrics.nodesFreed.Add(float64(len(result.Freed)))
	for _, node := range result.Freed {
		r.env.events.Event(newNodeReference(node), v1.EventTypeNormal, reasonFreed, "snug freed the node: it holds only daemons, and can be removed")
	}
	isDegraded := map[string]bool{}
	for _, degradation := range result.Degraded {
		isDegraded[degradation.Workload] = true
		w := r.store.ensureRecord(degradation.Workload)
		w.EvictedAt, w.ExpectedReady = cmp.Or(w.EvictedAt, now), d.replicas.ready[degradation.Workload]
		w.Pod, w.Replacement, w.Cause = degradation.ID, degradation.Replacement, result.Causes[degradation.ID]
		if isFinished {
			r.recordFailedReplacement(degradation.Workload, w)
		}
	}
	if !isFinished {
		return
	}
	for workload, w := range r.store.Workloads {
		if !isDegraded[workload] {
			w.clearEviction()
		}
	}
	for _, setback := range result.Setbacks {
		r.log.Warn("a node or a pod could not be moved", "node", setback.Node, "pod", setback.ID, "reason", setback.Reason)
		r.retryAfter[setback.Node] = now.Add(max(r.options.UnneededFor, roomRetryIntervals*r.options.Interval))
		if setback.ID == "" {
			continue
		}
		r.env.metrics.failures.Inc()
		r.env.events.Event(newPodReference(setback.ID, d.pods[setback.ID]), v1.EventTypeWarning, reasonMoveFailed, setback.String())
		// The backoff of a degraded workload starts when it recovers.
		if workload := d.replicas.workloadByPod[setback.ID]; workload != "" && !isDegraded[workload] {
			if w := r.store.ensureRecord(workload); !now.Before(w.BackoffUntil) {
				w.startBackoff(now, r.options.Backoff)
			}
		}
	}
}

package drive

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/kube/internal/policy"
	"github.com/snug/snug/repack"
)

// An observer converts the watched state of a cluster into views for a planner or a stepper.
type observer struct {
	driver      *Driver
	watcher     *live.Watcher
	stop        func() // stops the watcher, unless it is the caller's
	canHandOver bool   // whether the client has the permissions that a handover needs

	// plannedNodes holds the nodes that the plan in progress frees, sorted. They remain
	// candidates even if an earlier run has freed them already.
	plannedNodes []string
}

// startObserver returns an observer of shared or, if that is nil, of a new watcher. The caller must call its stop.
func (d *Driver) startObserver(ctx context.Context, shared *live.Watcher) (*observer, error) {
	missing, err := d.clients.FindMissingHandoverPermission(ctx)
	if err != nil {
		return nil, err
	}
	if missing != "" && d.options.Handover {
		return nil, fmt.Errorf("a handover needs the permission to %s in all namespaces", missing)
	}
	o := &observer{driver: d, watcher: shared, stop: func() {}, canHandOver: missing == ""}
	if shared == nil {
		o.watcher, err = live.Watch(ctx, d.clients, d.options.Adapter)
		o.stop = o.watcher.Stop
	}
	return o, err
}

// withView calls use with the current view and state, which do not change until it returns.
func (o *observer) withView(use func(repack.View, *live.State) error) error {
	return o.watcher.Read(func(state *live.State) (err error) {
		v := repack.View{Cluster: state.Adapter.Cluster(), Now: time.Now(), Waiting: listWaitingPods(state)}
		v.Status = func(p fit.Placement) repack.Status { return o.describeStatus(state, p) }
		if v.Options, v.For, err = o.driver.options.Goal(state.Adapter, v.Now); err != nil {
			return err
		}
		if !o.canHandOver {
			policy.DisableHandover(&v.Options)
		}
		if !hasPendingWork(v.For) {
			freed := policy.FindFreedNodes(v.Cluster, v.Options.Item).Empty
			policy.ExcludeFreedNodes(&v.Options, v.Cluster, slices.DeleteFunc(freed, func(name string) bool {
				_, isPlanned := slices.BinarySearch(o.plannedNodes, name)
				return isPlanned
			}))
		}
		return use(v, state)
	})
}

// listWaitingPods returns the pods that the scheduler has yet to place, including the
// replacements that controllers will create once terminating pods are gone.
func listWaitingPods(state *live.State) (waiting []repack.Waiting) {
	for _, pending := range state.Adapter.Pending() {
		if pod := state.Pods[pending.Key]; !pending.Gated {
			waiting = append(waiting, repack.Waiting{
				ID: pending.Key, Workload: findReplicaGroup(state, pod), Shape: pending.Shape, Unschedulable: live.IsPodUnschedulable(pod),
			})
		}
	}
	for _, pod := range state.Pods {
		if pod.DeletionTimestamp != nil { // otherwise the disruption policy need not be computed
			for _, old := range state.Adapter.Mobility(kube.MobilityOptions{}).Replacing() {
				waiting = append(waiting, repack.Waiting{ID: old.Key, Workload: findReplicaGroup(state, state.Pods[old.Key]), Shape: old.Shape})
			}
			break
		}
	}
	return waiting
}

func (o *observer) describeStatus(state *live.State, p fit.Placement) repack.Status {
	info, _ := state.Adapter.Cluster().Placement(p)
	pod := state.Pods[info.ID]
	if pod == nil {
		return repack.Status{} // p is a placeholder for devices that no pod holds
	}
	isReady := live.IsPodReady(pod)
	return repack.Status{
		Workload: findReplicaGroup(state, pod), Starting: !isReady, Stopping: pod.DeletionTimestamp != nil,
		Failing:  !isReady && describeContainerError(pod) != "",
		Handover: o.driver.options.Handover && isReady && canSurge(state.Deployment(pod)),
	}
}

// findReplicaGroup returns the [repack.Status.Workload] of pod: an identifier of the pods
// among which its replacement will appear. It is empty if the replacement reuses the pod's
// name. Availability rules use [repack.Item.Workload] instead.
func findReplicaGroup(state *live.State, pod *v1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == kinds.StatefulSet {
		return ""
	}
	if deployment := state.Deployment(pod); deployment != nil {
		return string(deployment.UID) // during a rollout, the replacement may belong to another ReplicaSet
	}
	return string(owner.UID)
}

package drive

import (
	"cmp"
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/kube/internal/marks"
)

// A handover is a Deployment that has been scaled up by one, to replace one of its pods.
type handover struct {
	pod        *v1.Pod
	deployment string
	value      marks.Value // of the Deployment's mark
}

var (
	errCannotSurge   = refusalError{errors.New("its Deployment no longer allows a handover")}
	errPodNotRemoved = refusalError{errors.New("its Deployment did not remove it when scaled down")}
)

// canSurge reports whether d, which may be nil, may run one more replica temporarily, and
// nothing else is changing its pods. The pods of an autoscaled Deployment have
// [repack.Item.StopFirst], which also rules out a handover.
func canSurge(d *appsv1.Deployment) bool {
	if d == nil || d.Spec.Paused || d.Spec.Strategy.RollingUpdate == nil || metav1.GetControllerOfNoCopy(d) != nil {
		return false
	}
	surge, err := intstr.GetScaledValueFromIntOrPercent(d.Spec.Strategy.RollingUpdate.MaxSurge, int(*d.Spec.Replicas), true)
	return err == nil && surge > 0 && d.Status.UpdatedReplicas == d.Status.Replicas
}

// startHandover scales the Deployment of pod, whose key is given, up by one.
func (r *run) startHandover(ctx context.Context, key string, pod *v1.Pod) error {
	deployment, err := r.watcher.Query(func(state *live.State) *appsv1.Deployment { return state.Deployment(pod) })
	if deployment == nil {
		return cmp.Or[error](err, errCannotSurge)
	}
	h := handover{pod: pod, deployment: deployment.Name}
	version, err := patchObject(ctx, r.client.AppsV1().Deployments(pod.Namespace), h.deployment, func(d *appsv1.Deployment) {
		h.value = marks.Value{}
		if _, inProgress := d.Labels[marks.HandoverKey]; !inProgress && canSurge(d) {
			h.value = addSurgeReplica(d, r.id)
		}
	})
	switch {
	case err != nil:
		return classifyError(err)
	case version == "" || h.value == marks.Value{}:
		return errCannotSurge
	}
	r.handovers[key] = h
	return nil
}

// finishHandover scales the Deployment back, so that it removes the old pod with the given
// key. An eviction would only make it start another. The number of Ready replicas never
// falls below the original count, so the disruption budget holds.
func (r *run) finishHandover(ctx context.Context, key string) error {
	h := r.handovers[key]
	_, err := patchObject(ctx, r.client.CoreV1().Pods(h.pod.Namespace), h.pod.Name, func(pod *v1.Pod) { lowerDeletionCost(pod, r.id) })
	if err != nil {
		return classifyError(err)
	}
	isTerminating := func(state *live.State) bool {
		pod := state.Pods[key]
		return pod == nil || pod.DeletionTimestamp != nil
	}
	// The ReplicaSet controller must observe the cost before the replica count.
	r.watcher.WaitUntil(ctx, requestTimeout, func(state *live.State) bool { return isTerminating(state) || len(listPodMarks(state.Pods[key])) > 0 })
	live.Sleep(ctx, propagationDelay)

	_, err = patchObject(ctx, r.client.AppsV1().Deployments(h.pod.Namespace), h.deployment, func(d *appsv1.Deployment) { removeSurgeReplica(d, h.value) })
	if err != nil {
		return classifyError(err)
	}
	if !r.watcher.WaitUntil(ctx, requestTimeout, isTerminating) {
		return errPodNotRemoved // the controller chose an unready pod, or someone else scaled the Deployment
	}
	return r.closeHandover(ctx, key)
}

// closeHandover restores the replica count and removes the marks of the handover of the pod
// with the given key. If the new pod is not Ready, it is the one that the Deployment removes.
func (r *run) closeHandover(ctx context.Context, key string) error {
	h, ok := r.handovers[key]
	if !ok {
		return nil
	}
	_, err := patchObject(ctx, r.client.CoreV1().Pods(h.pod.Namespace), h.pod.Name, func(pod *v1.Pod) {
		value, err := marks.Parse(marks.DeletionCostKey, pod.Annotations[marks.DeletionCostKey])
		if err == nil && value.RunID == r.id && pod.DeletionTimestamp == nil {
			restoreDeletionCost(pod, value)
		}
	})
	if err != nil {
		return err
	}
	delete(r.handovers, key)
	_, err = patchObject(ctx, r.client.AppsV1().Deployments(h.pod.Namespace), h.deployment, func(d *appsv1.Deployment) { revertHandover(d, h.value) })
	return err
}

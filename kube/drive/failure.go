package drive

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/repack"
)

// eventTimeout bounds a list of Events, which only improves a message.
const eventTimeout = 5 * time.Second

// readProgress returns the stepper's progress, with the cause of each failed replacement appended
// to the reason of its setback. It looks up a cause only once, when the setback is new.
func (r *run) readProgress(ctx context.Context) repack.Progress {
	progress := r.stepper.Progress()
	for _, setback := range progress.Setbacks[len(r.setbacks):] {
		if cause := r.findCause(ctx, setback.ID, setback.Replacement); cause != "" {
			setback.Reason += ": " + cause
		}
		r.setbacks = append(r.setbacks, setback)
	}
	progress.Setbacks = slices.Clone(r.setbacks)
	return progress
}

// findCause returns why the pod replacementKey is not Ready or, if there is no such pod, why
// the controller of the pod movedKey has not created one. It returns "" if nothing shows why.
func (r *run) findCause(ctx context.Context, movedKey, replacementKey string) string {
	var replacement *v1.Pod
	var controller kinds.Object
	_ = r.watcher.Read(func(state *live.State) error { // a failed watcher shows no cause
		if replacement = state.Pods[replacementKey]; r.movedPods[movedKey] != nil {
			controller = state.Controller(r.movedPods[movedKey])
		}
		return nil
	})
	switch {
	case replacement != nil && live.IsPodUnschedulable(replacement):
		return live.FindPodCondition(replacement, v1.PodScheduled).Message
	case replacement != nil:
		if cause := describeContainerError(replacement); cause != "" {
			return cause
		}
		return cmp.Or(r.findLatestWarning(ctx, replacement.Namespace, replacement.UID), live.FindPodCondition(replacement, v1.PodReady).Message)
	case controller == nil:
		return ""
	}
	if replicaSet, ok := controller.(*appsv1.ReplicaSet); ok {
		for _, condition := range replicaSet.Status.Conditions {
			if condition.Type == appsv1.ReplicaSetReplicaFailure && condition.Status == v1.ConditionTrue {
				return condition.Reason + ": " + condition.Message
			}
		}
	}
	return r.findLatestWarning(ctx, controller.GetNamespace(), controller.GetUID())
}

// findLatestWarning returns the reason and message of the latest Warning Event of the
// object with uid. It returns "" if there is none, or if Events cannot be listed.
func (r *run) findLatestWarning(ctx context.Context, namespace string, uid types.UID) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), eventTimeout)
	defer cancel()
	selector := fields.Set{"involvedObject.uid": string(uid), "type": v1.EventTypeWarning}
	events, err := r.client.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	latest := slices.MaxFunc(events.Items, func(a, b v1.Event) int {
		return cmp.Or(a.LastTimestamp.Time, a.EventTime.Time).Compare(cmp.Or(b.LastTimestamp.Time, b.EventTime.Time))
	})
	return latest.Reason + ": " + latest.Message
}

// describeContainerError returns the first error that keeps a container of pod from
// running, such as CrashLoopBackOff or ImagePullBackOff, or "" if there is none.
func describeContainerError(pod *v1.Pod) string {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		switch waiting, terminated := status.State.Waiting, status.State.Terminated; {
		case waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason):
			return strings.TrimSuffix(fmt.Sprintf("container %s: %s: %s", status.Name, waiting.Reason, waiting.Message), ": ")
		case terminated != nil && terminated.ExitCode != 0:
			return fmt.Sprintf("container %s: %s: exit code %d", status.Name, terminated.Reason, terminated.ExitCode)
		}
	}
	return ""
}

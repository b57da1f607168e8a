package drive

import (
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/live"
)

// dryRunTTL is how long the result of a dry run applies to other pods of the same controller.
const dryRunTTL = time.Minute

// A rejectionError is an admission plugin's rejection of a replacement pod. Its message
// follows the name of the pod to be replaced.
type rejectionError struct{ cause error }

func (e rejectionError) Error() string {
	return "has a replacement that the API server rejects in a dry run: " + e.cause.Error()
}

func (e rejectionError) Unwrap() error { return e.cause }

type dryRunResult struct {
	time time.Time
	err  error // nil or a rejectionError
}

// checkReplacement creates the replacement of the pod with the given key as a server-side dry run.
// That reveals what the scheduling model cannot: quotas, Pod Security, policies and webhooks.
//
// It returns a [rejectionError] if the API server would not admit the replacement. It returns nil
// if the pod is gone or has no controller, or if the client may not create pods.
func (r *run) checkReplacement(ctx context.Context, key string) error {
	replacement, err := r.watcher.Query(func(state *live.State) *v1.Pod {
		if pod := state.Pods[key]; pod != nil && metav1.GetControllerOfNoCopy(pod) != nil {
			return buildReplacement(pod, state.Controller(pod))
		}
		return nil
	})
	if err != nil || replacement == nil {
		return err
	}
	owner := replacement.OwnerReferences[0].UID
	if result, ok := r.dryRuns[owner]; ok && time.Since(result.time) < dryRunTTL {
		return result.err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err = r.client.CoreV1().Pods(replacement.Namespace).Create(ctx, replacement, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	switch {
	case err == nil, apierrors.IsAlreadyExists(err): // the name is checked after admission
		err = nil
	case apierrors.IsForbidden(err) && isAuthorizationError(err):
		r.dryRunsSkipped, err = true, nil
	case errors.As(classifyError(err), new(refusalError)):
		err = rejectionError{err}
	default:
		return err
	}
	r.dryRuns[owner] = dryRunResult{time.Now(), err}
	return err
}

// buildReplacement returns the pod that controller would create in place of pod. If
// controller is nil, the running pod's own spec substitutes for the template.
func buildReplacement(pod *v1.Pod, controller kinds.Object) *v1.Pod {
	var template *v1.PodTemplateSpec
	switch controller := controller.(type) {
	case *appsv1.ReplicaSet:
		template = controller.Spec.Template.DeepCopy()
	case *v1.ReplicationController:
		template = controller.Spec.Template.DeepCopy()
	case *batchv1.Job:
		template = controller.Spec.Template.DeepCopy()
	case *appsv1.StatefulSet:
		template = buildStatefulSetTemplate(pod, controller)
	}
	if template == nil {
		template = (&v1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}).DeepCopy()
		template.Spec.NodeName, template.Spec.EphemeralContainers = "", nil
	}
	owner := metav1.GetControllerOf(pod)
	owner.BlockOwnerDeletion = nil // setting it may need a permission on the owner's finalizers
	replacement := &v1.Pod{Spec: template.Spec,
		Namespace: pod.Namespace, GenerateName: owner.Name + "-", OwnerReferences: []metav1.OwnerReference{*owner},
		Labels: template.Labels, Annotations: template.Annotations}
	if owner.Kind == kinds.StatefulSet {
		replacement.Name = pod.Name
	}
	return replacement
}

// buildStatefulSetTemplate returns the template of set with the identity and the claimed
// volumes of pod, which the StatefulSet controller adds.
func buildStatefulSetTemplate(pod *v1.Pod, set *appsv1.StatefulSet) *v1.PodTemplateSpec {
	template := set.Spec.Template.DeepCopy()
	template.Spec.Hostname, template.Spec.Subdomain = pod.Spec.Hostname, pod.Spec.Subdomain
	for _, key := range []string{appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel, appsv1.StatefulSetRevisionLabel} {
		if value, ok := pod.Labels[key]; ok {
			metav1.SetMetaDataLabel(&template.ObjectMeta, key, value)
		}
	}
	for _, claim := range set.Spec.VolumeClaimTemplates {
		volumes := slices.DeleteFunc(template.Spec.Volumes, func(v v1.Volume) bool { return v.Name == claim.Name })
		template.Spec.Volumes = append(volumes, v1.Volume{Name: claim.Name,
			PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + "-" + pod.Name}})
	}
	return template
}

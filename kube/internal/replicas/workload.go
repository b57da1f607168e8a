package replicas

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/manifest"
)

// A Workload is a controller that creates pods from a template.
type Workload struct {
	Kind, Namespace, Name string

	// Existing is the number of its pods that are in the input, and Missing the number
	// that its controller would create. Missing is 0 for a DaemonSet, whose pods depend on the nodes.
	Existing, Missing int

	// ReportedPods is the number of pods in its status. If Existing is 0, those pods
	// are missing from the input, unless the workload was copied from another cluster.
	ReportedPods int

	apiVersion string
	replicas   int

	// Few workloads of a large cluster lack pods, and a decoded one takes several kilobytes. So
	// definition is nil, and encoded holds the object, until decodeDefinition is called.
	*definition
	encoded []byte

	isFromFile  bool
	daemonNodes map[string]bool // the nodes of a DaemonSet's pods
}

// A definition holds the parts of a workload's object from which pods are generated.
type definition struct {
	object   metav1.Object
	template *v1.PodTemplateSpec
	selector *metav1.LabelSelector
	claims   []v1.PersistentVolumeClaim

	podSelector labels.Selector // nil until selectsPod is called
}

// encodeDefinition replaces the definition of w, which must be of a built-in kind, by its encoding.
func (w *Workload) encodeDefinition() {
	if encoded, err := w.object.(manifest.ProtoMessage).Marshal(); err == nil {
		w.definition, w.encoded = nil, encoded
	}
}

// decodeDefinition undoes encodeDefinition.
func (w *Workload) decodeDefinition() {
	if w.definition == nil {
		obj := kinds.All[slices.IndexFunc(kinds.All, func(k kinds.Kind) bool { return k.Name == w.Kind })].New()
		_ = obj.(manifest.ProtoMessage).Unmarshal(w.encoded) // cannot fail on the result of Marshal
		w.definition, w.encoded = newWorkload(obj).definition, nil
	}
}

// selectsPod reports whether the selector of w matches pod. An empty or invalid one matches nothing.
func (w *Workload) selectsPod(pod *v1.Pod) bool {
	if w.decodeDefinition(); w.podSelector == nil {
		var err error
		if w.podSelector, err = metav1.LabelSelectorAsSelector(w.selector); err != nil || w.podSelector.Empty() {
			w.podSelector = labels.Nothing()
		}
	}
	return w.podSelector.Matches(labels.Set(pod.Labels))
}

// Key returns "namespace/name".
func (w *Workload) Key() string { return w.Namespace + "/" + w.Name }

// IsCreated reports whether w came from an API server, directly or in a dump, and not from a manifest.
func (w *Workload) IsCreated() bool { return w.object.GetUID() != "" }

// RunsOn reports whether the DaemonSet w has a pod on the named node.
func (w *Workload) RunsOn(node string) bool { return w.daemonNodes[node] }

// newWorkload returns nil if obj is not a workload, or if its replicas are those of its controller.
func newWorkload(obj runtime.Object) *Workload {
	w := &Workload{apiVersion: "apps/v1", definition: &definition{template: manifest.Template(obj)}}
	var replicas *int32
	var reported int32
	switch o := obj.(type) {
	case *appsv1.Deployment:
		w.Kind, w.object, w.selector, replicas, reported = kinds.Deployment, o, o.Spec.Selector, o.Spec.Replicas, o.Status.Replicas
	case *appsv1.ReplicaSet:
		w.Kind, w.object, w.selector, replicas, reported = kinds.ReplicaSet, o, o.Spec.Selector, o.Spec.Replicas, o.Status.Replicas
	case *appsv1.StatefulSet:
		w.Kind, w.object, w.selector, replicas, reported = kinds.StatefulSet, o, o.Spec.Selector, o.Spec.Replicas, o.Status.Replicas
		w.claims = o.Spec.VolumeClaimTemplates
	case *appsv1.DaemonSet:
		w.Kind, w.object, w.selector, reported = kinds.DaemonSet, o, o.Spec.Selector, o.Status.CurrentNumberScheduled
		w.daemonNodes = map[string]bool{}
	case *v1.ReplicationController:
		w.Kind, w.object, replicas, reported = kinds.ReplicationController, o, o.Spec.Replicas, o.Status.Replicas
		w.apiVersion, w.selector = "v1", &metav1.LabelSelector{MatchLabels: o.Spec.Selector}
	case *batchv1.Job:
		w.Kind, w.object, w.selector, replicas, reported = kinds.Job, o, o.Spec.Selector, new(countActivePods(o)), o.Status.Active
		w.apiVersion = "batch/v1"
	default:
		return nil
	}
	if w.Kind == kinds.ReplicaSet && metav1.GetControllerOfNoCopy(w.object) != nil {
		return nil
	}
	return w.initDerivedFields(replicas, reported)
}

// initDerivedFields sets the fields that derive from w.object. It returns nil if w creates no pods.
func (w *Workload) initDerivedFields(replicas *int32, reportedPods int32) *Workload {
	if w.template == nil || len(w.template.Spec.Containers) == 0 || w.object.GetDeletionTimestamp() != nil {
		return nil
	}
	w.Namespace, w.Name = w.object.GetNamespace(), w.object.GetName()
	w.replicas, w.ReportedPods = int(*cmp.Or(replicas, new(int32(1)))), int(reportedPods)
	return w
}

// countActivePods returns the number of pods that the Job controller keeps running for job.
func countActivePods(job *batchv1.Job) int32 {
	isFinished := slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == v1.ConditionTrue && c.Type != batchv1.JobSuspended
	})
	parallelism := *cmp.Or(job.Spec.Parallelism, new(int32(1)))
	switch {
	case isFinished:
		return 0
	case job.Spec.Completions != nil:
		return min(parallelism, *job.Spec.Completions-job.Status.Succeeded)
	case job.Status.Succeeded > 0: // a work queue is empty once a pod has succeeded
		return 0
	}
	return parallelism
}

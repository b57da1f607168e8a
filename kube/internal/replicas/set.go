// Package replicas generates the pods that workload controllers would create if a manifest
// were applied, so that a report can say whether they would fit.
package replicas

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/manifest"
)

// Max is the maximum number of pods that may be generated for one input.
const Max = 150_000

type objectKey struct{ namespace, kind, name string }

// An autoscaler holds the replica range of a HorizontalPodAutoscaler.
type autoscaler struct {
	minReplicas, maxReplicas int
	isFromFile               bool
}

// A Set compares workloads with their pods. All other objects must be added before the first pod.
type Set struct {
	workloads   map[objectKey]*Workload
	byNamespace map[string][]*Workload
	autoscalers map[objectKey]autoscaler // by scale target
	parents     map[objectKey]objectKey  // the controllers of ReplicaSets
}

// NewSet returns an empty Set.
func NewSet() *Set {
	return &Set{map[objectKey]*Workload{}, map[string][]*Workload{}, map[objectKey]autoscaler{}, map[objectKey]objectKey{}}
}

// Add records obj if it is a workload, a HorizontalPodAutoscaler or a pod.
func (s *Set) Add(obj runtime.Object, isFromFile bool) {
	switch o := obj.(type) {
	case *v1.Pod:
		s.countPod(o)
		return
	case *autoscalingv1.HorizontalPodAutoscaler:
		target := objectKey{o.Namespace, o.Spec.ScaleTargetRef.Kind, o.Spec.ScaleTargetRef.Name}
		s.autoscalers[target] = autoscaler{int(*cmp.Or(o.Spec.MinReplicas, new(int32(1)))), int(o.Spec.MaxReplicas), isFromFile}
	case *appsv1.ReplicaSet:
		if owner := metav1.GetControllerOfNoCopy(o); owner != nil {
			s.parents[objectKey{o.Namespace, kinds.ReplicaSet, o.Name}] = objectKey{o.Namespace, owner.Kind, owner.Name}
		}
	}
	if w := newWorkload(obj); w != nil {
		w.encodeDefinition()
		s.addWorkload(w, isFromFile)
	}
}

// AddCustom records a workload from a file, and reports whether its pods can be generated.
// The Deployment that a Rollout refers to must have been added.
func (s *Set) AddCustom(custom *manifest.CustomWorkload) bool {
	w := &Workload{Kind: custom.Kind, apiVersion: custom.APIVersion, definition: &definition{object: custom, template: &custom.Spec.Template, selector: custom.Spec.Selector}}
	if source := s.workloads[objectKey{custom.Namespace, kinds.Deployment, custom.Spec.WorkloadRef.Name}]; source != nil {
		source.decodeDefinition()
		w.template, w.selector = source.template, cmp.Or(w.selector, source.selector)
	}
	if w = w.initDerivedFields(custom.Spec.Replicas, custom.Status.Replicas); w != nil {
		s.addWorkload(w, true)
	}
	return w != nil
}

func (s *Set) addWorkload(w *Workload, isFromFile bool) {
	w.isFromFile = isFromFile
	s.workloads[objectKey{w.Namespace, w.Kind, w.Name}] = w
	s.byNamespace[w.Namespace] = append(s.byNamespace[w.Namespace], w)
}

func (s *Set) countPod(pod *v1.Pod) {
	w := s.findWorkload(pod)
	if w == nil || pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed {
		return
	}
	w.Existing++
	if w.daemonNodes != nil {
		w.daemonNodes[pod.Spec.NodeName] = true
	}
}

// findWorkload returns the workload that controls pod or would adopt it, or nil.
func (s *Set) findWorkload(pod *v1.Pod) *Workload {
	candidates := s.byNamespace[pod.Namespace]
	selectsPod := func(w *Workload) bool { return w != nil && w.selectsPod(pod) }
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		key := objectKey{pod.Namespace, owner.Kind, owner.Name}
		if w := cmp.Or(s.workloads[key], s.workloads[s.parents[key]]); w != nil || owner.Kind != kinds.ReplicaSet {
			return w
		}
		// The ReplicaSet is not in the input. Its name is that of its controller, followed by a hash.
		name := owner.Name[:max(0, strings.LastIndexByte(owner.Name, '-'))]
		candidates = []*Workload{
			s.workloads[objectKey{pod.Namespace, kinds.Deployment, name}],
			s.workloads[objectKey{pod.Namespace, kinds.Deployment, owner.Name}],
			s.workloads[objectKey{pod.Namespace, rolloutKind, name}],
		}
	}
	if i := slices.IndexFunc(candidates, selectsPod); i >= 0 {
		return candidates[i]
	}
	return nil
}

// ListIncomplete returns, in order of key, the workloads that would create pods if the files were
// applied: those with missing replicas, and the DaemonSets that are new or come from a manifest.
// It fails if more than [Max] replicas are missing.
func (s *Set) ListIncomplete() ([]*Workload, error) {
	var incomplete []*Workload
	total := 0
	for _, key := range slices.SortedFunc(maps.Keys(s.workloads), compareKeys) {
		w := s.workloads[key]
		scaler, isScaled := s.autoscalers[key]
		if !w.isFromFile && !scaler.isFromFile {
			continue
		}
		if w.Kind == kinds.DaemonSet {
			if w.decodeDefinition(); w.Existing == 0 || !w.IsCreated() {
				incomplete = append(incomplete, w)
			}
			continue
		}
		replicas := w.replicas
		if isScaled && replicas > 0 { // an autoscaler ignores a workload that is scaled to zero
			replicas = max(scaler.minReplicas, min(replicas, cmp.Or(scaler.maxReplicas, replicas)))
		}
		if w.Missing = replicas; w.Existing > 0 {
			w.Missing -= max(w.Existing, w.ReportedPods)
		}
		if w.Missing <= 0 {
			continue
		}
		if total += min(w.Missing, Max+1); total > Max {
			return nil, fmt.Errorf("%s %q: its %d replicas exceed the limit of %d generated pods", w.Kind, w.Key(), w.Missing, Max)
		}
		w.decodeDefinition()
		incomplete = append(incomplete, w)
	}
	return incomplete, nil
}

func compareKeys(a, b objectKey) int {
	return cmp.Or(strings.Compare(a.namespace, b.namespace), strings.Compare(a.name, b.name), strings.Compare(a.kind, b.kind))
}

package manifest

import (
	"cmp"
	jsonv2 "encoding/json/v2"
	"fmt"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A CustomWorkload is an object that may create pods, and whose kind the adapter does not read.
type CustomWorkload struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	// Spec and Status are set only if HasReplicas returns true.
	Spec struct {
		Replicas *int32                `json:"replicas"`
		Selector *metav1.LabelSelector `json:"selector"`
		Template v1.PodTemplateSpec    `json:"template"`

		// WorkloadRef names the Deployment whose template a Rollout uses.
		WorkloadRef struct {
			Name string `json:"name"`
		} `json:"workloadRef"`
	} `json:"spec"`
	Status struct {
		Replicas int32 `json:"replicas"`
	} `json:"status"`
}

// replicatedKinds have the replicas, selector and template fields of a Deployment.
var replicatedKinds = []string{"Rollout.argoproj.io", "CloneSet.apps.kruise.io"}

// HasReplicas reports whether the pods of w follow from its Spec.
func (w *CustomWorkload) HasReplicas() bool {
	return slices.Contains(replicatedKinds, w.GroupVersionKind().GroupKind().String())
}

// operatorKinds create pods even if their spec is empty, or install other objects that do.
var operatorKinds = []string{
	"Alertmanager", "Application", "HelmChart", "HelmRelease", "InferenceService", "Kustomization",
	"Prometheus", "PrometheusAgent", "ScaledObject", "ThanosRuler", "VirtualMachine", "VirtualMachineInstance",
}

// podFieldPattern matches the JSON keys by which operators describe the pods that they create.
var podFieldPattern = regexp.MustCompile(`"(containers?|image|imageName|instances|limits|nodeSelector|nodeSets|numNodes|podTemplate|replicas|requests|tolerations)"\s*:`)

// mayCreatePods reports whether text, an object of a kind that the adapter does not read, describes pods.
func mayCreatePods(text []byte, t metav1.TypeMeta) bool {
	if group := t.GroupVersionKind().Group; !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io") {
		return t.Kind == "CronJob"
	}
	return slices.Contains(operatorKinds, t.Kind) || podFieldPattern.Match(text)
}

// decodeCustomWorkload returns nil if the object in text creates no pods.
func decodeCustomWorkload(text []byte, t metav1.TypeMeta) (*CustomWorkload, error) {
	w := &CustomWorkload{TypeMeta: t}
	if !w.HasReplicas() {
		var object metav1.PartialObjectMetadata
		// An object with a UID exists in the cluster, so its pods are in the dump.
		if !mayCreatePods(text, t) || jsonv2.Unmarshal(text, &object, jsonOptions...) == nil && object.UID != "" {
			return nil, nil
		}
		w.Namespace, w.Name = object.Namespace, cmp.Or(object.Name, object.GenerateName)
		return w, nil
	}
	err := checkExponents(text)
	if err == nil {
		err = jsonv2.Unmarshal(text, w, jsonOptions...)
	}
	w.Namespace = cmp.Or(w.Namespace, metav1.NamespaceDefault)
	if err != nil {
		return nil, fmt.Errorf("%s %s/%s: %w", t.Kind, w.Namespace, w.Name, describeDecodeError(text, err))
	}
	w.Name, w.ManagedFields, w.Annotations = cmp.Or(w.Name, w.GenerateName), nil, nil
	trimPodSpec(&w.Spec.Template.Spec)
	return w, nil
}

// storeCustomWorkload adds w to d.CustomWorkloads, or replaces the earlier object of the same name.
func (d *Dump) storeCustomWorkload(w *CustomWorkload) {
	if d.CustomWorkloads == nil {
		d.CustomWorkloads = map[string]*CustomWorkload{}
	}
	d.CustomWorkloads[w.Kind+" "+strings.TrimPrefix(w.Namespace+"/"+w.Name, "/")] = w
	var refs labelRefs
	refs.addPodSpec(&w.Spec.Template.Spec)
	for _, ref := range refs {
		d.selectedLabels[ref] = true
	}
}

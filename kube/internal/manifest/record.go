package manifest

import (
	"bytes"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/component-helpers/nodedeclaredfeatures/features"
	featuretypes "k8s.io/component-helpers/nodedeclaredfeatures/types"
	kjson "sigs.k8s.io/json"

	"github.com/snug/snug/kube/internal/kinds"
)

// A ProtoMessage has the protocol buffer methods of the built-in kinds.
type ProtoMessage interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// encodeRecord decodes text as an object of kind k, validates and trims it, and encodes the result.
// It also returns the paths of unknown fields, for the kinds in which a misspelled field would
// change the results.
func encodeRecord(k *kinds.Kind, text []byte, t metav1.TypeMeta, line int) (r record, unknown []string, err error) {
	if err := checkExponents(text); err != nil {
		return r, nil, err
	}
	obj, strict, err := unmarshalObject(k, text)
	if err != nil {
		return r, nil, describeDecodeError(text, err)
	}
	if obj.GetName() == "" {
		if obj.GetGenerateName() == "" {
			return r, nil, errors.New("metadata.name is missing")
		}
		obj.SetName(fmt.Sprintf("%s%d-%04x", obj.GetGenerateName(), line, crc32.ChecksumIEEE(text)>>16))
	}
	if !k.Namespaced {
		obj.SetNamespace("")
	} else if obj.GetNamespace() == "" {
		obj.SetNamespace(metav1.NamespaceDefault)
	}
	switch obj.(type) {
	case *v1.Pod, *v1.Node, *policyv1.PodDisruptionBudget:
		for _, e := range strict {
			var field kjson.FieldError
			if errors.As(e, &field) && field.FieldPath() != legacyGroupField &&
				(!strings.HasPrefix(field.FieldPath(), "status.") || obj.GetUID() == "") {
				unknown = append(unknown, field.FieldPath())
			}
		}
	}
	if err := completeFromText(obj, text); err != nil {
		return r, nil, err
	}
	trimObject(obj)
	r.labelRefs = collectLabelRefs(obj)

	r.key = obj.GetNamespace() + "/" + obj.GetName()
	if k.Name != kinds.Pod {
		r.key = k.Name + "." + k.Group + " " + r.key
	}
	if m, ok := obj.(ProtoMessage); ok {
		r.data, err = m.Marshal()
	} else {
		obj.GetObjectKind().SetGroupVersionKind(t.GroupVersionKind().GroupVersion().WithKind(k.Name))
		r.data, err = json.Marshal(obj)
	}
	return r, unknown, err
}

// unmarshalObject decodes text as an object of kind k, and returns an error for each unknown
// field in strict. encoding/json/v2 is twice as fast as the API server's decoder, but stops at
// the first irregularity, so the API server's decoder handles the objects that have one.
func unmarshalObject(k *kinds.Kind, text []byte) (obj kinds.Object, strict []error, err error) {
	if obj = k.New(); jsonv2.Unmarshal(text, obj, jsonv2.RejectUnknownMembers(true)) == nil {
		return obj, nil, nil
	}
	obj = k.New()
	strict, err = kjson.UnmarshalStrict(text, obj, kjson.DisallowUnknownFields)
	return obj, strict, err
}

// decodeRecord decodes data, from encodeRecord, into the empty object obj.
func decodeRecord(obj kinds.Object, data []byte) error {
	if m, ok := obj.(ProtoMessage); ok {
		return m.Unmarshal(data)
	}
	return json.Unmarshal(data, obj)
}

// describeDecodeError rewrites the most common decoding errors to name the field or the fix.
func describeDecodeError(text []byte, err error) error {
	if errors.Is(err, resource.ErrFormatWrong) || errors.Is(err, resource.ErrSuffix) || errors.Is(err, resource.ErrNumeric) {
		found := findQuantity(text, func(s string) bool {
			_, err := resource.ParseQuantity(s)
			return err != nil
		})
		if found != "" {
			return fmt.Errorf("%s is not a quantity such as 500m, 2 or 4Gi", found)
		}
	}
	message := strings.NewReplacer("json: cannot unmarshal", "cannot read", "Go struct field ", "").Replace(err.Error())
	if strings.HasSuffix(message, "of type string") {
		message += " (put the value in quotes)"
	}
	return errors.New(message)
}

// legacyGroupField is the field that named a pod's group in Kubernetes 1.35.
const legacyGroupField = "spec.workloadRef"

// completeFromText validates obj, and sets the fields that can only be derived from its JSON text.
func completeFromText(obj kinds.Object, text []byte) error {
	switch obj := obj.(type) {
	case *v1.Pod:
		if len(obj.Spec.Containers) == 0 {
			return errors.New("spec.containers is missing (is the input truncated?)")
		}
		if obj.Spec.SchedulingGroup == nil && bytes.Contains(text, []byte(`"workloadRef"`)) {
			return convertWorkloadRef(obj, text)
		}
	case *policyv1.PodDisruptionBudget:
		// A nonzero generation distinguishes disruptionsAllowed: 0 from an absent status.
		if bytes.Contains(text, []byte(`"disruptionsAllowed"`)) {
			obj.Generation = max(obj.Generation, 1)
		}
	}
	return nil
}

func convertWorkloadRef(pod *v1.Pod, text []byte) error {
	var legacy struct {
		Spec struct {
			WorkloadRef struct{ Name, PodGroup, PodGroupReplicaKey string }
		}
	}
	err := json.Unmarshal(text, &legacy)
	if ref := legacy.Spec.WorkloadRef; ref.Name != "" {
		name := strings.TrimRight(ref.Name+"-"+ref.PodGroup+"-"+ref.PodGroupReplicaKey, "-")
		pod.Spec.SchedulingGroup = &v1.PodSchedulingGroup{PodGroupName: &name}
	}
	return err
}

// trimObject removes the large fields that affect neither scheduling nor eviction.
func trimObject(obj kinds.Object) {
	obj.SetManagedFields(nil)
	delete(obj.GetAnnotations(), v1.LastAppliedConfigAnnotation)
	if t := Template(obj); t != nil {
		trimPodSpec(&t.Spec)
	}
	if pod, ok := obj.(*v1.Pod); ok {
		trimPodSpec(&pod.Spec)
		trimOwnNodeName(pod)
		for _, statuses := range [][]v1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
			for i, s := range statuses {
				statuses[i] = v1.ContainerStatus{Name: s.Name, Resources: s.Resources, AllocatedResources: s.AllocatedResources}
				if s.State.Running != nil { // a container that was removed from the spec counts while it runs
					statuses[i].State.Running = &v1.ContainerStateRunning{}
				}
			}
		}
	}
}

// trimOwnNodeName makes the pods of a DaemonSet equal, so that they share one shape. The controller
// gives each an affinity for the name of its node. Once the pod is bound, that only keeps it off
// other nodes, as does a name that no node can have.
func trimOwnNodeName(pod *v1.Pod) {
	owner, affinity := metav1.GetControllerOfNoCopy(pod), pod.Spec.Affinity
	if owner == nil || owner.Kind != kinds.DaemonSet || pod.Spec.NodeName == "" ||
		affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return
	}
	for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Operator == v1.NodeSelectorOpIn && slices.Equal(field.Values, []string{pod.Spec.NodeName}) {
				field.Values[0] = "its own node"
			}
		}
	}
}

// trimPodSpec leaves spec whole if it requires a declared node feature, because Kubernetes
// infers those from fields of every sort.
func trimPodSpec(spec *v1.PodSpec) {
	info := &featuretypes.PodInfo{Spec: spec}
	if slices.ContainsFunc(features.AllFeatures, func(f featuretypes.Feature) bool { return f.InferForScheduling(info) }) {
		return
	}
	for _, containers := range [][]v1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			containers[i] = v1.Container{
				Name: c.Name, Image: c.Image, Resources: c.Resources, Ports: c.Ports,
				RestartPolicy: c.RestartPolicy, RestartPolicyRules: c.RestartPolicyRules,
			}
		}
	}
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v v1.Volume) bool {
		return v.Projected != nil || v.ConfigMap != nil || v.Secret != nil || v.DownwardAPI != nil
	})
}

// Template returns the pod template of a workload, or nil for any other object.
func Template(obj runtime.Object) *v1.PodTemplateSpec {
	switch obj := obj.(type) {
	case *appsv1.Deployment:
		return &obj.Spec.Template
	case *appsv1.ReplicaSet:
		return &obj.Spec.Template
	case *appsv1.StatefulSet:
		return &obj.Spec.Template
	case *appsv1.DaemonSet:
		return &obj.Spec.Template
	case *batchv1.Job:
		return &obj.Spec.Template
	case *v1.ReplicationController:
		return obj.Spec.Template
	}
	return nil
}

package convert

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/nodedeclaredfeatures/features"
	featuretypes "k8s.io/component-helpers/nodedeclaredfeatures/types"

	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/devices"
	"github.com/snug/snug/kube/internal/gang"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/numa"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/resources"
	"github.com/snug/snug/kube/internal/schedulerconfig"
	"github.com/snug/snug/kube/internal/volumes"
)

// PodAttributes are what the adapter keeps of a pod besides its request and its
// identity. They are comparable, so that replicas share one interned copy.
type PodAttributes struct {
	Namespace, SchedulerName string
	Controller               object.Ref // set only for the kinds that default spread reads
	PriorityClassName        string     // set only if spec.priority is not
	QoS                      v1.PodQOSClass

	// NominatedNodeName is a pending pod's status.nominatedNodeName.
	NominatedNodeName string

	// Images lists a pending pod's images. The first ContainerCount are those of its
	// containers, and the others those of image volumes.
	Images         collections.StringList
	ContainerCount int

	// Unmodelled and Notes have the entries that depend on no other object.
	Unmodelled, Notes collections.StringList

	Volumes  volumes.Attributes
	Devices  devices.Attributes
	Gang     gang.Membership
	NUMA     numa.Attributes
	Eviction EvictionAttributes

	HasOwnSpread            bool // so default spread does not apply
	HasEmptySpreadSelector  bool // its meaning depends on the Kubernetes version
	SelectsNamespaceLabels  bool // its affinity reads labels that only Namespace objects have
	HasRequiredAntiAffinity bool
	Unbound                 bool // spec.nodeName is empty
	Gated                   bool

	// ScoresByVersion is set only for a pod with pod-level requests.
	ScoresByVersion ScoresByVersion
}

// readPodAttributes returns the attributes of a defaulted pod, except Devices and Gang.
func readPodAttributes(pod *v1.Pod, totals resources.PodTotals, profile *schedulerconfig.Profile) PodAttributes {
	a := PodAttributes{
		Namespace:     pod.Namespace,
		SchedulerName: pod.Spec.SchedulerName,
		QoS:           resources.QoSClassOf(pod),
		HasOwnSpread:  len(pod.Spec.TopologySpreadConstraints) > 0,
		Gated:         len(pod.Spec.SchedulingGates) > 0,
		Eviction:      readEvictionAttributes(pod),
	}
	if pod.Spec.Priority == nil {
		a.PriorityClassName = pod.Spec.PriorityClassName
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		switch owner.APIVersion + " " + owner.Kind {
		case "v1 " + kinds.ReplicationController, "apps/v1 " + kinds.ReplicaSet, "apps/v1 " + kinds.StatefulSet:
			a.Controller = object.NewRef(owner.Kind, pod.Namespace, owner.Name)
		}
	}
	for _, term := range listPodAffinityTerms(pod.Spec.Affinity) {
		a.SelectsNamespaceLabels = a.SelectsNamespaceLabels || readsLabelsOtherThanName(term.NamespaceSelector)
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		a.HasRequiredAntiAffinity = len(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
	}
	if pod.Spec.NodeName == "" {
		a.addPendingFields(pod)
	}
	a.Volumes = volumes.ReadAttributes(pod, &a.Unmodelled)
	a.NUMA = numa.ReadAttributes(pod, a.QoS)
	a.addUnsupportedFeatures(pod)
	profile.AppendCaveats(a.SchedulerName, totals.Requested, &a.Unmodelled, &a.Notes)
	return a
}

// readsLabelsOtherThanName reports whether a namespace selector reads a label other than
// kubernetes.io/metadata.name, which is known without the Namespace object.
func readsLabelsOtherThanName(selector *metav1.LabelSelector) bool {
	if selector == nil {
		return false
	}
	for key := range selector.MatchLabels {
		if key != v1.LabelMetadataName {
			return true
		}
	}
	return slices.ContainsFunc(selector.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool {
		return e.Key != v1.LabelMetadataName
	})
}

// addPendingFields sets the attributes that only a pod without spec.nodeName has.
func (a *PodAttributes) addPendingFields(pod *v1.Pod) {
	a.Unbound = true
	a.Images.Append(listImageNames(pod)...)
	a.ContainerCount = len(pod.Spec.InitContainers) + len(pod.Spec.Containers)
	for _, gate := range pod.Spec.SchedulingGates {
		a.Notes.Appendf("is not scheduled until its gate %q is removed", gate.Name)
	}
	if nodeName := pod.Status.NominatedNodeName; nodeName != "" {
		a.NominatedNodeName = nodeName
		a.Notes.Appendf("is nominated to node %q, which the scheduler tries first and reserves capacity on", nodeName)
	}
}

// listImageNames returns pod's images, with the tag that nodes report for an untagged one.
func listImageNames(pod *v1.Pod) (names []string) {
	appendImage := func(name string) {
		if !strings.Contains(object.ShortName(name), ":") {
			name += ":latest"
		}
		names = append(names, name)
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		appendImage(container.Image)
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Image != nil {
			appendImage(volume.Image.Reference)
		}
	}
	return names
}

// addUnsupportedFeatures lists pod's node-declared features, comparison tolerations
// and RuntimeClass in a.Unmodelled or a.Notes.
func (a *PodAttributes) addUnsupportedFeatures(pod *v1.Pod) {
	for _, feature := range features.AllFeatures {
		if feature.InferForScheduling(&featuretypes.PodInfo{Spec: &pod.Spec}) {
			a.Unmodelled.Appendf("its need for the node feature %s", feature.Name())
		}
	}
	for _, toleration := range pod.Spec.Tolerations {
		if op := toleration.Operator; op == v1.TolerationOpGt || op == v1.TolerationOpLt {
			a.Notes.Appendf("its toleration of %q has the operator %s, which matches no taint under the default feature gates", toleration.Key, op)
		}
	}
	if class := pod.Spec.RuntimeClassName; class != nil && *class != "" && !object.IsPersisted(pod) {
		a.Unmodelled.Appendf("the overhead and node selector that RuntimeClass %q adds on creation", *class)
	}
}

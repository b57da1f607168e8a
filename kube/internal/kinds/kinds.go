// Package kinds is the table of the Kubernetes kinds that snug reads. The adapter,
// the manifest reader, the API server client and the driver all use it, so a new
// kind needs one row here and one case in the adapter's dispatch.
package kinds

import (
	"reflect"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The names of the kinds in [All].
const (
	CSIDriver               = "CSIDriver"
	CSINode                 = "CSINode"
	DaemonSet               = "DaemonSet"
	Deployment              = "Deployment"
	DeviceClass             = "DeviceClass"
	DeviceTaintRule         = "DeviceTaintRule"
	HorizontalPodAutoscaler = "HorizontalPodAutoscaler"
	Job                     = "Job"
	Namespace               = "Namespace"
	Node                    = "Node"
	NodeMetrics             = "NodeMetrics"
	NodePool                = "NodePool"
	NodeResourceTopology    = "NodeResourceTopology"
	PersistentVolume        = "PersistentVolume"
	PersistentVolumeClaim   = "PersistentVolumeClaim"
	Pod                     = "Pod"
	PodDisruptionBudget     = "PodDisruptionBudget"
	PodMetrics              = "PodMetrics"
	PodGroup                = "PodGroup"
	PriorityClass           = "PriorityClass"
	ReplicaSet              = "ReplicaSet"
	ReplicationController   = "ReplicationController"
	ResourceClaim           = "ResourceClaim"
	ResourceClaimTemplate   = "ResourceClaimTemplate"
	ResourceSlice           = "ResourceSlice"
	Service                 = "Service"
	StatefulSet             = "StatefulSet"
	Topology                = "Topology"
)

// An Object is a Kubernetes object that has metadata.
type Object interface {
	runtime.Object
	metav1.Object
}

// A Requirement says which of the driver's actions are unsafe if it may not list a kind.
type Requirement int

const (
	// Optional kinds may be unreadable. The pods that depend on them are not moved.
	Optional Requirement = iota
	// RequiredToSurge kinds are needed to start a replacement pod before an eviction.
	RequiredToSurge
	// RequiredToEvict kinds are needed for any move.
	RequiredToEvict
)

// A Kind is one row of [All].
type Kind struct {
	Group, Name string
	Namespaced  bool
	// New returns an empty object to decode the kind into. It is an
	// [unstructured.Unstructured] for a custom resource.
	New func() Object
	// Versions lists the API versions whose schema New's type can decode, preferred
	// version first. Nil means every version.
	Versions    []string
	Requirement Requirement
	// ListOnly marks a kind that cannot be watched, and whose aggregated API server may be down.
	ListOnly bool

	// alternateType is a second Go type that the adapter accepts for the kind, or nil.
	alternateType Object
}

// GroupKind returns k's API group and name.
func (k *Kind) GroupKind() schema.GroupKind { return schema.GroupKind{Group: k.Group, Kind: k.Name} }

// The indexes in [All] of the two kinds that every input has.
const (
	PodIndex = iota
	NodeIndex
)

// draVersions have one schema: that of the DRA kinds last changed in v1beta2.
var draVersions = []string{"v1", "v1beta2"}

// All lists the kinds. Callers must not modify it.
var All = []Kind{
	PodIndex:  {Name: Pod, Namespaced: true, New: newObject[v1.Pod], Requirement: RequiredToEvict},
	NodeIndex: {Name: Node, New: newObject[v1.Node], Requirement: RequiredToEvict},
	{Name: Namespace, New: newObject[v1.Namespace]},
	{Name: Service, Namespaced: true, New: newObject[v1.Service]},
	{Name: ReplicationController, Namespaced: true, New: newObject[v1.ReplicationController]},
	{Name: PersistentVolume, New: newObject[v1.PersistentVolume]},
	{Name: PersistentVolumeClaim, Namespaced: true, New: newObject[v1.PersistentVolumeClaim]},
	{Group: "apps", Name: Deployment, Namespaced: true, New: newObject[appsv1.Deployment], Requirement: RequiredToSurge},
	{Group: "apps", Name: ReplicaSet, Namespaced: true, New: newObject[appsv1.ReplicaSet], Requirement: RequiredToSurge},
	{Group: "apps", Name: StatefulSet, Namespaced: true, New: newObject[appsv1.StatefulSet]},
	{Group: "apps", Name: DaemonSet, Namespaced: true, New: newObject[appsv1.DaemonSet]},
	{Group: "batch", Name: Job, Namespaced: true, New: newObject[batchv1.Job]},
	{
		Group: "autoscaling", Name: HorizontalPodAutoscaler, Namespaced: true, New: newObject[autoscalingv1.HorizontalPodAutoscaler],
		Requirement: RequiredToSurge, alternateType: (*autoscalingv2.HorizontalPodAutoscaler)(nil),
	},
	{Group: "policy", Name: PodDisruptionBudget, Namespaced: true, New: newObject[policyv1.PodDisruptionBudget], Requirement: RequiredToEvict},
	{Group: "storage.k8s.io", Name: CSIDriver, New: newObject[storagev1.CSIDriver]},
	{Group: "storage.k8s.io", Name: CSINode, New: newObject[storagev1.CSINode]},
	{Group: "scheduling.k8s.io", Name: PriorityClass, New: newObject[schedulingv1.PriorityClass]},
	{Group: "resource.k8s.io", Name: DeviceClass, New: newObject[resourcev1.DeviceClass]},
	{Group: "resource.k8s.io", Name: ResourceSlice, New: newObject[resourcev1.ResourceSlice], Versions: draVersions},
	{Group: "resource.k8s.io", Name: ResourceClaim, Namespaced: true, New: newObject[resourcev1.ResourceClaim], Versions: draVersions},
	{Group: "resource.k8s.io", Name: ResourceClaimTemplate, Namespaced: true, New: newObject[resourcev1.ResourceClaimTemplate], Versions: draVersions},
	{Group: "resource.k8s.io", Name: DeviceTaintRule, New: newObject[resourcev1.DeviceTaintRule]},
	{
		Group: "scheduling.k8s.io", Name: PodGroup, Namespaced: true, New: newObject[unstructured.Unstructured],
		alternateType: (*schedulingv1beta1.PodGroup)(nil),
	},
	{Group: "scheduling.x-k8s.io", Name: PodGroup, Namespaced: true, New: newObject[unstructured.Unstructured]},
	{Group: "scheduling.sigs.k8s.io", Name: PodGroup, Namespaced: true, New: newObject[unstructured.Unstructured]},
	{Group: "scheduling.volcano.sh", Name: PodGroup, Namespaced: true, New: newObject[unstructured.Unstructured]},
	{Group: "scheduling.run.ai", Name: PodGroup, Namespaced: true, New: newObject[unstructured.Unstructured]},
	{Group: "kai.scheduler", Name: Topology, New: newObject[unstructured.Unstructured]},
	{Group: "metrics.k8s.io", Name: NodeMetrics, New: newObject[unstructured.Unstructured], ListOnly: true},
	{Group: "metrics.k8s.io", Name: PodMetrics, Namespaced: true, New: newObject[unstructured.Unstructured], ListOnly: true},
	{Group: "karpenter.sh", Name: NodePool, New: newObject[unstructured.Unstructured]},
	{Group: "topology.node.k8s.io", Name: NodeResourceTopology, New: newObject[unstructured.Unstructured]},
}

func newObject[T any, P interface {
	*T
	Object
}]() Object {
	return P(new(T))
}

// kindsByType and customKinds index the typed and the unstructured rows of [All].
var kindsByType, customKinds = indexKinds()

func indexKinds() (byType map[reflect.Type]*Kind, custom []*Kind) {
	byType = map[reflect.Type]*Kind{}
	for i := range All {
		kind := &All[i]
		if _, isCustom := kind.New().(*unstructured.Unstructured); isCustom {
			custom = append(custom, kind)
		} else {
			byType[reflect.TypeOf(kind.New())] = kind
		}
		if kind.alternateType != nil {
			byType[reflect.TypeOf(kind.alternateType)] = kind
		}
	}
	return byType, custom
}

// Of returns the kind of obj, or nil if the adapter does not read it. An
// unstructured object matches only the rows of custom resources. An unstructured
// PodGroup matches in any API group, because forks of a scheduler rename the group.
func Of(obj any) *Kind {
	custom, isCustom := obj.(*unstructured.Unstructured)
	if !isCustom {
		return kindsByType[reflect.TypeOf(obj)]
	}
	if custom == nil {
		return nil
	}
	name, group := custom.GetKind(), custom.GroupVersionKind().Group
	for _, kind := range customKinds {
		if kind.Name == name && (kind.Group == group || name == PodGroup) {
			return kind
		}
	}
	return nil
}

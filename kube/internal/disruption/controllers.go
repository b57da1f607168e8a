package disruption

import (
	"cmp"
	"maps"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/snug/snug/kube/internal/cache"
	"github.com/snug/snug/kube/internal/convert"
	"github.com/snug/snug/kube/internal/gang"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// A controller describes how a Deployment, ReplicaSet, ReplicationController,
// StatefulSet or Job replaces a pod. The zero value stands for one that is not in the input.
type controller struct {
	owner        object.Ref // for a ReplicaSet, its Deployment
	labels       labels.Set
	deleting     bool
	unsafeToMove bool // KAI's annotation safe-to-disrupt is false

	replicas    int
	hasReplicas bool // spec.replicas is set

	template         *podTemplate // nil if the controller creates no pods
	templateNodeName string
	waitsForDeletion bool // it creates a replacement only after the old pod is gone

	// createFailure is the message of a ReplicaFailure condition, or empty.
	createFailure string

	rollout     rolloutPolicy     // of a Deployment
	statefulSet statefulSetPolicy // of a StatefulSet
	job         jobPolicy         // of a Job
}

// A rolloutPolicy is what a Deployment's strategy allows.
type rolloutPolicy struct {
	maxUnavailable  int  // rounded down, as the Deployment controller does
	zeroUnavailable bool // maxUnavailable is written as 0 or "0%"
	canSurge        bool // it may run one more replica, and nothing else is changing its pods
	inProgress      bool // an evicted pod may be replaced from the Deployment's newer template
}

// A statefulSetPolicy is how a StatefulSet re-creates its members.
type statefulSetPolicy struct {
	firstOrdinal   int
	ordered        bool   // podManagementPolicy is OrderedReady
	partition      int    // this many of the first members keep their revision
	updateRevision string // the revision of the template
}

// updatesPod reports whether the replacement of pod comes from the current template.
func (s statefulSetPolicy) updatesPod(pod *cache.Pod) bool {
	ordinal, ok := parseOrdinal(pod.Key)
	return !ok || ordinal-s.firstOrdinal >= s.partition
}

// absentController is the zero controller. It is never modified.
var absentController controller

// lookupController returns the stored controller ref, or the zero controller.
func (s *Store) lookupController(ref object.Ref) *controller {
	return cmp.Or(s.controllers[ref], &absentController)
}

// newController reads the fields that all kinds of controller have. It reuses the
// converted template of the stored state if the template is unchanged.
func (s *Store) newController(ref object.Ref, obj metav1.Object, template *v1.PodTemplateSpec, replicas *int32) *controller {
	c := &controller{labels: maps.Clone(obj.GetLabels()), deleting: obj.GetDeletionTimestamp() != nil}
	c.unsafeToMove = gang.ForbidsKAIConsolidation(obj.GetAnnotations())
	c.owner, _ = object.OwnerOf(obj)
	c.replicas, c.hasReplicas = int(ptr.Deref(replicas, 0)), replicas != nil
	if template != nil {
		c.templateNodeName = template.Spec.NodeName
		if replicas == nil || *replicas > 0 {
			c.template = newPodTemplate(template, s.lookupController(ref).template)
		}
	}
	return c
}

// ApplyReplicationController stores or deletes a ReplicationController.
func (s *Store) ApplyReplicationController(ref object.Ref, obj *v1.ReplicationController, event object.EventType) {
	c := s.newController(ref, obj, obj.Spec.Template, obj.Spec.Replicas)
	for _, condition := range obj.Status.Conditions {
		if condition.Type == v1.ReplicationControllerReplicaFailure && condition.Status == v1.ConditionTrue {
			c.createFailure = cmp.Or(condition.Message, string(condition.Type))
		}
	}
	object.Store(s.controllers, ref, c, event)
}

// ApplyReplicaSet stores or deletes a ReplicaSet.
func (s *Store) ApplyReplicaSet(ref object.Ref, obj *appsv1.ReplicaSet, event object.EventType) {
	c := s.newController(ref, obj, &obj.Spec.Template, obj.Spec.Replicas)
	for _, condition := range obj.Status.Conditions {
		if condition.Type == appsv1.ReplicaSetReplicaFailure && condition.Status == v1.ConditionTrue {
			c.createFailure = cmp.Or(condition.Message, string(condition.Type))
		}
	}
	object.Store(s.controllers, ref, c, event)
}

// ApplyStatefulSet stores or deletes a StatefulSet.
func (s *Store) ApplyStatefulSet(ref object.Ref, obj *appsv1.StatefulSet, event object.EventType) {
	c := s.newController(ref, obj, &obj.Spec.Template, obj.Spec.Replicas)
	c.statefulSet = statefulSetPolicy{
		ordered:        obj.Spec.PodManagementPolicy != appsv1.ParallelPodManagement,
		updateRevision: obj.Status.UpdateRevision,
	}
	if obj.Spec.Ordinals != nil {
		c.statefulSet.firstOrdinal = int(obj.Spec.Ordinals.Start)
	}
	if update := obj.Spec.UpdateStrategy.RollingUpdate; update != nil && update.Partition != nil {
		c.statefulSet.partition = int(*update.Partition)
	}
	object.Store(s.controllers, ref, c, event)
}

// ApplyDeployment stores or deletes a Deployment.
func (s *Store) ApplyDeployment(ref object.Ref, obj *appsv1.Deployment, event object.EventType) {
	c := s.newController(ref, obj, &obj.Spec.Template, obj.Spec.Replicas)
	for _, condition := range obj.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == v1.ConditionTrue {
			c.createFailure = cmp.Or(condition.Message, string(condition.Type))
		}
	}
	c.waitsForDeletion = obj.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType
	c.rollout.inProgress = !obj.Spec.Paused && obj.Status.UpdatedReplicas != obj.Status.Replicas
	if !c.waitsForDeletion {
		update := cmp.Or(obj.Spec.Strategy.RollingUpdate, &appsv1.RollingUpdateDeployment{})
		c.rollout.maxUnavailable = scaleStrategyValue(update.MaxUnavailable, c.replicas, false)
		c.rollout.zeroUnavailable = scaleStrategyValue(update.MaxUnavailable, 100, true) == 0
		// An operator that owns the Deployment would reset its replica count.
		c.rollout.canSurge = scaleStrategyValue(update.MaxSurge, 100, true) > 0 && !obj.Spec.Paused && !c.rollout.inProgress &&
			!c.deleting && metav1.GetControllerOfNoCopy(obj) == nil
	}
	object.Store(s.controllers, ref, c, event)
}

// scaleStrategyValue resolves maxSurge or maxUnavailable against a replica count. Nil
// means the API server's default of 25%. An invalid value gives 0, which allows least.
func scaleStrategyValue(value *intstr.IntOrString, replicas int, roundUp bool) int {
	scaled, _ := intstr.GetScaledValueFromIntOrPercent(intstr.ValueOrDefault(value, intstr.FromString("25%")), replicas, roundUp)
	return max(0, scaled)
}

// isJob reports whether ref is a Job, or a kind of a training operator such as PyTorchJob.
func isJob(ref object.Ref) bool { return strings.HasSuffix(ref.Kind, kinds.Job) }

// deploymentOf returns the Deployment that owns a pod's ReplicaSet, or the zero Ref. If
// the ReplicaSet is not in the input, the Deployment's name is derived from its name.
func (s *Store) deploymentOf(pod *convert.EvictionAttributes) object.Ref {
	if c, known := s.controllers[pod.Owner]; known && c.owner.Kind == kinds.Deployment {
		return c.owner
	} else if known || pod.DeploymentName == "" {
		return object.Ref{}
	}
	return object.NewRef(kinds.Deployment, pod.Owner.Namespace, pod.DeploymentName)
}

// parseOrdinal returns the ordinal that ends the name of a StatefulSet's pod.
func parseOrdinal(podKey string) (ordinal int, ok bool) {
	return object.ParseCount(podKey[strings.LastIndex(podKey, "-")+1:])
}

package live

import (
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/kinds"
)

// A State is the cluster as a [Watcher] last saw it. The objects are shared with the
// informers, and must not be modified.
type State struct {
	Adapter   *kube.Adapter
	Nodes     map[string]*v1.Node                   // by name
	Pods      map[string]*v1.Pod                    // by "namespace/name"
	NodePools map[string]*unstructured.Unstructured // Karpenter's, by name

	controllers map[types.UID]kinds.Object // the workloads that own pods or ReplicaSets
}

// Controller returns the workload that controls obj, or nil if there is none or it is not watched.
func (s *State) Controller(obj metav1.Object) kinds.Object {
	if owner := metav1.GetControllerOfNoCopy(obj); owner != nil {
		return s.controllers[owner.UID]
	}
	return nil
}

// Pool returns the pool of the named node, or "" if there is no such node.
func (s *State) Pool(nodeName string) string {
	id, _ := s.Adapter.Cluster().LookupNode(nodeName)
	return s.Adapter.NodeClass(id).Pool
}

// Deployment returns the Deployment that pod belongs to, or nil.
func (s *State) Deployment(pod *v1.Pod) *appsv1.Deployment {
	if replicaSet, ok := s.Controller(pod).(*appsv1.ReplicaSet); ok {
		deployment, _ := s.Controller(replicaSet).(*appsv1.Deployment)
		return deployment
	}
	return nil
}

func (s *State) setObject(obj any) error {
	switch obj := obj.(type) {
	case *v1.Node:
		s.Nodes[obj.Name] = obj
	case *unstructured.Unstructured:
		if obj.GetKind() == kinds.NodePool {
			s.NodePools[obj.GetName()] = obj
		}
	case *v1.Pod:
		s.Pods[cache.MetaObjectToName(obj).String()] = obj
	case *appsv1.Deployment, *appsv1.ReplicaSet, *appsv1.StatefulSet, *batchv1.Job, *v1.ReplicationController:
		controller := obj.(kinds.Object)
		s.controllers[controller.GetUID()] = controller
	}
	return s.Adapter.Set(obj.(runtime.Object))
}

func (s *State) deleteObject(obj any) error {
	deleted := obj
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		deleted = tombstone.Obj
	}
	switch deleted := deleted.(type) {
	case *v1.Node:
		delete(s.Nodes, deleted.Name)
	case *v1.Pod:
		delete(s.Pods, cache.MetaObjectToName(deleted).String())
	case *unstructured.Unstructured:
		if deleted.GetKind() == kinds.NodePool {
			delete(s.NodePools, deleted.GetName())
		}
	case metav1.Object:
		delete(s.controllers, deleted.GetUID())
	}
	return s.Adapter.Delete(obj)
}

// FindPodCondition returns the condition of pod with the given type, or the zero value.
func FindPodCondition(pod *v1.Pod, conditionType v1.PodConditionType) v1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == conditionType {
			return condition
		}
	}
	return v1.PodCondition{}
}

// IsPodReady reports whether the Ready condition of pod is true.
func IsPodReady(pod *v1.Pod) bool {
	return FindPodCondition(pod, v1.PodReady).Status == v1.ConditionTrue
}

// IsPodUnschedulable reports whether the scheduler has tried to place pod, and failed.
func IsPodUnschedulable(pod *v1.Pod) bool {
	return FindPodCondition(pod, v1.PodScheduled).Status == v1.ConditionFalse
}

// Package disruption decides which pods a plan may move and which nodes it may free.
//
// A [Store] holds the objects that affect only plans: controllers, autoscalers,
// PodDisruptionBudgets, local volumes and Karpenter's NodePools. A [Policy]
// evaluates them against the cached nodes and pods, and returns the result as
// repack.PlanOptions.
package disruption

import (
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/object"
)

// A Store holds the objects that affect only plans.
type Store struct {
	controllers  map[object.Ref]*controller
	scaleTargets map[object.Ref]object.Ref // by HorizontalPodAutoscaler
	budgets      map[object.Ref]disruptionBudget
	nodePools    map[string]nodePool
	localVolumes map[string][]object.Label // by PersistentVolume: each selects a node that may hold its data

	// lastJob describes the Job of the latest event. Its namespace is empty before the first.
	lastJob struct {
		namespace string
		template  *podTemplate
	}

	// planningShapes holds the references that the latest Policy got from Compile.
	planningShapes []fit.Shape
}

// NewStore returns an empty store.
func NewStore() *Store {
	return &Store{
		controllers: map[object.Ref]*controller{}, scaleTargets: map[object.Ref]object.Ref{}, budgets: map[object.Ref]disruptionBudget{},
		nodePools: map[string]nodePool{}, localVolumes: map[string][]object.Label{},
	}
}

// ApplyAutoscalerV1 stores or deletes a HorizontalPodAutoscaler of version v1.
func (s *Store) ApplyAutoscalerV1(ref object.Ref, obj *autoscalingv1.HorizontalPodAutoscaler, event object.EventType) {
	object.Store(s.scaleTargets, ref, object.NewRef(obj.Spec.ScaleTargetRef.Kind, ref.Namespace, obj.Spec.ScaleTargetRef.Name), event)
}

// ApplyAutoscalerV2 stores or deletes a HorizontalPodAutoscaler of version v2.
func (s *Store) ApplyAutoscalerV2(ref object.Ref, obj *autoscalingv2.HorizontalPodAutoscaler, event object.EventType) {
	object.Store(s.scaleTargets, ref, object.NewRef(obj.Spec.ScaleTargetRef.Kind, ref.Namespace, obj.Spec.ScaleTargetRef.Name), event)
}

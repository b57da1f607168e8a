package kube

import (
	"errors"
	"fmt"
	"reflect"
	"sync"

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
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// Set adds an object or replaces its previous state. Objects may arrive in any order and more than
// once, with the same result. Set ignores a state whose resource version is older than the stored
// one, or than one of the last 4,096 deletions.
//
// Set reads pointers to Node, Pod, Namespace, Service, ReplicationController, ReplicaSet,
// StatefulSet, PersistentVolumeClaim, PersistentVolume, CSINode, CSIDriver, PriorityClass and
// PodGroup; for DRA, DeviceClass, ResourceSlice, DeviceTaintRule, ResourceClaim and
// ResourceClaimTemplate; and for plans, PodDisruptionBudget, Deployment, DaemonSet, Job and
// HorizontalPodAutoscaler. As [k8s.io/apimachinery/pkg/apis/meta/v1/unstructured.Unstructured], it
// reads other projects' PodGroups, KAI's Topology, Karpenter's NodePool, NodeResourceTopology,
// PodMetrics and NodeMetrics. It ignores other types. An error names the object, and leaves the
// adapter unchanged.
func (a *Adapter) Set(obj runtime.Object) error { return a.applyEvent(obj, object.Upsert) }

// Delete removes an object, given as for [Adapter.Set] or inside a
// [toolscache.DeletedFinalStateUnknown]. It ignores an unknown object, and one that
// an object with another UID has replaced. The pods of a deleted node stop
// counting, and count again if the node returns.
func (a *Adapter) Delete(obj any) error {
	if tombstone, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
		if obj = tombstone.Obj; obj == nil {
			return fmt.Errorf("tombstone of %q holds no object", tombstone.Key)
		}
	}
	return a.applyEvent(obj, object.Delete)
}

// Handler returns an event handler to add to the informer of each kind that
// [Adapter.Set] reads. It applies each event while holding mu, and then calls
// done, if not nil, with the result.
func (a *Adapter) Handler(mu sync.Locker, done func(error)) toolscache.ResourceEventHandler {
	runLocked := func(apply func() error) {
		mu.Lock()
		err := apply()
		mu.Unlock()
		if done != nil {
			done(err)
		}
	}
	upsert := func(obj any) { runLocked(func() error { return a.applyEvent(obj, object.Upsert) }) }
	return toolscache.ResourceEventHandlerFuncs{
		AddFunc:    upsert,
		UpdateFunc: func(_, obj any) { upsert(obj) },
		DeleteFunc: func(obj any) { runLocked(func() error { return a.Delete(obj) }) },
	}
}

// applyEvent applies an event for obj, unless it is stale or obj's kind is not read. An
// error names obj.
func (a *Adapter) applyEvent(obj any, event object.EventType) error {
	kind := kinds.Of(obj)
	if kind == nil {
		return nil
	}
	if reflect.ValueOf(obj).IsNil() {
		return fmt.Errorf("nil %s", kind.Name)
	}
	metadata := obj.(metav1.Object)
	ref := object.Ref{Kind: kind.Name, Name: metadata.GetName()}
	if kind.Namespaced {
		ref.Namespace = object.NamespaceOf(metadata)
	}
	if ref.Name == "" {
		return fmt.Errorf("%v: metadata.name is empty", ref)
	}
	revision := object.RevisionOf(metadata)
	latest, cached := a.cache.Revision(ref)
	if !cached {
		latest = a.history.Latest(ref)
	}
	if revision.IsStale(latest, event) {
		return nil
	}

	err := a.dispatchEvent(ref, obj, event)
	// The cluster has a limited number of resource names, which idle groups may hold.
	if errors.Is(err, fit.ErrInvalid) && a.cache.EvictAllIdleGroups() {
		err = a.dispatchEvent(ref, obj, event)
	}
	if err = errors.Join(err, a.cache.FinishEvent()); err != nil {
		return fmt.Errorf("%v: %w", ref, err)
	}

	// The cache holds the revisions of nodes and pods. A finished pod counts as deleted.
	if ref.Kind != kinds.Node && ref.Kind != kinds.Pod && event == object.Upsert {
		a.history.RecordUpsert(ref, revision)
	} else if _, cached := a.cache.Revision(ref); !cached {
		a.history.RecordDeletion(ref, max(revision.Version, latest.Version))
	}
	return nil
}

// dispatchEvent passes an event to the stores that read obj's kind, and has the cache
// recompile the pods that depend on what changed. It has a case for each row of [kinds.All].
func (a *Adapter) dispatchEvent(ref object.Ref, obj any, event object.EventType) error {
	c := a.cache
	switch obj := obj.(type) {
	case *v1.Pod:
		return c.ApplyPod(ref, obj, event)
	case *v1.Node:
		return c.ApplyNode(ref, obj, event)
	case *v1.Namespace:
		return c.ApplyNamespace(ref, obj, event)
	case *v1.Service:
		return c.ApplyService(ref, obj, event)
	case *schedulingv1.PriorityClass:
		c.ApplyPriorityClass(ref, obj, event)

	case *v1.ReplicationController:
		changed, err := c.DefaultSpread.ApplyReplicationController(ref, obj, event)
		if err != nil {
			return err
		}
		a.disruption.ApplyReplicationController(ref, obj, event)
		return a.recompileIfChanged(ref, changed)
	case *appsv1.ReplicaSet:
		changed, err := c.DefaultSpread.ApplyControllerSelector(ref, obj.Spec.Selector, event)
		if err != nil {
			return err
		}
		a.disruption.ApplyReplicaSet(ref, obj, event)
		return a.recompileIfChanged(ref, changed)
	case *appsv1.StatefulSet:
		changed, err := c.DefaultSpread.ApplyControllerSelector(ref, obj.Spec.Selector, event)
		if err != nil {
			return err
		}
		a.disruption.ApplyStatefulSet(ref, obj, event)
		return a.recompileIfChanged(ref, changed)
	case *appsv1.Deployment:
		a.disruption.ApplyDeployment(ref, obj, event)
	case *appsv1.DaemonSet:
		return a.templates.ApplyDaemonSet(ref, obj, event)
	case *batchv1.Job:
		a.disruption.ApplyJob(ref, obj, event)
	case *autoscalingv1.HorizontalPodAutoscaler:
		a.disruption.ApplyAutoscalerV1(ref, obj, event)
	case *autoscalingv2.HorizontalPodAutoscaler:
		a.disruption.ApplyAutoscalerV2(ref, obj, event)
	case *policyv1.PodDisruptionBudget:
		return a.disruption.ApplyBudget(ref, obj, event)

	case *v1.PersistentVolumeClaim:
		return a.recompileIfChanged(ref, c.Volumes.ApplyClaim(ref, obj, event))
	case *v1.PersistentVolume:
		a.disruption.ApplyVolume(ref, obj, event)
		return c.Recompile(c.Volumes.ApplyVolume(ref, obj, event)...)
	case *storagev1.CSIDriver:
		return c.ApplyCSIDriver(ref, obj, event)
	case *storagev1.CSINode:
		return c.ApplyCSINode(ref, obj, event)

	case *resourcev1.DeviceClass:
		return c.Devices.ApplyDeviceClass(ref, obj, event)
	case *resourcev1.ResourceSlice:
		return c.Devices.ApplySlice(ref, obj, event)
	case *resourcev1.DeviceTaintRule:
		return c.Devices.ApplyTaintRule(ref, obj, event)
	case *resourcev1.ResourceClaim:
		return errors.Join(c.Devices.ApplyResourceClaim(ref, obj, event), c.RecompileResourceClaimUsers(ref))
	case *resourcev1.ResourceClaimTemplate:
		return errors.Join(c.Devices.ApplyClaimTemplate(ref, obj, event), c.RecompileResourceClaimUsers(ref))

	case *schedulingv1beta1.PodGroup:
		c.Gangs.ApplyPodGroup(ref, obj, event)
	case *unstructured.Unstructured:
		return a.dispatchCustomEvent(ref, obj, event)
	default:
		return errUnhandledKind
	}
	return nil
}

// dispatchCustomEvent is dispatchEvent for custom resources.
func (a *Adapter) dispatchCustomEvent(ref object.Ref, obj *unstructured.Unstructured, event object.EventType) error {
	switch ref.Kind {
	case kinds.PodGroup:
		return a.cache.Gangs.ApplyCustomPodGroup(ref, obj, event)
	case kinds.Topology:
		return a.cache.Gangs.ApplyTopology(ref, obj, event)
	case kinds.NodePool:
		if err := a.templates.ApplyNodePool(ref, obj, event); err != nil {
			return err
		}
		return a.disruption.ApplyNodePool(ref, obj, event)
	case kinds.NodeMetrics, kinds.PodMetrics:
		return a.cache.ApplyMetrics(ref, obj, event)
	case kinds.NodeResourceTopology:
		return a.cache.ApplyTopology(ref, obj, event)
	}
	return errUnhandledKind
}

// errUnhandledKind means that a row was added to [kinds.All] without a case in dispatchEvent.
var errUnhandledKind = errors.New("the adapter has no handler for this kind")

func (a *Adapter) recompileIfChanged(ref object.Ref, changed bool) error {
	if !changed {
		return nil
	}
	return a.cache.Recompile(ref)
}

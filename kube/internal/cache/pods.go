package cache

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/numa"
	"github.com/snug/snug/kube/internal/object"
)

// A Pod is a cached pod. What it has in common with its replicas is in its Group.
type Pod struct {
	Revision object.Revision
	Key      string // "namespace/name", which is also the ID of its placement
	NodeName string // where it is bound or reserved; empty while it is pending
	Group    *Group

	devices    *podDevices // nil for most pods
	numaStatus numa.PodStatus

	// CreationTime and StartTime are in Unix seconds. A pod that has not started has
	// its creation time as both.
	CreationTime, StartTime int64

	groupIndex   int32 // in Group.Pods
	SpecPriority int32 // spec.priority, or 0; see also [Cache.ClassPriority]

	Reserved, Terminating bool
}

// SortPods returns pods in order of key.
func SortPods(pods iter.Seq[*Pod]) []*Pod {
	return slices.SortedFunc(pods, func(p, q *Pod) int { return strings.Compare(p.Key, q.Key) })
}

// lookupPod returns a pod, or nil. Unlike ref.Key, it does not allocate.
func (c *Cache) lookupPod(ref object.Ref) *Pod {
	var buffer [128]byte
	return c.Pods[string(append(append(append(buffer[:0], ref.Namespace...), '/'), ref.Name...))]
}

// PodAt returns the pod that has a placement, or nil.
func (c *Cache) PodAt(placement fit.Placement) *Pod {
	info, _ := c.Cluster.Placement(placement)
	return c.Pods[info.ID]
}

// PendingPods returns the set of pods that have no node and are not terminating. The
// caller must not modify it.
func (c *Cache) PendingPods() map[*Pod]struct{} { return c.pending }

// NominatedPods returns the pending pods that are nominated to each known node, in order of key.
func (c *Cache) NominatedPods() map[*Node][]*Pod {
	podsByNode := map[*Node][]*Pod{}
	for group := range c.nominatedGroups {
		node := c.Nodes[group.Attributes().NominatedNodeName]
		for _, pod := range group.Pods {
			if _, isPending := c.pending[pod]; isPending && node != nil {
				podsByNode[node] = append(podsByNode[node], pod)
			}
		}
	}
	for node, pods := range podsByNode {
		podsByNode[node] = SortPods(slices.Values(pods))
	}
	return podsByNode
}

// ApplyPod adds, updates or removes a pod. One that has succeeded or failed is removed.
func (c *Cache) ApplyPod(ref object.Ref, obj *v1.Pod, event object.EventType) error {
	pod := c.lookupPod(ref)
	var key string
	if pod != nil {
		key = pod.Key
	} else {
		key = ref.Key()
	}
	if phase := obj.Status.Phase; event == object.Delete || phase == v1.PodSucceeded || phase == v1.PodFailed {
		if pod != nil {
			c.removePod(pod)
		}
	} else if err := c.upsertPod(key, pod, obj); err != nil {
		return err
	}
	c.Gangs.RecordPodPhase(key, obj, event)
	return nil
}

// upsertPod stores the state obj under key. pod is the cached state, or nil.
func (c *Cache) upsertPod(key string, pod *Pod, obj *v1.Pod) error {
	sameUID := pod != nil && pod.Revision.UID == obj.UID // also if both are empty
	if sameUID && object.IsPersisted(obj) && obj.Spec.NodeName == "" && pod.NodeName != "" && !pod.Reserved {
		return nil // a binding is never undone, so obj is older than the cached state
	}
	group, err := c.findGroupOfPod(obj)
	if err != nil {
		return err
	}
	nodeName, reserved := obj.Spec.NodeName, false
	if sameUID && pod.Reserved && nodeName == "" {
		nodeName, reserved = pod.NodeName, true
	}
	if node := c.Nodes[nodeName]; node != nil {
		if err := c.recordPlacement(key, group, node.ID); err != nil {
			return err
		}
		if pod == nil || pod.NodeName != nodeName || pod.Group != group {
			c.markPlacementsDirty(node)
		}
		nodeName = c.Cluster.NodeName(node.ID) // all pods of the node share this string
	} else if pod != nil {
		c.releasePlacement(key)
	}

	if pod == nil {
		pod = &Pod{Key: key}
		c.Pods[key] = pod
	} else {
		c.unindexUnplacedPod(pod)
	}
	previous := *pod
	pod.NodeName, pod.Reserved = nodeName, reserved
	pod.copyFields(obj)
	c.moveToGroup(pod, group)
	c.updateNUMAStatus(pod, obj, sameUID)
	c.indexUnplacedPod(pod)
	reportChanged := c.setReportedDevices(pod, obj)
	if !reportChanged && previous.Group == group && previous.NodeName == nodeName && previous.Reserved == reserved {
		return nil
	}
	if previous.Group != nil {
		c.markNodeDevicesDirty(&previous)
		if previous.Group != group {
			c.recompileClaimSharers(previous.Group)
		}
	}
	c.recompileClaimSharers(group)
	c.markDevicesDirty(pod)
	return nil
}

// copyFields copies from obj the fields that differ between replicas, except the node.
func (p *Pod) copyFields(obj *v1.Pod) {
	p.Revision, p.Terminating = object.RevisionOf(obj), obj.DeletionTimestamp != nil
	p.CreationTime, p.StartTime, p.SpecPriority = obj.CreationTimestamp.Unix(), obj.CreationTimestamp.Unix(), 0
	if obj.Status.StartTime != nil {
		p.StartTime = obj.Status.StartTime.Unix()
	}
	if obj.Spec.Priority != nil {
		p.SpecPriority = *obj.Spec.Priority
	}
}

func (c *Cache) removePod(pod *Pod) {
	c.releasePlacement(pod.Key)
	c.markNUMADirty(pod)
	c.markDevicesDirty(pod)
	c.setReportedDevices(pod, nil)
	c.unindexUnplacedPod(pod)
	c.removeFromGroup(pod)
	delete(c.Pods, pod.Key)
	c.recompileClaimSharers(pod.Group)
}

// Reserve places the pending pod with the given key and UID on pick, before it is bound.
func (c *Cache) Reserve(key string, uid types.UID, pick fit.Pick) error {
	pod := c.Pods[key]
	if _, isPending := c.pending[pod]; !isPending || pod.Revision.UID != uid {
		return fmt.Errorf("pod %q is not pending", key)
	}
	placement, err := c.Cluster.Place(pod.Key, pod.Group.Shape, pick)
	if err != nil {
		return err
	}
	if pod.Group.boundShape != pod.Group.Shape {
		if err := c.recordPlacement(pod.Key, pod.Group, pick.Node); err != nil {
			return errors.Join(err, c.Cluster.Release(placement))
		}
	}
	c.unindexUnplacedPod(pod)
	pod.NodeName, pod.Reserved = c.Cluster.NodeName(pick.Node), true
	pod.numaStatus.MayBeUnreported = true
	c.recompileClaimSharers(pod.Group)
	if pod.hasDeviceOverride() {
		c.markDevicesDirty(pod)
	}
	return c.reconcilePlacements()
}

// Unreserve makes the reserved pod with the given key and UID pending again, and
// reports whether there was one.
func (c *Cache) Unreserve(key string, uid types.UID) bool {
	pod := c.Pods[key]
	if pod == nil || !pod.Reserved || pod.Revision.UID != uid {
		return false
	}
	c.releasePlacement(pod.Key)
	// Devices that were only guessed are freed with the placement, and need no reconciling.
	hasKnownDevices := pod.hasDeviceOverride() || pod.devices != nil && pod.devices.assignedNames != ""
	if hasKnownDevices {
		c.markNodeDevicesDirty(pod)
	}
	c.requeuePod(pod)
	if hasKnownDevices {
		c.markDevicesDirty(pod)
	}
	_ = c.reconcilePlacements() // it compiles only requests that have compiled before
	return true
}

// requeuePod makes a reserved pod whose placement is gone pending again.
func (c *Cache) requeuePod(pod *Pod) {
	pod.NodeName, pod.Reserved = "", false
	c.indexUnplacedPod(pod)
	c.recompileClaimSharers(pod.Group)
}

// recordPlacement creates the placement of the pod with the given key, or changes its
// node or shape. It does not check that the pod fits.
func (c *Cache) recordPlacement(key string, group *Group, node fit.NodeID) error {
	_, err := c.Cluster.Record(key, group.boundShape, fit.Pick{Node: node})
	return err
}

// releasePlacement removes the placement of the pod with the given key, if it has one.
func (c *Cache) releasePlacement(key string) {
	if placement, ok := c.Cluster.LookupPlacement(key); ok {
		_ = c.Cluster.Release(placement) // it fails only for a stale handle
	}
}

// indexUnplacedPod adds pod to c.pending or c.podsByUnknownNode, if it belongs in either.
func (c *Cache) indexUnplacedPod(pod *Pod) {
	switch {
	case pod.NodeName == "" && !pod.Terminating:
		c.pending[pod] = struct{}{}
	case pod.NodeName != "" && c.Nodes[pod.NodeName] == nil:
		if c.podsByUnknownNode[pod.NodeName] == nil {
			c.podsByUnknownNode[pod.NodeName] = map[*Pod]struct{}{}
		}
		c.podsByUnknownNode[pod.NodeName][pod] = struct{}{}
	}
}

// unindexUnplacedPod undoes indexUnplacedPod.
func (c *Cache) unindexUnplacedPod(pod *Pod) {
	delete(c.pending, pod)
	if delete(c.podsByUnknownNode[pod.NodeName], pod); len(c.podsByUnknownNode[pod.NodeName]) == 0 {
		delete(c.podsByUnknownNode, pod.NodeName)
	}
}

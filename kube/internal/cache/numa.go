package cache

import (
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/snug/snug/kube/internal/numa"
	"github.com/snug/snug/kube/internal/object"
)

// ApplyTopology stores or deletes a NodeResourceTopology, and updates its node and the pods that it affects.
func (c *Cache) ApplyTopology(ref object.Ref, obj *unstructured.Unstructured, event object.EventType) error {
	change, err := c.NUMA.ApplyTopology(ref, obj, event)
	if node := c.Nodes[ref.Name]; node != nil && change.Topology {
		for pod := range c.PodsOn(node) {
			pod.numaStatus.MayBeUnreported = pod.Reserved || pod.Group.Attributes().Eviction.Starting
		}
		spec, _ := c.Cluster.Node(node.ID)
		node.IsNUMAModelled = c.NUMA.Topology(ref.Name).Apply(&spec, false)
		err = c.Cluster.UpdateNode(node.ID, spec)
		c.markPlacementsDirty(node)
	}
	if change.Resources {
		err = errors.Join(err, c.Recompile(numa.ResourcesRef))
	}
	return err
}

// updateNUMAStatus sets the NUMA status of pod from obj. The pod's other fields must be up to date.
// sameUID says that obj is a later state of the same pod.
func (c *Cache) updateNUMAStatus(pod *Pod, obj *v1.Pod, sameUID bool) {
	previous := pod.numaStatus
	pod.numaStatus = numa.ReadPodStatus(obj)
	isUnreported := &pod.numaStatus.MayBeUnreported
	*isUnreported = pod.NodeName != "" && (*isUnreported || pod.Reserved || sameUID && previous.MayBeUnreported)
	if pod.numaStatus != previous || !sameUID {
		c.markNUMADirty(pod)
	}
}

// markNUMADirty has reconcilePlacements reconcile the node of an aligned pod.
func (c *Cache) markNUMADirty(pod *Pod) {
	if pod.Group.isAligned && c.Nodes[pod.NodeName] != nil {
		c.markPlacementsDirty(c.Nodes[pod.NodeName])
	}
}

// recordNUMAPlacements records the NUMA nodes and GPUs of the pods on a node that has a topology.
func (c *Cache) recordNUMAPlacements(node *Node) error {
	var pods []numa.Pod
	for _, pod := range SortPods(c.PodsOn(node)) {
		if pod.Group.isAligned {
			pods = append(pods, numa.Pod{Placement: pod.Key, UID: pod.Revision.UID, Status: pod.numaStatus})
		}
	}
	return c.NUMA.Reconcile(c.Cluster, node.ID, pods)
}

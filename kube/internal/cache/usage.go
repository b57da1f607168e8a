package cache

import (
	"errors"
	"maps"
	"math"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// ApplyMetrics stores or deletes a PodMetrics or NodeMetrics, and updates the usage in the cluster.
func (c *Cache) ApplyMetrics(ref object.Ref, obj *unstructured.Unstructured, event object.EventType) error {
	if err := c.usage.ApplyMetrics(ref, obj, event); err != nil {
		return err
	}
	node := c.Nodes[ref.Name]
	if ref.Kind == kinds.PodMetrics {
		pod := c.lookupPod(ref)
		if pod == nil {
			return nil
		}
		node = c.Nodes[pod.NodeName]
	}
	if node == nil {
		return nil
	}
	return c.recordUsage(node)
}

// recordUsage gives the cluster the samples of node and of its pods.
//
// A pod that started after the node's sample is not part of it, so the pod's own sample, or
// else its request, is added to the node's.
func (c *Cache) recordUsage(node *Node) (err error) {
	withoutMissingResources := func(amounts fit.Resources) fit.Resources {
		for name := range amounts {
			if c.Cluster.Balance(node.ID, name).Capacity == 0 {
				amounts = maps.Clone(amounts)
				delete(amounts, name)
			}
		}
		return amounts
	}
	nodeSample := c.usage.Nodes[c.Cluster.NodeName(node.ID)]
	nodeAmounts := maps.Clone(withoutMissingResources(nodeSample.Amounts))
	for placement := range c.Cluster.Placements(node.ID) {
		pod := c.PodAt(placement)
		if pod == nil {
			continue
		}
		amounts := c.usage.Pods[pod.Key].Amounts
		if len(nodeAmounts) > 0 && (pod.Reserved || pod.StartTime > nodeSample.Time) {
			if amounts == nil {
				request, _ := c.Cluster.Request(pod.Group.Shape)
				amounts = fit.Resources{}
				for name := range nodeAmounts {
					amounts[name] = request.Resources[name]
				}
			}
			for name, total := range nodeAmounts {
				nodeAmounts[name] = total + min(amounts[name], math.MaxInt64-total)
			}
		}
		err = errors.Join(err, c.Cluster.SetPlacementUsage(placement, withoutMissingResources(amounts)))
	}
	return errors.Join(err, c.Cluster.SetUsage(node.ID, nodeAmounts))
}

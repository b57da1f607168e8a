package cache

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/convert"
	"github.com/snug/snug/kube/internal/object"
)

// A Node is a cached node.
type Node struct {
	ID         fit.NodeID
	Attributes convert.NodeAttributes
	// IsNUMAModelled is false if the kubelet aligns pods in a way that the spec lacks.
	IsNUMAModelled bool

	revision    object.Revision
	images      []*imageInfo
	fingerprint convert.Fingerprint // of the last converted state; zero if it had none
	isDirty     bool                // it is in Cache.dirtyNodes
}

// NodeByID returns the cached node with an ID, or nil.
func (c *Cache) NodeByID(id fit.NodeID) *Node { return c.Nodes[c.Cluster.NodeName(id)] }

// ApplyNode adds, updates or removes a node.
func (c *Cache) ApplyNode(ref object.Ref, obj *v1.Node, event object.EventType) (err error) {
	node := c.Nodes[ref.Name]
	if event == object.Delete {
		if node == nil {
			return nil
		}
		return c.removeNode(ref.Name, node)
	}
	// Most events are status reports that change no field which conversion reads.
	fingerprint, exact := c.templates.fingerprinter.HashNode(obj)
	if !exact || c.Converter.EditNode != nil {
		fingerprint = convert.Fingerprint{}
	}
	if node == nil || fingerprint == (convert.Fingerprint{}) || fingerprint != node.fingerprint {
		if node, err = c.upsertNodeSpec(node, obj); err != nil {
			return err
		}
	}
	node.revision, node.fingerprint = object.RevisionOf(obj), fingerprint
	c.setNodeAttributes(node, c.Converter.ReadNodeAttributes(obj))
	node.images = c.images.replaceImages(node.images, obj.Status.Images)
	return nil
}

func (c *Cache) setNodeAttributes(node *Node, attributes convert.NodeAttributes) {
	c.Versions.ReplaceKubelet(node.Attributes.KubeletVersion, attributes.KubeletVersion)
	node.Attributes = attributes
}

// upsertNodeSpec converts obj, and adds it to the cluster if node is nil or else updates it.
func (c *Cache) upsertNodeSpec(node *Node, obj *v1.Node) (*Node, error) {
	spec, err := c.Converter.ConvertNode(obj)
	if err != nil {
		return nil, err
	}
	update := c.Devices.PrepareNode(obj, &spec)
	isNUMAModelled := c.NUMA.Topology(obj.Name).Apply(&spec, false)
	if node == nil {
		node, err = c.addNode(spec)
	} else {
		err = c.Cluster.UpdateNode(node.ID, spec)
	}
	if err != nil {
		return nil, err
	}
	node.IsNUMAModelled = isNUMAModelled
	c.markPlacementsDirty(node)
	cardsChanged, err := c.Devices.CommitNode(node.ID, update)
	if cardsChanged {
		for pod := range c.PodsOn(node) {
			c.markDevicesDirty(pod)
		}
	}
	return node, err
}

// PodsOn yields the pods that are bound to or reserved on node.
func (c *Cache) PodsOn(node *Node) iter.Seq[*Pod] {
	return func(yield func(*Pod) bool) {
		for placement := range c.Cluster.Placements(node.ID) {
			if pod := c.PodAt(placement); pod != nil && !yield(pod) {
				return
			}
		}
	}
}

// addNode adds a node to the cluster, with the bound pods that arrived before it. On
// error it changes nothing.
func (c *Cache) addNode(spec fit.Node) (*Node, error) {
	id, err := c.Cluster.AddNode(spec)
	if err != nil {
		return nil, err
	}
	for _, pod := range SortPods(maps.Keys(c.podsByUnknownNode[spec.Name])) {
		if err := c.recordPlacement(pod.Key, pod.Group, id); err != nil {
			return nil, errors.Join(fmt.Errorf("bound pod %q: %w", pod.Key, err), c.Cluster.RemoveNode(id))
		}
	}
	delete(c.podsByUnknownNode, spec.Name)
	node := &Node{ID: id}
	c.Nodes[spec.Name] = node
	return node, nil
}

// removeNode removes a node. Its reserved pods become pending, and its bound pods wait
// for a node of the same name.
func (c *Cache) removeNode(name string, node *Node) error {
	pods := slices.Collect(c.PodsOn(node))
	if err := c.Cluster.RemoveNode(node.ID); err != nil {
		return err
	}
	node.images = c.images.replaceImages(node.images, nil)
	c.setNodeAttributes(node, convert.NodeAttributes{})
	c.Devices.RemoveNode(name)
	delete(c.Nodes, name)
	for _, pod := range pods {
		if pod.Reserved {
			c.requeuePod(pod)
		} else {
			c.indexUnplacedPod(pod)
		}
		c.markDevicesDirty(pod)
	}
	return nil
}

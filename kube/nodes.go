package kube

import (
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// ConvertNode returns the spec that [Adapter.Set] would give node, and stores nothing. Its capacity
// is status.allocatable: cpu in millicores, and other resources in whole units. It includes the
// devices of ResourceSlices only if the node has been set.
func (a *Adapter) ConvertNode(node *v1.Node) (fit.Node, error) {
	spec, err := a.cache.Converter.ConvertNode(node)
	if err != nil {
		return fit.Node{}, fmt.Errorf("%v: %w", object.Ref{Kind: kinds.Node, Name: node.Name}, err)
	}
	a.cache.Devices.AddSliceDevices(&spec)
	a.cache.NUMA.Topology(node.Name).Apply(&spec, false)
	return spec, nil
}

// A NodeClass describes the machine behind a node, from the node's labels.
type NodeClass struct {
	// Pool is the value of the label [Options.PoolLabel], or "other" if the node lacks it. By
	// default it is the value of a cloud provider's pool label, or else the instance type.
	Pool string

	InstanceType string
	CapacityType string // "on-demand", "spot" or "reserved"; empty if the node has no such label
	Zone         string

	// Virtual is set for a node of virtual-kubelet or Fargate. Such a node is not a machine,
	// so it is neither capacity nor a destination, and freeing it saves nothing.
	Virtual bool
}

// NodeClass returns a node's class, or the zero value if the node is unknown.
func (a *Adapter) NodeClass(id fit.NodeID) NodeClass {
	if node := a.cache.NodeByID(id); node != nil {
		return NodeClass(node.Attributes.Class)
	}
	return NodeClass{}
}

// CardNames returns the names that DRA, HAMi or KAI use for a node's GPUs, such as "gpu-0" or a
// UUID, indexed by device ID. An unnamed GPU has "". It returns nil if no GPU is named.
func (a *Adapter) CardNames(id fit.NodeID) []string {
	return a.cache.Devices.CardNames(a.cache.Cluster.NodeName(id))
}

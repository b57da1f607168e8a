package fit

import (
	"fmt"
	"iter"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
	"github.com/snug/snug/internal/state"
)

// A Node describes a machine.
type Node struct {
	// Name must be non-empty and unique in the cluster.
	Name string

	// Capacity is what placements may use. A resource that is left out is zero,
	// except [Pods], which is unlimited.
	Capacity Resources

	Labels map[string]string
	Taints []Taint

	// Cordoned marks the node unschedulable. As in Kubernetes, a request that tolerates
	// node.kubernetes.io/unschedulable:NoSchedule still fits.
	Cordoned bool

	// GPUs describes the node's devices. More than [gpu.MaxDevices] are allowed
	// if only Count and Model are set: they then have no ids, and serve only
	// requests for whole devices.
	GPUs gpu.Devices

	// GPUResource is the resource that the devices count as; empty means [GPU].
	GPUResource string

	// Limits overrides, field by field, what [Cluster.SetLimit] set for a resource.
	Limits map[string]Limit

	// NUMA lists the NUMA nodes, for requests that set [Request.NUMA]. Placements keep their NUMA
	// nodes when it is updated, and those that had none are charged to none.
	NUMA NUMATopology `json:",omitzero"`
}

// A NodeID identifies a node in a cluster and in its later copies. It is comparable. The zero value
// identifies no node.
type NodeID state.Handle

// Index returns a small integer for indexing a slice of per-node values. It is unique among a
// cluster's nodes, but a new node may reuse the index of a removed one. The index of the zero
// NodeID is -1.
func (n NodeID) Index() int { return state.Handle(n).Index() }

func (c *Cluster) nodeIndex(n NodeID) int { return c.state().NodeIndex(state.Handle(n)) }

func (c *Cluster) nodeID(node int) NodeID { return NodeID(c.state().NodeHandle(node)) }

// AddNode adds a node. It retains none of n's maps or slices.
func (c *Cluster) AddNode(n Node) (NodeID, error) {
	if c.state().NodeByName(n.Name) != state.None {
		return NodeID{}, fmt.Errorf("node %q %w", n.Name, ErrExists)
	}
	var taints [8]match.Taint
	spec, err := c.validateNode(&n, taints[:0])
	if err != nil {
		return NodeID{}, err
	}
	return c.nodeID(c.state().AddNode(&spec)), nil
}

// AddNodes adds all the nodes, or after an error none, and returns their ids in order.
func (c *Cluster) AddNodes(nodes []Node) ([]NodeID, error) {
	ids := make([]NodeID, 0, len(nodes))
	for i := range nodes {
		id, err := c.AddNode(nodes[i])
		if err != nil {
			for _, added := range slices.Backward(ids) {
				c.state().RemoveNode(added.Index())
			}
			return nil, fmt.Errorf("nodes[%d]: %w", i, err)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// UpdateNode replaces a node's description, all but its name. Its placements
// stay, even if they no longer fit, and so does its measured usage. This is also
// how a device is marked unhealthy, with [gpu.Devices.Unhealthy].
func (c *Cluster) UpdateNode(id NodeID, n Node) error {
	node := c.nodeIndex(id)
	if node == state.None {
		return ErrStale
	}
	if name := c.state().NodeName(node); n.Name != name {
		return fmt.Errorf("%w name %q: node %q cannot be renamed", ErrInvalid, n.Name, name)
	}
	var taints [8]match.Taint
	spec, err := c.validateNode(&n, taints[:0])
	if err != nil {
		return err
	}
	if err := spec.ValidateNodeUpdate(c.state(), node); err != nil {
		return fmt.Errorf("node %q: %w", n.Name, err)
	}
	c.state().UpdateNode(node, &spec)
	return nil
}

// SetCordoned changes [Node.Cordoned] alone, without allocating.
func (c *Cluster) SetCordoned(id NodeID, cordoned bool) error {
	node := c.nodeIndex(id)
	if node != state.None {
		c.state().SetCordoned(node, cordoned)
	}
	return errorIfStale(node != state.None)
}

// RemoveNode removes a node and releases its placements.
func (c *Cluster) RemoveNode(id NodeID) error {
	node := c.nodeIndex(id)
	if node != state.None {
		c.state().RemoveNode(node)
	}
	return errorIfStale(node != state.None)
}

// LookupNode returns the node with the given name.
func (c *Cluster) LookupNode(name string) (NodeID, bool) {
	if node := c.state().NodeByName(name); node != state.None {
		return c.nodeID(node), true
	}
	return NodeID{}, false
}

// NumNodes returns the number of nodes.
func (c *Cluster) NumNodes() int { return c.state().NodeCount() }

// Nodes yields the nodes in order of [NodeID.Index], which is insertion order until a node is
// removed. The loop body may remove the yielded node.
func (c *Cluster) Nodes() iter.Seq[NodeID] {
	return func(yield func(NodeID) bool) {
		for node := range c.state().LiveNodes().All() {
			if id := c.nodeID(node); id != (NodeID{}) && !yield(id) {
				return
			}
		}
	}
}

// Node returns a node's description, in maps and slices that the caller may
// change and pass to [Cluster.UpdateNode].
func (c *Cluster) Node(id NodeID) (Node, bool) {
	node := c.nodeIndex(id)
	if node == state.None {
		return Node{}, false
	}
	spec := c.state().NodeSpec(node)
	n := Node{Name: spec.Name, Capacity: spec.Capacity, Labels: spec.Labels, Cordoned: spec.Cordoned, GPUs: spec.GPUs, NUMA: topologyOf(spec.NUMA)}
	if spec.GPUResource != GPU {
		n.GPUResource = spec.GPUResource
	}
	for _, t := range spec.Taints {
		n.Taints = append(n.Taints, Taint{t.Key, t.Value, Effect(t.Effect)})
	}
	for name, l := range spec.Limits {
		containers.SetEntry(&n.Limits, name, Limit(l))
	}
	return n, true
}

// NodeName returns a node's name, or "" if id is stale. It does not allocate.
func (c *Cluster) NodeName(id NodeID) string {
	if node := c.nodeIndex(id); node != state.None {
		return c.state().NodeName(node)
	}
	return ""
}

// Label returns the value of one of a node's labels. It does not allocate.
func (c *Cluster) Label(id NodeID, key string) (string, bool) {
	if node := c.nodeIndex(id); node != state.None {
		return c.state().MatchIndex().Label(node, key)
	}
	return "", false
}

// GPUs returns a copy of the state of a node's devices.
func (c *Cluster) GPUs(id NodeID) gpu.State {
	if node := c.nodeIndex(id); node != state.None && c.state().GPUs(node) != nil {
		return *c.state().GPUs(node)
	}
	return gpu.State{}
}

// Package model is the reference implementation that the fast paths are tested against. It keeps a
// cluster as lists of specs, and recomputes every result with loops and big integers. It follows
// the documentation and kube-scheduler's rules, and must stay simple rather than fast.
//
// It does not validate its input, so give it only what a [fit.Cluster] accepted. It delegates two
// things to package gpu, which has its own brute-force tests: the choice of devices, and whether a
// request with minimums, an allowed set or a MIG instance can be met.
package model

import (
	"maps"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// A Cluster is nodes and limits. The zero value is empty. Nothing is derived
// from its fields, so they may be changed directly; but clones share the maps and
// slices inside specs, so replace those instead of writing to them.
type Cluster struct {
	Nodes  []*Node
	Limits map[string]fit.Limit
}

// A Node is a spec and what is on it.
type Node struct {
	fit.Node
	Handle     fit.NodeID // the same node in a real cluster, if there is one
	Placements []*Placement

	// Overhead holds, for each resource that was measured on the node, the part of the measurement
	// that belongs to no placement.
	Overhead fit.Resources

	cluster *Cluster // nil if the node is in none
}

// A Placement is a request on a node.
type Placement struct {
	ID      string
	Handle  fit.Placement // the same placement in a real cluster, if there is one
	Request *fit.Request
	GPUs    gpu.Grant // as a gpu.State completed it
	Usage   map[string]Usage

	// These are nil unless the placement holds unequal amounts of several NUMA nodes.
	NUMAHeld     NUMAAmounts
	MemoryGroups []gpu.Set
}

// Clone returns a copy that changes independently.
func (c *Cluster) Clone() *Cluster {
	clone := &Cluster{Limits: maps.Clone(c.Limits)}
	for _, n := range c.Nodes {
		node := *n
		node.Placements, node.cluster = nil, clone
		for _, p := range n.Placements {
			placement := *p
			node.Placements = append(node.Placements, &placement)
		}
		clone.Nodes = append(clone.Nodes, &node)
	}
	return clone
}

// Add adds an empty node.
func (c *Cluster) Add(spec fit.Node) *Node {
	n := &Node{Node: spec, cluster: c}
	c.Nodes = append(c.Nodes, n)
	return n
}

// Remove removes a node, and its placements with it.
func (c *Cluster) Remove(n *Node) {
	c.Nodes = slices.DeleteFunc(c.Nodes, func(other *Node) bool { return other == n })
}

// Node returns the node with a name, or nil.
func (c *Cluster) Node(name string) *Node {
	for _, n := range c.Nodes {
		if n.Name == name {
			return n
		}
	}
	return nil
}

// Find returns the placement with a handle and its node, or nils.
func (c *Cluster) Find(h fit.Placement) (*Placement, *Node) {
	for _, n := range c.Nodes {
		for _, p := range n.Placements {
			if p.Handle == h {
				return p, n
			}
		}
	}
	return nil, nil
}

// SetLimit sets the limit of the nodes that do not override it.
func (c *Cluster) SetLimit(resource string, l fit.Limit) {
	if c.Limits == nil {
		c.Limits = map[string]fit.Limit{}
	}
	c.Limits[resource] = l
	if l == (fit.Limit{}) {
		delete(c.Limits, resource)
	}
}

// Update replaces the spec, and discards the usage of the resources that spec lacks.
func (n *Node) Update(spec fit.Node) {
	n.Node, n.Overhead = spec, maps.Clone(n.Overhead)
	maps.DeleteFunc(n.Overhead, func(resource string, _ int64) bool { return !n.HasResource(resource) })
	for _, p := range n.Placements {
		p.editUsage(func(usage map[string]Usage) {
			maps.DeleteFunc(usage, func(resource string, _ Usage) bool { return !n.HasResource(resource) })
		})
	}
	n.retakeGrants()
}

// Record puts r on the node, whether or not it fits, and chooses what g leaves open. It returns nil
// if g has devices or NUMA nodes that r does not request, or if no device could hold g.
func (n *Node) Record(id string, r *fit.Request, g gpu.Grant) *Placement {
	p, devices := &Placement{ID: id, Request: r}, g.WithNUMANodes(0)
	switch {
	case !HasNUMA(r) && g != devices:
		return nil
	case HasNUMA(r) && !g.HasUnknownNUMANodes():
		a := n.forceAlignment(r, g)
		g = g.WithNUMANodes(a.nodes)
		if devices.Devices == 0 && a.listedPeak().GPUs > 0 {
			devices = a.devices
		}
		if r.NUMA.NodeCount <= 1 && a.nodes.Len() > 1 {
			p.NUMAHeld, p.MemoryGroups = a.held, a.groups
		}
	}
	if devices == (gpu.Grant{}) {
		devices = n.forceDevices(r)
	}
	if devices != (gpu.Grant{}) {
		var err error
		if devices, err = n.Devices().Take(&r.GPU, devices); err != nil || DeviceResource(r) == "" {
			return nil
		}
	}
	p.GPUs = withNUMAOf(devices, g)
	n.Placements = append(n.Placements, p)
	return p
}

func withNUMAOf(g, other gpu.Grant) gpu.Grant {
	if other.HasUnknownNUMANodes() {
		return g.WithUnknownNUMANodes()
	}
	return g.WithNUMANodes(other.NUMANodes())
}

// Release takes a placement off the node.
func (n *Node) Release(p *Placement) {
	n.Placements = slices.DeleteFunc(n.Placements, func(other *Placement) bool { return other == p })
}

package state

import (
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
)

// A NodeSet is a set of node handles. It stores each member's full handle, so a new node that
// reuses a removed member's index is not a member.
type NodeSet struct {
	bits           bitset.Set
	handles        []Handle // by node
	nodeGeneration Handle   // if not zero, handles lists exactly the nodes of this generation
	scratch        Scratch
}

// Add adds h to the set, replacing any member with the same index.
func (s *NodeSet) Add(h Handle) {
	node := h.Index()
	if node == None {
		return
	}
	containers.Extend(&s.handles, node+1, Handle{})
	if s.handles[node] != h {
		s.handles[node], s.nodeGeneration = h, Handle{}
	}
	s.bits.Grow(node + 1)
	s.bits.Add(node)
}

// Remove removes h from the set.
func (s *NodeSet) Remove(h Handle) {
	if s.Has(h) {
		s.bits.Remove(h.Index())
	}
}

// Has reports whether h is a member.
func (s *NodeSet) Has(h Handle) bool { return s.bits.Has(h.Index()) && s.handles[h.index] == h }

// Bits returns the indexes of the members, including those that were removed from the cluster.
func (s *NodeSet) Bits() bitset.Set { return s.bits }

// Handle returns the member with index node.
func (s *NodeSet) Handle(node int) Handle { return s.handles[node] }

// AssignNodes sets s to the given nodes of the cluster.
func (s *NodeSet) AssignNodes(c *Cluster, nodes bitset.Set) {
	s.bits.CopyFrom(nodes)
	if s.nodeGeneration != c.nodeGeneration || c.nodeGeneration == (Handle{}) {
		containers.Resize(&s.handles, len(c.nodes))
		for node := range c.nodes {
			s.handles[node] = c.nodes[node].handle
		}
		s.nodeGeneration = c.nodeGeneration
	}
}

// AssignFeasible sets s to the nodes on which a shape fits.
func (s *NodeSet) AssignFeasible(c *Cluster, shape *Shape) {
	c.FindFeasible(&s.bits, shape, rule.Set(0), &s.scratch)
	s.AssignNodes(c, s.bits)
}

// Restrict removes from mask the nodes that are not in set. A nil set has every node.
func (c *Cluster) Restrict(mask bitset.Set, set *NodeSet) {
	if set == nil {
		return
	}
	mask.And(set.bits)
	if set.nodeGeneration == c.nodeGeneration && c.nodeGeneration != (Handle{}) {
		return
	}
	for node := range mask.All() {
		if set.handles[node] != c.nodes[node].handle {
			mask.Remove(node)
		}
	}
}

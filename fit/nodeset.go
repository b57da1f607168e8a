package fit

import (
	"iter"

	"github.com/snug/snug/internal/state"
)

// A NodeSet is a set of one cluster's nodes. The zero value is empty. Any number of goroutines may
// read a set that is not being modified. A member that is removed from the cluster stays in the
// set, and is ignored wherever the set is used.
type NodeSet state.NodeSet

func (s *NodeSet) state() *state.NodeSet { return (*state.NodeSet)(s) }

// Add adds n to the set.
func (s *NodeSet) Add(n NodeID) { s.state().Add(state.Handle(n)) }

// Remove removes n from the set.
func (s *NodeSet) Remove(n NodeID) { s.state().Remove(state.Handle(n)) }

// Has reports whether n is a member.
func (s *NodeSet) Has(n NodeID) bool { return s.state().Has(state.Handle(n)) }

// Len returns the number of members.
func (s *NodeSet) Len() int { return s.state().Bits().Len() }

// Clear empties the set and keeps its storage.
func (s *NodeSet) Clear() { clear(s.state().Bits()) }

// All yields the members in order of [NodeID.Index].
func (s *NodeSet) All() iter.Seq[NodeID] {
	return func(yield func(NodeID) bool) {
		for node := range s.state().Bits().All() {
			if !yield(NodeID(s.state().Handle(node))) {
				return
			}
		}
	}
}

// A Filter is a caller-defined restriction on nodes, for placers, gangs and planners. The zero
// value allows every node.
type Filter struct {
	// Nodes, if not nil, holds the only nodes allowed.
	Nodes *NodeSet

	// Allow, if not nil, must also accept a node. It may query the cluster, but not modify it.
	// Placers call it as late and as rarely as possible. A search in package repack may call it many
	// times for the same pair, so it should be fast there.
	//
	// Equal requests have the same Shape, so put any attribute that Allow depends on in the request,
	// for example in [Request.Labels].
	Allow func(Shape, NodeID) bool
}

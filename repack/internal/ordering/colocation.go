package ordering

import (
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// ExceedsColocationLimit reports whether moving item to node would put more replicas of
// its workload on that node, or in that node's zone, than snapshot.Workload.Limit allows.
// Replicas whose moves have started count at their destinations.
func (r *Simulator) ExceedsColocationLimit(item, node int) bool {
	return ExceedsColocationLimit(r.Snapshot, item, func(replica int) (isOnNode, isInZone bool) {
		other := r.currentNodeOf(replica)
		return other == node, r.zoneOf(other) == r.zoneOf(node)
	})
}

// ExceedsColocationLimit reports whether a destination of item exceeds the limit of its workload.
// locate reports whether another replica is on that node, and in its zone.
//
// It stops as soon as it has seen enough replicas elsewhere, which for a workload without
// a quorum is one. The cost therefore does not grow with the size of such a workload.
func ExceedsColocationLimit(c *snapshot.Snapshot, item int, locate func(replica int) (isOnNode, isInZone bool)) bool {
	if !c.IsColocationLimited(item) {
		return false
	}
	w := &c.Workloads[c.Items[item].Workload]
	neededOffNode, neededOffZone := int(w.Count)-w.Limit.PerNode, int(w.Count)-w.Limit.PerZone
	for replica := int(w.First); replica != state.None; replica = c.NextReplica(replica) {
		if replica == item {
			continue
		}
		if isOnNode, isInZone := locate(replica); !isOnNode {
			neededOffNode--
			if !isInZone {
				neededOffZone--
			}
		}
		if neededOffNode <= 0 && neededOffZone <= 0 {
			return false
		}
	}
	return true
}

// currentNodeOf returns the node of an item's replacement, or else the item's source node.
// A rollback invalidates the replacement's handle, so r.replacements needs no undo log.
func (r *Simulator) currentNodeOf(item int) int {
	if p := r.State().PlacementIndex(r.replacements[item]); p != state.None {
		return r.State().NodeOf(p)
	}
	return r.Snapshot.State().NodeOf(item)
}

func (r *Simulator) zoneOf(node int) int32 {
	if t := r.typeOf(node); t != state.None {
		return r.Snapshot.Types[t].Zone
	}
	return r.Snapshot.Nodes[node].Zone
}

// maxInspectedReplicas limits the time of mayReachColocationLimit for a large workload.
const maxInspectedReplicas = 32

// mayReachColocationLimit returns false only if no order of the current moves can exceed the limit of
// the workload of item: the limit forbids only gathering all replicas, and two that stay are apart.
func (q *Sequencer) mayReachColocationLimit(item int) bool {
	c := q.Snapshot
	if !c.IsColocationLimited(item) {
		return false
	}
	w, first := &c.Workloads[c.Items[item].Workload], state.None
	if min(w.Limit.PerNode, w.Limit.PerZone) < int(w.Count)-1 {
		return true
	}
	for k, replica := 0, int(w.First); k < maxInspectedReplicas && replica != state.None; k, replica = k+1, c.NextReplica(replica) {
		switch node := c.State().NodeOf(replica); {
		case q.vacated.Has(node):
		case first == state.None:
			first = node
		case c.Nodes[node].Zone != c.Nodes[first].Zone || node != first && w.Limit.PerZone >= int(w.Count):
			return false
		}
	}
	return true
}

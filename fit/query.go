package fit

import (
	"slices"

	"github.com/snug/snug/internal/state"
)

// Fits reports whether [Cluster.Place] would accept s on node n. Like every query, it does not
// predict [ErrOverflow] from ScoreAs or unchecked amounts, which capacity does not limit.
func (c *Cluster) Fits(s Shape, n NodeID) bool { return c.FitsWithout(s, n, nil) }

// FitsWithout reports whether s would fit node n after the placements in without were released.
// They may be on any node; stale and repeated ones are ignored. The cost is quadratic in
// len(without).
func (c *Cluster) FitsWithout(s Shape, n NodeID, without []Placement) bool {
	shape, node := c.resolveShape(s), c.nodeIndex(n)
	excluded := state.ExcludedPlacements{Len: len(without), At: func(i int) int {
		if slices.Contains(without[:i], without[i]) {
			return state.None
		}
		return c.placementIndex(without[i])
	}}
	return shape != nil && node != state.None && c.state().CheckWithout(shape, node, 0, excluded) == 0
}

// Feasible sets dst to the nodes that a shape fits. It costs well under a
// nanosecond a node for most shapes, and allocates nothing once dst is warm.
func (c *Cluster) Feasible(dst *NodeSet, s Shape) {
	if shape := c.resolveShape(s); shape != nil {
		dst.state().AssignFeasible(c.state(), shape)
	} else {
		dst.Clear()
	}
}

// Copies returns how many consecutive placements of s would succeed on node n. Where copies
// constrain each other across nodes, as with spread, the counts of several nodes cannot be added.
func (c *Cluster) Copies(s Shape, n NodeID) int {
	if shape, node := c.resolveShape(s), c.nodeIndex(n); shape != nil && node != state.None {
		return c.state().CountCopies(shape, node, 0)
	}
	return 0
}

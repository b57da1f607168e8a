package fit

import "github.com/snug/snug/internal/state"

// SetUsage replaces the usage measured on a node, in real units that [Limit.Overcommit] does not
// scale. A resource that is omitted becomes unmeasured, and one that the node lacks is an error.
//
// The measurement covers the placements that are now on the node. Whatever their own measurements
// from [Cluster.SetPlacementUsage] do not account for is apportioned to the other placements by
// their requests, and then moves and ends with them. If they request none of the resource, it stays
// on the node. Later placements add their requests, and a resized one adds its growth.
//
// It allocates nothing once warm.
func (c *Cluster) SetUsage(id NodeID, measured Resources) error {
	node := c.nodeIndex(id)
	if node == state.None {
		return ErrStale
	}
	return c.state().Usage().SetNode(node, measured)
}

// SetPlacementUsage replaces the usage measured for one placement, in real units. The usage
// follows the placement through moves, plans and copies, and ends when it is released. A resource
// that is omitted becomes unmeasured, and one that the placement's node lacks is an error.
//
// It may be called before or after [Cluster.SetUsage], with the same result: the node's usage is
// the larger of its own measurement and the sum of those of the placements that it covers. If you
// use both calls, refresh both. It allocates nothing once warm.
func (c *Cluster) SetPlacementUsage(p Placement, measured Resources) error {
	i := c.placementIndex(p)
	if i == state.None {
		return ErrStale
	}
	return c.state().Usage().SetPlacement(i, measured)
}

// PlacementUsage returns the usage of resource that was measured for p or apportioned to it. It
// returns false if there is none, or if p is stale. It does not allocate.
func (c *Cluster) PlacementUsage(p Placement, resource string) (int64, bool) {
	i, r := c.placementIndex(p), c.state().ResourceIndex(resource)
	if i == state.None || r == state.None {
		return 0, false
	}
	usage := c.state().Column(r).PlacementUsage(i)
	return usage.Amount, usage.Source != state.UsageUnmeasured
}

package fit

import (
	"fmt"
	"iter"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/state"
)

// A Pick is the destination chosen for a request. It reserves nothing.
type Pick struct {
	Node NodeID

	// GPUs holds the devices and the NUMA nodes. The cluster chooses whichever of them is empty.
	GPUs gpu.Grant
}

// A Placement identifies a request that is assigned to a node, in a cluster and in its later
// copies. It is comparable. The zero value identifies no placement.
type Placement state.Handle

// Index returns a small integer for the placement, as [NodeID.Index] does for a node.
func (p Placement) Index() int { return state.Handle(p).Index() }

func (c *Cluster) placementIndex(p Placement) int { return c.state().PlacementIndex(state.Handle(p)) }

// A PlacementInfo describes a placement.
type PlacementInfo struct {
	ID    string
	Shape Shape
	Node  NodeID
	GPUs  gpu.Grant
}

// Place assigns s to at.Node if it fits there, and otherwise returns [ErrNoFit].
//
// id is the caller's own name for the placement, and may be empty. Placing an id again with the
// same shape and pick returns the existing placement. With a different shape or pick, Place returns
// [ErrExists].
func (c *Cluster) Place(id string, s Shape, at Pick) (Placement, error) {
	st, shape, node := c.state(), c.resolveShape(s), c.nodeIndex(at.Node)
	if shape == nil || node == state.None {
		return Placement{}, ErrStale
	}
	if p := st.PlacementByID(id); p != state.None {
		if !c.isSamePlacement(p, shape, node, at.GPUs) {
			return Placement{}, fmt.Errorf("placement %q %w, on node %q", id, ErrExists, st.NodeName(st.NodeOf(p)))
		}
		return Placement(st.PlacementHandle(p)), nil
	}
	if st.Check(shape, node, 0) != 0 || at.GPUs != (gpu.Grant{}) && !st.AllowsGrant(shape, node, at.GPUs) {
		return Placement{}, ErrNoFit
	}
	return c.addPlacement(id, shape, node, at.GPUs)
}

// Record assigns s to at.Node whether or not it fits, on the given devices or else on the least
// loaded ones. Use it for observed state: work that is already running, or that another scheduler
// placed.
//
// If id is in use, that placement takes the new shape and pick and keeps its handle. Record
// therefore also enters a move to another node, and recording the same event twice changes nothing.
// A placement that is given more devices than its shape requests is charged for all of them.
func (c *Cluster) Record(id string, s Shape, at Pick) (Placement, error) {
	st, shape, node := c.state(), c.resolveShape(s), c.nodeIndex(at.Node)
	if shape == nil || node == state.None {
		return Placement{}, ErrStale
	}
	p := st.PlacementByID(id)
	if p == state.None {
		return c.addPlacement(id, shape, node, at.GPUs)
	}
	if !c.isSamePlacement(p, shape, node, at.GPUs) {
		if err := st.ReplacePlacement(p, shape, node, at.GPUs); err != nil {
			return Placement{}, err
		}
	}
	return Placement(st.PlacementHandle(p)), nil
}

func (c *Cluster) addPlacement(id string, s *state.Shape, node int, g gpu.Grant) (Placement, error) {
	p, err := c.state().AddPlacement(id, s, node, g)
	if err != nil {
		return Placement{}, err
	}
	c.state().RecordArrival(p)
	return Placement(c.state().PlacementHandle(p)), nil
}

// isSamePlacement reports whether placement p has shape s, is on node, and has the devices and NUMA
// nodes that g specifies.
func (c *Cluster) isSamePlacement(p int, s *state.Shape, node int, g gpu.Grant) bool {
	held, devices := c.state().GrantOf(p), g.WithNUMANodes(0)
	return c.state().ShapeOf(p) == s && c.state().NodeOf(p) == node &&
		(devices == gpu.Grant{} || state.StripGrant(devices) == state.StripGrant(held.WithNUMANodes(0))) &&
		(g == devices || g.NUMANodes() == held.NUMANodes() && g.HasUnknownNUMANodes() == held.HasUnknownNUMANodes())
}

// Release removes a placement, in constant time. Releasing it again returns
// [ErrStale] and changes nothing.
func (c *Cluster) Release(p Placement) error {
	i := c.placementIndex(p)
	if i != state.None {
		c.state().RecordDeparture()
		c.state().RemovePlacement(i)
	}
	return errorIfStale(i != state.None)
}

// Resize changes the shape of p to s on its current node, or returns [ErrNoFit]. The placement
// keeps its handle, its id and, if possible, its devices. It stays on its
// NUMA nodes unless [NUMARequest.NodeCount] changes.
//
// Only the amounts that grow are checked, so shrinking works on an overcommitted node. If the
// shapes differ in more than amounts, all other rules except the cordon are checked too.
func (c *Cluster) Resize(p Placement, s Shape) error {
	st, i, shape := c.state(), c.placementIndex(p), c.resolveShape(s)
	if i == state.None || shape == nil {
		return ErrStale
	}
	if shape.CheckResize(st, i) != 0 {
		return ErrNoFit
	}
	return st.ReplacePlacement(i, shape, st.NodeOf(i), gpu.Grant{})
}

// LookupPlacement returns the placement with the caller's id.
func (c *Cluster) LookupPlacement(id string) (Placement, bool) {
	if p := c.state().PlacementByID(id); p != state.None {
		return Placement(c.state().PlacementHandle(p)), true
	}
	return Placement{}, false
}

// Placement describes a placement, or returns false if p is stale. It does not
// allocate.
func (c *Cluster) Placement(p Placement) (PlacementInfo, bool) {
	st, i := c.state(), c.placementIndex(p)
	if i == state.None {
		return PlacementInfo{}, false
	}
	return PlacementInfo{st.IDOf(i), Shape(st.ShapeOf(i).Handle), c.nodeID(st.NodeOf(i)), st.GrantOf(i)}, true
}

// NumPlacements returns the number of placements.
func (c *Cluster) NumPlacements() int { return c.state().PlacementCount() }

// Placements yields the placements on node n, newest first. The loop body may release the yielded
// placement, but no other.
func (c *Cluster) Placements(n NodeID) iter.Seq[Placement] {
	return func(yield func(Placement) bool) {
		node := c.nodeIndex(n)
		if node == state.None {
			return
		}
		for p := range c.state().PlacementsOn(node) {
			if !yield(Placement(c.state().PlacementHandle(p))) {
				return
			}
		}
	}
}

package state

import (
	"fmt"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/numa"
)

// GrantOf returns the devices and NUMA nodes that placement p holds.
func (c *Cluster) GrantOf(p int) (g gpu.Grant) {
	if ps := &c.placements; p < len(ps.devices) && ps.devices[p] != 0 {
		if s := c.ShapeOf(p); s.HasVariableAmount {
			g = ps.grants[p]
		} else {
			g = s.grant
			g.Devices = ps.devices[p]
		}
	}
	if p >= len(c.numa.placements) {
		return g
	}
	if c.numa.placements[p].isUnknown {
		return g.WithUnknownNUMANodes()
	}
	return g.WithNUMANodes(gpu.Set(c.numa.placements[p].nodes))
}

// takeDevices records the devices of g for s on node, and returns the completed grant. It chooses
// the devices if g is zero. g must have no NUMA nodes.
func (s *Shape) takeDevices(c *Cluster, node int, g gpu.Grant) (gpu.Grant, error) {
	if g == (gpu.Grant{}) {
		g = s.forceDevices(c, node)
	}
	switch {
	case g == gpu.Grant{}:
		return g, nil
	case g != g.WithNUMANodes(0):
		return g, fmt.Errorf("%w NUMA nodes %v on node %q: the request aligns no resource", ErrInvalid, g.NUMANodes(), c.NodeName(node))
	case s.GPUResource == None:
		return g, fmt.Errorf("%w devices %v on node %q: the request asks for none", ErrInvalid, g.Devices, c.NodeName(node))
	}
	g, err := ensureDeviceState(c, node).Take(&s.GPU, g)
	if err != nil {
		return g, fmt.Errorf("%w devices on node %q: %w", ErrInvalid, c.NodeName(node), err)
	}
	return g, nil
}

// takeNUMAGrant is takeDevices for a shape with HasNUMA. It also chooses the NUMA nodes that g
// leaves open, and returns a value for numaPlacement.allocation.
func (s *Shape) takeNUMAGrant(c *Cluster, node int, g gpu.Grant) (gpu.Grant, int32, error) {
	var allocation numa.Allocation
	isDecided := g.NUMANodes() != 0 && s.numa.IsEven(g.NUMANodes()) && (g.Devices != 0 || s.numa.GPU == nil)
	if !isDecided && !g.HasUnknownNUMANodes() {
		g = s.completeNUMAGrant(c, node, g, ExcludedPlacements{}, &allocation)
	}
	devices, err := s.takeDevices(c, node, g.WithNUMANodes(0))
	if err != nil || s.numa.IsEven(g.NUMANodes()) {
		return withNUMAOf(devices, g), 0, err
	}
	return withNUMAOf(devices, g), c.numa.storeAllocation(&allocation), nil
}

// withNUMAOf returns g with the NUMA nodes of other.
func withNUMAOf(g, other gpu.Grant) gpu.Grant {
	if other.HasUnknownNUMANodes() {
		return g.WithUnknownNUMANodes()
	}
	return g.WithNUMANodes(other.NUMANodes())
}

// setGrant stores g, which is not zero, for placement p. The grants of a shape with a fixed amount
// differ only in their device sets, so only the set is stored for them.
func setGrant(c *Cluster, p int, g gpu.Grant) {
	ps := &c.placements
	containers.Extend(&ps.devices, len(ps.list), 0)
	ps.devices[p] = g.Devices
	if c.ShapeOf(p).HasVariableAmount {
		containers.Extend(&ps.grants, len(ps.list), gpu.Grant{})
		ps.grants[p] = g
	}
}

// StripGrant returns the devices, slices and NUMA nodes of g, without the details that gpu.State.Take filled in
// for a particular request.
func StripGrant(g gpu.Grant) gpu.Grant {
	if g.Devices.Len() <= 1 {
		return withNUMAOf(gpu.Grant{Devices: g.Devices, Slices: g.Slices}, g)
	}
	stripped := gpu.Grant{Devices: g.Devices}
	for device := range g.Devices.All() {
		if slices := g.SlicesOf(device); slices != 0 {
			stripped = stripped.WithSlices(device, slices)
		}
	}
	return withNUMAOf(stripped, g)
}

// AmountHeld returns how much of a resource a placement holds.
func (c *Cluster) AmountHeld(p, resource int) int64 {
	return c.ShapeOf(p).amountHeld(c.GrantOf(p), resource)
}

func (s *Shape) amountHeld(g gpu.Grant, resource int) int64 {
	if s.GPUResource == resource {
		return s.deviceAmount + s.extraDeviceAmount(g)
	}
	return s.Amount(resource).Value
}

// extraDeviceAmount returns the amount that g holds beyond s.Amounts: all of it if
// s.HasVariableAmount, and otherwise any devices that were recorded beyond the requested count.
func (s *Shape) extraDeviceAmount(g gpu.Grant) int64 { return max(g.Amount()-s.deviceAmount, 0) }

// accountGrant adds (sign +1) or removes (sign -1) the effect of g on the node's GPU column that
// the shape's Amounts do not include.
func accountGrant(c *Cluster, e *placementRecord, g gpu.Grant, sign int32) {
	s, node := c.shapes[e.shape], int(e.node)
	col := &c.resources.columns[s.GPUResource]
	if surplus := int64(sign) * s.extraDeviceAmount(g); surplus != 0 {
		col.addRequest(node, surplus, surplus)
	}
	if c.devices.unhealthyNodeCount > 0 {
		if held := s.amountOnUnhealthy(c, g, node); held != 0 {
			col.setWithheld(node, col.withheld(node)-int64(sign)*held)
		}
	}
}

// HoldsUnhealthyDevice reports whether a placement holds an unhealthy device.
func (c *Cluster) HoldsUnhealthyDevice(p int) bool {
	return c.devices.unhealthyNodeCount > 0 && c.GrantOf(p).Devices&unhealthyDevices(c, c.NodeOf(p)) != 0
}

func unhealthyDevices(c *Cluster, node int) gpu.Set {
	if st := c.GPUs(node); st != nil {
		return st.Devices().Unhealthy
	}
	return 0
}

// amountOnUnhealthy returns the thousandths of node's GPU resource that g, a grant for s, holds on
// unhealthy devices.
func (s *Shape) amountOnUnhealthy(c *Cluster, g gpu.Grant, node int) (held int64) {
	if s.GPUResource == c.GPUResource(node) {
		for device := range (g.Devices & unhealthyDevices(c, node)).All() {
			held += int64(c.GPUs(node).Held(g, device))
		}
	}
	return held
}

// unusedUnhealthyAmount returns the part of node's unhealthy devices that no placement holds. That
// part is subtracted from the GPU capacity, so that Capacity-Used equals the free amount of the
// healthy devices.
func unusedUnhealthyAmount(c *Cluster, node int) int64 {
	lost := int64(unhealthyDevices(c, node).Len()) * gpu.Whole
	if lost > 0 {
		for p := range c.PlacementsOn(node) {
			lost -= c.ShapeOf(p).amountOnUnhealthy(c, c.GrantOf(p), node)
		}
	}
	return lost
}

// ValidateNodeUpdate returns an error if the devices of spec, which passed ValidateNodeSpec, cannot
// record the grants of node's placements.
func (spec *NodeSpec) ValidateNodeUpdate(c *Cluster, node int) error {
	d := indexedDevices(spec.GPUs)
	if st := c.GPUs(node); st == nil || st.Devices().Cards == d.Cards {
		return nil
	}
	var trial gpu.State
	_ = trial.Configure(d) // the spec is valid, and nothing is in use
	for p := range c.PlacementsOn(node) {
		if _, err := trial.Take(&c.ShapeOf(p).GPU, c.GrantOf(p)); err != nil {
			return fmt.Errorf("%w GPUs: the devices cannot hold the node's placements: %w", ErrInvalid, err)
		}
	}
	return nil
}

// retakeGrants configures node with d, whose Cards differ from the current ones. A memory share
// then counts for a different fraction of its card, so every grant is taken again.
// ValidateNodeUpdate has verified that this succeeds.
func retakeGrants(c *Cluster, node int, d gpu.Devices) {
	st := ensureDeviceState(c, node)
	*st = gpu.State{}
	_ = st.Configure(d)
	for p := range c.PlacementsOn(node) {
		s, previous := c.ShapeOf(p), c.GrantOf(p)
		if g, _ := st.Take(&s.GPU, previous); g != previous {
			grown := s.extraDeviceAmount(g) - s.extraDeviceAmount(previous)
			c.resources.columns[s.GPUResource].addRequest(node, grown, grown)
			setGrant(c, p, g)
		}
	}
}

package state

import (
	"math"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/numa"
)

// A deviceTable holds the device state of the nodes that have GPUs.
type deviceTable struct {
	states []gpu.State
	ids    containers.IDPool

	// By node index, and empty until some node has devices: the number of idle devices (exact, and
	// as float32 for the prefilter), and the largest share that fits.
	idle            []int64
	idle32, share32 []float32

	nonUniform         bitset.Set // the nodes where free thousandths alone do not decide what fits
	unhealthyNodeCount int        // the number of nodes with an unhealthy device
}

func (d *deviceTable) grow(span int) {
	containers.Extend(&d.idle, span, 0)
	containers.Extend(&d.idle32, span, 0)
	containers.Extend(&d.share32, span, 0)
	d.nonUniform.Grow(span)
}

func (d *deviceTable) copyFrom(src *deviceTable) {
	containers.Copy(&d.states, src.states)
	containers.Copy(&d.idle, src.idle)
	containers.Copy(&d.idle32, src.idle32)
	containers.Copy(&d.share32, src.share32)
	d.ids.CopyFrom(&src.ids)
	d.nonUniform.CopyFrom(src.nonUniform)
	d.unhealthyNodeCount = src.unhealthyNodeCount
}

// GPUs returns the device state of node, or nil if it has no devices with ids.
func (c *Cluster) GPUs(node int) *gpu.State {
	if id := c.nodes[node].gpus; id != None {
		return &c.devices.states[id]
	}
	return nil
}

// GPUResource returns the resource that counts a node's devices, or None.
func (c *Cluster) GPUResource(node int) int { return int(c.nodes[node].gpuResource) }

// HasUnindexedDevices reports whether node has more than gpu.MaxDevices devices. Such devices have
// no ids, and are only counted in the node's GPU resource.
func (c *Cluster) HasUnindexedDevices(node int) bool { return c.nodes[node].hasUnindexedDevices }

// DeviceColumns returns, by node, upper bounds on the count of idle devices and
// on the largest share that fits. Both are empty until some node has devices.
func (c *Cluster) DeviceColumns() (idle, share []float32) { return c.devices.idle32, c.devices.share32 }

// ensureDeviceState returns the device state of node, and creates it if necessary. The state is
// freed when the node is removed.
func ensureDeviceState(c *Cluster, node int) *gpu.State {
	if n, d := &c.nodes[node], &c.devices; n.gpus == None {
		n.gpus = int32(d.ids.Get())
		containers.Extend(&d.states, d.ids.Span(), gpu.State{})
		d.states[n.gpus] = gpu.State{}
	}
	return c.GPUs(node)
}

// configureDevices sets the devices of node to d, which must be valid.
func configureDevices(c *Cluster, node int, d gpu.Devices) {
	c.nodes[node].hasUnindexedDevices = d.Count > gpu.MaxDevices
	if d.Count > 0 {
		c.devices.grow(c.NodeSpan())
	}
	d = indexedDevices(d)
	c.devices.unhealthyNodeCount += min(d.Unhealthy.Len(), 1) - min(unhealthyDevices(c, node).Len(), 1)
	switch st := c.GPUs(node); {
	case st != nil && st.Devices().Cards != d.Cards:
		retakeGrants(c, node, d)
	case st != nil || d.Count > 0:
		_ = ensureDeviceState(c, node).Configure(d)
	}
	if d.Unhealthy != 0 {
		c.resources.columns[c.GPUResource(node)].setWithheld(node, unusedUnhealthyAmount(c, node))
	}
	if len(c.devices.idle) > 0 {
		c.devices.nonUniform.Put(node, isNonUniform(d))
		refreshDevices(c, node)
	}
}

// indexedDevices returns d, or the zero value if d has too many devices to have ids.
func indexedDevices(d gpu.Devices) gpu.Devices {
	if d.Count > gpu.MaxDevices {
		return gpu.Devices{}
	}
	return d
}

// isNonUniform reports whether free thousandths alone do not decide what fits d. It ignores Links,
// which change the choice of devices but never how many copies of a request without minimums fit.
func isNonUniform(d gpu.Devices) bool {
	return d.Allowed != nil || d.MIG != nil || d.Cards != nil || d.Unhealthy != 0
}

func refreshDevices(c *Cluster, node int) {
	d := &c.devices
	if len(d.idle) == 0 {
		return
	}
	idle, share := 0, 0
	if c.nodes[node].hasUnindexedDevices {
		idle = math.MaxInt32
	} else if s := c.GPUs(node); s != nil {
		idle, share = s.Idle().Len(), s.MaxShare()
	}
	d.idle[node], d.idle32[node], d.share32[node] = int64(idle), float32(idle), float32(share)
}

// ChooseDevices returns the devices and NUMA nodes that s should get on node.
func (c *Cluster) ChooseDevices(s *Shape, node int) gpu.Grant {
	if s.HasNUMA && c.numa.specOf(node) != nil {
		return c.NUMA().Choose(s, node, ExcludedPlacements{})
	}
	return s.forceDevices(c, node)
}

// Choose is Cluster.ChooseDevices for a shape with HasNUMA, after the excluded placements were
// removed.
func (v NUMA) Choose(s *Shape, node int, excluded ExcludedPlacements) gpu.Grant {
	var allocation numa.Allocation
	g := s.completeNUMAGrant(v.c, node, gpu.Grant{}, excluded, &allocation)
	if st := v.c.GPUs(node); g.Devices == 0 && st != nil && s.GPUResource != None && s.GPUResource == v.c.GPUResource(node) {
		trial := *st
		releaseExcludedDevices(v.c, &trial, node, excluded)
		return withNUMAOf(trial.Force(&s.GPU), g)
	}
	return g
}

// forceDevices returns the devices that s should get on node, regardless of NUMA nodes.
func (s *Shape) forceDevices(c *Cluster, node int) gpu.Grant {
	if st := c.GPUs(node); st != nil && s.GPUResource != None && s.GPUResource == c.GPUResource(node) {
		return st.Force(&s.GPU)
	}
	return gpu.Grant{}
}

// releaseExcludedDevices releases from trial, a copy of the device state of node, the grants of
// the excluded placements on that node.
func releaseExcludedDevices(c *Cluster, trial *gpu.State, node int, excluded ExcludedPlacements) {
	for i := range excluded.Len {
		if p := excluded.At(i); p != None && c.NodeOf(p) == node {
			trial.Release(c.GrantOf(p))
		}
	}
}

// GPUAmount returns the thousandths of a device that s takes on node. The result depends on the
// node only if s.HasVariableAmount.
func (c *Cluster) GPUAmount(s *Shape, node int) int64 {
	if s.HasVariableAmount {
		return c.ChooseDevices(s, node).Amount()
	}
	return s.deviceAmount
}

// IdleDevices returns each node's number of idle devices, or MaxInt32 for devices without ids. It
// is empty until some node has devices.
func (c *Cluster) IdleDevices() []int64 { return c.devices.idle }

// UniformDeviceNodes returns one word of the set of nodes that have no allowed sets, MIG, Cards or
// unhealthy device. On those nodes, any idle devices serve a request without minimums, and only
// thousandths are counted.
func (c *Cluster) UniformDeviceNodes(word int) uint64 {
	if len(c.devices.idle) == 0 {
		return 0
	}
	return ^c.devices.nonUniform[word]
}

// HasFungibleDevices reports whether, on every node, only the amounts that s takes matter, and not
// which devices or NUMA nodes it gets.
func (c *Cluster) HasFungibleDevices(s *Shape) bool {
	return !c.NUMA().Constrains(s) &&
		(s.GPUResource == None || s.GPU.Count > 0 && !s.HasDeviceConstraints && c.devices.nonUniform.Len() == 0)
}

// MatchesModel reports whether a node's devices are of a model that a shape accepts.
func (c *Cluster) MatchesModel(s *Shape, node int) bool {
	return len(s.GPU.Models) == 0 || s.AcceptsModel(c.matchIndex.Model(node))
}

// AcceptsModel reports whether s may use devices of the given model.
func (s *Shape) AcceptsModel(model string) bool {
	return len(s.GPU.Models) == 0 || slices.Contains(s.GPU.Models, model)
}

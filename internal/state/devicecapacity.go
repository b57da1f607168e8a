package state

import (
	"math"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/rule"
)

// DeviceCopies returns how many copies of s, which must request devices, fit the devices of node.
func (c *Cluster) DeviceCopies(s *Shape, node int) int64 {
	return s.countCheckedDeviceCopies(c, node, s.SkipRules&^rule.GPUs)
}

func (s *Shape) countCheckedDeviceCopies(c *Cluster, node int, skip rule.Set) int64 {
	if s.checkDevices(c, node, skip, ExcludedPlacements{}) != 0 {
		return 0
	}
	return s.countDeviceCopies(c, node, skip)
}

// countDeviceCopies is DeviceCopies for a node that passes checkDevices.
func (s *Shape) countDeviceCopies(c *Cluster, node int, skip rule.Set) int64 {
	if c.nodes[node].hasUnindexedDevices {
		return math.MaxInt32
	}
	copies := int64(c.GPUs(node).Copies(&s.GPU))
	if !s.HasVariableAmount || copies == 0 {
		return copies
	}
	available, first := c.Available(s.GPUResource, node, skip), c.ChooseDevices(s, node)
	if s.GPU.Memory != 0 {
		if smallest, largest := findShareRange(c.GPUs(node), first); smallest != largest {
			return s.countCopiesWithin(c, node, available)
		}
	}
	if first.Amount() == 0 {
		return copies
	}
	return min(copies, available/first.Amount())
}

// findShareRange returns the least and the most thousandths that share would count for on one
// device of st.
func findShareRange(st *gpu.State, share gpu.Grant) (smallest, largest int) {
	smallest, share.Devices = gpu.Whole, ^gpu.Set(0)
	for device := range st.Len() {
		held := st.Held(share, device)
		smallest, largest = min(smallest, held), max(largest, held)
	}
	return smallest, largest
}

// countCopiesWithin places copies of s on a scratch copy of node's devices until one does not fit
// or their total amount would exceed available, and returns the count.
func (s *Shape) countCopiesWithin(c *Cluster, node int, available int64) (copies int64) {
	trial := *c.GPUs(node)
	for {
		g, ok := trial.Choose(&s.GPU)
		if !ok || g.Amount() > max(available, 0) {
			return copies
		}
		_, _ = trial.Take(&s.GPU, g) // Take accepts what Choose returns
		available -= g.Amount()
		copies++
	}
}

// FreeShares stores in buf, and returns, the thousandths of each of node's devices that shares
// could take. The value is 0 for a device that is overcommitted or partitioned with MIG.
func (c *Cluster) FreeShares(buf *[gpu.MaxDevices]int, node int) []int {
	st := c.GPUs(node)
	if st == nil {
		return nil
	}
	free, regular := buf[:st.Len()], !c.devices.nonUniform.Has(node)
	for device := range free {
		free[device] = max(st.Free(device), 0)
		if !regular && !st.Allows(&gpu.Request{Share: 1}, gpu.Grant{Devices: 1 << device}) {
			free[device] = 0
		}
	}
	return free
}

// chooseOnIdleDevices returns the grant that s would get on node if its devices were idle.
func (s *Shape) chooseOnIdleDevices(c *Cluster, node int) (gpu.Grant, bool) {
	var idle gpu.State
	if st := c.GPUs(node); st == nil || idle.Configure(st.Devices()) != nil {
		return gpu.Grant{}, false
	}
	return idle.Choose(&s.GPU)
}

// InstanceAmount returns the thousandths, at least 1, that s would take on node if its devices were
// idle, or 0 if s would not fit them. s.HasVariableAmount must be true.
func (c *Cluster) InstanceAmount(s *Shape, node int) int64 {
	if g, ok := s.chooseOnIdleDevices(c, node); ok {
		return max(g.Amount(), 1)
	}
	return 0
}

// MinDeviceAmount returns the minimum number of thousandths, possibly 0, that s can take on node,
// or false if s does not fit the idle devices. s.HasVariableAmount must be true. A memory share
// counts for least on the largest card, which is not the card that Choose prefers.
func (c *Cluster) MinDeviceAmount(s *Shape, node int) (int64, bool) {
	g, ok := s.chooseOnIdleDevices(c, node)
	if !ok || s.GPU.Memory == 0 {
		return g.Amount(), ok
	}
	smallest, _ := findShareRange(c.GPUs(node), g)
	return int64(smallest * g.Devices.Len()), true
}

// UnusableDeviceAmount returns the part of node's free GPU resource that no request can use: MIG
// slices that no instance can occupy, and the rounding remainder of cards whose memory is fully
// allocated.
func (c *Cluster) UnusableDeviceAmount(node int) int64 {
	st := c.GPUs(node)
	if st == nil || c.GPUResource(node) == None || st.Devices().MIG == nil && st.Devices().Cards == nil {
		return 0
	}
	col := &c.resources.columns[c.GPUResource(node)]
	return max(col.Capacity[node]-col.Used[node]-st.Usable(), 0)
}

// FreeAfter returns the usable free amount of node's GPU resource after placing the given number of
// copies of s. s must have a variable amount of that resource.
func (c *Cluster) FreeAfter(s *Shape, node int, copies int64) int64 {
	col, trial := &c.resources.columns[s.GPUResource], *c.GPUs(node)
	free := col.Capacity[node] - col.Used[node]
	for ; copies > 0 && free > 0; copies-- {
		g, ok := trial.Choose(&s.GPU)
		if !ok { // s skips the device check
			g = c.ChooseDevices(s, node)
			return max(min(free-copies*g.Amount(), trial.Usable()), 0)
		}
		_, _ = trial.Take(&s.GPU, g) // Take accepts what Choose returns
		free -= g.Amount()
	}
	return max(min(free, trial.Usable()), 0)
}

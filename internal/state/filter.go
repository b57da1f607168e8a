package state

import (
	"math"
	"math/bits"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/kernel"
	"github.com/snug/snug/internal/match"
	"github.com/snug/snug/internal/numa"
	"github.com/snug/snug/internal/rule"
)

// Scratch holds the temporary buffers of a query over all nodes. Each goroutine needs its own.
type Scratch = match.Scratch

// FindFeasible sets mask to the nodes on which Check returns 0.
func (c *Cluster) FindFeasible(mask *bitset.Set, s *Shape, skip rule.Set, scratch *Scratch) {
	mask.CopyFrom(c.live)
	c.FilterByStaticRules(*mask, s, skip, scratch)
	c.FilterByInterPodRules(*mask, s, skip, scratch)
	c.FilterByCapacity(*mask, s, skip, scratch)
}

// FilterByStaticRules removes from mask the nodes that break a rule in rule.Static.
func (c *Cluster) FilterByStaticRules(mask bitset.Set, s *Shape, skip rule.Set, scratch *Scratch) {
	skip = skip.Implied() | s.SkipRules
	if skip&rule.Cordon == 0 && !s.toleratesCordon {
		mask.AndNot(c.cordoned)
	}
	if skip&rule.Taints == 0 {
		c.matchIndex.RemoveUntolerated(mask, s.Spec.Tolerations)
	}
	if !s.HasStaticRules {
		return
	}
	if s.Spec.NodeName != "" && skip&rule.NodeName == 0 {
		node := c.NodeByName(s.Spec.NodeName)
		had := mask.Has(node)
		clear(mask)
		if had {
			mask.Add(node)
		}
	}
	if skip&rule.NodeAffinity == 0 {
		c.matchIndex.Filter(mask, &s.Selector, scratch)
	}
	if skip&rule.Constraint == 0 {
		for i := range s.Constraints {
			c.matchIndex.Filter(mask, &s.Constraints[i], scratch)
		}
	}
}

// FilterByInterPodRules removes from mask the nodes that violate a rule in rule.InterPod.
func (c *Cluster) FilterByInterPodRules(mask bitset.Set, s *Shape, skip rule.Set, scratch *Scratch) {
	c.interPod.Filter(mask, &c.matchIndex, s.ID, skip.Implied()|s.SkipRules, scratch)
}

// FilterBySlotsAndModel removes from mask the nodes that have no free pod slot or the wrong GPU
// model. That is the part of rule.Capacity that bitset operations can decide.
func (c *Cluster) FilterBySlotsAndModel(mask bitset.Set, s *Shape, skip rule.Set, scratch *Scratch) {
	skip = skip.Implied() | s.SkipRules
	if skip&rule.Resources != 0 {
		return
	}
	if len(s.CheckedAmounts) > 0 && s.CheckedAmounts[0].Resource == Pods {
		mask.And(c.hasFreeSlot)
	}
	if s.GPUResource == None || skip&rule.GPUs != 0 {
		return
	}
	mask.And(c.resources.columns[s.GPUResource].Listed)
	if len(s.GPU.Models) > 0 {
		scratch.Test.Reset(len(mask))
		for _, model := range s.GPU.Models {
			if id := c.matchIndex.Models.Find(containers.String(model)); id != None {
				c.matchIndex.Models.AddTo(scratch.Test, id)
			}
		}
		mask.And(scratch.Test)
	}
}

// isDecidedByBitsets reports whether FilterBySlotsAndModel alone decides whether a fits.
func (a Amount) isDecidedByBitsets(c *Cluster) bool {
	return a.Resource == Pods && a.Value == 1 && !c.resources.columns[Pods].hasCeiling
}

// FilterByCapacity removes from mask the nodes that violate a rule in rule.Capacity.
func (c *Cluster) FilterByCapacity(mask bitset.Set, s *Shape, skip rule.Set, scratch *Scratch) {
	c.FilterByAmounts(mask, s, skip, scratch)
	skip = skip.Implied() | s.SkipRules
	if c.NUMA().Constrains(s) && skip&rule.NUMA == 0 {
		for node := range mask.All() {
			mask.Put(node, s.fitsNUMA(c, node, skip, ExcludedPlacements{}))
		}
	}
	if s.GPUResource == None || skip&(rule.Resources|rule.GPUs) != 0 {
		return
	}
	for w := range mask {
		for m := s.nodesNeedingDeviceCheck(c, mask, w); m != 0; m &= m - 1 {
			node := w*64 + bits.TrailingZeros64(m)
			mask.Put(node, s.checkDevices(c, node, skip, ExcludedPlacements{}) == 0)
		}
	}
}

// FilterByAmounts is like FilterByCapacity, but reads only columns. If s.NeedsGrant, it may keep a
// node whose individual devices or NUMA nodes cannot serve s.
func (c *Cluster) FilterByAmounts(mask bitset.Set, s *Shape, skip rule.Set, scratch *Scratch) {
	skip = skip.Implied() | s.SkipRules
	if skip&rule.Resources != 0 {
		return
	}
	c.FilterBySlotsAndModel(mask, s, skip, scratch)
	for _, a := range s.CheckedAmounts {
		switch col := &c.resources.columns[a.Resource]; {
		case a.isDecidedByBitsets(c):
		case col.hasCeiling && skip&rule.Headroom != 0:
			for node := range mask.All() {
				mask.Put(node, col.Capacity[node]-col.Used[node] >= a.Value)
			}
		case a.Resource == Pods:
			kernel.AtLeast(mask, col.Available, a.Value)
		default:
			kernel.AtLeastRounded(mask, col.Available, col.Available32, a.Value)
		}
	}
	if s.HasNUMA {
		var buffer [numa.MaxResources]kernel.Limit
		if limits := c.NUMA().AppendLimits(buffer[:0], s, skip); len(limits) > 0 {
			(&kernel.Prefilter{Limits: limits}).Keep(mask)
		}
	}
	if s.GPUResource == None || skip&rule.GPUs != 0 {
		return
	}
	if s.GPU.Count > 0 && len(c.devices.idle) > 0 {
		kernel.AtLeast(mask, c.devices.idle, int64(s.GPU.Count))
	} else if !s.HasVariableAmount && len(c.devices.idle) > 0 {
		limits := [...]kernel.Limit{{Available: c.devices.share32, Need: float32(s.GPU.Share)}}
		(&kernel.Prefilter{Limits: limits[:]}).Keep(mask)
	}
}

// nodesNeedingDeviceCheck returns the nodes in word w of mask for which the number of idle devices
// does not decide whether, or how many times, s fits.
func (s *Shape) nodesNeedingDeviceCheck(c *Cluster, mask bitset.Set, w int) uint64 {
	if s.GPU.Count == 0 || s.HasDeviceConstraints || len(c.devices.idle) == 0 {
		return mask[w]
	}
	return mask[w] & c.devices.nonUniform[w]
}

// Counts holds the result of CountCopiesByNode and its scratch buffers.
type Counts struct {
	Copies  []int32    // by node index; its length is NodeSpan
	Mask    bitset.Set // holds every node whose count is above zero
	scratch Scratch
}

// CountCopiesByNode fills dst with how many copies of a shape each node could take, up to
// MaxInt32. If it returns true they can all be placed together. Otherwise the
// copies interact across nodes, and each count is an upper bound, whatever is
// placed elsewhere.
func (c *Cluster) CountCopiesByNode(dst *Counts, s *Shape, skip rule.Set) (exact bool) {
	skip = skip.Implied() | s.SkipRules
	dst.Mask.CopyFrom(c.live)
	mask := dst.Mask
	c.FilterByStaticRules(mask, s, skip, &dst.scratch)
	c.interPod.FilterIgnoringOwnSkew(mask, &c.matchIndex, s.ID, skip, &dst.scratch)
	c.FilterBySlotsAndModel(mask, s, skip, &dst.scratch)
	containers.Resize(&dst.Copies, c.NodeSpan())
	counts := dst.Copies
	kernel.Spread(counts, mask, math.MaxInt32)
	if skip&rule.Resources == 0 {
		limitCountsByCapacity(c, counts, mask, s, skip)
	}
	if c.NUMA().Constrains(s) && skip&rule.NUMA == 0 {
		for node := range mask.All() {
			counts[node] = int32(c.NUMA().Copies(s, node, skip, int64(counts[node])))
		}
	}
	exclusive := &dst.scratch.Test
	exclusive.Reset(len(mask))
	if c.interPod.FindExclusiveNodes(*exclusive, &c.matchIndex, s.ID, skip) {
		exclusive.And(mask)
		for node := range exclusive.All() {
			counts[node] = min(counts[node], 1)
		}
	}
	return c.interPod.AreCopiesIndependent(&c.matchIndex, s.ID, skip)
}

func limitCountsByCapacity(c *Cluster, counts []int32, mask bitset.Set, s *Shape, skip rule.Set) {
	lower := func(node int, to int64) { counts[node] = int32(min(int64(counts[node]), max(to, 0))) }
	for _, a := range s.CheckedAmounts {
		if col := &c.resources.columns[a.Resource]; !col.hasCeiling || skip&rule.Headroom == 0 {
			kernel.MinQuotient(counts, col.Available, a.Value)
			continue
		}
		for node := range mask.All() {
			lower(node, c.Available(a.Resource, node, skip)/a.Value)
		}
	}
	if s.GPUResource == None || skip&rule.GPUs != 0 {
		return
	}
	if s.GPU.Count > 0 && len(c.devices.idle) > 0 {
		kernel.MinQuotient(counts, c.devices.idle, int64(s.GPU.Count))
	}
	for w := range mask {
		for m := s.nodesNeedingDeviceCheck(c, mask, w); m != 0; m &= m - 1 {
			if node := w*64 + bits.TrailingZeros64(m); counts[node] > 0 {
				lower(node, s.countCheckedDeviceCopies(c, node, skip))
			}
		}
	}
}

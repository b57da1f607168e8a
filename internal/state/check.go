package state

import (
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/rule"
)

// Check returns the rules that make node infeasible for s, or 0 if s fits. It reports the first
// violated rule, except that Resources and Headroom may be reported together. It does not apply the
// rules in skip or in s.SkipRules.
func (c *Cluster) Check(s *Shape, node int, skip rule.Set) rule.Set {
	return c.CheckWithout(s, node, skip, ExcludedPlacements{})
}

// ExcludedPlacements lists placements that a check treats as removed. At returns the index of the
// i'th placement, or None to skip that entry. No placement may be listed twice. The zero value is
// empty.
type ExcludedPlacements struct {
	Len int
	At  func(i int) int
}

// CheckWithout returns what Check would return after the excluded placements were removed.
func (c *Cluster) CheckWithout(s *Shape, node int, skip rule.Set, excluded ExcludedPlacements) rule.Set {
	skip = skip.Implied() | s.SkipRules
	if violated := s.checkStaticRules(c, node, skip); violated != 0 {
		return violated
	}
	var related rule.Set
	if ^skip&rule.InterPod != 0 && c.interPod.HasActiveRules(s.ID) {
		related = c.interPod.Check(&c.matchIndex, s.ID, node, skip, interpod.ExcludedPlacements{Len: excluded.Len, At: func(i int) (int, int) {
			if p := excluded.At(i); p != None {
				return c.ShapeOf(p).ID, c.NodeOf(p)
			}
			return None, None
		}})
	}
	if related == rule.Ports {
		return related
	}
	if violated := s.checkCapacity(c, node, skip, excluded); violated != 0 {
		return violated
	}
	if s.HasStaticRules && skip&rule.Constraint == 0 && c.FirstUnmetConstraint(s, node) != None {
		return rule.Constraint
	}
	if related == 0 && s.HasNUMA && !s.fitsNUMA(c, node, skip, excluded) {
		return rule.NUMA
	}
	return related
}

// FitsLocally reports whether Check(s, node, rule.InterPod) == 0, and is faster than that call.
func (c *Cluster) FitsLocally(s *Shape, node int) bool {
	if s.SkipRules != 0 {
		return c.Check(s, node, rule.InterPod) == 0
	}
	for _, a := range s.CheckedAmounts {
		if c.resources.columns[a.Resource].Available[node] < a.Value {
			return false
		}
	}
	if (s.HasStaticRules || c.matchIndex.Taints.HasAnyTag(node) || c.cordoned.Has(node)) &&
		(s.checkStaticRules(c, node, 0) != 0 || c.FirstUnmetConstraint(s, node) != None) {
		return false
	}
	return (s.GPUResource == None || s.checkDevices(c, node, 0, ExcludedPlacements{}) == 0) &&
		(!s.HasNUMA || s.fitsNUMA(c, node, 0, ExcludedPlacements{}))
}

func (s *Shape) checkStaticRules(c *Cluster, node int, skip rule.Set) rule.Set {
	switch {
	case s.HasStaticRules && skip&rule.NamedNodes == 0 && c.matchIndex.ExcludesByName(&s.Selector, node):
		return rule.NamedNodes
	case s.HasStaticRules && s.Spec.NodeName != "" && skip&rule.NodeName == 0 && s.Spec.NodeName != c.NodeName(node):
		return rule.NodeName
	case c.cordoned.Has(node) && skip&rule.Cordon == 0 && !s.toleratesCordon:
		return rule.Cordon
	case c.matchIndex.Taints.HasAnyTag(node) && skip&rule.Taints == 0 && c.matchIndex.HasUntoleratedTaint(node, s.Spec.Tolerations):
		return rule.Taints
	case s.HasStaticRules && skip&rule.NodeAffinity == 0 && !c.matchIndex.Matches(&s.Selector, node):
		return rule.NodeAffinity
	}
	return 0
}

// FirstUnmetConstraint returns the index of the first of s.Constraints that node does not match, or
// None.
func (c *Cluster) FirstUnmetConstraint(s *Shape, node int) int {
	for i := range s.Constraints {
		if !c.matchIndex.Matches(&s.Constraints[i], node) {
			return i
		}
	}
	return None
}

func (s *Shape) checkCapacity(c *Cluster, node int, skip rule.Set, excluded ExcludedPlacements) rule.Set {
	if skip&rule.Resources != 0 {
		return 0
	}
	var violated rule.Set
	for _, a := range s.CheckedAmounts {
		violated |= a.Check(c, node, skip, excluded)
	}
	if violated != 0 || s.GPUResource == None {
		return violated
	}
	return s.checkDevices(c, node, skip, excluded)
}

// Check returns Resources if node has less than a.Value free, Headroom if the amount is free
// but exceeds the node's ceiling, and otherwise 0.
func (a Amount) Check(c *Cluster, node int, skip rule.Set, excluded ExcludedPlacements) rule.Set {
	col := &c.resources.columns[a.Resource]
	if col.Available[node] >= a.Value {
		return 0
	}
	freed, removed, unhealthy := sumExcluded(c, a.Resource, node, excluded)
	used := col.Used[node] - freed
	if col.Capacity[node]-unhealthy-used < a.Value {
		return rule.Resources
	}
	if skip&rule.Headroom == 0 && col.computeAvailable(node, used, removed) < a.Value {
		return rule.Headroom
	}
	return 0
}

// sumExcluded returns the totals of resource that the excluded placements hold on node: their
// requests, their usage, and the part on unhealthy devices, which no request can use once freed.
func sumExcluded(c *Cluster, resource, node int, excluded ExcludedPlacements) (requested int64, usage PlacementUsage, unhealthy int64) {
	for i := range excluded.Len {
		p := excluded.At(i)
		if p == None || c.NodeOf(p) != node {
			continue
		}
		requested += c.AmountHeld(p, resource)
		own := c.Column(resource).PlacementUsage(p)
		usage.Amount, usage.Covered = usage.Amount+own.Amount, usage.Covered+own.Covered
		if c.HoldsUnhealthyDevice(p) && resource == c.GPUResource(node) {
			unhealthy += c.ShapeOf(p).amountOnUnhealthy(c, c.GrantOf(p), node)
		}
	}
	return requested, usage, unhealthy
}

func (s *Shape) checkDevices(c *Cluster, node int, skip rule.Set, excluded ExcludedPlacements) rule.Set {
	n := &c.nodes[node]
	switch {
	case skip&rule.GPUs != 0:
		return 0
	case int(n.gpuResource) != s.GPUResource:
		return rule.GPUs
	case n.hasUnindexedDevices:
		if s.GPU.Count == 0 || s.HasDeviceConstraints || !c.MatchesModel(s, node) {
			return rule.GPUs
		}
		return 0
	case excluded.Len == 0 && s.GPU.Share > 0 && !s.HasDeviceConstraints && len(s.GPU.Models) == 0:
		// share32 decides an unconstrained share without reading the device state.
		if c.devices.share32[node] < float32(s.GPU.Share) {
			return rule.GPUs
		}
		return 0
	case excluded.Len == 0:
		return s.checkDeviceState(c, node, c.GPUs(node), skip, excluded)
	}
	trial := *c.GPUs(node)
	releaseExcludedDevices(c, &trial, node, excluded)
	return s.checkDeviceState(c, node, &trial, skip, excluded)
}

func (s *Shape) checkDeviceState(c *Cluster, node int, st *gpu.State, skip rule.Set, excluded ExcludedPlacements) rule.Set {
	// The choice of devices matters only if the granted amount could exceed what is available.
	if !s.HasVariableAmount || c.resources.columns[s.GPUResource].Available[node] >= s.maxDeviceAmount {
		if st.Fits(&s.GPU) {
			return 0
		}
		return rule.GPUs
	}
	g, ok := st.Choose(&s.GPU)
	if !ok {
		return rule.GPUs
	}
	if g.Amount() == 0 {
		return 0
	}
	return Amount{Resource: s.GPUResource, Value: g.Amount()}.Check(c, node, skip, excluded)
}

// CheckResize returns the rules that forbid changing the shape of placement p to s on its current
// node. Amounts are checked only for their increase over the old shape.
func (s *Shape) CheckResize(c *Cluster, p int) rule.Set {
	old, node := c.ShapeOf(p), c.NodeOf(p)
	self := ExcludedPlacements{1, func(int) int { return p }}
	if s.rulesKey != old.rulesKey {
		if violated := c.CheckWithout(s, node, rule.Capacity|rule.Cordon, self); violated != 0 {
			return violated
		}
	}
	for _, a := range s.CheckedAmounts {
		a.Value -= c.AmountHeld(p, a.Resource)
		if a.Value > 0 {
			if violated := a.Check(c, node, s.SkipRules, ExcludedPlacements{}); violated != 0 {
				return violated
			}
		}
	}
	if s.HasNUMA && !s.fitsNUMAAfterResize(c, p, self) {
		return rule.NUMA
	}
	if s.GPUResource == None || isDeviceRequestWithin(old, s) {
		return 0
	}
	return s.checkDevices(c, node, s.SkipRules, self)
}

// CountCopies returns how many consecutive placements of s would succeed on node, up to MaxInt32.
func (c *Cluster) CountCopies(s *Shape, node int, skip rule.Set) int {
	if c.Check(s, node, skip) != 0 {
		return 0
	}
	skip = skip.Implied() | s.SkipRules
	copies := int64(c.interPod.CountCopies(&c.matchIndex, s.ID, node, skip))
	if skip&rule.Resources != 0 {
		return int(copies)
	}
	for _, a := range s.CheckedAmounts {
		copies = min(copies, c.Available(a.Resource, node, skip)/a.Value)
	}
	if s.GPUResource != None && skip&rule.GPUs == 0 {
		copies = min(copies, s.countDeviceCopies(c, node, skip))
	}
	if s.HasNUMA {
		copies = c.NUMA().Copies(s, node, skip, copies)
	}
	return int(copies)
}

// Available returns the amount of a resource that one more request may take on node. If skip has
// Headroom, the ceiling is ignored.
func (c *Cluster) Available(resource, node int, skip rule.Set) int64 {
	col := &c.resources.columns[resource]
	if skip&rule.Headroom != 0 {
		return col.Capacity[node] - col.Used[node]
	}
	return col.Available[node]
}

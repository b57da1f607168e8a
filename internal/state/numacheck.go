package state

import (
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/kernel"
	"github.com/snug/snug/internal/numa"
	"github.com/snug/snug/internal/rule"
	"math/bits"
)

// fitsNUMA reports whether the NUMA nodes of node admit s, which has HasNUMA. It decides the
// common cases from the columns alone, and passes the others to package numa.
func (s *Shape) fitsNUMA(c *Cluster, node int, skip rule.Set, excluded ExcludedPlacements) bool {
	if skip&rule.NUMA != 0 || c.numa.specOf(node) == nil {
		return true
	}
	r, h := s.numa, &c.numa.hosts[node]
	isKubelet, nodeCount := h.policy != numa.BestFit, int(h.nodeCount)
	if excluded.Len > 0 || r.GPU != nil || isKubelet && (h.wideCount > 0 || r.NodeCount > 1 || h.perContainer && len(r.Containers) > 1) {
		return s.solveNUMA(c, node, skip, excluded)
	}
	fitting, isSmall := ^gpu.Set(0), true
	for _, share := range r.shares {
		if col := c.Column(share.Resource); col.numaListed.Has(node) {
			fitting &= col.numa[node].free.AtLeast(share.Value, nodeCount)
			isSmall = isSmall && share.Value <= col.numaMinSize
		}
	}
	if fitting != 0 || isSmall || r.NodeCount > 0 || h.policy == numa.SingleNode {
		return fitting.Len() >= max(r.NodeCount, 1)
	}
	largeEnough := ^gpu.Set(0)
	for _, share := range r.shares {
		if col := c.Column(share.Resource); col.numaListed.Has(node) {
			largeEnough &= col.numa[node].size.AtLeast(share.Value, nodeCount)
		}
	}
	return largeEnough == 0 && s.solveNUMA(c, node, skip, excluded)
}

// AppendLimits appends prefilter limits that every node passes whose NUMA nodes admit s. A packing
// scorer ranks nodes with fragmented NUMA nodes first, so it is worth rejecting them in bulk.
func (v NUMA) AppendLimits(dst []kernel.Limit, s *Shape, skip rule.Set) []kernel.Limit {
	if !v.Constrains(s) || (skip|s.SkipRules)&rule.NUMA != 0 || s.numa.NodeCount == 0 && s.numa.GPU != nil {
		return dst
	}
	start := len(dst)
	for i, share := range s.numa.shares {
		col := v.c.Column(share.Resource)
		if len(col.numaLargest32) == 0 {
			continue
		}
		if s.numa.NodeCount == 0 && share.Value > col.numaMinSize {
			return dst[:start] // s may span several NUMA nodes
		}
		dst = append(dst, kernel.Limit{Available: col.numaLargest32, Need: s.numa.minLargest[i]})
	}
	return dst
}

// solveNUMA is separate from fitsNUMA so that the common cases do not need its large stack frame.
func (s *Shape) solveNUMA(c *Cluster, node int, skip rule.Set, excluded ExcludedPlacements) bool {
	var host numa.Host
	s.loadHost(c, &host, node, skip, excluded)
	return host.Fits(&s.numa.Request)
}

// loadHost fills host, which is zero, with the state of node after the excluded placements were
// removed. It stays zero if node has no topology.
func (s *Shape) loadHost(c *Cluster, host *numa.Host, node int, skip rule.Set, excluded ExcludedPlacements) {
	r, spec := s.numa, c.numa.specOf(node)
	if spec == nil {
		return
	}
	host.Topology = spec.Topology
	for i, share := range r.shares {
		if col := c.Column(share.Resource); col.numaListed.Has(node) {
			host.Aligned |= 1 << i
			host.Free[i], host.Size[i] = col.numa[node].free, col.numa[node].size
		}
	}
	if spec.DevicesOf(spec.AllNodes()) != 0 {
		host.GPUs = *c.GPUs(node)
		releaseExcludedDevices(c, &host.GPUs, node, excluded)
		host.AlignsDevices = r.GPU != nil && s.GPUResource == c.GPUResource(node)
		host.SkipDevices = (skip|s.SkipRules)&rule.GPUs != 0
	}
	for k := range excluded.Len {
		if p := excluded.At(k); p != None && c.NodeOf(p) == node && c.numa.placement(p).nodes != 0 {
			s.releaseFromHost(c, host, p)
		}
	}
	if host.Aligned&r.Memory != 0 && (spec.Policy == numa.Restricted || spec.Policy == numa.SingleNode && c.numa.hosts[node].wideCount > 0) {
		c.NUMA().loadMemoryGroups(&host.Groups, node, excluded)
	}
}

// releaseFromHost adds what placement p holds to the free amounts of host, which was loaded for s.
func (s *Shape) releaseFromHost(c *Cluster, host *numa.Host, p int) {
	for j, other := range c.ShapeOf(p).numa.shares {
		for i, share := range s.numa.shares {
			if share.Resource == other.Resource {
				for n, amount := range c.NUMA().Held(p, j) {
					host.Free[i][n] += amount
				}
			}
		}
	}
}

// loadMemoryGroups adds the memory groups of node's placements, except the excluded ones. Memory
// that NUMANodeSpec.Used holds is taken to be pinned to its NUMA node alone.
func (v NUMA) loadMemoryGroups(groups *numa.MemoryGroups, node int, excluded ExcludedPlacements) {
	c := v.c
	for i, n := range v.Spec(node).Nodes {
		for name, amount := range n.Used {
			if amount > 0 && isMemory(name) {
				groups.Add(1 << i)
			}
		}
	}
	for p := range c.PlacementsOn(node) {
		nodes := gpu.Set(c.numa.placement(p).nodes)
		if nodes == 0 || excluded.contains(p) {
			continue
		}
		if a := v.Allocation(p); a != nil {
			groups.Merge(&a.Groups)
			continue
		}
		r := c.ShapeOf(p).numa
		for i := range r.Memory.All() {
			if c.Column(r.shares[i].Resource).numaListed.Has(node) {
				groups.Add(nodes)
			}
		}
	}
}

func (e ExcludedPlacements) contains(p int) bool {
	for i := range e.Len {
		if e.At(i) == p {
			return true
		}
	}
	return false
}

// Copies returns how many consecutive copies of s the NUMA nodes of node admit, up to limit.
func (v NUMA) Copies(s *Shape, node int, skip rule.Set, limit int64) int64 {
	if !s.HasNUMA || (skip.Implied()|s.SkipRules)&rule.NUMA != 0 || v.Spec(node) == nil {
		return limit
	}
	var host numa.Host
	s.loadHost(v.c, &host, node, skip, ExcludedPlacements{})
	return host.CountCopies(&s.numa.Request, limit)
}

// completeNUMAGrant returns choice with the NUMA nodes and devices that it leaves open, whether or
// not s fits node, and sets allocation to the amounts. s must have HasNUMA.
func (s *Shape) completeNUMAGrant(c *Cluster, node int, choice gpu.Grant, excluded ExcludedPlacements, allocation *numa.Allocation) gpu.Grant {
	var host numa.Host
	s.loadHost(c, &host, node, 0, excluded)
	host.Force(&s.numa.Request, choice, allocation)
	if choice.Devices == 0 && host.AlignsDevices {
		choice = allocation.Devices
	}
	return choice.WithNUMANodes(allocation.Nodes)
}

// AllowsGrant reports whether s, which fits node, can be placed there with the devices and NUMA
// nodes of g. Whatever g leaves zero is chosen by the cluster.
func (c *Cluster) AllowsGrant(s *Shape, node int, g gpu.Grant) bool {
	devices := g.WithNUMANodes(0)
	switch {
	case g == gpu.Grant{}:
		return true
	case devices != gpu.Grant{} && s.SkipRules&rule.GPUs == 0 && (c.GPUs(node) == nil || !c.GPUs(node).Allows(&s.GPU, devices)):
		return false
	case !s.HasNUMA:
		return g == devices
	case s.SkipRules&rule.NUMA != 0:
		return true
	case g.HasUnknownNUMANodes():
		return false
	}
	var host numa.Host
	var allocation numa.Allocation
	s.loadHost(c, &host, node, 0, ExcludedPlacements{})
	return host.Allocate(&s.numa.Request, g, &allocation)
}

// HasCapacity reports whether the NUMA nodes of g have the aligned amounts of s free on node, after
// the excluded placements were removed. It ignores the policy, so it decides whether a placement
// can keep or return to its NUMA nodes. It checks devices unless skip has rule.GPUs.
func (v NUMA) HasCapacity(s *Shape, node int, g gpu.Grant, skip rule.Set, excluded ExcludedPlacements) bool {
	if g.NUMANodes() == 0 || s.SkipRules&rule.NUMA != 0 {
		return true
	}
	var host numa.Host
	s.loadHost(v.c, &host, node, skip, excluded)
	return host.HasCapacity(&s.numa.Request, g.NUMANodes())
}

// keepsNUMANodes reports whether a placement with shape previous and grant held stays on its NUMA
// nodes when it is resized to s.
func (s *Shape) keepsNUMANodes(previous *Shape, held gpu.Grant) bool {
	return s.HasNUMA && previous.HasNUMA && s.numa.NodeCount == previous.numa.NodeCount && (held.NUMANodes() != 0 || held.HasUnknownNUMANodes())
}

// fitsNUMAAfterResize reports whether the NUMA nodes admit changing placement p to s, which has
// HasNUMA. self must exclude p. Growth is rejected if the NUMA nodes of p are unknown.
func (s *Shape) fitsNUMAAfterResize(c *Cluster, p int, self ExcludedPlacements) bool {
	previous, node, held := c.ShapeOf(p), c.NodeOf(p), c.GrantOf(p)
	switch {
	case s.SkipRules&rule.NUMA != 0 || c.numa.specOf(node) == nil:
		return true
	case !s.keepsNUMANodes(previous, held):
		return s.fitsNUMA(c, node, s.SkipRules, self)
	}
	grows := s.numa.GPU != nil && (previous.numa.GPU == nil || !isDeviceRequestWithin(previous, s))
	for _, share := range s.numa.shares {
		isCovered := false
		for _, other := range previous.numa.shares {
			isCovered = isCovered || other.Resource == share.Resource && other.Value >= share.Value
		}
		grows = grows || !isCovered
	}
	return !grows || !held.HasUnknownNUMANodes() && c.NUMA().HasCapacity(s, node, held, 0, self)
}

// CanKeepGrant reports whether node has the devices and NUMA amounts of held, a grant that s had
// there, still free. Unlike AllowsGrant, it does not apply the node's NUMA policy.
func (s *Shape) CanKeepGrant(c *Cluster, node int, held gpu.Grant) bool {
	devices := StripGrant(held.WithNUMANodes(0))
	return (devices == gpu.Grant{} || c.GPUs(node) != nil && c.GPUs(node).Allows(&s.GPU, devices)) &&
		c.NUMA().HasCapacity(s, node, held, rule.GPUs, ExcludedPlacements{})
}

// RemovalBenefit estimates how much removing placement p helps s, which has HasNUMA, to align on
// the node of p. For each aligned resource, that is the largest fraction that p holds of what one
// of its NUMA nodes lacks for a further copy. It is positive for every aligned placement, because
// the kubelet's choice can depend on any.
func (v NUMA) RemovalBenefit(s *Shape, p int) (benefit float64) {
	const minBenefit = 1.0 / 1024
	node, held, numaNodes := v.c.NodeOf(p), v.c.ShapeOf(p), uint8(v.c.GrantOf(p).NUMANodes())
	if !held.HasNUMA || v.Spec(node) == nil {
		return 0
	}
	for _, need := range s.numa.shares {
		amount, largest := float64(held.Amount(need.Resource).Value)/float64(max(1, bits.OnesCount8(numaNodes))), 0.0
		for i, free := range v.Free(need.Resource, node) {
			if numaNodes>>i&1 != 0 && need.Value > 0 {
				largest = max(largest, amount/float64(need.Value-max(free, 0)%need.Value))
			}
		}
		benefit += min(1, largest)
	}
	return max(benefit, minBenefit)
}

// FitsEmpty reports whether the NUMA nodes of node would admit s, which has HasNUMA, if they held
// nothing.
func (v NUMA) FitsEmpty(s *Shape, node int) bool {
	var host numa.Host
	s.loadHost(v.c, &host, node, rule.GPUs, ExcludedPlacements{})
	for i := range host.Aligned.All() {
		host.Free[i] = v.c.Column(s.numa.shares[i].Resource).numa[node].capacity
	}
	host.Groups = numa.MemoryGroups{}
	return host.Fits(&s.numa.Request)
}

// LargestAmount returns the largest amount of resource, up to limit, with which s would pass the
// NUMA nodes of node, or 0. s must have HasNUMA. For devices, it counts whole ones.
func (v NUMA) LargestAmount(s *Shape, node, resource int, limit int64) int64 {
	var host numa.Host
	s.loadHost(v.c, &host, node, 0, ExcludedPlacements{})
	for i := range host.Aligned.All() {
		if s.numa.shares[i].Resource == resource {
			return host.FindLargestAmount(&s.numa.Request, i, limit)
		}
	}
	if host.AlignsDevices && resource == s.GPUResource && limit >= gpu.Whole {
		if count := host.FindLargestCount(&s.numa.Request, int(min(limit/gpu.Whole, gpu.MaxDevices))); count > 0 || s.GPU.Count > 0 {
			return int64(count) * gpu.Whole
		}
		limit = gpu.Whole - 1
	}
	if host.Fits(&s.numa.Request) {
		return limit
	}
	return 0
}

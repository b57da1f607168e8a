package fragment

import (
	"math"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/aggregate"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// findModelMismatches returns the nodes that have the shape's device resource, but a model that the
// shape does not accept.
func (sc *spaceCounter) findModelMismatches(nodes uint64) (mismatches uint64) {
	s := sc.shape
	if len(s.GPU.Models) == 0 || s.GPUResource == state.None {
		return 0
	}
	for i := range aggregate.EachLane(nodes & sc.cluster.Column(s.GPUResource).Listed[sc.word]) {
		if !sc.cluster.MatchesModel(s, sc.word*64+i) {
			mismatches |= 1 << i
		}
	}
	return mismatches
}

// filterByModel returns the nodes whose device model the shape accepts, and records a cause for the
// others.
func (sc *spaceCounter) filterByModel(nodes uint64) uint64 {
	if !checksDevices(sc.shape) {
		return nodes
	}
	mismatches := sc.findModelMismatches(nodes)
	sc.recordCause(mismatches, rule.GPUs, sc.cluster.ResourceName(sc.shape.GPUResource))
	return nodes &^ mismatches
}

// countDevices sets deviceCopies to the number of copies that the devices of each feasible node
// fit.
func (sc *spaceCounter) countDevices(feasible uint64) {
	c, s := sc.cluster, sc.shape
	feasible &= c.Column(s.GPUResource).Listed[sc.word]
	var wholeDeviceNodes uint64 // the nodes on which the idle device count alone determines the copies
	if s.GPU.Count > 0 && !s.HasDeviceConstraints {
		wholeDeviceNodes = feasible & c.UniformDeviceNodes(sc.word)
	}
	aggregate.Fill(&sc.deviceCopies, wholeDeviceNodes, state.Unlimited)
	if wholeDeviceNodes != 0 {
		aggregate.LimitCounts(&sc.deviceCopies, aggregate.Block(c.IdleDevices(), sc.word), int64(s.GPU.Count))
	}
	for i := range aggregate.EachLane(feasible &^ wholeDeviceNodes) {
		if !sc.fillShares(i) {
			sc.deviceCopies[i] = c.DeviceCopies(s, sc.word*64+i)
		}
	}
	sc.fitsDevices = aggregate.LanesAtLeast(&sc.deviceCopies, 1)
}

// fillShares sets deviceCopies and fills for one lane without simulating each copy, and reports
// whether that was possible. The limits of the other resources must be in copies.
func (sc *spaceCounter) fillShares(lane int) bool {
	c, s, node := sc.cluster, sc.shape, sc.word*64+lane
	if !s.HasVariableAmount || s.SkipRules != 0 || c.GPUResource(node) != s.GPUResource || c.GPUs(node) == nil {
		return false
	}
	fill, ok := c.GPUs(node).FillShares(&s.GPU, int(sc.copies[lane]))
	if !ok || int64(fill.Copies)*fill.Amount > c.Column(s.GPUResource).Available[node] {
		return false
	}
	sc.deviceCopies[lane], sc.fills[lane] = int64(fill.Copies), fill
	sc.filled |= 1 << lane
	return true
}

// instanceAmount memoizes InstanceAmount for consecutive nodes with equal devices.
func (sc *spaceCounter) instanceAmount(node int) int64 {
	st := sc.cluster.GPUs(node)
	if st == nil {
		return 0
	}
	if devices := st.Devices(); devices != sc.lastDevices {
		sc.lastDevices, sc.lastAmount = devices, sc.cluster.InstanceAmount(sc.shape, node)
	}
	return sc.lastAmount
}

// countPooledDevices sums the fractional copies that the free capacity of the nodes' devices
// amounts to, for a shape with a variable device amount. It returns the nodes that could host a
// copy if empty.
func (sc *spaceCounter) countPooledDevices(nodes uint64) (hosts uint64) {
	var sum aggregate.Sum
	c, s := sc.cluster, sc.shape
	available, hasCeiling := sc.availableAmounts(s.GPUResource), c.Column(s.GPUResource).HasCeiling()
	for i := range aggregate.EachLane(nodes) {
		node := sc.word*64 + i
		amount := sc.instanceAmount(node)
		if amount == 0 {
			continue
		}
		hosts |= 1 << i
		copies := int64(math.Ceil(c.GPUs(node).Pooled(&s.GPU) * copyOne))
		if hasCeiling {
			copies = min(copies, max(available[i], 0)*copyOne/amount)
		}
		sum = sum.Plus(aggregate.SumOf(copies))
	}
	sc.totals.Put(spaceDeviceCopies, sc.block, sum)
	return hosts
}

// subtractUnusable subtracts the part of resource that no request could use from amounts, on the
// given nodes of block word. It returns the total subtracted.
func subtractUnusable(amounts *aggregate.Lanes, c *state.Cluster, resource, word int, nodes uint64) (subtracted aggregate.Sum) {
	for i := range aggregate.EachLane(nodesWithUnusableAmounts(c, resource, word, nodes)) {
		unusable := min(c.UnusableDeviceAmount(word*64+i), max(amounts[i], 0))
		amounts[i] -= unusable
		subtracted = subtracted.Plus(aggregate.SumOf(unusable))
	}
	return subtracted
}

// nodesWithUnusableAmounts returns the subset of nodes on which part of resource may be unusable.
func nodesWithUnusableAmounts(c *state.Cluster, resource, word int, nodes uint64) uint64 {
	col := c.Column(resource)
	if !col.IsDevice() {
		return 0
	}
	nodes &= col.Listed[word] &^ c.UniformDeviceNodes(word)
	for i := range aggregate.EachLane(nodes) {
		if c.GPUResource(word*64+i) != resource { // the node has a fit.Limit for the resource, but no such devices
			nodes &^= 1 << i
		}
	}
	return nodes
}

// usableGPU returns the part of a GPU resource that FGD does not count as fragmented. The free
// amounts must be in sc.remaining.
func (sc *spaceCounter) usableGPU(resource int, nodes uint64) (usable aggregate.Sum) {
	c, s := sc.cluster, sc.shape
	if resource != s.GPUResource {
		return usable
	}
	nodes &= aggregate.LanesAtLeast(&sc.remaining, 1)
	nodes &^= sc.findModelMismatches(nodes)
	if nodes == 0 {
		return usable
	}
	if cpu := c.ResourceIndex("cpu"); cpu != state.None && s.Amount(cpu).Value > 0 {
		col := c.Column(cpu)
		aggregate.PositiveDifference(&sc.scratchLanes, aggregate.Block(col.Capacity, sc.word), aggregate.Block(col.Used, sc.word))
		nodes &= aggregate.LanesAtLeast(&sc.scratchLanes, s.Amount(cpu).Value)
	}
	if s.GPU.Count > 0 {
		// Unindexed devices all count as idle, so the count is capped by the free amount.
		aggregate.Fill(&sc.scratchLanes, nodes, state.Unlimited)
		aggregate.LimitCounts(&sc.scratchLanes, aggregate.Block(c.IdleDevices(), sc.word), 1)
		aggregate.LimitCounts(&sc.scratchLanes, &sc.remaining, gpu.Whole)
		return aggregate.SumLanes(&sc.scratchLanes, aggregate.LanesAtLeast(&sc.scratchLanes, int64(s.GPU.Count))).Times(gpu.Whole)
	}
	for i := range aggregate.EachLane(nodes) {
		sum := sc.usableOn(sc.word*64 + i)
		usable = usable.Plus(aggregate.SumOf(min(sum, sc.remaining[i])))
	}
	return usable
}

// usableOn returns the free amount on those devices of node that fit the shape's shares, or the
// amount that its MIG instances could use.
func (sc *spaceCounter) usableOn(node int) (sum int64) {
	c, s := sc.cluster, sc.shape
	switch {
	case !s.HasVariableAmount:
		share, anyClass := s.GPU.Share, s.GPU.Class == ""
		for device, free := range c.FreeShares(&sc.shares, node) {
			if free >= share && (anyClass || fitsOnePart(c.GPUs(node), s.GPU, device)) {
				sum += int64(free)
			}
		}
	case sc.filled>>(node%64)&1 != 0:
		sum = sc.fills[node%64].Free
	case s.GPU.Profile != "" || len(s.GPU.Profiles) > 0:
		sum = c.DeviceCopies(s, node) * c.GPUAmount(s, node)
	case c.DeviceCopies(s, node) > 0:
		st := c.GPUs(node)
		for device := range st.Len() {
			if fitsOnePart(st, s.GPU, device) {
				sum += int64(st.Free(device))
			}
		}
	}
	return sum
}

// fitsOnePart reports whether device fits one of the shares that r requests.
func fitsOnePart(st *gpu.State, r gpu.Request, device int) bool {
	r.Parts, r.Include = 0, 0
	return st.Allows(&r, gpu.Grant{Devices: 1 << device})
}

// largestGrant returns the maximum amount of a GPU resource that one request could get on any of
// nodes, under the shape's device constraints.
func (sc *spaceCounter) largestGrant(resource int, nodes uint64) (best int64) {
	c, available := sc.cluster, sc.availableAmounts(resource)
	var r gpu.Request
	var minMemory int64 // of each whole device
	if g := &sc.shape.GPU; resource == sc.shape.GPUResource {
		r = gpu.Request{Models: g.Models, Class: g.Class, Include: g.Include, MinLink: g.MinLink, MinNIC: g.MinNIC, MaxNUMA: g.MaxNUMA}
		minMemory = g.Memory
	}
	hasConstraints := r.Class != "" || r.Include != 0 || r.MinLink != 0 || r.MinNIC != 0 || r.MaxNUMA != 0 || minMemory != 0
	nodes &= aggregate.LanesAtLeast(available, 1)
	if nodes == 0 {
		return 0
	}
	if !hasConstraints {
		aggregate.Fill(&sc.remaining, nodes&c.UniformDeviceNodes(sc.word), state.Unlimited)
		aggregate.LimitCounts(&sc.remaining, aggregate.Block(c.IdleDevices(), sc.word), 1)
		aggregate.LimitCounts(&sc.remaining, available, gpu.Whole)
		best = aggregate.MaxLane(&sc.remaining, nodes) * gpu.Whole
		if best > 0 {
			nodes &^= c.UniformDeviceNodes(sc.word)
		}
	}
	for i := range aggregate.EachLane(nodes) {
		st := c.GPUs(sc.word*64 + i)
		if st == nil {
			continue
		}
		r.Share, r.Memory = 0, minMemory
		for r.Count = int(min(int64(st.Idle().Len()), available[i]/gpu.Whole)); int64(r.Count)*gpu.Whole > best; r.Count-- {
			if r.Count >= r.Include.Len() && st.Fits(&r) {
				best = int64(r.Count) * gpu.Whole
			}
		}
		r.Count, r.Memory = 0, 0
		if best >= min(available[i], gpu.Whole-1) || r.Include.Len() > 1 {
			continue
		}
		for _, free := range c.FreeShares(&sc.shares, sc.word*64+i) {
			r.Share = int(min(int64(free), available[i], gpu.Whole-1))
			if int64(r.Share) > best && st.Fits(&r) {
				best = int64(r.Share)
			}
		}
	}
	return best
}

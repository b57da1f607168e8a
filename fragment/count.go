package fragment

import (
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/aggregate"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// A spaceCounter computes the subtotals of a Space for one block of 64 nodes at a time.
type spaceCounter struct {
	meter   *Meter
	cluster *state.Cluster
	totals  *spaceTotals
	shape   *state.Shape

	isVectorized     bool                         // the static rules were applied to all nodes at once
	passing          [len(staticRules)]bitset.Set // if isVectorized: the nodes that pass each static rule and all earlier ones
	hasInterPodRules bool
	allowed          state.Counts // if hasInterPodRules: the copies that all rules except capacity allow
	scratch          state.Scratch

	// State of the current block:
	word, block             int
	copies, deviceCopies    aggregate.Lanes
	remaining, scratchLanes aggregate.Lanes
	shares                  [gpu.MaxDevices]int
	fitsResource            []uint64 // by checked amount: the nodes that have enough for one copy
	fitsDevices             uint64   // the nodes whose devices fit one copy
	limitedByNUMA           uint64   // the nodes whose NUMA nodes fit fewer copies than their totals
	fills                   [64]gpu.ShareFill
	filled                  uint64 // the lanes of fills that are set

	lastDevices gpu.Devices // the memo of instanceAmount
	lastAmount  int64
}

var staticRules = [...]rule.Set{rule.NamedNodes, rule.NodeName, rule.Cordon, rule.Taints, rule.NodeAffinity, rule.Constraint}

func checksResources(s *state.Shape) bool { return s.SkipRules&rule.Resources == 0 }

func checksDevices(s *state.Shape) bool {
	return s.GPUResource != state.None && s.SkipRules&rule.GPUs == 0
}

// checksNUMA reports whether NUMA alignment can reject the shape.
func (sc *spaceCounter) checksNUMA() bool {
	return sc.cluster.NUMA().Constrains(sc.shape) && sc.shape.SkipRules&rule.NUMA == 0
}

// reset prepares the counter to count the given number of blocks for shape s. It reports whether
// the hole counts will be exact.
func (sc *spaceCounter) reset(m *Meter, totals *spaceTotals, s *state.Shape, blocks int, hasInterPodRules bool) bool {
	c := m.cluster
	sc.meter, sc.cluster, sc.totals, sc.shape, sc.hasInterPodRules = m, c, totals, s, hasInterPodRules
	sc.lastDevices, sc.lastAmount = gpu.Devices{}, 0
	containers.Resize(&sc.fitsResource, len(s.CheckedAmounts))

	// Checking one block node by node costs about as much as filtering this many blocks with vector kernels.
	const vectorSpeedup = 64
	sc.isVectorized = blocks*vectorSpeedup >= len(c.LiveNodes())
	if sc.isVectorized && blocks > 0 {
		before := c.LiveNodes()
		for i, r := range staticRules {
			sc.passing[i].CopyFrom(before)
			// A list of node names is part of the node affinity; filterStatic distinguishes the two.
			if r != rule.NamedNodes {
				c.FilterByStaticRules(sc.passing[i], s, rule.Static&^r, &sc.scratch)
			}
			before = sc.passing[i]
		}
	}
	return !hasInterPodRules || c.CountCopiesByNode(&sc.allowed, s, rule.Capacity)
}

func (sc *spaceCounter) countBlock(word int) {
	sc.word, sc.block = word, word-sc.meter.firstWord
	totals, nodes := sc.totals, sc.meter.nodeMask(word)
	for i := range totals.causes {
		totals.causes[i].nodes = 0
	}
	eligible := sc.filterStatic(nodes)
	eligible = sc.filterByModel(eligible)
	feasible := sc.filterInterPod(eligible)

	sc.countPooled(eligible)
	sc.countCopies(feasible)
	totals.Put(spaceHoles, sc.block, aggregate.SumLanes(&sc.copies, feasible))
	sc.recordLimitingCauses(feasible)
	for _, cause := range totals.causes {
		totals.Put(cause.first, sc.block, aggregate.CountLanes(cause.nodes))
	}
	var fragments aggregate.Sum
	for i, r := range sc.meter.resources {
		col := sc.cluster.Column(r.id)
		aggregate.PositiveDifference(&sc.remaining, aggregate.Block(col.Capacity, word), aggregate.Block(col.Used, word))
		subtractUnusable(&sc.remaining, sc.cluster, r.id, word, nodes)
		free := aggregate.SumLanes(&sc.remaining, nodes)
		totals.Put(freeEntry(i), sc.block, free)
		if col.IsDevice() {
			fragments = fragments.Plus(free).Minus(sc.usableGPU(r.id, nodes))
		}
		sc.subtractCopies(r.id, feasible)
		totals.Put(strandedEntry(i), sc.block, aggregate.SumLanes(&sc.remaining, nodes))
		for _, cause := range totals.causes {
			totals.Put(cause.first+1+i, sc.block, aggregate.SumLanes(&sc.remaining, cause.nodes))
		}
		totals.largest[i].Put(sc.block, sc.largestRequest(r.id, feasible))
	}
	totals.Put(spaceFragments, sc.block, fragments)
}

// recordCause attributes nodes, a mask of the current block, to failedRule.
func (sc *spaceCounter) recordCause(nodes uint64, failedRule rule.Set, detail string) {
	if nodes == 0 {
		return
	}
	totals, r := sc.totals, reason{fit.Rule(failedRule), detail}
	for i := range totals.causes {
		if totals.causes[i].reason == r {
			totals.causes[i].nodes |= nodes
			return
		}
	}
	totals.causes = append(totals.causes, causeEntry{r, totals.AddEntries(1 + len(sc.meter.resources)), nodes})
}

// filterStatic returns the nodes whose name, labels and taints allow the shape, and records a cause
// for the others.
func (sc *spaceCounter) filterStatic(nodes uint64) uint64 {
	c, s := sc.cluster, sc.shape
	unresolved := nodes
	if sc.isVectorized && nodes&^sc.passing[len(staticRules)-1][sc.word] == 0 {
		return nodes
	}
	if sc.isVectorized {
		terms := s.Spec.Nodes.Any
		named := len(terms) > 0 && len(terms[0].Names) > 0
		unresolved = 0
		for i, r := range staticRules[:] {
			rejected := nodes &^ unresolved &^ sc.passing[i][sc.word]
			if r == rule.Constraint || named {
				unresolved |= rejected
			} else {
				sc.recordCause(rejected, r, "")
				nodes &^= rejected
			}
		}
	}
	for i := range aggregate.EachLane(unresolved) {
		node, detail := sc.word*64+i, ""
		if !s.HasStaticRules && !c.CordonedNodes().Has(node) && !c.MatchIndex().Taints.HasAnyTag(node) {
			continue
		}
		failedRule := c.Check(s, node, rule.All&^rule.Static)
		if failedRule == rule.Constraint {
			detail = s.Spec.Constraints[c.FirstUnmetConstraint(s, node)].Reason
		}
		if failedRule != 0 {
			sc.recordCause(1<<i, failedRule, detail)
			nodes &^= 1 << i
		}
	}
	return nodes
}

// filterInterPod returns the nodes that pass the inter-pod rules, and records a cause for the
// others.
func (sc *spaceCounter) filterInterPod(nodes uint64) uint64 {
	if sc.hasInterPodRules {
		for i := range aggregate.EachLane(nodes &^ sc.allowed.Mask[sc.word]) {
			sc.recordCause(1<<i, sc.cluster.Check(sc.shape, sc.word*64+i, rule.Static|rule.Capacity), "")
			nodes &^= 1 << i
		}
	}
	return nodes
}

// availableAmounts returns the amounts of resource that the shape may use. The next call may
// overwrite the result.
func (sc *spaceCounter) availableAmounts(resource int) *aggregate.Lanes {
	col := sc.cluster.Column(resource)
	if !col.HasCeiling() || sc.shape.SkipRules&rule.Headroom == 0 {
		return aggregate.Block(col.Available, sc.word)
	}
	aggregate.PositiveDifference(&sc.scratchLanes, aggregate.Block(col.Capacity, sc.word), aggregate.Block(col.Used, sc.word))
	return &sc.scratchLanes
}

// countPooled sums the available amounts on the eligible nodes, and counts the nodes that could
// host a copy if empty.
func (sc *spaceCounter) countPooled(eligible uint64) {
	s, totals, hosts := sc.shape, sc.totals, eligible
	if checksDevices(s) {
		eligible &= sc.cluster.Column(s.GPUResource).Listed[sc.word]
	}
	for i, a := range s.CheckedAmounts {
		sc.fitsResource[i] = math.MaxUint64
		if checksResources(s) {
			available := sc.availableAmounts(a.Resource)
			sc.fitsResource[i] = aggregate.LanesAtLeast(available, a.Value)
			if nodesWithUnusableAmounts(sc.cluster, a.Resource, sc.word, eligible) != 0 {
				sc.remaining = *available
				available = &sc.remaining
				subtractUnusable(available, sc.cluster, a.Resource, sc.word, eligible)
			}
			totals.Put(totals.firstAmountEntry+i, sc.block, aggregate.SumLanes(available, eligible))
			hosts &= aggregate.LanesAtLeast(aggregate.Block(sc.cluster.Column(a.Resource).Capacity, sc.word), a.Value)
		}
	}
	if s.HasVariableAmount && checksDevices(s) {
		hosts &= sc.countPooledDevices(eligible)
	}
	if sc.checksNUMA() {
		for i := range aggregate.EachLane(hosts) {
			if !sc.cluster.NUMA().FitsEmpty(s, sc.word*64+i) {
				hosts &^= 1 << i
			}
		}
	}
	totals.Put(spaceHosts, sc.block, aggregate.CountLanes(hosts))
}

// countCopies sets copies to the number of copies that fit on each feasible node.
func (sc *spaceCounter) countCopies(feasible uint64) {
	s := sc.shape
	aggregate.Fill(&sc.copies, feasible, math.MaxInt32)
	allowed := aggregate.CountLanes(feasible).Times(math.MaxInt32)
	if sc.hasInterPodRules {
		for i := range aggregate.EachLane(feasible) {
			sc.copies[i] = int64(sc.allowed.Copies[sc.word*64+i])
		}
		allowed = aggregate.SumLanes(&sc.copies, feasible)
	}
	sc.totals.Put(spaceAllowed, sc.block, allowed)
	// The pod count is the first amount and is rarely the limit, so the generic kernel divides less
	// often if it goes last.
	for i := len(s.CheckedAmounts) - 1; i >= 0 && checksResources(s); i-- {
		aggregate.LimitCounts(&sc.copies, sc.availableAmounts(s.CheckedAmounts[i].Resource), s.CheckedAmounts[i].Value)
	}
	sc.fitsDevices, sc.filled = math.MaxUint64, 0
	if checksDevices(s) {
		sc.countDevices(feasible)
		aggregate.LimitCounts(&sc.copies, &sc.deviceCopies, 1)
	}
	sc.limitedByNUMA = 0
	if sc.checksNUMA() {
		for i := range aggregate.EachLane(feasible & aggregate.LanesAtLeast(&sc.copies, 1)) {
			if copies := sc.cluster.NUMA().Copies(s, sc.word*64+i, 0, sc.copies[i]); copies < sc.copies[i] {
				sc.copies[i], sc.limitedByNUMA = copies, sc.limitedByNUMA|1<<i
			}
		}
	}
}

// recordLimitingCauses records what prevents one more copy on each feasible node.
func (sc *spaceCounter) recordLimitingCauses(feasible uint64) {
	c, s, rest := sc.cluster, sc.shape, feasible
	for _, a := range s.CheckedAmounts {
		if !checksResources(s) {
			break
		}
		col, name := c.Column(a.Resource), c.ResourceName(a.Resource)
		aggregate.SubtractCopies(&sc.remaining, sc.availableAmounts(a.Resource), &sc.copies, a.Value)
		exhausted := feasible &^ aggregate.LanesAtLeast(&sc.remaining, a.Value)
		rest &^= exhausted
		if col.HasCeiling() && exhausted != 0 {
			aggregate.PositiveDifference(&sc.remaining, aggregate.Block(col.Capacity, sc.word), aggregate.Block(col.Used, sc.word))
			aggregate.SubtractCopies(&sc.remaining, &sc.remaining, &sc.copies, a.Value)
			byHeadroom := exhausted & aggregate.LanesAtLeast(&sc.remaining, a.Value)
			sc.recordCause(byHeadroom, rule.Headroom, name)
			exhausted &^= byHeadroom
		}
		sc.recordCause(exhausted, rule.Resources, name)
	}
	if checksDevices(s) && rest != 0 {
		aggregate.PositiveDifference(&sc.remaining, &sc.deviceCopies, &sc.copies)
		exhausted := rest &^ aggregate.LanesAtLeast(&sc.remaining, 1)
		sc.recordCause(exhausted, rule.GPUs, c.ResourceName(s.GPUResource))
		rest &^= exhausted
	}
	sc.recordCause(rest&sc.limitedByNUMA, rule.NUMA, "")
	rest &^= sc.limitedByNUMA
	// Each remaining node either has no limit, or took one copy that excludes a second.
	if !sc.hasInterPodRules {
		return
	}
	for i := range aggregate.EachLane(rest &^ aggregate.LanesAtLeast(&sc.copies, math.MaxInt32)) {
		if len(s.Spec.Relations.Ports) > 0 && s.SkipRules&rule.Ports == 0 {
			sc.recordCause(1<<i, rule.Ports, "")
		} else {
			sc.recordCause(1<<i, rule.AntiAffinity, "")
		}
	}
}

// subtractCopies subtracts the copies' amount of resource from sc.remaining, which holds the free
// amounts.
func (sc *spaceCounter) subtractCopies(resource int, feasible uint64) {
	s := sc.shape
	amount, isVariable := s.Amount(resource).Value, s.HasVariableAmount && resource == s.GPUResource
	switch {
	case amount == 0 && !isVariable:
	case !isVariable && checksResources(s) && slices.ContainsFunc(s.CheckedAmounts, func(a state.Amount) bool { return a.Resource == resource }):
		aggregate.SubtractCopies(&sc.remaining, &sc.remaining, &sc.copies, amount)
	default: // the amount is unchecked or variable, so the product may overflow
		for i := range aggregate.EachLane(feasible & aggregate.LanesAtLeast(&sc.copies, 1)) {
			if isVariable {
				node := sc.word*64 + i
				if fill, col := &sc.fills[i], sc.cluster.Column(resource); sc.filled>>i&1 != 0 {
					sc.remaining[i] = max(min(col.Capacity[node]-col.Used[node]-sc.copies[i]*fill.Amount, fill.Usable), 0)
				} else if sc.cluster.GPUResource(node) == resource && !sc.cluster.HasUnindexedDevices(node) {
					sc.remaining[i] = sc.cluster.FreeAfter(s, node, sc.copies[i])
				}
				continue
			}
			taken, _ := checked.MulDiv(sc.copies[i], amount, 1)
			sc.remaining[i] = max(sc.remaining[i]-taken, 0)
		}
	}
}

// largestRequest returns the maximum available amount of resource among the nodes that fit the
// shape's other amounts.
func (sc *spaceCounter) largestRequest(resource int, feasible uint64) int64 {
	s := sc.shape
	for i, a := range s.CheckedAmounts {
		if a.Resource != resource {
			feasible &= sc.fitsResource[i]
		}
	}
	if resource != s.GPUResource {
		feasible &= sc.fitsDevices
	}
	if sc.checksNUMA() {
		return sc.largestAligned(resource, feasible)
	}
	if sc.cluster.Column(resource).IsDevice() {
		return sc.largestGrant(resource, feasible)
	}
	return aggregate.MaxLane(sc.availableAmounts(resource), feasible)
}

// largestAligned is the last step of largestRequest for a shape with NUMA alignment.
func (sc *spaceCounter) largestAligned(resource int, nodes uint64) (largest int64) {
	for i := range aggregate.EachLane(nodes) {
		limit := sc.availableAmounts(resource)[i]
		if limit > largest && sc.cluster.Column(resource).IsDevice() {
			limit = sc.largestGrant(resource, 1<<i)
		}
		if limit > largest {
			largest = max(largest, sc.cluster.NUMA().LargestAmount(sc.shape, sc.word*64+i, resource, limit))
		}
	}
	return largest
}

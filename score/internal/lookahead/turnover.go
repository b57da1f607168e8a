package lookahead

import (
	"math"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/state"
)

// In a cluster where work ends, a large request can wait for a node to become empty. That happens
// only if small requests avoid nodes that are nearly empty. LeastStranded therefore adds an
// occupancy cost to every placement: the likelihood that the node becomes empty soon, times the
// cluster's measured turnover.
//
// A node is more likely to become empty the fewer and the newer its placements are. Lifetimes in
// clusters are heavy-tailed, so a placement that has already run long is likely to continue.
//
// The costs are in units of loss, for a node with 8 GPUs. They come from a coarse search on
// Alibaba's and Azure's timed traces and on the fill experiment.
const (
	// Costs at full turnover:
	freeFractionCost = 1000 // times the node's free fraction
	vacantNodeCost   = 1500
	recencyCost      = 2000 // if the node's oldest placement is new
	departureCost    = 2000 // times the fourth root of the probability that all its placements end soon

	// A new placement is assumed to end soon with this probability, which halves at
	// halfProbabilityAge ticks.
	departureProbability = 0.8
	halfProbabilityAge   = 4.0 * state.TicksPerGeneration

	// At full turnover the loss for stranded GPUs is reduced by this fraction, because they do not
	// stay stranded.
	strandedDiscount = 0.7

	// At full turnover the rarity cost increases by this factor, so that unrestricted work uses a
	// vacant node before a node that other shapes are restricted to.
	rarityIncrease = 20

	// Turnover may start later, when the earliest placements already occupy every node that they
	// were spread over. The last vacant nodes that could host a large GPU request therefore have a
	// cost even without turnover. Other vacant nodes have none, because a wide choice of nodes packs
	// better. The reserve is reserveNodes plus, like a safety stock, a multiple of the square root
	// of the number of such hosts.
	reserveNodeCost   = 2000
	reserveNodes      = 40
	reserveSqrtFactor = 1

	// The cost of a node without GPUs is this fraction of that of a node with 8. Its other losses
	// already favor full nodes, and a higher cost would send CPU-only work to GPU nodes.
	nonDeviceNodeFactor = 0.1

	// Daemons never end, and do not block large requests. A placement counts as a daemon if it uses
	// no device and at most maxDaemonFraction of every resource. A node is vacant if it has no
	// device in use and at most maxVacantFraction of every other resource.
	maxDaemonFraction = 1.0 / 64
	maxVacantFraction = 1.0 / 16
)

// A churnModel tracks the cluster-wide inputs of the occupancy cost.
type churnModel struct {
	churnParameters

	// Maintained only while there is no turnover:
	hosts, vacant          bitset.Set // the nodes that could host a large GPU request, and the vacant ones among them
	hostCount, vacantCount int
}

// churnParameters are the inputs of a node's occupancy cost, other than the node's own state.
type churnParameters struct {
	state.Turnover
	vacantNodesScarce bool // only the reserve of vacant nodes remains
}

// turnoverFraction returns the turnover on a scale from 0 to 1.
func (cp churnParameters) turnoverFraction() float64 { return float64(cp.Level) / state.FullTurnover }

// applyChanges reads the change log after position since or, if rebuilt is set, every node. It
// reports whether the churnParameters have changed.
func (cm *churnModel) applyChanges(c *state.Cluster, model *demandModel, since uint64, rebuilt bool) bool {
	current := churnParameters{Turnover: c.Turnover()}
	switch {
	case current.Level > 0:
	case rebuilt || cm.Level > 0:
		cm.hosts.Reset(len(c.LiveNodes()))
		cm.vacant.Reset(len(c.LiveNodes()))
		for node := range c.LiveNodes().All() {
			if devices := c.GPUResource(node); devices != state.None && model.findPool(devices).canHostLargeShape(model.classOf(node)) {
				cm.hosts.Add(node)
				cm.vacant.Put(node, isVacant(c, model.findPool(devices), node))
			}
		}
		cm.hostCount, cm.vacantCount = cm.hosts.Len(), cm.vacant.Len()
	default:
		for ; since < c.ChangeLog().Position(); since++ {
			cm.updateVacancy(c, model, c.ChangeLog().At(since))
		}
	}
	// With any turnover the vacant nodes count as scarce, so that the flag cannot oscillate with
	// their number.
	current.vacantNodesScarce = current.Level > 0 || float64(cm.vacantCount) <= reserveNodes+float64(reserveSqrtFactor*math.Sqrt(float64(cm.hostCount)))
	changed := current != cm.churnParameters
	cm.churnParameters = current
	return changed
}

func (cm *churnModel) updateVacancy(c *state.Cluster, model *demandModel, node int) {
	if !cm.hosts.Has(node) {
		return
	}
	if cm.vacant.Has(node) {
		cm.vacantCount--
	}
	cm.vacant.Put(node, isVacant(c, model.findPool(c.GPUResource(node)), node))
	if cm.vacant.Has(node) {
		cm.vacantCount++
	}
}

func isVacant(c *state.Cluster, pool *nodePool, node int) bool {
	if pool.resource != state.None && c.Column(pool.resource).Used[node] > 0 {
		return false
	}
	return !slices.ContainsFunc(pool.demands, func(demand resourceDemand) bool {
		return exceedsFraction(c, demand.resource, node, c.Column(demand.resource).Used[node], maxVacantFraction)
	})
}

func isDaemon(c *state.Cluster, s *state.Shape, node int) bool {
	return s.GPUResource == state.None &&
		!slices.ContainsFunc(s.Amounts, func(a state.Amount) bool { return exceedsFraction(c, a.Resource, node, a.Value, maxDaemonFraction) })
}

// exceedsFraction reports whether amount is more than fraction of node's capacity in resource. It
// ignores pod slots.
func exceedsFraction(c *state.Cluster, resource, node int, amount int64, fraction float64) bool {
	return resource != state.Pods && float64(amount) > fraction*float64(c.Column(resource).Capacity[node])
}

// occupancyCost returns the loss for placing any request on node, which is in pool. It is zero if
// the pool expects no large shape.
func (cp churnParameters) occupancyCost(c *state.Cluster, pool *nodePool, node, class int) float64 {
	if len(pool.largeShapes) == 0 || !cp.vacantNodesScarce {
		return 0
	}
	// The cost of a vacant node is proportional to its size. The other costs grow only with the
	// fourth root of the size, or they would send all work to the smallest nodes.
	size, dampedSize := nonDeviceNodeFactor, nonDeviceNodeFactor
	if pool.resource != state.None {
		// On a node with one GPU, an empty node is worth no more than a free GPU.
		const maxDevices = 16
		size = float64(min(max(c.Column(pool.resource).Capacity[node]/gpu.Whole, 1), maxDevices)-1) / (8 - 1)
		dampedSize = math.Sqrt(math.Sqrt(size))
	}
	var staticCost, churnCost float64 // without turnover, and at full turnover
	if isVacant(c, pool, node) {
		churnCost = float64(size * vacantNodeCost)
		if pool.resource != state.None && pool.canHostLargeShape(class) {
			staticCost = float64(size * reserveNodeCost)
		}
	}
	if cp.Level > 0 {
		churnCost += float64(dampedSize * (float64(freeFractionCost*freeFraction(c, pool, node)) + cp.ageCost(c, node)))
	}
	return staticCost + float64((churnCost-staticCost)*cp.turnoverFraction())
}

func (cp churnParameters) ageCost(c *state.Cluster, node int) float64 {
	probability, oldest := 1.0, 0.0
	for p := range c.PlacementsOn(node) {
		if !isDaemon(c, c.ShapeOf(p), node) {
			age := float64(float64(c.Age(p, cp.Now)) / halfProbabilityAge)
			probability, oldest = probability*departureProbability/(1+age), max(oldest, age)
		}
	}
	return recencyCost/(1+oldest) + float64(departureCost*math.Sqrt(math.Sqrt(probability)))
}

// freeFraction returns the mean free fraction of node's devices and of the other resources that
// pool demands.
func freeFraction(c *state.Cluster, pool *nodePool, node int) float64 {
	var sum, count float64
	add := func(resource int) {
		if resource == state.None || resource == state.Pods {
			return
		}
		if col := c.Column(resource); col.Capacity[node] > 0 {
			sum += float64(max(col.Available[node], 0)) / float64(col.Capacity[node])
			count++
		}
	}
	add(pool.resource)
	for _, demand := range pool.demands {
		add(demand.resource)
	}
	return sum / max(count, 1)
}

package lookahead

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/aggregate"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/cuttingstock"
	"github.com/snug/snug/internal/state"
)

// A demandModel holds what LeastStranded derives from the mix and the node specs. It does not
// depend on placements, so a node's score depends only on that node and can be cached.
type demandModel struct {
	pools []nodePool // pools[0] is the nodes without devices
	nodeClasses

	nodeSpecs *nodeSpecs
	solver    cuttingstock.Solver
	hosts     bitset.Set // of classes
	nodes     bitset.Set
	means     []float64
}

// A nodePool is the nodes with one device resource, or with none, and the demand of the shapes that
// request that resource. Its unit of work is a thousandth of a device or, without devices, a
// thousandth of an average request.
type nodePool struct {
	resource       int // the device resource, or state.None
	demands        []resourceDemand
	bottleneck     resourceDemand   // the demand with the greatest scarcityWeight, if any
	largeShapes    []largeShape     // in ascending order of device count
	remainderCosts []remainderTable // indexed like nodeSpecs.memorySizes
}

// A remainderTable holds the cost of each amount that can remain free on a device or, in a pool
// without devices, in a node's tail (see tailRequests).
type remainderTable struct {
	demand, costs cuttingstock.Table
	valid         bool
}

// A resourceDemand is a pool's average demand for one resource other than its devices.
type resourceDemand struct {
	resource       int
	workPerUnit    float64 // the work that one unit of the resource supports
	scarcityWeight float64 // the resource's weight in the loss of a node without devices
}

// A largeShape is an expected shape for which LeastStranded preserves holes. A hole is free
// capacity on one node for one copy of the shape.
type largeShape struct {
	expectedShape
	holeValue float64        // the loss for destroying one hole
	hosts     bitset.Set     // of node classes
	amounts   []state.Amount // excluding devices
}

func (pool *nodePool) canHostLargeShape(class int) bool {
	for i := range pool.largeShapes {
		if pool.largeShapes[i].hosts.Has(class) {
			return true
		}
	}
	return false
}

func (dm *demandModel) findPool(resource int) *nodePool {
	i := 0
	for dm.pools[i].resource != resource {
		i++
	}
	return &dm.pools[i]
}

func (dm *demandModel) rebuildModel(c *state.Cluster, specs *nodeSpecs, expected []expectedShape) {
	dm.nodeSpecs = specs
	dm.classifyNodes(c, specs, expected)
	dm.pools = dm.pools[:0]
	for resource := state.None; resource < c.ResourceSpan(); resource++ {
		if resource == state.None || c.Column(resource).IsDevice() {
			containers.Resize(&dm.pools, len(dm.pools)+1)
			pool := &dm.pools[len(dm.pools)-1]
			pool.resource = resource
			dm.findPoolNodes(c, resource)
			work := dm.computeDemands(c, pool, expected)
			dm.computeRarityCosts(c, pool, expected, work)
			containers.Resize(&pool.remainderCosts, len(specs.memorySizes))
			for i := range pool.remainderCosts {
				if resource == state.None && i == 0 || slices.ContainsFunc(specs.kinds, func(k deviceKind) bool { return k.resource == resource && k.memoryIndex == i }) {
					dm.computeRemainderCosts(pool, &pool.remainderCosts[i], specs.memorySizes[i], expected)
				}
			}
		}
	}
	for i := range dm.classes {
		dm.classes[i].rarityCost = rarityCostWeight * min(dm.classes[i].rarityCost, maxRarity)
	}
}

func (dm *demandModel) findPoolNodes(c *state.Cluster, resource int) {
	dm.nodes.CopyFrom(c.LiveNodes())
	for node := range dm.nodes.All() {
		dm.nodes.Put(node, c.GPUResource(node) == resource)
	}
}

func totalCapacity(c *state.Cluster, resource int, nodes bitset.Set) float64 {
	var sum aggregate.Sum
	for word, mask := range nodes {
		sum = sum.Plus(aggregate.SumLanes(aggregate.Block(c.Column(resource).Capacity, word), mask))
	}
	return sum.Float()
}

// computeDemands sets the average resource demands of pool, and returns the expected work of its
// shapes.
func (dm *demandModel) computeDemands(c *state.Cluster, pool *nodePool, expected []expectedShape) (work float64) {
	dm.means = containers.Zeroed(dm.means, c.ResourceSpan())
	for i := range expected {
		if e := &expected[i]; e.GPUResource == pool.resource {
			if pool.resource == state.None {
				work += float64(e.probability * gpu.Whole)
			}
			work += float64(e.probability * e.gpuAmount())
			for _, a := range e.CheckedAmounts {
				dm.means[a.Resource] += float64(e.probability * float64(a.Value))
			}
		}
	}
	pool.demands = pool.demands[:0]
	var maxScarcity, totalWeight float64
	for resource, mean := range dm.means {
		// A resource that few nodes have only restricts where its shapes can run. Its absence does
		// not strand the capacity of the other nodes.
		if mean > 0 && work > 0 && resource != pool.resource && dm.isOnMostNodes(c, resource) {
			capacity := totalCapacity(c, resource, dm.nodes)
			pool.demands = append(pool.demands, resourceDemand{resource, work / mean, mean / capacity})
			maxScarcity = max(maxScarcity, mean/capacity)
		}
	}
	// The fourth power makes the scarcest resource dominate, while a close second still counts.
	for i := range pool.demands {
		demand := &pool.demands[i]
		demand.scarcityWeight /= maxScarcity
		square := demand.scarcityWeight * demand.scarcityWeight
		demand.scarcityWeight = float64(square * square)
		totalWeight += demand.scarcityWeight
	}
	pool.bottleneck = resourceDemand{}
	for i := range pool.demands {
		if pool.demands[i].scarcityWeight /= totalWeight; pool.demands[i].scarcityWeight > pool.bottleneck.scarcityWeight {
			pool.bottleneck = pool.demands[i]
		}
	}
	return work
}

// isOnMostNodes reports whether more than half of the pool's nodes have resource.
func (dm *demandModel) isOnMostNodes(c *state.Cluster, resource int) bool {
	nodeCount := 0
	for word, mask := range dm.nodes {
		nodeCount += bits.OnesCount64(mask & aggregate.LanesAtLeast(aggregate.Block(c.Column(resource).Capacity, word), 1))
	}
	return 2*nodeCount > dm.nodes.Len()
}

// computeRarityCosts finds the large shapes of pool, and adds a cost to the nodes that other
// shapes are restricted to. The cost grows with the shape's rarity and its fraction of work.
func (dm *demandModel) computeRarityCosts(c *state.Cluster, pool *nodePool, expected []expectedShape, work float64) {
	resource, holeValue := pool.resource, gpuHoleValue
	if resource == state.None && len(pool.demands) > 0 {
		resource, holeValue = pool.bottleneck.resource, nonDeviceHoleValue
	}
	if pool.largeShapes = pool.largeShapes[:0]; resource == state.None || work == 0 {
		return
	}
	poolCapacity, capacity := totalCapacity(c, resource, dm.nodes), c.Column(resource).Capacity
	for node := range dm.nodes.All() {
		class := &dm.classes[dm.classIndex[node]]
		class.capacity = class.capacity.Plus(aggregate.SumOf(max(capacity[node], 0)))
	}
	for i := range expected {
		e := &expected[i]
		if e.GPUResource != pool.resource {
			continue
		}
		hostCapacity := dm.findHosts(c, e)
		if hostCapacity == 0 {
			continue
		}
		rarity, size := poolCapacity/hostCapacity-1, e.gpuAmount()
		for _, demand := range pool.demands {
			if pool.resource == state.None {
				size += float64(float64(demand.scarcityWeight*demand.workPerUnit) * float64(e.Amount(demand.resource).Value))
			}
		}
		workFraction := e.probability * size / work
		if size > largeShapeThreshold && !e.HasVariableAmount {
			containers.Resize(&pool.largeShapes, len(pool.largeShapes)+1)
			large := &pool.largeShapes[len(pool.largeShapes)-1]
			large.expectedShape, large.holeValue = *e, workFraction*size*(holeValue+float64(rareHoleValue*rarity*rarity))
			large.hosts.CopyFrom(dm.hosts)
			large.amounts = slices.DeleteFunc(append(large.amounts[:0], e.CheckedAmounts...), func(a state.Amount) bool { return a.Resource == pool.resource })
		} else if rarity > 0 {
			for class := range dm.hosts.All() {
				dm.classes[class].rarityCost += float64(workFraction * rarity)
			}
		}
	}
	slices.SortStableFunc(pool.largeShapes, func(a, b largeShape) int { return cmp.Compare(b.holeValue, a.holeValue) })
	pool.largeShapes = pool.largeShapes[:min(len(pool.largeShapes), maxLargeShapes)]
	slices.SortStableFunc(pool.largeShapes, func(a, b largeShape) int { return cmp.Compare(a.count, b.count) })
}

// findHosts sets hosts to the classes whose nodes are in the pool of s, and could run s if they
// were empty and uncordoned. It returns their total capacity.
func (dm *demandModel) findHosts(c *state.Cluster, s *expectedShape) float64 {
	dm.hosts.Reset(bitset.Words(len(dm.classes)))
	dependsOnCard := s.HasVariableAmount || s.GPU.Memory > 0 || s.GPU.Class != ""
	var capacity aggregate.Sum
	for i := range dm.classes {
		class := &dm.classes[i]
		if class.resource != s.GPUResource || !s.selected.Has(class.node) ||
			slices.ContainsFunc(s.CheckedAmounts, func(a state.Amount) bool { return c.Column(a.Resource).Capacity[class.node] < a.Value }) {
			continue
		}
		if kind := dm.nodeSpecs.kindOf(class.node); s.AcceptsModel(kind.Model) && (!dependsOnCard || dm.nodeSpecs.amountOn(s.Shape, kind) > 0) {
			dm.hosts.Add(i)
			capacity = capacity.Plus(class.capacity)
		}
	}
	return capacity.Float()
}

// toRemainder converts an amount of the bottleneck resource to thousandths of a node's tail, capped
// at the whole tail.
func (pool *nodePool) toRemainder(amount int64) int {
	// The epsilon keeps an exact multiple from being rounded down to the integer below.
	return int(min(float64(float64(amount)*pool.bottleneck.workPerUnit/tailRequests)+1e-6, gpu.Whole))
}

// computeRemainderCosts fills table for the devices of pool that have the given memory or, in a pool
// without devices, for a node's tail.
func (dm *demandModel) computeRemainderCosts(pool *nodePool, table *remainderTable, memory int64, expected []expectedShape) {
	var demand cuttingstock.Table
	for i := range expected {
		switch e := &expected[i]; {
		case e.GPUResource != pool.resource:
		case pool.resource != state.None:
			_, share := e.amountOnCard(memory)
			demand[share] += float64(e.probability * float64(e.parts))
		default:
			const granularity = 5 // fewer distinct sizes are faster to solve
			demand[(pool.toRemainder(e.Amount(pool.bottleneck.resource).Value)+granularity/2)/granularity*granularity] += e.probability
		}
	}
	// Solving is the expensive step, and a change to the nodes rarely changes its input.
	if !table.valid || demand != table.demand {
		table.demand, table.valid = demand, true
		dm.solver.ComputeCosts(&table.costs, &table.demand)
	}
}

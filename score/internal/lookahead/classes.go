package lookahead

import (
	"math"
	"slices"

	"github.com/snug/snug/internal/aggregate"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// nodeClasses groups the nodes that can host exactly the same expected shapes. A cluster has few
// classes, even if no two nodes have equal capacities, so the work per shape does not grow with
// the node count.
type nodeClasses struct {
	classes    []nodeClass
	classIndex []int32 // by node

	signatures       []uint64 // by node: a hash of everything that determines its class
	indexBySignature map[uint64]int32
	amounts          []int64
}

type nodeClass struct {
	node       int           // a representative
	resource   int           // the device resource, or state.None
	capacity   aggregate.Sum // of the resource that measures the class's pool
	rarityCost float64       // the loss per unit of work placed on one of its nodes
}

// classifyNodes assigns each node to a class, by its device kind, the selectors that allow it, and
// the rank of each of its capacities among the amounts that the expected shapes request.
func (nc *nodeClasses) classifyNodes(c *state.Cluster, specs *nodeSpecs, expected []expectedShape) {
	containers.Resize(&nc.signatures, c.NodeSpan())
	for node := range specs.live.All() {
		nc.signatures[node] = uint64(specs.kindIndex[node])
	}
	for _, resource := range specs.resources {
		nc.addCapacityRanks(c, resource, expected)
	}
	for i := range specs.selectors {
		// Marking the smaller side of the selector distinguishes the same nodes.
		nodes, key := specs.selectors[i].nodes, containers.MixHash(0, uint64(i+1))
		var invert uint64
		if 2*nodes.Len() > c.NodeCount() {
			invert = math.MaxUint64
		}
		for word, live := range specs.live {
			for lane := range aggregate.EachLane(live & (nodes[word] ^ invert)) {
				nc.signatures[word*64+lane] += key
			}
		}
	}

	if nc.indexBySignature == nil {
		nc.indexBySignature = map[uint64]int32{}
	}
	clear(nc.indexBySignature)
	nc.classes = nc.classes[:0]
	containers.Resize(&nc.classIndex, c.NodeSpan())
	for node := range specs.live.All() {
		index, found := nc.indexBySignature[nc.signatures[node]]
		if !found {
			index = int32(len(nc.classes))
			nc.indexBySignature[nc.signatures[node]] = index
			nc.classes = append(nc.classes, nodeClass{node: node, resource: c.GPUResource(node)})
		}
		nc.classIndex[node] = index
	}
}

func (nc *nodeClasses) addCapacityRanks(c *state.Cluster, resource int, expected []expectedShape) {
	nc.amounts = nc.amounts[:0]
	for i := range expected {
		nc.amounts = append(nc.amounts, expected[i].Amount(resource).Value)
	}
	slices.Sort(nc.amounts)
	nc.amounts = slices.Compact(nc.amounts)
	capacity := c.Column(resource).Capacity
	for node := range c.LiveNodes().All() {
		nc.signatures[node] = containers.MixHash(nc.signatures[node], uint64(countAtMost(nc.amounts, capacity[node])))
	}
}

func (nc *nodeClasses) classOf(node int) int { return int(nc.classIndex[node]) }

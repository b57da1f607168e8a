package snapshot

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// An averageNode holds the mean capacity of each resource. If the caller gives no prices, a node of
// this size costs 1.
type averageNode struct {
	names []string
	means []float64
}

// setPrices prices the nodes and types at 1 each, or by capacity.
func (c *Snapshot) setPrices() {
	st, y := c.State(), &c.average
	y.names, y.means = y.names[:0], y.means[:0]
	if !c.Options.MinimizeNodeCount {
		y.computeMeans(st, c.Options.Types)
	}
	for node := range st.LiveNodes().All() {
		c.Nodes[node].Price = 0
	}
	for k, name := range y.names {
		if r := st.ResourceIndex(name); r != state.None {
			for node := range st.LiveNodes().All() {
				c.Nodes[node].Price += y.priceAmount(k, st.Column(r).BaseCapacity(node))
			}
		}
	}
	minimum := int64(1) // even a node with no capacity has a positive price
	if len(y.names) == 0 {
		minimum = Micro
	}
	for node := range st.LiveNodes().All() {
		c.Nodes[node].Price = max(c.Nodes[node].Price, minimum)
	}
	for t := range c.Types {
		price := int64(0)
		for k, name := range y.names {
			price += y.priceAmount(k, c.Options.Types[t].capacityOf(name))
		}
		c.Types[t].Price = max(price, minimum)
	}
}

// computeMeans averages each resource over the types, if any type has it, and otherwise over the nodes.
// The types do not change from plan to plan, so a replacement that is cheaper in one plan is not
// more expensive in the next.
func (y *averageNode) computeMeans(st *state.Cluster, types []NodeType) {
	for t := range types {
		spec := &types[t].Node
		y.names = containers.AppendSortedKeys(y.names, spec.Capacity)
		y.names = append(y.names, cmp.Or(spec.GPUResource, fit.GPU))
	}
	for r := range st.ResourceSpan() {
		y.names = append(y.names, st.ResourceName(r))
	}
	all := y.names
	y.names = y.names[:0]
	for _, name := range all {
		if slices.Contains(y.names, name) || isSlotResource(name) {
			continue
		}
		if mean := meanCapacity(st, types, name); mean > 0 {
			y.names, y.means = append(y.names, name), append(y.means, mean)
		}
	}
}

// isSlotResource reports whether a resource limits the number of pods or volumes on a node, and is no
// measure of its size.
func isSlotResource(resource string) bool {
	return resource == fit.Pods || strings.HasPrefix(resource, "attachable-volumes-")
}

func meanCapacity(st *state.Cluster, types []NodeType, resource string) float64 {
	sum := 0.0
	for t := range types {
		sum += float64(types[t].capacityOf(resource))
	}
	if sum > 0 {
		return sum / float64(len(types))
	}
	if r := st.ResourceIndex(resource); r != state.None {
		for node := range st.LiveNodes().All() {
			sum += float64(st.Column(r).BaseCapacity(node))
		}
	}
	return sum / float64(max(st.NodeCount(), 1))
}

// priceAmount returns the price, in millionths, of an amount of the k'th resource.
func (y *averageNode) priceAmount(k int, amount int64) int64 {
	share := min(float64(amount)/y.means[k], maxPrice) / float64(len(y.names))
	return int64(math.Round(share * Micro))
}

func (t *NodeType) capacityOf(resource string) int64 {
	if t.Node.GPUs.Count > 0 && resource == cmp.Or(t.Node.GPUResource, fit.GPU) {
		return int64(t.Node.GPUs.Count) * gpu.Whole
	}
	return t.Node.Capacity[resource]
}

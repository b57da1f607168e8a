package snapshot

import (
	"math"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// The sizes in this file only rank choices. An explicit conversion rounds each product, so that no
// platform uses a fused multiply-add and ranks them differently.

// LargeItems is the mean number of items per node up to which the items count as large. With more
// items, the free capacity is divisible enough for a local search.
const LargeItems = 6

// HasLargeItems reports whether the cluster's items are large.
func (c *Snapshot) HasLargeItems() bool {
	items := 0
	for node := range c.Nodes {
		items += int(c.Nodes[node].ItemCount)
	}
	return items <= LargeItems*c.State().NodeCount()
}

// setScale computes the unit in which each resource's size is measured.
func (c *Snapshot) setScale() {
	st := c.State()
	c.scale = containers.Zeroed(c.scale, st.ResourceSpan())
	for resource := range c.scale {
		col, sum := st.Column(resource), 0.0
		for _, capacity := range col.Capacity {
			sum += float64(capacity)
		}
		if sum > 0 && !isSlotResource(st.ResourceName(resource)) {
			c.scale[resource] = float64(col.NodeCount()) / sum
		}
	}
}

// ShapeSize returns the size of a shape: the sum of its shares of an average node.
func (c *Snapshot) ShapeSize(s *state.Shape) (sum float64) {
	for _, a := range s.Amounts {
		sum += float64(float64(a.Value) * c.scale[a.Resource])
	}
	return sum
}

// NodeSize returns the size of a node, in the unit of ShapeSize.
func (c *Snapshot) NodeSize(node int) (sum float64) {
	for resource, scale := range c.scale {
		if scale > 0 {
			sum += float64(float64(c.State().Column(resource).Capacity[node]) * scale)
		}
	}
	return sum
}

// Slack returns the available capacity of node in st, summed over the resources that s requests.
func (c *Snapshot) Slack(st *state.Cluster, s *state.Shape, node int) (sum float64) {
	for _, a := range s.Amounts {
		sum += float64(float64(st.Column(a.Resource).Available[node]) * c.scale[a.Resource])
	}
	return sum
}

// Shortfall returns the capacity that node lacks in st for s, in the unit of ShapeSize.
func (c *Snapshot) Shortfall(st *state.Cluster, s *state.Shape, node int) (sum float64) {
	for _, a := range s.CheckedAmounts {
		sum += float64(max(float64(a.Value)-float64(st.Column(a.Resource).Available[node]), 0) * c.scale[a.Resource])
	}
	return sum
}

// Alignment returns the cosine of the angle between the request vector of s and the available
// capacity of node in st. If it is near 1, the node's resources run out together.
func (c *Snapshot) Alignment(st *state.Cluster, s *state.Shape, node int) float64 {
	var dot, taken, free float64
	for _, a := range s.Amounts {
		scale := c.scale[a.Resource]
		x, y := float64(float64(a.Value)*scale), float64(float64(st.Column(a.Resource).Available[node])*scale)
		dot, taken, free = dot+float64(x*y), taken+float64(x*x), free+float64(y*y)
	}
	if taken == 0 || free == 0 {
		return 0
	}
	return dot / math.Sqrt(taken*free)
}

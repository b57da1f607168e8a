package snapshot

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// A CapacityTarget is the capacity for a number of copies of a shape on one node.
type CapacityTarget struct {
	Shape        *state.Shape
	Node, Copies int
}

// Deficit returns how much of the resource of need the target's node lacks in st.
func (v CapacityTarget) Deficit(st *state.Cluster, need state.Amount) int64 {
	required, ok := checked.MulDiv(need.Value, int64(v.Copies), 1)
	if !ok {
		required = math.MaxInt64
	}
	available := st.Available(need.Resource, v.Node, v.Shape.SkipRules)
	if available < 0 {
		return checked.Sum(required, -available)
	}
	return required - available
}

// MaxAmountFreed returns an upper bound on how much the available amount of resource grows when
// placement p leaves its node. Under a ceiling, that may be its usage instead of its request.
func MaxAmountFreed(st *state.Cluster, p, resource int) int64 {
	held, col := st.AmountHeld(p, resource), st.Column(resource)
	usage := col.PlacementUsage(p)
	if usage.Amount == 0 || !col.HasCeiling() {
		return held
	}
	overcommit := cmp.Or(col.Limit(st.NodeOf(p)).Overcommit, st.Limit(st.ResourceName(resource)).Overcommit, 100)
	scaled, ok := checked.MulDiv(usage.Amount, int64(overcommit), 100)
	if !ok {
		return math.MaxInt64
	}
	return max(held, checked.Sum(scaled, max(held-usage.Covered, 0)+1))
}

// RemovalBenefit estimates how much removing placement p contributes to the target. It sums p's
// share of each deficit, 1 if p conflicts with the shape by an inter-pod rule, p's share of what
// its NUMA nodes lack, and a small amount if p holds devices that the shape may need.
func (v CapacityTarget) RemovalBenefit(st *state.Cluster, p int) (share float64) {
	s, node := v.Shape, st.NodeOf(p)
	if st.InterPodIndex().HasActiveRules(s.ID) && st.InterPodIndex().ConflictsWith(st.MatchIndex(), st.ShapeOf(p).ID, node, s.ID, v.Node) {
		share = 1
	}
	if node != v.Node {
		return share
	}
	for _, need := range s.CheckedAmounts {
		if deficit := v.Deficit(st, need); deficit > 0 {
			share += min(1, float64(MaxAmountFreed(st, p, need.Resource))/float64(deficit))
		}
	}
	if s.HasNUMA {
		share += st.NUMA().RemovalBenefit(s, p)
	}
	if !st.HasFungibleDevices(s) || s.GPUResource != state.None && st.GPUs(node) != nil && st.GPUs(node).Copies(&s.GPU) < v.Copies {
		share += float64(st.GrantOf(p).Amount()) / (gpu.MaxDevices * gpu.Whole)
	}
	return share
}

// MinMoves returns a lower bound on how many of items must leave the node, given that at least one
// must, or false if removing all is not enough. It uses amounts as scratch space.
func (v CapacityTarget) MinMoves(st *state.Cluster, items []int32, amounts *[]int64) (minMoves int, ok bool) {
	for _, need := range v.Shape.CheckedAmounts {
		deficit := v.Deficit(st, need)
		if deficit <= 0 {
			continue
		}
		*amounts = (*amounts)[:0]
		for _, item := range items {
			*amounts = append(*amounts, MaxAmountFreed(st, int(item), need.Resource))
		}
		n, covered := MinCountToCover(*amounts, deficit)
		if !covered {
			return 0, false
		}
		minMoves = max(minMoves, n)
	}
	return max(minMoves, 1), len(items) > 0
}

// MinCountToCover returns the minimum number of amounts whose sum reaches deficit, or false if the sum
// of all does not. It sorts amounts.
func MinCountToCover(amounts []int64, deficit int64) (n int, ok bool) {
	slices.Sort(amounts)
	for ; deficit > 0 && n < len(amounts); n++ {
		deficit -= amounts[len(amounts)-1-n]
	}
	return n, deficit <= 0
}

// ConservesCapacity reports whether no move can increase the total available capacity. A move can
// if its item may exceed a node's capacity, or takes a smaller amount at its destination.
func (c *Snapshot) ConservesCapacity() bool {
	return !slices.ContainsFunc(c.State().Shapes(), func(s *state.Shape) bool {
		return s != nil && (s.SkipRules&rule.Capacity != 0 || len(s.Spec.Unchecked) > 0 || s.HasVariableAmount)
	})
}

// TotalAvailable returns the available capacity of a resource, summed over all nodes.
func (c *Snapshot) TotalAvailable(resource int) (sum float64) {
	for node := range c.State().LiveNodes().All() {
		sum += float64(max(c.State().Column(resource).Available[node], 0))
	}
	return sum
}

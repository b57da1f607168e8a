package defragment

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// roundingMargin keeps a rounding error from lowering a bound by a whole hole.
const roundingMargin = 1 + 1e-12

// A bounder computes an upper bound on the holes that moves can gain.
type bounder struct {
	totals     []float64 // by resource: the free capacity of all nodes
	largest    []int64   // by resource: the most that one movable item holds
	capacities []float64 // by resource: the capacity of all nodes

	// freed holds, by resource, what each movable item frees of it, grouped by node and sorted. It
	// is empty until it is needed. firstItem holds the start of each node's group, and a last end.
	freed     [][]int64
	firstItem []int32

	holes    []int64 // by the number of items that leave a node
	segments []envelopeSegment
}

// An envelopeSegment is an upper bound on the holes that a number of moves off one node gain.
type envelopeSegment struct{ holes, moves int64 }

// maxGain returns the bound for the cluster that c counts. A shape has no more holes than the
// emptied nodes would hold, than the total free capacity would hold in one node, or than MaxMoves
// allows.
func (b *bounder) maxGain(c *holeCounter) (sum float64) {
	conserved := c.snap.ConservesCapacity()
	b.measureResources(c)
	for i, w := range c.shapes {
		var limit float64
		switch {
		case c.budget.CheckContext():
			limit = float64(math.MaxInt32) * float64(c.st.NodeCount())
			for _, need := range w.shape.CheckedAmounts {
				limit = min(limit, math.Floor(b.capacities[need.Resource]/float64(need.Value)*roundingMargin))
			}
		case i < maxTargetShapes:
			limit = b.maxHolesByNode(c, w)
		default:
			limit = b.maxHolesByAmounts(c, w)
		}
		for _, need := range w.shape.CheckedAmounts {
			if conserved && w.shape.SkipRules == 0 {
				limit = min(limit, math.Floor(b.totals[need.Resource]/float64(need.Value)*roundingMargin))
			}
		}
		sum += float64(limit * w.weight)
	}
	return sum - c.countTotal()
}

// measureResources sets b.totals, b.capacities and b.largest, and empties b.freed.
func (b *bounder) measureResources(c *holeCounter) {
	b.totals, b.largest = containers.Zeroed(b.totals, c.st.ResourceSpan()), containers.Zeroed(b.largest, c.st.ResourceSpan())
	b.capacities = containers.Zeroed(b.capacities, c.st.ResourceSpan())
	containers.Resize(&b.freed, c.st.ResourceSpan())
	for _, w := range c.shapes {
		for _, need := range w.shape.CheckedAmounts {
			if r := need.Resource; b.capacities[r] == 0 {
				b.totals[r], b.freed[r] = c.snap.TotalAvailable(r), b.freed[r][:0]
				for node := range c.st.LiveNodes().All() {
					b.capacities[r] += float64(c.st.Column(r).Capacity[node])
				}
			}
		}
	}
	for item := range c.snap.Items {
		if c.snap.Items[item].Movable() {
			for _, amount := range c.st.ShapeOf(item).Amounts {
				b.largest[amount.Resource] = max(b.largest[amount.Resource], c.st.AmountHeld(item, amount.Resource))
			}
		}
	}
}

// maxHolesByAmounts is a weaker bound than maxHolesByNode that reads no items. A node holds no more
// copies of w than its capacity allows, and one move adds no more than the largest item is worth.
func (b *bounder) maxHolesByAmounts(c *holeCounter, w weightedShape) float64 {
	var now, emptied, perMove float64
	for node := range w.eligible.All() {
		copies := int64(math.MaxInt32)
		for _, need := range w.shape.CheckedAmounts {
			copies = min(copies, c.st.Column(need.Resource).Capacity[node]/need.Value)
		}
		now, emptied = now+float64(c.countByAmounts(w.shape, node, math.MaxInt32)), emptied+float64(copies)
	}
	if c.snap.Options.MaxMoves == 0 {
		return emptied
	}
	for _, need := range w.shape.CheckedAmounts {
		perMove = max(perMove, float64(b.largest[need.Resource]/need.Value)+1)
	}
	return min(emptied, now+float64(perMove*float64(c.snap.Options.MaxMoves)))
}

// maxHolesByNode returns an upper bound on the holes for w, assuming that moved items need no
// destination.
func (b *bounder) maxHolesByNode(c *holeCounter, w weightedShape) float64 {
	s := w.shape
	b.segments = b.segments[:0]
	var now, emptied float64
	for node := range w.eligible.All() {
		b.listHoles(c, s, node)
		emptied += float64(b.holes[len(b.holes)-1])
		// With inter-pod rules, a move on another node can create a hole on this one.
		if !c.st.InterPodIndex().HasActiveRules(s.ID) && !c.budget.PollContext() {
			b.holes[0] = int64(c.countCopies(s, node))
		}
		now += float64(b.holes[0])
		b.appendEnvelope()
	}
	moves := int64(c.snap.Options.MaxMoves)
	if moves == 0 {
		return emptied
	}
	// Choosing the moves is a knapsack problem, and this is its fractional optimum.
	slices.SortFunc(b.segments, func(x, y envelopeSegment) int { return cmp.Compare(y.holes*x.moves, x.holes*y.moves) })
	for _, o := range b.segments {
		taken := min(moves, o.moves)
		now, moves = now+float64(float64(o.holes*taken)/float64(o.moves)), moves-taken
	}
	return min(emptied, math.Floor(now*roundingMargin))
}

// listHoles sets b.holes[k] to the copies of s that the resources of node would allow if, for each
// resource, the k largest movable items were removed.
func (b *bounder) listHoles(c *holeCounter, s *state.Shape, node int) {
	b.holes = b.holes[:0]
	containers.Extend(&b.holes, int(c.snap.Nodes[node].ItemCount)+1, math.MaxInt32)
	for _, need := range s.CheckedAmounts {
		amounts := b.listFreedAmounts(c, need.Resource, node)
		available := c.st.Available(need.Resource, node, s.SkipRules)
		for k := range b.holes {
			b.holes[k] = min(b.holes[k], max(available, 0)/need.Value)
			if at := len(amounts) - 1 - k; at >= 0 && available < 0 {
				available += amounts[at]
			} else if at >= 0 {
				available = checked.Sum(available, amounts[at])
			}
		}
	}
}

// listFreedAmounts returns, in ascending order, what each movable item of node frees of resource.
func (b *bounder) listFreedAmounts(c *holeCounter, resource, node int) []int64 {
	freed := b.freed[resource]
	if len(freed) == 0 {
		b.firstItem = append(b.firstItem[:0], 0)
		for n := range c.st.NodeSpan() {
			for item := range c.st.PlacementsOn(n) {
				if c.snap.Items[item].Movable() {
					freed = append(freed, snapshot.MaxAmountFreed(c.st, item, resource))
				}
			}
			slices.Sort(freed[b.firstItem[n]:])
			b.firstItem = append(b.firstItem, int32(len(freed)))
		}
		freed = append(freed, 0) // so that it is not empty
		b.freed[resource] = freed
	}
	return freed[b.firstItem[node]:b.firstItem[node+1]]
}

// appendEnvelope appends the segments of the concave envelope of b.holes.
func (b *bounder) appendEnvelope() {
	base := len(b.segments)
	for k := 1; k < len(b.holes); k++ {
		next := envelopeSegment{b.holes[k] - b.holes[k-1], 1}
		for len(b.segments) > base {
			last := b.segments[len(b.segments)-1]
			if last.holes*next.moves > next.holes*last.moves {
				break
			}
			next, b.segments = envelopeSegment{last.holes + next.holes, last.moves + next.moves}, b.segments[:len(b.segments)-1]
		}
		b.segments = append(b.segments, next)
	}
}

package defragment

import (
	"math"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/workbudget"
)

const (
	// maxTargetShapes is how many of a mix's shapes, by descending weight, the search creates holes
	// for. Each costs a pass over the nodes, and later ones have little weight.
	maxTargetShapes = 16

	// minGain is the smallest gain in holes that is not a rounding error.
	minGain = 1e-9
)

// The work that each operation consumes: about its duration in nanoseconds. On snapshots of 200 to
// 300 nodes, a whole budget is accurate to within 10%.
const (
	scanWork    = 8   // to skip a node
	itemWork    = 25  // to evaluate one item of a node
	amountsWork = 35  // to count the copies of a shape that a node's amounts allow
	copiesWork  = 50  // to count the copies of a shape that fit a node
	placeWork   = 300 // to move an item, and to undo that
)

// A weightedShape is a shape and its share of the mix.
type weightedShape struct {
	shape  *state.Shape
	weight float64

	eligible bitset.Set // the nodes that pass its static rules and the caller's filter

	// If isCountedByAmounts is set, the holes on an eligible node are those that its amounts allow,
	// up to maxPerNode. That is exact for a shape without devices or inter-pod rules. For a shape
	// with inter-pod rules that is not a target, it is an estimate that only guides the search.
	isCountedByAmounts bool
	maxPerNode         int64
}

// A holeCounter counts the holes of a cluster that its owner modifies.
type holeCounter struct {
	snap   *snapshot.Snapshot
	budget *workbudget.Budget
	shapes []weightedShape // by descending weight
	st     *state.Cluster

	// target is the shape whose holes are being created.
	target      *state.Shape
	targetIndex int // in shapes

	counts  state.Counts
	amounts []int64
	scratch state.Scratch
}

func (c *holeCounter) targetShapes() []weightedShape {
	return c.shapes[:min(len(c.shapes), maxTargetShapes)]
}

// consumeCheckWork consumes the work of checking s on one node.
func (c *holeCounter) consumeCheckWork(s *state.Shape) {
	c.budget.Used += copiesWork + c.snap.ExtraWork(s).Check()
}

// countCopies returns the holes for s on node.
func (c *holeCounter) countCopies(s *state.Shape, node int) int {
	c.consumeCheckWork(s)
	return c.st.CountCopies(s, node, 0)
}

// classifyShapes sets the derived fields of c.shapes from the current state of the cluster.
func (c *holeCounter) classifyShapes() {
	for i := range c.shapes {
		w := &c.shapes[i]
		w.eligible.CopyFrom(c.st.LiveNodes())
		c.st.FilterByStaticRules(w.eligible, w.shape, 0, &c.scratch)
		for node := range w.eligible.All() {
			w.eligible.Put(node, c.snap.Permits(fit.Shape(w.shape.Handle), node))
		}
		w.isCountedByAmounts, w.maxPerNode = w.shape.GPUResource == state.None && c.st.HasFungibleDevices(w.shape), math.MaxInt32
		if !c.st.InterPodIndex().HasActiveRules(w.shape.ID) {
			continue
		}
		if w.isCountedByAmounts = w.isCountedByAmounts && i >= maxTargetShapes; w.isCountedByAmounts {
			c.st.CountCopiesByNode(&c.counts, w.shape, 0)
			w.maxPerNode = 1
			for node := range c.counts.Mask.All() {
				w.maxPerNode = max(w.maxPerNode, int64(c.counts.Copies[node]))
			}
		}
	}
}

// countByAmounts returns how many copies of s, up to limit, the available amounts of node allow.
func (c *holeCounter) countByAmounts(s *state.Shape, node int, limit int64) int64 {
	for _, need := range s.CheckedAmounts {
		available := c.st.Available(need.Resource, node, s.SkipRules)
		if available < need.Value {
			return 0
		}
		if limit > 1 {
			limit = min(limit, available/need.Value)
		}
	}
	return limit
}

// nodeValue returns the holes on node, weighted by the mix.
func (c *holeCounter) nodeValue(node int) (sum float64) {
	for i := range c.shapes {
		w := &c.shapes[i]
		if !w.eligible.Has(node) {
			c.budget.Used += scanWork
			continue
		}
		var holes int64
		if w.isCountedByAmounts {
			c.budget.Used += amountsWork
			holes = c.countByAmounts(w.shape, node, w.maxPerNode)
		} else {
			holes = int64(c.countCopies(w.shape, node))
		}
		sum += float64(float64(holes) * w.weight)
	}
	return sum
}

// countTotal returns the weighted holes of the whole cluster. It is less than the sum of nodeValue
// if copies on different nodes exclude each other.
func (c *holeCounter) countTotal() (sum float64) {
	for _, w := range c.shapes {
		c.st.CountCopiesByNode(&c.counts, w.shape, 0)
		copies := int64(0)
		for node := range c.counts.Mask.All() {
			if w.eligible.Has(node) {
				copies += int64(c.counts.Copies[node])
			}
		}
		sum += float64(float64(copies) * w.weight)
		c.budget.Consume(scanWork * c.st.NodeCount())
	}
	return sum
}

// nextHoleTarget returns the capacity target for one more hole for s on node.
func (c *holeCounter) nextHoleTarget(s *state.Shape, node int) snapshot.CapacityTarget {
	return snapshot.CapacityTarget{Shape: s, Node: node, Copies: min(c.countCopies(s, node), math.MaxInt32-1) + 1}
}

// countLostHoles returns how many holes for c.target would be lost by placing s on node, which it
// fits.
func (c *holeCounter) countLostHoles(s *state.Shape, node int) int64 {
	target := &c.shapes[c.targetIndex]
	if !target.eligible.Has(node) {
		return 0
	}
	before, after := int64(math.MaxInt32), int64(math.MaxInt32)
	for _, need := range c.target.CheckedAmounts {
		available := c.st.Available(need.Resource, node, c.target.SkipRules)
		if available < need.Value {
			return 0
		}
		before, after = min(before, available/need.Value), min(after, max(available-s.Amount(need.Resource).Value, 0)/need.Value)
	}
	c.budget.Used += itemWork
	if target.isCountedByAmounts {
		return before - after
	}
	if c.st.InterPodIndex().ConflictsWith(c.st.MatchIndex(), s.ID, node, c.target.ID, node) {
		after = 0 // spread may leave some holes, but it is rare in a mix
	}
	onlyAmounts := !c.target.NeedsGrant
	if onlyAmounts && after == before {
		return 0
	}
	holes := int64(c.countCopies(c.target, node))
	if holes == 0 {
		return 0
	}
	if after < holes || onlyAmounts {
		return max(holes-after, 0)
	}
	c.budget.Used += placeWork + 2*c.snap.ExtraWork(s).Place
	checkpoint := c.st.Checkpoint()
	defer c.st.Rollback(checkpoint)
	if _, err := c.st.AddPlacement("", s, node, gpu.Grant{}); err != nil {
		return holes
	}
	return holes - int64(c.countCopies(c.target, node))
}

package lookahead

import (
	"cmp"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/mix"
	"github.com/snug/snug/internal/state"
)

// maxExpectedShapes is the maximum number of a mix's shapes that a scorer reads.
const maxExpectedShapes = 1024

// A lookaheadState is the state that FGD and LeastStranded share: the expected shapes, the node
// specs that they depend on, and the device options of the current request.
type lookaheadState struct {
	mix            *mix.Mix
	expected       []expectedShape // in descending order of probability
	specs          nodeSpecs
	mixVersion     mix.Version
	nodeGeneration state.Handle
	logCursor      uint64 // position in the cluster's change log
	version        uint64

	deviceView
}

// An expectedShape is a shape of the mix. It requests either count whole devices, or a share on
// each of parts devices. A MIG instance counts as a share.
type expectedShape struct {
	*state.Shape
	probability         float64
	count, share, parts int        // a request by memory has the share that it takes of the first kind of card that it fits
	selected            bitset.Set // the nodes that its selectors and tolerations allow
}

func (e *expectedShape) gpuAmount() float64 {
	return float64(int64(e.count)*gpu.Whole + int64(e.share*e.parts))
}

// amountOnCard returns the shape's device count and share on cards with the given memory, where 0
// means unknown. Both results are 0 if the cards are too small.
func (e *expectedShape) amountOnCard(memory int64) (count, share int) {
	switch r := &e.GPU; {
	case r.Memory > memory:
		return 0, 0
	case r.Memory > 0 && r.Count == 0:
		return 0, max(int(r.Memory*gpu.Whole/memory), r.Share, 1)
	}
	return e.count, e.share
}

// beginDecision starts a decision for shape s. It reports whether the mix, or a node spec that the
// mix depends on, has changed, in which case it rereads both.
func (ls *lookaheadState) beginDecision(c *state.Cluster, s *state.Shape) (changed bool) {
	ls.cluster, ls.shape = c, s
	// The change log is truncated when a fit.Limit changes, because that can scale every capacity.
	mixVersion := ls.mix.Version(c)
	changed = ls.version == 0 || mixVersion != ls.mixVersion || !c.ChangeLog().Covers(ls.logCursor) || ls.specs.hasChanged(c, ls.logCursor, c.NodeGeneration() != ls.nodeGeneration)
	ls.mixVersion, ls.nodeGeneration, ls.logCursor = mixVersion, c.NodeGeneration(), c.ChangeLog().Position()
	if !changed {
		return false
	}
	ls.version++
	ls.expected = ls.expected[:0]
	for s, p := range ls.mix.ShapesIn(c) {
		ls.expected = append(ls.expected, expectedShape{Shape: s, probability: p, count: s.GPU.Count, share: s.GPU.Share,
			parts: max(s.GPU.Parts, len(s.GPU.Profiles), 1)})
	}
	slices.SortStableFunc(ls.expected, func(a, b expectedShape) int { return cmp.Compare(b.probability, a.probability) })
	ls.expected = ls.expected[:min(len(ls.expected), maxExpectedShapes)]
	ls.specs.readNodes(c, ls.expected)
	return true
}

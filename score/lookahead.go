package score

import (
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/internal/mix"
	"github.com/snug/snug/score/internal/framework"
	"github.com/snug/snug/score/internal/lookahead"
)

// LeastStranded prefers the node, and for a GPU share the device, where the request strands the
// least capacity, that is, leaves the least that future requests cannot use. The mix m describes
// the expected requests, and may be learned as they arrive. The scorer works with any resources and
// has no parameters.
//
// On a node with GPUs it protects the GPUs. On other nodes it protects the resources that the mix
// would exhaust first. A placement loses points if it
//
//   - leaves too little of one resource for the others to be used;
//   - leaves a remainder, on a device or a nearly full node, that the expected requests are
//     too large or too few to fill;
//   - uses a node that part of the mix is restricted to by GPU model, size, labels or taints;
//   - destroys a hole for a large request, that is, free capacity for it on one node.
//
// In a cluster where work also ends, it keeps small requests off the nodes that are likely to
// become empty soon, in proportion to the turnover. The cluster measures turnover from its own
// placements and releases, so call Release for work that ends, and Record for work that moves.
//
// A point is a hundredth of a GPU or, on nodes without GPUs, of an average request. Points are
// negative for a loss, and can exceed 100 in either direction; [Placer.Score] maps them to 0 to
// 100, with 50 for no loss. The scorer follows changes to the mix and the nodes, and reads the
// mix's 1,024 heaviest shapes. With an empty mix it is first fit, except that shares go to devices
// that are already in use.
func LeastStranded(m *fragment.Mix) Scorer { return lookaheadScorer(m, lookahead.LeastStranded) }

// FGD is fragmentation gradient descent, the policy of Weng et al., "Beware of Fragmentation"
// (USENIX ATC 2023). It prefers the node, and for a GPU share the device, where
// [fragment.Space.GPUFragmentation] increases least, computed over the most common request classes
// that make up 95% of the mix m. Classes differ only in "cpu", GPUs and GPU models.
//
// It gives 0 to 99 points: 100 times the sigmoid of the reduction in fragmented GPUs, rounded down.
// The rounding and the stable tie-break are part of the policy, which packs much worse with
// [Options.RandomTies]. [LeastStranded] packs better.
//
// The scorer follows changes to the mix, and reads its 1,024 heaviest shapes.
func FGD(m *fragment.Mix) Scorer { return lookaheadScorer(m, lookahead.FGD) }

func lookaheadScorer(m *fragment.Mix, newTerm func(*mix.Mix) framework.Term) Scorer {
	if m == nil {
		return invalidScorer("mix is nil")
	}
	return newScorer(newTerm((*mix.Mix)(m)))
}

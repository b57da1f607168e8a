package lookahead

import (
	"math/bits"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// A holeCache holds the number of holes on each node for each large shape of its pool. Unlike the
// scores, the counts stay valid when another node joins or leaves.
type holeCache struct {
	counts  []int32    // by node and large shape
	counted bitset.Set // the nodes whose counts are valid
	stride  int        // the maximum number of large shapes in a pool

	shapes, previousShapes []state.Handle // the large shapes of all pools
}

// setLargeShapes resizes the cache for span nodes. It discards the counts if the large shapes of
// pools differ from those of the previous call.
func (h *holeCache) setLargeShapes(pools []nodePool, span int) {
	h.previousShapes, h.shapes, h.stride = h.shapes, h.previousShapes[:0], 0
	for i := range pools {
		h.stride = max(h.stride, len(pools[i].largeShapes))
		for j := range pools[i].largeShapes {
			h.shapes = append(h.shapes, pools[i].largeShapes[j].Handle)
		}
	}
	if !slices.Equal(h.shapes, h.previousShapes) || len(h.counts) != span*h.stride {
		h.counts = containers.Zeroed(h.counts, span*h.stride)
		clear(h.counted)
	}
	h.counted.Grow(span)
}

// countHoles returns the number of copies of each large shape of the node's pool that fit on node.
// The caller must have called readDevices for node.
func (s *leastStranded) countHoles(summary *nodeSummary, node int) []int32 {
	holes := s.holes.counts[node*s.holes.stride:][:len(summary.pool.largeShapes)]
	if s.holes.counted.Has(node) {
		return holes
	}
	s.holes.counted.Add(node)
	s.computeRemaining(node, s.zeroAmounts)
	for i := range holes {
		large := &summary.pool.largeShapes[i]
		switch {
		case !large.hosts.Has(s.classOf(node)):
			holes[i] = 0
		case large.count > 0:
			holes[i] = int32(s.countCopies(large, int64(s.idleCount/large.count)))
		default:
			holes[i] = int32(s.countCopies(large, state.Unlimited))
		}
	}
	return holes
}

// computeRemaining sets remaining to node's available amounts after subtracting taken, for each
// resource of the mix.
func (s *leastStranded) computeRemaining(node int, taken []int64) {
	for _, resource := range s.specs.resources {
		s.remaining[resource] = s.remainingAmount(resource, node, taken)
	}
}

// countCopies returns the number of copies of large, at most limit, that fit in remaining, ignoring
// devices. It divides only for a resource that lowers the count.
func (s *leastStranded) countCopies(large *largeShape, limit int64) int64 {
	for _, a := range large.amounts {
		if high, low := bits.Mul64(uint64(limit), uint64(a.Value)); high != 0 || low > uint64(s.remaining[a.Resource]) {
			limit = s.remaining[a.Resource] / a.Value
		}
	}
	return limit
}

// holeLoss returns the value of the holes that the request destroys if it uses taken idle devices,
// and if it uses one more. It may stop early once the first result exceeds limit.
func (s *leastStranded) holeLoss(summary *nodeSummary, node, taken int, limit float64) (loss, lossWithOneMore float64) {
	holes, largeShapes := s.countHoles(summary, node), summary.pool.largeShapes
	s.computeRemaining(node, s.amounts)
	for i, count := range holes {
		if count == 0 {
			continue
		}
		large, before := &largeShapes[i], int64(count)
		after := s.countCopies(large, before)
		afterOneMore := after
		if large.count > 0 {
			after, afterOneMore = min(after, int64((s.idleCount-taken)/large.count)), min(after, int64((s.idleCount-taken-1)/large.count))
		}
		loss += float64(large.holeValue * float64(before-after))
		lossWithOneMore += float64(large.holeValue * float64(before-afterOneMore))
		if loss > limit {
			break
		}
	}
	return loss, lossWithOneMore
}

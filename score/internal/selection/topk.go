package selection

import (
	"math"
	"math/bits"

	"github.com/snug/snug/internal/containers"
)

// infeasible is the total of a node that the shape does not fit. It is below every other total.
const infeasible = math.MinInt64

// A ScoredNode is a node index with the node's weighted total.
type ScoredNode struct {
	Total  int64
	tieKey uint64 // among equal totals, the lowest key wins
	Node   int
}

func (e ScoredNode) ranksBelow(than ScoredNode) bool {
	return e.Total < than.Total || e.Total == than.Total && e.tieKey > than.tieKey
}

// A tieBreaker orders the nodes that have equal totals, for one decision.
type tieBreaker struct {
	random bool
	salt   uint64
}

func (t tieBreaker) newScoredNode(node int, total int64) ScoredNode {
	e := ScoredNode{total, uint64(node), node}
	if t.random {
		e.tieKey |= uint64(t.randomKey(node)) << 32
	}
	return e
}

// randomKey returns node's pseudo-random key for this decision. The lowest key wins.
func (t tieBreaker) randomKey(node int) uint32 {
	return uint32(containers.MixHash(t.salt, uint64(node)))
}

// filterByKey returns the subset of nodes, which is word w of a bitset, whose random keys are at
// most limit.
func (t tieBreaker) filterByKey(w int, nodes uint64, limit uint32) uint64 {
	const dense = 16 // with this many nodes, hashing all 64 is faster than iterating over the set bits
	if bits.OnesCount64(nodes) >= dense {
		return nodes & containers.HashesAtMost(t.salt, uint64(w), limit)
	}
	var kept uint64
	for ; nodes != 0; nodes &= nodes - 1 {
		if t.randomKey(w*64+bits.TrailingZeros64(nodes)) <= limit {
			kept |= nodes & -nodes
		}
	}
	return kept
}

// A topK keeps the best capacity nodes among those offered to it. Nodes must be offered in
// ascending order of index.
type topK struct {
	tieBreaker
	entries    []ScoredNode // a heap with the worst node at the root, until sortDescending
	capacity   int
	minTotal   int64 // the lowest total that can still enter
	offerCount int
}

func (t *topK) reset(size int) { t.entries, t.capacity, t.minTotal = t.entries[:0], size, infeasible+1 }

// offerNode adds node if it ranks among the best so far. Its total must be at least minTotal.
func (t *topK) offerNode(node int, total int64) {
	e := t.newScoredNode(node, total)
	t.offerCount++
	if len(t.entries) < t.capacity {
		t.entries = append(t.entries, e)
		if len(t.entries) < t.capacity {
			return
		}
		t.heapify()
	} else if t.entries[0].ranksBelow(e) {
		t.entries[0] = e
		siftDown(t.entries, 0)
	}
	t.minTotal = t.entries[0].Total
	if !t.random {
		t.minTotal++ // a later node loses a tie
	}
}

func (t *topK) heapify() {
	for i := len(t.entries)/2 - 1; i >= 0; i-- {
		siftDown(t.entries, i)
	}
}

func siftDown(heap []ScoredNode, i int) {
	for child := 2*i + 1; child < len(heap); i, child = child, 2*child+1 {
		if child+1 < len(heap) && heap[child+1].ranksBelow(heap[child]) {
			child++
		}
		if !heap[child].ranksBelow(heap[i]) {
			return
		}
		heap[i], heap[child] = heap[child], heap[i]
	}
}

// sortDescending returns the entries, best first. The topK must be reset before its next use.
func (t *topK) sortDescending() []ScoredNode {
	t.heapify()
	for last := len(t.entries) - 1; last > 0; last-- {
		t.entries[0], t.entries[last] = t.entries[last], t.entries[0]
		siftDown(t.entries[:last], 0)
	}
	return t.entries
}

// A maxHeap is a priority queue with the best node at the root. It stores nodes with their order
// inverted, so that it can share siftDown with topK.
type maxHeap []ScoredNode

func (e ScoredNode) invertOrder() ScoredNode { return ScoredNode{^e.Total, ^e.tieKey, e.Node} }

func (q maxHeap) peek() ScoredNode { return q[0].invertOrder() }

func (q *maxHeap) push(e ScoredNode) {
	*q = append(*q, e.invertOrder())
	for h, i := *q, len(*q)-1; i > 0 && h[i].ranksBelow(h[(i-1)/2]); i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
}

func (q *maxHeap) pop() ScoredNode {
	h, best := *q, q.peek()
	h[0], *q = h[len(h)-1], h[:len(h)-1]
	siftDown(*q, 0)
	return best
}

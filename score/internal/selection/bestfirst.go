package selection

import (
	"math"
	"math/bits"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/kernel"
)

// A bestFirstSearch yields nodes in rank order and computes as few exact scores as possible.
//
// Vector kernels compute a float32 upper bound on every candidate's total. The node with the
// greatest bound is then scored exactly, in integers, and is next in rank once no other bound
// exceeds that score. For Kubernetes' scorers the bound nearly always equals the score, so the
// first node scored is the winner. A loose bound costs time, but never changes the result.
type bestFirstSearch struct {
	sum        *weightedSum
	candidates *candidateSet
	tieBreaker tieBreaker

	bounds         []float32      // by node; -Inf if the node was extracted or is not a candidate
	offset         int64          // added to every bound: constant terms and the rounding margin
	volatileTotals []int64        // by node: the total of the volatile terms
	blockMaxima    []float32      // by block of 64 nodes: the greatest bound
	blockTree      tournamentTree // over blockMaxima, rounded down

	// Nodes that were extracted from bounds and are not yet scored all have currentBound. Those in
	// batch precede those in tied in tie-break order.
	currentBound int64
	batch        []ScoredNode
	batchIndex   int // the next node of batch
	tied         bitset.Set
	tiedCount    int // the number of nodes in tied
	tieOrder     topK
	extracted    []blockNodes // scratch space for extractFirstNodes

	scored       maxHeap // the nodes whose exact total is below their bound
	minTotal     int64   // lower totals cannot be part of the result
	bestOnly     bool    // the caller needs only the best node
	maxTiedCount int     // the peak of tiedCount in this decision
}

type blockNodes struct {
	block int
	nodes uint64
}

// maxExactFloat32 is the limit up to which float32 represents every integer.
const maxExactFloat32 = 1 << 24

// reset starts a search over candidates. The caller must have scored the relative terms of sum.
func (b *bestFirstSearch) reset(sum *weightedSum, candidates *candidateSet, order tieBreaker, bestOnly bool) {
	b.sum, b.candidates, b.tieBreaker, b.bestOnly = sum, candidates, order, bestOnly
	b.batch, b.batchIndex, b.tiedCount, b.maxTiedCount, b.scored, b.minTotal = b.batch[:0], 0, 0, 0, b.scored[:0], infeasible+1
	b.computeBounds(candidates.mask)

	containers.Resize(&b.blockMaxima, len(candidates.mask))
	kernel.Peaks(b.blockMaxima, b.bounds)
	b.blockTree.reset((len(b.blockMaxima) + fanout - 1) / fanout * fanout)
	leaves := b.blockTree.leaves()
	for block, maximum := range b.blockMaxima {
		leaves[block] = floorBound(maximum)
	}
	b.blockTree.updateAll()
}

func (b *bestFirstSearch) computeBounds(nodes bitset.Set) {
	sum := b.sum
	containers.Resize(&b.bounds, 64*len(nodes))
	clear(b.bounds)
	kernel.AddWhere(b.bounds, nodes, 0, float32(math.Inf(-1)))
	b.offset = 0
	var maxAbs float64 // bounds the absolute value of every partial sum
	for i := range sum.cacheable {
		term := &sum.cacheable[i]
		maxAbs += float64(float64(term.bounder.AddUpperBounds(b.bounds, nodes, float32(term.multiplier))) * float64(term.multiplier))
	}
	for _, term := range sum.varying {
		b.offset += term.points.AddUpperBounds(b.bounds, term.weight*sum.unit)
		maxAbs += float64(100 * term.weight * sum.unit)
	}
	if len(sum.volatile) > 0 {
		containers.Resize(&b.volatileTotals, len(b.bounds))
		var maxAbsVolatile int64
		for node := range nodes.All() {
			total := sumTerms(sum.volatile, node)
			b.volatileTotals[node], maxAbsVolatile = total, max(maxAbsVolatile, total, -total)
			b.bounds[node] += float32(total)
		}
		maxAbs += float64(maxAbsVolatile)
	}
	if maxAbs >= maxExactFloat32 {
		// Each term is rounded at most four times, by half a unit in the last place.
		termCount := len(sum.cacheable) + len(sum.relative) + 1
		b.offset += int64(maxAbs*float64(2*termCount)/(maxExactFloat32/2)) + 1
	}
}

// floorBound rounds bound down. The result is still an upper bound, because totals are integers.
func floorBound(bound float32) int64 {
	if bound < -math.MaxFloat32 {
		return infeasible
	}
	whole := int64(bound)
	if float32(whole) > bound {
		whole--
	}
	return whole
}

// pop returns the next node in rank order, or false if none remains.
func (b *bestFirstSearch) pop() (ScoredNode, bool) {
	for b.batchIndex < len(b.batch) || b.refillBatch() {
		e := b.batch[b.batchIndex]
		if len(b.scored) > 0 && e.ranksBelow(b.scored.peek()) {
			break
		}
		b.batchIndex++
		bound := e.Total
		e.Total = b.scoreNode(e.Node)
		switch {
		case e.Total == bound:
			return e, true
		case e.Total >= b.minTotal:
			b.scored.push(e)
			if b.bestOnly {
				b.minTotal = e.Total
			}
		}
	}
	if len(b.scored) == 0 {
		return ScoredNode{}, false
	}
	return b.scored.pop(), true
}

// scoreNode returns node's exact total, or any value below minTotal if the node is infeasible or
// cannot be part of the result.
func (b *bestFirstSearch) scoreNode(node int) int64 {
	sum, candidates := b.sum, b.candidates
	if !candidates.isFeasible(node) {
		return infeasible
	}
	var total int64
	if sum.hasUncachedTerms {
		total = sum.relativeTotal(node)
	}
	if len(sum.volatile) > 0 {
		total += b.volatileTotals[node]
	}
	if sum.pruner == nil {
		return total + sum.cacheableTotal(node)
	}
	return total + sum.cacheableTotalAtLeast(node, max(b.minTotal, -maxAbsTotal)-total)
}

// refillBatch fills batch with the next nodes to score, and reports whether any remained.
func (b *bestFirstSearch) refillBatch() bool {
	b.batch, b.batchIndex = b.batch[:0], 0
	if b.tiedCount > 0 {
		b.batchTiedNodes()
		return true
	}
	first := b.blockTree.findMax()
	if first.Total == infeasible {
		return false
	}
	b.currentBound = first.Total + b.offset
	if b.tieBreaker.random {
		b.extractTiedNodes(first.Node, first.Total)
		b.batchTiedNodes()
	} else {
		b.extractFirstNodes(first.Node, first.Total)
	}
	return true
}

// minBatchSize is the number of nodes with equal bounds to extract together when the caller may
// need more than the best node. Values from 16 to 64 perform about equally.
const minBatchSize = 32

// extractFirstNodes moves the first few nodes that have the given bound to batch, from up to 64
// blocks starting at block from. It uses separate passes so that the CPU can overlap the work on
// different blocks.
func (b *bestFirstSearch) extractFirstNodes(from int, bound int64) {
	leaves, blocks := b.blockTree.leaves(), uint64(1)
	if !b.bestOnly {
		for i, maximum := range leaves[from:min(from+64, len(leaves))] {
			var bit uint64
			if maximum == bound {
				bit = 1
			}
			blocks |= bit << (i & 63)
		}
	}
	b.extracted = b.extracted[:0]
	for nodes := 0; blocks != 0 && nodes < minBatchSize; blocks &= blocks - 1 {
		block := from + bits.TrailingZeros64(blocks)
		word := b.extractFromBlock(block, bound)
		b.extracted, nodes = append(b.extracted, blockNodes{block, word}), nodes+bits.OnesCount64(word)
	}
	for _, extracted := range b.extracted {
		leaves[extracted.block] = floorBound(b.blockMaxima[extracted.block])
		for word := extracted.nodes; word != 0; word &= word - 1 {
			b.batch = append(b.batch, b.tieBreaker.newScoredNode(extracted.block*64+bits.TrailingZeros64(word), b.currentBound))
		}
	}
	b.blockTree.updateRange(from, b.extracted[len(b.extracted)-1].block)
}

// extractTiedNodes moves every node that has the given bound to tied, because any of them may win a
// random tie-break.
func (b *bestFirstSearch) extractTiedNodes(from int, bound int64) {
	b.tied.Reset(len(b.blockMaxima))
	leaves := b.blockTree.leaves()
	for block := from; block < len(b.blockMaxima); block++ {
		if leaves[block] == bound {
			b.tied[block] = b.extractFromBlock(block, bound)
			b.tiedCount += bits.OnesCount64(b.tied[block])
			leaves[block] = floorBound(b.blockMaxima[block])
		}
	}
	b.blockTree.updateAll()
	b.maxTiedCount = max(b.maxTiedCount, b.tiedCount)
	b.tieOrder.tieBreaker, b.tieOrder.capacity = b.tieBreaker, 1
}

// extractFromBlock removes the nodes of block whose bounds are at least level, and returns them as
// a mask.
func (b *bestFirstSearch) extractFromBlock(block int, level int64) (taken uint64) {
	taken, b.blockMaxima[block] = kernel.Take((*[64]float32)(b.bounds[block*64:]), float32(level))
	return taken
}

// batchTiedNodes moves the nodes of tied that come first in the random order to batch. Each call
// for one bound moves four times as many as the last, so that draining tied takes few passes.
func (b *bestFirstSearch) batchTiedNodes() {
	b.tieOrder.reset(min(4*b.tieOrder.capacity, b.tiedCount))
	worst := uint32(math.MaxUint32)
	for block, word := range b.tied {
		for word = b.tieBreaker.filterByKey(block, word, worst); word != 0; word &= word - 1 {
			b.tieOrder.offerNode(block*64+bits.TrailingZeros64(word), b.currentBound)
		}
		if len(b.tieOrder.entries) == b.tieOrder.capacity {
			worst = uint32(b.tieOrder.entries[0].tieKey >> 32)
		}
	}
	b.batch = append(b.batch, b.tieOrder.sortDescending()...)
	b.tiedCount -= len(b.batch)
	for _, e := range b.batch {
		b.tied.Remove(e.Node)
	}
}

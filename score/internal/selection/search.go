package selection

import (
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// A searchMethod is an algorithm for finding the best nodes. All give the same result.
type searchMethod uint8

const (
	methodPrefilter searchMethod = iota // skip nodes with a vector kernel; finds one node, for one term
	methodBestFirst                     // bound every node, and score in descending order of bound
	methodTree                          // read the shape's cached tournament tree
	methodPruning                       // score every feasible node, but stop early on those that cannot win
	methodFullScan                      // score every feasible node
)

// maxSkippedNodes is the approximate number of nodes that a tree search can skip in the time that
// it takes to bound 5,000.
const maxSkippedNodes = 24

// Rank returns the best k nodes that shape fits and the filter allows, best first. The result is
// valid until the next decision.
func (s *Selector) Rank(shape *state.Shape, k int) []ScoredNode {
	s.decisionCount++
	s.top.salt, s.top.offerCount = containers.MixHash(s.seed, s.decisionCount), 0
	s.results = s.results[:0]
	s.sum.prepareTerms(s.cluster, shape, &s.cache.invalidated)

	var tree *tournamentTree
	var skipped int
	switch s.method, tree = s.chooseMethod(shape, k); s.method {
	case methodPrefilter:
		s.searchWithPrefilter(shape)
	case methodBestFirst:
		skipped = s.searchBestFirst(shape, k)
	case methodTree:
		skipped = s.searchTree(shape, k, tree)
	case methodPruning:
		skipped = s.searchWithPruning(shape, k)
	case methodFullScan:
		skipped = s.searchAllNodes(shape, k, tree)
	}
	s.skippedNodes = max(skipped, s.skippedNodes-s.skippedNodes/8-1)
	return s.results
}

// chooseMethod returns the fastest method for the decision, and the shape's tree if that method
// uses the cache.
func (s *Selector) chooseMethod(shape *state.Shape, k int) (searchMethod, *tournamentTree) {
	sum := &s.sum
	uncached, cost := methodFullScan, fullScanCost
	switch {
	case sum.canBound && sum.hasSlowBounds:
		uncached, cost = methodBestFirst, prunedScanCost
	case sum.canBound && s.prefilter != nil && !sum.hasUncachedTerms && k == 1 && s.Filter.Allow == nil && !s.top.random:
		uncached, cost = methodPrefilter, prefilterCost
	case sum.canBound && (sum.hasUncachedTerms || s.skippedNodes > maxSkippedNodes):
		return methodBestFirst, nil
	case sum.canBound:
		uncached, cost = methodBestFirst, bestFirstCost
	case sum.pruner != nil && s.Filter.Allow == nil:
		uncached, cost = methodPruning, prunedScanCost
	}
	switch tree := s.cache.findTree(s.cluster, shape, sum, cost); {
	case tree == nil:
		return uncached, nil
	case sum.hasUncachedTerms:
		return methodFullScan, tree
	default:
		return methodTree, tree
	}
}

func (s *Selector) searchWithPrefilter(shape *state.Shape) {
	candidates := &s.candidates
	s.resetCandidates(shape)
	s.cluster.FilterByStaticRules(candidates.mask, shape, 0, &candidates.scratch)
	s.cluster.FilterBySlotsAndModel(candidates.mask, shape, 0, &candidates.scratch)
	s.top.reset(1)
	s.prefilter.offerBestNodes(&s.top, candidates)
	s.results = append(s.results, s.top.entries...)
}

func (s *Selector) searchBestFirst(shape *state.Shape, k int) (skipped int) {
	candidates := &s.candidates
	if s.sum.hasUncachedTerms {
		s.findFeasibleNodes(shape)
		s.sum.scoreRelativeTerms(candidates.mask)
	} else {
		s.resetCandidates(shape)
		s.cluster.FilterByStaticRules(candidates.mask, shape, 0, &candidates.scratch)
		s.cluster.FilterByAmounts(candidates.mask, shape, 0, &candidates.scratch)
	}
	s.bestFirst.reset(&s.sum, candidates, s.top.tieBreaker, k == 1 && s.Filter.Allow == nil)
	for len(s.results) < k {
		next, ok := s.bestFirst.pop()
		if !ok {
			break
		}
		if s.isAllowed(shape, next.Node) {
			s.results = append(s.results, next)
		} else {
			skipped++
		}
	}
	return skipped + s.bestFirst.maxTiedCount
}

func (s *Selector) searchTree(shape *state.Shape, k int, tree *tournamentTree) (skipped int) {
	var candidates *candidateSet // nil if the tree alone determines feasibility
	if s.Filter.Nodes != nil || s.Filter.Allow != nil || s.cluster.InterPodIndex().HasActiveRules(shape.ID) {
		s.resetCandidates(shape)
		candidates = &s.candidates
	}
	return s.collectInBatches(shape, k, func(top *topK) { tree.offerBestNodes(top, candidates) })
}

func (s *Selector) searchWithPruning(shape *state.Shape, k int) (skipped int) {
	sum := &s.sum
	s.findFeasibleNodes(shape)
	sum.scoreRelativeTerms(s.candidates.mask)
	return s.collectInBatches(shape, k, func(top *topK) {
		for node := range s.candidates.mask.All() {
			total := sum.relativeTotal(node) + sumTerms(sum.volatile, node)
			total += sum.cacheableTotalAtLeast(node, max(top.minTotal, -maxAbsTotal)-total)
			if total >= top.minTotal {
				top.offerNode(node, total)
			}
		}
	})
}

func (s *Selector) searchAllNodes(shape *state.Shape, k int, tree *tournamentTree) (skipped int) {
	s.computeTotals(shape, tree)
	return s.collectInBatches(shape, k, func(top *topK) {
		for node := range s.candidates.mask.All() {
			if s.totals[node] >= top.minTotal {
				top.offerNode(node, s.totals[node])
			}
		}
	})
}

// collectInBatches fills results with the best k allowed nodes. The function offerBest offers the
// best candidates to its argument. While Filter.Allow rejects nodes, it is called again for the
// remaining candidates, with four times the batch size.
func (s *Selector) collectInBatches(shape *state.Shape, k int, offerBest func(*topK)) (skipped int) {
	for size := min(k, s.cluster.NodeSpan()+1); ; size *= 4 {
		s.top.reset(size)
		offerBest(&s.top)
		batch := s.top.sortDescending()
		if s.Filter.Allow == nil {
			s.results = append(s.results, batch...)
			break
		}
		for _, next := range batch {
			s.candidates.mask.Remove(next.Node)
			if !s.isAllowed(shape, next.Node) {
				skipped++
			} else if s.results = append(s.results, next); len(s.results) == k {
				break
			}
		}
		if len(s.results) == k || len(batch) < size {
			break
		}
	}
	if s.top.random {
		return max(skipped, s.top.offerCount/k)
	}
	return skipped
}

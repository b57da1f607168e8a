// Package selection finds the nodes with the highest total score for a shape.
//
// [Selector.Rank] chooses one of five search methods for each decision. All give the same
// result, including ties, and none allocates once warm. See search.go.
package selection

import (
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/framework"
)

// Options configures a [Selector]. The fields are those of score.Options.
type Options struct {
	RandomTies bool
	Seed       uint64
	CacheBytes int
}

// A Selector ranks the nodes of one cluster by a weighted sum of terms. It implements
// score.Placer, and is not safe for concurrent use.
type Selector struct {
	Filter fit.Filter // restricts the nodes of subsequent decisions

	cluster   *state.Cluster
	sum       weightedSum
	prefilter *prefilterScan // nil if the sum does not support it
	cache     scoreCache

	seed, decisionCount uint64

	// skippedNodes is a decaying maximum of the nodes that recent decisions skipped, because
	// Filter.Allow rejected them or they lost a random tie-break.
	skippedNodes int

	// State of the current decision:
	method     searchMethod
	candidates candidateSet
	totals     []int64
	top        topK
	bestFirst  bestFirstSearch
	results    []ScoredNode
}

// Init prepares a zero Selector for cluster c. It returns an error if the weights of terms could
// overflow a total.
func (s *Selector) Init(c *state.Cluster, terms []framework.Term, o Options) error {
	sum, err := newWeightedSum(terms)
	if err != nil {
		return err
	}
	s.cluster, s.sum, s.seed = c, sum, o.Seed
	s.prefilter = newPrefilterScan(&s.sum)
	s.cache.maxBytes, s.top.random = o.CacheBytes, o.RandomTies
	return nil
}

// Invalidate discards the cached scores of node.
func (s *Selector) Invalidate(node int) { s.cache.invalidated.Add(node) }

// InvalidateAll discards all cached scores.
func (s *Selector) InvalidateAll() { s.cache.invalidated.Invalidate() }

// SetLifetime passes l to every term that is a [framework.LifetimeScorer].
func (s *Selector) SetLifetime(l fit.Lifetime) {
	for _, terms := range [...][]nodeTerm{s.sum.cacheable, s.sum.volatile} {
		for i := range terms {
			if scorer, ok := terms[i].NodeScorer.(framework.LifetimeScorer); ok {
				scorer.SetLifetime(l)
			}
		}
	}
}

// ScoreAll returns every node that shape fits and the filter allows, in order of index. The
// result is valid until the next decision.
func (s *Selector) ScoreAll(shape *state.Shape) []ScoredNode {
	s.sum.prepareTerms(s.cluster, shape, &s.cache.invalidated)
	s.computeTotals(shape, s.cache.findTree(s.cluster, shape, &s.sum, fullScanCost))
	s.results = slices.Grow(s.results[:0], s.cluster.NodeCount())
	for node := range s.candidates.mask.All() {
		if s.isAllowed(shape, node) {
			s.results = append(s.results, ScoredNode{Node: node, Total: s.totals[node]})
		}
	}
	return s.results
}

// ScoreNode returns node's score from 0 to 100, and whether shape fits node and the filter
// allows it.
func (s *Selector) ScoreNode(shape *state.Shape, node int) (int64, bool) {
	c := s.cluster
	if s.Filter.Nodes != nil && !s.Filter.Nodes.Has(fit.NodeID(c.NodeHandle(node))) || c.Check(shape, node, 0) != 0 || !s.isAllowed(shape, node) {
		return 0, false
	}
	s.sum.prepareTerms(c, shape, &s.cache.invalidated)
	var relative int64
	if len(s.sum.varying) > 0 {
		s.findFeasibleNodes(shape)
		s.sum.scoreRelativeTerms(s.candidates.mask)
		relative = s.sum.relativeTotal(node)
	}
	return s.sum.normalizedScore(node, relative), true
}

// Pick returns node with the devices that shape would get there. It must follow a decision for
// shape.
func (s *Selector) Pick(shape *state.Shape, node int) fit.Pick {
	return fit.Pick{Node: fit.NodeID(s.cluster.NodeHandle(node)), GPUs: s.sum.chooseDevices(s.cluster, shape, node)}
}

// Points converts a total of the last decision to points.
func (s *Selector) Points(total int64) float64 {
	return float64(total+s.sum.constantTotal) / float64(s.sum.unit)
}

func (s *Selector) isAllowed(shape *state.Shape, node int) bool {
	return s.Filter.Allow == nil || s.Filter.Allow(fit.Shape(shape.Handle), fit.NodeID(s.cluster.NodeHandle(node)))
}

// resetCandidates applies the filters that are never cached: Filter.Nodes and, lazily, the
// inter-pod rules.
func (s *Selector) resetCandidates(shape *state.Shape) {
	s.candidates.reset(s.cluster, shape, (*state.NodeSet)(s.Filter.Nodes))
}

// findFeasibleNodes sets the candidates to exactly the nodes of Filter.Nodes that shape fits.
func (s *Selector) findFeasibleNodes(shape *state.Shape) {
	candidates := &s.candidates
	s.resetCandidates(shape)
	candidates.applyInterPodFilter()
	s.cluster.FilterByStaticRules(candidates.mask, shape, 0, &candidates.scratch)
	s.cluster.FilterByCapacity(candidates.mask, shape, 0, &candidates.scratch)
}

// computeTotals finds the feasible nodes and sets their totals. If tree is not nil, it supplies
// the cacheable terms.
func (s *Selector) computeTotals(shape *state.Shape, tree *tournamentTree) {
	s.findFeasibleNodes(shape)
	containers.Resize(&s.totals, s.cluster.NodeSpan())
	if tree != nil {
		copy(s.totals, tree.leaves())
	} else {
		for node := range s.candidates.mask.All() {
			s.totals[node] = s.sum.cacheableTotal(node)
		}
	}
	if len(s.sum.volatile) > 0 {
		for node := range s.candidates.mask.All() {
			s.totals[node] += sumTerms(s.sum.volatile, node)
		}
	}
	s.sum.scoreRelativeTerms(s.candidates.mask)
	s.sum.addRelativeTotals(s.totals)
}

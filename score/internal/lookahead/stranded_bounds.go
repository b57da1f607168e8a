package lookahead

import (
	"math"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/cuttingstock"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// A nodeSummary caches the parts of a node's score that do not depend on the request. It is
// computed on first use after each change to the node.
type nodeSummary struct {
	pool           *nodePool
	remainderCosts *cuttingstock.Table
	loss           float64 // before the placement; on a node with devices, only the strandedLoss
	occupancyCost  float64 // the cost of any placement, from churnModel

	// Only for a node with devices:
	strandedWeight, rarityCost float64   // loss weights at the current turnover
	free                       int64     // thousandths of a device
	freeShares                 [8]uint16 // of each partly used device and one idle device, in descending order
	isUniform                  bool      // freeShares is complete, and any request may use any device
	idleCount                  int32
	cardSize                   int64 // the result of summarizeCards
}

// invalidateChangedNodes discards the summaries and hole counts of the nodes in the change log after
// position since.
func (s *leastStranded) invalidateChangedNodes(since uint64) {
	log := s.cluster.ChangeLog()
	if !log.Covers(since) {
		clear(s.holes.counted) // beginDecision has reported a change, so there are no summaries
		return
	}
	for ; since < log.Position(); since++ {
		if node := log.At(since); node < s.cluster.NodeSpan() {
			s.summarized.Remove(node)
			s.holes.counted.Remove(node)
		}
	}
}

func (s *leastStranded) invalidateAllSummaries() {
	containers.Resize(&s.summaries, s.cluster.NodeSpan())
	if slices.ContainsFunc(s.specs.kinds, func(k deviceKind) bool { return k.uniformMemory > 0 }) {
		containers.Resize(&s.cards, s.cluster.NodeSpan())
	}
	s.summarized.Reset(bitset.Words(s.cluster.NodeSpan()))
}

func (s *leastStranded) findSummary(node int) *nodeSummary {
	if !s.summarized.Has(node) {
		s.computeSummary(node)
	}
	return &s.summaries[node]
}

func (s *leastStranded) computeSummary(node int) {
	s.summarized.Add(node)
	pool, summary := s.findPool(s.cluster.GPUResource(node)), &s.summaries[node]
	*summary = nodeSummary{pool: pool, remainderCosts: &pool.remainderCosts[s.specs.memoryIndex(node)].costs, occupancyCost: s.churn.occupancyCost(s.cluster, pool, node, s.classOf(node))}
	if pool.resource == state.None {
		summary.loss = s.nonDeviceLoss(pool, node, s.zeroAmounts)
		return
	}
	summary.strandedWeight, summary.rarityCost = strandedGPUWeight, s.classes[s.classIndex[node]].rarityCost
	if turnover := s.churn.turnoverFraction(); len(pool.largeShapes) > 0 {
		summary.strandedWeight *= 1 - float64(strandedDiscount*turnover)
		summary.rarityCost *= 1 + float64(rarityIncrease*turnover)
	}
	s.readDevices(node)
	summary.free, summary.loss = s.freeTotal, strandedLoss(float64(s.freeTotal), s.usableWork(pool, node, s.zeroAmounts))
	summary.idleCount, summary.cardSize = int32(s.idleCount), s.summarizeCards(node)
	summary.isUniform = s.hasUniformDevices(node) && !s.cluster.HasUnindexedDevices(node) && len(s.partial) < len(summary.freeShares)
	if summary.isUniform {
		freeShares := summary.freeShares[:0]
		for _, d := range s.partial {
			freeShares = append(freeShares, uint16(d.free))
		}
		if s.idleCount > 0 {
			freeShares = append(freeShares, gpu.Whole)
		}
		slices.Sort(freeShares)
		slices.Reverse(freeShares)
	}
}

// CanBound excludes MIG instances and shares of several devices, which have no cheap bound.
func (s *leastStranded) CanBound() bool {
	r := &s.shape.GPU
	return s.shape.SkipRules&rule.GPUs == 0 && r.Parts <= 1 && r.Profile == "" && len(r.Profiles) == 0
}

// AddUpperBounds bounds each node by its score without the loss of holes, which is the expensive
// part.
func (s *leastStranded) AddUpperBounds(bounds []float32, nodes bitset.Set, multiplier float32) float32 {
	var maxAbs int64
	for node := range nodes.All() {
		points := s.upperBound(node)
		bounds[node] += float32(float32(points) * multiplier)
		maxAbs = max(maxAbs, points, -points)
	}
	return float32(maxAbs)
}

func (s *leastStranded) upperBound(node int) int64 {
	summary, r := s.findSummary(node), &s.shape.GPU
	pool := summary.pool
	switch {
	case pool.resource == state.None:
		return toPoints(s.nonDeviceSaving(summary, node))
	case s.shape.GPUResource == state.None || s.shape.GPUResource == pool.resource && r.Count > 0:
		return toPoints(summary.deviceSaving(s.usableWork(pool, node, s.amounts), int64(min(r.Count, int(summary.idleCount)))*gpu.Whole))
	case s.shape.GPUResource != pool.resource:
		return s.Score(node)
	case summary.cardSize > 0:
		return toPoints(s.boundCardSaving(summary, node))
	case !summary.isUniform || s.shape.HasVariableAmount:
		return s.Score(node)
	}
	best := math.Inf(-1)
	for _, free := range summary.freeShares {
		if int(free) < r.Share {
			break
		}
		best = max(best, summary.remainderCosts[free]-summary.remainderCosts[int(free)-r.Share])
	}
	return toPoints(summary.deviceSaving(s.usableWork(pool, node, s.amounts), int64(r.Share)) + best)
}

package lookahead

import (
	"math"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/mix"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/framework"
)

// LeastStranded returns the term for score.LeastStranded.
func LeastStranded(pool *mix.Mix) framework.Term {
	term := framework.NodeTerm(func() framework.NodeScorer { return &leastStranded{mix: pool} })
	term.SlowBounds = true
	return term
}

// Losses are in thousandths of a GPU, or of an average request. The weights were tuned on Alibaba's
// trace and on generated mixes, with and without departures.
const (
	strandedGPUWeight = 0.5 // per unit of GPU that the node's other resources cannot support

	// A shape's rarity is the pool's capacity that it cannot use, divided by the capacity that it
	// can.
	rarityCostWeight = 0.15 // per unit of work, times the rarity of the shapes that the node can host
	maxRarity        = 1.5

	// The value per unit of a hole, times the large shape's fraction of the work.
	gpuHoleValue       = 0.08
	nonDeviceHoleValue = 0.5
	rareHoleValue      = 0.05 // added to either, times the square of the shape's rarity

	// A shape is large if it takes several GPUs or, without GPUs, over 1.1 average requests.
	largeShapeThreshold = 1100
	maxLargeShapes      = 64 // per pool; each adds to the cost of every score

	// On a node without GPUs, the tail is the last part of the bottleneck resource. It is treated
	// like a shared device, with a cost for each remainder.
	tailRequests = 4 // the size of the tail, in average requests
	tailWeight   = 1.5

	// Rounding to points makes nearly equal nodes tie, so that the first of them fills up.
	lossPerPoint = 10
	maxAbsPoints = 1 << 20
)

type leastStranded struct {
	lookaheadState
	demandModel
	churn churnModel

	summaries  []nodeSummary // by node
	summarized bitset.Set
	holes      holeCache

	cards         []cardSummaries // by node; valid if nodeSummary.cardSize is set
	memoryRequest memoryRequest

	// By resource:
	available   [][]int64
	amounts     []int64 // of the current request
	zeroAmounts []int64
	remaining   []int64 // on the current node
}

func (s *leastStranded) Prepare(c *state.Cluster, shape *state.Shape) uint64 {
	since := s.logCursor
	rebuilt := s.beginDecision(c, shape)
	if rebuilt {
		s.rebuildModel(c, &s.specs, s.expected)
	}
	if s.churn.applyChanges(c, &s.demandModel, since, rebuilt) || rebuilt {
		s.version++
		s.invalidateAllSummaries()
		s.holes.setLargeShapes(s.pools, c.NodeSpan())
	}
	s.invalidateChangedNodes(since)

	s.memoryRequest.cardSize = 0
	containers.Resize(&s.available, c.ResourceSpan())
	containers.Resize(&s.amounts, c.ResourceSpan())
	containers.Resize(&s.remaining, c.ResourceSpan())
	containers.Extend(&s.zeroAmounts, c.ResourceSpan(), 0)
	for resource := range s.available {
		s.available[resource], s.amounts[resource] = c.Column(resource).Available, 0
	}
	for _, a := range shape.Amounts {
		s.amounts[a.Resource] = a.Value
	}
	return s.version
}

// remainingAmount returns node's available amount of resource after subtracting taken[resource], or
// 0 if that is negative.
func (s *leastStranded) remainingAmount(resource, node int, taken []int64) int64 {
	return max(max(s.available[resource][node], 0)-taken[resource], 0)
}

// strandedLoss returns the loss for a free amount of which the other resources can support only
// usable. It is quadratic, because later placements can correct a small excess.
func strandedLoss(free, usable float64) float64 {
	if free <= usable {
		return 0
	}
	excess := free - usable
	return excess * excess / free
}

// usableWork returns the work that node's available resources can support after subtracting taken.
func (s *leastStranded) usableWork(pool *nodePool, node int, taken []int64) float64 {
	usable := math.MaxFloat64
	for _, demand := range pool.demands {
		if work := float64(s.remainingAmount(demand.resource, node, taken)) * demand.workPerUnit; work < usable {
			usable = work
		}
	}
	return usable
}

// nonDeviceLoss returns the loss of a node without GPUs after subtracting taken, excluding the loss
// of holes.
func (s *leastStranded) nonDeviceLoss(pool *nodePool, node int, taken []int64) float64 {
	if len(pool.demands) == 0 {
		return 0
	}
	usable := s.usableWork(pool, node, taken)
	var loss, weightedFree float64
	for _, demand := range pool.demands {
		free := float64(float64(s.remainingAmount(demand.resource, node, taken)) * demand.workPerUnit)
		loss += float64(demand.scarcityWeight * strandedLoss(free, usable))
		weightedFree += float64(demand.scarcityWeight * free)
	}
	// The square root is concave, so free capacity spread over many nodes has a higher total loss
	// than the same amount on one.
	loss += math.Sqrt(weightedFree * gpu.Whole)
	loss += float64(tailWeight * tailRequests * pool.remainderCosts[0].costs[pool.toRemainder(s.remainingAmount(pool.bottleneck.resource, node, taken))])
	return loss - float64(s.classes[s.classIndex[node]].rarityCost*weightedFree)
}

// nonDeviceSaving returns the reduction in loss from placing the request on a node without GPUs,
// excluding the loss of holes.
func (s *leastStranded) nonDeviceSaving(summary *nodeSummary, node int) float64 {
	return summary.loss - s.nonDeviceLoss(summary.pool, node, s.amounts) - summary.occupancyCost
}

// deviceSaving is like nonDeviceSaving for a node with GPUs, of which the request uses taken
// thousandths. The parameter usableWork is the work that the node's other resources support after
// the placement. It also excludes remainder costs.
func (summary *nodeSummary) deviceSaving(usableWork float64, taken int64) float64 {
	after := strandedLoss(float64(summary.free-taken), usableWork)
	return float64(summary.strandedWeight*(summary.loss-after)) - float64(summary.rarityCost*float64(taken)) - summary.occupancyCost
}

// scoreNode returns node's points and, for a share, the devices that the points assume. If the
// points are below minScore, it may return any value below minScore.
func (s *leastStranded) scoreNode(node int, minScore int64) (points int64, devices gpu.Set) {
	summary := s.findSummary(node)
	pool := summary.pool
	// The floor is one point below minScore, to allow for rounding.
	floor := math.Inf(-1)
	if minScore > -maxAbsPoints {
		floor = float64((float64(minScore) - 1) * lossPerPoint)
	}
	s.findOptions(node)
	if pool.resource == state.None {
		saving := s.nonDeviceSaving(summary, node)
		loss, _ := s.holeLoss(summary, node, 0, saving-floor)
		return toPoints(saving - loss), 0
	}
	if s.taken == variableAmount {
		return s.scoreVariableOptions(summary, node)
	}
	saving := summary.deviceSaving(s.usableWork(pool, node, s.amounts), s.taken)
	if len(s.options) == 0 {
		loss, _ := s.holeLoss(summary, node, int(s.taken/gpu.Whole), saving-floor)
		return toPoints(saving - loss), 0
	}
	onUsed, onIdle := s.holeLoss(summary, node, 0, math.Inf(1))
	best := math.Inf(-1)
	for _, option := range s.options {
		loss := onUsed
		if option.idle {
			loss = onIdle
		}
		if value := summary.remainderCosts[option.free] - summary.remainderCosts[option.remaining] - loss; value > best {
			best, devices = value, 1<<option.id
		}
	}
	return toPoints(saving + best), devices
}

// scoreVariableOptions is like scoreNode for a request that takes shares of several devices, or a
// different amount on each device.
func (s *leastStranded) scoreVariableOptions(summary *nodeSummary, node int) (points int64, devices gpu.Set) {
	var holes [2]struct { // memoizes the hole loss for the two idle counts that one greedy step can try
		idle int
		loss float64
	}
	holes[0].idle, holes[1].idle = -1, -1
	usableWork := s.usableWork(summary.pool, node, s.amounts)
	chosen, saving := s.selectOptions(func(option deviceOption) float64 {
		return summary.remainderCosts[option.free] - summary.remainderCosts[option.remaining]
	}, func(c deviceSelection) float64 {
		h := &holes[c.idleCount%2]
		if h.idle != c.idleCount {
			h.idle = c.idleCount
			h.loss, _ = s.holeLoss(summary, node, c.idleCount, math.Inf(1))
		}
		return summary.deviceSaving(usableWork, c.taken) + c.value - h.loss
	})
	return toPoints(saving), chosen.devices
}

func toPoints(saving float64) int64 {
	return int64(math.Round(min(max(saving/lossPerPoint, -maxAbsPoints), maxAbsPoints)))
}

func (s *leastStranded) Score(node int) int64 { return s.ScoreAtLeast(node, math.MinInt64) }

func (s *leastStranded) ScoreAtLeast(node int, minScore int64) int64 {
	points, _ := s.scoreNode(node, minScore)
	return points
}

func (s *leastStranded) ChooseDevices(node int) gpu.Grant {
	_, devices := s.scoreNode(node, math.MinInt64)
	return s.buildGrant(node, devices)
}

// NormalizeScore uses a sigmoid, which preserves the differences between small scores that decide
// most placements.
func (*leastStranded) NormalizeScore(points int64) int64 {
	return int64(math.Round(50 + 50*float64(points)/(50+math.Abs(float64(points)))))
}

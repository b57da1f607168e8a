package selection

import (
	"fmt"
	"math"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/framework"
)

// A weightedSum holds one selector's instances of the terms of a scorer. Its totals are integers.
// One point is unit: 1, or FixedPointOne if any term is fixed-point.
type weightedSum struct {
	unit          int64
	totalWeight   int64
	cacheable     []nodeTerm
	volatile      []nodeTerm
	relative      []relativeTerm
	chooser       framework.DeviceChooser
	pruner        framework.Pruner // the last cacheable term, if that is a Pruner
	hasSlowBounds bool             // some term has SlowBounds set

	// State of the current decision:
	version          uint64
	varying          []*relativeTerm // the relative terms that differ between nodes
	constantTotal    int64           // the total of the other relative terms
	hasUncachedTerms bool            // some term is volatile or varying
	canBound         bool            // every cacheable term can compute upper bounds
}

// maxAbsTotal is the limit on the absolute value of a total.
const maxAbsTotal = math.MaxInt64 / 2

type nodeTerm struct {
	framework.NodeScorer
	weight, multiplier int64 // multiplier converts the term's score to weighted units
	fixedPoint         bool
	bounder            framework.UpperBounder // nil if the scorer does not implement it
	logger             framework.ChangeLogger // likewise
	logCursor          uint64                 // the next position to read in logger's log
}

type relativeTerm struct {
	framework.RelativeScorer
	weight int64
	points framework.Partition
}

func newWeightedSum(terms []framework.Term) (weightedSum, error) {
	ws := weightedSum{unit: 1}
	for _, term := range terms {
		if term.FixedPoint {
			ws.unit = framework.FixedPointOne
		}
	}
	var maxAbs int64
	for _, term := range terms {
		multiplier := term.Weight
		if !term.FixedPoint {
			multiplier, _ = checked.MulDiv(multiplier, ws.unit, 1)
		}
		extent, _ := checked.MulDiv(multiplier, term.MaxAbsScore, 1)
		maxAbs = checked.Sum(maxAbs, extent)
		if maxAbs > maxAbsTotal {
			return weightedSum{}, fmt.Errorf("%w scorer: weight is %d, expected a value that keeps the total below 2^62", fit.ErrInvalid, term.Weight)
		}
		ws.totalWeight += term.Weight
		if term.NewRelativeScorer != nil {
			ws.relative = append(ws.relative, relativeTerm{RelativeScorer: term.NewRelativeScorer(), weight: term.Weight})
			continue
		}
		instance := nodeTerm{NodeScorer: term.NewNodeScorer(), weight: term.Weight, multiplier: multiplier, fixedPoint: term.FixedPoint}
		instance.bounder, _ = instance.NodeScorer.(framework.UpperBounder)
		instance.logger, _ = instance.NodeScorer.(framework.ChangeLogger)
		ws.hasSlowBounds = ws.hasSlowBounds || term.SlowBounds
		if chooser, ok := instance.NodeScorer.(framework.DeviceChooser); ok && ws.chooser == nil {
			ws.chooser = chooser
		}
		if term.Volatile {
			ws.volatile = append(ws.volatile, instance)
		} else {
			ws.cacheable = append(ws.cacheable, instance)
		}
	}
	// A Pruner goes last, so that the other terms determine the minimum score that it must reach.
	for i, last := 0, len(ws.cacheable)-1; i <= last && ws.pruner == nil; i++ {
		if term, ok := ws.cacheable[i].NodeScorer.(framework.Pruner); ok {
			ws.pruner, ws.cacheable[i], ws.cacheable[last] = term, ws.cacheable[last], ws.cacheable[i]
		}
	}
	return ws, nil
}

// prepareTerms starts a decision for shape s. It appends the nodes that the terms' own change logs
// report to changed.
func (ws *weightedSum) prepareTerms(c *state.Cluster, s *state.Shape, changed *state.ChangeLog) {
	ws.version, ws.varying, ws.constantTotal, ws.canBound = 0, ws.varying[:0], 0, true
	for i := range ws.cacheable {
		term := &ws.cacheable[i]
		ws.version = containers.MixHash(ws.version, term.Prepare(c, s))
		ws.canBound = ws.canBound && term.bounder != nil && term.bounder.CanBound()
		if term.logger != nil {
			changed.AppendFrom(term.logger.ChangeLog(), term.logCursor)
			term.logCursor = term.logger.ChangeLog().Position()
		}
	}
	for i := range ws.volatile {
		ws.volatile[i].Prepare(c, s)
	}
	for i := range ws.relative {
		term := &ws.relative[i]
		if points, isConstant := term.Prepare(c, s); isConstant {
			ws.constantTotal += points * term.weight * ws.unit
		} else {
			ws.varying = append(ws.varying, term)
		}
	}
	ws.hasUncachedTerms = len(ws.volatile)+len(ws.varying) > 0
}

// cacheableTotal returns node's total over the cacheable terms.
func (ws *weightedSum) cacheableTotal(node int) int64 { return sumTerms(ws.cacheable, node) }

// cacheableTotalAtLeast is like cacheableTotal, but may return any value below minTotal if the
// total is below minTotal. The sum must have a pruner.
func (ws *weightedSum) cacheableTotalAtLeast(node int, minTotal int64) int64 {
	last := len(ws.cacheable) - 1
	others, multiplier := sumTerms(ws.cacheable[:last], node), ws.cacheable[last].multiplier
	if minTotal <= -maxAbsTotal {
		return others + multiplier*ws.pruner.ScoreAtLeast(node, math.MinInt64)
	}
	minScore := (minTotal - others) / multiplier
	if minScore*multiplier < minTotal-others {
		minScore++
	}
	points := ws.pruner.ScoreAtLeast(node, minScore)
	if points < minScore {
		return minTotal - 1
	}
	return others + multiplier*points
}

func sumTerms(terms []nodeTerm, node int) int64 {
	var total int64
	for i := range terms {
		total += terms[i].Score(node) * terms[i].multiplier
	}
	return total
}

// scoreRelativeTerms scores the varying terms over nodes, the feasible set.
func (ws *weightedSum) scoreRelativeTerms(nodes bitset.Set) {
	for _, term := range ws.varying {
		term.points.Reset(nodes)
		term.ScoreNodes(&term.points)
	}
}

// relativeTotal returns node's total from the last call of scoreRelativeTerms.
func (ws *weightedSum) relativeTotal(node int) int64 {
	var total int64
	for _, term := range ws.varying {
		total += int64(term.points.Value(node)) * term.weight
	}
	return total * ws.unit
}

// addRelativeTotals adds each node's relativeTotal to its entry in totals.
func (ws *weightedSum) addRelativeTotals(totals []int64) {
	for _, term := range ws.varying {
		term.points.AddToTotals(totals, term.weight*ws.unit)
	}
}

// normalizedScore returns the weighted mean of node's scores, each mapped to 0 to 100. The
// parameter relative is the node's relativeTotal.
func (ws *weightedSum) normalizedScore(node int, relative int64) int64 {
	points := (ws.constantTotal + relative) / ws.unit
	for _, terms := range [][]nodeTerm{ws.cacheable, ws.volatile} {
		for _, term := range terms {
			score := term.Score(node)
			if normalizer, ok := term.NodeScorer.(framework.Normalizer); ok {
				score = normalizer.NormalizeScore(score)
			} else if term.fixedPoint {
				score /= framework.FixedPointOne
			}
			points += min(max(score, 0), 100) * term.weight
		}
	}
	return points / max(ws.totalWeight, 1)
}

func (ws *weightedSum) chooseDevices(c *state.Cluster, s *state.Shape, node int) gpu.Grant {
	if !s.NeedsGrant {
		return gpu.Grant{}
	}
	// A scorer's own choice of devices may lie outside the NUMA nodes.
	if ws.chooser != nil && s.GPUResource != state.None && (!s.HasNUMA || c.NUMA().Spec(node) == nil) {
		if g := ws.chooser.ChooseDevices(node); g != (gpu.Grant{}) {
			return g
		}
	}
	return c.ChooseDevices(s, node)
}

package plugins

import (
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/kernel"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/framework"
)

// LeastAllocated returns the term for score.LeastAllocated.
func LeastAllocated(resources []ResourceWeight) framework.Term {
	return resourceAllocation{strategy: strategyLeastAllocated}.newTerm(resources)
}

// MostAllocated returns the term for score.MostAllocated.
func MostAllocated(resources []ResourceWeight) framework.Term {
	return resourceAllocation{strategy: strategyMostAllocated}.newTerm(resources)
}

// RequestedToCapacityRatio returns the term for score.RequestedToCapacityRatio. The array
// points holds the score of each utilization percentage.
func RequestedToCapacityRatio(resources []ResourceWeight, points *[101]int64, countZeros bool) framework.Term {
	a := resourceAllocation{strategy: strategyRatio, points: points, countZeros: countZeros}
	a.curve = a.buildKernelCurve()
	return a.newTerm(resources)
}

func (a resourceAllocation) newTerm(resources []ResourceWeight) framework.Term {
	a.resources = resources
	return framework.Term{NewNodeScorer: func() framework.NodeScorer { return new(a) }, Weight: 1, MaxAbsScore: 100}
}

type allocationStrategy uint8

const (
	strategyLeastAllocated allocationStrategy = iota
	strategyMostAllocated
	strategyRatio
)

// resourceAllocation implements the scoring strategies of Kubernetes' NodeResourcesFit plugin.
type resourceAllocation struct {
	strategy   allocationStrategy
	points     *[101]int64 // for strategyRatio: the score of each utilization percentage
	curve      *kernel.Curve
	countZeros bool
	resourceTerms

	prefilterWeight float32 // the sum of the weights in the last ConfigurePrefilter
}

func (a *resourceAllocation) Prepare(c *state.Cluster, s *state.Shape) uint64 {
	a.resolveTerms(c, s, true)
	return 0
}

func (a *resourceAllocation) Score(node int) int64 {
	var sum, weights int64
	for i := range a.terms {
		t := &a.terms[i]
		capacity := t.capacity[node]
		if capacity == 0 {
			continue
		}
		used := min(checked.Sum(t.used[node], a.amountOn(t, node)), capacity)
		if a.strategy == strategyLeastAllocated {
			used = capacity - used
		}
		points := checked.Scale(used, capacity, 100)
		if a.strategy == strategyRatio {
			points = a.points[points]
			if points == 0 && !a.countZeros {
				continue
			}
		}
		sum += points * t.weight
		weights += t.weight
	}
	switch {
	case weights == 0:
		return 0
	case a.strategy == strategyRatio:
		return (2*sum + weights) / (2 * weights)
	}
	return sum / weights
}

// maxKernelWeight limits the sum of weights, so that the kernels' sums, which are multiples of
// 1/16, are exact in a float32, and a fractional mean cannot round to an integer.
const maxKernelWeight = 10_000

func (a *resourceAllocation) CanBound() bool {
	return !a.hasVariableAmount && len(a.resources)*100 <= maxKernelWeight
}

func (a *resourceAllocation) AddUpperBounds(bounds []float32, nodes bitset.Set, multiplier float32) float32 {
	m := kernel.Mean{Terms: a.buildKernelTerms(), Curve: a.curve, Offset: kernel.Tolerance, Sign: 1, Gain: multiplier}
	switch a.strategy {
	case strategyLeastAllocated:
		// The free percentage rounded down is 100 minus the used percentage rounded up.
		m.Offset, m.Shift, m.Sign = 1-kernel.Tolerance, 100, -1
	case strategyRatio:
		m.Shift = 0.5
	}
	if len(m.Terms) > 0 {
		m.AddTo(bounds, nodes)
	}
	return 100
}

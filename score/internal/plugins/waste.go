package plugins

import (
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/kernel"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/framework"
)

// LeastWaste returns the term for score.LeastWaste.
func LeastWaste() framework.Term {
	return framework.Term{NewNodeScorer: func() framework.NodeScorer { return new(leastWaste) }, Weight: 1, FixedPoint: true, MaxAbsScore: 100 * framework.FixedPointOne}
}

type leastWaste struct{ resourceTerms }

func (w *leastWaste) Prepare(c *state.Cluster, s *state.Shape) uint64 {
	w.cluster, w.shape, w.terms, w.hasVariableAmount = c, s, w.terms[:0], s.HasVariableAmount
	for id := range c.ResourceSpan() {
		if col := c.Column(id); id != state.Pods && col.NodeCount() > 0 {
			w.terms = append(w.terms, resourceTerm{column: col, capacity: col.Capacity, used: col.Used, usedPercent: col.Used32(),
				amount: s.Amount(id).Value, isVariable: s.HasVariableAmount && id == s.GPUResource})
		}
	}
	return 0
}

func (w *leastWaste) Score(node int) int64 {
	const one = 1 << 32
	var sum int64
	for i := range w.terms {
		t := &w.terms[i]
		if left := t.capacity[node] - checked.Sum(t.used[node], w.amountOn(t, node)); left > 0 {
			sum += checked.Scale(left, t.capacity[node], one)
		}
	}
	return 100 * framework.FixedPointOne * one / (one + sum)
}

func (w *leastWaste) CanBound() bool { return !w.hasVariableAmount && len(w.terms) > 0 }

// AddUpperBounds computes in percentages, and subtracts each term's rounding tolerance from their
// sum.
func (w *leastWaste) AddUpperBounds(bounds []float32, nodes bitset.Set, multiplier float32) float32 {
	slack := float32(2 * kernel.Tolerance * float32(len(w.terms)+1))
	v := kernel.Waste{Terms: w.buildKernelTerms(), Base: 100 - slack, Gain: multiplier * (100 * 100 * framework.FixedPointOne)}
	v.AddTo(bounds, nodes)
	return 101 * framework.FixedPointOne
}

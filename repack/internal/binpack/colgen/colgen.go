// Package colgen packs classes of equal items by column generation, the method of Gilmore and
// Gomory for the cutting-stock problem.
//
// A pattern is the contents of one bin. A linear program (simplex.go) selects a fractional number
// of bins for each pattern so as to cover every item at minimum cost. It starts with a few
// patterns. Its dual gives each class a price, a knapsack problem (knapsack.go) finds patterns
// whose value at those prices exceeds the cost of their bin, and these are added until none remain.
// The optimum is then a lower bound, almost always within one bin of the integer optimum. Diving
// (dive.go) rounds the fractional solution to a packing.
//
// For example, five items of size 4 in bins of size 10 use the pattern {4, 4} 2.5 times, so they
// need 3 bins, although their volume is that of 2.
//
// Tuning constants were chosen empirically on the benchmark ClassicPack.
package colgen

import (
	"math"
	"slices"

	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/workbudget"
)

// MaxClasses is the maximum number of classes in a problem. The time is cubic in that number.
const MaxClasses = 512

const (
	// unplacedPenalty is the cost of an uncovered item, as a multiple of the maximum type cost.
	unplacedPenalty = 16

	// smoothing is the weight of the stability center in the prices given to the knapsack. Without
	// it the duals oscillate (Wentges, 1997).
	smoothing = 0.7

	activePerRow = 6 // active patterns for each row, above which the worst are retired

	// integralityTolerance is the fraction of a bin that counts as zero.
	integralityTolerance = 1e-3
)

// A Problem is a set of classes and the bin types that can be opened.
type Problem struct {
	Dims int

	Counts []int32 // for each class
	Groups []int32 // for each class; a bin holds only one class of a positive group
	Sizes  []int64 // Dims for each class

	Types      []Type
	Capacities []int64 // Dims for each type
	Limits     []int32 // for each type and class, the maximum items in one bin; that many must fit

	// Prices holds an initial dual price for each class, as a fraction of the maximum type cost.
	Prices []float64
}

// A Type is a kind of bin.
type Type struct {
	Cost int64
	Max  int32 // the maximum number of bins; negative for no limit
}

func (p *Problem) classSize(c int32) []int64  { return p.Sizes[int(c)*p.Dims:][:p.Dims] }
func (p *Problem) typeCapacity(t int) []int64 { return p.Capacities[t*p.Dims:][:p.Dims] }

// A Search holds the state of a run. The zero value is ready for [Search.Start].
type Search struct {
	p        *Problem
	budget   *workbudget.Budget
	rand     *workbudget.Random
	lp       simplex
	knapsack knapsack

	costUnit float64 // the cost that the linear program scales to 1
	costGCD  int64   // divides every type's cost

	// The linear program has a row for each class, then one for each type with a limit.
	rowOf     []int32 // for each type, or -1
	remaining []int32 // for each row, the unpacked items or the available bins
	rhs       []float64

	prices, stabilityCenter []float64 // for each class: the current prices, and those that gave the best bound
	isRoot                  bool      // Relax is running
	scratch                 []Part
	diveState
}

// Start sets up the linear program for p. At least one type must have a positive cost.
func (s *Search) Start(p *Problem, budget *workbudget.Budget, rand *workbudget.Random) {
	s.p, s.budget, s.rand, s.knapsack.p, s.knapsack.budget = p, budget, rand, p, budget
	s.costUnit, s.costGCD, s.rowOf, s.remaining = 0, 0, s.rowOf[:0], append(s.remaining[:0], p.Counts...)
	for _, t := range p.Types {
		s.costUnit, s.costGCD, s.rowOf = max(s.costUnit, float64(t.Cost)), vec.GCD(s.costGCD, t.Cost), append(s.rowOf, -1)
		if t.Max >= 0 {
			s.rowOf[len(s.rowOf)-1] = int32(len(s.remaining))
			s.remaining = append(s.remaining, t.Max)
		}
	}
	lp := &s.lp
	lp.reset(len(s.remaining), budget)
	for r := range int32(lp.rows) {
		lp.addColumn(-1, 0, Part{r, 1}) // slack: an uncovered item, or an unused bin
	}
	for c := range p.Counts {
		lp.setCost(c, unplacedPenalty)
		lp.addColumn(-1, 0, Part{int32(c), -1}) // surplus: an unused slot
	}
	s.updateRHS()
	s.stabilityCenter, s.prices = append(s.stabilityCenter[:0], p.Prices...), vec.Zeroed(s.prices, len(p.Counts))
}

// updateRHS sets the right-hand side to s.remaining. Each row gets a small random perturbation,
// without which most pivots would be degenerate.
func (s *Search) updateRHS() {
	s.rhs = s.rhs[:0]
	for r, n := range s.remaining {
		extra := float64((1 + s.rand.Float64()) * 1e-6)
		if r < len(s.p.Counts) {
			extra = -extra // so that the perturbation never raises the cost
		}
		s.rhs = append(s.rhs, max(0, float64(n)+extra))
	}
	s.lp.setRHS(s.rhs)
}

func (s *Search) typeCost(t int) float64 { return float64(s.p.Types[t].Cost) / s.costUnit }

// limitDual returns the amount that the limit on type t adds to the cost of one bin.
func (s *Search) limitDual(t int) float64 {
	if s.rowOf[t] < 0 {
		return 0
	}
	return max(0, -s.lp.duals[s.rowOf[t]])
}

// roundUp converts the objective value x to a cost, rounded up to a multiple of s.costGCD.
func (s *Search) roundUp(x float64) int64 {
	return s.costGCD * int64(math.Ceil(float64(x*s.costUnit/float64(s.costGCD)*(1-1e-9))-1e-7))
}

// Relax solves the linear program and returns a lower bound on the cost of any packing. It stops
// early if the bound reaches cost or budget.Used reaches deadline. ready reports whether
// [Search.Dive] may be called.
func (s *Search) Relax(cost, deadline int64) (bound int64, ready bool) {
	s.deadline, s.isRoot = deadline, true
	bound, ready = s.generateColumns(cost)
	s.isRoot, s.knapsack.isExhaustive = false, false
	s.saveRoot()
	return bound, ready
}

// generateColumns adds patterns until the linear program is optimal for the remaining items, and
// returns a lower bound on their cost. solved is false if the budget ends or the bound reaches
// cutoff.
func (s *Search) generateColumns(cutoff int64) (bound int64, solved bool) {
	lp, best := &s.lp, 0.0
	for centerWeight := smoothing; s.budget.Used < s.deadline && !s.budget.IsExhausted(); {
		// New patterns gain more than the last pivots over the old ones would.
		optimal := lp.solvePrimal(8 + lp.rows/8)
		if len(lp.active) > activePerRow*lp.rows {
			s.retireWorst()
		}
		for c := range s.prices {
			s.prices[c] = float64(centerWeight*s.stabilityCenter[c]) + float64((1-centerWeight)*max(0, lp.duals[c]))
		}
		before := len(lp.pool)
		if lowerBound := s.priceColumns(); lowerBound > best {
			best = lowerBound
			copy(s.stabilityCenter, s.prices)
		}
		switch {
		case s.roundUp(best) >= cutoff:
			return s.roundUp(best), false
		case lp.objectiveValue() <= best+integralityTolerance:
			return s.roundUp(best), true
		case len(lp.pool) > before || !optimal:
			centerWeight = smoothing
		case centerWeight == 0 && s.isRoot && s.knapsack.isTruncated && !s.knapsack.isExhaustive:
			s.knapsack.isExhaustive = true
		case centerWeight == 0:
			return s.roundUp(best), true
		default:
			centerWeight = 0 // the smoothed prices found no pattern, but the exact duals may
		}
	}
	return s.roundUp(best), false
}

// priceColumns adds the patterns with negative reduced cost among those that the knapsack finds at
// s.prices. It returns Farley's lower bound: prices that are scaled down until no pattern's value
// exceeds its cost are dual feasible.
func (s *Search) priceColumns() float64 {
	k, lp, remaining := &s.knapsack, &s.lp, s.remaining[:len(s.prices)]
	scale, limitCredit := math.Inf(1), 0.0
	k.isTruncated = false
	for t, row := range s.rowOf {
		if row >= 0 && s.remaining[row] == 0 || s.budget.IsExhausted() {
			continue
		}
		cost := s.typeCost(t) + s.limitDual(t)
		if maximum := k.findPatterns(t, s.prices, remaining, cost); maximum > 0 {
			scale = min(scale, cost/maximum)
		}
		if row >= 0 {
			limitCredit += float64(s.limitDual(t) * float64(s.remaining[row]))
		}
		for n := range k.ends[1:] {
			if pattern := k.found[k.ends[n]:k.ends[n+1]]; dotColumn(lp.duals, pattern) > cost+2*tolerance {
				s.addPattern(t, pattern)
			}
		}
	}
	if math.IsInf(scale, 1) || s.budget.IsExhausted() {
		return 0
	}
	total := 0.0
	for c, n := range remaining {
		total += float64(s.prices[c] * float64(n))
	}
	return float64(scale*total) - limitCredit
}

func (s *Search) addPattern(t int, pattern []Part) {
	s.scratch = append(s.scratch[:0], pattern...)
	if s.rowOf[t] >= 0 {
		s.scratch = append(s.scratch, Part{s.rowOf[t], 1})
	}
	s.lp.addColumn(int32(t), s.typeCost(t), s.scratch...)
}

// retireWorst deactivates the patterns whose reduced cost is above the median of a sample.
func (s *Search) retireWorst() {
	lp := &s.lp
	var sample [15]float64
	for k := range sample {
		sample[k] = lp.reducedCost(lp.active[len(lp.active)-1-s.rand.IntN(len(lp.active)-2*lp.rows)])
	}
	slices.Sort(sample[:])
	lp.retireColumns(max(sample[len(sample)/2], 10*tolerance))
}

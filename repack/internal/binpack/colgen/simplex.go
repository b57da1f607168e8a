package colgen

import (
	"math"
	"slices"

	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/workbudget"
)

// Coefficients are small integers and costs are near 1, so absolute tolerances suffice.
const (
	tolerance       = 1e-7  // a value or reduced cost below this magnitude counts as zero
	minPivot        = 1e-6  // a smaller pivot would magnify rounding errors
	roundingEpsilon = 1e-11 // an entry of the inverse below this magnitude is a rounding error

	// maxPivots is the number of pivots per row after which a solve is assumed to cycle.
	maxPivots = 20
)

// A Part is a number of items of one class. In the linear program it is one
// coefficient of a column, and Class is its row.
type Part struct{ Class, Count int32 }

type column struct {
	start, end int32 // in simplex.entries
	typ        int32 // the pattern's bin type; negative for a slack or surplus column
	cost       float64
}

// A basis is a basic solution of a linear program, with an explicit inverse.
type basis struct {
	columns []int32   // for each row
	inverse []float64 // in row-major order
	values  []float64 // of the basic columns
	duals   []float64 // for each row
}

func (b *basis) copyFrom(o *basis) {
	b.columns, b.inverse = append(b.columns[:0], o.columns...), append(b.inverse[:0], o.inverse...)
	b.values, b.duals = append(b.values[:0], o.values...), append(b.duals[:0], o.duals...)
}

// A simplex minimizes cost·x subject to Ax = rhs and x >= 0, by the revised simplex method.
// Between solves, columns may be added and the right-hand side and costs changed. Correctness does
// not depend on its accuracy: a rounding error can only weaken a packing or a bound.
type simplex struct {
	basis
	budget *workbudget.Budget

	rows    int
	pool    []column
	entries []Part
	active  []int32 // the columns that may enter the basis

	direction []float64 // the inverse times the entering column
	nonzero   []int32
}

// reset starts a linear program without columns. The first columns added must be the unit vectors,
// in order; they form the initial basis.
func (lp *simplex) reset(rows int, budget *workbudget.Budget) {
	lp.rows, lp.budget = rows, budget
	lp.pool, lp.entries, lp.active = lp.pool[:0], lp.entries[:0], lp.active[:0]
	lp.columns, lp.inverse = vec.Zeroed(lp.columns, rows), vec.Zeroed(lp.inverse, rows*rows)
	lp.values, lp.duals, lp.direction = vec.Zeroed(lp.values, rows), vec.Zeroed(lp.duals, rows), vec.Zeroed(lp.direction, rows)
	for r := range rows {
		lp.columns[r], lp.inverse[r*rows+r] = int32(r), 1
	}
}

func (lp *simplex) addColumn(typ int32, cost float64, entries ...Part) {
	start := len(lp.entries)
	lp.entries = append(lp.entries, entries...)
	lp.active = append(lp.active, int32(len(lp.pool)))
	lp.pool = append(lp.pool, column{int32(start), int32(len(lp.entries)), typ, cost})
}

func (lp *simplex) columnEntries(j int32) []Part { return lp.entries[lp.pool[j].start:lp.pool[j].end] }
func (lp *simplex) inverseRow(r int) []float64   { return lp.inverse[r*lp.rows:][:lp.rows] }

// dotColumn returns the dot product of the row vector weights and a sparse column.
func dotColumn(weights []float64, column []Part) (sum float64) {
	for _, e := range column {
		sum += float64(weights[e.Class] * float64(e.Count))
	}
	return sum
}

func (lp *simplex) reducedCost(j int32) float64 {
	return lp.pool[j].cost - dotColumn(lp.duals, lp.columnEntries(j))
}

func (lp *simplex) objectiveValue() (sum float64) {
	for r, j := range lp.columns {
		sum += float64(lp.values[r] * lp.pool[j].cost)
	}
	return sum
}

// setRHS sets the right-hand side. Values may then be negative until [simplex.solveDual] has run.
func (lp *simplex) setRHS(rhs []float64) {
	for r := range lp.values {
		sum := 0.0
		for k, x := range lp.inverseRow(r)[:len(rhs)] {
			sum += float64(x * rhs[k])
		}
		lp.values[r] = sum
	}
	lp.budget.Consume(lp.rows * lp.rows)
}

// setCost changes the cost of the column that is basic in row r.
func (lp *simplex) setCost(r int, cost float64) {
	c := &lp.pool[lp.columns[r]]
	for k, x := range lp.inverseRow(r) {
		lp.duals[k] += float64((cost - c.cost) * x)
	}
	c.cost = cost
	lp.budget.Consume(lp.rows)
}

// solvePrimal runs at most pivots primal simplex pivots from a feasible basis. It reports whether
// it reached the optimum over the active columns.
func (lp *simplex) solvePrimal(pivots int) bool {
	for range pivots {
		enter, minimum, work := int32(-1), -tolerance, 0
		for _, j := range lp.active {
			if cost := lp.reducedCost(j); cost < minimum {
				enter, minimum = j, cost
			}
			work += 3 + int(lp.pool[j].end-lp.pool[j].start)
		}
		lp.budget.Consume(work)
		if enter < 0 {
			return true
		}
		lp.computeDirection(enter)
		leave := lp.ratioTest()
		if leave < 0 || lp.budget.IsExhausted() {
			break
		}
		lp.values[leave] = max(lp.values[leave], 0)
		lp.pivotColumn(leave, enter)
	}
	return false
}

// ratioTest returns the row whose value reaches zero first along lp.direction, or -1. Among near
// ties it selects the largest pivot (Harris's rule).
func (lp *simplex) ratioTest() int {
	step := math.Inf(1)
	for r, d := range lp.direction {
		if d > minPivot {
			step = min(step, (max(lp.values[r], 0)+tolerance/100)/d)
		}
	}
	leave, largest := -1, minPivot
	for r, d := range lp.direction {
		if d > largest && lp.values[r]/d <= step {
			leave, largest = r, d
		}
	}
	return leave
}

// solveDual runs the dual simplex method from an optimal basis whose right-hand side has changed.
// It reports whether it restored feasibility.
func (lp *simplex) solveDual() bool {
	for range maxPivots * lp.rows {
		leave, minimum := -1, -tolerance
		for r, x := range lp.values {
			if x < minimum {
				leave, minimum = r, x
			}
		}
		if leave < 0 {
			return true
		}
		row, enter, step, work := lp.inverseRow(leave), int32(-1), math.Inf(1), 0
		for _, j := range lp.active {
			work += 6 + int(lp.pool[j].end-lp.pool[j].start)
			// The tolerance favors large pivots among columns that tie.
			if pivot := -dotColumn(row, lp.columnEntries(j)); pivot > minPivot {
				if ratio := (max(lp.reducedCost(j), 0) + tolerance/100) / pivot; ratio < step {
					enter, step = j, ratio
				}
			}
		}
		lp.budget.Consume(work)
		if enter < 0 || lp.budget.IsExhausted() {
			break
		}
		lp.computeDirection(enter)
		lp.pivotColumn(leave, enter)
	}
	return false
}

// computeDirection sets lp.direction for the entering column j.
func (lp *simplex) computeDirection(j int32) {
	column := lp.columnEntries(j)
	for r := range lp.direction {
		lp.direction[r] = dotColumn(lp.inverseRow(r), column)
	}
	lp.budget.Consume(lp.rows * (6 + len(column)))
}

// pivotColumn makes column j basic in row leave. computeDirection(j) must have been called.
func (lp *simplex) pivotColumn(leave int, j int32) {
	pivot, scale, cost := lp.inverseRow(leave), 1/lp.direction[leave], lp.reducedCost(j)
	lp.nonzero = lp.nonzero[:0]
	for k, x := range pivot {
		if math.Abs(x) < roundingEpsilon {
			pivot[k] = 0
			continue
		}
		pivot[k] = x * scale
		lp.duals[k] += float64(cost * pivot[k])
		lp.nonzero = append(lp.nonzero, int32(k))
	}
	dense := 2*len(lp.nonzero) > lp.rows
	step, changed := float64(lp.values[leave]*scale), 0
	for r, d := range lp.direction {
		if r == leave || math.Abs(d) < roundingEpsilon {
			continue
		}
		changed++
		lp.values[r] -= float64(d * step)
		row := lp.inverseRow(r)
		if dense {
			subtractScaled(row, d, pivot)
			continue
		}
		for _, k := range lp.nonzero {
			row[k] -= float64(d * pivot[k])
		}
	}
	lp.columns[leave], lp.values[leave] = j, step
	lp.budget.Consume(4*lp.rows + changed*min(len(lp.nonzero), lp.rows/2))
}

// subtractScaled subtracts factor times src from dst.
func subtractScaled(dst []float64, factor float64, src []float64) {
	for ; len(dst) >= 4 && len(src) >= 4; dst, src = dst[4:], src[4:] {
		dst[0] -= float64(factor * src[0])
		dst[1] -= float64(factor * src[1])
		dst[2] -= float64(factor * src[2])
		dst[3] -= float64(factor * src[3])
	}
	for k, x := range src {
		dst[k] -= float64(factor * x)
	}
}

// retireColumns deactivates the patterns whose reduced cost exceeds limit.
func (lp *simplex) retireColumns(limit float64) {
	lp.budget.Consume(10 * len(lp.active))
	lp.active = slices.DeleteFunc(lp.active, func(j int32) bool { return lp.pool[j].typ >= 0 && lp.reducedCost(j) > limit })
}

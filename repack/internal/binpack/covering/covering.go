// Package covering solves small integer covering programs: minimize cost·y subject to Ay >= b, for
// non-negative integers y and non-negative costs. The packing solver uses it to select how many bins
// of each type to open so that their capacities add up to the demand.
//
// It solves the linear relaxation by the dual simplex method on a dense tableau, which suits up to
// about a hundred rows, and rounds by diving.
package covering

import (
	"math"

	"github.com/snug/snug/repack/internal/workbudget"
)

const (
	// tolerance is the magnitude below which a tableau entry counts as zero. Each row is scaled to a
	// maximum coefficient of 1.
	tolerance = 1e-9

	maxPivots = 200 // for one linear program; reached only if it cycles
	maxSolves = 64  // linear programs in one dive
)

// A Program is an integer covering program, and the buffers to solve it. A row with negative
// coefficients and a negative right-hand side expresses an upper limit.
type Program struct {
	Costs []float64 // by column

	rows     []float64 // len(Costs) coefficients and then the right-hand side, for each row
	residual []float64 // by row: the right-hand side minus the fixed columns

	// The tableau is a dictionary: each row expresses a basic variable in the non-basic ones, with
	// its value last. The last row is the objective. Slack variables have the index -1.
	tableau         []float64
	basic, nonBasic []int32
}

// Reset removes all rows. p.Costs must be set first.
func (p *Program) Reset() { p.rows = p.rows[:0] }

// AddRow appends a row with right-hand side rhs, and returns its zeroed coefficients for the caller
// to fill before the next call.
func (p *Program) AddRow(rhs float64) []float64 {
	start := len(p.rows)
	for range p.Costs {
		p.rows = append(p.rows, 0)
	}
	p.rows = append(p.rows, rhs)
	return p.rows[start : len(p.rows)-1]
}

// Dive overwrites counts, which has an element for each column, with a feasible solution. It
// repeatedly solves the relaxation and fixes the integer part of its solution or, if that is zero,
// one unit of a random column in it. It returns false if it finds no solution.
func (p *Program) Dive(counts []int32, budget *workbudget.Budget, rand *workbudget.Random) bool {
	n := len(p.Costs)
	clear(counts)
	p.residual = p.residual[:0]
	for end := n; end < len(p.rows); end += n + 1 {
		p.residual = append(p.residual, p.rows[end])
	}
	fixColumn := func(j int32, count float64) {
		counts[j] += int32(count)
		for r := range p.residual {
			p.residual[r] -= float64(count * p.rows[r*(n+1)+int(j)])
		}
	}
	for range maxSolves {
		if !p.buildTableau(budget) {
			return true
		}
		if !p.solveRelaxation(budget) {
			return false
		}
		selected, maxWeight, isFixed := int32(-1), 0.0, false
		for r, j := range p.basic {
			value := p.tableau[r*(n+1)+n]
			if j < 0 || value <= tolerance {
				continue
			}
			if count := math.Floor(value + 1e-6 - float64(rand.Float64()/2)); count > 0 {
				fixColumn(j, min(count, math.MaxInt32/maxSolves))
				isFixed = true
			}
			if weight := value * (p.Costs[j] + tolerance) * (0.2 + rand.Float64()); weight > maxWeight {
				selected, maxWeight = j, weight
			}
		}
		if selected < 0 {
			return true
		}
		if !isFixed {
			fixColumn(selected, 1)
		}
	}
	return false
}

// buildTableau starts a relaxation of the residual program from the slack basis, and reports whether
// any row is unsatisfied. It caps each coefficient at its row's residual, which is valid for
// integer solutions and makes the relaxation prefer small columns for a small residual.
func (p *Program) buildTableau(budget *workbudget.Budget) (isViolated bool) {
	n := len(p.Costs)
	p.tableau, p.basic, p.nonBasic = p.tableau[:0], p.basic[:0], p.nonBasic[:0]
	for r, residual := range p.residual {
		row := p.rows[r*(n+1):][:n+1]
		if residual <= 0 && row[n] > 0 {
			continue
		}
		isViolated = isViolated || residual > 0
		start, scale := len(p.tableau), tolerance
		for _, a := range row[:n] {
			if a > residual && a > 0 {
				a = residual
			}
			p.tableau = append(p.tableau, a)
			if math.Abs(a) > scale {
				scale = math.Abs(a)
			}
		}
		p.tableau, p.basic = append(p.tableau, -residual), append(p.basic, -1)
		scale = 1 / scale
		for k := start; k < len(p.tableau); k++ {
			p.tableau[k] *= scale
		}
	}
	objective := len(p.tableau)
	p.tableau = append(append(p.tableau, p.Costs...), 0)
	for j := range int32(n) {
		p.nonBasic = append(p.nonBasic, j)
	}
	// A column that alone exceeds the remainder of an upper limit is excluded from every other row.
	for r, residual := range p.residual {
		row := p.rows[r*(n+1):][:n+1]
		for j := 0; j < n && row[n] <= 0; j++ {
			for k := j; row[j] < residual && k < objective; k += n + 1 {
				p.tableau[k] = min(p.tableau[k], 0)
			}
		}
	}
	budget.Consume(3 * len(p.tableau))
	return isViolated
}

// solveRelaxation runs the dual simplex method, and reports whether the relaxation is feasible.
func (p *Program) solveRelaxation(budget *workbudget.Budget) bool {
	n := len(p.Costs)
	tableauRow := func(r int) []float64 { return p.tableau[r*(n+1):][:n+1] }
	objective := tableauRow(len(p.basic))
	for range maxPivots {
		leaving, minValue := -1, -tolerance
		for r := range p.basic {
			if value := tableauRow(r)[n]; value < minValue {
				leaving, minValue = r, value
			}
		}
		if leaving < 0 {
			return true
		}
		pivotRow, entering, minRatio := tableauRow(leaving), -1, math.Inf(1)
		for j, a := range pivotRow[:n] {
			if a > 1e-7 && objective[j] < minRatio*a {
				entering, minRatio = j, objective[j]/a
			}
		}
		if entering < 0 {
			return false
		}
		scale := -1 / pivotRow[entering]
		pivotRow[entering] = -1
		for j := range pivotRow {
			pivotRow[j] *= scale
		}
		for r := range len(p.basic) + 1 {
			row := tableauRow(r)
			if factor := row[entering]; r != leaving && factor != 0 {
				row[entering] = 0
				for j, a := range pivotRow {
					row[j] += float64(factor * a)
				}
				budget.Consume(n)
			}
		}
		p.basic[leaving], p.nonBasic[entering] = p.nonBasic[entering], p.basic[leaving]
		budget.Consume(3*n + 4*len(p.basic))
	}
	return false
}

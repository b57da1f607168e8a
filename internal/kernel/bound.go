package kernel

import "math"

// The kernels in this file add to a column of upper bounds on the nodes' scores, and then find its
// maximum entries. Those that take a mask skip each block whose mask word is zero, and process
// every node of the other blocks. None of them produces NaN, even for a node that lacks a resource.
//
// The generic Go versions wrap each product in a conversion, which prevents a fused multiply-add.

// A Mean is a weighted mean of the terms' whole percentages, or of a curve over them.
type Mean struct {
	// A term is left out, weight and all, where its x is NaN or its y is negative.
	// Weights are positive.
	Terms []Term

	// A term's y is floor(min(x+Offset, 100)), or with a Curve its entry for x.
	Curve  *Curve
	Offset float32

	// The result is Gain * floor(Shift + Sign*mean), with a mean of 0 for no terms.
	Shift, Sign, Gain float32
}

// AddTo adds the result for each node to bounds. There is at least one term.
func (m *Mean) AddTo(bounds []float32, mask []uint64) {
	if len(mask) > 0 {
		checkTerms(m.Terms, bounds, mask)
		addMean(m, bounds, mask)
	}
}

func addMeanGo(m *Mean, bounds []float32, mask []uint64) {
	for w, word := range mask {
		if word == 0 {
			continue
		}
		for i := w * 64; i < w*64+64; i++ {
			var sum, weights float32
			for j := range m.Terms {
				t := &m.Terms[j]
				x := t.percentAt(i)
				y := float32(clampPercent(x + m.Offset))
				if m.Curve != nil {
					y = m.Curve.scoreAt(x)
				}
				if x == x && y >= 0 {
					sum, weights = sum+float32(t.Weight*y), weights+t.Weight
				}
			}
			bounds[i] += float32(m.Gain * trunc(m.Shift+float32(m.Sign*(sum/max(weights, 1)))))
		}
	}
}

// A Balance is a function of how evenly a node's resources are used. The evenness is
// floor(min(Top-d, 100)), where d is the standard deviation of the terms' percentages,
// each at most 100. It is 100 where a percentage is NaN.
type Balance struct {
	Terms []Term  // their weights are not used
	Share float32 // 1/len(Terms)
	Top   float32

	// The result for node i is Gain * floor(Scale * (evenness+Base[i])).
	Base        []float32
	Scale, Gain float32
}

// AddTo adds the result for each node to bounds. There is at least one term.
func (b *Balance) AddTo(bounds []float32, mask []uint64) {
	if len(mask) > 0 {
		checkTerms(b.Terms, bounds, mask)
		_ = b.Base[64*len(mask)-1]
		addBalance(b, bounds, mask)
	}
}

// addBalanceGo measures deviations from the first percentage. That value is one of the samples, so
// the subtraction that gives the variance loses little precision.
func addBalanceGo(b *Balance, bounds []float32, mask []uint64) {
	for w, word := range mask {
		if word == 0 {
			continue
		}
		for i := w * 64; i < w*64+64; i++ {
			first := min(b.Terms[0].percentAt(i), 100)
			sum, squares := first-first, float32(0) // NaN if the first is
			for j := 1; j < len(b.Terms); j++ {
				d := min(b.Terms[j].percentAt(i), 100) - first
				sum, squares = sum+d, squares+float32(d*d)
			}
			mean := float32(sum * b.Share)
			variance := float32(squares*b.Share) - float32(mean*mean)
			evenness := float32(clampPercent(b.Top - float32(math.Sqrt(float64(variance)))))
			bounds[i] += float32(b.Gain * trunc(float32(b.Scale*(evenness+b.Base[i]))))
		}
	}
}

// A Waste is Gain/(Base+free), where free sums 100-x over the terms whose x is below 100.
type Waste struct {
	Terms      []Term // their weights are not used
	Base, Gain float32
}

// AddTo adds the result for each node to bounds. There is at least one term.
func (v *Waste) AddTo(bounds []float32, mask []uint64) {
	if len(mask) > 0 {
		checkTerms(v.Terms, bounds, mask)
		addWaste(v, bounds, mask)
	}
}

func addWasteGo(v *Waste, bounds []float32, mask []uint64) {
	for w, word := range mask {
		if word == 0 {
			continue
		}
		for i := w * 64; i < w*64+64; i++ {
			sum := v.Base
			for j := range v.Terms {
				if x := v.Terms[j].percentAt(i); x < 100 {
					sum += 100 - x
				}
			}
			bounds[i] += v.Gain / sum
		}
	}
}

func checkTerms(terms []Term, bounds []float32, mask []uint64) {
	last := 64*len(mask) - 1
	_, _ = terms[0], bounds[last]
	for i := range terms {
		_, _ = terms[i].Load[last], terms[i].Unit[last]
	}
}

func trunc(x float32) float32 { return float32(math.Trunc(float64(x))) }

// AddWhere adds on to values[i] where bit i of mask is on, and off elsewhere.
func AddWhere(values []float32, mask []uint64, on, off float32) {
	if len(mask) > 0 {
		addWhere(values[:64*len(mask):len(values)], mask, on, off)
	}
}

func addWhereGo(values []float32, mask []uint64, on, off float32) {
	choice := [2]float32{off, on}
	for i := range values {
		values[i] += choice[mask[i/64]>>(i%64)&1]
	}
}

// Peaks sets peaks[w] to the greatest value in block w. No value is NaN.
func Peaks(peaks, values []float32) {
	if len(peaks) > 0 {
		findPeaks(peaks, values[:64*len(peaks):len(values)])
	}
}

func findPeaksGo(peaks, values []float32) {
	for w := range peaks {
		peak := values[w*64]
		for _, v := range values[w*64:][:64] {
			if v > peak {
				peak = v
			}
		}
		peaks[w] = peak
	}
}

// Take sets to -Inf the values of a block that are at least level. It returns their
// bits, and the greatest value that is left. No value is NaN.
func Take(block *[64]float32, level float32) (taken uint64, peak float32) { return take(block, level) }

func takeGo(block *[64]float32, level float32) (taken uint64, peak float32) {
	none := float32(math.Inf(-1))
	peak = none
	for i, v := range block {
		if v >= level {
			block[i], taken = none, taken|1<<i
		} else if v > peak {
			peak = v
		}
	}
	return taken, peak
}

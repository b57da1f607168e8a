package kernel

import "math"

// Tolerance exceeds the float32 error of a percentage up to 101: five roundings of
// 2^-24 each come to about 2^-15. It holds for any int64 amounts, since the
// error is relative.
const Tolerance = 1.0 / (1 << 14)

// A Prefilter finds the nodes that may fit and may reach a given score. It works in float32 with
// SIMD instructions, and its caller chooses the thresholds so that rounding can only cause false
// positives. Exact integer code then checks the few nodes that pass, so no result depends on
// floating point.
type Prefilter struct {
	Limits []Limit
	Terms  []Term
	// Least is the sum of terms that a node must reach. A sum of NaN passes.
	Least float32

	// Without a Curve, a term is Weight * floor(min(x+Offset, 100)).
	Offset float32

	// With one, it is Weight * (y-Base), or 0 if y is negative, where y is the
	// Curve's entry for x.
	Base  float32
	Curve *Curve
}

// A Limit passes node i if Available[i] >= Need. Rounding to float32 is monotonic, so it passes
// every node that has the exact amount.
type Limit struct {
	Available []float32
	Need      float32
}

// A Term gives node i the percentage x = Load[i] + Unit[i]*Amount, which is NaN
// or not negative.
type Term struct {
	Load, Unit     []float32
	Amount, Weight float32
}

func (t *Term) percentAt(node int) float32 { return t.Load[node] + float32(t.Unit[node]*t.Amount) }

// A Curve has the score of whole percentage u at index 2u. Index 2u-1 serves an
// x so near u that it may be on either side.
type Curve [201]float32

func (c *Curve) scoreAt(x float32) float32 {
	return c[clampPercent(x-Tolerance)+clampPercent(x+Tolerance)]
}

// Next returns the first word of mask, from the given one on, in which some
// node passes, and the bits of those nodes. It returns no bits at the end.
func (s *Prefilter) Next(mask []uint64, from int) (word int, hits uint64) {
	if from < 0 || from >= len(mask) {
		return len(mask), 0
	}
	last := 64*len(mask) - 1
	for i := range s.Limits {
		_ = s.Limits[i].Available[last]
	}
	for i := range s.Terms {
		_, _ = s.Terms[i].Load[last], s.Terms[i].Unit[last]
	}
	return prefilter(s, mask, from)
}

// Keep clears the bits of mask whose nodes do not pass.
func (s *Prefilter) Keep(mask []uint64) {
	for from := 0; from < len(mask); from++ {
		word, hits := s.Next(mask, from)
		clear(mask[from:word])
		from = word
		if hits != 0 {
			mask[word] = hits
		}
	}
}

func prefilterGo(s *Prefilter, mask []uint64, from int) (int, uint64) {
	for w := from; w < len(mask); w++ {
		if mask[w] == 0 {
			continue
		}
		var sums [64]float32
		for j := range s.Terms {
			s.addTerm(&sums, &s.Terms[j], w*64)
		}
		var hits uint64
		least := s.Least
		for i := range sums {
			if !(sums[i] < least) && s.passesLimits(w*64+i) {
				hits |= 1 << i
			}
		}
		hits &= mask[w]
		if hits != 0 {
			return w, hits
		}
	}
	return len(mask), 0
}

// addTerm adds a term to the sums of the block that starts at a node. It wraps each
// product in a conversion, which forbids fusing it with a sum.
func (s *Prefilter) addTerm(sums *[64]float32, t *Term, node int) {
	load, unit := (*[64]float32)(t.Load[node:]), (*[64]float32)(t.Unit[node:])
	amount, weight, offset := t.Amount, t.Weight, s.Offset
	if s.Curve == nil {
		for i := range sums {
			x := load[i] + float32(unit[i]*amount) + offset
			if x > 100 {
				x = 100
			}
			sums[i] += float32(weight * float32(math.Trunc(float64(x))))
		}
		return
	}
	for i := range sums {
		if x := load[i] + float32(unit[i]*amount); x != x {
			sums[i] = x
		} else if y := s.Curve.scoreAt(x); y >= 0 {
			sums[i] += float32(weight * (y - s.Base))
		}
	}
}

func (s *Prefilter) passesLimits(node int) bool {
	for j := range s.Limits {
		if l := &s.Limits[j]; l.Available[node] < l.Need {
			return false
		}
	}
	return true
}

// clampPercent returns the whole part of x, or 100 if x is more or is NaN.
func clampPercent(x float32) int32 {
	if x < 100 {
		return int32(x)
	}
	return 100
}

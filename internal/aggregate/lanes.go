package aggregate

import (
	"iter"
	"math/bits"
)

// Lanes holds an amount for each node of a block.
type Lanes = [64]int64

// Block returns one block of a column.
func Block(column []int64, word int) *Lanes { return (*Lanes)(column[word*64:]) }

// EachLane yields the indexes of the set bits of mask in ascending order.
func EachLane(mask uint64) iter.Seq[int] {
	return func(yield func(int) bool) {
		for ; mask != 0 && yield(bits.TrailingZeros64(mask)&63); mask &= mask - 1 {
		}
	}
}

// CountLanes returns the number of lanes in a mask.
func CountLanes(mask uint64) Sum { return Sum{lo: int64(bits.OnesCount64(mask))} }

// Each operation below has a generic Go implementation, which defines it, and AVX-512 and AVX2
// implementations that give the same bits. The purego build tag, or another CPU, selects the generic one.

// SumLanes returns the sum of the lanes of a mask that are above zero.
func SumLanes(v *Lanes, mask uint64) (s Sum) {
	switch {
	case mask == 0:
	case useAVX512:
		s.hi, s.lo = sumLanesAVX512(v, mask)
	case useAVX2:
		s.hi, s.lo = sumLanesAVX2(v, mask)
	default:
		s.hi, s.lo = sumLanesGo(v, mask)
	}
	return s
}

// MaxLane returns the greatest of 0 and the lanes of a mask.
func MaxLane(v *Lanes, mask uint64) int64 {
	switch {
	case useAVX512:
		return maxLaneAVX512(v, mask)
	case useAVX2:
		return maxLaneAVX2(v, mask)
	}
	return maxLaneGo(v, mask)
}

// PositiveDifference sets dst to a-b where that is above zero, and to 0 elsewhere.
func PositiveDifference(dst, a, b *Lanes) {
	switch {
	case useAVX512:
		positiveDifferenceAVX512(dst, a, b)
	case useAVX2:
		positiveDifferenceAVX2(dst, a, b)
	default:
		positiveDifferenceGo(dst, a, b)
	}
}

// LanesAtLeast returns the mask of the lanes of v that are at least threshold.
func LanesAtLeast(v *Lanes, threshold int64) uint64 {
	switch {
	case useAVX512:
		return lanesAtLeastAVX512(v, threshold)
	case useAVX2:
		return lanesAtLeastAVX2(v, threshold)
	}
	return lanesAtLeastGo(v, threshold)
}

// LimitCounts lowers each count, which is from 0 to MaxInt32, to available/amount, rounded down and
// at least 0. The amount must be positive.
func LimitCounts(counts, available *Lanes, amount int64) {
	// Multiplying by a slightly low inverse gives the quotient or one less.
	const almostOne = 1 - 1.0/(1<<40)
	switch {
	case useAVX512 && amount == 1:
		minLanesAVX512(counts, available)
	case useAVX512:
		limitCountsAVX512(counts, available, amount, almostOne/float64(amount))
	case useAVX2 && amount == 1:
		minLanesAVX2(counts, available)
	case useAVX2:
		limitCountsAVX2(counts, available, amount, almostOne/float64(amount))
	default:
		limitCountsGo(counts, available, amount)
	}
}

// SubtractCopies sets dst to available minus counts times amount, or to 0 where that is negative.
// Each product must fit in an int64, and available may be negative only where the count is 0.
// Counts are at most MaxInt32.
func SubtractCopies(dst, available, counts *Lanes, amount int64) {
	switch {
	case amount == 1:
		PositiveDifference(dst, available, counts)
	case useAVX512:
		subtractCopiesAVX512(dst, available, counts, amount)
	case useAVX2:
		subtractCopiesAVX2(dst, available, counts, amount)
	default:
		subtractCopiesGo(dst, available, counts, amount)
	}
}

// Fill sets the lanes of a mask to a value, and the others to 0.
func Fill(dst *Lanes, mask uint64, value int64) {
	switch {
	case useAVX512:
		fillAVX512(dst, mask, value)
	case useAVX2:
		fillAVX2(dst, mask, value)
	default:
		fillGo(dst, mask, value)
	}
}

// Moments accumulates, for each lane, the count, sum and sum of squares of its resources'
// utilizations. Those are integer multiples of 1/FractionOne, so the sums do not depend on their
// order.
type Moments struct{ n, sum, squares [64]float64 }

// FractionOne represents a utilization of 100%. With at most 1,024 resources, the sums in Moments
// stay below 2^53, where a float64 is exact.
const FractionOne = 1 << 21

// Observe adds one resource, in the lanes that have any. Neither amount is negative.
func (m *Moments) Observe(used, capacity *Lanes) {
	switch {
	case useAVX512:
		observeAVX512(m, used, capacity)
	case useAVX2:
		observeAVX2(m, used, capacity)
	default:
		observeGo(m, used, capacity)
	}
}

// Deviations sets dst to each lane's population standard deviation, in units of
// 1/FractionOne and rounded down, and empties m.
func (m *Moments) Deviations(dst *Lanes) {
	switch {
	case useAVX512:
		deviationsAVX512(dst, m)
	case useAVX2:
		deviationsAVX2(dst, m)
	default:
		deviationsGo(dst, m)
	}
}

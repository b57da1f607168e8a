// Package checked does integer arithmetic that never wraps.
package checked

import (
	"math"
	"math/bits"

	"golang.org/x/exp/constraints"
)

// Add returns a+b, and whether the sum is representable.
func Add[T constraints.Signed](a, b T) (T, bool) {
	sum := a + b
	return sum, (sum > a) == (b > 0)
}

// Sum returns a+b, saturating at MaxInt64. Both must be non-negative.
func Sum(a, b int64) int64 {
	return int64(min(uint64(a)+uint64(b), math.MaxInt64))
}

// MulDiv returns a*b/c rounded down, and whether it is representable. The
// product is exact. It needs a, b >= 0 and c > 0.
func MulDiv(a, b, c int64) (int64, bool) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	if hi >= uint64(c) {
		return math.MaxInt64, false
	}
	q, _ := bits.Div64(hi, lo, uint64(c))
	return int64(min(q, math.MaxInt64)), q <= math.MaxInt64
}

// Scale returns scale*part/whole rounded down, for 0 <= part <= whole, whole > 0.
func Scale(part, whole, scale int64) int64 {
	hi, lo := bits.Mul64(uint64(part), uint64(scale))
	q, _ := bits.Div64(hi, lo, uint64(whole))
	return int64(q)
}

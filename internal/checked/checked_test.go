package checked

import (
	"math"
	"math/big"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAddOnEveryPairOfBytes(t *testing.T) {
	for a := math.MinInt8; a <= math.MaxInt8; a++ {
		for b := math.MinInt8; b <= math.MaxInt8; b++ {
			if sum, ok := Add(int8(a), int8(b)); ok != (int(sum) == a+b) {
				t.Fatalf("Add(%d, %d) = %d, %t", a, b, sum, ok)
			}
		}
	}
}

func TestArithmeticEqualsBigIntegers(t *testing.T) {
	saturate := func(v *big.Int) int64 {
		if v.IsInt64() {
			return v.Int64()
		}
		return math.MaxInt64
	}
	edges := []int64{0, 1, 2, 3, 100, 1<<32 - 1, 1 << 32, math.MaxInt64 / 100, math.MaxInt64/100 + 1, 1<<62 - 1, 1 << 62, math.MaxInt64 - 1, math.MaxInt64}
	for _, a := range edges {
		for _, b := range edges {
			require.Equal(t, saturate(new(big.Int).Add(big.NewInt(a), big.NewInt(b))), Sum(a, b), "%d+%d", a, b)
			for _, c := range edges[1:] {
				expected := new(big.Int).Mul(big.NewInt(a), big.NewInt(b))
				expected.Quo(expected, big.NewInt(c))
				got, ok := MulDiv(a, b, c)
				require.True(t, got == saturate(expected) && ok == expected.IsInt64(), "%d*%d/%d = %d, %t", a, b, c, got, ok)
				if a <= c {
					require.Equal(t, expected.Int64(), Scale(a, c, b), "%d*%d/%d", a, b, c)
				}
			}
		}
	}
}

package aggregate

import (
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// randomAmount draws from every magnitude, and often from the edges of one.
func randomAmount(rng *rand.Rand) int64 {
	v := rng.Int64() >> rng.IntN(64)
	if rng.IntN(3) == 0 {
		v = math.MaxInt64>>rng.IntN(64) - rng.Int64N(2)
	}
	return max(v, 0)
}

// Each operation, in whichever form this CPU selects, equals its generic implementation.
func TestOperationsEqualGenericImplementations(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var moments, genericMoments Moments
	for range 3000 {
		var a, b, available, counts Lanes
		mask, v := rng.Uint64()|-rng.Uint64N(2), max(randomAmount(rng), 1)
		for i := range a {
			a[i], b[i] = randomAmount(rng), randomAmount(rng)
			available[i] = a[i] - b[i]
			if i%2 == 0 {
				available[i] = a[i]/v*v - int64(i/2%2) // at a multiple, or just below
			}
		}
		hi, lo := sumLanesGo(&available, mask)
		require.Equal(t, Sum{hi, lo}, SumLanes(&available, mask))
		require.Equal(t, maxLaneGo(&available, mask), MaxLane(&available, mask))
		require.Equal(t, lanesAtLeastGo(&available, available[3]), LanesAtLeast(&available, available[3]))

		// The neighbours catch a write out of bounds.
		var got, expected [3]Lanes
		PositiveDifference(&got[1], &a, &b)
		positiveDifferenceGo(&expected[1], &a, &b)
		require.True(t, got == expected)

		Fill(&got[1], mask, math.MaxInt32)
		fillGo(&expected[1], mask, math.MaxInt32)
		require.True(t, got == expected)

		LimitCounts(&got[1], &available, v)
		limitCountsGo(&expected[1], &available, v)
		require.True(t, got == expected)
		for i := range EachLane(mask) {
			require.True(t, got[1][i] == min(max(available[i], 0)/v, math.MaxInt32))
		}

		counts = got[1]
		SubtractCopies(&got[1], &available, &counts, v)
		subtractCopiesGo(&expected[1], &available, &counts, v)
		require.True(t, got == expected)

		moments.Observe(&a, &b)
		observeGo(&genericMoments, &a, &b)
		if rng.IntN(4) == 0 {
			moments.Deviations(&got[1])
			deviationsGo(&expected[1], &genericMoments)
		}
		require.True(t, got == expected && moments == genericMoments)
	}
}

func TestBlockSumsAndBlockMaxTrackUpdates(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var sums BlockSums
	var maxima BlockMax
	for blocks := 9; blocks > 0; blocks-- {
		sums.Reset(blocks)
		maxima.Reset(blocks)
		entry, large, small := sums.AddEntries(3)+1, make([]int64, blocks), make([]int64, blocks)
		for range 300 {
			i := rng.IntN(blocks)
			large[i], small[i] = randomAmount(rng), rng.Int64N(4)
			sums.Put(entry, i, SumOf(large[i]))
			maxima.Put(i, small[i])
			if rng.IntN(2) == 0 {
				continue
			}
			sum := new(big.Int)
			for _, v := range large {
				sum.Add(sum, big.NewInt(v))
			}
			expected, _ := sum.Float64()
			require.Equal(t, []float64{0, expected, 0}, []float64{sums.Total(entry - 1), sums.Total(entry), sums.Total(entry + 1)})
			most, first := maxima.Max()
			require.Equal(t, slices.Max(small), most)
			require.Equal(t, slices.Index(small, most), first)
		}
	}
}

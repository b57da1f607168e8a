package aggregate

import (
	"math"
	"math/bits"
)

func sumLanesGo(v *Lanes, mask uint64) (hi, lo int64) {
	for i := range EachLane(mask) {
		hi += max(v[i], 0) >> 32
		lo += max(v[i], 0) & (1<<32 - 1)
	}
	return hi, lo
}

func maxLaneGo(v *Lanes, mask uint64) (top int64) {
	for i := range EachLane(mask) {
		top = max(top, v[i])
	}
	return top
}

func positiveDifferenceGo(dst, a, b *Lanes) {
	for i := range dst {
		dst[i] = max(a[i]-b[i], 0)
	}
}

func lanesAtLeastGo(v *Lanes, threshold int64) (mask uint64) {
	for i := 63; i >= 0; i-- {
		var bit uint64
		if v[i] >= threshold {
			bit = 1
		}
		mask = mask<<1 | bit
	}
	return mask
}

func limitCountsGo(counts, available *Lanes, amount int64) {
	for i, n := range counts {
		// Most counts are already low enough, and multiplying is the cheaper test.
		if hi, lo := bits.Mul64(uint64(n), uint64(amount)); hi != 0 || lo > uint64(max(available[i], 0)) {
			counts[i] = max(available[i], 0) / amount
		}
	}
}

func subtractCopiesGo(dst, available, counts *Lanes, amount int64) {
	for i := range dst {
		dst[i] = max(available[i]-counts[i]*amount, 0)
	}
}

func fillGo(dst *Lanes, mask uint64, value int64) {
	for i := range dst {
		dst[i] = value & -int64(mask>>i&1)
	}
}

func observeGo(m *Moments, used, capacity *Lanes) {
	for i, c := range capacity {
		if c > 0 {
			// A float32 holds more bits than are kept, and divides much faster.
			f := math.Floor(float64(float32(float64(min(used[i], c)))/float32(float64(c))) * FractionOne)
			m.n[i]++
			m.sum[i] += f
			m.squares[i] += float64(f * f)
		}
	}
}

func deviationsGo(dst *Lanes, m *Moments) {
	for i, n := range &m.n {
		spread := float64(n*m.squares[i]) - float64(m.sum[i]*m.sum[i])
		dst[i] = int64(float32(math.Sqrt(float64(float32(max(spread, 0))))) / float32(max(n, 1)))
	}
	*m = Moments{}
}

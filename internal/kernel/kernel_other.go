//go:build (!amd64 && !arm64) || purego

package kernel

func atLeast(mask []uint64, col []int64, least int64) { atLeastGo(mask, col, least) }

func minQuotient(counts []int32, col []int64, divisor int64) { minQuotientGo(counts, col, divisor) }

func spread(counts []int32, mask []uint64, value int32) { spreadGo(counts, mask, value) }

func prefilter(s *Prefilter, mask []uint64, from int) (int, uint64) {
	return prefilterGo(s, mask, from)
}

func addMean(m *Mean, bounds []float32, mask []uint64) { addMeanGo(m, bounds, mask) }

func addBalance(b *Balance, bounds []float32, mask []uint64) { addBalanceGo(b, bounds, mask) }

func addWaste(v *Waste, bounds []float32, mask []uint64) { addWasteGo(v, bounds, mask) }

func addWhere(values []float32, mask []uint64, on, off float32) { addWhereGo(values, mask, on, off) }

func findPeaks(peaks, values []float32) { findPeaksGo(peaks, values) }

func take(block *[64]float32, level float32) (taken uint64, peak float32) {
	return takeGo(block, level)
}

func atLeast32(mask []uint64, col []float32, least float32) (tied bool) {
	return atLeast32Go(mask, col, least)
}

//go:build !purego

package kernel

// Every arm64 CPU has NEON. Counting copies is not part of a decision, and stays in Go.

func minQuotient(counts []int32, col []int64, divisor int64) { minQuotientGo(counts, col, divisor) }

func spread(counts []int32, mask []uint64, value int32) { spreadGo(counts, mask, value) }

//go:noescape
func atLeast(mask []uint64, col []int64, least int64)

//go:noescape
func prefilter(s *Prefilter, mask []uint64, from int) (word int, hits uint64)

//go:noescape
func addMean(m *Mean, bounds []float32, mask []uint64)

//go:noescape
func addBalance(b *Balance, bounds []float32, mask []uint64)

//go:noescape
func addWaste(v *Waste, bounds []float32, mask []uint64)

//go:noescape
func addWhere(values []float32, mask []uint64, on, off float32)

//go:noescape
func findPeaks(peaks, values []float32)

//go:noescape
func take(block *[64]float32, level float32) (taken uint64, peak float32)

//go:noescape
func atLeast32(mask []uint64, col []float32, least float32) (tied bool)

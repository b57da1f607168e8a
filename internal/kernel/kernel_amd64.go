//go:build !purego

package kernel

import "golang.org/x/sys/cpu"

func atLeast(mask []uint64, col []int64, least int64) {
	if cpu.X86.HasAVX2 {
		atLeastAVX2(mask, col, least)
	} else {
		atLeastGo(mask, col, least)
	}
}

func atLeast32(mask []uint64, col []float32, least float32) (tied bool) {
	if cpu.X86.HasAVX2 {
		return atLeast32AVX2(mask, col, least)
	}
	return atLeast32Go(mask, col, least)
}

// minQuotient divides in float64, where the floor of a quotient is exact for
// operands below 2^52. The assembly stops at a block with a larger one.
func minQuotient(counts []int32, col []int64, divisor int64) {
	if !cpu.X86.HasAVX2 || divisor >= 1<<52 {
		minQuotientGo(counts, col, divisor)
		return
	}
	for len(counts) > 0 {
		done := minQuotientAVX2(counts, col, float64(divisor))
		next := min(done+8, len(counts))
		minQuotientGo(counts[done:next], col[done:], divisor)
		counts, col = counts[next:], col[next:]
	}
}

func spread(counts []int32, mask []uint64, value int32) {
	if cpu.X86.HasAVX2 {
		spreadAVX2(counts, mask, value)
	} else {
		spreadGo(counts, mask, value)
	}
}

func prefilter(s *Prefilter, mask []uint64, from int) (int, uint64) {
	switch {
	case hasAVX512():
		return prefilterAVX512(s, mask, from)
	case cpu.X86.HasAVX2:
		return prefilterAVX2(s, mask, from)
	}
	return prefilterGo(s, mask, from)
}

func addMean(m *Mean, bounds []float32, mask []uint64) {
	if cpu.X86.HasAVX2 {
		addMeanAVX2(m, bounds, mask)
	} else {
		addMeanGo(m, bounds, mask)
	}
}

func addBalance(b *Balance, bounds []float32, mask []uint64) {
	if cpu.X86.HasAVX2 {
		addBalanceAVX2(b, bounds, mask)
	} else {
		addBalanceGo(b, bounds, mask)
	}
}

func addWaste(v *Waste, bounds []float32, mask []uint64) {
	if cpu.X86.HasAVX2 {
		addWasteAVX2(v, bounds, mask)
	} else {
		addWasteGo(v, bounds, mask)
	}
}

func addWhere(values []float32, mask []uint64, on, off float32) {
	if cpu.X86.HasAVX2 {
		addWhereAVX2(values, mask, on, off)
	} else {
		addWhereGo(values, mask, on, off)
	}
}

func findPeaks(peaks, values []float32) {
	if cpu.X86.HasAVX2 {
		findPeaksAVX2(peaks, values)
	} else {
		findPeaksGo(peaks, values)
	}
}

func take(block *[64]float32, level float32) (taken uint64, peak float32) {
	if cpu.X86.HasAVX2 {
		return takeAVX2(block, level)
	}
	return takeGo(block, level)
}

// hasAVX512 also asks for VBMI2, which the kernel does not use, to leave out the
// early CPUs that slow their clock for 512-bit arithmetic.
func hasAVX512() bool {
	return cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VBMI2
}

//go:noescape
func atLeastAVX2(mask []uint64, col []int64, least int64)

//go:noescape
func minQuotientAVX2(counts []int32, col []int64, divisor float64) (done int)

//go:noescape
func spreadAVX2(counts []int32, mask []uint64, value int32)

//go:noescape
func prefilterAVX2(s *Prefilter, mask []uint64, from int) (word int, hits uint64)

//go:noescape
func prefilterAVX512(s *Prefilter, mask []uint64, from int) (word int, hits uint64)

//go:noescape
func addMeanAVX2(m *Mean, bounds []float32, mask []uint64)

//go:noescape
func addBalanceAVX2(b *Balance, bounds []float32, mask []uint64)

//go:noescape
func addWasteAVX2(v *Waste, bounds []float32, mask []uint64)

//go:noescape
func addWhereAVX2(values []float32, mask []uint64, on, off float32)

//go:noescape
func findPeaksAVX2(peaks, values []float32)

//go:noescape
func takeAVX2(block *[64]float32, level float32) (taken uint64, peak float32)

//go:noescape
func atLeast32AVX2(mask []uint64, col []float32, least float32) (tied bool)

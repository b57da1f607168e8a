// Package kernel holds the loops that run over every node. Each has a generic Go implementation,
// which defines it, and an AVX2 implementation that returns the same bits. Those that a decision
// uses also have a NEON implementation, and the prefilter has one for AVX-512. The purego build
// tag, or any other CPU, selects the generic ones.
//
// Kernels work on blocks of 64 nodes, one mask word at a time, so columns are padded to a multiple
// of 64. The wrappers check lengths; the assembly does not.
package kernel

// AtLeast clears bit i of mask wherever col[i] < least.
func AtLeast(mask []uint64, col []int64, least int64) {
	if len(mask) > 0 {
		atLeast(mask, col[:64*len(mask):len(col)], least)
	}
}

func atLeastGo(mask []uint64, col []int64, least int64) {
	for w := range mask {
		var keep uint64
		for i, v := range col[w*64:][:64] {
			var bit uint64
			if v >= least {
				bit = 1
			}
			keep |= bit << (i & 63)
		}
		mask[w] &= keep
	}
}

// AtLeastRounded is AtLeast for a column that also has a float32 copy, rounded, which halves the
// memory read. Rounding is monotonic, so the exact column is read only if some value rounds to the
// same float32 as least.
func AtLeastRounded(mask []uint64, col []int64, rounded []float32, least int64) {
	if len(mask) == 0 {
		return
	}
	const exact = 1 << 24 // float32 holds every whole number up to here
	tied := atLeast32(mask, rounded[:64*len(mask):len(rounded)], float32(least))
	if tied && (least >= exact || least <= -exact) {
		AtLeast(mask, col, least)
	}
}

// atLeast32Go is atLeastGo for floats, and reports whether any equals least.
func atLeast32Go(mask []uint64, col []float32, least float32) (tied bool) {
	for w := range mask {
		var keep uint64
		for i, v := range col[w*64:][:64] {
			var bit uint64
			if v >= least {
				bit = 1
			}
			keep |= bit << (i & 63)
			tied = tied || v == least
		}
		mask[w] &= keep
	}
	return tied
}

// MinQuotient lowers counts[i] to max(col[i], 0)/divisor wherever that is less.
// The divisor is positive and len(counts) a multiple of 64.
func MinQuotient(counts []int32, col []int64, divisor int64) {
	if len(counts)%64 != 0 || divisor <= 0 {
		panic("kernel: bad arguments to MinQuotient")
	}
	if len(counts) > 0 {
		minQuotient(counts, col[:len(counts):len(col)], divisor)
	}
}

func minQuotientGo(counts []int32, col []int64, divisor int64) {
	for i, v := range col[:len(counts)] {
		counts[i] = int32(min(int64(counts[i]), max(v, 0)/divisor))
	}
}

// Spread sets counts[i] to value where bit i of mask is on, and to 0 elsewhere.
func Spread(counts []int32, mask []uint64, value int32) {
	if len(mask) > 0 {
		spread(counts[:64*len(mask):len(counts)], mask, value)
	}
}

func spreadGo(counts []int32, mask []uint64, value int32) {
	for i := range counts {
		counts[i] = value & -int32(mask[i/64]>>(i%64)&1)
	}
}

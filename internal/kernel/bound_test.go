package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// randomBounds returns a column with a block to spare, which no kernel may touch.
func randomBounds(r *rand.Rand, mask []uint64) []float32 {
	return generateSlice(64*len(mask)+64, func() float32 {
		if r.IntN(8) == 0 {
			return float32(math.Inf(-1))
		}
		return float32(r.IntN(40)-10) + []float32{0, 0, 0.25}[r.IntN(3)]
	})
}

func sameBits(a, b []float32) bool {
	return slices.EqualFunc(a, b, func(x, y float32) bool { return x == x && math.Float32bits(x) == math.Float32bits(y) })
}

// checkAgainstReference checks a kernel that adds to bounds. Draw returns it and its reference implementation, for some terms.
func checkAgainstReference(t *testing.T, draw func(r *rand.Rand, terms []Term) (kernel, reference func([]float32, []uint64))) {
	checkProperty(t, func(r *rand.Rand) bool {
		mask, _ := randomMask(r, 1+r.IntN(200))
		kernel, reference := draw(r, generateSlice(1+r.IntN(4), func() Term { return randomTerm(r, 64*len(mask), 1+r.IntN(100)) }))
		got := randomBounds(r, mask)
		expected := slices.Clone(got)
		kernel(got, mask)
		reference(expected, mask)
		return sameBits(got, expected)
	})
}

func TestMeanEqualsReference(t *testing.T) {
	checkAgainstReference(t, func(r *rand.Rand, terms []Term) (kernel, reference func([]float32, []uint64)) {
		m := []*Mean{{Offset: Tolerance, Sign: 1}, {Offset: 1 - Tolerance, Shift: 100, Sign: -1}, {Curve: randomCurve(r), Shift: 0.5, Sign: 1}}[r.IntN(3)]
		m.Terms, m.Gain = terms, float32(1+r.Int64()>>r.IntN(63))
		return m.AddTo, func(bounds []float32, mask []uint64) { addMeanGo(m, bounds, mask) }
	})
}

func TestBalanceEqualsReference(t *testing.T) {
	checkAgainstReference(t, func(r *rand.Rand, terms []Term) (kernel, reference func([]float32, []uint64)) {
		b := &Balance{Terms: terms, Share: 1 / float32(len(terms)), Top: 100 + 4*Tolerance, Scale: 1 / float32(1+r.IntN(2)), Gain: float32(1 + r.IntN(1000))}
		b.Base = generateSlice(len(terms[0].Load), func() float32 { return float32(r.IntN(101)) })
		return b.AddTo, func(bounds []float32, mask []uint64) { addBalanceGo(b, bounds, mask) }
	})
}

func TestWasteEqualsReference(t *testing.T) {
	checkAgainstReference(t, func(r *rand.Rand, terms []Term) (kernel, reference func([]float32, []uint64)) {
		v := &Waste{Terms: terms, Base: 100 - r.Float32(), Gain: 1e10 * r.Float32()}
		return v.AddTo, func(bounds []float32, mask []uint64) { addWasteGo(v, bounds, mask) }
	})
}

func TestAddWhereEqualsReference(t *testing.T) {
	checkProperty(t, func(r *rand.Rand) bool {
		mask, _ := randomMask(r, r.IntN(200))
		got, on, off := randomBounds(r, mask), r.Float32(), []float32{0, 3, float32(math.Inf(-1))}[r.IntN(3)]
		expected := slices.Clone(got)
		AddWhere(got, mask, on, off)
		addWhereGo(expected[:64*len(mask)], mask, on, off)
		return sameBits(got, expected)
	})
}

func TestPeaksEqualsItsDefinition(t *testing.T) {
	checkProperty(t, func(r *rand.Rand) bool {
		blocks := r.IntN(4)
		values := randomBounds(r, make([]uint64, blocks))
		values[r.IntN(len(values))] = 50
		got, reference, expected := make([]float32, blocks+1), make([]float32, blocks+1), make([]float32, blocks+1)
		for w := range blocks {
			expected[w] = slices.Max(values[w*64:][:64])
		}
		Peaks(got[:blocks], values)
		findPeaksGo(reference[:blocks], values)
		return sameBits(got, expected) && sameBits(reference, expected)
	})
}

func TestTakeEqualsReference(t *testing.T) {
	checkProperty(t, func(r *rand.Rand) bool {
		got, level := randomBounds(r, []uint64{0}), float32(r.IntN(44)-12)
		expected := slices.Clone(got)
		taken, peak := Take((*[64]float32)(got), level)
		expectedTaken, expectedPeak := takeGo((*[64]float32)(expected), level)
		return sameBits(got, expected) && taken == expectedTaken && peak == expectedPeak && peak == slices.Max(got[:64]) && peak < level
	})
}

func TestShortBoundsPanicBeforeAnyKernelRuns(t *testing.T) {
	mask, long, short := []uint64{1, 1}, make([]float32, 128), make([]float32, 127, 128)
	terms := []Term{{Load: long, Unit: long}}
	require.Panics(t, func() { (&Mean{Terms: terms}).AddTo(short, mask) })
	require.Panics(t, func() { (&Mean{}).AddTo(long, mask) })
	require.Panics(t, func() { (&Balance{Terms: terms, Base: short}).AddTo(long, mask) })
	require.Panics(t, func() { (&Waste{Terms: []Term{{Load: long, Unit: short}}}).AddTo(long, mask) })
	require.Panics(t, func() { AddWhere(short, mask, 1, 0) })
	require.Panics(t, func() { Peaks(make([]float32, 2), short) })
}

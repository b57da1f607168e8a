package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/testkit/proptest"
)

// checkProperty checks a property on inputs drawn from many seeded generators.
func checkProperty(t *testing.T, property func(*rand.Rand) bool) {
	t.Helper()
	parameters := proptest.NewParameters(1)
	parameters.MinSuccessfulTests = 2000
	properties := gopter.NewProperties(parameters)
	properties.Property(t.Name(), prop.ForAllNoShrink(func(seed uint64) bool {
		return property(rand.New(rand.NewPCG(seed, 0)))
	}, gen.UInt64()))
	properties.TestingRun(t)
}

// randomAmount favours the edges of int64, of float64's integers and of int32.
func randomAmount(r *rand.Rand) int64 {
	edges := []int64{0, 1 << 24, math.MaxInt32, 1 << 52, 1 << 53, math.MaxInt64 - 2, math.MinInt64 + 2}
	switch r.IntN(4) {
	case 0:
		return edges[r.IntN(len(edges))] + r.Int64N(5) - 2
	case 1:
		return r.Int64N(40) - 8
	}
	return r.Int64() >> r.IntN(63)
}

func generateSlice[T any](n int, f func() T) []T {
	s := make([]T, n)
	for i := range s {
		s[i] = f()
	}
	return s
}

// randomMask returns a mask over n nodes, sparse, dense or full, and a word of padding.
func randomMask(r *rand.Rand, n int) (mask, padded []uint64) {
	padded = make([]uint64, (n+63)/64+1)
	density := []float64{0.02, 0.7, 1}[r.IntN(3)]
	for i := range n {
		if r.Float64() < density {
			padded[i/64] |= 1 << (i % 64)
		}
	}
	padded[len(padded)-1] = math.MaxUint64
	return padded[:len(padded)-1], padded
}

func TestAtLeastEqualsItsDefinition(t *testing.T) {
	n := 0
	checkProperty(t, func(r *rand.Rand) bool {
		n = (n + 1) % 200 // every tail length
		mask, padded := randomMask(r, n)
		col, least := generateSlice(64*len(padded), func() int64 { return randomAmount(r) }), randomAmount(r)
		expected, reference := slices.Clone(padded), slices.Clone(mask)
		for i := range n {
			if col[i] < least {
				expected[i/64] &^= 1 << (i % 64)
			}
		}
		AtLeast(mask, col, least)
		atLeastGo(reference, col, least)
		return slices.Equal(padded, expected) && slices.Equal(reference, mask)
	})
}

func TestAtLeastRoundedEqualsAtLeast(t *testing.T) {
	checkProperty(t, func(r *rand.Rand) bool {
		mask, padded := randomMask(r, 1+r.IntN(200))
		col, least := generateSlice(64*len(mask), func() int64 { return r.Int64() >> r.IntN(63) }), randomAmount(r)
		col[r.IntN(len(col))] = least + r.Int64N(3) - 1
		rounded := make([]float32, len(col))
		for i, v := range col {
			rounded[i] = float32(v)
		}
		expected, got, reference := slices.Clone(padded), slices.Clone(mask), slices.Clone(mask)
		AtLeast(expected[:len(mask)], col, least)
		AtLeastRounded(mask, col, rounded, least)
		return slices.Equal(padded, expected) &&
			atLeast32(got, rounded, float32(least)) == atLeast32Go(reference, rounded, float32(least)) && slices.Equal(got, reference)
	})
}

func TestMinQuotientEqualsReference(t *testing.T) {
	checkProperty(t, func(r *rand.Rand) bool {
		n, divisor := 64*r.IntN(4), max(randomAmount(r), 1)
		rare := r.IntN(2) == 0 // or else nearly every group falls back to the generic code
		col := generateSlice(n+8, func() int64 {
			v := randomAmount(r)
			if rare && r.IntN(100) > 0 {
				v %= 1 << 52
			}
			if r.IntN(2) == 0 && v > 0 { // on a multiple, or just short of one
				v = v/divisor*divisor - r.Int64N(2)
			}
			return v
		})
		got := generateSlice(n+8, func() int32 { return []int32{0, 7, math.MaxInt32}[r.IntN(3)] })
		expected := slices.Clone(got)
		MinQuotient(got[:n], col, divisor)
		minQuotientGo(expected[:n], col, divisor)
		return slices.Equal(got, expected)
	})
}

func TestSpreadEqualsReference(t *testing.T) {
	checkProperty(t, func(r *rand.Rand) bool {
		mask, padded := randomMask(r, r.IntN(200))
		got, value := generateSlice(64*len(padded), r.Int32), r.Int32()
		expected := slices.Clone(got)
		Spread(got, mask, value)
		spreadGo(expected[:64*len(mask)], mask, value)
		return slices.Equal(got, expected)
	})
}

func randomCurve(r *rand.Rand) *Curve {
	return (*Curve)(generateSlice(len(Curve{}), func() float32 { return float32(r.IntN(110) - 10) }))
}

func randomTerm(r *rand.Rand, span, weight int) Term {
	term := Term{Amount: float32(max(randomAmount(r), 0)), Weight: float32(weight), Load: make([]float32, span), Unit: make([]float32, span)}
	for i := range span {
		capacity, used := max(randomAmount(r), 0), max(randomAmount(r), 0)
		if r.IntN(4) > 0 {
			used = capacity / 100 * r.Int64N(101)
		}
		unit := float32(math.NaN())
		if capacity > 0 {
			unit = float32(100 / float64(capacity))
		}
		term.Unit[i], term.Load[i] = unit, float32(used)*unit
	}
	return term
}

func randomPrefilter(r *rand.Rand, span int) *Prefilter {
	s := &Prefilter{Offset: []float32{Tolerance, 1 - Tolerance}[r.IntN(2)], Base: float32(r.IntN(100)) - 0.5625}
	if r.IntN(2) == 0 {
		s.Curve = randomCurve(r)
	}
	var weights float32
	for range r.IntN(4) {
		term := randomTerm(r, span, r.IntN(201)-100)
		s.Terms, weights = append(s.Terms, term), weights+term.Weight
	}
	if s.Curve == nil {
		s.Least = weights * float32(r.IntN(101))
	}
	for range r.IntN(3) {
		room := generateSlice(span, func() float32 { return float32(randomAmount(r)) })
		s.Limits = append(s.Limits, Limit{room, float32(randomAmount(r))})
	}
	return s
}

func TestPrefilterEqualsReference(t *testing.T) { equalsPrefilterGo(t, (*Prefilter).Next) }

func equalsPrefilterGo(t *testing.T, next func(*Prefilter, []uint64, int) (int, uint64)) {
	n, passed, refused := 0, 0, 0
	checkProperty(t, func(r *rand.Rand) bool {
		n = (n + 1) % 200
		mask, _ := randomMask(r, n)
		s := randomPrefilter(r, 64*len(mask))
		for from := range mask {
			word, hits := next(s, mask, from)
			if expectedWord, expectedHits := prefilterGo(s, mask, from); word != expectedWord || hits != expectedHits {
				return false
			}
			if hits != 0 {
				passed++
			}
			if word > from || hits != 0 && hits != mask[word] {
				refused++
			}
		}
		return true
	})
	require.Greater(t, min(passed, refused), 500, "the inputs must fall on both sides")
}

func TestShortColumnsPanicBeforeAnyKernelRuns(t *testing.T) {
	mask := []uint64{1, 1}
	require.Panics(t, func() { AtLeast(mask, make([]int64, 127, 128), 1) })
	require.Panics(t, func() { MinQuotient(make([]int32, 128), make([]int64, 127, 128), 1) })
	require.Panics(t, func() { MinQuotient(make([]int32, 63), make([]int64, 64), 1) })
	require.Panics(t, func() { Spread(make([]int32, 127, 128), mask, 1) })
	require.Panics(t, func() { (&Prefilter{Limits: []Limit{{Available: make([]float32, 127)}}}).Next(mask, 0) })
	require.Panics(t, func() { (&Prefilter{Terms: []Term{{Load: make([]float32, 128)}}}).Next(mask, 0) })
}

package bitset

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSetsOfDifferentLengthsCombine(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	draw := func() (s Set, has []bool) {
		has = make([]bool, 256)
		room := rng.IntN(len(has) + 1)
		s.Grow(room)
		for range room {
			i, on := rng.IntN(room), rng.IntN(3) > 0
			s.Put(i, on)
			has[i] = on
		}
		return s, has
	}
	for range 300 {
		a, inA := draw()
		b, inB := draw()
		check := func(combine func(Set, Set), member func(i int) bool) {
			var got Set
			got.CopyFrom(a)
			combine(got, b)
			var expected []int
			for i := range inA {
				if member(i) {
					expected = append(expected, i)
				}
			}
			require.Equal(t, expected, slices.Collect(got.All()))
			require.Equal(t, len(expected), got.Len())
		}
		check(Set.And, func(i int) bool { return inA[i] && inB[i] })
		check(Set.AndNot, func(i int) bool { return inA[i] && !inB[i] })
		check(Set.Or, func(i int) bool { return inA[i] || inB[i] && i < 64*len(a) })
	}
}

func TestReusedStorageComesBackEmpty(t *testing.T) {
	s := Set{1, 1, 1}
	s.Reset(1)
	s.Grow(129)
	assert.Equal(t, Set{0, 0, 0}, s)
	assert.False(t, Set{1}.Has(-1) || Set{1}.Has(64))
}

package setcover

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/repack/internal/workbudget"
)

// startSearch starts a search for items of the given sizes in bins of capacity 100.
func startSearch(t *testing.T, sizes ...int64) (s *Search, ok bool) {
	p := &Problem{Capacity: []int64{100}, ScalarCapacity: 100}
	p.Lanes.Init(p.Capacity)
	for _, size := range sizes {
		p.Items = append(p.Items, Item{Size: []int64{size}, ScalarSize: size})
	}
	s = new(Search)
	return s, s.Start(p, 0, new(workbudget.New(t.Context(), 50e6)), new(workbudget.Random(1)))
}

func TestEnumeratorListsOnlyMaximalPatterns(t *testing.T) {
	s, ok := startSearch(t, 20, 30, 50, 70)
	require.True(t, ok)
	var patterns [][]uint16
	for j := range int32(s.enumerator.all.len()) {
		patterns = append(patterns, s.enumerator.all.at(j))
	}
	assert.ElementsMatch(t, [][]uint16{{0, 1, 2}, {0, 3}, {1, 3}}, patterns)
}

func TestStartRejectsManySmallItems(t *testing.T) {
	_, ok := startSearch(t, slices.Repeat([]int64{2}, 200)...)
	assert.False(t, ok)
}

func TestImproveFindsPerfectPacking(t *testing.T) {
	sizes := []int64{26, 31, 43, 27, 33, 40, 29, 35, 36, 25, 28, 47}
	s, ok := startSearch(t, sizes...)
	require.True(t, ok)
	require.True(t, s.Improve(5))
	covered := map[uint16]bool{}
	for items := range s.Bins() {
		total := int64(0)
		for _, i := range items {
			total, covered[i] = total+sizes[i], true
		}
		assert.EqualValues(t, 100, total)
	}
	assert.Len(t, covered, len(sizes))
}

func TestRelaxationProvesOptimality(t *testing.T) {
	s, ok := startSearch(t, 34, 35, 36, 37, 38, 39, 40, 41) // the volume is that of 3 bins
	require.True(t, ok)
	assert.False(t, s.Improve(4))
	assert.Equal(t, 4, s.Bound)
}

package bound

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// newScalarProblem returns a one-dimensional problem with one unlimited type of capacity 100 and
// cost 1, and one item for each size.
func newScalarProblem(sizes ...int64) *Problem {
	return &Problem{Dims: 1, Classes: slices.Repeat([]Class{{Count: 1}}, len(sizes)), Sizes: sizes,
		Sites: []Site{{Cost: 1, Max: 100}}, Capacities: []int64{100}, Largest: []int64{100}}
}

func TestEachBoundIsTightOnItsCase(t *testing.T) {
	exclusive := newScalarProblem(1, 2, 3)
	for c := range exclusive.Classes {
		exclusive.Classes[c].ExclusiveGroup = 1
	}
	perBin := newScalarProblem(1)
	perBin.Classes[0] = Class{Count: 7, PerBin: 2}
	wholeBins := newScalarProblem(10)
	wholeBins.Classes[0].Count = 11
	wholeBins.Sites, wholeBins.Capacities = []Site{{Cost: 10, Max: 9}, {Cost: 7, Max: 9}}, []int64{100, 50}
	moves := &Problem{Dims: 1, Classes: []Class{{Count: 6}}, Sizes: []int64{1}, Existing: 3, MaxMoves: 2,
		Sites: slices.Repeat([]Site{{Cost: 1, Max: 1, Residents: 2}}, 3), Capacities: []int64{9, 9, 9}, Largest: []int64{9}}

	for name, c := range map[string]struct {
		problem  *Problem
		expected int64
	}{
		"volume":          {newScalarProblem(slices.Repeat([]int64{7}, 30)...), 3},
		"large items":     {newScalarProblem(34, 35, 36, 37, 38), 3},
		"exclusive group": {exclusive, 3},
		"items per bin":   {perBin, 4},
		"whole bins":      {wholeBins, 17},
		"move limit":      {moves, 2},
	} {
		assert.Equal(t, c.expected, new(Finder).Find(c.problem), name)
	}
}

// findOptimum returns the minimum cost of adding items to bins, by enumeration. Each element of
// bins is a site followed by its two free amounts.
func findOptimum(p *Problem, items []int32, bins [][3]int64) int64 {
	if len(items) == 0 {
		return 0
	}
	best, size := int64(math.MaxInt32), p.classSize(items[0])
	try := func(bins [][3]int64, k int, cost int64) {
		if b := &bins[k]; p.siteHolds(int32(b[0]), items[0]) && b[1] >= size[0] && b[2] >= size[1] {
			b[1], b[2] = b[1]-size[0], b[2]-size[1]
			best = min(best, cost+findOptimum(p, items[1:], bins))
		}
	}
	for k := range bins {
		try(slices.Clone(bins), k, 0)
	}
	for t, site := range p.Sites {
		capacity := p.siteCapacity(int32(t))
		try(append(slices.Clone(bins), [3]int64{int64(t), capacity[0], capacity[1]}), len(bins), site.Cost)
	}
	return best
}

func TestBoundNeverExceedsOptimum(t *testing.T) {
	var finder Finder
	for seed := range uint64(300) {
		r, p := rand.New(rand.NewPCG(seed, 0)), &Problem{Dims: 2, Largest: []int64{20, 20}}
		for range 2 {
			p.Sites = append(p.Sites, Site{Cost: 1 + r.Int64N(9), Max: 6})
			p.Capacities = append(p.Capacities, 10+r.Int64N(11), 10+r.Int64N(11))
		}
		var items []int32
		for c := range int32(3) {
			class := Class{Count: 1 + r.Int32N(2), Sites: []uint64{1 + r.Uint64N(3)}}
			p.Classes, p.Sizes = append(p.Classes, class), append(p.Sizes, r.Int64N(11), r.Int64N(11))
			items = append(items, slices.Repeat([]int32{c}, int(class.Count))...)
		}
		require.LessOrEqual(t, finder.Find(p), findOptimum(p, items, nil), "seed %d", seed)
	}
}

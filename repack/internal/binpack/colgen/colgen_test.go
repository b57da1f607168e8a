package colgen

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/workbudget"
)

// startSearch fills in the derived fields of p and starts a search with an unlimited budget.
func startSearch(t *testing.T, p *Problem) *Search {
	p.Groups, p.Prices = make([]int32, len(p.Counts)), make([]float64, len(p.Counts))
	for typ := range p.Types {
		for c, count := range p.Counts {
			p.Limits = append(p.Limits, int32(vec.Copies(p.typeCapacity(typ), p.classSize(int32(c)), int64(count))))
		}
	}
	s := new(Search)
	s.Start(p, new(workbudget.New(t.Context(), math.MaxInt64)), new(workbudget.Random(1)))
	return s
}

// solveAndCheck returns the bound for p and the cost of one dive, whose bins it validates.
func solveAndCheck(t *testing.T, p *Problem) (bound, cost int64) {
	s := startSearch(t, p)
	bound, ready := s.Relax(1<<40, math.MaxInt64)
	require.True(t, ready)
	require.True(t, s.Dive(1<<40, math.MaxInt64))
	slots, binCounts := make([]int32, len(p.Counts)), make([]int32, len(p.Types))
	for typ, pattern := range s.Bins() {
		used := make([]int64, p.Dims)
		for _, part := range pattern {
			vec.Add(used, int64(part.Count), p.classSize(part.Class))
			slots[part.Class] += part.Count
		}
		require.True(t, vec.Holds(p.typeCapacity(typ), used), "pattern %v of type %d", pattern, typ)
		cost += p.Types[typ].Cost
		binCounts[typ]++
		require.True(t, p.Types[typ].Max < 0 || binCounts[typ] <= p.Types[typ].Max, "type %d exceeds Max", typ)
	}
	for c, count := range p.Counts {
		require.GreaterOrEqual(t, slots[c], count, "class %d", c)
	}
	return bound, cost
}

func TestPatternBoundExceedsVolume(t *testing.T) {
	bound, cost := solveAndCheck(t, &Problem{Dims: 1, Counts: []int32{5}, Sizes: []int64{4}, Types: []Type{{Cost: 1, Max: -1}}, Capacities: []int64{10}})
	assert.Equal(t, [2]int64{3, 3}, [2]int64{bound, cost})
}

func TestTypeLimitRaisesBound(t *testing.T) {
	bound, cost := solveAndCheck(t, &Problem{Dims: 1, Counts: []int32{8}, Sizes: []int64{5},
		Types: []Type{{Cost: 1, Max: 2}, {Cost: 3, Max: -1}}, Capacities: []int64{10, 10}})
	assert.Equal(t, [2]int64{8, 8}, [2]int64{bound, cost})
}

func TestDiveEndsNearBound(t *testing.T) {
	for seed := range uint64(50) {
		r := rand.New(rand.NewPCG(seed, 0))
		p := &Problem{Dims: 2, Types: []Type{{Cost: 10, Max: -1}, {Cost: 13, Max: -1}}, Capacities: []int64{100, 100, 150, 120}}
		for range 8 {
			p.Counts, p.Sizes = append(p.Counts, 1+r.Int32N(40)), append(p.Sizes, 10+r.Int64N(60), 10+r.Int64N(60))
		}
		bound, cost := solveAndCheck(t, p)
		assert.LessOrEqual(t, bound, cost, "seed %d", seed)
		assert.LessOrEqual(t, cost, bound+2*13, "seed %d", seed)
	}
}

func TestKnapsackTableAgreesWithBranching(t *testing.T) {
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 0))
		p, prices := &Problem{Dims: 1, Types: []Type{{Cost: 1, Max: -1}}, Capacities: []int64{100}}, []float64{}
		for range 6 {
			p.Counts, p.Sizes, prices = append(p.Counts, 1+r.Int32N(5)), append(p.Sizes, 5+r.Int64N(50)), append(prices, r.Float64())
		}
		k := &startSearch(t, p).knapsack
		assert.InDelta(t, k.findPatterns(0, prices, p.Counts, 0), k.solveByBranching(0), 1e-9, "seed %d", seed)
	}
}

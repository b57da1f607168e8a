package binpack

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/internal/testkit/proptest"
)

var rounds = flag.Int("rounds", 1, "multiply the number of random problems by `n`")

func forAll(t *testing.T, n int, holds func(r *rand.Rand) error) {
	parameters := proptest.NewParameters(1)
	parameters.MinSuccessfulTests = n * *rounds
	properties := gopter.NewProperties(parameters)
	properties.Property(t.Name(), prop.ForAllNoShrink(func(seed uint64) (bool, error) {
		err := holds(rand.New(rand.NewPCG(seed, 0)))
		return err == nil, err
	}, gen.UInt64()))
	properties.TestingRun(t)
}

func TestSolutionsAreValidAndImproveWithWork(t *testing.T) {
	var s Solver
	forAll(t, 300, func(r *rand.Rand) error {
		p := generateProblem(r, 1+r.IntN(20), 1+r.IntN(60), r.IntN(3) > 0)
		last := score{unplaced: len(p.Items) + 1}
		for _, p.Work = range []int64{1, 20_000, 200_000, 1_000_000} {
			sc, err := p.checkResult(s.Solve(t.Context(), &p.Problem))
			if err != nil {
				return err
			}
			if last.less(sc) {
				return fmt.Errorf("work %d gives %+v, after %+v", p.Work, sc, last)
			}
			last = sc
		}
		return nil
	})
}

func TestSmallSolutionsAreAlmostAlwaysOptimal(t *testing.T) {
	for _, hasSources := range []bool{false, true} {
		t.Run(fmt.Sprint("hasSources=", hasSources), func(t *testing.T) {
			var s Solver
			var n, cheapest, fewest float64
			forAll(t, 250, func(r *rand.Rand) error {
				p := generateProblem(r, 2+r.IntN(3), 3+r.IntN(4), hasSources)
				result := s.Solve(t.Context(), &p.Problem)
				sc, err := p.checkResult(result)
				best, price, found := p.findOptimum()
				switch {
				case err != nil || !found:
					return err
				case result.Unplaceable > 0 || result.Bound > price:
					return fmt.Errorf("%+v, but %d is possible: %+v", result, price, p.Problem)
				}
				n++
				if sc.unplaced == 0 && sc.cost <= best.cost {
					cheapest++
				}
				if !best.less(sc) {
					fewest++
				}
				return nil
			})
			t.Logf("of %.0f: %.0f cost the least, %.0f with the fewest moves too", n, cheapest, fewest)
			assert.GreaterOrEqual(t, cheapest/n, 0.98)
			assert.GreaterOrEqual(t, fewest/n, 0.97)
		})
	}
}

// generateTriplets returns items cut from full bins, three from each, so that the optimum is known.
func generateTriplets(r *rand.Rand, bins int) *testProblem {
	p := &testProblem{Problem{Dims: 3, Types: []Type{{Cost: 1, Max: 1000}}, Capacities: []int64{1000, 1000, 1000}}}
	for range bins {
		var cut [3][3]int64
		for d := range 3 {
			cut[0][d], cut[1][d] = 250+r.Int64N(150), 250+r.Int64N(150)
			cut[2][d] = 1000 - cut[0][d] - cut[1][d]
		}
		for _, size := range cut {
			p.Items = append(p.Items, Item{Class: int32(len(p.Classes)), Source: Nowhere})
			p.Classes, p.Sizes = append(p.Classes, Class{}), append(p.Sizes, size[:]...)
		}
	}
	return p
}

func TestSetCoverFindsPerfectPacking(t *testing.T) {
	var s Solver
	forAll(t, 10, func(r *rand.Rand) error {
		p := generateTriplets(r, 20)
		result := s.Solve(t.Context(), &p.Problem)
		if result.Cost != 20 || result.Truncated {
			return fmt.Errorf("%d bins, with a bound of %d", result.Cost, result.Bound)
		}
		_, err := p.checkResult(result)
		return err
	})
}

func TestBoundExceedsVolumeBound(t *testing.T) {
	// Two fit in a bin and three do not, so ten need five; their volume is 3.5.
	p := Problem{Dims: 1, Types: []Type{{Cost: 1, Max: 10}}, Capacities: []int64{1000}}
	for k := range int32(10) {
		p.Items = append(p.Items, Item{Class: k, Source: Nowhere})
		p.Classes, p.Sizes = append(p.Classes, Class{}), append(p.Sizes, 340+int64(k))
	}
	result := new(Solver).Solve(t.Context(), &p)
	assert.Equal(t, [2]int64{5, 5}, [2]int64{result.Cost, result.Bound})
}

// pinFirstItem is a validator that rejects any move of item 0.
type pinFirstItem struct{ source int32 }

func (k pinFirstItem) Accept(s *Solution) (rejected []int32, tries int64) {
	if s.BinOf[0] != k.source {
		rejected = []int32{0}
	}
	return rejected, 1
}

func TestValidatorRejectionsAreRespected(t *testing.T) {
	var s Solver
	forAll(t, 200, func(r *rand.Rand) error {
		p := generateProblem(r, 8, 20, true)
		p.Validator, p.Work = pinFirstItem{p.Items[0].Source}, 500_000
		result := s.Solve(t.Context(), &p.Problem)
		if result.BinOf[0] != p.Items[0].Source {
			return fmt.Errorf("the item moved: %+v", p.Problem)
		}
		_, err := p.checkResult(result)
		return err
	})
}

// countdownContext is a context that is cancelled after remaining calls of Err.
type countdownContext struct {
	context.Context
	remaining int
}

func (f *countdownContext) Err() error {
	f.remaining--
	if f.remaining < 0 {
		return context.Canceled
	}
	return nil
}

func TestCancellationReturnsValidSolution(t *testing.T) {
	var s Solver
	forAll(t, 200, func(r *rand.Rand) error {
		p := generateProblem(r, 20, 64, r.IntN(2) == 0)
		p.Work = 1 << 60
		ctx := &countdownContext{t.Context(), r.IntN(5)}
		_, err := p.checkResult(s.Solve(ctx, &p.Problem))
		require.Greater(t, ctx.remaining, -3)
		return err
	})
}

func TestWarmSolverIsDeterministicAndAllocationFree(t *testing.T) {
	r, ctx := rand.New(rand.NewPCG(1, 0)), t.Context()
	for _, p := range []*testProblem{generateProblem(r, 20, 50, true), generateProblem(r, 2, 50, false), generateTriplets(r, 8)} {
		var s Solver
		p.Work = 2_000_000
		expected := slices.Clone(s.Solve(ctx, &p.Problem).BinOf)
		var got Result
		assert.Zero(t, alloctest.Mallocs(20, func() { got = s.Solve(ctx, &p.Problem) }))
		assert.Equal(t, expected, got.BinOf)
	}
}

func TestSmallerSavingWinsIfItsMovesAreCheaper(t *testing.T) {
	p := Problem{Dims: 1, Classes: make([]Class, 2), Sizes: []int64{6, 3}, Capacities: []int64{20, 10, 10, 6},
		Bins:  []Bin{{Cost: 9, Sealed: true}, {Cost: 2, Sealed: true}, {Cost: 2, Sealed: true}, {}},
		Items: []Item{{Class: 0, Source: 0, Cost: 6}, {Class: 1, Source: 1}, {Class: 1, Source: 2}}}
	assert.Equal(t, []int32{0, 3, 3}, new(Solver).Solve(t.Context(), &p).BinOf)
}

func TestBoundCountsWholeBins(t *testing.T) {
	// The volume bound is 15.
	p := Problem{Dims: 1, Classes: make([]Class, 1), Sizes: []int64{5}, Capacities: []int64{10, 5},
		Types: []Type{{Cost: 10, Max: 9}, {Cost: 15, Max: 9}}, Items: slices.Repeat([]Item{{Source: Nowhere}}, 3)}
	result := new(Solver).Solve(t.Context(), &p)
	assert.Equal(t, [2]int64{20, 20}, [2]int64{result.Cost, result.Bound})
}

func TestPatternBoundProvesThatNoBinCanClose(t *testing.T) {
	// No item of size 36 fits beside one of size 71, which the volume bound ignores.
	p := Problem{Dims: 1, Classes: make([]Class, 2), Sizes: []int64{71, 36}, Bins: slices.Repeat([]Bin{{Cost: 1}}, 10), Capacities: slices.Repeat([]int64{100}, 10)}
	for b := range int32(5) {
		p.Items = append(p.Items, Item{Class: 0, Source: b}, Item{Class: 1, Source: 5 + b}, Item{Class: 1, Source: 5 + b})
	}
	assert.Less(t, new(Solver).Inspect(&p).Bound, int64(10))
	assert.EqualValues(t, 10, new(Solver).Solve(t.Context(), &p).Bound)
}

func TestFewUnconstrainedItemsDoNotJoinParts(t *testing.T) {
	// Bins 0 to 3 hold 120 items that only they admit. Bins 4 and 5 are almost empty.
	p := Problem{Dims: 1, Classes: []Class{{Sites: []uint64{0b001111}}, {Sites: []uint64{0b110000}}, {}}, Sizes: []int64{1, 1, 1},
		Bins: slices.Repeat([]Bin{{Cost: 1}}, 6), Capacities: []int64{40, 40, 40, 40, 200, 200}}
	for b := range int32(4) {
		p.Items = append(p.Items, slices.Repeat([]Item{{Source: b}}, 30)...)
	}
	p.Items = append(p.Items, Item{Class: 1, Source: 4}, Item{Class: 1, Source: 5}, Item{Class: 2, Source: 5})
	assert.EqualValues(t, 4, new(Solver).Inspect(&p).Bound)
	assert.EqualValues(t, 4, new(Solver).Solve(t.Context(), &p).Cost)
}

func TestOneBinIsReplacedByManySmallOnes(t *testing.T) {
	p := Problem{Dims: 1, Classes: make([]Class, 1), Sizes: []int64{1}, Bins: []Bin{{Cost: 70}}, Types: []Type{{Cost: 4, Max: 99}},
		Capacities: []int64{200, 4}, Items: make([]Item, 30), Work: 1}
	assert.EqualValues(t, 8*4, new(Solver).Solve(t.Context(), &p).Cost)
}

func TestManyFullBinsAreReplacedByAFleet(t *testing.T) {
	// Only closing at least ten bins at once pays for a large one.
	p := Problem{Dims: 1, Classes: make([]Class, 1), Sizes: []int64{1}, Bins: slices.Repeat([]Bin{{Cost: 10}}, 24),
		Types: []Type{{Cost: 10, Max: 99}, {Cost: 95, Max: 99}}, Capacities: append(slices.Repeat([]int64{5}, 25), 60)}
	for i := range int32(120) {
		p.Items = append(p.Items, Item{Source: i / 5})
	}
	assert.EqualValues(t, 2*95, new(Solver).Solve(t.Context(), &p).Cost)
}

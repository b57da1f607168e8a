package preempt

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/stagetest"
)

func TestMinVictimValueIsALowerBound(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var boundSum, optimumSum int64
	for range 300 {
		sums, values := []int64{5}, []int64{}
		for k := range 8 {
			sums, values = append(sums, sums[k]+1+rng.Int64N(20)), append(values, rng.Int64N(100))
		}
		slack, optimum := rng.Int64N((sums[8]-sums[0])/2), int64(800)
		for kept := range 1 << 8 {
			var size, lost int64
			for k, value := range values {
				if kept>>k&1 != 0 {
					size += sums[k+1] - sums[k]
				} else {
					lost += value
				}
			}
			if size <= slack {
				optimum = min(optimum, lost)
			}
		}
		bound := minVictimValue(sums, values, slack)
		require.LessOrEqual(t, bound, optimum)
		boundSum, optimumSum = boundSum+bound, optimumSum+optimum
	}
	assert.Greater(t, 10*boundSum, 8*optimumSum)
}

func TestCriteriaSelectDifferentVictims(t *testing.T) {
	cluster := stagetest.NewCluster([]int64{4, 2, 2, 2}, []int64{10})
	items := []Item{{Priority: 1, Cost: 9}, {Priority: 2, Cost: 1}, {Priority: 2, Cost: 5}, {Priority: 2, Cost: 2}, {Priority: 3, Cost: 4}}
	st := (*state.Cluster)(cluster)
	shape := st.Shape(state.Handle(stagetest.CompileShape(cluster, 4)))
	for byCost, expected := range map[bool][]int32{false: {0}, true: {1, 3}} {
		s := New(st, Rules{Item: func(p int) (Item, error) { return items[p], nil }, ByCost: byCost})
		require.NoError(t, s.SelectForRequest(shape, 5))
		assert.ElementsMatch(t, expected, s.Victims)
		assert.ErrorIs(t, s.SelectForRequest(shape, 1), fit.ErrNoFit)
	}
}

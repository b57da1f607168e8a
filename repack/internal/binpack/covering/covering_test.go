package covering

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/repack/internal/workbudget"
)

func TestDiveMixesColumnsWithinLimits(t *testing.T) {
	p := Program{Costs: []float64{10, 14, 30}}
	copy(p.AddRow(80), []float64{4, 4, 4})
	copy(p.AddRow(400), []float64{8, 32, 32})
	budget, rand, counts := new(workbudget.New(t.Context(), math.MaxInt64)), new(workbudget.Random(1)), make([]int32, 3)
	require.True(t, p.Dive(counts, budget, rand))
	assert.Equal(t, []int32{10, 10, 0}, counts)

	p.AddRow(-4)[1] = -1 // at most 4 of column 1
	require.True(t, p.Dive(counts, budget, rand))
	assert.EqualValues(t, 4, counts[1])
	assert.GreaterOrEqual(t, 8*counts[0]+32*(counts[1]+counts[2]), int32(400))

	copy(p.AddRow(-19), []float64{-1, -1, -1}) // 20 are needed
	assert.False(t, p.Dive(counts, budget, rand))
}

package fit_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
)

func TestUsageIsNotScaledByOvercommit(t *testing.T) {
	b := newFixture(t)
	require.NoError(t, b.SetLimit("cpu", fit.Limit{Overcommit: 400, Ceiling: 75}))
	n := b.addNode(fit.Node{Capacity: cpu(32)})
	require.NoError(t, b.SetPlacementUsage(b.recordRequest(n, fit.Request{Resources: cpu(24)}), cpu(20)))
	assert.Equal(t, fit.Balance{Capacity: 128, Requested: 24, Measured: 20, Room: 4 * (24 - 20)}, b.Balance(n, "cpu"))
}

func TestUsageCeilingLetsRequestsFillTheNode(t *testing.T) {
	b := newFixture(t)
	require.NoError(t, b.SetLimit("cpu", fit.Limit{UsageCeiling: 90}))
	n := b.addNode(fit.Node{Capacity: cpu(100)})
	p := b.recordRequest(n, fit.Request{Resources: cpu(60)})
	require.NoError(t, b.SetPlacementUsage(p, cpu(10)))
	assert.EqualValues(t, 40, b.Balance(n, "cpu").Room)
	require.NoError(t, b.SetPlacementUsage(p, cpu(85)))
	assert.EqualValues(t, 5, b.Balance(n, "cpu").Room)
}

func TestNodeAndPlacementMeasurementsCommute(t *testing.T) {
	for _, nodeFirst := range []bool{true, false} {
		b := newFixture(t)
		n := b.addNode(fit.Node{Capacity: cpu(100)})
		var placements []fit.Placement
		for _, request := range []int64{10, 10, 30} {
			placements = append(placements, b.recordRequest(n, fit.Request{Resources: cpu(request)}))
		}
		if nodeFirst {
			require.NoError(t, b.SetUsage(n, cpu(70)))
		}
		require.NoError(t, b.SetPlacementUsage(placements[0], cpu(50)))
		if !nodeFirst {
			require.NoError(t, b.SetUsage(n, cpu(70)))
		}
		for i, expected := range []int64{50, 5, 15} {
			usage, _ := b.PlacementUsage(placements[i], "cpu")
			assert.Equal(t, expected, usage, "placement %d", i)
		}
	}
}

func TestPlacementUsageNeverWraps(t *testing.T) {
	b := newFixture(t)
	n := b.addNode(fit.Node{Capacity: cpu(100)})
	require.NoError(t, b.SetPlacementUsage(b.recordRequest(n, fit.Request{}), cpu(math.MaxInt64)))
	assert.ErrorIs(t, b.SetPlacementUsage(b.recordRequest(n, fit.Request{}), cpu(1)), fit.ErrOverflow)
	assert.Equal(t, int64(math.MaxInt64), b.Balance(n, "cpu").Measured)
}

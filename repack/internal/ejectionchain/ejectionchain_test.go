package ejectionchain

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/stagetest"
	"github.com/snug/snug/topology"
)

func TestMakeRoomFindsTheShortestChain(t *testing.T) {
	for name, c := range map[string]struct {
		nodes        [][]int64
		size         int64
		moves, bound int
	}{
		"no move":   {[][]int64{{2}, {9}}, 8, 0, 0},
		"one move":  {[][]int64{{1, 1, 1}, {4}, {5}}, 10, 1, 1},
		"two links": {[][]int64{{4}, {6, 1}, {8}}, 10, 2, 1},
	} {
		cluster := stagetest.NewCluster(c.nodes...)
		gang := topology.Gang{Parts: []topology.Part{{Shape: stagetest.CompileShape(cluster, c.size), Count: 1}}}
		snap := stagetest.Capture(cluster, snapshot.Options{})
		plan, err := NewPlanner(cluster, nil, fit.Filter{}).MakeRoom(t.Context(), snap, new(ordering.Sequencer), Pending{Gang: gang})
		require.NoError(t, err, name)
		assert.Equal(t, []int{c.moves, c.bound}, []int{len(plan.Steps), int(plan.Bound)}, name)
	}
}

func TestDeficitBoundsTheVictims(t *testing.T) {
	var k Search
	snap := stagetest.Capture(stagetest.NewCluster([]int64{3, 3, 3}, []int64{3, 3, 3}), snapshot.Options{})
	k.reset(t.Context(), snap, new(ordering.Sequencer), nil)
	k.permissions.preempt, k.permissions.priorityLimit = true, 1
	for item := range snap.Items {
		snap.Items[item].Preemptible = item < 3
	}
	needed := make([]float64, snap.State().ResourceSpan())
	needed[snap.State().ResourceIndex("cpu")] = 10
	k.resetDeficits(needed)
	count, ok := k.minRemainingVictims()
	require.True(t, ok)
	assert.Equal(t, 3, count, "2 CPUs are free, and each victim frees 3")

	k.recordDeficits(0, moveUnit, +1)
	_, ok = k.minRemainingVictims()
	assert.False(t, ok, "a moved item cannot be a victim")
}

func TestFractionalCoverCost(t *testing.T) {
	assert.EqualValues(t, 4+6, fractionalCoverCost([]costedAmount{{amount: 4, cost: 12}, {amount: 4, cost: 4}}, 6))
}

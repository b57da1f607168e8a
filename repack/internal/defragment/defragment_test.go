package defragment

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fragment"
	"github.com/snug/snug/internal/mix"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/stagetest"
)

// newPlanner returns a planner for a mix of one shape of the given size.
func newPlanner(t *testing.T, size int64, maxMoves int, nodes ...[]int64) *Planner {
	cluster := stagetest.NewCluster(nodes...)
	m, p := fragment.NewMix(cluster, fragment.MixOptions{}), new(Planner)
	require.NoError(t, m.Add(stagetest.CompileShape(cluster, size), 1))
	p.beginCall(t.Context(), stagetest.Capture(cluster, snapshot.Options{MaxMoves: maxMoves, Work: 1e7}), new(ordering.Sequencer), (*mix.Mix)(m))
	return p
}

func TestBoundsRespectMaxMoves(t *testing.T) {
	for maxMoves, expected := range map[int]float64{0: 3, 1: 1, 3: 2} {
		p := newPlanner(t, 10, maxMoves, []int64{1}, []int64{1, 1}, []int64{1, 1}, []int64{1, 1, 1})
		assert.InDelta(t, expected, p.bounder.maxGain(&p.source), 0, "MaxMoves %d", maxMoves)
		assert.GreaterOrEqual(t, p.bounder.maxHolesByAmounts(&p.source, p.shapes[0]), expected)
	}
}

func TestGreedyCreatesTheCheapestHoleFirst(t *testing.T) {
	p := newPlanner(t, 10, 1, []int64{1, 1}, []int64{3}, []int64{2, 2})
	p.makeGreedyPlans(1, false)
	require.Len(t, p.best.Moves, 1)
	assert.EqualValues(t, 2, p.best.Moves[0].Item)
}

func TestLocalSearchFindsAChain(t *testing.T) {
	p := newPlanner(t, 10, 0, []int64{4}, []int64{6, 1}, []int64{8})
	p.sequencer.Snapshot.Items[1].PinCause = snapshot.CausePinned
	p.makeGreedyPlans(1, false)
	require.Zero(t, p.gain)
	p.improveBySearch(1)
	assert.InDelta(t, 1, p.gain, 0)
}

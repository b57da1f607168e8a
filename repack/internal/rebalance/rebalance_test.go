package rebalance

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/stagetest"
	"github.com/snug/snug/repack/internal/workbudget"
)

// newModel returns the model of nodes of 10 CPUs, with a threshold of 8.
func newModel(nodes ...[]int64) *model {
	m := new(model)
	m.loadSnapshot(stagetest.Capture(stagetest.NewCluster(nodes...), snapshot.Options{Thresholds: map[string]int{"cpu": 80}}))
	return m
}

func TestMinMovesCountsOnlyItemsThatFitSomeNode(t *testing.T) {
	var minMoves []int32
	for _, s := range newModel([]int64{8}, []int64{6, 4}, []int64{1, 1, 1, 1, 1, 1, 1, 1, 1, 1}, []int64{9, 1}).sources {
		minMoves = append(minMoves, s.minMoves)
	}
	assert.Equal(t, []int32{1, 2, 0}, minMoves)
}

func TestFindBestFitEqualsALinearScan(t *testing.T) {
	random, nodes := rand.New(rand.NewPCG(1, 0)), make([][]int64, 200)
	for i := range nodes {
		nodes[i] = []int64{1 + random.Int64N(8), 1 + random.Int64N(2)}
	}
	m := newModel(nodes...)
	require.NotEmpty(t, m.candidates)
	for c := range int32(len(m.candidates)) {
		isFeasible := func(node int32) bool { return node%17 == c%17 }
		expected, expectedHasHeadroom, headrooms := int32(state.None), false, m.headrooms[0]
		for _, node := range m.destinations {
			if headrooms[node] < m.amountsOf(c)[0] {
				continue
			}
			expectedHasHeadroom = true
			if isFeasible(node) && (expected == state.None || headrooms[node] < headrooms[expected]) {
				expected = node
			}
		}
		best, hasHeadroom := m.findBestFit(c, isFeasible)
		require.Equal(t, expected, best, "candidate %d", c)
		require.Equal(t, expectedHasHeadroom, hasHeadroom, "candidate %d", c)
	}
}

// Greedily, the first source takes the headroom of the last node, which the second source needs.
func TestLocalSearchImprovesOnItsGreedyStart(t *testing.T) {
	for work, expectedOverloadedCount := range map[int64]int{1: 1, 1e6: 0} {
		m, budget := newModel([]int64{2, 7}, []int64{5, 5}, []int64{3}, []int64{7}), workbudget.New(t.Context(), work)
		var search localSearch
		search.findSolution(m, &budget, []int32{0, 1})
		assert.Equal(t, expectedOverloadedCount, search.score.overloadedCount, "work %d", work)
	}
}

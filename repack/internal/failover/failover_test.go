package failover

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/stagetest"
)

func newSimulator(nodes ...[]int64) *ordering.Simulator {
	sim := new(ordering.Simulator)
	sim.Begin(stagetest.Capture(stagetest.NewCluster(nodes...), snapshot.Options{}), 0)
	sim.RecordDaemons()
	return sim
}

func TestFirstNodeFails(t *testing.T) {
	for name, c := range map[string]struct {
		nodes           [][]int64
		exceedsCapacity bool
		expected        Answer
	}{
		"best fit needs backtracking": {[][]int64{{4, 3, 3}, {4}, {3, 3}}, false, Yes},
		"no node fits an item":        {[][]int64{{3}, {8}, {8}}, true, No},
		"only the search can tell":    {[][]int64{{3, 3, 2}, {6}, {6}}, false, No},
	} {
		var checker Checker
		sim := newSimulator(c.nodes...)
		checker.FailNodes(sim, slices.Collect(sim.Cluster.Nodes())[:1])
		assert.Equal(t, c.exceedsCapacity, checker.ExceedsCapacity(t.Context()), name)
		assert.Equal(t, c.expected, checker.Search(t.Context(), 1e6), name)
	}
}

func TestShortagesIgnoreFreedNodes(t *testing.T) {
	var checker Checker
	sim := newSimulator([]int64{2}, []int64{9}, []int64{9}, nil)
	assert.Equal(t, state.None, checker.FindCriticalNode(t.Context(), sim, nil))
	shortages := checker.FindShortages(t.Context(), sim, []int32{3})
	require.Len(t, shortages, 1, "all nodes are in one region")
	var region bitset.Set
	checker.FindRegion(&region, shortages[0])
	assert.Equal(t, 4, region.Len())
}

package ordering

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/snapshot"
)

// newSpreadSequencer returns a sequencer for one source node and one empty node in each zone. The
// source node of zone z has index z and replicaCounts[z] items, which spread with a skew of 1.
func newSpreadSequencer(t *testing.T, replicaCounts ...int) *Sequencer {
	cluster, selector := fit.NewCluster(), []fit.Requirement{{Key: "app", Operator: fit.Exists}}
	shape, err := cluster.Compile(fit.Request{Labels: map[string]string{"app": "web"}, Spread: []fit.Spread{{Selector: selector, TopologyKey: "zone", MaxSkew: 1}}})
	require.NoError(t, err)
	for index, count := range slices.Concat(replicaCounts, make([]int, len(replicaCounts))) {
		node, err := cluster.AddNode(fit.Node{Name: fmt.Sprint(index), Labels: map[string]string{"zone": fmt.Sprint(index % len(replicaCounts))}})
		require.NoError(t, err)
		for range count {
			_, err := cluster.Record("", shape, fit.Pick{Node: node})
			require.NoError(t, err)
		}
	}
	q := &Sequencer{Snapshot: new(snapshot.Snapshot)}
	require.NoError(t, q.Snapshot.Capture(cluster, snapshot.Options{}))
	return q
}

func TestEachZoneTakesOneNeutralMoveInAWave(t *testing.T) {
	q, assignment := newSpreadSequencer(t, 2, 2, 2), assignItems(3, 3, 4, 4, 5, 5)
	require.True(t, q.Compact(assignment))
	assert.Equal(t, []int32{1, 1, 1, 2, 2, 2}, listWaves(q))
	require.Empty(t, q.FindBlocked(assignment))
	assert.Equal(t, []int32{1, 1, 1, 2, 2, 2}, listWaves(q))
}

func TestNeutralMoveMayNotDependOnAnotherOfItsWave(t *testing.T) {
	// The moves in zone 1 exceed the skew unless the replacement in zone 0 has started.
	assert.ElementsMatch(t, []int32{1, 2}, newSpreadSequencer(t, 1, 2).FindBlocked(assignItems(2, 3, 3)))
}

package builder

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/workbudget"
)

// newCluster returns a node of 10 CPUs for each element of sizes, with items of those sizes.
func newCluster(t *testing.T, sizes ...[]int64) *fit.Cluster {
	cluster := fit.NewCluster()
	for i, items := range sizes {
		node, err := cluster.AddNode(fit.Node{Name: fmt.Sprint("n", i), Capacity: fit.Resources{"cpu": 10}})
		require.NoError(t, err)
		for k, size := range items {
			shape, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": size}})
			require.NoError(t, err)
			_, err = cluster.Place(fmt.Sprint(i, "/", k), shape, fit.Pick{Node: node})
			require.NoError(t, err)
		}
	}
	return cluster
}

// newBuilder returns a builder for which every node is a candidate. It lists no destination.
func newBuilder(t *testing.T, cluster *fit.Cluster, o snapshot.Options) *Builder {
	snap := new(snapshot.Snapshot)
	require.NoError(t, snap.Capture(cluster, o))
	for id := range cluster.Nodes() {
		snap.Nodes[id.Index()].Candidate = true
	}
	b, budget := new(Builder), workbudget.New(t.Context(), math.MaxInt64)
	b.Begin(&ordering.Sequencer{Snapshot: snap}, &budget, nil)
	return b
}

func listDestinations(b *Builder) (nodes []int32) {
	for _, m := range b.Plan.Moves {
		nodes = append(nodes, m.To)
	}
	return nodes
}

func TestDrainNodeMovesTheLargestItemFirst(t *testing.T) {
	b := newBuilder(t, newCluster(t, []int64{2, 5}, []int64{5}, []int64{8}), snapshot.Options{})
	b.AddDestinationsExcept(nil)
	require.True(t, b.DrainNode(0, math.MaxInt64))
	assert.Equal(t, []int32{1, 2}, listDestinations(b))
	assert.True(t, b.IsFreed(0))
	assert.False(t, b.MayFree(1), "it has received an item")
}

func TestFailedDrainChangesNothing(t *testing.T) {
	for expectedCause, o := range map[snapshot.Cause]snapshot.Options{snapshot.CauseNotFound: {}, snapshot.CauseMaxMoves: {MaxMoves: 1}} {
		b := newBuilder(t, newCluster(t, []int64{4, 4}, []int64{5}), o)
		b.AddDestinationsExcept(nil)
		require.False(t, b.DrainNode(0, math.MaxInt64))
		assert.Equal(t, expectedCause, b.Failure.Cause)
		assert.Empty(t, b.Plan.Moves)
		assert.True(t, b.Move(0), "the capacity is available again")
	}
}

func TestReserveIsUsedOnlyIfNoListedNodeFits(t *testing.T) {
	b := newBuilder(t, newCluster(t, []int64{3, 3}, nil, nil, []int64{6}), snapshot.Options{})
	b.AddDestinationsExcept([]int32{0, 1, 2})
	require.True(t, b.DrainNode(0, math.MaxInt64))
	assert.Equal(t, []int32{3, 2}, listDestinations(b))
}

func TestHintsPrecedeFirstFit(t *testing.T) {
	b := newBuilder(t, newCluster(t, []int64{3, 3}, nil, nil), snapshot.Options{})
	b.AddDestinationsExcept(nil)
	b.SetDestinationHints(&snapshot.Assignment{Moves: []snapshot.Relocation{{Item: 1, To: 2}}})
	require.True(t, b.DrainNode(0, math.MaxInt64))
	assert.Equal(t, []int32{2, 1}, listDestinations(b))
}

func TestUsageMovesWithItsItem(t *testing.T) {
	cluster := newCluster(t, []int64{1, 1}, nil, nil)
	require.NoError(t, cluster.SetLimit("cpu", fit.Limit{UsageCeiling: 80}))
	for _, id := range []string{"0/0", "0/1"} {
		p, _ := cluster.LookupPlacement(id)
		require.NoError(t, cluster.SetPlacementUsage(p, fit.Resources{"cpu": 5}))
	}
	b := newBuilder(t, cluster, snapshot.Options{})
	b.AddDestinationsExcept(nil)
	start := b.Checkpoint()
	require.True(t, b.Move(0))
	b.Rollback(start)
	require.True(t, b.DrainNode(0, math.MaxInt64))
	assert.Equal(t, []int32{1, 2}, listDestinations(b))
}

package ordering

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A uniformDescriber gives every item the same spec.
type uniformDescriber struct{ item snapshot.ItemSpec }

func (d uniformDescriber) DescribeItem(fit.Placement) snapshot.ItemSpec { return d.item }
func (uniformDescriber) DescribeHost(fit.NodeID) snapshot.HostSpec      { return snapshot.HostSpec{} }
func (uniformDescriber) DescribeGroup(string) snapshot.GroupSpec        { return snapshot.GroupSpec{} }
func (uniformDescriber) DescribeWorkload(string) snapshot.WorkloadSpec {
	return snapshot.WorkloadSpec{}
}

// newUniformSequencer returns a sequencer for four nodes of the given capacity, with an item of size 1
// on each of itemNodes.
func newUniformSequencer(t *testing.T, capacity int64, item snapshot.ItemSpec, itemNodes ...int) *Sequencer {
	cluster := fit.NewCluster()
	var nodes []fit.NodeID
	for i := range 4 {
		id, err := cluster.AddNode(fit.Node{Name: fmt.Sprint(i), Capacity: fit.Resources{"cpu": capacity}})
		require.NoError(t, err)
		nodes = append(nodes, id)
	}
	shape, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 1}})
	require.NoError(t, err)
	for _, node := range itemNodes {
		_, err := cluster.Place("", shape, fit.Pick{Node: nodes[node]})
		require.NoError(t, err)
	}
	q := &Sequencer{Snapshot: new(snapshot.Snapshot)}
	require.NoError(t, q.Snapshot.Capture(cluster, snapshot.Options{Describer: uniformDescriber{item}}))
	q.Restart(new(snapshot.Assignment))
	return q
}

// assignItems returns the assignment that moves item i to destinations[i], with rank i.
func assignItems(destinations ...int32) *snapshot.Assignment {
	t := new(snapshot.Assignment)
	for item, to := range destinations {
		t.Moves = append(t.Moves, snapshot.Relocation{Item: int32(item), To: to, Rank: int32(item)})
	}
	return t
}

func listWaves(q *Sequencer) (waves []int32) {
	for _, s := range q.Done {
		waves = append(waves, s.Wave)
	}
	return waves
}

func TestSourceHoldsItsCapacityUntilTheWaveEnds(t *testing.T) {
	q := newUniformSequencer(t, 1, snapshot.ItemSpec{}, 0, 1)
	wave, second := []Step{q.StepOf(snapshot.Relocation{Item: 0, To: 2})}, q.StepOf(snapshot.Relocation{Item: 1, To: 0})
	require.True(t, q.StartUnit(wave))
	assert.Equal(t, Rejection{Rules: rule.Resources}, q.Check(&second))
	q.EndWave(wave)
	assert.Zero(t, q.Check(&second))
}

func TestColocationLimitFollowsMovesAndRollbacks(t *testing.T) {
	q := newUniformSequencer(t, 8, snapshot.ItemSpec{Workload: "w"}, 0, 1)
	assert.True(t, q.ExceedsColocationLimit(1, 0))
	checkpoint, step := q.Checkpoint(), q.StepOf(snapshot.Relocation{Item: 0, To: 2})
	require.Zero(t, q.StartOne(&step))
	assert.False(t, q.ExceedsColocationLimit(1, 0))
	assert.True(t, q.ExceedsColocationLimit(1, 2))
	q.Rollback(checkpoint)
	other := q.StepOf(snapshot.Relocation{Item: 1, To: 3})
	require.Zero(t, q.StartOne(&other)) // which reuses the index of the placement that was rolled back
	assert.True(t, q.ExceedsColocationLimit(1, 0))
}

func TestOnlyItemsThatStopFirstCanSwap(t *testing.T) {
	assert.Len(t, newUniformSequencer(t, 1, snapshot.ItemSpec{}, 0, 1).FindBlocked(assignItems(1, 0)), 2)
	q := newUniformSequencer(t, 1, snapshot.ItemSpec{StopFirst: true}, 0, 1)
	require.Empty(t, q.FindBlocked(assignItems(1, 0)))
	assert.Equal(t, []int32{1, 1}, listWaves(q))
}

func TestCompactSeparatesWavesOnlyWhereALimitRequires(t *testing.T) {
	for workload, expectedWaves := range map[string][]int32{"": {1, 1, 1}, "w": {1, 2, 3}} {
		q := newUniformSequencer(t, 8, snapshot.ItemSpec{Workload: workload}, 0, 0, 0)
		require.True(t, q.Compact(assignItems(1, 2, 3)))
		assert.Equal(t, expectedWaves, listWaves(q))
	}
}

func TestPrunerKeepsOnlyTheMovesThatTheGoalNeeds(t *testing.T) {
	q, assignment := newUniformSequencer(t, 1, snapshot.ItemSpec{}, 0, 1), assignItems(2, 3)
	assignment.Freed = []int32{0}
	simulate := func() bool { return len(q.FindBlocked(assignment)) == 0 }
	require.True(t, simulate())
	new(Pruner).Prune(t.Context(), q, assignment, nil, simulate)
	require.Len(t, assignment.Moves, 1)
	assert.Zero(t, assignment.Moves[0].Item)
}

package snapshot

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
)

// A fakeDescriber describes items by placement index.
type fakeDescriber struct {
	items    []ItemSpec
	workload WorkloadSpec
}

func (d fakeDescriber) DescribeItem(p fit.Placement) ItemSpec { return d.items[p.Index()] }
func (d fakeDescriber) DescribeHost(fit.NodeID) HostSpec      { return HostSpec{} }
func (d fakeDescriber) DescribeGroup(string) GroupSpec        { return GroupSpec{} }
func (d fakeDescriber) DescribeWorkload(string) WorkloadSpec  { return d.workload }

// newCluster returns nodes with the given CPU capacities, and an item of 1 CPU on each of itemNodes.
func newCluster(t *testing.T, capacities []int64, itemNodes ...int) *fit.Cluster {
	cluster := fit.NewCluster()
	var nodes []fit.NodeID
	for i, capacity := range capacities {
		id, err := cluster.AddNode(fit.Node{Name: fmt.Sprint("n", i), Capacity: fit.Resources{"cpu": capacity}})
		require.NoError(t, err)
		nodes = append(nodes, id)
	}
	for _, node := range itemNodes {
		_, err := cluster.Record("", compileCPU(t, cluster, 1), fit.Pick{Node: nodes[node]})
		require.NoError(t, err)
	}
	return cluster
}

func compileCPU(t *testing.T, cluster *fit.Cluster, cpu int64) fit.Shape {
	shape, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": cpu}})
	require.NoError(t, err)
	return shape
}

func TestCaptureDerivesPinsAndBlockers(t *testing.T) {
	items := []ItemSpec{{Group: "g"}, {Group: "g", Pinned: true}, {Budgets: []string{"none"}}, {Daemon: true, Pinned: true}, {Ending: true}}
	var snap Snapshot
	require.NoError(t, snap.Capture(newCluster(t, []int64{8, 8, 8}, 0, 0, 1, 2, 1), Options{Describer: fakeDescriber{items: items}, Budgets: map[string]int{"none": 0}}))
	var causes []Cause
	for _, it := range snap.Items {
		causes = append(causes, it.PinCause)
	}
	assert.Equal(t, []Cause{CauseGroup, CausePinned, CauseBudget, 0, CauseEnding}, causes)
	assert.Equal(t, []int32{1, 2, state.None}, []int32{snap.Nodes[0].Blocker, snap.Nodes[1].Blocker, snap.Nodes[2].Blocker})
}

func TestNodesArePricedByCapacity(t *testing.T) {
	var snap Snapshot
	require.NoError(t, snap.Capture(newCluster(t, []int64{4, 12}), Options{}))
	assert.Equal(t, []int64{Micro / 2, 3 * Micro / 2}, []int64{snap.Nodes[0].Price, snap.Nodes[1].Price})
}

func TestEvictableCount(t *testing.T) {
	for _, c := range []struct {
		spec            WorkloadSpec
		observed, ready int
		expectedCount   int
		expectedCause   Cause
	}{
		{WorkloadSpec{}, 3, 3, 1, 0},
		{WorkloadSpec{}, 3, 2, 0, CauseUnavailable},
		{WorkloadSpec{Replicas: 4, MaxUnavailable: 2}, 3, 3, 1, 0},
		{WorkloadSpec{Replicas: 2}, 4, 4, 1, 0},
		{WorkloadSpec{HasBudget: true}, 5, 3, 2, 0},
		{WorkloadSpec{HasBudget: true}, 1, 1, 0, CauseLastReplica},
		{WorkloadSpec{RequireHandover: true, HasBudget: true}, 3, 3, 0, CauseNoHandover},
	} {
		count, cause := c.spec.EvictableCount(c.observed, c.ready)
		assert.Equal(t, c.expectedCount, count, "%+v", c)
		assert.Equal(t, c.expectedCause, cause, "%+v", c)
	}
}

func TestColocationLimit(t *testing.T) {
	assert.Equal(t, Concentration{4, 5}, WorkloadSpec{}.ColocationLimit(5, Concentration{1, 2}))
	assert.Equal(t, Concentration{5, 5}, WorkloadSpec{PrefersZones: true}.ColocationLimit(5, Concentration{5, 5}))
	assert.Equal(t, Concentration{4, 4}, WorkloadSpec{PrefersZones: true}.ColocationLimit(5, Concentration{1, 2}))
	assert.Equal(t, Concentration{2, 3}, WorkloadSpec{Quorum: true}.ColocationLimit(5, Concentration{1, 3}))
}

func TestImplicitBudgetLimitsOnlyMovesOfReadyReplicas(t *testing.T) {
	items := []ItemSpec{{Workload: "w", Budgets: []string{"pdb"}}, {Workload: "w"}, {Workload: "w"}, {Workload: "w", Unready: true}}
	var snap Snapshot
	o := Options{Describer: fakeDescriber{items, WorkloadSpec{MaxUnavailable: 3}}, Budgets: map[string]int{"pdb": 7}}
	require.NoError(t, snap.Capture(newCluster(t, []int64{8}, 0, 0, 0, 0), o))
	assert.Equal(t, []int32{7, 2}, snap.BudgetLimits)
	assert.Equal(t, []int32{0}, snap.BudgetsOf(0))
	assert.Equal(t, []int32{0, 1}, snap.MoveBudgetsOf(0))
	assert.Empty(t, snap.MoveBudgetsOf(3))
}

func TestOverlayIsUsedOnlyWhenNeeded(t *testing.T) {
	cluster := newCluster(t, []int64{8, 4}, 0)
	items := []ItemSpec{{}}
	var snap Snapshot
	require.NoError(t, snap.Capture(cluster, Options{Describer: fakeDescriber{items: items}}))
	assert.Same(t, cluster, snap.Cluster)

	items[0].Shape = compileCPU(t, cluster, 6)
	waiting := []fit.Shape{compileCPU(t, cluster, 3), compileCPU(t, cluster, 3)}
	require.NoError(t, snap.Capture(cluster, Options{Describer: fakeDescriber{items: items}, Waiting: waiting}))
	assert.Equal(t, []string{"n1", ""}, snap.ReservedNodes)
	assert.Equal(t, CauseReserved, snap.Items[snap.Nodes[1].Blocker].PinCause)
	assert.Equal(t, 1, cluster.NumPlacements())
}

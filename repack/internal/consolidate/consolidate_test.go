package consolidate

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/stagetest"
	"github.com/snug/snug/score"
)

func newPlanner(t *testing.T, o snapshot.Options, q *ordering.Sequencer, nodes ...[]int64) *Planner {
	p := new(Planner)
	p.beginCall(t.Context(), stagetest.Capture(stagetest.NewCluster(nodes...), o), q, false)
	require.NoError(t, p.localSearch.buildProblem(p))
	p.localSearch.inspectProblem()
	return p
}

func TestEveryGreedyRoundFreesTheLightNodes(t *testing.T) {
	for round := range greedyRounds {
		p := newPlanner(t, snapshot.Options{}, new(ordering.Sequencer), []int64{1}, []int64{6}, []int64{2}, []int64{10})
		p.drainGreedily(round)
		assert.ElementsMatch(t, []int32{0, 2}, p.best.Freed, "round %d", round)
	}
}

func TestLaterRoundsUseOtherNodeOrders(t *testing.T) {
	// With two moves, draining the lightest node frees one node, and draining by item count frees two.
	p := newPlanner(t, snapshot.Options{MaxMoves: 2}, new(ordering.Sequencer), []int64{1, 1}, []int64{3}, []int64{3}, []int64{2, 2})
	p.drainGreedily(0)
	require.Len(t, p.best.Freed, 1)
	p.drainGreedily(3)
	assert.ElementsMatch(t, []int32{1, 2}, p.best.Freed)
}

func TestCapacityModelSkipsOnlyNodesThatDoNotFit(t *testing.T) {
	var m capacityModel
	m.classifyNodes(stagetest.Capture(stagetest.NewCluster([]int64{3}, []int64{9}, []int64{3}), snapshot.Options{}))
	m.reset()
	assert.Equal(t, []bool{true, false}, []bool{m.tryRemove(0), m.tryRemove(1)}, "15 CPUs need two nodes")
	m.reset()
	assert.True(t, m.tryRemove(1))
}

func TestCordonSearchesFreeNodesUnderAScheduler(t *testing.T) {
	for name, stage := range map[string]func(*Planner){
		"searchCordons":           func(p *Planner) { p.drainGreedily(0) },
		"addCordonsIncrementally": (*Planner).addCordonsIncrementally,
	} {
		q := new(ordering.Sequencer)
		require.NoError(t, q.UseScheduler(score.LeastAllocated(nil)))
		p := newPlanner(t, snapshot.Options{NoIndirectMoves: true}, q, slices.Repeat([][]int64{{3}}, 9)...)
		stage(p)
		assert.Len(t, p.best.Freed, 6, name)
	}
}

func TestRepairKeepsCapacityForAFailure(t *testing.T) {
	p := newPlanner(t, snapshot.Options{SurviveFailure: true}, new(ordering.Sequencer), slices.Repeat([][]int64{{5}}, 8)...)
	p.drainGreedily(0)
	assert.Len(t, p.best.Freed, 3, "four nodes hold the items, and one more can fail")
}

func TestLocalSearchFindsAnIndirectMove(t *testing.T) {
	p := newPlanner(t, snapshot.Options{}, new(ordering.Sequencer), []int64{4}, []int64{6, 1}, []int64{8})
	p.snap.Nodes[1].Candidate, p.snap.Nodes[2].Candidate = false, false
	p.drainGreedily(0)
	require.Empty(t, p.best.Freed)
	found, err := p.runStages(0)
	require.NoError(t, err)
	assert.Equal(t, []int32{0}, p.best.Freed)
	assert.True(t, p.isOptimal(found))
}

// compileRequest returns the shape of r with size CPUs.
func compileRequest(t *testing.T, c *fit.Cluster, size int64, r fit.Request) fit.Shape {
	r.Resources = fit.Resources{"cpu": size}
	shape, err := c.Compile(r)
	require.NoError(t, err)
	return shape
}

func TestSecondSweepDrainsANodeWhoseAffinityTargetHasMoved(t *testing.T) {
	c := fit.NewCluster()
	target := compileRequest(t, c, 1, fit.Request{Labels: map[string]string{"app": "cache"}})
	dependent := compileRequest(t, c, 4, fit.Request{Affinity: []fit.Term{{Selector: []fit.Requirement{{Key: "app", Operator: fit.Exists}}, TopologyKey: "host"}}})
	for index, shapes := range [][]fit.Shape{{dependent}, {target, stagetest.CompileShape(c, 6)}, {stagetest.CompileShape(c, 5)}, nil} {
		name := fmt.Sprint(index)
		node, err := c.AddNode(fit.Node{Name: name, Capacity: fit.Resources{"cpu": 10}, Labels: map[string]string{"host": name}})
		require.NoError(t, err)
		for _, shape := range shapes {
			_, err := c.Record("", shape, fit.Pick{Node: node})
			require.NoError(t, err)
		}
	}
	p := new(Planner)
	p.beginCall(t.Context(), stagetest.Capture(c, snapshot.Options{}), new(ordering.Sequencer), false)
	order := []int32{0, 1}
	p.beginBuilder(nil)
	p.setDestinations(greedyStrategy{window: 1}, order)
	p.sweepNodes(order)
	assert.Equal(t, []int32{1, 0}, p.builder.Plan.Freed, "the dependent fits beside its target only once that has left node 1")
}

func TestGreedyDrainRanksNodesByTheScarcestResourceOfTheirPool(t *testing.T) {
	// CPU is scarce outside the tainted pool, so the nodes with more memory are the ones to free.
	c := fit.NewCluster()
	for index := range 10 {
		node := fit.Node{Name: fmt.Sprint(index), Capacity: fit.Resources{"cpu": 10, "memory": 10 + int64(index%2)*10}}
		request := fit.Request{}
		if index >= 8 {
			node.Capacity["cpu"], node.Taints = 100, []fit.Taint{{Key: "pool", Effect: fit.NoSchedule}}
			node.Labels, request.NodeSelector = map[string]string{"pool": "b"}, map[string]string{"pool": "b"}
			request.Tolerations = []fit.Toleration{{Key: "pool"}}
		}
		id, err := c.AddNode(node)
		require.NoError(t, err)
		_, err = c.Place("", compileRequest(t, c, 5, request), fit.Pick{Node: id})
		require.NoError(t, err)
	}
	p := new(Planner)
	p.beginCall(t.Context(), stagetest.Capture(c, snapshot.Options{}), new(ordering.Sequencer), false)
	require.NoError(t, p.localSearch.buildProblem(p))
	found := p.localSearch.inspectProblem()
	p.drainGreedily(0)
	assert.ElementsMatch(t, []int32{1, 3, 5, 7, 9}, p.best.Freed)
	assert.True(t, p.isOptimal(found), "the bound counts no capacity of one pool for the other")
}

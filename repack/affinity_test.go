package repack_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

// newAffinityRequest returns a request that must share a host with app.
func newAffinityRequest(app string, size int64) fit.Request {
	r := newAppRequest("with-"+app, size)
	r.Affinity = []fit.Term{{Selector: selectApp(app), TopologyKey: "host"}}
	return r
}

// recordAffinityPair records an affinity target and its dependent on node. Their IDs are app and
// "with-"+app.
func (s *planFixture) recordAffinityPair(app, node string, targetSize, dependentSize int64) {
	s.recordItem(app, node, newAppRequest(app, targetSize))
	s.recordItem("with-"+app, node, newAffinityRequest(app, dependentSize))
}

func TestAffinityPairsMoveTogether(t *testing.T) {
	s := newCPUFixture(t)
	for k := range 20 {
		node := fmt.Sprint("N", k)
		s.addNodes(node+"{}").recordAffinityPair(fmt.Sprint("cache", k), node, 1, 2)
	}
	assert.Len(t, s.consolidate().Freed, 13)
}

func TestDrainMovesAffinityTargetFirst(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{} B{8} C{5}")
	s.recordAffinityPair("cache", "A", 1, 3)
	plan, err := s.drainNodes("A")
	require.NoError(t, err)
	assert.Equal(t, "cache>C | with-cache>C", formatMoves(plan))
}

func TestAffinityTargetStaysWithPinnedDependent(t *testing.T) {
	s := newCPUFixture(t).addNodes("A1{} A2{1*} B{1*}")
	s.recordItem("cache", "A1", newAppRequest("cache", 1))
	web := newAppRequest("web", 9)
	web.Affinity = []fit.Term{{Selector: selectApp("cache"), TopologyKey: "rack"}}
	s.recordItem("web", "A2", web)
	s.items["web"] = repack.Item{Pinned: true}
	plan := s.consolidate()
	assert.Empty(t, plan.Moves)
	assert.Equal(t, "A1: cache is the affinity target of an item that cannot move with it", formatStay(plan, "A1"))
}

func TestMakeRoomMovesAffinityTarget(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{8*} B{}")
	s.recordItem("cache", "A", newAppRequest("cache", 1))
	plan, err := s.makeRoom(repack.Pending{Shape: s.compileRequest(newAffinityRequest("cache", 5))})
	require.NoError(t, err)
	assert.Equal(t, "cache>B", formatMoves(plan))
	assert.Equal(t, "B", plan.Members[0].Node)
}

func TestMakeRoomMovesAffinityDependents(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{} B{6*} C{3*}")
	s.recordAffinityPair("cache", "A", 4, 1)
	plan, err := s.makeRoom(repack.Pending{Shape: s.compileShape(9)})
	require.NoError(t, err)
	assert.Equal(t, "cache>C | with-cache>C", formatMoves(plan))
}

func TestDrainedNodeIsNoDomainIfTaintsAreHonoured(t *testing.T) {
	s := newCPUFixture(t)
	s.requestSpec = func(size int) fit.Request {
		r := newHostSpreadRequest(size)
		r.Spread[0].HonorTaints = true
		return r
	}
	assert.Len(t, s.addNodes("A{1} B{1} C{1}").consolidate().Freed, 2)
}

func TestGroupMovesWithinALevel(t *testing.T) {
	s := newCPUFixture(t).addNodes("A1{5g} A2{5g} B1{5*} C1{5*} C2{6*} D1{4*} D2{4*}")
	s.opts.Fabric, _ = topology.FromLabels("rack")
	s.opts.Groups = map[string]repack.Group{"g": {Within: "rack"}}
	plan, err := s.drainNodes("A1 A2")
	require.NoError(t, err)
	for _, m := range plan.Moves {
		assert.True(t, strings.HasPrefix(m.To, "D"), m)
	}
}

func TestEvacuate(t *testing.T) {
	s := newGPUFixture(t).addNodes("A{2,2,2*,2} B{6} C{8}")
	var unhealthy []int
	for _, id := range []string{"A0", "A1", "A2"} {
		p, _ := s.cluster.LookupPlacement(id)
		info, _ := s.cluster.Placement(p)
		unhealthy = slices.AppendSeq(unhealthy, info.GPUs.Devices.All())
	}
	spec := s.nodeSpec("A", 0)
	spec.GPUs.Unhealthy = gpu.SetOf(unhealthy...)
	require.NoError(t, s.cluster.UpdateNode(s.nodeID("A"), spec))
	evacuate := func() (*repack.Plan, error) {
		return s.runGoal(func(p *repack.Planner, dst *repack.Plan) error { return p.Evacuate(t.Context(), dst) })
	}

	plan, err := evacuate()
	require.ErrorIs(t, err, fit.ErrNoFit)
	assert.Equal(t, "A0>B", formatMoves(plan))
	assert.Equal(t, "[A: A1 fits on no other node A: A2 is pinned]", fmt.Sprint(plan.Stays))

	s.addNodes("D{}").editItem("A2", func(it *repack.Item) { it.Pinned = false })
	plan, err = evacuate()
	require.NoError(t, err)
	assert.Len(t, plan.Moves, 3, "A3 is on healthy devices")
}

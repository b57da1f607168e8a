package repack_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

func TestMakeRoomObeysASmallWorkBudget(t *testing.T) {
	for work, expected := range map[int64]error{0: nil, 1: nil, 2: fit.ErrNoFit} {
		s := newGPUFixture(t).addNodes("A{4} B{4*,2} C{6*}") // it takes a chain, which no greedy round finds
		s.opts.Work = work
		var plan repack.Plan
		assert.Equal(t, expected, s.newPlanner().MakeRoom(t.Context(), &plan, repack.Pending{Shape: s.compileShape(8)}), "Work %d", work)
		assert.True(t, expected == nil || plan.CutShort)
	}
}

func TestMakeRoomCases(t *testing.T) {
	const none = -1
	for _, c := range []struct {
		name, cluster         string
		pending, moves, waves int
	}{
		{"one down at a time", "A{2b,2b} B{4*}", 8, 2, 2},
		{"no single move will do", "A{4,2,1} B{4,2} C{4,2,1}", 4, 2, 0},
		{"one large for four small", "A{1,1,1,1} B{4} C{4*}", 8, 1, 1},
		{"it fits already", "A{4} B{5}", 4, 0, 0},
		{"too little in all", "A{5} B{4}", 8, none, 0},
		{"too large for any node", "A{1} B{1}", 9, none, 0},
		{"a chain", "A{4} B{4*,2} C{6*}", 8, 2, 2},
		{"a trade", "A{4} B{4*,2}", 6, 2, 2},
		{"a trade with no room to start", "A{3*,3} B{3*,3} C{4*,4}", 4, none, 0},
		{"a trade that deadlocks", "A{3*,3} B{2*,5}", 3, none, 0},
		{"a trade of items that stop first", "A{3*,4s} B{3*,3s}", 3, none, 0},
		{"a circle of items that stop first", "A{1*,5s} B{3*,4s}", 3, 2, 1},
		{"the same circle starting first", "A{1*,5} B{3*,4}", 3, none, 0},
		{"a group goes whole", "A{1g} B{5*,1g} C{7*}", 8, 2, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newGPUFixture(t).addNodes(c.cluster)
			s.opts.Budgets = map[string]int{"b": 1}
			plan, err := s.makeRoom(repack.Pending{Shape: s.compileShape(c.pending)})
			assert.False(t, plan.CutShort)
			if c.moves == none {
				require.ErrorIs(t, err, fit.ErrNoFit)
				assert.Empty(t, plan.Moves)
				assert.Empty(t, plan.Members)
				return
			}
			require.NoError(t, err)
			assert.Len(t, plan.Moves, c.moves, formatMoves(plan))
			assert.Len(t, plan.Members, 1)
			assert.LessOrEqual(t, plan.Bound, float64(c.moves))
			if c.waves > 0 {
				assert.Equal(t, c.waves, plan.Waves())
			}
		})
	}
}

func TestMakeRoomReportsCauses(t *testing.T) {
	s := newGPUFixture(t).addNodes("A{2b,2b} B{4*} C{5} D{1,1,1}")
	s.opts.Budgets, s.opts.MaxMoves = map[string]int{"b": 0}, 2
	five := s.compileShape(5)
	s.opts.Filter.Allow = func(shape fit.Shape, _ fit.NodeID) bool { return shape != five }
	plan, err := s.makeRoom(repack.Pending{Shape: s.compileShape(8)})
	require.ErrorIs(t, err, fit.ErrNoFit)
	assert.Equal(t, "[A: A0 is blocked by a disruption budget B: B0 is pinned C: C0 fits on no other node "+
		"D: its moves would exceed the limit on moves]", fmt.Sprint(plan.Stays))
}

func TestMakeRoomCordonsAfterTheLastArrival(t *testing.T) {
	s := newGPUFixture(t).addNodes("A{4} B{4*,2}")
	plan, err := s.makeRoom(repack.Pending{Shape: s.compileShape(6)})
	require.NoError(t, err)
	assert.Equal(t, "B1>A | A0>B", formatMoves(plan))
	assert.Equal(t, []repack.Cordon{{Node: "A", Wave: 2}}, plan.Cordons)
}

func TestMakeRoomPrefersCheapMoves(t *testing.T) {
	s := newGPUFixture(t).addNodes("A{1,1,1,1} B{4} C{4*}")
	s.editItem("B0", func(it *repack.Item) { it.Cost = 5 })
	for k := range 4 {
		s.editItem(fmt.Sprint("A", k), func(it *repack.Item) { it.Cost = 1 })
	}
	plan, err := s.makeRoom(repack.Pending{Shape: s.compileShape(8)})
	require.NoError(t, err)
	assert.Equal(t, []float64{4, 1}, []float64{plan.Disruption, plan.Bound})
}

func TestMakeRoomForContiguousGPUs(t *testing.T) {
	runs, err := gpu.Runs(8, gpu.RunOptions{})
	require.NoError(t, err)
	s := newGPUFixture(t)
	s.nodeSpec = func(name string, _ int) fit.Node {
		return fit.Node{Name: name, GPUs: gpu.Devices{Count: 8, Allowed: runs}}
	}
	s.addNodes("A{} B{}")
	for node, devices := range map[string][]int{"A": {1, 2, 5}, "B": {0, 3, 4, 7}} {
		for _, d := range devices {
			_, err := s.cluster.Record(fmt.Sprint(node, d), s.compileShape(1), fit.Pick{Node: s.nodeID(node), GPUs: gpu.Grant{Devices: 1 << d}})
			require.NoError(t, err)
		}
	}
	plan, err := s.makeRoom(repack.Pending{Shape: s.compileShape(4)})
	require.NoError(t, err)
	assert.Equal(t, "A5>B", formatMoves(plan))
	assert.Equal(t, gpu.Set(0b0111_1000), plan.Members[0].Pick.GPUs.Devices)
}

func TestMakeRoomMovesConflictingItemOnAnotherNode(t *testing.T) {
	s := newCPUFixture(t).addNodes("A1{} A2{8*} B1{8*}")
	s.recordItem("competitor", "A2", fit.Request{Resources: fit.Resources{"cpu": 1}, Labels: map[string]string{"app": "db"}})
	antiAffine := s.requestSpec(9)
	antiAffine.AntiAffinity = []fit.Term{{TopologyKey: "rack", Selector: []fit.Requirement{{Key: "app", Operator: fit.Exists}}}}
	plan, err := s.makeRoom(repack.Pending{Shape: s.compileRequest(antiAffine)})
	require.NoError(t, err)
	assert.Equal(t, "competitor>B1", formatMoves(plan))
}

func newRackFabric(t testing.TB) *topology.Fabric {
	f, err := topology.FromLabels("rack")
	require.NoError(t, err)
	return f
}

func TestMakeRoomForAGang(t *testing.T) {
	const cluster = "A1{} A2{1,1,1} A3{4*} B1{1} B2{2} B3{5*} C1{} C2{6*}"
	for name, c := range map[string]struct {
		gang  func(*planFixture) topology.Gang
		moves int
		nodes string
	}{
		"anywhere": {func(s *planFixture) topology.Gang {
			return topology.Gang{Parts: []topology.Part{{Shape: s.compileShape(8), Count: 3}}}
		}, 1, "A1 C1 B"},
		"in one rack": {func(s *planFixture) topology.Gang {
			return topology.Gang{Parts: []topology.Part{{Shape: s.compileShape(8), Count: 2}}, Required: "rack"}
		}, 2, "B1 B2"},
		"in segments": {func(s *planFixture) topology.Gang {
			return topology.Gang{Parts: []topology.Part{{Shape: s.compileShape(8), Count: 4, Within: "rack", Segment: 2}}}
		}, 5, "B1 B2 A1 A2"},
		"beside a survivor": {func(s *planFixture) topology.Gang {
			return topology.Gang{Parts: []topology.Part{{Shape: s.compileShape(8), Count: 3, Survivors: s.nodeIDs("A3")}}, Required: "rack"}
		}, 3, "A1 A2"},
		"in two parts": {func(s *planFixture) topology.Gang {
			return topology.Gang{Parts: []topology.Part{{Shape: s.compileShape(4), Count: 1}, {Shape: s.compileShape(8), Count: 2}}, Required: "rack"}
		}, 3, "A1 A2 A3"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newGPUFixture(t).addNodes(cluster)
			s.opts.Fabric = newRackFabric(t)
			plan, err := s.makeRoom(repack.Pending{Gang: c.gang(s)})
			require.NoError(t, err)
			var nodes []string
			for _, m := range plan.Members {
				nodes = append(nodes, s.cluster.NodeName(m.Pick.Node))
			}
			assert.Len(t, plan.Moves, c.moves, formatMoves(plan))
			assert.Contains(t, strings.Join(nodes, " "), c.nodes)
		})
	}
}

func TestMakeRoomDoesNotMoveRunningMembers(t *testing.T) {
	s := newGPUFixture(t).addNodes("A1{4,1,1,1} B1{4*}")
	s.opts.Fabric = newRackFabric(t)
	gang := topology.Gang{Parts: []topology.Part{{Shape: s.compileShape(4), Count: 2, Survivors: s.nodeIDs("A1")}}, Required: "rack"}
	plan, err := s.makeRoom(repack.Pending{Gang: gang})
	require.NoError(t, err)
	assert.Len(t, plan.Moves, 3, "moving the survivor would take one")
}

func TestMakeRoomForALargeGang(t *testing.T) {
	s := newGPUFixture(t)
	for k := range 256 {
		s.addNodes(fmt.Sprintf("n%dx{%s}", k, strings.Repeat("1,", 1+k%7)))
	}
	plan, err := s.makeRoom(repack.Pending{Gang: topology.Gang{Parts: []topology.Part{{Shape: s.compileShape(8), Count: 64}}}})
	require.NoError(t, err)
	assert.Len(t, plan.Moves, 37+2*27)
	assert.Equal(t, 91.0, plan.Bound)
	assert.False(t, plan.CutShort)
}

func TestMakeRoomAmongSpreadApps(t *testing.T) {
	s := newCPUFixture(t)
	rng := rand.New(rand.NewPCG(1, 1))
	for k := range 300 {
		name := fmt.Sprintf("%c%dx", 'A'+rng.IntN(3), k)
		s.addNodes(name + []string{"{}", "{}", "=100{11*}"}[k%3])
		if app := fmt.Sprint(rng.IntN(10)); k%3 < 2 {
			r := s.requestSpec(1)
			r.Labels = map[string]string{"app": app}
			r.Spread = []fit.Spread{{TopologyKey: "rack", MaxSkew: 1, Selector: []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{app}}}}}
			s.recordItem(name+"i", name, r)
		}
	}
	whole := s.requestSpec(10)
	for id := range s.cluster.Nodes() {
		if s.cluster.Balance(id, "cpu").Capacity == 10 {
			whole.NodeAffinity = append(whole.NodeAffinity, fit.NodeTerm{Names: []string{s.cluster.NodeName(id)}})
		}
	}
	s.opts.Work = 1
	var plan repack.Plan
	p := s.newPlanner()
	require.NoError(t, p.MakeRoom(t.Context(), &plan, repack.Pending{Gang: topology.Gang{Parts: []topology.Part{{Shape: s.compileRequest(whole), Count: 200}}}}))
	assert.Len(t, plan.Moves, 200)
	require.NoError(t, p.Verify(&plan))
}

func TestPreemption(t *testing.T) {
	for _, c := range []struct {
		name, cluster string
		priorities    map[string]int
		expected      string
	}{
		{"moves come first", "A{4} B{2,2}", nil, "A0>B"},
		{"the least important goes", "A{8} B{8} C{8}", map[string]int{"A0": 5, "B0": -3, "C0": 1}, "B0>"},
		{"two lesser before one greater", "A{8} B{4,4}", map[string]int{"A0": 2, "B0": 1, "B1": 1}, "B0> B1>"},
		{"the fewest of equals", "A{4,4} B{8}", nil, "B0>"},
		{"what can move is moved", "A{6,2} B{6*}", nil, "A0> A1>B"},
		{"a victim elsewhere makes room for a move", "A{4} B{4*,4}", map[string]int{"A0": 99}, "B1> | A0>B"},
		{"a group goes whole", "A{8g} B{4g,4*}", nil, "A0> B0>"},
		{"equals are safe", "A{8}", map[string]int{"A0": 10}, ""},
		{"so are pinned items, and budgets of 0", "A{8*} B{8b}", nil, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newGPUFixture(t).addNodes(c.cluster)
			s.opts.Budgets = map[string]int{"b": 0}
			for id, priority := range c.priorities {
				s.editItem(id, func(it *repack.Item) { it.Priority = priority })
			}
			w := repack.Pending{Shape: s.compileShape(8), Priority: 10}
			if _, err := s.makeRoom(w); c.name != "moves come first" {
				require.ErrorIs(t, err, fit.ErrNoFit)
			}
			w.Preempt = true
			plan, _ := s.makeRoom(w)
			assert.ElementsMatch(t, strings.Fields(c.expected), strings.Fields(formatMoves(plan)))
		})
	}
}

func TestPreemptingWhatCannotMove(t *testing.T) {
	for _, c := range []struct {
		name, cluster string
		min, pending  int
		expected      string
	}{
		{"a pinned item", "A{8*}", 0, 8, "A0>"},
		{"it is stopped though it would fit elsewhere", "A{4*} B{4d}", 0, 8, "A0>"},
		{"a pinned group goes whole", "A{4*g,4d} B{2*g,6d}", 0, 4, "A0> B0>"},
		{"a member above the minimum goes alone", "A{4*g,4d} B{2*g,6d}", 1, 4, "A0>"},
		{"so does one that is not the first", "A{2*g,6d} B{4*g,4d}", 1, 4, "B0>"},
		{"two above the minimum", "A{2g,2g,4d} B{1g,1g,6d}", 2, 4, "A0> A1>"},
		{"one too many takes the rest along", "A{2g,2g,4d} B{1g,1g,6d}", 3, 4, "A0> A1> B0> B1>"},
		{"a budget does not refill for victims", "A{4b,4b}", 0, 8, ""},
		{"so another node is taken", "A{4b,4b} B{2,3,3}", 0, 8, "B0> B1> B2>"},
		{"the move goes before the victim", "A{6b,2b} B{6d}", 0, 8, "A1>B | A0>"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newGPUFixture(t).addNodes(c.cluster)
			s.opts.Budgets, s.opts.Groups = map[string]int{"b": 1}, map[string]repack.Group{"g": {Min: c.min}}
			for id := range s.items {
				s.editItem(id, func(it *repack.Item) { it.Preemptible = true })
			}
			plan, _ := s.makeRoom(repack.Pending{Shape: s.compileShape(c.pending), Preempt: true, Priority: 1})
			assert.ElementsMatch(t, strings.Fields(c.expected), strings.Fields(formatMoves(plan)))
			assert.False(t, plan.CutShort)
		})
	}
}

func TestRunningMembersAreNotPreempted(t *testing.T) {
	s := newGPUFixture(t).addNodes("A1{4*,4d}")
	s.editItem("A10", func(it *repack.Item) { it.Preemptible = true })
	gang := topology.Gang{Parts: []topology.Part{{Shape: s.compileShape(4), Count: 2, Survivors: s.nodeIDs("A1")}}}
	_, err := s.makeRoom(repack.Pending{Gang: gang, Preempt: true, Priority: 1})
	require.ErrorIs(t, err, fit.ErrNoFit)
}

func TestMakeRoomByEviction(t *testing.T) {
	s := newGPUFixture(t).addNodes("A{4,2,1} B{4,2} C{4,2,1}")
	s.opts.EvictOnly, s.opts.Scorer = true, score.LeastAllocated(score.Weights{fit.GPU: 1})
	plan, err := s.makeRoom(repack.Pending{Shape: s.compileShape(4)})
	require.NoError(t, err)
	assert.Len(t, plan.Moves, 2)
}

func TestMakeRoomCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	s := newGPUFixture(t).addNodes("A{4} B{4}")
	w := repack.Pending{Shape: s.compileShape(8)}
	plan, err := s.runGoal(func(p *repack.Planner, dst *repack.Plan) error { return p.MakeRoom(ctx, dst, w) })
	require.ErrorIs(t, err, fit.ErrNoFit)
	assert.True(t, plan.CutShort)
}

func TestMakeRoomRejectsInvalidInput(t *testing.T) {
	s := newGPUFixture(t).addNodes("A{4}")
	part := []topology.Part{{Shape: s.compileShape(1), Count: 1}}
	for expected, w := range map[error][]repack.Pending{
		fit.ErrInvalid: {{}, {Shape: s.compileShape(1), Gang: topology.Gang{Parts: part}}, {Gang: topology.Gang{Parts: part, Required: "rack"}}},
		fit.ErrStale:   {{Shape: newGPUFixture(t).compileShape(1)}, {Gang: topology.Gang{Parts: []topology.Part{{Count: 1}}}}},
	} {
		for _, pending := range w {
			plan := repack.Plan{Savings: 1}
			require.ErrorIs(t, s.newPlanner().MakeRoom(t.Context(), &plan, pending), expected)
			assert.Equal(t, repack.Plan{Savings: 1}, plan)
		}
	}
}

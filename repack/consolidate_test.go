package repack_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

func TestConsolidateCases(t *testing.T) {
	var fullNodes strings.Builder
	for k := range 698 {
		fmt.Fprintf(&fullNodes, "n%dx{8} ", k)
	}
	for _, c := range []struct {
		name, cluster string
		freed, moves  int
		stay          string
	}{
		{"all are underused", "A{1} B{1} C{1}", 2, 2, ""},
		{"nothing moves onto a freed node", "A{6} B{8*} C{1}", 1, 1, "B: B0 is pinned"},
		{"an item fits nowhere", "A{3} B{8*} C{8*}", 0, 0, "A: A0 fits on no other node"},
		{"a hole counts once", "A{3} B{3} C{6*}", 1, 1, ""},
		{"no partial drain", "A{2,2} B{7*} C{9*} D{9*}", 0, 0, "A: no way was found to move all its items together"},
		{"daemons", "A{5d,1} B{5d,2}", 1, 1, ""},
		{"none is underused", "A{3,3} B{3,3} C{3,3}", 1, 2, ""},
		{"stepping aside", "A{4} B{6*,1} C{8*}", 1, 2, ""},
		{"first fit fails", "S{3,2,2} A{6*} B{7*}", 1, 3, ""},
		{"a needle", fullNodes.String() + "Y{4} Z{4}", 1, 1, ""},
		{"empty nodes need no moves", "A{} B{2d} C{4*}", 2, 0, ""},
		{"a pinned daemon keeps nothing", "A{1*d} B{4*}", 1, 0, ""},
		{"no nodes", "", 0, 0, ""},
		{"a group moves whole", "A{2g} B{5*,2g} C{6*}", 1, 2, ""},
		{"a pinned member holds its group", "A{2g} B{5g*} C{6*}", 0, 0, "A: A0 is in a group that cannot move"},
		{"a group trades on its own room", "A{2g} B{5*,3g} C{7*}", 1, 2, ""},
		{"a circle of items that stop first steps aside", "A{2} B{4*,5s} C{5*,4s}", 1, 3, ""},
		{"an overcommitted node takes what needs no room", "A{0} B{0} C{10*,10*}", 2, 2, ""},
		{"a swap needs spare room", "A{1} B{6*,4} C{7*,2} D{6*,3}", 1, 1, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newCPUFixture(t).addNodes(c.cluster)
			plan := s.consolidate()
			assert.Len(t, plan.Freed, c.freed)
			assert.Len(t, plan.Moves, c.moves)
			assert.Len(t, plan.Stays, s.cluster.NumNodes()-c.freed)
			assert.InDelta(t, c.freed, plan.Savings, 1e-9)
			if c.stay != "" {
				assert.Equal(t, c.stay, formatStay(plan, c.stay[:1]))
			}
		})
	}
}

func TestIndirectMoveComesFirst(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{4} B{6*,1} C{8*}")
	assert.Equal(t, "B1>C | A0>B", formatMoves(s.consolidate()))
	s.opts.NoStepAside = true
	assert.Empty(t, s.consolidate().Moves)
}

func newPricedType(name string, price float64, capacity fit.Resources) repack.NodeType {
	return repack.NodeType{Name: name, Price: price, Node: fit.Node{Capacity: capacity}}
}

func TestReplacement(t *testing.T) {
	t.Run("one by two", func(t *testing.T) {
		s := newCPUFixture(t).addNodes("A=16{5,5}")
		s.hosts["A"] = repack.Host{Price: 16}
		s.opts.Types = []repack.NodeType{newPricedType("small", 6, fit.Resources{"cpu": 6})}
		plan := s.consolidate()
		assert.Len(t, plan.Added, 2)
		assert.Equal(t, 4.0, plan.Savings)
	})
	for _, full := range []int{0, 1, 150} {
		t.Run(fmt.Sprint("two by one among ", full), func(t *testing.T) {
			s := newCPUFixture(t)
			s.nodeSpec = func(name string, _ int) fit.Node {
				s.hosts[name] = repack.Host{Price: 10}
				return fit.Node{Name: name, Capacity: fit.Resources{"cpu": 8, "memory": 32}}
			}
			s.requestSpec = func(size int) fit.Request {
				return fit.Request{Resources: fit.Resources{"cpu": int64(size), "memory": min(32, int64(size)*8+1)}}
			}
			for k := range full {
				s.addNodes(fmt.Sprintf("f%dx{8}", k))
			}
			s.addNodes("A{3} B{3}")
			s.opts.Types = []repack.NodeType{newPricedType("large", 13, fit.Resources{"cpu": 8, "memory": 64})}
			plan := s.consolidate()
			assert.Equal(t, []string{"A", "B"}, plan.Freed)
			assert.Equal(t, 7.0, plan.Savings)
		})
	}
	t.Run("nothing is cheaper", func(t *testing.T) {
		s := newCPUFixture(t).addNodes("A{3,3,3}")
		s.hosts["A"] = repack.Host{Price: 10}
		s.opts.Types = []repack.NodeType{newPricedType("ten", 10, fit.Resources{"cpu": 10}), newPricedType("five", 6, fit.Resources{"cpu": 5})}
		plan := s.consolidate()
		assert.Empty(t, plan.Freed)
		assert.Empty(t, plan.Added)
	})
	t.Run("daemons rule out the cheaper type", func(t *testing.T) {
		s := newCPUFixture(t).addNodes("A{3,2d} B{3,2d}")
		s.hosts = map[string]repack.Host{"A": {Price: 10}, "B": {Price: 10}}
		s.opts.Types = []repack.NodeType{newPricedType("six", 5, fit.Resources{"cpu": 6}), newPricedType("eight", 8, fit.Resources{"cpu": 8})}
		for k := range s.opts.Types {
			s.opts.Types[k].Daemons = []fit.Shape{s.compileShape(2)}
		}
		assert.Equal(t, []repack.Addition{{Name: "eight-1", Type: "eight"}}, s.consolidate().Added)
	})
	t.Run("an empty node keeps its pool's size", func(t *testing.T) {
		s := newCPUFixture(t).addNodes("A{}")
		s.opts.MinNodes = map[string]int{"": 1}
		s.opts.Types = []repack.NodeType{newPricedType("four", 0, fit.Resources{"cpu": 4}), newPricedType("twelve", 0, fit.Resources{"cpu": 12})}
		assert.Equal(t, []repack.Addition{{Name: "four-1", Type: "four"}}, s.consolidate().Added)
	})
	t.Run("by capacity without prices", func(t *testing.T) {
		s := newCPUFixture(t).addNodes("A=16{3}")
		s.opts.Types = []repack.NodeType{newPricedType("four", 0, fit.Resources{"cpu": 4}), newPricedType("twelve", 0, fit.Resources{"cpu": 12})}
		plan := s.consolidate()
		assert.Equal(t, []repack.Addition{{Name: "four-1", Type: "four"}}, plan.Added)
		assert.Equal(t, 1.5, plan.Savings) // the average type has 8
	})
}

func newHostSpreadRequest(size int) fit.Request {
	return fit.Request{Resources: fit.Resources{"cpu": int64(size)}, Labels: map[string]string{"app": "web"},
		Spread: []fit.Spread{{TopologyKey: "host", MaxSkew: 1, Selector: []fit.Requirement{{Key: "app", Operator: fit.Exists}}}}}
}

func TestDrainingNodeIsStillADomain(t *testing.T) {
	s := newCPUFixture(t)
	s.requestSpec = newHostSpreadRequest
	plan := s.addNodes("A{1} B{1} C{1}").consolidate()
	assert.Empty(t, plan.Moves)
	assert.Equal(t, "A: A0 fits on no other node", formatStay(plan, "A"))
}

func TestObjectivesAndCosts(t *testing.T) {
	const cluster = "A=20{6} B{3} C{3} D{4*}"
	s := newCPUFixture(t).addNodes(cluster)
	s.opts.Filter.Nodes = s.nodeSet("D")
	s.hosts = map[string]repack.Host{"A": {Price: 9}, "B": {Price: 2}, "C": {Price: 2}, "D": {Price: 2}}
	assert.Equal(t, []string{"A"}, s.consolidate().Freed)
	s.editItem("A0", func(it *repack.Item) { it.Cost = 9 })
	assert.Equal(t, []string{"B", "C"}, s.consolidate().Freed, "the move costs all that it saves")
	s.editItem("A0", func(it *repack.Item) { it.Cost = 6 })
	assert.Equal(t, []string{"B", "C"}, s.consolidate().Freed, "A gains 3, and the other two 4")
	s.editItem("A0", func(it *repack.Item) { it.Cost = 0 })
	s.opts.Objective = repack.FewestNodes
	assert.Equal(t, []string{"B", "C"}, s.consolidate().Freed)

	s = newCPUFixture(t).addNodes("A{1} B{1*}")
	s.editItem("A0", func(it *repack.Item) { it.Cost = 1 })
	assert.Equal(t, "A: freeing it would save no more than the moves cost", formatStay(s.consolidate(), "A"))
}

func TestLimits(t *testing.T) {
	const cluster = "A{1b,1b} B{1b,1b} C{1b,1b} D=20{1*}"
	limited := func(t *testing.T, change func(*planFixture)) *repack.Plan {
		s := newCPUFixture(t).addNodes(cluster)
		s.opts.Objective, s.opts.Budgets = repack.FewestNodes, map[string]int{"b": 100}
		change(s)
		return s.consolidate()
	}
	t.Run("none", func(t *testing.T) {
		plan := limited(t, func(*planFixture) {})
		assert.Equal(t, []int{3, 1}, []int{len(plan.Freed), plan.Waves()})
		assert.Equal(t, []repack.Cordon{{Node: "A", Wave: 1}, {Node: "B", Wave: 1}, {Node: "C", Wave: 1}}, plan.Cordons)
		assert.False(t, plan.CutShort)
	})
	t.Run("budget", func(t *testing.T) {
		assert.Equal(t, 2, limited(t, func(s *planFixture) { s.opts.Budgets["b"] = 4 }).Waves())
		plan := limited(t, func(s *planFixture) { s.opts.Budgets["b"] = 0 })
		assert.Equal(t, "A: A0 is blocked by a disruption budget", formatStay(plan, "A"))
	})
	t.Run("moves", func(t *testing.T) {
		plan := limited(t, func(s *planFixture) { s.opts.MaxMoves = 5 })
		assert.Len(t, plan.Freed, 2)
	})
	t.Run("draining", func(t *testing.T) {
		plan := limited(t, func(s *planFixture) { s.opts.MaxDraining = 1 })
		assert.Equal(t, []int{3, 3}, []int{len(plan.Freed), plan.Waves()})
	})
	t.Run("pool", func(t *testing.T) {
		plan := limited(t, func(s *planFixture) {
			s.hosts = map[string]repack.Host{"A": {Pool: "p"}, "B": {Pool: "p"}}
			s.opts.MinNodes = map[string]int{"p": 2}
		})
		assert.Equal(t, []string{"C"}, plan.Freed)
	})
	t.Run("candidates", func(t *testing.T) {
		plan := limited(t, func(s *planFixture) { s.opts.Candidates = s.nodeSet("B D") })
		assert.Equal(t, []string{"B"}, plan.Freed)
		assert.Len(t, plan.Stays, 1)
	})
	t.Run("headroom", func(t *testing.T) {
		plan := limited(t, func(s *planFixture) { require.NoError(t, s.cluster.SetLimit("cpu", fit.Limit{Ceiling: 25})) })
		assert.Len(t, plan.Freed, 2)
	})
	t.Run("a group too large for its budget", func(t *testing.T) {
		s := newCPUFixture(t).addNodes("A{1gb,1gb} B{1*}")
		s.opts.Budgets = map[string]int{"b": 1}
		assert.Equal(t, repack.CauseBudget, s.consolidate().Stays[0].Cause)
	})
	t.Run("a group that stops first takes a whole wave's budget", func(t *testing.T) {
		s := newCPUFixture(t).addNodes("A{2gbs,1b} B{2gbs,1b} C{3*}")
		s.opts.Budgets = map[string]int{"b": 2}
		assert.Equal(t, "B0>C A0>C | A1>C B1>C", formatMoves(s.consolidate()))
	})
	t.Run("a group on too many draining nodes", func(t *testing.T) {
		s := newCPUFixture(t).addNodes("A{1g} B{1g} C{1} D{1*}")
		s.opts.MaxDraining = 1
		assert.Contains(t, s.consolidate().Freed, "C")
	})
}

func TestSurviveFailure(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{3} B{3} C{3} D{3} E{3}")
	assert.Len(t, s.consolidate().Freed, 3)
	s.opts.SurviveFailure = true
	plan := s.consolidate()
	assert.Len(t, plan.Freed, 2)
	assert.Contains(t, fmt.Sprint(plan.Stays), "survive the failure")

	// An item that only its own node admits is lost with the node under any plan.
	s.recordItem("tied", "A", fit.Request{NodeName: "A"})
	assert.Len(t, s.consolidate().Freed, 2)
}

func TestStopFirst(t *testing.T) {
	zonal := func(size int) fit.Request {
		return fit.Request{Resources: fit.Resources{"cpu": int64(size)}, Labels: map[string]string{fmt.Sprint("app", size): ""},
			AntiAffinity: []fit.Term{{TopologyKey: "rack", Selector: []fit.Requirement{{Key: fmt.Sprint("app", size), Operator: fit.Exists}}}}}
	}
	for cluster, freed := range map[string]int{"A1{2} A2{3*}": 0, "A1{2s} A2{3*}": 1} {
		s := newCPUFixture(t)
		s.requestSpec = zonal
		assert.Len(t, s.addNodes(cluster).consolidate().Freed, freed, "its old copy repels the new one in %s", cluster)
	}
}

func TestEvictOnly(t *testing.T) {
	weights := score.Weights{"cpu": 1}
	s := newCPUFixture(t).addNodes("S{3,2,2} A{6*} B{7*}")
	s.opts.EvictOnly, s.opts.Scorer = true, score.MostAllocated(weights)
	assert.Equal(t, []string{"S"}, s.consolidate().Freed)

	// LeastAllocated sends the 3 to A, which leaves no capacity for the second 2.
	s.opts.Scorer = score.LeastAllocated(weights)
	plan := s.consolidate()
	assert.Empty(t, plan.Moves)
	assert.Equal(t, repack.CauseScorer, plan.Stays[0].Cause)

	s = newCPUFixture(t).addNodes("A{1b,1b} B{1b,1b} C{1b,1b} D{1b,1b}")
	s.opts.EvictOnly, s.opts.Scorer, s.opts.Budgets = true, score.LeastAllocated(weights), map[string]int{"b": 2}
	plan = s.consolidate()
	assert.Equal(t, []int{3, 3}, []int{len(plan.Freed), plan.Waves()})
}

func TestDrain(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{4} B{5} C{6*} D{2} E{9*}")
	s.opts.Candidates = s.nodeSet("")
	s.editItem("A0", func(it *repack.Item) { it.Cost = 100 })
	plan, err := s.drainNodes("A B")
	require.NoError(t, err)
	assert.Equal(t, []string{"A", "B"}, plan.Freed)

	plan, err = s.drainNodes("A C")
	require.ErrorIs(t, err, fit.ErrNoFit)
	assert.Equal(t, []string{"A"}, plan.Freed)
	assert.NotEqual(t, "C", plan.Moves[0].To)
	assert.Equal(t, "C: C0 is pinned", formatStay(plan, "C"))

	plan, err = s.drainNodes("")
	require.NoError(t, err)
	assert.Empty(t, plan.Moves)
}

func TestDrainUsesHeadroomOnlyIfRequired(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{3} B{7*} C{2*}")
	require.NoError(t, s.cluster.SetLimit("cpu", fit.Limit{Ceiling: 70}))
	plan, err := s.drainNodes("A")
	require.NoError(t, err)
	assert.Equal(t, "A0>C", formatMoves(plan))

	s.opts.Filter.Nodes = s.nodeSet("B")
	plan, err = s.drainNodes("A")
	require.NoError(t, err)
	assert.Equal(t, "A0>B", formatMoves(plan))
	assert.Empty(t, s.consolidate().Moves)
}

func TestCanLose(t *testing.T) {
	for _, c := range []struct {
		cluster, lost string
		expected      repack.Answer
	}{
		{"S{3,2,2} A{6*} B{7*}", "S", repack.Yes},
		{"S{3*,9d} A{7}", "S", repack.Yes},
		{"S{3} A{8} B{8}", "S", repack.No},
		{"S{3,2} A{6} B{9}", "S", repack.No}, // enough in total, and each item fits alone
		{"S{4} A{6,1} B{8}", "S", repack.No}, // no other item moves in a failure
		{"A{4} B{4} C{3}", "A B", repack.No},
		{"A{4} B{4} C{2}", "A B A", repack.Yes},
		{"A{4}", "A", repack.No},
		{"A{4}", "", repack.Yes},
	} {
		s := newCPUFixture(t).addNodes(c.cluster)
		require.NoError(t, s.cluster.SetLimit("cpu", fit.Limit{Ceiling: 50}))
		got, err := s.newPlanner().CanLose(t.Context(), s.nodeIDs(c.lost)...)
		require.NoError(t, err)
		assert.Equal(t, c.expected, got, "%s without %s", c.cluster, c.lost)
	}

	// Each node has 5 free and takes a 3 or a 4, so one item is left over, but no counting bound
	// shows it.
	s := newCPUFixture(t).addNodes("S=100{" + strings.Repeat("3,4,", 10) + "3}")
	for k := range 20 {
		s.addNodes(fmt.Sprintf("n%dx{5}", k))
	}
	s.opts.Work = 1
	got, err := s.newPlanner().CanLose(t.Context(), s.nodeID("S"))
	require.NoError(t, err)
	assert.Equal(t, "unknown", got.String())
}

func TestCancelledPlanIsValid(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	s := newCPUFixture(t).addNodes("A{4} B{6*,1} C{8*} D{1} E{1}")
	plan, err := s.runGoal(func(p *repack.Planner, dst *repack.Plan) error { return p.Consolidate(ctx, dst) })
	require.NoError(t, err)
	assert.True(t, plan.CutShort)
}

func TestPlannerRejectsInvalidInput(t *testing.T) {
	for expected, o := range map[string]repack.PlanOptions{
		"Objective: got 7":    {Objective: 7},
		"MaxMoves: got -1":    {MaxMoves: -1},
		"MaxDraining: got -2": {MaxDraining: -2},
		"Work: got -3":        {Work: -3},
		"Types[0].Name":       {Types: []repack.NodeType{{}}},
	} {
		_, err := repack.NewPlanner(fit.NewCluster(), o)
		require.ErrorIs(t, err, fit.ErrInvalid)
		assert.ErrorContains(t, err, expected)
	}
	_, err := repack.NewPlanner(nil, repack.PlanOptions{})
	require.ErrorIs(t, err, fit.ErrInvalid)

	for expected, change := range map[string]func(*planFixture){
		`A0 on node "A": invalid Item.Cost: got NaN`: func(s *planFixture) { s.items["A0"] = repack.Item{Cost: math.NaN()} },
		`Item.Budgets: got "pdb"`:                    func(s *planFixture) { s.items["A0"] = repack.Item{Budgets: []string{"pdb"}} },
		`Budgets["b"]: got -1`:                       func(s *planFixture) { s.opts.Budgets["b"] = -1 },
		`Host.Price of node "B": got -1`:             func(s *planFixture) { s.hosts["B"] = repack.Host{Price: -1} },
		`MinNodes[""]: got -1`:                       func(s *planFixture) { s.opts.MinNodes = map[string]int{"": -1} },
		`NodeType.Price of "t": got a price`:         func(s *planFixture) { s.opts.Types = []repack.NodeType{newPricedType("t", 1, nil)} },
		`node type "t": node "t-1": invalid Capac`: func(s *planFixture) {
			s.opts.Types = []repack.NodeType{newPricedType("t", 0, fit.Resources{"cpu": -1})}
		},
	} {
		s := newCPUFixture(t).addNodes("A{1} B{1b}")
		s.opts.Budgets = map[string]int{"b": 1}
		change(s)
		plan := repack.Plan{Freed: []string{"untouched"}}
		err := s.newPlanner().Consolidate(t.Context(), &plan)
		require.ErrorIs(t, err, fit.ErrInvalid, expected)
		assert.ErrorContains(t, err, expected)
		assert.Equal(t, repack.Plan{Freed: []string{"untouched"}}, plan)
	}

	p := newCPUFixture(t).addNodes("A{1}").newPlanner()
	require.ErrorIs(t, p.Drain(t.Context(), new(repack.Plan), newCPUFixture(t).addNodes("A{1}").nodeID("A")), fit.ErrStale)
	require.ErrorIs(t, p.Consolidate(t.Context(), nil), fit.ErrInvalid)
}

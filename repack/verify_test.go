package repack_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/plancheck"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

func TestVerifyNamesTheFirstBrokenStep(t *testing.T) {
	release := func(s *planFixture, id string) {
		p, _ := s.cluster.LookupPlacement(id)
		require.NoError(t, s.cluster.Release(p))
	}
	type change = func(*planFixture, *repack.Plan)
	for expected, c := range map[string]struct {
		is     error
		move   int
		change change
	}{
		"wave 1: B1: B -> C: the destination violates the resources rule": {fit.ErrNoFit, 0,
			func(s *planFixture, _ *repack.Plan) { s.recordItem("new", "C", s.requestSpec(2)) }},
		"wave 2: A0: A -> B: the destination violates the resources rule": {fit.ErrNoFit, 1,
			func(s *planFixture, _ *repack.Plan) { s.recordItem("new", "B", s.requestSpec(1)) }},
		"wave 1: A0: A -> B: the destination violates": {fit.ErrNoFit, 1, func(_ *planFixture, p *repack.Plan) { p.Moves[1].Wave = 1 }},
		"the destination violates the cordon rule":     {fit.ErrNoFit, 0, func(s *planFixture, _ *repack.Plan) { _ = s.cluster.SetCordoned(s.nodeID("C"), true) }},
		"the destination violates the headroom rule":   {fit.ErrNoFit, 1, func(s *planFixture, _ *repack.Plan) { _ = s.cluster.SetLimit("cpu", fit.Limit{Ceiling: 90}) }},
		"rejects the destination":                      {fit.ErrNoFit, 1, func(s *planFixture, _ *repack.Plan) { s.opts.Filter.Nodes = s.nodeSet("C") }},
		"there is no such item":                        {fit.ErrStale, 1, func(s *planFixture, _ *repack.Plan) { release(s, "A0") }},
		`the item is on "C"`:                           {fit.ErrStale, 0, func(s *planFixture, _ *repack.Plan) { s.recordItem("B1", "C", s.requestSpec(1)) }},
		`there is no node "C"`:                         {fit.ErrStale, 0, func(s *planFixture, _ *repack.Plan) { _ = s.cluster.RemoveNode(s.nodeID("C")) }},
		"free A: new is still there": {fit.ErrStale, -1,
			func(s *planFixture, _ *repack.Plan) { s.recordItem("new", "A", s.requestSpec(1)) }},
		"cordon Z":                  {fit.ErrStale, -1, func(_ *planFixture, p *repack.Plan) { p.Cordons[0].Node = "Z" }},
		"the item is pinned":        {fit.ErrInvalid, 1, func(s *planFixture, _ *repack.Plan) { s.items["A0"] = repack.Item{Pinned: true} }},
		"the item is a daemon":      {fit.ErrInvalid, 1, func(s *planFixture, _ *repack.Plan) { s.items["A0"] = repack.Item{Daemon: true} }},
		"the item must stop first":  {fit.ErrInvalid, 0, func(s *planFixture, _ *repack.Plan) { s.items["B1"] = repack.Item{StopFirst: true} }},
		"the item has moved":        {fit.ErrInvalid, 2, func(_ *planFixture, p *repack.Plan) { p.Moves = append(p.Moves, p.Moves[1]) }},
		`the plan frees "A"`:        {fit.ErrInvalid, 0, func(_ *planFixture, p *repack.Plan) { p.Moves[0].To = "A" }},
		"Move.To equals Move.From":  {fit.ErrInvalid, 0, func(_ *planFixture, p *repack.Plan) { p.Moves[0].To = "B" }},
		"no work of a priority":     {fit.ErrInvalid, 0, func(_ *planFixture, p *repack.Plan) { p.Moves[0].To = "" }},
		"expected a value above 3":  {fit.ErrInvalid, 1, func(_ *planFixture, p *repack.Plan) { p.Moves[0].Wave = 3 }},
		"exceeds MaxMoves (1)":      {fit.ErrInvalid, 1, func(s *planFixture, _ *repack.Plan) { s.opts.MaxMoves = 1 }},
		"below MinNodes":            {fit.ErrInvalid, -1, func(s *planFixture, _ *repack.Plan) { s.opts.MinNodes = map[string]int{"": 3} }},
		"SurviveFailure: the items": {fit.ErrNoFit, -1, func(s *planFixture, _ *repack.Plan) { s.opts.SurviveFailure = true }},
		`group "g" does not move as a whole`: {fit.ErrInvalid, 0, func(s *planFixture, _ *repack.Plan) {
			s.items["A0"], s.items["B1"] = repack.Item{Group: "g"}, repack.Item{Group: "g"}
		}},
		`the scorer would choose "B"`: {fit.ErrInvalid, 0, func(s *planFixture, _ *repack.Plan) {
			s.opts.EvictOnly, s.opts.Scorer = true, score.LeastAllocated(score.Weights{"cpu": 1})
		}},
		`add n: the type "t"`: {fit.ErrInvalid, -1, func(_ *planFixture, p *repack.Plan) { p.Added = []repack.Addition{{Name: "n", Type: "t"}} }},
		"add B": {fit.ErrExists, -1, func(s *planFixture, p *repack.Plan) {
			s.opts.Types, p.Added = []repack.NodeType{{Name: "t"}}, []repack.Addition{{Name: "B", Type: "t"}}
		}},
	} {
		t.Run(expected, func(t *testing.T) {
			s := newCPUFixture(t).addNodes("A{4} B{6*,1} C{8*}")
			plan := s.consolidate()
			c.change(s, plan)
			var broken *repack.StepError
			require.ErrorAs(t, s.newPlanner().Verify(plan), &broken)
			assert.ErrorIs(t, broken, c.is)
			assert.ErrorContains(t, broken, expected)
			assert.Equal(t, c.move, broken.Move)
		})
	}
}

func TestVerifyCountsEachWave(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{1b} B{1b} C{1*}")
	s.opts.Budgets = map[string]int{"b": 2}
	plan := s.consolidate()
	s.opts.MaxDraining = 1
	require.ErrorContains(t, s.newPlanner().Verify(plan), "wave 1: B0: B -> C: the move exceeds MaxDraining (1)")
	s.opts.MaxDraining, s.opts.Budgets["b"] = 0, 1
	require.ErrorContains(t, s.newPlanner().Verify(plan), `wave 1: B0: B -> C: the budget "b" allows 1 in a wave`)
}

func TestVerifyChecksSpreadBothWays(t *testing.T) {
	s := newCPUFixture(t)
	s.requestSpec = newHostSpreadRequest
	s.addNodes("A{1} B{1} C{1}")
	plan := &repack.Plan{Moves: []repack.Move{{Wave: 1, ID: "A0", From: "A", To: "B"}}}
	require.ErrorContains(t, s.newPlanner().Verify(plan), "the destination violates the spread rule once the moved items have stopped")

	// A swap restores the initial skew, but raises it if one move finishes first.
	plan.Moves = append(plan.Moves, repack.Move{Wave: 1, ID: "B0", From: "B", To: "A"})
	require.ErrorContains(t, s.newPlanner().Verify(plan), "A0: A -> B: the destination violates the spread rule once")
}

func TestVerifyChecksAffinityAtTheEndOfAWave(t *testing.T) {
	s := newCPUFixture(t).addNodes("A1{} A2{} B1{}")
	s.recordItem("db", "A1", fit.Request{Labels: map[string]string{"db": ""}})
	s.recordItem("web", "A1", fit.Request{Affinity: []fit.Term{{TopologyKey: "rack", Selector: []fit.Requirement{{Key: "db", Operator: fit.Exists}}}}})
	plan := &repack.Plan{Moves: []repack.Move{{Wave: 1, ID: "db", From: "A1", To: "B1"}, {Wave: 1, ID: "web", From: "A1", To: "A2"}}}
	require.ErrorContains(t, s.newPlanner().Verify(plan), "web: A1 -> A2: the destination violates the affinity rule once the moved items have stopped")
}

func TestVerifyChecksThePendingWork(t *testing.T) {
	s := newGPUFixture(t).addNodes("A{2} B{4*}")
	plan, err := s.makeRoom(repack.Pending{Shape: s.compileShape(8)})
	require.NoError(t, err)
	s.recordItem("new", "A", s.requestSpec(1))
	require.ErrorContains(t, s.newPlanner().Verify(plan), `place rank 0 of part 0 on "A": the destination violates`)
}

func TestVerifyTheRestOfASavedPlan(t *testing.T) {
	saved, err := json.Marshal(newCPUFixture(t).addNodes("A{4} B{6*,1} C{8*}").consolidate())
	require.NoError(t, err)
	var plan repack.Plan
	require.NoError(t, json.Unmarshal(saved, &plan))
	planner := newCPUFixture(t).addNodes("C{8*,1} B{6*} A{4}").newPlanner()
	require.Error(t, planner.Verify(&plan))
	plan.Moves = plan.Moves[1:]
	require.NoError(t, planner.Verify(&plan))
}

// After the cluster or the plan is modified, Verify and the reference model must agree.
func TestVerifyAgreesWithTheModel(t *testing.T) {
	resultCounts := map[bool]int{}
	forAllFixtures(t, 200, func(s *planFixture, g *gen.Gen, shapes []fit.Shape) bool {
		s.opts.SurviveFailure = false
		plan := s.consolidate()
		if len(plan.Moves) == 0 {
			return false
		}
		m := &plan.Moves[g.IntN(len(plan.Moves))]
		if to, exists := s.cluster.LookupNode(m.To); exists && g.OneIn(2) {
			_, _ = s.cluster.Record("new", gen.One(g, shapes...), fit.Pick{Node: to})
		} else {
			m.To = gen.One(g, "n0", "n1", "n2")
		}
		_, naive := plancheck.Check(s.cluster, s.opts, plan)
		fast := s.newPlanner().Verify(plan)
		require.Equal(s.t, naive == nil, fast == nil, "%v; %v", naive, fast)
		resultCounts[fast == nil]++
		return true
	})
	require.Len(t, resultCounts, 2)
}

package repack_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/model"
	"github.com/snug/snug/internal/testkit/plancheck"
	"github.com/snug/snug/repack"
)

// addRandomWorkloads puts most items of a fixture into small workloads with random rules.
func addRandomWorkloads(s *planFixture, seed uint64) {
	g := gen.New(seed, 0)
	s.opts.ZoneLabel, s.opts.AllowDowntime, s.opts.AllowColocation = gen.Zone, g.OneIn(4), g.OneIn(8)
	s.opts.Workloads = map[string]repack.Workload{}
	workloadCount := 1 + len(s.items)/(2+g.IntN(3))
	for _, id := range slices.Sorted(maps.Keys(s.items)) {
		if g.OneIn(5) {
			continue
		}
		name := fmt.Sprint("w", g.IntN(workloadCount))
		s.editItem(id, func(it *repack.Item) { it.Workload, it.Unready, it.Handover = name, g.OneIn(12), !g.OneIn(3) })
		s.opts.Workloads[name] = repack.Workload{
			Replicas: gen.One(g, 0, 0, 0, 3), MaxUnavailable: g.IntN(4),
			HasBudget: g.OneIn(5), RequireHandover: g.OneIn(8), Quorum: g.OneIn(3), PrefersZones: g.OneIn(3),
		}
	}
}

// setWorkload puts the items with the given space-separated IDs into one workload. Nodes whose
// names start with the same letter share a zone.
func (s *planFixture) setWorkload(name, ids string, rules repack.Workload) *planFixture {
	if s.opts.Workloads == nil {
		s.opts.Workloads, s.opts.ZoneLabel = map[string]repack.Workload{}, "rack"
	}
	s.opts.Workloads[name] = rules
	for id := range strings.FieldsSeq(ids) {
		s.editItem(id, func(it *repack.Item) { it.Workload = name })
	}
	return s
}

func TestImplicitBudgetLimitsEachWave(t *testing.T) {
	for name, c := range map[string]struct {
		rules         repack.Workload
		expectedWaves int
	}{
		"default":                     {repack.Workload{}, 4},
		"MaxUnavailable":              {repack.Workload{MaxUnavailable: 2}, 2},
		"a missing replica counts":    {repack.Workload{MaxUnavailable: 2, Replicas: 5}, 4},
		"one replica stays ready":     {repack.Workload{MaxUnavailable: 9}, 2},
		"explicit budget replaces it": {repack.Workload{HasBudget: true}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			s := newCPUFixture(t).addNodes("A{1,1,1,1} B{1*}").setWorkload("web", "A0 A1 A2 A3", c.rules)
			plan := s.consolidate()
			assert.Equal(t, []string{"A"}, plan.Freed)
			assert.Equal(t, c.expectedWaves, plan.Waves())
		})
	}
}

func TestReplicaThatCannotBeSparedIsHandedOverOrStays(t *testing.T) {
	for expectedCause, c := range map[repack.Cause]struct {
		ids   string
		rules repack.Workload
	}{
		repack.CauseLastReplica: {"A0", repack.Workload{HasBudget: true}},
		repack.CauseNoHandover:  {"A0 C0", repack.Workload{RequireHandover: true}},
		repack.CauseUnavailable: {"A0 C0", repack.Workload{Replicas: 3}},
	} {
		t.Run(expectedCause.String(), func(t *testing.T) {
			s := newCPUFixture(t).addNodes("A{1} B{1*} C{1*}").setWorkload("web", c.ids, c.rules)
			assert.Equal(t, "A: A0 "+expectedCause.String(), formatStay(s.consolidate(), "A"))

			s.opts.AllowDowntime = true
			plan := s.consolidate()
			require.Len(t, plan.Moves, 1)
			assert.False(t, plan.Moves[0].Handover)

			s.opts.AllowDowntime = false
			s.editItem("A0", func(it *repack.Item) { it.Handover = true })
			assert.ErrorContains(t, s.newPlanner().Verify(plan), "must be handed over")
			plan = s.consolidate()
			require.Len(t, plan.Moves, 1)
			assert.True(t, plan.Moves[0].Handover)
		})
	}
}

func TestColocationRules(t *testing.T) {
	for name, c := range map[string]struct {
		nodes, ids    string
		rules         repack.Workload
		expectedFreed int
	}{
		"several nodes do not become one":   {"A{1} B{1} C{1}", "A0 B0 C0", repack.Workload{}, 1},
		"one node may become another":       {"A{1,1} B{1*}", "A0 A1", repack.Workload{}, 1},
		"zones are free by default":         {"A{1} B1{1*} B2{1*}", "A0 B10", repack.Workload{}, 1},
		"several zones do not become one":   {"A{1} B1{1*} B2{1*}", "A0 B10", repack.Workload{PrefersZones: true}, 0},
		"no node gains a majority":          {"A1{1} A2{1} A3{1}", "A10 A20 A30", repack.Workload{Quorum: true}, 0},
		"no zone gains a majority":          {"A{1} B1{1*} B2{1*} C{1*}", "A0 B10 C0", repack.Workload{Quorum: true}, 0},
		"a minority may share a node":       {"A{1} B{1*} C{1*} D{1*} E{1*}", "A0 B0 C0 D0 E0", repack.Workload{Quorum: true}, 1},
		"an existing majority may not grow": {"A{1} B{1*,1*}", "A0 B0 B1", repack.Workload{Quorum: true}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := newCPUFixture(t).addNodes(c.nodes).setWorkload("db", c.ids, c.rules)
			plan := s.consolidate()
			assert.Len(t, plan.Freed, c.expectedFreed)
			if c.expectedFreed > 0 {
				return
			}
			assert.Equal(t, repack.CauseColocation, plan.Stays[0].Cause)
			s.opts.AllowColocation = true
			plan = s.consolidate()
			assert.NotEmpty(t, plan.Freed)
			s.opts.AllowColocation = false
			assert.ErrorContains(t, s.newPlanner().Verify(plan), repack.CauseColocation.String())
		})
	}
}

// After its first wave the workload is on two nodes, which the rest of the plan undoes.
func TestVerifyAcceptsTheRestOfAPlanThatMovesAColocatedWorkload(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{1,1} B{1*}").setWorkload("web", "A0 A1", repack.Workload{})
	plan := s.consolidate()
	s.recordItem(plan.Moves[0].ID, "B", s.requestSpec(1))
	plan.Moves = plan.Moves[1:]
	assert.NoError(t, s.newPlanner().Verify(plan))
}

func TestPreemptionIsBoundOnlyByExplicitBudgets(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{5,5}").setWorkload("web", "A0 A1", repack.Workload{RequireHandover: true})
	plan, err := s.makeRoom(repack.Pending{Shape: s.compileShape(10), Preempt: true, Priority: 1})
	require.NoError(t, err)
	assert.Len(t, plan.Moves, 2)
	assert.Equal(t, 1, plan.Waves())
}

func TestNegativeWorkloadFieldIsRejected(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{1}").setWorkload("web", "A0", repack.Workload{MaxUnavailable: -1})
	err := s.newPlanner().Consolidate(t.Context(), new(repack.Plan))
	assert.ErrorIs(t, err, fit.ErrInvalid)
	assert.ErrorContains(t, err, `Workloads["web"].MaxUnavailable: got -1`)
}

// Planning with Item.Shape equals planning on a cluster whose placements have those shapes.
func TestItemShapeReplacesThePlacementsShape(t *testing.T) {
	forAllFixtures(t, 60, func(s *planFixture, g *gen.Gen, shapes []fit.Shape) bool {
		var replaced fit.Cluster
		s.cluster.CopyTo(&replaced)
		options := s.opts
		for index := range s.cluster.NumPlacements() + 64 { // in order of index, as devices are chosen
			for id := range maps.Keys(s.items) {
				p, ok := s.cluster.LookupPlacement(id)
				if !ok || p.Index() != index || !g.OneIn(4) {
					continue
				}
				info, _ := s.cluster.Placement(p)
				shape := gen.One(g, shapes...)
				if _, err := replaced.Record(id, shape, fit.Pick{Node: info.Node}); err == nil {
					s.editItem(id, func(it *repack.Item) { it.Shape = shape })
				}
			}
		}
		var actual repack.Plan
		planner, err := repack.NewPlanner(s.cluster, options)
		require.NoError(s.t, err)
		require.NoError(s.t, planner.Consolidate(s.t.Context(), &actual))
		require.NoError(s.t, planner.Verify(&actual))
		s.cluster = &replaced
		require.Equal(s.t, formatMoves(s.consolidate()), formatMoves(&actual))
		return len(actual.Moves) > 0
	})
}

func TestWaitingWorkKeepsItsCapacity(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{3} B{6*} C{}")
	assert.Equal(t, []string{"A", "C"}, s.consolidate().Freed)
	unreserved := s.consolidate()

	s.opts.Waiting = []fit.Shape{s.compileShape(4), s.compileShape(11)}
	assert.Len(t, s.consolidate().Freed, 1, "B is reserved, and the 11 fits nowhere")
	assert.ErrorIs(t, s.newPlanner().Verify(unreserved), fit.ErrNoFit)

	s.opts.Waiting = []fit.Shape{s.compileShape(9)}
	plan := s.consolidate()
	assert.Equal(t, []string{"A"}, plan.Freed)
	assert.Equal(t, "C: it reserves capacity for pending work", formatStay(plan, "C"))

	plan, err := s.makeRoom(repack.Pending{Shape: s.opts.Waiting[0]})
	require.NoError(t, err)
	assert.Empty(t, plan.Moves, "the pending work does not compete with itself")

	s.opts.Waiting = []fit.Shape{{}}
	assert.ErrorContains(t, s.newPlanner().Consolidate(t.Context(), plan), "PlanOptions.Waiting[0]")
}

func TestWaitingWorkStillFitsAfterAnyConsolidation(t *testing.T) {
	forAllFixtures(t, 100, func(s *planFixture, g *gen.Gen, _ []fit.Shape) bool {
		if g.Features&gen.Waivers != 0 {
			return false // an item that skips the capacity check may take any capacity
		}
		request := fit.Request{Resources: fit.Resources{"cpu": 1 + g.Int64N(8000)}}
		s.opts.Waiting, s.opts.Filter, s.opts.EvictOnly = []fit.Shape{s.compileRequest(request)}, fit.Filter{}, false
		var feasible fit.NodeSet
		s.cluster.Feasible(&feasible, s.opts.Waiting[0])
		plan := s.consolidate()
		after, err := plancheck.Check(s.cluster, s.opts, plan)
		require.NoError(s.t, err)
		fitsAfter := slices.ContainsFunc(after.Nodes, func(n *model.Node) bool { return after.Fits(&request, n) })
		require.True(s.t, fitsAfter || feasible.Len() == 0)
		return len(plan.Moves) > 0 && feasible.Len() > 0
	})
}

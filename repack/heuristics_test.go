package repack_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

// Each test in this file fails if one particular stage of the planner is removed.

// repeatNodes returns the text for n nodes with the same capacity and items.
func repeatNodes(prefix string, n, capacity int, items string) string {
	var nodes strings.Builder
	for k := range n {
		fmt.Fprintf(&nodes, "%s%dx=%d{%s} ", prefix, k, capacity, items)
	}
	return nodes.String()
}

func TestLargeItemsAreRepackedFromScratch(t *testing.T) {
	// No item fits another node's free capacity. Repacked as {60,60} and {40,40,40}, the items of
	// 120 nodes need 100.
	s := newCPUFixture(t).addNodes(repeatNodes("N", 120, 120, "60,40") + "Spare=120{}")
	plan := s.consolidate()
	assert.GreaterOrEqual(t, len(plan.Freed), 20)

	s.opts.MaxMoves = 30
	assert.Greater(t, len(s.consolidate().Freed), 2)

	s.opts.MaxMoves = 0
	s.opts.Item = func(fit.Placement) repack.Item { return repack.Item{Cost: 0.5} }
	assert.Empty(t, s.consolidate().Moves, "the moves cost more than the nodes")
}

func TestBoundRespectsMaxMoves(t *testing.T) {
	s := newCPUFixture(t).addNodes(repeatNodes("N", 10, 20, "1,1"))
	s.opts.MaxMoves = 7
	plan := s.consolidate()
	assert.Equal(t, []float64{3, 3}, []float64{plan.Savings, plan.Bound})
	assert.False(t, plan.CutShort)
}

func TestCutShortIsSetWhileABetterPlanMayExist(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{3} B{3} C{3} D{3}")
	s.opts.SurviveFailure = true
	plan := s.consolidate()
	assert.Less(t, plan.Savings, plan.Bound)
	assert.True(t, plan.CutShort)
}

func TestMovesThatUseUpABudgetGoLast(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{3b,2b} B{1b} C{1*}")
	s.opts.Budgets = map[string]int{"b": 1}
	s.editItem("A0", func(it *repack.Item) { it.NoReturn = true })
	plan, err := s.drainNodes("A B")
	require.NoError(t, err)
	assert.Equal(t, "B0>C | A1>C | A0>C", formatMoves(plan))
}

func TestEvictOnlyPlanSearchesCordonSets(t *testing.T) {
	s := newCPUFixture(t).addNodes(repeatNodes("N", 100, 10, "3"))
	s.opts.EvictOnly, s.opts.Scorer = true, score.LeastAllocated(map[string]int{"cpu": 1})
	assert.Len(t, s.consolidate().Freed, 66)
}

func TestDefragmentFindsChainsThatGreedyMisses(t *testing.T) {
	s := newGPUFixture(t).addNodes(repeatNodes("A", 10, 0, "5") + repeatNodes("B", 10, 0, "3*,2") + repeatNodes("C", 10, 0, "6*"))
	plan := s.defragment(s.newMix(8))
	assert.InDelta(t, 10, plan.Holes, 0)
	assert.Len(t, plan.Moves, 20)
	assert.False(t, plan.CutShort)
}

func TestItemsThatMustShareAHostStopTogether(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{} B{1*}")
	for _, id := range []string{"x", "y"} {
		r := newAppRequest("pair", 2)
		r.Affinity = []fit.Term{{Selector: selectApp("pair"), TopologyKey: "host"}}
		s.recordItem(id, "A", r)
		s.items[id] = repack.Item{StopFirst: true}
	}
	assert.Equal(t, "x>B y>B", formatMoves(s.consolidate()))
}

func TestAffinityTargetMovesWithinDependentsDomain(t *testing.T) {
	s := newCPUFixture(t).addNodes(repeatNodes("B", 40, 10, "1*") + "A1{} A2{} A3{8*}")
	s.recordItem("cache", "A1", newAppRequest("cache", 1))
	web := newAppRequest("web", 10)
	web.Affinity = []fit.Term{{Selector: selectApp("cache"), TopologyKey: "rack"}}
	s.recordItem("web", "A2", web)
	s.items["web"] = repack.Item{Pinned: true}
	s.opts.Work = 1
	assert.Equal(t, "cache>A3", formatMoves(s.consolidate()))
}

func TestDefragmentRepacksLargeItemsFromScratch(t *testing.T) {
	s := newCPUFixture(t).addNodes(repeatNodes("N", 120, 120, "60,40") + "Spare=120{}")
	assert.GreaterOrEqual(t, s.defragment(s.newMix(120)).Holes, 19.0)
}

func TestRedundantBuilderMovesArePruned(t *testing.T) {
	s, _, _ := generateFixture(t, 14954321176946549642)
	requireNoRedundantMove(s, s.consolidate())
}

func TestPackDistributesAntiAffineApps(t *testing.T) {
	s := newPackFixture(t, newCPUType("node", 32_000, 1))
	for app := range 40 {
		for size := range int64(15) {
			r := newAppRequest(fmt.Sprint(app), 100*(size+1))
			r.Resources["memory"] = 2
			r.AntiAffinity = []fit.Term{{Selector: selectApp(fmt.Sprint(app)), TopologyKey: "kubernetes.io/hostname"}}
			s.addDemand(10, r)
		}
	}
	s.Types[0].Node.Capacity["memory"] = 128
	assert.LessOrEqual(t, s.runPack().Cost, 151.0)
}

func TestConsolidateRestartsWithOtherNodeSets(t *testing.T) {
	c, o := newHalfEmptyCluster(t, 400, func(int, *fit.Request, *repack.Item) {})
	o.Types = nil
	planner, err := repack.NewPlanner(c, o)
	require.NoError(t, err)
	var plan repack.Plan
	require.NoError(t, planner.Consolidate(t.Context(), &plan))
	assert.Greater(t, plan.Savings, 0.96*plan.Bound)
}

package repack_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

func ExamplePlanner_Rebalance() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	cluster := fit.NewCluster()
	shape, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 4}})
	check(err)
	// Each VM reserves 4 of its host's 32 cores, and uses the number listed.
	for i, usages := range [][]int64{{14, 9, 2, 5}, {20}, {10}} {
		node, err := cluster.AddNode(fit.Node{Name: fmt.Sprint("host-", i), Capacity: fit.Resources{"cpu": 32}})
		check(err)
		for _, usage := range usages {
			p, err := cluster.Place(fmt.Sprint("vm-", usage), shape, fit.Pick{Node: node})
			check(err)
			check(cluster.SetPlacementUsage(p, fit.Resources{"cpu": usage}))
		}
	}
	planner, err := repack.NewPlanner(cluster, repack.PlanOptions{})
	check(err)
	ctx := context.Background()

	var plan repack.Plan
	if err := planner.Rebalance(ctx, &plan, map[string]int{"cpu": 80}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Moves, "relieves", plan.Relieved)
	// Output: [vm-5: host-0 -> host-1] relieves [host-0]
}

func (s *planFixture) rebalance(thresholds map[string]int) *repack.Plan {
	s.t.Helper()
	plan, err := s.runGoal(func(p *repack.Planner, dst *repack.Plan) error { return p.Rebalance(s.t.Context(), dst, thresholds) })
	require.NoError(s.t, err)
	return plan
}

// measureExcess returns the load above the thresholds of each overloaded node, summed over resources.
func (s *planFixture) measureExcess(thresholds map[string]int) map[string]float64 {
	st, excess := (*state.Cluster)(s.cluster), map[string]float64{}
	for id := range s.cluster.Nodes() {
		for name, percent := range thresholds {
			col := st.Column(st.ResourceIndex(name))
			capacity := col.BaseCapacity(id.Index())
			if over := col.Load(id.Index()) - (capacity/100*int64(percent) + capacity%100*int64(percent)/100); over > 0 {
				excess[s.cluster.NodeName(id)] += float64(over)
			}
		}
	}
	return excess
}

func (s *planFixture) applyMove(m repack.Move) {
	info, _ := s.cluster.Placement(m.Placement)
	_, err := s.cluster.Record(m.ID, info.Shape, fit.Pick{Node: s.nodeID(m.To), GPUs: m.GPUs})
	require.NoError(s.t, err)
}

var cpuAt80 = map[string]int{"cpu": 80}

func TestRebalanceScenarios(t *testing.T) {
	for name, c := range map[string]struct{ nodes, expectedMoves, expectedStay string }{
		"nothing is overloaded":             {"A{8} B{}", "", ""},
		"the smallest sufficient item":      {"A{5,3,2} B{}", "A2>B", ""},
		"one large item, not two small":     {"A{1,1,8} B{}", "A2>B", ""},
		"a relieved node takes an item":     {"A{6,4*} B{2,8*} C{2*}", "A0>C | B0>A", ""},
		"partial relief reduces the excess": {"A{9*,1} B{}", "A1>B", "A: A0 is pinned"},
		"no other node is overloaded":       {"A{5,5} B{4}", "", "A: A0 would overload every node that it fits"},
		"no other node has capacity":        {"A{5,5} B{6}", "", "A: A0 fits on no other node"},
		"daemons cannot move":               {"A{9d} B{}", "", "A: its excess load belongs to daemons or to no item"},
	} {
		t.Run(name, func(t *testing.T) {
			plan := newCPUFixture(t).addNodes(c.nodes).rebalance(cpuAt80)
			assert.Equal(t, c.expectedMoves, formatMoves(plan))
			assert.Equal(t, c.expectedStay, strings.Replace(formatStay(plan, "A"), "A1", "A0", 1))
		})
	}
}

func TestRebalanceHonorsOptions(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{2,2,6*} B{1,1,8*} C{}")
	s.editItem("A0", func(it *repack.Item) { it.Cost = 1 })
	assert.Equal(t, "A1>C B1>C B0>C", formatMoves(s.rebalance(cpuAt80)))

	s.opts.MaxMoves = 1
	plan := s.rebalance(cpuAt80)
	assert.Equal(t, []string{"A"}, plan.Relieved)
	assert.Equal(t, repack.CauseMaxMoves, plan.Stays[0].Cause)

	s.opts.MaxMoves, s.opts.EvictOnly, s.opts.Scorer = 0, true, score.LeastAllocated(nil)
	plan = s.rebalance(cpuAt80)
	assert.Equal(t, []string{"A", "B"}, plan.Relieved)
	assert.Len(t, plan.Cordons, 2)

	s.opts.EvictOnly, s.opts.Waiting = false, []fit.Shape{s.compileShape(2)}
	assert.Empty(t, s.rebalance(map[string]int{"cpu": 100}).Moves)
}

func TestEvictOnlyRebalanceChoosesItsCordons(t *testing.T) {
	for name, c := range map[string]struct {
		nodes, expectedMoves string
		scorer               score.Scorer
		expectedCordonCount  int
	}{
		"a relieved node takes an item":     {"A{6,4*} B{2,8*} C{2*}", "A0>C | B0>A", score.LeastAllocated(nil), 0},
		"the scheduler prefers a full node": {"A{2,7*} B{8*} C{}", "A0>C", score.MostAllocated(nil), 2},
	} {
		t.Run(name, func(t *testing.T) {
			s := newCPUFixture(t).addNodes(c.nodes)
			s.opts.EvictOnly, s.opts.Scorer = true, c.scorer
			plan := s.rebalance(cpuAt80)
			assert.Equal(t, c.expectedMoves, formatMoves(plan))
			assert.Len(t, plan.Cordons, c.expectedCordonCount)
			assert.Empty(t, plan.Stays)
		})
	}
}

func TestVerifyChecksThresholds(t *testing.T) {
	s := newCPUFixture(t).addNodes("A{7*,3} B{4}")
	plan := s.rebalance(cpuAt80)
	s.recordItem("new", "B", s.requestSpec(2))
	assert.ErrorContains(t, s.newPlanner().Verify(plan), "would exceed Plan.Thresholds")
}

func TestRebalanceRejectsInvalidThresholds(t *testing.T) {
	planner := newCPUFixture(t).addNodes("A{9}").newPlanner()
	for expected, thresholds := range map[string]map[string]int{
		"got none":                 nil,
		`"cpu": got 0%`:            {"cpu": 0},
		`"cpu": got 101%`:          {"cpu": 101},
		`got the resource "cpus",`: {"cpu": 80, "cpus": 80},
	} {
		err := planner.Rebalance(t.Context(), new(repack.Plan), thresholds)
		assert.ErrorIs(t, err, fit.ErrInvalid)
		assert.ErrorContains(t, err, expected)
	}
}

// Under any rules, no move overloads its destination, the plan reports exactly the overloaded nodes,
// and repeated rebalancing reaches an empty plan.
func TestRebalanceProperties(t *testing.T) {
	forAllFixtures(t, 150, func(s *planFixture, g *gen.Gen, _ []fit.Shape) bool {
		thresholds := gen.One(g, map[string]int{"cpu": 30}, map[string]int{"cpu": 60, "memory": 40})
		for round := 0; ; round++ {
			require.Less(s.t, round, 40)
			before, plan := s.measureExcess(thresholds), s.rebalance(thresholds)
			require.LessOrEqual(s.t, plan.Bound, float64(len(plan.Moves)))
			require.Len(s.t, plan.Stays, len(before)-len(plan.Relieved))
			if len(plan.Moves) == 0 {
				return round > 0
			}
			for _, m := range plan.Moves {
				s.applyMove(m)
			}
			after := s.measureExcess(thresholds)
			require.NotEqual(s.t, before, after)
			require.Len(s.t, after, len(plan.Stays))
			for _, stay := range plan.Stays {
				require.LessOrEqual(s.t, after[stay.Node], before[stay.Node])
				require.Positive(s.t, after[stay.Node])
			}
		}
	})
}

// rebalanceGreedily moves each overloaded node's largest items to the fullest node that stays within
// the threshold, and returns the number of moves.
func (s *planFixture) rebalanceGreedily(usages map[string]int64, limit int64) (moveCount int) {
	loadOf := func(n fit.NodeID) int64 { return s.cluster.Balance(n, "cpu").Measured }
	for _, source := range slices.Collect(s.cluster.Nodes()) {
		var items []fit.PlacementInfo
		for p := range s.cluster.Placements(source) {
			info, _ := s.cluster.Placement(p)
			items = append(items, info)
		}
		slices.SortStableFunc(items, func(a, b fit.PlacementInfo) int { return cmp.Compare(usages[b.ID], usages[a.ID]) })
		for _, item := range items {
			nodes := slices.DeleteFunc(slices.Collect(s.cluster.Nodes()), func(n fit.NodeID) bool {
				return loadOf(n)+usages[item.ID] > limit || !s.cluster.Fits(item.Shape, n)
			})
			if loadOf(source) > limit && len(nodes) > 0 && !s.items[item.ID].Pinned {
				fullest := slices.MaxFunc(nodes, func(a, b fit.NodeID) int { return cmp.Compare(loadOf(a), loadOf(b)) })
				_, err := s.cluster.Record(item.ID, item.Shape, fit.Pick{Node: fullest})
				require.NoError(s.t, err)
				moveCount++
			}
		}
	}
	return moveCount
}

// newMeasuredFixture returns nodes of 1,000 CPUs whose items request 10 each and use random amounts.
func newMeasuredFixture(t testing.TB, g *gen.Gen, nodeCount, maxItemCount int) (*planFixture, map[string]int64) {
	s, usages := newCPUFixture(t), map[string]int64{}
	shape := s.compileShape(10)
	for n := range nodeCount {
		node, err := s.cluster.AddNode(s.nodeSpec(fmt.Sprint("n", n), 1000))
		require.NoError(t, err)
		for i := range g.IntN(maxItemCount + 1) {
			id := fmt.Sprint(n, "/", i)
			usages[id], s.items[id] = 1+g.Int64N(2400/int64(maxItemCount)), repack.Item{Pinned: g.OneIn(10)}
			p, err := s.cluster.Record(id, shape, fit.Pick{Node: node})
			require.NoError(t, err)
			require.NoError(t, s.cluster.SetPlacementUsage(p, fit.Resources{"cpu": usages[id]}))
		}
	}
	return s, usages
}

func TestRebalanceIsNeverWorseThanLargestFirst(t *testing.T) {
	betterCount := 0
	for seed := range uint64(60) {
		rate := func(s *planFixture, moveCount int) []float64 {
			excess, total := s.measureExcess(cpuAt80), 0.0
			for _, amount := range excess {
				total += amount
			}
			return []float64{float64(len(excess)), total, float64(moveCount)}
		}
		baseline, usages := newMeasuredFixture(t, gen.New(seed, 0), 12, 8)
		expected := rate(baseline, baseline.rebalanceGreedily(usages, 800))

		s, _ := newMeasuredFixture(t, gen.New(seed, 0), 12, 8)
		s.opts.Work = 500_000
		plan := s.rebalance(cpuAt80)
		for _, m := range plan.Moves {
			s.applyMove(m)
		}
		order := slices.Compare(rate(s, len(plan.Moves)), expected)
		require.LessOrEqual(t, order, 0, "seed %d", seed)
		betterCount -= order
	}
	assert.Greater(t, betterCount, 10)
}

func TestRebalanceRelievesNodesUnderHardSpread(t *testing.T) {
	c, o := newHalfEmptyCluster(t, 100, func(app int, r *fit.Request, _ *repack.Item) {
		if app%3 > 0 {
			r.Spread = []fit.Spread{{Selector: selectApp(r.Labels["app"]), TopologyKey: "zone", MaxSkew: 1}}
		}
	})
	planner, err := repack.NewPlanner(c, o)
	require.NoError(t, err)
	var plan repack.Plan
	require.NoError(t, planner.Rebalance(t.Context(), &plan, map[string]int{"cpu": 55}))
	require.NoError(t, planner.Verify(&plan))
	assert.Greater(t, len(plan.Relieved), 10*len(plan.Stays))
}

// BenchmarkRebalance times a rebalancing beside a consolidation of the same cluster, with 30 items per node.
func BenchmarkRebalance(b *testing.B) {
	for _, nodeCount := range listNodeCounts(50, 500, 5000) {
		s, _ := newMeasuredFixture(b, gen.New(1, 0), nodeCount, 60)
		s.opts.Item, s.opts.Host = nil, nil
		require.NoError(b, s.cluster.SetLimit("cpu", fit.Limit{UsageCeiling: 90}))
		planner, plan := s.newPlanner(), new(repack.Plan)
		b.Run(fmt.Sprintf("nodes=%d/goal=rebalance", nodeCount), func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, planner.Rebalance(b.Context(), plan, cpuAt80))
			}
			b.ReportMetric(float64(len(plan.Moves)), "moves")
			b.ReportMetric(plan.Bound, "bound")
			b.ReportMetric(float64(len(plan.Stays)), "overloaded")
		})
		b.Run(fmt.Sprintf("nodes=%d/goal=consolidate", nodeCount), func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, planner.Consolidate(b.Context(), plan))
			}
			b.ReportMetric(float64(len(plan.Freed)), "freed")
		})
	}
}

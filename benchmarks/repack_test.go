package benchmarks

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/testkit/clusterfixture"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

func plannerSizes() []int {
	if testing.Short() {
		return []int{100}
	}
	return []int{500, 5000}
}

// timePlan times a goal on a warm planner, and verifies its plan.
func timePlan(b *testing.B, p *repack.Planner, goal func(*repack.Plan) error) *repack.Plan {
	plan := new(repack.Plan)
	require.NoError(b, goal(plan))
	b.ReportAllocs()
	for b.Loop() {
		if err := goal(plan); err != nil {
			b.Fatal(err)
		}
	}
	require.NoError(b, p.Verify(plan))
	b.ReportMetric(float64(len(plan.Moves)), "moves")
	b.ReportMetric(plan.Bound, "bound")
	return plan
}

// BenchmarkPlanOptions shows what each of the costlier options does to a
// consolidation, at 30 items a node.
func BenchmarkPlanOptions(b *testing.B) {
	for _, nodes := range plannerSizes() {
		for _, c := range []struct {
			name string
			opts repack.PlanOptions
		}{
			{"none", repack.PlanOptions{}},
			{"max-draining", repack.PlanOptions{MaxDraining: 10}},
			{"survive-failure", repack.PlanOptions{SurviveFailure: true}},
			{"evict-packing", repack.PlanOptions{EvictOnly: true, Scorer: score.MostAllocated(nil)}},
			{"evict-spreading", repack.PlanOptions{EvictOnly: true, Scorer: score.LeastAllocated(nil)}},
		} {
			b.Run(fmt.Sprintf("nodes=%d/option=%s", nodes, c.name), func(b *testing.B) {
				p := newDriftedPlanner(b, clusterfixture.Generate(clusterfixture.Recipe{Nodes: nodes, PerNode: 30, Seed: 1}), c.opts)
				plan := timePlan(b, p, func(plan *repack.Plan) error { return p.Consolidate(b.Context(), plan) })
				b.ReportMetric(float64(len(plan.Freed)), "freed")
				b.ReportMetric(float64(plan.Waves()), "waves")
			})
		}
	}
}

// BenchmarkCancelPlan reports how long a consolidation runs on after its deadline.
func BenchmarkCancelPlan(b *testing.B) {
	nodes := slices.Max(plannerSizes())
	for name, opts := range map[string]repack.PlanOptions{
		"none":            {},
		"survive-failure": {SurviveFailure: true},
		"evict-spreading": {EvictOnly: true, Scorer: score.LeastAllocated(nil)},
	} {
		b.Run(fmt.Sprintf("nodes=%d/option=%s", nodes, name), func(b *testing.B) {
			opts.Work = 1 << 50
			p := newDriftedPlanner(b, clusterfixture.Generate(clusterfixture.Recipe{Nodes: nodes, PerNode: 30, Seed: 1}), opts)
			var plan repack.Plan
			var late time.Duration
			for b.Loop() {
				deadline := time.Now().Add(time.Duration(nodes) * 100 * time.Microsecond)
				ctx, cancel := context.WithDeadline(b.Context(), deadline)
				require.NoError(b, p.Consolidate(ctx, &plan))
				late = max(late, time.Since(deadline))
				cancel()
			}
			require.NoError(b, p.Verify(&plan))
			b.ReportMetric(late.Seconds()*1000, "ms-late")
			b.ReportMetric(float64(len(plan.Freed)), "freed")
		})
	}
}

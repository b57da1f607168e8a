package repack_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/clusterfixture"
	"github.com/snug/snug/repack"
)

// buildWorkloadCluster returns a half-full cluster whose items have IDs. With hasRules, the replicas
// of each app form workloads of up to maxReplicas; a fifth have a quorum, and a fifth prefer zones.
func buildWorkloadCluster(tb testing.TB, nodeCount, maxReplicas int, hasRules bool) (*fit.Cluster, repack.PlanOptions) {
	spec := clusterfixture.Generate(clusterfixture.Recipe{Nodes: nodeCount, PerNode: 20, Rules: true, Seed: 1})
	built, err := spec.Build()
	require.NoError(tb, err)
	o := repack.PlanOptions{Objective: repack.FewestNodes, ZoneLabel: "zone", Workloads: map[string]repack.Workload{}}
	items, seenCounts := make([]repack.Item, built.NumPlacements()), make([]int, len(spec.Apps))
	for _, n := range slices.Collect(built.Nodes()) {
		for _, p := range slices.Collect(built.Placements(n)) {
			app := built.AppOf[p.Index()]
			if app == clusterfixture.Daemon {
				items[p.Index()].Daemon = true
				continue
			}
			info, _ := built.Placement(p)
			require.NoError(tb, built.Release(p))
			p, err = built.Record(fmt.Sprint("pod-", p.Index()), info.Shape, fit.Pick{Node: n})
			require.NoError(tb, err)
			items[p.Index()].Pinned = spec.Apps[app].Pinned
			if hasRules {
				name := fmt.Sprint(app, "/", seenCounts[app]/maxReplicas)
				items[p.Index()].Workload, items[p.Index()].Handover = name, true
				o.Workloads[name] = repack.Workload{MaxUnavailable: min(len(spec.Apps[app].On), maxReplicas) / 4, Quorum: app%5 == 0, PrefersZones: app%5 == 1}
				seenCounts[app]++
			}
		}
	}
	o.Item = func(p fit.Placement) repack.Item { return items[p.Index()] }
	return built.Cluster, o
}

// listNodeCounts returns counts, or with -short only the first.
func listNodeCounts(counts ...int) []int {
	if testing.Short() {
		return counts[:1]
	}
	return counts
}

// BenchmarkWorkloadRules shows what the availability and colocation rules cost a consolidation.
func BenchmarkWorkloadRules(b *testing.B) {
	for _, nodeCount := range listNodeCounts(30, 200, 1000) {
		for _, maxReplicas := range []int{0, 3, 1000} {
			b.Run(fmt.Sprintf("nodes=%d/max-replicas=%d", nodeCount, maxReplicas), func(b *testing.B) {
				planner, err := repack.NewPlanner(buildWorkloadCluster(b, nodeCount, maxReplicas, maxReplicas > 0))
				require.NoError(b, err)
				var plan repack.Plan
				for b.Loop() {
					require.NoError(b, planner.Consolidate(b.Context(), &plan))
				}
				b.ReportMetric(float64(len(plan.Freed)), "freed")
				b.ReportMetric(float64(len(plan.Moves)), "moves")
				b.ReportMetric(float64(plan.Waves()), "waves")
			})
		}
	}
}

// BenchmarkStepperNext times the first call of Stepper.Next for a consolidation.
func BenchmarkStepperNext(b *testing.B) {
	for _, nodeCount := range listNodeCounts(100, 1000, 5000) {
		b.Run(fmt.Sprint("nodes=", nodeCount), func(b *testing.B) {
			cluster, o := buildWorkloadCluster(b, nodeCount, 1000, true)
			o.Work = 1
			planner, err := repack.NewPlanner(cluster, o)
			require.NoError(b, err)
			var plan repack.Plan
			require.NoError(b, planner.Consolidate(b.Context(), &plan))
			for b.Loop() {
				stepper, err := repack.NewStepper(&plan, repack.StepOptions{Control: repack.ControlSteer, SoftCordon: true})
				require.NoError(b, err)
				_, err = stepper.Next(b.Context(), repack.View{Cluster: cluster, Now: time.Unix(1, 0), Options: o})
				require.NoError(b, err)
			}
			b.ReportMetric(float64(len(plan.Moves)), "moves")
		})
	}
}

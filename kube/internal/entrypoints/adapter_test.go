// Package entrypoints_test times the adapter's entry points and the command's subcommands, on
// one mixed cluster of 50, 500 and 5,000 nodes. Comparing the sizes shows a call that grows
// faster than its input. The root module's benchmarks/entrypoints does so for the library.
package entrypoints_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/repack"
)

// forEachSize runs benchmark as a sub-benchmark for each cluster size.
func forEachSize(b *testing.B, benchmark func(*testing.B, *mixedCluster)) {
	for _, nodeCount := range []int{50, 500, 5000} {
		if nodeCount == 50 || !testing.Short() {
			b.Run(fmt.Sprint("nodes=", nodeCount), func(b *testing.B) { benchmark(b, newMixedCluster(nodeCount)) })
		}
	}
}

func loadAdapter(b *testing.B, c *mixedCluster) *kube.Adapter {
	a, err := kube.NewAdapter(kube.Options{GangLabel: gangLabel})
	require.NoError(b, err)
	for _, obj := range c.listObjects() {
		if err := a.Set(obj); err != nil {
			b.Fatal(err)
		}
	}
	return a
}

// BenchmarkAdapter times loading the cluster, and then each call on the loaded adapter.
// BenchmarkEvent in package kube times single events.
func BenchmarkAdapter(b *testing.B) {
	forEachSize(b, func(b *testing.B, c *mixedCluster) {
		var a *kube.Adapter
		b.Run("call=Set:all", func(b *testing.B) {
			for b.Loop() {
				a = loadAdapter(b, c)
			}
		})
		if a == nil { // -bench has excluded the first call
			a = loadAdapter(b, c)
		}
		pending, gang, mobility := a.Pending(), a.Gangs()[0], a.Mobility(kube.MobilityOptions{})
		require.Equal(b, gangKey, gang.Key)
		replica := pending[slices.IndexFunc(pending, func(pod kube.Pod) bool { return pod.Namespace != "jobs" })]
		planner, err := repack.NewPlanner(a.Cluster(), mobility.PlanOptions())
		require.NoError(b, err)
		plan := new(repack.Plan)
		require.NoError(b, planner.Consolidate(b.Context(), plan))

		for _, call := range []struct {
			name string
			run  func(b *testing.B)
		}{
			{"Pods", func(*testing.B) { _ = slices.Collect(a.Pods()) }},
			{"Pending", func(*testing.B) { a.Pending() }},
			{"Warnings", func(*testing.B) { a.Warnings() }},
			{"Gangs", func(*testing.B) { a.Gangs() }},
			{"NodeTemplates", func(*testing.B) { a.NodeTemplates() }},
			{"Explain", func(b *testing.B) {
				_, err := a.Explain(replica.Key)
				require.NoError(b, err)
			}},
			{"ConvertGang", func(b *testing.B) {
				request, err := a.ConvertGang(gang, kube.GangOptions{})
				require.NoError(b, err)
				request.Release()
			}},
			{"Mobility.Caveats", func(*testing.B) { mobility.Caveats(plan) }},
			{"Mobility", func(*testing.B) { a.Mobility(kube.MobilityOptions{}).PlanOptions() }},
		} {
			b.Run("call="+call.name, func(b *testing.B) {
				for b.Loop() {
					call.run(b)
				}
			})
		}
	})
}

// Package entrypoints_test times every entry point of the library whose cost depends on the
// cluster, on one mixed cluster of 50, 500 and 5,000 nodes. Comparing the sizes shows a call
// that grows faster than its input. kube/internal/entrypoints does so for the adapter and the command.
package entrypoints_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

// forEachSize runs benchmark as a sub-benchmark for each cluster size.
func forEachSize(b *testing.B, benchmark func(*testing.B, *mixedCluster)) {
	for _, nodeCount := range []int{50, 500, 5000} {
		if nodeCount == 50 || !testing.Short() {
			b.Run(fmt.Sprint("nodes=", nodeCount), func(b *testing.B) { benchmark(b, newMixedCluster(nodeCount)) })
		}
	}
}

// A query is an entry point that takes no context. Its prepare function does the untimed
// set-up, and returns the call to time. The call receives a different pod's shape each time,
// and leaves the cluster as it was.
type query struct {
	name    string
	prepare func(c *mixedCluster) func(fit.Shape)
}

func BenchmarkQueries(b *testing.B) {
	forEachSize(b, func(b *testing.B, c *mixedCluster) {
		for _, q := range listQueries() {
			b.Run("call="+q.name, func(b *testing.B) {
				call := q.prepare(c)
				call(c.shapes[0])
				b.ReportAllocs()
				for i := 1; b.Loop(); i++ {
					call(c.shapes[i%len(c.shapes)])
				}
			})
		}
	})
}

// newDecision returns a call that picks a node with scorer, places the shape and releases it.
func newDecision(c *fit.Cluster, scorer score.Scorer) func(fit.Shape) {
	placer := must(score.NewPlacer(c, scorer, score.Options{}))
	return func(s fit.Shape) {
		if pick, ok := placer.Best(s); ok {
			mustSucceed(c.Release(must(c.Place("", s, pick))))
		}
	}
}

func newPreemptor(c *mixedCluster, byCost bool) *repack.Preemptor {
	return must(repack.NewPreemptor(c.Cluster, repack.PreemptOptions{Item: c.options.Item, Budgets: c.options.Budgets, Fabric: c.fabric, ByCost: byCost}))
}

func listQueries() []query {
	var (
		copied      fit.Cluster
		feasible    fit.NodeSet
		explanation fit.Explanation
		ranked      []score.Ranked
		space       fragment.Space
		usage       fragment.Usage
		levels      []fragment.GangLevel
		domains     []topology.Domain
		result      topology.Result
		preemption  repack.Preemption
	)
	queries := []query{
		{"gpu.Choose", func(c *mixedCluster) func(fit.Shape) {
			devices, request := c.GPUs(c.nodes[0]), gpu.Request{Count: 2}
			return func(fit.Shape) { devices.Choose(&request) }
		}},
		{"fit.AddNode+RemoveNode", func(c *mixedCluster) func(fit.Shape) {
			node, _ := c.Node(c.nodes[2])
			node.Name, node.Labels[hostLabel] = "added", "added"
			return func(fit.Shape) { mustSucceed(c.RemoveNode(must(c.AddNode(node)))) }
		}},
		{"fit.UpdateNode", func(c *mixedCluster) func(fit.Shape) {
			node, _ := c.Node(c.nodes[2])
			return func(fit.Shape) { mustSucceed(c.UpdateNode(c.nodes[2], node)) }
		}},
		{"fit.Compile+Forget", func(c *mixedCluster) func(fit.Shape) {
			return func(s fit.Shape) {
				r, _ := c.Request(s)
				r.Resources["cpu"] += 100_000
				mustSucceed(c.Forget(must(c.Compile(r))))
			}
		}},
		{"fit.Record+Rollback", func(c *mixedCluster) func(fit.Shape) {
			return func(s fit.Shape) {
				checkpoint := c.Checkpoint()
				must(c.Record("", s, fit.Pick{Node: c.nodes[0]}))
				mustSucceed(c.Rollback(checkpoint))
			}
		}},
		{"fit.Fits", func(c *mixedCluster) func(fit.Shape) { return func(s fit.Shape) { c.Fits(s, c.nodes[2]) } }},
		{"fit.Feasible", func(c *mixedCluster) func(fit.Shape) { return func(s fit.Shape) { c.Feasible(&feasible, s) } }},
		{"fit.Explain", func(c *mixedCluster) func(fit.Shape) { return func(s fit.Shape) { c.Explain(&explanation, s) } }},
		{"fit.CopyTo", func(c *mixedCluster) func(fit.Shape) { return func(fit.Shape) { c.CopyTo(&copied) } }},
		{"topology.Best", func(c *mixedCluster) func(fit.Shape) {
			placer, request := topology.NewPlacer(c.Cluster, c.fabric), newRequest("gpu", 1000, 1024)
			request.GPU.Count = 1
			gang := topology.Gang{Required: zoneLabel, Parts: []topology.Part{{Shape: must(c.Compile(request)), Count: c.gang.Parts[0].Count}}}
			return func(fit.Shape) { mustSucceed(placer.Best(&result, gang)) }
		}},
		{"topology.AppendDomains", func(c *mixedCluster) func(fit.Shape) {
			placer := topology.NewPlacer(c.Cluster, c.fabric)
			return func(s fit.Shape) { domains = must(placer.AppendDomains(domains[:0], rackLabel, s)) }
		}},
		{"fragment.Observe", func(c *mixedCluster) func(fit.Shape) {
			mix := fragment.NewMix(c.Cluster, fragment.MixOptions{})
			return func(s fit.Shape) { mustSucceed(mix.Observe(s)) }
		}},
		{"fragment.Space", func(c *mixedCluster) func(fit.Shape) {
			meter := fragment.NewMeter(c.Cluster)
			return func(s fit.Shape) { mustSucceed(meter.Space(&space, s)) }
		}},
		{"fragment.MixSpace", func(c *mixedCluster) func(fit.Shape) {
			return func(fit.Shape) { fragment.NewMeter(c.Cluster).MixSpace(&space, c.mix) }
		}},
		{"fragment.Usage", func(c *mixedCluster) func(fit.Shape) {
			return func(fit.Shape) { fragment.NewMeter(c.Cluster).Usage(&usage) }
		}},
		{"fragment.WorstLoss", func(c *mixedCluster) func(fit.Shape) {
			meter := fragment.NewMeter(c.Cluster)
			return func(fit.Shape) { meter.WorstLoss("cpu", zoneLabel) }
		}},
		{"fragment.AppendLevels", func(c *mixedCluster) func(fit.Shape) {
			meter := fragment.NewGangMeter(c.Cluster, c.fabric)
			return func(s fit.Shape) { levels = must(meter.AppendLevels(levels[:0], s, 8)) }
		}},
		{"score.AppendTop", func(c *mixedCluster) func(fit.Shape) {
			placer := must(score.NewPlacer(c.Cluster, score.DefaultProfile(), score.Options{}))
			return func(s fit.Shape) { ranked = placer.AppendTop(ranked[:0], s, 10) }
		}},
		{"score.AppendScores", func(c *mixedCluster) func(fit.Shape) {
			placer := must(score.NewPlacer(c.Cluster, score.DefaultProfile(), score.Options{}))
			return func(s fit.Shape) { ranked = placer.AppendScores(ranked[:0], s) }
		}},
	}
	for _, scorer := range []struct {
		name string
		new  func(*mixedCluster) score.Scorer
	}{
		{"MostAllocated", func(*mixedCluster) score.Scorer { return score.MostAllocated(nil) }},
		{"LeastWaste", func(*mixedCluster) score.Scorer { return score.LeastWaste() }},
		{"DefaultProfile", func(*mixedCluster) score.Scorer { return score.DefaultProfile() }},
		{"PackingProfile", func(*mixedCluster) score.Scorer { return score.PackingProfile() }},
		{"GPULinks", func(*mixedCluster) score.Scorer { return score.GPULinks() }},
		{"EndTogether", func(*mixedCluster) score.Scorer { return score.EndTogether() }},
		{"FillDomains", func(c *mixedCluster) score.Scorer { return score.FillDomains(c.fabric, rackLabel) }},
		{"FGD", func(c *mixedCluster) score.Scorer { return score.FGD(c.mix) }},
		{"LeastStranded", func(c *mixedCluster) score.Scorer { return score.LeastStranded(c.mix) }},
	} {
		queries = append(queries, query{"score.Best:" + scorer.name, func(c *mixedCluster) func(fit.Shape) { return newDecision(c.Cluster, scorer.new(c)) }})
	}
	for byCost, suffix := range []string{"", ":ByCost"} {
		queries = append(queries, query{"repack.Preemptor.Best" + suffix, func(c *mixedCluster) func(fit.Shape) {
			preemptor := newPreemptor(c, byCost == 1)
			return func(fit.Shape) { mustSucceed(preemptor.Best(&preemption, c.largePod, 10)) }
		}}, query{"repack.Preemptor.BestGang" + suffix, func(c *mixedCluster) func(fit.Shape) {
			preemptor := newPreemptor(c, byCost == 1)
			return func(fit.Shape) { mustSucceed(preemptor.BestGang(&preemption, c.gang, 10)) }
		}})
	}
	queries = append(queries, query{"repack.Verify", func(c *mixedCluster) func(fit.Shape) {
		planner, plan := must(repack.NewPlanner(c.Cluster, c.options)), c.consolidateOnce()
		return func(fit.Shape) { mustSucceed(planner.Verify(plan)) }
	}})
	return slices.Concat(queries, backfillQueries, numaQueries, formatQueries)
}

// BenchmarkSearches times each call that takes a context, with a new planner or packer.
func BenchmarkSearches(b *testing.B) {
	forEachSize(b, func(b *testing.B, c *mixedCluster) {
		for _, s := range searches {
			b.Run("call="+s.name, func(b *testing.B) {
				call, plan := s.prepare(c), new(repack.Plan)
				for b.Loop() {
					call(b.Context(), plan)
				}
				reportPlan(b, plan)
			})
		}
	})
}

// BenchmarkCancellation reports, as late-ms, the longest time that a call takes to return after
// its deadline, over deadlines from zero to two seconds. The other metrics describe the plan
// that the last deadline gives.
func BenchmarkCancellation(b *testing.B) {
	forEachSize(b, func(b *testing.B, c *mixedCluster) {
		for _, s := range searches {
			b.Run("call="+s.name, func(b *testing.B) {
				call, plan := s.prepare(c), new(repack.Plan)
				var late time.Duration
				for b.Loop() {
					for _, timeout := range []time.Duration{0, 500 * time.Millisecond, 2 * time.Second} {
						deadline := time.Now().Add(timeout)
						ctx, cancel := context.WithDeadline(b.Context(), deadline)
						call(ctx, plan)
						late = max(late, time.Since(deadline))
						cancel()
					}
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(late.Seconds()*1000, "late-ms")
				reportPlan(b, plan)
			})
		}
	})
}

// reportPlan reports the size of plan, unless it is empty.
func reportPlan(b *testing.B, plan *repack.Plan) {
	for unit, value := range map[string]float64{"freed": float64(len(plan.Freed)), "moves": float64(len(plan.Moves)), "waves": float64(plan.Waves()), "holes": plan.Holes} {
		if value > 0 {
			b.ReportMetric(value, unit)
		}
	}
}

package benchmarks

import (
	"encoding/json"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/internal/testkit/clusterfixture"
	"github.com/snug/snug/repack"
)

// readSnapshot loads a moment of a production trace, and adds spare nodes like its first.
func readSnapshot(t testing.TB, name string, spare int) *fit.Cluster {
	var file struct {
		Resources []string
		Nodes     []struct {
			Capacity []int64
			Items    [][]int64
		}
	}
	require.NoError(t, json.NewDecoder(openData(t, "snapshots", name+".json")).Decode(&file))
	named := func(amounts []int64) fit.Resources {
		r := fit.Resources{}
		for k, amount := range amounts {
			if amount > 0 {
				r[file.Resources[k]] = amount
			}
		}
		return r
	}
	for range spare {
		empty := file.Nodes[0]
		empty.Items = nil
		file.Nodes = append(file.Nodes, empty)
	}
	c := fit.NewCluster()
	for k, n := range file.Nodes {
		id, err := c.AddNode(fit.Node{Name: strconv.Itoa(k), Capacity: named(n.Capacity)})
		require.NoError(t, err)
		for _, size := range n.Items {
			shape, err := c.Compile(fit.Request{Resources: named(size)})
			require.NoError(t, err)
			_, err = c.Place("", shape, fit.Pick{Node: id})
			require.NoError(t, err)
		}
	}
	return c
}

// A goalComparison is one goal on one cluster, for the planner and for the greedy baseline.
type goalComparison struct {
	planner *repack.Planner
	goal    func(*repack.Plan) error
	result  func(*repack.Plan) float64
	greedy  func() int
}

func newFreedComparison(t testing.TB, c *fit.Cluster, o repack.PlanOptions, spare int) goalComparison {
	o.Objective = repack.FewestNodes
	p, err := repack.NewPlanner(c, o)
	require.NoError(t, err)
	return goalComparison{p,
		func(plan *repack.Plan) error { return p.Consolidate(t.Context(), plan) },
		func(plan *repack.Plan) float64 { return plan.Savings - float64(spare) },
		func() int { return greedyFreed(c, o, p.Verify) - spare }}
}

// newHoleComparison compares the holes made for the largest VM size that is common in the Azure
// trace.
func newHoleComparison(t testing.TB, c *fit.Cluster, maxMoves int) goalComparison {
	o := repack.PlanOptions{MaxMoves: maxMoves}
	p, err := repack.NewPlanner(c, o)
	require.NoError(t, err)
	hole, err := c.Compile(fit.Request{Resources: fit.Resources{"cpu": 8000, "memory": 56 << 10}})
	require.NoError(t, err)
	mix := fragment.NewMix(c, fragment.MixOptions{})
	require.NoError(t, mix.Add(hole, 1))
	return goalComparison{p,
		func(plan *repack.Plan) error { return p.Defragment(t.Context(), plan, mix) },
		func(plan *repack.Plan) float64 { return plan.Holes },
		func() int { return greedyHoles(c, o, hole) }}
}

func (c goalComparison) runPlanner(t testing.TB) float64 {
	var plan repack.Plan
	require.NoError(t, c.goal(&plan))
	require.NoError(t, c.planner.Verify(&plan))
	return c.result(&plan)
}

func (c goalComparison) reportMetrics(b *testing.B) {
	b.ReportMetric(c.result(timePlan(b, c.planner, c.goal)), "snug")
	b.ReportMetric(float64(c.greedy()), "greedy")
}

func TestSnapshots(t *testing.T) {
	require.GreaterOrEqual(t, newFreedComparison(t, readSnapshot(t, "dlrm-cn", 1), repack.PlanOptions{}, 1).runPlanner(t), 72.0)
	var holes, floor float64
	for _, name := range []string{"azure-packed", "azure-spread"} {
		c := newHoleComparison(t, readSnapshot(t, name, 0), 200)
		got, greedy := c.runPlanner(t), float64(c.greedy())
		require.GreaterOrEqual(t, got, greedy, name)
		holes, floor = holes+got, floor+greedy
	}
	require.GreaterOrEqual(t, holes, 1.08*floor)
}

// BenchmarkSnapshots frees nodes and makes holes on moments of production traces.
func BenchmarkSnapshots(b *testing.B) {
	for _, name := range []string{"azure-packed", "azure-spread", "dlrm-cn"} {
		b.Run("goal=free/cluster="+name, func(b *testing.B) {
			spare := 0
			if name == "dlrm-cn" {
				spare = 1
			}
			newFreedComparison(b, readSnapshot(b, name, spare), repack.PlanOptions{}, spare).reportMetrics(b)
		})
	}
	for _, name := range []string{"azure-packed", "azure-spread"} {
		for _, moves := range []int{50, 200} {
			b.Run(fmt.Sprintf("goal=holes/cluster=%s/moves=%d", name, moves), func(b *testing.B) {
				newHoleComparison(b, readSnapshot(b, name, 0), moves).reportMetrics(b)
			})
		}
	}
}

// BenchmarkSpreadApps frees nodes where most apps must stay evenly spread over zones.
func BenchmarkSpreadApps(b *testing.B) {
	nodes := plannerSizes()[0]
	for _, c := range []struct {
		name string
		opts repack.PlanOptions
	}{
		{"none", repack.PlanOptions{}},
		{"max-draining", repack.PlanOptions{MaxDraining: 5}},
		{"survive-failure", repack.PlanOptions{SurviveFailure: true}},
	} {
		b.Run(fmt.Sprintf("nodes=%d/option=%s", nodes, c.name), func(b *testing.B) {
			built, err := clusterfixture.Generate(clusterfixture.Recipe{Nodes: nodes, PerNode: 10, Spread: true, Seed: 1}).Build()
			require.NoError(b, err)
			c.opts.Item = func(p fit.Placement) repack.Item {
				return repack.Item{Daemon: built.AppOf[p.Index()] == clusterfixture.Daemon}
			}
			newFreedComparison(b, built.Cluster, c.opts, 0).reportMetrics(b)
		})
	}
}

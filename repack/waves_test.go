package repack_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
)

func TestSpreadMovesOfAWaveMayStartInAnyOrder(t *testing.T) {
	for seed := range uint64(40) {
		random, c := rand.New(rand.NewPCG(seed, 0)), fit.NewCluster()
		var nodes []fit.NodeID
		for index := range 18 {
			node, err := c.AddNode(fit.Node{Name: fmt.Sprint(index), Capacity: fit.Resources{"cpu": 40}, Labels: map[string]string{repack.DefaultZoneLabel: fmt.Sprint(index % 3)}})
			require.NoError(t, err)
			nodes = append(nodes, node)
		}
		var workloads []string // by placement index
		for _, app := range []string{"a", "b", "c"} {
			for range 20 + random.IntN(9) {
				r := newAppRequest(app, 1+random.Int64N(3))
				r.Spread = []fit.Spread{{Selector: selectApp(app), TopologyKey: repack.DefaultZoneLabel, MaxSkew: 1 + random.IntN(1+int(seed%3))}}
				shape, err := c.Compile(r)
				require.NoError(t, err)
				random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
				_, err = c.Place("", shape, fit.Pick{Node: nodes[slices.IndexFunc(nodes, func(n fit.NodeID) bool { return c.Fits(shape, n) })]})
				require.NoError(t, err)
				workloads = append(workloads, app)
			}
		}
		spec := repack.Workload{HasBudget: true, PrefersZones: true}
		planner, err := repack.NewPlanner(c, repack.PlanOptions{Work: 1, Workloads: map[string]repack.Workload{"a": spec, "b": spec, "c": spec},
			Item: func(p fit.Placement) repack.Item { return repack.Item{Workload: workloads[p.Index()]} }})
		require.NoError(t, err)
		var plan repack.Plan
		require.NoError(t, planner.Consolidate(t.Context(), &plan))
		require.NotEmpty(t, plan.Freed, "seed %d", seed)
		for range 5 {
			random.Shuffle(len(plan.Moves), func(i, j int) { plan.Moves[i], plan.Moves[j] = plan.Moves[j], plan.Moves[i] })
			slices.SortStableFunc(plan.Moves, func(a, b repack.Move) int { return cmp.Compare(a.Wave, b.Wave) })
			require.NoError(t, planner.Verify(&plan), "seed %d", seed)
		}
	}
}

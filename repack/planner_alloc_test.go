package repack_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

func TestReusedPlannerAllocatesNothing(t *testing.T) {
	for name, configure := range map[string]func(*planFixture){
		"plain": func(*planFixture) {},
		"limited": func(s *planFixture) {
			s.opts.MaxDraining, s.opts.SurviveFailure, s.opts.MinNodes = 2, true, map[string]int{"": 2}
			s.opts.Filter.Allow = func(fit.Shape, fit.NodeID) bool { return true }
		},
		"with types": func(s *planFixture) { s.opts.Types = []repack.NodeType{{Name: "t", Node: s.nodeSpec("t", 5)}} },
		"workloads": func(s *planFixture) {
			s.setWorkload("web", "A10 A21 B30", repack.Workload{Quorum: true}).setWorkload("api", "B21", repack.Workload{})
			s.editItem("A10", func(it *repack.Item) { it.Shape = s.compileShape(5) })
			s.opts.Waiting = []fit.Shape{s.compileShape(1)}
		},
		"evict only": func(s *planFixture) { s.opts.EvictOnly, s.opts.Scorer = true, score.DefaultProfile() },
	} {
		for kind, s := range map[string]*planFixture{"cpu": newCPUFixture(t), "gpu": newGPUFixture(t)} {
			s.addNodes("A1{4} A2{3*,1b} A3{1g,1b} B1{2s,1g} B2{1d,2} B3{3}")
			s.recordItem("spread", "B3", newHostSpreadRequest(0))
			s.opts.Budgets, s.opts.Fabric, s.opts.Work = map[string]int{"b": 1}, newRackFabric(t), 50_000
			configure(s)
			ctx, p, plan := context.Background(), s.newPlanner(), new(repack.Plan)
			rack, mix := s.nodeIDs("A1 A3"), s.newMix(8, 6)
			gang := repack.Pending{Gang: topology.Gang{Parts: []topology.Part{{Shape: s.compileShape(8), Count: 2}}, Required: "rack"}}
			urgent := repack.Pending{Gang: topology.Gang{Parts: []topology.Part{{Shape: s.compileShape(8), Count: 5}}}, Preempt: true, Priority: 1}
			thresholds := map[string]int{map[string]string{"cpu": "cpu", "gpu": fit.GPU}[kind]: 35}
			var verified repack.Plan
			require.NoError(t, p.Consolidate(ctx, &verified))
			for goal, call := range map[string]func() error{
				"Consolidate": func() error { return p.Consolidate(ctx, plan) },
				"Drain":       func() error { return p.Drain(ctx, plan, rack...) },
				"MakeRoom":    func() error { return p.MakeRoom(ctx, plan, gang) },
				"preemption":  func() error { return p.MakeRoom(ctx, plan, urgent) },
				"Defragment":  func() error { return p.Defragment(ctx, plan, mix) },
				"Rebalance":   func() error { return p.Rebalance(ctx, plan, thresholds) },
				"Verify":      func() error { return p.Verify(&verified) },
				"CanLose":     func() error { _, err := p.CanLose(ctx, rack...); return err },
			} {
				if mallocs := alloctest.Mallocs(10, func() {
					if err := call(); err != nil && !errors.Is(err, fit.ErrNoFit) {
						t.Fatal(err)
					}
				}); mallocs > 0 {
					t.Errorf("%s, %s, %s: %d allocations in 10 calls", goal, name, kind, mallocs)
				}
			}
		}
	}
}

// A planner that has solved other problems must return the same plan as a new one.
func TestReusedPlannerMatchesNewPlanner(t *testing.T) {
	forAllFixtures(t, 60, func(s *planFixture, g *gen.Gen, shapes []fit.Shape) bool {
		ctx, used, mix := s.t.Context(), s.newPlanner(), fragment.NewMix(s.cluster, fragment.MixOptions{})
		require.NoError(s.t, mix.Add(shapes[0], 1))
		gang := topology.Gang{Parts: []topology.Part{{Shape: shapes[1], Count: 1 + g.IntN(8)}}}
		var got repack.Plan
		moved := false
		for range 6 {
			goal := gen.One(g,
				func(p *repack.Planner, dst *repack.Plan) error { return p.Consolidate(ctx, dst) },
				func(p *repack.Planner, dst *repack.Plan) error { return p.Drain(ctx, dst, s.nodeID("n1")) },
				func(p *repack.Planner, dst *repack.Plan) error { return p.Defragment(ctx, dst, mix) },
				func(p *repack.Planner, dst *repack.Plan) error {
					return p.Rebalance(ctx, dst, map[string]int{"cpu": 40})
				},
				func(p *repack.Planner, dst *repack.Plan) error {
					return p.MakeRoom(ctx, dst, repack.Pending{Gang: gang, Preempt: true, Priority: 2})
				})
			var expected repack.Plan
			require.Equal(s.t, goal(s.newPlanner(), &expected), goal(used, &got))
			require.Equal(s.t, fmt.Sprintf("%+v", expected), fmt.Sprintf("%+v", got))
			require.NoError(s.t, used.Verify(&got))
			if moved = moved || len(got.Moves) > 0; len(got.Moves) > 0 {
				require.NoError(s.t, s.cluster.Release(got.Moves[0].Placement))
			}
			if len(got.Freed) > 0 && got.Freed[0] != "n1" {
				require.NoError(s.t, s.cluster.RemoveNode(s.nodeID(got.Freed[0])))
			}
		}
		return moved
	})
}

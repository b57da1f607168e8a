package repack_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

// A countdownContext is cancelled after a number of calls to Err, which interrupts a search at a
// reproducible point.
type countdownContext struct {
	context.Context
	remainingPolls int
}

func (f *countdownContext) Err() error {
	if f.remainingPolls--; f.remainingPolls < 0 {
		return context.Canceled
	}
	return nil
}

func TestCancelledPlansAreValidAndReproducible(t *testing.T) {
	forAllFixtures(t, 100, func(s *planFixture, g *gen.Gen, shapes []fit.Shape) bool {
		mix := fragment.NewMix(s.cluster, fragment.MixOptions{})
		require.NoError(s.t, mix.Add(shapes[0], 1))
		w := repack.Pending{Preempt: true, Priority: 3, Gang: topology.Gang{Parts: []topology.Part{{Shape: shapes[1], Count: 1 + g.IntN(4)}}}}
		if g.Features&gen.Extremes != 0 && topology.NewPlacer(s.cluster, s.opts.Fabric).Best(new(topology.Result), w.Gang) == nil {
			return false // the filter does not predict that a member overflows a scored sum
		}
		polls := 0
		ctx := func() context.Context { return &countdownContext{t.Context(), polls} }
		goals := []func(*repack.Planner, *repack.Plan) error{
			func(p *repack.Planner, dst *repack.Plan) error { return p.Consolidate(ctx(), dst) },
			func(p *repack.Planner, dst *repack.Plan) error { return p.Drain(ctx(), dst, s.nodeIDs("n0 n1")...) },
			func(p *repack.Planner, dst *repack.Plan) error { return p.MakeRoom(ctx(), dst, w) },
			func(p *repack.Planner, dst *repack.Plan) error { return p.Defragment(ctx(), dst, mix) },
			func(p *repack.Planner, dst *repack.Plan) error {
				return p.Rebalance(ctx(), dst, map[string]int{"cpu": 40})
			},
		}
		reused, moved := s.newPlanner(), false
		for _, k := range g.Perm(len(goals)) {
			polls = g.IntN(6)
			plan, err := s.runGoal(goals[k])
			var again repack.Plan
			require.Equal(s.t, err, goals[k](reused, &again))
			require.Equal(s.t, fmt.Sprintf("%+v", *plan), fmt.Sprintf("%+v", again), "goal %d", k)
			moved = moved || len(plan.Moves) > 0
		}
		return moved
	})
}

func TestPackingsCancelledPartwayAreValid(t *testing.T) {
	forAllPackFixtures(t, 200, func(seed uint64) error {
		g := gen.New(seed, gen.Features(seed>>8)&gen.Ordinary)
		s := generatePackFixture(t, g, 60)
		var packing repack.Packing
		if err := s.newPacker().Pack(&countdownContext{t.Context(), g.IntN(4)}, &packing, s.demands...); err != nil {
			return err
		}
		return s.checkPacking(&packing)
	})
}

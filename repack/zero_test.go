package repack_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

func TestZeroValuesNameTheirConstructors(t *testing.T) {
	ctx, plan := t.Context(), new(repack.Plan)
	var (
		planner   repack.Planner
		preemptor repack.Preemptor
		stepper   repack.Stepper
		tracker   repack.Tracker
	)
	_, lose := planner.CanLose(ctx)
	_, next := stepper.Next(ctx, repack.View{Cluster: fit.NewCluster()})
	_, track := repack.NewTracker(&planner, repack.TrackerOptions{})
	for constructor, errs := range map[string][]error{
		"NewPlanner": {
			planner.Consolidate(ctx, plan), planner.Drain(ctx, plan), planner.Evacuate(ctx, plan), planner.Defragment(ctx, plan, nil),
			planner.MakeRoom(ctx, plan, repack.Pending{}), planner.Verify(plan), lose, track,
		},
		"NewPreemptor": {preemptor.Best(new(repack.Preemption), fit.Shape{}, 1), preemptor.BestGang(new(repack.Preemption), topology.Gang{}, 1)},
		"NewStepper":   {next},
		"NewTracker":   {tracker.Consolidate(ctx, plan, time.Unix(1, 0))},
	} {
		for k, err := range errs {
			require.ErrorIs(t, err, fit.ErrInvalid, "call %d of %s", k, constructor)
			assert.ErrorContains(t, err, constructor, "call %d", k)
		}
	}
}

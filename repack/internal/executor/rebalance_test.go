package executor_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

func (s *simulator) planRebalancing(cpuPercent int) *repack.Plan {
	var plan repack.Plan
	require.NoError(s.t, s.newPlanner().Rebalance(s.t.Context(), &plan, map[string]int{"cpu": cpuPercent}))
	return &plan
}

func (s *simulator) setUsage(p *pod, cpu int64) {
	placement, _ := s.LookupPlacement(p.id)
	require.NoError(s.t, s.SetPlacementUsage(placement, fit.Resources{"cpu": cpu}))
}

// The simulator never measures a replacement, so only the stepper remembers what the first one uses.
func TestRebalancingSteersByTheUsageOfMovedItems(t *testing.T) {
	for _, control := range []repack.Control{repack.ControlSteer, repack.ControlDirect} {
		s := parseSimulator(t, "a:1,1* b:1,1* c:2* d:1*")
		s.scorer = score.MostAllocated(nil) // which prefers c for both
		for _, p := range s.pods[:4] {
			s.setUsage(p, 5)
		}
		progress := s.executePlan(s.planRebalancing(80), repack.StepOptions{Control: control, SoftCordon: true})
		assert.Equal(t, []string{"a", "b"}, progress.Relieved)
		assert.Equal(t, "[a0-1: a -> c b0-3: b -> d]", fmt.Sprint(progress.Moves))
	}
}

func TestRebalancingSkipsANodeThatIsNoLongerOverloaded(t *testing.T) {
	s := parseSimulator(t, "a:3,7* b:")
	plan := s.planRebalancing(80)
	s.setUsage(s.pods[1], 2)
	assert.Equal(t, []string{"a"}, s.executePlan(plan, repack.StepOptions{}).Relieved)
	assert.Zero(t, s.evictions)
}

func TestRebalancingPlansAgainWhenADestinationFills(t *testing.T) {
	for usage, expected := range map[int64]string{7: "[a1-2: a -> b a0-1: a -> c] []", 8: "[] [a: no node has headroom left for its items]"} {
		s := parseSimulator(t, "a:1,1,2,6* b:1* c:1*")
		plan := s.planRebalancing(80)
		s.setUsage(s.pods[4], usage)
		s.setUsage(s.pods[5], usage)
		progress := s.executePlan(plan, repack.StepOptions{Control: repack.ControlDirect})
		assert.Equal(t, expected, fmt.Sprint(progress.Moves, progress.Setbacks))
	}
}

package repack_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/plancheck"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

// newGreedyBaseline returns the naive greedy method for the fixture, and resets the planner's work
// budget to the default.
func (s *planFixture) newGreedyBaseline() plancheck.Greedy {
	s.opts.Work = 0
	return plancheck.Greedy{Cluster: s.cluster, Options: s.opts, Accept: s.newPlanner().Verify}
}

func TestConsolidateIsNeverWorseThanGreedy(t *testing.T) {
	forAllFixtures(t, 100, func(s *planFixture, _ *gen.Gen, _ []fit.Shape) bool {
		if s.hosts["n0"].Price == 0 {
			s.opts.Objective = repack.FewestNodes
		}
		baseline, plan := s.newGreedyBaseline().Consolidate(), s.consolidate()
		require.GreaterOrEqual(s.t, plan.Savings-plan.Disruption+1e-9, baseline.Savings-baseline.Disruption, "%+v\n%+v", baseline, plan)
		return len(baseline.Moves) > 0
	})
}

func TestDrainIsNeverWorseThanGreedy(t *testing.T) {
	forAllFixtures(t, 150, func(s *planFixture, g *gen.Gen, _ []fit.Shape) bool {
		nodes := gen.One(g, "n0", "n1 n2", "n0 n1 n2")
		baseline := s.newGreedyBaseline().Drain(s.nodeIDs(nodes)...)
		plan, _ := s.drainNodes(nodes)
		require.GreaterOrEqual(s.t, len(plan.Freed), len(baseline.Freed), "%+v\n%+v", baseline, plan)
		return len(baseline.Moves) > 0
	})
}

func TestMakeRoomIsNeverWorseThanGreedy(t *testing.T) {
	forAllFixtures(t, 150, func(s *planFixture, g *gen.Gen, shapes []fit.Shape) bool {
		var shape fit.Shape
		var baseline repack.Plan
		for try := 0; try < 3 && len(baseline.Moves) == 0; try++ {
			shape = gen.One(g, shapes...)
			s.fillWithPinnedCopies(shape)
			baseline = s.newGreedyBaseline().MakeRoom(shape)
		}
		if len(baseline.Moves) == 0 {
			return false
		}
		plan, err := s.makeRoom(repack.Pending{Shape: shape})
		require.NoError(s.t, err, "%+v", baseline)
		require.LessOrEqual(s.t, plan.Disruption, baseline.Disruption+1e-9, "%+v\n%+v", baseline, plan)
		if plan.Disruption > baseline.Disruption-1e-9 {
			require.LessOrEqual(s.t, len(plan.Moves), len(baseline.Moves), "%+v\n%+v", baseline, plan)
		}
		return true
	})
}

// fillWithPinnedCopies places pinned copies of shape until each node is full or has 8 of them.
func (s *planFixture) fillWithPinnedCopies(shape fit.Shape) {
	s.items[""] = repack.Item{Pinned: true}
	for id := range s.cluster.Nodes() {
		for range 8 {
			_, _ = s.cluster.Place("", shape, fit.Pick{Node: id})
		}
	}
}

func requireDefragmentMatchesGreedy(s *planFixture, g *gen.Gen, _ []fit.Shape) (moved bool) {
	// The model counts holes per node, so the shape's copies must not exclude each other.
	request := g.Request()
	shape := s.compileRequest(fit.Request{Resources: request.Resources, GPU: request.GPU})
	mix := fragment.NewMix(s.cluster, fragment.MixOptions{})
	require.NoError(s.t, mix.Add(shape, 1))
	baseline, plan := s.newGreedyBaseline().Defragment(shape), s.defragment(mix)
	require.GreaterOrEqual(s.t, plan.Holes, baseline.Holes, "%+v\n%+v", baseline, plan)
	return len(baseline.Moves) > 0
}

func TestDefragmentIsNeverWorseThanGreedy(t *testing.T) {
	forAllFixtures(t, 60, requireDefragmentMatchesGreedy)
}

func TestEvictOnlyDefragmentIsNeverWorseThanGreedy(t *testing.T) {
	forAllFixtures(t, 40, func(s *planFixture, g *gen.Gen, shapes []fit.Shape) bool {
		s.opts.EvictOnly, s.opts.Scorer = true, score.MostAllocated(nil)
		return requireDefragmentMatchesGreedy(s, g, shapes)
	})
}

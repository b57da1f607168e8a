package repack_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/repack"
)

func (s *planFixture) newMix(sizes ...int) *fragment.Mix {
	mix := fragment.NewMix(s.cluster, fragment.MixOptions{})
	for _, size := range sizes {
		require.NoError(s.t, mix.Add(s.compileShape(size), 1))
	}
	return mix
}

func (s *planFixture) defragment(mix *fragment.Mix) *repack.Plan {
	s.t.Helper()
	plan, err := s.runGoal(func(p *repack.Planner, dst *repack.Plan) error { return p.Defragment(s.t.Context(), dst, mix) })
	require.NoError(s.t, err)
	require.LessOrEqual(s.t, plan.Holes, plan.Bound)
	return plan
}

func TestDefragment(t *testing.T) {
	for _, c := range []struct {
		name, cluster   string
		mix             []int
		maxMoves, moves int
		holes, bound    float64
	}{
		{"the cheapest holes first", "A{1,1,1} B{2} C{1,1} D{1*}", []int{8}, 1, 1, 1, 1},
		{"a budget of three", "A{1,1,1} B{2} C{1,1} D{1*}", []int{8}, 3, 3, 2, 2},
		{"no cap", "A{1,1,1} B{2} C{1,1} D{1*}", []int{8}, 0, 6, 3, 3},
		{"a budget too small", "A{1,1} B{1,1}", []int{8}, 1, 0, 0, 0},
		{"a hole is not spent to make one", "A{4} B{} C{6*}", []int{8}, 0, 0, 0, 0},
		{"a chain", "A{4} B{4*,2} C{6*}", []int{8}, 0, 2, 1, 1},
		{"one hole spent for two", "A{4*,3} B{5*}", []int{2}, 0, 1, 1, 1},
		{"a mix", "A{3} B{5*}", []int{8, 4}, 0, 1, 1, 1},
		{"nothing to gain", "A{3} B{5}", []int{1}, 0, 0, 0, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newGPUFixture(t).addNodes(c.cluster)
			s.opts.MaxMoves = c.maxMoves
			plan := s.defragment(s.newMix(c.mix...))
			assert.Len(t, plan.Moves, c.moves, formatMoves(plan))
			assert.Equal(t, []float64{c.holes, c.bound}, []float64{plan.Holes, plan.Bound})
			assert.Equal(t, c.moves > 0, len(plan.Cordons) > 0)
			assert.False(t, plan.CutShort)
		})
	}
}

func TestDefragmentNeedsAMix(t *testing.T) {
	s := newGPUFixture(t).addNodes("A{1}")
	for _, mix := range []*fragment.Mix{nil, {}, s.newMix(), newGPUFixture(t).newMix(1)} {
		require.ErrorIs(t, s.newPlanner().Defragment(t.Context(), new(repack.Plan), mix), fit.ErrInvalid)
	}
}

func TestDefragmentBoundCoversShapesBeyondTheTargets(t *testing.T) {
	s := newCPUFixture(t).addNodes(repeatNodes("N", 6, 100, "20,15"))
	// An unchecked resource disables the bound by total free capacity.
	s.recordItem("unchecked", "N0x", fit.Request{Resources: fit.Resources{"cpu": 1}, Unchecked: []string{"cpu"}})
	var sizes []int
	for size := 70; size < 100; size++ {
		sizes = append(sizes, size)
	}
	for _, s.opts.MaxMoves = range []int{0, 2} {
		s.opts.Work = 1e6
		plan := s.defragment(s.newMix(sizes...))
		assert.Positive(t, plan.Holes)
		assert.LessOrEqual(t, plan.Bound, 6.0+1e-9, "each node holds at most one copy of each shape")
	}
}

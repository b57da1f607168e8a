package fragment_test

import (
	"maps"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/internal/testkit/alloctest"
)

func (b fixture) isLive(s fit.Shape) bool {
	_, ok := b.Request(s)
	return ok
}

func TestMixSpaceIsTheWeightedMean(t *testing.T) {
	b := newFixture(t)
	b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 10}})
	b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 6}, Cordoned: true})
	b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 6}})
	mix, err := fragment.MixOf(b.Cluster, []fit.Request{cpuRequest(2), cpuRequest(8), cpuRequest(2), cpuRequest(2)})
	require.NoError(t, err)
	assert.Equal(t, map[fit.Shape]float64{b.compileShape(cpuRequest(2)): 0.75, b.compileShape(cpuRequest(8)): 0.25}, maps.Collect(mix.All()))

	var s fragment.Space
	meter := fragment.NewMeter(b.Cluster)
	meter.MixSpace(&s, mix)
	assert.Equal(t, fragment.Space{
		Holes: 6.25, Pooled: 6.5, Scatter: 0.125, Hosts: 1.75,
		Resources: []fragment.ResourceSpace{{"cpu", 22, 8, 10}},
		Causes:    []fragment.Cause{{fit.RuleCordon, "", 1, []float64{6}}, {fit.RuleResources, "cpu", 2, []float64{2}}},
	}, s)

	for _, empty := range []*fragment.Mix{nil, {}} {
		meter.MixSpace(&s, empty)
		assert.Zero(t, s.Holes+s.Resource("cpu").Stranded)
		assert.Empty(t, maps.Collect(empty.All()))
	}
}

func TestMixHoldsItsShapesUntilReset(t *testing.T) {
	b := newFixture(t)
	s, mix := b.compileShape(cpuRequest(1)), fragment.NewMix(b.Cluster, fragment.MixOptions{})
	require.NoError(t, mix.Observe(s))
	require.NoError(t, mix.Add(s, 2))
	require.NoError(t, b.Forget(s))
	assert.True(t, b.isLive(s))
	mix.Reset()
	assert.False(t, b.isLive(s))
	assert.Empty(t, maps.Collect(mix.All()))
}

func TestMixRejectsInvalidInput(t *testing.T) {
	b := newFixture(t)
	_, err := fragment.MixOf(b.Cluster, []fit.Request{{Resources: fit.Resources{"disk": 1}}, cpuRequest(-1)})
	assert.ErrorIs(t, err, fit.ErrInvalid)
	assert.ErrorContains(t, err, "request 1")
	assert.NotContains(t, b.ResourceNames(), "disk", "the first request was compiled, and must be let go")
	_, err = fragment.MixOf(nil, nil)
	assert.ErrorIs(t, err, fit.ErrInvalid)

	s, mix := b.compileShape(cpuRequest(1)), fragment.NewMix(b.Cluster, fragment.MixOptions{})
	for _, weight := range []float64{-1, math.NaN(), math.Inf(1)} {
		assert.ErrorIs(t, mix.Add(s, weight), fit.ErrInvalid)
	}
	assert.NoError(t, mix.Add(s, 0))
	assert.ErrorIs(t, mix.Observe(newFixture(t).compileShape(cpuRequest(1))), fit.ErrStale)
	assert.ErrorIs(t, new(fragment.Mix).Add(s, 1), fit.ErrStale)
	assert.Empty(t, maps.Collect(mix.All()))
}

func TestLearnedMixDecaysOldObservations(t *testing.T) {
	b := newFixture(t)
	const window = 400
	mix := fragment.NewMix(b.Cluster, fragment.MixOptions{Window: window})
	old, common, rare := b.compileShape(cpuRequest(1)), b.compileShape(cpuRequest(2)), b.compileShape(cpuRequest(3))
	for range 10 * window {
		require.NoError(t, mix.Observe(old))
	}
	require.NoError(t, b.Forget(old))
	traffic := func(requests int) map[fit.Shape]float64 {
		for i := range requests {
			require.NoError(t, mix.Observe([]fit.Shape{common, common, common, rare}[i%4]))
		}
		return maps.Collect(mix.All())
	}
	assert.InDelta(t, 0.4, traffic(window)[old], 0.1)
	assert.InDeltaMapValues(t, map[fit.Shape]float64{common: 0.75, rare: 0.25}, traffic(12*window), 0.01)
	assert.False(t, b.isLive(old))
	assert.Zero(t, alloctest.Mallocs(2000, func() { _ = mix.Observe(rare) }))
}

func TestLearnedMixIsBoundedAndKeepsWhatIsCommon(t *testing.T) {
	b := newFixture(t)
	mix := fragment.NewMix(b.Cluster, fragment.MixOptions{Window: 200, MaxShapes: 10})
	late := b.compileShape(cpuRequest(1))
	for i := range int64(5000) {
		s := b.compileShape(cpuRequest(2 + i))
		require.LessOrEqual(t, s.Index(), 1+10+200/4, "numbers are reused only if shapes are freed")
		require.NoError(t, mix.Observe(s))
		require.NoError(t, b.Forget(s))
		if i > 4500 && i%10 == 0 {
			require.NoError(t, mix.Observe(late))
		}
	}
	weights := maps.Collect(mix.All())
	assert.Len(t, weights, 10)
	assert.Greater(t, weights[late], 0.5)
}

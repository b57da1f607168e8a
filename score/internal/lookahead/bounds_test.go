package lookahead

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/mix"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/internal/testkit/gen"
)

// newCardCluster returns partly allocated nodes whose cards count memory, and shapes for them.
func newCardCluster(t *testing.T, g *gen.Gen) (*fit.Cluster, []fit.Shape) {
	c, size := fit.NewCluster(), gen.One[int64](g, 80, 24_564, 80_000, 80<<30)
	var shapes []fit.Shape
	for range 12 {
		r := gen.One(g, gpu.Request{Memory: 1 + g.Int64N(size/2), Share: 100 * g.IntN(4)}, gpu.Request{Memory: size / 8},
			gpu.Request{MemoryShare: 1 + g.IntN(500), Share: 333 * g.IntN(2)}, gpu.Request{Share: 125 * (1 + g.IntN(4))}, gpu.Request{Count: g.IntN(3)})
		shape, err := c.Compile(fit.Request{Resources: fit.Resources{"cpu": 1 + g.Int64N(4)}, GPU: r})
		require.NoError(t, err)
		shapes = append(shapes, shape)
	}
	for i := range 20 {
		count := gen.One(g, 1, 4, 8)
		cards, err := gpu.NewCards(slices.Repeat([]gpu.Card{{Memory: size << g.IntN(2), MaxTenants: g.IntN(5)}}, count)...)
		require.NoError(t, err)
		node, err := c.AddNode(fit.Node{Name: strconv.Itoa(i), Capacity: fit.Resources{"cpu": 64}, GPUs: gpu.Devices{Count: count, Cards: cards, Unhealthy: gpu.Set(i % 5 / 4)}})
		require.NoError(t, err)
		for range g.IntN(4 * count) {
			_, _ = c.Place("", gen.One(g, shapes...), fit.Pick{Node: node}) // it may not fit
		}
	}
	return c, shapes
}

func TestUpperBoundsHoldOnCardsThatCountMemory(t *testing.T) {
	var feasibleCount, exactCount int
	for seed := range uint64(25) {
		cluster, shapes := newCardCluster(t, gen.New(seed, 0))
		c, expected := (*state.Cluster)(cluster), new(mix.Mix)
		expected.Init(c, 100, 100)
		for _, shape := range shapes[:4] {
			expected.Add(c.Shape(state.Handle(shape)), 1)
		}
		scorer := &leastStranded{mix: expected}
		for _, handle := range shapes {
			shape := c.Shape(state.Handle(handle))
			scorer.Prepare(c, shape)
			require.True(t, scorer.CanBound())
			for node := range c.LiveNodes().All() {
				if !c.FitsLocally(shape, node) {
					continue
				}
				bound, points := scorer.upperBound(node), scorer.Score(node)
				require.GreaterOrEqual(t, bound, points, "seed %d, node %d, request %+v", seed, node, shape.GPU)
				if feasibleCount++; bound == points {
					exactCount++
				}
			}
		}
	}
	assert.Greater(t, 2*exactCount, feasibleCount, "most bounds must be exact")
}

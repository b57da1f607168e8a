package lookahead

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/mix"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/internal/testkit/gen"
)

// Hole counts outlive a rebuild of the model, so a reused scorer is compared with a new one after
// each kind of change.
func TestCachedHoleCountsGiveTheScoresOfANewScorer(t *testing.T) {
	for seed := range uint64(4) {
		g, cluster := gen.New(seed, 0), fit.NewCluster()
		c, expected := (*state.Cluster)(cluster), new(mix.Mix)
		expected.Init(c, 100, 100)
		var shapes []fit.Shape
		for _, cpu := range []int64{1, 2, 3, 12, 16, 24} {
			shape, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": cpu}})
			require.NoError(t, err)
			shapes = append(shapes, shape)
			expected.Add(c.Shape(state.Handle(shape)), 1/float64(cpu))
		}
		reused := &leastStranded{mix: expected}
		var nodes []fit.NodeID
		for step := range 80 {
			switch {
			case len(nodes) == 0 || g.OneIn(2):
				node, err := cluster.AddNode(fit.Node{Name: strconv.Itoa(step), Capacity: fit.Resources{"cpu": gen.One[int64](g, 16, 32, 64)}})
				require.NoError(t, err)
				nodes = append(nodes, node)
			case g.OneIn(4):
				_ = cluster.RemoveNode(gen.One(g, nodes...)) // it may be removed already
			case g.OneIn(8):
				expected.Add(c.Shape(state.Handle(gen.One(g, shapes...))), 1)
			case g.OneIn(8):
				require.NoError(t, cluster.SetLimit("cpu", fit.Limit{Ceiling: gen.One(g, 50, 100)}))
			default:
				_, _ = cluster.Place("", gen.One(g, shapes...), fit.Pick{Node: gen.One(g, nodes...)}) // it may not fit
			}
			shape, fresh := c.Shape(state.Handle(shapes[2])), &leastStranded{mix: expected}
			reused.Prepare(c, shape)
			fresh.Prepare(c, shape)
			for node := range c.LiveNodes().All() {
				require.Equal(t, fresh.Score(node), reused.Score(node), "seed %d, step %d, node %d", seed, step, node)
			}
		}
		require.NotEmpty(t, reused.holes.shapes)
	}
}

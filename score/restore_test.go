package score_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/score"
)

// A restored cluster must keep making the original's decisions while both change.
func TestRestoredClusterMakesTheSameDecisions(t *testing.T) {
	for seed := range uint64(6) {
		features := gen.Ordinary | gen.Cards | gen.NUMA*gen.Features(seed%2)
		g := gen.New(seed, features)
		original, shapes := g.Cluster(30, 10, 2)
		replacePlacements(g, original, shapes, 400) // so that LeastStranded sees turnover and ages
		for range 10 {
			mutateCluster(g, original, shapes)
		}
		data, err := json.Marshal(original)
		require.NoError(t, err)
		restored := fit.NewCluster()
		require.NoError(t, json.Unmarshal(data, restored))

		decide := func(c *fit.Cluster) (decisions []any) {
			var compiled []fit.Shape
			for _, s := range shapes {
				r, _ := original.Request(s)
				shape, err := c.Compile(r)
				require.NoError(t, err)
				compiled = append(compiled, shape)
			}
			g := gen.New(seed, features)
			mix := randomMix(t, g, c, compiled)
			placers := []*score.Placer{newCachingPlacer(t, c, score.LeastStranded(mix), 0), newCachingPlacer(t, c, score.DefaultProfile(), 0)}
			for range 60 {
				s := gen.One(g, compiled...)
				for _, r := range gen.One(g, placers...).AppendTop(nil, s, 1) {
					p, err := c.Place("", s, r.Pick)
					decisions = append(decisions, c.NodeName(r.Node), r.GPUs, r.Points, p.Index(), err)
				}
				replacePlacements(g, c, compiled, 2)
			}
			return decisions
		}
		require.Equal(t, decide(original), decide(restored), "seed %d", seed)
	}
}

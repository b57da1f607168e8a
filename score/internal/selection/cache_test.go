package selection

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/score/internal/framework"
	"github.com/snug/snug/score/internal/plugins"
)

func TestFullCacheEvictsOnlyIdleEntries(t *testing.T) {
	c, shapes := gen.New(1, gen.Scalars).Cluster(1280, 5, 0)
	limit := 2*8*treeSize(1280) + 1000
	p := newSelector(t, c, []framework.Term{plugins.MostAllocated(cpuAndMemory)}, Options{CacheBytes: limit})
	// rotate takes shapes in turn, and returns those that a tree served in the last round.
	rotate := func(shapes []fit.Shape) (cached []fit.Shape) {
		for range 40 {
			cached = nil
			for _, s := range shapes {
				shape := p.resolveShape(s)
				pick := p.Pick(shape, p.Rank(shape, 1)[0].Node)
				if p.method == methodTree {
					cached = append(cached, s)
				}
				placement, err := c.Place("", s, pick)
				require.NoError(t, err)
				require.NoError(t, c.Release(placement))
			}
		}
		return cached
	}
	assert.Equal(t, shapes[:2], rotate(shapes))
	assert.Equal(t, shapes[3:], rotate(shapes[3:]))
	assert.Len(t, p.cache.entries, 2)
}

func TestDefaultCacheHoldsFiftyShapesAtAnySize(t *testing.T) {
	for _, span := range []int{64, 131_072, 500_032, 2_000_000} {
		assert.Greater(t, new(scoreCache).byteLimit(span)/(8*treeSize(span)), 50, span)
	}
}

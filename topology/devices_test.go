package topology_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/topology"
)

func TestMembersComeWithTheDevicesThatTheClusterWouldChoose(t *testing.T) {
	granted := 0
	for seed := range uint64(40) {
		g := gen.New(seed, gen.GPUs|gen.OddGPUs|gen.Cards|gen.NUMA*gen.Features(seed%2))
		c, shapes := g.Cluster(10, 20, 2)
		placer := topology.NewPlacer(c, nil)
		placer.SetWork(500)
		for _, shape := range shapes {
			gang := topology.Gang{Parts: []topology.Part{{Shape: shape, Count: 1 + g.IntN(6)}, {Shape: gen.One(g, shapes...), Count: g.IntN(2)}}}
			var result topology.Result
			if placer.Best(&result, gang) != nil {
				continue
			}
			before := c.Checkpoint()
			for _, m := range result.Members {
				requirePlaceable(t, c, gang.Parts[m.Part].Shape, m.Pick)
				p, err := c.Place("", gang.Parts[m.Part].Shape, fit.Pick{Node: m.Pick.Node})
				require.NoError(t, err)
				info, _ := c.Placement(p)
				require.Equal(t, info.GPUs, m.Pick.GPUs)
				granted += min(m.Pick.GPUs.Devices.Len(), 1)
			}
			require.NoError(t, c.Rollback(before))
		}
	}
	assert.Greater(t, granted, 200)
}

// requirePlaceable checks that c accepts pick with its devices and NUMA nodes, and leaves c unchanged.
func requirePlaceable(t *testing.T, c *fit.Cluster, s fit.Shape, pick fit.Pick) {
	before := c.Checkpoint()
	_, err := c.Place("", s, pick)
	require.NoError(t, err)
	require.NoError(t, c.Rollback(before))
}

func TestZeroPlacerAndNilReaderAreErrors(t *testing.T) {
	var p topology.Placer
	assert.ErrorContains(t, p.Best(new(topology.Result), topology.Gang{}), "NewPlacer")
	_, err := p.AppendDomains(nil, "", fit.Shape{})
	assert.ErrorContains(t, err, "NewPlacer")
	_, err = topology.ParseSlurm(nil)
	assert.ErrorContains(t, err, "the reader is nil")
}

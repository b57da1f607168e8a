package fragment_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/internal/testkit/gen"
)

func TestNUMAStrandsCapacity(t *testing.T) {
	c, socket := fit.NewCluster(), fit.NUMANode{Capacity: fit.Resources{"cpu": 16}}
	_, err := c.AddNode(fit.Node{Name: "a", Capacity: fit.Resources{"cpu": 32}, NUMA: fit.NUMATopology{Nodes: []fit.NUMANode{socket, socket}}})
	require.NoError(t, err)
	measure := func(cpus int64) (s fragment.Space) {
		shape, err := c.Compile(fit.Request{Resources: fit.Resources{"cpu": cpus}, NUMA: fit.NUMARequest{Resources: []string{"cpu"}, NodeCount: 1}})
		require.NoError(t, err)
		require.NoError(t, fragment.NewMeter(c).Space(&s, shape))
		return s
	}
	s := measure(10)
	assert.Equal(t, []float64{2, 3, 1, 16}, []float64{s.Holes, s.Pooled, s.Hosts, s.Resources[0].Largest})
	assert.Equal(t, []fragment.Cause{{Rule: fit.RuleNUMA, Nodes: 1, Stranded: []float64{12}}}, s.Causes)
	assert.Zero(t, measure(20).Hosts)
}

func TestAlignedHolesEqualCopies(t *testing.T) {
	for seed := range uint64(40) {
		c, shapes := gen.New(seed, gen.NUMA|gen.Scalars|gen.GPUs|gen.Limits).Cluster(20, 8, 3)
		meter := fragment.NewMeter(c)
		for _, shape := range shapes {
			var s fragment.Space
			require.NoError(t, meter.Space(&s, shape))
			copies := 0.0
			for n := range c.Nodes() {
				copies += float64(c.Copies(shape, n))
			}
			require.Equal(t, copies, s.Holes, "seed %d", seed)

			request, _ := c.Request(shape)
			if len(request.NUMA.Containers) > 0 || request.Resources["cpu"] == 0 || s.Holes == 0 {
				continue
			}
			largest := s.Resources[slices.IndexFunc(s.Resources, func(r fragment.ResourceSpace) bool { return r.Name == "cpu" })].Largest
			for extra, expected := range []bool{true, false} {
				request.Resources["cpu"] = int64(largest) + int64(extra)
				resized, err := c.Compile(request)
				require.NoError(t, err)
				var feasible fit.NodeSet
				c.Feasible(&feasible, resized)
				require.Equal(t, expected, feasible.Len() > 0, "seed %d: %+v", seed, request)
			}
		}
	}
}

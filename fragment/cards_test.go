package fragment_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/gen"
)

func (b fixture) usageOf(resource string) fragment.ResourceUsage {
	var u fragment.Usage
	fragment.NewMeter(b.Cluster).Usage(&u)
	return u.Resource(resource)
}

func TestFullCardsAreNotScattered(t *testing.T) {
	profiles, err := gpu.Profiles("A100-40GB")
	require.NoError(t, err)
	mig, err := gpu.NewMIG(profiles, gpu.MIGOptions{Repartition: true})
	require.NoError(t, err)
	cards, err := gpu.NewCards(slices.Repeat([]gpu.Card{{Memory: 24 << 30}}, 8)...)
	require.NoError(t, err)
	for _, c := range []struct {
		devices gpu.Devices
		request gpu.Request
		copies  float64
	}{
		{gpu.Devices{Count: 8, MIG: mig}, gpu.Request{Profile: "1g.5gb"}, 56},
		{gpu.Devices{Count: 8, MIG: mig, Unhealthy: 0b11}, gpu.Request{Profiles: []string{"1g.5gb", "1g.5gb"}}, 21},
		{gpu.Devices{Count: 8, Cards: cards}, gpu.Request{Memory: 8 << 30}, 24},
		{gpu.Devices{Count: 8, Cards: cards}, gpu.Request{Memory: 1 << 28}, 8 * 96},
	} {
		b, r := newFixture(t), fit.Request{GPU: c.request}
		node := b.addNode(fit.Node{Name: "n", GPUs: c.devices})
		empty := b.measureSpace(r)
		assert.Equal(t, []float64{c.copies, c.copies, 0}, []float64{empty.Holes, empty.Pooled, empty.Resource(fit.GPU).Stranded})

		require.Equal(t, c.copies, b.placeUntilFull([]fit.NodeID{node}, b.compileShape(r)))
		for _, probe := range []gpu.Request{c.request, {Count: 1}, {Share: 1}} {
			full := b.measureSpace(fit.Request{GPU: probe})
			assert.Zero(t, full.Pooled+full.Scatter+full.GPUFragmentation+full.Resource(fit.GPU).Stranded, "%+v", probe)
		}
		u := b.usageOf(fit.GPU)
		assert.Equal(t, []float64{0, 1, 1}, []float64{u.Free, u.Utilization, u.Density})
	}
}

func TestUnhealthyCardIsNeitherFreeNorStranded(t *testing.T) {
	b := newFixture(t)
	spec := fit.Node{Name: "n", GPUs: gpu.Devices{Count: 2}}
	node := b.addNode(spec)
	p, err := b.Place("", b.compileShape(fit.Request{GPU: gpu.Request{Share: 300}}), fit.Pick{Node: node})
	require.NoError(t, err)
	spec.GPUs.Unhealthy = gpu.SetOf(0)
	require.NoError(t, b.UpdateNode(node, spec))
	for range 2 { // while it is busy, and after
		s := b.measureSpace(fit.Request{GPU: gpu.Request{Share: 500}})
		assert.Equal(t, []float64{2, 0, 0}, []float64{s.Holes, s.Scatter, s.GPUFragmentation})
		assert.Equal(t, fragment.ResourceSpace{Name: fit.GPU, Free: 1000, Largest: 1000}, s.Resource(fit.GPU))
		_ = b.Release(p)
	}
}

func TestSpaceOnDescribedCards(t *testing.T) {
	forSeeds(t, 60, func(t *testing.T, seed int64) {
		c, shapes := gen.New(uint64(seed), gen.GPUs|gen.OddGPUs|gen.Cards|gen.Features(seed)&gen.Limits).Cluster(12, 24, 4)
		b, nodes := fixture{Cluster: c, t: t}, slices.Collect(c.Nodes())
		meter := fragment.NewMeter(c)
		for _, shape := range shapes {
			if r, _ := c.Request(shape); len(r.Resources) == 0 && r.GPU.Count+r.GPU.Share == 0 {
				continue // nothing may limit its copies
			}
			var before, after fragment.Space
			require.NoError(t, meter.Space(&before, shape))
			checkpoint := c.Checkpoint()
			assert.Equal(t, before.Holes, b.placeUntilFull(nodes, shape))
			require.NoError(t, meter.Space(&after, shape))
			assert.Equal(t, after.Resource(fit.GPU).Free, before.Resource(fit.GPU).Stranded)
			assert.Equal(t, after.Resource(fit.GPU).Free, b.usageOf(fit.GPU).Free)
			require.NoError(t, c.Rollback(checkpoint))
		}
	})
}

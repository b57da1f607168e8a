package numa

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

// newMixedCluster returns half-full hosts of every policy and scope, and shapes for one and for two NUMA nodes.
func newMixedCluster(t *testing.T) (c *fit.Cluster, shapes []fit.Shape) {
	c = fit.NewCluster()
	for _, cpus := range []int64{3, 6, 10} {
		half := fit.NUMAContainer{Resources: fit.Resources{"cpu": cpus / 2, "memory": cpus}, Init: true}
		whole := fit.NUMAContainer{Resources: fit.Resources{"cpu": cpus, "memory": 2 * cpus}, GPUs: int(cpus / 3)}
		shape, err := c.Compile(fit.Request{Resources: whole.Resources, GPU: gpu.Request{Count: whole.GPUs},
			NUMA: fit.NUMARequest{Resources: []string{"cpu", "memory", fit.GPU}, Containers: []fit.NUMAContainer{half, whole}}})
		require.NoError(t, err)
		shapes = append(shapes, shape)
	}
	for i := range 6 {
		socket := fit.Resources{"cpu": 8, "memory": 16}
		node, err := c.AddNode(fit.Node{Name: fmt.Sprint("host-", i), Capacity: fit.Resources{"cpu": 16, "memory": 32}, GPUs: gpu.Devices{Count: 4},
			NUMA: fit.NUMATopology{Policy: []fit.NUMAPolicy{fit.NUMABestFit, fit.NUMASingleNode, fit.NUMARestricted}[i%3], PerContainer: i%2 == 0,
				Nodes: []fit.NUMANode{{Capacity: socket, GPUs: 0b0011}, {Capacity: socket, GPUs: 0b1100}}}})
		require.NoError(t, err)
		_, err = c.Place(fmt.Sprint("pod-", i), shapes[i%2], fit.Pick{Node: node})
		require.NoError(t, err)
	}
	return c, shapes
}

func TestAlignedRequestsAllocateNothing(t *testing.T) {
	c, shapes := newMixedCluster(t)
	ctx, meter, mix := t.Context(), fragment.NewMeter(c), fragment.NewMix(c, fragment.MixOptions{})
	require.NoError(t, mix.Add(shapes[2], 1))
	placer, err := score.NewPlacer(c, score.LeastStranded(mix), score.Options{})
	require.NoError(t, err)
	planner, err := repack.NewPlanner(c, repack.PlanOptions{Work: 20_000})
	require.NoError(t, err)
	preemptor, err := repack.NewPreemptor(c, repack.PreemptOptions{})
	require.NoError(t, err)
	packer, err := repack.NewPacker(c, repack.PackOptions{Work: 20_000})
	require.NoError(t, err)
	gangPlacer := topology.NewPlacer(c, nil)
	gang := topology.Gang{Parts: []topology.Part{{Shape: shapes[0], Count: 3}, {Shape: shapes[1], Count: 2}}}
	pending := repack.Pending{Gang: topology.Gang{Parts: []topology.Part{{Shape: shapes[2], Count: 3}}}}
	demands := []repack.Demand{{Shape: shapes[0], Count: 4}, {Shape: shapes[1], Count: 3}}
	var (
		space      fragment.Space
		result     topology.Result
		preemption repack.Preemption
		packing    repack.Packing
		plan       repack.Plan
	)
	for name, call := range map[string]func() error{
		"Place": func() error {
			pick, _ := placer.Best(shapes[1])
			placement, _ := c.Place("", shapes[1], pick)
			return c.Release(placement)
		},
		"Space":       func() error { return meter.Space(&space, shapes[2]) },
		"gang":        func() error { return gangPlacer.Best(&result, gang) },
		"preemption":  func() error { return preemptor.Best(&preemption, shapes[2], 1) },
		"Pack":        func() error { return packer.Pack(ctx, &packing, demands...) },
		"Consolidate": func() error { return planner.Consolidate(ctx, &plan) },
		"MakeRoom":    func() error { return planner.MakeRoom(ctx, &plan, pending) },
	} {
		require.NoError(t, call(), name)
		assert.Zero(t, alloctest.Mallocs(10, func() { _ = call() }), name)
	}
}

package benchmarks

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/score"
)

// meteredCluster returns mixed nodes in five zones, with about 8 placements each.
func meteredCluster(b *testing.B, nodes int, gpus bool) *fit.Cluster {
	c, rng := fit.NewCluster(), rand.New(rand.NewPCG(1, 1))
	shapes := make([]fit.Shape, 32)
	for i := range shapes {
		r := fit.Request{Resources: fit.Resources{"cpu": 250 * (1 + rng.Int64N(12)), "memory": (1 + rng.Int64N(16)) << 29}}
		if gpus && i%4 == 0 {
			r.GPU = []gpu.Request{{Count: 1}, {Count: 2}, {Share: 250}, {Share: 600}}[i/4%4]
		}
		var err error
		shapes[i], err = c.Compile(r)
		require.NoError(b, err)
	}
	for i := range nodes {
		cores := int64(16) << rng.IntN(3)
		spec := fit.Node{
			Name: fmt.Sprint("node-", i), Labels: map[string]string{"zone": fmt.Sprint(i % 5)},
			Capacity: fit.Resources{"cpu": cores * 1000, "memory": cores << (32 + rng.IntN(2)), fit.Pods: 110},
		}
		if gpus {
			spec.GPUs.Count = 4 << rng.IntN(2)
		}
		n, err := c.AddNode(spec)
		require.NoError(b, err)
		for range rng.IntN(17) {
			_, _ = c.Place("", shapes[rng.IntN(len(shapes))], fit.Pick{Node: n}) // it may be full
		}
	}
	return c
}

// BenchmarkMetrics times every metric for one shape: usage, space, and the worst node
// and zone. A recount starts from nothing; a running total follows a placement or a
// release. The baseline is one decision by MostAllocated that scans every node.
func BenchmarkMetrics(b *testing.B) {
	cases := []struct {
		name string
		gpu  gpu.Request
	}{{"cpumem", gpu.Request{}}, {"gpu", gpu.Request{Count: 1}}, {"share", gpu.Request{Share: 300}}}
	for _, nodes := range trimIfShort([]int{500, 5000, 50_000}) {
		for _, k := range cases {
			c := meteredCluster(b, nodes, k.name != "cpumem")
			shape, err := c.Compile(fit.Request{Resources: fit.Resources{"cpu": 1500, "memory": 3 << 30}, GPU: k.gpu})
			require.NoError(b, err)
			placer, err := score.NewPlacer(c, score.MostAllocated(score.Weights{"cpu": 1, "memory": 1, fit.GPU: 1}), score.Options{CacheBytes: -1})
			require.NoError(b, err)

			meter, ids := fragment.NewMeter(c), slices.Collect(c.Nodes())
			var usage fragment.Usage
			var space fragment.Space
			measure := func() {
				meter.Usage(&usage)
				_ = meter.Space(&space, shape)
				meter.WorstLoss(fit.Pods, "")
				meter.WorstLoss(fit.Pods, "zone")
			}
			var held fit.Placement
			next := 0
			for _, impl := range []struct {
				name string
				op   func()
			}{
				{"scan", func() { placer.Best(shape) }},
				{"recount", func() { meter.SetNodes(nil); measure() }},
				{"running", func() {
					if c.Release(held) != nil {
						next = (next + 997) % nodes
						held, _ = c.Record("", shape, fit.Pick{Node: ids[next]})
					}
					measure()
				}},
			} {
				b.Run(fmt.Sprintf("case=%s/nodes=%d/impl=%s", k.name, nodes, impl.name), func(b *testing.B) {
					impl.op()
					b.ReportAllocs()
					for b.Loop() {
						impl.op()
					}
					require.True(b, impl.name == "scan" || space.Holes > 0)
				})
			}
		}
	}
}

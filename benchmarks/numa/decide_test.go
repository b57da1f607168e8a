// Package numa measures placement with NUMA alignment.
package numa

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/score"
)

// newHosts returns count hosts with two NUMA nodes of the given capacity each, which are listed
// only if hasNUMA is true.
func newHosts(b testing.TB, count int, cpu, memory int64, policy fit.NUMAPolicy, hasNUMA bool) *fit.Cluster {
	c, socket := fit.NewCluster(), fit.NUMANode{Capacity: fit.Resources{"cpu": cpu, "memory": memory}}
	for i := range count {
		n := fit.Node{Name: fmt.Sprint("host-", i), Capacity: fit.Resources{"cpu": 2 * cpu, "memory": 2 * memory}}
		if hasNUMA {
			n.NUMA = fit.NUMATopology{Policy: policy, Nodes: []fit.NUMANode{socket, socket}}
		}
		_, err := c.AddNode(n)
		require.NoError(b, err)
	}
	return c
}

// BenchmarkDecision times one decision, its placement and one release on 5,000 nodes whose CPUs
// are 70% requested. Each policy is to be compared with policy=none of the same scorer.
func BenchmarkDecision(b *testing.B) {
	const socketCPUs, socketMemory = 32, 128
	nodeCount := 5000
	if testing.Short() {
		nodeCount = 100
	}
	scorers := []struct {
		name   string
		scorer score.Scorer
	}{{"least-allocated", score.LeastAllocated(nil)}, {"most-allocated", score.MostAllocated(nil)}, {"default-profile", score.DefaultProfile()}}
	for _, s := range scorers {
		for _, policy := range []string{"none", "best-fit", "single-numa-node", "restricted"} {
			b.Run(fmt.Sprintf("scorer=%s/policy=%s", s.name, policy), func(b *testing.B) {
				hasNUMA, numaPolicy := policy != "none", fit.NUMAPolicy(policy)
				if policy == "best-fit" {
					numaPolicy = fit.NUMABestFit
				}
				c, rng := newHosts(b, nodeCount, socketCPUs, socketMemory, numaPolicy, hasNUMA), rand.New(rand.NewPCG(1, 2))
				var shapes []fit.Shape
				var requestedCPUs int64
				for range 200 {
					cpus := []int64{1, 2, 2, 4, 4, 6, 8, 12, 16}[rng.IntN(9)]
					r := fit.Request{Resources: fit.Resources{"cpu": cpus, "memory": 2*cpus + rng.Int64N(4*cpus)}}
					if hasNUMA {
						r.NUMA.Resources = []string{"cpu", "memory"}
					}
					shape, err := c.Compile(r)
					require.NoError(b, err)
					shapes, requestedCPUs = append(shapes, shape), requestedCPUs+cpus
				}
				placer, err := score.NewPlacer(c, s.scorer, score.Options{})
				require.NoError(b, err)
				running := make([]fit.Placement, int64(nodeCount*2*socketCPUs*7/10*len(shapes))/requestedCPUs)
				replace := func(i int) {
					_ = c.Release(running[i]) // the slot may be empty
					shape := shapes[rng.IntN(len(shapes))]
					if pick, ok := placer.Best(shape); ok {
						if running[i], err = c.Place("", shape, pick); err != nil {
							b.Fatal(err)
						}
					}
				}
				for i := range running {
					replace(i)
				}
				for range len(running) / 2 {
					replace(rng.IntN(len(running)))
				}
				b.ReportAllocs()
				for b.Loop() {
					replace(rng.IntN(len(running)))
				}
			})
		}
	}
}

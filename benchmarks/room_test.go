package benchmarks

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

// scatteredGPUs lists, for nodes of 8 GPUs, jobs of 1, 2 and 4 that leave each
// node from one to seven free.
func scatteredGPUs(nodes int) [][]int {
	rng, jobs := rand.New(rand.NewPCG(1, 2)), make([][]int, nodes)
	for n := range jobs {
		for left := 8 - 1 - min(rng.IntN(7), rng.IntN(7)); left > 0; {
			size := min([]int{1, 1, 2, 2, 4}[rng.IntN(5)], left)
			if size == 3 {
				size = 2
			}
			jobs[n], left = append(jobs[n], size), left-size
		}
	}
	return jobs
}

// buildScattered puts the jobs on nodes in racks of 16, and returns shapes by size.
func buildScattered(b *testing.B, jobs [][]int) (*fit.Cluster, map[int]fit.Shape) {
	c, shapes := fit.NewCluster(), map[int]fit.Shape{}
	for _, size := range []int{1, 2, 4, 8} {
		var err error
		shapes[size], err = c.Compile(fit.Request{GPU: gpu.Request{Count: size}})
		require.NoError(b, err)
	}
	for n, sizes := range jobs {
		id, err := c.AddNode(fit.Node{Name: fmt.Sprint("n", n), GPUs: gpu.Devices{Count: 8}, Labels: map[string]string{"rack": fmt.Sprint(n / 16)}})
		require.NoError(b, err)
		for _, size := range sizes {
			_, err = c.Place("", shapes[size], fit.Pick{Node: id})
			require.NoError(b, err)
		}
	}
	return c, shapes
}

// BenchmarkMakeRoom clears whole nodes of 8 GPUs where none is free.
func BenchmarkMakeRoom(b *testing.B) {
	fabric, err := topology.FromLabels("rack")
	require.NoError(b, err)
	for _, nodes := range plannerSizes() {
		c, shapes := buildScattered(b, scatteredGPUs(nodes))
		for _, g := range []struct {
			name string
			part topology.Part
		}{
			{"members=1/within=none", topology.Part{Count: 1}},
			{"members=12/within=rack", topology.Part{Count: 12, Within: "rack"}},
			{fmt.Sprintf("members=%d/within=none", nodes/5), topology.Part{Count: nodes / 5}},
			{fmt.Sprintf("members=%d/within=rack-by-8", nodes/100*8), topology.Part{Count: nodes / 100 * 8, Within: "rack", Segment: 8}},
		} {
			b.Run(fmt.Sprintf("nodes=%d/%s", nodes, g.name), func(b *testing.B) {
				p, err := repack.NewPlanner(c, repack.PlanOptions{Fabric: fabric})
				require.NoError(b, err)
				g.part.Shape = shapes[8]
				w := repack.Pending{Gang: topology.Gang{Parts: []topology.Part{g.part}}}
				timePlan(b, p, func(plan *repack.Plan) error { return p.MakeRoom(b.Context(), plan, w) })
			})
		}
	}
}

// BenchmarkDefragment makes holes for jobs of 8 GPUs, in one move for every two nodes.
func BenchmarkDefragment(b *testing.B) {
	for _, nodes := range plannerSizes() {
		b.Run(fmt.Sprintf("nodes=%d/impl=naive", nodes), func(b *testing.B) {
			holes := 0
			for b.Loop() {
				holes = drainFewestJobsFirst(scatteredGPUs(nodes), nodes/2)
			}
			b.ReportMetric(float64(holes), "holes")
		})
		b.Run(fmt.Sprintf("nodes=%d/impl=snug", nodes), func(b *testing.B) {
			c, shapes := buildScattered(b, scatteredGPUs(nodes))
			mix := fragment.NewMix(c, fragment.MixOptions{})
			require.NoError(b, mix.Add(shapes[8], 1))
			p, err := repack.NewPlanner(c, repack.PlanOptions{MaxMoves: nodes / 2})
			require.NoError(b, err)
			b.ReportMetric(timePlan(b, p, func(plan *repack.Plan) error { return p.Defragment(b.Context(), plan, mix) }).Holes, "holes")
		})
	}
}

// drainFewestJobsFirst takes the nodes with the fewest jobs first, and moves each
// job to the fullest node that has room and has not been emptied.
func drainFewestJobsFirst(jobs [][]int, moves int) (holes int) {
	slices.SortStableFunc(jobs, func(a, b []int) int { return cmp.Compare(len(a), len(b)) })
	free, received := make([]int, len(jobs)), make([]bool, len(jobs))
	for n, sizes := range jobs {
		free[n] = 8
		for _, size := range sizes {
			free[n] -= size
		}
	}
	for n, sizes := range jobs {
		if received[n] || len(sizes) > moves {
			continue
		}
		trial, destinations := slices.Clone(free), []int{}
		trial[n] = 0
		for _, size := range slices.Backward(slices.Sorted(slices.Values(sizes))) {
			to := -1
			for other, room := range trial {
				if room >= size && (to < 0 || room <= trial[to]) {
					to = other
				}
			}
			if to >= 0 {
				trial[to], destinations = trial[to]-size, append(destinations, to)
			}
		}
		if len(destinations) == len(sizes) {
			free, moves, holes = trial, moves-len(sizes), holes+1
			for _, to := range destinations {
				received[to] = true
			}
		}
	}
	return holes
}

package benchmarks

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/traces/replay"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

// The simulated cluster is 14 NVL72 racks, each of 18 nodes with 4 GPUs, at 75% load.
const (
	nvlRackCount, nvlRackNodes, nvlNodeGPUs = 14, 18, 4
	nvlLoad                                 = 0.75
	nvlGangSize                             = 16 // nodes, all in one rack
	nvlMeanHours                            = 4.0
)

// nvlJobSizes gives each kind of job its GPUs and its part of the load.
var nvlJobSizes = []struct {
	gpus int
	load float64
}{{1, 0.25}, {2, 0.2}, {nvlNodeGPUs, 0.25}, {nvlGangSize * nvlNodeGPUs, 0.3}}

type nvlJob struct {
	size                int // in nvlJobSizes
	arrival, hours, end float64
	placements          []fit.Placement
}

// generateNVLJobs draws Poisson arrivals with log-normal durations.
func generateNVLJobs(rng *rand.Rand, hours float64) (jobs []*nvlJob) {
	for i, s := range nvlJobSizes {
		rate := nvlLoad * s.load * nvlRackCount * nvlRackNodes * nvlNodeGPUs / float64(s.gpus) / nvlMeanHours
		for at := rng.ExpFloat64() / rate; at < hours; at += rng.ExpFloat64() / rate {
			jobs = append(jobs, &nvlJob{size: i, arrival: at, hours: nvlMeanHours * math.Exp(rng.NormFloat64()-0.5)})
		}
	}
	slices.SortFunc(jobs, func(a, b *nvlJob) int { return cmp.Compare(a.arrival, b.arrival) })
	return jobs
}

func newNVLCluster(b *testing.B, rng *rand.Rand) (*fit.Cluster, []fit.Shape, *fragment.Mix) {
	c := fit.NewCluster()
	for _, i := range rng.Perm(nvlRackCount * nvlRackNodes) {
		_, err := c.AddNode(fit.Node{Name: fmt.Sprint("n", i), Labels: map[string]string{"rack": fmt.Sprint("r", i/nvlRackNodes)},
			Capacity: fit.Resources{"cpu": 144_000, "memory": 960 << 30}, GPUs: gpu.Devices{Count: nvlNodeGPUs}})
		require.NoError(b, err)
	}
	var shapes []fit.Shape
	mix := fragment.NewMix(c, fragment.MixOptions{})
	for _, s := range nvlJobSizes {
		gpus := min(s.gpus, nvlNodeGPUs)
		shape, err := c.Compile(fit.Request{Resources: fit.Resources{"cpu": 30_000 * int64(gpus), "memory": int64(gpus) * 200 << 30}, GPU: gpu.Request{Count: gpus}})
		require.NoError(b, err)
		require.NoError(b, mix.Add(shape, s.load/float64(gpus)))
		shapes = append(shapes, shape)
	}
	return c, shapes, mix
}

// simulateNVLCluster returns the gangs' mean wait in hours. Each size of job has a queue, and gangs go first.
func simulateNVLCluster(b *testing.B, seed uint64, hours float64, fabric *topology.Fabric, scorer func(*fragment.Mix) score.Scorer) float64 {
	rng := rand.New(rand.NewPCG(seed, 0))
	c, shapes, mix := newNVLCluster(b, rng)
	placer, err := score.NewPlacer(c, scorer(mix), score.Options{})
	require.NoError(b, err)
	gangSize, gangs := len(nvlJobSizes)-1, topology.NewPlacer(c, fabric)
	gang := topology.Gang{Parts: []topology.Part{{Shape: shapes[gangSize], Count: nvlGangSize}}, Required: "rack"}
	var result topology.Result
	find := func(size int) (picks []fit.Pick) {
		if size != gangSize {
			if pick, ok := placer.Best(shapes[size]); ok {
				picks = append(picks, pick)
			}
		} else if gangs.Best(&result, gang) == nil {
			for _, m := range result.Members {
				picks = append(picks, m.Pick)
			}
		}
		return picks
	}

	var running []*nvlJob // the last ends first
	var waited, arrived float64
	jobs, queues := generateNVLJobs(rng, hours), make([][]*nvlJob, len(nvlJobSizes))
	for now := 0.0; len(jobs) > 0; {
		before := now
		if last := len(running) - 1; last >= 0 && running[last].end < jobs[0].arrival {
			for _, p := range running[last].placements {
				require.NoError(b, c.Release(p))
			}
			now, running = running[last].end, running[:last]
			waited += (now - before) * float64(len(queues[gangSize]))
		} else {
			j := jobs[0]
			now, jobs = j.arrival, jobs[1:]
			waited += (now - before) * float64(len(queues[gangSize]))
			queues[j.size] = append(queues[j.size], j)
			if j.size == gangSize {
				arrived++
			}
		}
		for size := gangSize; size >= 0; size-- {
			for len(queues[size]) > 0 {
				j, picks := queues[size][0], find(size)
				if picks == nil {
					break
				}
				for _, pick := range picks {
					p, err := c.Place("", shapes[size], pick)
					require.NoError(b, err)
					j.placements = append(j.placements, p)
				}
				j.end, queues[size] = now+j.hours, queues[size][1:]
				at, _ := slices.BinarySearchFunc(running, j, func(a, b *nvlJob) int { return cmp.Compare(b.end, a.end) })
				running = slices.Insert(running, at, j)
			}
		}
	}
	return waited / max(arrived, 1)
}

// BenchmarkTimedRacks shows how long gangs wait for a rack while small jobs come and go,
// with and without FillDomains. Nodes are added in no order.
func BenchmarkTimedRacks(b *testing.B) {
	fabric, err := topology.FromLabels("rack")
	require.NoError(b, err)
	seeds, hours := 4, 14*24.0
	if testing.Short() {
		seeds, hours = 1, 12
	}
	for _, name := range []string{"most-allocated", "snug"} {
		policy, _ := replay.PolicyNamed(name)
		for _, fill := range []int{0, 1} {
			b.Run(fmt.Sprintf("policy=%s/FillDomains=%d", name, fill), func(b *testing.B) {
				scorer := func(m *fragment.Mix) score.Scorer {
					return score.Sum(policy.Scorer(m), score.FillDomains(fabric, "rack").Times(fill))
				}
				var wait float64
				for b.Loop() {
					wait = 0
					for seed := range seeds {
						wait += simulateNVLCluster(b, 42+uint64(seed), hours, fabric, scorer) / float64(seeds)
					}
				}
				b.ReportMetric(60*wait, "gang-wait-minutes")
			})
		}
	}
}

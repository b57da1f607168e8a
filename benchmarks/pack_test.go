package benchmarks

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
)

// A packWorkload is a set of pods to provision nodes for. Vectors are millicores, MiB and pod
// slots.
type packWorkload struct {
	sizes      [][3]int64
	counts     []int
	capacities [][3]int64
	prices     []float64
}

// newPackWorkload returns pods in 200 shapes, and 20 node types of four families and five sizes,
// priced by their cores and memory with a deviation of up to 5%.
func newPackWorkload(pods int, seed uint64) *packWorkload {
	rng := rand.New(rand.NewPCG(seed, 0))
	o := &packWorkload{counts: make([]int, 200)}
	for range o.counts {
		cpu := int64(50+rng.IntN(200)) << rng.IntN(5)
		o.sizes = append(o.sizes, [3]int64{cpu, cpu * int64(5+rng.IntN(75)) / 10, 1})
	}
	for _, ratio := range []int64{1, 2, 4, 8} {
		for cores := int64(4); cores <= 64; cores *= 2 {
			o.capacities = append(o.capacities, [3]int64{cores*1000 - 200, cores*ratio*1024 - 500, 110})
			o.prices = append(o.prices, float64(cores*(32+4*ratio)*int64(95+rng.IntN(11)))/1e5)
		}
	}
	for range pods {
		o.counts[rng.IntN(1+rng.IntN(len(o.counts)))]++
	}
	return o
}

func (o *packWorkload) compileDemands(b testing.TB) (c *fit.Cluster, types []repack.NodeType, demands []repack.Demand) {
	c = fit.NewCluster()
	for k, size := range o.sizes {
		shape, err := c.Compile(fit.Request{Resources: fit.Resources{"cpu": size[0], "memory": size[1]}})
		require.NoError(b, err)
		demands = append(demands, repack.Demand{Shape: shape, Count: o.counts[k]})
	}
	for t, room := range o.capacities {
		types = append(types, repack.NodeType{Name: fmt.Sprint("type", t), Price: o.prices[t],
			Node: fit.Node{Capacity: fit.Resources{"cpu": room[0], "memory": room[1], fit.Pods: room[2]}}})
	}
	return c, types, demands
}

// The first solution is 1% above the bound. At this size, only constructing it again with adjusted
// shape values improves on that.
func TestLargeWorkloadIsNearItsBound(t *testing.T) {
	c, types, demands := newPackWorkload(50_000, 1).compileDemands(t)
	packer, err := repack.NewPacker(c, repack.PackOptions{Types: types})
	require.NoError(t, err)
	var packing repack.Packing
	require.NoError(t, packer.Pack(t.Context(), &packing, demands...))
	require.Less(t, packing.Cost, 1.006*packing.Bound)
}

// firstFitDecreasing puts each pod, largest first, on the first node that fits, or else on a new
// node of the type that choose returns for it. It then replaces each node by the cheapest type that
// holds its pods, and returns the total price.
func (o *packWorkload) firstFitDecreasing(choose func(pod [3]int64) int) (cost float64) {
	var pods, capacities, free [][3]int64
	for k, n := range o.counts {
		for range n {
			pods = append(pods, o.sizes[k])
		}
	}
	const mibPerMillicore = 4
	slices.SortFunc(pods, func(a, b [3]int64) int { return cmp.Compare(b[0]*mibPerMillicore+b[1], a[0]*mibPerMillicore+a[1]) })
	for _, pod := range pods {
		n := 0
		for n < len(free) && (free[n][0] < pod[0] || free[n][1] < pod[1] || free[n][2] < pod[2]) {
			n++
		}
		if n == len(free) {
			room := o.capacities[choose(pod)]
			capacities, free = append(capacities, room), append(free, room)
		}
		free[n] = [3]int64{free[n][0] - pod[0], free[n][1] - pod[1], free[n][2] - pod[2]}
	}
	for n, r := range capacities {
		cost += o.prices[o.cheapestType([3]int64{r[0] - free[n][0], r[1] - free[n][1], r[2] - free[n][2]})]
	}
	return cost
}

func (o *packWorkload) cheapestType(size [3]int64) int {
	best := -1
	for t, r := range o.capacities {
		if r[0] >= size[0] && r[1] >= size[1] && r[2] >= size[2] && (best < 0 || o.prices[t] < o.prices[best]) {
			best = t
		}
	}
	return best
}

// bestType returns the type that holds every shape and would be the cheapest for the whole workload
// if pods were divisible.
func (o *packWorkload) bestType() (best int) {
	least := 0.0
	for t, room := range o.capacities {
		nodes, holds := 0.0, true
		for d := range room {
			total := int64(0)
			for k, size := range o.sizes {
				total += size[d] * int64(o.counts[k])
				holds = holds && size[d] <= room[d]
			}
			nodes = max(nodes, float64(total)/float64(room[d]))
		}
		if cost := nodes * o.prices[t]; holds && (least == 0 || cost < least) {
			best, least = t, cost
		}
	}
	return best
}

// BenchmarkPack provisions nodes for a large workload. work=first is the construction alone.
func BenchmarkPack(b *testing.B) {
	sizes := []int{5_000, 50_000, 500_000}
	if testing.Short() {
		sizes = sizes[:1]
	}
	for _, pods := range sizes {
		o := newPackWorkload(pods, 1)
		naive := func(name string, choose func([3]int64) int) {
			b.Run(fmt.Sprintf("pods=%d/impl=naive/opens=%s", pods, name), func(b *testing.B) {
				cost := 0.0
				for b.Loop() {
					cost = o.firstFitDecreasing(choose)
				}
				b.ReportMetric(cost, "cost")
			})
		}
		if pods <= 50_000 { // larger workloads take minutes
			best := o.bestType()
			naive("cheapest", o.cheapestType)
			naive("best-value", func([3]int64) int { return best })
		}
		b.Run(fmt.Sprintf("pods=%d/impl=snug/work=first", pods), func(b *testing.B) { timePack(b, o, 1) })
		b.Run(fmt.Sprintf("pods=%d/impl=snug/work=default", pods), func(b *testing.B) { timePack(b, o, 0) })
	}
}

func timePack(b *testing.B, o *packWorkload, work int64) {
	c, types, demands := o.compileDemands(b)
	var p repack.Packing
	before := heapInUse()
	packer, err := repack.NewPacker(c, repack.PackOptions{Types: types, Work: work})
	require.NoError(b, err)
	for range 2 { // a packer alternates between two solution buffers
		require.NoError(b, packer.Pack(b.Context(), &p, demands...))
	}
	held := heapInUse() - before
	b.ReportAllocs()
	for b.Loop() {
		if err := packer.Pack(b.Context(), &p, demands...); err != nil {
			b.Fatal(err)
		}
	}
	checkPacking(b, c, types, demands, &p)
	b.ReportMetric(p.Cost, "cost")
	b.ReportMetric(p.Bound, "bound")
	b.ReportMetric(held/1e6, "MB-held")
}

func heapInUse() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

package benchmarks

import (
	"cmp"
	"fmt"
	"math/rand"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/topology"
)

const (
	gangRackNodes  = 16
	gangBlockNodes = 16 * gangRackNodes
	gangNodeGPUs   = 8
)

// newGangCluster returns empty nodes of 8 GPUs, in racks of 16 and blocks of 16 racks.
func newGangCluster(b *testing.B, nodes int) (*fit.Cluster, *topology.Fabric, []fit.NodeID) {
	specs := make([]fit.Node, nodes)
	for i := range specs {
		specs[i] = fit.Node{
			Name:     fmt.Sprint("n", i),
			Capacity: fit.Resources{"cpu": 128_000, "memory": 1 << 40, fit.Pods: 110},
			Labels:   map[string]string{"block": fmt.Sprint("b", i/gangBlockNodes), "rack": fmt.Sprint("r", i/gangRackNodes)},
			GPUs:     gpu.Devices{Count: gangNodeGPUs},
		}
	}
	c := fit.NewCluster()
	ids, err := c.AddNodes(specs)
	require.NoError(b, err)
	fabric, err := topology.FromLabels("block", "rack")
	require.NoError(b, err)
	return c, fabric, ids
}

func gangMember(gpus int) fit.Request {
	return fit.Request{Resources: fit.Resources{"cpu": 12_000 * int64(gpus), "memory": int64(gpus) << 36}, GPU: gpu.Request{Count: gpus}}
}

// A gangPolicy returns a node for each member of a gang of one part, or nil.
type gangPolicy func(g topology.Gang) []fit.NodeID

func newExactGangPolicy(c *fit.Cluster, f *topology.Fabric, _ []fit.NodeID) gangPolicy {
	placer := topology.NewPlacer(c, f)
	var result topology.Result
	return func(g topology.Gang) (nodes []fit.NodeID) {
		if placer.Best(&result, g) == nil {
			for _, m := range result.Members {
				nodes = append(nodes, m.Pick.Node)
			}
		}
		return nodes
	}
}

// newGreedyGangPolicy is best fit from the top down. It starts in the smallest sufficient domain of
// the narrowest level that holds the gang. On each level below, it takes the children with the most
// free slots until one child can hold the rest, and then the smallest sufficient child.
func newGreedyGangPolicy(c *fit.Cluster, _ *topology.Fabric, ids []fit.NodeID) gangPolicy {
	type domain struct{ first, free int }
	sizes := []int{len(ids), gangBlockNodes, gangRackNodes, 1}
	return func(g topology.Gang) (nodes []fit.NodeID) {
		count, before := g.Parts[0].Count, make([]int, len(ids)+1)
		for i, id := range ids {
			before[i+1] = before[i] + c.Copies(g.Parts[0].Shape, id)
		}
		split := func(parents []domain, from, to int) (children []domain) {
			for _, p := range parents {
				for first := p.first; first < p.first+sizes[from]; first += sizes[to] {
					children = append(children, domain{first, before[first+sizes[to]] - before[first]})
				}
			}
			slices.SortStableFunc(children, func(a, b domain) int { return cmp.Compare(a.free, b.free) })
			return children
		}
		tightest := func(domains []domain, n int) int {
			return slices.IndexFunc(domains, func(d domain) bool { return d.free >= n })
		}

		var chosen []domain
		level := len(sizes) - 1
		for widest := slices.Index([]string{"", "block", "rack"}, g.Required); ; level-- {
			if level < widest {
				return nil
			}
			all := split([]domain{{}}, 0, level)
			if i := tightest(all, count); i >= 0 {
				chosen = all[i : i+1]
				break
			}
		}
		for ; level+1 < len(sizes); level++ {
			pool := split(chosen, level, level+1)
			chosen = nil
			for left := count; left > 0; {
				i := tightest(pool, left)
				if i < 0 {
					i = len(pool) - 1
				}
				chosen, left, pool = append(chosen, pool[i]), left-pool[i].free, pool[:len(pool)-1]
			}
		}
		for _, host := range chosen {
			nodes = append(nodes, slices.Repeat(ids[host.first:host.first+1], min(host.free, count-len(nodes)))...)
		}
		return nodes
	}
}

type gangCounters struct{ offered, rejected, offeredGPUs, rejectedGPUs, blocks, racks, nodes float64 }

// simulateGangs offers gangs that request 90% of the GPUs on average. One arrives at each tick, and
// either runs for a random time or is rejected permanently. The first fifth of the run only fills
// the cluster.
func simulateGangs(b *testing.B, counters *gangCounters, newPolicy func(*fit.Cluster, *topology.Fabric, []fit.NodeID) gangPolicy, gpus []int, required bool, ticks int, seed int64) {
	c, fabric, ids := newGangCluster(b, 4*gangBlockNodes)
	policy := newPolicy(c, fabric, ids)
	type job struct {
		gang topology.Gang
		gpus int
	}
	r, jobs, total := rand.New(rand.NewSource(seed)), make([]job, ticks), 0
	for i := range jobs {
		each, least := gpus[r.Intn(len(gpus))], 2<<r.Intn(6)
		count := least + r.Intn(least) // 2 to 127, each doubling as likely
		shape, err := c.Compile(gangMember(each))
		require.NoError(b, err)
		j := job{topology.Gang{Parts: []topology.Part{{Shape: shape, Count: count}}}, each * count}
		if required {
			j.gang.Required = "block"
			if j.gpus <= gangRackNodes*gangNodeGPUs/2 {
				j.gang.Required = "rack"
			}
		}
		jobs[i], total = j, total+j.gpus
	}
	meanDuration := 9 * len(ids) * gangNodeGPUs / (10 * total / ticks)

	departures := map[int][]fit.Placement{}
	for now, j := range jobs {
		for _, p := range departures[now] {
			require.NoError(b, c.Release(p))
		}
		end, nodes := now+1+r.Intn(2*meanDuration), policy(j.gang)
		for _, node := range nodes {
			p, err := c.Place("", j.gang.Parts[0].Shape, fit.Pick{Node: node})
			require.NoError(b, err)
			departures[end] = append(departures[end], p)
		}
		if now < ticks/5 {
			continue
		}
		counters.offered, counters.offeredGPUs = counters.offered+1, counters.offeredGPUs+float64(j.gpus)
		if nodes == nil {
			counters.rejected, counters.rejectedGPUs = counters.rejected+1, counters.rejectedGPUs+float64(j.gpus)
			continue
		}
		require.Len(b, nodes, j.gang.Parts[0].Count)
		spanned := func(size int) float64 {
			domains := map[int]bool{}
			for _, node := range nodes {
				domains[node.Index()/size] = true
			}
			return float64(len(domains))
		}
		counters.blocks, counters.racks, counters.nodes = counters.blocks+spanned(gangBlockNodes), counters.racks+spanned(gangRackNodes), counters.nodes+spanned(1)
	}
}

// BenchmarkGangChurn measures how few domains gangs span, and how many gangs are rejected, on 1,024
// nodes with arrivals and departures. Both policies see the same arrivals. With level=required, a
// gang of up to 64 GPUs needs one rack and any other gang one block.
func BenchmarkGangChurn(b *testing.B) {
	ticks, seeds := 5000, int64(10)
	if testing.Short() {
		ticks, seeds = 200, 1
	}
	for _, members := range []struct {
		name string
		gpus []int
	}{{"whole", []int{8}}, {"mixed", []int{1, 2, 4, 8}}} {
		for _, level := range []string{"none", "required"} {
			for _, impl := range []string{"greedy", "snug"} {
				policy := newExactGangPolicy
				if impl == "greedy" {
					policy = newGreedyGangPolicy
				}
				b.Run(fmt.Sprintf("member=%s/level=%s/impl=%s", members.name, level, impl), func(b *testing.B) {
					var t gangCounters
					for b.Loop() {
						for seed := range seeds {
							simulateGangs(b, &t, policy, members.gpus, level == "required", ticks, seed)
						}
					}
					placed := t.offered - t.rejected
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(t.blocks/placed, "blocks/gang")
					b.ReportMetric(t.racks/placed, "racks/gang")
					b.ReportMetric(t.nodes/placed, "nodes/gang")
					b.ReportMetric(100*t.rejected/t.offered, "%rejected")
					b.ReportMetric(100*t.rejectedGPUs/t.offeredGPUs, "%GPUs-rejected")
				})
			}
		}
	}
}

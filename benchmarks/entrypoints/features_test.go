package entrypoints_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

// now is the current time of the clusters that have lifetimes.
var now = time.Unix(1e9, 0)

// newTimedCluster returns a copy of c in which each placement except the daemons ends within a day.
func newTimedCluster(c *mixedCluster) *fit.Cluster {
	timed, rng := c.copyCluster(), rand.New(rand.NewPCG(2, 2))
	for _, node := range c.nodes {
		for p := range timed.Placements(node) {
			if !c.items[p.Index()].Daemon {
				mustSucceed(timed.SetLifetime(p, fit.Lifetime{Start: now, End: now.Add(time.Duration(1+rng.IntN(24*60)) * time.Minute)}))
			}
		}
	}
	return timed
}

func newEarliestStart(c *mixedCluster, gang topology.Gang) searchCall {
	timed := newTimedCluster(c)
	return func(ctx context.Context, _ *repack.Plan) {
		checkSearchError(ctx, repack.NewTimeline(timed, c.fabric).EarliestStart(ctx, new(repack.Reservation), gang, now, time.Hour))
	}
}

// newReservedTimeline returns a timeline that holds the reservation "gang" for c.gang, and its cluster.
func newReservedTimeline(c *mixedCluster) (*repack.Timeline, *fit.Cluster) {
	timed := newTimedCluster(c)
	timeline := repack.NewTimeline(timed, c.fabric)
	var reservation repack.Reservation
	mustSucceed(timeline.EarliestStart(context.Background(), &reservation, c.gang, now, time.Hour))
	mustSucceed(timeline.Reserve("gang", reservation))
	return timeline, timed
}

// twoDays is the lifetime of backfilled work, which outlasts the start of the reservation.
var twoDays = fit.Lifetime{Start: now, End: now.Add(48 * time.Hour)}

var backfillQueries = []query{
	{"repack.Timeline.Best", func(c *mixedCluster) func(fit.Shape) {
		timeline, timed := newReservedTimeline(c)
		placer := must(score.NewPlacer(timed, score.MostAllocated(nil), score.Options{}))
		return func(s fit.Shape) {
			if pick, ok := timeline.Best(placer, s, twoDays); ok {
				mustSucceed(timed.Release(must(timed.Place("", s, pick))))
			}
		}
	}},
	{"repack.Timeline.BestGang", func(c *mixedCluster) func(fit.Shape) {
		timeline, timed := newReservedTimeline(c)
		placer, result, request := topology.NewPlacer(timed, c.fabric), new(topology.Result), newRequest("gpu", 1000, 1024)
		request.GPU.Count = 1
		gang := topology.Gang{Required: zoneLabel, Parts: []topology.Part{{Shape: must(timed.Compile(request)), Count: c.gang.Parts[0].Count}}}
		return func(fit.Shape) { mustSucceed(timeline.BestGang(placer, result, gang, twoDays)) }
	}},
	{"repack.Timeline.Verify", func(c *mixedCluster) func(fit.Shape) {
		timeline, _ := newReservedTimeline(c)
		return func(fit.Shape) { mustSucceed(timeline.Verify("gang", now)) }
	}},
}

// newNUMACluster returns a copy of c in which each GPU node has two NUMA nodes, and each GPU pod is
// aligned to one of them. It also returns the shape of one more such pod.
func newNUMACluster(c *mixedCluster) (*fit.Cluster, fit.Shape) {
	aligned := c.copyCluster()
	compileAligned := func(r fit.Request) fit.Shape {
		r.NUMA.Resources = []string{"cpu", fit.GPU}
		return must(aligned.Compile(r))
	}
	for _, id := range c.pools["gpu"] {
		node, _ := aligned.Node(id)
		half := fit.Resources{"cpu": node.Capacity["cpu"] / 2}
		node.NUMA = fit.NUMATopology{Policy: fit.NUMASingleNode, Nodes: []fit.NUMANode{
			{Capacity: half, GPUs: gpu.SetOf(0, 1, 2, 3)}, {Capacity: half, GPUs: gpu.SetOf(4, 5, 6, 7)},
		}}
		mustSucceed(aligned.UpdateNode(id, node))
		for _, p := range slices.Collect(aligned.Placements(id)) {
			info, _ := aligned.Placement(p)
			if r, _ := aligned.Request(info.Shape); r.GPU.Count > 0 {
				must(aligned.Record(info.ID, compileAligned(r), fit.Pick{Node: id}))
			}
		}
	}
	r := newRequest("gpu", 8000, 16<<10)
	r.GPU.Count = 2
	return aligned, compileAligned(r)
}

var numaQueries = []query{
	{"fit.Feasible:NUMA", func(c *mixedCluster) func(fit.Shape) {
		aligned, shape := newNUMACluster(c)
		feasible := new(fit.NodeSet)
		return func(fit.Shape) { aligned.Feasible(feasible, shape) }
	}},
	{"score.Best:NUMA", func(c *mixedCluster) func(fit.Shape) {
		aligned, shape := newNUMACluster(c)
		decide := newDecision(aligned, score.MostAllocated(nil))
		return func(fit.Shape) { decide(shape) }
	}},
	{"fragment.Space:NUMA", func(c *mixedCluster) func(fit.Shape) {
		aligned, shape := newNUMACluster(c)
		space := new(fragment.Space)
		return func(fit.Shape) { mustSucceed(fragment.NewMeter(aligned).Space(space, shape)) }
	}},
}

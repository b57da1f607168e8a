package benchmarks

import (
	"math"
	"slices"
	"sort"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

// A timelineCluster is a nearly full cluster of 8-GPU nodes in racks of 32, whose jobs end at
// random times within two days.
type timelineCluster struct {
	cluster *fit.Cluster
	fabric  *topology.Fabric
	shapes  []fit.Shape // of jobs with 1, 2 or 4 GPUs
	worker  fit.Shape   // of a whole node
	byEnd   []fit.Placement
	now     time.Time
}

func newTimelineCluster(b *testing.B, nodeCount int) *timelineCluster {
	c, g := &timelineCluster{cluster: fit.NewCluster(), now: time.Unix(1e9, 0)}, gen.New(5, 0)
	compileShape := func(gpuCount int, cpu int64) fit.Shape {
		s, err := c.cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": cpu * int64(gpuCount), "memory": cpu * int64(gpuCount) << 22}, GPU: gpu.Request{Count: gpuCount}})
		require.NoError(b, err)
		return s
	}
	for i := range 300 {
		c.shapes = append(c.shapes, compileShape(gen.One(g, 1, 1, 1, 2, 4), 4000+20*int64(i)))
	}
	c.worker = compileShape(8, 11_000)
	for i := range nodeCount {
		node, err := c.cluster.AddNode(fit.Node{Name: strconv.Itoa(i), Labels: map[string]string{gen.Rack: strconv.Itoa(i / 32)},
			Capacity: fit.Resources{"cpu": 96_000, "memory": 768 << 30}, GPUs: gpu.Devices{Count: 8}})
		require.NoError(b, err)
		for range 4 + g.IntN(6) {
			if p, err := c.cluster.Place("", gen.One(g, c.shapes...), fit.Pick{Node: node}); err == nil {
				require.NoError(b, c.cluster.SetLifetime(p, fit.Lifetime{End: c.now.Add(time.Duration(1+g.IntN(48*3600)) * time.Second)}))
				c.byEnd = append(c.byEnd, p)
			}
		}
	}
	slices.SortFunc(c.byEnd, func(p, q fit.Placement) int { return c.cluster.Lifetime(p).End.Compare(c.cluster.Lifetime(q).End) })
	c.fabric, _ = topology.FromLabels(gen.Rack)
	return c
}

// searchByRelease finds the earliest start by binary search, with a checkpoint for each probe. It is
// given the placements already sorted by end.
func (c *timelineCluster) searchByRelease(placer *topology.Placer, result *topology.Result, g topology.Gang) time.Time {
	count := sort.Search(len(c.byEnd), func(count int) bool {
		checkpoint := c.cluster.Checkpoint()
		for _, p := range c.byEnd[:count] {
			_ = c.cluster.Release(p) // the handle is valid
		}
		err := placer.Best(result, g)
		_ = c.cluster.Rollback(checkpoint) // the checkpoint is open
		return err == nil
	})
	return c.cluster.Lifetime(c.byEnd[count-1]).End
}

// timeFastest returns the shortest of several runs of f, which other load on the machine affects least.
func timeFastest(runs int, f func()) time.Duration {
	fastest := time.Duration(math.MaxInt64)
	for range runs {
		start := time.Now()
		f()
		fastest = min(fastest, time.Since(start))
	}
	return fastest
}

func timelineNodeCount() int {
	if testing.Short() {
		return 320
	}
	return 5000
}

// BenchmarkEarliestStart times Timeline.EarliestStart, and reports how many times faster it is than
// a binary search on the cluster.
func BenchmarkEarliestStart(b *testing.B) {
	c := newTimelineCluster(b, timelineNodeCount())
	workers := func(count int) topology.Part { return topology.Part{Shape: c.worker, Count: count} }
	for _, k := range []struct {
		name string
		gang topology.Gang
	}{
		{"64-nodes", topology.Gang{Parts: []topology.Part{workers(64)}}},
		{"16-in-rack", topology.Gang{Parts: []topology.Part{workers(16)}, Required: gen.Rack}},
		{"leader+64", topology.Gang{Parts: []topology.Part{{Shape: c.shapes[0], Count: 1}, workers(64)}}},
	} {
		b.Run("gang="+k.name, func(b *testing.B) {
			var expected time.Time
			placer, result := topology.NewPlacer(c.cluster, c.fabric), new(topology.Result)
			baseline := timeFastest(3, func() { expected = c.searchByRelease(placer, result, k.gang) })
			timeline, r := repack.NewTimeline(c.cluster, c.fabric), new(repack.Reservation)
			findStart := func() { require.NoError(b, timeline.EarliestStart(b.Context(), r, k.gang, c.now, 24*time.Hour)) }
			fastest := timeFastest(1, findStart) // builds the profiles
			for b.Loop() {
				fastest = min(fastest, timeFastest(1, findStart))
			}
			require.Equal(b, expected, r.Start)
			b.ReportMetric(float64(fastest), "ns/op")
			b.ReportMetric(float64(baseline)/float64(fastest), "x-faster")
		})
	}
}

// BenchmarkBackfill times a MostAllocated decision for a two-day job, with its placement and
// release, while a 64-node gang has a reservation. It reports that as a multiple of the same without
// a timeline. With case=contended the reservation is on the nodes that the scorer prefers.
func BenchmarkBackfill(b *testing.B) {
	c := newTimelineCluster(b, timelineNodeCount())
	placer, err := score.NewPlacer(c.cluster, score.MostAllocated(nil), score.Options{})
	require.NoError(b, err)
	timeline, lifetime := repack.NewTimeline(c.cluster, c.fabric), fit.Lifetime{Start: c.now, End: c.now.Add(48 * time.Hour)}
	var earliest repack.Reservation
	require.NoError(b, timeline.EarliestStart(b.Context(), &earliest, topology.Gang{Parts: []topology.Part{{Shape: c.worker, Count: 64}}}, c.now, time.Hour))
	contended := repack.Reservation{Lifetime: earliest.Lifetime}
	for _, s := range c.shapes {
		pick, _ := placer.Best(s)
		if !slices.ContainsFunc(contended.Members, func(m repack.ReservedMember) bool { return m.Pick.Node == pick.Node }) {
			contended.Members = append(contended.Members, repack.ReservedMember{Shape: c.worker, Pick: fit.Pick{Node: pick.Node, GPUs: gpu.Grant{Devices: 0xff}}})
		}
	}
	contended.Members = append(contended.Members, earliest.Members...)
	timeRound := func(decide func(fit.Shape) (fit.Pick, bool)) time.Duration {
		return timeFastest(1, func() {
			for _, s := range c.shapes {
				if pick, ok := decide(s); ok {
					p, err := c.cluster.Place("", s, pick)
					if err != nil || c.cluster.Release(p) != nil {
						b.Fatal("the pick does not fit:", err)
					}
				}
			}
		})
	}
	for i, r := range []repack.Reservation{earliest, contended} {
		b.Run("case="+[]string{"earliest", "contended"}[i], func(b *testing.B) {
			require.NoError(b, timeline.Reserve("gang", r))
			filtered, unfiltered := time.Duration(math.MaxInt64), time.Duration(math.MaxInt64)
			for b.Loop() {
				filtered = min(filtered, timeRound(func(s fit.Shape) (fit.Pick, bool) { return timeline.Best(placer, s, lifetime) }))
				unfiltered = min(unfiltered, timeRound(placer.Best))
			}
			b.ReportMetric(float64(filtered)/float64(len(c.shapes)), "ns/op")
			b.ReportMetric(float64(filtered)/float64(unfiltered), "x-unfiltered")
		})
	}
}

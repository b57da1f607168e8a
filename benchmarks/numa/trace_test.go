package numa

import (
	"compress/gzip"
	"encoding/csv"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

// The hosts that the authors of the Huawei-East-1 trace assume. A VM with more than maxUnsplitGB of
// memory is split evenly over both NUMA nodes.
const (
	traceSocketCPUs, traceSocketGB = 40, 90
	maxUnsplitGB                   = 10
)

type vmEvent struct {
	id          string
	cpu, memory int64
	isDeletion  bool
}

func readTrace(b *testing.B) (events []vmEvent) {
	root := os.Getenv("SNUG_DATA")
	if root == "" {
		b.Skip("set SNUG_DATA to the directory that holds numa/")
	}
	f, err := os.Open(filepath.Join(root, "numa", "Huawei-East-1.csv.gz"))
	require.NoError(b, err)
	defer func() { _ = f.Close() }()
	text, err := gzip.NewReader(f)
	require.NoError(b, err)
	rows, err := csv.NewReader(text).ReadAll()
	require.NoError(b, err)
	require.Equal(b, []string{"vmid", "cpu", "memory", "time", "type"}, rows[0])
	if testing.Short() {
		rows = rows[:5000]
	}
	for _, row := range rows[1:] {
		e := vmEvent{id: row[0], isDeletion: row[4] == "1"}
		e.cpu, err = strconv.ParseInt(row[1], 10, 64)
		require.NoError(b, err)
		e.memory, err = strconv.ParseInt(row[2], 10, 64)
		require.NoError(b, err)
		events = append(events, e)
	}
	return events
}

// replayTrace applies events to c without retries, and returns the number of VMs that fit no host.
// Each VM is added to mix as it arrives.
func replayTrace(b *testing.B, c *fit.Cluster, scorer score.Scorer, mix *fragment.Mix, events []vmEvent) (rejectedCount int) {
	placer, err := score.NewPlacer(c, scorer, score.Options{})
	require.NoError(b, err)
	shapes := map[[2]int64]fit.Shape{}
	for _, e := range events {
		if e.isDeletion {
			if p, ok := c.LookupPlacement(e.id); ok {
				require.NoError(b, c.Release(p))
			}
			continue
		}
		shape, ok := shapes[[2]int64{e.cpu, e.memory}]
		if !ok {
			// Thousandths let an odd amount be split exactly.
			r := fit.Request{Resources: fit.Resources{"cpu": 1000 * e.cpu, "memory": 1000 * e.memory},
				NUMA: fit.NUMARequest{Resources: []string{"cpu", "memory"}, NodeCount: 1}}
			if e.memory > maxUnsplitGB {
				r.NUMA.NodeCount = 2
			}
			shape, err = c.Compile(r)
			require.NoError(b, err)
			shapes[[2]int64{e.cpu, e.memory}] = shape
		}
		require.NoError(b, mix.Observe(shape))
		if pick, ok := placer.Best(shape); ok {
			_, err = c.Place(e.id, shape, pick)
			require.NoError(b, err)
		} else {
			rejectedCount++
		}
	}
	return rejectedCount
}

func newTraceHosts(b *testing.B) (*fit.Cluster, *fragment.Mix) {
	c := newHosts(b, 425, 1000*traceSocketCPUs, 1000*traceSocketGB, fit.NUMABestFit, true)
	return c, fragment.NewMix(c, fragment.MixOptions{})
}

// BenchmarkTrace reports how many VMs of the trace each scorer rejects on 425 hosts.
func BenchmarkTrace(b *testing.B) {
	events := readTrace(b)
	scorers := map[string]func(*fragment.Mix) score.Scorer{
		"most-allocated": func(*fragment.Mix) score.Scorer { return score.MostAllocated(nil) },
		"least-waste":    func(*fragment.Mix) score.Scorer { return score.LeastWaste() },
		"least-stranded": score.LeastStranded,
	}
	for _, name := range slices.Sorted(maps.Keys(scorers)) {
		b.Run("scorer="+name, func(b *testing.B) {
			for b.Loop() {
				c, mix := newTraceHosts(b)
				b.ReportMetric(float64(replayTrace(b, c, scorers[name](mix), mix, events)), "rejected")
			}
		})
	}
}

type socketResource struct {
	host     string
	socket   int
	resource string
}

// BenchmarkTraceConsolidation consolidates the hosts halfway through the trace, after
// LeastAllocated spread the VMs, and checks that each destination admits its move.
func BenchmarkTraceConsolidation(b *testing.B) {
	events := readTrace(b)
	c, mix := newTraceHosts(b)
	replayTrace(b, c, score.LeastAllocated(nil), mix, events[:len(events)/2])
	planner, err := repack.NewPlanner(c, repack.PlanOptions{})
	require.NoError(b, err)
	var plan repack.Plan
	for b.Loop() {
		require.NoError(b, planner.Consolidate(b.Context(), &plan))
	}
	// The sockets are counted here, apart from the cluster's own sums.
	used := map[socketResource]int64{}
	addVM := func(p fit.Placement, host string, sockets gpu.Set, sign int64) {
		info, _ := c.Placement(p)
		request, _ := c.Request(info.Shape)
		require.Equal(b, request.NUMA.NodeCount, sockets.Len())
		for socket := range sockets.All() {
			for resource, capacity := range map[string]int64{"cpu": 1000 * traceSocketCPUs, "memory": 1000 * traceSocketGB} {
				key := socketResource{host, socket, resource}
				used[key] += sign * request.Resources[resource] / int64(sockets.Len())
				require.LessOrEqual(b, used[key], capacity, key)
			}
		}
	}
	locations := map[fit.Placement]repack.Move{}
	for host := range c.Nodes() {
		for p := range c.Placements(host) {
			info, _ := c.Placement(p)
			locations[p] = repack.Move{To: c.NodeName(host), GPUs: info.GPUs}
			addVM(p, c.NodeName(host), info.GPUs.NUMANodes(), +1)
		}
	}
	for wave := 1; wave <= plan.Waves(); wave++ {
		moves := slices.DeleteFunc(slices.Clone(plan.Moves), func(m repack.Move) bool { return m.Wave != wave })
		for _, m := range moves {
			addVM(m.Placement, m.To, m.GPUs.NUMANodes(), +1)
		}
		for _, m := range moves {
			addVM(m.Placement, locations[m.Placement].To, locations[m.Placement].GPUs.NUMANodes(), -1)
			locations[m.Placement] = m
		}
	}
	b.ReportMetric(float64(len(plan.Freed)), "freed")
	b.ReportMetric(float64(len(plan.Moves)), "moves")
}

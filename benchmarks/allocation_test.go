package benchmarks

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/traces/openb"
	"github.com/snug/snug/internal/traces/replay"
)

var podLists = strings.Fields(`default cpu050 cpu100 cpu200 cpu250 gpushare40 gpushare60 gpushare80 gpushare100
	gpuspec10 gpuspec20 gpuspec25 gpuspec33 multigpu20 multigpu30 multigpu40 multigpu50`)

// trimIfShort returns only the first element of list under -short.
func trimIfShort[T any](list []T) []T {
	if testing.Short() {
		return list[:1]
	}
	return list
}

// An allocation is a policy's mean outcome at the end of its runs, and at 100% load.
type allocation struct {
	end, full replay.Outcome
	resource  replay.Resource
}

func (a *allocation) add(other allocation, weight float64) {
	a.end.Add(other.end, weight)
	a.full.Add(other.full, weight)
}

// playAllocation plays seeds from 42 up, as examples/replay does. A name that ends in
// "-learn" is the policy with a learned mix.
func playAllocation(b *testing.B, t replay.Trace, p replay.Protocol, seeds int, names ...string) []allocation {
	if testing.Short() {
		seeds = 1
	}
	means := make([]allocation, len(names))
	for seed := range seeds {
		p.Seed = 42 + uint64(seed)
		script, err := t.Script(p)
		require.NoError(b, err)
		for i, name := range names {
			name, learn := strings.CutSuffix(name, "-learn")
			policy, _ := replay.PolicyNamed(name)
			run, err := script.Play(policy, replay.Options{Learn: learn})
			require.NoError(b, err)
			means[i].add(allocation{end: script.Outcome(run.Assignments, 0), full: script.Outcome(run.Assignments, 1)}, 1/float64(seeds))
			means[i].resource = script.Resource
		}
	}
	return means
}

// BenchmarkAllocation repeats the experiment of the FGD paper on its 17 pod lists,
// prints the GPU allocated, and fails if either scorer is short of its targets.
func BenchmarkAllocation(b *testing.B) {
	published, lists := readTable(b, "openb", "published.csv"), trimIfShort(podLists)
	const spreading, packing, fgd, snug, learned = 0, 1, 2, 3, 4
	for b.Loop() {
		fmt.Println("| pod list | least-allocated | most-allocated | FGD, published | fgd | snug | snug, learning | LP reference | fgd at 100% | snug at 100% |\n|---|---|---|---|---|---|---|---|---|---|")
		row := func(name string, a []allocation, paper, lpReference float64) {
			at := func(i int) float64 { return a[i].end.Allocated[replay.GPU] }
			fmt.Printf("| %s | %.2f | %.2f | %.2f | %.2f | %.2f | %.2f | %.2f | %.2f | %.2f |\n", name, at(spreading), at(packing), paper, at(fgd), at(snug), at(learned),
				lpReference, a[fgd].full.Allocated[replay.GPU], a[snug].full.Allocated[replay.GPU])
			if !testing.Short() {
				assert.InDelta(b, paper, at(fgd), 0.4, name)
				assert.Greater(b, at(snug), max(paper, at(fgd)), name)
			}
		}
		n, means := float64(len(lists)), make([]allocation, learned+1)
		var paper, lpReference float64
		for _, list := range lists {
			a := playAllocation(b, readOpenb(b, "gpu", list), replay.Protocol{Load: 1.3}, 10, "least-allocated", "most-allocated", "fgd", "snug", "snug-learn")
			row(list, a, published[list]["fgd_130"], published[list]["lp_reference"])
			for i := range a {
				means[i].add(a[i], 1/n)
			}
			paper, lpReference = paper+published[list]["fgd_130"]/n, lpReference+published[list]["lp_reference"]/n
		}
		row("**mean**", means, paper, lpReference)

		fmt.Println("\n| pods rejected, summed over the lists | no GPU | share | 1 GPU | 2+ GPUs | 2+ GPUs by 100% load |\n|---|---|---|---|---|---|")
		for i, name := range []string{"least-allocated", "most-allocated", "fgd", "snug", "snug, learning"} {
			r := means[i].end.Rejected
			fmt.Printf("| %s | %.0f | %.0f | %.0f | %.0f | %.0f |\n", name, n*r[replay.NoGPU], n*r[replay.Shared], n*r[replay.OneGPU],
				n*r[replay.MultiGPU], n*means[i].full.Rejected[replay.MultiGPU])
		}
		actual, baseline := means[snug], means[fgd]
		b.ReportMetric(actual.end.Allocated[replay.GPU], "allocated-%")
		if !testing.Short() {
			assert.InDelta(b, paper, baseline.end.Allocated[replay.GPU], 0.1)
			assert.GreaterOrEqual(b, actual.end.Allocated[replay.GPU], 95.05)
			assert.GreaterOrEqual(b, actual.full.Allocated[replay.GPU], 94.7)
			assert.GreaterOrEqual(b, means[learned].end.Allocated[replay.GPU], actual.end.Allocated[replay.GPU]-0.1)
			assert.LessOrEqual(b, actual.end.Rejected[replay.MultiGPU], baseline.end.Rejected[replay.MultiGPU])
			assert.LessOrEqual(b, actual.full.Rejected[replay.MultiGPU], baseline.full.Rejected[replay.MultiGPU])
		}
	}
}

// A traceFamily is traces that are reported as one.
type traceFamily struct {
	name   string
	seeds  int
	traces func(b *testing.B) []replay.Trace
}

// generateTraces draws traces from seeds that played no part in choosing the scorer's weights.
func generateTraces(generate func(int, uint64) replay.Trace) func(*testing.B) []replay.Trace {
	return func(*testing.B) (traces []replay.Trace) {
		for _, seed := range trimIfShort(make([]uint64, 40)) {
			traces = append(traces, generate(300, seed+1000+uint64(len(traces))))
		}
		return traces
	}
}

func readAlibabaTraces(nodes string, edit func(*replay.Trace)) func(*testing.B) []replay.Trace {
	return func(b *testing.B) (traces []replay.Trace) {
		for _, list := range trimIfShort(podLists) {
			t := readOpenb(b, nodes, list)
			edit(&t)
			traces = append(traces, t)
		}
		return traces
	}
}

func keepTrace(*replay.Trace) {}

func withoutGPUs(t *replay.Trace) {
	for i := range t.Nodes {
		t.Nodes[i].GPUs = 0
	}
	for i, p := range t.Pods {
		t.Pods[i].Demand = openb.Demand{CPU: p.CPU, Memory: p.Memory}
	}
}

func onlyCPUs(t *replay.Trace) {
	t.Nodes = slices.DeleteFunc(t.Nodes, func(n openb.Node) bool { return n.GPUs > 0 })
	t.Pods = slices.DeleteFunc(t.Pods, func(p openb.Pod) bool { return p.GPUs > 0 })
}

// BenchmarkAllocationElsewhere compares the scorers away from the published experiment:
// on generated mixes, without GPUs, and with departures. Allocation is of the GPUs, or
// without any of the resource that runs out first.
func BenchmarkAllocationElsewhere(b *testing.B) {
	families := []traceFamily{
		{"generated-gpu", 2, generateTraces(replay.GenerateGPU)},
		{"generated-cpu", 2, generateTraces(replay.GenerateCPU)},
		{"alibaba", 1, readAlibabaTraces("gpu", keepTrace)},
		{"alibaba-all-nodes", 1, readAlibabaTraces("all", keepTrace)},
		{"alibaba-gpus-removed", 1, readAlibabaTraces("gpu", withoutGPUs)},
		{"alibaba-cpu-nodes", 2, func(b *testing.B) []replay.Trace {
			// Some lists have no pod without a GPU.
			return slices.DeleteFunc(readAlibabaTraces("all", onlyCPUs)(b), func(t replay.Trace) bool { return len(t.Pods) == 0 })
		}},
	}
	table := "| traces | run | most-allocated | fgd | snug | snug against the better: ahead, behind | worst | pods rejected | 2+ GPUs rejected |\n|---|---|---|---|---|---|---|---|---|\n"
	for _, f := range trimIfShort(families) {
		for _, run := range []struct {
			name string
			replay.Protocol
		}{{"fill", replay.Protocol{Load: 1.3}}, {"departures", replay.Protocol{Load: 1, Turnover: 2}}} {
			b.Run("traces="+f.name+"/run="+run.name, func(b *testing.B) {
				traces := f.traces(b)
				for b.Loop() {
					table += fmt.Sprintf("| %s (%d) | %s | %s |\n", f.name, len(traces), run.name, comparePolicies(b, traces, run.Protocol, f.seeds))
				}
			})
		}
	}
	fmt.Print(table)
}

func comparePolicies(b *testing.B, traces []replay.Trace, p replay.Protocol, seeds int) string {
	var allocated, rejected, large [3]float64
	ahead, behind, worst := 0, 0, 100.0
	for _, t := range traces {
		var percent [3]float64
		for i, a := range playAllocation(b, t, p, seeds, "most-allocated", "fgd", "snug") {
			percent[i] = a.end.Allocated[a.resource]
			allocated[i] += percent[i] / float64(len(traces))
			large[i] += a.end.Rejected[replay.MultiGPU]
			for _, n := range a.end.Rejected {
				rejected[i] += n
			}
		}
		lead := percent[2] - max(percent[0], percent[1])
		if worst = min(worst, lead); lead > 0.005 {
			ahead++
		} else if lead < -0.005 {
			behind++
		}
	}
	b.ReportMetric(allocated[2], "allocated-%")
	return fmt.Sprintf("%.2f | %.2f | %.2f | %d, %d | %+.2f | %.0f / %.0f / %.0f | %.0f / %.0f / %.0f", allocated[0], allocated[1], allocated[2],
		ahead, behind, worst, rejected[0], rejected[1], rejected[2], large[0], large[1], large[2])
}

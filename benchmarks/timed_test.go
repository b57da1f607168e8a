package benchmarks

import (
	"compress/gzip"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/traces/replay"
	"github.com/snug/snug/internal/traces/timed"
)

// A timedSetup is a trace on the machines that it is assumed to run on.
type timedSetup struct {
	name, file      string
	machine         timed.Machine
	overlay, sample int
	sizes           []float64
}

var (
	largeGPUMachine = timed.Machine{CPU: 128_000, Memory: 768 << 10, GPUs: 8}

	alibabaLean = timedSetup{"alibaba-x10-lean", "openb2023", timed.Machine{CPU: 96_000, Memory: 384 << 10, GPUs: 8}, 10, 1, []float64{0.9, 0.95, 1}}
	azureVMs    = timedSetup{"azure", "azure2017", timed.Machine{CPU: 32_000, Memory: 128 << 10}, 1, 8, []float64{0.8, 0.9, 0}}
	timedSetups = []timedSetup{
		{"alibaba", "openb2023", largeGPUMachine, 1, 1, []float64{0.7, 0.8, 1}},
		{"alibaba-x10", "openb2023", largeGPUMachine, 10, 1, []float64{0.9, 0.95, 1}},
		alibabaLean,
		{"dlrm", "dlrm2025-cn", timed.Machine{CPU: 192_000, Memory: 1 << 20, RDMA: 100, Disk: 4096}, 1, 1, []float64{0.9, 1, 0}},
		azureVMs,
	}
)

func (s timedSetup) readExperiment(b *testing.B) timed.Experiment {
	r, err := gzip.NewReader(openData(b, "timed", s.file+".csv.gz"))
	require.NoError(b, err)
	trace, err := timed.Read(r)
	require.NoError(b, err)
	return timed.Experiment{Trace: trace, Machine: s.machine, Overlay: s.overlay, Sample: s.sample}
}

// playTimed returns each policy's mean over seeds 42 to 45, or one run if the experiment is
// deterministic. A policy's name may have the suffix +lifetimes, +noisy or +room.
func playTimed(b *testing.B, e timed.Experiment, size float64, policies ...string) []timed.Result {
	seeds := 4
	if testing.Short() || e.Overlay*e.Sample == 1 {
		seeds = 1
	}
	means := make([]timed.Result, len(policies))
	e.Size = size
	for seed := range seeds {
		o := timed.Options{Machine: e.Machine, Seed: 42 + uint64(seed)}
		trace, nodes, err := e.Draw(o.Seed)
		require.NoError(b, err)
		for i, name := range policies {
			name, variant, _ := strings.Cut(name, "+")
			o.Policy, _ = replay.PolicyNamed(name)
			o.Nodes, o.Lifetimes, o.Noise, o.MakeRoom = nodes, variant == "lifetimes" || variant == "noisy", 0, variant == "room"
			if variant == "noisy" {
				o.Noise = 1
			}
			r, err := trace.Play(o)
			require.NoError(b, err)
			means[i].Add(r, 1/float64(seeds))
		}
	}
	return means
}

func sizeName(size float64) string {
	if size == 0 {
		return "elastic"
	}
	return fmt.Sprint(size)
}

// BenchmarkTimed plays each trace in time order, on clusters from too small to large enough.
func BenchmarkTimed(b *testing.B) {
	table := "| trace | size | large jobs wait, minutes | smaller jobs wait | allocated, % | snug's node-hours |\n|---|---|---|---|---|---|\n"
	for _, s := range trimIfShort(timedSetups) {
		b.Run("trace="+s.name, func(b *testing.B) {
			e := s.readExperiment(b)
			for b.Loop() {
				for _, size := range trimIfShort(s.sizes) {
					r := playTimed(b, e, size, "most-allocated", "fgd", "snug")
					each := func(format string, of func(timed.Result) float64) string {
						return fmt.Sprintf(format+" / "+format+" / "+format, of(r[0]), of(r[1]), of(r[2]))
					}
					table += fmt.Sprintf("| %s | %s | %s | %s | %s | %+.1f%% |\n", s.name, sizeName(size),
						each("%.0f", func(r timed.Result) float64 { return r.Wait[timed.Large] }), each("%.1f", smallerWait),
						each("%.1f", func(r timed.Result) float64 { return r.Allocated }), 100*(r[2].NodeHours/r[0].NodeHours-1))
				}
			}
		})
	}
	fmt.Print(table)
}

func smallerWait(r timed.Result) float64 {
	const s, m = timed.Small, timed.Medium
	return (r.Wait[s]*r.Jobs[s] + r.Wait[m]*r.Jobs[m]) / max(r.Jobs[s]+r.Jobs[m], 1)
}

// BenchmarkTimedOptions shows what lifetimes and moves add to a policy.
func BenchmarkTimedOptions(b *testing.B) {
	table := "| trace | size | policy | large jobs wait, minutes | node-hours | moves |\n|---|---|---|---|---|---|\n"
	estimates := []string{"most-allocated", "most-allocated+lifetimes", "most-allocated+noisy", "snug", "snug+lifetimes", "snug+noisy"}
	for _, c := range trimIfShort([]struct {
		timedSetup
		size     float64
		policies []string
	}{
		{azureVMs, 0, estimates},
		{alibabaLean, 0.95, append(estimates, "snug+room")},
		{alibabaLean, 1, []string{"most-allocated", "snug", "snug+room"}},
	}) {
		b.Run(fmt.Sprintf("trace=%s/size=%s", c.name, sizeName(c.size)), func(b *testing.B) {
			e := c.readExperiment(b)
			for b.Loop() {
				results := playTimed(b, e, c.size, c.policies...)
				for i, r := range results {
					table += fmt.Sprintf("| %s | %s | %s | %.1f | %+.1f%% | %.0f |\n", c.name, sizeName(c.size), c.policies[i],
						r.Wait[timed.Large], 100*(r.NodeHours/results[0].NodeHours-1), r.Moves)
				}
			}
		})
	}
	fmt.Print(table)
}

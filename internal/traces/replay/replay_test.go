package replay

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/traces/openb"
)

func newScript(t *testing.T, trace Trace, p Protocol) *Script {
	s, err := trace.Script(p)
	require.NoError(t, err)
	return s
}

func playOutcome(t *testing.T, s *Script, name string, o Options) Outcome {
	policy, ok := PolicyNamed(name)
	require.True(t, ok)
	run, err := s.Play(policy, o)
	require.NoError(t, err)
	return s.Outcome(run.Assignments, 0)
}

func TestScriptStopsAtTheLoad(t *testing.T) {
	for _, trace := range []Trace{GenerateGPU(30, 1), GenerateCPU(30, 1)} {
		s := newScript(t, trace, Protocol{Load: 1.3, Seed: 1})
		var offered, last float64
		for _, e := range s.Events {
			last = demandAmounts(s.Pods[e.Pod].Demand)[s.Resource]
			offered += last
		}
		target := 1.3 * totalCapacity(trace.Nodes)[s.Resource]
		assert.True(t, offered-last < target && target <= offered)
		assert.ElementsMatch(t, trace.Nodes, s.Nodes)
		assert.NotEqual(t, trace.Nodes, s.Nodes)
		assert.NotEqual(t, s.Events, newScript(t, trace, Protocol{Load: 1.3, Seed: 2}).Events)

		run, err := s.Play(Policies()[1], Options{})
		require.NoError(t, err)
		assert.Equal(t, playOutcome(t, newScript(t, trace, Protocol{Load: 0.9, Seed: 1}), Policies()[1].Name, Options{}), s.Outcome(run.Assignments, 0.9))
	}
}

// A referenceNode checks a run with arithmetic that is independent of package fit.
type referenceNode struct {
	openb.Node
	loads [8]int
}

func (l *referenceNode) fits(d openb.Demand) bool {
	usableDevices := 0
	for _, load := range l.loads[:l.GPUs] {
		if load+d.Share <= 1000 {
			usableDevices++
		}
	}
	return d.CPU <= l.CPU && d.Memory <= l.Memory && d.GPUs <= usableDevices && (d.Models == "" || d.Models == l.Model)
}

func TestEveryPolicyPlacesExactlyWhatFits(t *testing.T) {
	for seed := range uint64(6) {
		s := newScript(t, GenerateGPU(25, seed), Protocol{Load: 1.1, Turnover: float64(seed % 2), Seed: seed})
		for _, policy := range Policies() {
			run, err := s.Play(policy, Options{Learn: seed%3 == 0})
			require.NoError(t, err)
			nodes := make([]referenceNode, len(s.Nodes))
			for i, n := range s.Nodes {
				nodes[i].Node = n
			}
			for _, e := range s.Events {
				d, assignment, sign := s.Pods[e.Pod].Demand, run.Assignments[e.Arrival], 1
				if assignment.Node == Rejected {
					for i := range nodes {
						require.True(t, e.Leaves || !nodes[i].fits(d), policy.Name)
					}
					continue
				}
				n := &nodes[assignment.Node]
				if e.Leaves {
					sign = -1
				}
				require.True(t, e.Leaves || n.fits(d) && assignment.GPUs.Len() == d.GPUs, policy.Name)
				n.CPU, n.Memory = n.CPU-int64(sign)*d.CPU, n.Memory-int64(sign)*d.Memory
				for device := range assignment.GPUs.All() {
					n.loads[device] += sign * d.Share
					require.True(t, device < n.GPUs && n.loads[device] <= 1000, policy.Name)
				}
			}
		}
	}
}

func TestOutcomeWithDeparturesIsAMeanOverTime(t *testing.T) {
	s := &Script{
		Nodes:  []openb.Node{{GPUs: 4}},
		Pods:   []openb.Pod{{GPUs: 2, Share: 1000}, {GPUs: 1, Share: 1000}},
		Events: []Event{{0, 0, false}, {0, 1, false}, {0, 2, false}, {0, 2, true}, {0, 0, true}, {1, 3, false}, {1, 4, false}},
	}
	got := s.Outcome([]Assignment{2: {Node: Rejected}, 4: {}}, 0)
	assert.Equal(t, Outcome{Amounts{GPU: 87.5}, [Sizes]float64{OneGPU: 2, MultiGPU: 3}, [Sizes]float64{MultiGPU: 1}}, got)
}

func TestSnugAdmitsMoreOnGeneratedTraces(t *testing.T) {
	for baseline, generate := range map[string]func(int, uint64) Trace{"fgd": GenerateGPU, "most-allocated": GenerateCPU} {
		var lead float64
		for seed := range uint64(8) {
			s := newScript(t, generate(100, 500+seed), Protocol{Load: 1.3})
			lead += (playOutcome(t, s, "snug", Options{}).Allocated[s.Resource] - playOutcome(t, s, baseline, Options{}).Allocated[s.Resource]) / 8
		}
		assert.Greater(t, lead, 0.5, baseline)
	}
}

// One seed of three lists; BenchmarkAllocation has the whole experiment.
func TestAlibabaTrace(t *testing.T) {
	dir := os.Getenv("SNUG_DATA")
	if dir == "" {
		t.Skip("SNUG_DATA does not name a directory with Alibaba's trace in openb/")
	}
	for list, published := range map[string]float64{"default": 95.39, "gpushare100": 86.90, "gpuspec33": 94.55} {
		trace, err := ReadTrace(filepath.Join(dir, "openb", "openb_node_list_gpu_node.csv"), filepath.Join(dir, "openb", "openb_pod_list_"+list+".csv"))
		require.NoError(t, err)
		s := newScript(t, trace, Protocol{Load: 1.3, Seed: 42})
		assert.InDelta(t, published, playOutcome(t, s, "fgd", Options{}).Allocated[GPU], 0.5, list)
		assert.Greater(t, playOutcome(t, s, "snug", Options{Learn: list == "default"}).Allocated[GPU], published+0.7, list)
	}
}

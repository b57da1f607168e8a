package benchmarks

import (
	"flag"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/model"
	"github.com/snug/snug/internal/traces/openb"
	"github.com/snug/snug/internal/traces/replay"
	"github.com/snug/snug/score"
)

func readOpenb(b *testing.B, nodes, pods string) (t replay.Trace) {
	var err error
	t.Nodes, err = openb.ReadNodes(openData(b, "openb", "openb_node_list_"+nodes+"_node.csv"))
	require.NoError(b, err)
	t.Pods, err = openb.ReadPods(openData(b, "openb", "openb_pod_list_"+pods+".csv"))
	require.NoError(b, err)
	return t
}

var replayEvery = flag.Int("replay.every", 100, "the naive model makes every `n`th decision of a replay")

// BenchmarkReplay times a whole replay of Alibaba's default list at 130% load, loading included: on
// a default placer, on one with no cache, and on the naive model.
//
// The model would take minutes, so by default it makes one decision in a hundred, which must equal
// the placer's, and s/replay is extrapolated from those. With -replay.every=1 it makes them all.
func BenchmarkReplay(b *testing.B) {
	trace := replay.GenerateGPU(20, 1)
	if !testing.Short() {
		trace = readOpenb(b, "gpu", "default")
	}
	script, err := trace.Script(replay.Protocol{Load: 1.3, Seed: 42})
	require.NoError(b, err)
	for _, name := range []string{"fgd", "snug"} {
		policy, _ := replay.PolicyNamed(name)
		expected, err := script.Play(policy, replay.Options{})
		require.NoError(b, err)
		for i, impl := range []string{"cached", "scan"} {
			b.Run("policy="+name+"/impl="+impl, func(b *testing.B) {
				var run *replay.Run
				for b.Loop() {
					run, err = script.Play(policy, replay.Options{Placer: score.Options{CacheBytes: -i}})
					require.NoError(b, err)
				}
				require.Equal(b, expected.Assignments, run.Assignments)
				b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/replay")
			})
		}
		b.Run("policy="+name+"/impl=naive", func(b *testing.B) {
			var seconds float64
			for b.Loop() {
				seconds += replayOnModel(b, script, name, expected.Assignments, max(*replayEvery, 1))
			}
			b.ReportMetric(seconds/float64(b.N), "s/replay")
		})
	}
}

// replayOnModel enters a run into the model, which makes some of the decisions again by
// trying every device of every node. It returns the seconds that all would take.
func replayOnModel(b *testing.B, s *replay.Script, policy string, assignments []replay.Assignment, every int) float64 {
	cluster, _, err := s.Load()
	require.NoError(b, err)
	m, mixIndex := model.FromCluster(cluster), map[openb.Demand]int{}
	var mix []model.WeightedRequest
	for _, p := range s.Pods {
		if _, ok := mixIndex[p.Demand]; !ok {
			r := replay.Request(p.Demand)
			mixIndex[p.Demand], mix = len(mix), append(mix, model.WeightedRequest{Request: &r})
		}
		mix[mixIndex[p.Demand]].Weight += 1 / float64(len(s.Pods))
	}
	fgd, round := m.FGD(mix), func(v float64) float64 { return math.Floor(v + 1e-9) }
	begin := func(model.Turnover) model.Lookahead { return fgd }
	if policy != "fgd" {
		begin, round = m.LeastStranded(mix), math.Round
	}

	var spent time.Duration
	decisions := 0
	for _, e := range s.Events {
		r, assignment := mix[mixIndex[s.Pods[e.Pod].Demand]].Request, assignments[e.Arrival]
		if int(e.Arrival)%every == every/2 {
			start, choice, best := time.Now(), replay.Rejected, math.Inf(-1)
			points := begin(model.Turnover{})
			for i, n := range m.Nodes {
				if !m.Fits(r, n) {
					continue
				}
				for _, variant := range m.ListDeviceChoices(r, n) {
					if p := round(points(r, n, variant)); p > best {
						best, choice = p, i
					}
				}
			}
			spent += time.Since(start)
			decisions++
			require.Equal(b, assignment.Node, choice, "arrival %d", e.Arrival)
		}
		if assignment.Node != replay.Rejected {
			m.Nodes[assignment.Node].Record("", r, gpu.Grant{Devices: assignment.GPUs})
		}
	}
	require.Positive(b, decisions)
	return spent.Seconds() * float64(s.Arrivals) / float64(decisions)
}

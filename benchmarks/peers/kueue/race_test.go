package kueue

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A scheduler finds nodes for a gang, and reserves them.
type scheduler interface{ admitGang(g gang) admission }

var implementations = []struct {
	name         string
	newScheduler func(tb testing.TB, nodeCount int) scheduler
}{{"kueue", newKueueScheduler}, {"snug", newSnugScheduler}, {"snug-fullest-block", newFullestBlockScheduler}}

type admission struct {
	nodes    []int         // the index of each member's node; nil if the gang was rejected
	duration time.Duration // of the decision, without the reservation
	release  func()
}

// countMembersByDomain returns the number of members in each occupied domain of nodesPerDomain nodes.
func (a admission) countMembersByDomain(nodesPerDomain int) map[int]int {
	counts := map[int]int{}
	for _, node := range a.nodes {
		counts[node/nodesPerDomain]++
	}
	return counts
}

// streamTotals sums over the gangs that arrive after the warm-up.
type streamTotals struct {
	gangCount, admittedCount    float64
	requestedGPUs, rejectedGPUs float64
	rackCount, blockCount       float64
	duration                    time.Duration
}

// replayGangs offers gangs to s, and checks each admission. A rejected gang does not return. The
// first fifth of the gangs only fills the cluster.
func replayGangs(tb testing.TB, totals *streamTotals, s scheduler, gangs []gang) {
	type runningGang struct {
		gang
		admission
	}
	var running []runningGang
	usedGPUs := map[int]int{} // by node
	for index, g := range gangs {
		running = slices.DeleteFunc(running, func(r runningGang) bool {
			if r.departure > g.arrival {
				return false
			}
			r.release()
			for _, node := range r.nodes {
				usedGPUs[node] -= r.gpusPerMember
			}
			return true
		})
		a := s.admitGang(g)
		if a.nodes != nil {
			checkAdmission(tb, g, a, usedGPUs)
			running = append(running, runningGang{g, a})
		}
		if index >= len(gangs)/5 {
			totals.addGang(g, a)
		}
	}
}

// checkAdmission checks that a satisfies the rules of g, and adds its members to usedGPUs.
func checkAdmission(tb testing.TB, g gang, a admission, usedGPUs map[int]int) {
	require.Len(tb, a.nodes, g.memberCount)
	if g.requiredLevel != "" {
		require.Len(tb, a.countMembersByDomain(map[string]int{"rack": nodesPerRack, "block": nodesPerBlock}[g.requiredLevel]), 1)
	}
	for rack, memberCount := range a.countMembersByDomain(nodesPerRack) {
		if g.segmentSize > 0 && memberCount%g.segmentSize != 0 {
			tb.Fatalf("rack %d has %d members, expected a multiple of %d", rack, memberCount, g.segmentSize)
		}
	}
	for _, node := range a.nodes {
		if usedGPUs[node] += g.gpusPerMember; usedGPUs[node] > gpusPerNode {
			tb.Fatalf("node %d has %d GPUs in use, expected at most %d", node, usedGPUs[node], gpusPerNode)
		}
	}
}

func (t *streamTotals) addGang(g gang, a admission) {
	t.gangCount++
	t.requestedGPUs += float64(g.countGPUs())
	t.duration += a.duration
	if a.nodes == nil {
		t.rejectedGPUs += float64(g.countGPUs())
		return
	}
	t.admittedCount++
	t.rackCount += float64(len(a.countMembersByDomain(nodesPerRack)))
	t.blockCount += float64(len(a.countMembersByDomain(nodesPerBlock)))
}

var workloads = []workload{
	{1024, []int{8}, "required"},
	{1024, []int{1, 2, 4, 8}, "required"},
	{1024, []int{8}, "segments"},
	{1024, []int{8}, "preferred"},
	{5120, []int{8}, "required"},
}

func (w workload) String() string {
	return fmt.Sprintf("nodes=%d/rule=%s/gpus=%d-%d", w.nodeCount, w.rule, slices.Min(w.gpuCounts), slices.Max(w.gpuCounts))
}

func TestAllSchedulersAdmitValidGangs(t *testing.T) {
	for _, w := range workloads {
		w.nodeCount = 2 * nodesPerBlock
		for _, impl := range implementations {
			var totals streamTotals
			replayGangs(t, &totals, impl.newScheduler(t, w.nodeCount), w.generateGangs(0, 150))
			assert.Greater(t, totals.admittedCount, totals.gangCount/2, "%v, %s", w, impl.name)
		}
	}
}

// BenchmarkGangStream reports means over several streams. Its ns/op is the time of one decision.
func BenchmarkGangStream(b *testing.B) {
	seedCount, gangCount := uint64(3), 3000
	if testing.Short() {
		seedCount, gangCount = 1, 50
	}
	for _, w := range workloads {
		for _, impl := range implementations {
			b.Run(fmt.Sprintf("%v/impl=%s", w, impl.name), func(b *testing.B) {
				var t streamTotals
				for b.Loop() {
					for seed := range seedCount {
						replayGangs(b, &t, impl.newScheduler(b, w.nodeCount), w.generateGangs(seed, gangCount))
					}
				}
				b.ReportMetric(float64(t.duration)/t.gangCount, "ns/op")
				b.ReportMetric(100*t.rejectedGPUs/t.requestedGPUs, "%GPUs-rejected")
				b.ReportMetric(t.rackCount/t.admittedCount, "racks/gang")
				b.ReportMetric(t.blockCount/t.admittedCount, "blocks/gang")
			})
		}
	}
}

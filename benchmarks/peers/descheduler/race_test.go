package descheduler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

// maxRounds limits a rebalancer that never stops evicting.
const maxRounds = 10

// A rebalancer computes and applies one round of moves. The duration covers only the computation.
type rebalancer func(c *testCluster) (moveCount int, duration time.Duration)

func runSnug(c *testCluster) (int, time.Duration) { return runPlanner(c, repack.PlanOptions{}) }

// runSnugEvictOnly may only cordon nodes and evict pods. The scheduler chooses the destinations.
func runSnugEvictOnly(c *testCluster) (int, time.Duration) {
	return runPlanner(c, repack.PlanOptions{EvictOnly: true, Scorer: score.LeastAllocated(nil)})
}

func runPlanner(c *testCluster, options repack.PlanOptions) (moveCount int, duration time.Duration) {
	planner, err := repack.NewPlanner(c.Cluster, options)
	require.NoError(c.tb, err)
	var plan repack.Plan
	start := time.Now()
	err = planner.Rebalance(c.tb.Context(), &plan, map[string]int{"cpu": thresholdPercent, "memory": thresholdPercent})
	duration = time.Since(start)
	require.NoError(c.tb, err)

	moves, cordons := make([]move, len(plan.Moves)), map[string]bool{}
	for i, m := range plan.Moves {
		moves[i].pod = m.ID
		if !options.EvictOnly {
			moves[i].destination = m.To
		}
	}
	for _, cordon := range plan.Cordons {
		cordons[cordon.Node] = true
	}
	c.applyMoves(moves, cordons)
	require.Equal(c.tb, len(plan.Stays), c.countOverloadedNodes(), "the plan's prediction")
	return len(moves), duration
}

type raceResult struct {
	overloadedBefore, overloadedAfter int
	moveCount, lastRoundMoveCount     int
	duration                          time.Duration
}

// runRounds repeats rebalance until a round makes no move, or for maxRounds.
func runRounds(tb testing.TB, s snapshot, rebalance rebalancer) (r raceResult) {
	c := newTestCluster(tb, s)
	r.overloadedBefore = c.countOverloadedNodes()
	for range maxRounds {
		moveCount, duration := rebalance(c)
		r.moveCount, r.lastRoundMoveCount, r.duration = r.moveCount+moveCount, moveCount, r.duration+duration
		if moveCount == 0 {
			break
		}
	}
	r.overloadedAfter = c.countOverloadedNodes()
	return r
}

func TestSnugRelievesMoreNodesInFewerMoves(t *testing.T) {
	s := generateSnapshot(1, 40, 80)
	peer := runRounds(t, s, runDescheduler)
	require.Less(t, peer.overloadedAfter, peer.overloadedBefore, "Descheduler relieves nodes")
	for _, rebalance := range []rebalancer{runSnug, runSnugEvictOnly} {
		r := runRounds(t, s, rebalance)
		assert.LessOrEqual(t, r.overloadedAfter, peer.overloadedAfter)
		assert.Less(t, r.moveCount, peer.moveCount)
		assert.Zero(t, r.lastRoundMoveCount)
	}
}

// Three nodes of the spread snapshot each run a pod that is above the threshold by itself.
func TestAzureSnapshots(t *testing.T) {
	packed := runRounds(t, readSnapshot(t, "azure-packed"), runSnug)
	assert.LessOrEqual(t, packed.moveCount, 342)
	assert.LessOrEqual(t, packed.overloadedAfter, 5)

	spread := newTestCluster(t, readSnapshot(t, "azure-spread"))
	for _, expectedMoveCount := range []int{23, 0} {
		moveCount, _ := runSnug(spread)
		assert.Equal(t, expectedMoveCount, moveCount)
		assert.Equal(t, 3, spread.countOverloadedNodes())
	}
}

// BenchmarkRebalance reports the totals over all rounds. A rebalancer that has converged makes no
// move in its last round.
func BenchmarkRebalance(b *testing.B) {
	nodeCount := 200
	if testing.Short() {
		nodeCount = 20
	}
	for _, input := range []struct {
		name string
		load func(testing.TB) snapshot
	}{
		{"generated-packed", func(testing.TB) snapshot { return generateSnapshot(2, nodeCount, 90) }},
		{"generated-spread", func(testing.TB) snapshot { return generateSnapshot(3, nodeCount, 30) }},
		{"azure-packed", func(tb testing.TB) snapshot { return readSnapshot(tb, "azure-packed") }},
		{"azure-spread", func(tb testing.TB) snapshot { return readSnapshot(tb, "azure-spread") }},
	} {
		for _, impl := range []struct {
			name      string
			rebalance rebalancer
		}{{"descheduler", runDescheduler}, {"snug-evict-only", runSnugEvictOnly}, {"snug", runSnug}} {
			b.Run("cluster="+input.name+"/impl="+impl.name, func(b *testing.B) {
				s := input.load(b)
				var r raceResult
				for b.Loop() {
					r = runRounds(b, s, impl.rebalance)
				}
				b.ReportMetric(float64(r.duration), "ns/op")
				b.ReportMetric(float64(r.moveCount), "moves")
				b.ReportMetric(float64(r.lastRoundMoveCount), "moves-in-last-round")
				b.ReportMetric(float64(r.overloadedBefore), "overloaded-before")
				b.ReportMetric(float64(r.overloadedAfter), "overloaded-after")
			})
		}
	}
}

package repack_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

// addPool adds the nodes described by text to a tainted pool, whose items fit no other pool.
func (s *planFixture) addPool(pool, text string) *planFixture {
	nodeSpec, requestSpec := s.nodeSpec, s.requestSpec
	s.nodeSpec = func(name string, capacity int) fit.Node {
		node := nodeSpec(name, capacity)
		node.Labels["pool"], node.Taints = pool, []fit.Taint{{Key: "pool", Value: pool, Effect: fit.NoSchedule}}
		s.hosts[name] = repack.Host{Pool: pool}
		return node
	}
	s.requestSpec = func(size int) fit.Request {
		r := requestSpec(size)
		r.NodeSelector, r.Tolerations = map[string]string{"pool": pool}, []fit.Toleration{{Key: "pool", Value: pool}}
		return r
	}
	s.addNodes(text)
	s.nodeSpec, s.requestSpec = nodeSpec, requestSpec
	return s
}

var poolGoalOptions = map[string]func(*repack.PlanOptions){
	"default":        func(*repack.PlanOptions) {},
	"SurviveFailure": func(o *repack.PlanOptions) { o.SurviveFailure = true },
	"EvictOnly": func(o *repack.PlanOptions) {
		o.EvictOnly, o.Scorer = true, score.LeastAllocated(score.Weights{"cpu": 1})
	},
}

func newPoolFixture(t *testing.T, configure func(*repack.PlanOptions)) *planFixture {
	s := newCPUFixture(t)
	s.opts.Objective, s.opts.Work = repack.FewestNodes, 1
	configure(&s.opts)
	return s
}

// generatePool returns the text of a pool with a random node size, item size and utilization.
func generatePool(rng *rand.Rand, prefix string, nodeCount, maxCapacity int) string {
	var text strings.Builder
	capacity, maxItem, maxPercent := min(10<<rng.IntN(3), maxCapacity), 2+rng.IntN(3), 30+rng.IntN(60)
	for k := range nodeCount {
		fmt.Fprintf(&text, "%s%dx=%d{", prefix, k, capacity)
		for used, limit := 0, capacity*(10+rng.IntN(maxPercent))/100; ; {
			size := 1 + rng.IntN(maxItem)
			if used += size; used > limit {
				break
			}
			fmt.Fprint(&text, size, ",")
		}
		text.WriteString("} ")
	}
	return text.String()
}

// Pools that share no items are independent problems, so one plan for all of them must free about
// as many nodes as one plan for each.
func TestUnlikePoolsMatchSeparatePlans(t *testing.T) {
	t.Parallel()
	for name, configure := range poolGoalOptions {
		rng := rand.New(rand.NewPCG(1, 2))
		together, separately := 0, 0
		for range 6 {
			all := newPoolFixture(t, configure)
			for _, pool := range []string{"a", "b", "c"} {
				text := generatePool(rng, pool, 15+rng.IntN(20), 40)
				all.addPool(pool, text)
				separately += len(newPoolFixture(t, configure).addPool(pool, text).consolidate().Freed)
			}
			together += len(all.consolidate().Freed)
		}
		assert.GreaterOrEqual(t, 100*together, 95*separately, name)
	}
}

func TestUnlikePoolsAreNeverWorseThanGreedy(t *testing.T) {
	t.Parallel()
	for name, configure := range poolGoalOptions {
		rng := rand.New(rand.NewPCG(3, 4))
		for round := range 3 {
			s := newPoolFixture(t, configure)
			for _, pool := range []string{"a", "b", "c"} {
				s.addPool(pool, generatePool(rng, pool, 3, 10))
			}
			greedy := s.newGreedyBaseline()
			assert.GreaterOrEqual(t, len(s.consolidate().Freed), len(greedy.Consolidate().Freed), "%s, round %d", name, round)

			const nodes = "a0x b0x c0x c1x"
			drained, _ := s.drainNodes(nodes)
			s.opts.SurviveFailure = false // the other goals ignore it
			greedy = s.newGreedyBaseline()
			assert.GreaterOrEqual(t, len(drained.Freed), len(greedy.Drain(s.nodeIDs(nodes)...).Freed), "%s, round %d", name, round)

			request := s.requestSpec(9)
			request.Tolerations = []fit.Toleration{{Key: "pool", AnyValue: true}}
			shape, mix := s.compileRequest(request), fragment.NewMix(s.cluster, fragment.MixOptions{})
			require.NoError(t, mix.Add(shape, 1))
			assert.GreaterOrEqual(t, s.defragment(mix).Holes, greedy.Defragment(shape).Holes, "%s, round %d", name, round)

			s.fillWithPinnedCopies(shape)
			if baseline := greedy.MakeRoom(shape); len(baseline.Moves) > 0 {
				plan, err := s.makeRoom(repack.Pending{Shape: shape})
				require.NoError(t, err)
				assert.LessOrEqual(t, len(plan.Moves), len(baseline.Moves), "%s, round %d", name, round)
			}
		}
	}
}

func TestTightPoolDoesNotLimitOtherPools(t *testing.T) {
	// The tight pool's nodes rank first, since each has only one item.
	for name, expected := range map[string]int{"default": 33, "SurviveFailure": 31, "EvictOnly": 33} {
		s := newPoolFixture(t, poolGoalOptions[name])
		s.addPool("tight", "T0{} "+repeatNodes("T", 20, 10, "6")).addPool("loose", repeatNodes("L", 40, 10, "1,1"))
		assert.Len(t, s.consolidate().Freed, expected, name)
	}
}

func TestCancelledSurviveFailureKeepsVerifiedPlan(t *testing.T) {
	s := newPoolFixture(t, poolGoalOptions["SurviveFailure"]).addNodes(repeatNodes("N", 128, 10, "1,1"))
	counter := &countdownContext{t.Context(), 1 << 30}
	require.NoError(t, s.newPlanner().Consolidate(counter, new(repack.Plan)))
	for _, percent := range []int{25, 50, 75} {
		ctx := &countdownContext{t.Context(), (1<<30 - counter.remainingPolls) * percent / 100}
		plan, err := s.runGoal(func(p *repack.Planner, dst *repack.Plan) error { return p.Consolidate(ctx, dst) })
		require.NoError(t, err)
		assert.NotEmpty(t, plan.Freed, "cancelled after %d%% of the polls", percent)
	}
}

func TestMinGainReplansOnceForIndependentPools(t *testing.T) {
	s := newPoolFixture(t, poolGoalOptions["default"]).addPool("large", repeatNodes("L", 5, 10, "1"))
	for k := range 10 {
		s.addPool(fmt.Sprint("small", k), repeatNodes(fmt.Sprint("S", k, "_"), 2, 10, "1"))
	}
	describe, calls := s.opts.Item, 0
	s.opts.Item = func(p fit.Placement) repack.Item { calls++; return describe(p) }
	tracker, err := repack.NewTracker(s.newPlanner(), repack.TrackerOptions{Default: repack.Hysteresis{MinGain: 2}})
	require.NoError(t, err)
	var plan repack.Plan
	require.NoError(t, tracker.Consolidate(t.Context(), &plan, time.Unix(0, 0)))
	assert.Len(t, plan.Freed, 4)
	assert.Equal(t, 2*s.cluster.NumPlacements(), calls, "each plan describes each item once")
}

func TestPoolReachesMinGainWithCapacityOfAnExcludedPool(t *testing.T) {
	// Two nodes can be freed, and the first plan takes the emptiest of each pool.
	w := newHysteresisFixture(t, "a1:40 b1:40 a2:45 b2:45", repack.Hysteresis{MinGain: 20})
	require.Equal(t, 2, w.planAtMinute(0))
	assert.Equal(t, w.plan.Freed[0][0], w.plan.Freed[1][0])
}

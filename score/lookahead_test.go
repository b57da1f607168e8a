package score_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/model"
	"github.com/snug/snug/score"
)

var lookaheads = map[string]func(*fragment.Mix) score.Scorer{"FGD": score.FGD, "LeastStranded": score.LeastStranded}

func randomMix(t *testing.T, g *gen.Gen, c *fit.Cluster, shapes []fit.Shape) *fragment.Mix {
	mix := fragment.NewMix(c, fragment.MixOptions{Window: 40, MaxShapes: 8})
	for _, s := range shapes {
		require.NoError(t, mix.Add(s, 1+30*g.Float64()*g.Float64()))
	}
	return mix
}

func newCachingPlacer(t *testing.T, c *fit.Cluster, s score.Scorer, cacheBytes int) *score.Placer {
	p, err := score.NewPlacer(c, s, score.Options{CacheBytes: cacheBytes})
	require.NoError(t, err)
	return p
}

// replacePlacements replaces random placements with others, and returns the turnover that results.
func replacePlacements(g *gen.Gen, c *fit.Cluster, shapes []fit.Shape, times int) model.Turnover {
	nodes := slices.Collect(c.Nodes())
	for range times {
		n := gen.One(g, nodes...)
		if on := slices.Collect(c.Placements(n)); len(on) > 1 {
			_ = c.Release(gen.One(g, on...))
		} else {
			_, _ = c.Place("", gen.One(g, shapes...), fit.Pick{Node: n}) // it may not fit
		}
	}
	st := (*state.Cluster)(c)
	t := st.Turnover()
	return model.Turnover{Rate: float64(t.Level) / state.FullTurnover, Age: func(p *model.Placement) float64 {
		return float64(st.Age(p.Handle.Index(), t.Now)) / state.TicksPerGeneration
	}}
}

func TestLookaheadsEqualTheModel(t *testing.T) {
	paces := map[float64]bool{}
	for seed := range uint64(60) {
		g := gen.New(seed, gen.Scalars|gen.Selectors|gen.Taints|gen.Limits|gen.GPUs*gen.Features(min(seed%5, 1))|gen.Cards*gen.Features(seed%2))
		c, shapes := g.Cluster(30, 25, 1+int(seed%4))
		shapes = slices.DeleteFunc(shapes, func(s fit.Shape) bool {
			r, _ := c.Request(s)
			return len(r.GPU.Profiles) > 0
		})
		turnover := replacePlacements(g, c, shapes, []int{0, 700, 3000}[seed%3])
		paces[turnover.Rate] = true
		mix, m := randomMix(t, g, c, shapes[5:]), model.FromCluster(c)
		var expected []model.WeightedRequest
		for s, p := range mix.All() {
			r, _ := c.Request(s)
			expected = append(expected, model.WeightedRequest{Request: &r, Weight: p})
		}
		// The points are within these bounds of the unrounded figure.
		for name, scorer := range map[string]struct {
			score.Scorer
			naive        model.Lookahead
			below, above float64
		}{"FGD": {score.FGD(mix), m.FGD(expected), 1, 0}, "LeastStranded": {score.LeastStranded(mix), m.LeastStranded(expected)(turnover), 0.5, 0.5}} {
			placer := newCachingPlacer(t, c, scorer.Scorer, 0)
			for _, s := range shapes[:10] {
				r, _ := c.Request(s)
				for _, got := range placer.AppendScores(nil, s) {
					n := m.Node(c.NodeName(got.Node))
					expectedScores := []float64{scorer.naive(&r, n, got.GPUs.Devices)}
					if r.GPU.Parts <= 1 { // several devices are chosen one by one, which may miss the best set
						expectedScores = append(expectedScores, math.Inf(-1))
						for _, way := range m.ListDeviceChoices(&r, n) {
							expectedScores[1] = max(expectedScores[1], scorer.naive(&r, n, way))
						}
					}
					for _, expected := range expectedScores {
						require.True(t, expected-scorer.below-1e-4 <= got.Points && got.Points <= expected+scorer.above+1e-4,
							"%s, seed %d: %v points for %v, of %+v on %+v", name, seed, got.Points, expectedScores, r.GPU, n.GPUs)
					}
				}
			}
		}
	}
	assert.Greater(t, len(paces), 2, "no turnover, some, and the full")
}

// A long-lived placer gives the same results as a new one without a cache, after any change to the
// cluster or the mix, and fails only for requests that fit no node.
func TestLookaheadsFollowEveryChange(t *testing.T) {
	for seed := range uint64(16) {
		for name, scorer := range lookaheads {
			g := gen.New(seed, gen.Ordinary|gen.Cards*gen.Features(seed/2%2)|gen.Extremes*gen.Features(seed%2)|gen.NUMA*gen.Features(1-min(seed%4, 1)))
			c, shapes := g.Cluster(20+int(seed%3)*25, 14, 1)
			mix := randomMix(t, g, c, shapes[:6])
			kept := newCachingPlacer(t, c, scorer(mix), 0)
			var feasible fit.NodeSet
			for step := range 60 {
				s := gen.One(g, shapes...)
				switch g.IntN(25) {
				case 0, 1:
					require.NoError(t, mix.Observe(s))
				case 2:
					require.NoError(t, mix.Add(s, 20))
				case 3, 4:
					replacePlacements(g, c, shapes, 200)
				default:
					mutateCluster(g, c, shapes)
				}
				where := fmt.Sprint(name, ", seed ", seed, ", step ", step)
				expected := newCachingPlacer(t, c, scorer(mix), -1).AppendScores(nil, s)
				slices.SortStableFunc(expected, func(a, b score.Ranked) int { return cmp.Compare(b.Points, a.Points) })
				require.Equal(t, expected, kept.AppendTop(nil, s, 100), where)
				if best, ok := kept.Best(s); ok {
					require.Equal(t, expected[0].Pick, best, where)
				}
				c.Feasible(&feasible, s)
				require.Len(t, expected, feasible.Len(), where)
				for _, r := range expected {
					percent, _ := kept.Score(s, r.Node)
					require.True(t, 0 <= percent && percent <= 100, where)
					before := c.Checkpoint()
					_, err := c.Place("", s, r.Pick)
					require.NotErrorIs(t, err, fit.ErrNoFit, where)
					require.NoError(t, c.Rollback(before))
				}
				if len(expected) > 0 {
					_, _ = c.Place("", s, expected[0].Pick)
				}
			}
		}
	}
}

func TestLookaheadsFollowACopyThatGainsShapes(t *testing.T) {
	g := gen.New(3, gen.GPUs)
	c, shapes := g.Cluster(40, 10, 1)
	var snapshot fit.Cluster
	c.CopyTo(&snapshot)
	large, err := c.Compile(fit.Request{GPU: gpu.Request{Count: 4}, Labels: map[string]string{"new": "yes"}})
	require.NoError(t, err)
	mix := randomMix(t, g, c, shapes)
	require.NoError(t, mix.Add(large, 1000))
	scores := func(p *score.Placer) (all []score.Ranked) {
		for _, s := range shapes {
			all = p.AppendScores(all, s)
		}
		return all
	}
	placer := newCachingPlacer(t, &snapshot, score.LeastStranded(mix), 0)
	without := scores(placer)
	c.CopyTo(&snapshot)
	assert.Equal(t, scores(newCachingPlacer(t, c, score.LeastStranded(mix), 0)), scores(placer))
	assert.NotEqual(t, without, scores(placer))
}

func TestLookaheadsAllocateNothing(t *testing.T) {
	for name, scorer := range lookaheads {
		g := gen.New(1, gen.GPUs|gen.OddGPUs|gen.Cards|gen.Selectors)
		c, shapes := g.Cluster(70, 12, 1)
		mix := fragment.NewMix(c, fragment.MixOptions{Window: 480})
		placer, step := newCachingPlacer(t, c, scorer(mix), 0), 0
		assert.Zero(t, alloctest.Mallocs(2400, func() {
			s := shapes[step%len(shapes)]
			if pick, ok := placer.Best(s); ok {
				p, _ := c.Place("", s, pick)
				_ = c.Release(p)
			}
			_ = mix.Observe(s)
			step++
		}), name)
	}
}

// A mixFixture is a cluster and a mix, for cases that say where one request should go.
type mixFixture struct {
	*fit.Cluster
	t   *testing.T
	mix *fragment.Mix
}

func newMixFixture(t *testing.T, nodes []fit.Node, expected ...fit.Request) mixFixture {
	c := fit.NewCluster()
	_, err := c.AddNodes(nodes)
	require.NoError(t, err)
	mix, err := fragment.MixOf(c, expected)
	require.NoError(t, err)
	return mixFixture{c, t, mix}
}

func (y mixFixture) recordPlacement(node string, r fit.Request, devices ...int) {
	s, err := y.Compile(r)
	require.NoError(y.t, err)
	n, _ := y.LookupNode(node)
	_, err = y.Place("", s, fit.Pick{Node: n, GPUs: gpu.Grant{Devices: gpu.SetOf(devices...)}})
	require.NoError(y.t, err)
}

func (y mixFixture) describePick(scorer func(*fragment.Mix) score.Scorer, r fit.Request) string {
	s, err := y.Compile(r)
	require.NoError(y.t, err)
	pick, ok := newCachingPlacer(y.t, y.Cluster, scorer(y.mix), 0).Best(s)
	require.True(y.t, ok)
	return fmt.Sprint(y.NodeName(pick.Node), slices.Collect(pick.GPUs.Devices.All()))
}

func gpuJob(cpu int64, thousandths int) fit.Request {
	return fit.Request{Resources: fit.Resources{"cpu": cpu}, GPU: gpu.Request{Count: thousandths / gpu.Whole, Share: thousandths % gpu.Whole}}
}

func gpuNode(name string, cpu int64, count int) fit.Node {
	return fit.Node{Name: name, Capacity: fit.Resources{"cpu": cpu}, Labels: map[string]string{"name": name}, GPUs: gpu.Devices{Count: count}}
}

func TestLookaheadsChooseTheDevice(t *testing.T) {
	// The tightest device would keep 200, which nothing can use. The other keeps 400.
	y := newMixFixture(t, []fit.Node{gpuNode("a", 8, 2)}, gpuJob(0, 400), gpuJob(0, 300))
	y.recordPlacement("a", gpuJob(0, 500), 0)
	y.recordPlacement("a", gpuJob(0, 300), 1)
	for name, scorer := range lookaheads {
		assert.Equal(t, "a[1]", y.describePick(scorer, gpuJob(0, 300)), name)
	}
}

func TestLookaheadsKeepCPUForTheGPUs(t *testing.T) {
	y := newMixFixture(t, []fit.Node{gpuNode("lean", 8, 2), gpuNode("rich", 64, 2)}, gpuJob(4, 1000))
	for name, scorer := range lookaheads {
		assert.Equal(t, "rich[]", y.describePick(scorer, gpuJob(7, 0)), name)
	}
}

func TestLeastStrandedAvoidsRareNodes(t *testing.T) {
	for _, thousandths := range []int{0, 1000} {
		count := thousandths / 500
		free, confined := gpuJob(2, thousandths), gpuJob(2, thousandths)
		confined.NodeSelector = map[string]string{"name": "rare"}
		nodes := []fit.Node{gpuNode("rare", 8, count), gpuNode("b", 8, count), gpuNode("c", 8, count)}
		assert.Contains(t, newMixFixture(t, nodes, free).describePick(score.LeastStranded, free), "rare[")
		assert.Contains(t, newMixFixture(t, nodes, free, confined).describePick(score.LeastStranded, free), "b[")
	}
}

func TestLeastStrandedKeepsHolesForLargeRequests(t *testing.T) {
	y := newMixFixture(t, []fit.Node{gpuNode("whole", 64, 8), gpuNode("broken", 64, 8)}, gpuJob(1, 1000), gpuJob(1, 8000))
	y.recordPlacement("broken", gpuJob(1, 1000))
	assert.Equal(t, "broken[1]", y.describePick(score.LeastStranded, gpuJob(1, 1000)))
}

func TestLeastStrandedLeavesRemaindersThatCanBeFilled(t *testing.T) {
	// The tighter node would keep 2, which nothing can use. The other keeps 4.
	y := newMixFixture(t, []fit.Node{gpuNode("tight", 5, 0), gpuNode("loose", 7, 0)}, gpuJob(3, 0), gpuJob(4, 0))
	assert.Equal(t, "loose[]", y.describePick(score.LeastStranded, gpuJob(3, 0)))
}

func TestLeastStrandedBalancesAnyResources(t *testing.T) {
	disk, net := fit.Request{Resources: fit.Resources{"disk": 4, "net": 1}}, fit.Request{Resources: fit.Resources{"disk": 1, "net": 4}}
	capacity := fit.Resources{"disk": 10, "net": 10}
	y := newMixFixture(t, []fit.Node{{Name: "a", Capacity: capacity}, {Name: "b", Capacity: capacity}}, disk, net)
	y.recordPlacement("a", disk)
	y.recordPlacement("b", net)
	assert.Equal(t, "b[]", y.describePick(score.LeastStranded, disk))
	assert.Equal(t, "a[]", y.describePick(score.LeastStranded, net))
}

func TestShareOnIdleDevicePreservesLinkedPair(t *testing.T) {
	node := gpuNode("a", 8, 4)
	var err error
	node.GPUs.Allowed, err = gpu.Runs(4, gpu.RunOptions{Aligned: true})
	require.NoError(t, err)
	y := newMixFixture(t, []fit.Node{node}, gpuJob(0, 500))
	y.recordPlacement("a", gpuJob(0, 1000), 2)
	for name, scorer := range lookaheads {
		assert.Equal(t, "a[3]", y.describePick(scorer, gpuJob(0, 500)), name)
	}
}

func TestLookaheadsWithoutAMix(t *testing.T) {
	y := newMixFixture(t, []fit.Node{gpuNode("a", 8, 2), gpuNode("b", 8, 2)})
	y.recordPlacement("b", gpuJob(0, 500), 1)
	assert.Equal(t, "a[0]", y.describePick(score.FGD, gpuJob(1, 300)))
	assert.Equal(t, "b[1]", y.describePick(score.LeastStranded, gpuJob(1, 300)))
	for _, scorer := range lookaheads {
		_, err := score.NewPlacer(y.Cluster, scorer(nil), score.Options{})
		assert.ErrorIs(t, err, fit.ErrInvalid)
		assert.Equal(t, "a[0]", y.describePick(func(*fragment.Mix) score.Scorer { return scorer(new(fragment.Mix)) }, gpuJob(1, 1000)))
	}
}

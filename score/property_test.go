package score_test

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/model"
	"github.com/snug/snug/score"
)

var featureSets = []gen.Features{
	gen.Scalars | gen.GPUs,
	gen.Scalars | gen.Limits | gen.Waivers | gen.Extremes,
	gen.GPUs | gen.OddGPUs | gen.Cards | gen.Limits | gen.Waivers,
	gen.Preferences | gen.Taints | gen.Relations,
	gen.Ordinary | gen.Cards,
	gen.NUMA | gen.Scalars | gen.GPUs | gen.Limits | gen.PlacementUsage,
}

func TestScoresEqualModel(t *testing.T) {
	varied := make([]int, 10) // by scorer: the number of tables in which scores differed between nodes
	sets := slices.Concat(featureSets, slices.Repeat([]gen.Features{gen.Preferences | gen.Taints}, 2))
	for seed := range uint64(140) {
		g := gen.New(seed, sets[int(seed)%len(sets)])
		c, shapes := g.Cluster(1+g.IntN(14), 8, 4)
		m, oracles := model.FromCluster(c), randomOracles(g)
		all := slices.Concat(oracles, profileOracles(), []oracle{oracleSum(gen.One(g, oracles...).withWeight(3), gen.One(g, oracles...), gen.One(g, oracles...).withWeight(0))})
		for _, s := range shapes {
			r, _ := c.Request(s)
			feasible := m.Feasible(&r)
			for i, o := range all {
				p := mustPlacer(t, c, o.scorer, score.Options{CacheBytes: gen.One(g, 0, -1)})
				table := p.AppendScores(nil, s)
				requireModelScores(t, table, o, m, &r, feasible)
				require.Equal(t, sortByRank(table), p.AppendTop(nil, s, len(table)+1), "seed %d, %s", seed, o.name)
				if i >= len(oracles) {
					continue
				}
				for _, expected := range table {
					points, ok := p.Score(s, expected.Node)
					require.True(t, ok && points == int64(expected.Points), "seed %d, %s: Score gives %d, expected %v", seed, o.name, points, expected.Points)
				}
				if slices.ContainsFunc(table, func(e score.Ranked) bool { return e.Points != table[0].Points }) {
					varied[i]++
				}
			}
		}
	}
	assert.Greater(t, slices.Min(varied), 20, varied)
}

// sortByRank sorts a table as a placer does without random ties.
func sortByRank(table []score.Ranked) []score.Ranked {
	return slices.SortedStableFunc(slices.Values(table), func(a, b score.Ranked) int { return cmp.Compare(b.Points, a.Points) })
}

// A placerComparison runs placers with different cache sizes over one changing cluster. They must
// agree with each other, including ties, and with an uncached table.
type placerComparison struct {
	t       *testing.T
	g       *gen.Gen
	cluster *fit.Cluster // what changes
	view    *fit.Cluster // what the placers read: c, or a snapshot of it
	shapes  []fit.Shape
	oracle  oracle
	column  []int64
	random  bool

	placers []*score.Placer
	fresh   *score.Placer // only ever asked for whole tables, and has no cache
	filter  fit.Filter
	marks   []fit.Checkpoint
}

func (r *placerComparison) createPlacers(o oracle) {
	r.oracle, r.random, r.view = o, r.g.OneIn(3), r.cluster
	if r.g.OneIn(3) {
		r.view = fit.NewCluster()
	}
	oneTree := 10*(r.cluster.NumNodes()+64) + 500
	for _, limit := range []int{-1, 0, oneTree, 3 * oneTree} {
		r.placers = append(r.placers, mustPlacer(r.t, r.view, o.scorer, score.Options{CacheBytes: limit, RandomTies: r.random, Seed: 7}))
	}
	r.fresh = mustPlacer(r.t, r.view, o.scorer, score.Options{CacheBytes: -1})
}

func (r *placerComparison) columnOracle() oracle {
	return nodeOracle("column", score.Column(&r.column), func(_ *model.Cluster, _ *fit.Request, n *model.Node) int64 {
		if i := n.Handle.Index(); i < len(r.column) {
			return r.column[i]
		}
		return 0
	})
}

// checkDecision checks one decision, and returns the best pick.
func (r *placerComparison) checkDecision(s fit.Shape, againstModel bool) (fit.Pick, bool) {
	r.cluster.CopyTo(r.view)
	table := r.fresh.AppendScores(nil, s)
	if request, ok := r.view.Request(s); ok && againstModel && r.filter.Allow == nil {
		m := model.FromCluster(r.view)
		feasible := slices.DeleteFunc(m.Feasible(&request), func(n *model.Node) bool { return r.filter.Nodes != nil && !r.filter.Nodes.Has(n.Handle) })
		requireModelScores(r.t, table, r.oracle, m, &request, feasible)
		require.NoError(r.t, (*state.Cluster)(r.view).Verify())
	}
	k := gen.One(r.g, 0, 0, 0, 0, 1, 3, 40)
	expected := sortByRank(table)[:min(max(k, 1), len(table))]
	var first []score.Ranked
	for i, p := range r.placers {
		got := queryPlacer(p, s, k, table)
		if i == 0 {
			first = got
		}
		same := slices.EqualFunc(got, expected, func(a, b score.Ranked) bool {
			return a == b || r.random && a.Points == b.Points && slices.Contains(table, a)
		})
		if !same || !slices.Equal(got, first) {
			request, _ := r.view.Request(s)
			require.Failf(r.t, "placers differ", "placer %d, %s, k=%d:\ngot  %v\nwant %v\nscan %v\nfor %+v", i, r.oracle.name, k, got, expected, first, request)
		}
	}
	if r.g.OneIn(40) {
		require.Equal(r.t, table, r.placers[1].AppendScores(nil, s))
	}
	if len(first) == 0 {
		return fit.Pick{}, false
	}
	return first[0].Pick, true
}

// queryPlacer returns the top k; or for 0, the best pick with its score from the table.
func queryPlacer(p *score.Placer, s fit.Shape, k int, table []score.Ranked) []score.Ranked {
	if k > 0 {
		return p.AppendTop(nil, s, k)
	}
	pick, ok := p.Best(s)
	if i := slices.IndexFunc(table, func(e score.Ranked) bool { return e.Pick == pick }); i >= 0 {
		return table[i : i+1]
	} else if ok {
		return []score.Ranked{{Pick: pick}}
	}
	return nil
}

func (r *placerComparison) randomNode() fit.NodeID {
	return gen.One(r.g, slices.Collect(r.cluster.Nodes())...)
}

func (r *placerComparison) invalidateNode(n fit.NodeID) {
	for _, p := range r.placers {
		p.Invalidate(n)
	}
}

// mutateOneNode makes a change to one node, which a cache can apply incrementally. Errors are
// ignored.
func (r *placerComparison) mutateOneNode() {
	n := r.randomNode()
	spec, _ := r.cluster.Node(n)
	switch r.g.IntN(10) {
	case 0:
		_ = r.cluster.UpdateNode(n, r.g.NodeNamed(spec.Name))
	case 1:
		_ = r.cluster.SetCordoned(n, !spec.Cordoned)
	case 2:
		_ = r.cluster.SetUsage(n, r.g.Usage(spec))
	case 3:
		_ = r.cluster.RemoveNode(n)
	case 4:
		_, _ = r.cluster.AddNode(r.g.Node())
	case 5:
		_, _ = r.cluster.Record(fmt.Sprint("p", r.g.IntN(50)), gen.One(r.g, r.shapes...), fit.Pick{Node: n})
	case 6, 7:
		r.column = append(r.column, make([]int64, max(n.Index()+1-len(r.column), 0))...)
		r.column[n.Index()] = r.g.Int64N(160) - 30
		r.invalidateNode(n)
	default:
		for p := range r.cluster.Placements(n) {
			_ = r.cluster.Release(p)
		}
	}
}

// invalidateState makes a change that a cache must detect, and that may force a rebuild.
func (r *placerComparison) invalidateState() {
	switch r.g.IntN(10) {
	case 0:
		resource := gen.One(r.g, "cpu", "memory", fit.Pods, fit.GPU)
		_ = r.cluster.SetLimit(resource, r.g.Limit(resource))
	case 1: // the change to one node drops out of the log
		busy, quiet := r.randomNode(), r.randomNode()
		if best, ok := r.checkDecision(r.shapes[0], false); ok {
			quiet = best.Node
		}
		_ = r.cluster.UpdateNode(quiet, r.g.NodeNamed(r.cluster.NodeName(quiet)))
		for i := range gen.One(r.g, 4094, 4096, 4098) {
			_ = r.cluster.SetCordoned(busy, i%2 == 0)
		}
	case 2: // a new shape reuses an old shape's ID
		i := r.g.IntN(len(r.shapes))
		for n := range r.cluster.Nodes() {
			for p := range r.cluster.Placements(n) {
				if info, _ := r.cluster.Placement(p); info.Shape == r.shapes[i] {
					_ = r.cluster.Release(p)
				}
			}
		}
		_ = r.cluster.Forget(r.shapes[i])
		r.shapes[i], _ = r.cluster.Compile(r.g.Request())
	case 3:
		for range 40 {
			_, _ = r.cluster.AddNode(r.g.Node())
		}
	case 4:
		r.g.Shuffle(len(r.column), func(i, j int) { r.column[i], r.column[j] = r.column[j], r.column[i] })
		r.invalidateNode(fit.NodeID{})
	case 5, 6:
		r.setFilter()
	case 7: // the snapshot is written to, and then copied over
		if best, ok := r.checkDecision(r.shapes[0], false); ok && r.view != r.cluster {
			_ = r.view.RemoveNode(best.Node)
			for _, p := range r.placers {
				p.Best(r.shapes[0])
			}
		}
	default:
		if len(r.marks) == 0 {
			r.marks = append(r.marks, r.cluster.Checkpoint())
		} else {
			require.NoError(r.t, r.cluster.Rollback(r.marks[0]))
			r.marks = nil
		}
	}
}

func (r *placerComparison) setFilter() {
	r.filter = fit.Filter{}
	if r.g.OneIn(3) {
		r.filter.Nodes = new(fit.NodeSet)
		for n := range r.cluster.Nodes() {
			if r.g.OneIn(2) {
				r.filter.Nodes.Add(n)
			}
		}
	}
	if every := gen.One(r.g, 2, 30); r.g.OneIn(3) {
		r.filter.Allow = func(s fit.Shape, n fit.NodeID) bool { return (s.Index()+n.Index())%every == 0 }
	}
	for _, p := range append([]*score.Placer{r.fresh}, r.placers...) {
		p.SetFilter(r.filter)
	}
}

// Where the vector scan applies, a shape is cached only once it has come many times
// with few changes between, relative to the number of nodes. Hence the runs of one
// shape, on hundreds of nodes.
func TestCachedEqualsScanEqualsModel(t *testing.T) {
	for seed := range uint64(35) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			r := &placerComparison{t: t, g: gen.New(seed, featureSets[int(seed)%len(featureSets)])}
			r.cluster, r.shapes = r.g.Cluster(gen.One(r.g, 100, 190, 250, 500), 6, 3)
			oracles, local := randomOracles(r.g), r.columnOracle()
			local.scorer = local.scorer.NodeLocal()
			r.createPlacers([]oracle{oracles[0], oracles[1].withWeight(3), oracles[2], oracleSum(oracles[3], oracles[4]), oracleSum(oracles[1], r.columnOracle()),
				oracleSum(oracles[0], local.withWeight(2)), gen.One(r.g, profileOracles()...)}[seed%7])
			const steps = 200
			for step, shape := 1, 0; step <= steps; step++ {
				if r.g.OneIn(6) {
					shape = gen.One(r.g, 0, r.g.IntN(len(r.shapes)))
				}
				if pick, ok := r.checkDecision(r.shapes[shape], step == steps); ok && r.g.OneIn(2) {
					if _, err := r.cluster.Place("", r.shapes[shape], pick); r.g.Features&gen.Extremes == 0 && r.g.Features&gen.Waivers == 0 {
						require.NoError(t, err)
					}
				} else if r.g.OneIn(6) {
					r.invalidateState()
				} else {
					r.mutateOneNode()
				}
			}
		})
	}
}

// One app fills a cluster host by host, so that its anti-affinity goes from excluding no node to
// excluding all, and is checked lazily in between.
func TestPlacersAgreeAsAntiAffinityExcludesMoreNodes(t *testing.T) {
	app, labels := []fit.Requirement{{Key: "app", Operator: fit.Exists}}, map[string]string{"app": "web"}
	apart := []fit.Term{{Selector: app, TopologyKey: gen.Host}}
	for seed, request := range []fit.Request{
		{AntiAffinity: apart},
		{Ports: []fit.Port{{Number: 80}}},
		{Spread: []fit.Spread{{Selector: app, TopologyKey: gen.Host, MaxSkew: 1}}},
		{Spread: []fit.Spread{{Selector: app, TopologyKey: gen.Zone, MaxSkew: 2}}, AntiAffinity: apart},
		{AntiAffinity: apart, Waive: fit.RuleAntiAffinity},
		{AntiAffinity: apart, Affinity: []fit.Term{{TopologyKey: "absent"}}, Waive: fit.RuleAffinity | fit.RuleExistingAntiAffinity},
	} {
		for variant := range 2 {
			t.Run(fmt.Sprintf("rules=%d/variant=%d", seed, variant), func(t *testing.T) {
				r := &placerComparison{t: t, g: gen.New(uint64(2*seed+variant), 0)}
				r.cluster, _ = r.g.Cluster(200, 4, 2)
				request.Labels, request.Resources = labels, fit.Resources{"cpu": 500}
				member, err := r.cluster.Compile(request)
				require.NoError(t, err)
				guest, err := r.cluster.Compile(fit.Request{Labels: labels, Resources: fit.Resources{"cpu": 100}})
				require.NoError(t, err)
				r.createPlacers([]oracle{mostOracle(nil), leastOracle(nil), oracleSum(), randomRatio(r.g)}[(seed+variant)%4])
				for step := range 210 {
					if variant == 1 && step%10 == 0 {
						r.setFilter()
					}
					r.checkDecision(guest, false)
					if pick, ok := r.checkDecision(member, step == 150); ok {
						_, err := r.cluster.Place("", member, pick)
						require.NoError(t, err)
					}
				}
				assert.Greater(t, (*state.Cluster)(r.cluster).InterPodIndex().PlacementCount(member.Index()), 100)
			})
		}
	}
}

func TestPlacersShareAClusterAndAScorer(t *testing.T) {
	c, shapes := gen.New(1, gen.Ordinary).Cluster(130, 12, 3)
	for _, scorer := range []score.Scorer{score.DefaultProfile(), score.MostAllocated(nil), score.LeastWaste()} {
		rank := func(p *score.Placer) (top []score.Ranked) {
			for i := range 10 * len(shapes) {
				top = p.AppendTop(top, shapes[i%len(shapes)], 2)
			}
			return top
		}
		expected := rank(mustPlacer(t, c, scorer, score.Options{}))
		require.NotEmpty(t, expected)
		var readers sync.WaitGroup
		for range 4 {
			p := mustPlacer(t, c, scorer, score.Options{})
			readers.Go(func() {
				assert.Equal(t, expected, rank(p))
			})
		}
		readers.Wait()
	}
}

func TestWarmPlacersDoNotAllocate(t *testing.T) {
	g := gen.New(4, gen.Ordinary)
	c, shapes := g.Cluster(200, 13, 3)
	column := make([]int64, 200)
	var some fit.NodeSet
	c.Feasible(&some, shapes[0])
	filters := []fit.Filter{{}, {Nodes: &some}, {Allow: func(_ fit.Shape, n fit.NodeID) bool { return n.Index()%9 == 0 }}}
	for _, o := range slices.Concat(randomOracles(g)[:5], profileOracles(), []oracle{{name: "column", scorer: score.Column(&column).NodeLocal()}}) {
		for _, options := range []score.Options{{}, {CacheBytes: -1}, {CacheBytes: 8000, RandomTies: true}} {
			p, i, placed := mustPlacer(t, c, o.scorer, options), 0, 0
			ranked := make([]score.Ranked, 0, 400)
			mallocs := alloctest.Mallocs(12*len(shapes), func() {
				s := shapes[i/12%len(shapes)]
				i++
				p.SetFilter(filters[i%len(filters)])
				ranked = p.AppendTop(ranked[:0], s, 5)
				if i%12 == 0 {
					ranked = p.AppendScores(ranked, s)
				}
				if pick, ok := p.Best(s); ok {
					p.Score(s, pick.Node)
					p.Invalidate(pick.Node)
					if placement, err := c.Place("", s, pick); err == nil && c.Release(placement) == nil {
						placed++
					}
				}
			})
			assert.Zero(t, mallocs, "%s, %+v", o.name, options)
			assert.Positive(t, placed)
		}
	}
}

package selection

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/score/internal/framework"
	"github.com/snug/snug/score/internal/plugins"
)

// A countingScorer is a bounder that counts how many nodes it is asked to score.
type countingScorer struct {
	framework.NodeScorer
	framework.UpperBounder
	scored *int
}

func (c countingScorer) Score(node int) int64 {
	*c.scored++
	return c.NodeScorer.Score(node)
}

var cpuAndMemory = []plugins.ResourceWeight{{Name: "cpu", Weight: 1}, {Name: "memory", Weight: 1}}

// scaleWeights returns a copy of terms with each weight multiplied by factor.
func scaleWeights(factor int64, terms ...framework.Term) []framework.Term {
	terms = slices.Clone(terms)
	for i := range terms {
		terms[i].Weight *= factor
	}
	return terms
}

// defaultProfile returns the terms of score.DefaultProfile.
func defaultProfile() []framework.Term {
	return slices.Concat(scaleWeights(3, plugins.TaintToleration()),
		scaleWeights(2, plugins.NodeAffinity(), plugins.InterPodAffinity(1, false), plugins.TopologySpread()),
		scaleWeights(1, plugins.LeastAllocated(cpuAndMemory), plugins.BalancedAllocation(36, []string{"cpu", "memory"})))
}

func newSelector(t *testing.T, c *fit.Cluster, terms []framework.Term, o Options) *Selector {
	s := new(Selector)
	require.NoError(t, s.Init((*state.Cluster)(c), terms, o))
	return s
}

func (s *Selector) resolveShape(shape fit.Shape) *state.Shape {
	return s.cluster.Shape(state.Handle(shape))
}

// Incorrect bounds fail other tests. Loose bounds would only be slow, so this test counts exact scores.
func TestBestFirstScoresFewNodes(t *testing.T) {
	var curve [101]int64
	for u := range curve {
		curve[u] = int64(min(u*100/60, 220-2*u))
	}
	for name, terms := range map[string][]framework.Term{
		"default": defaultProfile(),
		"packing": append(scaleWeights(202, plugins.NodeAffinity(), plugins.InterPodAffinity(1, false), plugins.TaintToleration(), plugins.MostAllocated(cpuAndMemory)), plugins.TopologySpread()),
		"waste":   {plugins.LeastWaste()},
		"ratio":   {plugins.RequestedToCapacityRatio(cpuAndMemory, &curve, false), plugins.BalancedAllocation(34, []string{"cpu", "memory"}), plugins.TopologySpread()},
	} {
		for _, perNode := range []int{0, 6} {
			if perNode == 0 && name == "waste" { // its bounds cannot tell a tie from a narrow win
				continue
			}
			c, shapes := gen.New(3, gen.Preferences|gen.Taints).Cluster(1000, 40, perNode)
			p := newSelector(t, c, terms, Options{CacheBytes: -1, RandomTies: perNode == 0})
			scored, first := 0, &p.sum.cacheable[0]
			first.NodeScorer = countingScorer{first.NodeScorer, first.bounder, &scored}
			for _, s := range shapes {
				p.Rank(p.resolveShape(s), 1)
				require.Equal(t, methodBestFirst, p.method)
			}
			assert.Positive(t, scored)
			assert.Less(t, scored, 10*len(shapes), "%s, %d placements a node", name, perNode)
		}
	}
}

// A hashScorer gives arbitrary points, of either sign.
type hashScorer struct {
	cluster *state.Cluster
	shape   int
}

func (s *hashScorer) Prepare(c *state.Cluster, shape *state.Shape) uint64 {
	s.cluster, s.shape = c, shape.ID
	return 0
}

func (s *hashScorer) Score(node int) int64 {
	return int64(containers.MixHash(uint64(s.shape+s.cluster.PlacementCountOn(node)), uint64(node))%23) - 15
}

// A pruningScorer returns the most misleading value that the contract allows.
type pruningScorer struct{ hashScorer }

func (s *pruningScorer) ScoreAtLeast(node int, minScore int64) int64 {
	if points := s.Score(node); points >= minScore {
		return points
	}
	return []int64{minScore - 1, math.MinInt64}[node%2]
}

// A looseBoundScorer prunes, and has bounds that are exact for some nodes and fractional for
// others.
type looseBoundScorer struct{ pruningScorer }

func (*looseBoundScorer) CanBound() bool { return true }

func (s *looseBoundScorer) AddUpperBounds(bounds []float32, nodes bitset.Set, multiplier float32) float32 {
	for node := range nodes.All() {
		bounds[node] += multiplier * (float32(s.Score(node)) + []float32{0, 0, 0.25, 0.5, 3}[node%5])
	}
	return 20
}

// An externalScorer has points that change without a change to the cluster.
type externalScorer struct {
	points []float32
	log    state.ChangeLog
}

func (d *externalScorer) Prepare(*state.Cluster, *state.Shape) uint64 { return 0 }
func (d *externalScorer) Score(node int) int64                        { return int64(d.points[node]) }
func (d *externalScorer) ChangeLog() *state.ChangeLog                 { return &d.log }
func (d *externalScorer) CanBound() bool                              { return true }

func (d *externalScorer) AddUpperBounds(bounds []float32, nodes bitset.Set, multiplier float32) float32 {
	framework.AddColumnBounds(bounds, nodes, d.points, multiplier)
	return 100
}

// Every method must give the order of a full scan, with each tie as tieBreaker has it.
func TestEveryMethodEqualsFullScan(t *testing.T) {
	used := map[searchMethod]int{}
	for seed := range uint64(90) {
		g := gen.New(seed, gen.One(gen.New(seed, 0), 0, gen.Preferences|gen.Taints|gen.Relations, gen.Ordinary, gen.Scalars|gen.Extremes))
		c, shapes := g.Cluster(gen.One(g, 5, 130, 300), 3, gen.One(g, 0, 3))
		external := &externalScorer{points: make([]float32, (*state.Cluster)(c).NodeSpan())}
		column := make([]int64, len(external.points))
		choices := [][]framework.Term{
			{plugins.MostAllocated(cpuAndMemory)}, defaultProfile(), {plugins.LeastWaste()},
			{plugins.Func(func(_ fit.Shape, n fit.NodeID) int64 { return column[n.Index()] })},
			{plugins.BalancedAllocation(gen.One(g, 30, 34), []string{"cpu", "memory", "ephemeral-storage"})},
			{framework.NodeTerm(func() framework.NodeScorer { return new(pruningScorer) })},
			{{NewNodeScorer: func() framework.NodeScorer { return new(looseBoundScorer) }, Weight: 1, MaxAbsScore: 20, SlowBounds: true}},
			{framework.NodeTerm(func() framework.NodeScorer { return external })},
		}
		terms := choices[seed%uint64(len(choices))]
		for range g.IntN(3) {
			added := gen.One(g, choices...)
			terms = slices.Concat(terms, scaleWeights(gen.One[int64](g, 1, 3, 101, 999_983), added...))
		}
		p := new(Selector)
		if p.Init((*state.Cluster)(c), terms, Options{RandomTies: g.OneIn(2), Seed: seed}) != nil {
			continue // the weights are too large
		}
		uncached := newSelector(t, c, terms, Options{CacheBytes: -1})
		for step := range 30 {
			node := g.IntN(len(column))
			column[node], external.points[node] = gen.One[int64](g, -7, 40, math.MaxInt32), float32(g.IntN(101))
			external.log.Add(node)
			shape := shapes[step/12]
			expected := rankByFullScan(uncached, shape, tieBreaker{p.top.random, containers.MixHash(seed, p.decisionCount+1)})
			var asked []int
			var filter fit.Filter
			if g.OneIn(4) {
				filter.Allow = func(_ fit.Shape, n fit.NodeID) bool {
					asked = append(asked, n.Index())
					return n.Index()%4 == 0
				}
			}
			p.Filter = filter
			k := gen.One(g, 1, 1, 2, 7, 1000)
			got := p.Rank(p.resolveShape(shape), k)
			used[p.method]++
			where := fmt.Sprintf("seed %d, step %d, method %d", seed, step, p.method)
			for i, node := range asked {
				require.Equal(t, expected[i].Node, node, "%s: Allow is asked in order of rank", where)
			}
			expected = slices.DeleteFunc(expected, func(e ScoredNode) bool { return filter.Allow != nil && e.Node%4 != 0 })
			require.True(t, slices.Equal(expected[:min(k, len(expected))], got), "%s:\n%v\n%v", where, expected, got)
			if len(got) > 0 && g.OneIn(2) {
				_, _ = c.Place("", shape, p.Pick(p.resolveShape(shape), got[0].Node))
			}
		}
	}
	for m := methodPrefilter; m <= methodFullScan; m++ {
		assert.Greater(t, used[m], 5, "method %d", m)
	}
}

func rankByFullScan(p *Selector, s fit.Shape, order tieBreaker) (entries []ScoredNode) {
	for _, r := range p.ScoreAll(p.resolveShape(s)) {
		entries = append(entries, order.newScoredNode(r.Node, r.Total))
	}
	slices.SortFunc(entries, func(a, b ScoredNode) int {
		return cmp.Or(cmp.Compare(b.Total, a.Total), cmp.Compare(a.tieKey, b.tieKey))
	})
	return entries
}

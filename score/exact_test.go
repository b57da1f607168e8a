package score_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/leanovate/gopter"
	seeds "github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/model"
	"github.com/snug/snug/internal/testkit/proptest"
	"github.com/snug/snug/score"
)

// The kernels round to float32. These nodes are within a unit of a whole
// percentage, where rounding the wrong way would lose the best of them.
func TestScanIsExactAtTheEdgesOfPercentages(t *testing.T) {
	for seed := range uint64(150) {
		g, c := gen.New(seed, 0), fit.NewCluster()
		ask := gen.One[int64](g, 1, 1000, 1<<24+1)
		level := 1 + g.Int64N(99)
		for i := range 80 {
			capacity, held := fit.Resources{}, fit.Resources{}
			for _, resource := range []string{"cpu", "memory", "ephemeral-storage"} {
				hundredth := ask + g.Int64N(1<<(1+g.IntN(55)))
				capacity[resource], held[resource] = 100*hundredth, max((level+g.Int64N(3))*hundredth-ask+g.Int64N(3)-1, 0)
			}
			n, err := c.AddNode(fit.Node{Name: fmt.Sprint(i), Capacity: capacity})
			require.NoError(t, err)
			s, err := c.Compile(fit.Request{Resources: held})
			require.NoError(t, err)
			_, err = c.Record("", s, fit.Pick{Node: n})
			require.NoError(t, err)
		}
		request := fit.Request{Resources: fit.Resources{"cpu": ask, "memory": ask, "ephemeral-storage": ask}}
		s, err := c.Compile(request)
		require.NoError(t, err)
		step := score.Ratio{CountZeros: g.OneIn(2), Shape: []score.Point{{Utilization: int(level), Score: gen.One(g, 0, 3, 10)}, {Utilization: int(level) + 1, Score: gen.One(g, 0, 3, 10)}}}
		for _, scorer := range []score.Scorer{score.LeastAllocated(randomWeights(g)), score.MostAllocated(randomWeights(g)), score.RequestedToCapacityRatio(step),
			score.BalancedAllocation(), score.BalancedAllocationAt(34), score.BalancedAllocation("cpu", "memory", "ephemeral-storage"), score.LeastWaste(), score.DefaultProfile()} {
			p := mustPlacer(t, c, scorer, score.Options{CacheBytes: -1})
			expected := sortByRank(p.AppendScores(nil, s))
			for _, k := range []int{1, 5, 80} {
				require.Equal(t, expected[:min(k, len(expected))], p.AppendTop(nil, s, k), "seed %d", seed)
			}
		}
	}
}

// Relative scores are kept by class where domains are large, and by node where they are
// small or too many. These clusters have domains of each kind, and apps of each size.
func TestProfilesEqualModelOverDomainsOfEverySize(t *testing.T) {
	parameters := proptest.NewParameters(1)
	parameters.MinSuccessfulTests = 12
	properties := gopter.NewProperties(parameters)
	properties.Property("equal", prop.ForAllNoShrink(func(seed uint64) bool {
		g := gen.New(seed, 0)
		c, nodes := domainsOfEverySize(t, g)
		var requests []fit.Request
		var shapes []fit.Shape
		for app, replicas := range []int{2, 30, 400} {
			r := preferringApp(g, fmt.Sprint(app))
			s, err := c.Compile(r)
			require.NoError(t, err)
			for range replicas {
				_, _ = c.Place("", s, fit.Pick{Node: nodes[g.IntN(1+g.IntN(len(nodes)))]})
			}
			requests, shapes = append(requests, r), append(shapes, s)
		}
		m, o := model.FromCluster(c), gen.One(g, profileOracles()...)
		p := mustPlacer(t, c, o.scorer, score.Options{})
		for i, s := range shapes {
			table := p.AppendScores(nil, s)
			requireModelScores(t, table, o, m, &requests[i], m.Feasible(&requests[i]))
			if !slices.Equal(sortByRank(table), p.AppendTop(nil, s, len(nodes))) {
				return false
			}
		}
		return true
	}, seeds.UInt64()))
	properties.TestingRun(t)
}

var domainKeys = []string{gen.Host, "thirds", "fortieths", "pairs"}

func domainsOfEverySize(t *testing.T, g *gen.Gen) (*fit.Cluster, []fit.NodeID) {
	specs := make([]fit.Node, 360)
	for i := range specs {
		n := &specs[i]
		n.Name, n.Capacity = fmt.Sprint(i), fit.Resources{"cpu": gen.One[int64](g, 4000, 16_000), "memory": 64 << 30}
		n.Labels = map[string]string{gen.Host: n.Name, "thirds": fmt.Sprint(i % 3), "fortieths": fmt.Sprint(i / 9), "pairs": fmt.Sprint(i / 2)}
		if g.OneIn(20) {
			delete(n.Labels, gen.One(g, domainKeys...))
		}
		for _, key := range []string{"spot", "old"} {
			if g.OneIn(6) {
				n.Taints = append(n.Taints, fit.Taint{Key: key, Value: gen.One(g, "", n.Name), Effect: fit.PreferNoSchedule})
			}
		}
	}
	c := fit.NewCluster()
	nodes, err := c.AddNodes(specs)
	require.NoError(t, err)
	return c, nodes
}

func preferringApp(g *gen.Gen, app string) fit.Request {
	is := func(key, value string) []fit.Requirement {
		return []fit.Requirement{{Key: key, Operator: fit.In, Values: []string{value}}}
	}
	r := fit.Request{Labels: map[string]string{"app": app}, Resources: fit.Resources{"cpu": 900, "memory": gen.One[int64](g, 1, 3) << 30}}
	for _, i := range g.Perm(len(domainKeys))[:1+g.IntN(3)] {
		r.Spread = append(r.Spread, fit.Spread{Selector: is("app", app), TopologyKey: domainKeys[i], MaxSkew: 1 + g.IntN(5), Soft: true})
	}
	for range g.IntN(3) {
		term := fit.Term{Selector: is("app", gen.One(g, app, "2")), TopologyKey: gen.One(g, domainKeys...)}
		r.Preferred = append(r.Preferred, fit.Preference{Term: term, Weight: gen.One(g, -100, -7, 30)})
	}
	for range g.IntN(4) {
		term := fit.NodeTerm{Labels: is(gen.One(g, domainKeys...), fmt.Sprint(g.IntN(3)))}
		r.PreferredNodes = append(r.PreferredNodes, fit.NodePreference{Term: term, Weight: 1 + g.IntN(100)})
	}
	if g.OneIn(2) {
		r.Tolerations = []fit.Toleration{{Key: "spot", AnyValue: g.OneIn(2)}}
	}
	return r
}

package score_test

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/model"
	"github.com/snug/snug/score"
)

// An oracle pairs a scorer with the reference model's computation of its points for each feasible
// node.
type oracle struct {
	name      string
	scorer    score.Scorer
	points    func(m *model.Cluster, r *fit.Request, feasible []*model.Node) []float64
	tolerance float64 // the maximum difference between the two
}

func nodeOracle[T int64 | float64](name string, s score.Scorer, f func(*model.Cluster, *fit.Request, *model.Node) T) oracle {
	return oracle{name: name, scorer: s, points: func(m *model.Cluster, r *fit.Request, feasible []*model.Node) (points []float64) {
		for _, n := range feasible {
			points = append(points, float64(f(m, r, n)))
		}
		return points
	}}
}

func setOracle(name string, s score.Scorer, f func(*model.Cluster, *fit.Request, []*model.Node) []int64) oracle {
	return oracle{name: name, scorer: s, points: func(m *model.Cluster, r *fit.Request, feasible []*model.Node) (points []float64) {
		for _, p := range f(m, r, feasible) {
			points = append(points, float64(p))
		}
		return points
	}}
}

func (o oracle) withWeight(weight int) oracle {
	return oracle{fmt.Sprint(weight, "*", o.name), o.scorer.Times(weight), func(m *model.Cluster, r *fit.Request, feasible []*model.Node) []float64 {
		points := o.points(m, r, feasible)
		for i := range points {
			points[i] *= float64(weight)
		}
		return points
	}, o.tolerance * float64(weight)}
}

func oracleSum(parts ...oracle) (sum oracle) {
	for _, o := range parts {
		sum.name, sum.scorer, sum.tolerance = sum.name+"+"+o.name, score.Sum(sum.scorer, o.scorer), sum.tolerance+o.tolerance
	}
	sum.points = func(m *model.Cluster, r *fit.Request, feasible []*model.Node) []float64 {
		points := make([]float64, len(feasible))
		for _, o := range parts {
			for i, p := range o.points(m, r, feasible) {
				points[i] += p
			}
		}
		return points
	}
	return sum
}

var scoredResources = []string{"cpu", "memory", "ephemeral-storage", "example.com/nic", fit.GPU, gen.OtherGPU, fit.Pods, "unknown"}

func randomWeights(g *gen.Gen) score.Weights {
	w := score.Weights{}
	for range g.IntN(7) {
		w[gen.One(g, "cpu", "memory", gen.One(g, scoredResources...), fit.GPU)] = gen.One(g, 0, 1, 1, 2, 7, 100)
	}
	return w
}

func leastOracle(w score.Weights) oracle {
	return nodeOracle(fmt.Sprint("least", w), score.LeastAllocated(w), func(m *model.Cluster, r *fit.Request, n *model.Node) int64 { return m.LeastAllocated(r, n, w) })
}

func mostOracle(w score.Weights) oracle {
	return nodeOracle(fmt.Sprint("most", w), score.MostAllocated(w), func(m *model.Cluster, r *fit.Request, n *model.Node) int64 { return m.MostAllocated(r, n, w) })
}

func randomRatio(g *gen.Gen) oracle {
	ratio := score.Ratio{Weights: randomWeights(g), CountZeros: g.OneIn(3)}
	var curve []model.Point
	for u := gen.One(g, 0, 0, 25, g.IntN(101)); u <= 100; u += gen.One(g, 1, 25, 50, 1+g.IntN(60)) {
		p := score.Point{Utilization: u, Score: gen.One(g, 0, 10, g.IntN(11))}
		ratio.Shape, curve = append(ratio.Shape, p), append(curve, model.Point(p))
	}
	return nodeOracle(fmt.Sprint("ratio", ratio), score.RequestedToCapacityRatio(ratio), func(m *model.Cluster, r *fit.Request, n *model.Node) int64 {
		return m.RequestedToCapacityRatio(r, n, ratio.Weights, curve, ratio.CountZeros)
	})
}

func balancedOracle(resources ...string) oracle {
	return nodeOracle(fmt.Sprint("balanced", resources), score.BalancedAllocation(resources...), func(m *model.Cluster, r *fit.Request, n *model.Node) int64 {
		return m.BalancedAllocation(r, n, resources...)
	})
}

func olderBalancedOracle(minor int) oracle {
	return nodeOracle(fmt.Sprint("balanced at ", minor), score.BalancedAllocationAt(minor), func(m *model.Cluster, r *fit.Request, n *model.Node) int64 {
		return m.BalancedAllocationAt(minor, r, n)
	})
}

func wasteOracle() oracle {
	o := nodeOracle("waste", score.LeastWaste(), (*model.Cluster).LeastWaste)
	o.tolerance = 2e-6
	return o
}

func interPodOracle(o score.InterPodOptions) oracle {
	return setOracle(fmt.Sprint("interpod", o), score.InterPodAffinity(o), func(m *model.Cluster, r *fit.Request, feasible []*model.Node) []int64 {
		if o.OnlyIfPreferring && len(r.Preferred) == 0 {
			return make([]int64, len(feasible))
		}
		return m.InterPodAffinity(r, feasible, max(cmp.Or(o.RequiredWeight, 1), 0))
	})
}

var (
	affinityOracle = setOracle("affinity", score.NodeAffinity(), func(_ *model.Cluster, r *fit.Request, f []*model.Node) []int64 { return model.NodeAffinity(r, f) })
	taintOracle    = setOracle("taints", score.TaintToleration(), func(_ *model.Cluster, r *fit.Request, f []*model.Node) []int64 { return model.TaintToleration(r, f) })
	spreadOracle   = setOracle("spread", score.TopologySpread(), (*model.Cluster).TopologySpread)
)

// randomOracles returns one of each built-in scorer, with random arguments.
func randomOracles(g *gen.Gen) []oracle {
	resources := slices.Clone(scoredResources)
	g.Shuffle(len(resources), func(i, j int) { resources[i], resources[j] = resources[j], resources[i] })
	return []oracle{leastOracle(randomWeights(g)), mostOracle(randomWeights(g)), randomRatio(g), balancedOracle(resources[:g.IntN(len(resources))]...), wasteOracle(),
		affinityOracle, taintOracle, spreadOracle, interPodOracle(score.InterPodOptions{RequiredWeight: gen.One(g, -1, 0, 50), OnlyIfPreferring: g.OneIn(4)}),
		olderBalancedOracle(gen.One(g, 32, 33, 35))}
}

func profileOracles() []oracle {
	preferences := oracleSum(taintOracle.withWeight(3), affinityOracle.withWeight(2), interPodOracle(score.InterPodOptions{}).withWeight(2))
	standard := oracleSum(preferences, spreadOracle.withWeight(2), leastOracle(nil), balancedOracle())
	packing := oracleSum(oracleSum(preferences, mostOracle(score.Weights{"cpu": 1, "memory": 1, fit.GPU: 4}).withWeight(2)).withWeight(101), spreadOracle)
	standard.scorer, packing.scorer = score.DefaultProfile(), score.PackingProfile()
	return []oracle{standard, packing}
}

// requireModelScores checks a table of scores, which is in the model's order of nodes.
func requireModelScores(t *testing.T, got []score.Ranked, o oracle, m *model.Cluster, r *fit.Request, feasible []*model.Node) {
	t.Helper()
	require.Len(t, got, len(feasible), "%s: %+v", o.name, r)
	for i, expected := range o.points(m, r, feasible) {
		n := feasible[i]
		if got[i].Node != n.Handle || got[i].GPUs != n.Choose(r) || max(got[i].Points-expected, expected-got[i].Points) > o.tolerance {
			require.Failf(t, "wrong score", "%s on %s: got %+v, expected %v on %v, for %+v", o.name, n.Name, got[i], expected, n.Choose(r), r)
		}
	}
}

func mustPlacer(t *testing.T, c *fit.Cluster, s score.Scorer, o score.Options) *score.Placer {
	t.Helper()
	p, err := score.NewPlacer(c, s, o)
	require.NoError(t, err)
	return p
}

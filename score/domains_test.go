package score_test

import (
	"fmt"
	"log"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/model"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

func ExampleFillDomains() {
	cluster := fit.NewCluster()
	for i := range 6 {
		rack := map[string]string{"rack": fmt.Sprint("r", i%3)}
		if _, err := cluster.AddNode(fit.Node{Name: fmt.Sprint("n", i), Labels: rack, GPUs: gpu.Devices{Count: 4}}); err != nil {
			log.Fatal(err)
		}
	}
	job, err := cluster.Compile(fit.Request{GPU: gpu.Request{Count: 3}})
	if err != nil {
		log.Fatal(err)
	}

	fabric, err := topology.FromLabels("rack")
	if err != nil {
		log.Fatal(err)
	}
	scorer := score.Sum(score.MostAllocated(score.Weights{fit.GPU: 1}), score.FillDomains(fabric, "rack"))

	placer, err := score.NewPlacer(cluster, scorer, score.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		pick, _ := placer.Best(job)
		_, err := cluster.Place("", job, pick)
		rack, _ := cluster.Label(pick.Node, "rack")
		fmt.Println(cluster.NodeName(pick.Node), rack, err)
	}
	// Output:
	// n0 r0 <nil>
	// n3 r0 <nil>
	// n1 r1 <nil>
}

// mutateCluster makes one random change to c. Extreme values may be rejected, which changes
// nothing.
func mutateCluster(g *gen.Gen, c *fit.Cluster, shapes []fit.Shape) {
	n := gen.One(g, slices.Collect(c.Nodes())...)
	switch g.IntN(20) {
	case 0:
		_, _ = c.AddNode(g.Node())
	case 1:
		_ = c.UpdateNode(n, g.NodeNamed(c.NodeName(n)))
	case 2:
		_ = c.RemoveNode(n)
	case 3:
		_ = c.SetLimit("cpu", g.Limit("cpu"))
	case 4:
		_ = c.SetCordoned(n, g.OneIn(2))
	case 5, 6, 7:
		// Change one field at a time, so that no other change triggers the update.
		spec, _ := c.Node(n)
		other := g.NodeNamed(spec.Name)
		gen.One(g,
			func() { spec.Labels = other.Labels },
			func() { spec.Taints = other.Taints },
			func() { spec.Capacity = other.Capacity },
			func() { spec.GPUs = other.GPUs },
			func() { spec.GPUs.Model = other.GPUs.Model },
		)()
		_ = c.UpdateNode(n, spec)
	case 8, 9, 10, 11:
		for p := range c.Placements(n) {
			_ = c.Release(p)
		}
	default:
		_, _ = c.Record("", gen.One(g, shapes...), fit.Pick{Node: n})
	}
}

func TestFillDomainsEqualsTheModelThroughEveryChange(t *testing.T) {
	fabric, err := topology.FromLabels(gen.Zone, gen.Rack)
	require.NoError(t, err)
	for seed := range uint64(12) {
		g := gen.New(seed, gen.Ordinary|gen.Extremes*gen.Features(seed%2))
		c, shapes := g.Cluster(30+int(seed%3)*16, 8, 1)
		depth := int(seed / 2 % 3)
		fill := score.FillDomains(fabric, fabric.Levels()[depth])
		alone, sum := newCachingPlacer(t, c, fill, 0), score.Sum(score.MostAllocated(nil), fill)
		kept := newCachingPlacer(t, c, sum, 0)
		for step := range 50 {
			mutateCluster(g, c, shapes)
			s, m := shapes[step/16], model.FromCluster(c)
			for _, got := range alone.AppendScores(nil, s) {
				expected := m.DomainFill(func(n *model.Node) bool { return fabric.Distance(c, got.Node, n.Handle) <= 2-depth })
				require.True(t, math.Ceil(expected-0.002) <= got.Points && got.Points <= math.Ceil(expected+1e-9),
					"seed %d, step %d: %v points for %v", seed, step, got.Points, expected)
			}
			expected := newCachingPlacer(t, c, sum, -1).AppendTop(nil, s, 100)
			require.Equal(t, expected[:min(len(expected), 3)], kept.AppendTop(expected[:0:0], s, 3), "seed %d, step %d", seed, step)
		}
	}
}

func TestFillDomainsAllocatesNothing(t *testing.T) {
	fabric, err := topology.FromLabels(gen.Rack)
	require.NoError(t, err)
	c, shapes := gen.New(1, gen.GPUs|gen.Selectors).Cluster(70, 6, 1)
	placer, step := newCachingPlacer(t, c, score.Sum(score.MostAllocated(nil), score.FillDomains(fabric, gen.Rack)), 0), 0
	assert.Zero(t, alloctest.Mallocs(1200, func() {
		s := shapes[step%len(shapes)]
		if pick, ok := placer.Best(s); ok {
			p, _ := c.Place("", s, pick)
			placer.Best(s)
			_ = c.Release(p)
		}
		step++
	}))
}

func TestFillDomainsReportsInvalidArguments(t *testing.T) {
	fabric, err := topology.FromLabels("rack")
	require.NoError(t, err)
	for expected, s := range map[string]score.Scorer{
		"fabric is nil":  score.FillDomains(nil, "rack"),
		`level is "row"`: score.FillDomains(fabric, "row"),
		`level is ""`:    score.FillDomains(fabric, ""),
	} {
		_, err := score.NewPlacer(fit.NewCluster(), s, score.Options{})
		assert.ErrorIs(t, err, fit.ErrInvalid)
		assert.ErrorContains(t, err, expected)
	}
}

package score_test

import (
	"fmt"
	"log"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/model"
	"github.com/snug/snug/score"
)

// The second long job keeps off the fuller node, which is about to empty.
func ExampleEndTogether() {
	cluster := fit.NewCluster()
	for _, name := range []string{"a", "b"} {
		if _, err := cluster.AddNode(fit.Node{Name: name, Capacity: fit.Resources{"cpu": 8}}); err != nil {
			log.Fatal(err)
		}
	}
	placer, err := score.NewPlacer(cluster, score.Sum(score.MostAllocated(nil), score.EndTogether()), score.Options{})
	if err != nil {
		log.Fatal(err)
	}
	now := time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC)
	for _, job := range []struct {
		cpu      int64
		duration time.Duration
	}{{6, time.Hour}, {3, 48 * time.Hour}, {2, 24 * time.Hour}, {2, 30 * time.Minute}} {
		shape, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": job.cpu}})

		lifetime := fit.Lifetime{Start: now, End: now.Add(job.duration)}
		placer.SetLifetime(lifetime)
		if pick, ok := placer.Best(shape); ok {
			placement, _ := cluster.Place("", shape, pick)
			err := cluster.SetLifetime(placement, lifetime)
			fmt.Println(job.duration, cluster.NodeName(pick.Node), err)
		}
	}
	// Output:
	// 1h0m0s a <nil>
	// 48h0m0s b <nil>
	// 24h0m0s b <nil>
	// 30m0s a <nil>
}

var startTime = time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)

func TestEndTogetherEqualsTheModelThroughEveryChange(t *testing.T) {
	for seed := range uint64(8) {
		g := gen.New(seed, gen.Ordinary)
		c, shapes := g.Cluster(20+int(seed%2)*44, 8, 2)
		scorer := score.EndTogether()
		if seed%4 >= 2 {
			scorer = scorer.NodeLocal()
		}
		placer, now := newCachingPlacer(t, c, scorer, 0), startTime
		span := func() time.Duration { return time.Duration(g.IntN(1<<g.IntN(15))) * time.Minute }
		for step := range 60 {
			mutateCluster(g, c, shapes)
			before := c.Checkpoint()
			for p := range c.Placements(gen.One(g, slices.Collect(c.Nodes())...)) {
				start := now.Add(-span())
				end := start.Add(span())
				require.NoError(t, c.SetLifetime(p, gen.One(g, fit.Lifetime{}, fit.Lifetime{Start: start}, fit.Lifetime{End: end}, fit.Lifetime{Start: start, End: end})))
			}
			placer.Best(shapes[0])
			require.NoError(t, gen.One(g, c.Commit, c.Commit, c.Rollback)(before))

			now = now.Add(time.Hour)
			request := fit.Lifetime{Start: now, End: now.Add(span())}
			placer.SetLifetime(request)
			for _, got := range placer.AppendTop(nil, shapes[0], 100) {
				var lifetimes []fit.Lifetime
				for p := range c.Placements(got.Node) {
					lifetimes = append(lifetimes, c.Lifetime(p))
				}
				// The scorer's logarithm is rough, and it drops fractions.
				require.InDelta(t, model.EndTogether(request, lifetimes), got.Points, 120*0.09+1, "seed %d, step %d", seed, step)
				percent, _ := placer.Score(shapes[0], got.Node)
				require.Equal(t, got.Points == 0, percent == 100)
			}
		}
	}
}

func TestALongJobJoinsOneThatHasOutlivedItsEstimate(t *testing.T) {
	y := newMixFixture(t, []fit.Node{gpuNode("punctual", 8, 0), gpuNode("late", 8, 0)})
	for node, l := range map[string]fit.Lifetime{
		"punctual": {Start: startTime, End: startTime.Add(2 * time.Hour)},
		"late":     {Start: startTime.Add(-25 * time.Hour), End: startTime.Add(-24 * time.Hour)},
	} {
		y.recordPlacement(node, gpuJob(1, 0))
		n, _ := y.LookupNode(node)
		require.NoError(t, y.SetLifetime(slices.Collect(y.Placements(n))[0], l))
	}
	s, err := y.Compile(gpuJob(1, 0))
	require.NoError(t, err)
	placer := newCachingPlacer(t, y.Cluster, score.EndTogether(), 0)
	for _, c := range []struct {
		end      time.Time
		expected string
	}{{time.Time{}, "punctual"}, {startTime.Add(20 * time.Hour), "late"}, {startTime.Add(time.Hour), "punctual"}, {startTime.AddDate(9000, 0, 0), "late"}} {
		placer.SetLifetime(fit.Lifetime{Start: startTime, End: c.end})
		pick, _ := placer.Best(s)
		assert.Equal(t, c.expected, y.NodeName(pick.Node), c.end)
	}
}

func TestLifetimesAllocateNothing(t *testing.T) {
	c, shapes := gen.New(1, gen.GPUs).Cluster(70, 6, 1)
	placer, step := newCachingPlacer(t, c, score.Sum(score.MostAllocated(nil), score.EndTogether()), 0), 0
	assert.Zero(t, alloctest.Mallocs(1200, func() {
		s, l := shapes[step%len(shapes)], fit.Lifetime{Start: startTime, End: startTime.Add(time.Duration(step) * time.Minute)}
		placer.SetLifetime(l)
		if pick, ok := placer.Best(s); ok {
			before := c.Checkpoint()
			p, _ := c.Place("", s, pick)
			_, _ = c.SetLifetime(p, l), c.Commit(before)
			_ = c.Release(p)
		}
		step++
	}))
}

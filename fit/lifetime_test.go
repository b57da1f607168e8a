package fit_test

import (
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
)

func ExampleCluster_SetLifetime() {
	cluster := fit.NewCluster()
	node, _ := cluster.AddNode(fit.Node{Name: "a"})
	shape, _ := cluster.Compile(fit.Request{})
	job, _ := cluster.Place("job", shape, fit.Pick{Node: node})

	start := time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC)
	if err := cluster.SetLifetime(job, fit.Lifetime{Start: start, End: start.Add(time.Hour)}); err != nil {
		log.Fatal(err)
	}
	for _, age := range []time.Duration{30 * time.Minute, 55 * time.Minute, 65 * time.Minute} {
		fmt.Println(age, cluster.Lifetime(job).EndsWithin(start.Add(age), 10*time.Minute))
	}
	// Output:
	// 30m0s false
	// 55m0s true
	// 1h5m0s false
}

// A lifetimeFixture is a cluster of two nodes, on which placing and releasing cannot fail.
type lifetimeFixture struct {
	*fit.Cluster
	t     *testing.T
	nodes []fit.NodeID
	shape fit.Shape
}

func newLifetimeFixture(t *testing.T) lifetimeFixture {
	c := fit.NewCluster()
	nodes, err := c.AddNodes([]fit.Node{{Name: "a"}, {Name: "b"}})
	require.NoError(t, err)
	shape, err := c.Compile(fit.Request{})
	require.NoError(t, err)
	return lifetimeFixture{c, t, nodes, shape}
}

func (l lifetimeFixture) recordOn(id string, node int) fit.Placement {
	p, err := l.Record(id, l.shape, fit.Pick{Node: l.nodes[node]})
	require.NoError(l.t, err)
	return p
}

func (l lifetimeFixture) churnPlacements(times int) {
	for range times {
		require.NoError(l.t, l.Release(l.recordOn("", 0)))
	}
}

func (l lifetimeFixture) turnover() state.Turnover { return (*state.Cluster)(l.Cluster).Turnover() }

func (l lifetimeFixture) age(p fit.Placement) int {
	return (*state.Cluster)(l.Cluster).Age(p.Index(), l.turnover().Now)
}

func TestALifetimeStaysWithItsPlacement(t *testing.T) {
	c, start := newLifetimeFixture(t), time.Unix(1e9, 0)
	hour, day := fit.Lifetime{Start: start, End: start.Add(time.Hour)}, fit.Lifetime{End: start.AddDate(0, 0, 1)}
	job := c.recordOn("job", 0)
	require.NoError(t, c.SetLifetime(job, hour))
	assert.ErrorIs(t, c.SetLifetime(job, fit.Lifetime{Start: hour.End, End: start}), fit.ErrInvalid)
	c.recordOn("job", 1)
	assert.Equal(t, hour, c.Lifetime(job), "after a move")

	before := c.Checkpoint()
	require.NoError(t, c.Release(job))
	assert.ErrorIs(t, c.SetLifetime(job, day), fit.ErrStale)
	reused := c.recordOn("", 0)
	require.Equal(t, job.Index(), reused.Index())
	assert.Zero(t, c.Lifetime(reused))
	require.NoError(t, c.SetLifetime(reused, day))
	var snapshot fit.Cluster
	c.CopyTo(&snapshot)
	require.NoError(t, c.Rollback(before))
	assert.Equal(t, hour, c.Lifetime(job), "after a rollback")
	assert.Equal(t, day, snapshot.Lifetime(reused))
}

func TestTurnoverCountsOnlyWorkThatEnds(t *testing.T) {
	c := newLifetimeFixture(t)
	first := c.recordOn("first", 0)
	for i := range 1000 {
		c.recordOn("", 0)
		c.recordOn("first", i%2)
		if i%20 == 0 {
			c.churnPlacements(1)
		}
	}
	assert.Zero(t, c.turnover(), "a fill, with moves and a few failures")

	c.churnPlacements(3100)
	steady, young := c.turnover(), c.recordOn("", 1)
	assert.Equal(t, state.FullTurnover, steady.Level)
	assert.InDelta(t, 3*state.TicksPerGeneration, c.age(first), state.TicksPerGeneration/2)
	assert.Zero(t, c.age(young))

	age, before := c.age(first), c.Checkpoint()
	require.NoError(t, c.Release(first))
	c.churnPlacements(2000)
	require.NoError(t, c.Rollback(before))
	assert.Equal(t, steady, c.turnover())
	assert.Equal(t, age, c.age(first))

	var snapshot fit.Cluster
	c.CopyTo(&snapshot)
	assert.Equal(t, steady, (*state.Cluster)(&snapshot).Turnover())
	for range 20_000 {
		c.recordOn("", 0)
	}
	assert.Zero(t, c.turnover(), "it fills again")
}

package fragment_test

import (
	"fmt"
	"log"
	"math/rand"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/topology"
)

// Three racks have six free nodes each: enough for four gangs of four, but
// only three fit.
func ExampleGangMeter() {
	cluster := fit.NewCluster()
	for i := range 18 {
		labels := map[string]string{"rack": fmt.Sprint("r", i/6)}
		if _, err := cluster.AddNode(fit.Node{Name: fmt.Sprint("n", i), Labels: labels, GPUs: gpu.Devices{Count: 8}}); err != nil {
			log.Fatal(err)
		}
	}
	worker, _ := cluster.Compile(fit.Request{GPU: gpu.Request{Count: 8}})
	fabric, _ := topology.FromLabels("rack")

	levels, err := fragment.NewGangMeter(cluster, fabric).AppendLevels(nil, worker, 4)
	if err != nil {
		log.Fatal(err)
	}
	for _, l := range levels {
		fmt.Printf("%q: largest %d, %d gangs of 4, %d slots stranded\n", l.Level, l.Largest, l.Gangs, l.Stranded)
	}
	// Output:
	// "": largest 18, 4 gangs of 4, 0 slots stranded
	// "rack": largest 6, 3 gangs of 4, 4 slots stranded
	// "node": largest 1, 0 gangs of 4, 16 slots stranded
}

func randomRacks(t *testing.T, r *rand.Rand) (*fit.Cluster, *topology.Fabric, fit.Shape) {
	c := fit.NewCluster()
	for i := range r.Intn(30) {
		labels := map[string]string{"block": fmt.Sprint(r.Intn(2)), "rack": fmt.Sprint(r.Intn(3))}
		_, err := c.AddNode(fit.Node{Name: fmt.Sprint(i), Labels: labels, Capacity: fit.Resources{"cpu": r.Int63n(9)}})
		require.NoError(t, err)
	}
	shape, err := c.Compile(fit.Request{Resources: fit.Resources{"cpu": 2}})
	require.NoError(t, err)
	fabric, err := topology.FromLabels("block", "rack")
	require.NoError(t, err)
	return c, fabric, shape
}

func TestGangsReportedCanBePlacedAndNoMore(t *testing.T) {
	r := rand.New(rand.NewSource(1))
	for range 100 {
		c, fabric, shape := randomRacks(t, r)
		filter := fit.Filter{Allow: func(_ fit.Shape, n fit.NodeID) bool { return n.Index()%5 != 0 }}
		meter, placer, size := fragment.NewGangMeter(c, fabric), topology.NewPlacer(c, fabric), 1+r.Intn(6)
		meter.SetFilter(filter)
		placer.SetFilter(filter)
		levels, err := meter.AppendLevels(nil, shape, size)
		require.NoError(t, err)
		require.Len(t, levels, 4)
		for _, l := range levels {
			var result topology.Result
			fits := func(n int) bool {
				return placer.Best(&result, topology.Gang{Parts: []topology.Part{{Shape: shape, Count: n}}, Required: l.Level}) == nil
			}
			assert.True(t, l.Largest == 0 || fits(l.Largest))
			assert.False(t, fits(l.Largest+1))

			before, gangs := c.Checkpoint(), 0
			for ; fits(size); gangs++ {
				for _, m := range result.Members {
					_, err := c.Place("", shape, m.Pick)
					require.NoError(t, err)
				}
			}
			require.NoError(t, c.Rollback(before))
			assert.Equal(t, gangs, l.Gangs)
			assert.Equal(t, (levels[0].Gangs-gangs)*size, l.Stranded)
			assert.False(t, l.UpperBound)
		}
	}
}

func TestGangMeterReportsUpperBoundsAndInvalidInput(t *testing.T) {
	c, fabric, shape := randomRacks(t, rand.New(rand.NewSource(1)))
	meter := fragment.NewGangMeter(c, fabric)
	apart, err := c.Compile(fit.Request{AntiAffinity: []fit.Term{{TopologyKey: "rack"}}})
	require.NoError(t, err)
	levels, err := meter.AppendLevels(nil, apart, 2)
	require.NoError(t, err)
	assert.True(t, levels[1].UpperBound)

	_, err = meter.AppendLevels(nil, shape, 0)
	assert.ErrorIs(t, err, fit.ErrInvalid)
	_, err = meter.AppendLevels(nil, fit.Shape{}, 1)
	assert.ErrorIs(t, err, fit.ErrStale)

	assert.Zero(t, alloctest.Mallocs(2000, func() { levels, _ = meter.AppendLevels(levels[:0], shape, 3) }))
}

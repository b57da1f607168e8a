package score_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/score"
)

// A uniformCluster is a cluster of equal nodes.
type uniformCluster struct {
	*fit.Cluster
	t     *testing.T
	nodes []fit.NodeID
}

func newUniformCluster(t *testing.T, count int, n fit.Node) uniformCluster {
	r := uniformCluster{Cluster: fit.NewCluster(), t: t}
	for i := range count {
		n.Name = fmt.Sprint(i)
		id, err := r.AddNode(n)
		require.NoError(t, err)
		r.nodes = append(r.nodes, id)
	}
	return r
}

func (r uniformCluster) compileShape(request fit.Request) fit.Shape {
	s, err := r.Compile(request)
	require.NoError(r.t, err)
	return s
}

// placeCopies places request the given number of times, and returns each node's placement count.
func (r uniformCluster) placeCopies(scorer score.Scorer, request fit.Request, times int) (counts []int) {
	p, s := mustPlacer(r.t, r.Cluster, scorer, score.Options{}), r.compileShape(request)
	for range times {
		pick, _ := p.Best(s)
		_, err := r.Place("", s, pick)
		require.NoError(r.t, err)
	}
	for _, n := range r.nodes {
		counts = append(counts, len(slices.Collect(r.Placements(n))))
	}
	return counts
}

func (r uniformCluster) explainRejection(request fit.Request) string {
	var why fit.Explanation
	r.Explain(&why, r.compileShape(request))
	return why.String()
}

// scoreFirstNode returns the first node's score.
func (r uniformCluster) scoreFirstNode(scorer score.Scorer, request fit.Request) int64 {
	points, ok := mustPlacer(r.t, r.Cluster, scorer, score.Options{}).Score(r.compileShape(request), r.nodes[0])
	require.True(r.t, ok)
	return points
}

func newRequest(cpu, memory int64) fit.Request {
	return fit.Request{Resources: fit.Resources{"cpu": cpu, "memory": memory}}
}

func wholeGPUs(count int) fit.Request { return fit.Request{GPU: gpu.Request{Count: count}} }

func TestLeastSpreadsAndMostPacks(t *testing.T) {
	node := fit.Node{Capacity: fit.Resources{"cpu": 4}}
	assert.Equal(t, []int{2, 2, 2}, newUniformCluster(t, 3, node).placeCopies(score.LeastAllocated(nil), newRequest(1, 0), 6))
	assert.Equal(t, []int{4, 2, 0}, newUniformCluster(t, 3, node).placeCopies(score.MostAllocated(nil), newRequest(1, 0), 6))
	assert.Equal(t, []int{4, 2, 0}, newUniformCluster(t, 3, node).placeCopies(score.Scorer{}, newRequest(1, 0), 6))
}

func TestSpreadingStrandsGPUs(t *testing.T) {
	weights := score.Weights{fit.GPU: 1}
	for _, c := range []struct {
		nodes, devices, small int
		spread, packed        []int
	}{
		{10, 8, 32, []int{4, 4, 3, 3, 3, 3, 3, 3, 3, 3}, []int{8, 8, 8, 8, 0, 0, 0, 0, 0, 0}},
		{3, 2, 3, []int{1, 1, 1}, []int{2, 1, 0}},
	} {
		node := fit.Node{GPUs: gpu.Devices{Count: c.devices}}
		spread, packed := newUniformCluster(t, c.nodes, node), newUniformCluster(t, c.nodes, node)
		assert.Equal(t, c.spread, spread.placeCopies(score.LeastAllocated(weights), wholeGPUs(1), c.small))
		assert.Equal(t, fmt.Sprintf("0/%d nodes are available: %[1]d Insufficient nvidia.com/gpu.", c.nodes), spread.explainRejection(wholeGPUs(c.devices)))
		assert.Equal(t, c.packed, packed.placeCopies(score.MostAllocated(weights), wholeGPUs(1), c.small))
		assert.Equal(t, 1, packed.placeCopies(score.MostAllocated(weights), wholeGPUs(c.devices), 1)[slices.Index(c.packed, 0)])
	}
}

var plateau = []score.Point{{Utilization: 0, Score: 0}, {Utilization: 50, Score: 10}, {Utilization: 85, Score: 10},
	{Utilization: 90, Score: 5}, {Utilization: 100, Score: 0}}

func TestRatioFollowsItsShape(t *testing.T) {
	r := newUniformCluster(t, 1, fit.Node{Capacity: fit.Resources{"cpu": 100}})
	for used, expected := range map[int64]int64{0: 0, 25: 50, 49: 98, 50: 100, 70: 100, 85: 100, 86: 90, 90: 50, 99: 5, 100: 0} {
		assert.Equal(t, expected, r.scoreFirstNode(score.RequestedToCapacityRatio(score.Ratio{Shape: plateau}), newRequest(used, 0)), "%d%%", used)
	}
}

func TestRatioExcludesZerosByDefault(t *testing.T) {
	r := newUniformCluster(t, 1, fit.Node{Capacity: fit.Resources{"cpu": 100, "memory": 100}})
	for countZeros, expected := range map[bool][]int64{false: {53, 100}, true: {53, 50}} {
		scorer := score.RequestedToCapacityRatio(score.Ratio{Shape: plateau, CountZeros: countZeros})
		assert.Equal(t, expected, []int64{r.scoreFirstNode(scorer, newRequest(99, 60)), r.scoreFirstNode(scorer, newRequest(100, 60))})
	}
}

// Kubernetes gives MostAllocated -31 on such a node.
func TestHugeNodesScoreExactly(t *testing.T) {
	const pebibyte = 1 << 50
	r := newUniformCluster(t, 1, fit.Node{Capacity: fit.Resources{"memory": 100 * pebibyte}})
	for amount, expected := range map[int64][]int64{90 * pebibyte: {90, 10}, 90*pebibyte - 1: {89, 10}, 90*pebibyte + 1: {90, 9}} {
		assert.Equal(t, expected, []int64{r.scoreFirstNode(score.MostAllocated(nil), newRequest(0, amount)), r.scoreFirstNode(score.LeastAllocated(nil), newRequest(0, amount))})
	}
	_, ok := mustPlacer(t, r.Cluster, score.MostAllocated(nil), score.Options{}).Best(r.compileShape(newRequest(0, math.MaxInt64)))
	assert.False(t, ok)
}

func TestScoreAsChangesScoresAlone(t *testing.T) {
	r := newUniformCluster(t, 1, fit.Node{Capacity: fit.Resources{"cpu": 250, "memory": 1000}})
	bare := fit.Request{ScoreAs: fit.Resources{"cpu": 100, "memory": 200}}
	assert.EqualValues(t, 30, r.scoreFirstNode(score.MostAllocated(nil), bare))
	assert.Zero(t, r.scoreFirstNode(score.BalancedAllocation(), bare))
	assert.Equal(t, []int{3}, r.placeCopies(score.Scorer{}, bare, 3))
	assert.EqualValues(t, 90, r.scoreFirstNode(score.MostAllocated(nil), bare), "CPU counts as full, and no more")
}

func TestScoreIsTheWeightedMean(t *testing.T) {
	r := newUniformCluster(t, 1, fit.Node{Capacity: fit.Resources{"cpu": 100}})
	constant := func(points int64) score.Scorer {
		return score.Func(func(fit.Shape, fit.NodeID) int64 { return points })
	}
	assert.EqualValues(t, (3*30+70)/4, r.scoreFirstNode(score.Sum(score.MostAllocated(nil).Times(3), score.LeastAllocated(nil)), newRequest(30, 0)))
	assert.EqualValues(t, 50, r.scoreFirstNode(score.Sum(constant(math.MaxInt64), constant(math.MinInt64)), newRequest(0, 0)))
	top := mustPlacer(t, r.Cluster, constant(math.MinInt64).Times(2), score.Options{}).AppendTop(nil, r.compileShape(newRequest(0, 0)), math.MaxInt)
	assert.Equal(t, []score.Ranked{{Node: r.nodes[0], Points: -2 * math.MaxInt32}}, top)
}

func TestRandomTiesAreEvenAndFollowTheSeed(t *testing.T) {
	r := newUniformCluster(t, 8, fit.Node{Capacity: fit.Resources{"cpu": 4}})
	picks := func(seed uint64) (nodes []int) {
		p := mustPlacer(t, r.Cluster, score.MostAllocated(nil), score.Options{RandomTies: true, Seed: seed})
		for range 8000 {
			pick, _ := p.Best(r.compileShape(newRequest(1, 0)))
			nodes = append(nodes, pick.Node.Index())
		}
		return nodes
	}
	first, wins := picks(1), make([]int, 8)
	assert.Equal(t, first, picks(1))
	assert.NotEqual(t, first, picks(2))
	for _, node := range first {
		wins[node]++
	}
	assert.InDeltaSlice(t, slices.Repeat([]int{1000}, 8), wins, 120)
}

func TestAllowIsCalledOnceInRankOrder(t *testing.T) {
	r := newUniformCluster(t, 100, fit.Node{})
	p := mustPlacer(t, r.Cluster, score.Func(func(_ fit.Shape, n fit.NodeID) int64 { return int64(n.Index()) }), score.Options{})
	var asked []int
	p.SetFilter(fit.Filter{Allow: func(_ fit.Shape, n fit.NodeID) bool {
		asked = append(asked, n.Index())
		return n.Index() <= 93
	}})
	pick, _ := p.Best(r.compileShape(fit.Request{}))
	assert.Equal(t, r.nodes[93], pick.Node)
	assert.Equal(t, []int{99, 98, 97, 96, 95, 94, 93}, asked)
}

func TestCacheScoresOnlyWhatChanged(t *testing.T) {
	r, calls := newUniformCluster(t, 100, fit.Node{}), 0
	counting := score.Func(func(fit.Shape, fit.NodeID) int64 { calls++; return 0 })
	var snapshot fit.Cluster
	s, p := r.compileShape(fit.Request{}), mustPlacer(t, &snapshot, counting.NodeLocal(), score.Options{})
	cost := func() int {
		r.CopyTo(&snapshot)
		calls = 0
		p.Best(s)
		return calls
	}
	assert.Equal(t, 100, cost())
	assert.Equal(t, 0, cost())
	r.placeCopies(score.Scorer{}, fit.Request{}, 5)
	p.Invalidate(r.nodes[7])
	assert.Equal(t, 2, cost())
	p.Invalidate(fit.NodeID{})
	assert.Equal(t, 100, cost())
}

func TestPlacerFindsNothingForStaleHandlesOrNoNodes(t *testing.T) {
	empty, r := newUniformCluster(t, 0, fit.Node{}), newUniformCluster(t, 1, fit.Node{})
	own, foreign := empty.compileShape(fit.Request{}), r.compileShape(fit.Request{})
	for _, scorer := range []score.Scorer{{}, score.MostAllocated(nil), score.DefaultProfile(), score.LeastWaste()} {
		p := mustPlacer(t, empty.Cluster, scorer, score.Options{})
		for _, s := range slices.Repeat([]fit.Shape{own, foreign, {}}, 12) {
			_, found := p.Best(s)
			_, scored := p.Score(s, r.nodes[0])
			assert.False(t, found || scored)
			assert.Empty(t, p.AppendScores(p.AppendTop(nil, s, 3), s))
		}
		_, found := mustPlacer(t, r.Cluster, scorer, score.Options{}).Best(own)
		assert.False(t, found)
	}
}

func TestInvalidScorersReturnErrors(t *testing.T) {
	ratio := func(shape ...score.Point) score.Scorer {
		return score.RequestedToCapacityRatio(score.Ratio{Shape: shape})
	}
	for text, scorer := range map[string]score.Scorer{
		`Weights["cpu"] is 101`:                    score.MostAllocated(score.Weights{"cpu": 101}),
		`Weights["cpu"] is -1`:                     score.Sum(score.LeastWaste(), score.LeastAllocated(score.Weights{"cpu": -1}).Times(0)),
		`Ratio.Shape is empty`:                     ratio(),
		`Shape[0].Utilization is 101`:              ratio(score.Point{Utilization: 101, Score: 0}),
		`Shape[0].Score is 11`:                     ratio(score.Point{Utilization: 0, Score: 11}),
		`Shape[1].Utilization is 5, expected more`: ratio(score.Point{Utilization: 5, Score: 0}, score.Point{Utilization: 5, Score: 1}),
		`resources[1] is "cpu"`:                    score.BalancedAllocation("cpu", "cpu"),
		`RequiredWeight is 101`:                    score.InterPodAffinity(score.InterPodOptions{RequiredWeight: 101}),
		`weight is -1`:                             score.LeastWaste().Times(-1),
		`keeps the total below`:                    score.LeastWaste().Times(math.MaxInt32).Times(math.MaxInt32).Times(math.MaxInt32),
		`function is nil`:                          score.Func(nil),
		`column is nil`:                            score.Column(nil).NodeLocal(),
	} {
		_, err := score.NewPlacer(fit.NewCluster(), scorer, score.Options{})
		assert.ErrorIs(t, err, fit.ErrInvalid, text)
		assert.ErrorContains(t, err, text)
	}
	_, err := score.NewPlacer(nil, score.Scorer{}, score.Options{})
	assert.ErrorIs(t, err, fit.ErrInvalid)
}

func TestZeroPlacerNamesItsConstructor(t *testing.T) {
	assert.PanicsWithValue(t, "score: a Placer must be made by NewPlacer", func() { new(score.Placer).Best(fit.Shape{}) })
}

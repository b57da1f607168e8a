package score_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/score"
)

func chosenGroups(e score.Expander, estimates ...score.Estimate) []string {
	var names []string
	for _, best := range e(slices.Clone(estimates)) {
		names = append(names, best.Group)
	}
	return names
}

func oneNodeEstimate(group string, capacity, requested fit.Resources) score.Estimate {
	return score.Estimate{Group: group, Nodes: 1, Placed: 1, Capacity: capacity, Requested: requested}
}

func TestLeastIdleKeepsCPUWorkOffGPUGroups(t *testing.T) {
	pod := fit.Resources{"cpu": 3, "memory": 12}
	plain := oneNodeEstimate("plain", fit.Resources{"cpu": 8, "memory": 32, fit.Pods: 1000}, pod)
	gpus := oneNodeEstimate("gpu", fit.Resources{"cpu": 4, "memory": 16, fit.GPU: 1000}, pod)
	assert.Equal(t, []string{"plain"}, chosenGroups(score.ExpandLeastIdle(), plain, gpus))
	assert.Equal(t, []string{"gpu"}, chosenGroups(score.ExpandLeastWaste(), plain, gpus))
}

func TestLeastIdleCountsIdleGPUs(t *testing.T) {
	pod := fit.Resources{fit.GPU: 1000}
	one := oneNodeEstimate("one", fit.Resources{"cpu": 8, "memory": 32, fit.GPU: 1000}, pod)
	eight := oneNodeEstimate("eight", fit.Resources{"cpu": 64, "memory": 256, fit.GPU: 8000}, pod)
	assert.Equal(t, []string{"one"}, chosenGroups(score.ExpandLeastIdle(), eight, one))
	assert.Equal(t, []string{"eight", "one"}, chosenGroups(score.ExpandLeastWaste(), eight, one))
}

func TestExpandersRank(t *testing.T) {
	node := func(size int64) fit.Resources { return fit.Resources{"cpu": size, "memory": size} }
	estimates := []score.Estimate{
		{Group: "nothing", Capacity: node(1)},
		{Group: "spot-tight", Nodes: 1, Placed: 1, Capacity: node(4), Requested: node(4), Price: 6},
		{Group: "spot-small", Nodes: 5, Placed: 5, Capacity: node(5), Requested: node(20), Price: 5},
		{Group: "large", Nodes: 2, Placed: 5, Capacity: node(16), Requested: node(20), Price: 12},
		{Group: "unpriced", Nodes: 3, Placed: 2, Capacity: node(16), Requested: node(8), Price: math.NaN()},
	}
	priorities := map[int][]string{10: {"^l"}, 50: {"^none$", "spot"}}
	for list, expected := range map[string][]string{
		"least-waste":            {"spot-tight"},
		"least-idle":             {"spot-small"},
		"cheapest":               {"large"},
		"most-pods":              {"spot-small", "large"},
		"least-nodes":            {"spot-tight"},
		"priority":               {"spot-tight", "spot-small"},
		"priority,cheapest":      {"spot-small"},
		"Most-Pods, least-nodes": {"large"},
	} {
		e, err := score.ParseExpander(list, priorities)
		require.NoError(t, err)
		assert.Equal(t, expected, chosenGroups(e, estimates...), list)
		assert.Empty(t, e(nil), list)

		shuffled := slices.Clone(estimates)
		e(shuffled)
		for _, before := range estimates {
			assert.True(t, slices.ContainsFunc(shuffled, func(e score.Estimate) bool { return e.Group == before.Group }))
		}
		if list[0] != 'p' { // regexp keeps its scratch in a pool, which the race detector empties
			assert.Zero(t, alloctest.Mallocs(1000, func() { e(shuffled) }), list)
		}
	}

	unmatched, err := score.ExpandPriority(map[int][]string{1: {"^none$"}})
	require.NoError(t, err)
	assert.Len(t, chosenGroups(unmatched, estimates...), 4)
}

func TestParseExpanderErrors(t *testing.T) {
	_, err := score.ParseExpander("least-waste,fastest", nil)
	require.ErrorContains(t, err, `"fastest"`)
	_, err = score.ParseExpander("priority", nil)
	require.ErrorContains(t, err, "priorities is empty")
	_, err = score.ParseExpander("priority", map[int][]string{7: {"("}})
	require.ErrorContains(t, err, "priority 7")
}

func TestLeastWasteCountsWhatIsReserved(t *testing.T) {
	estimate := func(group string, allocatable, reserved int64) score.Estimate {
		return score.Estimate{Group: group, Nodes: 2, Placed: 2, Requested: fit.Resources{"cpu": 6000},
			Capacity: fit.Resources{"cpu": allocatable}, Reserved: fit.Resources{"cpu": reserved}}
	}
	estimates := []score.Estimate{estimate("six cores", 3500, 2500), estimate("four cores", 3900, 100)}
	assert.Equal(t, "four cores", score.ExpandLeastWaste()(estimates)[0].Group)
	assert.Equal(t, "six cores", score.ExpandLeastIdle()(estimates)[0].Group)
}

func TestSimilarGroups(t *testing.T) {
	group := func(change func(*score.NodeGroup)) score.NodeGroup {
		g := score.NodeGroup{
			Capacity:    fit.Resources{"cpu": 1000, "memory": 1000},
			Allocatable: fit.Resources{"cpu": 1000},
			Free:        fit.Resources{"cpu": 1000},
			Labels:      map[string]string{"arch": "arm", "pool": "a", "topology.kubernetes.io/zone": "a"},
		}
		change(&g)
		return g
	}
	base := group(func(*score.NodeGroup) {})
	for i, c := range []struct {
		similar bool
		change  func(*score.NodeGroup)
	}{
		{true, func(g *score.NodeGroup) { g.Capacity["memory"] = 985 }},
		{false, func(g *score.NodeGroup) { g.Capacity["memory"] = 984 }},
		{false, func(g *score.NodeGroup) { g.Capacity["cpu"] = 999 }},
		{false, func(g *score.NodeGroup) { g.Capacity[fit.GPU] = 1000 }},
		{true, func(g *score.NodeGroup) { g.Allocatable["cpu"], g.Free["cpu"] = 950, 950 }},
		{false, func(g *score.NodeGroup) { g.Allocatable["cpu"] = 949 }},
		{false, func(g *score.NodeGroup) { g.Free["cpu"] = 949 }},
		{true, func(g *score.NodeGroup) { g.Labels["pool"], g.Labels["topology.kubernetes.io/zone"] = "b", "b" }},
		{true, func(g *score.NodeGroup) { g.Labels["kops.k8s.io/instancegroup"] = "nodes-b" }},
		{false, func(g *score.NodeGroup) { g.Labels["arch"] = "x86" }},
		{false, func(g *score.NodeGroup) { g.Labels["extra"] = "" }},
	} {
		assert.Equal(t, c.similar, base.Similar(group(c.change), "pool"), "case %d", i)
		assert.Equal(t, c.similar, group(c.change).Similar(base, "pool"), "case %d reversed", i)
	}
}

func TestBalanceGroupsEqualsOneNodeAtATime(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		groups := make([]score.NodeGroup, rng.IntN(5))
		for i := range groups {
			groups[i] = score.NodeGroup{Size: rng.IntN(8), Max: rng.IntN(10)}
		}
		nodes := rng.IntN(20)
		expected := make([]int, len(groups))
		for range nodes {
			best := -1
			for i, g := range groups {
				size := g.Size + expected[i]
				if (g.Max == 0 || size < g.Max) && (best < 0 || size < groups[best].Size+expected[best]) {
					best = i
				}
			}
			if best >= 0 {
				expected[best]++
			}
		}
		require.Equal(t, expected, score.BalanceGroups(groups, nodes), "%d nodes over %v", nodes, groups)
	}
	half := math.MaxInt / 2
	assert.Equal(t, []int{half + 1, half}, score.BalanceGroups(make([]score.NodeGroup, 2), math.MaxInt))
}

func ExampleParseExpander() {
	expander, err := score.ParseExpander("priority,least-waste", map[int][]string{50: {"^spot-"}, 10: {".*"}})
	if err != nil {
		panic(err)
	}
	pending := fit.Resources{"cpu": 6000, "memory": 24 << 30}
	best := expander([]score.Estimate{
		{Group: "on-demand-6", Nodes: 1, Placed: 3, Requested: pending, Capacity: fit.Resources{"cpu": 6000, "memory": 24 << 30}},
		{Group: "spot-16", Nodes: 1, Placed: 3, Requested: pending, Capacity: fit.Resources{"cpu": 16000, "memory": 64 << 30}},
		{Group: "spot-4", Nodes: 2, Placed: 3, Requested: pending, Capacity: fit.Resources{"cpu": 4000, "memory": 16 << 30}},
	})
	fmt.Println(best[0].Group)
	// Output: spot-4
}

func ExampleBalanceGroups() {
	zones := []score.NodeGroup{{Name: "a", Size: 1, Max: 3}, {Name: "b", Size: 3}, {Name: "c", Size: 6}}
	fmt.Println(score.BalanceGroups(zones, 4))
	// Output: [2 2 0]
}

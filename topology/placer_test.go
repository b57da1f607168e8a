package topology_test

import (
	"fmt"
	"math"
	"math/rand"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/topology"
)

func TestPlacerFollowsTheCluster(t *testing.T) {
	s := newFixture(t, "1 1|1")
	g := s.newGang(3, "rack")
	s.requireRejection(g)

	before := s.Checkpoint()
	s.addNode("new", "b0", "r0", 1)
	assert.Equal(t, "n0 n1 new", s.nodesOf(g))
	require.NoError(t, s.RemoveNode(s.findNode("n1")))
	s.requireRejection(g)

	moved, _ := s.Node(s.findNode("n2"))
	moved.Labels["rack"] = "r0"
	require.NoError(t, s.UpdateNode(s.findNode("n2"), moved))
	assert.Equal(t, "n0 n2 new", s.nodesOf(g))

	require.NoError(t, s.Rollback(before))
	assert.Equal(t, 2, s.requireRejection(g).Holds)

	other := newFixture(t, "1|1 1 1")
	g = other.newGang(3, "rack")
	other.CopyTo(s.Cluster)
	assert.Equal(t, "n1 n2 n3", s.nodesOf(g))
}

func TestDistance(t *testing.T) {
	s := newFixture(t, "1 1|1 || 1")
	s.addNode("namesake", "b1", "r0", 1)
	s.addNode("rackless1", "b0", "", 1)
	s.addNode("r0", "b0", "", 1)
	s.addNode("blockless1", "", "b0", 1)
	s.addNode("blockless2", "", "b0", 1)
	for pair, expected := range map[string]int{
		"n0 n0": 0, "n0 n1": 1, "n0 n2": 2, "n0 n3": 3, "n0 namesake": 3,
		"rackless1 r0": 2, "n0 r0": 2, "blockless1 blockless2": 1, "n0 blockless1": 3,
	} {
		a, b, _ := strings.Cut(pair, " ")
		assert.Equal(t, expected, s.fabric.Distance(s.Cluster, s.findNode(a), s.findNode(b)), pair)
	}
	assert.Equal(t, -1, s.fabric.Distance(s.Cluster, s.findNode("n0"), fit.NodeID{}))

	slurm, err := topology.ParseSlurm(strings.NewReader("SwitchName=s Nodes=n[0,3,99]"))
	require.NoError(t, err)
	assert.Equal(t, 1, slurm.Distance(s.Cluster, s.findNode("n0"), s.findNode("n3")))
	assert.Equal(t, 2, slurm.Distance(s.Cluster, s.findNode("n1"), s.findNode("n2")), "unlisted nodes share nothing")
}

func TestFromLabelsRejectsInvalidKeys(t *testing.T) {
	for expected, keys := range map[string][]string{
		"is empty": {"a", ""}, "given twice": {"a", "b", "a"}, "always the last": {topology.NodeLevel},
		"at most 16": strings.Split("abcdefghijklmnopq", ""),
	} {
		_, err := topology.FromLabels(keys...)
		assert.ErrorContains(t, err, expected)
	}
}

func TestTheDeepestAndFlattestFabricsWork(t *testing.T) {
	deep, err := topology.FromLabels(strings.Split("abcdefghijklmnop", "")...)
	require.NoError(t, err)
	for _, fabric := range []*topology.Fabric{deep, nil} {
		s := newFixture(t, "2 1 3")
		s.placer = topology.NewPlacer(s.Cluster, fabric)
		g := s.newGang(4, "")
		assert.Equal(t, "n1 n2 n2 n2", s.nodesOf(g))
		g.Parts = append(g.Parts, topology.Part{Shape: s.cpuShape(2), Count: 1})
		s.requirePlacement(g)
	}
}

func TestInvalidGangsReturnErrors(t *testing.T) {
	s := newFixture(t, "1")
	one, foreign := s.cpuShape(1), newFixture(t, "1").findNode("n0")
	part := func(p topology.Part) topology.Gang { return topology.Gang{Parts: []topology.Part{p}} }
	for expected, g := range map[string]topology.Gang{
		"no members": {},
		`Required: invalid level "row": expected one of ["block" "rack" "node"]`: s.newGang(1, "row"),
		`Preferred: invalid level "x"`:                                           {Preferred: "x"},
		`part 0: invalid level "x"`:                                              part(topology.Part{Shape: one, Count: 1, Within: "x"}),
		"Count -1":                                                               s.newGang(-1, ""),
		"Count 65537":                                                            s.newGang(topology.MaxMembers+1, ""),
		"257 parts":                                                              {Parts: make([]topology.Part, 257)},
		"Segment -1":                                                             part(topology.Part{Shape: one, Count: 1, Segment: -1}),
		"Within must":                                                            part(topology.Part{Shape: one, Count: 1, Segment: 1}),
		"2 entries for 1":                                                        part(topology.Part{Shape: one, Count: 1, Survivors: make([]fit.NodeID, 2)}),
		"shape: stale":                                                           part(topology.Part{Count: 1}),
		"rank 0: stale":                                                          part(topology.Part{Shape: one, Count: 2, Survivors: []fit.NodeID{foreign}}),
	} {
		assert.ErrorContains(t, s.placer.Best(new(topology.Result), g), expected)
	}
}

func TestAllowIsCalledOnlyForChosenNodes(t *testing.T) {
	s := newFixture(t, "1 1|1 1 1|1 1 1 1")
	var asked []string
	s.placer.SetFilter(fit.Filter{Allow: func(_ fit.Shape, n fit.NodeID) bool {
		asked = append(asked, s.NodeName(n))
		return s.NodeName(n) != "n1"
	}})
	assert.Equal(t, "n2 n3", s.nodesOf(s.newGang(2, "rack")))
	assert.Equal(t, []string{"n0", "n1", "n2", "n3"}, asked)
	assert.Equal(t, "the cluster holds 8 of 10", s.requireRejection(s.newGang(10, "")).String())
}

func TestScoresBreakOnlyTheLastTie(t *testing.T) {
	s := newFixture(t, "1 1|1 1|1 1 1")
	s.placer.SetScores(&[]int64{1, 1, 0, 3, math.MaxInt64, math.MaxInt64})
	assert.Equal(t, "n2 n3", s.nodesOf(s.newGang(2, "")))
	s.placer.SetScores(&[]int64{0, 0, 0, 0, math.MinInt64, 5, 4})
	assert.Equal(t, "n0 n1 n2 n3 n4 n5 n6", s.nodesOf(s.newGang(7, "")))
}

func TestAppendDomains(t *testing.T) {
	s := newFixture(t, "2 3|1 || 4")
	spell := func(level string, shape fit.Shape) (text string) {
		domains, err := s.placer.AppendDomains(nil, level, shape)
		require.NoError(t, err)
		for _, d := range domains {
			text += fmt.Sprintf("%s:%d/%d ", d.Name, d.Holds, len(d.Nodes))
		}
		return text
	}
	assert.Equal(t, "r0:2/2 r1:0/1 r2:2/1 ", spell("rack", s.cpuShape(2)))
	assert.Equal(t, "b0:0/3 b1:0/1 ", spell("block", fit.Shape{}))
	s.placer.SetFilter(fit.Filter{Allow: func(_ fit.Shape, n fit.NodeID) bool { return n != s.findNode("n3") }})
	assert.Equal(t, ":6/4 ", spell("", s.cpuShape(1)))
	_, err := s.placer.AppendDomains(nil, "row", s.cpuShape(1))
	assert.ErrorIs(t, err, fit.ErrInvalid)
	_, err = s.placer.AppendDomains(nil, "rack", newFixture(t, "").cpuShape(1))
	assert.ErrorIs(t, err, fit.ErrStale)
}

// newLargeFixture has 8 blocks of 8 racks of 8 nodes, and a gang of every kind.
func newLargeFixture(t testing.TB) (*fixture, map[string]topology.Gang) {
	s, r := newFixture(t, ""), rand.New(rand.NewSource(1))
	for i := range 512 {
		s.addNode(fmt.Sprint("n", i), fmt.Sprint("b", i/64), fmt.Sprint("r", i/8), r.Int63n(9))
	}
	related := func(r fit.Request, n int) topology.Gang {
		r.Resources, r.Labels = fit.Resources{"cpu": 2}, map[string]string{"app": "a"}
		return topology.Gang{Parts: []topology.Part{{Shape: s.compileShape(r), Count: n}}}
	}
	repair := s.newGang(6, "block")
	repair.Parts[0].Within, repair.Parts[0].Segment = "rack", 2
	s.startMembers(&repair.Parts[0], "n1 - - n9")
	return s, map[string]topology.Gang{
		"plain":    s.newGang(300, ""),
		"segments": {Parts: []topology.Part{{Shape: s.cpuShape(2), Count: 70, Within: "rack", Segment: 8}}},
		"repair":   repair,
		"leader":   {Parts: []topology.Part{{Shape: s.cpuShape(7), Count: 1}, {Shape: s.cpuShape(4), Count: 30}}, Required: "block"},
		"spread":   related(fit.Request{Spread: []fit.Spread{{Selector: appSelector("a"), TopologyKey: "block", MaxSkew: 1}}}, 100),
		"apart":    related(fit.Request{AntiAffinity: []fit.Term{{Selector: appSelector("a"), TopologyKey: "rack"}}}, 40),
		"together": related(fit.Request{Affinity: []fit.Term{{Selector: appSelector("a"), TopologyKey: "block"}}}, 90),
	}
}

func TestLargeGangsArePlacedOnAnyBudget(t *testing.T) {
	s, gangs := newLargeFixture(t)
	for name, g := range gangs {
		s.placer.SetWork(0)
		full, _ := s.requirePlacement(g)
		s.placer.SetWork(1)
		truncated, _ := s.requirePlacement(g)
		assert.Equal(t, full.Spans[0], truncated.Spans[0], name)
		t.Log(name, full.Spans, full.Proven, truncated.Spans, truncated.Proven)
	}
	result, _ := s.requirePlacement(gangs["spread"])
	assert.False(t, result.Proven)
}

func TestBestAllocatesNothing(t *testing.T) {
	s, gangs := newLargeFixture(t)
	gangs["refused"] = s.newGang(300, "rack")
	gangs["conflict"] = topology.Gang{Parts: []topology.Part{{Shape: s.cpuShape(5), Count: 5}, {Shape: s.cpuShape(6), Count: 4}}, Required: "rack"}
	s.placer.SetWork(500)
	var result topology.Result
	var domains []topology.Domain
	a, b, one := s.findNode("n0"), s.findNode("n511"), s.cpuShape(1)
	for _, allow := range []func(fit.Shape, fit.NodeID) bool{nil, func(_ fit.Shape, n fit.NodeID) bool { return n.Index()%7 != 0 }} {
		s.placer.SetFilter(fit.Filter{Allow: allow})
		assert.Zero(t, alloctest.Mallocs(20, func() {
			for _, g := range gangs {
				_ = s.placer.Best(&result, g)
			}
		}))
		s.placer.SetScores(&[]int64{3, 1, 2})
	}
	g := s.newGang(40, "")
	assert.Zero(t, alloctest.Mallocs(2000, func() {
		_ = s.placer.Best(&result, g)
		domains, _ = s.placer.AppendDomains(domains[:0], "rack", one)
		s.fabric.Distance(s.Cluster, a, b)
	}))
}

// The race detector sees any write; the log sees a change that was undone.
func TestPlacersShareOneCluster(t *testing.T) {
	s, gangs := newLargeFixture(t)
	log := (*state.Cluster)(s.Cluster).ChangeLog()
	before := log.Position()
	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			placer := topology.NewPlacer(s.Cluster, s.fabric)
			placer.SetWork(500)
			for _, g := range gangs {
				assert.NoError(t, placer.Best(new(topology.Result), g))
			}
		})
	}
	readers.Wait()
	assert.Equal(t, before, log.Position())
}

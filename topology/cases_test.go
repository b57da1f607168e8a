package topology_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/topology"
)

// A fixture is a cluster of blocks and racks, with a placer.
type fixture struct {
	t testing.TB
	*fit.Cluster
	fabric *topology.Fabric
	placer *topology.Placer
}

// newFixture builds a cluster from a list of each node's CPUs, in which "|" separates racks and
// "||" separates blocks. Nodes are n0, n1...; racks r0, r1...; blocks b0, b1...
func newFixture(t testing.TB, layoutText string) *fixture {
	fabric, err := topology.FromLabels("block", "rack")
	require.NoError(t, err)
	s := &fixture{t: t, Cluster: fit.NewCluster(), fabric: fabric}
	s.placer = topology.NewPlacer(s.Cluster, fabric)
	racks := 0
	for b, block := range strings.Split(layoutText, "||") {
		for rack := range strings.SplitSeq(block, "|") {
			for field := range strings.FieldsSeq(rack) {
				cpus, err := strconv.ParseInt(field, 10, 64)
				require.NoError(t, err)
				s.addNode(fmt.Sprint("n", s.NumNodes()), fmt.Sprint("b", b), fmt.Sprint("r", racks), cpus)
			}
			racks++
		}
	}
	return s
}

func (s *fixture) addNode(name, block, rack string, cpus int64) fit.NodeID {
	labels := map[string]string{"block": block, "rack": rack, "host": name}
	node, err := s.AddNode(fit.Node{Name: name, Labels: labels, Capacity: fit.Resources{"cpu": cpus}})
	require.NoError(s.t, err)
	return node
}

func (s *fixture) findNode(name string) fit.NodeID {
	node, ok := s.LookupNode(name)
	require.True(s.t, ok, name)
	return node
}

func (s *fixture) compileShape(r fit.Request) fit.Shape {
	shape, err := s.Compile(r)
	require.NoError(s.t, err)
	return shape
}

func (s *fixture) cpuShape(n int64) fit.Shape {
	return s.compileShape(fit.Request{Resources: fit.Resources{"cpu": n}})
}

// newGang returns a gang of n members of one CPU.
func (s *fixture) newGang(n int, required string) topology.Gang {
	return topology.Gang{Parts: []topology.Part{{Shape: s.cpuShape(1), Count: n}}, Required: required}
}

// startMembers runs members of a part on the named nodes; "-" is a failed one.
func (s *fixture) startMembers(part *topology.Part, names string) {
	for name := range strings.FieldsSeq(names) {
		var node fit.NodeID
		if name != "-" {
			node = s.findNode(name)
			_, err := s.Record("", part.Shape, fit.Pick{Node: node})
			require.NoError(s.t, err)
		}
		part.Survivors = append(part.Survivors, node)
	}
}

// acceptsMembers reports whether the cluster takes the members in the order given.
func (s *fixture) acceptsMembers(g topology.Gang, members []topology.Member) bool {
	defer func(cp fit.Checkpoint) { require.NoError(s.t, s.Rollback(cp)) }(s.Checkpoint())
	for _, m := range members {
		if _, err := s.Place("", g.Parts[m.Part].Shape, m.Pick); err != nil {
			return false
		}
	}
	return true
}

// requirePlacement returns the result for a gang that fits, and its nodes by part and rank.
func (s *fixture) requirePlacement(g topology.Gang) (result topology.Result, nodes string) {
	s.t.Helper()
	require.NoError(s.t, s.placer.Best(&result, g), result.Refusal)
	require.True(s.t, s.acceptsMembers(g, result.Members))
	var names []string
	for _, m := range slices.SortedFunc(slices.Values(result.Members), func(a, b topology.Member) int {
		return (a.Part-b.Part)*topology.MaxMembers + a.Rank - b.Rank
	}) {
		names = append(names, s.NodeName(m.Pick.Node))
	}
	return result, strings.Join(names, " ")
}

func (s *fixture) nodesOf(g topology.Gang) string {
	s.t.Helper()
	_, nodes := s.requirePlacement(g)
	return nodes
}

func (s *fixture) requireRejection(g topology.Gang) topology.Refusal {
	s.t.Helper()
	var result topology.Result
	require.ErrorIs(s.t, s.placer.Best(&result, g), fit.ErrNoFit)
	require.Empty(s.t, result.Members)
	return result.Refusal
}

func TestFewestRacksBeatTheTightestBlock(t *testing.T) {
	s := newFixture(t, "1|1|1 || 1 1|1 1")
	g := s.newGang(3, "")
	g.Preferred = "rack"
	result, _ := s.requirePlacement(g)
	assert.Equal(t, topology.Result{Members: result.Members, Spans: []int{1, 2, 3}, Level: "block", Domain: "b1", Proven: true}, result)
	g.Preferred = "block"
	result, _ = s.requirePlacement(g)
	assert.True(t, result.MetPreferred)
}

func TestFewestRacksBeatTheLargestBlock(t *testing.T) {
	s := newFixture(t, "1|1|1|1 || 1 1 1 || 1 1 1")
	result, _ := s.requirePlacement(s.newGang(6, ""))
	assert.Equal(t, []int{2, 2, 6}, result.Spans)
	assert.Empty(t, result.Level)
}

func TestFewestHostsBeatTheTightestRack(t *testing.T) {
	s := newFixture(t, "1 1 1 1|4 1")
	assert.Equal(t, "n4 n4 n4 n4", s.nodesOf(s.newGang(4, "rack")))
}

func TestEqualChoicesLeaveLargeDomainsFree(t *testing.T) {
	s := newFixture(t, "1 1|1 1 1 1 || 1 1 1 1|1 || 1 1 1|1 1")
	assert.Equal(t, "n11 n12 n13", s.nodesOf(s.newGang(3, "")), "the tighter rack of the two tightest blocks")
}

func TestPartsThatEachNeedARackAreFittedTogether(t *testing.T) {
	s := newFixture(t, "1 1 1|1 1 1 1")
	var g topology.Gang
	for _, n := range []int{2, 2, 3} {
		g.Parts = append(g.Parts, topology.Part{Shape: s.cpuShape(1), Count: n, Within: "rack"})
	}
	result, nodes := s.requirePlacement(g)
	assert.Equal(t, "n3 n4 n5 n6 n0 n1 n2", nodes)
	assert.True(t, result.Proven)
}

func TestTheLeaderTakesWhatWorkersCannotUse(t *testing.T) {
	s := newFixture(t, "2 4 3")
	g := topology.Gang{Parts: []topology.Part{{Shape: s.cpuShape(1), Count: 1}, {Shape: s.cpuShape(2), Count: 4}}}
	assert.Equal(t, "n2 n0 n1 n1 n2", s.nodesOf(g))
}

func TestTheShortSegmentIsPlacedAndRankedLast(t *testing.T) {
	for layoutText, expected := range map[string]string{
		"4|4|2":        "n0 n0 n0 n0 n1 n1 n1 n1 n2 n2",
		"2|4 || 4":     "n2 n2 n2 n2 n1 n1 n1 n1 n0 n0",
		"3 3|1 || 2 2": "n3 n3 n4 n4 n0 n0 n0 n1 n1 n1",
	} {
		s := newFixture(t, layoutText)
		g := s.newGang(10, "")
		g.Parts[0].Within, g.Parts[0].Segment = "rack", 4
		assert.Equal(t, expected, s.nodesOf(g), layoutText)
	}
}

func TestRanksFollowTheFabricNotTheOrderOfAdding(t *testing.T) {
	s := newFixture(t, "")
	for _, n := range []string{"a10 r2", "b1 r10", "a9 r2", "a8 r10", "a11 r2"} {
		name, rack, _ := strings.Cut(n, " ")
		s.addNode(name, "b0", rack, 1)
	}
	assert.Equal(t, "a9 a10 a11 a8 b1", s.nodesOf(s.newGang(5, "")))
}

func TestAReplacementStaysInTheSurvivorsRack(t *testing.T) {
	s := newFixture(t, "1|1 8|1 1")
	g := s.newGang(2, "rack")
	s.startMembers(&g.Parts[0], "- n1")
	result, nodes := s.requirePlacement(g)
	assert.Equal(t, "n2", nodes)
	assert.Equal(t, []int{1, 1, 2}, result.Spans)

	require.NoError(t, s.SetCordoned(s.findNode("n2"), true))
	assert.Equal(t, "the best rack (r1) holds 0 of 1", s.requireRejection(g).String())
}

func TestReplacementsGoBesideTheirNeighbours(t *testing.T) {
	s := newFixture(t, "1 1 1|1 1 1")
	g := s.newGang(6, "")
	s.startMembers(&g.Parts[0], "- n3 n5 n0 - n2")
	assert.Equal(t, "n4 n1", s.nodesOf(g))
}

func TestRunningMembersInDifferentDomainsAreRejected(t *testing.T) {
	s := newFixture(t, "2|2")
	g := s.newGang(3, "rack")
	s.startMembers(&g.Parts[0], "n0 n1")
	assert.Equal(t, "the survivors are not in one rack", s.requireRejection(g).String())
}

func TestRefusalReportsTheLargestDomain(t *testing.T) {
	s := newFixture(t, "2 1|3 3|5")
	segments := s.newGang(12, "")
	segments.Parts[0].Within, segments.Parts[0].Segment = "rack", 4
	parts := topology.Gang{Parts: []topology.Part{{Shape: s.cpuShape(2), Count: 1}, {Shape: s.cpuShape(3), Count: 2}}, Required: "rack"}
	tooBig := topology.Gang{Parts: []topology.Part{{Shape: s.cpuShape(1), Count: 1}, {Shape: s.cpuShape(4), Count: 4}}}
	for _, c := range []struct {
		gang   topology.Gang
		reason topology.Cause
		part   int
		text   string
	}{
		{s.newGang(8, "rack"), topology.CauseScatter, 0, "the best rack (r1) holds 6 of 8"},
		{s.newGang(15, "rack"), topology.CauseShortage, 0, "the best rack (r1) holds 6 of 15"},
		{s.newGang(15, ""), topology.CauseShortage, 0, "the cluster holds 14 of 15"},
		{segments, topology.CauseSegments, 0, "the cluster holds 8 of 12 in whole segments"},
		{parts, topology.CauseConflict, -1, "the best rack (r1) holds 2 of 3 once the members count against each other"},
		{tooBig, topology.CauseShortage, 1, "the cluster holds 1 of 4"},
	} {
		r := s.requireRejection(c.gang)
		assert.Equal(t, []any{c.reason, c.part, c.text}, []any{r.Cause, r.Part, r.String()})
	}
	empty := newFixture(t, "")
	assert.Equal(t, "the cluster holds 0 of 2", empty.requireRejection(empty.newGang(2, "rack")).String())
}

func appSelector(name string) []fit.Requirement {
	return []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{name}}}
}

func TestMembersCountAgainstEachOther(t *testing.T) {
	for name, c := range map[string]struct {
		rules fit.Request
		most  int
		spans []int // of three members
	}{
		"port":               {fit.Request{Ports: []fit.Port{{Number: 80}}}, 5, []int{1, 2, 3}},
		"host anti-affinity": {fit.Request{AntiAffinity: []fit.Term{{Selector: appSelector("a"), TopologyKey: "host"}}}, 5, []int{1, 2, 3}},
		"rack anti-affinity": {fit.Request{AntiAffinity: []fit.Term{{Selector: appSelector("a"), TopologyKey: "rack"}}}, 3, []int{2, 3, 3}},
		"rack affinity":      {fit.Request{Affinity: []fit.Term{{Selector: appSelector("a"), TopologyKey: "rack"}}}, 8, []int{1, 1, 1}},
		"block spread":       {fit.Request{Spread: []fit.Spread{{Selector: appSelector("a"), TopologyKey: "block", MaxSkew: 1}}}, 7, []int{2, 2, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t, "4 4|2 2 || 3")
			c.rules.Resources, c.rules.Labels = fit.Resources{"cpu": 1}, map[string]string{"app": "a"}
			gang := func(n int) topology.Gang {
				return topology.Gang{Parts: []topology.Part{{Shape: s.compileShape(c.rules), Count: n}}}
			}
			result, _ := s.requirePlacement(gang(3))
			assert.Equal(t, c.spans, result.Spans)
			s.requirePlacement(gang(c.most))
			assert.Equal(t, c.most, s.requireRejection(gang(c.most+1)).Holds)
		})
	}
}

func TestWorkersWithAffinityFollowTheirLeader(t *testing.T) {
	s := newFixture(t, "1|1 1|1 1 1")
	one := fit.Resources{"cpu": 1}
	worker := s.compileShape(fit.Request{Resources: one, Affinity: []fit.Term{{Selector: appSelector("lead"), TopologyKey: "rack"}}})
	leader := s.compileShape(fit.Request{Resources: one, Labels: map[string]string{"app": "lead"}})
	result, _ := s.requirePlacement(topology.Gang{Parts: []topology.Part{{Shape: worker, Count: 2}, {Shape: leader, Count: 1}}})
	assert.Equal(t, 1, result.Members[0].Part)
	assert.Equal(t, "r2", result.Domain)
}

func TestSharesOfDevicesAreCountedByDevice(t *testing.T) {
	s := newFixture(t, "")
	_, err := s.AddNode(fit.Node{Name: "g", GPUs: gpu.Devices{Count: 2}})
	require.NoError(t, err)
	allocation := func(n, count int) topology.Part {
		return topology.Part{Shape: s.compileShape(fit.Request{GPU: gpu.Request{Share: n}}), Count: count}
	}
	assert.Equal(t, 2, s.requireRejection(topology.Gang{Parts: []topology.Part{allocation(600, 3)}}).Holds)
	s.requirePlacement(topology.Gang{Parts: []topology.Part{allocation(400, 2), allocation(600, 2)}}) // not with both 400s first

	var result topology.Result
	require.ErrorIs(t, s.placer.Best(&result, topology.Gang{Parts: []topology.Part{allocation(500, 1), allocation(600, 2)}}), fit.ErrNoFit)
	assert.False(t, result.Proven, "the search does not try every device")
}

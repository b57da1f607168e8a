package fit_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/model"
)

func TestNodeReturnsWhatWasAdded(t *testing.T) {
	b := newFixture(t)
	b.addNode(fit.Node{Capacity: cpu(1)})
	spec := fit.Node{Name: "a", Capacity: fit.Resources{"memory": 10, "disk": 0}, Labels: map[string]string{"zone": ""}, Cordoned: true,
		Taints: []fit.Taint{{Key: "b", Effect: fit.NoExecute}, {Key: "a", Value: "1", Effect: fit.PreferNoSchedule}},
		GPUs:   gpu.Devices{Count: 2, Model: "t4"}, GPUResource: gen.OtherGPU,
		Limits: map[string]fit.Limit{"memory": {Overcommit: 150}, "cpu": {Ceiling: 80}, fit.Pods: {Ceiling: 50}}}
	id := b.addNode(spec)
	got, _ := b.Node(id)
	assert.Equal(t, spec, got)

	value, ok := b.Label(id, "zone")
	assert.True(t, ok && value == "")
	_, ok = b.Label(id, "rack")
	assert.False(t, ok)
}

// mutateRequest changes, in place, something in each map and slice of a request.
func mutateRequest(r fit.Request) {
	clear(r.Resources)
	clear(r.ScoreAs)
	clear(r.NodeSelector)
	clear(r.Labels)
	clear(r.NamespaceLabels)
	clear(r.GPU.Models)
	clear(r.Unchecked)
	clear(r.Tolerations)
	clear(r.Ports)
	nodeTerms, terms := r.NodeAffinity, slices.Concat(r.Affinity, r.AntiAffinity)
	var requirements []fit.Requirement
	for _, k := range r.Constraints {
		nodeTerms = slices.Concat(nodeTerms, k.Terms)
	}
	for _, p := range r.PreferredNodes {
		nodeTerms = slices.Concat(nodeTerms, []fit.NodeTerm{p.Term})
	}
	for _, p := range r.Preferred {
		terms = append(terms, p.Term)
	}
	for _, t := range nodeTerms {
		requirements = append(requirements, t.Labels...)
		clear(t.Names)
		clear(t.NotNames)
	}
	for _, t := range terms {
		requirements = slices.Concat(requirements, t.Selector, t.NamespaceSelector)
		clear(t.Namespaces)
	}
	for _, s := range r.Spread {
		requirements = append(requirements, s.Selector...)
	}
	for _, q := range requirements {
		clear(q.Values)
	}
}

func TestClusterKeepsNoneOfTheCallersMemory(t *testing.T) {
	b, reference := newFixture(t), newFixture(t)
	g, same := gen.New(1, gen.Ordinary), gen.New(1, gen.Ordinary)
	for range 200 {
		r, untouched := g.Request(), same.Request()
		s := b.compile(r)
		require.Equal(t, untouched, r, "Compile changed its argument")
		mutateRequest(r)
		returned, _ := b.Request(s)
		mutateRequest(returned)

		got, _ := b.Request(s)
		expected, _ := reference.Request(reference.compile(untouched))
		require.Equal(t, expected, got)
	}
}

func TestEqualRequestsShareAShape(t *testing.T) {
	b := newFixture(t)
	zones := func(values ...string) []fit.NodeTerm {
		return []fit.NodeTerm{{Labels: []fit.Requirement{{Key: "zone", Operator: fit.In, Values: values}}}}
	}
	distinct := map[fit.Shape]bool{}
	pairs := [][2]fit.Request{
		{{}, {Resources: fit.Resources{"cpu": 0, fit.Pods: 1}, Labels: map[string]string{}, GPUResource: "unused"}},
		{{Resources: cpu(1)}, {Resources: cpu(1), ScoreAs: cpu(1)}},
		{{Ports: []fit.Port{{Number: 80}}}, {Ports: []fit.Port{{Number: 80, Protocol: "TCP", IP: "0.0.0.0"}}}},
		{{NodeAffinity: zones("a", "b")}, {NodeAffinity: zones("b", "a", "b")}},
		{{NodeAffinity: zones("ab")}, {NodeAffinity: zones("ab")}},
		{{GPU: gpu.Request{Count: 1}}, {GPU: gpu.Request{Count: 1}, GPUResource: fit.GPU}},
	}
	for _, pair := range pairs {
		assert.Equal(t, b.compile(pair[0]), b.compile(pair[1]), "%+v", pair)
		distinct[b.compile(pair[0])] = true
	}
	assert.Len(t, distinct, len(pairs))
}

// A field that the key left out would give two requests one shape, and the second
// the answers of the first.
func TestEveryFieldDistinguishesShapes(t *testing.T) {
	app := []fit.Requirement{{Key: "app", Operator: fit.Exists}}
	term := fit.Term{TopologyKey: "zone"}
	requests := []fit.Request{{}, {Resources: cpu(1)}, {ScoreAs: cpu(1)}, {Resources: fit.Resources{fit.Pods: 0}},
		{GPU: gpu.Request{Count: 1}, GPUResource: gen.OtherGPU}, {NodeName: "a"}, {NodeSelector: map[string]string{"a": ""}},
		{Namespace: "a"}, {NamespaceLabels: map[string]string{"a": ""}}, {Labels: map[string]string{"a": ""}},
		{Terminating: true}, {Waive: fit.RuleCordon}, {Unchecked: []string{"cpu"}},
		{Constraints: []fit.Constraint{{}}}, {Constraints: []fit.Constraint{{Reason: "a"}}},
		{PreferredNodes: []fit.NodePreference{{Weight: 2}}}, {Preferred: []fit.Preference{{Weight: 2, Term: term}}}}
	for _, g := range []gpu.Request{{Count: 1}, {Count: 2}, {Share: 1}, {Profile: "a"}, {Count: 1, Models: []string{"a"}}, {Count: 1, Include: 1},
		{Count: 1, MinLink: gpu.NVLink}, {Count: 1, MinNIC: gpu.NVLink}, {Count: 1, MaxNUMA: 1}} {
		requests = append(requests, fit.Request{GPU: g})
	}
	above := func(bound string) []fit.Requirement {
		return []fit.Requirement{{Key: "a", Operator: fit.Gt, Values: []string{bound}}}
	}
	for _, n := range []fit.NodeTerm{{Labels: app}, {Labels: above("1")}, {Labels: above("2")}, {Names: []string{"a"}}, {NotNames: []string{"a"}}} {
		requests = append(requests, fit.Request{NodeAffinity: []fit.NodeTerm{n}}, fit.Request{Constraints: []fit.Constraint{{Terms: []fit.NodeTerm{n}}}},
			fit.Request{PreferredNodes: []fit.NodePreference{{Weight: 2, Term: n}}}, fit.Request{PreferredNodes: []fit.NodePreference{{Weight: 1, Term: n}}})
	}
	for _, o := range []fit.Toleration{{}, {Key: "a"}, {Value: "a"}, {Effect: fit.NoExecute}, {AnyValue: true}} {
		requests = append(requests, fit.Request{Tolerations: []fit.Toleration{o}})
	}
	for _, p := range []fit.Port{{Number: 1}, {Number: 2}, {Number: 1, Protocol: "UDP"}, {Number: 1, IP: "::"}} {
		requests = append(requests, fit.Request{Ports: []fit.Port{p}})
	}
	for _, o := range []fit.Term{term, {TopologyKey: "rack"}, {TopologyKey: "zone", Selector: app}, {TopologyKey: "zone", Namespaces: []string{"a"}},
		{TopologyKey: "zone", Namespaces: []string{""}, NamespaceSelector: app}, {TopologyKey: "zone", Namespaces: []string{""}, AllNamespaces: true}} {
		requests = append(requests, fit.Request{Affinity: []fit.Term{o}}, fit.Request{AntiAffinity: []fit.Term{o}}, fit.Request{Preferred: []fit.Preference{{Weight: 1, Term: o}}})
	}
	for _, s := range []fit.Spread{{}, {Selector: app}, {TopologyKey: "s"}, {MaxSkew: 1}, {MinDomains: 2}, {Soft: true}, {Soft: true, KeyOptional: true},
		{IgnoreNodeAffinity: true}, {HonorTaints: true}} {
		s.TopologyKey += "zone"
		s.MaxSkew++
		requests = append(requests, fit.Request{Spread: []fit.Spread{s}})
	}
	b, seen := newFixture(t), map[fit.Shape]fit.Request{}
	for _, r := range requests {
		s := b.compile(r)
		require.NotContains(t, seen, s, "%+v has the shape of %+v", r, seen[s])
		seen[s] = r
	}
}

func TestShrinkingAShareKeepsItsDevice(t *testing.T) {
	b := newFixture(t)
	n := b.addNode(fit.Node{GPUs: gpu.Devices{Count: 2}})
	var p fit.Placement
	for range 2 {
		var err error
		p, err = b.Record("", b.compile(fit.Request{GPU: gpu.Request{Share: 900}}), fit.Pick{Node: n, GPUs: gpu.Grant{Devices: gpu.SetOf(1)}})
		require.NoError(t, err)
	}
	require.NoError(t, b.Resize(p, b.compile(fit.Request{GPU: gpu.Request{Share: 500}})))
	devices := b.GPUs(n)
	assert.Equal(t, []int{1000, -400}, []int{devices.Free(0), devices.Free(1)})
}

func TestRecordRejectsUnrequestedDevices(t *testing.T) {
	b := newFixture(t)
	n := b.addNode(fit.Node{GPUs: gpu.Devices{Count: 1}})
	_, err := b.Record("", b.compile(fit.Request{}), fit.Pick{Node: n, GPUs: gpu.Grant{Devices: gpu.SetOf(0)}})
	require.ErrorIs(t, err, fit.ErrInvalid)
	assert.NotEmpty(t, b.feasibleNames(fit.Request{GPU: gpu.Request{Count: 1}}))
}

func TestGrowingAPlacementUsesUpHeadroom(t *testing.T) {
	b := newFixture(t)
	n := b.addNode(fit.Node{Capacity: cpu(100), Limits: map[string]fit.Limit{"cpu": {Ceiling: 80}}})
	first, second := b.recordRequest(n, fit.Request{Resources: cpu(10)}), b.recordRequest(n, fit.Request{Resources: cpu(10)})
	require.NoError(t, b.SetUsage(n, cpu(70)))
	require.NoError(t, b.Resize(first, b.compile(fit.Request{Resources: cpu(20)})))
	assert.ErrorIs(t, b.Resize(second, b.compile(fit.Request{Resources: cpu(11)})), fit.ErrNoFit)
}

func TestLoopsMayRemoveWhatTheyWereGiven(t *testing.T) {
	c, _ := gen.New(1, gen.Ordinary).Cluster(70, 8, 4)
	require.Positive(t, c.NumPlacements())
	for id := range c.Nodes() {
		for p := range c.Placements(id) {
			require.NoError(t, c.Release(p))
		}
	}
	assert.Zero(t, c.NumPlacements())
	for id := range c.Nodes() {
		require.NoError(t, c.RemoveNode(id))
	}
	assert.Zero(t, c.NumNodes())
}

func TestRollbackRestoresIndexesAcrossGrowth(t *testing.T) {
	g := gen.New(2, gen.Ordinary)
	c, shapes := g.Cluster(60, 8, 4)
	before, cp := model.FromCluster(c), c.Checkpoint()
	for range 200 {
		id, err := c.AddNode(g.Node())
		require.NoError(t, err)
		_, err = c.Record("", gen.One(g, shapes...), fit.Pick{Node: id})
		require.NoError(t, err)
		if g.OneIn(3) {
			require.NoError(t, c.RemoveNode(gen.One(g, slices.Collect(c.Nodes())...)))
		}
	}
	require.NoError(t, c.Rollback(cp))
	assert.NoError(t, before.Diff(c))
}

func TestResourceIsFreedWithLastReference(t *testing.T) {
	b := newFixture(t)
	assert.Empty(t, b.ResourceNames())
	n, s := b.addNode(fit.Node{Capacity: cpu(1)}), b.compile(fit.Request{Resources: fit.Resources{"disk": 1}})
	require.NoError(t, b.SetLimit("memory", fit.Limit{Ceiling: 80}))
	assert.Equal(t, []string{"cpu", "disk", "memory", fit.Pods}, b.ResourceNames())

	require.NoError(t, b.RemoveNode(n))
	require.NoError(t, b.Forget(s))
	require.NoError(t, b.SetLimit("memory", fit.Limit{}))
	assert.Equal(t, []string{fit.Pods}, b.ResourceNames())
}

func TestNodeSetDoesNotInheritAnIndex(t *testing.T) {
	b := newFixture(t)
	old := b.addNode(fit.Node{})
	var set fit.NodeSet
	set.Add(old)
	set.Add(fit.NodeID{})
	require.NoError(t, b.RemoveNode(old))
	reused := b.addNode(fit.Node{})
	require.Equal(t, old.Index(), reused.Index())

	set.Remove(reused)
	assert.Equal(t, []fit.NodeID{old}, slices.Collect(set.All()))
	assert.False(t, set.Has(reused) || set.Has(fit.NodeID{}))
	set.Remove(old)
	assert.Zero(t, set.Len())
}

func TestStaleHandlesReturnZeroValues(t *testing.T) {
	b, other := newFixture(t), newFixture(t)
	b.recordRequest(b.addNode(fit.Node{Capacity: cpu(1), GPUs: gpu.Devices{Count: 1}}), fit.Request{})
	for _, n := range []fit.NodeID{{}, other.addNode(fit.Node{})} {
		_, labelled := b.Label(n, gen.Host)
		assert.False(t, labelled)
		assert.Empty(t, b.NodeName(n))
		assert.Zero(t, b.Balance(n, "cpu"))
		assert.Zero(t, b.GPUs(n))
		assert.Empty(t, slices.Collect(b.Placements(n)))
	}
	_, known := b.Request(other.compile(fit.Request{}))
	_, named := b.LookupNode("absent")
	assert.False(t, known || named)
}

package repack_test

import (
	"context"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

// A packFixture is a cluster, packing options and the demands to pack.
type packFixture struct {
	t *testing.T
	*fit.Cluster
	repack.PackOptions
	demands []repack.Demand
}

func newPackFixture(t *testing.T, types ...repack.NodeType) *packFixture {
	return &packFixture{t: t, Cluster: fit.NewCluster(), PackOptions: repack.PackOptions{Types: types}}
}

func newCPUType(name string, cpu int64, price float64) repack.NodeType {
	return repack.NodeType{Name: name, Price: price, Node: fit.Node{Capacity: fit.Resources{"cpu": cpu}}}
}

func (s *packFixture) compileShape(r fit.Request) fit.Shape {
	shape, err := s.Compile(r)
	require.NoError(s.t, err)
	return shape
}

func (s *packFixture) addDemand(count int, r fit.Request) {
	s.demands = append(s.demands, repack.Demand{Shape: s.compileShape(r), Count: count})
}

func (s *packFixture) addCPUDemand(count int, cpu int64) {
	s.addDemand(count, fit.Request{Resources: fit.Resources{"cpu": cpu}})
}

func (s *packFixture) addNode(name string, cpu int64) fit.NodeID {
	id, err := s.AddNode(fit.Node{Name: name, Capacity: fit.Resources{"cpu": cpu}})
	require.NoError(s.t, err)
	return id
}

func (s *packFixture) newPacker() *repack.Packer {
	packer, err := repack.NewPacker(s.Cluster, s.PackOptions)
	require.NoError(s.t, err)
	return packer
}

// runPack returns a packing that has passed check.
func (s *packFixture) runPack() *repack.Packing {
	s.t.Helper()
	var p repack.Packing
	require.NoError(s.t, s.newPacker().Pack(s.t.Context(), &p, s.demands...))
	require.NoError(s.t, s.checkPacking(&p))
	return &p
}

func addedTypeNames(p *repack.Packing) (names []string) {
	for _, a := range p.Added {
		names = append(names, a.Type)
	}
	return names
}

func TestPackBeatsFirstFitDecreasing(t *testing.T) {
	s := newPackFixture(t, newCPUType("node", 10, 0))
	s.addCPUDemand(2, 4)
	s.addCPUDemand(4, 3)
	p := s.runPack()
	assert.Len(t, p.Added, 2)
	assert.Equal(t, 2.0, p.Bound)
	assert.False(t, p.CutShort)
}

func TestPackMixesTypes(t *testing.T) {
	s := newPackFixture(t, newCPUType("large", 16, 16), newCPUType("small", 4, 5))
	s.addCPUDemand(5, 4)
	p := s.runPack()
	assert.ElementsMatch(t, []string{"large", "small"}, addedTypeNames(p))
	assert.Equal(t, 21.0, p.Cost)
}

func TestPackLeavesRoomForDaemons(t *testing.T) {
	s := newPackFixture(t, newCPUType("16", 16000, 16), newCPUType("32", 32000, 32))
	for k := range s.Types {
		s.Types[k].Daemons = []fit.Shape{s.compileShape(fit.Request{Resources: fit.Resources{"cpu": 1500}})}
	}
	s.addCPUDemand(1, 15000)
	assert.Equal(t, []string{"32"}, addedTypeNames(s.runPack()))

	s.Types = s.Types[:1]
	p := s.runPack()
	assert.Empty(t, p.Added)
	assert.False(t, p.CutShort)
	assert.Equal(t, "[1 left over: node types: 1 Insufficient cpu]", fmt.Sprint(p.Leftovers))
}

func TestEstimatesFeedExpanders(t *testing.T) {
	group := func(name string, cpu, memory int64, gpus int) repack.NodeType {
		return repack.NodeType{Name: name, Node: fit.Node{Capacity: fit.Resources{"cpu": cpu, "memory": memory}, GPUs: gpu.Devices{Count: gpus}}}
	}
	chosen := func(s *packFixture, e score.Expander) (names []string) {
		estimates, err := s.newPacker().AppendEstimates(t.Context(), nil, s.demands...)
		require.NoError(t, err)
		for _, best := range e(estimates) {
			names = append(names, best.Group)
		}
		return names
	}
	s := newPackFixture(t, group("plain", 8, 32, 0), group("gpu", 4, 16, 1))
	s.addDemand(1, fit.Request{Resources: fit.Resources{"cpu": 3, "memory": 12}})
	assert.Equal(t, []string{"plain"}, chosen(s, score.ExpandLeastIdle()))
	assert.Equal(t, []string{"gpu"}, chosen(s, score.ExpandLeastWaste()))

	s = newPackFixture(t, group("one", 8, 32, 1), group("eight", 8, 32, 8))
	s.addDemand(1, fit.Request{GPU: gpu.Request{Count: 1}})
	assert.Equal(t, []string{"one"}, chosen(s, score.ExpandLeastIdle()))
	assert.Equal(t, []string{"one", "eight"}, chosen(s, score.ExpandLeastWaste()))
}

func TestEstimatesLeaveOutWhatTheClusterHolds(t *testing.T) {
	s := newPackFixture(t, newCPUType("tiny", 2, 1), newCPUType("large", 8, 3))
	s.addNode("a", 5)
	s.addCPUDemand(4, 4)
	estimates, err := s.newPacker().AppendEstimates(t.Context(), nil, s.demands...)
	require.NoError(t, err)
	assert.Zero(t, estimates[0].Nodes)
	assert.Equal(t, score.Estimate{Group: "large", Nodes: 2, Placed: 3, Price: 3,
		Capacity: fit.Resources{"cpu": 8}, Requested: fit.Resources{"cpu": 12, fit.Pods: 3}}, estimates[1])
}

func TestPackUsesFreeRoomFirst(t *testing.T) {
	s := newPackFixture(t, newCPUType("new", 10, 1))
	a := s.addNode("a", 10)
	s.addNode("new-1", 4)
	s.addCPUDemand(1, 4)
	s.addCPUDemand(2, 5)
	assert.Empty(t, s.runPack().Added)

	s.Filter.Allow = func(_ fit.Shape, n fit.NodeID) bool { return n != a }
	assert.Equal(t, []repack.Addition{{Name: "new-2", Type: "new"}}, s.runPack().Added)
}

func TestPackKeepsHeadroom(t *testing.T) {
	s := newPackFixture(t, newCPUType("node", 10, 0))
	require.NoError(t, s.SetLimit("cpu", fit.Limit{Ceiling: 80}))
	s.addCPUDemand(6, 3)
	assert.Len(t, s.runPack().Added, 3)
}

func TestLeftoversGiveEachTypesReason(t *testing.T) {
	s := newPackFixture(t, newCPUType("small", 2, 1), newCPUType("scarce", 4, 1), newCPUType("banned", 4, 1), newCPUType("tainted", 4, 1))
	s.Types[1].Max = 2
	s.Types[3].Node.Taints = []fit.Taint{{Key: "spot", Effect: fit.NoSchedule}}
	s.AllowType = func(_ fit.Shape, t int) bool { return t != 2 }
	s.addCPUDemand(5, 3)
	assert.Equal(t, "[3 left over: node types: 1 node(s) had untolerated taint(s), 1 Insufficient cpu, 1 not allowed, 1 at the maximum; nodes: 2 Insufficient cpu]",
		fmt.Sprint(s.runPack().Leftovers))
}

func TestPackSeesSeparateDevices(t *testing.T) {
	s := newPackFixture(t, repack.NodeType{Name: "two", Node: fit.Node{GPUs: gpu.Devices{Count: 2}}})
	s.addDemand(6, fit.Request{GPU: gpu.Request{Share: 600}}) // three would fit a node's total
	s.addDemand(6, fit.Request{GPU: gpu.Request{Share: 400}})
	assert.Len(t, s.runPack().Added, 3)
}

func newAppRequest(app string, cpu int64) fit.Request {
	return fit.Request{Resources: fit.Resources{"cpu": cpu}, Labels: map[string]string{"app": app}}
}

func selectApp(app string) []fit.Requirement {
	return []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{app}}}
}

func TestPackFollowsRelations(t *testing.T) {
	zoned := func(t *testing.T) *packFixture {
		s := newPackFixture(t, newCPUType("a", 10, 1), newCPUType("b", 10, 2), newCPUType("c", 10, 3))
		for k := range s.Types {
			s.Types[k].Node.Labels = map[string]string{"zone": s.Types[k].Name}
		}
		return s
	}
	t.Run("one to a node", func(t *testing.T) {
		s, r := zoned(t), newAppRequest("db", 1)
		r.AntiAffinity = []fit.Term{{Selector: selectApp("db"), TopologyKey: "kubernetes.io/hostname"}}
		s.addDemand(4, r)
		s.addCPUDemand(4, 9)
		p := s.runPack()
		assert.Equal(t, [2]float64{4, 4}, [2]float64{p.Cost, p.Bound})
	})
	t.Run("away from its own that run, and from others that match", func(t *testing.T) {
		s, r := zoned(t), newAppRequest("db", 1)
		r.AntiAffinity = []fit.Term{{Selector: selectApp("db"), TopologyKey: "kubernetes.io/hostname"}}
		s.addDemand(1, r)
		node, err := s.Types[0].AddTo(s.Cluster, "old")
		require.NoError(t, err)
		_, err = s.Place("", s.demands[0].Shape, fit.Pick{Node: node})
		require.NoError(t, err)
		assert.Len(t, s.runPack().Added, 1)

		s.addDemand(2, newAppRequest("db", 2)) // these have no rule of their own
		assert.Len(t, s.runPack().Added, 2)
	})
	t.Run("spread over zones", func(t *testing.T) {
		s, r := zoned(t), newAppRequest("web", 2)
		r.Spread = []fit.Spread{{Selector: selectApp("web"), TopologyKey: "zone", MaxSkew: 1, MinDomains: 3}}
		s.addDemand(15, r)
		p := s.runPack()
		assert.Empty(t, p.Leftovers)
		assert.ElementsMatch(t, []string{"a", "b", "c"}, addedTypeNames(p))

		s.Work, s.demands[0].Count = 1, 600
		assert.Len(t, s.runPack().Added, 120, "in the first answer")
	})
	t.Run("not repelled by the daemon of a type that is not added", func(t *testing.T) {
		s, daemon := zoned(t), newAppRequest("agent", 1)
		daemon.AntiAffinity = []fit.Term{{Selector: selectApp("db"), TopologyKey: "zone"}}
		s.Types[2].Node.Labels["zone"], s.Types[2].Daemons = "a", []fit.Shape{s.compileShape(daemon)}
		s.addDemand(1, newAppRequest("db", 1))
		assert.Equal(t, []string{"a"}, addedTypeNames(s.runPack()))
	})
	t.Run("beside what is listed later", func(t *testing.T) {
		s, r := zoned(t), newAppRequest("web", 6)
		r.Affinity = []fit.Term{{Selector: selectApp("cache"), TopologyKey: "kubernetes.io/hostname"}}
		s.addDemand(3, r)
		s.addDemand(3, newAppRequest("cache", 1))
		p := s.runPack()
		assert.Empty(t, p.Leftovers)
		assert.Equal(t, 3.0, p.Cost)
	})
}

func TestCancelledPackIsValid(t *testing.T) {
	s := newPackFixture(t, newCPUType("node", 100, 0))
	s.addCPUDemand(1000, 33)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var p repack.Packing
	require.NoError(t, s.newPacker().Pack(ctx, &p, s.demands...))
	require.NoError(t, s.checkPacking(&p))
	assert.True(t, p.CutShort)
}

func TestPackerRefusesBadInput(t *testing.T) {
	for expected, o := range map[string]repack.PackOptions{
		"Work: got -1":                        {Work: -1},
		`Types[0].Name: got ""`:               {Types: []repack.NodeType{{}}},
		`Types[1].Name: got "a" twice`:        {Types: []repack.NodeType{{Name: "a"}, {Name: "a"}}},
		`Quotas[0] of node type "a": got nil`: {Types: []repack.NodeType{{Name: "a", Quotas: []*repack.Quota{nil}}}},
		`got Resources["cpu"] -1`:             {Types: []repack.NodeType{{Name: "a", Quotas: []*repack.Quota{{Resources: fit.Resources{"cpu": -1}}}}}},
		"got NaN":                             {Types: []repack.NodeType{{Name: "a", Price: math.NaN()}}},
		`Max of node type "a"`:                {Types: []repack.NodeType{{Name: "a", Max: -1}}},
		`node type "a": node`:                 {Types: []repack.NodeType{newCPUType("a", -1, 0)}},
		`"a": daemon 0`:                       {Types: []repack.NodeType{{Name: "a", Daemons: []fit.Shape{{}}}}},
	} {
		_, err := repack.NewPacker(fit.NewCluster(), o)
		assert.ErrorContains(t, err, expected)
	}

	s := newPackFixture(t, newCPUType("a", 1, 1e9))
	shape := s.compileShape(fit.Request{})
	for expected, d := range map[string]repack.Demand{
		"demands[0].Shape: stale":  {Count: 1},
		"demands[0].Count: got -1": {Shape: shape, Count: -1},
		"at most 4000000":          {Shape: shape, Count: math.MaxInt},
		`"a"; use a larger unit`:   {Shape: shape, Count: 1e6},
	} {
		p := repack.Packing{Cost: 7}
		assert.ErrorContains(t, s.newPacker().Pack(t.Context(), &p, d), expected)
		assert.Equal(t, repack.Packing{Cost: 7}, p)
	}
	require.ErrorIs(t, s.newPacker().Pack(t.Context(), nil), fit.ErrInvalid)
}

func TestWarmPackerAllocatesNothing(t *testing.T) {
	s := newPackFixture(t, newCPUType("small", 10, 1), newCPUType("large", 31, 3), newCPUType("gpu", 10, 5))
	s.Types[1].Node.Limits = map[string]fit.Limit{"cpu": {Ceiling: 90}}
	s.Types[2].Node.GPUs.Count = 2
	s.Types[2].Node.Taints = []fit.Taint{{Key: "gpu", Effect: fit.NoSchedule}}
	s.Types[2].Daemons = []fit.Shape{s.compileShape(newAppRequest("driver", 1))}
	s.Work = 100_000
	s.addNode("a", 7)
	s.addCPUDemand(9, 6)
	s.addCPUDemand(1, 99)
	apart := newAppRequest("db", 3)
	apart.AntiAffinity = []fit.Term{{Selector: selectApp("db"), TopologyKey: "kubernetes.io/hostname"}}
	s.addDemand(4, apart)
	s.addDemand(3, fit.Request{GPU: gpu.Request{Share: 600}, Tolerations: []fit.Toleration{{AnyValue: true}}})

	packer, ctx := s.newPacker(), t.Context()
	var p repack.Packing
	var estimates []score.Estimate
	var err error
	assert.Zero(t, alloctest.Mallocs(200, func() { err = packer.Pack(ctx, &p, s.demands...) }))
	require.NoError(t, err)
	assert.Zero(t, alloctest.Mallocs(200, func() { estimates, err = packer.AppendEstimates(ctx, estimates[:0], s.demands...) }))
	require.NoError(t, err)
}

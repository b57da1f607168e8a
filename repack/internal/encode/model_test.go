package encode

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/binpack"
	"github.com/snug/snug/repack/internal/snapshot"
)

// buildModel returns a packing model of c and types with one item for each request.
func buildModel(t *testing.T, c *fit.Cluster, types []snapshot.NodeType, requests ...fit.Request) *Model {
	var shapes []*state.Shape
	for _, r := range requests {
		shape, err := c.Compile(r)
		require.NoError(t, err)
		shapes = append(shapes, (*state.Cluster)(c).Shape(state.Handle(shape)))
	}
	m := new(Model)
	require.NoError(t, m.Begin(c, types, fit.Filter{}, 0))
	m.MergeAlike(nil)
	for _, s := range shapes {
		m.Items = append(m.Items, binpack.Item{Class: m.Class(s), Source: binpack.Nowhere})
	}
	m.CompareTypes(nil)
	m.Describe(nil, nil)
	return m
}

func newType(name, zone string, cpu int64) snapshot.NodeType {
	return snapshot.NodeType{Name: name, Node: fit.Node{Capacity: fit.Resources{"cpu": cpu}, Labels: map[string]string{"zone": zone}}}
}

func newRequest(app string, cpu int64) fit.Request {
	return fit.Request{Resources: fit.Resources{"cpu": cpu}, Labels: map[string]string{"app": app}}
}

func selectApp(app string) []fit.Requirement {
	return []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{app}}}
}

func TestCapacitiesExcludePlacementsAndDaemons(t *testing.T) {
	c, typ := fit.NewCluster(), newType("new", "a", 10)
	daemon, err := c.Compile(newRequest("daemon", 1))
	require.NoError(t, err)
	typ.Daemons = []fit.Shape{daemon}
	node, err := new(snapshot.NodeFactory).Add(c, &typ, "old")
	require.NoError(t, err)
	_, err = c.Place("", daemon, fit.Pick{Node: node})
	require.NoError(t, err)

	m := buildModel(t, c, []snapshot.NodeType{typ}, newRequest("web", 3))
	assert.Equal(t, []int64{3}, m.Sizes)
	assert.Equal(t, []int64{8, 9}, m.Capacities)
	assert.Equal(t, []binpack.Class{{}}, m.Classes)
}

func TestUnselectedLabelsDoNotSplitClasses(t *testing.T) {
	m := buildModel(t, fit.NewCluster(), []snapshot.NodeType{newType("t", "a", 10)}, newRequest("a", 1), newRequest("b", 1), newRequest("c", 2))
	assert.Equal(t, []int64{1, 2}, m.Sizes)
}

func TestTaintBecomesSiteMask(t *testing.T) {
	types := []snapshot.NodeType{newType("tainted", "a", 20), newType("plain", "a", 10)}
	types[0].Node.Taints = []fit.Taint{{Key: "dedicated", Effect: fit.NoSchedule}}
	tolerant := newRequest("b", 1)
	tolerant.Tolerations = []fit.Toleration{{AnyValue: true}}
	m := buildModel(t, fit.NewCluster(), types, newRequest("a", 1), tolerant)
	assert.Equal(t, []binpack.Class{{Sites: []uint64{0b10}}, {}}, m.Classes)
}

func TestOnlySpreadNeedsRuleChecks(t *testing.T) {
	exclusive, spread := newRequest("db", 1), newRequest("web", 1)
	exclusive.AntiAffinity = []fit.Term{{Selector: selectApp("db"), TopologyKey: snapshot.HostnameLabel}}
	spread.Spread = []fit.Spread{{Selector: selectApp("web"), TopologyKey: "zone", MaxSkew: 1}}
	types := []snapshot.NodeType{newType("a", "a", 10), newType("b", "b", 10)}

	m := buildModel(t, fit.NewCluster(), types, exclusive)
	assert.Equal(t, []binpack.Class{{PerBin: 1, ExclusiveGroup: 1}}, m.Classes)
	assert.False(t, m.OrderDependent)

	m = buildModel(t, fit.NewCluster(), types, spread, spread)
	require.True(t, m.OrderDependent && m.Classes[0].Checked && m.Classes[0].Tracked)
	m.Rules.Open(0, 0)
	m.Rules.Open(1, 1)
	m.Rules.Put(0, 0, gpu.Grant{})
	sameZone, _ := m.Rules.Allows(1, 0)
	otherZone, _ := m.Rules.Allows(1, 1)
	assert.Equal(t, [2]bool{false, true}, [2]bool{sameZone, otherZone})
}

func TestLayoutSearchFillsCardsExactly(t *testing.T) {
	for share, expected := range map[int]bool{400: true, 401: false} {
		var l layoutSearch
		require.NoError(t, l.devices.Configure(gpu.Devices{Count: 2}))
		for range 2 {
			l.addRequest(0, &gpu.Request{Share: share})
			l.addRequest(1, &gpu.Request{Share: 600})
		}
		found, _ := l.findLayout()
		assert.Equal(t, expected, found, "share %d", share)
	}
}

func TestScopesFollowTheTopologyKeys(t *testing.T) {
	requests := []fit.Request{newRequest("free", 1), newRequest("zonal", 2), newRequest("both", 3), newRequest("anti-affine", 4), newRequest("avoided", 5)}
	requests[1].Spread = []fit.Spread{{Selector: selectApp("zonal"), TopologyKey: "zone", MaxSkew: 1}}
	requests[2].Spread = []fit.Spread{{Selector: selectApp("both"), TopologyKey: "zone", MaxSkew: 1}}
	requests[2].AntiAffinity = []fit.Term{{Selector: selectApp("both"), TopologyKey: snapshot.HostnameLabel}}
	requests[3].AntiAffinity = []fit.Term{{Selector: selectApp("avoided"), TopologyKey: snapshot.HostnameLabel}}
	scopes, ok := buildModel(t, fit.NewCluster(), []snapshot.NodeType{newType("a", "a", 10)}, requests...).AppendScopes(nil)
	require.True(t, ok)
	for c, expected := range []Scope{AnyNode, SameDomain, OnePerNode, SameNode, SameNode} {
		assert.Equal(t, expected, scopes[c].Scope, "class %d", c)
	}
}

func TestDominanceIgnoresOnlyUnreadLabels(t *testing.T) {
	types := []snapshot.NodeType{newType("small", "a", 4), newType("large", "a", 8), newType("elsewhere", "b", 4), newType("limited", "a", 16)}
	types[3].Max = 1
	spread := newRequest("web", 4)
	spread.Spread = []fit.Spread{{Selector: selectApp("web"), TopologyKey: "zone", MaxSkew: 1}}
	for _, c := range []struct {
		request  fit.Request
		expected []int32
	}{{newRequest("web", 4), []int32{1, 3}}, {spread, []int32{1, 2, 3}}} {
		m := buildModel(t, fit.NewCluster(), types, c.request, c.request, c.request, c.request)
		assert.Equal(t, c.expected, m.TypeTable.AppendUndominated(nil))
	}
}

package repack_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/repack"
)

// newCatalogFixture returns two instance families of five sizes in three zones, and count pods in
// Deployments. If hasRules is set, most Deployments have spread or anti-affinity.
func newCatalogFixture(t *testing.T, seed uint64, count int, hasRules bool) *packFixture {
	g, s := gen.New(seed, 0), newPackFixture(t)
	for _, zone := range []string{"a", "b", "c"} {
		for _, ratio := range []int64{2, 8} {
			for cores := int64(2); cores <= 32; cores *= 2 {
				s.Types = append(s.Types, repack.NodeType{Name: fmt.Sprint(zone, "-", ratio, "x", cores), Price: float64(cores * (8 + ratio)),
					Node: fit.Node{Labels: map[string]string{"zone": zone}, Capacity: fit.Resources{"cpu": cores*1000 - 200, "memory": cores*ratio*1000 - 300}}})
			}
		}
	}
	for k := 0; count > 0; k++ {
		app, cpu, replicas := fmt.Sprint("app", k), gen.One[int64](g, 100, 250, 500, 1000), min(count, 1+g.IntN(12))
		r := newAppRequest(app, cpu)
		r.Resources["memory"] = cpu * gen.One[int64](g, 1, 2, 8, 12)
		if hasRules && g.OneIn(2) {
			r.Spread = []fit.Spread{{Selector: selectApp(app), TopologyKey: gen.One(g, "zone", "zone", byHost), MaxSkew: 1 + g.IntN(2)}}
		}
		if hasRules && g.OneIn(3) {
			r.AntiAffinity = []fit.Term{{Selector: selectApp(gen.One(g, app, app, "app0")), TopologyKey: byHost}}
		}
		s.addDemand(replicas, r)
		count -= replicas
	}
	return s
}

func TestDominatedTypesDoNotChangeTheCost(t *testing.T) {
	property := func(seed uint64) error {
		g, s := gen.New(seed, 0), newCatalogFixture(t, seed, 90, seed%2 == 0)
		s.Work = 1_000_000
		expected := s.runPack()
		for k, typ := range slices.Clone(s.Types) {
			typ.Name, typ.Price = fmt.Sprint("dominated", k), typ.Price+float64(g.IntN(2))
			typ.Node.Capacity = fit.Resources{"cpu": typ.Node.Capacity["cpu"] - 250, "memory": typ.Node.Capacity["memory"]}
			typ.Node.Labels = map[string]string{"zone": typ.Node.Labels["zone"], "generation": "old"}
			s.Types = slices.Insert(s.Types, g.IntN(len(s.Types)), typ)
		}
		if p := s.runPack(); p.Cost != expected.Cost || len(p.Leftovers) > 0 {
			return fmt.Errorf("got cost %v and leftovers %v, expected cost %v", p.Cost, p.Leftovers, expected.Cost)
		}
		return nil
	}
	require.NoError(t, property(8067099007655671638)) // the largest types hold all pods, with or without 250 more
	forAllPackFixtures(t, 20, property)
}

func TestManySmallPodsCostLittleMoreThanTheBound(t *testing.T) {
	for seed := range uint64(3) {
		s := newCatalogFixture(t, seed, 1000, false)
		s.Work = 20_000_000
		p := s.runPack()
		assert.Less(t, p.Cost, 1.02*p.Bound, "seed %d", seed)
	}
}

func TestEqualCostPrefersFewerNodesThenEarlierTypes(t *testing.T) {
	s := newPackFixture(t, newCPUType("small", 4, 1), newCPUType("medium", 8, 2), newCPUType("large", 16, 4))
	s.addCPUDemand(36, 1)
	assert.ElementsMatch(t, []string{"large", "large", "small"}, addedTypeNames(s.runPack()))

	s = newPackFixture(t, newCPUType("small", 4, 0), newCPUType("large", 16, 0))
	s.addCPUDemand(19, 1)
	assert.ElementsMatch(t, []string{"large", "small"}, addedTypeNames(s.runPack()))
}

func TestNodeQuotaSelectsLargerTypes(t *testing.T) {
	s, quota := newPackFixture(t, newCPUType("small", 4, 1), newCPUType("large", 16, 9)), &repack.Quota{Nodes: 3}
	s.Types[0].Quotas, s.Types[1].Quotas = []*repack.Quota{quota}, []*repack.Quota{quota}
	s.addCPUDemand(18, 2)
	assert.ElementsMatch(t, []string{"large", "large", "small"}, addedTypeNames(s.runPack()))
}

// compareEstimatesWithPack checks that each type's estimate for the fixture of seed adds as many
// nodes as a packing with only that type.
func compareEstimatesWithPack(t *testing.T, seed uint64) error {
	s := generatePackFixture(t, gen.New(seed, gen.Features(seed)&packFeatures), 20)
	duplicate := s.Types[0]
	duplicate.Name, duplicate.Price = "duplicate", duplicate.Price+1
	s.Types, s.AllowType, s.Work = append(s.Types, duplicate), nil, 1
	estimates, err := s.newPacker().AppendEstimates(t.Context(), nil, s.demands...)
	require.NoError(t, err)
	for k, typ := range s.Types {
		s.Types = []repack.NodeType{typ}
		if p := s.runPack(); estimates[k].Nodes != len(p.Added) {
			return fmt.Errorf("type %s: got %d nodes, expected %d", typ.Name, estimates[k].Nodes, len(p.Added))
		}
	}
	return nil
}

func TestEstimatesEqualPackingEachTypeAlone(t *testing.T) {
	forAllPackFixtures(t, 150, func(seed uint64) error { return compareEstimatesWithPack(t, seed) })
}

// In these fixtures some requests have hard spread, and a new node lets no more of them fit.
func TestEstimatesAddNoNodeThatPlacesNoMoreRequests(t *testing.T) {
	for _, seed := range []uint64{6446095480991000055, 18032200031792851110, 17750922851565826743} {
		assert.NoError(t, compareEstimatesWithPack(t, seed), "seed %d", seed)
	}
}

func TestCancelledEstimatesPlaceNothing(t *testing.T) {
	s := newCatalogFixture(t, 1, 50, true)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	estimates, err := s.newPacker().AppendEstimates(ctx, nil, s.demands...)
	require.NoError(t, err)
	require.Len(t, estimates, len(s.Types))
	assert.Zero(t, estimates[len(estimates)-1].Placed)
}

func TestWarmCatalogPackingAllocatesNothing(t *testing.T) {
	s := newCatalogFixture(t, 1, 80, true)
	s.Work = 500_000
	packer, ctx := s.newPacker(), t.Context()
	var p repack.Packing
	var err error
	assert.Zero(t, alloctest.Mallocs(10, func() { err = packer.Pack(ctx, &p, s.demands...) }))
	require.NoError(t, err)
}

// Types that differ only in labels that no shape reads are checked once, which must hide no error.
func TestInvalidTypeAfterASimilarOneIsRejected(t *testing.T) {
	for name, node := range map[string]fit.Node{
		"label key": {Labels: map[string]string{"": "x"}},
		"taint":     {Taints: []fit.Taint{{Key: "k"}}},
		"limit":     {Limits: map[string]fit.Limit{"cpu": {Ceiling: -1}}},
		"GPU count": {GPUs: gpu.Devices{Count: -1}},
	} {
		node.Capacity = fit.Resources{"cpu": 1000}
		types := []repack.NodeType{{Name: "valid", Node: fit.Node{Capacity: node.Capacity}}, {Name: "second", Node: node}}
		_, err := repack.NewPacker(fit.NewCluster(), repack.PackOptions{Types: types})
		assert.ErrorContains(t, err, `node type "second"`, name)
	}
}

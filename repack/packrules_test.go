package repack_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/repack"
)

const byHost = "kubernetes.io/hostname"

func TestPackKeepsANodeForWhatOthersAvoid(t *testing.T) {
	for _, first := range []string{"a", "b"} {
		s, db := newPackFixture(t), newAppRequest("db", 3)
		db.AntiAffinity = []fit.Term{{Selector: selectApp("batch"), TopologyKey: byHost}}
		for _, name := range []string{"a", "b"} {
			_, err := s.AddNode(fit.Node{Name: name, Capacity: fit.Resources{"cpu": 16}, Labels: map[string]string{byHost: name}})
			require.NoError(t, err)
		}
		node, _ := s.LookupNode(first)
		_, err := s.Place("", s.compileShape(db), fit.Pick{Node: node})
		require.NoError(t, err)
		s.addDemand(3, db)
		s.addDemand(3, newAppRequest("batch", 1))
		assert.Empty(t, s.runPack().Leftovers, "with the first db on %s", first)
	}
}

func TestShapesThatDifferByAnUnselectedLabelPackAsOne(t *testing.T) {
	pack := func(labelled bool) *repack.Packing {
		s := newPackFixture(t, newCPUType("node", 40, 1))
		s.Work = 1
		for i := range 600 {
			app := fmt.Sprint("app", i%10)
			r := newAppRequest(app, int64(1+i%7))
			r.AntiAffinity = []fit.Term{{Selector: selectApp(app), TopologyKey: byHost}}
			if labelled {
				r.Labels["pod"] = fmt.Sprint(i)
			}
			s.addDemand(1, r)
		}
		return s.runPack()
	}
	assert.Equal(t, pack(false), pack(true))
}

func TestShapesThatARuleTellsApartStayApart(t *testing.T) {
	s, selective := newPackFixture(t, newCPUType("cheap", 10, 1), newCPUType("expensive", 10, 2)), newAppRequest("selective", 1)
	selective.AntiAffinity = []fit.Term{{Selector: selectApp("b"), TopologyKey: byHost}}
	s.addDemand(1, newAppRequest("a", 1))
	s.addDemand(1, newAppRequest("b", 1))
	s.addDemand(1, selective)
	assert.Equal(t, 2.0, s.runPack().Cost)

	s.demands = s.demands[:1]
	s.addDemand(1, newAppRequest("c", 1))
	s.AllowType = func(shape fit.Shape, t int) bool { return t == 1 || shape == s.demands[0].Shape }
	assert.Equal(t, []string{"expensive"}, addedTypeNames(s.runPack()))
}

func TestOnlyNodesThatAreAddedAreSpreadDomains(t *testing.T) {
	spread := func(key string) fit.Request {
		r := newAppRequest("web", 1)
		r.Spread = []fit.Spread{{Selector: selectApp("web"), TopologyKey: key, MaxSkew: 1}}
		return r
	}
	for replicas, added := range map[int]int{4: 0, 10: 2, 12: 2, 13: 3, 400: 99} {
		s := newPackFixture(t, newCPUType("m", 4, 1))
		_, err := s.Types[0].AddTo(s.Cluster, "a")
		require.NoError(t, err)
		s.addDemand(replicas, spread(byHost))
		p := s.runPack()
		assert.Empty(t, p.Leftovers)
		assert.Len(t, p.Added, added, "%d replicas", replicas)
	}
	t.Run("among larger requests", func(t *testing.T) {
		s := newPackFixture(t, newCPUType("m", 10, 1))
		s.addDemand(20, spread(byHost))
		s.addCPUDemand(10, 3)
		assert.Len(t, s.runPack().Added, 5)
	})
	t.Run("by zone", func(t *testing.T) {
		s := newPackFixture(t, newCPUType("a", 4, 1), newCPUType("b", 4, 2))
		for k := range s.Types {
			s.Types[k].Node.Labels = map[string]string{"zone": s.Types[k].Name}
		}
		s.addDemand(8, spread("zone"))
		assert.Equal(t, []string{"a", "a"}, addedTypeNames(s.runPack()))

		s.Types[1].Price = 1
		assert.ElementsMatch(t, []string{"a", "b"}, addedTypeNames(s.runPack()), "at equal cost, more zones are better")
	})
}

func migType(t *testing.T) repack.NodeType {
	profiles, err := gpu.Profiles("A100-80GB")
	require.NoError(t, err)
	mig, err := gpu.NewMIG(profiles, gpu.MIGOptions{Repartition: true})
	require.NoError(t, err)
	return repack.NodeType{Name: "mig", Node: fit.Node{GPUs: gpu.Devices{Count: 8, MIG: mig}}}
}

func TestPackLaysOutInstancesAsAWhole(t *testing.T) {
	for _, nodes := range []int{1, 5} {
		s := newPackFixture(t, migType(t))
		s.Work = 1
		s.addDemand(16*nodes, fit.Request{GPU: gpu.Request{Profile: "1g.10gb"}})
		s.addDemand(8*nodes, fit.Request{GPU: gpu.Request{Profile: "2g.20gb"}})
		s.addDemand(8*nodes, fit.Request{GPU: gpu.Request{Profile: "3g.40gb"}})
		if nodes > 1 {
			s.Work = 0
		}
		assert.Len(t, s.runPack().Added, nodes)
	}
}

// The orders are cut from full cards, so one node holds each.
func TestPackFindsEveryLayoutOfANode(t *testing.T) {
	cards := [][]string{
		{"7g.80gb"}, {"4g.40gb", "3g.40gb"}, {"3g.40gb", "3g.40gb"}, {"3g.40gb", "2g.20gb", "2g.20gb"},
		{"3g.40gb", "2g.20gb", "1g.10gb", "1g.10gb"}, {"3g.40gb", "1g.10gb", "1g.10gb", "1g.10gb", "1g.10gb"},
		{"4g.40gb", "2g.20gb", "1g.20gb"}, {"4g.40gb", "2g.20gb", "1g.10gb"}, {"2g.20gb", "2g.20gb", "2g.20gb", "1g.20gb"},
		slices.Repeat([]string{"1g.10gb"}, 7),
	}
	forAllPackFixtures(t, 60, func(seed uint64) error {
		g, s := gen.New(seed, 0), newPackFixture(t, migType(t))
		s.Work = 1
		for range 8 {
			for _, profile := range gen.One(g, cards...) {
				s.addDemand(1, fit.Request{GPU: gpu.Request{Profile: profile}})
			}
		}
		if p := s.runPack(); len(p.Added) != 1 {
			return fmt.Errorf("%d nodes", len(p.Added))
		}
		return nil
	})
}

func cardType(t *testing.T, name string, price float64, memory ...int64) repack.NodeType {
	var list []gpu.Card
	for _, m := range memory {
		list = append(list, gpu.Card{Memory: m})
	}
	cards, err := gpu.NewCards(list...)
	require.NoError(t, err)
	return repack.NodeType{Name: name, Price: price, Node: fit.Node{GPUs: gpu.Devices{Count: len(list), Cards: cards}}}
}

func TestPackCountsCardMemoryAndCompute(t *testing.T) {
	for name, c := range map[string]struct {
		types       []repack.NodeType
		count       int
		request     gpu.Request
		cost, bound float64
	}{
		"cards of two sizes": {[]repack.NodeType{cardType(t, "mixed", 1, 24, 80)}, 13, gpu.Request{Memory: 8}, 1, 1},
		"the better value":   {[]repack.NodeType{cardType(t, "small", 2, 24, 24), cardType(t, "large", 5, 80, 80)}, 26, gpu.Request{Memory: 8}, 7, 7},
		"never two of 60":    {[]repack.NodeType{cardType(t, "large", 1, 80, 80, 80)}, 4, gpu.Request{Memory: 60}, 2, 2},
		"compute runs out":   {[]repack.NodeType{cardType(t, "large", 1, 80, 80)}, 12, gpu.Request{Memory: 1, Share: 500}, 3, 3},
		"two cards each":     {[]repack.NodeType{cardType(t, "large", 1, 80, 80, 80)}, 6, gpu.Request{Memory: 40, Parts: 2}, 2, 2},
	} {
		s := newPackFixture(t, c.types...)
		s.addDemand(c.count, fit.Request{GPU: c.request})
		p := s.runPack()
		assert.Empty(t, p.Leftovers, name)
		assert.Equal(t, [2]float64{c.cost, c.bound}, [2]float64{p.Cost, p.Bound}, name)
	}
}

func TestZeroPackerGivesAnError(t *testing.T) {
	var packer repack.Packer
	require.ErrorContains(t, packer.Pack(t.Context(), new(repack.Packing)), "NewPacker")
	_, err := packer.AppendEstimates(t.Context(), nil)
	require.ErrorContains(t, err, "NewPacker")
}

package repack_test

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/repack"
)

// A site is a node of a cluster, with its type, which is -1 for the shop's own nodes.
type site struct {
	id  fit.NodeID
	typ int
}

// copyWith returns a copy of the shop's cluster with nodes of the given types added.
func (s *packFixture) copyWith(types []int) (c *fit.Cluster, sites []site) {
	c = new(fit.Cluster)
	s.CopyTo(c)
	for id := range c.Nodes() {
		sites = append(sites, site{id, -1})
	}
	for k, t := range types {
		id, err := s.Types[t].AddTo(c, fmt.Sprint("plain-", k))
		require.NoError(s.t, err)
		sites = append(sites, site{id, t})
	}
	return c, sites
}

func (s *packFixture) tryPlace(c *fit.Cluster, shape fit.Shape, at site) bool {
	if !s.isAllowed(shape, at.id, at.typ) {
		return false
	}
	_, err := c.Place("", shape, fit.Pick{Node: at.id})
	return err == nil
}

// firstFitDecreasing puts each request, the most CPU and then memory first, on the first
// node that takes it, or else on a new node of the cheapest type that does. It returns
// how many of its placements are valid once all the nodes are added first.
func (s *packFixture) firstFitDecreasing() (placed int, cost float64) {
	var items []fit.Shape
	for _, d := range s.demands {
		items = append(items, slices.Repeat([]fit.Shape{d.Shape}, d.Count)...)
	}
	slices.SortStableFunc(items, func(a, b fit.Shape) int {
		x, _ := s.Request(a)
		y, _ := s.Request(b)
		return cmp.Or(cmp.Compare(y.Resources["cpu"], x.Resources["cpu"]), cmp.Compare(y.Resources["memory"], x.Resources["memory"]))
	})
	var byPrice, addedTypes []int
	for t := range s.Types {
		byPrice = append(byPrice, t)
	}
	slices.SortStableFunc(byPrice, func(a, b int) int { return cmp.Compare(s.Types[a].Price, s.Types[b].Price) })
	c, sites := s.copyWith(nil)
	counts, at := make([]int, len(s.Types)), make([]int, len(items))
	for i, shape := range items {
		at[i] = slices.IndexFunc(sites, func(n site) bool { return s.tryPlace(c, shape, n) })
		for _, t := range byPrice {
			if at[i] >= 0 || counts[t] > 0 && counts[t] == s.Types[t].Max || !s.isWithinQuotas(append(addedTypes, t)) {
				continue
			}
			id, err := s.Types[t].AddTo(c, fmt.Sprint("plain-", len(addedTypes)))
			require.NoError(s.t, err)
			if !s.tryPlace(c, shape, site{id, t}) {
				require.NoError(s.t, c.RemoveNode(id))
				continue
			}
			at[i], sites, addedTypes, cost = len(sites), append(sites, site{id, t}), append(addedTypes, t), cost+s.Types[t].Price
			counts[t]++
		}
	}
	c, sites = s.copyWith(addedTypes)
	used := map[int]bool{}
	for i, shape := range items {
		if at[i] >= 0 && s.tryPlace(c, shape, sites[at[i]]) {
			placed++
			used[at[i]] = true
		}
	}
	for k := range addedTypes {
		if !used[len(sites)-1-k] {
			return 0, 0 // a node that is added for its daemons or its labels alone is no packing
		}
	}
	return placed, cost
}

func TestPackIsNeverWorseThanFirstFitDecreasing(t *testing.T) {
	forAllPackFixtures(t, 500, func(seed uint64) error {
		s := generatePackFixture(t, gen.New(seed, gen.Features(seed)&packFeatures), 40)
		placed, cost := s.firstFitDecreasing()
		if p := s.runPack(); len(p.Items) < placed || len(p.Items) == placed && p.Cost > cost {
			return fmt.Errorf("it places %d for %v, and first fit %d for %v", len(p.Items), p.Cost, placed, cost)
		}
		return nil
	})
}

func TestNoLeftoverFitsTheFinishedPacking(t *testing.T) {
	forAllPackFixtures(t, 500, func(seed uint64) error {
		g := gen.New(seed, gen.Features(seed)&packFeatures)
		s := generatePackFixture(t, g, 60)
		s.Work = gen.One[int64](g, 1, 30_000, 300_000)
		p := s.runPack()
		var addedTypes []int
		for _, a := range p.Added {
			addedTypes = append(addedTypes, slices.IndexFunc(s.Types, func(t repack.NodeType) bool { return t.Name == a.Type }))
		}
		c, sites := s.copyWith(addedTypes)
		for _, it := range p.Items {
			id, _ := c.LookupNode(it.Node)
			if k := slices.IndexFunc(p.Added, func(a repack.Addition) bool { return a.Name == it.Node }); k >= 0 {
				id = sites[len(sites)-len(addedTypes)+k].id
			}
			_, err := c.Place("", s.demands[it.Demand].Shape, fit.Pick{Node: id, GPUs: it.GPUs})
			require.NoError(t, err)
		}
		for _, l := range p.Leftovers {
			if slices.ContainsFunc(sites, func(n site) bool { return s.tryPlace(c, s.demands[l.Demand].Shape, n) }) {
				return fmt.Errorf("demand %d fits: %v", l.Demand, l)
			}
		}
		return nil
	})
}

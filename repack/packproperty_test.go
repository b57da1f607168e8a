package repack_test

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/leanovate/gopter"
	gens "github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/plancheck"
	"github.com/snug/snug/internal/testkit/proptest"
	"github.com/snug/snug/repack"
)

var packRounds = flag.Int("pack.rounds", 1, "multiply the number of random packing problems by `n`")

const packFeatures = gen.Ordinary | gen.Cards

// forAllSeeds checks a property of n seeds.
func forAllPackFixtures(t *testing.T, n int, holds func(seed uint64) error) {
	parameters := proptest.NewParameters(1)
	parameters.MinSuccessfulTests = n * *packRounds
	properties := gopter.NewProperties(parameters)
	properties.Property(t.Name(), prop.ForAllNoShrink(func(seed uint64) (bool, error) {
		err := holds(seed)
		return err == nil, err
	}, gens.UInt64()))
	properties.TestingRun(t)
}

// generatePackFixture draws a cluster, types, and up to most requests.
func generatePackFixture(t *testing.T, g *gen.Gen, most int) *packFixture {
	s := newPackFixture(t)
	var shapes []fit.Shape
	s.Cluster, shapes = g.Cluster(g.IntN(4), 6, 3)
	if nodes := slices.Collect(s.Nodes()); len(nodes) > 1 && g.OneIn(3) {
		require.NoError(t, s.RemoveNode(nodes[0]))
	}
	for k := range 1 + g.IntN(3) {
		typ := repack.NodeType{Name: fmt.Sprint("t", k), Node: g.Node(), Price: float64(1+g.IntN(40)) / 4, Max: gen.One(g, 0, 0, 0, 1, 2)}
		if g.OneIn(3) {
			typ.Daemons = []fit.Shape{gen.One(g, shapes...)}
		}
		s.Types = append(s.Types, typ)
	}
	if g.OneIn(4) {
		quota := &repack.Quota{Nodes: g.IntN(5), Resources: fit.Resources{"cpu": s.Types[0].Node.Capacity["cpu"]}}
		if g.OneIn(2) {
			quota.Resources = nil
		}
		for k := range s.Types {
			s.Types[k].Quotas = []*repack.Quota{quota}[:g.IntN(2)]
		}
	}
	for left := 1 + g.IntN(most); left > 0; {
		n := g.IntN(left + 1)
		s.demands = append(s.demands, repack.Demand{Shape: gen.One(g, shapes...), Count: n})
		left -= n
	}
	if g.OneIn(4) {
		s.Filter.Allow = func(shape fit.Shape, n fit.NodeID) bool { return (shape.Index()+n.Index())%3 != 0 }
		s.AllowType = func(shape fit.Shape, t int) bool { return (shape.Index()+t)%4 != 0 }
	}
	if g.OneIn(4) {
		s.Filter.Nodes = new(fit.NodeSet)
		for n := range s.Nodes() {
			if !g.OneIn(3) {
				s.Filter.Nodes.Add(n)
			}
		}
	}
	s.Seed, s.Work = g.Uint64(), 300_000
	return s
}

// isAllowed applies the caller's filters. Typ is negative for the cluster's own nodes.
func (s *packFixture) isAllowed(shape fit.Shape, n fit.NodeID, typ int) bool {
	if typ >= 0 {
		return s.AllowType == nil || s.AllowType(shape, typ)
	}
	return (s.Filter.Nodes == nil || s.Filter.Nodes.Has(n)) && (s.Filter.Allow == nil || s.Filter.Allow(shape, n))
}

// isWithinQuotas reports whether one node of each of types respects the quotas. It ignores negative indexes.
func (s *packFixture) isWithinQuotas(types []int) bool {
	var added []repack.NodeType
	for _, t := range types {
		if t >= 0 {
			added = append(added, s.Types[t])
		}
	}
	return plancheck.CheckQuotas(added) == nil
}

// checkPacking carries out a packing on a copy of the cluster, as its documentation says to.
func (s *packFixture) checkPacking(p *repack.Packing) error {
	var c fit.Cluster
	s.CopyTo(&c)
	var types []int
	typeOf, addedCounts, cost := map[fit.NodeID]int{}, make([]int, len(s.Types)), 0.0
	for _, a := range p.Added {
		t := slices.IndexFunc(s.Types, func(t repack.NodeType) bool { return t.Name == a.Type })
		id, err := s.Types[t].AddTo(&c, a.Name)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(p.Items, func(it repack.Packed) bool { return it.Node == a.Name }) {
			return fmt.Errorf("%s is added but holds nothing", a.Name)
		}
		if types = append(types, t); !s.isWithinQuotas(types) {
			return fmt.Errorf("%s exceeds a quota", a.Name)
		}
		typeOf[id], cost = t+1, cost+s.Types[t].Price
		if addedCounts[t]++; addedCounts[t] == s.Types[t].Max+1 && addedCounts[t] > 1 {
			return fmt.Errorf("too many of %s", a.Type)
		}
	}
	if cost == 0 {
		cost = float64(len(p.Added))
	}
	if math.Abs(cost-p.Cost) > 1e-6 || p.Bound > p.Cost || p.Bound < p.Cost && !p.CutShort {
		return fmt.Errorf("the nodes cost %v, but the packing says %v, with a bound of %v", cost, p.Cost, p.Bound)
	}
	seen := make([]int, len(s.demands))
	for k, it := range p.Items {
		shape := s.demands[it.Demand].Shape
		id, _ := c.LookupNode(it.Node)
		if _, err := c.Place("", shape, fit.Pick{Node: id, GPUs: it.GPUs}); err != nil {
			return fmt.Errorf("item %d on %s: %w", k, it.Node, err)
		}
		if !s.isAllowed(shape, id, typeOf[id]-1) {
			return fmt.Errorf("item %d on %s breaks the caller's filter", k, it.Node)
		}
		seen[it.Demand]++
	}
	for _, l := range p.Leftovers {
		seen[l.Demand] += l.Count
	}
	for k, d := range s.demands {
		if seen[k] != d.Count {
			return fmt.Errorf("demand %d is for %d, but %d are accounted for", k, d.Count, seen[k])
		}
	}
	return nil
}

func TestEveryPackingReplays(t *testing.T) {
	forAllPackFixtures(t, 1000, func(seed uint64) error {
		g := gen.New(seed, gen.Features(seed)&packFeatures|gen.Features(seed>>16&(seed>>32))&gen.Extremes)
		if g.Features&gen.Extremes == 0 && seed>>40%2 == 0 { // the model of NUMA nodes has no big integers
			g.Features |= gen.NUMA
		}
		s := generatePackFixture(t, g, 40)
		var p repack.Packing
		packer, err := repack.NewPacker(s.Cluster, s.PackOptions)
		if err != nil && g.Features&gen.Extremes != 0 {
			return nil
		}
		require.NoError(t, err)
		before := s.NumPlacements()
		require.NoError(t, packer.Pack(t.Context(), &p, s.demands...))
		require.Equal(t, before, s.NumPlacements())
		return s.checkPacking(&p)
	})
}

func TestReusedPackerRepeatsItsAnswer(t *testing.T) {
	forAllPackFixtures(t, 150, func(seed uint64) error {
		s := generatePackFixture(t, gen.New(seed, gen.Features(seed)&packFeatures), 30)
		packer := s.newPacker()
		var p repack.Packing
		require.NoError(t, packer.Pack(t.Context(), &p, s.demands[len(s.demands)/2:]...))
		require.NoError(t, packer.Pack(t.Context(), &p, s.demands...))
		if expected := s.runPack(); fmt.Sprint(*expected) != fmt.Sprint(p) {
			return fmt.Errorf("fresh %v, reused %v", *expected, p)
		}
		return nil
	})
}

func TestMoreWorkIsNeverWorse(t *testing.T) {
	forAllPackFixtures(t, 150, func(seed uint64) error {
		s := generatePackFixture(t, gen.New(seed, gen.Features(seed)&packFeatures), 60)
		last := &repack.Packing{Cost: math.Inf(1)}
		for _, s.Work = range []int64{1, 3000, 20_000, 100_000, 1_000_000} {
			p := s.runPack()
			if more := len(p.Items) - len(last.Items); more < 0 || more == 0 && p.Cost > last.Cost {
				return fmt.Errorf("work %d places %d for %v, after %d for %v", s.Work, len(p.Items), p.Cost, len(last.Items), last.Cost)
			}
			last = p
		}
		return nil
	})
}

// findMinCost tries every way to place the requests in order, adding nodes as it
// goes, and returns the least cost, or infinity.
func (s *packFixture) findMinCost() float64 {
	var c fit.Cluster
	s.CopyTo(&c)
	var items []fit.Shape
	for _, d := range s.demands {
		items = append(items, slices.Repeat([]fit.Shape{d.Shape}, d.Count)...)
	}
	nodes := slices.Collect(c.Nodes())
	types, addedCounts := slices.Repeat([]int{-1}, len(nodes)), make([]int, len(s.Types))
	best := math.Inf(1)
	var place func(k, from int, cost float64)
	try := func(k, n int, cost float64) {
		if cost < best && s.isAllowed(items[k], nodes[n], types[n]) {
			if p, err := c.Place("", items[k], fit.Pick{Node: nodes[n]}); err == nil {
				place(k+1, n, cost)
				require.NoError(s.t, c.Release(p))
			}
		}
	}
	place = func(k, from int, cost float64) {
		if k == len(items) {
			best = cost
			return
		}
		if k == 0 || items[k] != items[k-1] {
			from = 0
		}
		for n := from; n < len(nodes); n++ {
			try(k, n, cost)
		}
		for t := range s.Types {
			if typ := &s.Types[t]; cost+typ.Price < best && (typ.Max == 0 || addedCounts[t] < typ.Max) && s.isWithinQuotas(append(types, t)) {
				addedCounts[t]++
				id, err := typ.AddTo(&c, fmt.Sprint(typ.Name, "-", addedCounts[t]))
				require.NoError(s.t, err)
				nodes, types = append(nodes, id), append(types, t)
				try(k, len(nodes)-1, cost+typ.Price)
				nodes, types = nodes[:len(nodes)-1], types[:len(types)-1]
				require.NoError(s.t, c.RemoveNode(id))
				addedCounts[t]--
			}
		}
	}
	place(0, 0, 0)
	return best
}

func TestBoundIsNeverBeaten(t *testing.T) {
	forAllPackFixtures(t, 600, func(seed uint64) error {
		s := generatePackFixture(t, gen.New(seed, gen.Features(seed)&packFeatures), 6)
		best, p := s.findMinCost(), s.runPack()
		switch {
		case math.IsInf(best, 1):
		case len(p.Leftovers) > 0 && !p.CutShort:
			return errors.New("it gave up on requests that can be placed")
		case len(p.Leftovers) == 0 && p.Bound > best:
			return fmt.Errorf("the bound is %v, but %v is possible", p.Bound, best)
		}
		return nil
	})
}

func TestSmallPricedOrdersAreNearlyOptimal(t *testing.T) {
	var excess, optimal, n float64
	forAllPackFixtures(t, 150, func(seed uint64) error {
		g, s := gen.New(seed, 0), newPackFixture(t)
		for k := range 2 + g.IntN(3) {
			cpu, memory := 8+g.Int64N(25), 8+g.Int64N(25)
			s.Types = append(s.Types, repack.NodeType{Name: fmt.Sprint("t", k), Price: float64(cpu + memory + g.Int64N(12)),
				Node: fit.Node{Capacity: fit.Resources{"cpu": cpu, "memory": memory}}})
		}
		for range 6 + g.IntN(3) {
			s.addDemand(1, fit.Request{Resources: fit.Resources{"cpu": 1 + g.Int64N(8), "memory": 1 + g.Int64N(8)}})
		}
		best, p := s.findMinCost(), s.runPack()
		if p.Bound > best || best > p.Cost || len(p.Leftovers) > 0 {
			return fmt.Errorf("bound %v, optimum %v, cost %v, leftovers %v", p.Bound, best, p.Cost, p.Leftovers)
		}
		if n, excess = n+1, excess+p.Cost/best-1; p.Cost == best {
			optimal++
		}
		return nil
	})
	t.Logf("%.0f orders: %.0f optimal, mean excess %.3f%%", n, optimal, 100*excess/n)
	assert.Less(t, excess/n, 0.01)
}

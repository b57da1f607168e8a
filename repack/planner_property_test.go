package repack_test

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/leanovate/gopter"
	gopgen "github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/plancheck"
	"github.com/snug/snug/internal/testkit/proptest"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

var fixtureRounds = flag.Int("plan.rounds", 1, "multiply the number of random planning problems by `n`")

// generateFixture returns a random cluster with a subset of the filter's features and of the
// planner's options.
func generateFixture(t testing.TB, seed uint64) (*planFixture, *gen.Gen, []fit.Shape) {
	g := gen.New(seed, gen.Features(seed>>8)&(gen.Ordinary|gen.Extremes|gen.Cards|gen.PlacementUsage))
	if g.Features&gen.Extremes == 0 && seed>>40%2 == 0 { // the model of NUMA nodes has no big integers
		g.Features |= gen.NUMA
	}
	s := newCPUFixture(t)
	var shapes []fit.Shape
	s.cluster, shapes = g.Cluster(3+g.IntN(7), 3+g.IntN(8), 1+g.IntN(8))
	if seed%2 == 0 {
		simulateChurn(s, g, shapes)
	}
	for _, name := range []string{"n0", "n1", "n2"} { // tests refer to these nodes
		if _, ok := s.cluster.LookupNode(name); !ok {
			s.addNodes(name + "{}")
		}
	}
	o := &s.opts
	o.Work, o.Seed = 300_000, seed
	o.Budgets = map[string]int{"one": 1, "two": 2, "none": 0}
	priced, hasMoveCosts, limited := g.OneIn(2), g.OneIn(3), g.OneIn(2)
	var candidates, allowed fit.NodeSet
	for id := range s.cluster.Nodes() {
		host := repack.Host{Pool: gen.One(g, "", "pool")}
		if priced {
			host.Price = float64(1 + g.IntN(9))
		}
		s.hosts[s.cluster.NodeName(id)] = host
		if !g.OneIn(5) {
			candidates.Add(id)
		}
		if !g.OneIn(5) {
			allowed.Add(id)
		}
		for p := range s.cluster.Placements(id) {
			it := repack.Item{Priority: g.IntN(4), StopFirst: g.OneIn(4), Daemon: g.OneIn(12)}
			if hasMoveCosts {
				it.Cost = float64(g.IntN(4)) / 8
			}
			if limited {
				it.Pinned, it.Group = g.OneIn(20), gen.One(g, "g", "h", "", "", "", "", "", "")
				it.Budgets = gen.One(g, nil, nil, nil, nil, []string{"one"}, []string{"two", "two"}, []string{"one", "two"})
				it.NoReturn, it.Ending, it.Preemptible = g.OneIn(6), g.OneIn(40), g.OneIn(2)
				if g.OneIn(30) {
					it.Budgets = []string{"none"}
				}
			}
			info, _ := s.cluster.Placement(p)
			s.items[info.ID] = it
		}
	}
	applyRandomly := func(set func()) {
		if g.OneIn(5) {
			set()
		}
	}
	applyRandomly(func() { o.Objective = repack.FewestNodes })
	applyRandomly(func() { o.Candidates = &candidates })
	applyRandomly(func() { o.Filter.Nodes = &allowed })
	applyRandomly(func() { o.Filter.Allow = func(s fit.Shape, n fit.NodeID) bool { return (s.Index()+n.Index())%4 != 0 } })
	applyRandomly(func() { o.MaxMoves = 1 + g.IntN(6) })
	applyRandomly(func() { o.MaxDraining = 1 + g.IntN(2) })
	applyRandomly(func() { o.MinNodes = map[string]int{"pool": g.IntN(4)} })
	applyRandomly(func() { o.NoStepAside = true })
	applyRandomly(func() { o.SurviveFailure = true })
	applyRandomly(func() {
		o.EvictOnly, o.Scorer = true, gen.One(g, score.DefaultProfile(), score.MostAllocated(nil), score.Scorer{})
	})
	if g.OneIn(3) {
		for k := range 1 + g.IntN(2) {
			typ := repack.NodeType{Name: fmt.Sprint("t", k), Node: g.NodeNamed("t"), Max: g.IntN(3), Pool: gen.One(g, "", "pool")}
			if priced {
				typ.Price = float64(1 + g.IntN(5))
			}
			applyRandomly(func() { typ.Daemons = []fit.Shape{s.compileShape(1)} })
			var trial fit.Cluster
			s.cluster.CopyTo(&trial)
			if _, err := typ.AddTo(&trial, "t"); err == nil { // a type with extreme amounts may overflow
				o.Types = append(o.Types, typ)
			}
		}
		applyRandomly(func() { o.AllowType = func(s fit.Shape, t int) bool { return (s.Index()+t)%3 != 0 } })
	}
	o.Fabric, _ = topology.FromLabels(gen.Zone, gen.Rack)
	applyRandomly(func() { o.MaxFreed = map[string]int{"pool": g.IntN(3)} })
	applyRandomly(func() { o.Unwanted = s.nodeSet(gen.One(g, "n1", "n1 n2")) })
	o.Groups = map[string]repack.Group{"g": {Min: g.IntN(3), Within: gen.One(g, "", gen.Zone, gen.Rack)}}
	return s, g, shapes
}

// simulateChurn makes a cluster resemble one that has run for months: it has unused indexes, nodes
// whose spec changed after their items were placed, and overcommitted nodes.
func simulateChurn(s *planFixture, g *gen.Gen, shapes []fit.Shape) {
	for _, id := range slices.Collect(s.cluster.Nodes()) {
		switch name := s.cluster.NodeName(id); g.IntN(6) {
		case 0:
			require.NoError(s.t, s.cluster.RemoveNode(id))
		case 1:
			_ = s.cluster.UpdateNode(id, g.NodeNamed(name))
		case 2:
			for i := range 1 + g.IntN(5) {
				_, _ = s.cluster.Record(fmt.Sprint(name, "+", i), gen.One(g, shapes...), fit.Pick{Node: id})
			}
		case 3:
			for _, p := range slices.Collect(s.cluster.Placements(id)) {
				if g.OneIn(2) {
					require.NoError(s.t, s.cluster.Release(p))
				}
			}
		}
	}
}

// forAllFixtures checks a property on random fixtures. The property returns whether the fixture
// produced a plan with moves, and more than a tenth of them must.
func forAllFixtures(t *testing.T, cases int, property func(*planFixture, *gen.Gen, []fit.Shape) bool) {
	t.Parallel()
	movedThreshold := cases / 10
	if testing.Short() {
		cases, movedThreshold = min(cases, 30), 0
	}
	parameters := proptest.NewParameters(7)
	parameters.MinSuccessfulTests = cases * *fixtureRounds
	moved := 0
	properties := gopter.NewProperties(parameters)
	properties.Property(t.Name(), prop.ForAllNoShrink(func(seed uint64) bool {
		return t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s, g, shapes := generateFixture(t, seed)
			if seed%3 == 0 {
				addRandomWorkloads(s, seed)
			}
			if property(s, g, shapes) {
				moved++
			}
		})
	}, gopgen.UInt64()))
	properties.TestingRun(t)
	require.Greater(t, moved, movedThreshold)
}

// requireNoRedundantMove checks that removing any one move, with its group, makes the plan invalid.
func requireNoRedundantMove(s *planFixture, plan *repack.Plan) {
	for _, m := range plan.Moves {
		group := s.items[m.ID].Group
		together := func(o repack.Move) bool { return o.ID == m.ID || group != "" && s.items[o.ID].Group == group }
		without := *plan
		without.Moves = slices.DeleteFunc(slices.Clone(plan.Moves), together)
		require.Error(s.t, s.newPlanner().Verify(&without), "%v is for nothing in %+v", m, plan)
	}
}

func TestConsolidateProperties(t *testing.T) {
	forAllFixtures(t, 200, func(s *planFixture, _ *gen.Gen, _ []fit.Shape) bool {
		plan := s.consolidate()
		requireNoRedundantMove(s, plan)
		candidates := s.cluster.NumNodes()
		if s.opts.Candidates != nil {
			candidates = s.opts.Candidates.Len()
			for _, name := range plan.Freed {
				require.True(s.t, s.opts.Candidates.Has(s.nodeID(name)))
			}
		}
		require.Len(s.t, plan.Stays, candidates-len(plan.Freed))
		require.Equal(s.t, plan, s.consolidate(), "equal input gives equal output")

		// The bound must also hold with fewer limits and another seed.
		s.opts.MaxDraining, s.opts.SurviveFailure, s.opts.EvictOnly, s.opts.Seed = 0, false, false, 1
		require.LessOrEqual(s.t, s.consolidate().Savings, plan.Bound+1e-9)
		return len(plan.Moves) > 0
	})
}

// Executing plan after plan on the cluster reaches an empty plan.
func TestRepeatedConsolidationEnds(t *testing.T) {
	forAllFixtures(t, 60, func(s *planFixture, _ *gen.Gen, _ []fit.Shape) bool {
		moved := false
		for round := 0; ; round++ {
			require.Less(s.t, round, 30)
			plan := s.consolidate()
			if len(plan.Freed) == 0 {
				return moved
			}
			for _, a := range plan.Added {
				typ := s.opts.Types[slices.IndexFunc(s.opts.Types, func(t repack.NodeType) bool { return t.Name == a.Type })]
				_, err := typ.AddTo(s.cluster, a.Name)
				require.NoError(s.t, err)
				s.hosts[a.Name], s.items[""] = repack.Host{Price: typ.Price, Pool: typ.Pool}, repack.Item{Daemon: true}
			}
			for _, m := range plan.Moves {
				info, _ := s.cluster.Placement(m.Placement)
				_, err := s.cluster.Record(m.ID, info.Shape, fit.Pick{Node: s.nodeID(m.To), GPUs: m.GPUs})
				require.NoError(s.t, err)
				moved = true
			}
			for _, name := range plan.Freed {
				require.NoError(s.t, s.cluster.RemoveNode(s.nodeID(name)))
			}
		}
	})
}

func TestDrainProperties(t *testing.T) {
	forAllFixtures(t, 200, func(s *planFixture, g *gen.Gen, _ []fit.Shape) bool {
		nodes := gen.One(g, "n0", "n1", "n0 n2")
		plan, err := s.drainNodes(nodes)
		require.Equal(s.t, err == nil, len(plan.Freed) == len(s.nodeIDs(nodes)))
		require.Empty(s.t, plan.Added)
		// A move that only preserves headroom is not redundant.
		strict := *plan
		if strict.SpendsHeadroom, s.opts.SurviveFailure = false, false; s.newPlanner().Verify(&strict) == nil {
			requireNoRedundantMove(s, &strict)
		} else {
			requireNoRedundantMove(s, plan)
		}

		answer, loseErr := s.newPlanner().CanLose(s.t.Context(), s.nodeIDs(nodes)...)
		require.NoError(s.t, loseErr)
		direct := !slices.ContainsFunc(plan.Moves, func(m repack.Move) bool { return !slices.Contains(plan.Freed, m.From) })
		if err == nil && direct && g.Features&gen.Relations == 0 {
			require.NotEqual(s.t, repack.No, answer, "the plan shows that the others can take the work")
		}
		return len(plan.Moves) > 0
	})
}

func TestMakeRoomProperties(t *testing.T) {
	forAllFixtures(t, 200, func(s *planFixture, g *gen.Gen, shapes []fit.Shape) bool {
		w := repack.Pending{Preempt: g.OneIn(2), Priority: g.IntN(5)}
		w.Gang.Required = gen.One(g, "", "", gen.Zone)
		for range gen.One(g, 1, 1, 2) {
			w.Gang.Parts = append(w.Gang.Parts, topology.Part{Shape: gen.One(g, shapes...), Count: 1,
				Within: gen.One(g, "", "", gen.Rack), Segment: 0})
		}
		if part := &w.Gang.Parts[0]; part.Within != "" {
			part.Segment = g.IntN(3)
		}
		// Grow the gang until it no longer fits without moves.
		placer := topology.NewPlacer(s.cluster, s.opts.Fabric)
		placer.SetFilter(s.opts.Filter)
		for w.Gang.Parts[0].Count < 12 && placer.Best(new(topology.Result), w.Gang) == nil {
			w.Gang.Parts[0].Count++
		}
		if g.Features&gen.Extremes != 0 && placer.Best(new(topology.Result), w.Gang) == nil {
			return false // the filter does not predict that so many members overflow a scored sum
		}
		plan, err := s.makeRoom(w)
		if err != nil {
			require.Empty(s.t, plan.Moves)
			return false
		}
		requireNoRedundantMove(s, plan)
		requireGangPlaced(s, w.Gang, plan)
		require.LessOrEqual(s.t, plan.Bound, float64(len(plan.Moves)))
		for _, m := range plan.Moves {
			require.True(s.t, m.To != "" || w.Preempt)
		}
		return len(plan.Moves) > 0
	})
}

// requireGangPlaced checks that the plan places every rank once, within the gang's levels.
func requireGangPlaced(s *planFixture, gang topology.Gang, plan *repack.Plan) {
	maxDistance := map[string]int{"": 3, gen.Zone: 2, gen.Rack: 1}
	total := 0
	for _, part := range gang.Parts {
		total += part.Count
	}
	require.Len(s.t, plan.Members, total)
	for i, a := range plan.Members {
		part := gang.Parts[a.Part]
		require.Equal(s.t, part.Shape, a.Shape)
		for _, b := range plan.Members[:i] {
			require.False(s.t, a.Part == b.Part && a.Rank == b.Rank)
			distance := s.opts.Fabric.Distance(s.cluster, a.Pick.Node, b.Pick.Node)
			require.LessOrEqual(s.t, distance, maxDistance[gang.Required])
			if a.Part == b.Part && (part.Segment == 0 || a.Rank/part.Segment == b.Rank/part.Segment) {
				require.LessOrEqual(s.t, distance, maxDistance[part.Within])
			}
		}
	}
}

func TestDefragmentProperties(t *testing.T) {
	forAllFixtures(t, 200, func(s *planFixture, g *gen.Gen, shapes []fit.Shape) bool {
		mix := fragment.NewMix(s.cluster, fragment.MixOptions{})
		for range 1 + g.IntN(2) {
			require.NoError(s.t, mix.Add(gen.One(g, shapes...), float64(1+g.IntN(3))))
		}
		plan := s.defragment(mix)
		require.Equal(s.t, len(plan.Moves) > 0, plan.Holes > 0)
		if g.Features&gen.Relations != 0 {
			return len(plan.Moves) > 0 // holes that exclude each other cannot be counted per node
		}
		holes := func(plan *repack.Plan) (sum float64) {
			after, err := plancheck.Check(s.cluster, s.opts, plan)
			require.NoError(s.t, err)
			for shape, weight := range mix.All() {
				request, _ := s.cluster.Request(shape)
				for _, n := range after.Nodes {
					if f := s.opts.Filter; (f.Nodes == nil || f.Nodes.Has(n.Handle)) && (f.Allow == nil || f.Allow(shape, n.Handle)) &&
						(s.opts.Unwanted == nil || !s.opts.Unwanted.Has(n.Handle)) {
						if copies := after.CountCopies(&request, n, 40); copies < 40 {
							sum += weight * float64(copies)
						} else {
							return math.NaN()
						}
					}
				}
			}
			return sum
		}
		if len(plan.Moves) == 0 {
			return false
		}
		if gain := holes(plan) - holes(new(repack.Plan)); !math.IsNaN(gain) {
			require.InDelta(s.t, gain, plan.Holes, 1e-6)
		}
		return true
	})
}

func TestEvacuateProperties(t *testing.T) {
	forAllFixtures(t, 200, func(s *planFixture, g *gen.Gen, _ []fit.Shape) bool {
		share := fit.Request{GPU: gpu.Request{Share: 300}}
		for k := range 3 {
			name := fmt.Sprint("cards", k)
			id, err := s.cluster.AddNode(fit.Node{Name: name, GPUs: gpu.Devices{Count: 2}})
			require.NoError(s.t, err)
			for i := range g.IntN(5) {
				s.recordItem(fmt.Sprint(name, "-", i), name, share)
				s.items[fmt.Sprint(name, "-", i)] = repack.Item{Pinned: g.OneIn(8), Group: gen.One(g, "", "", "", "h")}
			}
			if k == 0 {
				require.NoError(s.t, s.cluster.UpdateNode(id, fit.Node{Name: name, GPUs: gpu.Devices{Count: 2, Unhealthy: gpu.SetOf(0)}}))
			}
		}
		plan, err := s.runGoal(func(p *repack.Planner, dst *repack.Plan) error { return p.Evacuate(s.t.Context(), dst) })
		require.Equal(s.t, err == nil, len(plan.Stays) == 0)
		left := 0
		for p := range s.cluster.Placements(s.nodeID("cards0")) {
			info, _ := s.cluster.Placement(p)
			if info.GPUs.Devices.Has(0) && !slices.ContainsFunc(plan.Moves, func(m repack.Move) bool { return m.ID == info.ID }) {
				left++
			}
		}
		require.Len(s.t, slices.DeleteFunc(plan.Stays, func(stay repack.Stay) bool { return stay.Node != "cards0" }), left)
		return len(plan.Moves) > 0
	})
}

func TestPlanAfterSetOptionsEqualsThatOfANewPlanner(t *testing.T) {
	forAllFixtures(t, 40, func(s *planFixture, g *gen.Gen, _ []fit.Shape) bool {
		previous := repack.PlanOptions{Item: s.opts.Item, Budgets: s.opts.Budgets, Work: 50_000, AllowColocation: true, SurviveFailure: g.OneIn(2)}
		if g.OneIn(2) {
			previous.Item = nil
		}
		reused, err := repack.NewPlanner(s.cluster, previous)
		require.NoError(s.t, err)
		var actual repack.Plan
		require.NoError(s.t, reused.Consolidate(s.t.Context(), new(repack.Plan)))
		require.NoError(s.t, reused.Rebalance(s.t.Context(), new(repack.Plan), map[string]int{"cpu": 50}))
		require.NoError(s.t, reused.SetOptions(s.opts))
		require.NoError(s.t, reused.Consolidate(s.t.Context(), &actual))
		require.Equal(s.t, s.consolidate(), &actual)
		return len(actual.Moves) > 0
	})
}

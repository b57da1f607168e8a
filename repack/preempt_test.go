package repack_test

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/leanovate/gopter"
	arbitrary "github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/proptest"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

// A preemptFixture is a random cluster and the items that describe its placements.
type preemptFixture struct {
	*gen.Gen
	cluster *fit.Cluster
	shapes  []fit.Shape
	items   map[fit.Placement]repack.Item
	opts    repack.PreemptOptions
	grouped bool
	clock   int64
}

func newPreemptFixture(seed uint64, grouped bool) *preemptFixture {
	g := gen.New(seed, 0)
	g.Features = gen.Features(g.Uint()) & (gen.Ordinary | gen.Cards)
	w := &preemptFixture{Gen: g, items: map[fit.Placement]repack.Item{}, grouped: grouped}
	w.cluster, w.shapes = g.Cluster(2+g.IntN(6), 6, 5)
	fabric, _ := topology.FromLabels(gen.Zone, gen.Rack)
	w.opts = repack.PreemptOptions{
		Item: func(p fit.Placement) repack.Item { return w.items[p] }, ByCost: g.OneIn(2), Fabric: fabric,
		Budgets: map[string]int{"a": g.IntN(3), "b": g.IntN(2)}, Groups: map[string]repack.Group{"elastic": {Min: 2}},
	}
	if g.OneIn(4) {
		w.opts.Filter.Allow = func(s fit.Shape, n fit.NodeID) bool { return (s.Index()+n.Index())%3 != 0 }
	}
	w.generateItems()
	return w
}

// generateItems generates an item and a start time for each placement that has none.
func (w *preemptFixture) generateItems() {
	for _, p := range w.listPlacements() {
		if _, known := w.items[p]; known {
			continue
		}
		item := repack.Item{Priority: w.IntN(4) - 1, Cost: float64(w.IntN(5)), Pinned: w.OneIn(6), Preemptible: w.OneIn(2), Daemon: w.OneIn(12),
			Budgets: gen.One(w.Gen, nil, nil, nil, []string{"a"}, []string{"b"})}
		if w.grouped {
			item.Group = gen.One(w.Gen, "", "", "", "", "g", "h", "elastic")
		}
		w.items[p], w.clock = item, w.clock+1
		_ = w.cluster.SetLifetime(p, fit.Lifetime{Start: time.Unix(1+w.Int64N(100)*1000+w.clock, 0)})
	}
}

func (w *preemptFixture) listPlacements() (all []fit.Placement) {
	for n := range w.cluster.Nodes() {
		all = slices.AppendSeq(all, w.cluster.Placements(n))
	}
	return all
}

// applyChurn changes the cluster without notifying p, and changes some items with a call to
// Invalidate.
func (w *preemptFixture) applyChurn(p *repack.Preemptor) {
	nodes := slices.Collect(w.cluster.Nodes())
	for _, placement := range w.listPlacements() {
		if w.OneIn(10) {
			_ = w.cluster.Release(placement)
		} else if info, _ := w.cluster.Placement(placement); w.OneIn(15) {
			delete(w.items, placement)
			p.Invalidate(info.Node)
		}
	}
	for range 8 {
		_, _ = w.cluster.Place("", gen.One(w.Gen, w.shapes...), fit.Pick{Node: gen.One(w.Gen, nodes...)})
	}
	w.generateItems()
}

func (w *preemptFixture) isTerminating(p fit.Placement) bool {
	info, _ := w.cluster.Placement(p)
	r, _ := w.cluster.Request(info.Shape)
	return r.Terminating
}

func (w *preemptFixture) isPreemptible(p fit.Placement, priority int) bool {
	item := w.items[p]
	return item.Priority < priority && !item.Daemon && (!item.Pinned || item.Preemptible) && !w.isTerminating(p)
}

// findBudgetViolations returns the placements that exceed a budget if all are preempted in the
// order given.
func (w *preemptFixture) findBudgetViolations(placements []fit.Placement) (over []fit.Placement) {
	used := map[string]int{}
	for _, p := range placements {
		for _, name := range w.items[p].Budgets {
			used[name]++
			if used[name] > w.opts.Budgets[name] {
				over = append(over, p)
			}
		}
	}
	return over
}

// computeCost returns the preemption criteria of victims, most significant first. Lower is better.
func (w *preemptFixture) computeCost(victims []fit.Placement, violations int) []int64 {
	var cost, sum int64
	highest, started := int64(math.MinInt64), int64(math.MaxInt64)
	for _, p := range victims {
		priority, start := int64(w.items[p].Priority), w.cluster.Lifetime(p).Start.Unix()
		if priority > highest || priority == highest && start < started {
			highest, started = priority, start
		}
		cost, sum = cost+int64(w.items[p].Cost), sum+priority+1<<31
	}
	if w.opts.ByCost {
		return []int64{int64(violations), cost, int64(len(victims)), highest, sum, -started}
	}
	return []int64{int64(violations), highest, sum, int64(len(victims)), -started}
}

// findMinCostNaively returns the minimum cost on node n, or nil if s cannot fit. With ByCost it
// tries every subset.
func (w *preemptFixture) findMinCostNaively(s fit.Shape, priority int, n fit.NodeID) (best []int64) {
	all := slices.Collect(w.cluster.Placements(n))
	leaving := slices.DeleteFunc(slices.Clone(all), func(p fit.Placement) bool { return !w.isTerminating(p) })
	candidates := slices.DeleteFunc(all, func(p fit.Placement) bool { return !w.isPreemptible(p, priority) })
	fits := func(victims []fit.Placement) bool {
		return w.cluster.FitsWithout(s, n, slices.Concat(leaving, victims))
	}
	if allow := w.opts.Filter.Allow; allow != nil && !allow(s, n) || !fits(candidates) {
		return nil
	}
	if w.opts.ByCost {
		for set := range 1 << len(candidates) {
			var victims []fit.Placement
			for i, p := range candidates {
				if set>>i&1 != 0 {
					victims = append(victims, p)
				}
			}
			if h := w.computeCost(victims, len(w.findBudgetViolations(victims))); (best == nil || slices.Compare(h, best) < 0) && fits(victims) {
				best = h
			}
		}
		return best
	}
	slices.SortFunc(candidates, func(p, q fit.Placement) int {
		return cmp.Or(cmp.Compare(w.items[q].Priority, w.items[p].Priority), w.cluster.Lifetime(p).Start.Compare(w.cluster.Lifetime(q).Start))
	})
	over, victims, violations := w.findBudgetViolations(candidates), slices.Clone(candidates), 0
	for _, p := range slices.Concat(over, slices.DeleteFunc(candidates, func(p fit.Placement) bool { return slices.Contains(over, p) })) {
		if rest := slices.DeleteFunc(slices.Clone(victims), func(q fit.Placement) bool { return q == p }); fits(rest) {
			victims = rest
		} else if slices.Contains(over, p) {
			violations++
		}
	}
	return w.computeCost(victims, violations)
}

// membersFitWithout reports whether the members fit once the placements in gone are released.
func (w *preemptFixture) membersFitWithout(gone []fit.Placement, members []topology.Member, shapeOf func(topology.Member) fit.Shape) bool {
	var trial fit.Cluster
	w.cluster.CopyTo(&trial)
	for _, p := range gone {
		if trial.Release(p) != nil {
			return false
		}
	}
	for _, m := range members {
		if _, err := trial.Place("", shapeOf(m), m.Pick); err != nil || w.opts.Filter.Allow != nil && !w.opts.Filter.Allow(shapeOf(m), m.Pick.Node) {
			return false
		}
	}
	return true
}

// checkResult returns an error if got is invalid. It does not check optimality.
func (w *preemptFixture) checkResult(got *repack.Preemption, priority int, shapeOf func(topology.Member) fit.Shape) error {
	left, stopped, cost := map[string]int{}, map[string]int{}, 0.0
	for _, p := range w.listPlacements() {
		switch item := w.items[p]; {
		case slices.Contains(got.Victims, p) && !w.isPreemptible(p, priority), slices.Contains(got.Awaited, p) && !w.isTerminating(p):
			return fmt.Errorf("%+v may not stop", item)
		case slices.Contains(got.Victims, p):
			stopped[item.Group]++
			cost += item.Cost
		case !w.isTerminating(p):
			left[item.Group]++
		}
	}
	for group := range stopped {
		if minMembers := w.opts.Groups[group].Min; group != "" && left[group] > 0 && (minMembers == 0 || left[group] < minMembers) {
			return fmt.Errorf("group %s is left with %d", group, left[group])
		}
	}
	if got.Cost != cost || got.Violations != len(w.findBudgetViolations(got.Victims)) {
		return fmt.Errorf("cost %v and %d violations are reported", got.Cost, got.Violations)
	}
	if !w.membersFitWithout(slices.Concat(got.Victims, got.Awaited), got.Members, shapeOf) {
		return errors.New("the members do not fit")
	}
	return nil
}

func forAllSeeds(t *testing.T, tests int, holds func(seed uint64) error) {
	parameters := proptest.NewParameters(1)
	parameters.MinSuccessfulTests = tests
	properties := gopter.NewProperties(parameters)
	properties.Property(t.Name(), prop.ForAllNoShrink(func(seed uint64) (bool, error) {
		err := holds(seed)
		return err == nil, err
	}, arbitrary.UInt64()))
	properties.TestingRun(t)
}

func TestVictimsMatchNaiveSearch(t *testing.T) {
	preempted := 0
	forAllSeeds(t, 400, func(seed uint64) error {
		w := newPreemptFixture(seed, seed%3 == 0)
		p, _ := repack.NewPreemptor(w.cluster, w.opts)
		for range 8 {
			w.applyChurn(p)
			shape, priority := gen.One(w.Gen, w.shapes...), w.IntN(4)
			var got repack.Preemption
			err := p.Best(&got, shape, priority)
			if err == nil {
				preempted += min(1, len(got.Victims))
				err = w.checkResult(&got, priority, func(topology.Member) fit.Shape { return shape })
			}
			if err != nil && !errors.Is(err, fit.ErrNoFit) {
				return err
			}
			// More victims can break affinity, so feasibility is not monotone and the search is not
			// exact.
			if r, _ := w.cluster.Request(shape); w.grouped || w.opts.ByCost && len(r.Affinity) > 0 {
				continue
			}
			var expected []int64
			for n := range w.cluster.Nodes() {
				if h := w.findMinCostNaively(shape, priority, n); h != nil && (expected == nil || slices.Compare(h, expected) < 0) {
					expected = h
				}
			}
			if (err == nil) != (expected != nil) || err == nil && !slices.Equal(expected[1:], w.computeCost(got.Victims, 0)[1:]) {
				return fmt.Errorf("got %v (%w), expected %v", w.computeCost(got.Victims, got.Violations), err, expected)
			}
		}
		return nil
	})
	assert.Greater(t, preempted, 100)
}

func TestBestGangSucceedsWheneverFeasible(t *testing.T) {
	preempted := 0
	forAllSeeds(t, 400, func(seed uint64) error {
		w := newPreemptFixture(seed, seed%2 == 0)
		p, _ := repack.NewPreemptor(w.cluster, w.opts)
		for range 4 {
			w.applyChurn(p)
			gang, priority := topology.Gang{Required: gen.One(w.Gen, "", gen.Zone, gen.Rack)}, 1+w.IntN(3)
			for range 1 + w.IntN(2) {
				gang.Parts = append(gang.Parts, topology.Part{Shape: gen.One(w.Gen, w.shapes...), Count: 1 + w.IntN(4), Within: gen.One(w.Gen, "", "", "", gen.Rack)})
			}
			var got repack.Preemption
			err := p.BestGang(&got, gang, priority)
			if errors.Is(err, fit.ErrNoFit) {
				var cleared fit.Cluster
				w.cluster.CopyTo(&cleared)
				for _, q := range w.listPlacements() {
					if w.isTerminating(q) || w.isPreemptible(q, priority) && w.items[q].Group == "" {
						_ = cleared.Release(q)
					}
				}
				placer := topology.NewPlacer(&cleared, w.opts.Fabric)
				placer.SetFilter(w.opts.Filter)
				if w.Features&gen.Relations == 0 && placer.Best(new(topology.Result), gang) == nil {
					return errors.New("refused, though it fits once all that may stop has")
				}
				continue
			}
			shapeOf := func(m topology.Member) fit.Shape { return gang.Parts[m.Part].Shape }
			if err = cmp.Or(err, w.checkResult(&got, priority, shapeOf)); err != nil {
				return err
			}
			preempted += min(1, len(got.Victims))
			members := 0
			for _, part := range gang.Parts {
				members += part.Count
			}
			maxDistance := map[string]int{"": 3, gen.Zone: 2, gen.Rack: 1}
			for _, a := range got.Members {
				for _, b := range got.Members {
					if d := w.opts.Fabric.Distance(w.cluster, a.Pick.Node, b.Pick.Node); d > maxDistance[gang.Required] || a.Part == b.Part && d > maxDistance[gang.Parts[a.Part].Within] {
						return errors.New("members are too far apart")
					}
				}
			}
			for i, victim := range got.Victims {
				others := slices.Concat(got.Victims[:i], got.Victims[i+1:], got.Awaited)
				if w.Features&(gen.Relations|gen.GPUs|gen.OddGPUs) == 0 && w.items[victim].Group == "" && w.membersFitWithout(others, got.Members, shapeOf) {
					return errors.New("a victim is not needed")
				}
			}
			if len(got.Members) != members {
				return fmt.Errorf("%d of %d members are placed", len(got.Members), members)
			}
		}
		return nil
	})
	assert.Greater(t, preempted, 100)
}

// gpuNodes is a cluster of 8-GPU nodes, two per rack, with jobs written as {GPUs, priority}.
type gpuNodes struct {
	*fit.Cluster
	items map[fit.Placement]repack.Item
}

func newGPUNodes(t testing.TB, jobs ...[][2]int) *gpuNodes {
	c := &gpuNodes{fit.NewCluster(), map[fit.Placement]repack.Item{}}
	for i, onNode := range jobs {
		n, err := c.AddNode(fit.Node{Name: fmt.Sprint("n", i), GPUs: gpu.Devices{Count: 8}, Labels: map[string]string{"rack": fmt.Sprint(i / 2)}})
		require.NoError(t, err)
		for j, job := range onNode {
			p, err := c.Place(fmt.Sprintf("%d.%d", i, j), c.compileJob(job[0]), fit.Pick{Node: n})
			require.NoError(t, err)
			c.items[p] = repack.Item{Priority: job[1]}
		}
	}
	return c
}

func (c *gpuNodes) compileJob(gpus int) fit.Shape {
	s, _ := c.Compile(fit.Request{GPU: gpu.Request{Count: gpus}})
	return s
}

func (c *gpuNodes) newPreemptor(o repack.PreemptOptions) *repack.Preemptor {
	o.Item = func(p fit.Placement) repack.Item { return c.items[p] }
	o.Fabric, _ = topology.FromLabels("rack")
	p, _ := repack.NewPreemptor(c.Cluster, o)
	return p
}

func (c *gpuNodes) sortedIDs(placements []fit.Placement) (ids []string) {
	for _, p := range placements {
		info, _ := c.Placement(p)
		ids = append(ids, info.ID)
	}
	return slices.Sorted(slices.Values(ids))
}

func TestTerminatingCapacityNeedsNoVictim(t *testing.T) {
	c := newGPUNodes(t, [][2]int{{8, 0}}, [][2]int{{4, 9}, {2, 9}, {2, 0}})
	leaving, _ := c.Compile(fit.Request{GPU: gpu.Request{Count: 4}, Terminating: true})
	n1, _ := c.LookupNode("n1")
	_, err := c.Record("1.0", leaving, fit.Pick{Node: n1})
	require.NoError(t, err)
	p := c.newPreemptor(repack.PreemptOptions{})
	var got repack.Preemption
	require.NoError(t, p.Best(&got, c.compileJob(4), 5))
	assert.Empty(t, got.Victims)
	assert.Equal(t, []string{"1.0"}, c.sortedIDs(got.Awaited))

	// Recording the pending work on its node keeps the next request from using the same capacity.
	_, err = c.Record("first", c.compileJob(4), got.Members[0].Pick)
	require.NoError(t, err)
	first, _ := c.LookupPlacement("first")
	c.items[first] = repack.Item{Priority: 5}
	require.NoError(t, p.Best(&got, c.compileJob(4), 5))
	assert.Equal(t, []string{"0.0"}, c.sortedIDs(got.Victims))
}

func TestGroupIsPreemptedWholeUnlessElastic(t *testing.T) {
	c := newGPUNodes(t, [][2]int{{4, 0}, {4, 0}}, [][2]int{{4, 0}, {4, 9}})
	for p, item := range c.items {
		if item.Priority == 0 {
			c.items[p] = repack.Item{Group: "g"}
		}
	}
	for minMembers, expected := range map[int][2]int{0: {3, 3}, 2: {1, 3}, 1: {1, 2}} {
		p := c.newPreemptor(repack.PreemptOptions{Groups: map[string]repack.Group{"g": {Min: minMembers}}})
		for i, gpus := range []int{4, 8} {
			var got repack.Preemption
			require.NoError(t, p.Best(&got, c.compileJob(gpus), 5))
			assert.Len(t, got.Victims, expected[i], "a minimum of %d, for %d GPUs", minMembers, gpus)
		}
	}
}

func TestBestGangSelectsLowestCostRack(t *testing.T) {
	c := newGPUNodes(t, [][2]int{{8, 0}}, [][2]int{{8, 3}}, [][2]int{{4, 1}, {4, 1}}, [][2]int{{8, 1}}, [][2]int{{8, 1}}, [][2]int{{8, 1}})
	p := c.newPreemptor(repack.PreemptOptions{})
	gang := topology.Gang{Required: "rack", Parts: []topology.Part{{Shape: c.compileJob(8), Count: 2}}}
	var got repack.Preemption
	require.NoError(t, p.BestGang(&got, gang, 5))
	assert.Equal(t, []string{"4.0", "5.0"}, c.sortedIDs(got.Victims))

	n0, _ := c.LookupNode("n0")
	gang.Parts[0].Survivors = []fit.NodeID{n0}
	c.items[slices.Collect(c.Placements(n0))[0]] = repack.Item{Priority: 5}
	p.Invalidate(fit.NodeID{})
	require.NoError(t, p.BestGang(&got, gang, 5))
	assert.Equal(t, []string{"1.0"}, c.sortedIDs(got.Victims), "a survivor fixes the rack")
	assert.ErrorIs(t, p.BestGang(&got, gang, 3), fit.ErrNoFit)
}

func TestPreemptorRejectsInvalidInput(t *testing.T) {
	c := newGPUNodes(t, [][2]int{{8, 0}})
	var got repack.Preemption
	assert.ErrorContains(t, new(repack.Preemptor).Best(&got, c.compileJob(1), 1), "NewPreemptor")
	assert.ErrorIs(t, c.newPreemptor(repack.PreemptOptions{}).Best(nil, c.compileJob(1), 1), fit.ErrInvalid)
	assert.ErrorIs(t, c.newPreemptor(repack.PreemptOptions{}).Best(&got, fit.Shape{}, 1), fit.ErrStale)
	assert.ErrorIs(t, c.newPreemptor(repack.PreemptOptions{}).BestGang(&got, topology.Gang{Required: "zone", Parts: []topology.Part{{Shape: c.compileJob(1), Count: 1}}}, 1), fit.ErrInvalid)
	for p := range c.items {
		c.items[p] = repack.Item{Cost: -1}
	}
	assert.ErrorContains(t, c.newPreemptor(repack.PreemptOptions{}).Best(&got, c.compileJob(1), 1), `cost of item "0.0" on node "n0"`)
	assert.Zero(t, got)
}

func TestWarmPreemptorAllocatesNothing(t *testing.T) {
	c := newGPUNodes(t, slices.Repeat([][][2]int{{{4, 1}, {2, 0}, {2, 2}}}, 8)...)
	for _, byCost := range []bool{false, true} {
		p, whole := c.newPreemptor(repack.PreemptOptions{ByCost: byCost}), c.compileJob(8)
		plain := topology.Gang{Required: "rack", Parts: []topology.Part{{Shape: whole, Count: 2}}}
		inSegments := topology.Gang{Parts: []topology.Part{{Shape: whole, Count: 4, Within: "rack", Segment: 2}}}
		var got repack.Preemption
		var err error
		assert.Zero(t, alloctest.Mallocs(200, func() {
			err = cmp.Or(err, p.BestGang(&got, plain, 5), p.BestGang(&got, inSegments, 5), p.Best(&got, whole, 5))
			mark := c.Checkpoint()
			err = cmp.Or(err, c.Release(got.Victims[0]), p.Best(&got, whole, 5), c.Rollback(mark))
		}))
		assert.NoError(t, err)
	}
}

package executor_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/leanovate/gopter"
	gopgen "github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/clusterfixture"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/proptest"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

var schedulers = []struct {
	name   string
	scorer score.Scorer
}{
	{"random", score.Scorer{}},
	{"spreading", score.DefaultProfile()},
	{"packing", score.MostAllocated(nil)},
}

func forAllSeeds(t *testing.T, runs int, check func(t *testing.T, seed uint64)) {
	parameters := proptest.NewParameters(1)
	parameters.MinSuccessfulTests = runs
	properties := gopter.NewProperties(parameters)
	properties.Property(t.Name(), prop.ForAllNoShrink(func(seed uint32) bool {
		return t.Run(fmt.Sprint(seed), func(t *testing.T) { check(t, uint64(seed)) })
	}, gopgen.UInt32()))
	properties.TestingRun(t)
}

// generateSimulator returns a small cluster with any mix of rules, limits and scheduler behavior.
func generateSimulator(t testing.TB, seed uint64) (*simulator, []*app, repack.StepOptions) {
	g := gen.New(seed, 0)
	g.Features = gen.Features(g.Uint64()) & gen.Ordinary &^ gen.Waivers
	c, shapes := g.Cluster(4+g.IntN(9), 3+g.IntN(6), 0)
	s := newSimulator(t, c, seed)
	s.scorer, s.maxDelay = schedulers[g.IntN(len(schedulers))].scorer, gen.One(g, 0, 2, 2, 40)
	s.options.Objective, s.options.MaxDraining, s.options.MaxMoves = repack.FewestNodes, gen.One(g, 0, 0, 1, 2), gen.One(g, 0, 0, 0, 5)

	var apps []*app
	for i, shape := range shapes {
		a := &app{name: fmt.Sprint("app", i), shape: shape}
		a.Pinned, a.Daemon, a.StopFirst = g.OneIn(15), g.OneIn(15), g.OneIn(4)
		switch {
		case g.OneIn(8):
			a.Group = a.name
		case g.OneIn(3):
			a.Budgets, s.options.Budgets[a.name] = []string{a.name}, 1+g.IntN(3)
		}
		a.handover = !a.StopFirst && a.Group == "" && g.OneIn(4)
		apps = append(apps, a)
	}
	nodes := slices.Collect(c.Nodes())
	for range len(nodes) * (2 + g.IntN(4)) {
		a, n := gen.One(g, apps...), gen.One(g, nodes...)
		if c.Fits(a.shape, n) && (a.Group == "" || s.countReplicas()[a] < 3) {
			s.runPod(a, fit.Pick{Node: n})
		}
	}
	return s, apps, repack.StepOptions{Control: repack.Control(g.IntN(3)), Substitute: g.OneIn(2), MaxInFlight: gen.One(g, 0, 0, 1, 3), SoftCordon: seed%2 == 0, LeaveCordoned: seed%4 == 0}
}

// planRandomGoal plans for a random goal.
func (s *simulator) planRandomGoal(apps []*app) *repack.Plan {
	var plan repack.Plan
	var err error
	nodes := slices.Collect(s.Nodes())
	switch s.IntN(5) {
	case 2:
		return s.planRebalancing(20 + s.IntN(60))
	case 0:
		err = s.newPlanner().Drain(context.Background(), &plan, nodes[0], nodes[1])
	case 1:
		spec, _ := s.Node(nodes[0])
		s.pending.Shape, err = s.Compile(fit.Request{Resources: fit.Resources{"cpu": spec.Capacity["cpu"] * 9 / 10}})
		require.NoError(s.t, err)
		err = s.newPlanner().MakeRoom(context.Background(), &plan, s.pending)
	default:
		return s.planConsolidation()
	}
	if !errors.Is(err, fit.ErrNoFit) {
		require.NoError(s.t, err)
	}
	return &plan
}

func TestNoReplacementIsEverUnschedulable(t *testing.T) {
	var evictions, batches int
	forAllSeeds(t, 400, func(t *testing.T, seed uint64) {
		s, apps, o := generateSimulator(t, seed)
		expected := s.countReplicas()
		s.onTick = func() {
			for a, missing := range s.countUnavailable(expected) {
				switch {
				case a.handover:
					require.LessOrEqual(t, missing, 0, "%s lacks a Ready replica during a handover", a.name)
				case a.Group == "":
					require.LessOrEqual(t, missing, max(1, s.options.Budgets[a.name]), "%s exceeds its budget", a.name)
				}
			}
		}
		progress := s.executePlan(s.planRandomGoal(apps), o)
		require.Empty(t, s.unschedulable)
		require.Equal(t, expected, s.countReplicas())
		require.NotContains(t, fmt.Sprint(progress.Setbacks), "time", "no wait may time out")
		require.NotContains(t, fmt.Sprint(progress.Setbacks), "is needed for", "no node may be uncordoned for a replacement")
		require.Len(t, progress.Moves, s.evictions)
		if s.options.MaxMoves > 0 {
			require.LessOrEqual(t, s.evictions, s.options.MaxMoves)
		}
		if progress.Room {
			var room fit.NodeSet
			s.Feasible(&room, s.pending.Shape)
			require.NotZero(t, room.Len())
		}
		evictions += s.evictions
		batches += min(1, s.largestBatch/2)
	})
	assert.Greater(t, evictions, 500)
	assert.Greater(t, batches, 15)
}

func TestArrivalsAndFailuresStrandNothing(t *testing.T) {
	var failureCount int
	forAllSeeds(t, 300, func(t *testing.T, seed uint64) {
		s, apps, o := generateSimulator(t, seed)
		plan := s.planRandomGoal(apps)
		apps[0].neverReady, apps[1].neverStops = s.IntN(5) == 0, s.IntN(8) == 0
		s.isRefused = func(*pod) bool { return s.IntN(10) == 0 }
		arrivals := 12
		s.onTick = func() {
			if a := apps[s.IntN(len(apps))]; arrivals > 0 && s.IntN(1+s.maxDelay) == 0 && !a.Daemon && a.Group == "" && !s.hasTolerations(a) {
				s.createPod(a, "")
				arrivals--
			}
			if nodes := slices.Collect(s.Nodes()); len(nodes) > 3 && s.IntN(10+10*s.maxDelay) == 0 {
				s.failNode(s.NodeName(nodes[s.IntN(len(nodes))]))
			}
		}
		progress := s.executePlan(plan, o)

		// A pod that fits on no schedulable node must not fit on a freed one either.
		for _, p := range s.pods {
			var feasible fit.NodeSet
			if s.Feasible(&feasible, s.compileVariant(p.shape, func(r *fit.Request) { r.Waive |= fit.RuleHeadroom })); p.node != "" || feasible.Len() > 0 || p.handover {
				continue
			}
			for name := range s.cordoned {
				require.NoError(t, s.SetCordoned(s.nodeID(name), false))
				if s.Fits(p.shape, s.nodeID(name)) {
					require.True(t, slices.ContainsFunc(s.pods, func(q *pod) bool { return q.stopping }), "%s is stranded by the cordon of %s", p.id, name)
				}
				require.NoError(t, s.SetCordoned(s.nodeID(name), true))
			}
		}
		failureCount += len(progress.Setbacks)
	})
	assert.Greater(t, failureCount, 100)
}

func (s *simulator) hasTolerations(a *app) bool {
	r, _ := s.Request(a.shape)
	return len(r.Tolerations) > 0
}

// newFragmentedSimulator is a cluster like those of the consolidation benchmarks, with zone spread too.
func newFragmentedSimulator(t testing.TB, nodes int, seed uint64, hasWorkloads bool) *simulator {
	d := clusterfixture.Generate(clusterfixture.Recipe{Nodes: nodes, PerNode: 6, Rules: true, Seed: seed})
	apps := d.Apps
	d.Apps = nil
	built, err := d.Build()
	require.NoError(t, err)
	s := newSimulator(t, built.Cluster, seed)
	s.options.Work, s.options.ZoneLabel = 2_000_000, "zone"
	for n := range s.Nodes() {
		for p := range s.Placements(n) {
			require.NoError(t, s.Release(p))
		}
	}
	for i, spec := range apps {
		own := []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{spec.Name}}}
		r := fit.Request{Resources: fit.Resources{"cpu": spec.CPU, "memory": spec.Memory}, Labels: map[string]string{"app": spec.Name}}
		switch {
		case spec.Zone != "":
			r.NodeSelector = map[string]string{"zone": spec.Zone}
		case spec.OnePerNode:
			r.AntiAffinity = []fit.Term{{Selector: own, TopologyKey: "host"}}
		case i%4 == 0:
			r.Spread = []fit.Spread{{Selector: own, TopologyKey: "zone", MaxSkew: 1}}
		}
		a := &app{name: spec.Name, Item: repack.Item{Pinned: spec.Pinned, StopFirst: spec.Zone != ""}}
		if hasWorkloads {
			a.Workload, a.Handover = a.name, true
			s.options.Workloads[a.name] = repack.Workload{Replicas: len(spec.On), HasBudget: spec.MaxDisrupted > 0, Quorum: a.StopFirst, PrefersZones: i%4 == 1}
		}
		if spec.MaxDisrupted > 0 {
			a.Budgets, s.options.Budgets[a.name] = []string{a.name}, spec.MaxDisrupted
		}
		a.shape, err = s.Compile(r)
		require.NoError(t, err)
		for _, name := range spec.On {
			s.runPod(a, fit.Pick{Node: s.nodeID(name)})
		}
	}
	return s
}

// A runTotals holds the sums of the results of several runs.
type runTotals struct{ planned, freed, moves, evictions, taints int }

func (totals *runTotals) addRun(t testing.TB, s *simulator, o repack.StepOptions) {
	plan := s.planConsolidation()
	progress := s.executePlan(plan, o)
	require.Empty(t, s.unschedulable)
	totals.planned, totals.freed = totals.planned+len(plan.Freed), totals.freed+len(progress.Freed)
	totals.moves, totals.evictions = totals.moves+len(plan.Moves), totals.evictions+s.evictions
	for _, step := range s.steps {
		if step.Action == repack.ActionAvoid {
			totals.taints++
		}
	}
}

var controls = []string{repack.ControlNone: "none", repack.ControlSteer: "steer", repack.ControlDirect: "direct"}

func TestMostPlannedNodesAreFreed(t *testing.T) {
	for control, percent := range []int{repack.ControlNone: 80, repack.ControlSteer: 95, repack.ControlDirect: 95} {
		for _, scheduler := range schedulers {
			var totals runTotals
			for seed := range uint64(3) {
				s := newFragmentedSimulator(t, 24, seed, seed > 0)
				s.scorer = scheduler.scorer
				totals.addRun(t, s, repack.StepOptions{Control: repack.Control(control), Substitute: true, SoftCordon: seed > 0})
			}
			assert.GreaterOrEqual(t, 100*totals.freed, percent*totals.planned, "%s, %s: %+v", controls[control], scheduler.name, totals)
			assert.Greater(t, totals.planned, 20)
		}
	}
}

func BenchmarkStepper(b *testing.B) {
	for _, size := range []struct {
		nodes, seeds int
		work         int64
	}{{24, 20, 3e6}, {200, 1, 30e6}} {
		if testing.Short() {
			size.nodes, size.seeds = 24, 1
		}
		for control, name := range controls {
			for _, scheduler := range schedulers {
				b.Run(fmt.Sprintf("nodes=%d/control=%s/scheduler=%s", size.nodes, name, scheduler.name), func(b *testing.B) {
					var totals runTotals
					for b.Loop() {
						totals = runTotals{}
						for seed := range uint64(size.seeds) {
							s := newFragmentedSimulator(b, size.nodes, seed, true)
							s.scorer, s.options.Work = scheduler.scorer, size.work
							totals.addRun(b, s, repack.StepOptions{Control: repack.Control(control), Substitute: true, SoftCordon: true})
						}
					}
					b.ReportMetric(float64(totals.planned), "planned")
					b.ReportMetric(float64(totals.freed), "freed")
					b.ReportMetric(float64(totals.evictions)/float64(totals.moves), "evictions/move")
					b.ReportMetric(float64(totals.taints)/float64(totals.moves), "taints/move")
				})
			}
		}
	}
}

// BenchmarkSlowestNext reports the slowest of the first 40 calls of Stepper.Next in a run.
func BenchmarkSlowestNext(b *testing.B) {
	nodeCount := 5000
	if testing.Short() {
		nodeCount = 100
	}
	var slowest time.Duration
	for b.Loop() {
		s := newFragmentedSimulator(b, nodeCount, 1, true)
		s.scorer = score.DefaultProfile()
		stepper := s.newStepper(s.planConsolidation(), repack.StepOptions{Control: repack.ControlSteer, SoftCordon: true})
		for range 40 {
			s.performSteps(stepper)
		}
		slowest = max(slowest, s.slowestNext)
	}
	b.ReportMetric(float64(slowest.Milliseconds()), "slowest-ms")
}

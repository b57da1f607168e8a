package executor_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

// countReady returns the number of ready pods of each app.
func (s *simulator) countReady() map[*app]int {
	counts := map[*app]int{}
	for _, p := range s.pods {
		if p.ready {
			counts[p.app]++
		}
	}
	return counts
}

// measureConcentration returns the highest numbers of an app's running pods on a node and in a zone.
func (s *simulator) measureConcentration(a *app) (perNode, perZone int) {
	byNode, byZone := map[string]int{}, map[string]int{}
	for _, p := range s.pods {
		if p.app == a && p.node != "" && !p.stopping {
			zone, _ := s.Label(s.nodeID(p.node), s.options.ZoneLabel)
			byNode[p.node]++
			byZone[zone]++
			perNode, perZone = max(perNode, byNode[p.node]), max(perZone, byZone[zone])
		}
	}
	return perNode, perZone
}

// addRandomWorkloads makes most apps workloads with random rules, and makes some pods unready.
func (s *simulator) addRandomWorkloads(apps []*app) {
	s.options.ZoneLabel = gen.Zone
	counts := s.countReplicas()
	for _, a := range apps {
		if a.Daemon || s.IntN(8) == 0 {
			continue
		}
		a.Workload, a.Handover = a.name, s.IntN(3) > 0
		s.options.Workloads[a.name] = repack.Workload{
			Replicas: []int{0, counts[a], counts[a], counts[a] + 1}[s.IntN(4)], MaxUnavailable: s.IntN(4),
			HasBudget: len(a.Budgets) > 0, RequireHandover: s.IntN(8) == 0, Quorum: s.IntN(4) == 0, PrefersZones: s.IntN(3) == 0,
		}
	}
	for _, p := range s.pods {
		if p.Workload != "" && s.IntN(15) == 0 {
			p.ready, p.broken = false, true
		}
	}
}

// Replacements fail at random for no visible cause, and the rules hold at every step and tick.
func TestRulesHoldWhenReplacementsFail(t *testing.T) {
	var evictionCount, handoverCount, degradedCount int
	forAllSeeds(t, 400, func(t *testing.T, seed uint64) {
		s, apps, o := generateSimulator(t, seed)
		s.addRandomWorkloads(apps)
		failurePercent := []int{0, 10, 30, 100}[s.IntN(4)]
		s.breaks = func(*pod) bool { return s.IntN(100) < failurePercent }
		initialReady, initialCount := s.countReady(), s.countReplicas()
		initialPerNode, initialPerZone := map[*app]int{}, map[*app]int{}
		for _, a := range apps {
			initialPerNode[a], initialPerZone[a] = s.measureConcentration(a)
		}

		checkAvailability := func() {
			ready := s.countReady()
			for _, a := range apps {
				rules, isWorkload := s.options.Workloads[a.name]
				if !isWorkload || ready[a] >= initialReady[a] {
					continue
				}
				require.Positive(t, ready[a], "%s has lost its last ready replica", a.name)
				require.False(t, rules.RequireHandover, "%s has lost a replica without a handover", a.name)
				if !rules.HasBudget {
					require.LessOrEqual(t, max(rules.Replicas, initialCount[a])-ready[a], max(rules.MaxUnavailable, 1), "%s is over its implicit budget", a.name)
				}
			}
		}
		stepper := s.newStepper(s.planRandomGoal(apps), o)
		startedCount := 0
		s.onTick = checkAvailability
		s.beforeItemStep = func(step repack.Step) {
			checkAvailability()
			if step.Action == repack.ActionWithdraw {
				return
			}
			progress := stepper.Progress()
			for _, d := range progress.Degraded {
				hasFailed := slices.ContainsFunc(progress.Setbacks, func(f repack.Setback) bool { return f.ID == d.ID && f.Replacement != "" })
				require.False(t, hasFailed, "%v, although the replacement of %s has failed", step, d.ID)
			}
			if step.To != "" && s.byID[step.ID].Group == "" {
				startedCount++
				require.LessOrEqual(t, startedCount, 1+2*len(progress.Moves)+len(progress.Setbacks), "the concurrency grows too fast")
			}
			if o.SoftCordon && s.pending.Shape == (fit.Shape{}) && o.Control != repack.ControlNone && !s.hasTaintAwareSpread() {
				require.LessOrEqual(t, len(s.cordoned), progress.Started-len(progress.Moves), "nodes without a move in flight are cordoned")
			}
		}
		progress := s.runToEnd(stepper)
		checkAvailability()

		ready, degraded := s.countReady(), map[string]bool{}
		for _, d := range progress.Degraded {
			degraded[d.Workload] = true
		}
		for _, a := range apps {
			if ready[a] < initialReady[a] {
				require.True(t, degraded[a.name], "%s is less available, and not reported", a.name)
			}
			rules, isWorkload := s.options.Workloads[a.name]
			perNode, perZone := s.measureConcentration(a)
			size := initialCount[a]
			if !isWorkload || s.countReplicas()[a] != size { // a withdrawn copy is still terminating
				continue
			}
			require.False(t, perNode > initialPerNode[a] && (perNode == size || rules.Quorum && 2*perNode > size), "%s is concentrated on a node", a.name)
			require.False(t, perZone > initialPerZone[a] && (rules.PrefersZones && perZone == size || rules.Quorum && 2*perZone > size), "%s is concentrated in a zone", a.name)
		}
		if failurePercent == 0 {
			require.Empty(t, progress.Degraded)
		}
		if failurePercent == 100 && !slices.ContainsFunc(apps, func(a *app) bool { return a.Group != "" }) {
			require.LessOrEqual(t, len(progress.Degraded), 1)
		}
		evictionCount, degradedCount = evictionCount+s.evictions, degradedCount+len(degraded)
		handoverCount += len(slices.DeleteFunc(progress.Moves, func(m repack.Move) bool { return !m.Handover }))
	})
	assert.Greater(t, evictionCount, 200)
	assert.Greater(t, handoverCount, 30)
	assert.Greater(t, degradedCount, 30)
}

func (s *simulator) hasTaintAwareSpread() bool {
	return slices.ContainsFunc(s.pods, func(p *pod) bool {
		r, _ := s.Request(p.shape)
		return slices.ContainsFunc(r.Spread, func(spread fit.Spread) bool { return spread.HonorTaints })
	})
}

// addWorkload runs one pod of a new workload on each of nodes.
func (s *simulator) addWorkload(name string, cpu int, rules repack.Workload, nodes ...string) *app {
	a := s.newApp(name, cpu)
	a.Workload, s.options.Workloads[name] = name, rules
	for _, node := range nodes {
		s.runPod(a, fit.Pick{Node: s.nodeID(node)})
	}
	return a
}

func TestConcurrencyStartsAtOneAndDoubles(t *testing.T) {
	s := parseSimulator(t, "a:1,1,1,1,1,1,1,1 b:1,1,1,1,1,1,1 c:1* d:1* e:1* f:1*")
	s.maxDelay = 0
	batchSizes := map[int]int{}
	for _, m := range s.executePlan(s.planDrain("a", "b"), repack.StepOptions{}).Moves {
		batchSizes[m.Wave]++
	}
	assert.Equal(t, map[int]int{1: 1, 2: 2, 3: 4, 4: 8}, batchSizes)
}

func TestFailedReplacementStopsEvictionsUntilItRecovers(t *testing.T) {
	for _, recovers := range []bool{false, true} {
		s := parseSimulator(t, "a:1 b:1 c:1 d:1*")
		s.breaks = func(*pod) bool { return s.evictions == 1 }
		recoveryTime := s.now.Add(90 * time.Second)
		s.onTick = func() {
			for _, p := range s.pods {
				p.broken = p.broken && (!recovers || s.now.Before(recoveryTime))
			}
			require.True(t, s.evictions == 1 || recovers && !s.now.Before(recoveryTime))
		}
		progress := s.executePlan(s.planConsolidation(), repack.StepOptions{MoveTimeout: time.Minute})
		assert.Equal(t, "a0-5", progress.Setbacks[0].Replacement)
		if recovers {
			assert.Len(t, progress.Moves, 3)
			assert.Empty(t, progress.Degraded)
		} else {
			assert.Empty(t, progress.Moves)
			assert.Equal(t, []repack.Degradation{{Workload: "a0", ID: "a0-1", Replacement: "a0-5"}}, progress.Degraded)
		}
	}
}

func TestReplacementThatBecomesUnreadyAgainStopsEvictions(t *testing.T) {
	s := parseSimulator(t, "a:1 b:1 c:1 d:1 e:1*")
	stepper := s.newStepper(s.planConsolidation(), repack.StepOptions{MaxInFlight: 1})
	for len(stepper.Progress().Moves) == 0 {
		s.performSteps(stepper)
	}
	first := s.byID["a0-6"]
	first.ready, first.broken = false, true
	assert.Len(t, s.runToEnd(stepper).Degraded, 1)
	assert.LessOrEqual(t, s.evictions, 2)
}

func TestThreeFailedHandoversEndTheRun(t *testing.T) {
	s := parseSimulator(t, "a:1 b:1 c:1 d:1 e:1 f:1*")
	for _, p := range s.pods {
		p.handover, p.neverReady = true, true
	}
	progress := s.executePlan(s.planConsolidation(), repack.StepOptions{})
	assert.Equal(t, 3, progress.Started)
	assert.Empty(t, progress.Degraded)
	assert.Zero(t, s.evictions)
}

func TestReplicaThatFailsAfterPlanningBlocksItsSiblings(t *testing.T) {
	s := parseSimulator(t, "a: b:1* c:1* d:1*")
	s.addWorkload("db", 1, repack.Workload{}, "a", "b", "c")
	plan := s.planDrain("a")
	sibling := s.pods[len(s.pods)-1]
	sibling.ready, sibling.broken = false, true
	requireFailure(t, s.executePlan(plan, repack.StepOptions{}), "could spare no replica in time")
	assert.Zero(t, s.evictions)
}

func TestLastReplicaStaysIfItCanNoLongerSurge(t *testing.T) {
	s := parseSimulator(t, "a: b:1*")
	api := s.addWorkload("api", 1, repack.Workload{}, "a")
	api.Handover = true
	plan, startTime := s.planDrain("a"), s.now
	api.Handover = false
	requireFailure(t, s.executePlan(plan, repack.StepOptions{}), "is the last ready replica")
	assert.Equal(t, startTime, s.now)
}

func TestSchedulerIsKeptFromColocatingReplicas(t *testing.T) {
	for _, control := range []repack.Control{repack.ControlNone, repack.ControlSteer} {
		s := parseSimulator(t, "a: b:6* c:1*")
		s.scorer = score.MostAllocated(nil) // which prefers b
		s.addWorkload("web", 1, repack.Workload{}, "a", "b")
		progress := s.executePlan(s.planDrain("a"), repack.StepOptions{Control: control, SoftCordon: true})
		assert.Equal(t, "[web-3: a -> c]", fmt.Sprint(progress.Moves))
	}
}

func TestColocationDespiteASoftTaintIsRepaired(t *testing.T) {
	s := parseSimulator(t, "a: b:6* c:1*")
	s.scorer, s.ignoresTaints = score.MostAllocated(nil), true
	s.addWorkload("web", 1, repack.Workload{}, "a", "b")
	s.beforeItemStep = func(repack.Step) { s.ignoresTaints = s.evictions == 0 }
	progress := s.executePlan(s.planDrain("a"), repack.StepOptions{Control: repack.ControlSteer})
	assert.Equal(t, "[web-3: a -> b web-5: b -> c]", fmt.Sprint(progress.Moves))
}

func TestReplacementOnASoftCordonedNodeMovesAgain(t *testing.T) {
	s := parseSimulator(t, "a:2 b: c:5*")
	s.scorer, s.ignoresTaints = score.LeastAllocated(nil), true
	s.beforeItemStep = func(repack.Step) { s.ignoresTaints = s.evictions == 0 }
	progress := s.executePlan(s.planConsolidation(), repack.StepOptions{SoftCordon: true})
	assert.Equal(t, []string{"a", "b"}, progress.Freed)
	assert.Equal(t, 2, s.evictions)
}

func TestSoftCordonedNodeTakesWorkThatFitsNowhereElse(t *testing.T) {
	s := parseSimulator(t, "a:2 b: c:5*")
	stepper := s.newStepper(s.planConsolidation(), repack.StepOptions{SoftCordon: true})
	s.runUntil(stepper, repack.ActionEvict)
	assert.Equal(t, []string{"a"}, slices.Collect(maps.Keys(s.cordoned)))
	urgent := s.createPod(s.newApp("urgent", 9), "urgent")
	s.schedulePod(urgent)
	assert.Equal(t, "b", urgent.node)
	assert.Equal(t, []string{"a"}, s.runToEnd(stepper).Freed)
}

func TestReplacementStaysOffNodesThatItsPlanningShapeExcludes(t *testing.T) {
	s := parseSimulator(t, "a:2 b:1* c:5*")
	s.scorer = score.LeastAllocated(nil) // which prefers b
	var err error
	s.pods[0].Shape, err = s.Compile(fit.Request{Resources: fit.Resources{"cpu": 2}, NodeName: "c"})
	require.NoError(t, err)
	assert.Equal(t, "[a0-1: a -> c]", fmt.Sprint(s.executePlan(s.planDrain("a"), repack.StepOptions{Control: repack.ControlSteer}).Moves))
}

func TestRejectKeepsTheWholeWorkload(t *testing.T) {
	s := parseSimulator(t, "a: b: c:1 d:1* e:1*")
	s.addWorkload("web", 1, repack.Workload{}, "a", "b")
	stepper := s.newStepper(s.planConsolidation(), repack.StepOptions{})
	stepper.Reject("web-4", "has a replacement that violates a policy")
	progress := s.runToEnd(stepper)
	assert.Equal(t, []string{"c"}, progress.Freed)
	assert.Equal(t, "[a: web-4 has a replacement that violates a policy b: web-5 has a replacement that violates a policy]", fmt.Sprint(progress.Setbacks))
}

func TestTerminatingItemDoesNotDelayUnrelatedMoves(t *testing.T) {
	for control, name := range controls {
		s := parseSimulator(t, "a:1,1 b:1,1,1,1 c:1* d:1*")
		slow := s.pods[1]
		slow.StopFirst, slow.neverStops = true, true
		stepper := s.newStepper(s.planDrain("a", "b"), repack.StepOptions{Control: repack.Control(control), SoftCordon: true})
		for startTime := s.now; s.now.Sub(startTime) < time.Minute && len(stepper.Progress().Moves) < 5; {
			s.performSteps(stepper)
		}
		assert.True(t, slow.stopping, name)
		assert.Len(t, stepper.Progress().Moves, 5, name)
		slow.neverStops = false
		assert.Len(t, s.runToEnd(stepper).Freed, 2, name)
	}
}

package executor_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

// parseSimulator builds nodes of 10 cpu from text such as "a:3,2 b:6* c:". Each number is a pod
// of an app of its own, and a star pins it. The first pod of a is a0-1.
func parseSimulator(t *testing.T, text string) *simulator {
	s := newSimulator(t, fit.NewCluster(), 1)
	s.options.Objective = repack.FewestNodes
	for field := range strings.FieldsSeq(text) {
		name, sizes, _ := strings.Cut(field, ":")
		n, err := s.AddNode(fit.Node{Name: name, Capacity: fit.Resources{"cpu": 10}})
		require.NoError(t, err)
		for i, size := range strings.FieldsFunc(sizes, func(r rune) bool { return r == ',' }) {
			size, pinned := strings.CutSuffix(size, "*")
			cpu, err := strconv.Atoi(size)
			require.NoError(t, err)
			a := s.newApp(name+strconv.Itoa(i), cpu)
			a.Pinned = pinned
			s.runPod(a, fit.Pick{Node: n})
		}
	}
	return s
}

func (s *simulator) newApp(name string, cpu int) *app {
	shape, err := s.Compile(fit.Request{Resources: fit.Resources{"cpu": int64(cpu)}})
	require.NoError(s.t, err)
	return &app{name: name, shape: shape}
}

func (s *simulator) planDrain(names ...string) *repack.Plan {
	var nodes []fit.NodeID
	for _, name := range names {
		nodes = append(nodes, s.nodeID(name))
	}
	var plan repack.Plan
	require.NoError(s.t, s.newPlanner().Drain(context.Background(), &plan, nodes...))
	return &plan
}

// runUntil takes steps until one of the given kind has been taken.
func (s *simulator) runUntil(stepper *repack.Stepper, action repack.Action) {
	for !slices.ContainsFunc(s.steps, func(step repack.Step) bool { return step.Action == action }) {
		require.False(s.t, s.performSteps(stepper), "it finished with no %v", action)
	}
}

func requireFailure(t *testing.T, p repack.Progress, expected string) {
	t.Helper()
	require.Empty(t, p.Freed)
	require.NotEmpty(t, p.Setbacks)
	require.Contains(t, p.Setbacks[0].String(), expected)
}

func TestItemsShareABatchOnlyIfAllAreSchedulable(t *testing.T) {
	sparse := parseSimulator(t, "a:1,1,1,1,1,1,1 b:1* c:1*")
	assert.Equal(t, []string{"a"}, sparse.executePlan(sparse.planDrain("a"), repack.StepOptions{}).Freed)
	assert.Greater(t, sparse.largestBatch, 1)

	// Were the 3 to land on b first, the 6 would have nowhere to go.
	tight := parseSimulator(t, "a:3,6 b:4* c:7*")
	assert.Equal(t, []string{"a"}, tight.executePlan(tight.planDrain("a"), repack.StepOptions{}).Freed)
	assert.Equal(t, 1, tight.largestBatch)
}

func TestWaitingWorkHasPrecedence(t *testing.T) {
	s := parseSimulator(t, "a:6 b:4*")
	stepper := s.newStepper(s.planDrain("a"), repack.StepOptions{})
	s.createPod(s.newApp("competitor", 3), "").due = s.now.Add(time.Minute)
	requireFailure(t, s.runToEnd(stepper), "no capacity is left")
	assert.Zero(t, s.evictions)
}

// The competitor fits nowhere yet, but would take the 3's room as soon as b1 has stopped.
func TestWaitingWorkCompetesForCapacityOfTerminatingItems(t *testing.T) {
	s := parseSimulator(t, "a:3,7 b:4*,3")
	s.pods[1].Daemon, s.pods[3].neverStops = true, true
	s.stopPod(s.pods[3])
	stepper := s.newStepper(s.planDrain("a"), repack.StepOptions{})
	s.createPod(s.newApp("competitor", 5), "")
	assert.Empty(t, s.runToEnd(stepper).Freed)
	assert.Zero(t, s.evictions)
}

// Both fit b if the half joins the half that is there, but a scheduler may give it the idle GPU.
func TestItemsThatCompeteForDevicesGoOneAtATime(t *testing.T) {
	s := newSimulator(t, fit.NewCluster(), 1)
	for _, name := range []string{"a", "b"} {
		_, err := s.AddNode(fit.Node{Name: name, GPUs: gpu.Devices{Count: 2}})
		require.NoError(t, err)
	}
	run := func(name, node string, r gpu.Request) {
		shape, err := s.Compile(fit.Request{GPU: r})
		require.NoError(t, err)
		s.runPod(&app{name: name, shape: shape}, fit.Pick{Node: s.nodeID(node)})
	}
	run("whole", "a", gpu.Request{Count: 1})
	run("half", "a", gpu.Request{Share: 500})
	run("resident", "b", gpu.Request{Share: 500})
	assert.Equal(t, []string{"a"}, s.executePlan(s.planDrain("a"), repack.StepOptions{}).Freed)
	assert.Equal(t, 1, s.largestBatch)
}

func TestSteeringKeepsATightPlan(t *testing.T) {
	// Left alone, a scheduler that spreads puts the 5 on b, where the two 4s must go.
	for control, evictions := range map[repack.Control]int{repack.ControlNone: 4, repack.ControlSteer: 3} {
		s := parseSimulator(t, "a:5 b:2* c:5* d:4,4")
		s.scorer = score.LeastAllocated(nil)
		assert.Len(t, s.executePlan(s.planDrain("a", "d"), repack.StepOptions{Control: control, MaxInFlight: 1}).Freed, 2)
		assert.Equal(t, evictions, s.evictions)
	}
}

func TestIndirectMove(t *testing.T) {
	s := parseSimulator(t, "a:7 b:3*,2 c:8*")
	s.scorer = score.LeastAllocated(nil) // which would put the 2 straight back
	assert.Equal(t, []string{"a"}, s.executePlan(s.planDrain("a"), repack.StepOptions{}).Freed)
	assert.Equal(t, 2, s.evictions)
}

func TestWorkloadWithFailedReplacementStays(t *testing.T) {
	s := parseSimulator(t, "a:2 b:1*")
	web := s.pods[0].app
	s.runPod(web, fit.Pick{Node: s.nodeID("a")})
	web.neverReady = true
	startTime := s.now
	requireFailure(t, s.executePlan(s.planDrain("a"), repack.StepOptions{MoveTimeout: time.Minute}), "did not become ready in time")
	assert.Equal(t, 1, s.evictions)
	assert.Equal(t, time.Minute, s.now.Sub(startTime))
}

func TestDrainTimeout(t *testing.T) {
	s := parseSimulator(t, "a:1,1,1,1,1,1,1,1 b:1*")
	s.maxDelay = 60
	requireFailure(t, s.executePlan(s.planDrain("a"), repack.StepOptions{MaxInFlight: 1, DrainTimeout: 2 * time.Minute}), "timed out")
	assert.Less(t, s.evictions, 8)
}

func TestMaxDrainingHolds(t *testing.T) {
	s := parseSimulator(t, "a:1,1 b:1,1 c:1,1 d:1*")
	s.options.MaxDraining = 1
	s.onTick = func() {
		draining := map[byte]bool{}
		for _, p := range s.pods {
			if !p.ready {
				draining[p.name[0]] = true
			}
		}
		require.LessOrEqual(t, len(draining), 1)
	}
	assert.Len(t, s.executePlan(s.planConsolidation(), repack.StepOptions{}).Freed, 3)
}

func TestRefusedEvictionIsRetriedTwice(t *testing.T) {
	for refusals, freed := range map[int]int{2: 1, 3: 0} {
		s := parseSimulator(t, "a:2 b:1*")
		s.isRefused = func(*pod) bool { refusals--; return refusals >= 0 }
		startTime := s.now
		assert.Len(t, s.executePlan(s.planDrain("a"), repack.StepOptions{}).Freed, freed)
		assert.GreaterOrEqual(t, s.now.Sub(startTime), 15*time.Second)
	}
}

func TestExhaustedBudgetBlocksItsWholeNode(t *testing.T) {
	s := parseSimulator(t, "a:2,2 b:1*")
	s.pods[0].Budgets, s.options.Budgets["web"] = []string{"web"}, 1
	plan := s.planDrain("a")
	s.options.Budgets["web"] = 0
	requireFailure(t, s.executePlan(plan, repack.StepOptions{}), "in time")
	assert.Zero(t, s.evictions)
}

// Kubernetes taints a cordoned node, and its adapter calls one unwanted.
func TestNodeIsUncordonedForNewWork(t *testing.T) {
	s := parseSimulator(t, "a:2 b:6*")
	stepper := s.newStepper(s.planDrain("a"), repack.StepOptions{})
	s.runUntil(stepper, repack.ActionEvict)
	spec, _ := s.Node(s.nodeID("a"))
	spec.Taints = []fit.Taint{{Key: "node.kubernetes.io/unschedulable", Effect: fit.NoSchedule}}
	require.NoError(t, s.UpdateNode(s.nodeID("a"), spec))
	s.options.Unwanted = new(fit.NodeSet)
	s.options.Unwanted.Add(s.nodeID("a"))
	s.createPod(s.newApp("large", 9), "large")
	requireFailure(t, s.runToEnd(stepper), "a: it is needed for large")
}

// The scheduler does not know which nodes are unwanted, but it obeys the filter.
func TestWorkThatFitsAnUnwantedNodeIsNotStranded(t *testing.T) {
	for expected, restrict := range map[string]func(*simulator, *fit.NodeSet){
		"[]": func(s *simulator, nodes *fit.NodeSet) {
			nodes.Add(s.nodeID("b"))
			s.options.Unwanted = nodes
		},
		"[a: it is needed for a0-3]": func(s *simulator, nodes *fit.NodeSet) {
			nodes.Add(s.nodeID("a"))
			s.options.Filter.Nodes = nodes
		},
	} {
		s := parseSimulator(t, "a:2 b:1*")
		stepper := s.newStepper(s.planDrain("a"), repack.StepOptions{})
		s.runUntil(stepper, repack.ActionEvict)
		restrict(s, new(fit.NodeSet))
		assert.Equal(t, expected, fmt.Sprint(s.runToEnd(stepper).Setbacks))
	}
}

func TestNodeIsUncordonedForUnschedulableReplacement(t *testing.T) {
	s := parseSimulator(t, "a:2 b:1*")
	stepper := s.newStepper(s.planDrain("a"), repack.StepOptions{})
	s.runUntil(stepper, repack.ActionEvict)
	replacement, startTime := s.pods[len(s.pods)-1], s.now
	replacement.failed, replacement.due = true, s.now.Add(time.Hour)
	requireFailure(t, s.runToEnd(stepper), "the scheduler would not place")
	assert.Less(t, s.now.Sub(startTime), 20*time.Second)
}

func TestForeignCordonsAreRespected(t *testing.T) {
	s := parseSimulator(t, "a:2 b:1*")
	require.NoError(t, s.SetCordoned(s.nodeID("a"), true))
	s.pods[0].neverReady = true
	s.executePlan(s.planDrain("a"), repack.StepOptions{})
	spec, _ := s.Node(s.nodeID("a"))
	assert.True(t, spec.Cordoned, "one that was found stays")

	s = parseSimulator(t, "a:2 b:1*")
	stepper := s.newStepper(s.planDrain("a"), repack.StepOptions{})
	s.runUntil(stepper, repack.ActionCordon)
	require.NoError(t, s.SetCordoned(s.nodeID("a"), false))
	clear(s.cordoned)
	requireFailure(t, s.runToEnd(stepper), "someone else removed")
	assert.Zero(t, s.evictions)
}

func TestSubstituteReplacesAnAbandonedNode(t *testing.T) {
	for substitute, expected := range map[bool][]string{false: nil, true: {"b"}} {
		s := parseSimulator(t, "a:3 b:2,2 c:6*")
		plan := s.planConsolidation()
		require.Equal(t, []string{"a"}, plan.Freed)
		s.pods[0].Pinned = true
		assert.Equal(t, expected, s.executePlan(plan, repack.StepOptions{Substitute: substitute}).Freed)
	}
}

func TestStopKeepsWhatIsFinished(t *testing.T) {
	s := parseSimulator(t, "a: b:2 c:1*")
	s.pods[0].handover, s.pods[0].neverReady = true, true
	stepper := s.newStepper(s.planConsolidation(), repack.StepOptions{})
	s.runUntil(stepper, repack.ActionCopy)
	stepper.Stop()
	require.True(t, s.performSteps(stepper))
	assert.Equal(t, []string{"a"}, s.runToEnd(stepper).Freed)
	assert.Len(t, s.pods, 2, "the copy is withdrawn")
}

func TestNoReturnItemAwaitsNoReplacement(t *testing.T) {
	s := parseSimulator(t, "a:2 b:1*")
	s.pods[0].NoReturn, s.pods[0].neverReady = true, true
	assert.Equal(t, []string{"a"}, s.executePlan(s.planDrain("a"), repack.StepOptions{}).Freed)
}

func (s *simulator) planRoom() *repack.Plan {
	var plan repack.Plan
	require.NoError(s.t, s.newPlanner().MakeRoom(context.Background(), &plan, s.pending))
	return &plan
}

func TestRoomForAGang(t *testing.T) {
	s := parseSimulator(t, "a: b:3 c:4 d:2*")
	member := s.newApp("train", 10)
	s.pending.Gang = topology.Gang{Parts: []topology.Part{{Shape: member.shape, Count: 3}}}
	for range 3 {
		p := s.createPod(member, "")
		p.failed, p.due = true, s.now.Add(time.Hour) // one fits already, and waits for the others
	}
	s.scorer = score.LeastAllocated(nil)
	assert.True(t, s.executePlan(s.planRoom(), repack.StepOptions{}).Room)
	for _, name := range []string{"a", "b", "c"} {
		assert.True(t, s.Fits(member.shape, s.nodeID(name)), name)
	}
}

func TestOnlyThePlansVictimsArePreempted(t *testing.T) {
	for _, victimStays := range []bool{false, true} {
		s := parseSimulator(t, "a:8 b:8")
		s.pods[1].Priority = 1
		s.pending = repack.Pending{Shape: s.newApp("urgent", 9).shape, Preempt: true, Priority: 2}
		s.isRefused = func(p *pod) bool { return victimStays && p.node == "a" }
		assert.Equal(t, !victimStays, s.executePlan(s.planRoom(), repack.StepOptions{}).Room)
		assert.Contains(t, s.byID, "b0-2")
	}
}

func TestNoRoomIsMadeForWorkThatHasGone(t *testing.T) {
	s := parseSimulator(t, "a:3 b:3")
	s.pending.Shape = s.newApp("large", 9).shape
	plan := s.planRoom()
	s.pending = repack.Pending{}
	requireFailure(t, s.executePlan(plan, repack.StepOptions{}), "no longer pending")
	assert.Zero(t, s.evictions)
}

func TestInvalidInput(t *testing.T) {
	moves := []repack.Move{{ID: "x", From: "a", To: "b"}}
	for expected, c := range map[string]struct {
		plan *repack.Plan
		repack.StepOptions
	}{
		"nil":                   {},
		"expected exactly one":  {plan: &repack.Plan{Moves: moves}},
		"Moves[1].ID":           {plan: &repack.Plan{Freed: []string{"a"}, Moves: append(moves, moves...)}},
		"Control: got 3":        {&repack.Plan{}, repack.StepOptions{Control: 3}},
		"MoveTimeout: got -1ns": {&repack.Plan{}, repack.StepOptions{MoveTimeout: -1}},
	} {
		_, err := repack.NewStepper(c.plan, c.StepOptions)
		assert.ErrorIs(t, err, fit.ErrInvalid)
		assert.ErrorContains(t, err, expected)
	}

	var zero repack.Stepper
	_, err := zero.Next(context.Background(), repack.View{Cluster: fit.NewCluster()})
	assert.ErrorContains(t, err, "NewStepper")
	assert.NotPanics(t, zero.Stop)
	assert.Zero(t, zero.Progress())

	s := parseSimulator(t, "a:2 b:1*")
	stepper := s.newStepper(s.planDrain("a"), repack.StepOptions{})
	_, err = stepper.Next(context.Background(), repack.View{})
	assert.ErrorIs(t, err, fit.ErrInvalid)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = stepper.Next(cancelled, s.buildView())
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, []string{"a"}, s.runToEnd(stepper).Freed)
}

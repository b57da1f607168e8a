package repack_test

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/repack"
)

var trackerEpoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// A trackerFixture is a cluster of nodes with 100 CPUs each, and a tracker. A node's pool is the
// first letter of its name.
type trackerFixture struct {
	*fit.Cluster
	t       *testing.T
	pinned  map[fit.Placement]bool
	planner *repack.Planner
	tracker *repack.Tracker
	plan    repack.Plan
}

// newTrackerFixture parses nodes such as "a1:30,20*", where * pins an item.
func newTrackerFixture(t *testing.T, nodes string, o repack.PlanOptions, rules repack.TrackerOptions) *trackerFixture {
	w := &trackerFixture{Cluster: fit.NewCluster(), t: t, pinned: map[fit.Placement]bool{}}
	w.addItems(nodes)
	o.Item = func(p fit.Placement) repack.Item { return repack.Item{Pinned: w.pinned[p]} }
	o.Host = func(n fit.NodeID) repack.Host { return repack.Host{Price: 10, Pool: w.NodeName(n)[:1]} }
	var err error
	w.planner, err = repack.NewPlanner(w.Cluster, o)
	require.NoError(t, err)
	w.tracker, err = repack.NewTracker(w.planner, rules)
	require.NoError(t, err)
	return w
}

func newHysteresisFixture(t *testing.T, nodes string, h repack.Hysteresis) *trackerFixture {
	return newTrackerFixture(t, nodes, repack.PlanOptions{}, repack.TrackerOptions{Default: h})
}

// addItems adds items, and any nodes that do not exist yet. It returns the last item.
func (w *trackerFixture) addItems(nodes string) (last fit.Placement) {
	for field := range strings.FieldsSeq(nodes) {
		name, items, _ := strings.Cut(field, ":")
		node, ok := w.LookupNode(name)
		if !ok {
			var err error
			node, err = w.AddNode(fit.Node{Name: name, Capacity: fit.Resources{"cpu": 100}})
			require.NoError(w.t, err)
		}
		for item := range strings.FieldsFuncSeq(items, func(r rune) bool { return r == ',' }) {
			item, pinned := strings.CutSuffix(item, "*")
			cpu, err := strconv.ParseInt(item, 10, 64)
			require.NoError(w.t, err)
			shape, err := w.Compile(fit.Request{Resources: fit.Resources{"cpu": cpu}})
			require.NoError(w.t, err)
			last, err = w.Record("", shape, fit.Pick{Node: node})
			require.NoError(w.t, err)
			w.pinned[last] = pinned
		}
	}
	return last
}

// planAtMinute calls the tracker at the given minute, and returns how many nodes the plan frees.
func (w *trackerFixture) planAtMinute(minute int) int {
	w.t.Helper()
	require.NoError(w.t, w.tracker.Consolidate(w.t.Context(), &w.plan, trackerEpoch.Add(time.Duration(minute)*time.Minute)))
	require.NoError(w.t, w.planner.Verify(&w.plan))
	require.Len(w.t, w.plan.Stays, w.NumNodes()-len(w.plan.Freed))
	return len(w.plan.Freed)
}

func (w *trackerFixture) listCauses() (causes []repack.Cause) {
	for _, stay := range w.plan.Stays {
		causes = append(causes, stay.Cause)
	}
	return causes
}

func (w *trackerFixture) executePlan() {
	for _, m := range w.plan.Moves {
		info, _ := w.Placement(m.Placement)
		to, _ := w.LookupNode(m.To)
		require.NoError(w.t, w.Release(m.Placement))
		_, err := w.Place("", info.Shape, fit.Pick{Node: to})
		require.NoError(w.t, err)
	}
	for _, name := range w.plan.Freed {
		node, _ := w.LookupNode(name)
		require.NoError(w.t, w.RemoveNode(node))
	}
}

func cpuThreshold(percent int) map[string]int { return map[string]int{"cpu": percent} }

func TestThresholdDecidesWhichNodesAreUnderused(t *testing.T) {
	for _, c := range []struct {
		thresholds map[string]int
		freed      int
	}{
		{nil, 1},
		{cpuThreshold(50), 0},
		{cpuThreshold(59), 0},
		{cpuThreshold(60), 1},
		{map[string]int{"cpu": 60, fit.GPU: 0}, 1},
		{map[string]int{"cpu": 59, fit.Pods: 100}, 0},
		{map[string]int{"CPU": 100}, 0},
	} {
		w := newHysteresisFixture(t, "a1:30,30 a2:30,30 a3:30,30", repack.Hysteresis{Thresholds: c.thresholds})
		assert.Equal(t, c.freed, w.planAtMinute(0), c.thresholds)
		assert.Len(t, w.plan.Moves, 2*c.freed)
		if c.freed == 0 {
			assert.Equal(t, "a1: it is not underused", w.plan.Stays[0].String())
		}
	}
}

func TestThresholdOnGPUsIgnoresOtherResources(t *testing.T) {
	w := newHysteresisFixture(t, "", repack.Hysteresis{Thresholds: map[string]int{fit.GPU: 50}})
	for i, gpus := range []int{4, 5} {
		node, err := w.AddNode(fit.Node{Name: fmt.Sprint("g", i), Capacity: fit.Resources{"cpu": int64(100 + 100*i)}, GPUs: gpu.Devices{Count: 8 + i}})
		require.NoError(t, err)
		shape, err := w.Compile(fit.Request{Resources: fit.Resources{"cpu": 90}, GPU: gpu.Request{Count: gpus}})
		require.NoError(t, err)
		_, err = w.Place("", shape, fit.Pick{Node: node})
		require.NoError(t, err)
	}
	w.planAtMinute(0)
	assert.Equal(t, []string{"g0"}, w.plan.Freed)
	assert.Equal(t, []repack.Cause{repack.CauseInUse}, w.listCauses())
}

func TestEnoughNodesOfThePoolMustBeUnderused(t *testing.T) {
	w := newHysteresisFixture(t, "a1:10 a2:10 a3:10 a4:10 a5:10 a6:10* a7:70 b1:10", repack.Hysteresis{Thresholds: cpuThreshold(60), MinUnderused: 7})
	assert.Zero(t, w.planAtMinute(0))
	assert.Equal(t, repack.CauseMinUnderused, w.listCauses()[0])
	w.addItems("a8:10")
	assert.Equal(t, 6, w.planAtMinute(1))
	assert.NotContains(t, w.plan.Freed, "b1")
}

func TestNodesGoOnceUnneededForLongEnough(t *testing.T) {
	w := newHysteresisFixture(t, "a1:7,8 a2:7,8 a3:7,8", repack.Hysteresis{Thresholds: cpuThreshold(50), UnneededFor: 10 * time.Minute})
	for minute := range 10 {
		assert.Zero(t, w.planAtMinute(minute))
		assert.Equal(t, repack.CauseWaiting, w.listCauses()[0])
	}
	assert.Equal(t, 2, w.planAtMinute(10))
	assert.Equal(t, 2, w.planAtMinute(3), "a clock that steps back undoes nothing")
}

func TestABurstRestartsTheNodesTimer(t *testing.T) {
	w := newHysteresisFixture(t, "a1:10 a2:10*", repack.Hysteresis{Thresholds: cpuThreshold(50), UnneededFor: 10 * time.Minute})
	w.planAtMinute(0)
	burst := w.addItems("a1:41")
	w.planAtMinute(5)
	require.NoError(t, w.Release(burst))
	assert.Equal(t, []int{0, 0, 1}, []int{w.planAtMinute(6), w.planAtMinute(15), w.planAtMinute(16)})
}

func TestAnUnderusedNodeIsNeededWhileItsItemsFitNowhereElse(t *testing.T) {
	w := newHysteresisFixture(t, "a1:30 a2:60*", repack.Hysteresis{Thresholds: cpuThreshold(50), UnneededFor: 10 * time.Minute})
	blocker := w.addItems("a2:20")
	assert.Equal(t, []int{0, 0}, []int{w.planAtMinute(0), w.planAtMinute(20)})
	assert.Equal(t, []repack.Cause{repack.CauseNoRoom, repack.CauseInUse}, w.listCauses())
	require.NoError(t, w.Release(blocker))
	assert.Equal(t, []int{0, 0}, []int{w.planAtMinute(21), w.planAtMinute(30)})
	assert.Equal(t, repack.CauseWaiting, w.listCauses()[0])
	assert.Equal(t, 1, w.planAtMinute(31))
}

func TestTheTimerRunsWhicheverNodeWouldGo(t *testing.T) {
	w := newHysteresisFixture(t, "a1:10 a2:10", repack.Hysteresis{UnneededFor: 10 * time.Minute})
	for minute := range 10 {
		pin := w.addItems(fmt.Sprintf("a%d:1*", 1+minute%2))
		require.Zero(t, w.planAtMinute(minute))
		require.NoError(t, w.Release(pin))
	}
	assert.Equal(t, 1, w.planAtMinute(10))
}

func TestANewNodeMakesNoOtherUnneededAtOnce(t *testing.T) {
	w := newHysteresisFixture(t, "a1:30 a2:80*", repack.Hysteresis{UnneededFor: 10 * time.Minute})
	w.planAtMinute(0)
	w.addItems("a3:1*")
	assert.Equal(t, []int{0, 0, 1}, []int{w.planAtMinute(20), w.planAtMinute(29), w.planAtMinute(30)})
}

func TestACapOnMovesDoesNotRestartTheWait(t *testing.T) {
	rules := repack.TrackerOptions{Default: repack.Hysteresis{UnneededFor: 10 * time.Minute}}
	w := newTrackerFixture(t, "a1:10 a2:10 a3:10 a4:10* a5:10", repack.PlanOptions{MaxMoves: 1, MinNodes: map[string]int{"a": 2}}, rules)
	w.planAtMinute(0)
	for minute := 10; minute < 13; minute++ {
		require.Equal(t, 1, w.planAtMinute(minute))
		w.executePlan()
	}
	assert.Zero(t, w.planAtMinute(30))
	assert.NotContains(t, w.listCauses(), repack.CauseWaiting)
}

func TestItemsBelowMinAgeAreNotMoved(t *testing.T) {
	w := newHysteresisFixture(t, "a1:40 a2:60* a3:80*", repack.Hysteresis{MinItemAge: time.Hour})
	assert.Zero(t, w.planAtMinute(0))
	assert.Equal(t, []repack.Cause{repack.CauseYoung, repack.CausePinned, repack.CausePinned}, w.listCauses())
	w.addItems("a2:10")
	assert.Equal(t, []int{0, 0, 0, 1}, []int{w.planAtMinute(30), w.planAtMinute(60), w.planAtMinute(89), w.planAtMinute(90)})
	assert.Len(t, w.plan.Moves, 2)
}

func TestItemAgeRestartsOnAnotherNode(t *testing.T) {
	w := newHysteresisFixture(t, "a1: a2:10* a3:", repack.Hysteresis{MinItemAge: time.Hour})
	info, _ := w.Placement(w.addItems("a2:10"))
	record := func(name string) {
		node, _ := w.LookupNode(name)
		_, err := w.Record("web", info.Shape, fit.Pick{Node: node})
		require.NoError(t, err)
	}
	record("a1")
	assert.Equal(t, []int{1, 2}, []int{w.planAtMinute(0), w.planAtMinute(60)})
	record("a3")
	assert.Equal(t, 1, w.planAtMinute(61))
	assert.Contains(t, fmt.Sprint(w.plan.Stays), "has not reached the minimum age for a move")
}

func TestReusedIndexesRestartTimers(t *testing.T) {
	w := newHysteresisFixture(t, "a1: a2:10*", repack.Hysteresis{MinItemAge: time.Hour, DelayAfterAdd: 10 * time.Minute})
	old := w.addItems("a1:10")
	assert.Equal(t, []int{0, 1}, []int{w.planAtMinute(0), w.planAtMinute(60)})
	require.NoError(t, w.Release(old))
	require.Equal(t, old.Index(), w.addItems("a1:10").Index())
	assert.Equal(t, []int{0, 1}, []int{w.planAtMinute(61), w.planAtMinute(121)})

	w.executePlan()
	w.addItems("a3:")
	assert.Equal(t, []int{0, 1}, []int{w.planAtMinute(122), w.planAtMinute(132)})
}

func TestDelayAfterAddAppliesPerPool(t *testing.T) {
	w := newHysteresisFixture(t, "a1:10 b1:10 c1:10*", repack.Hysteresis{DelayAfterAdd: 10 * time.Minute})
	assert.Equal(t, []int{0, 2}, []int{w.planAtMinute(0), w.planAtMinute(10)})
	w.addItems("a2:")
	w.planAtMinute(11)
	assert.Equal(t, []string{"b1"}, w.plan.Freed)
	assert.Equal(t, repack.CauseAdded, w.listCauses()[0])
	assert.Equal(t, []int{1, 3}, []int{w.planAtMinute(20), w.planAtMinute(21)})
}

func TestStartedAndJoinedSkipDelays(t *testing.T) {
	w := newTrackerFixture(t, "a1:10 a2:10*", repack.PlanOptions{}, repack.TrackerOptions{
		Default: repack.Hysteresis{MinItemAge: time.Hour, DelayAfterAdd: time.Hour},
		Started: func(fit.Placement) time.Time { return trackerEpoch.Add(-58 * time.Minute) },
		Joined:  func(fit.NodeID) time.Time { return trackerEpoch.Add(-59 * time.Minute) },
	})
	assert.Equal(t, []int{0, 0, 1}, []int{w.planAtMinute(0), w.planAtMinute(1), w.planAtMinute(2)})
}

func TestEachPoolMustGainItsMinimum(t *testing.T) {
	rules := repack.TrackerOptions{Default: repack.Hysteresis{MinGain: 20}, Pools: map[string]repack.Hysteresis{"c": {MinGain: 10}}}
	w := newTrackerFixture(t, "a1:10 a2:10 b1:10 c1:10 d1:10*", repack.PlanOptions{}, rules)
	w.planAtMinute(0)
	assert.ElementsMatch(t, []string{"a1", "a2", "c1"}, w.plan.Freed)
	assert.Equal(t, []repack.Cause{repack.CauseMinGain, repack.CausePinned}, w.listCauses())
	w.addItems("b2:")
	assert.Equal(t, 5, w.planAtMinute(1))
}

func TestACheaperReplacementWaitsToo(t *testing.T) {
	small := repack.NodeType{Name: "small", Pool: "a", Price: 4, Node: fit.Node{Capacity: fit.Resources{"cpu": 30}}}
	rules := repack.TrackerOptions{Default: repack.Hysteresis{UnneededFor: 10 * time.Minute}}
	w := newTrackerFixture(t, "a1:20,20", repack.PlanOptions{Types: []repack.NodeType{small}}, rules)
	assert.Equal(t, []int{0, 0, 1}, []int{w.planAtMinute(0), w.planAtMinute(9), w.planAtMinute(10)})
	assert.Len(t, w.plan.Added, 2)
}

func TestThePlannerKeepsItsOwnOptions(t *testing.T) {
	var candidates fit.NodeSet
	w := newTrackerFixture(t, "a1:10 a2:10 a3:10", repack.PlanOptions{Candidates: &candidates}, repack.TrackerOptions{Default: repack.Hysteresis{MinItemAge: time.Hour}})
	node, _ := w.LookupNode("a2")
	candidates.Add(node)
	require.NoError(t, w.tracker.Consolidate(t.Context(), &w.plan, trackerEpoch))
	assert.Equal(t, []repack.Cause{repack.CauseYoung}, w.listCauses())
	require.NoError(t, w.planner.Consolidate(t.Context(), &w.plan))
	assert.Equal(t, []string{"a2"}, w.plan.Freed)
}

func TestInvalidHysteresisIsRejected(t *testing.T) {
	planner := newHysteresisFixture(t, "", repack.Hysteresis{}).planner
	for expected, h := range map[string]repack.Hysteresis{
		`Thresholds["cpu"]: got 101`: {Thresholds: cpuThreshold(101)},
		"MinUnderused: got -1":       {MinUnderused: -1},
		"MinItemAge: got -1s":        {MinItemAge: -time.Second},
		"UnneededFor: got -1s":       {UnneededFor: -time.Second},
		"DelayAfterAdd: got -1s":     {DelayAfterAdd: -time.Second},
		"MinGain: ":                  {MinGain: math.NaN()},
	} {
		_, err := repack.NewTracker(planner, repack.TrackerOptions{Pools: map[string]repack.Hysteresis{"gpu": h}})
		assert.ErrorIs(t, err, fit.ErrInvalid)
		assert.ErrorContains(t, err, `Pools["gpu"]: invalid `+expected)
	}
	_, err := repack.NewTracker(nil, repack.TrackerOptions{})
	assert.Error(t, err)
}

func TestWarmTrackerAllocatesNothing(t *testing.T) {
	w := newHysteresisFixture(t, "a1:10 a2:10 a3:70 b1:10,10", repack.Hysteresis{Thresholds: cpuThreshold(50), MinItemAge: time.Minute, UnneededFor: time.Minute, MinGain: 15})
	ctx, now := t.Context(), trackerEpoch
	assert.Zero(t, alloctest.Mallocs(100, func() {
		now = now.Add(time.Minute)
		_ = w.tracker.Consolidate(ctx, &w.plan, now)
	}))
	assert.Len(t, w.plan.Freed, 2)
}

package executor_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

// A simulator is a cluster whose controllers and scheduler behave like those of Kubernetes, in
// ticks of one second. It validates each step that it performs.
type simulator struct {
	t testing.TB
	*rand.Rand
	*fit.Cluster
	now time.Time

	scorer         score.Scorer // ties are broken at random, so the zero value picks any node
	maxDelay       int          // the most seconds that scheduling, starting or stopping takes
	ignoresTaints  bool         // the scheduler ignores soft taints
	options        repack.PlanOptions
	stepOptions    repack.StepOptions
	pending        repack.Pending
	isRefused      func(*pod) bool // whether an eviction is refused
	beforeItemStep func(repack.Step)
	onTick         func() // is called each second

	breaks func(*pod) bool // whether a new replacement will never become ready

	pods         []*pod
	byID         map[string]*pod
	createdCount int
	cordoned     map[string]bool
	avoided      map[string]bool
	softCordoned map[string]bool

	steps         []repack.Step // all but waits
	evictions     int
	largestBatch  int
	slowestNext   time.Duration
	unschedulable []string // replacements that the scheduler failed to place
}

type app struct {
	name  string
	shape fit.Shape
	repack.Item
	handover, neverReady, neverStops bool
}

type pod struct {
	*app
	id, node          string
	ready, stopping   bool
	due               time.Time // of its next change
	moves             int       // the moves that led to it
	failed            bool      // the latest attempt to schedule it failed
	to                fit.Pick  // under direct control
	copy              *pod
	preempted, broken bool
}

func newSimulator(t testing.TB, c *fit.Cluster, seed uint64) *simulator {
	s := &simulator{
		t: t, Rand: rand.New(rand.NewPCG(seed, 1)), Cluster: c, now: time.Unix(1e9, 0), maxDelay: 2,
		byID: map[string]*pod{}, cordoned: map[string]bool{}, avoided: map[string]bool{}, softCordoned: map[string]bool{},
	}
	s.options.Work, s.options.Budgets = 200_000, map[string]int{}
	s.options.Workloads = map[string]repack.Workload{}
	s.options.Item = func(p fit.Placement) repack.Item {
		item := s.podAt(p).Item
		item.Daemon = item.Daemon || s.podAt(p).stopping
		item.Unready = !s.podAt(p).ready
		return item
	}
	return s
}

func (s *simulator) podAt(p fit.Placement) *pod {
	info, _ := s.Placement(p)
	return s.byID[info.ID]
}

func (s *simulator) nodeID(name string) fit.NodeID {
	id, _ := s.LookupNode(name)
	return id
}

func (s *simulator) drawDueTime() time.Time {
	return s.now.Add(time.Duration(s.IntN(s.maxDelay+1)) * time.Second)
}

// createPod adds a pod that waits for a node.
func (s *simulator) createPod(a *app, id string) *pod {
	if s.createdCount++; id == "" {
		id = fmt.Sprint(a.name, "-", s.createdCount)
	}
	p := &pod{app: a, id: id, due: s.drawDueTime()}
	s.pods, s.byID[id] = append(s.pods, p), p
	return p
}

// runPod adds a pod that is running.
func (s *simulator) runPod(a *app, at fit.Pick) *pod {
	p := s.createPod(a, "")
	_, err := s.Record(p.id, a.shape, at)
	require.NoError(s.t, err)
	p.node, p.ready = s.NodeName(at.Node), true
	return p
}

func (s *simulator) removePod(p *pod) {
	if placement, ok := s.LookupPlacement(p.id); ok {
		require.NoError(s.t, s.Release(placement))
	}
	s.pods = slices.DeleteFunc(s.pods, func(q *pod) bool { return q == p })
	delete(s.byID, p.id)
}

// failNode removes a node, whose pods are created again.
func (s *simulator) failNode(name string) {
	for _, p := range slices.Clone(s.pods) {
		if p.node != name {
			continue
		}
		if s.removePod(p); !p.Daemon && (!p.stopping || p.StopFirst) {
			s.createPod(p.app, "")
		}
	}
	require.NoError(s.t, s.RemoveNode(s.nodeID(name)))
	delete(s.cordoned, name)
	delete(s.softCordoned, name)
}

func (s *simulator) compileVariant(shape fit.Shape, edit func(*fit.Request)) fit.Shape {
	r, _ := s.Request(shape)
	edit(&r)
	shape, err := s.Compile(r)
	require.NoError(s.t, err)
	return shape
}

func (s *simulator) stopPod(p *pod) {
	if p.node == "" {
		s.removePod(p)
		return
	}
	p.stopping, p.ready, p.due = true, false, s.drawDueTime()
	placement, _ := s.LookupPlacement(p.id)
	info, _ := s.Placement(placement)
	_, err := s.Record(p.id, s.compileVariant(p.shape, func(r *fit.Request) { r.Terminating = true }), fit.Pick{Node: info.Node, GPUs: info.GPUs})
	require.NoError(s.t, err)
}

func (s *simulator) createReplacement(p *pod, id string) *pod {
	next := s.createPod(p.app, id)
	next.moves, next.to, next.broken = p.moves+1, p.to, s.breaks != nil && s.breaks(p)
	require.LessOrEqual(s.t, next.moves, 2, "%s is moved again and again", p.id)
	return next
}

// schedulePod places a pod. Like kube-scheduler, it ignores headroom.
func (s *simulator) schedulePod(p *pod) {
	pick, shape := p.to, s.compileVariant(p.shape, func(r *fit.Request) { r.Waive |= fit.RuleHeadroom })
	_, err := s.Place(p.id, shape, pick)
	for _, avoidsTaints := range []bool{!s.ignoresTaints, false} {
		if err == nil {
			break
		}
		placer, placerErr := score.NewPlacer(s.Cluster, s.scorer, score.Options{RandomTies: true, Seed: s.Uint64(), CacheBytes: -1})
		require.NoError(s.t, placerErr)
		placer.SetFilter(fit.Filter{Allow: func(_ fit.Shape, n fit.NodeID) bool {
			return !avoidsTaints || !s.avoided[s.NodeName(n)] && !s.softCordoned[s.NodeName(n)]
		}})
		pick, _ = placer.Best(shape)
		_, err = s.Place(p.id, shape, pick)
	}
	if err != nil {
		if !p.failed && p.moves > 0 {
			s.unschedulable = append(s.unschedulable, p.id)
		}
		p.failed = true
		return
	}
	placement, _ := s.LookupPlacement(p.id)
	info, _ := s.Placement(placement)
	_, err = s.Record(p.id, p.shape, fit.Pick{Node: info.Node, GPUs: info.GPUs})
	require.NoError(s.t, err)
	p.node, p.failed, p.due = s.NodeName(pick.Node), false, s.drawDueTime()
}

// tick advances the time by one second, and reports whether anything changed.
func (s *simulator) tick() (changed bool) {
	s.now = s.now.Add(time.Second)
	due := slices.DeleteFunc(slices.Clone(s.pods), func(p *pod) bool { return p.ready || s.now.Before(p.due) })
	s.Shuffle(len(due), func(i, j int) { due[i], due[j] = due[j], due[i] })
	for _, p := range due {
		before := *p
		switch {
		case p.stopping && p.neverStops:
		case p.stopping:
			if s.removePod(p); p.StopFirst && !p.preempted {
				s.createReplacement(p, p.id)
			}
			changed = true
		case p.node == "":
			s.schedulePod(p)
		default:
			p.ready = !p.neverReady && !p.broken
		}
		changed = changed || *p != before
	}
	if s.onTick != nil {
		createdCount, nodes := s.createdCount, s.NumNodes()
		s.onTick()
		changed = changed || createdCount != s.createdCount || nodes != s.NumNodes()
	}
	return changed
}

func (s *simulator) buildView() repack.View {
	v := repack.View{Cluster: s.Cluster, Now: s.now, Options: s.options, For: s.pending}
	v.Status = func(placement fit.Placement) repack.Status {
		p := s.podAt(placement)
		return repack.Status{Workload: p.name, Starting: !p.ready, Stopping: p.stopping, Handover: p.handover}
	}
	if len(s.softCordoned) > 0 { // as the driver for Kubernetes does
		v.Options.Unwanted = new(fit.NodeSet)
		for name := range s.softCordoned {
			v.Options.Unwanted.Add(s.nodeID(name))
		}
	}
	for _, p := range s.pods {
		if p.node == "" {
			v.Waiting = append(v.Waiting, repack.Waiting{ID: p.id, Workload: p.name, Shape: p.shape, Unschedulable: p.failed})
		}
	}
	return v
}

func (s *simulator) newPlanner() *repack.Planner {
	planner, err := repack.NewPlanner(s.Cluster, s.options)
	require.NoError(s.t, err)
	return planner
}

func (s *simulator) planConsolidation() *repack.Plan {
	var plan repack.Plan
	require.NoError(s.t, s.newPlanner().Consolidate(context.Background(), &plan))
	return &plan
}

func (s *simulator) newStepper(plan *repack.Plan, o repack.StepOptions) *repack.Stepper {
	s.stepOptions = o
	stepper, err := repack.NewStepper(plan, o)
	require.NoError(s.t, err)
	return stepper
}

func (s *simulator) executePlan(plan *repack.Plan, o repack.StepOptions) repack.Progress {
	stepper := s.newStepper(plan, o)
	progress := s.runToEnd(stepper)
	require.LessOrEqual(s.t, len(progress.Freed), len(plan.Freed))
	require.LessOrEqual(s.t, progress.Started, max(len(plan.Moves)*5/4, len(plan.Moves)+2))
	return progress
}

// runToEnd runs a stepper to its end, and checks that it leaves no temporary cordon or taint.
func (s *simulator) runToEnd(stepper *repack.Stepper) repack.Progress {
	for calls := 0; !s.performSteps(stepper); calls++ {
		require.Less(s.t, calls, 5_000, "the stepper does not end")
	}
	progress := stepper.Progress()
	require.Empty(s.t, progress.Draining)
	require.Empty(s.t, s.avoided)
	require.Subset(s.t, progress.Freed, slices.Collect(maps.Keys(s.cordoned)), "cordons are left")
	require.Subset(s.t, progress.Freed, slices.Collect(maps.Keys(s.softCordoned)), "soft cordons are left")
	for _, name := range progress.Freed {
		spec, exists := s.Node(s.nodeID(name))
		if exists && (!s.stepOptions.SoftCordon || s.stepOptions.LeaveCordoned) {
			require.True(s.t, spec.Cordoned, "%s is freed but not cordoned", name)
		} else {
			require.False(s.t, s.cordoned[name], "%s is left cordoned", name)
		}
		require.Equal(s.t, exists && s.stepOptions.SoftCordon, s.softCordoned[name], name)
		for _, p := range s.pods {
			require.False(s.t, p.node == name && !p.Daemon && !p.stopping, "%s is freed but holds %s", name, p.id)
		}
	}
	return progress
}

// performSteps performs the steps of one call of Next, and reports whether they were the last.
func (s *simulator) performSteps(stepper *repack.Stepper) (finished bool) {
	view, start := s.buildView(), time.Now()
	steps, err := stepper.Next(context.Background(), view)
	s.slowestNext = max(s.slowestNext, time.Since(start))
	require.NoError(s.t, err)
	require.NotEmpty(s.t, steps)
	before := s.evictions
	for _, step := range steps {
		if step.Action != repack.ActionWait {
			s.steps = append(s.steps, step)
		}
		switch step.Action {
		case repack.ActionWait:
			for !s.tick() && s.now.Before(step.Until) {
				continue
			}
		case repack.ActionFinished:
			return true
		case repack.ActionCordon, repack.ActionUncordon:
			on := step.Action == repack.ActionCordon
			spec, _ := s.Node(s.nodeID(step.Node))
			require.Equal(s.t, !on, spec.Cordoned, "%v", step)
			require.Equal(s.t, !on, s.cordoned[step.Node], "%v", step)
			require.NoError(s.t, s.SetCordoned(s.nodeID(step.Node), on))
			setMember(s.cordoned, step.Node, on)
		case repack.ActionAvoid, repack.ActionUnavoid:
			require.Equal(s.t, repack.ControlSteer, s.stepOptions.Control)
			setMember(s.avoided, step.Node, step.Action == repack.ActionAvoid)
		case repack.ActionSoftCordon, repack.ActionSoftUncordon:
			require.True(s.t, s.stepOptions.SoftCordon)
			require.False(s.t, step.Action == repack.ActionSoftCordon && s.avoided[step.Node], "%v: the node has two taints", step)
			setMember(s.softCordoned, step.Node, step.Action == repack.ActionSoftCordon)
		default:
			if s.beforeItemStep != nil {
				s.beforeItemStep(step)
			}
			s.performItemStep(stepper, step)
		}
	}
	s.largestBatch = max(s.largestBatch, s.evictions-before)
	return false
}

func setMember(set map[string]bool, key string, member bool) {
	if set[key] = true; !member {
		delete(set, key)
	}
}

func (s *simulator) performItemStep(stepper *repack.Stepper, step repack.Step) {
	p := s.byID[step.ID]
	if p == nil {
		require.Empty(s.t, step.To, "%v is for a pod that is gone", step)
		return // it ends a handover, whose node has failed
	}
	require.Equal(s.t, p.node, step.Node)
	require.False(s.t, p.Pinned || p.Daemon || p.stopping, "%v", step)
	if s.stepOptions.Control == repack.ControlDirect {
		p.to = fit.Pick{Node: s.nodeID(step.To), GPUs: step.GPUs}
	}
	switch {
	case step.Action == repack.ActionWithdraw:
		if s.byID[p.copy.id] == p.copy {
			s.stopPod(p.copy)
		}
		p.copy = nil
	case s.isRefused != nil && s.isRefused(p):
		stepper.Refused(p.id)
	case step.Action == repack.ActionCopy:
		p.copy = s.createReplacement(p, "")
	default:
		s.evictions++
		p.preempted = step.To == "" && p.copy == nil
		if s.stopPod(p); p.copy == nil && !p.StopFirst && !p.preempted {
			s.createReplacement(p, "")
		}
	}
}

// countUnavailable counts the replicas that each app is missing, against the given counts.
func (s *simulator) countUnavailable(expected map[*app]int) map[*app]int {
	missing := maps.Clone(expected)
	for _, p := range s.pods {
		if p.ready {
			missing[p.app]--
		}
	}
	return missing
}

func (s *simulator) countReplicas() map[*app]int {
	counts := map[*app]int{}
	for _, p := range s.pods {
		counts[p.app]++
	}
	return counts
}

package executor

import (
	"context"
	"slices"
	"time"

	"github.com/snug/snug/fit"
)

const (
	// A run may make maxMovesPercent moves for every 100 of its plan, and at least
	// minExtraMoves more than its plan, to recover from replacements on unplanned nodes.
	maxMovesPercent = 125
	minExtraMoves   = 2

	// maxMovesPerItem lets a replacement that is on a wrong node move once more.
	maxMovesPerItem = 2

	// After maxTimeouts moves or waits have timed out, the cause is probably cluster-wide,
	// such as an image registry that is down, and no more moves start.
	maxTimeouts = 3
)

// An Executor is the state of one run. Create one with [New].
type Executor struct {
	opts             Options
	isDrain          bool
	plannedNodeCount int
	maxMoves         int

	goal
	history
	remaining []Move        // the moves not yet started, in a valid order
	active    []*activeMove // the moves in flight

	// next is the batch that waits for its cordons and taints. Those of current, the last batch
	// that started, stay until all replacements are placed.
	next, current batch

	// unstartedBatchOwners holds the first item's ownerKey of each batch selected since one last started.
	unstartedBatchOwners []string

	// These hold the nodes that this run has cordoned. A value says whether the node was a valid
	// destination before: a view may exclude every cordoned node, but the run can uncordon these.
	cordoned, softCordoned map[string]bool
	avoided                map[string]time.Time // by soft-tainted node: when a batch last needed the taint

	now       time.Time
	idleSince time.Time // when a move last started or ended
	steps     []Step    // not yet returned

	initialized, stopped, finished bool

	// Storage that each clusterSnapshot reuses.
	present, future fit.Cluster
	items           []item
	replanner       replanner
}

// history is what a run remembers about items and workloads.
type history struct {
	started      []*activeMove
	waveCount    int
	timeoutCount int

	// completedCount counts the moves that have completed since the last failure, and
	// readyReplacementCount those of them whose replacement was seen ready.
	completedCount, readyReplacementCount int

	moveCounts map[placementKey]int        // by replacement: the moves that led to it
	pinReasons map[string]string           // by item.ownerKey: why its items must stay
	rejections map[string]string           // by item ID: reasons from Reject that no view has resolved yet
	retries    map[string]retryState       // by item ID
	maxBudgets map[string]int              // the highest value that each budget has had
	baselines  map[string]workloadBaseline // by workload, from its first move on

	// No node is uncordoned for waiting work with an ID in ignoredWaiting, which this run has not
	// made unschedulable, or with a replacement key in preempted.
	ignoredWaiting, preempted map[string]bool

	// unschedulableAtStart holds the IDs of the waiting work that fitted in the first view, but
	// that the scheduler had rejected, such as part of a gang. It waits for something other
	// than capacity, so it competes for none.
	unschedulableAtStart map[string]bool
}

// New returns an executor for p, and takes ownership of p's Members, Moves and Thresholds.
func New(p Plan, o Options) *Executor {
	var overloaded []string
	if len(p.Thresholds) > 0 {
		overloaded = listSourceNodes(p.Moves)
	}
	return &Executor{
		opts: o, isDrain: p.IsDrain, plannedNodeCount: len(p.Freed), remaining: p.Moves,
		maxMoves: max(len(p.Moves)*maxMovesPercent/100, len(p.Moves)+minExtraMoves),
		goal: goal{
			nodes: slices.Sorted(slices.Values(p.Freed)), members: p.Members, thresholds: p.Thresholds, overloaded: overloaded,
			drainStarts: map[string]time.Time{}, abandoned: map[string]bool{},
		},
		cordoned: map[string]bool{}, softCordoned: map[string]bool{}, avoided: map[string]time.Time{},
		history: history{
			moveCounts: map[placementKey]int{}, pinReasons: map[string]string{}, rejections: map[string]string{},
			retries: map[string]retryState{}, maxBudgets: map[string]int{}, baselines: map[string]workloadBaseline{},
			ignoredWaiting: map[string]bool{}, preempted: map[string]bool{}, unschedulableAtStart: map[string]bool{},
		},
	}
}

// Stop makes the next call of [Executor.Next] the last.
func (e *Executor) Stop() { e.stopped = true }

// Next returns the steps to perform now. After an error it may be called again.
func (e *Executor) Next(ctx context.Context, v *View) ([]Step, error) {
	if e.finished {
		return []Step{{Action: Finished}}, nil
	}
	s, err := e.buildSnapshot(v)
	if err != nil {
		return nil, err
	}
	e.recordView(s)
	e.updateMoves(s)
	e.updateEmptied(s)
	e.abandonUnreachableGoals(s)
	s.buildCopies()
	e.uncordonForWaitingWork(s)
	e.updateRelieved(s)
	ready, err := e.prepareBatch(ctx, s)
	if err != nil {
		return nil, err
	}

	isDone := len(e.remaining) == 0 && len(e.active) == 0 && !e.needsRecheck
	stepCount := len(e.steps)
	e.syncSteering(isDone)
	hasNewCordons := e.syncCordons(s, isDone)
	if len(e.steps) == stepCount {
		e.startBatch(s, ready) // otherwise the next view shows whether the batch is still safe
	}
	e.updateEmptied(s)

	// A node that was only soft-cordoned may have taken work since the view, so one more view
	// must confirm that it is empty under its final cordon.
	e.finished = isDone && (e.stopped || !e.opts.SoftCordon || !hasNewCordons)
	switch {
	case e.finished:
		e.steps = append(e.steps, Step{Action: Finished})
	case len(e.steps) == 0:
		e.steps = append(e.steps, Step{Action: Wait, Until: e.findNextDeadline()})
	}
	steps := e.steps
	e.steps = nil
	return steps, nil
}

// prepareBatch repairs the remaining moves and sets e.next. It returns the units of that batch.
func (e *Executor) prepareBatch(ctx context.Context, s *clusterSnapshot) ([]moveUnit, error) {
	switch {
	case e.stopped:
		e.abortRun(s)
	case e.timeoutCount >= maxTimeouts:
		e.abandonRemaining(s, "too many moves have failed")
	case e.findFailedReplacement() != nil:
		e.next, e.needsRecheck = batch{}, false
	case slices.ContainsFunc(e.active, (*activeMove).isBeingScheduled):
		// The replacement is about to get a node, and a replay before that could assume the wrong one.
	default:
		if isValid, err := e.repairRemaining(ctx, s); err != nil || !isValid {
			return nil, err
		}
		return e.findNextBatch(ctx, s)
	}
	return nil, nil
}

// recordView advances the clock, and saves what later calls need from a view.
func (e *Executor) recordView(s *clusterSnapshot) {
	if !e.initialized || s.Now.After(e.now) {
		e.now = s.Now
	}
	for name, limit := range s.Options.Budgets {
		e.maxBudgets[name] = max(e.maxBudgets[name], limit)
	}
	e.applyRejections(s)
	if e.initialized {
		return
	}
	e.initialized, e.idleSince = true, e.now
	for _, waiting := range s.Waiting {
		fits := len(s.listFeasible(s.Cluster, waiting.Shape, waiting.Shape)) > 0
		e.ignoredWaiting[waiting.ID] = !fits || waiting.Unschedulable || len(e.members) > 0
		e.unschedulableAtStart[waiting.ID] = fits && waiting.Unschedulable
	}
}

// findNextDeadline returns the earliest time at which Next may return other steps for an
// unchanged cluster.
func (e *Executor) findNextDeadline() time.Time {
	var times []time.Time
	if len(e.active) == 0 {
		if e.needsRecheck {
			return e.now
		}
		times = append(times, e.idleSince.Add(e.opts.MoveTimeout))
	}
	for _, m := range e.active {
		times = append(times, m.startTime.Add(e.opts.MoveTimeout), m.unschedulableSince.Add(unschedulableTimeout))
	}
	for _, start := range e.drainStarts {
		times = append(times, start.Add(e.opts.DrainTimeout))
	}
	for _, lastNeeded := range e.avoided {
		times = append(times, lastNeeded.Add(taintTTL))
	}
	for _, r := range e.retries {
		times = append(times, r.notBefore)
	}
	times = slices.DeleteFunc(times, func(t time.Time) bool { return !t.After(e.now) })
	if len(times) == 0 {
		return e.now
	}
	return slices.MinFunc(times, time.Time.Compare)
}

// countMovesLeft returns how many more moves the run may start.
func (e *Executor) countMovesLeft(s *clusterSnapshot) int {
	if limit := s.Options.MaxMoves; limit > 0 {
		return min(e.maxMoves, limit) - len(e.started)
	}
	return e.maxMoves - len(e.started)
}

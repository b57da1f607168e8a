package executor

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/snug/snug/internal/state"
)

const (
	// unschedulableTimeout is how long the scheduler may reject a replacement, with the source
	// gone, before the move fails. kube-scheduler's longest backoff is 10 seconds.
	unschedulableTimeout = 15 * time.Second

	// A refused eviction is retried after firstRetryDelay, which is what kubectl drain waits, and
	// then after twice that, until it has been refused maxRefusals times.
	firstRetryDelay = 5 * time.Second
	maxRefusals     = 3
)

// An activeMove is a move that has started. It completes when its source, the item that it
// moves, is gone and a replacement is ready. It stays in Executor.started after it has ended.
type activeMove struct {
	Move
	workload, replacementKey, ownerKey string // those of its source
	budgets                            []string
	usage                              map[string]state.PlacementUsage // of its source, by resource name
	wave                               int
	startTime, unschedulableSince      time.Time

	siblings    map[string]bool // the IDs under replacementKey that are not its replacement
	replacement placementKey    // zero until the replacement is placed
	waitingID   string          // the replacement, while it is in View.Waiting

	readyCountAtStart int // of its workload, the source included

	handover, stopsFirst bool
	hasNoReplacement     bool // it is a preemption, or its source has NoReturn
	sourceWasUnready     bool // so the replacement need not become ready

	evicted                              bool // the Evict step has been returned
	sourceSeenStopping, sourceGone       bool
	replacementReady, replacementFailing bool
	sourceNodeInService                  bool // its source node has returned to service, so the replacement may be scheduled there
	ended, completed                     bool
}

// A retryState counts the refusals of one item's eviction.
type retryState struct {
	refusalCount int
	notBefore    time.Time
}

// awaitsPlacement reports whether m expects a replacement that has no node yet.
func (m *activeMove) awaitsPlacement() bool {
	return !m.hasNoReplacement && m.replacement == placementKey{}
}

// isBeingScheduled reports whether m's replacement has no node, but exists or is about to.
func (m *activeMove) isBeingScheduled() bool {
	return m.awaitsPlacement() && (m.sourceGone || !m.stopsFirst)
}

// isDegraded reports whether m has stopped a ready item, and no replacement is ready.
func (m *activeMove) isDegraded() bool {
	sourceStillRuns := m.ended && !m.sourceSeenStopping && !m.sourceGone
	return m.evicted && !m.hasNoReplacement && !m.sourceWasUnready && !m.replacementReady && !sourceStillRuns
}

func (m *activeMove) replacementID() string { return cmp.Or(m.replacement.id, m.waitingID) }

// isReplacedBy reports whether w may be the replacement of m.
func (m *activeMove) isReplacedBy(w Waiting) bool {
	return w.ID == m.ID || w.replacementKey() == m.replacementKey
}

func (w Waiting) replacementKey() string { return cmp.Or(w.Workload, w.ID) }

// findFailedReplacement returns a move whose replacement has failed and has not recovered, or
// nil. No eviction starts while there is one.
func (e *Executor) findFailedReplacement() *activeMove {
	for _, m := range e.started {
		if m.ended && m.isDegraded() || !m.ended && m.replacementFailing && !m.sourceWasUnready {
			return m
		}
	}
	return nil
}

// startBatch starts the moves of e.next, whose units are given.
func (e *Executor) startBatch(s *clusterSnapshot, units []moveUnit) {
	if len(units) == 0 {
		return
	}
	e.waveCount++
	for _, move := range slices.Concat(units...) {
		m := e.newActiveMove(s, move)
		step := Step{Action: Evict, ID: m.ID, Node: m.From, To: m.To, GPUs: m.GPUs}
		if m.handover {
			step.Action = Copy
		}
		if m.To == "" {
			e.preempted[m.replacementKey] = true
		}
		if _, isDraining := e.drainStarts[m.From]; !isDraining && e.isGoal(m.From) {
			e.drainStarts[m.From] = e.now
		}
		e.steps, e.active, e.started = append(e.steps, step), append(e.active, m), append(e.started, m)
		e.remaining = slices.DeleteFunc(e.remaining, func(other Move) bool { return other.ID == m.ID })
	}
	e.current, e.next, e.unstartedBatchOwners, e.idleSince = e.next, batch{}, nil, e.now
}

func (e *Executor) newActiveMove(s *clusterSnapshot, move resolvedMove) *activeMove {
	it := move.item
	m := &activeMove{
		Move: move.Move, workload: it.Workload, replacementKey: it.replacementKey, ownerKey: it.ownerKey, budgets: slices.Clone(it.Budgets),
		wave: e.waveCount, startTime: e.now, siblings: map[string]bool{}, usage: s.readUsage(it),
		handover: it.usesHandover && move.To != "", stopsFirst: it.StopFirst,
		hasNoReplacement: move.To == "" || it.NoReturn, sourceWasUnready: it.Unready,
	}
	m.evicted = !m.handover
	for _, sibling := range s.listByReplacementKey(m.replacementKey) {
		m.siblings[sibling.id] = true
	}
	if it.workload != nil {
		m.readyCountAtStart, e.baselines[it.Workload] = it.workload.readyCount, s.measureBaseline(it.workload)
	}
	return m
}

// Refused records that the last Evict or Copy of an item did not happen, and schedules a retry.
func (e *Executor) Refused(id string) {
	i := slices.IndexFunc(e.active, func(m *activeMove) bool { return m.ID == id && !m.sourceSeenStopping && !m.sourceGone })
	if i < 0 {
		return
	}
	m := e.active[i]
	e.active = slices.Delete(e.active, i, i+1)
	e.started = slices.DeleteFunc(e.started, func(other *activeMove) bool { return other == m })
	e.remaining = slices.Insert(e.remaining, 0, m.Move)
	delete(e.preempted, m.replacementKey)

	r := e.retries[id]
	r.refusalCount, r.notBefore = r.refusalCount+1, e.now.Add(firstRetryDelay<<r.refusalCount)
	e.retries[id] = r
	hasSurged := m.handover && m.evicted
	if hasSurged {
		e.steps = append(e.steps, Step{Action: Withdraw, ID: m.ID, Node: m.From})
	}
	if hasSurged || r.refusalCount >= maxRefusals { // a surge has disrupted as much as a move
		e.pinReasons[m.ownerKey] = "could not be moved: the cluster refused"
	}
}

// Reject undoes the last Evict or Copy of an item, if any, and keeps its workload in place.
func (e *Executor) Reject(id, reason string) {
	e.Refused(id)
	e.rejections[id] = cmp.Or(reason, "has a replacement that would be rejected")
}

// applyRejections pins the workloads of the items that were passed to Reject.
func (e *Executor) applyRejections(s *clusterSnapshot) {
	for _, id := range slices.Sorted(maps.Keys(e.rejections)) {
		if it := s.findItem(id); it != nil {
			e.pinReasons[it.ownerKey] = e.rejections[id]
			if !e.isGoal(it.node) { // otherwise abandonIfUndrainable reports it
				e.failures = append(e.failures, Failure{Node: it.node, ID: id, Reason: e.rejections[id]})
			}
		}
	}
	clear(e.rejections)
}

// updateMoves brings every started move up to date with the view, ends the active moves that have
// completed or failed, and evicts the sources of the handovers whose replacement is ready.
func (e *Executor) updateMoves(s *clusterSnapshot) {
	for _, m := range e.started {
		switch {
		case m.completed:
			// A replacement can still fail after it has been ready.
			it := s.findItem(m.replacement.id)
			m.replacementReady = it == nil || it.placementKey != m.replacement || it.leaving || !it.Unready
		case m.evicted || !m.ended:
			s.updateSource(m)
			e.updateReplacement(s, m)
			m.completed = m.evicted && m.sourceGone && m.hasAcceptableReplacement()
			if m.completed && !m.ended {
				e.recordCompletion(m)
			}
		}
	}
	for _, m := range e.active {
		if reason := e.findFailureReason(s, m); reason != "" {
			e.failMove(s, m, reason)
		}
	}
	e.active = slices.DeleteFunc(e.active, func(m *activeMove) bool { return m.ended })
	s.markHandovers()
	if e.stopped || e.findFailedReplacement() != nil {
		return
	}
	for _, m := range e.active {
		if !m.evicted && s.mayFinishHandover(m) {
			m.evicted, m.startTime = true, e.now
			e.steps = append(e.steps, Step{Action: Evict, ID: m.ID, Node: m.From})
		}
	}
}

func (m *activeMove) hasAcceptableReplacement() bool {
	return m.hasNoReplacement || m.replacementReady || m.sourceWasUnready && !m.awaitsPlacement()
}

// recordCompletion ends m. Each completion allows one more concurrent move, which doubles the
// concurrency with each batch.
func (e *Executor) recordCompletion(m *activeMove) {
	m.ended, e.idleSince = true, e.now
	e.completedCount++
	if m.replacementReady {
		e.readyReplacementCount++
	}
	if !m.hasNoReplacement {
		e.uncheckedReplacements = append(e.uncheckedReplacements, m.replacement)
	}
}

// mayFinishHandover reports whether the source of m may be evicted. The presumed replacement may
// in fact replace another replica that has failed, so the workload's ready count is checked too.
func (s *clusterSnapshot) mayFinishHandover(m *activeMove) bool {
	if !m.hasAcceptableReplacement() {
		return false
	}
	if m.workload == "" || m.sourceWasUnready || m.sourceSeenStopping || m.sourceGone {
		return true
	}
	w := s.findWorkload(m.workload)
	return w.readyCount >= m.readyCountAtStart || w.countEvictable(w.readyCount+1) > 0
}

// updateSource records whether the source of m has stopped. If an item with its ID was seen
// stopping and now is not, that item is the replacement.
func (s *clusterSnapshot) updateSource(m *activeMove) {
	switch source := s.findItem(m.ID); {
	case source == nil || source.node != m.From || m.sourceSeenStopping && !source.stopping:
		m.sourceGone = true
	case source.stopping:
		m.sourceSeenStopping = true
	}
}

// updateReplacement finds the replacement of m, and records its state.
func (e *Executor) updateReplacement(s *clusterSnapshot, m *activeMove) {
	if m.hasNoReplacement {
		return
	}
	m.waitingID = ""
	it := s.findReplacement(m)
	if it == nil {
		m.replacement, m.replacementReady, m.replacementFailing = placementKey{}, false, false
		if i := slices.IndexFunc(s.Waiting, m.isReplacedBy); i >= 0 {
			m.waitingID = s.Waiting[i].ID
		}
		return
	}
	m.replacementReady, m.replacementFailing = !it.Unready, it.failing
	if it.placementKey == m.replacement {
		return
	}
	m.replacement = it.placementKey
	e.moveCounts[it.placementKey] = e.moveCounts[placementKey{m.ID, m.From}] + 1
	for _, other := range e.started {
		if other != m && !other.completed && other.replacementKey == m.replacementKey {
			other.siblings[it.id] = true
		}
	}
}

// findReplacement returns the placed item that replaces the source of m, or nil. That is the one
// found before, or else a new instance under the source's ID, or else the first new item under
// its replacement key that replaces no other.
func (s *clusterSnapshot) findReplacement(m *activeMove) *item {
	if it := s.findItem(m.replacement.id); it != nil && it.placementKey == m.replacement && !it.stopping {
		return it
	}
	if it := s.findItem(m.ID); it != nil && m.sourceGone && !it.stopping {
		return it
	}
	for _, it := range s.listByReplacementKey(m.replacementKey) {
		if !it.stopping && !m.siblings[it.id] {
			return it
		}
	}
	return nil
}

// findFailureReason returns why an active move has failed, or "" if it has not.
func (e *Executor) findFailureReason(s *clusterSnapshot, m *activeMove) string {
	switch {
	case m.ended:
		return ""
	case e.exceedsUnschedulableTimeout(s, m):
		return "has a replacement that the scheduler would not place"
	case e.now.Before(m.startTime.Add(e.opts.MoveTimeout)):
		return ""
	case m.evicted && !m.sourceGone:
		return "did not stop in time"
	case m.awaitsPlacement():
		return "had no replacement on a node in time"
	case !m.hasAcceptableReplacement():
		return "has a replacement that did not become ready in time"
	case e.findFailedReplacement() == nil && s.mayFinishHandover(m):
		return ""
	}
	return "could not be handed over in time, because other replicas are not ready"
}

func (e *Executor) exceedsUnschedulableTimeout(s *clusterSnapshot, m *activeMove) bool {
	isUnschedulable := m.awaitsPlacement() && (m.sourceGone || m.handover) && slices.ContainsFunc(s.Waiting, func(w Waiting) bool {
		return w.Unschedulable && m.isReplacedBy(w) && !e.ignoredWaiting[w.ID]
	})
	switch {
	case !isUnschedulable:
		m.unschedulableSince = time.Time{}
		return false
	case m.unschedulableSince.IsZero():
		m.unschedulableSince = e.now
	}
	return !e.now.Before(m.unschedulableSince.Add(unschedulableTimeout))
}

// failMove cancels m and resets the concurrency to one. The other items of its workload stay,
// since their moves would fail in the same way.
func (e *Executor) failMove(s *clusterSnapshot, m *activeMove, reason string) {
	e.timeoutCount++
	e.completedCount, e.readyReplacementCount, e.idleSince = 0, 0, e.now
	e.pinReasons[m.ownerKey] = "stays, because the move of " + m.ID + " failed"
	e.cancelMove(s, m, reason)
}

// cancelMove ends m, withdraws its surge replacement if it has one, and returns its source node to service.
// The caller removes m from e.active, and calls s.buildCopies again if it has been called.
func (e *Executor) cancelMove(s *clusterSnapshot, m *activeMove, reason string) {
	m.ended = true
	if !m.evicted {
		e.steps = append(e.steps, Step{Action: Withdraw, ID: m.ID, Node: m.From})
		for _, waiting := range s.Waiting {
			if m.isReplacedBy(waiting) {
				e.ignoredWaiting[waiting.ID] = true
			}
		}
	}
	s.terminating = slices.DeleteFunc(s.terminating, func(u moveUnit) bool { return u[0].ID == m.ID })
	if it := s.findItem(m.ID); !m.sourceGone && !it.stopping {
		it.leaving = false
		s.leaving = slices.DeleteFunc(s.leaving, func(other *item) bool { return other == it })
		s.onNode[it.node] = append(s.onNode[it.node], it)
	}
	failure := Failure{Node: m.From, ID: m.ID, Reason: reason, Replacement: m.replacementID()}
	if e.isGoal(m.From) {
		e.abandonNode(failure)
	} else {
		e.failures = append(e.failures, failure)
	}
}

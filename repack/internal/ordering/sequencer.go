package ordering

import (
	"cmp"
	"context"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

const (
	// maxOrderAttempts is how many orders are tried before a deadlock is reported. Each costs a whole
	// simulation, and one retry resolves nearly all deadlocks that can be resolved.
	maxOrderAttempts = 3

	// pollEvery is how many units are examined between two polls of the context.
	pollEvery = 64

	// listedOrderThreshold is the number of moves above which they are taken in the listed order, unless a
	// limit requires ordering by source node, which has poor memory locality.
	listedOrderThreshold = 10_000
)

// Units of the same Relocation.Rank start in this order.
const (
	preemptedFirst = iota
	enablingNext   // it frees capacity for another move
	groupsNext
	singlesLast
	rankStride
)

// A Sequencer groups the moves of an assignment into waves. Each wave takes, in order of rank,
// every move that the limits and the available capacity allow.
type Sequencer struct {
	Simulator
	Limiter Limiter

	// Interrupt, if not nil, cancels an ordering when it is done. The moves that have not started
	// are then blocked.
	Interrupt context.Context

	// BySize makes an evict-only plan order its moves by size alone, and not by source node first.
	BySize bool

	// The results of the last ordering.
	Done    []Step  // by wave
	Blocked []int32 // the items that could not start, or that break an affinity dependent
	MoveOf  []int32 // by item: its index in the assignment

	cordoned     bitset.Set // the nodes that the plan cordons
	lastArrival  []int32    // by node: a wave
	arrivalsLeft []int32    // by node

	orderCheckpoint  Checkpoint // the state before the last Order
	steps            []Step
	units            []unit
	waiting          []int32       // indexes into units
	reservations     []reservation // by node
	numa             numaWaves
	entered          bitset.Set
	vacated          bitset.Set
	undrainable      bitset.Set // in evict-only plans: the nodes with an item that has no destination
	trial            []Step
	cycle            []int32
	brokenDependents []int32
	skipped          skippedUnits

	attemptCount int64 // the total number of attempts to start a step
	polls        int
	cancelled    bool
}

// A unit holds the steps that must share a wave: one, or those of a group.
type unit struct {
	first, last   int32 // in steps
	rank, from    int32
	size          float32
	limit         limit // the limit that last rejected it
	freesCapacity bool  // it leaves a node that another move enters
	isResolved    bool  // it has started, or has been blocked
}

// Order groups the moves of t into waves, starting from the simulator's current state, and reports
// whether all started. It leaves the simulator in the state after the last wave, until UndoOrder.
func (q *Sequencer) Order(t *snapshot.Assignment) bool {
	q.orderCheckpoint = q.Checkpoint()
	return q.orderWithRetries(t, func() {
		q.UndoOrder()
		q.orderCheckpoint = q.Checkpoint()
	})
}

// UndoOrder rolls back the moves of the last Order.
func (q *Sequencer) UndoOrder() { q.Rollback(q.orderCheckpoint) }

// AttemptCount returns the total number of attempts to start a move.
func (q *Sequencer) AttemptCount() int64 { return q.attemptCount }

// FindBlocked is like Order, but returns the blocked items. It restarts from the snapshot's cluster
// and keeps no undo log, which for a large plan would take more memory than the copy.
func (q *Sequencer) FindBlocked(t *snapshot.Assignment) []int32 {
	q.Restart(t)
	q.orderWithRetries(t, func() { q.Restart(t) })
	return q.Blocked
}

func (q *Sequencer) orderWithRetries(t *snapshot.Assignment, restart func()) bool {
	q.buildUnits(t)
	for try := 1; ; try++ {
		q.orderUnits(t)
		if len(q.Blocked) == 0 || try == maxOrderAttempts || q.cancelled || !q.promoteBlockedUnits() {
			return len(q.Blocked) == 0
		}
		restart()
	}
}

// buildUnits converts the moves of t to units. A group's moves form one unit, but a member that is
// preempted individually is a unit by itself.
func (q *Sequencer) buildUnits(t *snapshot.Assignment) {
	c, source := q.Snapshot, q.Snapshot.State()
	q.resetUnits(t)
	asListed := len(t.Moves) > listedOrderThreshold && q.ChoosesDestinations() && c.Options.MaxDraining == 0 && len(c.BudgetLimits) == 0
	for _, head := range t.Moves {
		item, whole := int(head.Item), q.movesWholeUnit(t, head)
		if whole && c.FirstOfUnit(item) != item {
			continue
		}
		u := unit{first: int32(len(q.steps)), from: int32(source.NodeOf(item))}
		for ; item != state.None; item = c.NextOfUnit(item) {
			q.addStep(t.Moves[q.MoveOf[item]])
			u.freesCapacity = u.freesCapacity || q.entered.Has(source.NodeOf(item))
			if !whole {
				break
			}
		}
		u.last, u.rank = int32(len(q.steps)), head.Rank*rankStride
		if asListed {
			u.from = 0
		}
		switch {
		case head.To == snapshot.Preempted:
			u.rank += preemptedFirst
		case !q.ChoosesDestinations():
			// The scheduler packs best when it gets the largest items first.
			u.rank, u.size, u.freesCapacity = u.rank+enablingNext, float32(c.ShapeSize(source.ShapeOf(int(head.Item)))), false
			if q.BySize {
				u.from = 0
			}
		case u.freesCapacity:
			u.rank += enablingNext
		case u.last-u.first > 1:
			u.rank += groupsNext
		default:
			u.rank += singlesLast
		}
		q.units = append(q.units, u)
	}
}

// movesWholeUnit reports whether an assignment has a move for every item of a move's unit.
func (q *Sequencer) movesWholeUnit(t *snapshot.Assignment, m snapshot.Relocation) bool {
	if m.To != snapshot.Preempted {
		return true
	}
	for item := q.Snapshot.FirstOfUnit(int(m.Item)); item != state.None; item = q.Snapshot.NextOfUnit(item) {
		if k := int(q.MoveOf[item]); k >= len(t.Moves) || int(t.Moves[k].Item) != item {
			return false
		}
	}
	return true
}

func (q *Sequencer) resetUnits(t *snapshot.Assignment) {
	items, words := len(q.Snapshot.Items), bitset.Words(q.State().NodeSpan())
	q.steps, q.units = q.steps[:0], q.units[:0]
	q.MoveOf = slices.Grow(q.MoveOf[:0], items)[:items] // other items' entries are stale
	q.entered.Reset(words)
	q.vacated.Reset(words)
	for k, m := range t.Moves {
		q.MoveOf[m.Item] = int32(k)
		if m.To >= 0 {
			q.entered.Add(int(m.To))
		}
	}
}

func (q *Sequencer) addStep(m snapshot.Relocation) {
	s := q.StepOf(m)
	q.vacated.Add(int(s.From))
	q.steps = append(q.steps, s)
}

// promoteBlockedUnits gives the lowest rank to the blocked units that would free capacity for others, and
// reports whether there are any.
func (q *Sequencer) promoteBlockedUnits() (found bool) {
	for _, k := range q.waiting {
		if u := &q.units[k]; u.freesCapacity {
			u.rank, found = q.units[0].rank-1, true
		}
	}
	return found
}

// orderUnits makes one attempt at ordering the units.
func (q *Sequencer) orderUnits(t *snapshot.Assignment) {
	slices.SortFunc(q.units, func(a, b unit) int {
		if a.rank != b.rank || a.from != b.from {
			return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.from, b.from))
		}
		return cmp.Or(cmp.Compare(b.size, a.size), cmp.Compare(a.first, b.first))
	})
	q.beginWaves(t)
	queue := q.waiting
	for len(queue) > 0 && !q.cancelled {
		begun, wave := len(q.Done), q.Limiter.wave
		queue = q.fillWave(queue, wave, false)
		if len(q.Done) == begun {
			queue = q.fillWave(queue, wave, true)
		}
		if len(q.Done) > begun || q.startCycle(queue, wave) {
			q.endWave(q.Done[begun:])
		} else if !q.abandonDraining(queue) {
			break
		}
	}
	q.endWaves(queue)
}

// beginWaves puts every unit in q.waiting, ready for the first wave.
func (q *Sequencer) beginWaves(t *snapshot.Assignment) {
	span := q.State().NodeSpan()
	q.Done, q.Blocked, q.waiting = q.Done[:0], q.Blocked[:0], q.waiting[:0]
	q.reservations, q.polls, q.cancelled = containers.Zeroed(q.reservations, span), 0, false
	q.undrainable.Reset(bitset.Words(span))
	for k := range q.units {
		q.units[k].isResolved = false
		q.waiting = append(q.waiting, int32(k))
	}
	q.Limiter.Begin(q.Snapshot, span, t.Freed, q.steps)
	q.numa.begin(q.State())
	q.beginCordons()
}

func (q *Sequencer) endWave(steps []Step) {
	q.EndWave(steps)
	q.Limiter.EndWave(steps)
	q.advanceCordons(steps)
}

// endWaves blocks the units of queue, which could not start, and leaves them in q.waiting. If there
// are none, it blocks the moves that break an affinity dependent.
func (q *Sequencer) endWaves(queue []int32) {
	q.removeCordonTaints()
	q.waiting = q.waiting[:0]
	for _, k := range queue {
		if !q.units[k].isResolved {
			q.blockUnit(&q.units[k])
			q.waiting = append(q.waiting, k)
		}
	}
	if len(q.Blocked) > 0 || !q.Snapshot.HasAffinityDependents() {
		return
	}
	for k := range q.Done {
		q.brokenDependents = q.AppendBrokenDependents(q.brokenDependents[:0], &q.Done[k])
		if len(q.brokenDependents) > 0 {
			q.Blocked = append(q.Blocked, q.Done[k].Item)
		}
	}
}

// isInterrupted reports whether q.Interrupt is done. It polls once in pollEvery calls.
func (q *Sequencer) isInterrupted() bool {
	q.polls++
	if q.Interrupt != nil && q.polls%pollEvery == 0 && q.Interrupt.Err() != nil {
		q.cancelled = true
	}
	return q.cancelled
}

// abandonDraining blocks the remaining moves of the nodes that have started to drain, if
// MaxDraining may be what delays the other moves.
func (q *Sequencer) abandonDraining(queue []int32) bool {
	if q.Limiter.draining == 0 || q.Snapshot.Options.MaxDraining == 0 {
		return false
	}
	for _, k := range queue {
		u := &q.units[k]
		if !u.isResolved && slices.ContainsFunc(q.steps[u.first:u.last], func(s Step) bool { return q.Limiter.drainStarted.Has(int(s.From)) }) {
			q.blockUnit(u)
		}
	}
	q.Limiter.resetDraining()
	return true
}

func (q *Sequencer) blockUnit(u *unit) {
	u.isResolved = true
	for _, s := range q.steps[u.first:u.last] {
		q.Blocked = append(q.Blocked, s.Item)
	}
}

// Restart resets the simulator to the snapshot's cluster, with the nodes of t added, and its freed
// and cordoned nodes cordoned.
func (q *Sequencer) Restart(t *snapshot.Assignment) {
	q.Begin(q.Snapshot, q.SkipRules)
	for _, typ := range t.Added {
		_ = q.AddNode(int(typ), "") // the search has added a node of each type already
	}
	q.FinishSetup()
	if q.Snapshot.Options.SurviveFailure {
		q.RecordDaemons()
	}
	q.cordoned.Reset(bitset.Words(q.State().NodeSpan()))
	for node := range q.Snapshot.Nodes {
		q.SetCordoned(node, q.Snapshot.Nodes[node].AlwaysCordoned)
	}
	for _, node := range t.Freed {
		q.SetCordoned(int(node), true)
	}
	for _, node := range t.Cordoned {
		q.SetCordoned(int(node), true)
	}
}

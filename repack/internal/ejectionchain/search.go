package ejectionchain

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/workbudget"
)

// attemptWork is what the first round may use to clear one node of a small cluster: about a hundred
// attempted moves.
const attemptWork = 100_000

// A Search is a depth-first search for the cheapest ejection chains. It ejects items from a node
// until an incoming item fits, and finds a destination for each of them, ejecting other items in
// turn if necessary. It works on the final state alone, and checks only complete solutions for a
// valid order of moves.
//
// The search runs in rounds. Round r allows a chain r links beyond the first, and tries more
// choices for longer than the previous round. The first round is thus a greedy search, and a round
// that is not truncated is exhaustive.
type Search struct {
	workbudget.Budget
	snap        *snapshot.Snapshot
	sequencer   *ordering.Sequencer
	goal        *gangGoal
	permissions permissions
	deficits    deficitTracker
	affinity    affinityIndex

	// The state of the current branch.
	trial            fit.Cluster
	ejected          bitset.Set // by item: it has been ejected
	reserved         bitset.Set // by node: it is meant for a member, so it is the last choice as a destination
	path             snapshot.Assignment
	links            []link        // by move of path
	unplaced         []int32       // the moves of path that have no destination yet
	placedDependents []placedShape // the shapes with required affinity that the branch has placed
	disruption       disruption
	deadlocks        int // ejections made only to break a deadlock

	best           snapshot.Assignment
	bestDisruption disruption
	found          bool

	maxMoves  int
	round     int
	deadline  int64 // the work at which the current attempt ends
	truncated bool  // the round has skipped some choice

	choices       []choice     // a stack of lists
	sampleWord    int          // the word of mask at which the last sample ended
	noDestination []cachedBool // by item: it fits no other node in the initial state
	rerouted      snapshot.Assignment
	blocked       []int32
	outgoing      []int32
	amounts       []int64
	costedAmounts []costedAmount
	feasibility   ordering.FeasibilityCache
	pruner        ordering.Pruner
	mask          bitset.Set
	tmp           state.Scratch
}

// A link holds the search's data on a move, besides its item and destination.
type link struct {
	depth     int         // the number of earlier links in its chain
	dependent placedShape // if its shape is not nil, the dependent whose domain the item must move to
}

// A cachedBool is a boolean that is computed on first use.
type cachedBool uint8

const (
	notComputed cachedBool = iota
	cachedTrue
	cachedFalse
)

// A disruption is the objective value of a plan. Its fields are compared in order, and lower is
// better.
type disruption struct {
	victims    int
	priorities float64 // the sum over the victims
	cost       int64
	moves      int
}

func (t disruption) less(u disruption) bool {
	return cmp.Or(cmp.Compare(t.victims, u.victims), cmp.Compare(t.priorities, u.priorities),
		cmp.Compare(t.cost, u.cost), cmp.Compare(t.moves, u.moves)) < 0
}

// plus returns t with additional cost and moves.
func (t disruption) plus(cost int64, moves int) disruption {
	t.cost, t.moves = t.cost+cost, t.moves+moves
	return t
}

// A choice is a node or an item. The lowest key is tried first.
type choice struct {
	key, tieBreak float64
	id            int32
}

func compareChoices(a, b choice) int {
	return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.tieBreak, b.tieBreak), cmp.Compare(a.id, b.id))
}

// An incomingItem is a member or an ejected item that must fit a node.
type incomingItem struct {
	shape   *state.Shape
	node    int
	copies  int   // how many must fit at once
	move    int32 // its index in the path, or state.None for a member
	depth   int   // the chain depth of the items that it ejects
	ejected int   // how many items have been ejected for it so far
}

func (e incomingItem) capacityTarget() snapshot.CapacityTarget {
	return snapshot.CapacityTarget{Shape: e.shape, Node: e.node, Copies: e.copies}
}

func (k *Search) trialState() *state.Cluster { return (*state.Cluster)(&k.trial) }

// reset starts the search and the sequencer from the current state of the cluster.
func (k *Search) reset(ctx context.Context, c *snapshot.Snapshot, q *ordering.Sequencer, goal *gangGoal) {
	k.snap, k.sequencer, k.goal, k.sampleWord = c, q, goal, 0
	k.maxMoves = cmp.Or(c.Options.MaxMoves, math.MaxInt32)
	k.Budget = workbudget.New(ctx, 0)
	k.permissions.reset(c)
	k.affinity.reset(c)
	snapshot.CopyForPlanning(&k.trial, c.Cluster)
	k.ejected.Reset(bitset.Words(len(c.Items)))
	k.reserved.Reset(bitset.Words(len(c.Nodes)))
	k.noDestination = containers.Zeroed(k.noDestination, len(c.Items))
	k.path.Reset()
	q.Snapshot, q.SkipRules, q.BySize, q.Interrupt = c, 0, true, ctx
	q.Restart(&k.path)
	k.feasibility.Reset(q.State())
}

// attemptBudget returns the work that the round may use on one node before it tries the next. It
// quadruples in each round, until it exceeds any budget.
func (k *Search) attemptBudget() int64 {
	const lastGrowth = 12
	return (attemptWork + 5*(listWork*int64(len(k.snap.Nodes))+k.snap.MaxExtraWork().Filter+k.snap.MaxExtraWork().Place)) << (2 * min(k.round, lastGrowth))
}

// roundBreadth returns how many destinations the round tries for an item. It doubles in each round,
// until it exceeds any cluster's size.
func (k *Search) roundBreadth() int {
	const lastGrowth = 20
	return 2 << min(k.round, lastGrowth)
}

// isOutOfWork reports whether the whole search must end.
func (k *Search) isOutOfWork() bool {
	over := k.IsExhausted()
	k.truncated = k.truncated || over
	return over
}

// isPastDeadline reports whether the current attempt must end.
func (k *Search) isPastDeadline() bool {
	k.truncated = k.truncated || k.Used >= k.deadline
	return k.isOutOfWork() || k.Used >= k.deadline
}

// exceedsBound reports whether a plan with disruption t or more exceeds MaxMoves or cannot improve
// on the best plan.
func (k *Search) exceedsBound(t disruption) bool {
	return t.moves > k.maxMoves || k.found && !t.less(k.bestDisruption)
}

// advanceSearch finds a destination for the next ejected item or, if there is none, continues with
// the next member.
func (k *Search) advanceSearch() {
	n := len(k.unplaced) - 1
	if k.PollContext() {
		k.truncated = true
		return
	}
	if n < 0 {
		if !k.repairAffinity() {
			k.goal.advanceMember()
		}
		return
	}
	next := k.nextUnplaced()
	k.unplaced[next], k.unplaced[n] = k.unplaced[n], k.unplaced[next]
	at := k.unplaced[n]
	k.unplaced = k.unplaced[:n]
	shape := k.snap.State().ShapeOf(int(k.path.Moves[at].Item))
	k.relocateItem(incomingItem{shape: shape, copies: 1, move: at, depth: k.links[at].depth + 1})
	k.unplaced = append(k.unplaced, at)
	k.unplaced[next], k.unplaced[n] = k.unplaced[n], k.unplaced[next]
}

// nextUnplaced returns the index in k.unplaced of the largest item, except that affinity targets go
// before their dependents.
func (k *Search) nextUnplaced() int {
	size := func(i int) float64 {
		if k.affinity.inUse && k.hasUnplacedTarget(k.unplaced[i]) {
			return -1
		}
		return k.snap.ShapeSize(k.snap.State().ShapeOf(int(k.path.Moves[k.unplaced[i]].Item)))
	}
	last := len(k.unplaced) - 1
	next, limit := last, size(last)
	for i := range last {
		if s := size(i); s > limit {
			next, limit = i, s
		}
	}
	k.Used += int64(last) * listWork / 2
	return next
}

// tryNode tries every way to make e fit its node, by ejecting the node's items or the conflicting
// items on other nodes. It reports whether there was any to try.
func (k *Search) tryNode(e incomingItem, conflicts []int32) bool {
	if k.fitsNow(e) {
		k.placeIncoming(e)
		return true
	}
	base := len(k.choices)
	k.listBlockers(e, conflicts)
	end := len(k.choices)
	slices.SortFunc(k.choices[base:], compareChoices)
	k.Used += int64(end-base) * 3 * listWork
	_, possible := k.minDisruption(e, k.choices[base:])
	if possible {
		k.ejectBlockers(e, base, end)
	}
	k.choices = k.choices[:base]
	return possible
}

func (k *Search) fitsNow(e incomingItem) bool {
	k.consumeCheckWork(e.shape)
	st := k.trialState()
	return st.Check(e.shape, e.node, k.deferredRules(e.shape)) == 0 &&
		(e.move == state.None || st.Usage().Check(k.snap.State(), int(k.path.Moves[e.move].Item), e.node, 0, state.ExcludedPlacements{}) == 0)
}

// placeIncoming places e on its node, and continues the search.
func (k *Search) placeIncoming(e incomingItem) {
	if e.move == state.None {
		k.goal.placeMember(e.node)
		return
	}
	st := k.trialState()
	checkpoint := st.Checkpoint()
	if p, err := st.AddPlacement("", e.shape, e.node, gpu.Grant{}); err == nil {
		k.path.Moves[e.move].To, k.path.Moves[e.move].Devices = int32(e.node), st.GrantOf(p)
		st.Usage().Copy(p, k.snap.State(), int(k.path.Moves[e.move].Item))
		k.consumePlaceWork(e.shape)
		k.advanceFrom(e.shape, e.node)
		k.path.Moves[e.move].To = snapshot.Preempted
	}
	st.Rollback(checkpoint)
}

// ejectBlockers ejects each minimal subset of k.choices[first:end] that lets e fit.
func (k *Search) ejectBlockers(e incomingItem, first, end int) {
	for i, last := first, state.None; i < end; i++ {
		item := int(k.choices[i].id)
		if k.ejected.Has(item) || !k.removalHelps(e, item) || last != state.None && k.areEquivalent(last, item) {
			continue
		}
		lowerBound, possible := k.minDisruption(e, k.choices[i:end])
		if !possible || k.exceedsBound(k.disruption.plus(lowerBound.cost, lowerBound.moves)) {
			return
		}
		isTooWide := e.depth > 0 && e.ejected+lowerBound.moves > k.round+1 && !k.fitsAfterPreemption(e.shape, e.node)
		if isTooWide || last != state.None && k.isPastDeadline() {
			k.truncated = true
			return
		}
		last = item
		for _, mode := range k.orderRemovalModes(item) {
			if undo, ok := k.ejectItem(item, mode, e.depth); ok {
				if k.fitsNow(e) {
					k.placeIncoming(e)
				} else {
					e.ejected++
					k.ejectBlockers(e, i+1, end)
					e.ejected--
				}
				k.undoEjection(undo)
			}
		}
	}
}

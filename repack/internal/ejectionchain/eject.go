package ejectionchain

import (
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// An ejection holds the state that undoEjection restores.
type ejection struct {
	checkpoint      state.Handle
	mode            removalMode
	disruption      disruption
	moves, unplaced int
}

// ejectItem removes item from its node, with the items that must leave with it in the given mode.
// It returns false, and changes nothing, if that is not allowed or cannot improve on the best plan.
func (k *Search) ejectItem(item int, mode removalMode, depth int) (ejection, bool) {
	c, st := k.snap, k.trialState()
	if !k.permissions.allowsMode(item, mode) {
		return ejection{}, false
	}
	k.outgoing = k.permissions.appendOutgoing(k.outgoing[:0], item, mode)
	t, hasNoDestination := k.disruption, false
	for _, member := range k.outgoing {
		it := &c.Items[member]
		t.cost, t.moves = t.cost+it.Cost, t.moves+1
		k.Used += listWork
		if mode == moveUnit {
			// At the maximum chain depth, the item must fit some node as it is.
			hasNoDestination = hasNoDestination || depth >= k.round && k.hasNoDestination(int(member))
		} else {
			t.victims, t.priorities = t.victims+1, t.priorities+float64(it.Priority)
		}
	}
	if k.exceedsBound(t) {
		return ejection{}, false
	}
	if hasNoDestination {
		k.truncated = true
		return ejection{}, false
	}
	undo, affordable := ejection{st.Checkpoint(), mode, k.disruption, len(k.path.Moves), len(k.unplaced)}, true
	k.disruption = t
	for _, member := range k.outgoing {
		if mode == moveUnit {
			k.unplaced = append(k.unplaced, int32(len(k.path.Moves)))
		}
		k.path.Moves = append(k.path.Moves, snapshot.Relocation{Item: member, To: snapshot.Preempted})
		k.links = append(k.links[:len(k.path.Moves)-1], link{depth: depth})
		k.ejected.Add(int(member))
		k.consumePlaceWork(st.ShapeOf(int(member)))
		st.RemovePlacement(int(member))
		affordable = k.permissions.recordRemoval(int(member), mode, +1) && affordable
		k.recordDeficits(int(member), mode, +1)
	}
	if affordable = affordable && k.canCoverDeficits(); !affordable {
		k.undoEjection(undo)
	}
	return undo, affordable
}

// undoEjection reverts the most recent ejection.
func (k *Search) undoEjection(u ejection) {
	for _, m := range k.path.Moves[u.moves:] {
		k.ejected.Remove(int(m.Item))
		k.permissions.recordRemoval(int(m.Item), u.mode, -1)
		k.recordDeficits(int(m.Item), u.mode, -1)
	}
	k.trialState().Rollback(u.checkpoint)
	k.path.Moves, k.unplaced = k.path.Moves[:u.moves], k.unplaced[:u.unplaced]
	k.disruption = u.disruption
}

// ejectAndAdvance continues the search once for each mode in which item can be removed.
func (k *Search) ejectAndAdvance(item, depth int) {
	for _, mode := range k.orderRemovalModes(item) {
		if undo, ok := k.ejectItem(item, mode, depth); ok {
			k.advanceSearch()
			k.undoEjection(undo)
		}
	}
}

// hasNoDestination reports whether item fits no other node before any move. It is false for an
// affinity dependent, whose target may move first.
func (k *Search) hasNoDestination(item int) bool {
	if k.noDestination[item] == notComputed {
		shape := k.snap.State().ShapeOf(item)
		k.consumeFilterWork(shape)
		k.noDestination[item] = cachedFalse
		if k.deferredRules(shape) == 0 && !k.feasibility.FitsElsewhere(k.sequencer, item, nil) {
			k.noDestination[item] = cachedTrue
		}
	}
	return k.noDestination[item] == cachedTrue
}

// completeBranch is called when every member and every ejected item is placed.
func (k *Search) completeBranch() {
	if k.exceedsBound(k.disruption) {
		return
	}
	k.permissions.assignRanks(k.path.Moves)
	if !k.offerAssignment(&k.path) && k.sequencer.ChoosesDestinations() {
		k.retryOrdering()
	}
	k.sequencer.UndoOrder()
}

// offerAssignment makes t the best plan if it is valid, and reports whether it is.
func (k *Search) offerAssignment(t *snapshot.Assignment) bool {
	k.consumeOrderWork(int64(len(t.Moves)))
	if !k.simulateAssignment(t) {
		k.truncated = k.truncated || k.CheckContext()
		return false
	}
	k.best.CopyFrom(t)
	k.bestDisruption, k.found = k.disruption, true
	k.goal.recordBest()
	return true
}

// simulateAssignment orders t from the initial state, and reports whether the pending work then
// fits.
func (k *Search) simulateAssignment(t *snapshot.Assignment) bool {
	k.sequencer.UndoOrder()
	return k.sequencer.Order(t) && k.goal.membersFit()
}

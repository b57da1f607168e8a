package defragment

import (
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A trialCluster is the state of the cluster after a plan. It ignores the order of moves, which the
// replay determines. Items keep their indexes, and may move any number of times.
type trialCluster struct {
	holeCounter
	cluster fit.Cluster

	movable    bitset.Set // by item: the search may move it
	moved      []int32    // the items that are not on their source nodes
	movedIndex []int32    // by item: 1 + its index in moved, or 0
	nodeValues []float64  // by node
	gained     float64    // the holes gained since the plan was loaded

	loaded  snapshot.Assignment
	journal []moveRecord
}

// A moveRecord is the undo record of one change of an item's node.
type moveRecord struct {
	item, from, to     int32
	fromValue, toValue float64
}

// A trialCheckpoint is a state to which a trialCluster can roll back.
type trialCheckpoint struct {
	cluster    state.Handle
	journalLen int
	gained     float64
}

// loadPlan sets t to the final state of a valid plan, and reports whether it succeeded.
func (t *trialCluster) loadPlan(plan *snapshot.Assignment) bool {
	snap := t.snap
	snapshot.CopyForPlanning(&t.cluster, snap.Cluster)
	t.st = (*state.Cluster)(&t.cluster)
	t.loaded.CopyFrom(plan)
	t.moved, t.movedIndex, t.journal, t.gained = t.moved[:0], containers.Zeroed(t.movedIndex, len(snap.Items)), t.journal[:0], 0
	for _, m := range plan.Moves {
		if t.st.ReplacePlacement(int(m.Item), t.st.ShapeOf(int(m.Item)), int(m.To), state.StripGrant(m.Devices)) != nil {
			return false
		}
		t.setMoved(m.Item, true)
	}
	t.movable.Reset(bitset.Words(len(snap.Items)))
	for item := range snap.Items {
		it := &snap.Items[item]
		t.movable.Put(item, it.Movable() && it.Group == 0 && !snap.ConsumesBudgetPermanently(item) && !snap.IsAffinityTarget(t.st.ShapeOf(item)))
	}
	t.nodeValues = containers.Zeroed(t.nodeValues, len(snap.Nodes))
	for node := range t.st.LiveNodes().All() {
		if t.budget.PollContext() {
			return false
		}
		t.nodeValues[node] = t.nodeValue(node)
	}
	return true
}

// exportMoves overwrites dst with the moves that produce the current state: those of the loaded
// plan in their order, and then the others.
func (t *trialCluster) exportMoves(dst *snapshot.Assignment) {
	dst.Reset()
	t.budget.Consume(itemWork * len(t.moved))
	add := func(item int32) {
		if t.movedIndex[item] > 0 {
			t.movedIndex[item] = -t.movedIndex[item]
			dst.Moves = append(dst.Moves, snapshot.Relocation{Item: item, To: int32(t.st.NodeOf(int(item))), Devices: t.st.GrantOf(int(item))})
		}
	}
	for _, m := range t.loaded.Moves {
		add(m.Item)
	}
	for _, item := range t.moved {
		add(item)
	}
	for _, item := range t.moved {
		t.movedIndex[item] = -t.movedIndex[item]
	}
}

func (t *trialCluster) sourceNode(item int32) int { return t.snap.State().NodeOf(int(item)) }

func (t *trialCluster) setMoved(item int32, moved bool) {
	switch at := t.movedIndex[item]; {
	case moved && at == 0:
		t.moved = append(t.moved, item)
		t.movedIndex[item] = int32(len(t.moved))
	case !moved && at > 0:
		last := t.moved[len(t.moved)-1]
		t.moved[at-1], t.movedIndex[last] = last, at
		t.moved, t.movedIndex[item] = t.moved[:len(t.moved)-1], 0
	}
}

func (t *trialCluster) checkpoint() trialCheckpoint {
	return trialCheckpoint{t.st.Checkpoint(), len(t.journal), t.gained}
}

// commitIf commits the moves since m if keep is set, and otherwise rolls them back. It returns
// keep.
func (t *trialCluster) commitIf(m trialCheckpoint, keep bool) bool {
	if keep {
		t.st.Commit(m.cluster)
		return true
	}
	t.st.Rollback(m.cluster)
	for _, h := range slices.Backward(t.journal[m.journalLen:]) {
		t.nodeValues[h.from], t.nodeValues[h.to] = h.fromValue, h.toValue
		t.setMoved(h.item, int(h.from) != t.sourceNode(h.item))
	}
	t.journal, t.gained = t.journal[:m.journalLen], m.gained
	return false
}

// isFeasible reports whether an item of shape s may move to node.
func (t *trialCluster) isFeasible(s *state.Shape, node int) bool {
	t.consumeCheckWork(s)
	return t.st.Check(s, node, 0) == 0 && t.snap.Permits(fit.Shape(s.Handle), node)
}

// moveItem moves item to the feasible node to. On its source node it must get its original grant.
func (t *trialCluster) moveItem(item int32, to int) bool {
	from, shape, devices := t.st.NodeOf(int(item)), t.st.ShapeOf(int(item)), gpu.Grant{}
	if to == t.sourceNode(item) {
		devices = state.StripGrant(t.snap.State().GrantOf(int(item)))
		if !shape.CanKeepGrant(t.st, to, devices) {
			return false
		}
	}
	if t.st.Usage().Check(t.snap.State(), int(item), to, 0, state.ExcludedPlacements{}) != 0 {
		return false
	}
	t.budget.Used += placeWork + 4*t.snap.ExtraWork(shape).Place
	if t.st.ReplacePlacement(int(item), shape, to, devices) != nil {
		return false
	}
	h := moveRecord{item, int32(from), int32(to), t.nodeValues[from], t.nodeValues[to]}
	t.nodeValues[from], t.nodeValues[to] = t.nodeValue(from), t.nodeValue(to)
	t.journal, t.gained = append(t.journal, h), t.gained+(t.nodeValues[from]-h.fromValue)+(t.nodeValues[to]-h.toValue)
	t.setMoved(item, to != t.sourceNode(item))
	return true
}

// revertMove removes the move of item from the plan, if the item fits its source node.
func (t *trialCluster) revertMove(item int32) bool {
	if t.movedIndex[item] == 0 || !t.movable.Has(int(item)) {
		return false
	}
	return t.isFeasible(t.st.ShapeOf(int(item)), t.sourceNode(item)) && t.moveItem(item, t.sourceNode(item))
}

// revertIfRedundant reverts the move of item if that loses no hole.
func (t *trialCluster) revertIfRedundant(item int32) bool {
	if t.movedIndex[item] == 0 {
		return false
	}
	m := t.checkpoint()
	return t.commitIf(m, t.revertMove(item) && t.gained > m.gained-minGain)
}

// removeRedundantMoves reverts every move that gains nothing, and reports whether there was one.
func (t *trialCluster) removeRedundantMoves() bool {
	before := len(t.moved)
	for moves := before + 1; len(t.moved) < moves && !t.budget.PollContext(); {
		moves = len(t.moved)
		for k := moves - 1; k >= 0; k-- {
			t.revertIfRedundant(t.moved[k])
			t.journal = t.journal[:0]
		}
	}
	return len(t.moved) < before
}

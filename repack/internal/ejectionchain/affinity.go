package ejectionchain

import (
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// The search defers required affinity; package snapshot defines dependents and targets. A dependent
// may be placed where it has no target, and a target may leave its dependents. Once every ejected
// item is placed, repairAffinity moves a target to the former and ejects the latter.

// A placedShape is a shape on a node.
type placedShape struct {
	shape *state.Shape
	node  int
}

// deferredRules returns the rules that s may violate until repairAffinity runs.
func (k *Search) deferredRules(s *state.Shape) rule.Set {
	if len(k.affinity.movableTargets(s)) > 0 {
		return rule.Affinity
	}
	return 0
}

// advanceFrom calls advanceSearch after s has been placed on node.
func (k *Search) advanceFrom(s *state.Shape, node int) {
	if !s.HasRequiredAffinity() {
		k.advanceSearch()
		return
	}
	k.placedDependents = append(k.placedDependents, placedShape{s, node})
	k.advanceSearch()
	k.placedDependents = k.placedDependents[:len(k.placedDependents)-1]
}

// repairAffinity looks for a dependent that has no affinity target. If it finds one, it continues
// the search from each possible repair and returns true.
func (k *Search) repairAffinity() bool {
	if !k.affinity.inUse {
		return false
	}
	st, source := k.trialState(), k.snap.State()
	k.Used += int64(len(k.placedDependents))*placeWork + int64(len(k.path.Moves))*listWork
	for _, f := range k.placedDependents {
		if !snapshot.IsAffinityMet(st, f.shape, f.node) {
			k.moveTargetNear(f)
			return true
		}
	}
	staying := func(item int) int {
		if k.ejected.Has(item) || !k.snap.Items[item].HasSatisfiedAffinity {
			return state.None
		}
		return source.NodeOf(item)
	}
	for _, m := range k.path.Moves {
		if m.To == snapshot.Preempted {
			continue
		}
		if item := k.affinity.findBrokenDependent(st, &k.Budget, source.ShapeOf(int(m.Item)), source.NodeOf(int(m.Item)), staying); item != state.None {
			k.ejectAndAdvance(item, 0)
			k.moveTargetNear(placedShape{source.ShapeOf(item), source.NodeOf(item)})
			return true
		}
	}
	return false
}

// moveTargetNear tries moving each affinity target of the dependent f into f's domain.
func (k *Search) moveTargetNear(f placedShape) {
	tried := 0
	for _, item := range k.affinity.movableTargets(f.shape) {
		k.Used += listWork
		if k.exceedsBound(k.disruption.plus(0, 1)) {
			return
		}
		if k.ejected.Has(int(item)) {
			continue
		}
		if tried == k.roundBreadth() || tried > 0 && k.isPastDeadline() {
			k.truncated = true
			return
		}
		if undo, ok := k.ejectItem(int(item), moveUnit, 0); ok {
			for at := undo.moves; at < len(k.path.Moves); at++ {
				if k.path.Moves[at].Item == item {
					k.links[at].dependent = f
				}
			}
			tried++
			k.advanceSearch()
			k.undoEjection(undo)
		}
	}
}

// hasUnplacedTarget reports whether an affinity target of the item of k.path.Moves[at] has been
// ejected and has no destination yet.
func (k *Search) hasUnplacedTarget(at int32) bool {
	source := k.snap.State()
	shape := source.ShapeOf(int(k.path.Moves[at].Item))
	if !shape.HasRequiredAffinity() {
		return false
	}
	k.Used += int64(len(k.unplaced)) * listWork
	for _, other := range k.unplaced {
		if source.InterPodIndex().RulesUnblockedBy(source.ShapeOf(int(k.path.Moves[other].Item)).ID, shape.ID)&rule.Affinity != 0 {
			return true
		}
	}
	return false
}

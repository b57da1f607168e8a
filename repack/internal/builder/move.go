package builder

import (
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
)

const (
	// maxTargetAttempts is how many of the least allocated nodes are tried for an affinity target whose
	// dependents must move with it. Targets further down a chain of dependents get one attempt, so
	// that the cost does not grow with the chain's length.
	maxTargetAttempts = 4

	// maxDomainAttempts is how many topology domains are tried for a group that must stay within one,
	// starting from the least allocated node. Each attempt scans all nodes.
	maxDomainAttempts = 32
)

// Move moves an item with its group, and then the affinity dependents that would lose their target.
// If it fails, nothing changes.
func (b *Builder) Move(item int32) bool { return b.moveItem(item, 0) }

// MoveTo makes the moves of one unit, to the destinations that they name. If moveDependents is set,
// it then moves the affinity dependents that lose their target, and otherwise it fails if there are
// any. If it fails, nothing changes.
func (b *Builder) MoveTo(unit []ordering.Step, moveDependents bool) bool {
	b.budget.Used += checkWork * int64(len(unit))
	return b.IsWithinLimits(unit) && b.tryUnit(unit, moveDependents, 0)
}

// moveItem implements Move. depth counts the affinity targets whose moves have caused this one.
func (b *Builder) moveItem(item int32, depth int) bool {
	base := len(b.unit)
	defer func() { b.unit = b.unit[:base] }()
	for member := b.snap.FirstOfUnit(int(item)); member != state.None; member = b.snap.NextOfUnit(member) {
		b.unit = append(b.unit, b.sequencer.StepOf(snapshot.Relocation{Item: int32(member)}))
	}
	unit := b.unit[base:]
	if !b.IsWithinLimits(unit) {
		return false
	}
	b.Failure = snapshot.Reason{Cause: snapshot.CauseNotFound}
	switch {
	case !b.sequencer.ChoosesDestinations():
		return b.evictUnit(unit, depth)
	case len(unit) > 1:
		return b.moveUnit(unit, depth)
	case b.snap.HasAffinityDependents():
		return b.moveAffinityTarget(unit, depth)
	}
	return b.selectDestination(&unit[0], nil) && b.startUnit(unit)
}

// startUnit makes the moves of a unit whose destinations are set, if they pass every check.
func (b *Builder) startUnit(unit []ordering.Step) bool {
	if !b.sequencer.StartUnit(unit) {
		return false
	}
	b.recordUnit(unit)
	return true
}

// tryUnit is like startUnit, but also handles affinity dependents as MoveTo does. It does not modify unit.
func (b *Builder) tryUnit(unit []ordering.Step, moveDependents bool, depth int) bool {
	before, base := b.Checkpoint(), len(b.unit)
	b.unit = append(b.unit, unit...)
	ok := b.startUnit(b.unit[base:]) && b.moveBrokenDependents(before.moves, moveDependents, depth)
	b.unit = b.unit[:base]
	if ok {
		b.Commit(before)
	} else {
		b.Rollback(before)
	}
	return ok
}

// moveBrokenDependents moves the affinity dependents that have lost their target by the moves from index
// first on. It reports false if one cannot move, or if there is one and moveDependents is not set.
func (b *Builder) moveBrokenDependents(first int, moveDependents bool, depth int) bool {
	base := len(b.brokenDependents)
	defer func() { b.brokenDependents = b.brokenDependents[:base] }()
	for k, end := first, len(b.steps); k < end; k++ {
		b.brokenDependents = b.sequencer.AppendBrokenDependents(b.brokenDependents[:base], &b.steps[k])
		if slices.ContainsFunc(b.brokenDependents[base:], func(item int32) bool { return !moveDependents || !b.mayMoveDependent(item) }) {
			b.Failure = snapshot.Reason{Cause: snapshot.CauseAnchor, Item: b.steps[k].Item}
			return false
		}
		for i, last := base, len(b.brokenDependents); i < last; i++ {
			if item := b.brokenDependents[i]; !b.moved.Has(int(item)) && !b.moveItem(item, depth+1) {
				b.Failure = snapshot.Reason{Cause: snapshot.CauseAnchor, Item: b.steps[k].Item}
				return false
			}
		}
	}
	return true
}

// mayMoveDependent reports whether an affinity dependent may move to follow its target.
func (b *Builder) mayMoveDependent(item int32) bool {
	source := b.snap.State().NodeOf(int(item))
	return b.snap.Items[item].Movable() && !b.moved.Has(int(item)) &&
		(!b.snap.Options.NoIndirectMoves || source == b.destinations.drainingNode || b.sequencer.CordonedNodes().Has(source))
}

// evictUnit moves a unit to where the scheduler sends it.
func (b *Builder) evictUnit(unit []ordering.Step, depth int) bool {
	before := b.Checkpoint()
	ok := true
	for k := 0; ok && k < len(unit); k++ {
		s := &unit[k]
		pick, found := b.sequencer.SelectDestination(s)
		s.To, s.Devices = int32(pick.Node.Index()), pick.GPUs
		ok = found && b.isAllowedDestination(s, int(s.To)) && !b.isFilteredOut(b.sequencer.Shape(s), int(s.To))
	}
	if !ok || !b.startUnit(unit) {
		b.budget.Used += MoveWork(b.sequencer)
		b.Failure = snapshot.Reason{Cause: snapshot.CauseScorer, Item: unit[0].Item}
	} else if b.moveBrokenDependents(before.moves, true, depth) {
		b.Commit(before)
		return true
	}
	b.Rollback(before)
	return false
}

// moveAffinityTarget moves one item that may be an affinity target. If its best destination would break a
// dependent's affinity, it tries the source's topology domain, and then moves the dependents with
// it to the least allocated nodes.
func (b *Builder) moveAffinityTarget(unit []ordering.Step, depth int) bool {
	s := &unit[0]
	if !b.selectDestination(s, nil) {
		return false
	}
	if b.tryUnit(unit, false, depth) {
		return true
	}
	if b.selectDestination(s, b.findNodesNearDependents(s)) && b.tryUnit(unit, false, depth) {
		return true
	}
	var tried [maxTargetAttempts]int32
	for k := range tried {
		if !b.selectLeastAllocatedNode(s, nil, tried[:k]) {
			break
		}
		if b.tryUnit(unit, true, depth) {
			return true
		}
		if depth > 0 {
			break
		}
		tried[k] = s.To
	}
	return false
}

// findNodesNearDependents returns the nodes on which the item of s would satisfy the same affinity
// dependents as on its source node.
func (b *Builder) findNodesNearDependents(s *ordering.Step) bitset.Set {
	st, t := b.sequencer.State(), &b.destinations
	t.within.CopyFrom(st.LiveNodes())
	t.terms = st.InterPodIndex().AppendTermsWritten(t.terms[:0], b.sequencer.Shape(s).ID)
	for _, term := range t.terms {
		if len(b.snap.AffinityDependentsOf(term)) == 0 {
			continue
		}
		for node := range t.within.All() {
			t.within.Put(node, st.InterPodIndex().SameDomain(st.MatchIndex(), int(term), node, int(s.From)))
		}
		b.budget.Used += ScanWork * int64(st.NodeCount())
	}
	return t.within
}

// moveUnit moves several items in one wave.
func (b *Builder) moveUnit(unit []ordering.Step, depth int) bool {
	group := b.snap.Items[unit[0].Item].Group
	if group == 0 || b.snap.Groups[group].MaxDistance == snapshot.NoDistanceLimit {
		return b.selectDestinations(unit, nil) && b.tryUnit(unit, true, depth)
	}
	st, t := b.sequencer.State(), &b.destinations
	t.untried.CopyFrom(st.LiveNodes())
	for range maxDomainAttempts {
		seed := unit[0]
		if !b.selectLeastAllocatedNode(&seed, t.untried, nil) {
			break
		}
		t.within.CopyFrom(t.untried)
		for node := range t.within.All() {
			t.within.Put(node, b.sequencer.WithinGroupDistance(seed.Item, seed.To, int32(node)))
		}
		t.untried.AndNot(t.within)
		b.budget.Used += checkWork * int64(st.NodeCount())
		if b.selectDestinations(unit, t.within) {
			return b.tryUnit(unit, true, depth)
		}
	}
	return false
}

// selectDestinations sets the destinations of steps that start in one wave, among the nodes of within if
// that is not nil. It reorders unit if spread or affinity requires that.
func (b *Builder) selectDestinations(unit []ordering.Step, within bitset.Set) bool {
	before := b.sequencer.Checkpoint()
	base := len(b.unit)
	b.unit = append(b.unit, unit...)
	trial, chosen := b.unit[base:], 0
	b.sequencer.StopFirst(trial)
	for next := 0; next < len(trial); next++ {
		if b.selectDestination(&trial[next], within) && b.sequencer.StartOne(&trial[next]) == (ordering.Rejection{}) {
			trial[chosen], trial[next] = trial[next], trial[chosen]
			next = chosen
			chosen++
		} else if !b.sequencer.Shape(&trial[next]).IsOrderDependent() {
			break
		}
	}
	b.sequencer.Rollback(before)
	for k, s := range trial {
		if k < chosen {
			b.destinations.markAvailable(b.sequencer.Shape(&s), s.To)
		}
		unit[k] = b.sequencer.StepOf(snapshot.Relocation{Item: s.Item, To: s.To, Devices: s.Devices})
	}
	b.unit = b.unit[:base]
	return chosen == len(unit)
}

// moveInOneWave moves, in one wave, items that cannot move one at a time. That can help only if all
// stop first: pods with required affinity to each other can then restart on a new node.
func (b *Builder) moveInOneWave(items []outgoingItem) bool {
	if len(items) < 2 || !b.sequencer.ChoosesDestinations() || slices.ContainsFunc(items, func(l outgoingItem) bool {
		it := &b.snap.Items[l.item]
		return !it.StopFirst || it.Group != 0
	}) {
		return false
	}
	base := len(b.unit)
	defer func() { b.unit = b.unit[:base] }()
	for _, l := range items {
		b.unit = append(b.unit, b.sequencer.StepOf(snapshot.Relocation{Item: l.item}))
	}
	unit := b.unit[base:]
	if !b.IsWithinLimits(unit) {
		return false
	}
	// The first to start decides where the others can go.
	before, seed := b.sequencer.Checkpoint(), len(b.unit)
	b.unit = append(b.unit, unit...)
	b.sequencer.StopFirst(b.unit[seed:])
	found := b.selectLeastAllocatedNode(&b.unit[seed], nil, nil)
	b.sequencer.Rollback(before)
	if !found {
		return false
	}
	b.destinations.within.Reset(len(b.freed))
	b.destinations.within.Add(int(b.unit[seed].To))
	return (b.selectDestinations(unit, b.destinations.within) || b.selectDestinations(unit, nil)) && b.tryUnit(unit, true, 0)
}

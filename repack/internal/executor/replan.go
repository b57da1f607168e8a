package executor

import (
	"context"
	"slices"

	"github.com/snug/snug/fit"
)

// repairRemaining makes the remaining moves reach the goal again: by redirecting and adding moves if
// it can, and otherwise by a new plan, for a smaller goal if necessary. A new plan waits for the
// active moves to end, since it may move their replacements again; until then isValid is false.
func (e *Executor) repairRemaining(ctx context.Context, s *clusterSnapshot) (isValid bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	for _, key := range e.uncheckedReplacements {
		if it := s.findItem(key.id); it != nil && it.placementKey == key {
			e.repairColocation(s, it)
		}
	}
	e.uncheckedReplacements = nil

	units := s.resolveMoves(e.remaining)
	if !e.isSorted {
		units, e.isSorted = s.sortByScarcity(units), true
	}
	units, hasAllMoves := e.addMovesForNewItems(s, units)
	if hasAllMoves && (!e.needsSubstitute || !e.opts.Substitute) {
		if moves, ok := s.replayHead(units); ok {
			e.remaining, e.needsRecheck = moves, false
			return true, nil
		}
	}
	e.next = batch{}
	switch {
	case len(e.active) > 0:
		return false, nil
	case len(e.members) > 0:
		err = e.replanMembers(ctx, s)
	case len(e.thresholds) > 0:
		err = e.replanOverloaded(ctx, s)
	default:
		err = e.replanNodes(ctx, s)
	}
	if err == nil {
		e.needsRecheck, e.needsSubstitute = false, false
	}
	return err == nil, err
}

// addMovesForNewItems adds to units a move for each item on the goal's nodes that has none, such as a
// replacement that was scheduled on a soft-cordoned node. The replay chooses their destinations.
// It returns false if one of them may not move, or if the run has too few moves left.
func (e *Executor) addMovesForNewItems(s *clusterSnapshot, units []moveUnit) ([]moveUnit, bool) {
	var moves []Move
	for _, it := range s.listItemsWithoutMoves(units) {
		moves = append(moves, Move{ID: it.id, From: it.node, To: it.node})
	}
	if len(moves) == 0 {
		return units, true
	}
	units = append(s.resolveMoves(moves), units...)
	return units, len(s.listItemsWithoutMoves(units)) == 0 && len(listMoves(units)) <= e.countMovesLeft(s) &&
		!slices.ContainsFunc(moves, func(m Move) bool { it := s.findItem(m.ID); return it.Group != "" || it.Ending && !e.isDrain })
}

// replanMembers looks for another way to clear capacity for the pending work. It never preempts,
// since the victims would not be those of the approved plan.
func (e *Executor) replanMembers(ctx context.Context, s *clusterSnapshot) error {
	previous := e.members
	for _, serial := range []bool{false, true} {
		plan, err := e.replanner.findPlan(ctx, s, replanRequest{serial: serial})
		if err != nil {
			e.members = previous
			return err
		}
		if len(plan.Members) == 0 {
			break
		}
		e.members = plan.Members
		if done, ok := s.replayToGoal(s.resolveMoves(plan.Moves)); ok {
			e.remaining = listMoves(done)
			return nil
		}
	}
	e.abandonMembers("no moves were found that would still clear the capacity")
	return nil
}

// replanOverloaded plans again for the nodes of the goal that are still overloaded, and keeps the
// moves that can be made one at a time.
func (e *Executor) replanOverloaded(ctx context.Context, s *clusterSnapshot) error {
	var candidates fit.NodeSet
	for _, node := range e.overloaded {
		if id, ok := s.future.LookupNode(node); ok && s.isOverloaded(node) {
			candidates.Add(id)
		}
	}
	plan, err := e.replanner.findPlan(ctx, s, replanRequest{candidates: &candidates})
	if err != nil {
		return err
	}
	done, _ := s.replayToGoal(s.resolveMoves(plan.Moves))
	previous := e.remaining
	e.remaining = listMoves(done)
	sources := listSourceNodes(e.remaining)
	for _, node := range listSourceNodes(previous) {
		if _, hasMoves := slices.BinarySearch(sources, node); !hasMoves && s.isOverloaded(node) {
			e.failures = append(e.failures, Failure{Node: node, Reason: "no node has headroom left for its items"})
		}
	}
	return nil
}

// replanNodes plans again for the nodes of the goal. A plan may swap items, which evictions cannot
// do, so the second attempt allows only one move in each wave.
func (e *Executor) replanNodes(ctx context.Context, s *clusterSnapshot) error {
	var plan Plan
	for _, serial := range []bool{false, true} {
		var err error
		if plan, err = e.planNodes(ctx, s, serial); err != nil {
			return err
		}
		if e.isExecutable(s, plan) {
			break
		}
	}
	for _, node := range slices.Clone(e.nodes) {
		if !slices.Contains(plan.Freed, node) && s.hasNode(node) {
			e.abandonNode(Failure{Node: node, Reason: "no capacity is left for all of its items"})
		}
	}
	e.nodes = sortUnique(e.nodes, plan.Freed)
	s.applyGoalCordons(s.present, s.future)

	// A node is abandoned if its moves still cannot be made one at a time.
	e.remaining = plan.Moves
	for {
		done, _ := s.replayToGoal(s.resolveMoves(e.remaining))
		withoutMoves := s.listItemsWithoutMoves(done)
		if len(withoutMoves) == 0 {
			e.remaining = listMoves(done)
			break
		}
		e.abandonNode(Failure{Node: withoutMoves[0].node, ID: withoutMoves[0].id, Reason: "cannot be moved in any safe order"})
		s.applyGoalCordons(s.present, s.future)
	}
	if done, ok := s.replayToGoal(s.sortByScarcity(s.resolveMoves(e.remaining))); ok {
		e.remaining = listMoves(done)
	}
	return nil
}

// planNodes plans to free the goal's nodes. If that frees fewer and Options.Substitute is set, it
// considers the other candidates too.
func (e *Executor) planNodes(ctx context.Context, s *clusterSnapshot, serial bool) (Plan, error) {
	defer mustRollback(s.future, s.future.Checkpoint())
	var candidates fit.NodeSet
	maxFreed := e.plannedNodeCount
	for _, node := range e.nodes {
		id, ok := s.future.LookupNode(node)
		if !ok {
			maxFreed--
			continue
		}
		// A node that the new plan does not free may take items, unless it is empty already.
		candidates.Add(id)
		s.setCordon(s.future, node, len(s.onNode[node]) == 0)
	}
	plan, err := e.replanner.findPlan(ctx, s, replanRequest{candidates: &candidates, targetNodeCount: candidates.Len(), serial: serial})
	if hasLostNodes := e.needsSubstitute || len(plan.Freed) < candidates.Len(); err != nil || !e.opts.Substitute || !hasLostNodes {
		return plan, err
	}

	for id := range s.future.Nodes() {
		if (s.Options.Candidates == nil || s.Options.Candidates.Has(id)) && !e.abandoned[s.future.NodeName(id)] {
			candidates.Add(id)
		}
	}
	wider, err := e.replanner.findPlan(ctx, s, replanRequest{candidates: &candidates, targetNodeCount: len(plan.Freed) + 1, serial: serial})
	if err != nil || len(wider.Freed) <= len(plan.Freed) || wider.Savings <= plan.Savings {
		return plan, err
	}
	// The run frees no more nodes than the original plan.
	for i := len(wider.Freed) - 1; i >= 0 && len(wider.Freed) > maxFreed; i-- {
		if node := wider.Freed[i]; !e.isGoal(node) {
			wider.Freed = slices.Delete(wider.Freed, i, i+1)
			wider.Moves = slices.DeleteFunc(wider.Moves, func(m Move) bool { return m.From == node })
		}
	}
	return wider, nil
}

// isExecutable reports whether a plan empties its nodes when its moves are made one at a time.
func (e *Executor) isExecutable(s *clusterSnapshot, plan Plan) bool {
	defer mustRollback(s.future, s.future.Checkpoint())
	previous := e.nodes
	defer func() { e.nodes = previous }()
	e.nodes = sortUnique(plan.Freed)
	for _, node := range sortUnique(previous, e.nodes) {
		s.setCordon(s.future, node, e.isGoal(node))
	}
	done, _ := s.replayToGoal(s.resolveMoves(plan.Moves))
	return len(s.listItemsWithoutMoves(done)) == 0
}

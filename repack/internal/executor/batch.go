package executor

import (
	"context"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
)

const unschedulableRiskReason = "might not be scheduled on a suitable node once it is evicted"

const (
	// maxRejectedUnits is how many units may fail to join a batch that is not empty before the
	// batch is closed. Those that are left out start moments later.
	maxRejectedUnits = 4

	// maxDiscardedBatches is how many batches in a row may become unsafe while they wait for their
	// cordons and taints. Those may be the cause themselves, and would then be toggled forever.
	maxDiscardedBatches = 8

	// replayHorizon is how many of the remaining units are replayed for each view and each batch.
	// The units with the fewest destinations come first, and a cluster that needs more moves still
	// has much free capacity for the others.
	replayHorizon = 2048

	// maxSelectionWork bounds the search for a batch, in units replayed and nodes examined. It
	// is a few tenths of a second. With steering, a node costs steeringWorkPerNode, for keepsPlanValid.
	maxSelectionWork    = 200_000
	steeringWorkPerNode = 20

	// maxForbiddenCordons is how many nodes are cordoned to keep a replacement off them, where
	// soft taints are not available. A cordon can make the scheduler preempt, so it is small.
	maxForbiddenCordons = 3
)

// A batch holds moves that start together, and the state of the nodes that they need.
type batch struct {
	moves []Move

	// forbidden holds the nodes on which a replacement would break a colocation rule, or a node
	// selector that only its Item.Shape has. They are soft-tainted, or else cordoned.
	forbidden []string

	// With Options.Steer, avoid holds the nodes to soft-taint: the forbidden ones, and those where
	// a replacement would invalidate the remaining moves. acceptable holds the other nodes that
	// the scheduler could pick.
	avoid, acceptable []string

	// cordonsGoal says that a replacement has a spread constraint that honors taints. A node that
	// is only soft-cordoned would count as an empty domain, so all of the goal is cordoned.
	cordonsGoal bool
}

// findEffectiveBatch returns the batch whose cordons and taints are needed now: next, or else the
// current one while any of its replacements has no node.
func (e *Executor) findEffectiveBatch(next batch) batch {
	if len(next.moves) == 0 && slices.ContainsFunc(e.active, (*activeMove).awaitsPlacement) {
		return e.current
	}
	return next
}

// findNextBatch keeps or replaces e.next, and returns its units.
func (e *Executor) findNextBatch(ctx context.Context, s *clusterSnapshot) ([]moveUnit, error) {
	if units := s.resolveMoves(e.next.moves); len(units) > 0 && e.isStillSafe(s, units) {
		return units, nil
	}
	e.next = batch{}
	if len(e.unstartedBatchOwners) > maxDiscardedBatches {
		e.pinReasons[e.unstartedBatchOwners[len(e.unstartedBatchOwners)-1]] = unschedulableRiskReason
		e.unstartedBatchOwners, e.needsRecheck = nil, true
		return nil, nil
	}
	units, mayChange, err := e.selectBatch(ctx, s)
	if len(units) > 0 {
		e.unstartedBatchOwners = append(e.unstartedBatchOwners, units[0][0].item.ownerKey)
	} else if err == nil && len(e.remaining) > 0 && len(e.active) == 0 && !mayChange {
		// Waiting will not help, so the next call plans without the first item's workload.
		e.pinReasons[s.findItem(e.remaining[0].ID).ownerKey] = unschedulableRiskReason
		e.needsRecheck = true
	}
	return units, err
}

// isStillSafe reports whether units, which e.next selected in an earlier view, may start now.
func (e *Executor) isStillSafe(s *clusterSnapshot, units []moveUnit) bool {
	limits := newLimiter(s)
	for _, u := range units {
		if !slices.ContainsFunc(e.remaining, func(m Move) bool { return m.ID == u[0].ID }) || !limits.allowsUnit(u) {
			return false
		}
		limits.addUnit(u)
	}
	all := slices.Concat(s.terminating, units)
	forbidden := s.listForbiddenNodes(all, s.listReachableNodes(all))
	hasSameForbiddenNodes := !slices.ContainsFunc(forbidden, func(node string) bool { return !slices.Contains(e.next.forbidden, node) })
	return hasSameForbiddenNodes && s.isBatchSchedulable(all, e.next.forbidden)
}

// selectBatch sets e.next and returns its units. If there are none, mayChange says whether
// waiting may help.
func (e *Executor) selectBatch(ctx context.Context, s *clusterSnapshot) (selected []moveUnit, mayChange bool, err error) {
	mayChange = len(s.leaving) > 0 || len(s.listCompetingShapes(s.future)) > 0
	limits, rest := newLimiter(s), s.resolveMoves(e.remaining)
	rejectedCount, work, workPerNode := 0, 0, 1
	if e.opts.Steer {
		workPerNode = steeringWorkPerNode
	}
	for _, u := range e.sortByDrainOrder(rest) {
		if rejectedCount >= maxRejectedUnits || limits.moveCount >= e.opts.MaxInFlight {
			break
		}
		isAllowed := limits.allowsUnit(u)
		// Only this run's own moves can end a drain, so waiting for MaxDraining is useless.
		mayChange = mayChange || !isAllowed && !limits.exceedsMaxDraining(u)
		mayBeRedundant := len(rest) <= replayHorizon && !slices.ContainsFunc(u, s.isRequired)
		// The first remaining unit is always tried, because findNextBatch pins its workload if no unit can start.
		if !isAllowed && (!mayBeRedundant || len(e.active) > 0) || work > maxSelectionWork && u[0].ID != e.remaining[0].ID {
			continue
		}
		if err := ctx.Err(); err != nil {
			return nil, false, err
		}
		isUnit := func(other moveUnit) bool { return other[0].item == u[0].item }
		others := slices.DeleteFunc(slices.Clone(rest[:min(len(rest), replayHorizon)]), isUnit)
		work += len(others) + workPerNode*s.Cluster.NumNodes()
		if mayBeRedundant {
			if _, ok := s.replayToGoal(slices.Concat(selected, others)); ok {
				rest, e.needsRecheck = others, true
				e.remaining = listMoves(slices.Concat(selected, rest))
				continue
			}
		}
		if !isAllowed {
			continue
		}
		if next, units, ok := e.validateBatch(s, append(slices.Clip(selected), u), others); ok {
			e.next, selected, rest = next, units, slices.DeleteFunc(rest, isUnit)
			limits.addUnit(u)
		} else if len(selected) > 0 {
			rejectedCount++
		}
	}
	return selected, mayChange || e.needsRecheck, nil
}

// isRequired reports whether m is needed even if a replay without it succeeds: it serves the goal
// directly, it repairs a colocation, or its item may be following an affinity target.
func (s *clusterSnapshot) isRequired(m resolvedMove) bool {
	return s.e.isGoal(m.From) || m.isRepair || s.isOverloaded(m.From) || toState(s.Cluster).Shape(state.Handle(m.item.Shape)).HasRequiredAffinity()
}

// sortByDrainOrder returns units grouped by source node, nodes whose drain has started first, so
// that an interrupted run leaves whole nodes free. Until a move has completed, units that stop
// first come last: the first move runs alone, and should not include a grace period.
func (e *Executor) sortByDrainOrder(units []moveUnit) []moveUnit {
	var draining, others []string
	byNode := map[string][]moveUnit{}
	for _, u := range units {
		node := u[0].From
		if _, isDraining := e.drainStarts[node]; byNode[node] == nil && isDraining {
			draining = append(draining, node)
		} else if byNode[node] == nil {
			others = append(others, node)
		}
		byNode[node] = append(byNode[node], u)
	}
	sorted := make([]moveUnit, 0, len(units))
	var deferred []moveUnit
	for _, node := range append(draining, others...) {
		for _, u := range byNode[node] {
			if e.completedCount == 0 && u[0].item.StopFirst && u[0].To != "" {
				deferred = append(deferred, u)
			} else {
				sorted = append(sorted, u)
			}
		}
	}
	return append(sorted, deferred...)
}

// validateBatch reports whether units, of which the last is new, are safe to start together, and leave
// the rest valid. It returns the batch, and the units with their destinations.
func (e *Executor) validateBatch(s *clusterSnapshot, units, rest []moveUnit) (next batch, applied []moveUnit, ok bool) {
	all := slices.Concat(s.terminating, units)
	reachable := s.listReachableNodes(all)
	next = batch{moves: listMoves(units), forbidden: s.listForbiddenNodes(all, reachable)}
	next.cordonsGoal = slices.ContainsFunc(slices.Concat(all...), func(m resolvedMove) bool { return s.honorsTaints(m.item.Shape) })
	if len(s.terminating) > 0 {
		next.forbidden = sortUnique(next.forbidden, e.current.forbidden)
	}
	maxForbidden := maxForbiddenCordons
	if e.opts.Steer {
		maxForbidden = maxAvoided
	}
	if len(next.forbidden) > maxForbidden || !e.opts.Direct && !s.isBatchSchedulable(all, next.forbidden) {
		return batch{}, nil, false
	}
	if all, ok = e.simulateBatch(s, &next, all, rest, reachable); !ok {
		return batch{}, nil, false
	}
	switch {
	case e.opts.Direct:
		ok = s.isBatchSchedulable(all, nil)
	case !e.opts.Steer:
	case len(units) > 1:
		// Concurrency is not worth tainting more nodes than the smaller batch needs.
		ok = len(next.avoid) <= len(e.next.avoid) && s.isBatchSchedulable(all, next.avoid)
	case len(s.terminating) > 0:
		ok = s.isBatchSchedulable(all, next.avoid)
	case len(next.forbidden) > 0 && !s.isBatchSchedulable(all, next.avoid):
		// If no untainted node fitted, the scheduler would be free to pick a forbidden one.
		next.avoid, next.acceptable = next.forbidden, s.listNodeNames(reachable, next.forbidden)
	}
	return next, all[len(s.terminating):], ok
}

// simulateBatch replays units and then rest, and sets the moves and the steering of next. It
// returns units with their destinations, and false if a move or the waiting work does not fit.
func (e *Executor) simulateBatch(s *clusterSnapshot, next *batch, units, rest []moveUnit, reachable [][]fit.NodeID) (applied []moveUnit, ok bool) {
	defer mustRollback(s.future, s.future.Checkpoint())
	for _, u := range units {
		if u, ok = s.applyUnit(u, true); !ok {
			return nil, false
		}
		applied = append(applied, u)
	}
	next.moves = listMoves(applied)
	if _, node := e.findRequestBlockedByCordon(s, *next); node != "" {
		return nil, false
	}
	isTruncated := len(rest) >= replayHorizon-1
	done, failedCount := s.replayUnits(slices.Clone(rest))
	if !isTruncated && (failedCount > 0 || !s.placeMembers()) {
		return nil, false
	}
	if e.opts.Steer {
		next.avoid = s.selectNodesToTaint(applied, done, reachable, next.forbidden)
		next.acceptable = s.listNodeNames(reachable, next.avoid)
	}
	return applied, true
}

// Package builder builds a plan one move at a time, on a simulator and with every check, so that
// the plan and each of its prefixes are always valid. The caller says which item moves next. The
// builder selects a destination by first fit, or asks the simulated scheduler, and also moves the
// item's group and its affinity dependents.
//
// The result is a snapshot.Assignment whose moves are valid in the listed order, as
// ordering.Sequencer.Compact requires. Every greedy method of the planner uses this package.
package builder

import (
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/workbudget"
)

// A Builder holds a partial plan. The zero value is ready for Begin.
type Builder struct {
	// Plan is the plan so far. The rank of a move is the index of its unit.
	Plan snapshot.Assignment

	// Failure is the reason for the last failed move.
	Failure snapshot.Reason

	snap      *snapshot.Snapshot
	sequencer *ordering.Sequencer
	budget    *workbudget.Budget

	steps []ordering.Step // by move
	units int32
	cost  int64

	moved      bitset.Set // by item
	freed      bitset.Set
	nodes      []nodeProgress
	pools      []snapshot.Pool // the remaining limits of each pool
	budgetLeft []int32         // by budget: what has not been consumed permanently
	draining   []int32         // by unit: the freed nodes that are between their first move and their last

	destinations     destinationList
	unit             []ordering.Step // a stack of the units being tried
	brokenDependents []int32         // a stack of affinity dependents that must move too
	outgoing         []outgoingItem
	blockers         []int32
	amounts          []int64
}

type nodeProgress struct {
	remainingCount int32 // its original items that have not moved, except daemons
	incomingCount  int32
	firstMove      int32 // the first move off it, if any item has left
}

// A Checkpoint is a state of a Builder that Rollback can restore.
type Checkpoint struct {
	simulator    ordering.Checkpoint
	moves, freed int
}

// Begin starts an empty plan that adds nodes of the given types. It takes over the
// sequencer's simulator. No node is a destination yet.
func (b *Builder) Begin(q *ordering.Sequencer, budget *workbudget.Budget, added []int32) {
	snap := q.Snapshot
	b.snap, b.sequencer, b.budget = snap, q, budget
	b.Plan.Reset()
	b.Plan.Added = append(b.Plan.Added, added...)
	budget.Used += RestartWork(snap)
	q.Restart(&b.Plan)
	for node := range q.CordonedNodes().All() {
		b.Cordon(node)
	}

	span := q.State().NodeSpan()
	b.steps, b.draining, b.units, b.cost = b.steps[:0], b.draining[:0], 0, 0
	b.moved.Reset(bitset.Words(len(snap.Items)))
	b.freed.Reset(bitset.Words(span))
	b.nodes = containers.Zeroed(b.nodes, span)
	for node := range snap.Nodes {
		b.nodes[node].remainingCount = snap.Nodes[node].ItemCount
	}
	b.budgetLeft = append(b.budgetLeft[:0], snap.BudgetLimits...)
	b.pools = snap.AppendPoolsAfter(b.pools[:0], &b.Plan)
	b.destinations.reset(q.State())
	b.destinations.usage.reset(q.State(), q.SkipRules)
}

// Cordon cordons a node. A plan sets its cordons before its first move, so after a later cordon the
// plan is only an estimate.
func (b *Builder) Cordon(node int) {
	b.sequencer.SetCordoned(node, true)
	b.sequencer.CordonForRouter(node)
	b.sequencer.SetCordonTaint(node, true)
}

// Uncordon removes a cordon. Call it after a Rollback to a checkpoint from before the cordon.
func (b *Builder) Uncordon(node int) {
	b.sequencer.SetCordoned(node, false)
	b.sequencer.SetCordonTaint(node, false)
}

// RecordCordonedNodes lists the cordoned nodes that the plan has not freed.
func (b *Builder) RecordCordonedNodes() {
	b.Plan.Cordoned = b.Plan.Cordoned[:0]
	for node := range b.sequencer.CordonedNodes().All() {
		if !b.freed.Has(node) && !b.snap.Nodes[node].AlwaysCordoned {
			b.Plan.Cordoned = append(b.Plan.Cordoned, int32(node))
		}
	}
}

// IsMoved reports whether the plan moves an item.
func (b *Builder) IsMoved(item int) bool { return b.moved.Has(item) }

// IsFreed reports whether the plan frees a node.
func (b *Builder) IsFreed(node int) bool { return b.freed.Has(node) }

// RemainingItemCount returns how many of a node's original items have not moved, except daemons.
func (b *Builder) RemainingItemCount(node int) int32 { return b.nodes[node].remainingCount }

// IncomingCount returns how many items the plan moves onto a node.
func (b *Builder) IncomingCount(node int) int32 { return b.nodes[node].incomingCount }

// Cost returns the cost of the moves.
func (b *Builder) Cost() int64 { return b.cost }

// Pools returns the remaining limits of each pool. The caller must not modify the slice.
func (b *Builder) Pools() []snapshot.Pool { return b.pools }

// StepsSince returns the steps made since checkpoint m.
func (b *Builder) StepsSince(m Checkpoint) []ordering.Step { return b.steps[m.moves:] }

// Checkpoint opens a checkpoint. Close it with Commit or Rollback.
func (b *Builder) Checkpoint() Checkpoint {
	return Checkpoint{b.sequencer.Checkpoint(), len(b.steps), len(b.Plan.Freed)}
}

// Commit closes checkpoint m, and keeps the changes since.
func (b *Builder) Commit(m Checkpoint) { b.sequencer.Commit(m.simulator) }

// Rollback undoes the changes since checkpoint m.
func (b *Builder) Rollback(m Checkpoint) {
	for _, node := range b.Plan.Freed[m.freed:] {
		b.countFreedNode(int(node), -1)
	}
	b.Plan.Freed = b.Plan.Freed[:m.freed]
	b.sequencer.Rollback(m.simulator)
	if m.moves == len(b.steps) {
		return
	}
	for k := m.moves; k < len(b.steps); k++ {
		b.countMove(&b.steps[k], -1)
	}
	b.units = b.Plan.Moves[m.moves].Rank
	b.steps, b.Plan.Moves, b.draining = b.steps[:m.moves], b.Plan.Moves[:m.moves], b.draining[:b.units]
}

// recordUnit ends the wave of a unit that has started, and adds it to the plan.
func (b *Builder) recordUnit(unit []ordering.Step) {
	b.sequencer.EndWave(unit)
	for k := range unit {
		s := &unit[k]
		if n := &b.nodes[s.From]; n.remainingCount == b.snap.Nodes[s.From].ItemCount {
			n.firstMove = int32(len(b.steps))
		}
		b.countMove(s, +1)
		b.AddDestination(int(s.To))
		b.budget.Used += 3 * b.snap.ExtraWork(b.sequencer.Shape(s)).Place // to check it, start it and stop it
		b.steps = append(b.steps, *s)
		b.Plan.Moves = append(b.Plan.Moves, snapshot.Relocation{Item: s.Item, To: b.sequencer.Destination(s.To), Devices: s.Devices, Rank: b.units})
	}
	b.units, b.draining = b.units+1, append(b.draining, 0)
	b.budget.Used += int64(len(unit)) * MoveWork(b.sequencer)
}

// countMove adds a move to the running totals, or with a sign of -1 subtracts it.
func (b *Builder) countMove(s *ordering.Step, sign int32) {
	b.moved.Put(int(s.Item), sign > 0)
	b.destinations.usage.updateNode(b.sequencer.State(), int(s.From))
	b.destinations.usage.updateNode(b.sequencer.State(), int(s.To))
	b.nodes[s.From].remainingCount -= sign
	b.nodes[s.To].incomingCount += sign
	b.cost += int64(sign) * b.snap.Items[s.Item].Cost
	if b.snap.Items[s.Item].NoReturn {
		for _, budget := range b.snap.MoveBudgetsOf(int(s.Item)) {
			b.budgetLeft[budget] -= sign
		}
	}
	if sign < 0 {
		b.destinations.markAvailable(b.sequencer.Shape(s), s.To)
	}
}

// IsWithinLimits reports whether MaxMoves and the budgets allow unit, and otherwise sets b.Failure.
func (b *Builder) IsWithinLimits(unit []ordering.Step) bool {
	if len(unit) > b.RemainingMoves() {
		b.Failure = snapshot.Reason{Cause: snapshot.CauseMaxMoves}
		return false
	}
	ok := true
	for _, sign := range [...]int32{-1, +1} {
		for k := range unit {
			for _, budget := range b.snap.MoveBudgetsOf(int(unit[k].Item)) {
				b.budgetLeft[budget] += sign
				if sign < 0 && b.budgetLeft[budget] < 0 {
					ok, b.Failure = false, snapshot.Reason{Cause: snapshot.CauseBudget, Item: unit[k].Item}
					if b.snap.IsImplicitBudget(int(budget)) {
						b.Failure.Cause = snapshot.CauseUnavailable
					}
				}
			}
		}
	}
	return ok
}

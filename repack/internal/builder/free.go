package builder

import (
	"cmp"
	"slices"

	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// MayFree reports whether a node could still be freed once it is empty.
func (b *Builder) MayFree(node int) bool {
	n := &b.snap.Nodes[node]
	return n.Freeable() && !b.freed.Has(node) && b.nodes[node].incomingCount == 0 && b.pools[n.Pool].RemovableCount > 0 && b.pools[n.Pool].MaxFreed > 0
}

// FreeNode frees an empty node, unless its moves would then exceed MaxDraining.
func (b *Builder) FreeNode(node int) bool {
	if limit := b.snap.Options.MaxDraining; limit > 0 && slices.ContainsFunc(b.unitsWhileDraining(node), func(n int32) bool { return int(n) >= limit }) {
		b.Failure = snapshot.Reason{Cause: snapshot.CauseOrder}
		return false
	}
	b.Plan.Freed = append(b.Plan.Freed, int32(node))
	b.countFreedNode(node, +1)
	return true
}

// countFreedNode adds a freed node to the running totals, or with a sign of -1 subtracts it.
func (b *Builder) countFreedNode(node int, sign int32) {
	b.freed.Put(node, sign > 0)
	pool := &b.pools[b.snap.Nodes[node].Pool]
	pool.RemovableCount, pool.MaxFreed = pool.RemovableCount-sign, pool.MaxFreed-sign
	if b.snap.Options.MaxDraining > 0 {
		span := b.unitsWhileDraining(node)
		for k := range span {
			span[k] += sign
		}
	}
}

// unitsWhileDraining returns the part of b.draining from an empty node's first move to its last.
func (b *Builder) unitsWhileDraining(node int) []int32 {
	load, first := b.snap.Nodes[node].ItemCount, b.nodes[node].firstMove
	if load == 0 {
		return nil
	}
	last := first
	for seen := int32(1); seen < load; {
		last++
		if int(b.steps[last].From) == node {
			seen++
		}
	}
	return b.draining[b.Plan.Moves[first].Rank : b.Plan.Moves[last].Rank+1]
}

// An outgoingItem is an item of the node that is being drained.
type outgoingItem struct {
	item int32
	size float32
}

// DrainNode moves the items off a node, the largest first, and frees it. If that fails, or if the
// moves cost at least nodeValue, nothing changes and b.Failure says why.
func (b *Builder) DrainNode(node int, nodeValue int64) bool {
	source, cost := b.snap.State(), int64(0)
	b.outgoing = b.outgoing[:0]
	for item := range source.PlacementsOn(node) {
		if !b.snap.Items[item].Daemon && !b.moved.Has(item) {
			l := outgoingItem{int32(item), float32(b.snap.ShapeSize(source.ShapeOf(item)))}
			if b.snap.ConsumesBudgetPermanently(item) {
				l.size = -1 // so that it goes last
			}
			b.outgoing = append(b.outgoing, l)
			cost += b.snap.Items[item].Cost
		}
	}
	if len(b.outgoing) > b.RemainingMoves() {
		b.Failure = snapshot.Reason{Cause: snapshot.CauseMaxMoves}
		return false
	}
	if cost >= nodeValue {
		b.Failure = snapshot.Reason{Cause: snapshot.CauseNoGain}
		return false
	}
	slices.SortFunc(b.outgoing, func(x, y outgoingItem) int { return cmp.Or(cmp.Compare(y.size, x.size), cmp.Compare(x.item, y.item)) })

	start, costBefore := b.Checkpoint(), b.cost
	b.destinations.drainingNode = node
	done := b.moveOutgoingItems()
	b.destinations.drainingNode = state.None
	if done && b.cost-costBefore >= nodeValue { // this includes the moves of groups and affinity dependents
		done, b.Failure = false, snapshot.Reason{Cause: snapshot.CauseNoGain}
	}
	if !done || !b.FreeNode(node) {
		b.Rollback(start)
		return false
	}
	b.Commit(start)
	return true
}

// moveOutgoingItems moves every outgoing item. One that spread or affinity rejects is retried after the
// others, so that an affinity dependent follows its target.
func (b *Builder) moveOutgoingItems() bool {
	for waiting := b.outgoing; len(waiting) > 0; {
		movesBefore, kept := len(b.steps), 0
		for _, l := range waiting {
			if b.moved.Has(int(l.item)) || b.moveItem(l.item, 0) {
				continue
			}
			if b.Failure.Cause != snapshot.CauseAnchor && !b.snap.State().ShapeOf(int(l.item)).IsOrderDependent() {
				return false
			}
			waiting[kept] = l
			kept++
		}
		waiting = waiting[:kept]
		if kept > 0 && len(b.steps) == movesBefore {
			return b.moveInOneWave(waiting)
		}
	}
	return true
}

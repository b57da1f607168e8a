package consolidate

import (
	"cmp"
	"context"
	"slices"

	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
)

// Evacuate returns a plan that moves every item that holds an unhealthy device, as far as the rules
// allow. The plan's SkippedNodes has an entry for each such item that stays.
func (p *Planner) Evacuate(ctx context.Context, snap *snapshot.Snapshot, q *ordering.Sequencer) *ordering.Plan {
	p.beginCall(ctx, snap, q, true)
	defer p.releaseContext()
	b, source, dst := &p.builder, snap.State(), &p.plan
	p.beginBuilder(nil)
	p.setDestinations(greedyStrategy{window: wideWindow}, nil)
	p.unhealthyItems = p.unhealthyItems[:0]
	for item := range snap.Items {
		if !snap.Items[item].Daemon && source.HoldsUnhealthyDevice(item) {
			p.unhealthyItems = append(p.unhealthyItems, int32(item))
		}
	}
	slices.SortStableFunc(p.unhealthyItems, func(x, y int32) int { return cmp.Compare(p.itemSize(y), p.itemSize(x)) })

	dst.Reset()
	dst.Bound = float64(len(p.unhealthyItems))
	// The capacity that one move frees may allow another, so repeat until nothing moves.
	for again := true; again; {
		moves := len(b.Plan.Moves)
		dst.SkippedNodes, dst.Truncated = dst.SkippedNodes[:0], false
		for _, item := range p.unhealthyItems {
			reason := snapshot.Reason{Cause: snap.Items[item].PinCause, Item: item}
			if reason.Cause == 0 {
				b.Failure = snapshot.Reason{Cause: snapshot.CauseNotFound}
				if b.IsMoved(int(item)) || !p.budget.CheckContext() && b.Move(item) {
					continue
				}
				reason, dst.Truncated = b.Failure, true
			}
			if reason.Cause == snapshot.CauseNotFound && !p.budget.CheckContext() {
				reason = snapshot.Reason{Cause: snapshot.CauseNoCapacity, Item: item}
			}
			dst.SkippedNodes = append(dst.SkippedNodes, ordering.SkippedNode{Node: int32(source.NodeOf(int(item))), Reason: reason})
		}
		again = len(b.Plan.Moves) > moves && dst.Truncated
		b.Rescan()
	}
	slices.SortStableFunc(dst.SkippedNodes, func(a, b ordering.SkippedNode) int { return cmp.Compare(a.Node, b.Node) })
	q.Interrupt = nil
	q.MustCompact(&b.Plan)
	dst.Steps, dst.Bound = q.Done, min(dst.Bound, float64(len(q.Done)))
	return dst
}

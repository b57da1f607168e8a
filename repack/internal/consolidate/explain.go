package consolidate

import (
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
)

// explainer holds the reusable buffers of explainSkippedNodes.
type explainer struct {
	feasibility ordering.FeasibilityCache
	freed       bitset.Set
	receives    bitset.Set
	moved       bitset.Set // by item
}

// explainSkippedNodes adds a reason to dst for each candidate that it does not free. The simulator
// must be in the plan's final state.
func (p *Planner) explainSkippedNodes(dst *ordering.Plan) {
	e, words := &p.explainer, bitset.Words(p.sequencer.State().NodeSpan())
	e.feasibility.Reset(p.sequencer.State())
	e.freed.Reset(words)
	e.receives.Reset(words)
	e.moved.Reset(bitset.Words(len(p.snap.Items)))
	for k := range dst.Steps {
		e.receives.Add(int(dst.Steps[k].To))
		e.moved.Add(int(dst.Steps[k].Item))
	}
	for _, node := range dst.Freed {
		e.freed.Add(int(node))
	}
	p.checkPoolLimits(&p.best.Assignment)
	for node := range p.snap.Nodes {
		if p.snap.Nodes[node].Candidate && !e.freed.Has(node) {
			dst.SkippedNodes = append(dst.SkippedNodes, ordering.SkippedNode{Node: int32(node), Reason: p.findSkipReason(node)})
		}
	}
}

func (p *Planner) findSkipReason(node int) snapshot.Reason {
	snap, e := p.snap, &p.explainer
	n := &snap.Nodes[node]
	switch pool := &p.pools[n.Pool]; {
	case n.Blocker != state.None:
		return snapshot.Reason{Cause: snap.Items[n.Blocker].PinCause, Item: n.Blocker}
	case e.receives.Has(node):
		return snapshot.Reason{Cause: snapshot.CauseReceives}
	case pool.RemovableCount <= 0 && pool.HasMin:
		return snapshot.Reason{Cause: snapshot.CauseMinNodes}
	case pool.MaxFreed <= 0:
		return snapshot.Reason{Cause: snapshot.CauseMaxFreed}
	}
	recorded := p.reasons[node]
	if recorded.Cause.NamesItem() && e.moved.Has(int(recorded.Item)) {
		recorded = snapshot.Reason{}
	}
	if recorded.Cause == snapshot.CauseAnchor {
		return recorded
	}
	cost, moves := int64(0), 0
	for item := range snap.State().PlacementsOn(node) {
		if snap.Items[item].Daemon || e.moved.Has(item) {
			continue
		}
		if !p.budget.CheckContext() {
			if cause := e.feasibility.FindBlockingCause(p.sequencer, item, p.sequencer.CordonedNodes()); cause != 0 {
				return snapshot.Reason{Cause: cause, Item: int32(item)}
			}
		}
		cost, moves = cost+p.moveCost(int32(item)), moves+1
	}
	switch maxMoves := snap.Options.MaxMoves; {
	case p.nodeValue(node) <= cost:
		return snapshot.Reason{Cause: snapshot.CauseNoGain}
	case maxMoves > 0 && len(p.best.Moves)+moves > maxMoves:
		return snapshot.Reason{Cause: snapshot.CauseMaxMoves}
	case recorded.Cause != 0:
		return recorded
	}
	return snapshot.Reason{Cause: snapshot.CauseNotFound}
}

package repack

import (
	"context"

	"github.com/snug/snug/fit"
)

// Consolidate plans to free the nodes that save the most, net of the cost of the moves, and to
// replace nodes with cheaper ones if [PlanOptions.Types] is set. Among plans with equal net savings
// it prefers the one with fewer moves.
//
// A non-empty plan always saves more than its moves cost, so repeated consolidation terminates.
// Plan.Stays gives a cause for each candidate node that is not freed.
func (p *Planner) Consolidate(ctx context.Context, dst *Plan) error {
	return p.consolidateWithOptions(ctx, dst, &p.opts)
}

// consolidateWithOptions is Consolidate with o in place of the planner's own options.
func (p *Planner) consolidateWithOptions(ctx context.Context, dst *Plan, o *PlanOptions) error {
	if err := p.checkCall(dst); err != nil {
		return err
	}
	if err := p.takeSnapshot(p.toStageOptions(o), nil); err != nil {
		return err
	}
	p.markCandidates(o.Candidates)
	plan, err := p.consolidation.Consolidate(ctx, &p.snap, &p.sequencer)
	if err != nil {
		return err
	}
	p.exportPlan(dst, plan)
	return nil
}

// Drain plans to free the given nodes, regardless of move costs and of [PlanOptions.Candidates]. It
// adds no node. The moves use headroom if that frees more nodes. Every other limit applies, except
// SurviveFailure.
//
// If some of the nodes cannot be freed, Drain returns [fit.ErrNoFit]. The plan is still valid: it
// frees as many nodes as it can, moves nothing onto the others, and gives their causes in
// Plan.Stays.
func (p *Planner) Drain(ctx context.Context, dst *Plan, nodes ...fit.NodeID) error {
	if err := p.checkCall(dst); err != nil {
		return err
	}
	o := p.toStageOptions(&p.opts)
	o.MoveEnding = true
	if err := p.takeSnapshot(o, nodes); err != nil {
		return err
	}
	p.exportPlan(dst, p.consolidation.Drain(ctx, &p.snap, &p.sequencer))
	dst.SpendsHeadroom = true
	if len(dst.Stays) > 0 {
		return fit.ErrNoFit
	}
	return nil
}

// Evacuate plans to move every item that holds a device listed in gpu.Devices.Unhealthy to another
// node, regardless of move costs. The item's group, and the items that have required affinity to
// it, move too. Nothing else moves, and no node is freed.
//
// If some of the items cannot move, Evacuate returns [fit.ErrNoFit]. The plan is still valid, and
// Plan.Stays has an entry for each of those items.
func (p *Planner) Evacuate(ctx context.Context, dst *Plan) error {
	if err := p.checkCall(dst); err != nil {
		return err
	}
	o := p.toStageOptions(&p.opts)
	o.MoveEnding = true
	if err := p.takeSnapshot(o, nil); err != nil {
		return err
	}
	p.exportPlan(dst, p.consolidation.Evacuate(ctx, &p.snap, &p.sequencer))
	if len(dst.Stays) > 0 {
		return fit.ErrNoFit
	}
	return nil
}

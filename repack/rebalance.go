package repack

import (
	"context"
	"fmt"
	"maps"

	"github.com/snug/snug/fit"
)

// Rebalance plans moves that relieve the overloaded nodes. thresholds maps resource names to
// percentages, from 1 to 100, of a node's capacity before overcommit. A node is overloaded if its
// load of any of those resources is above the threshold. The load is the usage that was given to
// [fit.Cluster.SetUsage] and [fit.Cluster.SetPlacementUsage]; an item without a measurement counts
// with its request, divided by the node's overcommit. An item's usage moves with it.
//
// The plan leaves the fewest nodes overloaded, then the least excess load, and then has the lowest
// total [Item.Cost] and the fewest moves. No move takes its destination above a threshold, so a
// plan that is not empty reduces the excess, and repeated rebalancing terminates.
//
// Plan.Relieved lists the nodes that are no longer overloaded, and Plan.Stays has a reason for each
// that still is; that is not an error. Plan.Bound is a lower bound on the moves of any plan that
// relieves as many nodes. No node is freed or added, and Candidates is ignored.
func (p *Planner) Rebalance(ctx context.Context, dst *Plan, thresholds map[string]int) error {
	if err := p.checkCall(dst); err != nil {
		return err
	}
	if len(thresholds) == 0 {
		return fmt.Errorf("%w thresholds: got none, expected at least one resource", fit.ErrInvalid)
	}
	o := p.toStageOptions(&p.opts)
	o.Thresholds, o.Types, o.SurviveFailure = thresholds, nil, false
	if err := p.takeSnapshot(o, nil); err != nil {
		return err
	}
	p.markCandidates(nil)
	// thresholds may be dst.Thresholds itself, so it is copied before dst is overwritten.
	if p.thresholds == nil {
		p.thresholds = map[string]int{}
	}
	clear(p.thresholds)
	maps.Copy(p.thresholds, thresholds)
	p.exportPlan(dst, p.rebalancer.Rebalance(ctx, &p.snap, &p.sequencer))
	if dst.Thresholds == nil {
		dst.Thresholds = map[string]int{}
	}
	maps.Copy(dst.Thresholds, p.thresholds)
	return nil
}

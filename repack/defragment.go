package repack

import (
	"context"
	"fmt"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/internal/mix"
	"github.com/snug/snug/internal/state"
)

// Defragment plans to create the most holes for a mix, within [PlanOptions.MaxMoves]. Among plans
// that create equally many it prefers the one with fewer moves. Holes are counted as in
// [fragment.Space], on the nodes that the filter allows: for each shape, the number of copies that
// would fit, weighted by the shape's share of the mix. To defragment for one shape, use a mix of
// one.
//
// A non-empty plan gains holes for the mix as a whole, but the search targets only the 16 shapes
// with the largest weights.
func (p *Planner) Defragment(ctx context.Context, dst *Plan, m *fragment.Mix) error {
	if err := p.checkCall(dst); err != nil {
		return err
	}
	if m == nil || !p.hasShapeOfMix((*mix.Mix)(m)) {
		return fmt.Errorf("%w mix: got no shape of the planner's cluster, expected at least one", fit.ErrInvalid)
	}
	// The search may run a consolidation and reuse its moves. No node is removed, so the limits on
	// freeing nodes do not apply.
	o := p.toStageOptions(&p.opts)
	o.MinimizeNodeCount, o.Types, o.SurviveFailure, o.MaxDraining, o.MinNodes, o.MaxFreed = true, nil, false, 0, nil, nil
	if err := p.takeSnapshot(o, nil); err != nil {
		return err
	}
	p.markCandidates(nil)
	p.exportPlan(dst, p.defrag.Defragment(ctx, &p.snap, &p.sequencer, (*mix.Mix)(m), &p.consolidation))
	return nil
}

func (p *Planner) hasShapeOfMix(m *mix.Mix) bool {
	for range m.ShapesIn((*state.Cluster)(p.cluster)) {
		return true
	}
	return false
}

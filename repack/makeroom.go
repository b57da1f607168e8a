package repack

import (
	"context"
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/ejectionchain"
	"github.com/snug/snug/topology"
)

// Pending is the work that [Planner.MakeRoom] frees capacity for: one request, or a gang.
type Pending struct {
	// Exactly one of Shape and Gang is set. A gang's Required and Within levels are those of
	// [PlanOptions.Fabric]. No move is made to satisfy its Preferred level.
	Shape fit.Shape
	Gang  topology.Gang

	// Preempt allows stopping items whose priority is below Priority, if moves alone are not enough.
	Preempt  bool
	Priority int
}

// MakeRoom plans the moves with the lowest total cost, and then the fewest moves, after which the
// pending work fits. Plan.Members gives its nodes. If the work already fits, nothing moves. If no
// plan is found, MakeRoom returns [fit.ErrNoFit] and dst has no steps; a larger work budget can
// help only if dst.CutShort is set.
//
// Preemption is the last resort. The planner minimizes the maximum priority of the victims, then
// their number, then the sum of their priorities. An item that cannot move is preempted only if it
// is [Item.Preemptible].
func (p *Planner) MakeRoom(ctx context.Context, dst *Plan, w Pending) error {
	if err := p.checkCall(dst); err != nil {
		return err
	}
	gang, err := p.convertToGang(w)
	if err != nil {
		return err
	}
	o := p.toStageOptions(&p.opts)
	o.Waiting = p.excludeWaiting(func(s fit.Shape) bool {
		return slices.ContainsFunc(gang.Parts, func(part topology.Part) bool { return part.Shape == s })
	})
	if err := p.takeSnapshot(o, nil); err != nil {
		return err
	}
	plan, err := p.ejection.MakeRoom(ctx, &p.snap, &p.sequencer, ejectionchain.Pending{Gang: gang, Preempt: w.Preempt, Priority: w.Priority})
	if plan != nil {
		p.exportPlan(dst, plan)
	}
	return err
}

// convertToGang returns w as a gang. A single request becomes a gang of one member.
func (p *Planner) convertToGang(w Pending) (topology.Gang, error) {
	switch single := w.Shape != (fit.Shape{}); {
	case single == (len(w.Gang.Parts) > 0):
		return w.Gang, fmt.Errorf("%w Pending: got both or neither of Shape and Gang, expected exactly one", fit.ErrInvalid)
	case !single:
		return w.Gang, nil
	case (*state.Cluster)(p.cluster).Shape(state.Handle(w.Shape)) == nil:
		return w.Gang, fmt.Errorf("Pending.Shape: %w", fit.ErrStale)
	}
	p.onlyPart[0] = topology.Part{Shape: w.Shape, Count: 1}
	return topology.Gang{Parts: p.onlyPart[:]}, nil
}

package repack

import (
	"cmp"
	"context"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/repack/internal/failover"
)

// An Answer is the result of a feasibility check: yes, no or unknown.
type Answer uint8

// The values of an Answer. Yes and No are proved. Unknown means that the search ran out of work or
// was cancelled.
const (
	Unknown Answer = iota
	Yes
	No
)

// String returns "yes", "no" or "unknown".
func (a Answer) String() string {
	switch a {
	case Yes:
		return "yes"
	case No:
		return "no"
	}
	return "unknown"
}

// defaultCanLoseWork is the default work budget of CanLose: about 50 ms.
const defaultCanLoseWork = 50e6

// CanLose reports whether the other nodes could run the items of the given nodes, such as those of
// a zone, if they all failed at once.
//
// Every item except the daemons must fit on another node, pinned or not, and no other item moves.
// The items may use headroom. The failed nodes still count as domains for topology spread, as they
// do in Kubernetes until they are deleted. For planned maintenance, where the options' limits
// apply, use [Planner.Drain].
func (p *Planner) CanLose(ctx context.Context, nodes ...fit.NodeID) (Answer, error) {
	if p == nil || p.cluster == nil {
		return Unknown, errNoPlanner
	}
	if err := p.takeSnapshot(p.toStageOptions(&p.opts), nodes); err != nil {
		return Unknown, err
	}
	checker := &p.failover
	p.sequencer.Begin(&p.snap, rule.Headroom)
	checker.FailNodes(&p.sequencer.Simulator, nodes)
	if checker.ExceedsCapacity(ctx) {
		return No, nil
	}
	work := cmp.Or(p.opts.Work, defaultCanLoseWork)
	// A short backtracking search decides most cases. The packer is better at finding a placement in
	// the rest, and only the long search can prove that none exists.
	if answer := checker.Search(ctx, work/8); answer != failover.Unknown || ctx.Err() != nil {
		return Answer(answer), nil
	}
	if p.packLostItems(ctx, work) {
		return Yes, nil
	}
	return Answer(checker.Search(ctx, work)), nil
}

// A displacedItemPacker holds the reusable buffers of packLostItems.
type displacedItemPacker struct {
	packer  Packer
	packing Packing
	others  fit.NodeSet
	demands []Demand
}

// packLostItems reports whether a Packer can place the items of the failed nodes within work. Its
// search is stronger than backtracking on large problems, but cannot prove infeasibility.
func (p *Planner) packLostItems(ctx context.Context, work int64) bool {
	cluster, scratch, filter := &p.sequencer.Cluster, &p.displacedPacker, p.opts.Filter
	scratch.others.Clear()
	for id := range cluster.Nodes() {
		if n := &p.snap.Nodes[id.Index()]; !n.AlwaysCordoned && !n.Excluded && (filter.Nodes == nil || filter.Nodes.Has(id)) {
			scratch.others.Add(id)
		}
	}
	scratch.demands = scratch.demands[:0]
	for _, d := range p.failover.Demands() {
		scratch.demands = append(scratch.demands, Demand(d))
	}
	scratch.packer.cluster, scratch.packer.skipRules = cluster, rule.Headroom
	scratch.packer.opts = PackOptions{Filter: fit.Filter{Nodes: &scratch.others, Allow: filter.Allow}, Work: work, Seed: p.opts.Seed}
	return scratch.packer.Pack(ctx, &scratch.packing, scratch.demands...) == nil && len(scratch.packing.Leftovers) == 0
}

package repack

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/consolidate"
	"github.com/snug/snug/repack/internal/defragment"
	"github.com/snug/snug/repack/internal/ejectionchain"
	"github.com/snug/snug/repack/internal/failover"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/rebalance"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/topology"
)

var (
	errNilCluster = fmt.Errorf("repack: %w cluster: got nil, expected a *fit.Cluster", fit.ErrInvalid)
	errNilPacking = fmt.Errorf("repack: %w packing: got nil, expected a *Packing", fit.ErrInvalid)
	errNilPlan    = fmt.Errorf("repack: %w plan: got nil, expected a *Plan", fit.ErrInvalid)
	errNoPlanner  = fmt.Errorf("repack: %w Planner: got the zero value, expected the result of NewPlanner", fit.ErrInvalid)
)

// A Planner computes which items of a cluster should move. It reads the cluster again at each call,
// and never modifies it. Each of its goals overwrites a [Plan].
//
// A search ends when it has proved its plan optimal, when its work budget is exhausted, or when its
// context is done. In each case the plan is valid. Invalid input gives an error that wraps one of
// package fit's errors, and leaves the plan unchanged.
//
// Create one with [NewPlanner]. It is not safe for concurrent use. It reuses its buffers between
// calls, and once warm allocates nothing.
type Planner struct {
	cluster *fit.Cluster
	opts    PlanOptions
	types   []snapshot.NodeType // opts.Types
	levels  []string            // of opts.Fabric

	// The stages, which keep their buffers between calls.
	snap            snapshot.Snapshot
	sequencer       ordering.Sequencer
	consolidation   consolidate.Planner
	defrag          defragment.Planner
	ejection        *ejectionchain.Planner
	failover        failover.Checker
	rebalancer      rebalance.Planner
	verifier        verifier
	displacedPacker displacedItemPacker

	thresholds map[string]int   // a copy of the argument of Rebalance
	waiting    []fit.Shape      // the result of excludeWaiting
	onlyPart   [1]topology.Part // the only part of a gang that represents one request
}

// NewPlanner returns a planner for a cluster. The caller must not change the
// types while it uses the planner.
func NewPlanner(c *fit.Cluster, o PlanOptions) (*Planner, error) {
	if c == nil {
		return nil, errNilCluster
	}
	p := &Planner{cluster: c}
	if err := p.SetOptions(o); err != nil {
		return nil, err
	}
	return p, nil
}

// SetOptions replaces the planner's options. A [Tracker] that uses the planner keeps its
// timers, so call this before each plan if the options are derived from a changing
// cluster. It allocates, but keeps the largest buffers. After an error the options are unchanged.
func (p *Planner) SetOptions(o PlanOptions) error {
	if p == nil || p.cluster == nil {
		return errNoPlanner
	}
	if err := o.validate(); err != nil {
		return err
	}
	if o.EvictOnly {
		var probe ordering.Sequencer
		if err := probe.UseScheduler(o.Scorer); err != nil {
			return err
		}
	}
	// The stages keep their buffers. Of the options, they cache only the scorer and the types.
	if p.opts.EvictOnly || len(p.types) > 0 {
		*p = Planner{cluster: p.cluster}
	}
	p.opts, p.types, p.levels = o, internalTypes(o.Types), nil
	p.failover, p.displacedPacker = failover.Checker{}, displacedItemPacker{} // few plans need their memory
	p.ejection = ejectionchain.NewPlanner(cmp.Or(p.snap.Cluster, p.cluster), o.Fabric, o.buildDestinationFilter())
	if o.Fabric != nil {
		p.levels = o.Fabric.Levels()
	}
	if o.EvictOnly {
		return p.sequencer.UseScheduler(o.Scorer)
	}
	return nil
}

// checkCall returns an error if plan is nil, or if p did not come from NewPlanner.
func (p *Planner) checkCall(plan *Plan) error {
	switch {
	case p == nil || p.cluster == nil:
		return errNoPlanner
	case plan == nil:
		return errNilPlan
	}
	return nil
}

// toStageOptions returns options in the form that the stages take.
func (p *Planner) toStageOptions(o *PlanOptions) snapshot.Options {
	return o.toStageOptions(p.types, p.levels)
}

// excludeWaiting returns the shapes of PlanOptions.Waiting for which isPending is false.
// The result is valid until the next call.
func (p *Planner) excludeWaiting(isPending func(fit.Shape) bool) []fit.Shape {
	p.waiting = slices.DeleteFunc(append(p.waiting[:0], p.opts.Waiting...), isPending)
	return p.waiting
}

// takeSnapshot captures the cluster and the options in p.snap. The nodes in leaving become
// candidates onto which nothing may move.
func (p *Planner) takeSnapshot(o snapshot.Options, leaving []fit.NodeID) error {
	previous := cmp.Or(p.snap.Cluster, p.cluster)
	o.Leaving = leaving
	err := p.snap.Capture(p.cluster, o)
	if p.snap.Cluster != previous { // the snapshot has switched to or from its private copy
		p.ejection = ejectionchain.NewPlanner(p.snap.Cluster, p.opts.Fabric, p.opts.buildDestinationFilter())
	}
	return err
}

// markCandidates makes the given nodes, or all if nodes is nil, the snapshot's candidates.
func (p *Planner) markCandidates(nodes *fit.NodeSet) {
	for id := range p.cluster.Nodes() {
		p.snap.Nodes[id.Index()].Candidate = nodes == nil || nodes.Has(id)
	}
}

// exportPlan overwrites dst with a stage's plan, converting indexes to names.
func (p *Planner) exportPlan(dst *Plan, plan *ordering.Plan) {
	source := p.snap.State()
	name := func(node int32) string {
		switch {
		case node == snapshot.Preempted:
			return ""
		case source.LiveNodes().Has(int(node)):
			return source.NodeName(int(node))
		}
		return p.sequencer.State().NodeName(int(node)) // the plan adds this node
	}
	dst.reset()
	dst.reservedNodes = append(dst.reservedNodes, p.snap.ReservedNodes...)
	for _, a := range plan.Added {
		dst.Added = append(dst.Added, Addition{Name: name(a.Node), Type: p.types[a.Type].Name})
	}
	for _, c := range plan.Cordons {
		dst.Cordons = append(dst.Cordons, Cordon{Node: name(c.Node), Wave: int(c.Wave)})
	}
	disruption := int64(0)
	dst.Moves = slices.Grow(dst.Moves, len(plan.Steps))
	for k := range plan.Steps {
		s, item := &plan.Steps[k], int(plan.Steps[k].Item)
		dst.Moves = append(dst.Moves, Move{Wave: int(s.Wave), ID: source.IDOf(item), Placement: fit.Placement(source.PlacementHandle(item)),
			From: name(s.From), To: name(s.To), GPUs: s.Devices, StopFirst: s.StopFirst,
			Handover: p.snap.Items[item].Handover && s.To != snapshot.Preempted})
		dst.recordConcentration(&p.snap, item)
		disruption += p.snap.Items[item].Cost
	}
	for _, node := range plan.Freed {
		dst.Freed = append(dst.Freed, name(node))
	}
	for _, node := range plan.Relieved {
		dst.Relieved = append(dst.Relieved, name(node))
	}
	for _, m := range plan.Members {
		dst.Members = append(dst.Members, Member{Member: m.Member, Shape: m.Shape, Priority: m.Priority, Node: name(int32(m.Pick.Node.Index())), cluster: p.cluster})
	}
	for _, s := range plan.SkippedNodes {
		stay := Stay{Node: name(s.Node), Cause: Cause(s.Cause)}
		if s.Cause.NamesItem() {
			stay.ID, stay.Placement = source.IDOf(int(s.Item)), fit.Placement(source.PlacementHandle(int(s.Item)))
		}
		dst.Stays = append(dst.Stays, stay)
	}
	dst.Savings, dst.Disruption = snapshot.FromMicro(plan.Savings), snapshot.FromMicro(disruption)
	dst.Holes, dst.Bound, dst.CutShort = plan.Holes, plan.Bound, plan.Truncated
}

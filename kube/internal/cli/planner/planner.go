// Package planner runs package repack on a snapshot under the planning flags, and
// describes the result in terms of pods, nodes and flags.
package planner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cli/options"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/demo"
	"github.com/snug/snug/kube/internal/policy"
	"github.com/snug/snug/repack"
)

// A Planner makes plans for one snapshot.
type Planner struct {
	// Policy is the planning flags, with names resolved against the snapshot.
	Policy policy.Policy

	// Rules is Policy applied to the snapshot.
	Rules *policy.Rules

	// FreedNodes holds the nodes that earlier runs of apply have freed.
	FreedNodes policy.FreedNodes

	snapshot    *snapshot.Snapshot
	flags       *options.Plan
	diagnostics *printer.Diagnostics
	engine      *repack.Planner // set by ConfigureEngine
	target      *Target         // nil unless --for is given

	deviceResource string                  // the resource that a catalogue's GPUs count as
	nodeTypes      map[string]nodeTypeInfo // by type name; set by listNodeTypes
}

// New validates the flags against s, and returns a planner for it.
func New(s *snapshot.Snapshot, common *options.Common, flags *options.Plan, diagnostics *printer.Diagnostics) (p *Planner, err error) {
	if label := common.Model.PoolLabel; label != "" && !snapshot.HasNodeLabel(s.Cluster, label) {
		return nil, fmt.Errorf("--pool-label: no node has the label %q", label)
	}
	p = &Planner{snapshot: s, flags: flags, diagnostics: diagnostics, deviceResource: cmp.Or(common.Model.Devices...)}
	if p.Policy, err = ResolvePolicy(s, flags); err != nil {
		return nil, err
	}
	if p.Policy.Prices == nil && common.Source.Demo && len(common.Source.Files) == 0 {
		p.Policy.Prices = demo.Prices()
	}
	if flags.For != "" {
		if err := p.resolveTarget(); err != nil {
			return nil, err
		}
	}
	if p.Rules, err = p.Policy.Resolve(s.Adapter, s.Now); err != nil {
		return nil, err
	}
	p.FreedNodes = p.Rules.ExcludeFreedNodes()
	if err := p.checkPrices(); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(slices.Collect(s.Cluster.Nodes()), func(id fit.NodeID) bool { return p.Policy.SelectsNode(s.Cluster, id) }) {
		return nil, fmt.Errorf("--selector %q matches no node", p.Policy.NodeSelector.String())
	}
	if p.Policy.EvictOnly && common.Scoring.IsDefault() {
		diagnostics.Warnf("--evict-only without --config assumes kube-scheduler's defaults, which spread pods out")
	}
	if flags.Replace {
		types, err := p.listNodeTypes()
		if err != nil {
			return nil, err
		}
		// The planner would treat a type without a price as free of charge.
		p.Rules.Options.Types = slices.DeleteFunc(types, func(t repack.NodeType) bool { return p.Policy.Prices != nil && !p.nodeTypes[t.Name].hasPrice })
	}
	return p, nil
}

// ResolvePolicy returns flags.Policy with the pool and resource names in flags resolved against s.
func ResolvePolicy(s *snapshot.Snapshot, flags *options.Plan) (resolved policy.Policy, err error) {
	resolved = flags.Policy
	pools, resources := s.PoolNames(), s.Cluster.ResourceNames()
	if resolved.MinNodes, err = flags.MinNodes.Resolve(pools, pools); err != nil {
		return resolved, err
	}
	if resolved.Headroom, err = flags.Headroom.Resolve([]string{"cpu", "memory"}, resources); err != nil {
		return resolved, err
	}
	if resolved.Rebalance, err = flags.Rebalance.Resolve([]string{"cpu", "memory"}, resources); err != nil {
		return resolved, err
	}
	if slices.Contains(slices.Collect(maps.Values(resolved.Rebalance)), 0) {
		return resolved, errors.New("--rebalance: got 0, expected a percentage from 1 to 100")
	}
	resolved.Threshold, err = flags.Threshold.Resolve(s.MainResources(), resources)
	return resolved, err
}

// checkPrices warns about freeable nodes that have no price, and fails if no node has one.
func (p *Planner) checkPrices() error {
	if p.Policy.Prices == nil {
		return nil
	}
	unpriced := map[string]bool{}
	for id := range p.snapshot.Cluster.Nodes() {
		if _, hasPrice := p.Rules.NodePrices[id]; !hasPrice && p.Rules.Mobility.WhyKept(id) == "" {
			class := p.snapshot.Adapter.NodeClass(id)
			unpriced[cmp.Or(strings.TrimSpace(class.CapacityType+" "+class.InstanceType), "nodes with no instance-type label")] = true
		}
	}
	names := printer.JoinTruncated(slices.Sorted(maps.Keys(unpriced)), 5)
	if len(p.Rules.NodePrices) == 0 && (!p.flags.IsCatalog || p.flags.Replace) {
		return fmt.Errorf("%s has no price for any node: it needs %s", p.flags.PriceFile, names)
	} else if len(unpriced) > 0 {
		p.diagnostics.Warnf("%s has no price for %s", p.flags.PriceFile, names)
	}
	return nil
}

// LimitSearch returns a context that ends at --timeout or at the first Ctrl-C, so that a search
// returns its best result so far. A second Ctrl-C ends the process.
func (p *Planner) LimitSearch(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, p.flags.Timeout)
	ctx, stopNotifying := signal.NotifyContext(ctx, os.Interrupt)
	context.AfterFunc(ctx, stopNotifying)
	return ctx, func() {
		stopNotifying()
		cancel()
	}
}

// ConfigureEngine returns a [repack.Planner] for the snapshot with planOptions. Each call
// reconfigures the same one, because its buffers hold several copies of the cluster.
func (p *Planner) ConfigureEngine(planOptions repack.PlanOptions) (_ *repack.Planner, err error) {
	if p.engine == nil {
		p.engine, err = repack.NewPlanner(p.snapshot.Cluster, planOptions)
		return p.engine, err
	}
	return p.engine, p.engine.SetOptions(planOptions)
}

// MakePlan plans for the goal of --for or --rebalance, and consolidates if there is neither.
func (p *Planner) MakePlan(ctx context.Context) (plan *Plan, err error) {
	switch {
	case p.snapshot.PodCount == 0:
		err = fmt.Errorf("the input has no pods, so every node would look empty: include them, as %q does", options.DumpCommand)
	case p.target != nil:
		plan, err = p.makeRoom(ctx)
	case len(p.Policy.Rebalance) > 0:
		plan, err = p.rebalance(ctx)
	default:
		plan, err = p.Consolidate(ctx)
	}
	if err != nil {
		return nil, err
	}
	p.AddMoveNotes(plan)
	return plan, nil
}

// Consolidate returns a plan that frees nodes. Its moves have no notes; see [Planner.AddMoveNotes].
func (p *Planner) Consolidate(ctx context.Context) (*Plan, error) {
	result, err := p.runSearch(ctx, "planning", p.Rules.Options)
	if err != nil {
		return nil, err
	}
	plan := p.describePlan(result)
	if plan.Blockers, err = p.findBlockers(ctx, result); err != nil {
		return nil, err
	}
	switch {
	case p.Policy.Objective == repack.FewestNodes:
		plan.Unit = unitNodes
	case p.Policy.Prices != nil:
		plan.Unit = unitPrice
	default:
		plan.Unit = unitCapacity
	}
	return plan, nil
}

// runSearch plans for the planner's goal under planOptions and [Planner.LimitSearch], and shows
// status as progress. If there is no room for the target, it returns a plan and [fit.ErrNoFit].
func (p *Planner) runSearch(ctx context.Context, status string, planOptions repack.PlanOptions) (*repack.Plan, error) {
	p.diagnostics.Progress.Set("%s (Ctrl-C stops with the best so far)", status)
	var pending repack.Pending
	if p.target != nil {
		pending = p.Policy.Target.NewPending(&planOptions, p.target.request, p.target.pods)
	}
	engine, err := p.ConfigureEngine(planOptions)
	if err != nil {
		return nil, err
	}
	ctx, cancel := p.LimitSearch(ctx)
	defer cancel()
	result := new(repack.Plan)
	if p.target != nil {
		return result, engine.MakeRoom(ctx, result, pending)
	}
	if len(p.Policy.Rebalance) > 0 {
		return result, engine.Rebalance(ctx, result, p.Policy.Rebalance)
	}
	return result, engine.Consolidate(ctx, result)
}

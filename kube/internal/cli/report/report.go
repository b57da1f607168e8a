// Package report computes and prints the result of the report subcommand.
package report

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cli/capacity"
	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/snapshot"
)

// A Report describes a cluster's capacity, its pending pods and what a repack would free.
type Report struct {
	Nodes         int                 `json:"nodes"`
	BoundPods     int                 `json:"bound_pods"`
	Pools         []capacity.Pool     `json:"pools"`
	Unschedulable []UnschedulableNode `json:"closed"`
	Freed         []string            `json:"freed"` // the empty nodes that apply or the controller has freed
	Pending       []Diagnosis         `json:"pending"`
	WhatIf        *WhatIf             `json:"what_if,omitzero"`
	BlastRadius   []BlastRadius       `json:"blast_radius"`
	Repack        *RepackSummary      `json:"repack,omitzero"` // nil if the input has no pods
	Warnings      []string            `json:"warnings"`

	// Plan is the plan that Repack summarizes.
	Plan *planner.Plan `json:"-"`
}

// An UnschedulableNode is a node onto which no plan moves a pod.
type UnschedulableNode struct {
	Node   string `json:"node"`
	Reason string `json:"reason"` // follows the node's name
}

// A RepackSummary is the part of a [planner.Plan] that a report includes.
type RepackSummary struct {
	Freed    []string          `json:"freed"`
	Moves    int               `json:"moves"`
	Waves    int               `json:"waves"`
	Savings  float64           `json:"savings"`
	Bound    float64           `json:"bound"`
	Unit     string            `json:"unit"`
	Blockers []planner.Blocker `json:"blockers"`
}

// Measure computes the parts of the report for s that need no search: the capacity and the pending pods.
// p must be a planner for s.
func Measure(s *snapshot.Snapshot, p *planner.Planner, diagnostics *printer.Diagnostics) (r *Report, err error) {
	diagnostics.Progress.Set("measuring")
	r = &Report{Nodes: s.Cluster.NumNodes(), Freed: p.FreedNodes.Empty}
	for id := range s.Cluster.Nodes() {
		r.BoundPods += int(s.Cluster.Balance(id, fit.Pods).Requested)
		if reason := p.Rules.Mobility.WhyClosed(id); reason != "" {
			r.Unschedulable = append(r.Unschedulable, UnschedulableNode{s.Cluster.NodeName(id), reason})
		}
	}
	for _, w := range s.WhatIf {
		r.BoundPods -= len(w.BoundPods)
	}
	slices.SortFunc(r.Unschedulable, func(a, b UnschedulableNode) int { return cmp.Compare(a.Node, b.Node) })
	// Capacity is reported as the scheduler sees it, which ignores measured usage.
	if err := p.Rules.SetLimits(false); err != nil {
		return nil, err
	}
	if r.Pools, err = capacity.Measure(s, p.Rules.Options.Item); err != nil {
		return nil, err
	}
	if r.Pending, err = diagnosePending(s); err != nil {
		return nil, err
	}
	r.Warnings = diagnostics.Warnings
	return r, nil
}

// New computes the whole report for s. p must be a planner for s.
func New(ctx context.Context, s *snapshot.Snapshot, p *planner.Planner, diagnostics *printer.Diagnostics) (*Report, error) {
	r, err := Measure(s, p, diagnostics)
	if err != nil {
		return nil, err
	}
	if r.WhatIf, err = packWhatIfWorkloads(ctx, s, p); err != nil {
		return nil, err
	}
	if r.BlastRadius, err = measureBlastRadius(ctx, s, p); err != nil {
		return nil, err
	}
	if err := p.Rules.SetLimits(true); err != nil {
		return nil, err
	}
	if s.PodCount == 0 {
		diagnostics.Warnf("the input has no pods, so every node looks empty")
	} else {
		plan, err := p.Consolidate(ctx)
		if err != nil {
			return nil, err
		}
		r.Plan, r.Repack = plan, &RepackSummary{plan.Freed, len(plan.Moves), plan.Waves, plan.Savings, plan.Bound, plan.Unit, plan.Blockers}
	}
	r.Warnings = diagnostics.Warnings
	return r, nil
}

// WriteJSON implements [printer.Result].
func (r *Report) WriteJSON(w io.Writer) error { return printer.WriteJSON(w, r) }

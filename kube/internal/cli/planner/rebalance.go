package planner

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/policy"
	"github.com/snug/snug/kube/internal/terminal"
)

// A Rebalance is the goal of --rebalance, and what the plan achieves for it. [Plan.Stays] has
// the nodes that remain overloaded.
type Rebalance struct {
	Thresholds map[string]int `json:"thresholds"` // percentages, by resource
	Relieved   []string       `json:"relieved"`   // the nodes that the plan brings within them
}

// rebalance returns a plan that relieves the nodes above p.Policy.Rebalance.
func (p *Planner) rebalance(ctx context.Context) (*Plan, error) {
	cluster := p.snapshot.Cluster
	if !policy.HasUsage(cluster, "cpu") && !policy.HasUsage(cluster, "memory") {
		p.diagnostics.Warnf("the input has no PodMetrics or NodeMetrics, so requests are used in place of measured usage")
	}
	result, err := p.runSearch(ctx, "rebalancing", p.Rules.Options)
	if err != nil {
		return nil, err
	}
	plan := p.describePlan(result)
	plan.Unit, plan.Rebalance = unitMoves, &Rebalance{p.Policy.Rebalance, slices.Sorted(slices.Values(result.Relieved))}
	return plan, nil
}

// writeRebalance writes the summary of a plan that has p.Rebalance.
func (p *Plan) writeRebalance(page *terminal.Page, wide bool) {
	relieved := p.Rebalance.Relieved
	if overloadedCount := len(relieved) + len(p.Stays); overloadedCount == 0 {
		page.Line(terminal.Bold.Textf("None of the %s is overloaded", printer.FormatCount(p.Snapshot.Cluster.NumNodes(), "node")))
	} else {
		page.Line(terminal.Bold.Textf("Relieves %d of %s with %s", len(relieved), printer.FormatCount(overloadedCount, "overloaded node"), p.DescribeMoves()))
	}
	var thresholds []string
	for _, resource := range printer.SortResources(slices.Collect(maps.Keys(p.Rebalance.Thresholds))) {
		thresholds = append(thresholds, fmt.Sprintf("%d%% %s", p.Rebalance.Thresholds[resource], printer.ShortName(resource)))
	}
	printer.WriteField(page, "above", terminal.Plain, strings.Join(thresholds, " or "))
	if len(relieved) > 0 {
		printer.WriteField(page, "relieves", terminal.Green, printer.JoinTruncated(relieved, printer.ListLimit(maxListedNodes, wide)))
		printer.WriteField(page, "bound", terminal.Plain, "no plan relieves as many with fewer than "+printer.FormatCount(int(p.Bound), "move"))
	}
}

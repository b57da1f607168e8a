package report

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/terminal"
	"github.com/snug/snug/repack"
)

// WhatIf says how many replicas that the input's files ask for would fit, if all were created.
type WhatIf struct {
	Workloads []WorkloadFit      `json:"workloads"`
	Add       []planner.Addition `json:"add"` // for the replicas that do not fit
}

// A WorkloadFit is the result for one what-if workload.
type WorkloadFit struct {
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	Requests string `json:"asks"`              // the requests of one replica
	Existing int    `json:"existing,omitzero"` // the replicas that exist, which the other counts exclude
	Replicas int    `json:"replicas"`
	Fit      int    `json:"fit"` // on the existing nodes

	// Unplaced replicas would not fit even with the added nodes, for the Reason.
	Unplaced   int      `json:"unplaced"`
	Reason     string   `json:"reason,omitempty"`
	Unmodelled []string `json:"unmodelled,omitempty"` // of the first replica
}

// newWorkloadFit returns the result for w if all of its replicas fit. That of a DaemonSet is final,
// because the loader has bound the pods that fit, and no other node can run the rest.
func newWorkloadFit(s *snapshot.Snapshot, w *snapshot.WhatIfWorkload) WorkloadFit {
	pods := slices.Concat(w.Pods, w.BoundPods)
	result := WorkloadFit{Kind: w.Kind, Name: w.Key, Existing: w.Existing, Replicas: len(pods), Fit: len(pods)}
	if len(pods) > 0 {
		result.Requests, result.Unmodelled = s.DescribeShape(pods[0].Shape), pods[0].Unmodelled
	}
	if w.Kind == kinds.DaemonSet && len(w.Pods) > 0 {
		var explanation fit.Explanation
		s.Cluster.Explain(&explanation, w.Pods[0].Shape)
		result.Fit, result.Unplaced, result.Reason = len(w.BoundPods), len(w.Pods), w.Pods[0].Key+": "+explanation.String()
	}
	return result
}

// packWhatIfWorkloads packs the replicas of s.WhatIf onto the existing nodes and, if some are
// left over, again with nodes to add. It returns nil if there are no such workloads.
func packWhatIfWorkloads(ctx context.Context, s *snapshot.Snapshot, p *planner.Planner) (*WhatIf, error) {
	if len(s.WhatIf) == 0 {
		return nil, nil
	}
	r := &WhatIf{}
	var demands []repack.Demand
	var owners []int       // the workload index of each demand
	var samples []kube.Pod // one pod of each demand
	for i, w := range s.WhatIf {
		r.Workloads = append(r.Workloads, newWorkloadFit(s, w))
		if w.Kind == kinds.DaemonSet {
			continue
		}
		for j, pod := range w.Pods {
			if j == 0 || pod.Shape != w.Pods[j-1].Shape {
				demands, owners = append(demands, repack.Demand{Shape: pod.Shape}), append(owners, i)
				samples = append(samples, pod)
			}
			demands[len(demands)-1].Count++
		}
	}
	if len(demands) == 0 {
		return r, nil
	}
	ctx, cancel := p.LimitSearch(ctx)
	defer cancel()
	var packing repack.Packing
	pack := func(o repack.PackOptions) error {
		packer, err := repack.NewPacker(s.Cluster, o)
		if err != nil {
			return err
		}
		return s.Nominations.WithReservations(samples, func() error { return packer.Pack(ctx, &packing, demands...) })
	}
	if err := pack(p.PackOptions()); err != nil {
		return nil, err
	}
	for _, leftover := range packing.Leftovers {
		r.Workloads[owners[leftover.Demand]].Fit -= leftover.Count
	}
	if len(packing.Leftovers) > 0 {
		o, err := p.ProvisioningOptions()
		if err == nil {
			err = pack(o)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, leftover := range packing.Leftovers {
		w := &r.Workloads[owners[leftover.Demand]]
		_, w.Reason, _ = strings.Cut(leftover.String(), ": ")
		w.Unplaced += leftover.Count
	}
	r.Add = p.GroupAdditions(packing.Added)
	return r, nil
}

func (r *WhatIf) writeText(page *terminal.Page) {
	if r == nil {
		return
	}
	page.Section(terminal.Bold.Text("What if"), terminal.Faint.Text("  these workloads were created"))
	for _, w := range r.Workloads {
		style, verb := terminal.Green, "fit"
		if len(w.Unmodelled) > 0 {
			style, verb = terminal.Yellow, "may fit"
		}
		if w.Fit < w.Replicas {
			style = terminal.Yellow
		}
		detail := ", at " + w.Requests + " each"
		if w.Replicas == 0 {
			detail = ": it selects no node"
		} else if w.Existing > 0 {
			detail += fmt.Sprintf(", besides the %d that it has", w.Existing)
		}
		page.Line(terminal.Plain.Textf("  %s %s  ", w.Kind, w.Name), style.Textf("%d of %d %s", w.Fit, w.Replicas, verb), terminal.Faint.Text(detail))
		printer.WriteNotes(page, w.Unmodelled, nil)
		if w.Unplaced > 0 {
			printer.WriteField(page, "unplaced", terminal.Red, fmt.Sprintf("%d even with more nodes: %s", w.Unplaced, w.Reason))
		}
	}
	for _, a := range r.Add {
		printer.WriteField(page, "add", terminal.Plain, a.String())
	}
}

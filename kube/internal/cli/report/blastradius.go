package report

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/repack"
)

// A BlastRadius is the effect of losing the most allocated node, zone or rack.
type BlastRadius struct {
	Level    string  `json:"level"`
	Domain   string  `json:"domain"`
	Resource string  `json:"resource"`
	Share    float64 `json:"share"` // of all that is allocated
	Pods     int     `json:"pods"`
	Absorbed string  `json:"absorbed"` // whether the other nodes could take the pods: yes, no or unknown
}

// measureBlastRadius returns one entry for nodes, zones and each fabric level. Domains are
// ranked by the first of the main resources that is in use.
func measureBlastRadius(ctx context.Context, s *snapshot.Snapshot, p *planner.Planner) ([]BlastRadius, error) {
	meter := fragment.NewMeter(s.Cluster)
	resources := append(s.MainResources(), fit.Pods)
	i := slices.IndexFunc(resources, func(name string) bool { return meter.WorstLoss(name, "").Amount > 0 })
	if i < 0 {
		return nil, nil
	}
	// A node failure ignores pins and disruption budgets.
	engine, err := p.ConfigureEngine(repack.PlanOptions{NoStepAside: true, Unwanted: p.Rules.Options.Unwanted, Item: func(placement fit.Placement) repack.Item {
		return repack.Item{Daemon: p.Rules.Options.Item(placement).Daemon, StopFirst: true}
	}})
	if err != nil {
		return nil, err
	}
	ctx, cancel := p.LimitSearch(ctx)
	defer cancel()
	levels := append([]string{""}, s.Gangs.Levels...)
	if !slices.Contains(levels, v1.LabelTopologyZone) && snapshot.HasNodeLabel(s.Cluster, v1.LabelTopologyZone) {
		levels = slices.Insert(levels, 1, v1.LabelTopologyZone)
	}
	slices.Reverse(levels[1:])
	var all []BlastRadius
	for _, level := range levels {
		loss := meter.WorstLoss(resources[i], level)
		b := BlastRadius{Level: cmp.Or(level, "node"), Domain: loss.Domain, Resource: resources[i], Share: loss.Share}
		var lost []fit.NodeID
		for id := range s.Cluster.Nodes() {
			if value, ok := s.Cluster.Label(id, level); ok && value == loss.Domain || !ok && s.Cluster.NodeName(id) == loss.Domain {
				lost, b.Pods = append(lost, id), b.Pods+int(s.Cluster.Balance(id, fit.Pods).Requested)
			}
		}
		answer, err := engine.CanLose(ctx, lost...)
		if err != nil {
			return nil, err
		}
		b.Absorbed = cmp.Or(map[repack.Answer]string{repack.Yes: "yes", repack.No: "no"}[answer], "unknown")
		all = append(all, b)
	}
	return all, nil
}

package planner

import (
	"context"
	"errors"
	"fmt"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/policy"
	"github.com/snug/snug/kube/internal/scaleup"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

// A Target is the pod or gang that --for names, and what the plan achieves for it.
type Target struct {
	Name       string            `json:"name"`
	Gang       bool              `json:"gang"`
	Fits       bool              `json:"fits"`              // after the moves
	Message    string            `json:"message,omitempty"` // why it does not fit now
	Nodes      map[string]string `json:"nodes"`             // by pod; empty if a constraint is not modelled
	NodesToAdd int               `json:"nodes_to_add"`
	Domain     string            `json:"domain,omitempty"` // that the added nodes must join
	Unmodelled []string          `json:"unmodelled,omitempty"`
	Notes      []string          `json:"notes,omitempty"`

	pods       []kube.Pod
	request    *kube.GangRequest
	bestDomain string // the domain that holds the most members now
}

// resolveTarget sets p.target and p.Policy.Target from --for and --preempt.
func (p *Planner) resolveTarget() (err error) {
	s := p.snapshot
	if p.target, err = findTarget(s, p.flags.For); err != nil {
		return err
	}
	p.Policy.Target = policy.Target{Key: p.target.Name, Gang: p.target.Gang, Levels: s.Gangs.Levels, Preempt: p.flags.Preempt}
	for _, pod := range p.target.pods {
		if p.Policy.Target.Preempt && s.PodDetails[pod.Key].NeverPreempts {
			p.Policy.Target.Preempt = false
			p.diagnostics.Warnf("%s has the preemptionPolicy Never, so nothing is preempted for it", pod.Key)
		}
	}
	return nil
}

// findTarget describes the current state of what name identifies: a pod, the pod's gang,
// or all replicas of a what-if workload.
func findTarget(s *snapshot.Snapshot, name string) (*Target, error) {
	pods, err := s.FindPending(name)
	if err != nil {
		return nil, err
	}
	pod := pods[0]
	gang := s.Gangs.ByMember[pod.Key]
	if gang == nil && len(pods) > 1 {
		gang = &kube.Gang{Key: s.PodDetails[pod.Key].ReplicaOf.Key, Pending: pods, Min: len(pods)}
	}
	if gang != nil {
		result := s.Gangs.CheckFit(gang)
		if result.Request == nil {
			return nil, fmt.Errorf("gang %q %s", gang.Key, result.Message)
		}
		target := &Target{
			Name: gang.Key, Gang: true, Unmodelled: result.Unmodelled, Notes: result.Notes,
			pods: gang.Pending, request: result.Request, bestDomain: result.Refusal.Domain,
		}
		if !result.Fits {
			target.Message = result.Message
		}
		return target, nil
	}
	target := &Target{Name: pod.Key, Unmodelled: pod.Unmodelled, Notes: pod.Notes, pods: pods}
	if target.request, err = s.Gangs.NewRequest(kube.Gang{Pending: pods, Min: 1}, 1); err != nil {
		return nil, err
	}
	explanation, err := s.Adapter.Explain(pod.Key)
	if err != nil {
		return nil, err
	}
	target.Message = explanation.Message
	return target, nil
}

// makeRoom returns the moves that make p.target fit or, if none are found, the nodes to add.
func (p *Planner) makeRoom(ctx context.Context) (*Plan, error) {
	target := p.target
	result, err := p.runSearch(ctx, "making room", p.Rules.Options)
	target.Fits = err == nil
	if errors.Is(err, fit.ErrNoFit) {
		result.Added, target.Domain, err = p.provisionForTarget(ctx)
		target.NodesToAdd = len(result.Added)
	}
	if err != nil {
		return nil, err
	}
	var members []topology.Member
	if len(target.Unmodelled) == 0 { // an unmodelled constraint might forbid the chosen nodes
		for _, m := range result.Members {
			members = append(members, m.Member)
		}
	}
	target.Nodes = snapshot.MapMembersToNodes(p.snapshot.Cluster, target.request, members)
	plan := p.describePlan(result)
	plan.For, plan.Unit = target, unitMoves
	if !target.Fits {
		plan.Blockers, err = p.findBlockers(ctx, result)
	}
	return plan, err
}

// provisionForTarget returns the nodes to add so that p.target fits without moves, and
// the domain that they must join.
func (p *Planner) provisionForTarget(ctx context.Context) (added []repack.Addition, domain string, err error) {
	packOptions, err := p.ProvisioningOptions()
	if err != nil {
		return nil, "", err
	}
	ctx, cancel := p.LimitSearch(ctx)
	defer cancel()
	err = p.snapshot.Nominations.WithReservations(p.target.pods, func() (err error) {
		added, domain, err = scaleup.ProvisionGang(ctx, p.snapshot.Cluster, packOptions, p.target.request, p.target.bestDomain)
		return err
	})
	return added, domain, err
}

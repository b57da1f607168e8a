package disruption

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/repack"
)

// A workload is the pods of one top-level controller: a Deployment, or else their owner.
type workload struct {
	name   string
	groups []*groupPolicy

	liveCount        int // of pods that are not terminating, pending ones included
	terminatingCount int

	// firstUnavailable is, for a StatefulSet, the lowest ordinal that has no ready pod.
	firstUnavailable int
	// platforms holds, for each of platformLabels, the values that its pods run on.
	platforms [len(platformLabels)][]string
}

// formatWorkloadName returns a name such as "Deployment default/web".
func formatWorkloadName(ref object.Ref) string { return ref.Kind + " " + ref.Key() }

// addToWorkload adds g to the workload of its top-level controller. A group without one is a
// workload by itself, which is not in p.workloads.
func (p *Policy) addToWorkload(g *groupPolicy) {
	ref := cmp.Or(g.deploymentRef, g.eviction.Owner)
	if g.workload = p.workloads[ref]; g.workload == nil {
		g.workload = new(workload)
		if !ref.IsZero() {
			g.workload.name, p.workloads[ref] = formatWorkloadName(ref), g.workload
		}
	}
	g.workload.groups = append(g.workload.groups, g)
	if g.IsTerminating() {
		g.workload.terminatingCount += len(g.Pods)
	} else {
		g.workload.liveCount += len(g.Pods)
	}
}

// findFirstUnavailable returns the lowest ordinal, from firstOrdinal on, without a ready pod.
func (w *workload) findFirstUnavailable(firstOrdinal int) int {
	ready := map[int]bool{}
	for _, g := range w.groups {
		for _, pod := range g.Pods {
			if ordinal, ok := parseOrdinal(pod.Key); ok && g.eviction.Ready && !pod.Terminating {
				ready[ordinal] = true
			}
		}
	}
	for ready[firstOrdinal] {
		firstOrdinal++
	}
	return firstOrdinal
}

// describeAvailability returns the availability rules of w, whose controller is ref.
func (p *Policy) describeAvailability(ref object.Ref, w *workload) repack.Workload {
	top := p.store.lookupController(ref)
	rules := repack.Workload{
		Replicas: top.replicas, MaxUnavailable: top.rollout.maxUnavailable, RequireHandover: top.rollout.zeroUnavailable,
		Quorum: ref.Kind == kinds.StatefulSet, HasBudget: true,
	}
	if !top.hasReplicas {
		rules.Replicas = p.countExpectedReplicas(w)
	}
	for _, g := range w.groups {
		if !g.IsTerminating() && !g.eviction.Starting && g.Pods[0].NodeName != "" {
			rules.HasBudget = rules.HasBudget && g.coverage.count > 0
		}
		rules.PrefersZones = rules.PrefersZones || g.prefersZones
	}
	return rules
}

// countExpectedReplicas returns the replica count of a workload whose top-level
// controller does not state one: that of its ReplicaSets, or else the pods seen. A
// terminating pod is counted if its replacement does not exist yet.
func (p *Policy) countExpectedReplicas(w *workload) int {
	seen, replicasByOwner := w.liveCount, map[object.Ref]int{}
	for _, g := range w.groups {
		replicasByOwner[g.eviction.Owner] = g.controller.replicas
		if g.IsTerminating() && (g.eviction.CustomOwner || g.eviction.Owner.Kind == kinds.StatefulSet) {
			seen += len(g.Pods)
		}
	}
	total := 0
	for _, replicas := range replicasByOwner {
		total += replicas
	}
	return max(seen, total)
}

// spreadsOverZones reports whether request asks to be apart from other pods by zone.
// Default topology spread is the scheduler's preference and not the pod's, so request's
// spread constraints count only if hasOwnSpread is set.
func spreadsOverZones(request *fit.Request, hasOwnSpread bool) bool {
	isZone := func(key string) bool { return key == v1.LabelTopologyZone || key == v1.LabelFailureDomainBetaZone }
	return hasOwnSpread && slices.ContainsFunc(request.Spread, func(s fit.Spread) bool { return isZone(s.TopologyKey) }) ||
		slices.ContainsFunc(request.AntiAffinity, func(t fit.Term) bool { return isZone(t.TopologyKey) }) ||
		slices.ContainsFunc(request.Preferred, func(p fit.Preference) bool { return p.Weight < 0 && isZone(p.Term.TopologyKey) })
}

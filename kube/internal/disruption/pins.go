package disruption

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cache"
	"github.com/snug/snug/kube/internal/convert"
	"github.com/snug/snug/kube/internal/gang"
	"github.com/snug/snug/kube/internal/kinds"
)

// An Allowance is an override of one default restriction. Its values are those of kube.Allowance.
type Allowance string

// The allowances.
const (
	AllowJobs           Allowance = "jobs"
	AllowGangs          Allowance = "gangs"
	AllowLocalStorage   Allowance = "local-storage"
	AllowCustomOwners   Allowance = "custom-owners"
	AllowSystemCritical Allowance = "system-critical"
	AllowDowntime       Allowance = "downtime"
	AllowColocation     Allowance = "colocation"
)

// A Pin is one reason why a pod must not move. kube.Pin documents the fields.
type Pin struct {
	Reason  string
	Allow   Allowance
	Missing string
}

var doNotDisruptPin = Pin{Reason: "is annotated do-not-disrupt"}

// Pins returns every reason why a placement must not move, in the order that
// kube.Mobility.Pins documents.
func (p *Policy) Pins(placement fit.Placement) []Pin {
	pod, g := p.lookupPod(placement)
	if g == nil {
		info, _ := p.cache.Cluster.Placement(placement)
		if p.cache.Devices.IsPlaceholder(p.cache.Cluster.NodeName(info.Node), info.ID) {
			return []Pin{{Reason: "holds devices that do not move with any pod"}}
		}
		return []Pin{{Reason: "is not a known pod"}}
	}
	pins := p.appendPodPins(slices.Clone(g.pins), pod, g)
	slices.SortStableFunc(pins, func(a, b Pin) int { return cmp.Compare(a.sortRank(), b.sortRank()) })
	return pins
}

// sortRank is higher for a pin that is easier to remove.
func (pin Pin) sortRank() int {
	switch {
	case pin.Allow != "":
		return 2
	case pin.Missing != "":
		return 1
	}
	return 0
}

// addPin adds a pin that no allowance removes.
func (g *groupPolicy) addPin(format string, args ...any) {
	g.pins = append(g.pins, Pin{Reason: fmt.Sprintf(format, args...)})
}

// pinUnlessAllowed adds a pin to g unless the options have allowance.
func (p *Policy) pinUnlessAllowed(g *groupPolicy, allowance Allowance, reason string) {
	if !p.opts.Allowed[allowance] {
		g.pins = append(g.pins, Pin{Reason: reason, Allow: allowance})
	}
}

// pinBySelectors pins the pods of the workloads and namespaces that the options exclude.
func (p *Policy) pinBySelectors(g *groupPolicy, request *fit.Request) {
	if selector := p.opts.ExcludeWorkloads; selector != nil {
		// The labels of a pod take precedence over those of its controllers.
		if selector.Matches(labels.Merge(labels.Merge(g.controller.labels, g.deployment.labels), request.Labels)) {
			g.addPin("belongs to an excluded workload")
		}
	}
	if selector := p.opts.ExcludeNamespaces; selector != nil {
		requirements, _ := selector.Requirements()
		readsLabels := slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Key() != v1.LabelMetadataName })
		if readsLabels && !p.cache.HasNamespace(request.Namespace) {
			g.pins = append(g.pins, Pin{Reason: "is in a Namespace that may be excluded, and is not in the input", Missing: kinds.Namespace})
		} else if selector.Matches(labels.Set(request.NamespaceLabels)) {
			g.addPin("is in an excluded namespace")
		}
	}
}

// pinByConstraints pins pods that opt out, that cannot be evicted or re-created, or that
// might not run where a plan would put them.
func (p *Policy) pinByConstraints(g *groupPolicy) {
	if g.eviction.OptOut != "" {
		g.addPin("is annotated %s", g.eviction.OptOut)
	}
	for _, entry := range p.cache.ListUnmodelled(g.Group) {
		g.pins = append(g.pins, Pin{Reason: "has a constraint that is not modelled: " + entry.Description, Missing: entry.MissingKind})
	}
	if g.coverage.count > 1 {
		g.addPin("is covered by %d PodDisruptionBudgets, so it cannot be evicted", g.coverage.count)
	}
	if node := cmp.Or(g.controller.templateNodeName, g.deployment.templateNodeName); node != "" {
		g.addPin("would come back on node %q, which its template names", node)
	}
	if message := cmp.Or(g.controller.createFailure, g.deployment.createFailure); message != "" {
		g.addPin("belongs to a controller that cannot create pods: %s", message)
	}
	for _, name := range p.cache.SharedSingleNodeClaims(g.Group) {
		g.addPin("shares the ReadWriteOnce volume claim %q, whose pods must stay on one node", name)
	}
}

// pinByGang pins the members of podGang, which may be nil. A gang that must stay within a
// topology level cannot move, but can be preempted, since preemption needs no destination.
func (p *Policy) pinByGang(g *groupPolicy, attributes *convert.PodAttributes, podGang *gang.Gang) {
	podGroup := p.cache.Gangs.PodGroupOf(&attributes.Gang)
	if podGroup.Missing {
		reason := fmt.Sprintf("is in the PodGroup %s, which is not in the input", podGroup.Key)
		g.pins = append(g.pins, Pin{Reason: reason, Missing: kinds.PodGroup})
	}
	if podGroup.NonPreemptible {
		g.addPin("is in a PodGroup that is non-preemptible")
	}
	if podGroup.UnsafeToMove || g.controller.unsafeToMove || g.deployment.unsafeToMove {
		g.addPin("is annotated safe-to-disrupt=false")
		g.moveOnlyPinCount++
	}
	if g.podGroup = podGroup; podGang == nil {
		return
	}
	previousCount := len(g.pins)
	switch {
	case podGang.Required != "":
		g.addPin("is in a running gang that must stay in one %s", podGang.Required)
	case len(podGang.Constraints) > 0:
		g.addPin("is in a running gang with parts that must each stay in one %s", podGang.Constraints[0].Level())
	case len(podGang.Unmodelled) > 0:
		g.addPin("is in a gang with a constraint that is not modelled: %s", podGang.Unmodelled[0])
	}
	g.moveOnlyPinCount += len(g.pins) - previousCount
	if podGang.HasMembersOnUnknownNodes {
		g.pins = append(g.pins, Pin{Reason: "is in a gang with members on nodes that are not in the input", Missing: kinds.Node})
	}
	if !podGroup.Missing { // without the PodGroup, the pod may not be in a gang at all
		p.pinUnlessAllowed(g, AllowGangs, "is in a running gang")
	}
}

// pinByOwner pins pods that may not be re-created or would lose their work, unless they
// are annotated as safe to evict.
func (p *Policy) pinByOwner(g *groupPolicy, attributes *convert.PodAttributes, inGang bool) {
	eviction := &g.eviction
	if eviction.SafeToEvict {
		return
	}
	if eviction.Owner.IsZero() {
		g.addPin("has no controller to re-create it")
	}
	if eviction.LocalStorage || p.cache.Volumes.HasHostPathClaim(attributes.Volumes) {
		p.pinUnlessAllowed(g, AllowLocalStorage, "has local storage")
	}
	switch {
	case isJob(eviction.Owner) && inGang: // AllowGangs covers it
	case isJob(eviction.Owner):
		p.pinUnlessAllowed(g, AllowJobs, "belongs to a Job")
	case eviction.CustomOwner:
		p.pinUnlessAllowed(g, AllowCustomOwners, fmt.Sprintf("belongs to a controller of kind %s, which may not re-create it", eviction.Owner.Kind))
	}
}

const (
	systemCriticalPriority = 2_000_000_000

	// maxPodPins is the maximum number of pins that appendPodPins appends.
	maxPodPins = 9
)

// appendPodPins appends the pins that can differ between the pods of g. It does not
// allocate if pins has capacity for maxPodPins more.
func (p *Policy) appendPodPins(pins []Pin, pod *cache.Pod, g *groupPolicy) []Pin {
	isYoungerThan := func(age time.Duration) bool {
		started := time.Unix(pod.StartTime, 0)
		return age > 0 && (started.IsZero() || p.opts.Now.Before(started.Add(age)))
	}
	if p.holdsCapacity[pod] {
		return append(pins, Pin{Reason: "is terminating, and its replacement needs its capacity"})
	}
	if !pod.Terminating && isYoungerThan(g.eviction.DoNotDisruptDuration) {
		pins = append(pins, doNotDisruptPin)
	}
	if g.item.Daemon {
		return pins
	}
	if pod.Reserved {
		pins = append(pins, Pin{Reason: "is still being bound"})
	}
	if node := p.cache.Nodes[pod.NodeName]; node != nil && node.Attributes.Unreachable {
		pins = append(pins, Pin{Reason: "is on a node that is not ready, which may never stop it"})
	} else if node != nil && node.Attributes.Class.Virtual {
		pins = append(pins, Pin{Reason: "is on a virtual node, where its replacement would start too"})
	}
	if _, aligned := slices.BinarySearch(g.aligningNodes, pod.NodeName); aligned {
		pins = append(pins, Pin{Reason: "is aligned to NUMA nodes by its kubelet, which is not modelled"})
	}
	if g.controller.statefulSet.ordered {
		if ordinal, ok := parseOrdinal(pod.Key); ok && ordinal > g.workload.firstUnavailable {
			pins = append(pins, Pin{Reason: "would not be re-created while an earlier member of its StatefulSet is not ready"})
		}
	}
	if pod.SpecPriority+g.classPriority >= systemCriticalPriority && !g.eviction.SafeToEvict && !p.opts.Allowed[AllowSystemCritical] {
		pins = append(pins, Pin{Reason: "is system-critical", Allow: AllowSystemCritical})
	}
	if g.podGroup.IsNonPreemptibleByPriority(pod.SpecPriority + g.classPriority) {
		pins = append(pins, Pin{Reason: "has a priority that KAI treats as non-preemptible"})
	}
	if isYoungerThan(p.opts.MinAge) {
		pins = append(pins, Pin{Reason: "is younger than the minimum age"})
	}
	return pins
}

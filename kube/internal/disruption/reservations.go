package disruption

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cache"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// A Replacement is a pod that a controller will create once a terminating pod is gone.
type Replacement struct {
	Pod   *cache.Pod // the terminating pod
	Shape fit.Shape
}

// Replacements returns the replacements for which plans reserve capacity on any node.
func (p *Policy) Replacements() []Replacement { return p.replacements }

// A nomination is a pending pod for which kube-scheduler reserves capacity on one node.
type nomination struct {
	pod   *cache.Pod
	shape fit.Shape // fits that node, even before the pod's victims are gone, and no other
}

// compileNominations sets p.nominations, in order of key.
func (p *Policy) compileNominations() {
	const skippedRules = fit.RuleCordon | fit.RuleTaints | fit.RuleNodeAffinity | fit.RulePorts | fit.RuleResources |
		fit.RuleConstraint | fit.RuleSpread | fit.RuleAffinity | fit.RuleAntiAffinity | fit.RuleExistingAntiAffinity
	for node, pods := range p.cache.NominatedPods() {
		for _, pod := range pods {
			request, _ := p.cache.Cluster.Request(pod.Group.Shape)
			request.NodeName = p.cache.Cluster.NodeName(node.ID)
			request.Waive |= skippedRules
			if shape, err := p.compileShape(&request); err == nil { // the changed fields are always valid
				p.nominations = append(p.nominations, nomination{pod, shape})
			}
		}
	}
	slices.SortFunc(p.nominations, func(a, b nomination) int { return strings.Compare(a.pod.Key, b.pod.Key) })
}

// isTarget reports whether pod is Options.Target, or is in that gang.
func (p *Policy) isTarget(pod *cache.Pod) bool {
	membership := pod.Group.Attributes().Gang
	return p.opts.Target != "" && (pod.Key == p.opts.Target || p.cache.Gangs.KeyOf(&membership) == p.opts.Target)
}

// listWaitingShapes returns a shape for each pod that needs capacity soon: the nominated
// pods, the replacements, and then the other pending pods in order of priority. It omits
// gated pods, the target's pods, and nominated pods of lower priority than the target.
func (p *Policy) listWaitingShapes() (shapes []fit.Shape) {
	pending := cache.SortPods(maps.Keys(p.cache.PendingPods()))
	slices.SortStableFunc(pending, func(a, b *cache.Pod) int { return cmp.Compare(p.cache.PriorityOf(b), p.cache.PriorityOf(a)) })
	targetPriority := int32(math.MinInt32)
	if index := slices.IndexFunc(pending, p.isTarget); index >= 0 {
		targetPriority = p.cache.PriorityOf(pending[index])
	}
	for _, n := range p.nominations {
		if !p.isTarget(n.pod) && p.cache.PriorityOf(n.pod) >= targetPriority {
			shapes = append(shapes, n.shape)
		}
	}
	for _, replacement := range p.replacements {
		shapes = append(shapes, replacement.Shape)
	}
	for _, pod := range pending {
		attributes := pod.Group.Attributes()
		if !attributes.Gated && p.cache.Nodes[attributes.NominatedNodeName] == nil && !attributes.Eviction.Daemon && !p.isTarget(pod) {
			shapes = append(shapes, pod.Group.Shape)
		}
	}
	return shapes
}

// reserveForReplacements keeps capacity for the pods that controllers are about to
// create, whatever a plan does.
//
// The replacement of a terminating pod waits for any node. If no other node that is in use
// fits it, the terminating pod is pinned instead, and so holds its own capacity. A pod on
// a node that is being removed keeps the fullest node that fits it from being freed. That
// node remains a destination, because a plan may yet drain the pod onto it.
func (p *Policy) reserveForReplacements() {
	displaced := p.listDisplacedPods()
	if len(displaced) == 0 {
		return
	}
	destinations, inUseCount := p.sortDestinations()
	var simulated fit.Cluster
	var feasible fit.NodeSet
	p.cache.Cluster.CopyTo(&simulated)
	for _, pod := range displaced {
		source, shape := p.cache.Nodes[pod.NodeName], cmp.Or(p.groups[pod.Group].item.Shape, pod.Group.Shape)
		simulated.Feasible(&feasible, shape)
		index := slices.IndexFunc(destinations, func(node *cache.Node) bool { return feasible.Has(node.ID) })
		switch {
		case pod.Terminating && (index < 0 || index >= inUseCount) && p.UnschedulableReason(source.ID) == "":
			p.holdsCapacity[pod] = true
			continue
		case pod.Terminating:
			p.replacements = append(p.replacements, Replacement{pod, shape})
		case index >= 0:
			p.blockedNodes[destinations[index]] = "holds capacity for the replacement of " + pod.Key
		}
		if index >= 0 {
			_, _ = simulated.Record(pod.Key, shape, fit.Pick{Node: destinations[index].ID}) // it fits there
		}
	}
}

// sortDestinations returns the nodes that may receive pods. The first inUseCount have a
// workload and the others are empty; each part is sorted by free cpu and then by name.
func (p *Policy) sortDestinations() (destinations []*cache.Node, inUseCount int) {
	var inUse, empty []*cache.Node
	for _, name := range slices.Sorted(maps.Keys(p.cache.Nodes)) {
		switch node := p.cache.Nodes[name]; {
		case p.UnschedulableReason(node.ID) != "":
		case p.hasWorkload(node):
			inUse = append(inUse, node)
		default:
			empty = append(empty, node)
		}
	}
	freeCPU := func(node *cache.Node) int64 { return p.cache.Cluster.Balance(node.ID, string(v1.ResourceCPU)).Room }
	for _, nodes := range [][]*cache.Node{inUse, empty} {
		slices.SortStableFunc(nodes, func(a, b *cache.Node) int { return cmp.Compare(freeCPU(a), freeCPU(b)) })
	}
	return append(inUse, empty...), len(inUse)
}

// listDisplacedPods returns, in order of key, the pods whose replacements are yet to be
// created: terminating pods, and pods on nodes that are being removed.
func (p *Policy) listDisplacedPods() []*cache.Pod {
	var displaced, terminating []*cache.Pod
	liveCounts := map[object.Ref]int{}
	for _, g := range p.groups {
		switch {
		case g.eviction.Daemon || g.eviction.Owner.IsZero():
		case g.IsTerminating():
			terminating = append(terminating, g.Pods...)
		default:
			liveCounts[g.eviction.Owner] += len(g.Pods)
		}
	}
	for _, pod := range cache.SortPods(slices.Values(terminating)) {
		if g := p.groups[pod.Group]; p.cache.Nodes[pod.NodeName] != nil && g.isReplacementPending(pod, liveCounts[g.eviction.Owner]) {
			displaced = append(displaced, pod)
			liveCounts[g.eviction.Owner]++
		}
	}
	for _, node := range p.cache.Nodes {
		if !node.Attributes.Departing {
			continue
		}
		for pod := range p.cache.PodsOn(node) {
			if g := p.groups[pod.Group]; !g.item.Daemon && !g.eviction.Owner.IsZero() {
				displaced = append(displaced, pod)
			}
		}
	}
	return cache.SortPods(slices.Values(displaced))
}

// isReplacementPending reports whether the controller of a terminating pod, which has
// liveCount other pods, has yet to replace it. A ReplicaSet does so at once. A StatefulSet
// waits until the pod is gone, and an unknown controller may wait too.
func (g *groupPolicy) isReplacementPending(pod *cache.Pod, liveCount int) bool {
	owner, deployment := g.controller, g.deployment
	switch {
	case g.eviction.CustomOwner:
		return true
	case owner.deleting || deployment.deleting:
		return false
	case g.eviction.Owner.Kind == kinds.StatefulSet:
		ordinal, ok := parseOrdinal(pod.Key)
		index := ordinal - owner.statefulSet.firstOrdinal
		return !ok || !owner.hasReplicas || index >= 0 && index < owner.replicas
	}
	scaledToZero := deployment.hasReplicas && deployment.replicas == 0
	return owner.waitsForDeletion || deployment.waitsForDeletion && !scaledToZero || liveCount < owner.replicas
}

package plugin

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/snug/snug/fit"
)

// The shortlist replaces the framework's pass over all nodes with a few checks, and never
// changes the outcome. The plugin does not assume which other plugins the profile has. It
// runs them on a copy of the cycle state, which it calls a probe:
//
//   - Their filters must accept a node before it is listed. If they accept none, there is no
//     shortlist, so the diagnosis and preemption see every node.
//   - No scorer may be active for the pod other than this one, TaintToleration and
//     NodeAffinity. Nodes on which those two give equal scores form a class, and only the
//     node of a class that snug ranks first can win. The shortlist holds those nodes.

// The names of the stock plugins that the shortlist takes into account.
const (
	dynamicResourcesName = "DynamicResources"
	taintTolerationName  = "TaintToleration"
	volumeBindingName    = "VolumeBinding"
)

// unmirroredFilterNames are the other stock filters whose constraints the mirror omits.
var unmirroredFilterNames = []string{"InterPodAffinity", "NodeDeclaredFeatures", "NodePorts", "PodTopologySpread", "VolumeRestrictions"}

// maxRejections is the number of nodes that the filters may reject before the shortlist is
// abandoned. A probe filters serially, so beyond that the framework's parallel pass is faster.
const maxRejections = 256

// A preFilterRunner is the one method of the scheduler's framework that a probe needs and
// fwk.Handle lacks. If a handle does not have it, there is no shortlist.
type preFilterRunner interface {
	RunPreFilterPlugins(context.Context, fwk.CycleState, *v1.Pod) (*fwk.PreFilterResult, *fwk.Status, sets.Set[string])
}

// probeKey marks the context of a probe, in which the framework calls this plugin again.
type probeKey struct{}

func isProbe(ctx context.Context) bool { return ctx.Value(probeKey{}) != nil }

// A probe runs the profile's plugins for one pod, without affecting its scheduling cycle.
type probe struct {
	ctx    context.Context
	handle fwk.Handle
	state  fwk.CycleState
	pod    *v1.Pod

	rejectionCount int
}

// startProbe runs the PreFilter plugins for pod. It returns nil if the pod cannot be shortlisted.
func startProbe(ctx context.Context, handle fwk.Handle, cycle fwk.CycleState, pod *v1.Pod) *probe {
	runner, ok := handle.(preFilterRunner)
	if !ok || len(handle.Extenders()) > 0 || cycle.IsPodGroupSchedulingCycle() ||
		pod.Spec.NodeName != "" || pod.Status.NominatedNodeName != "" || hasSoftInterPodConstraint(pod) {
		return nil
	}
	p := &probe{ctx: context.WithValue(ctx, probeKey{}, true), handle: handle, state: cycle.Clone(), pod: pod}
	result, status, _ := runner.RunPreFilterPlugins(p.ctx, p.state, pod)
	// These two filters read state outside the snapshot, which can change after the probe.
	if !status.IsSuccess() || !result.AllNodes() || !p.state.GetSkipFilterPlugins().HasAll(dynamicResourcesName, volumeBindingName) {
		return nil
	}
	return p
}

// hasSoftInterPodConstraint reports whether pod activates a scorer that rules out a
// shortlist. hasOnlyKnownScorers would find that too, but only after a pass over all pods.
func hasSoftInterPodConstraint(pod *v1.Pod) bool {
	a := pod.Spec.Affinity
	return a != nil && a.PodAffinity != nil && len(a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
		a != nil && a.PodAntiAffinity != nil && len(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
		slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c v1.TopologySpreadConstraint) bool {
			return c.WhenUnsatisfiable == v1.ScheduleAnyway
		})
}

// isFeasible reports whether the profile's filters accept node. Once the probe is
// exhausted, it returns true so that the caller's search ends.
func (p *probe) isFeasible(node fwk.NodeInfo) bool {
	if p.isExhausted() {
		return true
	}
	status := p.handle.RunFilterPluginsWithNominatedPods(p.ctx, p.state, p.pod, node)
	if status.IsRejected() {
		p.rejectionCount++
	} else if !status.IsSuccess() { // the framework's own pass will report the error
		p.rejectionCount = maxRejections
	}
	return status.IsSuccess()
}

func (p *probe) isExhausted() bool { return p.rejectionCount >= maxRejections }

// hasOnlyKnownScorers reports whether this plugin scores the pod, and every other active
// scorer is constant within a nodeClass. node is any feasible node.
func (p *probe) hasOnlyKnownScorers(node fwk.NodeInfo) bool {
	// Without the pod's own preferences, NodeAffinity is active only if the profile adds some.
	pod := p.pod
	if len(preferredNodeAffinity(pod)) > 0 {
		pod = new(*pod)
		pod.Spec.Affinity = new(*pod.Spec.Affinity)
		pod.Spec.Affinity.NodeAffinity = nil
	}
	nodes := []fwk.NodeInfo{node}
	if !p.handle.RunPreScorePlugins(p.ctx, p.state, pod, nodes).IsSuccess() {
		return false
	}
	results, status := p.handle.RunScorePlugins(p.ctx, p.state, pod, nodes)
	if !status.IsSuccess() {
		return false
	}
	hasSnug := false
	for _, s := range results[0].Scores {
		switch s.Name {
		case Name:
			hasSnug = true
		case taintTolerationName: // constant within a class
		case dynamicResourcesName, volumeBindingName: // constant for a pod without claims
		default:
			return false
		}
	}
	return hasSnug
}

func preferredNodeAffinity(pod *v1.Pod) []v1.PreferredSchedulingTerm {
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil {
		return a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

// A nodeClass holds the raw scores of TaintToleration and NodeAffinity for a pod on a node.
type nodeClass struct{ softTaintCount, affinityWeight int64 }

// classifyNode returns the class of node for a pod with the given tolerations and preferred
// terms, which may be nil.
func classifyNode(logger klog.Logger, node *v1.Node, tolerations []v1.Toleration, terms *nodeaffinity.PreferredSchedulingTerms) (c nodeClass) {
	for i := range node.Spec.Taints {
		taint := &node.Spec.Taints[i]
		if taint.Effect == v1.TaintEffectPreferNoSchedule && !corev1helpers.TolerationsTolerateTaint(logger, tolerations, taint, true) {
			c.softTaintCount++
		}
	}
	if terms != nil {
		c.affinityWeight = terms.Score(node)
	}
	return c
}

// buildShortlist returns the names of the nodes that can win for pod, whose shape is given,
// or nil if the framework must consider all nodes. If there are several, it writes their
// scores to cycle.
func (p *plugin) buildShortlist(ctx context.Context, cycle fwk.CycleState, pod *v1.Pod, shape fit.Shape) sets.Set[string] {
	probe := startProbe(ctx, p.handle, cycle, pod)
	if probe == nil {
		return nil
	}
	p.placer.SetFilter(fit.Filter{Allow: func(_ fit.Shape, id fit.NodeID) bool { return probe.isFeasible(p.mirror.nodeInfo(id)) }})
	best, found := p.placer.Best(shape)
	p.placer.SetFilter(fit.Filter{})
	if !found || probe.isExhausted() || !probe.hasOnlyKnownScorers(p.mirror.nodeInfo(best.Node)) {
		return nil
	}

	var terms *nodeaffinity.PreferredSchedulingTerms
	var bestClass nodeClass
	if preferred := preferredNodeAffinity(pod); len(preferred) > 0 {
		var err error
		if terms, err = nodeaffinity.NewPreferredSchedulingTerms(preferred); err != nil {
			return nil
		}
		for _, term := range preferred {
			bestClass.affinityWeight += int64(term.Weight)
		}
	}
	logger := klog.FromContext(ctx)
	if node := p.mirror.nodeInfo(best.Node).Node(); classifyNode(logger, node, pod.Spec.Tolerations, terms) == bestClass {
		return sets.New(node.Name) // it has the highest score of every scorer
	}

	// A score depends on the node's rank among all feasible nodes, so the mirror must know them all.
	if !probe.state.GetSkipFilterPlugins().HasAll(unmirroredFilterNames...) {
		return nil
	}
	p.ranked = p.placer.AppendScores(p.ranked[:0], shape)
	scores := scoreByRank(p.mirror.cluster, p.ranked)
	shortlist, listedClasses := sets.New[string](), sets.New[nodeClass]()
	for _, r := range p.ranked {
		info := p.mirror.nodeInfo(r.Node)
		if class := classifyNode(logger, info.Node(), pod.Spec.Tolerations, terms); !listedClasses.Has(class) && probe.isFeasible(info) {
			listedClasses.Insert(class)
			shortlist.Insert(info.Node().Name)
		}
	}
	if probe.rejectionCount > 0 {
		return nil
	}
	cycle.Write(Name, scores)
	return shortlist
}

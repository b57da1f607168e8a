package differential

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"
)

// A rule counts as failed where kube-scheduler gave its reason. It counts as passed where it
// applied, no filter was disabled, and the pod fit the node.
type rule struct {
	name, reason string
	applies      func(pair) bool
}

// A pair is a pod and a node that it fits.
type pair struct {
	*v1.Pod
	node     fwk.NodeInfo
	enforced bool // its profile adds a required node affinity
}

func appliesAlways(pair) bool { return true }

func requestsResource(name v1.ResourceName) func(pair) bool {
	return func(p pair) bool {
		q := resourcehelper.PodRequests(p.Pod, resourcehelper.PodResourcesOptions{})[name]
		return !q.IsZero()
	}
}

func mountsClaim(claim string) func(pair) bool {
	return func(p pair) bool {
		return slices.ContainsFunc(p.Spec.Volumes, func(v v1.Volume) bool {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim
		})
	}
}

func spreadsHard(p pair) bool {
	return slices.ContainsFunc(p.Spec.TopologySpreadConstraints, func(c v1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == v1.DoNotSchedule
	})
}

func namesNodes(p pair) bool {
	required := p.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	return required != nil && !slices.ContainsFunc(required.NodeSelectorTerms, func(t v1.NodeSelectorTerm) bool {
		return len(t.MatchFields) == 0
	})
}

var rules = []rule{
	{"cordon", "node(s) were unschedulable", func(p pair) bool { return p.node.Node().Spec.Unschedulable }},
	{"taints", "node(s) had untolerated taint(s)", func(p pair) bool {
		return slices.ContainsFunc(p.node.Node().Spec.Taints, func(t v1.Taint) bool { return t.Effect != v1.TaintEffectPreferNoSchedule })
	}},
	{"node selector and affinity", "node(s) didn't match Pod's node affinity/selector", func(p pair) bool {
		return p.Spec.NodeSelector != nil || p.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil
	}},
	{"affinity by node name", "node(s) didn't satisfy plugin(s) [NodeAffinity]", namesNodes},
	{"conflicting node names", "pod affinity terms conflict", namesNodes},
	{"profile's added affinity", "node(s) didn't match scheduler-enforced node affinity", func(p pair) bool {
		return p.enforced
	}},
	{"host ports", "node(s) didn't have free ports for the requested pod ports", func(p pair) bool {
		return len(schedutil.GetHostPorts(p.Pod)) > 0 && p.node.GetUsedPorts().Len() > 0
	}},
	{"pod count", "Too many pods", appliesAlways},
	{"cpu", "Insufficient cpu", requestsResource(v1.ResourceCPU)},
	{"memory", "Insufficient memory", requestsResource(v1.ResourceMemory)},
	{"ephemeral storage", "Insufficient ephemeral-storage", requestsResource(v1.ResourceEphemeralStorage)},
	{"huge pages", "Insufficient hugepages-2Mi", requestsResource("hugepages-2Mi")},
	{"devices", "Insufficient " + gpu, requestsResource(gpu)},
	{"other extended resources", "Insufficient " + nic, requestsResource(nic)},
	{"ReadWriteOncePod", "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod", mountsClaim(onePod)},
	{"attach limit", "node(s) exceed max volume count", mountsClaim(disks[0])},
	{"volume's node affinity", "node(s) didn't match PersistentVolume's node affinity", mountsClaim("zonal")},
	{"volume's zone label", "node(s) had no available volume zone", mountsClaim("labelled")},
	{"spread: skew", "node(s) didn't match pod topology spread constraints", spreadsHard},
	{"spread: label", "node(s) didn't match pod topology spread constraints (missing required label)", spreadsHard},
	{"pod affinity", "node(s) didn't match pod affinity rules", func(p pair) bool {
		return len(p.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
	}},
	{"pod anti-affinity", "node(s) didn't match pod anti-affinity rules", func(p pair) bool {
		return len(p.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
	}},
	{"others' anti-affinity", "node(s) didn't satisfy existing pods anti-affinity rules", func(p pair) bool {
		return len(p.node.GetPodsWithRequiredAntiAffinity()) > 0
	}},
}

// A coverage counts how often the comparison exercised each rule and each scorer.
type coverage struct {
	clusters, pods, pairs, scored, messages int
	labelKeys, ranked                       int            // pods with label keys in an affinity term; nodes in placers' rankings
	confinedPods                            int            // pods confined by a shared ReadWriteOnce claim
	passed, failed                          []int          // by rule
	decided                                 map[string]int // pods for which a plugin's scores differed
}

func newCoverage() *coverage {
	return &coverage{passed: make([]int, len(rules)), failed: make([]int, len(rules)), decided: map[string]int{}}
}

func (e *coverage) addResult(u *upstream, pod *v1.Pod, enforced bool, a podResult) {
	e.pods++
	e.pairs += len(a.Rejected) + len(a.Scores)
	e.scored += len(a.Scores)
	if a.Message != "" {
		e.messages++
	}
	if slices.ContainsFunc(podTerms(pod), func(t *v1.PodAffinityTerm) bool { return len(t.MatchLabelKeys)+len(t.MismatchLabelKeys) > 0 }) {
		e.labelKeys++
	}
	on := u.sched.Profiles[pod.Spec.SchedulerName].ListPlugins().Filter.Enabled
	allOn := !slices.ContainsFunc(filterPlugins, func(name string) bool {
		return !slices.ContainsFunc(on, func(p config.Plugin) bool { return p.Name == name })
	})
	for i, r := range rules {
		for node := range a.Scores {
			if info, err := u.snapshot.Get(node); err == nil && allOn && r.applies(pair{pod, info, enforced}) {
				e.passed[i]++
			}
		}
		for _, reasons := range a.Rejected {
			if slices.Contains(reasons, r.reason) {
				e.failed[i]++
			}
		}
	}
	for _, plugin := range scorePlugins {
		distinct := map[int64]bool{}
		for _, scores := range a.Scores {
			distinct[scores[plugin]] = true
		}
		if len(distinct) > 1 {
			e.decided[plugin]++
		}
	}
}

func (e *coverage) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d clusters, %d pods, %d pairs (%d scored), %d messages\n", e.clusters, e.pods, e.pairs, e.scored, e.messages)
	fmt.Fprintf(&b, "%d pods with label keys, %d places in rankings\n", e.labelKeys, e.ranked)
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "rule\tpassed\tfailed")
	for i, r := range rules {
		fmt.Fprintf(w, "%s\t%d\t%d\n", r.name, e.passed[i], e.failed[i])
	}
	fmt.Fprintln(w, "score plugin\tpods whose nodes it told apart")
	for _, plugin := range scorePlugins {
		fmt.Fprintf(w, "%s\t%d\n", plugin, e.decided[plugin])
	}
	_ = w.Flush() // a Builder does not fail
	return b.String()
}

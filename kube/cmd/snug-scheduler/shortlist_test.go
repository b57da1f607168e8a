package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// A cycleRunner runs scheduling cycles of a real scheduler one at a time, without its queue.
type cycleRunner struct {
	*scheduler.Scheduler
	t         *testing.T
	ctx       context.Context
	framework framework.Framework
	snapshot  *cache.Snapshot
}

func newCycleRunner(t *testing.T, configuration string, nodes []runtime.Object) *cycleRunner {
	ctx := klog.NewContext(t.Context(), logr.Discard())
	s, err := newScheduler(ctx, fake.NewSimpleClientset(nodes...), configuration)
	require.NoError(t, err)
	f := s.Profiles["snug"]
	return &cycleRunner{s, t, ctx, f, f.SnapshotSharedLister().(*cache.Snapshot)}
}

// A cycleResult holds the nodes that one cycle considered, and those of them with the highest total score.
type cycleResult struct {
	shortlist *fwk.PreFilterResult
	winners   sets.Set[string]
}

// runCycle filters and scores pod as the scheduler does, on the current snapshot.
func (r *cycleRunner) runCycle(state fwk.CycleState, pod *v1.Pod) cycleResult {
	shortlist, status, _ := r.framework.RunPreFilterPlugins(r.ctx, state, pod)
	require.NoError(r.t, status.AsError())
	nodes, err := r.snapshot.List()
	require.NoError(r.t, err)
	var feasible []fwk.NodeInfo
	for _, n := range nodes {
		if (shortlist.AllNodes() || shortlist.NodeNames.Has(n.Node().Name)) && r.framework.RunFilterPluginsWithNominatedPods(r.ctx, state, pod, n).IsSuccess() {
			feasible = append(feasible, n)
		}
	}
	result := cycleResult{shortlist, sets.New[string]()}
	if len(feasible) == 0 {
		return result
	}
	require.NoError(r.t, r.framework.RunPreScorePlugins(r.ctx, state, pod, feasible).AsError())
	scores, status := r.framework.RunScorePlugins(r.ctx, state, pod, feasible)
	require.NoError(r.t, status.AsError())
	var best int64
	for _, s := range scores {
		best = max(best, s.TotalScore)
	}
	for _, s := range scores {
		if s.TotalScore == best {
			result.winners.Insert(s.Name)
		}
	}
	return result
}

func (r *cycleRunner) schedulePod(pod *v1.Pod) cycleResult {
	require.NoError(r.t, r.Cache.UpdateSnapshot(logr.Discard(), r.snapshot))
	return r.runCycle(framework.NewCycleState(), pod)
}

func withoutShortlist(configuration string) string {
	return strings.Replace(configuration, "      devices:", "      shortlist: false\n      devices:", 1)
}

func generateNode(r *rand.Rand, i int) *v1.Node {
	gpuCount := []int64{0, 4, 8}[r.IntN(3)]
	n := newNode(fmt.Sprint("n", i), fmt.Sprint("r", i%4), gpuCount, 16<<r.IntN(3))
	for j := range []int{0, 0, 0, 1, 1, 4}[r.IntN(6)] {
		n.Spec.Taints = append(n.Spec.Taints, v1.Taint{Key: fmt.Sprint("soft-", j), Effect: v1.TaintEffectPreferNoSchedule})
	}
	n.Spec.Unschedulable = r.IntN(15) == 0
	return n
}

// generatePod returns a pod with a random combination of constraints.
func generatePod(r *rand.Rand, i int) *v1.Pod {
	p := newPod(fmt.Sprint("p", i), []int64{0, 0, 1, 2, 8}[r.IntN(5)], 1<<r.IntN(5))
	p.Labels = map[string]string{"app": fmt.Sprint(r.IntN(6))}
	selector := &metav1.LabelSelector{MatchLabels: p.Labels}
	term := v1.PodAffinityTerm{LabelSelector: selector, TopologyKey: v1.LabelHostname}
	p.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{}, PodAntiAffinity: &v1.PodAntiAffinity{}}
	for range r.IntN(3) {
		switch r.IntN(12) {
		case 0, 1, 2:
			preferred := &p.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
			*preferred = append(*preferred, v1.PreferredSchedulingTerm{Weight: 1 + r.Int32N(100), Preference: v1.NodeSelectorTerm{
				MatchExpressions: []v1.NodeSelectorRequirement{{Key: "rack", Operator: v1.NodeSelectorOpIn, Values: []string{fmt.Sprint("r", r.IntN(4))}}},
			}})
		case 3, 4:
			p.Spec.Tolerations = []v1.Toleration{{Key: "soft-0", Operator: v1.TolerationOpExists}}
		case 5:
			p.Spec.Containers[0].Ports = []v1.ContainerPort{{HostPort: 80, Protocol: v1.ProtocolTCP}}
		case 6:
			p.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution = []v1.PodAffinityTerm{term}
		case 7:
			if p.Labels["app"] == "0" {
				p.Spec.Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution = []v1.WeightedPodAffinityTerm{{Weight: 50, PodAffinityTerm: term}}
			}
		case 8, 9:
			when := []v1.UnsatisfiableConstraintAction{v1.DoNotSchedule, v1.ScheduleAnyway}[r.IntN(2)]
			p.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: "rack", WhenUnsatisfiable: when, LabelSelector: selector}}
		case 10:
			p.Spec.NodeSelector = map[string]string{"rack": fmt.Sprint("r", r.IntN(4))}
		}
	}
	return p
}

// Two schedulers receive the same pods and bindings, and one of them has no shortlist.
func TestShortlistContainsTheWinnerOfTheFullProfile(t *testing.T) {
	const addedAffinity = `  - name: NodeAffinity
    args: {addedAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 9, preference: {matchExpressions: [{key: rack, operator: In, values: [r1]}]}}]}}
`
	shipped := readProfile(t)
	for name, c := range map[string]struct {
		configuration string
		hasShortlists bool
	}{
		"shipped":        {shipped, true},
		"high weight":    {strings.Replace(shipped, "      - name: Snug\n", "      - {name: Snug, weight: 5}\n", 1), true},
		"another scorer": {strings.Replace(shipped, "      - name: NodeResourcesFit\n", "", 1), false},
		"added affinity": {shipped + addedAffinity, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := rand.New(rand.NewPCG(1, uint64(len(name))))
			var nodes []runtime.Object
			for i := range 40 {
				nodes = append(nodes, generateNode(r, i))
			}
			short, full := newCycleRunner(t, c.configuration, nodes), newCycleRunner(t, withoutShortlist(c.configuration), nodes)
			var bound []*v1.Pod
			counts := map[string]int{}
			for i := range 250 {
				pod := generatePod(r, i)
				actual, expected := short.schedulePod(pod), full.schedulePod(pod)
				require.True(t, expected.shortlist.AllNodes())
				switch {
				case expected.winners.Len() == 0:
					counts["unschedulable"]++
					require.True(t, actual.shortlist.AllNodes(), "preemption must see every node for pod %d", i)
					continue
				case actual.shortlist.AllNodes():
					require.Equal(t, expected.winners, actual.winners, "pod %d", i)
				default:
					counts[fmt.Sprint("several nodes: ", actual.shortlist.NodeNames.Len() > 1)]++
					require.NotEmpty(t, actual.winners, "pod %d", i)
					require.Subset(t, sets.List(expected.winners), sets.List(actual.winners), "pod %d", i)
				}
				pod.Spec.NodeName = sets.List(actual.winners)[0]
				bound = append(bound, pod)
				require.NoError(t, errors.Join(short.Cache.AddPod(logr.Discard(), pod), full.Cache.AddPod(logr.Discard(), pod)))
				if j := r.IntN(3 * len(bound)); j < len(bound) {
					require.NoError(t, errors.Join(short.Cache.RemovePod(logr.Discard(), bound[j]), full.Cache.RemovePod(logr.Discard(), bound[j])))
					bound = append(bound[:j], bound[j+1:]...)
				}
			}
			assert.Positive(t, counts["unschedulable"])
			assert.Equal(t, c.hasShortlists, counts["several nodes: true"] > 0 && counts["several nodes: false"] > 0, counts)
			assert.Equal(t, c.hasShortlists, len(counts) > 1, counts)
		})
	}
}

func TestShortlistExcludesCapacityOfNominatedPods(t *testing.T) {
	r := newCycleRunner(t, readProfile(t), []runtime.Object{newNode("a", "", 8, 96), newNode("b", "", 8, 96)})
	first := sets.List(r.schedulePod(newPod("probe", 8, 8)).shortlist.NodeNames)[0]
	nominated := newPod("nominated", 8, 8)
	nominated.Status.NominatedNodeName = first
	_, err := r.framework.ClientSet().CoreV1().Pods(nominated.Namespace).Create(r.ctx, nominated, metav1.CreateOptions{})
	require.NoError(t, err)
	require.Eventually(t, func() bool { return len(r.framework.NominatedPodsForNode(logr.Discard(), first)) > 0 }, waitTimeout, pollInterval)
	assert.Equal(t, sets.New("a", "b").Delete(first), r.schedulePod(newPod("new", 8, 8)).shortlist.NodeNames)
}

func TestPreemptionEvictsFromAnyNode(t *testing.T) {
	h, _ := startHarness(t, readProfile(t), newNodes(4)...)
	var victimNode string
	for i := range 4 {
		p := newPod(fmt.Sprint("p", i), 8, 8)
		p.Spec.Priority = new(int32(10 - 10*(i/3)))
		victimNode = h.schedulePod(p)
	}
	urgent := newPod("urgent", 8, 8)
	urgent.Spec.Priority = new(int32(5))
	h.createPod(urgent)
	require.Eventually(t, func() bool { return h.getPod("urgent").Spec.NodeName != "" }, waitTimeout, pollInterval)
	assert.Equal(t, victimNode, h.getPod("urgent").Spec.NodeName)
}

// While it schedules a pod group, the scheduler assumes members in the snapshot without
// changing the nodes' generations.
func TestScoresCountAssumedPodGroupMembers(t *testing.T) {
	r := newCycleRunner(t, readProfile(t), newNodes(4))
	emptyClusterChoice := r.schedulePod(newPod("large", 8, 8)).winners
	require.Len(t, emptyClusterChoice, 1)
	for node := range sets.New("n0", "n1", "n2", "n3").Difference(emptyClusterChoice) {
		member := newPod("member-0", 4, 4)
		member.Spec.NodeName = node
		info, err := framework.NewPodInfo(member)
		require.NoError(t, err)
		require.NoError(t, r.snapshot.AssumePod(info))
		state := framework.NewCycleState()
		state.SetPodGroupCycleState(framework.NewCycleState())
		assert.Equal(t, sets.New(node), r.runCycle(state, newPod("member-1", 4, 4)).winners)
		require.NoError(t, r.snapshot.ForgetPod(logr.Discard(), member))
	}
	// If the last member were still counted, its node would be the best.
	assert.Equal(t, emptyClusterChoice, r.schedulePod(newPod("small", 4, 4)).winners)
}

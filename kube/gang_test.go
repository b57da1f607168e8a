package kube_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/repack"
)

// gangPods returns the pods p0, which is bound, p1 and p2.
func gangPods(metadata, spec string) (pods []runtime.Object) {
	for i, node := range []string{"a", "", ""} {
		pods = append(pods, decodeObject[v1.Pod](fmt.Sprintf(`metadata: {name: p%d, %s}, spec: {nodeName: %q, containers: [{name: c}], %s}`, i, metadata, node, spec)))
	}
	return pods
}

func customGroup(spec string) *unstructured.Unstructured {
	return decodeObject[unstructured.Unstructured](`apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: g}, spec: {` + spec + `}`)
}

func nativeGroup(spec string) *schedulingv1beta1.PodGroup {
	return decodeObject[schedulingv1beta1.PodGroup](`metadata: {name: g}, spec: {` + spec + `}`)
}

func gangsOf(a *kube.Adapter) (lines []string) {
	for _, g := range a.Gangs() {
		lines = append(lines, fmt.Sprintf("%s %d+%d of %d %s|%s|%d", g.Key, len(g.Bound), len(g.Pending), g.Min, g.Required, g.Preferred, len(g.Unmodelled)))
	}
	return lines
}

func TestGangsAreFoundByEveryMarker(t *testing.T) {
	const native, volcano = "schedulingGroup: {podGroupName: g}", "annotations: {scheduling.k8s.io/group-name: g}"
	for _, c := range []struct {
		metadata, spec string
		group          runtime.Object
		expected       string
	}{
		{"labels: {mine: g}", "", nil, "1+2 of 3 ||0"},
		{"labels: {mine: g, scheduling.x-k8s.io/pod-group: other}", "", nil, "1+2 of 3 ||0"},
		{"", native, nil, "1+2 of 3 ||0"},
		{"", native, nativeGroup("schedulingPolicy: {gang: {minCount: 2}}, schedulingConstraints: {topology: [{key: rack}]}"), "1+2 of 2 rack||0"},
		{"", native, nativeGroup("schedulingPolicy: {basic: {}}"), ""},
		{"", native, customGroup("schedulingPolicy: {gang: {minCount: 5}}"), "1+2 of 5 ||0"},
		{volcano, "", customGroup("minMember: 4, networkTopology: {mode: hard}"), "1+2 of 4 ||1"},
		{volcano, "", customGroup("minMember: 1"), ""},
		{"annotations: {scheduling.volcano.sh/group-name: g}", "", nil, "1+2 of 3 ||0"},
		{"labels: {kueue.x-k8s.io/pod-group-name: g}, annotations: {kueue.x-k8s.io/pod-group-total-count: '6'}", "", nil, "1+2 of 6 ||0"},
		{"labels: {kueue.x-k8s.io/pod-group-name: g}, annotations: {kueue.x-k8s.io/pod-group-total-count: many}", "", nil, "1+2 of 3 ||0"},
		{"annotations: {kueue.x-k8s.io/workload: g, kueue.x-k8s.io/podset-preferred-topology: block}", "", nil, "1+2 of 3 |block|0"},
		{"labels: {scheduling.x-k8s.io/pod-group: g}", "", customGroup("minMember: 2"), "1+2 of 2 ||0"},
		{"labels: {pod-group.scheduling.sigs.k8s.io/name: g, pod-group.scheduling.sigs.k8s.io/min-available: '2'}", "", nil, "1+2 of 2 ||0"},
		{"annotations: {kueue.x-k8s.io/pod-group-name: g, kueue.x-k8s.io/pod-group-total-count: '4'}", "", nil, "1+2 of 4 ||0"},
		{"annotations: {pod-group-name: g}", "", customGroup("minMember: 2, topologyConstraint: {requiredTopologyLevel: block, preferredTopologyLevel: rack}"), "1+2 of 2 block|rack|0"},
		{`labels: {applicationId: g}, annotations: {yunikorn.apache.org/task-groups: '[{"minMember": 1}, {"minMember": 4}]'}`, "", nil, "1+2 of 5 ||0"},
		{"annotations: {yunikorn.apache.org/app-id: g, yunikorn.apache.org/task-group-name: workers}", "", nil, "1+2 of 3 ||0"},
		{"labels: {applicationId: g}", "", nil, ""},
		{"labels: {jobset.sigs.k8s.io/jobset-name: g}", "", nil, "1+2 of 3 ||0"},
		{"", native, nativeGroup("schedulingPolicy: {basic: {}}, disruptionMode: {all: {}}"), "1+2 of 1 ||0"},
		{"", native, customGroup("schedulingPolicy: {basic: {}}, disruptionMode: PodGroup"), "1+2 of 1 ||0"},
		{"", native, customGroup("schedulingPolicy: {basic: {}}, disruptionMode: Pod"), ""},
		{"labels: {app: g}", "", nil, ""},
	} {
		a, err := kube.NewAdapter(kube.Options{GangLabel: "mine"})
		require.NoError(t, err)
		setObjects(t, a, append(gangPods(c.metadata, c.spec), c.group)...)
		if c.expected == "" {
			assert.Empty(t, gangsOf(a), "%+v", c)
		} else {
			assert.Equal(t, []string{"default/g " + c.expected}, gangsOf(a), "%+v", c)
		}
	}
}

func TestGangsFollowTheirMembers(t *testing.T) {
	pods, group := gangPods("labels: {scheduling.x-k8s.io/pod-group: g}", ""), customGroup("minMember: 4")
	a := newAdapter(t, append(pods, group)...)
	done, leaving := pods[0].(*v1.Pod), pods[1].(*v1.Pod)

	done.Status.Phase = v1.PodSucceeded
	setObjects(t, a, done, done)
	assert.Equal(t, []string{"default/g 0+2 of 3 ||0"}, gangsOf(a), "one has done its part")
	require.NoError(t, a.Delete(done))
	assert.Equal(t, []string{"default/g 0+2 of 4 ||0"}, gangsOf(a))

	leaving.DeletionTimestamp = new(metav1.Unix(1, 0))
	setObjects(t, a, leaving)
	assert.Equal(t, []string{"default/g 0+1 of 4 ||0"}, gangsOf(a))
	require.NoError(t, a.Delete(group))
	assert.Empty(t, gangsOf(a))

	assert.ErrorContains(t, a.Set(customGroup("minMember: lots")), `PodGroup "default/g": spec`)
}

func TestGangsOfOneNameInTwoNamespacesAreTwo(t *testing.T) {
	const marker = "labels: {scheduling.x-k8s.io/pod-group: g}"
	a := newAdapter(t, append(gangPods(marker, ""), gangPods(marker+", namespace: b", "")...)...)
	assert.Equal(t, []string{"b/g 1+2 of 3 ||0", "default/g 1+2 of 3 ||0"}, gangsOf(a))
}

func TestEachReplicaOfALeaderWorkerSetMovesWholeOrNotAtAll(t *testing.T) {
	// Volcano wraps a PodGroup that asks for nothing around any pods that have none.
	for _, wrapper := range []string{"", "scheduling.k8s.io/group-name: g"} {
		s := newNodes("a", "b", "c", "d", "e").with(customGroup("minMember: 1"), newPinnedPod("e", 1))
		for i, node := range []string{"a", "b", "c", "d"} {
			s = s.with(newCPUPod("llm-"+node, node, 2, ownedBy("StatefulSet", "llm")+fmt.Sprintf(`annotations: {leaderworkerset.sigs.k8s.io/size: '2', %s},
				labels: {leaderworkerset.sigs.k8s.io/name: llm, leaderworkerset.sigs.k8s.io/group-index: '%d'}`, wrapper, i/2), ""))
		}
		assert.Equal(t, []string{"default/llm-0 2+0 of 2 ||0", "default/llm-1 2+0 of 2 ||0"}, gangsOf(newAdapter(t, s...)))
		assert.Empty(t, s.planConsolidation(t, kube.MobilityOptions{}).Moves)
		assert.Len(t, s.planConsolidation(t, kube.MobilityOptions{Gangs: true}).Freed, 4)
	}
}

func TestAGangWhoseRulesAreUnknownDoesNotMove(t *testing.T) {
	const marker = "schedulingGroup: {podGroupName: g}"
	s := newNodes("a", "b").with(newPinnedPod("b", 1), newCPUPod("p", "a", 1, byReplicaSet, marker), newCPUPod("q", "a", 1, byReplicaSet, marker))
	allow, group := kube.MobilityOptions{Gangs: true}, nativeGroup("schedulingPolicy: {gang: {minCount: 2}}")
	assert.Equal(t, "PodGroup", newAdapter(t, s...).Gangs()[0].Missing)
	assert.Empty(t, s.planConsolidation(t, allow).Moves)
	assert.Len(t, s.with(group).planConsolidation(t, allow).Moves, 2)
	assert.Empty(t, s.with(group, newCPUPod("r", "unknown", 1, byReplicaSet, marker)).planConsolidation(t, allow).Moves)
}

func TestPreemptingAGang(t *testing.T) {
	const native, volcano = "schedulingGroup: {podGroupName: g}", "annotations: {scheduling.k8s.io/group-name: g}"
	const needsThree, inOneRack = "schedulingPolicy: {gang: {minCount: 3}}, ", "schedulingConstraints: {topology: [{key: rack}]}, "
	// Five members fill the node. A pod of higher priority needs the room of some of them.
	for i, c := range []struct {
		metadata, spec string
		group          runtime.Object
		needs, victims int
	}{
		{"", native, nativeGroup(needsThree), 1, 1},
		{"", native, nativeGroup(needsThree), 2, 2},
		{"", native, nativeGroup(needsThree), 3, 5},
		{"", native, nativeGroup(needsThree + "disruptionMode: {all: {}}"), 1, 5},
		{"", native, nativeGroup(needsThree + inOneRack), 1, 1},
		{"", native, nativeGroup("schedulingPolicy: {gang: {minCount: 5}}, " + inOneRack), 1, 5},
		{"", native, nil, 1, 0},
		{volcano, "", customGroup("minMember: 3, minTaskMember: {master: 1, worker: 2}"), 1, 5},
		{volcano + ", labels: {jobset.sigs.k8s.io/jobset-name: j}", "", customGroup("minMember: 3"), 1, 5},
		{"annotations: {karpenter.sh/do-not-disrupt: 'true'}", native, nativeGroup(needsThree + inOneRack), 1, 0},
	} {
		s := newNodes("a rack: r").with(c.group, newCPUPod("urgent", "", 2*c.needs, "", ""))
		for member := range 5 {
			s = s.with(newCPUPod(fmt.Sprint("m", member), "a", 2, ownedBy("Job", "j")+c.metadata, c.spec))
		}
		a := newAdapter(t, s...)
		assert.Equal(t, c.victims, fewestVictims(t, a, kube.MobilityOptions{Gangs: true}), "case %d", i)
		assert.Zero(t, fewestVictims(t, a, kube.MobilityOptions{Jobs: true}), "case %d: gangs are not allowed", i)
	}
}

// fewestVictims returns the least number of the pods m0 to m4 that a valid plan
// preempts for the pod "urgent", or 0.
func fewestVictims(t *testing.T, a *kube.Adapter, opts kube.MobilityOptions) int {
	planner, err := repack.NewPlanner(a.Cluster(), a.Mobility(opts).PlanOptions())
	require.NoError(t, err)
	plan := repack.Plan{Members: []repack.Member{{Shape: lookupPod(t, a, "urgent").Shape, Node: "a", Priority: 100}}}
	plan.Members[0].Pick.Node = nodeID(t, a, "a")
	for member := range 5 {
		plan.Moves = append(plan.Moves, repack.Move{Wave: 1, ID: fmt.Sprint("default/m", member), From: "a", StopFirst: true})
		if planner.Verify(&plan) == nil {
			return len(plan.Moves)
		}
	}
	return 0
}

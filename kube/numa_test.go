package kube_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
)

// newTopology returns a NodeResourceTopology with two zones of 5 cpu and 1 GPU. available
// gives the available cpu and GPUs of the first zone, then those of the second.
func newTopology(node, policy, scope string, available [4]int) *unstructured.Unstructured {
	const zone = `{name: node-%d, type: Node, resources: [
		{name: cpu, capacity: 5, allocatable: 5, available: %d}, {name: nvidia.com/gpu, capacity: 1, allocatable: 1, available: %d}]}`
	return decodeObject[unstructured.Unstructured](fmt.Sprintf(`apiVersion: topology.node.k8s.io/v1alpha2, kind: NodeResourceTopology, metadata: {name: %s},
		attributes: [{name: topologyManagerPolicy, value: %s}, {name: topologyManagerScope, value: %s}], zones: [`+zone+`, `+zone+`]`,
		node, policy, scope, 0, available[0], available[1], 1, available[2], available[3]))
}

// newGuaranteedPod returns a ReplicaSet's pod with a container for each of limits.
func newGuaranteedPod(name, node string, limits ...string) *v1.Pod {
	var containers []string
	for i, limit := range limits {
		containers = append(containers, fmt.Sprintf("{name: c%d, resources: {limits: {memory: 1Mi, %s}}}", i, limit))
	}
	return decodeObject[v1.Pod](fmt.Sprintf(`metadata: {name: %s, %s}, spec: {nodeName: %q, containers: [%s]}`, name, byReplicaSet, node, strings.Join(containers, ", ")))
}

func TestExplainFollowsTheTopologyManager(t *testing.T) {
	const gpu = ", nvidia.com/gpu: 1"
	for _, c := range []struct {
		policy, scope string
		available     [4]int
		limits        []string
		fits          bool
	}{
		{"single-numa-node", "pod", [4]int{3, 1, 3, 1}, []string{"cpu: 3"}, true},
		{"single-numa-node", "pod", [4]int{3, 1, 3, 1}, []string{"cpu: 4"}, false},
		{"single-numa-node", "pod", [4]int{3, 1, 3, 1}, []string{"cpu: 4500m"}, true},
		{"best-effort", "pod", [4]int{3, 1, 3, 1}, []string{"cpu: 4"}, true},
		{"single-numa-node", "pod", [4]int{3, 1, 3, 1}, []string{"cpu: 2", "cpu: 2"}, false},
		{"single-numa-node", "container", [4]int{3, 1, 3, 1}, []string{"cpu: 2", "cpu: 2"}, true},
		{"restricted", "pod", [4]int{3, 1, 3, 1}, []string{"cpu: 4"}, false},
		{"restricted", "pod", [4]int{3, 1, 3, 1}, []string{"cpu: 6"}, true},
		{"single-numa-node", "pod", [4]int{1, 1, 5, 0}, []string{"cpu: 1" + gpu}, true},
		{"single-numa-node", "pod", [4]int{1, 1, 5, 0}, []string{"cpu: 2" + gpu}, false},
		{"single-numa-node", "pod", [4]int{5, 1, 5, 1}, []string{"cpu: 500m, nvidia.com/gpu: 2"}, false},
		{"restricted", "pod", [4]int{5, 1, 5, 1}, []string{"cpu: 500m, nvidia.com/gpu: 2"}, true},
	} {
		objects := newNodes("a").with(newGuaranteedPod("p", "", c.limits...), newTopology("a", c.policy, c.scope, c.available))
		for range 2 {
			slices.Reverse(objects)
			a := newAdapter(t, objects...)
			assert.Equal(t, c.fits, len(rankNodes(t, a, "p")) == 1, "%+v", c)
			require.NoError(t, a.Delete(newTopology("a", "none", "pod", c.available)))
			assert.Len(t, rankNodes(t, a, "p"), 1, "%+v", c)
			request, _ := a.Cluster().Request(lookupPod(t, a, "p").Shape)
			assert.Zero(t, request.NUMA)
		}
	}
}

func TestRunningPodsFreeNoNUMANode(t *testing.T) {
	const limits = "cpu: 3, nvidia.com/gpu: 1"
	running := newGuaranteedPod("running", "a", limits)
	objects := newNodes("a").with(running, newGuaranteedPod("p", "", "cpu: 2, nvidia.com/gpu: 1"), newGuaranteedPod("q", "", limits),
		newTopology("a", "single-numa-node", "pod", [4]int{2, 1, 2, 0}))
	for range 2 {
		slices.Reverse(objects)
		a := newAdapter(t, objects...)
		assert.Len(t, rankNodes(t, a, "p"), 1, "the running pod is counted once, in the second zone")
		assert.Equal(t, "0/1 nodes are available: 1 node(s) could not align the request to NUMA nodes.", explainPod(t, a, "q").Message)
		require.NoError(t, a.Delete(running))
		assert.Empty(t, rankNodes(t, a, "q"), "until the topology says what was freed")
		setObjects(t, a, newTopology("a", "single-numa-node", "pod", [4]int{2, 1, 5, 1}))
		assert.Len(t, rankNodes(t, a, "q"), 1)
	}
}

func TestStartingPodHoldsItsPredictedNUMANode(t *testing.T) {
	started := newGuaranteedPod("first", "a", "cpu: 4")
	a := newAdapter(t, newNodes("a").with(newTopology("a", "single-numa-node", "pod", [4]int{5, 1, 3, 1}),
		newGuaranteedPod("first", "", "cpu: 4"), newGuaranteedPod("large", "", "cpu: 4"), newGuaranteedPod("small", "", "cpu: 3"))...)
	reservePod(t, a, "first", "a")
	for _, event := range []runtime.Object{newNode("b", ""), started, newTopology("a", "single-numa-node", "pod", [4]int{1, 1, 3, 1})} {
		setObjects(t, a, event)
		assert.NotContains(t, rankNodes(t, a, "large"), "a")
		assert.Contains(t, rankNodes(t, a, "small"), "a")
	}
}

func TestPlansMoveAlignedPodsOnlyWhereTheyAreAdmitted(t *testing.T) {
	for available, moveCount := range map[[4]int]int{{3, 1, 3, 1}: 0, {2, 1, 4, 1}: 1} {
		plan := newNodes("a", "b").with(newPinnedPod("b", 4), newGuaranteedPod("p", "a", "cpu: 4"),
			newTopology("a", "single-numa-node", "pod", [4]int{1, 1, 5, 1}), newTopology("b", "single-numa-node", "pod", available)).planConsolidation(t, kube.MobilityOptions{})
		assert.Len(t, plan.Moves, moveCount, "%v", available)
	}
}

func withObservedZones(pod *v1.Pod, annotation string) *v1.Pod {
	pod.Annotations = map[string]string{"kai.scheduler/numa-placement-observed": annotation}
	return pod
}

func TestObservedPodFreesItsZone(t *testing.T) {
	const limits, amount = "cpu: 3, nvidia.com/gpu: 1", `"amount": {"cpu": "3", "nvidia.com/gpu": "1"}`
	for annotation, isFreed := range map[string]bool{
		`[{"zone": "node-1", ` + amount + `}]`:          true,
		`[{"zone": "node-0", ` + amount + `}]`:          false, // the topology has no GPU in use there
		`[{"zone": "node-7", ` + amount + `}]`:          false,
		`[{"zone": "node-1", "amount": {"cpu": "3"}}]`:  false,
		`[{"zone": "node-1", "amount": {"cpu": "-3"}}]`: false,
		`{`: false,
	} {
		running := withObservedZones(newGuaranteedPod("running", "a", limits), annotation)
		objects := newNodes("a").with(running, newGuaranteedPod("other", "a", "cpu: 3"), newGuaranteedPod("p", "", limits),
			newTopology("a", "restricted", "pod", [4]int{2, 1, 2, 0}))
		for range 2 {
			slices.Reverse(objects)
			a := newAdapter(t, objects...)
			placement, _ := a.Cluster().LookupPlacement("default/running")
			info, _ := a.Cluster().Placement(placement)
			assert.Empty(t, rankNodes(t, a, "p"), annotation)
			assert.Equal(t, isFreed, a.Cluster().FitsWithout(lookupPod(t, a, "p").Shape, info.Node, []fit.Placement{placement}), annotation)
			require.NoError(t, a.Delete(running))
			assert.Equal(t, isFreed, len(rankNodes(t, a, "p")) == 1, annotation)
		}
	}
}

func TestReportedPodIsNotCountedTwice(t *testing.T) {
	starting := newGuaranteedPod("starting", "a", "cpu: 4")
	starting.Status = v1.PodStatus{Phase: v1.PodPending, StartTime: new(metav1.Unix(1, 0))}
	a := newAdapter(t, newNodes("a").with(newTopology("a", "single-numa-node", "pod", [4]int{5, 1, 5, 1}), starting, newGuaranteedPod("p", "", "cpu: 4"))...)
	setObjects(t, a, newTopology("a", "single-numa-node", "pod", [4]int{1, 1, 5, 1}))
	assert.Len(t, rankNodes(t, a, "p"), 1)
}

func TestPlansMoveGPUPodsUnderRestricted(t *testing.T) {
	for available, moveCount := range map[[4]int]int{{4, 0, 3, 1}: 0, {3, 0, 4, 1}: 1} {
		plan := newNodes("a", "b").with(newPinnedPod("b", 4), newGuaranteedPod("p", "a", "cpu: 4, nvidia.com/gpu: 1"),
			newTopology("a", "restricted", "pod", [4]int{1, 0, 5, 1}), newTopology("b", "restricted", "pod", available)).planConsolidation(t, kube.MobilityOptions{})
		assert.Len(t, plan.Moves, moveCount, "%v", available)
	}
}

func TestNodeTemplateHasEmptyNUMANodes(t *testing.T) {
	a := newAdapter(t, newNode("a", ""), newTopology("a", "single-numa-node", "pod", [4]int{0, 0, 0, 0}))
	zones := a.NodeTemplates()[0].Type.Node.NUMA.Nodes
	require.Len(t, zones, 2)
	assert.Equal(t, []any{fit.Resources{"cpu": 5000}, fit.Resources{}, 1}, []any{zones[1].Capacity, zones[1].Used, zones[1].GPUs.Len()})
}

func TestInvalidTopologyIsRejected(t *testing.T) {
	err := newAdapter(t).Set(newTopology("a", "restricted", "pod", [4]int{1, 1, -1, 1}))
	assert.EqualError(t, err, `NodeResourceTopology "a": zones[1].resources: quantity -1 of "cpu" is negative`)
}

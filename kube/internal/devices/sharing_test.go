package devices_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/devices"
	"github.com/snug/snug/repack"
)

// describeItem returns how a planner sees the named pod.
func describeItem(t *testing.T, a *kube.Adapter, name string) repack.Item {
	return a.Mobility(kube.MobilityOptions{}).PlanOptions().Item(lookupPod(t, a, name).Placement)
}

func TestPlansAvoidSharedGPUs(t *testing.T) {
	for name, edit := range map[string]func(*v1.Node){
		"mps": func(n *v1.Node) {
			n.Labels = map[string]string{"nvidia.com/gpu.sharing-strategy": "mps", "nvidia.com/gpu.replicas": "4"}
		},
		"time-slicing": func(n *v1.Node) { n.Labels = map[string]string{"nvidia.com/gpu.replicas": "4"} },
		"shares them":  func(n *v1.Node) { n.Status.Allocatable["koordinator.sh/gpu-core"] = resource.MustParse("400") },
	} {
		shared := largeNode("shared", 4)
		edit(shared)
		a := newAdapter(t, kube.Options{})
		setAll(t, a, replicaPod("tenant", "shared", fit.GPU, "1"), replicaPod("cpu", "shared"), replicaPod("whole", "a", fit.GPU, "1"), replicaPod("pair", "", fit.GPU, "2"))
		setAll(t, a, shared, largeNode("a", 4), largeNode("b", 4))
		assert.Contains(t, whyPinned(t, a, "tenant"), name)
		assert.Empty(t, whyPinned(t, a, "cpu"), name)
		shape := describeItem(t, a, "whole").Shape
		assert.True(t, a.Cluster().Fits(shape, nodeID(a, "b")), name)
		assert.False(t, a.Cluster().Fits(shape, nodeID(a, "shared")), name)
		assert.Equal(t, name != "mps", a.Cluster().Fits(lookupPod(t, a, "pair").Shape, nodeID(a, "shared")), name)
		if name != "shares them" {
			assert.Contains(t, a.Warnings(), `nvidia.com/gpu on nodes such as "shared" counts replicas under `+name+
				" (4 for each card), not cards, so no plan moves a GPU pod from or to them")
		}

		setAll(t, a, largeNode("shared", 4))
		assert.Empty(t, whyPinned(t, a, "tenant"), name)
	}
}

func TestResourcesThatArePartsOfACardAreNotModelled(t *testing.T) {
	a := newAdapter(t, kube.Options{})
	for name, isShare := range map[string]bool{
		"volcano.sh/vgpu-memory": true, "volcano.sh/gpu-memory": true, "aliyun.com/gpu-mem": true, "tencent.com/vcuda-core": true,
		"gpu.intel.com/millicores": true, "nvidia.com/gpu.shared": true, "hygon.com/dcumem": true,
		"nvidia.com/mig-1g.5gb": false, "gpu.intel.com/i915": false, "aws.amazon.com/neuroncore": false, "rdma/rdma_shared_device_a": false,
	} {
		setAll(t, a, replicaPod("p", "", name, "1"))
		assert.Equal(t, isShare, len(lookupPod(t, a, "p").Unmodelled) > 0, name)
	}
}

func TestHAMiExcludesCordonedAndRemoteCards(t *testing.T) {
	a := newAdapter(t, kube.Options{})
	cordoned, remote := hamiNodeOf("cordoned", 1000, 1000), largeNode("remote", 3)
	cordoned.Annotations["hami.io/device-cordon"] = "cordoned0, cordoned1"
	remote.Annotations = map[string]string{devices.HAMiNodeAnnotation: `[{"id":"r","count":3,"devmem":1000,"devcore":100,"mode":"remote","health":true}]`}
	setAll(t, a, cordoned, remote, hamiNodeOf("a", 1000), largeNode("plugin", 1))
	setAll(t, a, replicaPod("p", "", gpumem, "500", "nvidia.com/priority", "1"))
	assert.Equal(t, []string{"a"}, listFeasibleNodes(t, a, "p"))
	assert.Empty(t, lookupPod(t, a, "p").Unmodelled)

	mutex := replicaPod("mutex", "", gpumem, "500", "nvidia.com/priority", "1")
	mutex.Annotations = map[string]string{"hami.io/gpu-scheduler-policy": "binpack, mutex"}
	whole := replicaPod("whole", "plugin", fit.GPU, "1")
	whole.Spec.SchedulerName = "hami-scheduler"
	setAll(t, a, mutex, whole)
	assert.NotEmpty(t, lookupPod(t, a, "mutex").Unmodelled)
	assert.Contains(t, whyPinned(t, a, "whole"), devices.HAMiNodeAnnotation)
}

func TestKAIContainerMemoryAnnotations(t *testing.T) {
	const prefix = "nvidia.com/container.main."
	a := newAdapter(t, kube.Options{})
	setAll(t, a, kaiNode("a", 1), largeNode("cpu", 0))
	setAll(t, a, kaiPod("tenant", "a", prefix+"gpu-memory.request 6000Mi "+prefix+"gpu-memory.limit 9000Mi", "x"))
	for annotations, expected := range map[string][]string{
		prefix + "gpu-memory.request 4000Mi": {"a"},
		prefix + "gpu-memory.request 4Gi":    nil,
		prefix + "gpu-memory.limit 4Gi":      nil,
	} {
		setAll(t, a, kaiPod("p", "", annotations))
		assert.Equal(t, expected, listFeasibleNodes(t, a, "p"), annotations)
		assert.Empty(t, lookupPod(t, a, "p").Unmodelled, annotations)
	}

	// A card that is shared by streaming multiprocessors accepts no time-sliced pod.
	setAll(t, a, kaiPod("tenant", "a", prefix+"gpu-memory.request 1Gi "+prefix+"gpu-compute.mode sm-sharing", "x"), kaiPod("p", "", "gpu-memory 1"))
	assert.Empty(t, listFeasibleNodes(t, a, "p"))
	assert.Contains(t, whyPinned(t, a, "tenant"), "sm-sharing")
}

func newCustomObject(t *testing.T, text string) *unstructured.Unstructured {
	obj := new(unstructured.Unstructured)
	require.NoError(t, yaml.Unmarshal([]byte(text), obj))
	return obj
}

func TestKAIDisruptionSettings(t *testing.T) {
	const unsafe = "kai.scheduler/safe-to-disrupt"
	for _, c := range []struct {
		podAnnotations, groupAnnotations, groupSpec string
		priority                                    int32
		movable, preemptible                        bool
	}{
		{priority: 99, movable: true},
		{priority: 100},
		{priority: 100, groupSpec: "preemptibility: preemptible", movable: true},
		{groupSpec: "preemptibility: semi-preemptible"},
		{podAnnotations: unsafe + " false", preemptible: true},
		{groupAnnotations: unsafe + ": 'False'", preemptible: true},
	} {
		a := newAdapter(t, kube.Options{})
		pod := kaiPod("p", "a", "pod-group-name g "+c.podAnnotations)
		pod.Spec.Priority = &c.priority
		require.NoError(t, a.Set(newCustomObject(t, "{apiVersion: scheduling.run.ai/v2alpha2, kind: PodGroup, metadata: {name: g, annotations: {"+
			c.groupAnnotations+"}}, spec: {minMember: 0, "+c.groupSpec+"}}")))
		setAll(t, a, largeNode("a", 0))
		setAll(t, a, pod, kaiPod("peer", "a", "pod-group-name g"))
		assert.Empty(t, a.Gangs(), "minMember 0 is no gang")
		item := describeItem(t, a, "p")
		assert.Equal(t, []bool{c.movable, c.preemptible}, []bool{!item.Pinned, item.Preemptible}, "%+v", c)
	}
}

func TestKAITopologyAliases(t *testing.T) {
	a := newAdapter(t, kube.Options{})
	setAll(t, a, kaiPod("p", "", "pod-group-name g"), kaiPod("q", "", "pod-group-name g"))
	require.NoError(t, a.Set(newCustomObject(t, `{apiVersion: scheduling.run.ai/v2alpha2, kind: PodGroup, metadata: {name: g},
  spec: {minMember: 2, topologyConstraint: {topology: net, requiredTopologyLevel: block, preferredTopologyLevel: rack}}}`)))
	assert.Equal(t, "Topology", a.Gangs()[0].Missing)
	assert.NotEmpty(t, a.Gangs()[0].Unmodelled)

	require.NoError(t, a.Set(newCustomObject(t, `{apiVersion: kai.scheduler/v1alpha1, kind: Topology, metadata: {name: net},
  spec: {levels: [{nodeLabel: example.com/block, alias: block}, {nodeLabel: example.com/rack, alias: rack}]}}`)))
	gang := a.Gangs()[0]
	assert.Equal(t, []string{"example.com/block", "example.com/rack", ""}, []string{gang.Required, gang.Preferred, gang.Missing})
	assert.Empty(t, gang.Unmodelled)
}

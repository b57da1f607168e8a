package numa

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/kubetest"
)

func TestUpdateRequestAlignsEachContainer(t *testing.T) {
	pod := kubetest.Decode[v1.Pod](t, `
spec:
  initContainers:
  - {name: setup, resources: {requests: {cpu: 4}}}
  - {name: sidecar, restartPolicy: Always, resources: {requests: {cpu: 500m, example.com/nic: 1}}}
  containers:
  - {name: main, resources: {requests: {cpu: 2, memory: 1Gi, nvidia.com/gpu: 1}}}`)
	store := NewStore()
	store.nodeCounts = map[string]int{"cpu": 1, "example.com/nic": 1, fit.GPU: 1}
	request := fit.Request{Resources: fit.Resources{"cpu": 4000, "memory": 1 << 30, "example.com/nic": 1}, GPU: gpu.Request{Count: 1}}

	store.UpdateRequest(&request, ReadAttributes(pod, v1.PodQOSGuaranteed))
	assert.Equal(t, fit.NUMARequest{Resources: []string{"cpu", "example.com/nic", fit.GPU}, Containers: []fit.NUMAContainer{
		{Resources: fit.Resources{"cpu": 4000}, Init: true},
		{Resources: fit.Resources{"example.com/nic": 1}},
		{Resources: fit.Resources{"cpu": 2000}, GPUs: 1},
	}}, request.NUMA)
	_, err := fit.NewCluster().Compile(request)
	require.NoError(t, err)

	request.GPU = gpu.Request{Share: 500}
	store.UpdateRequest(&request, ReadAttributes(pod, v1.PodQOSBurstable))
	assert.Equal(t, []string{"example.com/nic"}, request.NUMA.Resources, "neither a Burstable pod's cpu nor a GPU share is aligned")
}

func TestDeprecatedPolicyNames(t *testing.T) {
	for name, expected := range map[string]*Topology{
		"SingleNUMANodePodLevel":   {totalUsed: fit.Resources{}, policy: fit.NUMASingleNode},
		"RestrictedContainerLevel": {totalUsed: fit.Resources{}, policy: fit.NUMARestricted, perContainer: true},
		"BestEffortPodLevel":       nil,
	} {
		topology, err := parseTopology(&unstructured.Unstructured{Object: map[string]any{"topologyPolicies": []any{name}}})
		require.NoError(t, err)
		assert.Equal(t, expected, topology, name)
	}
}

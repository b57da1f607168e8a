package kube_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func newPodMetrics(name string, cpus ...string) *unstructured.Unstructured {
	return decodeObject[unstructured.Unstructured](`apiVersion: metrics.k8s.io/v1beta1, kind: PodMetrics, metadata: {name: ` + name + `},
		containers: [{usage: {cpu: ` + strings.Join(cpus, `}}, {usage: {cpu: `) + `}}]`)
}

func newNodeMetrics(name, cpu string) *unstructured.Unstructured {
	return decodeObject[unstructured.Unstructured](`apiVersion: metrics.k8s.io/v1beta1, kind: NodeMetrics, metadata: {name: ` + name + `},
		timestamp: "2026-03-02T09:30:00Z", usage: {cpu: ` + cpu + `}`)
}

func TestMetricsGiveTheSameUsageInAnyOrder(t *testing.T) {
	objects := newNodes("a").with(newCPUPod("measured", "a", 1, "", ""), newCPUPod("unmeasured", "a", 2, "", ""),
		newCPUPod("new", "a", 1, `creationTimestamp: "2026-03-02T09:31:00Z"`, ""),
		newPodMetrics("measured", "1500000000n", "500m"), newPodMetrics("deleted", "9"), newNodeMetrics("a", "7"))
	random := rand.New(rand.NewPCG(1, 0))
	for range 30 {
		random.Shuffle(len(objects), func(i, j int) { objects[i], objects[j] = objects[j], objects[i] })
		a := newAdapter(t, objects...)
		usage := map[string]int64{"a": a.Cluster().Balance(nodeID(t, a, "a"), "cpu").Measured}
		for pod := range a.Pods() {
			usage[pod.Name], _ = a.Cluster().PlacementUsage(pod.Placement, "cpu")
		}
		require.Equal(t, map[string]int64{"a": 8000, "measured": 2000, "unmeasured": 5000, "new": 1000}, usage)

		require.NoError(t, a.Delete(newNodeMetrics("a", "7")))
		require.NoError(t, a.Delete(newPodMetrics("measured", "0")))
		require.Zero(t, a.Cluster().Balance(nodeID(t, a, "a"), "cpu").Measured)
	}
}

func TestInvalidMetricsAreRejected(t *testing.T) {
	assert.EqualError(t, newAdapter(t).Set(newPodMetrics("p", "-1")), `PodMetrics "default/p": usage: quantity -1 of "cpu" is negative`)
}

package cli

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/report"
	cp "github.com/snug/snug/kube/internal/controlplane"
)

func podMetricsYAML(name, usage string) string {
	return fmt.Sprintf("---\n{apiVersion: metrics.k8s.io/v1beta1, kind: PodMetrics, metadata: {name: %s}, containers: [{name: c, usage: {%s}}]}\n", name, usage)
}

// twoNodeYAML returns two nodes of 10 cpu, each with one pod that requests 2 cpu.
func twoNodeYAML() string {
	return nodeYAML("a", "", "cpu: 10, memory: 10Gi") + nodeYAML("b", "", "cpu: 10, memory: 10Gi") + podYAML("p", "a", "cpu: 2") + podYAML("q", "b", "cpu: 2")
}

func TestConsolidationKeepsMeasuredUsageUnder90Percent(t *testing.T) {
	for usage, freedCount := range map[string]int{"cpu: 4500m": 1, "cpu: 4600m": 0} {
		plan := runForJSON[planner.Plan](t, twoNodeYAML()+podMetricsYAML("p", usage)+podMetricsYAML("q", usage), "repack")
		assert.Len(t, plan.Freed, freedCount, usage)
	}
}

func TestReportShowsUsedBesideRequested(t *testing.T) {
	input := twoNodeYAML() + podMetricsYAML("p", "cpu: 9500m")
	cpu := runForJSON[report.Report](t, input, "report").Pools[0].Resources[0]
	assert.Equal(t, []float64{4, 11.5, 16}, []float64{cpu.Allocated, cpu.Used, cpu.Usable}, "b has no metrics, so its requests count")
	assert.Contains(t, runForText(t, input, "report"), "allocated used stranded")
	assert.NotContains(t, runForText(t, twoNodeYAML(), "report"), "allocated used")
}

func TestRebalanceRelievesOverloadedNodes(t *testing.T) {
	input := twoNodeYAML() + podYAML("hot", "a", "cpu: 1") + podMetricsYAML("p", "cpu: 2") + podMetricsYAML("hot", "cpu: 7")
	plan := runForJSON[planner.Plan](t, input, "repack --rebalance 80")
	assert.Equal(t, []planner.Move{{Pod: "default/p", From: "a", To: "b", Wave: 1}}, plan.Moves, "hot would overload b")
	assert.Equal(t, &planner.Rebalance{Thresholds: map[string]int{"cpu": 80, "memory": 80}, Relieved: []string{"a"}}, plan.Rebalance)
	assert.Empty(t, plan.Freed)

	assert.Contains(t, runForText(t, input, "repack --rebalance 80"), "Relieves 1 of 1 overloaded node with 1 move in 1 wave above 80% cpu or 80% memory")
	assert.Contains(t, runForText(t, input, "repack --rebalance cpu=95"), "None of the 2 nodes is overloaded")
	assert.Contains(t, runForText(t, input, "repack --rebalance cpu=30"), "Why 1 node stays overloaded")
	assert.Contains(t, runCommand(t, twoNodeYAML(), "repack --rebalance 80").stderr, "no PodMetrics or NodeMetrics")
	for _, flags := range []string{"0", "101", "80 --for p", "80 --replace", "disk=80"} {
		result := runCommand(t, input, "repack --rebalance "+flags)
		assert.Equal(t, 2, result.status, flags)
		assert.Contains(t, result.stderr, "--rebalance", flags)
	}
}

// serveMetrics stands in for metrics-server: it defines PodMetrics as a custom resource, and
// creates one for each entry of cpuByPod.
func (s *applyFixture) serveMetrics(t *testing.T, cpuByPod map[string]string) {
	client := dynamic.NewForConfigOrDie(s.Config)
	createFromYAML := func(resource dynamic.ResourceInterface, manifest string) error {
		var obj unstructured.Unstructured
		require.NoError(t, yaml.Unmarshal([]byte(manifest), &obj))
		_, err := resource.Create(t.Context(), &obj, metav1.CreateOptions{})
		return err
	}
	definitions := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	require.NoError(t, createFromYAML(client.Resource(definitions), `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: pods.metrics.k8s.io, annotations: {api-approved.kubernetes.io: "unapproved, for a test"}}
spec:
  group: metrics.k8s.io
  scope: Namespaced
  names: {kind: PodMetrics, plural: pods}
  versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`))
	metrics := client.Resource(schema.GroupVersionResource{Group: "metrics.k8s.io", Version: "v1beta1", Resource: "pods"}).Namespace(cp.Namespace)
	for name, cpu := range cpuByPod {
		cp.WaitUntil(t, "the PodMetrics of "+name, func() bool { return createFromYAML(metrics, podMetricsYAML(name, "cpu: "+cpu)) == nil })
	}
}

func TestApplyRebalancesByMeasuredUsage(t *testing.T) {
	s := newApplyFixture(t, cp.Options{})
	s.AddNode(t, "hot", cp.ParseResources("cpu", "10", "memory", "10Gi"))
	s.AddDeployment(t, "web", 4, cp.ParseResources("cpu", "1"))
	s.WaitForReadyPods(t, 4)
	s.AddNode(t, "idle", cp.ParseResources("cpu", "10", "memory", "10Gi"))
	cpuByPod := map[string]string{}
	for _, pod := range s.ListPods(t) {
		cpuByPod[pod.Name] = "2400m"
	}
	s.serveMetrics(t, cpuByPod)

	result := s.runApply(t, "--rebalance 80")
	assert.Equal(t, []string{"hot"}, result.Relieved)
	require.Len(t, result.Moves, 1)
	assert.Equal(t, "idle", result.Moves[0].To)
	assert.Empty(t, s.runApply(t, "--rebalance 80").Moves)
}

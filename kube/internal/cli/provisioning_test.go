package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/kube/internal/cli/planner"
)

const awsCatalog = "type,cpu,memory,price\nm6a.4xlarge,16,64,0.7\nr5.4xlarge,16,128,1\nr6a.2xlarge,8,64,0.45\nr6a.4xlarge,16,128,1.1\nt3a.medium,2,4,0.04\n"

// karpenterClusterYAML returns a NodePool with the given spec fields, and one node of 16 CPUs and
// nominally 64 GiB, of which 58 are allocatable.
func karpenterClusterYAML(capacityType, poolSpec string) string {
	return "---\n{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: default}, spec: {" + poolSpec + "}}\n" +
		"---\n{apiVersion: v1, kind: Node, metadata: {name: a, labels: {karpenter.sh/nodepool: default, karpenter.sh/initialized: 'true', " +
		"karpenter.sh/capacity-type: " + capacityType + ", node.kubernetes.io/instance-type: m6a.4xlarge}}, " +
		"status: {capacity: {cpu: 16, memory: 61Gi, pods: 234}, allocatable: {cpu: 16, memory: 58Gi, pods: 234}}}\n"
}

func TestOnlyLaunchableNodesAreAdded(t *testing.T) {
	command := "repack --for db --catalog " + writeTempFile(t, "types.csv", awsCatalog)
	requirement := func(name, operator, value string) string {
		return fmt.Sprintf("template: {spec: {requirements: [{key: karpenter.k8s.aws/%s, operator: %s, values: ['%s']}]}}", name, operator, value)
	}
	for _, c := range []struct{ capacityType, poolSpec, expected string }{
		{"on-demand", "", "r5.4xlarge"}, // 60 GiB exceeds what a node of 64 GiB has allocatable
		{"on-demand", requirement("instance-generation", "Gte", "6"), "r6a.4xlarge"},
		{"on-demand", requirement("instance-family", "NotIn", "r5"), "r6a.4xlarge"},
		{"on-demand", requirement("instance-network-bandwidth", "Gt", "100"), ""},
		{"on-demand", "limits: {cpu: 32}", "r5.4xlarge"},
		{"on-demand", "limits: {cpu: 31}", ""},
		{"on-demand", "limits: {nodes: 1}", ""},
		{"reserved", "", ""},
	} {
		result := runCommand(t, karpenterClusterYAML(c.capacityType, c.poolSpec)+podYAML("db", "", "memory: 60Gi"), command+" -o json")
		actual := ""
		for _, addition := range decodeOutput[planner.Plan](t, result).Add {
			actual += addition.InstanceType
		}
		assert.Equal(t, c.expected, actual, "%s {%s}", c.capacityType, c.poolSpec)
	}
}

func TestEstimatesArePrintedUnlessTheCatalogGivesThem(t *testing.T) {
	var input strings.Builder
	input.WriteString(karpenterClusterYAML("on-demand", ""))
	for k := range 30 {
		input.WriteString(podYAML(fmt.Sprint("p", k), "a", "cpu: 10m, memory: 10Mi"))
	}
	output := runForText(t, input.String(), "repack --replace --catalog "+writeTempFile(t, "types.csv", awsCatalog))
	assert.Contains(t, output, "3 nodes of type t3a.medium")
	assert.Contains(t, output, "an estimated 0.8Gi allocatable, an estimated limit of 14 pods")

	// A pod that requests no memory counts with a default of 200 MiB.
	output = runForText(t, strings.ReplaceAll(input.String(), ", memory: 10Mi", ""), "repack --replace --catalog "+writeTempFile(t, "types.csv", awsCatalog))
	assert.Contains(t, output, "8 nodes of type t3a.medium")

	given := writeTempFile(t, "types.csv", "type,cpu,memory,allocatable_memory,pods,price\nm6a.4xlarge,16,64,,,0.7\nt3a.medium,2,4,3,17,0.04\n")
	output = runForText(t, input.String(), "repack --replace --catalog "+given)
	assert.Contains(t, output, "2 nodes of type t3a.medium")
	assert.NotContains(t, output, "an estimated")
}

func TestNoTypeOfALargeCatalogIsDropped(t *testing.T) {
	var catalog strings.Builder
	catalog.WriteString("type,cpu,memory,price\n")
	for cpu := 1; cpu <= 400; cpu++ {
		fmt.Fprintf(&catalog, "c%d,%[1]d,64,%[1]d\n", cpu)
	}
	command := "repack --for big --catalog " + writeTempFile(t, "types.csv", catalog.String())
	for cpu := 60; cpu < 63; cpu++ {
		plan := runForJSON[planner.Plan](t, nodeYAML("a", "node.kubernetes.io/instance-type: c1", "cpu: 1, memory: 64Gi")+podYAML("big", "", fmt.Sprint("cpu: ", cpu)), command)
		require.Len(t, plan.Add, 1)
		assert.Equal(t, fmt.Sprint("c", cpu), plan.Add[0].InstanceType)
	}
}

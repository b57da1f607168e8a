package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/snug/snug/kube/internal/cli/planner"
)

// planAddedTypes returns the instance types that the command adds for the pod db, concatenated.
func planAddedTypes(t *testing.T, input, catalog string) (types string) {
	result := runCommand(t, input, "repack --for db -o json --catalog "+writeTempFile(t, "types.csv", catalog))
	for _, addition := range decodeOutput[planner.Plan](t, result).Add {
		types += addition.InstanceType
	}
	return types
}

func TestMinValuesExcludesNodesThatKarpenterWouldNotLaunch(t *testing.T) {
	const instanceType, family = "node.kubernetes.io/instance-type", "karpenter.k8s.aws/instance-family"
	selectingPod := "---\n{apiVersion: v1, kind: Pod, metadata: {name: db}, spec: {nodeSelector: {" + instanceType + ": r5.4xlarge}, containers: [{}]}}\n"
	largePod := podYAML("db", "", "memory: 60Gi")
	for _, c := range []struct{ requirement, pod, expected string }{
		{"key: " + instanceType + ", operator: In, minValues: 2, values: [m6a.4xlarge, r5.4xlarge, r6a.4xlarge]", largePod, "r5.4xlarge"},
		{"key: " + instanceType + ", operator: In, minValues: 2, values: [m6a.4xlarge, r5.4xlarge, r6a.2xlarge]", largePod, ""},
		{"key: karpenter.k8s.aws/instance-cpu, operator: In, minValues: 2, values: ['8', '16', '32']", largePod, "r5.4xlarge"},
		{"key: karpenter.k8s.aws/instance-cpu, operator: In, minValues: 2, values: ['8', '16']", largePod, ""},
		{"key: " + family + ", operator: Exists, minValues: 2", largePod, "r5.4xlarge"},
		{"key: " + family + ", operator: Exists", selectingPod, "r5.4xlarge"},
		{"key: " + family + ", operator: Exists, minValues: 2", selectingPod, ""},
	} {
		cluster := karpenterClusterYAML("on-demand", "template: {spec: {requirements: [{"+c.requirement+"}]}}")
		assert.Equal(t, c.expected, planAddedTypes(t, cluster+c.pod, awsCatalog), c.requirement)
	}
}

func TestTypeIsAddedOnlyInZonesThatListIt(t *testing.T) {
	const catalog = "type,cpu,memory,zone,price\ncheap,8,32,z1,1\ncostly,8,32,z1,2\ncostly,8,32,z2,2\n"
	for labels, expected := range map[string]string{
		"topology.kubernetes.io/zone: z1":                                   "cheap",
		"topology.kubernetes.io/zone: z2":                                   "costly",
		"topology.kubernetes.io/zone: east-b, topology.k8s.aws/zone-id: z2": "costly",
		"topology.kubernetes.io/zone: unlisted":                             "cheap",
	} {
		input := nodeYAML("a", labels, "cpu: 1, memory: 4Gi") + podYAML("db", "", "cpu: 4")
		assert.Equal(t, expected, planAddedTypes(t, input, catalog), labels)
	}
}

func TestArchitectureFollowsFromTheNameIfTheCatalogOmitsIt(t *testing.T) {
	for _, c := range []struct{ existing, sameArch, otherArch string }{
		{"m5.large", "g4dn.2xlarge", "m6gd.2xlarge"},
		{"t4g.large", "c7gn.2xlarge", "m5.2xlarge"},
		{"n2-standard-2", "c4-standard-8", "c4a-standard-8"},
		{"Standard_D2s_v5", "Standard_D8as_v5", "Standard_D8ps_v5"},
	} {
		input := nodeYAML("a", "node.kubernetes.io/instance-type: "+c.existing, "cpu: 2, memory: 8Gi") + podYAML("db", "", "cpu: 4")
		catalog := "type,cpu,memory,price\n" + c.otherArch + ",8,32,1\n" + c.sameArch + ",8,32,2\n"
		assert.Equal(t, c.sameArch, planAddedTypes(t, input, catalog))
	}
}

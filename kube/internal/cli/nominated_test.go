package cli

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/report"
)

// nominatedPodYAML returns a pod of priority 10 with the label app=first, which is nominated to node.
func nominatedPodYAML(node, requests string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: nominated, labels: {app: first}}, status: {nominatedNodeName: %s}, "+
		"spec: {priority: 10, containers: [{name: c, resources: {requests: {%s}}}]}}\n", node, requests)
}

func listCauses(t *testing.T, input, flags string) map[string]string {
	causes := map[string]string{}
	for _, d := range runForJSON[report.Report](t, input, "report "+flags).Pending {
		causes[d.Name] = d.Cause
	}
	return causes
}

func TestNominatedPodHoldsCapacityInEverySubcommand(t *testing.T) {
	cluster := nodeYAML("a", "", "cpu: 4") + nominatedPodYAML("a", "cpu: 3")
	input := cluster + customPodYAML("equal", "", "cpu: 3", "", "priority: 10") + customPodYAML("higher", "", "cpu: 3", "", "priority: 11")
	expected := map[string]string{"default/nominated": report.CauseNone, "default/equal": report.CauseShortage, "default/higher": report.CauseNone}
	assert.Equal(t, expected, listCauses(t, input, ""))
	assert.Contains(t, runForText(t, input, "report"), "(counting 1 nominated pod)")
	for key, cause := range expected {
		message := runForJSON[explainOutput](t, input, "explain").Pods[key].Message
		assert.Equal(t, cause == report.CauseNone, message == "", key)
		assert.Equal(t, message, runForJSON[planner.Plan](t, input, "repack --for "+key).For.Message, key)
	}
	assert.Equal(t, 1, runForJSON[planner.Plan](t, input, "repack --for equal").For.NodesToAdd)
	assert.Contains(t, runForText(t, cluster+deploymentYAML("web", 3, "cpu: 1"), "report"), "1 of 3 fit")

	gang := cluster + repeatYAML(2, func(i int) string { return customPodYAML(fmt.Sprint("m", i), "", "cpu: 1", "labels: {job: g}", "") })
	assert.Equal(t, report.CauseShortage, listCauses(t, gang, "--gang-label job")["default/g"])
	assert.Contains(t, runForText(t, gang, "explain --gang-label job"), "gang default/g does not fit")
	assert.Contains(t, runForText(t, gang, "repack --gang-label job --for g"), "now the cluster holds 1 of 2")
}

func TestNominatedPodAffectsAffinityOnlyAgainstItsOwnNode(t *testing.T) {
	const term = "{requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {matchLabels: {app: first}}}]}}"
	input := nodeYAML("a", "zone: z", "cpu: 4") + nodeYAML("b", "zone: z", "cpu: 4") + nominatedPodYAML("a", "cpu: 1") +
		customPodYAML("apart", "", "cpu: 1", "", "affinity: {podAntiAffinity: "+term) + customPodYAML("near", "", "cpu: 1", "", "affinity: {podAffinity: "+term)
	assert.Equal(t, map[string]string{"default/nominated": report.CauseNone, "default/apart": report.CauseNone, "default/near": report.CauseRules}, listCauses(t, input, ""))
}

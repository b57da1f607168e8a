package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/report"
	"github.com/snug/snug/kube/internal/marks"
)

// surgingWorkloadYAML returns the Deployment web with its ReplicaSet, and a pod on each of nodeNames.
func surgingWorkloadYAML(strategy string, nodeNames ...string) string {
	const template = "selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, resources: {requests: {cpu: 1}}}]}}"
	const owner = "ownerReferences: [{apiVersion: apps/v1, kind: %s, name: %s, controller: true}]"
	return fmt.Sprintf("---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, labels: {team: red}}, spec: {replicas: %d, strategy: {%s}, %s}}\n"+
		"---\n{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web-1, %s}, spec: {replicas: %[1]d, %[3]s}}\n",
		len(nodeNames), strategy, template, fmt.Sprintf(owner, "Deployment", "web")) +
		repeatYAML(len(nodeNames), func(i int) string {
			return customPodYAML(fmt.Sprint("web-1-", i), nodeNames[i], "cpu: 1",
				fmt.Sprintf(owner, "ReplicaSet", "web-1")+", labels: {app: web, tier: front, pod-template-hash: '1'}", "")
		})
}

const surgeStrategy = "type: RollingUpdate, rollingUpdate: {maxSurge: 1}"

var twoNodeCluster = cpuNodeYAML("a", "") + cpuNodeYAML("b", "") + barePodYAML("b", 1)

func planWithDefaultRules(t *testing.T, input, args string) planner.Plan {
	t.Helper()
	return decodeOutput[planner.Plan](t, runCommand(t, input, "repack -o json "+args))
}

func TestLastReplicaIsHandedOverOrStays(t *testing.T) {
	surging := twoNodeCluster + surgingWorkloadYAML(surgeStrategy, "a")
	moves := decodeOutput[struct{ Moves []map[string]json.RawMessage }](t, runCommand(t, surging, "repack -o json")).Moves
	require.Len(t, moves, 1)
	assert.Equal(t, "true", string(moves[0]["handover"]))
	assert.Contains(t, runCommand(t, surging, "repack").stdout, "handover")

	recreated := twoNodeCluster + surgingWorkloadYAML("type: Recreate", "a")
	plan := planWithDefaultRules(t, recreated, "")
	assert.Contains(t, findSkipReason(plan, "a"), "last Ready replica")
	assert.Equal(t, []planner.Blocker{{Allow: []string{"downtime"}, Pods: 1, Nodes: 1, Frees: 1}}, plan.Blockers)
	assert.Equal(t, []string{"a"}, planWithDefaultRules(t, recreated, "--allow downtime").Freed)
}

func TestColocationNeedsItsAllowance(t *testing.T) {
	input := twoNodeCluster + surgingWorkloadYAML(surgeStrategy, "a", "b")
	assert.Contains(t, findSkipReason(planWithDefaultRules(t, input, ""), "a"), "--allow colocation")
	assert.Equal(t, []string{"a"}, planWithDefaultRules(t, input, "--allow colocation").Freed)
}

func TestSelectorsExcludeWorkloadsAndNamespaces(t *testing.T) {
	input := twoNodeCluster + surgingWorkloadYAML(surgeStrategy, "a")
	for args, expectedMoves := range map[string]int{
		"--exclude-workloads=":           1,
		"--exclude-workloads team=blue":  1,
		"--exclude-workloads team=red":   0, // a label of the Deployment
		"--exclude-workloads tier=front": 0, // a label of the pod that no selector in the input reads

		"--exclude-namespaces kubernetes.io/metadata.name=shop":    1,
		"--exclude-namespaces kubernetes.io/metadata.name=default": 0,
	} {
		assert.Len(t, planWithDefaultRules(t, input, args).Moves, expectedMoves, args)
	}
}

func TestDumpWithoutBudgetsCausesWarning(t *testing.T) {
	input := twoNodeCluster + surgingWorkloadYAML(surgeStrategy, "a")
	assert.Contains(t, runCommand(t, input, "repack").stderr, "no PodDisruptionBudget")
	assert.NotContains(t, runCommand(t, input+budgetYAML("other", 1), "repack").stderr, "no PodDisruptionBudget")
}

func TestFreedNodesAreListedAndNotCountedAgain(t *testing.T) {
	freedNodeYAML := func(name string) string {
		taint := fmt.Sprintf("spec: {taints: [{key: %s, value: v2.run.freed, effect: PreferNoSchedule}]}, status:", marks.FreeKey)
		return strings.Replace(cpuNodeYAML(name, ""), "status:", taint, 1)
	}
	input := freedNodeYAML("empty") + freedNodeYAML("a") + cpuNodeYAML("b", "") + barePodYAML("b", 1) + podYAML("p", "a", "cpu: 1")
	r := runForJSON[report.Report](t, input, "report")
	assert.Equal(t, []string{"empty"}, r.Freed)
	assert.Equal(t, []string{"a"}, r.Repack.Freed, "a freed node that has taken pods is a candidate again")
	assert.Contains(t, runForText(t, input, "report"), "Already freed")
	assert.Empty(t, runForJSON[planner.Plan](t, input, "repack --min-nodes 2").Freed, "a freed node does not count toward its pool's size")
	assert.Empty(t, runForJSON[planner.Plan](t, input+customPodYAML("q", "b", "cpu: 9", "", ""), "repack").Moves, "no pod moves onto a freed node")
}

package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/report"
)

func TestAWorkloadWithoutPodsCountsAsItsReplicas(t *testing.T) {
	cluster := nodesYAML(3, "", "cpu: 8") + podYAML("p", "n0", "cpu: 3")
	input := cluster + deploymentYAML("new", 20, "cpu: 2")
	r := runForJSON[report.Report](t, input, "report")
	assert.Len(t, r.Pending, 20)
	assert.Equal(t, 1, r.BoundPods)
	assert.Equal(t, []report.WorkloadFit{{Kind: "Deployment", Name: "default/new", Requests: "2 cpu", Replicas: 20, Fit: 10}}, r.WhatIf.Workloads)
	assert.Contains(t, runForText(t, input, "report"), "Deployment default/new 10 of 20 fit, at 2 cpu each add 3 nodes like n0")
	assert.Equal(t, 3, runForJSON[planner.Plan](t, input, "repack --for new").For.NodesToAdd)

	both := runForJSON[report.Report](t, cluster+deploymentYAML("a", 8, "cpu: 2")+deploymentYAML("b", 8, "cpu: 2"), "report").WhatIf.Workloads
	assert.Equal(t, 10, both[0].Fit+both[1].Fit, "no room is counted twice")
	assert.Contains(t, runForText(t, cluster+deploymentYAML("huge", 2, "cpu: 9"), "report"), "0 of 2 fit, at 9 cpu each unplaced 2 even with more nodes")

	dead := strings.Replace(nodeYAML("dead", "", "cpu: 8"), "status: {", "status: {conditions: [{type: Ready, status: Unknown}], ", 1)
	assert.Contains(t, runForText(t, input+dead, "report"), "10 of 20 fit")

	apart := strings.Replace(deploymentYAML("new", 5, "cpu: 1"), "spec: {containers", "spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: "+
		"[{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: new}}}]}}, containers", 1)
	assert.Contains(t, runForText(t, cluster+apart, "report"), "3 of 5 fit, at 1 cpu each add 2 nodes")
}

func autoscalerYAML(version string, minReplicas, maxReplicas int) string {
	return fmt.Sprintf("---\n{apiVersion: autoscaling/%s, kind: HorizontalPodAutoscaler, metadata: {name: w}, "+
		"spec: {scaleTargetRef: {kind: Deployment, name: w}, minReplicas: %d, maxReplicas: %d}}\n", version, minReplicas, maxReplicas)
}

func TestNewDaemonSetTakesItsShareOfEachSelectedNode(t *testing.T) {
	daemonSet := strings.NewReplacer("Deployment", "DaemonSet", "replicas: 1,", "", "spec: {containers", "spec: {nodeSelector: {os: linux}, containers").
		Replace(deploymentYAML("z-agent", 1, "cpu: 2"))
	cordoned := strings.Replace(nodeYAML("cordoned", "os: linux", "cpu: 4"), "status: {", "spec: {unschedulable: true}, status: {", 1)
	cluster := nodesYAML(2, "os: linux", "cpu: 4") + cordoned + nodeYAML("other", "", "cpu: 1") + podYAML("p", "n0", "cpu: 3")
	r := runForJSON[report.Report](t, cluster+daemonSet+deploymentYAML("api", 9, "cpu: 1"), "report")
	assert.Equal(t, 1, r.BoundPods)
	require.Len(t, r.WhatIf.Workloads, 2)
	api, agent := r.WhatIf.Workloads[0], r.WhatIf.Workloads[1]
	assert.Equal(t, 1+2+1, api.Fit)
	assert.Equal(t, []int{3, 2, 1}, []int{agent.Replicas, agent.Fit, agent.Unplaced})
	assert.Contains(t, agent.Reason, "default/z-agent-n0: 0/4 nodes are available: 1 Insufficient cpu")
	assert.Contains(t, runForText(t, smallCluster+daemonSet, "report"), "DaemonSet default/z-agent 0 of 0 fit: it selects no node")
}

func TestWhatIfNamesOtherKindsThatCreatePods(t *testing.T) {
	input := smallCluster
	for _, object := range []string{
		"apiVersion: monitoring.coreos.com/v1, kind: Prometheus, metadata: {name: k8s, namespace: monitoring}",
		"apiVersion: batch/v1, kind: CronJob, metadata: {name: backup}",
		"apiVersion: example.com/v1, kind: Database, metadata: {name: orders}, spec: {instances: 3}",
		"apiVersion: example.com/v1, kind: Database, metadata: {name: running, uid: u}, spec: {instances: 3}",
		"apiVersion: argoproj.io/v1alpha1, kind: Rollout, metadata: {name: r}, spec: {workloadRef: {name: absent}}",
		"apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: k8s}, spec: {endpoints: []}",
		"apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: d}, spec: {replicas: {}}",
	} {
		input += "---\n{" + object + "}\n"
	}
	assert.Contains(t, runForJSON[report.Report](t, input, "report").Warnings,
		"these objects may create pods, which are not counted: CronJob backup, Database orders, Prometheus monitoring/k8s, Rollout default/r")
}

func TestWhatIfReplicaCounts(t *testing.T) {
	as := func(kind, spec string) string {
		w := strings.Replace(deploymentYAML("w", 3, "cpu: 1"), "Deployment", kind, 1)
		if kind == "Job" {
			w = strings.Replace(w, "apps/v1", "batch/v1", 1)
		}
		return strings.Replace(w, "spec: {replicas: 3,", spec, 1)
	}
	podOf := func(kind, name string) string {
		return customPodYAML("w-0", "n0", "cpu: 1", fmt.Sprintf("labels: {app: w}, ownerReferences: [{apiVersion: apps/v1, kind: %s, name: %s, controller: true}]", kind, name), "")
	}
	three := deploymentYAML("w", 3, "cpu: 1")
	rollout := strings.Replace(as("Rollout", "spec: {replicas: 3,"), "apps/v1", "argoproj.io/v1alpha1", 1)
	for input, expected := range map[string]int{
		three:                                 3,
		three + podOf("ReplicaSet", "w-5d9c"): 2,
		three + podOf("ReplicaSet", "other-5d9c"):                                                      3, // and none takes the name w-0
		three + customPodYAML("q", "n0", "", "labels: {app: w}", ""):                                   2,
		as("Deployment", "spec: {"):                                                                    1,
		as("Deployment", "spec: {replicas: 0,"):                                                        0,
		as("StatefulSet", "spec: {replicas: 2,"):                                                       2,
		as("StatefulSet", "spec: {") + podOf("StatefulSet", "w"):                                       0,
		as("Job", "spec: {parallelism: 9, completions: 4,"):                                            4,
		as("Job", "status: {conditions: [{type: Complete, status: 'True'}]}, spec: {"):                 0,
		as("DaemonSet", "spec: {"):                                                                     0,
		three + autoscalerYAML("v2", 6, 9):                                                             6,
		three + autoscalerYAML("v1", 1, 2):                                                             2,
		three + autoscalerYAML("v2", 6, 9) + podOf("ReplicaSet", "w-5d9c"):                             5,
		as("Deployment", "spec: {replicas: 0,") + autoscalerYAML("v2", 6, 9):                           0,
		as("Deployment", "status: {replicas: 3}, spec: {replicas: 3,") + podOf("ReplicaSet", "w-5d9c"): 0,
		as("Job", "status: {succeeded: 1}, spec: {parallelism: 3,"):                                    0,
		rollout:                                 3,
		rollout + podOf("ReplicaSet", "w-5d9c"): 2,
		as("Deployment", "spec: {replicas: 0,") + "---\n{apiVersion: argoproj.io/v1alpha1, kind: Rollout, metadata: {name: r}, spec: {replicas: 4, workloadRef: {name: w}}}\n": 4,
		three + strings.Replace(as("ReplicaSet", "spec: {replicas: 3,"), "name: w}", "name: w-1, "+fmt.Sprintf(ownerFormat, "apps/v1", "Deployment")+"}", 1):                   3,
	} {
		assert.Len(t, runForJSON[explainOutput](t, nodesYAML(1, "", "cpu: 8")+input, "explain").Pods, expected, input)
	}
	assert.Contains(t, runCommand(t, smallCluster+deploymentYAML("w", 2_000_000_000, "cpu: 1"), "report").stderr, `Deployment "default/w": its 2000000000 replicas`)
}

func TestACatalogueOffersTypesThatTheClusterLacks(t *testing.T) {
	catalog := " --catalog " + writeTempFile(t, "types.csv", "type,cpu,memory,arch,price\nlarge,16,64,amd64,1\nsmall,4,16,amd64,0.3\n"+
		"expensive,4,16,amd64,0.5\narm,4,16,arm64,0.1\nhuge,64,256,amd64,4\n")
	input := nodesYAML(1, "node.kubernetes.io/instance-type: large, kubernetes.io/arch: amd64", "cpu: 16, memory: 64Gi") + podYAML("p", "n0", "cpu: 2")
	replaced := runForJSON[planner.Plan](t, input, "repack --replace"+catalog)
	assert.Equal(t, []string{"n0"}, replaced.Freed)
	require.Len(t, replaced.Add, 1)
	assert.Equal(t, "small", replaced.Add[0].InstanceType)
	assert.InDelta(t, 0.7, replaced.Savings, 1e-9)

	input += podYAML("big", "", "cpu: 40")
	assert.Contains(t, runForText(t, input, "repack --for big"+catalog), "add 1 node of type huge")
	assert.Zero(t, runForJSON[planner.Plan](t, input, "repack --for big").For.NodesToAdd)
	assert.Contains(t, runCommand(t, input, "repack --prices a"+catalog).stderr, "[catalog prices] were all set")
}

func TestSpotNodeReplacesOnDemandNode(t *testing.T) {
	nodeWithCapacityType := func(name, how string) string {
		return nodeYAML(name, "node.kubernetes.io/instance-type: c6, karpenter.sh/capacity-type: "+how, "cpu: 4") + podYAML("on-"+name, name, "cpu: 3")
	}
	prices := writeTempFile(t, "prices.yaml", "c6: {on-demand: 3, spot: 1}")
	actual := runForJSON[planner.Plan](t, nodeWithCapacityType("a", "on-demand")+nodeWithCapacityType("b", "spot"), "repack --replace --prices "+prices)
	assert.Equal(t, []string{"a"}, actual.Freed)
	require.Len(t, actual.Add, 1)
	assert.Equal(t, "spot", actual.Add[0].CapacityType)
}

package kube_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/repack"
)

// planWithOptions consolidates s with exactly opts, and verifies the plan.
func planWithOptions(t *testing.T, s fixture, opts kube.MobilityOptions) *repack.Plan {
	t.Helper()
	a := newAdapter(t, s...)
	planner, err := repack.NewPlanner(a.Cluster(), a.Mobility(opts).PlanOptions())
	require.NoError(t, err)
	var plan repack.Plan
	require.NoError(t, planner.Consolidate(t.Context(), &plan))
	require.NoError(t, planner.Verify(&plan))
	return &plan
}

func markUnready(pod *v1.Pod) *v1.Pod {
	pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionFalse}}
	return pod
}

var byDeployment = ownedBy("ReplicaSet", "web-7f") + "labels: {app: web, pod-template-hash: 7f}, "

func newDeployment(metadata, spec, status string) *appsv1.Deployment {
	return decodeObject[appsv1.Deployment](`metadata: {name: web, ` + metadata + `}, spec: {` + spec + `}, status: {` + status + `}`)
}

func TestWorkloadRulesComeFromTheController(t *testing.T) {
	const zoneSpread = "topologySpreadConstraints: [{topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}]"
	web := newCPUPod("p", "a", 1, byDeployment, "")
	for name, c := range map[string]struct {
		objects  fixture
		expected repack.Workload
	}{
		"default strategy": {fixture{web, newDeployment("", "replicas: 11", "")}, repack.Workload{Replicas: 11, MaxUnavailable: 2}},
		"explicit zero": {
			fixture{web, newDeployment("", "replicas: 3, strategy: {rollingUpdate: {maxUnavailable: 0%}}", "")},
			repack.Workload{Replicas: 3, RequireHandover: true},
		},
		"rounded to zero": {fixture{web, newDeployment("", "replicas: 3", "")}, repack.Workload{Replicas: 3}},
		"recreate":        {fixture{web, newDeployment("", "replicas: 11, strategy: {type: Recreate}", "")}, repack.Workload{Replicas: 11}},
		"budget":          {fixture{web, webBudget("maxUnavailable: 1", "")}, repack.Workload{Replicas: 1, HasBudget: true}},
		"no owner object": {fixture{web, newCPUPod("pending", "", 1, byDeployment, "")}, repack.Workload{Replicas: 2}},
		"zone spread":     {fixture{newCPUPod("p", "a", 1, byDeployment, zoneSpread)}, repack.Workload{Replicas: 1, PrefersZones: true}},
		"StatefulSet": {
			fixture{newCPUPod("p", "a", 1, ownedBy("StatefulSet", "db"), ""), newCPUPod("db-1", "a", 1, ownedBy("StatefulSet", "db")+beingDeleted, "")},
			repack.Workload{Replicas: 2, Quorum: true},
		},
	} {
		a := newAdapter(t, newNodes("a").with(c.objects...)...)
		o := a.Mobility(kube.MobilityOptions{}).PlanOptions()
		assert.Equal(t, c.expected, o.Workloads[o.Item(lookupPod(t, a, "p").Placement).Workload], name)
	}
}

func TestTheLastReplicaMovesOnlyByHandover(t *testing.T) {
	autoscaler := decodeObject[autoscalingv1.HorizontalPodAutoscaler](`metadata: {name: h}, spec: {scaleTargetRef: {kind: Deployment, name: web}}`)
	for name, c := range map[string]struct {
		objects  fixture
		canSurge bool
	}{
		"rolling update":  {fixture{newDeployment("", "replicas: 1", "")}, true},
		"no owner object": {nil, false},
		"recreate":        {fixture{newDeployment("", "replicas: 1, strategy: {type: Recreate}", "")}, false},
		"no surge":        {fixture{newDeployment("", "replicas: 1, strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}", "")}, false},
		"paused":          {fixture{newDeployment("", "replicas: 1, paused: true", "")}, false},
		"rolling out":     {fixture{newDeployment("", "replicas: 1", "replicas: 2, updatedReplicas: 1")}, false},
		"operator":        {fixture{newDeployment(controlledBy("example.com/v1", "App"), "replicas: 1", "")}, false},
		"autoscaled":      {fixture{newDeployment("", "replicas: 1", ""), autoscaler}, false},
	} {
		s := newNodes("a", "b").with(newPinnedPod("b", 1), newCPUPod("p", "a", 1, byDeployment, "")).with(c.objects...)
		if plan := planWithOptions(t, s, kube.MobilityOptions{}); c.canSurge {
			require.Len(t, plan.Moves, 1, name)
			assert.True(t, plan.Moves[0].Handover, name)
		} else {
			assert.Empty(t, plan.Moves, name)
		}
		assert.Equal(t, []string{"a"}, planWithOptions(t, s, kube.MobilityOptions{Downtime: true}).Freed, name)
	}
}

func TestAnOrderedStatefulSetWaitsForEarlierMembers(t *testing.T) {
	member := ownedBy("StatefulSet", "db")
	for name, c := range map[string]struct {
		first  runtime.Object
		policy string
		pinned bool
	}{
		"ready":    {newCPUPod("db-0", "a", 1, member, ""), "", false},
		"unready":  {markUnready(newCPUPod("db-0", "a", 1, member, "")), "", true},
		"missing":  {nil, "podManagementPolicy: OrderedReady", true},
		"parallel": {nil, "podManagementPolicy: Parallel", false},
		"start 1":  {nil, "ordinals: {start: 1}", false},
	} {
		a := newAdapter(t, newNodes("a").with(c.first, newCPUPod("db-1", "a", 1, member, ""),
			decodeObject[appsv1.StatefulSet](`metadata: {name: db}, spec: {replicas: 2, `+c.policy+`}`))...)
		assert.Equal(t, c.pinned, a.Mobility(kube.MobilityOptions{}).WhyPinned(lookupPod(t, a, "db-1").Placement) != "", name)
	}
}

func TestAPodIsPlannedWithTheSpecOfItsReplacement(t *testing.T) {
	const outdated = "labels: {controller-revision-hash: r1}, "
	template := func(cpu int, spec string) string {
		return fmt.Sprintf("template: {spec: {containers: [{name: c, resources: {requests: {cpu: %d}}}], %s}}, ", cpu, spec)
	}
	tolerates := "tolerations: [{key: dedicated, operator: Exists}], "
	for name, c := range map[string]struct {
		metadata, setSpec string
		moves             bool
	}{
		"same template":     {"", template(2, tolerates), true},
		"fills the node":    {outdated, template(5, tolerates), true},
		"larger":            {outdated, template(6, tolerates), false},
		"resized in place":  {"labels: {controller-revision-hash: r2}", template(6, tolerates), false},
		"sized by a VPA":    {"annotations: {vpaUpdates: x}", template(6, tolerates), true},
		"below a partition": {outdated, template(6, "") + "updateStrategy: {rollingUpdate: {partition: 1}}", true},
		"new selector":      {outdated, template(2, tolerates+"nodeSelector: {disk: ssd}"), false},
		"lost toleration":   {outdated, template(2, ""), false},
		"new claim":         {outdated, template(2, tolerates+formatClaimVolumes("logs")), false},
	} {
		s := newNodes("a").with(editNode("b", "", "taints: [{key: dedicated, effect: NoSchedule}]", ""), newPinnedPod("b", 5),
			newCPUPod("db-0", "a", 2, ownedBy("StatefulSet", "db")+c.metadata, tolerates),
			decodeObject[appsv1.StatefulSet](`metadata: {name: db}, status: {updateRevision: r2}, spec: {replicas: 1, `+c.setSpec+`}`))
		assert.Equal(t, c.moves, len(planWithOptions(t, s, kube.MobilityOptions{Downtime: true}).Moves) == 1, name)
	}
}

func TestAControllerThatCannotCreatePodsPinsThem(t *testing.T) {
	for status, pinned := range map[string]bool{"True": true, "False": false} {
		a := newAdapter(t, newNodes("a").with(newCPUPod("p", "a", 1, byReplicaSet, ""), decodeObject[appsv1.ReplicaSet](
			`metadata: {name: rs}, status: {conditions: [{type: ReplicaFailure, status: "`+status+`", message: exceeded quota}]}`))...)
		reason := a.Mobility(kube.MobilityOptions{}).WhyPinned(lookupPod(t, a, "p").Placement)
		assert.Equal(t, pinned, reason == "belongs to a controller that cannot create pods: exceeded quota", reason)
	}
}

func TestEvictionsStayWithinTheRetriesOfAJob(t *testing.T) {
	const (
		ignoreEviction = "{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}"
		failOnAnyCode  = "{action: FailJob, onExitCodes: {operator: NotIn, values: [42]}}"
		failOnOneCode  = "{action: FailJob, onExitCodes: {operator: In, values: [42]}}"
	)
	rules := func(list string) string { return "podFailurePolicy: {rules: [" + list + "]}" }
	for spec, frees := range map[string]bool{
		"":                        true,
		"backoffLimit: 4":         true,
		"backoffLimit: 3":         false,
		"backoffLimitPerIndex: 2": true,
		"backoffLimitPerIndex: 1": false,
		rules(failOnOneCode):      true,
		rules(failOnAnyCode):      false,
		rules(failOnAnyCode + ", " + ignoreEviction):                            false,
		"backoffLimit: 0, " + rules(ignoreEviction+", "+failOnAnyCode):          true,
		rules("{action: FailJob, onPodConditions: [{type: DisruptionTarget}]}"): false,
	} {
		s := newNodes("a", "b").with(newPinnedPod("b", 1), decodeObject[batchv1.Job](`metadata: {name: j}, status: {failed: 1}, spec: {`+spec+`}`))
		for _, name := range []string{"p", "q", "r"} {
			s = s.with(newCPUPod(name, "a", 1, ownedBy("Job", "j")+"annotations: {batch.kubernetes.io/job-index-failure-count: '1'}", ""))
		}
		assert.Equal(t, frees, len(planWithOptions(t, s, kube.MobilityOptions{Jobs: true}).Freed) == 1, spec)
	}
}

func TestAPodStaysOnItsPlatform(t *testing.T) {
	const anyArch = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" +
		"{matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}]}]}}}"
	for name, c := range map[string]struct {
		labels, spec string
		sibling      runtime.Object
		moves        bool
	}{
		"same platform":      {"kubernetes.io/arch: amd64", "", nil, true},
		"other architecture": {"kubernetes.io/arch: arm64", "", nil, false},
		"other OS":           {"kubernetes.io/os: windows", "", nil, false},
		"selected":           {"kubernetes.io/arch: arm64", anyArch, nil, true},
		"ready sibling":      {"kubernetes.io/arch: arm64", "", newCPUPod("q", "b", 1, byReplicaSet, ""), true},
		"crashing sibling":   {"kubernetes.io/arch: arm64", "", markUnready(newCPUPod("q", "b", 1, byReplicaSet, "")), false},
	} {
		s := newNodes("a kubernetes.io/os: linux, kubernetes.io/arch: amd64", "b "+c.labels).
			with(newPinnedPod("b", 1), newCPUPod("p", "a", 1, byReplicaSet, c.spec), c.sibling)
		assert.Equal(t, c.moves, len(s.planConsolidation(t, kube.MobilityOptions{}).Freed) == 1, name)
	}
}

func TestMissingRequestsTakeCapacityOnlyInPlans(t *testing.T) {
	for anchorCPU, moves := range map[int]bool{9: true, 10: false} {
		s := newNodes("a", "b").with(newPinnedPod("b", anchorCPU), newRunningPod("p", byReplicaSet, ""))
		a := newAdapter(t, s...)
		assert.Equal(t, moves, len(planConsolidation(t, a, kube.MobilityOptions{}).Moves) == 1, "%d cpu in use", anchorCPU)
		assert.Zero(t, requestedAmount(t, a, "a", "cpu"))
	}
}

func TestPlanningShapesAreReleased(t *testing.T) {
	pod := newRunningPod("p", byReplicaSet, "")
	a := newAdapter(t, newNode("a", ""), pod)
	shape := a.Mobility(kube.MobilityOptions{}).PlanOptions().Item(lookupPod(t, a, "p").Placement).Shape
	a.Mobility(kube.MobilityOptions{Jobs: true})
	_, alive := a.Cluster().Request(shape)
	assert.True(t, alive, "an earlier Mobility of the same objects stays valid")

	require.NoError(t, a.Delete(pod))
	a.Mobility(kube.MobilityOptions{})
	_, alive = a.Cluster().Request(shape)
	assert.False(t, alive)
}

func TestCapacityIsKeptForPendingPodsThatFit(t *testing.T) {
	for name, c := range map[string]struct {
		pending *v1.Pod
		frees   bool
	}{
		"fits only there": {newCPUPod("new", "", 6, "", ""), false},
		"fits elsewhere":  {newCPUPod("new", "", 5, "", ""), true},
		"fits nowhere":    {newCPUPod("new", "", 11, "", ""), true},
		"gated":           {newCPUPod("new", "", 6, "", "schedulingGates: [{name: g}]"), true},
	} {
		plan := planWithOptions(t, newNodes("a", "b").with(newPinnedPod("b", 5), c.pending), kube.MobilityOptions{})
		assert.Equal(t, c.frees, len(plan.Freed) == 1, name)
	}
}

func TestATerminatingPodDoesNotCloseANode(t *testing.T) {
	a := newAdapter(t, newNodes("a", "b").with(editNode("old", "", "unschedulable: true", ""), newPinnedPod("a", 1),
		newCPUPod("web", "b", 1, byReplicaSet, ""), newCPUPod("db-0", "old", 6, ownedBy("StatefulSet", "db")+beingDeleted, ""))...)
	assert.ElementsMatch(t, []string{"b", "old"}, planConsolidation(t, a, kube.MobilityOptions{}).Freed)
	replacing := a.Mobility(kube.MobilityOptions{}).Replacing()
	require.Len(t, replacing, 1)
	request, _ := a.Cluster().Request(replacing[0].Shape)
	assert.Equal(t, "db-0", replacing[0].Name)
	assert.False(t, request.Terminating)
}

func TestSelectorsExcludeWorkloadsAndNamespaces(t *testing.T) {
	namespace := decodeObject[v1.Namespace](`metadata: {name: default, labels: {team: data}}`)
	for _, c := range []struct {
		workloads, namespaces string
		namespace             runtime.Object
		pinned                bool
	}{
		{"app=web", "", nil, true},
		{"tier=critical", "", nil, true},
		{"app=db", "", nil, false},
		{"", "kubernetes.io/metadata.name=default", nil, true},
		{"", "kubernetes.io/metadata.name=other", nil, false},
		{"", "team=data", namespace, true},
		{"", "team=web", namespace, false},
		{"", "team=web", nil, true},
	} {
		var opts kube.MobilityOptions
		var err error
		if c.workloads != "" {
			opts.ExcludeWorkloads, err = labels.Parse(c.workloads)
		} else {
			opts.ExcludeNamespaces, err = labels.Parse(c.namespaces)
		}
		require.NoError(t, err)
		a := newAdapter(t, newNodes("a").with(newCPUPod("p", "a", 1, byDeployment, ""), newDeployment("labels: {tier: critical}", "", ""), c.namespace)...)
		assert.Equal(t, c.pinned, a.Mobility(opts).WhyPinned(lookupPod(t, a, "p").Placement) != "", "%+v", c)
	}
}

func TestNodesThatMustNotBeFreed(t *testing.T) {
	volume := func(source, key, phase string) runtime.Object {
		return decodeObject[v1.PersistentVolume](`metadata: {name: pv}, status: {phase: ` + phase + `}, spec: {` + source + `, nodeAffinity: {required: {
			nodeSelectorTerms: [{matchExpressions: [{key: ` + key + `, operator: In, values: [a]}]}]}}}`)
	}
	for _, c := range []struct {
		labels   string
		other    runtime.Object
		expected string
	}{
		{"", volume("local: {path: /d}", "kubernetes.io/hostname", "Bound"), `holds the local volume "pv"`},
		{"", volume("local: {path: /d}", "kubernetes.io/hostname", "Available"), ""},
		{"topology.topolvm.io/node: a", volume("csi: {driver: d}", "topology.topolvm.io/node", "Bound"), `holds the local volume "pv"`},
		{"topology.kubernetes.io/zone: a", volume("csi: {driver: d}", "topology.kubernetes.io/zone", "Bound"), ""},
		{"type: virtual-kubelet", nil, "is a virtual node"},
		{"eks.amazonaws.com/compute-type: fargate", nil, "is a virtual node"},
		{"karpenter.sh/nodepool: main", nil, "has not been initialized by Karpenter"},
	} {
		a := newAdapter(t, newNodes("a "+c.labels).with(c.other)...)
		assert.Equal(t, c.expected, a.Mobility(kube.MobilityOptions{}).WhyKept(nodeID(t, a, "a")), c.labels)
	}
}

func TestABalancedNodePoolKeepsNodesThatCostTooMuchToDisrupt(t *testing.T) {
	const inPool = " karpenter.sh/nodepool: main, karpenter.sh/initialized: 'true'"
	for cost, kept := range map[int]bool{0: false, 1 << 30: true} {
		a := newAdapter(t, newNodes("a"+inPool, "b"+inPool, "c"+inPool).with(
			karpenterPool("disruption: {consolidationPolicy: Balanced, budgets: [{nodes: 100%}]}"),
			newCPUPod("p", "a", 1, byReplicaSet+fmt.Sprintf("annotations: {karpenter.sh/disruption-cost: '%d'}", cost), ""))...)
		assert.Equal(t, kept, a.Mobility(kube.MobilityOptions{}).WhyKept(nodeID(t, a, "a")) != "", "cost %d", cost)
	}
}

func TestAlignedPodsAvoidNodesWhoseTopologyIsNotModelled(t *testing.T) {
	for _, c := range []struct {
		node, policy, requests string
		moves                  bool
	}{
		{"a", "single-numa-node", "nvidia.com/gpu: 1", false},
		{"b", "restricted", "nvidia.com/gpu: 1", false},
		{"b", "best-effort", "nvidia.com/gpu: 1", true},
		{"b", "single-numa-node", "cpu: 2", true},
	} {
		pod := newPod("p", "a", c.requests)
		pod.OwnerReferences = newCPUPod("p", "a", 1, byReplicaSet, "").OwnerReferences
		topology := decodeObject[unstructured.Unstructured](`apiVersion: topology.node.k8s.io/v1alpha2, kind: NodeResourceTopology,
			metadata: {name: ` + c.node + `}, attributes: [{name: topologyManagerPolicy, value: ` + c.policy + `}],
			zones: [{resources: [{name: cpu}, {name: nvidia.com/gpu}]}]`)
		assert.Equal(t, c.moves, len(newNodes("a", "b").with(newPinnedPod("b", 1), pod, topology).planConsolidation(t, kube.MobilityOptions{}).Moves) == 1, "%+v", c)
	}
}

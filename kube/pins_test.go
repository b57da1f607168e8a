package kube_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube"
)

func controlledBy(apiVersion, kind string) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: o, controller: true}], ", apiVersion, kind)
}

func TestEachPinSaysWhatLiftsIt(t *testing.T) {
	const (
		fixed            = `metadata: {name: o}, spec: {template: {spec: {nodeName: a}}}`
		safe             = "annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: '%s'}"
		lastTry          = `metadata: {name: o}, status: {failed: 2}, spec: {backoffLimit: 2, %s}`
		ignoresEvictions = `podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}`
	)
	replica, job := controlledBy("apps/v1", "ReplicaSet"), controlledBy("batch/v1", "Job")
	for _, c := range []struct {
		metadata, spec string
		others         fixture
		expected       kube.Pin // with a part of the reason
	}{
		{controlledBy("ray.io/v1", "RayCluster"), "", nil, kube.Pin{Reason: "RayCluster", Allow: kube.AllowCustomOwners}},
		{controlledBy("v1", "Pod"), "", nil, kube.Pin{Reason: "kind Pod", Allow: kube.AllowCustomOwners}},
		{controlledBy("apps.kruise.io/v1beta1", "StatefulSet"), "", nil, kube.Pin{Reason: "may not re-create", Allow: kube.AllowCustomOwners}},
		{controlledBy("tekton.dev/v1", "TaskRun") + fmt.Sprintf(safe, "true"), "", nil, kube.Pin{}},
		{controlledBy("tekton.dev/v1", "TaskRun") + fmt.Sprintf(safe, "True"), "", nil, kube.Pin{Reason: "TaskRun", Allow: kube.AllowCustomOwners}},
		{controlledBy("v1", "ReplicationController"), "", nil, kube.Pin{}},
		{controlledBy("example.com/v1", "Agent") + "annotations: {cluster-autoscaler.kubernetes.io/daemonset-pod: 'true'}", "", nil, kube.Pin{}},
		{replica + "annotations: {descheduler.alpha.kubernetes.io/prefer-no-eviction: ''}", "", nil, kube.Pin{Reason: "prefer-no-eviction"}},
		{replica, "priorityClassName: system-node-critical", nil, kube.Pin{Reason: "system-critical", Allow: kube.AllowSystemCritical}},
		{
			replica, "volumes: [{name: v, ephemeral: {}}]", newBoundCSIVolume("p-v", "ReadWriteOnce", ""),
			kube.Pin{Reason: "local storage", Allow: kube.AllowLocalStorage},
		},
		{replica, "volumes: [{name: v, emptyDir: {}}]", nil, kube.Pin{Reason: "local storage", Allow: kube.AllowLocalStorage}},
		{
			replica, formatClaimVolumes("d"), fixture{newBoundCSIVolume("d", "ReadWriteOnce", "")[0], decodeObject[v1.PersistentVolume](`metadata: {name: d}, spec: {hostPath: {path: /d}}`)},
			kube.Pin{Reason: "local storage", Allow: kube.AllowLocalStorage},
		},
		{job, "", nil, kube.Pin{Reason: "Job", Allow: kube.AllowJobs}},
		{job + fmt.Sprintf(safe, "true"), "", fixture{decodeObject[batchv1.Job](fmt.Sprintf(lastTry, ""))}, kube.Pin{Reason: "no retry left"}},
		{job, "", fixture{decodeObject[batchv1.Job](fmt.Sprintf(lastTry, ignoresEvictions))}, kube.Pin{Reason: "Job", Allow: kube.AllowJobs}},
		{replica + fmt.Sprintf(safe, "true"), "", fixture{decodeObject[appsv1.ReplicaSet](fixed)}, kube.Pin{Reason: "its template names"}},
		{controlledBy("apps/v1", "StatefulSet"), "", fixture{decodeObject[appsv1.StatefulSet](fixed)}, kube.Pin{Reason: "its template names"}},
		{controlledBy("v1", "ReplicationController"), "", fixture{decodeObject[v1.ReplicationController](fixed)}, kube.Pin{Reason: "its template names"}},
		{ownedBy("ReplicaSet", "o-7f") + "labels: {pod-template-hash: 7f}", "", fixture{decodeObject[appsv1.Deployment](fixed)}, kube.Pin{Reason: "its template names"}},
		{replica, formatClaimVolumes("d"), nil, kube.Pin{Reason: `claim "d"`, Missing: "PersistentVolumeClaim"}},
		{replica, formatClaimVolumes("d"), newBoundCSIVolume("d", "ReadWriteOnce", "")[:1], kube.Pin{Reason: `volume "d"`, Missing: "PersistentVolume"}},
		{replica, selectsByTeam, nil, kube.Pin{Reason: "namespaceSelector", Missing: "Namespace"}},
		{replica, "schedulingGroup: {podGroupName: g}", nil, kube.Pin{Reason: "default/g", Missing: "PodGroup"}},
		{replica + "annotations: {pod-group-name: g}", "", fixture{customGroup("minMember: 1")}, kube.Pin{}},
		{replica + "annotations: {pod-group-name: g}", "", fixture{customGroup("minMember: 1, preemptibility: non-preemptible")}, kube.Pin{Reason: "non-preemptible"}},
	} {
		a := newAdapter(t, newNodes("a", "b").with(newCPUPod("p", "a", 1, c.metadata, c.spec), newPinnedPod("b", 1)).with(c.others...)...)
		pins := a.Mobility(kube.MobilityOptions{}).Pins(lookupPod(t, a, "p").Placement)
		assert.Equal(t, c.expected == kube.Pin{}, len(planConsolidation(t, a, kube.MobilityOptions{}).Freed) == 1, "%+v", c)
		if c.expected == (kube.Pin{}) {
			assert.Empty(t, pins, "%+v", c)
			continue
		}
		require.Len(t, pins, 1, "%+v", c)
		assert.Contains(t, pins[0].Reason, c.expected.Reason)
		assert.Equal(t, c.expected, kube.Pin{Reason: c.expected.Reason, Allow: pins[0].Allow, Missing: pins[0].Missing})
		for _, allowance := range kube.Allowances() {
			var opts kube.MobilityOptions
			require.NoError(t, opts.Allow(allowance))
			assert.Equal(t, allowance == c.expected.Allow, len(planConsolidation(t, a, opts).Freed) == 1, "%s: %+v", allowance, c)
		}
	}
	assert.ErrorContains(t, new(kube.MobilityOptions).Allow("all"), `"all" is unknown: expected one of jobs, gangs`)
}

func TestPinsWithoutAnAllowanceAreListedFirst(t *testing.T) {
	a := newAdapter(t, newNode("a", ""), newCPUPod("p", "a", 1, "", "priority: 2000000000, "+formatClaimVolumes("d")))
	assert.Equal(t, []kube.Pin{
		{Reason: "has no controller to re-create it"},
		{Reason: `has a constraint that is not modelled: volume claim "d", which is not in the input`, Missing: "PersistentVolumeClaim"},
		{Reason: "is system-critical", Allow: kube.AllowSystemCritical},
	}, a.Mobility(kube.MobilityOptions{}).Pins(lookupPod(t, a, "p").Placement))
}

func webBudget(spec, status string) *policyv1.PodDisruptionBudget {
	return decodeObject[policyv1.PodDisruptionBudget](`metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}, ` + spec + `}, status: {` + status + `}`)
}

func TestSystemCriticalPodsMoveWithinTheirBudget(t *testing.T) {
	s := newNodes("a", "b").with(newPinnedPod("b", 1), newCPUPod("dns", "a", 1, byReplicaSet+"labels: {app: web}", "priority: 2000000000"))
	allow := kube.MobilityOptions{SystemCritical: true}
	assert.Equal(t, []string{"a"}, s.with(webBudget("maxUnavailable: 1", "")).planConsolidation(t, allow).Freed)
	assert.Empty(t, s.with(webBudget("maxUnavailable: 0", "")).planConsolidation(t, allow).Freed)
}

func TestUnreadyPodsUnderAnExhaustedBudget(t *testing.T) {
	const short, healthy = "expectedPods: 3, currentHealthy: 1, desiredHealthy: 2", "expectedPods: 3, currentHealthy: 2, desiredHealthy: 2"
	unready := v1.PodStatus{Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionFalse}}}
	for i, c := range []struct {
		status v1.PodStatus
		budget runtime.Object
		goes   bool
	}{
		{unready, webBudget("unhealthyPodEvictionPolicy: AlwaysAllow", short), true},
		{v1.PodStatus{}, webBudget("unhealthyPodEvictionPolicy: AlwaysAllow", short), false},
		{unready, webBudget("unhealthyPodEvictionPolicy: IfHealthyBudget", short), false},
		{unready, webBudget("", short), false},
		{unready, webBudget("", healthy), true},
		{unready, webBudget("minAvailable: 1", ""), true},
		{unready, webBudget("minAvailable: 2", ""), false},
		{v1.PodStatus{Phase: v1.PodPending}, webBudget("", short), true},
	} {
		p := newCPUPod("p", "a", 1, byReplicaSet+"labels: {app: web}", "")
		p.Status = c.status
		plan := newNodes("a", "b").with(p, c.budget, newCPUPod("sound", "b", 1, "labels: {app: web}", "")).planConsolidation(t, kube.MobilityOptions{})
		assert.Equal(t, c.goes, len(plan.Freed) == 1, "case %d", i)
	}
}

func TestAZeroMobilityNamesItsConstructor(t *testing.T) {
	assert.PanicsWithValue(t, "kube: a Mobility must be made by Adapter.Mobility", func() { new(kube.Mobility).PlanOptions() })
}

func TestABudgetRefillsOnlyAsReplacementsBecomeReady(t *testing.T) {
	const web, safe = "labels: {app: web}, ", "annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: 'true'}"
	pair := func(metadata string) fixture {
		return newNodes("a").with(webBudget("maxUnavailable: 1", ""), newCPUPod("p", "a", 4, web+metadata, ""), newCPUPod("q", "a", 4, web+metadata, ""))
	}
	for metadata, refills := range map[string]bool{byReplicaSet: true, safe: false, controlledBy("ray.io/v1", "RayCluster") + safe: false} {
		plan := pair(metadata).with(newNode("b", ""), newPinnedPod("b", 1)).planConsolidation(t, kube.MobilityOptions{})
		assert.Equal(t, refills, len(plan.Freed) == 1, metadata)
	}
	for cpu, expected := range map[int]bool{6: true, 10: false} {
		_, fits := pair(byReplicaSet).with(newCPUPod("urgent", "", cpu, "", "")).findVictims(t, kube.MobilityOptions{})
		assert.Equal(t, expected, fits, "the budget allows one victim in all")
	}
}

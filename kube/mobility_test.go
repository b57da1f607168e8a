package kube_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/repack"
)

func ownedBy(kind, name string) string {
	return fmt.Sprintf("ownerReferences: [{kind: %s, name: %s, controller: true}], ", kind, name)
}

// newRunningPod returns a pod on node a, created at 08:00 and started at 09:00.
func newRunningPod(name, metadata, spec string) *v1.Pod {
	return decodeObject[v1.Pod](`metadata: {name: ` + name + `, creationTimestamp: "2026-03-02T08:00:00Z", ` + metadata + `},
		spec: {nodeName: a, containers: [{name: c}], ` + spec + `}, status: {startTime: "2026-03-02T09:00:00Z"}`)
}

var tenOClock = time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)

// evaluatePod returns the item of the pod p, and why it is pinned.
func evaluatePod(t *testing.T, opts kube.MobilityOptions, objects ...runtime.Object) (repack.Item, string) {
	a := newAdapter(t, append(objects, newNode("a", ""))...)
	m, placement := a.Mobility(opts), lookupPod(t, a, "p").Placement
	return m.PlanOptions().Item(placement), m.WhyPinned(placement)
}

func TestWhatMayMove(t *testing.T) {
	type options = kube.MobilityOptions
	const (
		safe         = "annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: 'true'}"
		scratch      = "volumes: [{name: tmp, emptyDir: {}}]"
		inGang       = "labels: {kueue.x-k8s.io/pod-group-name: g}, annotations: {kueue.x-k8s.io/pod-group-total-count: '2'}"
		doNotDisrupt = "annotations: {karpenter.sh/do-not-disrupt: '%s'}"
		daemon       = "daemon"
		critical     = "priorityClassName: system-cluster-critical"
	)
	replica, everything := ownedBy("ReplicaSet", "rs"), options{Jobs: true, Gangs: true, LocalStorage: true}
	for _, c := range []struct {
		metadata, spec string
		opts           options
		expected       string
	}{
		{replica, "", options{}, ""},
		{"ownerReferences: [{kind: ReplicaSet, name: rs}]", "", options{}, ""},
		{"ownerReferences: [{kind: ConfigMap, name: c}]", "", everything, "no controller"},
		{"", "", everything, "no controller"},
		{safe, scratch, options{}, ""},
		{ownedBy("DaemonSet", "d"), critical + ", " + scratch, options{MinAge: time.Hour}, daemon},
		{"annotations: {kubernetes.io/config.mirror: x}", "", options{}, daemon},
		{`deletionTimestamp: "2026-03-02T09:30:00Z"`, "", options{}, daemon},
		{replica, critical, everything, "system-critical"},
		{replica, "priority: 2000000000", everything, "system-critical"},
		{replica, "priority: 1999999999", options{}, ""},
		{replica + safe, critical, options{}, ""},
		{replica, scratch, options{}, "local storage"},
		{replica, "volumes: [{name: h, hostPath: {path: /x}}]", options{}, "local storage"},
		{replica, "volumes: [{name: shm, emptyDir: {medium: Memory}}]", options{}, ""},
		{replica, scratch, options{LocalStorage: true}, ""},
		{replica + "annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: 'x, tmp'}", scratch, options{}, ""},
		{replica + "annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: 'False'}", "", everything, "safe-to-evict=false"},
		{replica + fmt.Sprintf(doNotDisrupt, "true"), "", everything, "do-not-disrupt"},
		{replica + fmt.Sprintf(doNotDisrupt, "false"), "", options{}, ""},
		{replica + fmt.Sprintf(doNotDisrupt, "61m"), "", options{Now: tenOClock}, "do-not-disrupt"},
		{replica + fmt.Sprintf(doNotDisrupt, "60m"), "", options{Now: tenOClock}, ""},
		{ownedBy("DaemonSet", "d") + fmt.Sprintf(doNotDisrupt, "true"), "", options{}, "do-not-disrupt"},
		{ownedBy("DaemonSet", "d") + fmt.Sprintf(doNotDisrupt, "2h"), "", options{Now: tenOClock}, "do-not-disrupt"},
		{ownedBy("Job", "j"), "", options{Gangs: true}, "Job"},
		{ownedBy("PyTorchJob", "j"), "", options{}, "Job"},
		{ownedBy("Job", "j"), "", options{Jobs: true}, ""},
		{ownedBy("Job", "j") + inGang, "", options{Jobs: true}, "gang"},
		{ownedBy("Job", "j") + inGang, "", options{Gangs: true}, ""},
		{replica + "annotations: {kueue.x-k8s.io/workload: g, kueue.x-k8s.io/podset-required-topology: rack}", "", everything, "one rack"},
		{replica, "", options{Now: tenOClock, MinAge: 61 * time.Minute}, "younger"},
		{replica, "", options{Now: tenOClock, MinAge: time.Hour}, ""},
		{replica + safe, "resourceClaims: [{name: gpu}]", everything, `not modelled: DRA resource claim "gpu"`},
		{replica, "volumes: [{name: v, persistentVolumeClaim: {claimName: x}}]", everything, `not modelled: volume claim "x"`},
	} {
		item, why := evaluatePod(t, c.opts, newRunningPod("p", c.metadata, c.spec))
		assert.Equal(t, c.expected == daemon, item.Daemon, "%+v", c)
		assert.Equal(t, c.expected != daemon && c.expected != "", item.Pinned, "%+v: %s", c, why)
		if assert.Equal(t, item.Pinned, why != "") && item.Pinned {
			assert.Contains(t, why, c.expected)
		}
	}

	item, _ := evaluatePod(t, everything, newRunningPod("p", replica+inGang, "priority: 7"))
	assert.Equal(t, repack.Item{Group: "default/g", Priority: 7, Shape: item.Shape}, item)
}

func TestWhatStopsFirst(t *testing.T) {
	const claimed = "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"
	claim := func(modes string) runtime.Object {
		return decodeObject[v1.PersistentVolumeClaim](`metadata: {name: data}, spec: {volumeName: pv, accessModes: [` + modes + `]}`)
	}
	deployment := func(metadata, strategy string) runtime.Object {
		return decodeObject[appsv1.Deployment](`metadata: {` + metadata + `}, spec: {strategy: {type: ` + strategy + `}}`)
	}
	const scaler = `metadata: {name: hpa}, spec: {scaleTargetRef: {kind: Deployment, name: web}}`
	replicaSet := decodeObject[appsv1.ReplicaSet](`metadata: {name: rs, ` + ownedBy("Deployment", "web") + `}`)
	replica, hashed := ownedBy("ReplicaSet", "rs"), ownedBy("ReplicaSet", "web-5d8f")+"labels: {pod-template-hash: 5d8f}"
	for i, c := range []struct {
		metadata, spec string
		other          runtime.Object
		expected       bool
	}{
		{replica, "", nil, false},
		{ownedBy("StatefulSet", "db"), "", nil, true},
		{ownedBy("Job", "j"), "", nil, true},
		{replica, claimed, claim("ReadWriteOnce"), true},
		{replica, claimed, claim("ReadWriteOncePod"), true},
		{replica, claimed, claim("ReadWriteOnce, ReadWriteMany"), false},
		{replica, "", deployment("name: web", "Recreate"), true},
		{hashed, "", deployment("name: web", "Recreate"), true},
		{replica, "", deployment("name: web", "RollingUpdate"), false},
		{replica, "", deployment("name: web, namespace: other", "Recreate"), false},
		{replica, "", decodeObject[autoscalingv1.HorizontalPodAutoscaler](scaler), true},
		{hashed, "", decodeObject[autoscalingv2.HorizontalPodAutoscaler](scaler), true},
	} {
		objects := []runtime.Object{newRunningPod("p", c.metadata, c.spec), c.other, replicaSet, decodeObject[v1.PersistentVolume](`metadata: {name: pv}`)}
		item, why := evaluatePod(t, kube.MobilityOptions{Jobs: true}, objects...)
		assert.Equal(t, c.expected, item.StopFirst, "case %d", i)
		assert.Empty(t, why, "case %d", i)
	}
}

func TestOnlyAReadyPodIsCountedOnToComeBack(t *testing.T) {
	for ready, noReturn := range map[v1.ConditionStatus]bool{v1.ConditionTrue: false, v1.ConditionFalse: true} {
		pod := newRunningPod("p", ownedBy("ReplicaSet", "rs"), "")
		pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: ready}}
		item, _ := evaluatePod(t, kube.MobilityOptions{}, pod)
		assert.Equal(t, noReturn, item.NoReturn, "Ready is %s", ready)
	}
}

func TestDisruptionBudgets(t *testing.T) {
	const selector = "selector: {matchLabels: {app: web}}, "
	var pods []runtime.Object
	for _, name := range []string{"p", "q", "r", "s", "unready"} {
		pods = append(pods, newRunningPod(name, ownedBy("ReplicaSet", "rs")+"labels: {app: web}", ""))
	}
	pods[4].(*v1.Pod).Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionFalse}}
	pods = append(pods, newNode("a", ""), newRunningPod("gone", `labels: {app: web}, deletionTimestamp: "2026-03-02T09:30:00Z"`, ""))
	budget := func(metadata, spec, status string) *policyv1.PodDisruptionBudget {
		return decodeObject[policyv1.PodDisruptionBudget](`metadata: {name: b, ` + metadata + `}, spec: {` + spec + `}, status: {` + status + `}`)
	}
	const uncovered = -1
	for pdb, expected := range map[*policyv1.PodDisruptionBudget]int{
		budget("", selector+"minAvailable: 1", ""):                                             3,
		budget("", selector+"minAvailable: 50%", ""):                                           1,
		budget("", selector+"minAvailable: 9", ""):                                             0,
		budget("", selector+"maxUnavailable: 1", ""):                                           0,
		budget("", selector+"maxUnavailable: 50%", ""):                                         2,
		budget("", selector+"minAvailable: 9", "disruptionsAllowed: 2"):                        2,
		budget("generation: 1", selector+"minAvailable: 1", ""):                                0,
		budget("generation: 2", selector, "observedGeneration: 1, disruptionsAllowed: 2"):      0,
		budget("", "selector: {}, minAvailable: 2", ""):                                        2,
		budget("", "selector: {matchExpressions: [{key: app, operator: Exists}]}", ""):         0,
		budget("", "minAvailable: 1", ""):                                                      uncovered,
		budget("", "selector: {matchLabels: {app: web, aaa: x}}", ""):                          uncovered,
		budget("namespace: other", "selector: {matchLabels: {app: web}}, minAvailable: 1", ""): uncovered,
	} {
		a := newAdapter(t, append(pods, pdb)...)
		o := a.Mobility(kube.MobilityOptions{}).PlanOptions()
		if covering := o.Item(lookupPod(t, a, "p").Placement).Budgets; expected == uncovered {
			assert.Empty(t, covering, "%+v", pdb.Spec)
		} else {
			assert.Equal(t, []string{"default/b"}, covering, "%+v", pdb.Spec)
			assert.Equal(t, map[string]int{"default/b": expected}, o.Budgets, "%+v", pdb.Spec)
		}
		require.NoError(t, a.Delete(pdb))
		assert.Empty(t, a.Mobility(kube.MobilityOptions{}).PlanOptions().Budgets)
	}

	second := budget("", selector, "disruptionsAllowed: 2")
	second.Name = "c"
	_, why := evaluatePod(t, kube.MobilityOptions{}, pods[0], second, budget("", selector, "disruptionsAllowed: 2"))
	assert.Contains(t, why, "2 PodDisruptionBudgets")
	assert.ErrorContains(t, newAdapter(t).Set(budget("", selector+"minAvailable: half", "")), `"half" is neither a count nor a percentage`)
}

func TestWhichNodesAreKept(t *testing.T) {
	for metadata, expected := range map[string]string{
		"": "",
		"annotations: {cluster-autoscaler.kubernetes.io/scale-down-disabled: 'true'}":  "is annotated scale-down-disabled",
		"annotations: {cluster-autoscaler.kubernetes.io/scale-down-disabled: 'false'}": "",
		"annotations: {karpenter.sh/do-not-disrupt: 'true'}":                           "is annotated do-not-disrupt",
		"labels: {node-role.kubernetes.io/control-plane: ''}":                          "is part of the control plane",
	} {
		a := newAdapter(t, decodeObject[v1.Node](`metadata: {name: a, `+metadata+`}`))
		id, _ := a.Cluster().LookupNode("a")
		m := a.Mobility(kube.MobilityOptions{})
		assert.Equal(t, expected, m.WhyKept(id))
		assert.Equal(t, expected == "", m.PlanOptions().Candidates.Has(id))
	}
}

func TestAPodThatArrivesLaterOrIsReservedStays(t *testing.T) {
	pending := newRunningPod("q", ownedBy("ReplicaSet", "other"), "")
	pending.Spec.NodeName = ""
	a := newAdapter(t, newNode("a", ""), pending)
	m := a.Mobility(kube.MobilityOptions{})
	setObjects(t, a, newRunningPod("p", ownedBy("ReplicaSet", "rs"), ""))
	id, _ := a.Cluster().LookupNode("a")
	require.NoError(t, a.Reserve(lookupPod(t, a, "q"), fit.Pick{Node: id}))
	for _, p := range []fit.Placement{lookupPod(t, a, "p").Placement, lookupPod(t, a, "q").Placement, {}} {
		assert.True(t, m.PlanOptions().Item(p).Pinned)
	}
}

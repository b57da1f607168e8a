package kube_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube"
)

func TestEveryControlPlaneRoleIsKept(t *testing.T) {
	for labels, kept := range map[string]bool{
		"node-role.kubernetes.io/etcd: 'true'":         true,
		"node-role.kubernetes.io/controlplane: 'true'": true,
		"node-role.kubernetes.io/master: ''":           true,
		"kubernetes.io/role: master":                   true,
		"node-role.kubernetes.io/etcd: 'false'":        false,
		"node-role.kubernetes.io/worker: 'true'":       false,
	} {
		a := newAdapter(t, newNodes("a "+labels)...)
		assert.Equal(t, kept, len(planConsolidation(t, a, kube.MobilityOptions{}).Freed) == 0, labels)
		assert.Equal(t, kept, len(a.NodeTemplates()) == 0, labels)
	}
}

func TestUnreadyAndDepartingNodesTakeNothing(t *testing.T) {
	const tainted = "taints: [{key: %s, effect: NoSchedule}]"
	for _, c := range []struct{ metadata, spec, status, expected string }{
		{"", "", "conditions: [{type: Ready, status: 'True'}]", ""},
		{"", fmt.Sprintf(tainted, "dedicated"), "", ""},
		{"", "", "conditions: [{type: Ready, status: Unknown}]", "is not ready"},
		{"", "", "conditions: [{type: NetworkUnavailable, status: 'True'}]", "is not ready"},
		{"", fmt.Sprintf(tainted, "node.kubernetes.io/unreachable"), "", "is not ready"},
		{"", fmt.Sprintf(tainted, "node.cilium.io/agent-not-ready"), "", "is not ready"},
		{beingDeleted, "", "", "is already being removed"},
		{"", fmt.Sprintf(tainted, "ToBeDeletedByClusterAutoscaler"), "", "is already being removed"},
		{"", fmt.Sprintf(tainted, "karpenter.sh/disrupted"), "", "is already being removed"},
		{"", "unschedulable: true", "", "is cordoned"},
	} {
		a := newAdapter(t, newNodes("a").with(editNode("b", c.metadata, c.spec, c.status), newPinnedPod("b", 1),
			newCPUPod("p", "a", 1, byReplicaSet, "tolerations: [{operator: Exists}]"))...)
		assert.Equal(t, c.expected, a.Mobility(kube.MobilityOptions{}).WhyClosed(nodeID(t, a, "b")))
		assert.Equal(t, c.expected == "", len(planConsolidation(t, a, kube.MobilityOptions{}).Moves) == 1, "%+v", c)
	}
}

func TestAnUnreachableNodeIsNotFreed(t *testing.T) {
	a := newAdapter(t, newNodes("a").with(newPinnedPod("a", 1),
		editNode("silent", "", "", "conditions: [{type: Ready, status: Unknown}]"), newCPUPod("db-0", "silent", 1, ownedBy("StatefulSet", "db"), ""))...)
	m := a.Mobility(kube.MobilityOptions{})
	assert.Equal(t, "is not ready", m.WhyKept(nodeID(t, a, "silent")))
	assert.Contains(t, m.WhyPinned(lookupPod(t, a, "db-0").Placement), "not ready")
}

func TestCapacityIsKeptForTheReplacementOfATerminatingPod(t *testing.T) {
	stateful, job := ownedBy("StatefulSet", "db"), ownedBy("Job", "db")
	for i, c := range []struct {
		owner   string
		other   runtime.Object
		awaited bool
	}{
		{stateful, nil, true},
		{stateful, decodeObject[appsv1.StatefulSet](`metadata: {name: db}, spec: {replicas: 2}`), true},
		{stateful, decodeObject[appsv1.StatefulSet](`metadata: {name: db}, spec: {replicas: 1}`), false},
		{stateful, decodeObject[appsv1.StatefulSet](`metadata: {name: db}, spec: {replicas: 1, ordinals: {start: 1}}`), true},
		{stateful, decodeObject[appsv1.StatefulSet](`metadata: {name: db, ` + beingDeleted + `}`), false},
		{ownedBy("ReplicaSet", "db"), nil, false},
		{ownedBy("ReplicaSet", "db"), decodeObject[appsv1.ReplicaSet](`metadata: {name: db}, spec: {replicas: 1}`), true},
		{ownedBy("ReplicaSet", "db"), decodeObject[appsv1.ReplicaSet](`metadata: {name: db}, spec: {replicas: 0}`), false},
		{ownedBy("ReplicaSet", "db-7f") + "labels: {pod-template-hash: 7f}, ", decodeObject[appsv1.Deployment](`metadata: {name: db}, spec: {strategy: {type: Recreate}}`), true},
		{job, nil, false},
		{job, decodeObject[batchv1.Job](`metadata: {name: db}, spec: {podReplacementPolicy: Failed}`), true},
		{controlledBy("example.com/v1", "Database"), nil, true},
		{"", nil, false},
	} {
		s := newNodes("a", "b").with(newCPUPod("db-1", "b", 6, c.owner+beingDeleted, ""), c.other)
		assert.Equal(t, c.awaited, len(s.with(newPinnedPod("a", 6)).planConsolidation(t, kube.MobilityOptions{}).Freed) == 0, "case %d", i)
		withCapacity := s.with(newPinnedPod("a", 4)).planConsolidation(t, kube.MobilityOptions{})
		assert.Equal(t, []string{"b"}, withCapacity.Freed, "case %d: the replacement fits on a", i)
		assert.Empty(t, withCapacity.Moves)
	}
}

func TestATerminatingPodBesideOtherWorkKeepsItsNode(t *testing.T) {
	s := newNodes("a", "b").with(newPinnedPod("a", 6), newCPUPod("web", "b", 2, byReplicaSet, ""), newCPUPod("db-0", "b", 6, ownedBy("StatefulSet", "db")+beingDeleted, ""))
	a := newAdapter(t, s...)
	assert.Empty(t, planConsolidation(t, a, kube.MobilityOptions{}).Freed)
	assert.Contains(t, a.Mobility(kube.MobilityOptions{}).WhyPinned(lookupPod(t, a, "db-0").Placement), "its replacement needs its capacity")
}

func TestCapacityKeptForAReplacementIsNotUsedByMoves(t *testing.T) {
	drained := editNode("old", "", "unschedulable: true", "")
	s := newNodes("a", "b").with(drained, newPinnedPod("a", 3), newCPUPod("web", "b", 6, byReplicaSet, ""),
		newCPUPod("db-0", "old", 6, ownedBy("StatefulSet", "db")+beingDeleted, ""))
	plan := s.planConsolidation(t, kube.MobilityOptions{})
	assert.Equal(t, []string{"old"}, plan.Freed)
	assert.Empty(t, plan.Moves)

	s = newNodes("a", "spare", "spare-too").with(editNode("old", beingDeleted, "", ""), newPinnedPod("a", 9), newCPUPod("web", "old", 6, byReplicaSet, ""))
	assert.Equal(t, []string{"spare-too"}, s.planConsolidation(t, kube.MobilityOptions{}).Freed, "one empty node is for the pods of the departing one")
}

func karpenterPool(spec string) *unstructured.Unstructured {
	return decodeObject[unstructured.Unstructured](`apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: main}, spec: {` + spec + `}`)
}

func TestNodePoolBudgets(t *testing.T) {
	const inPool = " karpenter.sh/nodepool: main, karpenter.sh/initialized: 'true'"
	// Two nodes are empty, and three have a pod that would fit on the last.
	s := newNodes("e1"+inPool, "e2"+inPool, "u1"+inPool, "u2"+inPool, "u3"+inPool, "other").with(newPinnedPod("other", 1))
	for _, node := range []string{"u1", "u2", "u3"} {
		s = s.with(newCPUPod("on-"+node, node, 1, byReplicaSet, ""))
	}
	monday := kube.MobilityOptions{Now: tenOClock}
	for disruption, expected := range map[string]int{
		``:                                      1,
		`budgets: [{nodes: "0"}]`:               0,
		`budgets: [{nodes: "4"}, {nodes: 50%}]`: 3,
		`budgets: [{nodes: 2}]`:                 2,
		`budgets: [{nodes: "0", reasons: [Drifted]}]`:                     5,
		`budgets: [{nodes: "0", reasons: [Underutilized]}]`:               2,
		`budgets: [{nodes: "0", reasons: [Empty]}]`:                       3,
		`budgets: [{nodes: "0", schedule: "0 9 * * mon", duration: 61m}]`: 0,
		`budgets: [{nodes: "0", schedule: "0 9 * * mon", duration: 59m}]`: 5,
		`budgets: [{nodes: "0", schedule: "0 9 * * tue", duration: 8h}]`:  5,
		`budgets: [{nodes: 100%}], consolidationPolicy: WhenEmpty`:        2,
		`budgets: [{nodes: 100%}], consolidateAfter: Never`:               0,
	} {
		assert.Len(t, s.with(karpenterPool("disruption: {"+disruption+"}")).planConsolidation(t, monday).Freed, expected, disruption)
	}

	departing := editNode("gone", beingDeleted+"labels: {"+inPool+"}", "", "")
	assert.Len(t, s.with(departing, karpenterPool(`disruption: {budgets: [{nodes: "3"}]}`)).planConsolidation(t, monday).Freed, 2)

	nights := s.with(karpenterPool(`disruption: {budgets: [{nodes: "0", schedule: "@daily", duration: 1h}]}`))
	assert.Empty(t, nights.planConsolidation(t, kube.MobilityOptions{}).Freed, "the time is unknown")
	assert.Empty(t, nights.planConsolidation(t, kube.MobilityOptions{Now: time.Date(2026, 3, 2, 9, 30, 0, 0, time.FixedZone("", 9*3600))}).Freed, "schedules are in UTC")

	byHost, err := kube.NewAdapter(kube.Options{PoolLabel: "kubernetes.io/hostname"})
	require.NoError(t, err)
	setObjects(t, byHost, s.with(karpenterPool(`disruption: {budgets: [{nodes: "1"}]}`))...)
	assert.Len(t, planConsolidation(t, byHost, monday).Freed, 1, "other pools do not multiply the budget")

	a := newAdapter(t, s...)
	assert.Contains(t, a.Warnings(), `NodePools such as "main" are not in the input, so plans assume the default budget of 10% for them, and no requirements or limits`)
	for budget, expected := range map[string]string{
		`nodes: few`:                     `NodePool "main": spec.disruption.budgets[0].nodes: "few"`,
		`nodes: "-1"`:                    `nodes: "-1"`,
		`schedule: always, duration: 1h`: `schedule "always"`,
		`schedule: "@daily"`:             `duration: got ""`,
	} {
		assert.ErrorContains(t, a.Set(karpenterPool("disruption: {budgets: [{"+budget+"}]}")), expected)
	}
	assert.Len(t, planConsolidation(t, a, monday).Freed, 1, "the default budget is 10%, rounded up")
}

func FuzzNodePool(f *testing.F) {
	f.Add("10%", "0 9 * * mon-fri", "8h")
	f.Add("3", "@every 1s", "-1h")
	f.Fuzz(func(t *testing.T, nodes, schedule, duration string) {
		pool := karpenterPool("")
		budget := map[string]any{"nodes": nodes, "schedule": schedule, "duration": duration}
		require.NoError(t, unstructured.SetNestedSlice(pool.Object, []any{budget}, "spec", "disruption", "budgets"))
		a := newAdapter(t, newNodes("a karpenter.sh/nodepool: main, karpenter.sh/initialized: 'true'")...)
		err := a.Set(pool)
		kept := a.Mobility(kube.MobilityOptions{Now: tenOClock}).WhyKept(nodeID(t, a, "a"))
		require.True(t, err == nil || kept == "", "a rejected pool changed the adapter")
	})
}

func TestNodeClasses(t *testing.T) {
	for labels, expected := range map[string]kube.NodeClass{
		"": {Pool: "gpu"},
		"node.kubernetes.io/instance-type: m, topology.kubernetes.io/zone: z":        {Pool: "m", InstanceType: "m", Zone: "z"},
		"eks.amazonaws.com/nodegroup: g, eks.amazonaws.com/capacityType: ON_DEMAND":  {Pool: "g", CapacityType: "on-demand"},
		"cloud.google.com/gke-nodepool: g, cloud.google.com/gke-spot: 'true'":        {Pool: "g", CapacityType: "spot"},
		"agentpool: g, kubernetes.azure.com/scalesetpriority: spot":                  {Pool: "g", CapacityType: "spot"},
		"node-role.kubernetes.io/etcd: 'true', beta.kubernetes.io/instance-type: xs": {Pool: "control-plane", InstanceType: "xs"},
	} {
		a := newAdapter(t, newNode("a", labels))
		assert.Equal(t, expected, a.NodeClass(nodeID(t, a, "a")), labels)
	}
}

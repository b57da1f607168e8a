package kube_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube"
)

func TestMessageMatchesKubeScheduler(t *testing.T) {
	a := newAdapter(t, newPod("p", "", "cpu: 11, memory: 11Gi"))
	require.Equal(t, "no nodes available to schedule pods", explainPod(t, a, "p").Message)
	for i := range 12 {
		node := newNode(fmt.Sprint("n", i), "")
		node.Spec.Unschedulable = i < 2
		setObjects(t, a, node)
	}
	e := explainPod(t, a, "p")
	require.Equal(t, "0/12 nodes are available: 10 Insufficient cpu, 10 Insufficient memory, 2 node(s) were unschedulable.", e.Message)
	require.Equal(t, []string{"node(s) were unschedulable"}, e.Refused["n0"])
	require.Equal(t, []string{"Insufficient cpu", "Insufficient memory"}, e.Refused["n2"])
}

func TestExplainNeedsAPendingPod(t *testing.T) {
	a := newAdapter(t, newPod("p", "a", ""))
	_, err := a.Explain("default/p")
	require.EqualError(t, err, `pod "default/p" is on node "a" already`)
	_, err = a.Explain("p")
	require.EqualError(t, err, `pod "p" is unknown or has finished`)
}

func TestRankingSumsThePlugins(t *testing.T) {
	cached := newNode("b", "")
	cached.Status.Images = []v1.ContainerImage{{Names: []string{"web:latest"}, SizeBytes: 1000 * mi}}
	a := newAdapter(t, newNode("a", ""), cached, podWith(`containers: [{image: web, resources: {requests: {cpu: 4, memory: 2Gi}}}]`))
	require.Equal(t, kube.Ranked{Node: "b", Total: 300 + 70 + 70 + 48, Strategy: 70, Plugins: map[string]int64{
		"TaintToleration": 100, "NodeAffinity": 0, "PodTopologySpread": 0, "InterPodAffinity": 0,
		"NodeResourcesFit": 70, "NodeResourcesBalancedAllocation": 70, "ImageLocality": 48,
	}}, explainPod(t, a, "p").Ranking[0])
}

func TestDefaultSpreadFollowsServicesAndControllers(t *testing.T) {
	packing, err := kube.NewConfig(kube.Strategy{Type: "MostAllocated"})
	require.NoError(t, err)
	a := newConfiguredAdapter(t, packing, newNode("a", "kubernetes.io/hostname: a"), newNode("b", "kubernetes.io/hostname: b"))
	for owner, selector := range map[string]runtime.Object{
		"batch/v1, kind: Job":             decodeObject[v1.Service](`metadata: {name: web}, spec: {selector: {app: web}}`),
		"apps/v1, kind: ReplicaSet":       decodeObject[appsv1.ReplicaSet](`metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}}`),
		"apps/v1, kind: StatefulSet":      decodeObject[appsv1.StatefulSet](`metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}}`),
		"v1, kind: ReplicationController": decodeObject[v1.ReplicationController](`metadata: {name: web}, spec: {template: {metadata: {labels: {app: web}}}}`),
	} {
		meta := `labels: {app: web}, ownerReferences: [{name: web, controller: true, apiVersion: ` + owner + `}]`
		setObjects(t, a, decodeObject[v1.Pod](`metadata: {name: first, `+meta+`}, spec: {nodeName: a, containers: [{}]}`),
			decodeObject[v1.Pod](`metadata: {name: p, `+meta+`}, spec: {containers: [{}]}`))
		require.Equal(t, []string{"a", "b"}, rankNodes(t, a, "p"))
		setObjects(t, a, selector)
		require.Equal(t, []string{"b", "a"}, rankNodes(t, a, "p"), "%T", selector)
		require.NoError(t, a.Delete(selector))
	}
	setObjects(t, a, decodeObject[v1.Service](`metadata: {name: web, namespace: other}, spec: {selector: {app: web}}`),
		decodeObject[v1.Service](`metadata: {name: canary}, spec: {selector: {app: web, track: canary}}`))
	require.Equal(t, []string{"a", "b"}, rankNodes(t, a, "p"))
}

func TestNamespaceLabelsReachRunningPods(t *testing.T) {
	a := newAdapter(t, newNode("a", "zone: east"), podWith(selectsByTeam),
		decodeObject[v1.Pod](`metadata: {name: competitor, namespace: other}, spec: {nodeName: a}`))
	require.NotEmpty(t, rankNodes(t, a, "p"))
	setObjects(t, a, decodeObject[v1.Namespace](`metadata: {name: other, labels: {team: red}}`))
	require.Equal(t, []string{"node(s) didn't match pod anti-affinity rules"}, explainPod(t, a, "p").Refused["a"])
	setObjects(t, a, decodeObject[v1.Namespace](`metadata: {name: other, labels: {team: blue}}`))
	require.NotEmpty(t, rankNodes(t, a, "p"))
}

func TestBoundVolumeRestrictsFeasibleNodes(t *testing.T) {
	a := newAdapter(t, newNode("a", "topology.kubernetes.io/zone: east"), newNode("b", "topology.kubernetes.io/zone: west"),
		podWith(mountsData), dataClaim(`spec: {volumeName: disk}`),
		decodeObject[v1.PersistentVolume](`metadata: {name: disk}, spec: {nodeAffinity: {required: {nodeSelectorTerms: [
			{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [west]}]}]}}}`))
	require.Equal(t, map[string][]string{"a": {"node(s) didn't match PersistentVolume's node affinity"}}, explainPod(t, a, "p").Refused)
	setObjects(t, a, decodeObject[v1.PersistentVolume](`metadata: {name: disk, labels: {failure-domain.beta.kubernetes.io/zone: east__north}}`))
	require.Equal(t, map[string][]string{"b": {"node(s) had no available volume zone"}}, explainPod(t, a, "p").Refused)
}

func TestNodeAffinityEdgeCases(t *testing.T) {
	named := func(name string) string { return `{key: metadata.name, operator: In, values: [` + name + `]}` }
	const mismatch = "0/2 nodes are available: 2 node(s) didn't match Pod's node affinity/selector."
	for terms, expected := range map[string]string{
		``:   mismatch,
		`{}`: mismatch,
		`{matchExpressions: [{key: size, operator: Gt, values: [large]}]}`:                                      mismatch,
		`{matchExpressions: [{key: size, operator: Gt, values: [large]}]}, {matchFields: [` + named("a") + `]}`: "",
		`{matchFields: [` + named("c") + `]}`:                                                                   "0/2 nodes are available: 2 node(s) didn't satisfy plugin(s) [NodeAffinity].",
		`{matchFields: [` + named("a") + `, ` + named("b") + `]}`:                                               "0/2 nodes are available: pod affinity terms conflict.",
	} {
		a := newAdapter(t, newNode("a", ""), newNode("b", ""),
			podWith(`affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [`+terms+`]}}}`))
		require.Equal(t, expected, explainPod(t, a, "p").Message, terms)
	}
}

func TestServicesThatShareALabelSelectOnlyTheirOwnPods(t *testing.T) {
	a := newAdapter(t, newNode("a", ""), newCPUPod("web", "", 1, "labels: {component: server, name: web}", ""), newCPUPod("db", "", 1, "labels: {component: server, name: db}", ""))
	countSelectorKeys := func(name string) int {
		request, _ := a.Cluster().Request(lookupPod(t, a, name).Shape)
		if len(request.Spread) == 0 {
			return 0
		}
		return len(request.Spread[0].Selector)
	}
	setObjects(t, a, decodeObject[v1.Service](`metadata: {name: other}, spec: {selector: {component: server, name: other}}`))
	service := decodeObject[v1.Service](`metadata: {name: web}, spec: {selector: {component: server, name: web}}`)
	setObjects(t, a, service)
	require.Equal(t, []int{2, 0}, []int{countSelectorKeys("web"), countSelectorKeys("db")})
	service.Spec.Selector["name"] = "db"
	setObjects(t, a, service)
	require.Equal(t, []int{0, 2}, []int{countSelectorKeys("web"), countSelectorKeys("db")})
	require.NoError(t, a.Delete(service))
	require.Zero(t, countSelectorKeys("db"))
}

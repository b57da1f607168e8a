package kube_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/repack"
)

// describeTemplates returns a line for each: its name, labels, taints and its daemons' cpu.
func describeTemplates(a *kube.Adapter, templates ...kube.NodeTemplate) (lines []string) {
	for _, t := range templates {
		var cpus []int64
		for _, shape := range t.Type.Daemons {
			r, _ := a.Cluster().Request(shape)
			cpus = append(cpus, r.Resources["cpu"]/1000)
		}
		lines = append(lines, fmt.Sprint(t.Type.Name, " ", t.Type.Node.Labels, " ", t.Type.Node.Taints, " ", cpus))
	}
	return lines
}

func daemonSet(name string, cpu int, spec string) *appsv1.DaemonSet {
	return decodeObject[appsv1.DaemonSet](fmt.Sprintf(`metadata: {name: %s}, spec: {template: {spec: {containers: [{resources: {requests: {cpu: %d}}}], %s}}}`, name, cpu, spec))
}

func affinityToNode(node string) string {
	return `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
		{matchFields: [{key: metadata.name, operator: In, values: [` + node + `]}]}]}}}`
}

func volumeAffinityTo(key, value string) string {
	return `nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: ` + key + `, operator: In, values: [` + value + `]}]}]}}`
}

func TestNodeTemplates(t *testing.T) {
	const zone, capacity = "topology.kubernetes.io/zone: ", "karpenter.sh/capacity-type: "
	agent := ownedBy("DaemonSet", "agent")
	for name, c := range map[string]struct {
		fixture  fixture
		expected []string
	}{
		"one for each zone and capacity type": {
			newNodes("a "+zone+"z1", "b "+zone+"z1", "c "+zone+"z2", "spot "+capacity+"spot", "e "+capacity+"on-demand"),
			[]string{"a map[topology.kubernetes.io/zone:z1] [] []", "c map[topology.kubernetes.io/zone:z2] [] []",
				"e map[karpenter.sh/capacity-type:on-demand] [] []", "spot map[karpenter.sh/capacity-type:spot] [] []"},
		},
		"labels that differ go, unless a pod selects by them": {
			newNodes("a team: red, image: v1, os: l", "b team: red, image: v2, os: l", "c team: blue, image: v2, os: l").with(newCPUPod("p", "", 1, "", "nodeSelector: {team: blue}")),
			[]string{"a map[os:l team:red] [] []", "c map[image:v2 os:l team:blue] [] []"},
		},
		"a label that holds the node's name": {
			newNodes("a pool: x, lvm: a", "b pool: z, lvm: b"),
			[]string{"a map[pool:x] [] []", "b map[pool:z] [] []"},
		},
		"a serial number that a pod selects by": {
			newNodes("a serial: s1", "b serial: s2").with(newCPUPod("p", "a", 1, "", "nodeSelector: {serial: s1}")),
			[]string{"a map[] [] []"},
		},
		"a label that a pending pod asks for, among few nodes": {
			newNodes("a disk: ssd", "b disk: hdd").with(newCPUPod("p", "", 1, "", "nodeSelector: {disk: hdd}")),
			[]string{"a map[disk:ssd] [] []", "b map[disk:hdd] [] []"},
		},
		"but not among many": {
			newNodes("a serial: s1", "b serial: s2", "c serial: s3", "d serial: s4").with(newCPUPod("p", "", 1, "", "nodeSelector: {serial: s1}")),
			[]string{"a map[] [] []"},
		},
		"the label of a local volume, but not of a zonal one": {
			slices.Concat(newNodes("a disk: d7, csi/site: z1, "+zone+"z1"), newBoundCSIVolume("d", "", volumeAffinityTo("disk", "d7")), newBoundCSIVolume("e", "", volumeAffinityTo("csi/site", "z1"))),
			[]string{"a map[csi/site:z1 topology.kubernetes.io/zone:z1] [] []"},
		},
		"only lasting taints": {
			fixture{karpenterPool("template: {spec: {startupTaints: [{key: warming}]}}"), editNode("a", "labels: {karpenter.sh/nodepool: main}", `unschedulable: true, taints: [
				{key: warming, effect: NoSchedule}, {key: gpu, effect: NoSchedule}, {key: karpenter.sh/unregistered, effect: NoExecute},
				{key: startup-taint.cluster-autoscaler.kubernetes.io/x, effect: NoSchedule}, {key: node.kubernetes.io/disk-pressure, effect: NoSchedule}]`, "")},
			[]string{"a map[karpenter.sh/nodepool:main] [{gpu  NoSchedule}] []"},
		},
		"no label of which a pod accepts fewer values than minValues": {
			newNodes("a karpenter.sh/nodepool: main, family: m5, tier: x").with(daemonSet("agent", 1, "nodeSelector: {family: m5}"),
				karpenterPool("template: {spec: {requirements: [{key: family, operator: Exists, minValues: 2}, {key: tier, operator: Exists, minValues: 2}]}}"),
				newCPUPod("p", "", 1, "", "nodeSelector: {family: m5}")),
			[]string{"a map[karpenter.sh/nodepool:main tier:x] [] [1]"},
		},
		"a starting node is no model if there is a better": {
			fixture{editNode("a", "", "", "conditions: [{type: Ready, status: 'False'}]"), editNode("b", "labels: {late: label}", "", "")},
			[]string{"b map[late:label] [] []"},
		},
		"every DaemonSet that matches, with no pod yet": {
			fixture{editNode("a", "labels: {pool: x}", "", ""), editNode("b", "labels: {pool: z}", "taints: [{key: gpu, effect: NoSchedule}]", ""),
				daemonSet("all", 1, "tolerations: [{operator: Exists}]"), daemonSet("intolerant", 2, ""), daemonSet("none", 3, "nodeSelector: {pool: w}"),
				daemonSet("one", 4, "nodeName: a")},
			[]string{"a map[pool:x] [] [1 2]", "b map[pool:z] [{gpu  NoSchedule}] [1]"},
		},
		"daemon pods, pending or not, once and at their largest": {
			newNodes("a pool: x", "b pool: x", "c pool: z", "d pool: w").with(
				newCPUPod("agent-a", "a", 1, agent, affinityToNode("a")), newCPUPod("agent-b", "b", 2, agent, affinityToNode("b")), newCPUPod("agent-c", "", 3, agent, affinityToNode("c")),
				newCPUPod("proxy-a", "a", 4, ownedBy("Node", "a"), ""), newCPUPod("proxy-b", "b", 4, ownedBy("Node", "b"), "")),
			[]string{"a map[pool:x] [] [2 4]", "c map[pool:z] [] [3]", "d map[pool:w] [] []"},
		},
	} {
		random := rand.New(rand.NewPCG(1, 2))
		for range 5 {
			a := newAdapter(t, c.fixture...)
			assert.Equal(t, c.expected, describeTemplates(a, a.NodeTemplates()...), name)
			random.Shuffle(len(c.fixture), func(i, j int) { c.fixture[i], c.fixture[j] = c.fixture[j], c.fixture[i] })
		}
	}
}

func TestTemplateHasTheMinimumCapacityOfItsNodes(t *testing.T) {
	a := newAdapter(t, newNodes("a", "b", "c").with(newCSINode("a", 26), newCSINode("b", 25))...)
	require.Len(t, a.NodeTemplates(), 1)
	assert.EqualValues(t, 25, a.NodeTemplates()[0].Type.Node.Capacity["attachable-volumes-csi-disk.example.com"])
}

func TestLocalVolumeIsInfeasibleOnNewNodes(t *testing.T) {
	big := newNode("big", "node.kubernetes.io/instance-type: l, lvm/node: x1")
	big.Status.Allocatable["cpu"] = big.Status.Allocatable["pods"]
	s := newNodes("small node.kubernetes.io/instance-type: s, lvm/node: x2").with(big, newPinnedPod("small", 8),
		newCPUPod("db-0", "small", 2, ownedBy("StatefulSet", "db"), formatClaimVolumes("d")), newCPUPod("web", "big", 2, byReplicaSet, ""))
	a := newAdapter(t, s.with(newBoundCSIVolume("d", "ReadWriteOnce", volumeAffinityTo("lvm/node", "x2"))...)...)
	small := a.NodeTemplates()[1].Type
	plan := planConsolidation(t, a, kube.MobilityOptions{}, small)
	assert.Equal(t, []string{"big"}, plan.Freed)
	assert.False(t, slices.ContainsFunc(plan.Moves, func(m repack.Move) bool { return m.ID == "default/db-0" }))

	id, err := small.AddTo(a.Cluster(), "new")
	require.NoError(t, err)
	assert.False(t, a.Cluster().Fits(lookupPod(t, a, "db-0").Shape, id))
}

func TestResizeTemplate(t *testing.T) {
	node := editNode("a", "labels: {pool: x, node.kubernetes.io/instance-type: m, karpenter.k8s.aws/instance-cpu: '11'}", "", "capacity: {cpu: 11, memory: 12Gi}")
	a := newAdapter(t, node, newCSINode("a", 25), daemonSet("all", 1, ""), daemonSet("large", 2, "nodeSelector: {node.kubernetes.io/instance-type: l}"))
	template := a.NodeTemplates()[0]
	large, err := a.ResizeTemplate(template, "l", *decodeObject[v1.ResourceList](`cpu: 32, memory: 64Gi, nvidia.com/gpu: 4`))
	require.NoError(t, err)
	assert.Equal(t, []string{"a/l map[karpenter.k8s.aws/instance-cpu:32 node.kubernetes.io/instance-type:l pool:x snug/csi-driver-disk.example.com: snug/csi-node:] [] [1 2]"}, describeTemplates(a, large))
	assert.Equal(t, fit.Resources{"cpu": 31_000, "memory": 62 << 30, "pods": 110, "attachable-volumes-csi-disk.example.com": 25}, large.Type.Node.Capacity)
	assert.Equal(t, 4, large.Type.Node.GPUs.Count)
	assert.Equal(t, kube.NodeClass{Pool: "x", InstanceType: "l"}, large.Class)
	assert.Equal(t, a.NodeTemplates()[0], template, "the original is unchanged")

	_, err = a.ResizeTemplate(template, "l", *decodeObject[v1.ResourceList](`cpu: -1`))
	assert.ErrorContains(t, err, `instance type "l": quantity -1 of "cpu" is negative`)
	_, err = a.ResizeTemplate(kube.NodeTemplate{}, "l", nil)
	assert.ErrorContains(t, err, "Adapter.NodeTemplates")
}

func TestDeletedDaemonSetReleasesItsShape(t *testing.T) {
	d := daemonSet("agent", 1, "")
	a := newAdapter(t, d, daemonSet("agent", 2, ""))
	require.NoError(t, a.Delete(d))
	assert.NotContains(t, a.Cluster().ResourceNames(), "cpu")
	assert.ErrorContains(t, a.Set(daemonSet("agent", -1, "")), `DaemonSet "default/agent": spec.template: `)
}

package kube_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/snug/snug/kube"
)

func TestPlansRespectAttachLimits(t *testing.T) {
	nodes := []string{"a", "b", "c", "d", "e"}
	s := newNodes(nodes...)
	for i := range 10 {
		name := fmt.Sprint("db-", i)
		s = s.with(newCPUPod(name, nodes[i%5], 1, ownedBy("StatefulSet", "db"), formatClaimVolumes(name))).with(newBoundCSIVolume(name, "ReadWriteOnce", "")...)
	}
	var limits fixture
	for _, node := range nodes {
		limits = limits.with(newCSINode(node, 4))
	}
	for _, ordered := range []fixture{s.with(limits...), limits.with(s...)} {
		a := newAdapter(t, ordered...)
		assert.Len(t, planConsolidation(t, a, kube.MobilityOptions{}).Freed, 2, "10 volumes at 4 a node")
		assert.Empty(t, lookupPod(t, a, "db-0").Notes)

		require.NoError(t, a.Delete(limits[0]))
		assert.Len(t, planConsolidation(t, a, kube.MobilityOptions{}).Freed, 4, "a has no limit")
		assert.Len(t, lookupPod(t, a, "db-0").Notes, 1)
		for _, limit := range limits {
			require.NoError(t, a.Delete(limit))
		}
		a.Mobility(kube.MobilityOptions{}) // releases the shapes that the previous one compiled
		assert.Equal(t, []string{"cpu", "memory", "nvidia.com/gpu", "pods"}, a.Cluster().ResourceNames())
	}
	assert.ErrorContains(t, newAdapter(t).Set(newCSINode("a", -1)), `CSINode "a": spec.drivers[0].allocatable.count: -1`)
}

func TestExplainCountsDistinctVolumes(t *testing.T) {
	s := slices.Concat(newNodes("a", "b"), newBoundCSIVolume("shared", "ReadWriteMany", ""), newBoundCSIVolume("x", "ReadWriteMany", ""), newBoundCSIVolume("z", "ReadWriteMany", ""))
	s = s.with(newCSINode("a", 2), newCSINode("b", 2),
		newCPUPod("a1", "a", 1, "", formatClaimVolumes("shared")), newCPUPod("a2", "a", 1, "", formatClaimVolumes("shared")), newCPUPod("b1", "b", 1, "", formatClaimVolumes("shared", "x")))
	a := newAdapter(t, s.with(newCPUPod("old", "", 1, "", formatClaimVolumes("shared")), newCPUPod("one", "", 1, "", formatClaimVolumes("z", "z")), newCPUPod("two", "", 1, "", formatClaimVolumes("x", "z")))...)
	assert.ElementsMatch(t, []string{"a", "b"}, rankNodes(t, a, "old"))
	assert.Equal(t, []string{"a"}, rankNodes(t, a, "one"))
	assert.Equal(t, "0/2 nodes are available: 2 node(s) exceed max volume count.", explainPod(t, a, "two").Message)

	setObjects(t, a, newCSINode("b", 1))
	assert.Contains(t, rankNodes(t, a, "old"), "b", "a node over its limit still takes a pod that attaches nothing new")

	off := readConfig(t, `profiles: [{plugins: {multiPoint: {disabled: [{name: NodeVolumeLimits}]}}}]`)
	assert.Len(t, rankNodes(t, newConfiguredAdapter(t, off, s.with(newCPUPod("two", "", 1, "", formatClaimVolumes("x", "z")))...), "two"), 2)
}

func TestMigratedDiskCountsAgainstItsCSIDriver(t *testing.T) {
	limit := newCSINode("a", 0)
	limit.Spec.Drivers[0].Name = "ebs.csi.aws.com"
	a := newAdapter(t, newNodes("a", "b").with(limit, newBoundCSIVolume("d", "ReadWriteOnce", "")[0], newCPUPod("p", "", 1, "", formatClaimVolumes("d")),
		decodeObject[v1.PersistentVolume](`metadata: {name: d}, spec: {awsElasticBlockStore: {volumeID: "aws://zone/vol-1"}}`))...)
	assert.Equal(t, []string{"b"}, rankNodes(t, a, "p"))
}

func TestPodsThatShareAReadWriteOnceClaimStayTogether(t *testing.T) {
	s := newNodes("a", "b", "c").with(newPinnedPod("b", 6), newPinnedPod("c", 6),
		newCPUPod("app", "a", 4, byReplicaSet, formatClaimVolumes("d")), newCPUPod("backup", "a", 4, ownedBy("ReplicaSet", "other"), formatClaimVolumes("d")))
	assert.Empty(t, s.with(newBoundCSIVolume("d", "ReadWriteOnce", "")...).planConsolidation(t, kube.MobilityOptions{}).Moves)
	assert.Len(t, s.with(newBoundCSIVolume("d", "ReadWriteMany", "")...).planConsolidation(t, kube.MobilityOptions{}).Moves, 2)
}

func TestPendingPodIsRestrictedToTheNodeOfItsClaim(t *testing.T) {
	holder := newCPUPod("holder", "b", 1, "", formatClaimVolumes("d"))
	s := newNodes("a", "b").with(newCPUPod("p", "", 1, "", formatClaimVolumes("d")), newCPUPod("q", "", 1, "", formatClaimVolumes("d")))
	for mode, expected := range map[string][]string{"ReadWriteOnce": {"b"}, "ReadWriteOncePod": nil} {
		a := newAdapter(t, s.with(newBoundCSIVolume("d", mode, "")...).with(holder)...)
		assert.Equal(t, expected, rankNodes(t, a, "p"), mode)
		assert.Contains(t, explainPod(t, a, "p").Refused["a"][0], mode+" ")

		require.NoError(t, a.Delete(holder))
		assert.Len(t, rankNodes(t, a, "p"), 2)
		reservePod(t, a, "q", "b")
		assert.Equal(t, expected, rankNodes(t, a, "p"), mode)
		assert.False(t, a.Cluster().Fits(lookupPod(t, a, "p").Shape, nodeID(t, a, "a")))
		a.Unreserve(lookupPod(t, a, "q"))
		assert.Len(t, rankNodes(t, a, "p"), 2)
	}
}

func csiNodeWithoutDrivers(name string) *storagev1.CSINode {
	return decodeObject[storagev1.CSINode](`metadata: {name: ` + name + `}`)
}

func TestPlansMoveNoPodToANodeWithoutItsCSIDriver(t *testing.T) {
	for _, volume := range []string{formatClaimVolumes("data"), `volumes: [{name: scratch, csi: {driver: disk.example.com}}]`} {
		a := newAdapter(t, newNodes("a", "b").with(newBoundCSIVolume("data", "ReadWriteOnce", "")...).with(
			newPinnedPod("b", 1), newCPUPod("db", "a", 1, byReplicaSet, volume), newCSINode("a", 5), csiNodeWithoutDrivers("b"))...)
		assert.Empty(t, planConsolidation(t, a, kube.MobilityOptions{}).Moves, volume)

		setObjects(t, a, newCSINode("b", 5))
		assert.Equal(t, []string{"a"}, planConsolidation(t, a, kube.MobilityOptions{}).Freed, volume)
		require.NoError(t, a.Delete(newCSINode("b", 5)))
		assert.Equal(t, []string{"a"}, planConsolidation(t, a, kube.MobilityOptions{}).Freed, "the drivers of b are unknown: %s", volume)
	}
}

func TestCSIDriverCanPreventScheduling(t *testing.T) {
	driver := decodeObject[storagev1.CSIDriver](`metadata: {name: disk.example.com}, spec: {preventPodSchedulingIfMissing: true}`)
	a := newAdapter(t, newNodes("a", "b", "c").with(newBoundCSIVolume("data", "ReadWriteOnce", "")...).with(
		newCPUPod("db", "", 1, "", formatClaimVolumes("data")), newCPUPod("inline", "", 1, "", `volumes: [{name: scratch, csi: {driver: disk.example.com}}]`), driver)...)
	assert.Len(t, rankNodes(t, a, "db"), 3, "the input has no CSINodes")

	setObjects(t, a, csiNodeWithoutDrivers("b"))
	assert.Equal(t, "0/3 nodes are available: 3 disk.example.com CSI driver is not installed on the node.", explainPod(t, a, "db").Message)
	assert.Len(t, rankNodes(t, a, "inline"), 3, "NodeVolumeLimits ignores inline volumes")
	setObjects(t, a, newCSINode("a", 5), newNode("a", "updated: x"))
	assert.Equal(t, []string{"a"}, rankNodes(t, a, "db"))

	require.NoError(t, a.Delete(driver))
	assert.Len(t, rankNodes(t, a, "db"), 3)
}

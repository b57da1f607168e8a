package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/score"
)

func newAdapterAtVersion(t *testing.T, version string, s fixture) *kube.Adapter {
	a, err := kube.NewAdapter(kube.Options{Version: version})
	require.NoError(t, err)
	setObjects(t, a, s...)
	return a
}

func TestBalancedAllocationByVersion(t *testing.T) {
	// With the pod, the node has 60% of its cpu and 20% of its memory taken.
	s := newNodes("a").with(newPod("bound", "a", "cpu: 4, memory: 2Gi"), newPod("p", "", "cpu: 2"), newPod("empty", "", ""))
	for version, expected := range map[string][2]int64{
		"1.30": {80, 90}, "v1.32.9-gke.1": {80, 90}, "1.33": {80, 0}, "1.35": {80, 0}, "1.36": {70, 0}, "": {70, 0},
	} {
		a := newAdapterAtVersion(t, version, s)
		for i, pod := range []string{"p", "empty"} {
			assert.Equal(t, expected[i], explainPod(t, a, pod).Ranking[0].Plugins["NodeResourcesBalancedAllocation"], "%s: %s", version, pod)
		}
		pod := lookupPod(t, a, "p")
		assert.Same(t, a.Config().Profiles()[0], pod.Profile)
		placer, err := score.NewPlacer(a.Cluster(), pod.Profile.Scorer(), score.Options{})
		require.NoError(t, err)
		assert.EqualValues(t, explainPod(t, a, "p").Ranking[0].Total, placer.AppendScores(nil, pod.Shape)[0].Points, version)
	}
	for _, version := range []string{"1.29", "1.39", "2.34", "1", "1.34.x", "latest"} {
		_, err := kube.NewAdapter(kube.Options{Version: version})
		assert.ErrorContains(t, err, "from 1.30 to 1.38", version)
	}
}

func TestImageVolumesScoreFrom136(t *testing.T) {
	s := fixture{editNode("a", "", "", "images: [{names: ['model:1'], sizeBytes: 900000000}]"), newCPUPod("p", "", 1, "", "volumes: [{image: {reference: 'model:1'}}]")}
	assert.Zero(t, explainPod(t, newAdapterAtVersion(t, "1.35", s), "p").Ranking[0].Plugins["ImageLocality"])
	assert.Positive(t, explainPod(t, newAdapterAtVersion(t, "1.36", s), "p").Ranking[0].Plugins["ImageLocality"])
}

func TestMessagesByVersion(t *testing.T) {
	s := newNodes("a").with(newBoundCSIVolume("d", "ReadWriteOnce", volumeAffinityTo("zone", "z"))...).with(newCPUPod("p", "", 1, "", formatClaimVolumes("d")+"tolerations: [{key: ok, operator: Exists}]"),
		editNode("b", "", "taints: [{key: soft, effect: PreferNoSchedule}, {key: ok, effect: NoSchedule}, {key: team, value: red, effect: NoExecute}]", ""))
	for version, expected := range map[string]string{
		"1.32":   "1 node(s) had untolerated taint {team: red}, 1 node(s) had volume node affinity conflict.",
		"1.34.1": "1 node(s) didn't match PersistentVolume's node affinity, 1 node(s) had untolerated taint {team: red}.",
		"1.34.2": "1 node(s) didn't match PersistentVolume's node affinity, 1 node(s) had untolerated taint(s).",
	} {
		assert.Equal(t, "0/2 nodes are available: "+expected, explainPod(t, newAdapterAtVersion(t, version, s), "p").Message)
	}
}

func TestVersionFollowsTheNewestKubelet(t *testing.T) {
	kubelet := func(name, version string) *v1.Node {
		return editNode(name, "", "", "nodeInfo: {kubeletVersion: '"+version+"'}")
	}
	a := newAdapterAtVersion(t, "", fixture{kubelet("silent", "")})
	assert.Equal(t, "1.38", a.Version())
	setObjects(t, a, kubelet("a", "v1.28.3"))
	assert.Equal(t, "1.30", a.Version())
	assert.Len(t, a.Warnings(), 1)
	setObjects(t, a, kubelet("b", "v1.34.3+k3s1"), kubelet("a", "v1.33.0-eks-1"))
	assert.Equal(t, "1.34", a.Version())
	require.NoError(t, a.Delete(kubelet("b", "")))
	assert.Equal(t, "1.33", a.Version())
	assert.Empty(t, a.Warnings())

	assert.Equal(t, "1.31", newAdapterAtVersion(t, kube.VersionOfNodes, fixture{kubelet("a", "v1.31.0")}).Version())
	assert.Equal(t, "1.37", newAdapterAtVersion(t, "1.37", fixture{kubelet("a", "v1.31.0")}).Version())
}

func TestEmptySpreadSelectorFollowsVersion(t *testing.T) {
	const spread = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {}}]"
	a := newAdapterAtVersion(t, "", newNodes("a", "b").with(newCPUPod("bound", "a", 1, "", ""), newCPUPod("p", "", 1, "", spread)))
	for _, step := range []struct {
		kubeletVersion string
		feasibleCount  int
	}{{"v1.37.2", 2}, {"v1.38.0", 1}, {"v1.37.2", 2}, {"", 1}} {
		node := newNodes("b")[0].(*v1.Node)
		node.Status.NodeInfo.KubeletVersion = step.kubeletVersion
		setObjects(t, a, node)
		assert.Len(t, explainPod(t, a, "p").Ranking, step.feasibleCount, step.kubeletVersion)
	}
}

func FuzzVersion(f *testing.F) {
	f.Add("v1.34.3-eks-5308cf7")
	f.Fuzz(func(t *testing.T, version string) {
		if a, err := kube.NewAdapter(kube.Options{Version: version}); err == nil {
			require.Regexp(t, `^1\.3[0-8]$`, a.Version())
		}
	})
}

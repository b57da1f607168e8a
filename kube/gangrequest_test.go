package kube_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/topology"
)

// newRackedNodes returns nodes r0n0, r0n1 and so on, so many to each rack, all in one block.
func newRackedNodes(sizes ...int) (s fixture) {
	for rack, size := range sizes {
		for i := range size {
			s = s.with(newNodes(fmt.Sprintf("r%dn%d block: b, rack: r%d", rack, i, rack))...)
		}
	}
	return s
}

// newGangMembers returns n pending pods that each fill a node. In their metadata, #
// stands for the index, and @ for half of it.
func newGangMembers(prefix string, n int, metadata string) (s fixture) {
	for i := range n {
		own := strings.NewReplacer("#", fmt.Sprint(i), "@", fmt.Sprint(i/2)).Replace(metadata)
		s = s.with(newCPUPod(fmt.Sprint(prefix, i), "", 10, own, ""))
	}
	return s
}

// placeGang returns the rack of each member that is placed, or nil if the gang does not fit.
func placeGang(t *testing.T, s fixture) (racks map[string]string, unmodelled []string) {
	t.Helper()
	a := newAdapter(t, s...)
	gangs := a.Gangs()
	require.Len(t, gangs, 1)
	r, err := a.ConvertGang(gangs[0], kube.GangOptions{})
	require.NoError(t, err)
	defer r.Release()
	var result topology.Result
	if err = topology.NewPlacer(a.Cluster(), r.Fabric).Best(&result, r.Gang); errors.Is(err, fit.ErrNoFit) {
		return nil, r.Unmodelled
	}
	require.NoError(t, err)
	racks = map[string]string{}
	for _, m := range result.Members {
		if pod := r.Pods[m.Part][m.Rank]; pod.Key != "" {
			require.NoError(t, a.Reserve(pod, m.Pick))
			racks[pod.Name], _ = a.Cluster().Label(m.Pick.Node, "rack")
		}
	}
	return racks, r.Unmodelled
}

const (
	inWorkload = "kueue.x-k8s.io/workload: g, "
	rackSlices = inWorkload + "kueue.x-k8s.io/podset-slice-required-topology: rack, kueue.x-k8s.io/podset-slice-size: '2'"
	indexed    = "labels: {batch.kubernetes.io/job-completion-index: '#'}, "
)

func TestPartsOfAGangKeepToTheirOwnLevel(t *testing.T) {
	const rackSet = "annotations: {" + inWorkload + "kueue.x-k8s.io/podset-required-topology: rack}"
	for name, gang := range map[string]fixture{
		"Kueue's pod sets":  newGangMembers("w", 4, "labels: {kueue.x-k8s.io/podset: s@}, "+rackSet),
		"Kueue's slices":    newGangMembers("w", 4, indexed+"annotations: {"+rackSlices+"}"),
		"slices in a block": newGangMembers("w", 4, indexed+"annotations: {"+rackSlices+", kueue.x-k8s.io/podset-required-topology: block}"),
		"layers of slices": newGangMembers("w", 4, indexed+"annotations: {"+inWorkload+
			`kueue.x-k8s.io/podset-slice-required-topology-constraints: '[{"topology": "rack", "size": 2}]'}`),
		"slices across the Jobs of a JobSet": slices.Concat(
			newGangMembers("w", 2, "labels: {jobset.sigs.k8s.io/job-index: '0', batch.kubernetes.io/job-completion-index: '#'}, annotations: {"+rackSlices+"}"),
			newGangMembers("x", 2, "labels: {jobset.sigs.k8s.io/job-index: '1', batch.kubernetes.io/job-completion-index: '#'}, annotations: {"+rackSlices+"}")),
		"Volcano's subgroups": newGangMembers("w", 4, "labels: {part: p@}, annotations: {scheduling.k8s.io/group-name: g}").with(customGroup(
			`minMember: 4, subGroupPolicy: [{name: s, subGroupSize: 2, matchLabelKeys: [part], networkTopology: {mode: hard, highestTierName: rack}}]`)),
		"KAI's subgroups": newGangMembers("w", 4, "labels: {kai.scheduler/subgroup-name: s@}, annotations: {pod-group-name: g}").with(customGroup(
			`minMember: 4, subGroups: [{name: s0, parent: up}, {name: up, topologyConstraint: {requiredTopologyLevel: rack}},
				{name: s1, topologyConstraint: {requiredTopologyLevel: rack}}]`)),
		"a JobSet's exclusive Jobs": newGangMembers("w", 4, `labels: {jobset.sigs.k8s.io/jobset-name: g, jobset.sigs.k8s.io/job-index: '@'},
			annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack}`),
		"a LeaderWorkerSet's subgroups": newGangMembers("w", 4, `annotations: {leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology: rack},
			labels: {leaderworkerset.sigs.k8s.io/name: g, leaderworkerset.sigs.k8s.io/group-index: '0', leaderworkerset.sigs.k8s.io/subgroup-index: '@'}`),
	} {
		racks, unmodelled := placeGang(t, newRackedNodes(3, 2).with(gang...))
		require.Len(t, racks, 4, name)
		assert.Equal(t, racks["w0"], racks["w1"], name)
		assert.Equal(t, racks["w2"], racks["w3"], name)
		assert.Equal(t, racks["x0"], racks["x1"], name)
		assert.Empty(t, unmodelled, name)

		racks, _ = placeGang(t, newRackedNodes(3, 1, 1).with(gang...))
		assert.Nil(t, racks, name)
	}
}

func TestAReplacedMemberRejoinsItsOwnSlice(t *testing.T) {
	// By name, w10 and w11 would come before w2.
	gang := newGangMembers("w", 12, indexed+"annotations: {"+rackSlices+"}")
	for i, obj := range gang {
		if i != 2 && i != 11 {
			obj.(*v1.Pod).Spec.NodeName = fmt.Sprintf("r%dn%d", i/2, i%2)
		}
	}
	racks, unmodelled := placeGang(t, newRackedNodes(3, 2, 3, 3, 3, 2).with(gang...))
	assert.Equal(t, map[string]string{"w2": "r1", "w11": "r5"}, racks)
	assert.Empty(t, unmodelled)
}

func TestMembersYetToBeCreatedNeedRoom(t *testing.T) {
	gang := newGangMembers("w", 1, indexed+"annotations: {"+rackSlices+", kueue.x-k8s.io/pod-group-total-count: '4'}")
	racks, _ := placeGang(t, newRackedNodes(2, 2).with(gang...))
	assert.Len(t, racks, 1)
	racks, _ = placeGang(t, newRackedNodes(3, 1).with(gang...))
	assert.Nil(t, racks)
}

func TestRulesThatAGangCannotExpressAreNamed(t *testing.T) {
	const volcano = "annotations: {scheduling.k8s.io/group-name: g}"
	const grouped = "annotations: {" + inWorkload + "kueue.x-k8s.io/podset-group-name: s@, kueue.x-k8s.io/podset-required-topology: rack}"
	for expected, gang := range map[string]fixture{
		"no node's label":   newGangMembers("w", 2, volcano).with(customGroup(`subGroupPolicy: [{networkTopology: {highestTierName: spine}}]`)),
		"tier has no name":  newGangMembers("w", 2, volcano).with(customGroup(`subGroupPolicy: [{networkTopology: {highestTierAllowed: 1}}]`)),
		"of unknown size":   newGangMembers("w", 2, "annotations: {"+inWorkload+"kueue.x-k8s.io/podset-slice-required-topology: rack}"),
		"cannot be read":    newGangMembers("w", 2, "annotations: {"+inWorkload+"kueue.x-k8s.io/podset-slice-required-topology-constraints: '[{'}"),
		"which pods":        newGangMembers("w", 3, "annotations: {"+rackSlices+"}").with(newCPUPod("w3", "r0n0", 10, "annotations: {"+rackSlices+"}", "")),
		`pod set "s0" stay`: newGangMembers("w", 4, grouped).with(newCPUPod("leader", "", 1, strings.ReplaceAll(grouped, "@", "0"), "")),
		`within one "block"`: newGangMembers("w", 4, indexed+"annotations: {"+inWorkload+
			`kueue.x-k8s.io/podset-slice-required-topology-constraints: '[{"topology": "block", "size": "4"}, {"topology": "rack", "size": "2"}]'}`),
	} {
		_, unmodelled := placeGang(t, newRackedNodes(3, 3).with(gang...))
		require.Len(t, unmodelled, 1, expected)
		assert.Contains(t, unmodelled[0], expected)
	}
}

func TestMembersThatShareAClaimShareANode(t *testing.T) {
	const marker = "annotations: {" + inWorkload + "}"
	gang := newBoundCSIVolume("d", "ReadWriteOnce", "").with(newCPUPod("p", "", 6, marker, formatClaimVolumes("d")), newCPUPod("q", "", 6, marker, formatClaimVolumes("d")))
	racks, _ := placeGang(t, newRackedNodes(2).with(gang...))
	assert.Nil(t, racks)
}

func TestMembersShareAPartUnlessASelectorTellsThemApart(t *testing.T) {
	s := newRackedNodes(4).with(newGangMembers("w", 3, "labels: {rank: r#}, annotations: {"+inWorkload+"}")...)
	antiAffine := newCPUPod("anti-affine", "r0n0", 0, "", `affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
		{topologyKey: rack, labelSelector: {matchLabels: {rank: r1}}}]}}`)
	for parts, s := range map[int]fixture{1: s, 3: s.with(antiAffine)} {
		a := newAdapter(t, s...)
		r, err := a.ConvertGang(a.Gangs()[0], kube.GangOptions{Levels: []string{"block", "rack"}})
		require.NoError(t, err)
		assert.Len(t, r.Gang.Parts, parts)
		assert.Equal(t, []string{"block", "rack", topology.NodeLevel}, r.Fabric.Levels())

		r.Release()
		_, held := a.Cluster().Request(r.Gang.Parts[0].Shape)
		assert.False(t, held && parts == 1, "the request's own shape is given back")
	}
	_, err := newAdapter(t).ConvertGang(kube.Gang{}, kube.GangOptions{})
	assert.ErrorIs(t, err, fit.ErrInvalid)
}

func FuzzGangAnnotations(f *testing.F) {
	f.Add(`[{"topology": "rack", "size": 2}]`, `[{"name": "w", "minMember": 3}]`, "2", "0")
	f.Add(`[{"size": "x"}]`, `[{"minMember": -1}]`, "2147483647", "9")
	f.Fuzz(func(t *testing.T, layers, taskGroups, size, offset string) {
		gang := newGangMembers("w", 3, indexed+"annotations: {"+rackSlices+"}")
		for _, obj := range gang {
			annotations := obj.(*v1.Pod).Annotations
			annotations["kueue.x-k8s.io/podset-slice-required-topology-constraints"], annotations["yunikorn.apache.org/task-groups"] = layers, taskGroups
			annotations["kueue.x-k8s.io/podset-slice-size"], annotations["kueue.x-k8s.io/pod-index-offset"] = size, offset
		}
		a := newAdapter(t, newRackedNodes(2).with(gang...)...)
		for _, g := range a.Gangs() {
			if r, err := a.ConvertGang(g, kube.GangOptions{}); err == nil {
				total := 0
				for _, part := range r.Gang.Parts {
					total += part.Count
				}
				require.Equal(t, max(3, g.Min), total)
			}
		}
	})
}

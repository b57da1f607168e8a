package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/kube"
)

// newNominatedPod returns a pending pod of priority 10 that is nominated to node.
func newNominatedPod(name, node string, cpu int) *v1.Pod {
	pod := newCPUPod(name, "", cpu, "", "priority: 10")
	pod.Status.NominatedNodeName = node
	return pod
}

func TestNominatedPodHoldsCapacityAgainstEqualAndLowerPriority(t *testing.T) {
	a := newAdapter(t, newNodes("a", "b").with(newPinnedPod("b", 8), newNominatedPod("nominated", "a", 7),
		newCPUPod("low", "", 4, "", "priority: 9"), newCPUPod("equal", "", 4, "", "priority: 10"), newCPUPod("high", "", 4, "", "priority: 11"), newCPUPod("small", "", 2, "", ""))...)
	assert.Equal(t, "0/2 nodes are available: 2 Insufficient cpu.", explainPod(t, a, "low").Message)
	assert.Empty(t, rankNodes(t, a, "equal"))
	assert.Equal(t, []string{"a"}, rankNodes(t, a, "high"))
	assert.Equal(t, []string{"a"}, rankNodes(t, a, "nominated"))
	assert.Equal(t, []string{"a", "b"}, rankNodes(t, a, "small"), "scores ignore nominated pods")
	assert.Zero(t, requestedAmount(t, a, "a", "cpu"))

	setObjects(t, a, newCPUPod("small", "", 2, "", ""), newNominatedPod("second", "a", 2))
	assert.Equal(t, []string{"b"}, rankNodes(t, a, "small"))
	require.NoError(t, a.Delete(newNominatedPod("nominated", "a", 7)))
	assert.Equal(t, []string{"a"}, rankNodes(t, a, "low"))
}

func TestPlansKeepTheCapacityOfNominatedPods(t *testing.T) {
	cluster := newNodes("a", "b").with(newPinnedPod("b", 1), newCPUPod("web", "a", 3, byReplicaSet, ""))
	victim := newCPUPod("victim", "b", 5, beingDeleted, "")
	assert.Equal(t, []string{"a"}, cluster.with(newNominatedPod("urgent", "b", 6)).planConsolidation(t, kube.MobilityOptions{}).Freed)
	assert.Empty(t, cluster.with(newNominatedPod("urgent", "b", 7)).planConsolidation(t, kube.MobilityOptions{}).Moves)
	assert.Empty(t, cluster.with(victim, newNominatedPod("urgent", "b", 9)).planConsolidation(t, kube.MobilityOptions{}).Moves, "before its victim is gone")
	assert.Empty(t, cluster.with(newNominatedPod("urgent", "a", 1)).planConsolidation(t, kube.MobilityOptions{}).Freed, "its node is not freed")
}

func TestNoCapacityIsReservedAgainstTheTarget(t *testing.T) {
	for _, cluster := range []fixture{
		newNodes("a").with(newNominatedPod("urgent", "a", 7)),
		newNodes("a").with(newNominatedPod("lower", "a", 7), newCPUPod("urgent", "", 7, "", "priority: 100")),
	} {
		_, fits := cluster.findVictims(t, kube.MobilityOptions{})
		assert.False(t, fits)
		_, fits = cluster.findVictims(t, kube.MobilityOptions{Target: "default/urgent"})
		assert.True(t, fits)
	}
}

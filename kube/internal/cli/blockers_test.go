package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/report"
)

func nodesYAML(n int, labels, resources string) string {
	return repeatYAML(n, func(i int) string { return nodeYAML(fmt.Sprint("n", i), labels, resources) })
}

const (
	criticalPriority = "priority: 2000000000"
	emptyDirVolume   = "volumes: [{name: v, emptyDir: {}}]"
	claimVolume      = "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"
	ownerFormat      = "ownerReferences: [{apiVersion: %s, kind: %s, name: o, controller: true}]"
)

func TestBlockersReportTheirGain(t *testing.T) {
	input := nodesYAML(7, "", "cpu: 16") +
		customPodYAML("anchor", "n0", "cpu: 1", "", "") + // nothing unpins it, so it counts for no fix
		customPodYAML("dns-1", "n1", "cpu: 1", replicaSetOwner, criticalPriority) + customPodYAML("dns-2", "n2", "cpu: 1", replicaSetOwner, criticalPriority) +
		customPodYAML("cache", "n3", "cpu: 1", replicaSetOwner, emptyDirVolume) +
		customPodYAML("both", "n4", "cpu: 1", replicaSetOwner, criticalPriority+", "+emptyDirVolume) +
		customPodYAML("db", "n5", "cpu: 1", replicaSetOwner, claimVolume) +
		customPodYAML("stuck", "n0", "cpu: 1", fmt.Sprintf(ownerFormat, "ray.io/v1", "RayCluster"), "")
	actual := runForJSON[planner.Plan](t, input, "repack")
	assert.Equal(t, []string{"n6"}, actual.Freed)
	assert.Equal(t, []planner.Blocker{
		{Allow: []string{"custom-owners", "local-storage", "system-critical"}, Missing: []string{"PersistentVolumeClaim"}, Frees: 5},
		{Allow: []string{"system-critical"}, Pods: 3, Nodes: 3, Frees: 2},
		{Allow: []string{"local-storage"}, Pods: 2, Nodes: 2, Frees: 1},
		{Missing: []string{"PersistentVolumeClaim"}, Pods: 1, Nodes: 1, Frees: 1},
		{Allow: []string{"custom-owners"}, Pods: 1, Nodes: 1},
	}, actual.Blockers)
	assert.Equal(t, actual.Blockers, runForJSON[report.Report](t, input, "report").Repack.Blockers)
	assert.Len(t, runForJSON[planner.Plan](t, input, "repack --allow system-critical").Freed, 3, "the promise holds")

	for _, command := range []string{"repack", "report"} {
		out := runForText(t, input, command)
		assert.Contains(t, out, "--allow system-critical would free 2 more nodes")
		assert.Contains(t, out, "adding pv,pvc to the input may free 1 more node")
		assert.Contains(t, out, "--allow custom-owners alone would free no more nodes")
	}
	out := runForText(t, input, "repack")
	assert.Contains(t, out, "(see --allow local-storage,system-critical)")
	assert.Contains(t, out, "(add pv,pvc to the input)")
}

func TestABlockerOfMakingRoomIsNamed(t *testing.T) {
	input := nodesYAML(2, "", "cpu: 4") + customPodYAML("p", "n0", "cpu: 2", replicaSetOwner, emptyDirVolume) + customPodYAML("q", "n1", "cpu: 2", "", "") + podYAML("big", "", "cpu: 4")
	assert.Contains(t, runForText(t, input, "repack --for big"), "--allow local-storage would make room")
	assert.True(t, runForJSON[planner.Plan](t, input, "repack --for big --allow local-storage").For.Fits)
}

func TestMovesIncludeCaveats(t *testing.T) {
	const apart = "affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: " +
		"[{weight: 9, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: api}}}}]}}"
	input := nodesYAML(3, "", "cpu: 8") + customPodYAML("anchor", "n0", "cpu: 1", "labels: {app: api}", apart) +
		customPodYAML("api", "n1", "cpu: 1", replicaSetOwner+", labels: {app: api}", apart) + customPodYAML("odd", "n2", "cpu: 1", replicaSetOwner, "schedulerName: custom")
	notes := map[string]string{}
	for _, m := range runForJSON[planner.Plan](t, input, "repack").Moves {
		notes[m.Pod] = strings.Join(m.Notes, "; ")
		require.NotEmpty(t, m.Notes)
		assert.Contains(t, runForText(t, input, "repack"), m.Pod+": "+m.Notes[0])
	}
	assert.Contains(t, notes["default/api"], "n0")
	assert.Contains(t, notes["default/odd"], `"custom"`)
}

func TestNoDestinationIsNamedUnderARuleThatIsNotModelled(t *testing.T) {
	input := nodesYAML(1, "", "cpu: 4") + podYAML("p", "n0", "cpu: 1") + customPodYAML("db", "", "cpu: 1", replicaSetOwner, claimVolume)
	actual := runForJSON[planner.Plan](t, input, "repack --for db").For
	assert.NotEmpty(t, actual.Unmodelled)
	assert.Empty(t, actual.Nodes)
	assert.NotContains(t, runForText(t, input, "repack --for db"), "n0")
}

func TestReportListsUnschedulableNodes(t *testing.T) {
	dead := strings.Replace(nodeYAML("dead", "", "cpu: 4"), "status: {", "status: {conditions: [{type: Ready, status: Unknown}], ", 1)
	assert.Equal(t, []report.UnschedulableNode{{Node: "dead", Reason: "is not ready"}}, runForJSON[report.Report](t, smallCluster+dead, "report").Unschedulable)
	assert.Contains(t, runForText(t, smallCluster+dead, "report"), "Unschedulable nodes dead is not ready")
}

func TestScoresFollowTheVersion(t *testing.T) {
	input := nodeYAML("a", "", "cpu: 4, memory: 8Gi") + podYAML("running", "a", "cpu: 3") + podYAML("p", "", "cpu: 500m, memory: 1Gi")
	balance := func(input, flags string) int64 {
		return runForJSON[explainOutput](t, input, "explain "+flags).Pods["default/p"].Ranking[0].Plugins["NodeResourcesBalancedAllocation"]
	}
	old := strings.Replace(input, "status: {", "status: {nodeInfo: {kubeletVersion: v1.33.4-eks-1}, ", 1)
	assert.NotEqual(t, balance(input, ""), balance(old, ""))
	assert.Equal(t, balance(old, ""), balance(input, "--kube-version 1.33"))
	assert.Equal(t, balance(input, ""), balance(old, "--kube-version 1.37"))
	assert.Regexp(t, `error: .*1\.30`, runCommand(t, input, "explain --kube-version 1.12").stderr)
}

func TestBlockerWhoseSearchTimesOutIsNotReportedAsUseless(t *testing.T) {
	input := nodesYAML(2, "", "cpu: 4") + customPodYAML("p", "n0", "cpu: 1", replicaSetOwner, emptyDirVolume) + customPodYAML("q", "n1", "cpu: 1", "", "")
	assert.Equal(t, []planner.Blocker{{Allow: []string{"local-storage"}, Pods: 1, Nodes: 1, TimedOut: true}}, runForJSON[planner.Plan](t, input, "repack --timeout 1ns").Blockers)
	assert.Contains(t, runForText(t, input, "repack --timeout 1ns"), "--allow local-storage may help")
}

package cli

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/kube/internal/cli/explain"
	"github.com/snug/snug/kube/internal/cli/snapshot"
)

type explainOutput struct {
	Pods  map[string]explain.Pod
	Gangs map[string]snapshot.GangFit
}

func TestExplainMatchesRecordedSchedulerResults(t *testing.T) {
	if os.Getenv("SNUG_DATA") == "" {
		t.Skip("set SNUG_DATA to a directory that holds kube/*/cluster.json and expected.json")
	}
	dumps, err := filepath.Glob(filepath.Join(os.Getenv("SNUG_DATA"), "kube", "*", "cluster.json"))
	require.NoError(t, err)
	require.NotEmpty(t, dumps)
	for _, dump := range dumps {
		data, err := os.ReadFile(filepath.Join(filepath.Dir(dump), "expected.json"))
		require.NoError(t, err)
		var expected map[string]struct {
			Feasible []string
			Scores   map[string]map[string]int64
		}
		require.NoError(t, json.Unmarshal(data, &expected))
		for strategy, shape := range map[string]string{"LeastAllocated": "", "MostAllocated": "", "RequestedToCapacityRatio": "--shape 0:0,50:10,85:10,90:5,100:0"} {
			actual := runForJSON[explainOutput](t, "", fmt.Sprint("explain -f ", dump, " --weights cpu=1,memory=1 --strategy ", strategy, " ", shape)).Pods
			require.Len(t, actual, len(expected))
			for key, expected := range expected {
				assert.Equal(t, expected.Feasible, actual[key].Feasible, key)
				assert.Equal(t, expected.Scores[strategy], actual[key].Scores, key)
				assert.Equal(t, len(expected.Feasible) == 0, actual[key].Message != "", key)
			}
		}
	}
}

var threeNodeCluster = nodeYAML("c", "", "cpu: 10, memory: 10Gi") + nodeYAML("b", "", "cpu: 10, memory: 10Gi") + nodeYAML("a", "", "cpu: 1, memory: 1Gi") +
	podYAML("running", "c", "cpu: 4, memory: 2Gi") + podYAML("p", "", "cpu: 2, memory: 2Gi") + podYAML("huge", "", "cpu: 11, memory: 2Gi")

func TestStrategiesGiveTheirOwnScores(t *testing.T) {
	config := writeTempFile(t, "c.yaml", `{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration,
  profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]}]}`)
	for args, expected := range map[string]map[string]int64{
		"":                          {"b": 80, "c": 50},
		"--strategy most-allocated": {"b": 20, "c": 50},
		"--weights cpu=3,memory=1":  {"b": 80, "c": 45},
		"--shape 0:0,50:10,100:0":   {"b": 40, "c": 80},
		"--config " + config:        {"b": 20, "c": 50},
	} {
		actual := runForJSON[explainOutput](t, threeNodeCluster, "explain "+args).Pods["default/p"]
		assert.Equal(t, expected, actual.Scores, args)
		assert.Equal(t, []string{"b", "c"}, actual.Feasible, args)
	}
}

func TestIneffectiveScoringFlagsCauseWarnings(t *testing.T) {
	config := writeTempFile(t, "c.yaml", `{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{schedulerName: packer}]}`)
	assert.Contains(t, runCommand(t, smallCluster, "explain --weights cpu=1,gpu=5").stderr, `"gpu" adds to no score`)
	shaped := runCommand(t, smallCluster, "explain --strategy MostAllocated --shape 0:0,100:10")
	assert.Contains(t, shaped.stderr, "--shape is ignored")
	assert.Equal(t, runCommand(t, smallCluster, "explain --strategy MostAllocated").stdout, shaped.stdout)
	assert.NotContains(t, runCommand(t, smallCluster, "explain --weights cpu=1,memory=5").stderr, "adds to no score")
	assert.Contains(t, runCommand(t, smallCluster, "explain --config "+config).stderr, "no profile named default-scheduler")

	packed := nodeYAML("a", "", "cpu: 4") + customPodYAML("p", "", "cpu: 1", "", "schedulerName: packer")
	assert.NotContains(t, runCommand(t, packed, "explain --config "+config).stderr, "no profile")
}

func TestJSONHasEveryFixedKeyEvenWhenEmpty(t *testing.T) {
	pods := runForJSON[struct {
		Pods map[string]map[string]json.RawMessage
	}](t, threeNodeCluster, "explain").Pods
	assert.Equal(t, "[]", string(pods["default/huge"]["feasible"]))
	assert.Equal(t, "{}", string(pods["default/huge"]["scores"]))
	assert.Equal(t, `"0/3 nodes are available: 1 Insufficient memory, 3 Insufficient cpu."`, string(pods["default/huge"]["message"]))
	assert.Equal(t, `""`, string(pods["default/p"]["message"]))
	assert.JSONEq(t, `{"pods": {}, "gangs": {}, "warnings": []}`, runForText(t, nodeYAML("a", "", ""), "explain -o json"))
}

func TestExplainTextShowsRankingOrRejection(t *testing.T) {
	out := runForText(t, threeNodeCluster+podYAML("q", "", "cpu: 2, memory: 2Gi"), "explain --top 1")
	assert.Contains(t, out, "3 pending pods on 3 nodes: 2 fit somewhere, 1 nowhere")
	assert.Contains(t, out, "default/p, default/q each fits 2 of 3 nodes requests 2 cpu, 2Gi memory")
	assert.Regexp(t, `total LeastAllocated b \d+ 80 and 1 more`, out)
	assert.Contains(t, out, "closest b is short of 1 cpu")
	assert.Contains(t, runForText(t, threeNodeCluster, "explain huge -o wide"), "3 Insufficient cpu: a, b, c")
	assert.NotContains(t, runForText(t, threeNodeCluster, "explain pod/huge"), "default/p")
}

func TestPodsWithDifferentImagesAreRankedSeparately(t *testing.T) {
	cached := strings.Replace(nodeYAML("b", "", "cpu: 4"), "status: {", "status: {images: [{names: [x:1], sizeBytes: 9}, {names: [big:1], sizeBytes: 2000000000}], ", 1)
	image := func(name, image string) string {
		return strings.Replace(podYAML(name, "", "cpu: 1"), "name: c,", "name: c, image: '"+image+"',", 1)
	}
	pods := runForJSON[explainOutput](t, nodeYAML("a", "", "cpu: 4")+cached+image("p", "other:1")+image("q", "big:1"), "explain").Pods
	assert.Equal(t, "a", pods["default/p"].Ranking[0].Node)
	assert.Equal(t, "b", pods["default/q"].Ranking[0].Node)
}

func TestUnmodelledConstraintsAreReported(t *testing.T) {
	input := nodeYAML("a", "", "cpu: 4") + customPodYAML("p", "", "cpu: 1", "", "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]")
	assert.Contains(t, runForText(t, input, "explain"), `may fit 1 of 1 node requests 1 cpu warning not modelled: volume claim "data"`)
	assert.Len(t, runForJSON[explainOutput](t, input, "explain").Pods["default/p"].Unmodelled, 1)
}

// rackCluster has racks r0 to r2 of two nodes with 8 GPUs, and a seventh in no rack.
// Only r1 and that node are empty.
var rackCluster = repeatYAML(6, func(i int) string {
	n := nodeYAML(fmt.Sprint("n", i), fmt.Sprint("x.io/rack: r", i/2), "cpu: 64, nvidia.com/gpu: 8")
	if i == 0 || i == 5 {
		n += podYAML(fmt.Sprint("busy", i), fmt.Sprint("n", i), "nvidia.com/gpu: 1")
	}
	return n
}) + nodeYAML("n6", "", "cpu: 64, nvidia.com/gpu: 8")

// gangMembersYAML returns pods of 8 GPUs with the label job, on the given nodes.
func gangMembersYAML(metadata string, on ...string) string {
	return repeatYAML(len(on), func(i int) string {
		return customPodYAML(fmt.Sprint("w", i), on[i], "nvidia.com/gpu: 8", fmt.Sprintf("labels: {job: j, index: '%d'}, %s", i, metadata), "")
	})
}

func TestGangFitIsCheckedForAllMembers(t *testing.T) {
	const inRack = " --required-level x.io/rack"
	size := func(n string) string { return "annotations: {kueue.x-k8s.io/pod-group-total-count: '" + n + "'}" }
	for _, c := range []struct {
		pods, args, message string
		nodes               []string
	}{
		{gangMembersYAML("", "", ""), inRack, "fits on 2 nodes in one rack (r1)", []string{"n2", "n3"}},
		{gangMembersYAML("", "", "", ""), inRack, "the best rack (r1) holds 2 of 3", nil},
		{gangMembersYAML("annotations: {kueue.x-k8s.io/podset-required-topology: x.io/rack}", "", "", ""), "", "the best rack (r1) holds 2 of 3", nil},
		{gangMembersYAML("", "", "", "", "", ""), "", "fits on 5 nodes", []string{"n1", "n2", "n3", "n4", "n6"}},
		{gangMembersYAML("", "", "", "", "", "", ""), "", "holds 5 of 6", nil},
		{gangMembersYAML("", "n3", ""), inRack, "fits on 2 nodes in one rack (r1)", []string{"n2"}},
		{gangMembersYAML("", "n1", ""), inRack, "the best rack (r0) holds 0 of 1", nil},
		{gangMembersYAML(size("3"), "", ""), inRack, "holds 2 of 3", nil},
		{gangMembersYAML(size("2"), "", "", ""), inRack, "with only the 2 of 3 pods that it needs", []string{"n2", "n3"}},
		{gangMembersYAML(size("99999"), ""), "", "cannot be evaluated", nil},
		{gangMembersYAML("annotations: {kueue.x-k8s.io/podset-required-topology: absent}", ""), "", "holds 0 of 1", nil},
	} {
		args := "explain --gang-label job" + c.args
		actual := runForJSON[explainOutput](t, rackCluster+c.pods, args)
		gang := actual.Gangs["default/j"]
		assert.Contains(t, gang.Message, c.message)
		assert.Equal(t, c.nodes != nil, gang.Fits, c.message)
		assert.Equal(t, c.nodes, slices.Sorted(maps.Values(gang.Nodes)), c.message)
		assert.Len(t, actual.Pods, len(gang.Pending), "each member keeps its own answer")
		assert.Contains(t, runForText(t, rackCluster+c.pods, args+" default/j"), c.message)
	}
}

func TestMembersKeepTheLabelsThatSelectorsRead(t *testing.T) {
	guard := customPodYAML("guard", "a", "", "", `affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {index: "1"}}}]}}`)
	input := nodeYAML("a", "", "nvidia.com/gpu: 16") + gangMembersYAML("", "", "")
	assert.True(t, runForJSON[explainOutput](t, input, "explain --gang-label job").Gangs["default/j"].Fits)
	assert.False(t, runForJSON[explainOutput](t, input+guard, "explain --gang-label job").Gangs["default/j"].Fits)
}

func TestAGangOfManyIndexedPodsIsOnePart(t *testing.T) {
	input := nodeYAML("a", "", "nvidia.com/gpu: 16") + gangMembersYAML("", make([]string, 300)...)
	assert.Contains(t, runForText(t, input, "explain --gang-label job"), "holds 2 of 300 requests 300 × (8 gpu)")
}

func TestWellKnownGangLabelsSurviveLabelPruning(t *testing.T) {
	for _, key := range []string{"kueue.x-k8s.io/pod-group-name", "scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"} {
		input := rackCluster + strings.ReplaceAll(gangMembersYAML("", "", ""), "job:", key+":")
		assert.Equal(t, 2, runForJSON[explainOutput](t, input, "explain").Gangs["default/j"].Needs, key)
	}
}

func TestEachPodIsScoredByItsOwnProfile(t *testing.T) {
	config := writeTempFile(t, "c.yaml", `{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{schedulerName: default-scheduler},
  {schedulerName: packer, pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]}]}`)
	input := threeNodeCluster + customPodYAML("q", "", "cpu: 2, memory: 2Gi", "", "schedulerName: packer")
	pods := runForJSON[explainOutput](t, input, "explain --config "+config).Pods
	assert.Equal(t, []int64{80, 20}, []int64{pods["default/p"].Scores["b"], pods["default/q"].Scores["b"]})
}

package cli

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/kube/internal/cli/capacity"
	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/report"
)

func TestStrandedCapacityIsMeasuredWithThePoolsPods(t *testing.T) {
	// One more pod fits on a, and none on b or c.
	input := nodeYAML("a", "pool: x", "cpu: 8, memory: 32Gi, ephemeral-storage: 1Ti") + nodeYAML("b", "pool: x", "cpu: 8, memory: 12Gi") +
		strings.Replace(nodeYAML("c", "pool: x", "cpu: 1, memory: 0"), "status:", "spec: {unschedulable: true}, status:", 1) +
		podYAML("p", "a", "cpu: 3, memory: 8Gi") + podYAML("q", "b", "cpu: 3, memory: 8Gi") + nodeYAML("idle", "", "cpu: 2")
	pools := runForJSON[report.Report](t, input, "report").Pools
	require.Len(t, pools, 2)
	assert.Equal(t, []capacity.Resource{{Name: "cpu", Capacity: 2, Allocated: 0, Usable: 2, Stranded: 0, StrandedBy: []capacity.StrandedCause{}}}, pools[0].Resources)
	assert.Equal(t, []capacity.Resource{
		{Name: "cpu", Capacity: 17, Allocated: 6, Usable: 3, Stranded: 8, StrandedBy: []capacity.StrandedCause{{Cause: "insufficient memory", Amount: 5}, {Cause: "fragmentation", Amount: 2}, {Cause: "cordons", Amount: 1}}},
		{Name: "memory", Capacity: 44 << 30, Allocated: 16 << 30, Usable: 8 << 30, Stranded: 20 << 30, StrandedBy: []capacity.StrandedCause{{Cause: "insufficient cpu", Amount: 16 << 30}, {Cause: "fragmentation", Amount: 4 << 30}}},
	}, pools[1].Resources)
	assert.Equal(t, &capacity.LargestPod{Requests: printer.Amounts{"cpu": 5, "memory": 24 << 30}, Node: "a"}, pools[1].LargestPod)
	assert.Equal(t, 1, pools[1].LargestGang.Members)
	assert.Contains(t, runForText(t, input, "report"), "x ×3 cpu 17 ███████▒▒▒▒▒▒▒▒▒···· 35% 47% 18% insufficient memory")
}

func TestPodsWithoutGPUsDoNotAffectUsableGPUs(t *testing.T) {
	input := nodeYAML("a", "", "cpu: 64, nvidia.com/gpu: 8") + podYAML("gpu", "a", "nvidia.com/gpu: 3") + podYAML("cpu", "a", "cpu: 1")
	gpus := runForJSON[report.Report](t, input, "report").Pools[0].Resources[0]
	assert.Equal(t, capacity.Resource{Name: "nvidia.com/gpu", Capacity: 8, Allocated: 3, Usable: 3, Stranded: 2, StrandedBy: []capacity.StrandedCause{{Cause: "fragmentation", Amount: 2}}}, gpus)
}

func TestTheLargestGangIsGivenForEachLevel(t *testing.T) {
	assert.Equal(t, &capacity.LargestGang{Member: printer.Amounts{"nvidia.com/gpu": 8}, Members: 5, Within: []capacity.GangLevel{{Level: "x.io/rack", Domain: "r1", Members: 2}}},
		runForJSON[report.Report](t, rackCluster, "report --fabric x.io/rack").Pools[0].LargestGang)
}

func TestEachPendingPodGetsItsCause(t *testing.T) {
	const avoids = `affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {}}]}}`
	member := func(name, job string, cpu int) string {
		return customPodYAML(name, "", fmt.Sprint("cpu: ", cpu), "labels: {job: "+job+"}", "")
	}
	input := cpuNodeYAML("a", "") + cpuNodeYAML("b", "") + podYAML("p", "a", "cpu: 6") + podYAML("q", "b", "cpu: 6") +
		podYAML("four", "", "cpu: 4") + podYAML("eight", "", "cpu: 8") + podYAML("nine", "", "cpu: 9") + podYAML("eleven", "", "cpu: 11") +
		customPodYAML("picky", "", "cpu: 1", "", "nodeSelector: {x: z}") + customPodYAML("shy", "", "cpu: 1", "", avoids) +
		member("a1", "pair", 4) + member("a2", "pair", 4) + member("b1", "trio", 3) + member("b2", "trio", 3) + member("b3", "trio", 3) +
		member("c1", "unlike", 4) + member("c2", "unlike", 4) + member("c3", "unlike", 3)
	causes := map[string]string{}
	for _, d := range runForJSON[report.Report](t, input, "report --gang-label job").Pending {
		causes[printer.ShortName(d.Name)] = d.Cause
	}
	assert.Equal(t, map[string]string{
		"four": report.CauseNone, "eight": report.CauseScatter, "nine": report.CauseShortage, "eleven": report.CauseTooLarge, "picky": report.CauseRules, "shy": report.CauseRules,
		"pair": report.CauseNone, "trio": report.CauseShortage, "unlike": report.CauseShortage,
	}, causes)
}

func TestBlastRadiusNamesTheFullestNodeAndZone(t *testing.T) {
	zoned := func(name, zone string) string { return cpuNodeYAML(name, "topology.kubernetes.io/zone: "+zone) }
	input := zoned("a", "z1") + zoned("b", "z2") + zoned("c", "z2") + barePodYAML("a", 6) + barePodYAML("b", 5) + barePodYAML("c", 4) + barePodYAML("c2", 0)
	assert.Equal(t, []report.BlastRadius{
		{Level: "node", Domain: "a", Resource: "cpu", Share: 6.0 / 15, Pods: 1, Absorbed: "yes"},
		{Level: "topology.kubernetes.io/zone", Domain: "z2", Resource: "cpu", Share: 9.0 / 15, Pods: 2, Absorbed: "no"},
	}, runForJSON[report.Report](t, input, "report").BlastRadius)
}

func TestTheDemoRunsEverywhereAndItsReportFitsAScreen(t *testing.T) {
	for _, args := range []string{"explain", "report --work 1", "repack --work 1", "repack --work 1 --for ml/train"} {
		for _, output := range []string{"text", "wide", "json"} {
			r := runCommand(t, "", args+" --demo -o "+output)
			assert.Zero(t, r.status, r.stderr)
			assert.Contains(t, r.stderr, "generated cluster")
			assert.NotContains(t, r.stdout, "\x1b")
			assert.Equal(t, r, runCommand(t, "", args+" --demo -o "+output), "the answer is reproducible")
		}
	}
	out := runCommand(t, "", "report --demo --work 1").stdout
	assert.LessOrEqual(t, strings.Count(out, "\n"), 32)
	for line := range strings.Lines(out) {
		assert.LessOrEqual(t, utf8.RuneCountInString(line), 101, line)
	}
	r := runForJSON[report.Report](t, "", "report --demo --work 1")
	assert.NotEmpty(t, r.Repack.Freed)
	assert.Equal(t, runForJSON[planner.Plan](t, "", "repack --demo --work 1").Freed, r.Repack.Freed)
	assert.True(t, runForJSON[planner.Plan](t, "", "repack --demo --for ml/train").For.Fits)
}

func TestNamesFromTheInputAreEscaped(t *testing.T) {
	const hostileName = `"x\e[2J\nFrees"`
	input := nodeYAML(hostileName, "pool: "+hostileName, "cpu: 4") + nodeYAML("b", "", "cpu: 4") + podYAML("p", "b", "cpu: 1") + podYAML("lost", "\x1b[2J", "") +
		customPodYAML("anchor", "x\x1b[2J\nFrees", "", "", "") + podYAML(hostileName, "", "cpu: 4")
	for _, command := range []string{"explain", "report", "repack", "repack --for nobody"} {
		r := runCommand(t, input, command+" -o wide")
		assert.Contains(t, r.stdout+r.stderr, `x\x1b[2J\nFrees`, command)
		assert.NotContains(t, r.stdout+r.stderr, "\x1b", command)
	}
}

func TestReportHandlesExtremeClusters(t *testing.T) {
	for _, input := range []string{
		nodeYAML("a", "", ""),
		nodeYAML("a", "", "") + podYAML("p", "a", "cpu: 1") + podYAML("q", "", ""),
		cpuNodeYAML("a", "") + podYAML("p", "a", "cpu: 30"),
		nodeYAML("a", "", "cpu: 9P, memory: 7Ei") + nodeYAML("b", "", "cpu: 9P, memory: 7Ei") + podYAML("p", "a", "cpu: 1m, memory: 1"),
		nodeYAML("a", "", "nvidia.com/gpu: 500") + podYAML("p", "a", "nvidia.com/gpu: 100") + podYAML("q", "", "nvidia.com/gpu: 450"),
	} {
		assert.NotRegexp(t, `NaN|Inf|%!`, runForText(t, input, "report"))
		assert.NotEmpty(t, runForJSON[report.Report](t, input, "report").Pools)
	}
}

func TestAllDumpStylesGiveTheSameReport(t *testing.T) {
	var expected string
	for _, style := range dumpStyles {
		var dump strings.Builder
		require.NoError(t, writeDump(&dump, 8, style))
		actual := runForText(t, dump.String(), "report --work 1")
		if expected == "" {
			expected = actual
		}
		assert.Equal(t, expected, actual, style.name)
		cut := runCommand(t, dump.String()[:dump.Len()*9/10], "repack")
		assert.Equal(t, commandResult{"", cut.stderr, exitError}, cut)
		assert.Regexp(t, `^error: stdin:\d+: the input is truncated`, cut.stderr)
	}
}

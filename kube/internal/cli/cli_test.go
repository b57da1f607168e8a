package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// nodeYAML returns a manifest of a node. Labels and resources are the insides of
// YAML flow mappings.
func nodeYAML(name, labels, resources string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {kubernetes.io/hostname: %[1]s, %s}}, "+
		"status: {allocatable: {pods: 110, %s}}}\n", name, labels, resources)
}

const replicaSetOwner = "ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: rs, controller: true}]"

// podYAML returns a manifest of a pod that may move, and is pending if on is empty.
func podYAML(name, on, requests string) string {
	return customPodYAML(name, on, requests, replicaSetOwner, "")
}

func customPodYAML(name, on, requests, metadata, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: %s, %s}, "+
		"spec: {nodeName: %q, containers: [{name: c, resources: {requests: {%s}}}], %s}}\n", name, metadata, on, requests, spec)
}

func repeatYAML(n int, manifest func(i int) string) string {
	var all strings.Builder
	for i := range n {
		all.WriteString(manifest(i))
	}
	return all.String()
}

type commandResult struct {
	stdout, stderr string
	status         int
}

// runCommand runs the command, with arguments that contain no spaces.
func runCommand(t testing.TB, stdin, args string) commandResult {
	var stdout, stderr strings.Builder
	status := Run(t.Context(), append([]string{}, strings.Fields(args)...), strings.NewReader(stdin), &stdout, &stderr)
	return commandResult{stdout.String(), stderr.String(), status}
}

// runForText returns the output of a command that succeeds, on one line with single spaces.
func runForText(t testing.TB, stdin, args string) string {
	t.Helper()
	r := runCommand(t, stdin, liftAvailabilityRules(args))
	require.Zero(t, r.status, r.stderr)
	return strings.Join(strings.Fields(r.stdout), " ")
}

func runForJSON[T any](t testing.TB, stdin, args string) (v T) {
	t.Helper()
	return decodeOutput[T](t, runCommand(t, stdin, liftAvailabilityRules(args)+" -o json"))
}

// liftAvailabilityRules adds --allow downtime,colocation to the planning subcommands, because
// most fixtures have single replicas. The tests of those rules call runCommand directly.
func liftAvailabilityRules(args string) string {
	if strings.HasPrefix(args, "repack") || strings.HasPrefix(args, "report") {
		return args + " --allow downtime,colocation"
	}
	return args
}

// decodeOutput returns the JSON output of a command that has succeeded.
func decodeOutput[T any](t testing.TB, r commandResult) (v T) {
	t.Helper()
	require.Zero(t, r.status, r.stderr)
	require.NoError(t, json.Unmarshal([]byte(r.stdout), &v), r.stdout)
	return v
}

func writeTempFile(t testing.TB, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

var smallCluster = nodeYAML("a", "", "cpu: 4, memory: 8Gi") + podYAML("running", "a", "cpu: 1") + podYAML("waiting", "", "cpu: 1")

func TestInvalidFlagsAreReportedWithoutOutput(t *testing.T) {
	for args, expected := range map[string]string{
		"frobnicate":                    `unknown command "frobnicate"`,
		"explain --wat":                 `unknown flag: --wat: run "kubectl snug explain --help"`,
		"report cluster.json":           "name a file with -f",
		"explain -o yaml":               "expected text, wide or json",
		"explain -f missing.json":       "missing.json: no such file",
		"explain -f " + t.TempDir():     "the directory has no .json",
		"explain --top 0":               "--top: got 0",
		"explain nobody":                `no pending pod or gang "nobody" (pending: default/waiting)`,
		"explain running":               `"default/running" is not pending: it is on node "a"`,
		"explain --strategy Best":       `"Best", expected LeastAllocated`,
		"explain --shape 0:0,50":        "point 2 is not two integers",
		"explain --shape 0:0,50:11":     "score 11 is not from 0 to 10",
		"explain --weights cpu":         "entry 1 is not a resource and an integer",
		"explain --weights cpu=101":     "weight 101",
		"explain --weights a=1,a=2":     `"a" is given twice`,
		"explain --devices cpu":         "not an extended resource",
		"explain --fabric rack":         `no node has the label "rack"`,
		"report --pool-label team":      `no node has the label "team"`,
		"repack --objective speed":      "expected cost or nodes",
		"repack --for=":                 "--for is empty",
		"repack --for nobody":           "no pending pod or gang",
		"repack --preempt":              "--preempt needs --for",
		"repack --allow everything":     `expected one of jobs, gangs, local-storage`,
		"repack --exclude-workloads ==": "--exclude-workloads",
		"repack --region eu":            "--region needs --prices",
		"repack --headroom 100":         "from 0 to 99",
		"repack --headroom NaN":         "from 0 to 99",
		"repack --threshold cpus=50":    `got "cpus", expected one of cpu, memory`,
		"repack --threshold 12.5":       "expected an integer percentage",
		"repack --min-nodes x=1":        `got "x", expected one of default`,
		"repack --min-nodes -1":         "expected an integer >= 0",
		"repack --max-moves -1":         "--max-moves: got -1",
		"repack --min-age 1d":           "hours are the largest unit",
		"repack --now yesterday":        "expected a time such as",
		"repack -l team=red":            "matches no node",
		"repack -l ==":                  "--selector",
		"repack --prices missing.csv":   "missing.csv: no such file",

		"explain --strategy RequestedToCapacityRatio": "needs a --shape",
		"explain --config c.yaml --weights cpu=1":     "--config sets the strategy",
		"explain --fabric a --required-level b":       "not one of the labels in --fabric",
		"repack --for waiting --threshold 50":         "cannot be combined with --for",

		"explain --config " + writeTempFile(t, "c.yaml", "kind: Pod"): "c.yaml: scheduler configuration",
		"repack --prices " + writeTempFile(t, "p.csv", "m5,1"):        "has no price for any node",
	} {
		r := runCommand(t, smallCluster, args)
		assert.Equal(t, commandResult{"", r.stderr, exitError}, r, args)
		assert.Contains(t, r.stderr, expected, args)
	}
}

func TestIncompleteInputIsRejected(t *testing.T) {
	for input, expected := range map[string]string{
		"":                          "stdin:1: no Kubernetes objects",
		podYAML("p", "a", "cpu: 1"): "the input has no nodes",
		smallCluster + podYAML("p", "", "cpu: lots"):                        `stdin:8: Pod p: spec.containers[0].resources.requests.cpu: "lots" is not a quantity`,
		smallCluster + podYAML("p", "", "cpu: 10E"):                         `Pod "default/p"`,
		smallCluster + "Error from server (Forbidden): pods is forbidden\n": "kubectl failed",
		"NAME  STATUS\n" + strings.Repeat("a     Ready\n", 9):               "run kubectl get with -o json",
	} {
		for _, command := range []string{"explain", "report", "repack"} {
			r := runCommand(t, input, command)
			assert.Equal(t, commandResult{"", r.stderr, exitError}, r, expected)
			assert.Contains(t, r.stderr, expected)
		}
	}
	assert.Contains(t, runCommand(t, nodeYAML("a", "", "cpu: 4"), "repack").stderr, "error: the input has no pods")
}

func TestHelpHasExamples(t *testing.T) {
	for _, command := range []string{"", "explain", "report", "repack"} {
		assert.Contains(t, runForText(t, "", command+" --help"), "-A -o json | kubectl snug "+command)
	}
	assert.Contains(t, runForText(t, "", "repack --help"), "An evicted pod goes wherever the scheduler puts it")
	assert.Contains(t, runForText(t, "", ""), "Available Commands")
}

func TestVersion(t *testing.T) {
	assert.Regexp(t, `^kubectl-snug \S+$`, runForText(t, "", "version"))
	assert.NotEmpty(t, runForJSON[map[string]string](t, "", "version")["version"])
}

func TestJSONEscapesTerminalControlCharacters(t *testing.T) {
	const name = "a\u009b\u202e\u2066\u007fé"
	input := nodeYAML(`"a\u009b\u202e\u2066\u007fé"`, "", "cpu: 4") + podYAML(`"p\u0085"`, "", "cpu: 1") + podYAML("q", "x", "cpu: 1")
	for _, command := range []string{"explain", "report", "repack"} {
		out := runCommand(t, input, command+" -o json").stdout
		assert.Contains(t, out, `a\u009b\u202e\u2066\u007fé`, command)
		assert.False(t, strings.ContainsAny(out, "\u009b\u202e\u2066\u007f\u0085"), command)
	}
	assert.Equal(t, []string{name}, runForJSON[explainOutput](t, input, "explain").Pods["default/p\u0085"].Feasible)
}

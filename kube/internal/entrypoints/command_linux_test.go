package entrypoints_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"
)

// releaseFormat is a manifest for what-if. It takes the number of replicas.
const releaseFormat = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: release}, spec: {replicas: %d,
  template: {spec: {containers: [{name: main, resources: {requests: {cpu: 4, memory: 8Gi}}}]}}}}`

// encodeList returns objects as "kubectl get -o json" prints them.
func encodeList(b *testing.B, objects []runtime.Object) []byte {
	list := v1.List{APIVersion: "v1", Kind: "List"}
	for _, obj := range objects {
		kinds, _, err := scheme.Scheme.ObjectKinds(obj)
		require.NoError(b, err)
		obj.GetObjectKind().SetGroupVersionKind(kinds[0])
		list.Items = append(list.Items, runtime.RawExtension{Object: obj})
	}
	text, err := json.MarshalIndent(list, "", "    ")
	require.NoError(b, err)
	return text
}

// readPeakMemory returns the peak resident set size of a running process in kilobytes, or 0 once it has ended.
// The rusage of a child would include the memory of this process, which it shares until it starts.
func readPeakMemory(pid int) (kilobytes float64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, value, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(value, &kilobytes)
	return kilobytes
}

// runCommand runs cmd, and returns its CPU time and its peak memory in bytes.
func runCommand(b *testing.B, cmd *exec.Cmd) (cpuTime time.Duration, peakBytes float64) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	require.NoError(b, cmd.Start())
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	for ticks := time.Tick(5 * time.Millisecond); ; {
		select {
		case <-ticks:
			peakBytes = max(peakBytes, 1024*readPeakMemory(cmd.Process.Pid))
		case err := <-done:
			require.NoError(b, err, stderr.String())
			return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), peakBytes
		}
	}
}

// BenchmarkCommand runs the built command on a dump, and reports its CPU time and peak memory.
func BenchmarkCommand(b *testing.B) {
	program := filepath.Join(b.TempDir(), "kubectl-snug")
	output, err := exec.CommandContext(b.Context(), "go", "build", "-o", program, "../../cmd/kubectl-snug").CombinedOutput()
	require.NoError(b, err, "%s", output)
	forEachSize(b, func(b *testing.B, c *mixedCluster) {
		directory := b.TempDir()
		for name, content := range map[string][]byte{
			"cluster.json": encodeList(b, c.listObjects()),
			"metrics.json": encodeList(b, c.metrics),
			"release.yaml": fmt.Appendf(nil, releaseFormat, 2*len(c.nodes)),
		} {
			require.NoError(b, os.WriteFile(filepath.Join(directory, name), content, 0o600))
		}
		for _, call := range []struct{ name, args string }{
			{"explain", "explain -f cluster.json"},
			{"explain:json", "explain -f cluster.json -o json"},
			{"explain:yaml-input", "explain -f cluster.yaml"},
			{"report", "report -f cluster.json"},
			{"report:html", "report -f cluster.json -o html"},
			{"report:what-if", "report -f cluster.json -f release.yaml"},
			{"repack", "repack -f cluster.json -o wide"},
			{"repack:for-pod", "repack -f cluster.json --for " + largePodKey},
			{"repack:for-gang", "repack -f cluster.json --for " + gangKey},
			{"repack:rebalance", "repack -f cluster.json -f metrics.json --rebalance 80"},
		} {
			b.Run("call="+call.name, func(b *testing.B) {
				if strings.Contains(call.args, "cluster.yaml") {
					text, err := yaml.JSONToYAML(encodeList(b, c.listObjects()))
					require.NoError(b, err)
					require.NoError(b, os.WriteFile(filepath.Join(directory, "cluster.yaml"), text, 0o600))
				}
				for b.Loop() {
					cmd := exec.CommandContext(b.Context(), program, append(strings.Fields(call.args), "--gang-label", gangLabel)...)
					cmd.Dir = directory
					cpuTime, peakBytes := runCommand(b, cmd)
					b.ReportMetric(cpuTime.Seconds(), "cpu-s")
					b.ReportMetric(peakBytes/1e6, "peak-MB")
				}
			})
		}
	})
}

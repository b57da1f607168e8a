package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/snug/snug/kube/drive"
	"github.com/snug/snug/kube/internal/cli/apply"
	"github.com/snug/snug/kube/internal/cli/report"
	cp "github.com/snug/snug/kube/internal/controlplane"
	"github.com/snug/snug/repack"
)

func TestApplyRejectsInvalidFlags(t *testing.T) {
	for args, expected := range map[string]string{
		"":                         "add --yes",
		"--yes --max-in-flight 0":  "--max-in-flight: got 0, expected a value > 0",
		"--yes --time-limit -1s":   "--time-limit: got -1s",
		"--undo --for a/b":         "cannot be combined with --for",
		"--yes --leave-cordoned=x": "invalid argument",
		"--yes --preempt":          "--preempt needs --for",
		"--yes cluster.json":       "reads the cluster itself",
		"--yes -f cluster.json":    "unknown shorthand flag",
		"--yes":                    "missing-kubeconfig",
	} {
		r := runCommand(t, "y\n", "apply --kubeconfig "+t.TempDir()+"/missing-kubeconfig "+args)
		assert.Equal(t, exitError, r.status, args)
		assert.Contains(t, r.stderr, expected, args)
		assert.Empty(t, r.stdout, args)
	}
}

// The scenarios share one control plane, which is most of their cost.
func TestApply(t *testing.T) {
	s := newApplyFixture(t, cp.Options{})
	for _, scenario := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"room for 8 GPUs", s.testRoomForEightGPUs},
		{"room for a claim of 8 GPUs", s.testRoomForAClaim},
		{"handover", s.testHandover},
		{"never ready", s.testNeverReady},
		{"refused eviction", s.testRefusedEviction},
		{"time limit", s.testTimeLimit},
		{"interrupt and a second run", s.testInterrupt},
		{"kill", s.testKill},
		{"lost connection", s.testLostConnection},
		{"freed nodes", s.testFreedNodes},
		{"StatefulSet quorum", s.testStatefulSetQuorum},
		{"unready member", s.testUnreadyMember},
		{"last Ready replica", s.testLastReadyReplica},
		{"single replicas", s.testSingleReplicas},
		{"admission rejects", s.testAdmissionRejects},
		{"replacements never ready", s.testReplacementsNeverReady},
		{"template mismatch", s.testTemplateMismatch},
		{"no induced preemption", s.testNoInducedPreemption},
		{"rollout after apply", s.testRolloutAfterApply},
		{"drifted", s.testDrifted},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			s.Reset(t)
			scenario.run(t)
		})
	}
}

// TestApplyOnOldServers runs one scenario on the oldest release that snug is tested with.
func TestApplyOnOldServers(t *testing.T) {
	directory := os.Getenv("SNUG_OLD_SERVERS")
	if directory == "" {
		t.Skip("set SNUG_OLD_SERVERS to a directory with etcd and the servers of an older Kubernetes")
	}
	s := newApplyFixture(t, cp.Options{BinaryDirectory: directory})
	version, err := s.Client.Discovery().ServerVersion()
	require.NoError(t, err)
	t.Log("Kubernetes", version)
	s.kubeconfig = s.dryRunKubeconfig
	s.testSingleReplicas(t)
}

func (s *applyFixture) formatApplyArgs(extraArgs string) string {
	return "apply --kubeconfig " + s.kubeconfig + " --yes " + extraArgs
}

func (s *applyFixture) runApply(t testing.TB, extraArgs string) apply.Result {
	t.Helper()
	return s.runApplyWithStatus(t, 0, extraArgs)
}

func (s *applyFixture) runApplyWithStatus(t testing.TB, expectedStatus int, extraArgs string) (out apply.Result) {
	t.Helper()
	r := runCommand(t, "", s.formatApplyArgs("-o json "+extraArgs))
	t.Log(r.stderr)
	require.Equal(t, expectedStatus, r.status)
	require.NoError(t, json.Unmarshal([]byte(r.stdout), &out))
	require.NotContains(t, r.stderr, "may not list", "the manual's role lacks a kind")
	return out
}

// consolidateDrifted frees the nodes of a drifted cluster, and checks that no pod becomes unschedulable.
func (s *applyFixture) consolidateDrifted(t testing.TB, nodes int, seed uint64, extraArgs string) apply.Result {
	s.Reset(t)
	pods := s.createDriftedCluster(t, nodes, seed)
	w := s.startPodMonitor(t)
	out := s.runApply(t, extraArgs)
	s.requireFreed(t, out.Freed)
	s.WaitForReadyPods(t, pods)
	w.requireStopped(t, out.Evictions)
	w.assertAllScheduled(t)
	return out
}

func (s *applyFixture) testDrifted(t *testing.T) {
	var promised, freed, moves, evictions int
	for seed := range uint64(3) {
		out := s.consolidateDrifted(t, 24, seed, "")
		promised, freed = promised+len(out.Promised.Freed), freed+len(out.Freed)
		moves, evictions = moves+out.Promised.Moves, evictions+out.Evictions
	}
	t.Logf("freed %d of %d nodes, with %d evictions for %d moves", freed, promised, evictions, moves)
	assert.GreaterOrEqual(t, freed, 28, "90% of the 31 nodes that can be freed without the availability rules")
	assert.GreaterOrEqual(t, 100*freed, 90*promised)
	assert.LessOrEqual(t, 100*evictions, 130*moves)
}

// BenchmarkApply carries a consolidation out on a real control plane.
func BenchmarkApply(b *testing.B) {
	if os.Getenv("SNUG_LONG") == "" {
		b.Skip("it takes minutes: set SNUG_LONG=1")
	}
	s := newApplyFixture(b, cp.Options{})
	var out apply.Result
	for b.Loop() {
		out = s.consolidateDrifted(b, 200, 1, "")
	}
	b.ReportMetric(float64(len(out.Promised.Freed)), "promised")
	b.ReportMetric(float64(len(out.Freed)), "freed")
	b.ReportMetric(float64(out.Promised.Moves), "moves")
	b.ReportMetric(float64(out.Evictions), "evictions")
	b.ReportMetric(float64(len(s.ListPods(b))), "pods")
	b.ReportMetric(out.Seconds, "s/run")
}

func (s *applyFixture) testRoomForEightGPUs(t *testing.T) {
	s.placeOnSeparateNodes(t, cp.ParseResources("cpu", "64", "nvidia.com/gpu", "8"), cp.ParseResources("cpu", "4", "nvidia.com/gpu", "3"), []string{"a", "b", "c"})
	s.AddDeployment(t, "train", 1, cp.ParseResources("cpu", "32", "nvidia.com/gpu", "8"))
	s.requireRoomForTraining(t)
}

// testRoomForAClaim is testRoomForEightGPUs on a cluster whose GPUs are known only to DRA.
func (s *applyFixture) testRoomForAClaim(t *testing.T) {
	const driver = "gpu.nvidia.com"
	api := s.Client.ResourceV1()
	createObject(t, api.DeviceClasses(), &resourcev1.DeviceClass{ObjectMeta: objectMeta(driver), Spec: resourcev1.DeviceClassSpec{
		Selectors: []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: `device.driver == "` + driver + `"`}}},
	}})
	claiming := func(gpus int64) func(*appsv1.Deployment) {
		name := fmt.Sprint("gpus-", gpus)
		createObject(t, api.ResourceClaimTemplates(cp.Namespace), &resourcev1.ResourceClaimTemplate{ObjectMeta: objectMeta(name), Spec: resourcev1.ResourceClaimTemplateSpec{
			Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{
				{Name: "gpu", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: driver, Count: gpus}},
			}}},
		}})
		return func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: &name}}
		}
	}
	s.placeOnSeparateNodes(t, cp.ParseResources("cpu", "64"), cp.ParseResources("cpu", "4"), []string{"a", "b", "c"}, claiming(3), func(d *appsv1.Deployment) {
		node := "node-" + d.Name
		slice := resourcev1.ResourceSliceSpec{Driver: driver, NodeName: &node, Pool: resourcev1.ResourcePool{Name: node, ResourceSliceCount: 1}}
		for k := range 8 {
			slice.Devices = append(slice.Devices, resourcev1.Device{Name: fmt.Sprint("gpu-", k)})
		}
		createObject(t, api.ResourceSlices(), &resourcev1.ResourceSlice{ObjectMeta: objectMeta(node), Spec: slice})
	})
	s.AddDeployment(t, "train", 1, cp.ParseResources("cpu", "32"), claiming(8))
	s.requireRoomForTraining(t)
}

// requireRoomForTraining checks that one eviction lets the pending pod of the app "train" run.
func (s *applyFixture) requireRoomForTraining(t *testing.T) {
	var name string
	cp.WaitUntil(t, "the pod to be refused", func() bool {
		for _, pod := range s.ListPods(t) {
			if pod.Labels["app"] == "train" && len(pod.Status.Conditions) > 0 {
				name = pod.Name
			}
		}
		return name != ""
	})
	w := s.startPodMonitor(t)
	out := s.runApply(t, "--for default/"+name)
	assert.True(t, out.For.Fits)
	s.WaitForReadyPods(t, 4)
	s.requireFreed(t, nil)
	w.requireStopped(t, 1)
	w.assertAllScheduled(t, "train")
}

func (s *applyFixture) testFreedNodes(t *testing.T) {
	s.createThreeNodes(t)
	freed := s.runApply(t, "").Freed
	require.Len(t, freed, 2)
	assert.Empty(t, s.runApply(t, "").Promised.Freed, "an empty freed node is not counted again")
	assert.Equal(t, slices.Sorted(slices.Values(freed)), decodeOutput[report.Report](t, runCommand(t, "", "report -o json --kubeconfig "+s.kubeconfig)).Freed)

	s.AddDeployment(t, "large", 1, cp.ParseResources("cpu", "4")) // fits only on a freed node
	s.WaitForReadyPods(t, 4)
	assert.Empty(t, s.runApply(t, "").Freed)
	require.Len(t, s.listFreedNodes(t), 1, "the node that took the pod loses its taint")
	assert.Len(t, s.runApply(t, "--undo").Undone, 1)
	s.requireFreed(t, nil)

	freed = s.runApply(t, "--leave-cordoned").Freed
	require.Len(t, freed, 1)
	s.requireFreed(t, freed, freed...)
	s.runApply(t, "--undo")
	s.requireFreed(t, nil)
}

// createThreeNodes puts one small pod on each of three nodes, so that a plan frees two.
func (s *applyFixture) createThreeNodes(t *testing.T) {
	s.placeOnSeparateNodes(t, cp.ParseResources("cpu", "4", "memory", "8Gi"), cp.ParseResources("cpu", "1"), []string{"a", "b", "c"})
}

func (s *applyFixture) testHandover(t *testing.T) {
	s.createThreeNodes(t)
	s.AddNode(t, "repairs", cp.ParseResources("cpu", "4"), func(n *v1.Node) {
		n.Spec.Unschedulable, n.Labels["state"] = true, "broken"
	})
	w := s.startPodMonitor(t)
	r := runCommand(t, "", s.formatApplyArgs("--selector state!=broken"))
	require.Zero(t, r.status, r.stderr)
	t.Log(r.stdout, r.stderr)
	assert.Contains(t, strings.Join(strings.Fields(r.stdout), " "), "promised done nodes freed 2 2 pods moved 2 2")

	s.WaitForReadyPods(t, 3)
	w.requireStopped(t, 2)
	var freed []string
	for _, node := range []string{"node-a", "node-b", "node-c"} {
		if node != s.ListPods(t)[0].Spec.NodeName {
			freed = append(freed, node)
		}
	}
	s.requireFreed(t, freed, "repairs")
	w.Lock()
	defer w.Unlock()
	require.Len(t, w.minReady, 2)
	for app, minReady := range w.minReady {
		assert.Equal(t, 1, minReady, "ready replicas of %s", app)
	}
}

func (s *applyFixture) testNeverReady(t *testing.T) {
	s.AddNode(t, "first", cp.ParseResources("cpu", "4"))
	s.AddDeployment(t, "web", 3, cp.ParseResources("cpu", "1"))
	s.WaitForReadyPods(t, 3)
	s.AddNode(t, "second", cp.ParseResources("cpu", "4"))
	s.HoldUnready(func(*v1.Pod) bool { return true })
	w := s.startPodMonitor(t)
	const drainFirst = "--selector kubernetes.io/hostname=first --move-timeout 5s --allow colocation "

	out := s.runApply(t, drainFirst+"--handover")
	assert.Empty(t, out.Freed)
	s.WaitForReadyPods(t, 3)
	s.requireFreed(t, nil)
	w.requireStopped(t, 1) // the copy

	out = s.runApplyWithStatus(t, exitDegraded, drainFirst)
	assert.Equal(t, []string{"first"}, out.Promised.Freed)
	assert.Empty(t, out.Freed)
	require.Len(t, out.Setbacks, 1)
	assert.Contains(t, out.Setbacks[0].Reason, "in time")
	s.requireFreed(t, nil)
	w.requireStopped(t, 2) // one replica, and not the other two
}

func (s *applyFixture) testRefusedEviction(t *testing.T) {
	s.placeOnSeparateNodes(t, cp.ParseResources("cpu", "4"), cp.ParseResources("cpu", "1"), []string{"a", "b"}, useRecreateStrategy)
	policies, bindings := s.Client.AdmissionregistrationV1().ValidatingAdmissionPolicies(), s.Client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings()
	createObject(t, policies, &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: objectMeta("freeze"), Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			APIGroups:  []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods/eviction"}}}},
		Validations: []admissionv1.Validation{{Expression: "false", Message: "changes are frozen"}},
	}})
	createObject(t, bindings, &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: objectMeta("freeze"), Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: "freeze", ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}})
	refused := func() bool {
		return s.Client.PolicyV1().Evictions(cp.Namespace).Evict(t.Context(), &policyv1.Eviction{
			Namespace: cp.Namespace, Name: s.ListPods(t)[0].Name,
			DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
		}) != nil
	}
	defer func() {
		require.NoError(t, bindings.Delete(t.Context(), "freeze", metav1.DeleteOptions{}))
		cp.WaitUntil(t, "the policy to end", func() bool { return !refused() })
	}()
	cp.WaitUntil(t, "the policy to hold", refused)

	r := runCommand(t, "", s.formatApplyArgs("--exact --allow downtime"))
	require.Zero(t, r.status, r.stderr)
	assert.Contains(t, r.stderr, "changes are frozen")
	assert.Contains(t, r.stdout, "refused")
	s.requireFreed(t, nil)
	s.WaitForReadyPods(t, 2)
}

func (s *applyFixture) testTimeLimit(t *testing.T) {
	s.createThreeNodes(t)
	s.HoldUnready(func(*v1.Pod) bool { return true })
	out := s.runApply(t, "--time-limit 3s")
	assert.Equal(t, "the time limit was reached", out.Stopped)
	s.requireFreed(t, nil)
}

const childArgsVariable = "SNUG_TEST_ARGUMENTS"

// TestCommandInChildProcess is the command in a process of its own, which a test can signal.
func TestCommandInChildProcess(t *testing.T) {
	args := os.Getenv(childArgsVariable)
	if args == "" {
		t.Skip("it is for TestApply to run")
	}
	os.Exit(Run(context.Background(), strings.Fields(args), os.Stdin, os.Stdout, os.Stderr))
}

// startStuckHandover starts a handover in another process, and returns once it is stuck, with
// a cordon set and a surge pod that is not Ready.
func (s *applyFixture) startStuckHandover(t *testing.T) *exec.Cmd {
	s.createThreeNodes(t)
	s.HoldUnready(func(*v1.Pod) bool { return true })
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestCommandInChildProcess$")
	child.Env = append(os.Environ(), childArgsVariable+"="+s.formatApplyArgs(""))
	require.NoError(t, child.Start())
	cp.WaitUntil(t, "the surge pod", func() bool { return len(s.ListPods(t)) == 4 })
	return child
}

func (s *applyFixture) testInterrupt(t *testing.T) {
	child := s.startStuckHandover(t)
	for _, args := range []string{"", "--undo"} {
		r := runCommand(t, "", s.formatApplyArgs(args))
		assert.Equal(t, exitError, r.status)
		assert.Contains(t, r.stderr, drive.ErrBusy.Error())
	}
	assert.Len(t, s.ListPods(t), 4)

	require.NoError(t, child.Process.Signal(os.Interrupt))
	assert.EqualError(t, child.Wait(), fmt.Sprint("exit status ", exitError))
	s.requireFreed(t, nil)
	s.WaitForReadyPods(t, 3)
}

func (s *applyFixture) testKill(t *testing.T) {
	child := s.startStuckHandover(t)
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	require.True(t, slices.ContainsFunc(s.ListNodes(t), func(n v1.Node) bool { return n.Spec.Unschedulable }))

	out := s.runApply(t, "--undo")
	assert.Contains(t, strings.Join(out.Undone, ", "), "the handover mark of Deployment")
	s.requireFreed(t, nil)
	s.WaitForReadyPods(t, 3)
	assert.Empty(t, s.runApply(t, "--undo").Undone)

	// The next run cleans up by itself, here after a run whose Lease has run out.
	s.HoldUnready(nil)
	s.AddNode(t, "left", cp.ParseResources("cpu", "1"), func(n *v1.Node) {
		n.Spec.Taints = []v1.Taint{{Key: "snug.snug.github.io/avoid", Value: "v1.k7x2m9qp", Effect: v1.TaintEffectPreferNoSchedule}}
	})
	out = s.runApply(t, "")
	assert.Equal(t, []string{"the avoid mark of Node left"}, out.Undone)
	assert.Len(t, out.Freed, 3)
	s.requireFreed(t, out.Freed)
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// testLostConnection uses the driver as a controller would.
func (s *applyFixture) testLostConnection(t *testing.T) {
	s.createThreeNodes(t)
	errDown := errors.New("the network is down")
	var downUntil atomic.Int64
	config := rest.CopyConfig(s.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/deployments/") {
				downUntil.CompareAndSwap(0, time.Now().Add(2*time.Second).UnixNano())
			}
			if time.Now().UnixNano() < downUntil.Load() {
				return nil, errDown
			}
			return next.RoundTrip(r)
		})
	})
	driver, err := drive.New(config, drive.Options{Steps: repack.StepOptions{Control: repack.ControlSteer}})
	require.NoError(t, err)
	plan, err := driver.Plan(t.Context())
	require.NoError(t, err)
	require.Len(t, plan.Freed, 2)

	commandResult, err := driver.Run(t.Context(), plan)
	require.ErrorIs(t, err, errDown)
	assert.NotErrorIs(t, err, drive.ErrMarksLeft)
	assert.Empty(t, commandResult.Freed)
	s.requireFreed(t, nil)

	commandResult, err = driver.Run(t.Context(), plan)
	require.NoError(t, err)
	assert.ElementsMatch(t, plan.Freed, commandResult.Freed, "%v", commandResult.Setbacks)
	s.requireFreed(t, commandResult.Freed)
}

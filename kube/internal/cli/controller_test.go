package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	cp "github.com/snug/snug/kube/internal/controlplane"
)

func TestControllerRejectsInvalidFlags(t *testing.T) {
	for args, expected := range map[string]string{
		"--interval 0":       "--interval: got 0s",
		"--unneeded-for -1s": "--unneeded-for: got -1s",
		"--pool=":            "--pool is empty",
		"--for a/b":          "the controller does not support it",
		"general":            "name pools with --pool",
		"":                   "missing-kubeconfig",
	} {
		r := runCommand(t, "", "controller --kubeconfig "+t.TempDir()+"/missing-kubeconfig "+args)
		assert.Equal(t, exitError, r.status, args)
		assert.Contains(t, r.stderr, expected, args)
	}
}

// A controllerFixture is a control plane with the manifests of kube/deploy. Its kubeconfig
// is that of the controller's service account.
type controllerFixture struct {
	*applyFixture
	manifestArgs string // the arguments of the controller's container
}

func newControllerFixture(t testing.TB) *controllerFixture {
	s := &controllerFixture{applyFixture: &applyFixture{Cluster: cp.Start(t, cp.Options{})}}
	s.applyManifests(t, "../../deploy/scheduler")
	s.manifestArgs = strings.Join(s.applyManifests(t, "../../deploy/controller"), " ")
	s.config, s.kubeconfig = s.AuthenticateServiceAccount(t, metav1.NamespaceSystem, "snug-controller")
	return s
}

// applyManifests creates the objects of a kustomization, and returns the arguments of its
// Deployment's container. The Deployment is only validated, because there is no kubelet to run it.
func (s *controllerFixture) applyManifests(t testing.TB, directory string) (args []string) {
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), directory)
	require.NoError(t, err)
	groups, err := restmapper.GetAPIGroupResources(s.Client.Discovery())
	require.NoError(t, err)
	for _, resource := range resources.Resources() {
		text, err := resource.MarshalJSON()
		require.NoError(t, err)
		var obj unstructured.Unstructured
		require.NoError(t, obj.UnmarshalJSON(text))
		mapping, err := restmapper.NewDiscoveryRESTMapper(groups).RESTMapping(obj.GroupVersionKind().GroupKind())
		require.NoError(t, err)
		require.Equal(t, mapping.Scope.Name() == meta.RESTScopeNameNamespace, obj.GetNamespace() != "", obj.GetName())
		createOptions := metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict}
		if obj.GetKind() == "Deployment" {
			var d appsv1.Deployment
			require.NoError(t, json.Unmarshal(text, &d))
			args, createOptions.DryRun = d.Spec.Template.Spec.Containers[0].Args, []string{metav1.DryRunAll}
		}
		_, err = dynamic.NewForConfigOrDie(s.Config).Resource(mapping.Resource).Namespace(obj.GetNamespace()).Create(t.Context(), &obj, createOptions)
		require.NoError(t, err)
	}
	return args
}

// A controllerProcess is the controller in a child process.
type controllerProcess struct {
	*exec.Cmd
	logFile, url string
}

// startController starts the controller with the manifest's arguments and then extraArgs.
func (s *controllerFixture) startController(t testing.TB, extraArgs string) *controllerProcess {
	p := &controllerProcess{Cmd: exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestCommandInChildProcess$"), logFile: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(p.logFile)
	require.NoError(t, err)
	args := s.manifestArgs + " --metrics-address 127.0.0.1:0 --interval 250ms --work 5 --kubeconfig " + s.kubeconfig + " " + extraArgs
	p.Stderr, p.Env = log, append(os.Environ(), childArgsVariable+"="+args)
	require.NoError(t, p.Start())
	t.Cleanup(func() {
		_ = p.Wait() // the test has waited for it, or its context has killed it
		assert.NoError(t, log.Close())
		if t.Failed() {
			t.Log(p.readLog(t))
		}
	})
	cp.WaitUntil(t, "the metrics server", func() bool {
		match := regexp.MustCompile(`"address":"(.*?)"`).FindStringSubmatch(p.readLog(t))
		if match != nil {
			p.url = "http://" + match[1]
		}
		return match != nil
	})
	return p
}

func (p *controllerProcess) readLog(t testing.TB) string {
	text, err := os.ReadFile(p.logFile)
	require.NoError(t, err)
	return string(text)
}

// findLogTime returns the time of the first log entry with the given message.
func (p *controllerProcess) findLogTime(t testing.TB, message string) time.Time {
	for line := range strings.Lines(p.readLog(t)) {
		var entry struct {
			Time time.Time
			Msg  string
		}
		require.NoError(t, json.Unmarshal([]byte(line), &entry))
		if entry.Msg == message {
			return entry.Time
		}
	}
	require.FailNow(t, "the log has no entry "+message)
	return time.Time{}
}

func (p *controllerProcess) fetchPath(t testing.TB, path string) (status int, body string) {
	response, err := http.Get(p.url + path)
	require.NoError(t, err)
	text, err := io.ReadAll(response.Body)
	require.NoError(t, errors.Join(err, response.Body.Close()))
	return response.StatusCode, string(text)
}

// readMetric returns the value of a series, such as `name{label="value"}`, or -1 if there is none.
func (p *controllerProcess) readMetric(t testing.TB, series string) float64 {
	_, body := p.fetchPath(t, "/metrics")
	_, tail, found := strings.Cut(body, "\n"+series+" ")
	if !found {
		return -1
	}
	value, err := strconv.ParseFloat(strings.Fields(tail)[0], 64)
	require.NoError(t, err)
	return value
}

func (p *controllerProcess) waitForMetric(t testing.TB, series string, expected float64) {
	t.Helper()
	cp.WaitUntil(t, fmt.Sprint(series, " to be ", expected), func() bool { return p.readMetric(t, series) == expected })
}

func (p *controllerProcess) waitUntilReady(t testing.TB) {
	t.Helper()
	cp.WaitUntil(t, "the readiness probe", func() bool { status, _ := p.fetchPath(t, "/readyz"); return status == http.StatusOK })
}

// requireCleanExit sends SIGTERM, and checks the exit status and that the log is JSON without errors of permission.
func (p *controllerProcess) requireCleanExit(t testing.TB) {
	require.NoError(t, p.Process.Signal(syscall.SIGTERM))
	require.NoError(t, p.Wait())
	for line := range strings.Lines(p.readLog(t)) {
		assert.True(t, json.Valid([]byte(line)), line)
		assert.NotRegexp(t, "is forbidden|may not|permission|context canceled", line)
	}
}

// countEvents returns how often the controller has recorded an Event with reason.
func (s *controllerFixture) countEvents(t testing.TB, reason string) (count int) {
	events, err := s.Client.CoreV1().Events("").List(t.Context(), metav1.ListOptions{FieldSelector: "source=snug-controller,reason=" + reason})
	require.NoError(t, err)
	for _, event := range events.Items {
		count += int(event.Count)
	}
	return count
}

func (s *controllerFixture) waitForEvent(t testing.TB, reason string) {
	t.Helper()
	cp.WaitUntil(t, "an Event with the reason "+reason, func() bool { return s.countEvents(t, reason) > 0 })
}

func (s *controllerFixture) waitForEventCount(t testing.TB, reason string, expected int) {
	t.Helper()
	cp.WaitUntil(t, fmt.Sprint(expected, " Events with the reason ", reason), func() bool { return s.countEvents(t, reason) == expected })
}

func (s *controllerFixture) addPoolNodes(t testing.TB, pool string, count int) {
	for i := range count {
		s.AddNode(t, fmt.Sprint(pool, "-", i), cp.ParseResources("cpu", "4", "memory", "16Gi"), func(n *v1.Node) { n.Labels["pool"] = pool })
	}
}

func TestController(t *testing.T) {
	s := newControllerFixture(t)
	for _, scenario := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"consent", s.testConsent},
		{"load cycles", s.testLoadCycles},
		{"failed replacement", s.testFailedReplacement},
		{"restart", s.testRestartKeepsDelays},
		{"lost connection", s.testControllerReconnects},
		{"make room", s.testMakeRoom},
		{"make room for a gang", s.testMakeRoomForAGang},
		{"rebalance", s.testRebalanceIsNotUndone},
		{"cordoned nodes", s.testCordonedNodesAreReleased},
		{"load returns during a run", s.testRunStopsForCordonedNode},
		{"only dry runs", s.testServiceAccountCreatesNoPods},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			s.Reset(t)
			err := s.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Delete(t.Context(), "snug-controller", metav1.DeleteOptions{})
			require.True(t, err == nil || apierrors.IsNotFound(err), err)
			require.NoError(t, s.Client.CoreV1().Events(cp.Namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
			scenario.run(t)
		})
	}
}

const noDelays = " --unneeded-for 0 --delay-after-add 0"

func (s *controllerFixture) testConsent(t *testing.T) {
	s.addPoolNodes(t, "general", 2)
	s.addPoolNodes(t, "other", 2)
	p := s.startController(t, noDelays)
	p.waitForMetric(t, "snug_planned_nodes", 4)
	assert.Equal(t, 8.0, p.readMetric(t, `snug_capacity_usable{pool="general",resource="cpu"}`))
	p.requireCleanExit(t)
	assert.Contains(t, p.readLog(t), "would execute a plan")
	s.requireFreed(t, nil)

	p = s.startController(t, "--pool general"+noDelays)
	p.waitForMetric(t, "snug_nodes_freed_total", 2)
	standby := s.startController(t, "--pool other"+noDelays)
	standby.waitUntilReady(t)
	assert.Zero(t, standby.readMetric(t, "snug_leader"))
	s.requireFreed(t, []string{"general-0", "general-1"})
	p.requireCleanExit(t)
	standby.waitForMetric(t, "snug_nodes_freed_total", 2)
	standby.requireCleanExit(t)

	s.AddNode(t, "managed", cp.ParseResources("cpu", "4"), func(n *v1.Node) { n.Labels["karpenter.sh/nodepool"] = "auto" })
	r := runCommand(t, "", "controller --pool auto --kubeconfig "+s.kubeconfig)
	assert.Equal(t, exitError, r.status)
	assert.Contains(t, r.stderr, "Karpenter consolidates this pool itself")
	r = runCommand(t, "", "controller --pool genral,othr --kubeconfig "+s.kubeconfig)
	assert.Equal(t, exitError, r.status)
	assert.Contains(t, r.stderr, `--pool: got ["genral" "othr"], expected at least one of the pools`)
}

func (s *controllerFixture) testFailedReplacement(t *testing.T) {
	s.addPoolNodes(t, "general", 4)
	for i := range 2 {
		s.AddDeployment(t, fmt.Sprint("app-", i), 4, cp.ParseResources("cpu", "250m"))
	}
	s.WaitForReadyPods(t, 8)
	s.HoldUnready(matchAllPods)
	monitor := s.startPodMonitor(t)
	const args = "--pool general --move-timeout 4s" + noDelays
	p := s.startController(t, args)
	s.waitForEvent(t, "Evicted")
	require.NoError(t, p.Process.Kill())

	p = s.startController(t, args)
	p.waitForMetric(t, "snug_failed_replacements", 1)
	s.waitForEvent(t, "ReplacementFailed")
	s.requireFreed(t, nil)
	p.requireCleanExit(t)

	p = s.startController(t, args)
	p.waitForMetric(t, "snug_failed_replacements", 1)
	monitor.requireStopped(t, 1)
	failedApp := "app-0"
	if monitor.countStopped(failedApp) == 0 {
		failedApp = "app-1"
	}
	s.HoldUnready(nil)
	p.waitForMetric(t, "snug_backoff_workloads", 1)
	assert.Zero(t, p.readMetric(t, "snug_failed_replacements"))
	p.requireCleanExit(t)

	// The backoff survives a restart too: the nodes of that workload stay, although they are nearly empty.
	p = s.startController(t, args)
	p.waitForMetric(t, "snug_backoff_workloads", 1)
	time.Sleep(2 * time.Second)
	p.requireCleanExit(t)
	assert.Equal(t, 1, monitor.countStopped(failedApp))
}

func (s *controllerFixture) testRestartKeepsDelays(t *testing.T) {
	const delay = 4 * time.Second
	for _, flags := range []string{"--delay-after-add 0 --unneeded-for ", "--unneeded-for 0 --delay-after-add "} {
		s.Reset(t)
		s.addPoolNodes(t, "general", 1)
		args := "--pool general " + flags + delay.String()
		p := s.startController(t, args)
		p.waitUntilReady(t)
		time.Sleep(delay / 4)
		p.requireCleanExit(t)
		assert.Contains(t, p.readLog(t), `wait for the delays","count":1`)
		s.requireFreed(t, nil)

		p = s.startController(t, args)
		p.waitForMetric(t, "snug_nodes_freed_total", 1)
		p.requireCleanExit(t)
		assert.GreaterOrEqual(t, p.findLogTime(t, "executing a plan").Sub(p.findLogTime(t, "Successfully acquired lease")), delay, flags)
	}
}

// startProxy forwards TCP connections on loopback to the API server until stop is called,
// which also closes the open ones. address may have port 0; the actual one is returned.
func (s *controllerFixture) startProxy(t *testing.T, address string) (actualAddress string, stop func()) {
	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	forward := func(to, from net.Conn) {
		defer context.AfterFunc(ctx, func() { _ = from.Close() })()
		_, _ = io.Copy(to, from) // ends when either side is closed
		_ = to.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", strings.Trim(strings.TrimPrefix(s.Config.Host, "https://"), "/")); err == nil {
				go forward(client, server)
				go forward(server, client)
			}
		}
	}()
	return listener.Addr().String(), cancel
}

func (s *controllerFixture) testControllerReconnects(t *testing.T) {
	s.addPoolNodes(t, "general", 1)
	address, disconnect := s.startProxy(t, "127.0.0.1:0")
	p := s.startController(t, "--pool general --server https://"+address+noDelays)
	p.waitForMetric(t, "snug_nodes_freed_total", 1)
	disconnect()
	p.waitForMetric(t, "snug_leader", 0)
	s.AddNode(t, "late", cp.ParseResources("cpu", "4"), func(n *v1.Node) { n.Labels["pool"] = "general" })
	s.startProxy(t, address)
	p.waitForMetric(t, "snug_nodes_freed_total", 2)
	p.requireCleanExit(t)
	s.requireFreed(t, []string{"general-0", "late"})
}

func (s *controllerFixture) testMakeRoom(t *testing.T) {
	s.placeOnSeparateNodes(t, cp.ParseResources("cpu", "4"), cp.ParseResources("cpu", "1"), []string{"a", "b"})
	s.AddDeployment(t, "large", 1, cp.ParseResources("cpu", "4"))
	p := s.startController(t, "--pool default --make-room")
	s.waitForReadyCount(t, "large", 1)
	p.waitForMetric(t, "snug_moves_total", 1)
	p.requireCleanExit(t)
	s.requireFreed(t, nil)
}

// The stock scheduler binds the members one by one, so both are unschedulable until two nodes are cleared.
func (s *controllerFixture) testMakeRoomForAGang(t *testing.T) {
	s.placeOnSeparateNodes(t, cp.ParseResources("cpu", "4"), cp.ParseResources("cpu", "1"), []string{"a", "b", "c"})
	s.AddDeployment(t, "train", 2, cp.ParseResources("cpu", "4"), func(d *appsv1.Deployment) {
		d.Spec.Template.Labels["pod-group.scheduling.sigs.k8s.io/name"] = "train"
		d.Spec.Template.Labels["pod-group.scheduling.sigs.k8s.io/min-available"] = "2"
	})
	p := s.startController(t, "--pool default --make-room")
	s.waitForReadyCount(t, "train", 2)
	p.waitForMetric(t, "snug_moves_total", 2)
	p.requireCleanExit(t)
	assert.Contains(t, p.readLog(t), `"moves":2,"for":"default/train"`, "one plan serves the whole gang")
	s.requireFreed(t, nil)
}

// Without metrics, a node's load is the sum of its requests.
func (s *controllerFixture) testRebalanceIsNotUndone(t *testing.T) {
	s.addPoolNodes(t, "general", 3)
	p := s.startController(t, "--pool general --rebalance 80 --threshold 100 --min-nodes 1 --allow colocation --unneeded-for 0 --delay-after-add 2s")
	p.waitForMetric(t, "snug_freed_nodes", 2)
	s.AddDeployment(t, "web", 4, cp.ParseResources("cpu", "1")) // fills the remaining node
	p.waitForMetric(t, "snug_moves_total", 1)
	time.Sleep(5 * time.Second) // the delay, and twelve intervals in which both nodes are candidates and one would hold all the pods
	assert.Equal(t, 1.0, p.readMetric(t, "snug_evictions_total"))
	assert.Equal(t, 1.0, p.readMetric(t, "snug_freed_nodes"))
	p.requireCleanExit(t)
	assert.Contains(t, p.readLog(t), "--rebalance uses requests")
	stored, err := s.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(t.Context(), "snug-controller", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Contains(t, stored.Data["state.json"], "rebalanced_at", "the cooldown survives a restart")
}

func (s *controllerFixture) testCordonedNodesAreReleased(t *testing.T) {
	s.addPoolNodes(t, "general", 3)
	p := s.startController(t, "--pool general --leave-cordoned --unneeded-for 0 --delay-after-add 3s")
	p.waitForMetric(t, "snug_freed_nodes", 3)
	s.AddDeployment(t, "web", 1, cp.ParseResources("cpu", "3"))
	s.WaitForReadyPods(t, 1)
	p.waitForMetric(t, "snug_freed_nodes", 2)
	p.requireCleanExit(t)
}

// A run may wait for minutes, and a pod that needs a cordoned node must not wait for it.
func (s *controllerFixture) testRunStopsForCordonedNode(t *testing.T) {
	s.placeOnSeparateNodes(t, cp.ParseResources("cpu", "4"), cp.ParseResources("cpu", "1"), []string{"a", "b"})
	s.AddNode(t, "large", cp.ParseResources("cpu", "16"))
	p := s.startController(t, "--pool default --leave-cordoned --max-moves 0"+noDelays)
	p.waitForMetric(t, "snug_freed_nodes", 1)
	p.requireCleanExit(t)

	s.HoldUnready(func(pod *v1.Pod) bool { return pod.Labels["app"] != "urgent" })
	p = s.startController(t, "--pool default --leave-cordoned --unneeded-for 0 --delay-after-add 2s")
	cp.WaitUntil(t, "the surge pod", func() bool { return len(s.ListPods(t)) == 3 })
	s.AddDeployment(t, "urgent", 1, cp.ParseResources("cpu", "16"))
	s.waitForReadyCount(t, "urgent", 1)
	p.requireCleanExit(t)
}

func (s *controllerFixture) testServiceAccountCreatesNoPods(t *testing.T) {
	pods := kubernetes.NewForConfigOrDie(s.config).CoreV1().Pods(cp.Namespace)
	pod := &v1.Pod{ObjectMeta: objectMeta("p"), Spec: cp.NewPodTemplate("p", nil).Spec}
	_, err := pods.Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	require.NoError(t, err)
	_, err = pods.Create(t.Context(), pod, metav1.CreateOptions{})
	assert.ErrorContains(t, err, "only as a dry run")
}

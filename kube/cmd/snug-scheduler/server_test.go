package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/snug/snug/kube/internal/controlplane"
)

// runAsSchedulerEnv, if set, makes the test binary run the program in place of the tests.
const runAsSchedulerEnv = "SNUG_TEST_AS_SCHEDULER"

func TestMain(m *testing.M) {
	if os.Getenv(runAsSchedulerEnv) != "" {
		main()
	}
	// The fake API server panics if a watcher falls this many events behind.
	watch.DefaultChanSize = 1 << 12
	os.Exit(m.Run())
}

func TestVersionFlagPrintsModuleVersions(t *testing.T) {
	program := exec.CommandContext(t.Context(), os.Args[0], "--version")
	program.Env = append(os.Environ(), runAsSchedulerEnv+"=1")
	output, err := program.Output()
	require.NoError(t, err)
	assert.Regexp(t, `^snug-scheduler \S+ \(Kubernetes v1\.\d+\.\d+\)\n$`, string(output))
}

// The program runs as kube/deploy/scheduler deploys it: under its service account, with leader
// election, and with the probes of its Deployment.
func TestSchedulerRunsUnderItsServiceAccount(t *testing.T) {
	c := controlplane.Start(t, controlplane.Options{NoScheduler: true})
	createObjects(t, c, topologyCRD)
	createObjects(t, c, readManifest(t, "rbac.yaml"))
	var deployment appsv1.Deployment
	require.NoError(t, yaml.Unmarshal([]byte(readManifest(t, "deployment.yaml")), &deployment))
	podSpec := deployment.Spec.Template.Spec
	_, kubeconfig := c.AuthenticateServiceAccount(t, deployment.Namespace, podSpec.ServiceAccountName)
	address, logFile := startProgram(t, c, kubeconfig)

	// Like the kubelet, the client does not verify the self-signed certificate.
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	for _, probe := range []*v1.Probe{podSpec.Containers[0].LivenessProbe, podSpec.Containers[0].ReadinessProbe} {
		controlplane.WaitUntil(t, "the probe "+probe.HTTPGet.Path, func() bool {
			response, err := client.Get("https://" + address + probe.HTTPGet.Path)
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		})
	}

	for _, name := range []string{"a", "b", "c"} {
		c.AddNode(t, name, controlplane.ParseResources("cpu", "64", "memory", "256Gi", string(gpuResource), "8"))
	}
	useSnug := func(d *appsv1.Deployment) { d.Spec.Template.Spec.SchedulerName = "snug" }
	c.AddDeployment(t, "large", 1, controlplane.ParseResources(string(gpuResource), "8"), useSnug)
	c.WaitForReadyPods(t, 1)
	c.AddDeployment(t, "small", 8, controlplane.ParseResources(string(gpuResource), "1"), useSnug)
	c.WaitForReadyPods(t, 9)
	used := map[string]bool{}
	for _, pod := range c.ListPods(t) {
		used[pod.Spec.NodeName] = true
	}
	assert.Len(t, used, 2, "one node is left empty")
	lease, err := c.Client.CoordinationV1().Leases(deployment.Namespace).Get(t.Context(), "snug-scheduler", metav1.GetOptions{})
	require.NoError(t, err)
	assert.NotEmpty(t, lease.Spec.HolderIdentity)
	log, err := os.ReadFile(logFile)
	require.NoError(t, err)
	assert.NotRegexp(t, "(?i)forbidden", string(log))
}

// topologyCRD makes the server have NodeResourceTopologies, so that the scheduler needs the permission to watch them.
const topologyCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: noderesourcetopologies.topology.node.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}}
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names: {kind: NodeResourceTopology, plural: noderesourcetopologies}
  versions:
  - {name: v1alpha2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

func readManifest(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join("../../deploy/scheduler", name))
	require.NoError(t, err)
	return string(text)
}

// createObjects creates the object of each YAML document in manifest.
func createObjects(t *testing.T, c *controlplane.Cluster, manifest string) {
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		var obj unstructured.Unstructured
		require.NoError(t, yaml.Unmarshal([]byte(document), &obj.Object))
		resource, _ := meta.UnsafeGuessKindToResource(obj.GroupVersionKind())
		_, err := dynamic.NewForConfigOrDie(c.Config).Resource(resource).Namespace(obj.GetNamespace()).Create(t.Context(), &obj, metav1.CreateOptions{})
		require.NoError(t, err)
	}
}

// startProgram runs the scheduler with profile.yaml until the test ends. kubeconfig replaces the
// in-cluster configuration. It returns the loopback address of the probes, and the file of the log.
func startProgram(t *testing.T, c *controlplane.Cluster, kubeconfig string) (address, logFile string) {
	configuration := filepath.Join(t.TempDir(), "profile.yaml")
	require.NoError(t, os.WriteFile(configuration, []byte(readProfile(t)+"clientConnection: {kubeconfig: '"+kubeconfig+"'}\n"), 0o600))
	version, err := c.Client.Discovery().ServerVersion()
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0") // only finds an unused port
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)

	program := exec.CommandContext(t.Context(), os.Args[0], "--config", configuration, "--emulated-version=1."+version.Minor,
		"--bind-address=127.0.0.1", fmt.Sprint("--secure-port=", listener.Addr().(*net.TCPAddr).Port),
		"--authentication-kubeconfig", kubeconfig, "--authorization-kubeconfig", kubeconfig)
	program.Env, program.Stderr = append(os.Environ(), runAsSchedulerEnv+"=1"), io.MultiWriter(log, t.Output())
	require.NoError(t, program.Start())
	t.Cleanup(func() {
		_ = program.Wait() // the end of the test kills it
		assert.NoError(t, log.Close())
	})
	return listener.Addr().String(), log.Name()
}

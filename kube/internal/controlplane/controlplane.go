// Package controlplane runs a real Kubernetes control plane for tests: etcd,
// kube-apiserver, kube-scheduler and kube-controller-manager, with simulated
// kubelets. The first two listen on loopback, and the others on nothing. No
// default kubeconfig is ever read.
package controlplane

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// WaitTimeout bounds every wait. It is enough for a loaded machine.
const WaitTimeout = 4 * time.Minute

// Options say which parts to run. The zero value runs them all.
type Options struct {
	NoScheduler, NoControllers, NoKubelet bool

	// Profiles is YAML to add to kube-scheduler's configuration, such as a
	// "profiles:" list.
	Profiles string

	// BinaryDirectory holds the servers. Empty means $KUBEBUILDER_ASSETS.
	BinaryDirectory string

	// APIServerFlags holds more flags by name, such as "feature-gates".
	APIServerFlags map[string]string
}

// A Cluster is a running control plane. Make one with [Start].
type Cluster struct {
	// Config, Client and the file Kubeconfig are an administrator's.
	Config     *rest.Config
	Client     kubernetes.Interface
	Kubeconfig string

	env     *envtest.Environment
	assets  string
	kubelet kubelet
}

// controllers are those that make pods, count budgets, and bind volumes and
// devices. There is no garbage collector, and nothing judges the health of nodes.
const controllers = "deployment,replicaset,statefulset,daemonset,job,disruption,persistentvolume-binder,resourceclaim-controller"

// Start starts a control plane, which runs until the test ends. It skips the test
// unless $KUBEBUILDER_ASSETS names a directory with the programs.
func Start(t testing.TB, o Options) *Cluster {
	t.Helper()
	c := &Cluster{assets: cmp.Or(o.BinaryDirectory, os.Getenv("KUBEBUILDER_ASSETS"))}
	if c.assets == "" {
		t.Skip("set KUBEBUILDER_ASSETS to a directory with etcd and Kubernetes' servers; for example, " +
			"DIR/bin after: micromamba create -p DIR -c conda-forge kubernetes-server etcd")
	}
	ctrllog.SetLogger(logr.Discard())
	c.env = &envtest.Environment{UseExistingCluster: new(false), ControlPlaneStartTimeout: WaitTimeout, ControlPlaneStopTimeout: WaitTimeout}
	// These paths take precedence over $KUBEBUILDER_ASSETS, which envtest reads itself.
	c.env.ControlPlane.Etcd = &envtest.Etcd{Path: filepath.Join(c.assets, "etcd")}
	c.env.ControlPlane.GetAPIServer().Path = filepath.Join(c.assets, "kube-apiserver")
	flags := c.env.ControlPlane.GetAPIServer().Configure().
		Set("bind-address", "127.0.0.1").
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none").
		// No controller would make service accounts, or lift these taints and finalizers.
		Set("disable-admission-plugins", "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection")
	for name, value := range o.APIServerFlags {
		flags.Set(name, value)
	}
	var err error
	c.Config, err = c.env.Start()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.env.Stop()) })
	c.Config.QPS = -1
	c.Client = kubernetes.NewForConfigOrDie(c.Config)
	c.Kubeconfig = writeFile(t, "kubeconfig", c.env.KubeConfig)

	if !o.NoScheduler {
		config := `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection: {leaderElect: false}
podMaxBackoffSeconds: 1
clientConnection: {qps: 500, burst: 1000, kubeconfig: "` + c.Kubeconfig + "\"}\n" + o.Profiles
		c.startProcess(t, "kube-scheduler", "--config", writeFile(t, "scheduler.yaml", []byte(config)))
	}
	if !o.NoControllers {
		c.startProcess(t, "kube-controller-manager", "--kubeconfig", c.Kubeconfig, "--controllers", controllers,
			"--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=1000", "--flex-volume-plugin-dir", t.TempDir())
	}
	if !o.NoKubelet {
		c.kubelet.start(t, c.Client)
	}
	return c
}

// AddUser returns the configuration and the kubeconfig file of a new user, who may do
// nothing until given a role.
func (c *Cluster) AddUser(t testing.TB, name string) (config *rest.Config, kubeconfig string) {
	t.Helper()
	user, err := c.env.AddUser(envtest.User{Name: name}, &rest.Config{QPS: -1})
	require.NoError(t, err)
	text, err := user.KubeConfig()
	require.NoError(t, err)
	return user.Config(), writeFile(t, "kubeconfig", text)
}

// AuthenticateServiceAccount returns a configuration and a kubeconfig file with a token of an
// existing service account.
func (c *Cluster) AuthenticateServiceAccount(t testing.TB, namespace, name string) (config *rest.Config, kubeconfig string) {
	t.Helper()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 3600))}}
	token, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), name, request, metav1.CreateOptions{})
	require.NoError(t, err)
	config = rest.AnonymousClientConfig(c.Config)
	config.BearerToken = token.Status.Token
	file, err := clientcmd.Load(c.env.KubeConfig)
	require.NoError(t, err)
	file.AuthInfos[file.Contexts[file.CurrentContext].AuthInfo] = &clientcmdapi.AuthInfo{Token: config.BearerToken}
	text, err := clientcmd.Write(*file)
	require.NoError(t, err)
	return config, writeFile(t, "kubeconfig", text)
}

// startProcess keeps a program running until the test ends, and shows the end of its log if
// the test fails.
func (c *Cluster) startProcess(t testing.TB, program string, args ...string) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), program+".log"))
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), filepath.Join(c.assets, program), append(args, "--secure-port=0")...)
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, []string{}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // it was killed
		assert.NoError(t, log.Close())
		if text, err := os.ReadFile(log.Name()); err == nil && t.Failed() {
			lines := strings.Split(string(text), "\n")
			t.Logf("%s ended with:\n%s", program, strings.Join(lines[max(0, len(lines)-8):], "\n"))
		}
	})
}

func writeFile(t testing.TB, name string, text []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}

// WaitUntil polls condition until it returns true, and fails the test after [WaitTimeout].
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(WaitTimeout)
	for pause := 20 * time.Millisecond; !condition(); pause = min(2*pause, 500*time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting for %s", description)
		time.Sleep(pause)
	}
}

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/controlplane"
)

const (
	namespace = metav1.NamespaceDefault
	gpus      = v1.ResourceName("nvidia.com/gpu")
)

// A server is a real kube-apiserver and etcd on loopback, with no controllers
// and no kubelets.
type server struct {
	t      *testing.T
	rest   *rest.Config
	client kubernetes.Interface

	mu               sync.Mutex
	binds            map[string]int // requests that reached the server, by pod name
	bindFailureCount int            // how many binds to fail next
}

func newServer(t *testing.T) *server {
	c := controlplane.Start(t, controlplane.Options{NoScheduler: true, NoControllers: true, NoKubelet: true})
	return &server{t: t, rest: c.Config, client: c.Client, binds: map[string]int{}}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// startScheduler starts a scheduler whose one profile, "snug", scores GPUs and cpu by
// the strategy. It runs until stopped, or until the test ends.
func (s *server) startScheduler(strategy string) (stop func()) {
	config, err := kube.ReadConfig(strings.NewReader(fmt.Sprintf(`
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: snug
  pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: %s
        resources: [{name: cpu}, {name: %s, weight: 5}]
`, strategy, gpus)))
	require.NoError(s.t, err)

	observed := rest.CopyConfig(s.rest)
	observed.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if pod, ok := strings.CutSuffix(r.URL.Path, "/binding"); ok && !s.admitBind(path.Base(pod)) {
				return nil, errors.New("the network is down")
			}
			return next.RoundTrip(r)
		})
	})
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() {
		done <- run(ctx, kubernetes.NewForConfigOrDie(observed), config, slog.New(slog.DiscardHandler))
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(s.t, <-done)
	})
	s.t.Cleanup(stop)
	return stop
}

func (s *server) admitBind(pod string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bindFailureCount > 0 {
		s.bindFailureCount--
		return false
	}
	s.binds[pod]++
	return true
}

func (s *server) bindsSoFar() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.binds)
}

func newResourceList(milliCPU, devices int) v1.ResourceList {
	return v1.ResourceList{
		v1.ResourceCPU: *resource.NewMilliQuantity(int64(milliCPU), resource.DecimalSI),
		gpus:           *resource.NewQuantity(int64(devices), resource.DecimalSI),
	}
}

func (s *server) addNode(name string, milliCPU, devices, pods int) {
	have := newResourceList(milliCPU, devices)
	have[v1.ResourceMemory], have[v1.ResourcePods] = resource.MustParse("64Gi"), resource.MustParse(fmt.Sprint(pods))
	_, err := s.client.CoreV1().Nodes().Create(s.t.Context(), &v1.Node{
		Name: name, Labels: map[string]string{v1.LabelHostname: name},
		Status: v1.NodeStatus{Capacity: have},
	}, metav1.CreateOptions{})
	assert.NoError(s.t, err)
}

// addPod creates a pod that a ReplicaSet appears to own, so that plans may move it.
func (s *server) addPod(name string, milliCPU, devices int, edits ...func(*v1.Pod)) {
	pod := &v1.Pod{
		Name: name, OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "app", UID: "app", Controller: new(true)},
		},
		Spec: v1.PodSpec{SchedulerName: "snug", Containers: []v1.Container{
			{Name: "main", Image: "pause", Resources: v1.ResourceRequirements{Limits: newResourceList(milliCPU, devices)}},
		}},
	}
	for _, edit := range edits {
		edit(pod)
	}
	_, err := s.client.CoreV1().Pods(namespace).Create(s.t.Context(), pod, metav1.CreateOptions{})
	assert.NoError(s.t, err)
}

func (s *server) deletePod(name string) {
	require.NoError(s.t, s.client.CoreV1().Pods(namespace).Delete(s.t.Context(), name, *metav1.NewDeleteOptions(0)))
}

func (s *server) setCordon(node string, on bool) {
	patch := fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, on)
	_, err := s.client.CoreV1().Nodes().Patch(s.t.Context(), node, types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(s.t, err)
}

func (s *server) nodeOf(pod string) string {
	p, err := s.client.CoreV1().Pods(namespace).Get(s.t.Context(), pod, metav1.GetOptions{})
	require.NoError(s.t, err)
	return p.Spec.NodeName
}

func (s *server) waitUntil(what string, every time.Duration, done func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(controlplane.WaitTimeout); !done(); time.Sleep(every) {
		require.True(s.t, time.Now().Before(deadline), "timed out waiting for %s", what)
	}
}

func (s *server) waitForBinding(pod string) string {
	s.t.Helper()
	s.waitUntil(pod+" to be bound", 50*time.Millisecond, func() bool { return s.nodeOf(pod) != "" })
	return s.nodeOf(pod)
}

// waitForFailure waits for a FailedScheduling event that contains the text.
func (s *server) waitForFailure(pod, text string) {
	s.t.Helper()
	s.waitUntil(fmt.Sprintf("%s to fail with %q", pod, text), 50*time.Millisecond, func() bool {
		events, err := s.client.CoreV1().Events(namespace).List(s.t.Context(), metav1.ListOptions{
			FieldSelector: "reason=FailedScheduling,involvedObject.name=" + pod,
		})
		require.NoError(s.t, err)
		return slices.ContainsFunc(events.Items, func(e v1.Event) bool { return strings.Contains(e.Message, text) })
	})
}

// getScheduledCondition returns a pod's PodScheduled condition, or the zero value.
func (s *server) getScheduledCondition(pod string) v1.PodCondition {
	p, err := s.client.CoreV1().Pods(namespace).Get(s.t.Context(), pod, metav1.GetOptions{})
	require.NoError(s.t, err)
	for _, c := range p.Status.Conditions {
		if c.Type == v1.PodScheduled {
			return c
		}
	}
	return v1.PodCondition{}
}

func (s *server) failBinds(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bindFailureCount = n
}

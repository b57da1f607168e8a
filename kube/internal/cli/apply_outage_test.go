package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	cp "github.com/snug/snug/kube/internal/controlplane"
)

// The scenarios in this file each describe a cluster in which a naive drain causes an
// outage. apply runs with its default safety flags.

func useRecreateStrategy(d *appsv1.Deployment) {
	d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
}

func matchAllPods(*v1.Pod) bool { return true }

// addSourceNodes adds the nodes source-0, source-1 and so on, with 8 cores each.
func (s *applyFixture) addSourceNodes(t *testing.T, count int) {
	for i := range count {
		s.AddNode(t, fmt.Sprint("source-", i), cp.ParseResources("cpu", "8", "memory", "32Gi"))
	}
}

// addPinnedNode adds a node with a pod that has no controller, so that no plan frees it.
func (s *applyFixture) addPinnedNode(t *testing.T, name, cpu, podCPU string) {
	s.AddNode(t, name, cp.ParseResources("cpu", cpu, "memory", "32Gi"))
	template := cp.NewPodTemplate("pinned", cp.ParseResources("cpu", podCPU))
	template.Name, template.Spec.NodeName = "on-"+name, name
	createObject(t, s.Client.CoreV1().Pods(cp.Namespace), &v1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec})
}

// addDestinationNodes adds two large pinned nodes, and waits for their pods.
func (s *applyFixture) addDestinationNodes(t *testing.T) {
	s.addPinnedNode(t, "pinned-0", "16", "1")
	s.addPinnedNode(t, "pinned-1", "16", "1")
	s.waitForReadyCount(t, "pinned", 2)
}

func (s *applyFixture) addStatefulSet(t *testing.T, app string, replicas int32, cpu string, strategy appsv1.StatefulSetUpdateStrategyType) {
	createObject(t, s.Client.AppsV1().StatefulSets(cp.Namespace), &appsv1.StatefulSet{ObjectMeta: objectMeta(app), Spec: appsv1.StatefulSetSpec{
		Replicas: &replicas, Selector: cp.NewSelector(app), Template: cp.NewPodTemplate(app, cp.ParseResources("cpu", cpu)),
		UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: strategy},
	}})
	s.waitForReadyCount(t, app, int(replicas))
}

func (s *applyFixture) listAppPods(t testing.TB, app string) []v1.Pod {
	return slices.DeleteFunc(s.ListPods(t), func(pod v1.Pod) bool { return pod.Labels["app"] != app })
}

func (s *applyFixture) waitForReadyCount(t testing.TB, app string, count int) {
	t.Helper()
	cp.WaitUntil(t, fmt.Sprint(count, " Ready pods of ", app), func() bool {
		pods := s.listAppPods(t, app)
		return len(pods) == count && !slices.ContainsFunc(pods, func(pod v1.Pod) bool { return !cp.IsPodReady(&pod) })
	})
}

// mergePatch applies a strategic merge patch to the named object.
func mergePatch[T any](t testing.TB, client interface {
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
}, name, patch string, subresources ...string) {
	t.Helper()
	_, err := client.Patch(context.WithoutCancel(t.Context()), name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	require.NoError(t, err)
}

// addReplicatedApps adds the Deployments app-0, app-1 and so on, with two replicas each.
func (s *applyFixture) addReplicatedApps(t *testing.T, count int) {
	for i := range count {
		s.AddDeployment(t, fmt.Sprint("app-", i), 2, cp.ParseResources("cpu", "500m"))
	}
	s.WaitForReadyPods(t, 2*count)
}

func (s *applyFixture) testStatefulSetQuorum(t *testing.T) {
	s.addSourceNodes(t, 3)
	s.addStatefulSet(t, "etcd", 3, "1", "")
	s.addDestinationNodes(t)
	s.SetReadyDelay(time.Second)
	monitor := s.startPodMonitor(t)
	out := s.runApply(t, "--kubeconfig "+s.dryRunKubeconfig)
	assert.Len(t, out.Freed, 2, "a third move would put two members on one node")
	assert.Equal(t, 2, monitor.minReadyCount("etcd", 3))
	assert.Empty(t, out.Warnings)
}

func (s *applyFixture) testUnreadyMember(t *testing.T) {
	s.addPinnedNode(t, "pinned-0", "16", "1")
	s.addStatefulSet(t, "zk", 1, "1", "")
	s.addSourceNodes(t, 2)
	mergePatch(t, s.Client.AppsV1().StatefulSets(cp.Namespace), "zk", `{"spec":{"replicas":3}}`)
	s.waitForReadyCount(t, "zk", 3)
	s.addPinnedNode(t, "pinned-1", "16", "1")
	s.HoldUnready(func(pod *v1.Pod) bool { return pod.Name == "zk-0" })
	mergePatch(t, s.Client.CoreV1().Pods(cp.Namespace), "zk-0", `{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`, "status")
	assert.Zero(t, s.runApply(t, "").Evictions)
}

func (s *applyFixture) testLastReadyReplica(t *testing.T) {
	s.addSourceNodes(t, 1)
	s.AddDeployment(t, "api", 1, cp.ParseResources("cpu", "1"))
	s.waitForReadyCount(t, "api", 1)
	s.addDestinationNodes(t)
	s.HoldUnready(matchAllPods)
	mergePatch(t, s.Client.AppsV1().Deployments(cp.Namespace), "api", `{"spec":{"replicas":3}}`)
	cp.WaitUntil(t, "the unready replicas", func() bool {
		return len(slices.DeleteFunc(s.listAppPods(t, "api"), func(pod v1.Pod) bool { return pod.Status.Phase != v1.PodRunning })) == 3
	})
	monitor := s.startPodMonitor(t)
	assert.Empty(t, s.runApply(t, "--move-timeout 3s").Freed)
	assert.Equal(t, 1, monitor.minReadyCount("api", 1))
}

func (s *applyFixture) testSingleReplicas(t *testing.T) {
	s.addSourceNodes(t, 1)
	s.AddDeployment(t, "autoscaled", 1, cp.ParseResources("cpu", "1500m"))
	s.AddDeployment(t, "paused", 1, cp.ParseResources("cpu", "1500m"))
	s.AddDeployment(t, "recreate", 1, cp.ParseResources("cpu", "1500m"), useRecreateStrategy)
	s.addStatefulSet(t, "postgres", 1, "3", "")
	s.WaitForReadyPods(t, 4)
	s.AddNode(t, "surging", cp.ParseResources("cpu", "8", "memory", "32Gi"))
	s.AddDeployment(t, "plain", 1, cp.ParseResources("cpu", "1"))
	s.WaitForReadyPods(t, 5)
	mergePatch(t, s.Client.AppsV1().Deployments(cp.Namespace), "paused", `{"spec":{"paused":true}}`)
	createObject(t, s.Client.AutoscalingV2().HorizontalPodAutoscalers(cp.Namespace), &autoscalingv2.HorizontalPodAutoscaler{
		ObjectMeta: objectMeta("autoscaled"), Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
			MaxReplicas: 5, ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "autoscaled"},
		},
	})
	s.addDestinationNodes(t)
	s.SetReadyDelay(time.Second)
	monitor := s.startPodMonitor(t)
	assert.Equal(t, []string{"surging"}, s.runApply(t, "").Freed)
	for _, app := range []string{"autoscaled", "paused", "recreate", "postgres", "plain"} {
		assert.Equal(t, 1, monitor.minReadyCount(app, 1), app)
	}
}

func (s *applyFixture) testAdmissionRejects(t *testing.T) {
	s.addSourceNodes(t, 3)
	s.addReplicatedApps(t, 6)
	s.addDestinationNodes(t)
	const label = `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":%s}}}`
	mergePatch(t, s.Client.CoreV1().Namespaces(), cp.Namespace, fmt.Sprintf(label, `"restricted"`))
	defer mergePatch(t, s.Client.CoreV1().Namespaces(), cp.Namespace, fmt.Sprintf(label, "null"))

	out := s.runApply(t, "--kubeconfig "+s.dryRunKubeconfig)
	assert.Zero(t, out.Evictions)
	require.NotEmpty(t, out.Setbacks)
	assert.Contains(t, out.Setbacks[0].Reason, "violates PodSecurity")

	// Without the permission for dry runs, the first eviction reveals the rejection.
	out = s.runApplyWithStatus(t, exitDegraded, "--move-timeout 3s")
	assert.Equal(t, 1, out.Evictions)
	require.Len(t, out.Degraded, 1)
	assert.Contains(t, out.Degraded[0].Cause, "violates PodSecurity")
}

func (s *applyFixture) testReplacementsNeverReady(t *testing.T) {
	s.addSourceNodes(t, 4)
	s.addReplicatedApps(t, 10)
	s.addDestinationNodes(t)
	s.HoldUnready(matchAllPods)
	monitor := s.startPodMonitor(t)
	out := s.runApplyWithStatus(t, exitDegraded, "--move-timeout 3s")
	assert.Len(t, out.Degraded, 1)
	assert.Empty(t, out.Moves)
	monitor.requireStopped(t, 1)

	// Later runs do not know of the failure, but take no second replica of any workload.
	for range 2 {
		assert.NotEqual(t, exitError, runCommand(t, "", s.formatApplyArgs("--move-timeout 3s")).status)
	}
	for i := range 10 {
		assert.Positive(t, monitor.minReadyCount(fmt.Sprint("app-", i), 2))
	}
}

func (s *applyFixture) testTemplateMismatch(t *testing.T) {
	s.addSourceNodes(t, 3)
	s.addStatefulSet(t, "db", 3, "1", appsv1.OnDeleteStatefulSetStrategyType)
	mergePatch(t, s.Client.AppsV1().StatefulSets(cp.Namespace), "db",
		`{"spec":{"template":{"spec":{"containers":[{"name":"main","resources":{"limits":{"cpu":"20"}}}]}}}}`)
	s.addDestinationNodes(t)
	assert.Zero(t, s.runApply(t, "").Evictions)
}

func (s *applyFixture) testNoInducedPreemption(t *testing.T) {
	createObject(t, s.Client.SchedulingV1().PriorityClasses(), &schedulingv1.PriorityClass{ObjectMeta: objectMeta("high"), Value: 1000})
	s.addSourceNodes(t, 1)
	s.AddDeployment(t, "web", 3, cp.ParseResources("cpu", "1"))
	s.WaitForReadyPods(t, 3)
	s.addPinnedNode(t, "pinned-0", "8", "5")
	s.addPinnedNode(t, "pinned-1", "8", "5")
	s.AddNode(t, "empty", cp.ParseResources("cpu", "8", "memory", "32Gi"))
	s.WaitForReadyPods(t, 5)
	s.HoldUnready(matchAllPods)
	done := make(chan commandResult)
	go func() { done <- runCommand(t, "", s.formatApplyArgs("")) }()
	cp.WaitUntil(t, "the first move", func() bool {
		return slices.ContainsFunc(s.listAppPods(t, "web"), func(pod v1.Pod) bool { return strings.HasPrefix(pod.Spec.NodeName, "pinned") })
	})
	s.AddDeployment(t, "urgent", 1, cp.ParseResources("cpu", "4"), func(d *appsv1.Deployment) { d.Spec.Template.Spec.PriorityClassName = "high" })
	cp.WaitUntil(t, "the urgent pod to be bound", func() bool {
		return slices.ContainsFunc(s.listAppPods(t, "urgent"), func(pod v1.Pod) bool { return pod.Spec.NodeName != "" })
	})
	assert.Equal(t, "empty", s.listAppPods(t, "urgent")[0].Spec.NodeName)
	s.HoldUnready(nil)
	r := <-done
	assert.Zero(t, r.status, r.stderr)
	assert.Len(t, s.listAppPods(t, "pinned"), 2)
}

func (s *applyFixture) testRolloutAfterApply(t *testing.T) {
	s.addSourceNodes(t, 5)
	s.AddDeployment(t, "web", 4, cp.ParseResources("cpu", "3500m"), func(d *appsv1.Deployment) {
		d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt32(1)), MaxUnavailable: new(intstr.FromInt32(0))}
	})
	s.WaitForReadyPods(t, 4)
	monitor := s.startPodMonitor(t)
	assert.GreaterOrEqual(t, len(s.runApply(t, "").Freed), 2)
	assert.Equal(t, 4, monitor.minReadyCount("web", 4))
	mergePatch(t, s.Client.AppsV1().Deployments(cp.Namespace), "web", `{"spec":{"template":{"metadata":{"annotations":{"revision":"2"}}}}}`)
	cp.WaitUntil(t, "the rollout", func() bool {
		return len(slices.DeleteFunc(s.ListPods(t), func(pod v1.Pod) bool { return !cp.IsPodReady(&pod) || pod.Annotations["revision"] != "2" })) == 4
	})
}

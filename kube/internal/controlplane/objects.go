package controlplane

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Namespace is where this package makes and looks for objects.
const Namespace = metav1.NamespaceDefault

// ParseResources returns a list from names and quantities in turn: "cpu", "500m".
func ParseResources(pairs ...string) v1.ResourceList {
	list := v1.ResourceList{}
	for i := 0; i < len(pairs); i += 2 {
		list[v1.ResourceName(pairs[i])] = resource.MustParse(pairs[i+1])
	}
	return list
}

// AddNode creates a ready node. It has room for 110 pods, unless capacity says
// otherwise.
func (c *Cluster) AddNode(t testing.TB, name string, capacity v1.ResourceList, edits ...func(*v1.Node)) {
	t.Helper()
	node := &v1.Node{
		Name: name, Labels: map[string]string{v1.LabelHostname: name},
		Status: v1.NodeStatus{
			Capacity:   ParseResources("pods", "110"),
			Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}},
		},
	}
	maps.Copy(node.Status.Capacity, capacity)
	for _, edit := range edits {
		edit(node)
	}
	_, err := c.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	require.NoError(t, err)
}

// NewPodTemplate returns a pod with the label app and one container.
func NewPodTemplate(app string, requests v1.ResourceList) v1.PodTemplateSpec {
	return v1.PodTemplateSpec{
		Labels: map[string]string{"app": app},
		Spec: v1.PodSpec{Containers: []v1.Container{
			{Name: "main", Image: "pause", Resources: v1.ResourceRequirements{Limits: requests}},
		}},
	}
}

// NewSelector selects the pods of a [NewPodTemplate].
func NewSelector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

// AddDeployment creates a Deployment of a [NewPodTemplate].
func (c *Cluster) AddDeployment(t testing.TB, app string, replicas int32, requests v1.ResourceList, edits ...func(*appsv1.Deployment)) {
	t.Helper()
	d := &appsv1.Deployment{
		Name: app,
		Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: NewSelector(app), Template: NewPodTemplate(app, requests)},
	}
	for _, edit := range edits {
		edit(d)
	}
	_, err := c.Client.AppsV1().Deployments(Namespace).Create(t.Context(), d, metav1.CreateOptions{})
	require.NoError(t, err)
}

// ListPods lists the pods.
func (c *Cluster) ListPods(t testing.TB) []v1.Pod {
	t.Helper()
	list, err := c.Client.CoreV1().Pods(Namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return list.Items
}

// ListNodes lists the nodes.
func (c *Cluster) ListNodes(t testing.TB) []v1.Node {
	t.Helper()
	list, err := c.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return list.Items
}

// WaitForReadyPods waits until exactly count pods exist, and all are Ready.
func (c *Cluster) WaitForReadyPods(t testing.TB, count int) {
	t.Helper()
	WaitUntil(t, "the pods to be ready", func() bool {
		pods := c.ListPods(t)
		for i := range pods {
			if !IsPodReady(&pods[i]) {
				return false
			}
		}
		return len(pods) == count
	})
}

// Reset deletes the workloads, pods, budgets, volumes, devices, leases and nodes, so that
// another test can use the control plane.
func (c *Cluster) Reset(t testing.TB) {
	t.Helper()
	ctx, now, all := t.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}
	apps, core := c.Client.AppsV1(), c.Client.CoreV1()
	// A controller may make an object again before it observes that the owner is gone.
	WaitUntil(t, "the pods to be deleted", func() bool {
		sets, err := apps.ReplicaSets(Namespace).List(ctx, all)
		require.NoError(t, err)
		empty := len(sets.Items) == 0 && len(c.ListPods(t)) == 0
		require.NoError(t, apps.Deployments(Namespace).DeleteCollection(ctx, now, all))
		require.NoError(t, apps.StatefulSets(Namespace).DeleteCollection(ctx, now, all))
		require.NoError(t, apps.DaemonSets(Namespace).DeleteCollection(ctx, now, all))
		require.NoError(t, apps.ReplicaSets(Namespace).DeleteCollection(ctx, now, all))
		require.NoError(t, core.Pods(Namespace).DeleteCollection(ctx, now, all))
		return empty
	})
	require.NoError(t, c.Client.PolicyV1().PodDisruptionBudgets(Namespace).DeleteCollection(ctx, now, all))
	require.NoError(t, c.Client.AutoscalingV2().HorizontalPodAutoscalers(Namespace).DeleteCollection(ctx, now, all))
	require.NoError(t, core.PersistentVolumeClaims(Namespace).DeleteCollection(ctx, now, all))
	require.NoError(t, core.PersistentVolumes().DeleteCollection(ctx, now, all))
	require.NoError(t, c.Client.CoordinationV1().Leases(metav1.NamespaceSystem).DeleteCollection(ctx, now,
		metav1.ListOptions{LabelSelector: "!apiserver.kubernetes.io/identity"}))
	require.NoError(t, c.Client.ResourceV1().ResourceSlices().DeleteCollection(ctx, now, all))
	require.NoError(t, core.Nodes().DeleteCollection(ctx, now, all))
	if c.kubelet.pods != nil {
		c.HoldUnready(nil)
		c.SetReadyDelay(0)
	}
}

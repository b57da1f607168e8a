package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler"
	"sigs.k8s.io/yaml"

	"github.com/snug/snug/kube/internal/controlplane"
)

// A numaFixture is a real API server without kubelets, so its topologies change only when a test sets them.
type numaFixture struct{ *controlplane.Cluster }

// addTopologyReader returns the configuration of a user with only the deployed role for topologies.
func (f numaFixture) addTopologyReader(t *testing.T) *rest.Config {
	manifests, err := os.ReadFile("../../deploy/scheduler/rbac.yaml")
	require.NoError(t, err)
	var role rbacv1.ClusterRole
	for document := range strings.SplitSeq(string(manifests), "---\n") {
		if strings.Contains(document, "\nkind: ClusterRole\n") {
			require.NoError(t, yaml.UnmarshalStrict([]byte(document), &role))
		}
	}
	_, err = f.Client.RbacV1().ClusterRoles().Create(t.Context(), &role, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = f.Client.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{Name: role.Name,
		RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "reader"}}}, metav1.CreateOptions{})
	require.NoError(t, err)
	config, _ := f.AddUser(t, "reader")
	return config
}

// startScheduler runs a scheduler whose plugin uses pluginConfig, for the rest of a test.
func (f numaFixture) startScheduler(t *testing.T, pluginConfig *rest.Config) {
	ctx := klog.NewContext(t.Context(), logr.Discard())
	s, err := newScheduler(ctx, f.Client, readProfile(t), scheduler.WithKubeConfig(pluginConfig))
	require.NoError(t, err)
	go s.Run(ctx)
}

// addNode adds a node with two zones of 8 CPUs.
func (f numaFixture) addNode(t *testing.T, name string, available ...int64) {
	f.AddNode(t, name, controlplane.ParseResources("cpu", "16", "memory", "256Gi"))
	require.NoError(t, f.SetTopology(t, name, 8, available...))
}

func (f numaFixture) createPod(t *testing.T, name string, cores int64, edits ...func(*v1.Pod)) *v1.Pod {
	pod := newPod(name, 0, cores)
	pod.UID, pod.Spec.TerminationGracePeriodSeconds = "", new(int64(0))
	for _, edit := range edits {
		edit(pod)
	}
	pod, err := f.Client.CoreV1().Pods(pod.Namespace).Create(t.Context(), pod, metav1.CreateOptions{})
	require.NoError(t, err)
	return pod
}

// createRunningPod creates a pod that the topology of node already includes.
func (f numaFixture) createRunningPod(t *testing.T, name, node string, cores int64, annotations map[string]string) {
	pod := f.createPod(t, name, cores, func(p *v1.Pod) { p.Spec.NodeName, p.Annotations = node, annotations })
	pod.Status.Phase = v1.PodRunning
	_, err := f.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
	require.NoError(t, err)
}

// waitForPod returns a pod once it is bound or, unless mustBind is true, unschedulable.
func (f numaFixture) waitForPod(t *testing.T, name string, mustBind bool) (pod *v1.Pod) {
	controlplane.WaitUntil(t, "a decision on "+name, func() bool {
		var err error
		pod, err = f.Client.CoreV1().Pods(controlplane.Namespace).Get(t.Context(), name, metav1.GetOptions{})
		require.NoError(t, err)
		return pod.Spec.NodeName != "" || !mustBind && len(pod.Status.Conditions) > 0
	})
	return pod
}

func TestNUMAFilter(t *testing.T) {
	f := numaFixture{controlplane.Start(t, controlplane.Options{NoScheduler: true, NoControllers: true, NoKubelet: true})}
	reader := f.addTopologyReader(t)
	unauthorized, _ := f.AddUser(t, "unauthorized")
	for name, config := range map[string]*rest.Config{"absent kind": reader, "forbidden kind": unauthorized} {
		t.Run(name, func(t *testing.T) {
			f.Reset(t)
			f.AddNode(t, "a", controlplane.ParseResources("cpu", "16", "memory", "256Gi"))
			f.startScheduler(t, config)
			f.createPod(t, "large", 12)
			f.waitForPod(t, "large", true)
		})
	}
	f.DefineTopologies(t)

	t.Run("unreported pods count", func(t *testing.T) {
		f.Reset(t)
		f.addNode(t, "a", 8, 8)
		f.addNode(t, "b", 8, 4)
		f.startScheduler(t, reader)
		for i := range 5 { // by their totals, each node holds three
			f.createPod(t, fmt.Sprint("p", i), 5)
		}
		podCounts := map[string]int{}
		var rejected string
		for i := range 5 {
			pod := f.waitForPod(t, fmt.Sprint("p", i), false)
			if podCounts[pod.Spec.NodeName]++; pod.Spec.NodeName == "" {
				assert.Contains(t, pod.Status.Conditions[0].Message, "2 node(s) could not align the request to NUMA nodes")
				rejected = pod.Name
			}
		}
		require.Equal(t, map[string]int{"a": 2, "b": 1, "": 2}, podCounts)

		for _, pod := range f.ListPods(t) {
			if pod.Spec.NodeName == "" && pod.Name != rejected {
				require.NoError(t, f.Client.CoreV1().Pods(pod.Namespace).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
			}
		}
		require.NoError(t, f.SetTopology(t, "b", 8, 8, 8))
		assert.Equal(t, "b", f.waitForPod(t, rejected, true).Spec.NodeName, "a new topology retries the pod")
	})

	_, err := f.Client.SchedulingV1().PriorityClasses().Create(t.Context(), &schedulingv1.PriorityClass{Name: "high", Value: 10}, metav1.CreateOptions{})
	require.NoError(t, err)
	for name, isObserved := range map[string]bool{"preemption of one observed pod": true, "preemption of unknown pods": false} {
		t.Run(name, func(t *testing.T) {
			f.Reset(t)
			f.addNode(t, "a", 4, 4)
			annotations, survivorCount := [2]map[string]string{}, 0
			for zone := range annotations {
				if isObserved {
					annotations[zone] = map[string]string{"kai.scheduler/numa-placement-observed": fmt.Sprintf(`[{"zone": "node-%d", "amount": {"cpu": "4"}}]`, zone)}
					survivorCount = 1
				}
				f.createRunningPod(t, fmt.Sprint("victim-", zone), "a", 4, annotations[zone])
			}
			f.startScheduler(t, reader)
			f.createPod(t, "urgent", 6, func(p *v1.Pod) { p.Spec.PriorityClassName = "high" })
			f.waitForPod(t, "urgent", true)
			assert.Len(t, f.ListPods(t), 1+survivorCount)
		})
	}
}

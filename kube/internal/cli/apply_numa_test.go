package cli

import (
	"cmp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	cp "github.com/snug/snug/kube/internal/controlplane"
)

const zoneCPUs = 8

// A numaKubelet simulates the kubelets and topology exporters of nodes with two zones and the
// policy single-numa-node. It fails each pod whose CPUs fit neither zone.
type numaKubelet struct {
	*cp.Cluster

	mu            sync.Mutex
	zones         map[types.UID]int // of the admitted pods, counted from 1
	rejectedCount int
}

// syncPods admits, rejects and removes pods, and then publishes the topologies. A failed request
// is repeated by the next call.
func (k *numaKubelet) syncPods(t *testing.T, nodes ...string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	client := k.Client.CoreV1().Pods(cp.Namespace)
	list, err := client.List(t.Context(), metav1.ListOptions{})
	if err != nil {
		return
	}
	available := map[string][]int64{}
	for _, node := range nodes {
		available[node] = []int64{zoneCPUs, zoneCPUs}
	}
	// The admitted pods come first.
	slices.SortStableFunc(list.Items, func(a, b v1.Pod) int { return cmp.Compare(k.zones[b.UID], k.zones[a.UID]) })
	for _, pod := range list.Items {
		free, cpus := available[pod.Spec.NodeName], pod.Spec.Containers[0].Resources.Limits.Cpu().Value()
		if pod.DeletionTimestamp != nil {
			_ = client.Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(0))
		}
		if free == nil || pod.DeletionTimestamp != nil || pod.Status.Phase == v1.PodFailed {
			continue
		}
		if k.zones[pod.UID] == 0 {
			k.zones[pod.UID] = 1 + slices.IndexFunc(free, func(amount int64) bool { return amount >= cpus })
		}
		if zone := k.zones[pod.UID]; zone == 0 {
			pod.Status.Phase, pod.Status.Reason = v1.PodFailed, "TopologyAffinityError"
			k.rejectedCount++
		} else if free[zone-1] -= cpus; pod.Status.Phase == v1.PodPending {
			pod.Status.Phase, pod.Status.StartTime = v1.PodRunning, new(metav1.Now())
			pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue, LastTransitionTime: metav1.Now()}}
		} else {
			continue
		}
		_, _ = client.UpdateStatus(t.Context(), &pod, metav1.UpdateOptions{})
	}
	for node, free := range available {
		_ = k.SetTopology(t, node, zoneCPUs, free...)
	}
}

func (k *numaKubelet) countRejections() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.rejectedCount
}

// The scheduler prefers the node "fragmented" for the pod of 6 CPUs, as it has more free in all.
// Only "full" has them free in one zone.
func TestApplyClosesNodesThatWouldRejectTheReplacement(t *testing.T) {
	s := newApplyFixture(t, cp.Options{NoKubelet: true})
	s.DefineTopologies(t)
	kubelet, nodes := &numaKubelet{Cluster: s.Cluster, zones: map[types.UID]int{}}, []string{"source", "fragmented", "full"}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(200 * time.Millisecond) {
			kubelet.syncPods(t, nodes...)
		}
	})
	requests := func(cpus string) v1.ResourceList { return cp.ParseResources("cpu", cpus, "memory", "1Gi") }
	podCount := 0
	addPinnedPod := func(name, node, cpus string) {
		pod := &v1.Pod{Name: name, Spec: cp.NewPodTemplate(name, requests(cpus)).Spec}
		pod.Spec.NodeName = node
		createObject(t, s.Client.CoreV1().Pods(cp.Namespace), pod)
		podCount++
		s.WaitForReadyPods(t, podCount)
	}
	capacity := cp.ParseResources("cpu", "16", "memory", "64Gi")
	s.AddNode(t, "source", capacity)
	s.AddDeployment(t, "web", 1, requests("6"))
	podCount++
	s.AddNode(t, "fragmented", capacity, func(n *v1.Node) { n.Spec.Unschedulable = true })
	addPinnedPod("first", "fragmented", "3")
	addPinnedPod("temporary", "fragmented", "5")
	addPinnedPod("second", "fragmented", "3")
	require.NoError(t, s.Client.CoreV1().Pods(cp.Namespace).Delete(t.Context(), "temporary", metav1.DeleteOptions{}))
	podCount--
	s.AddNode(t, "full", capacity)
	addPinnedPod("large", "full", "8")
	s.setCordon(t, "fragmented", false)
	kubelet.syncPods(t, nodes...)

	s.runApply(t, "")
	s.requireFreed(t, []string{"source"})
	assert.Zero(t, kubelet.countRejections())
	s.WaitForReadyPods(t, podCount)
	for _, pod := range s.ListPods(t) {
		if pod.Labels["app"] == "web" {
			assert.Equal(t, "full", pod.Spec.NodeName)
		}
	}
}

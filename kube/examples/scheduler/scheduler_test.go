package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/kubetest"
)

const noGPUs = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."

func TestSampleConfigurationPacks(t *testing.T) {
	file, err := os.ReadFile("packing.yaml")
	require.NoError(t, err)
	config, err := kube.ReadConfig(bytes.NewReader(file))
	require.NoError(t, err)
	profile, ok := config.Profile("snug")
	require.True(t, ok)
	require.Equal(t, "MostAllocated", profile.Strategy().Type)
}

func (s *server) addThreeNodes() {
	for _, name := range []string{"a", "b", "c"} {
		s.addNode(name, 8000, 2, 110)
	}
}

// addSmallsThenLarge binds three pods of one GPU, and then creates one of two.
func (s *server) addSmallsThenLarge() {
	for i := range 3 {
		s.addPod(fmt.Sprint("small-", i), 1000, 1)
		s.waitForBinding(fmt.Sprint("small-", i))
	}
	s.addPod("large", 1000, 2)
}

func TestSpreadingStrandsAPodThatPackingBinds(t *testing.T) {
	s := newServer(t)
	s.addThreeNodes()

	stop := s.startScheduler("LeastAllocated")
	s.addSmallsThenLarge()
	s.waitForFailure("large", noGPUs)
	s.waitUntil("the condition", 50*time.Millisecond, func() bool { return s.getScheduledCondition("large").Message == noGPUs })
	require.Equal(t, v1.ConditionFalse, s.getScheduledCondition("large").Status)
	require.Equal(t, v1.PodReasonUnschedulable, s.getScheduledCondition("large").Reason)
	stop()
	require.Empty(t, s.nodeOf("large"))

	for _, pod := range []string{"small-0", "small-1", "small-2", "large"} {
		s.deletePod(pod)
	}
	s.startScheduler("MostAllocated")
	s.addSmallsThenLarge()
	s.waitForBinding("large")
}

func TestPodIsNotBoundPastAnAttachLimit(t *testing.T) {
	s := newServer(t)
	s.addNode("a", 8000, 0, 110)
	const storage = "accessModes: [ReadWriteOnce], "
	ctx, core := t.Context(), s.client.CoreV1()
	_, err := s.client.StorageV1().CSINodes().Create(ctx, kubetest.Decode[storagev1.CSINode](t,
		"{metadata: {name: a}, spec: {drivers: [{name: disk, nodeID: a, allocatable: {count: 0}}]}}"), metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = core.PersistentVolumes().Create(ctx, kubetest.Decode[v1.PersistentVolume](t,
		"{metadata: {name: data}, spec: {"+storage+"capacity: {storage: 1Gi}, csi: {driver: disk, volumeHandle: data}}}"), metav1.CreateOptions{})
	require.NoError(t, err)
	claim, err := core.PersistentVolumeClaims(namespace).Create(ctx, kubetest.Decode[v1.PersistentVolumeClaim](t,
		"{metadata: {name: data}, spec: {"+storage+"volumeName: data, resources: {requests: {storage: 1Gi}}}}"), metav1.CreateOptions{})
	require.NoError(t, err)
	claim.Status.Phase = v1.ClaimBound
	_, err = core.PersistentVolumeClaims(namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	require.NoError(t, err)
	_, err = core.Pods(namespace).Create(ctx, kubetest.Decode[v1.Pod](t, `{metadata: {name: db}, spec: {schedulerName: snug,
		containers: [{name: db, image: db}], volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}`), metav1.CreateOptions{})
	require.NoError(t, err)

	s.startScheduler("LeastAllocated")
	s.waitForFailure("db", "attachable-volumes-csi-disk")
}

func TestRepackPlanLetsThePendingPodBind(t *testing.T) {
	s := newServer(t)
	s.addThreeNodes()
	s.startScheduler("LeastAllocated")
	s.addSmallsThenLarge()
	s.waitForFailure("large", noGPUs)

	// The lists that kubectl get nodes,pods would print.
	var dump bytes.Buffer
	for _, kind := range []string{"nodes", "pods"} {
		list, err := s.client.CoreV1().RESTClient().Get().Resource(kind).SetHeader("Accept", "application/json").DoRaw(t.Context())
		require.NoError(t, err)
		dump.Write(list)
	}
	repack := exec.CommandContext(t.Context(), "go", "run", "../../cmd/kubectl-snug", "repack", "--for", "default/large", "-o", "json")
	var stderr bytes.Buffer
	repack.Stdin, repack.Stderr = &dump, &stderr
	out, err := repack.Output()
	require.NoError(t, err, stderr.String())
	var plan struct {
		Moves  []struct{ Pod, From string }
		Cordon []string
	}
	require.NoError(t, json.Unmarshal(out, &plan))
	require.Len(t, plan.Moves, 1, "%s", out)
	move := plan.Moves[0]
	require.Contains(t, plan.Cordon, move.From, "%s", out)

	// Without the cordon, LeastAllocated would put the pod back on the emptied node.
	for _, node := range plan.Cordon {
		s.setCordon(node, true)
	}
	s.waitForFailure("large", "node(s) were unschedulable")
	require.NoError(t, s.client.CoreV1().Pods(namespace).EvictV1(t.Context(), &policyv1.Eviction{
		Name:          path.Base(move.Pod),
		DeleteOptions: metav1.NewDeleteOptions(0),
	}))
	s.addPod("replacement", 1000, 1)
	require.NotEqual(t, move.From, s.waitForBinding("replacement"))
	for _, node := range plan.Cordon {
		s.setCordon(node, false)
	}
	require.Equal(t, move.From, s.waitForBinding("large"))
	require.Equal(t, v1.ConditionTrue, s.getScheduledCondition("large").Status)
}

func TestRestartBindsEachPodOnceAndOvercommitsNothing(t *testing.T) {
	const nodes, pods = 200, 2000
	type load struct{ milliCPU, devices, pods int }
	capacity := load{8000, 4, 11}
	random := rand.New(rand.NewPCG(1, 2))
	asks := map[string]load{}
	for i := range pods { // a little more than the nodes hold
		asks[fmt.Sprint("pod-", i)] = load{100 * (1 + random.IntN(15)), []int{0, 0, 0, 0, 0, 1, 2}[random.IntN(7)], 1}
	}

	s := newServer(t)
	var creating sync.WaitGroup
	slots := make(chan struct{}, 16)
	create := func(f func()) {
		slots <- struct{}{}
		creating.Go(func() { f(); <-slots })
	}
	for i := range nodes {
		create(func() { s.addNode(fmt.Sprint("node-", i), capacity.milliCPU, capacity.devices, capacity.pods) })
	}
	for name, ask := range asks {
		create(func() { s.addPod(name, ask.milliCPU, ask.devices) })
	}
	creating.Wait()

	// audit recomputes the totals from the server's objects.
	audit := func() (bound, couldBind int) {
		list, err := s.client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, list.Items, pods)
		add := func(a, b load) (sum load, fits bool) {
			sum = load{a.milliCPU + b.milliCPU, a.devices + b.devices, a.pods + b.pods}
			return sum, sum.milliCPU <= capacity.milliCPU && sum.devices <= capacity.devices && sum.pods <= capacity.pods
		}
		used := map[string]load{}
		for _, pod := range list.Items {
			if node := pod.Spec.NodeName; node != "" {
				sum, fits := add(used[node], asks[pod.Name])
				require.True(t, fits, "%s is overcommitted: %+v", node, sum)
				used[node] = sum
				bound++
			}
		}
		for _, pod := range list.Items {
			for i := 0; i < nodes && pod.Spec.NodeName == ""; i++ {
				if _, fits := add(used[fmt.Sprint("node-", i)], asks[pod.Name]); fits {
					couldBind++
					break
				}
			}
		}
		return bound, couldBind
	}

	stop := s.startScheduler("MostAllocated")
	s.waitUntil("half the pods to be bound", time.Millisecond, func() bool { return s.bindsSoFar() >= pods/2 })
	stop()
	before, left := audit()
	require.Greater(t, left, pods/4, "the first scheduler stopped too late")

	stop = s.startScheduler("MostAllocated")
	s.waitUntil("every pod that fits to be bound", time.Second, func() bool { _, left := audit(); return left == 0 })
	stop()
	bound, _ := audit()
	t.Logf("%d pods bound before the restart and %d after; %d fit nowhere", before, bound-before, pods-bound)
	require.Less(t, bound, pods, "the nodes were never full")
	require.Len(t, s.binds, bound)
	for pod, n := range s.binds {
		require.Equal(t, 1, n, "binds of %s", pod)
	}
}

func TestGangIsBoundOnlyWhenAllOfItFits(t *testing.T) {
	s := newServer(t)
	s.addNode("a", 8000, 2, 110)
	s.addNode("b", 8000, 2, 110)
	s.startScheduler("LeastAllocated")
	member := func(p *v1.Pod) {
		p.Labels = map[string]string{"pod-group.scheduling.sigs.k8s.io/name": "train", "pod-group.scheduling.sigs.k8s.io/min-available": "4"}
	}

	s.addPod("leader", 500, 0, member)
	s.addPod("worker-0", 1000, 2, member)
	s.addPod("worker-1", 1000, 2, member)
	s.waitForFailure("leader", "gang default/train has 3 of its 4 pods")
	s.addPod("worker-2", 1000, 2, member)
	s.waitForFailure("leader", "gang default/train does not fit")

	// The pending gang reserves no capacity.
	s.addPod("bystander", 1000, 2)
	s.waitForBinding("bystander")
	require.Equal(t, 1, s.bindsSoFar())
	s.deletePod("bystander")

	// One member's bind fails, and it joins the others on the second try.
	s.failBinds(1)
	s.addNode("c", 8000, 2, 110)
	s.waitForBinding("leader")
	require.ElementsMatch(t, []string{"a", "b", "c"}, []string{s.waitForBinding("worker-0"), s.waitForBinding("worker-1"), s.waitForBinding("worker-2")})
}

func TestFailedBindReleasesReservation(t *testing.T) {
	s := newServer(t)
	s.addNode("a", 8000, 2, 110)
	s.addPod("foreign", 1000, 2, func(p *v1.Pod) { p.Spec.SchedulerName = v1.DefaultSchedulerName })
	s.addPod("gated", 1000, 2, func(p *v1.Pod) { p.Spec.SchedulingGates = []v1.PodSchedulingGate{{Name: "example.com/quota"}} })
	s.addPod("claiming", 1000, 2, func(p *v1.Pod) {
		p.Spec.Volumes = []v1.Volume{{Name: "data", PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}
	})
	s.addPod("whole-node", 1000, 2)
	s.failBinds(2)
	s.startScheduler("LeastAllocated")

	s.waitForFailure("whole-node", "the network is down")
	s.waitForFailure("claiming", `volume claim "data"`)
	require.Equal(t, "a", s.waitForBinding("whole-node"))
	require.Equal(t, 1, s.bindsSoFar())
}

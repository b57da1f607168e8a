package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/validation"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/snug/snug/kube/plugin"
)

const (
	gpuResource  = v1.ResourceName("nvidia.com/gpu")
	waitTimeout  = 2 * time.Minute
	pollInterval = 200 * time.Microsecond
)

func readProfile(t testing.TB) string {
	text, err := os.ReadFile("profile.yaml")
	require.NoError(t, err)
	return string(text)
}

// A harness is the real scheduler, with its queue, cache and binding cycle, on client-go's fake API.
type harness struct {
	t      testing.TB
	client *fake.Clientset
	sched  *scheduler.Scheduler

	mu           sync.Mutex
	failures     map[string]int // remaining binding failures, by pod name
	failed       int
	bindings     chan struct{} // receives a value for each successful binding
	bindingCount int           // values received from bindings
}

func newScheduler(ctx context.Context, client kubernetes.Interface, configuration string, options ...scheduler.Option) (*scheduler.Scheduler, error) {
	decoded, _, err := scheme.Codecs.UniversalDecoder().Decode([]byte(configuration), nil, nil)
	if err != nil {
		return nil, err
	}
	c := decoded.(*config.KubeSchedulerConfiguration)
	if err := validation.ValidateKubeSchedulerConfiguration(c); err != nil {
		return nil, err
	}
	informers := scheduler.NewInformerFactory(client, 0, nil)
	options = append(options, scheduler.WithProfiles(c.Profiles...), scheduler.WithFrameworkOutOfTreeRegistry(frameworkruntime.Registry{plugin.Name: plugin.New}),
		scheduler.WithPodInitialBackoffSeconds(0), scheduler.WithPodMaxBackoffSeconds(0))
	s, err := scheduler.New(ctx, client, informers, nil, func(string) events.EventRecorderLogger { return &events.FakeRecorder{} }, options...)
	if err != nil {
		return nil, err
	}
	informers.Start(ctx.Done())
	informers.WaitForCacheSync(ctx.Done())
	return s, s.WaitForHandlersSync(ctx)
}

func startHarness(t testing.TB, configuration string, nodes ...runtime.Object) (h *harness, stop func()) {
	h = &harness{t: t, client: fake.NewSimpleClientset(nodes...), failures: map[string]int{}, bindings: make(chan struct{}, 1<<20)}
	h.client.PrependReactor("create", "pods", h.handleBinding)
	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), logr.Discard()))
	t.Cleanup(cancel)
	var err error
	h.sched, err = newScheduler(ctx, h.client, configuration)
	require.NoError(t, err)
	go h.sched.Run(ctx)
	return h, cancel
}

var podsResource = v1.SchemeGroupVersion.WithResource("pods")

// handleBinding applies a binding as the API server does, unless h.failures makes it fail.
func (h *harness) handleBinding(action clienttesting.Action) (bool, runtime.Object, error) {
	binding, ok := action.(clienttesting.CreateAction).GetObject().(*v1.Binding)
	if !ok {
		return false, nil, nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failures[binding.Name] > 0 {
		h.failures[binding.Name]--
		h.failed++
		return true, nil, errors.New("the binding was made to fail")
	}
	object, err := h.client.Tracker().Get(podsResource, binding.Namespace, binding.Name)
	if err != nil {
		return true, nil, err
	}
	pod := object.(*v1.Pod)
	pod.Spec.NodeName = binding.Target.Name
	defer func() { h.bindings <- struct{}{} }()
	return true, binding, h.client.Tracker().Update(podsResource, pod, pod.Namespace)
}

func newResourceList(devices, cores int64) v1.ResourceList {
	return v1.ResourceList{gpuResource: *resource.NewQuantity(devices, resource.DecimalSI), v1.ResourceCPU: *resource.NewQuantity(cores, resource.DecimalSI),
		v1.ResourceMemory: *resource.NewQuantity(cores<<32, resource.BinarySI)}
}

func newNode(name, rack string, devices, cores int64) *v1.Node {
	n := &v1.Node{Name: name, Labels: map[string]string{v1.LabelHostname: name, "rack": rack}}
	n.Status.Allocatable = newResourceList(devices, cores)
	n.Status.Allocatable[v1.ResourcePods] = resource.MustParse("110")
	return n
}

func newNodes(n int) (all []runtime.Object) {
	for i := range n {
		all = append(all, newNode(fmt.Sprint("n", i), fmt.Sprint("r", i%2), 8, 96))
	}
	return all
}

func newPod(name string, devices, cores int64) *v1.Pod {
	return &v1.Pod{
		Namespace: metav1.NamespaceDefault, Name: name, UID: types.UID(name),
		Spec: v1.PodSpec{SchedulerName: "snug", Containers: []v1.Container{{Name: "c", Image: "example.com/c",
			Resources: v1.ResourceRequirements{Requests: newResourceList(devices, cores), Limits: newResourceList(devices, cores)}}}},
	}
}

func (h *harness) createPod(p *v1.Pod) { require.NoError(h.t, h.client.Tracker().Add(p)) }

func (h *harness) getPod(name string) *v1.Pod {
	object, err := h.client.Tracker().Get(podsResource, metav1.NamespaceDefault, name)
	require.NoError(h.t, err)
	return object.(*v1.Pod)
}

// waitForBindings blocks, without polling, until count pods have been bound since the start.
func (h *harness) waitForBindings(count int) {
	for timeout := time.After(waitTimeout); h.bindingCount < count; h.bindingCount++ {
		select {
		case <-h.bindings:
		case <-timeout:
			require.FailNow(h.t, "timeout", "got %d bindings, expected %d", h.bindingCount, count)
		}
	}
}

// waitForDecision returns a pod's node once it is bound, or "" once it is unschedulable.
func (h *harness) waitForDecision(name string) string {
	for deadline := time.Now().Add(waitTimeout); time.Now().Before(deadline); time.Sleep(pollInterval) {
		p := h.getPod(name)
		if p.Spec.NodeName != "" || len(p.Status.Conditions) > 0 && p.Status.Conditions[0].Reason == v1.PodReasonUnschedulable {
			return p.Spec.NodeName
		}
	}
	require.FailNow(h.t, "timeout waiting for a scheduling decision", name)
	return ""
}

// schedulePod submits a pod and returns its node. An unschedulable pod is deleted.
func (h *harness) schedulePod(p *v1.Pod) string {
	h.createPod(p)
	on := h.waitForDecision(p.Name)
	if on == "" {
		h.deletePod(p.Name)
	}
	return on
}

func (h *harness) deletePod(name string) {
	require.NoError(h.t, h.client.Tracker().Delete(podsResource, metav1.NamespaceDefault, name))
}

// The small pods come all at once, so most are scored while others are only assumed, and a
// third of the bindings fail. If the plugin's view went wrong, they would not end on 3 nodes.
func TestPackingSurvivesAssumedPodsAndFailedBindings(t *testing.T) {
	h, _ := startHarness(t, readProfile(t), newNodes(40)...)
	require.NotEmpty(t, h.schedulePod(newPod("large", 8, 8)))
	for i := range 24 {
		h.mu.Lock()
		h.failures[fmt.Sprint("small-", i)] = max(0, i%6-3)
		h.mu.Unlock()
		h.createPod(newPod(fmt.Sprint("small-", i), 1, 1))
	}
	used := map[string]int{}
	for i := range 24 {
		used[h.waitForDecision(fmt.Sprint("small-", i))]++
	}
	assert.Equal(t, 12, h.failed)
	// A pod may start a node while one whose binding will fail is still assumed.
	assert.LessOrEqual(t, len(used), 4, used)
	for i := range 40 - 1 - len(used) {
		assert.NotEmpty(t, h.schedulePod(newPod(fmt.Sprint("large-", i), 8, 8)))
	}
}

func TestFailedBindingReleasesCapacity(t *testing.T) {
	h, _ := startHarness(t, readProfile(t), newNodes(8)...)
	require.NotEmpty(t, h.schedulePod(newPod("large", 8, 8)))
	first := h.schedulePod(newPod("first", 4, 4))
	h.mu.Lock()
	h.failures["second"] = 3
	h.mu.Unlock()
	// Only that node has exactly 4 free, and only if the plugin forgets the failed attempts.
	assert.Equal(t, first, h.schedulePod(newPod("second", 4, 4)))
}

func TestSmallPodsFillTheRackInUse(t *testing.T) {
	h, _ := startHarness(t, strings.Replace(readProfile(t), "# fillDomains: [example.com/rack]", "fillDomains: [rack]", 1), newNodes(16)...)
	racks := map[bool]int{}
	for i := range 8 {
		var n int
		_, err := fmt.Sscanf(h.schedulePod(newPod(fmt.Sprint("p", i), 8, 8)), "n%d", &n)
		require.NoError(t, err)
		racks[n%2 == 0]++
	}
	assert.Len(t, racks, 1)
}

func TestInvalidArgumentsFailStartup(t *testing.T) {
	for args, expected := range map[string]string{"devcies: []": `unknown field "devcies"`, "devices: [cpu]": "not an extended resource", "fillDomains: ['']": "is empty"} {
		_, err := newScheduler(t.Context(), fake.NewSimpleClientset(), strings.Replace(readProfile(t), "devices: [nvidia.com/gpu]", args, 1))
		assert.ErrorContains(t, err, expected)
	}
}

const defaultProfile = `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: snug
  percentageOfNodesToScore: 100
`

const mostAllocatedProfile = defaultProfile + `
  plugins: {score: {disabled: [{name: NodeResourcesBalancedAllocation}]}}
  pluginConfig:
  - name: NodeResourcesFit
    args: {scoringStrategy: {type: MostAllocated, resources: [{name: cpu, weight: 1}, {name: memory, weight: 1}, {name: nvidia.com/gpu, weight: 4}]}}
`

// fillCluster offers pods one at a time until they have requested as many GPUs as there are, and
// returns the percentage allocated. Nodes have 2, 4 or 8 GPUs and 8 to 16 cores for each.
// Pods ask for 0 to 8 GPUs and 2 to 18 cores for each, so that either can strand the other.
func fillCluster(t testing.TB, configuration string, size int, seed uint64) float64 {
	r := rand.New(rand.NewPCG(seed, 0))
	var cluster []runtime.Object
	var capacity, requested, allocated int64
	for i := range size {
		devices := []int64{2, 4, 8, 8}[r.IntN(4)]
		cluster, capacity = append(cluster, newNode(fmt.Sprint("n", i), "", devices, devices*(8+4*r.Int64N(3)))), capacity+devices
	}
	h, stop := startHarness(t, configuration, cluster...)
	defer stop()
	for i := 0; requested < capacity; i++ {
		devices := []int64{0, 1, 1, 1, 1, 1, 1, 2, 2, 4, 4, 8}[r.IntN(12)]
		cores := max(1, devices) * []int64{2, 4, 8, 8, 12, 12, 18}[r.IntN(7-int(devices/4))]
		requested += devices
		if h.schedulePod(newPod(fmt.Sprint("p", i), devices, cores)) != "" {
			allocated += devices
		}
	}
	return 100 * float64(allocated) / float64(capacity)
}

func TestAllocatesMoreGPUsThanDefaultProfile(t *testing.T) {
	assert.Greater(t, fillCluster(t, readProfile(t), 50, 1), fillCluster(t, defaultProfile, 50, 1)+3)
}

// BenchmarkFill reports the mean over five seeds, on 200 nodes.
func BenchmarkFill(b *testing.B) {
	size, seeds := 200, 5
	if testing.Short() {
		size, seeds = 20, 1
	}
	for _, c := range [][2]string{{"default", defaultProfile}, {"most-allocated", mostAllocatedProfile}, {"snug", readProfile(b)}} {
		b.Run("profile="+c[0], func(b *testing.B) {
			total := 0.0
			for b.Loop() {
				total = 0
				for seed := range seeds {
					total += fillCluster(b, c[1], size, uint64(seed+1))
				}
			}
			b.ReportMetric(total/float64(seeds), "%GPUs")
		})
	}
}

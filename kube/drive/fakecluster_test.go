package drive

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/kube/internal/live/livetest"
)

const (
	testNamespace = metav1.NamespaceDefault
	podsPerNode   = 4
	readyDelay    = 3 * time.Second
)

// A fakeCluster simulates the controllers, the scheduler and the kubelets on a fake client.
// Every pod requests a quarter of a node. Use it inside a synctest bubble.
type fakeCluster struct {
	*fake.Clientset
	t       *testing.T
	clients live.Clients

	mu          sync.Mutex
	podSerial   int
	evicted     []string
	minReady    map[string]int // by Deployment
	maxCordoned int

	// These are set before a run. crashNewPods makes new pods enter CrashLoopBackOff, and
	// blockNewPods keeps the ReplicaSets from creating pods.
	crashNewPods, blockNewPods bool
}

// runWithFakeCluster calls test in a synctest bubble, with a running simulation.
func runWithFakeCluster(t *testing.T, test func(t *testing.T, c *fakeCluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &fakeCluster{t: t, minReady: map[string]int{}}
		c.clients, c.Clientset = livetest.NewClients()
		ctx, cancel := context.WithCancel(t.Context())
		var simulation sync.WaitGroup
		defer simulation.Wait()
		defer cancel()
		simulation.Go(func() { wait.UntilWithContext(ctx, c.simulateTick, 250*time.Millisecond) })
		test(t, c)
	})
}

// must returns value, and panics if err is not nil.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (c *fakeCluster) newDriver(o Options) *Driver {
	driver := must(newDriver(c.clients, o))
	driver.postEviction = func(ctx context.Context, _ kubernetes.Interface, eviction *policyv1.Eviction) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.evicted = append(c.evicted, eviction.Name)
		return c.CoreV1().Pods(testNamespace).Delete(ctx, eviction.Name, metav1.DeleteOptions{})
	}
	return driver
}

// interceptCreate adds a reactor for the creation of resource. Call it only while no driver runs.
func (c *fakeCluster) interceptCreate(resource string, reaction clienttesting.ReactionFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.PrependReactor("create", resource, reaction)
}

// planAndRun plans and executes with a new driver.
func (c *fakeCluster) planAndRun(o Options) Result {
	driver := c.newDriver(o)
	result, err := driver.Run(c.t.Context(), must(driver.Plan(c.t.Context())))
	require.NoError(c.t, err)
	return result
}

// addNodes adds the named nodes. One whose name starts with "keep" may not be freed.
func (c *fakeCluster) addNodes(names ...string) {
	for _, name := range names {
		must(c.CoreV1().Nodes().Create(c.t.Context(), &v1.Node{
			Name: name, Labels: map[string]string{v1.LabelHostname: name}, Annotations: map[string]string{
				"cluster-autoscaler.kubernetes.io/scale-down-disabled": strconv.FormatBool(strings.HasPrefix(name, "keep")),
			},
			Status: v1.NodeStatus{
				Allocatable: v1.ResourceList{"cpu": *resource.NewQuantity(podsPerNode, resource.DecimalSI), "memory": resource.MustParse("8Gi"), "pods": resource.MustParse("9")},
				Conditions:  []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}},
			},
		}, metav1.CreateOptions{}))
	}
}

// addDeployment adds a Deployment and its ReplicaSet, with a Ready pod on each of nodeNames.
func (c *fakeCluster) addDeployment(name string, nodeNames ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, replicas := c.t.Context(), int32(len(nodeNames))
	template := v1.PodTemplateSpec{Labels: map[string]string{"app": name}, Spec: v1.PodSpec{Containers: []v1.Container{
		{Name: "main", Resources: v1.ResourceRequirements{Requests: v1.ResourceList{"cpu": resource.MustParse("1")}}},
	}}}
	meta, selector := metav1.ObjectMeta{Namespace: testNamespace, Name: name}, &metav1.LabelSelector{MatchLabels: template.Labels}
	quarter := new(intstr.FromString("25%"))
	d := must(c.AppsV1().Deployments(testNamespace).Create(ctx, &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: selector, Template: template, Strategy: appsv1.DeploymentStrategy{
			Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: quarter, MaxUnavailable: quarter},
		},
	}, Status: appsv1.DeploymentStatus{Replicas: replicas, UpdatedReplicas: replicas}}, metav1.CreateOptions{}))
	meta.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(d, appsv1.SchemeGroupVersion.WithKind(kinds.Deployment))}
	set := must(c.AppsV1().ReplicaSets(testNamespace).Create(ctx, &appsv1.ReplicaSet{
		ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Replicas: &replicas, Selector: selector, Template: template},
	}, metav1.CreateOptions{}))
	for _, nodeName := range nodeNames {
		c.createPod(ctx, set, nodeName, v1.ConditionTrue)
	}
	c.minReady[name] = len(nodeNames)
}

func (c *fakeCluster) createPod(ctx context.Context, set *appsv1.ReplicaSet, nodeName string, ready v1.ConditionStatus) {
	c.podSerial++
	pod := &v1.Pod{Spec: *set.Spec.Template.Spec.DeepCopy(),
		Namespace: testNamespace, Name: fmt.Sprint(set.Name, "-", c.podSerial), Labels: set.Spec.Template.Labels, CreationTimestamp: metav1.Now(),
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind(kinds.ReplicaSet))}, Status: v1.PodStatus{Phase: v1.PodRunning, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: ready}}}}
	pod.Spec.NodeName = nodeName
	if c.crashNewPods {
		pod.Status.ContainerStatuses = []v1.ContainerStatus{{Name: "main", State: v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
	}
	must(c.CoreV1().Pods(testNamespace).Create(ctx, pod, metav1.CreateOptions{}))
}

// simulateTick starts and removes pods until each Deployment has its replica count.
func (c *fakeCluster) simulateTick(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	podClient := c.CoreV1().Pods(testNamespace)
	c.maxCordoned = max(c.maxCordoned, len(c.listCordonedNodes()))
	for _, d := range must(c.AppsV1().Deployments(testNamespace).List(ctx, metav1.ListOptions{})).Items {
		pods := must(podClient.List(ctx, metav1.ListOptions{LabelSelector: "app=" + d.Name})).Items
		readyCount, victim := 0, 0
		for i := range pods {
			pod := &pods[i]
			if live.IsPodReady(pod) {
				readyCount++
			} else if time.Since(pod.CreationTimestamp.Time) >= readyDelay && len(pod.Status.ContainerStatuses) == 0 {
				pod.Status.Conditions[0].Status = v1.ConditionTrue
				must(podClient.Update(ctx, pod, metav1.UpdateOptions{}))
			}
			if !live.IsPodReady(pod) || pod.Annotations[v1.PodDeletionCost] != "" && live.IsPodReady(&pods[victim]) {
				victim = i
			}
		}
		c.minReady[d.Name] = min(c.minReady[d.Name], readyCount)
		if len(pods) > int(*d.Spec.Replicas) {
			assert.NoError(c.t, podClient.Delete(ctx, pods[victim].Name, metav1.DeleteOptions{}))
		} else if len(pods) < int(*d.Spec.Replicas) && !c.blockNewPods {
			c.createPod(ctx, must(c.AppsV1().ReplicaSets(testNamespace).Get(ctx, d.Name, metav1.GetOptions{})), c.selectNode(ctx, d.Name), v1.ConditionFalse)
		}
	}
}

// selectNode returns the schedulable node with the fewest taints, and then the fewest pods of app.
func (c *fakeCluster) selectNode(ctx context.Context, app string) string {
	podCounts, replicaCounts := map[string]int{}, map[string]int{}
	for _, pod := range must(c.CoreV1().Pods(testNamespace).List(ctx, metav1.ListOptions{})).Items {
		podCounts[pod.Spec.NodeName]++
		if pod.Labels["app"] == app {
			replicaCounts[pod.Spec.NodeName]++
		}
	}
	feasible := slices.DeleteFunc(c.listNodes(), func(n v1.Node) bool { return n.Spec.Unschedulable || podCounts[n.Name] == podsPerNode })
	return slices.MinFunc(feasible, func(a, b v1.Node) int {
		return cmp.Or(len(a.Spec.Taints)-len(b.Spec.Taints), replicaCounts[a.Name]-replicaCounts[b.Name], strings.Compare(a.Name, b.Name))
	}).Name
}

// readExtremes returns the lowest Ready count of each Deployment so far, and the most nodes cordoned at once.
func (c *fakeCluster) readExtremes() (minReady map[string]int, maxCordoned int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.minReady), c.maxCordoned
}

func (c *fakeCluster) listNodes() []v1.Node {
	return must(c.CoreV1().Nodes().List(context.Background(), metav1.ListOptions{})).Items
}

func (c *fakeCluster) listCordonedNodes() (names []string) {
	for _, node := range c.listNodes() {
		if node.Spec.Unschedulable {
			names = append(names, node.Name)
		}
	}
	return names
}

// requireFreed checks that exactly the named nodes have a persistent mark, and that no other mark exists.
func (c *fakeCluster) requireFreed(expected ...string) {
	c.t.Helper()
	var actual []string
	for _, m := range must(listMarks(c.t.Context(), c, matchAllMarks)) {
		require.False(c.t, m.isTemporary(), m)
		actual = append(actual, m.Name)
	}
	require.ElementsMatch(c.t, expected, actual)
}

package descheduler

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/klog/v2"
	"sigs.k8s.io/descheduler/pkg/api"
	"sigs.k8s.io/descheduler/pkg/descheduler/evictions"
	"sigs.k8s.io/descheduler/pkg/framework/plugins/defaultevictor"
	"sigs.k8s.io/descheduler/pkg/framework/plugins/nodeutilization"
	frameworktesting "sigs.k8s.io/descheduler/pkg/framework/testing"
	frameworktypes "sigs.k8s.io/descheduler/pkg/framework/types"

	"github.com/snug/snug/fit"
)

// underutilizedPercent is the load up to which Descheduler counts a node's free capacity as
// available for evicted pods.
const underutilizedPercent = 50

func init() { klog.SetLogger(logr.Discard()) }

// runDescheduler runs LowNodeUtilization once, with nodeFit, and applies its evictions. The
// duration covers only the plugin's Balance method.
func runDescheduler(c *testCluster) (moveCount int, duration time.Duration) {
	ctx, cancel := context.WithCancel(c.tb.Context())
	defer cancel()
	nodes, objects := buildObjects(c)
	client := fake.NewSimpleClientset(objects...)
	var moves []move
	client.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		moves = append(moves, move{pod: action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction).Name})
		return true, nil, nil
	})

	// The informer lists a node's pods in map order, so they are sorted to make runs comparable.
	sortPods := func(pods []*v1.Pod) {
		slices.SortFunc(pods, func(a, b *v1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	}
	handle, _, err := frameworktesting.InitFrameworkHandle(ctx, client, evictions.NewOptions(), defaultevictor.DefaultEvictorArgs{NodeFit: true}, sortPods)
	require.NoError(c.tb, err)
	// Without a node informer, nodeFit would list the nodes through the client for each pod.
	informers := handle.SharedInformerFactory()
	informers.Core().V1().Nodes().Informer()
	informers.Start(ctx.Done())
	informers.WaitForCacheSync(ctx.Done())

	plugin, err := nodeutilization.NewLowNodeUtilization(ctx, &nodeutilization.LowNodeUtilizationArgs{
		Thresholds:       api.ResourceThresholds{v1.ResourceCPU: underutilizedPercent, v1.ResourceMemory: underutilizedPercent},
		TargetThresholds: api.ResourceThresholds{v1.ResourceCPU: thresholdPercent, v1.ResourceMemory: thresholdPercent},
	}, handle)
	require.NoError(c.tb, err)
	start := time.Now()
	status := plugin.(frameworktypes.BalancePlugin).Balance(ctx, nodes)
	duration = time.Since(start)
	require.Nil(c.tb, status)
	c.applyMoves(moves, nil)
	return len(moves), duration
}

// buildObjects returns the nodes of c, and a list of those nodes and their pods.
func buildObjects(c *testCluster) (nodes []*v1.Node, objects []runtime.Object) {
	for id := range c.Nodes() {
		allocatable := toResourceList(fit.Resources{"cpu": c.Balance(id, "cpu").Capacity, "memory": c.Balance(id, "memory").Capacity})
		allocatable[v1.ResourcePods] = resource.MustParse("110")
		node := &v1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: c.NodeName(id)},
			Status: v1.NodeStatus{
				Capacity: allocatable, Allocatable: allocatable,
				Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}},
			},
		}
		nodes, objects = append(nodes, node), append(objects, node)
		for placement := range c.Placements(id) {
			info, _ := c.Placement(placement)
			request, _ := c.Request(info.Shape)
			objects = append(objects, &v1.Pod{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: metav1.NamespaceDefault, Name: info.ID, UID: types.UID(info.ID),
					OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: info.ID}},
				},
				Spec: v1.PodSpec{
					NodeName:   node.Name,
					Containers: []v1.Container{{Resources: v1.ResourceRequirements{Requests: toResourceList(request.Resources)}}},
				},
				Status: v1.PodStatus{Phase: v1.PodRunning},
			})
		}
	}
	return nodes, objects
}

func toResourceList(amounts fit.Resources) v1.ResourceList {
	return v1.ResourceList{
		v1.ResourceCPU:    *resource.NewMilliQuantity(amounts["cpu"], resource.DecimalSI),
		v1.ResourceMemory: *resource.NewQuantity(amounts["memory"], resource.BinarySI),
	}
}

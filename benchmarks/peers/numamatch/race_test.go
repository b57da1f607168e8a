package numamatch

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/go-logr/logr"
	topologyapi "github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"sigs.k8s.io/scheduler-plugins/apis/config"
	"sigs.k8s.io/scheduler-plugins/pkg/noderesourcetopology"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/score"
)

const (
	zoneCPUs, zoneGiB = 32, 128
	pendingCount      = 200
	apiVersion        = "topology.node.k8s.io/v1alpha2"
)

// A race holds the same nodes and pending pods for both sides.
type race struct {
	plugin  *noderesourcetopology.TopologyMatch
	nodes   []fwk.NodeInfo
	pending []*v1.Pod

	cluster *fit.Cluster
	shapes  []fit.Shape
}

func newResourceList(cpus, gibibytes int64) v1.ResourceList {
	return v1.ResourceList{v1.ResourceCPU: *resource.NewQuantity(cpus, resource.DecimalSI), v1.ResourceMemory: *resource.NewQuantity(gibibytes<<30, resource.BinarySI)}
}

// generatePod returns a Guaranteed pod with whole CPUs, for which both sides follow the same rule.
func generatePod(r *rand.Rand, name string) *v1.Pod {
	cpus := []int64{1, 2, 2, 4, 4, 6, 8, 12, 16}[r.IntN(9)]
	requests := newResourceList(cpus, 2*cpus+r.Int64N(4*cpus))
	return &v1.Pod{Namespace: "default", Name: name, UID: types.UID(name),
		Spec: v1.PodSpec{Containers: []v1.Container{{Name: "main", Resources: v1.ResourceRequirements{Requests: requests, Limits: requests}}}}}
}

// fillZone returns a zone that is filled to a random level, and its running pods.
func fillZone(r *rand.Rand, node string, index int) (zone topologyapi.Zone, pods []*v1.Pod) {
	cpus, memory := int64(zoneCPUs), int64(zoneGiB<<30)
	for i := range 2 + r.IntN(7) {
		pod := generatePod(r, fmt.Sprint(node, "-", index, "-", i))
		if requests := pod.Spec.Containers[0].Resources.Requests; requests.Cpu().Value() <= cpus && requests.Memory().Value() <= memory {
			cpus, memory = cpus-requests.Cpu().Value(), memory-requests.Memory().Value()
			pod.Spec.NodeName, pods = node, append(pods, pod)
		}
	}
	zone = topologyapi.Zone{Name: fmt.Sprint("node-", index), Type: "Node"}
	for name, capacity := range newResourceList(zoneCPUs, zoneGiB) {
		zone.Resources = append(zone.Resources, topologyapi.ResourceInfo{Name: string(name), Capacity: capacity, Allocatable: capacity,
			Available: newResourceList(cpus, memory>>30)[name]})
	}
	return zone, pods
}

func newRace(tb testing.TB, nodeCount int) *race {
	adapter, err := kube.NewAdapter(kube.Options{})
	require.NoError(tb, err)
	c, r := &race{cluster: adapter.Cluster()}, rand.New(rand.NewPCG(1, 2))
	list := topologyapi.NodeResourceTopologyList{APIVersion: apiVersion, Kind: "NodeResourceTopologyList"}
	for i := range nodeCount {
		node := &v1.Node{Name: fmt.Sprint("host-", i), Status: v1.NodeStatus{Allocatable: newResourceList(2*zoneCPUs, 2*zoneGiB)}}
		node.Status.Allocatable[v1.ResourcePods] = resource.MustParse("110")
		require.NoError(tb, adapter.Set(node))
		topology := topologyapi.NodeResourceTopology{APIVersion: apiVersion, Kind: "NodeResourceTopology", Name: node.Name,
			Attributes: topologyapi.AttributeList{{Name: "topologyManagerPolicy", Value: "single-numa-node"}, {Name: "topologyManagerScope", Value: "pod"}}}
		info := framework.NewNodeInfo()
		info.SetNode(node)
		for index := range 2 {
			zone, pods := fillZone(r, node.Name, index)
			topology.Zones = append(topology.Zones, zone)
			for _, pod := range pods {
				info.AddPod(pod)
				require.NoError(tb, adapter.Set(pod))
			}
		}
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&topology)
		require.NoError(tb, err)
		require.NoError(tb, adapter.Set(&unstructured.Unstructured{Object: fields}))
		c.nodes, list.Items = append(c.nodes, info), append(list.Items, topology)
	}
	for i := range pendingCount {
		pod := generatePod(r, fmt.Sprint("pending-", i))
		require.NoError(tb, adapter.Set(pod))
		pending, _ := adapter.Pod("default/" + pod.Name)
		c.pending, c.shapes = append(c.pending, pod), append(c.shapes, pending.Shape)
	}
	c.plugin = newPlugin(tb, &list)
	return c
}

type handle struct {
	fwk.Handle
	config *rest.Config
}

func (h handle) KubeConfig() *rest.Config { return h.config }

func (handle) SharedInformerFactory() informers.SharedInformerFactory {
	return informers.NewSharedInformerFactory(fake.NewSimpleClientset(), 0)
}

// newPlugin returns the plugin with its cache, which is its fastest mode, filled from a mock API server.
func newPlugin(tb testing.TB, list *topologyapi.NodeResourceTopologyList) *noderesourcetopology.TopologyMatch {
	version := metav1.GroupVersionForDiscovery{GroupVersion: apiVersion, Version: "v1alpha2"}
	responses := map[string]any{
		"/api":                metav1.APIVersions{},
		"/apis":               metav1.APIGroupList{Groups: []metav1.APIGroup{{Name: "topology.node.k8s.io", Versions: []metav1.GroupVersionForDiscovery{version}}}},
		"/apis/" + apiVersion: metav1.APIResourceList{GroupVersion: apiVersion, APIResources: []metav1.APIResource{{Name: "noderesourcetopologies", Kind: "NodeResourceTopology"}}},
		"/apis/" + apiVersion + "/noderesourcetopologies": list,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(responses[r.URL.Path])
	}))
	tb.Cleanup(server.Close)
	plugin, err := noderesourcetopology.New(klog.NewContext(tb.Context(), logr.Discard()), &config.NodeResourceTopologyMatchArgs{
		ScoringStrategy:          config.ScoringStrategy{Type: config.MostAllocated},
		CacheResyncPeriodSeconds: 1 << 20,
		Cache: &config.NodeResourceTopologyCache{ForeignPodsDetect: new(config.ForeignPodsDetectNone),
			InformerMode: new(config.CacheInformerShared), ResyncScope: new(config.CacheResyncScopeOnlyResources)},
	}, handle{config: &rest.Config{Host: server.URL}})
	require.NoError(tb, err)
	return plugin.(*noderesourcetopology.TopologyMatch)
}

// selectNode filters every node and scores the feasible ones, without the framework's overhead.
func (c *race) selectNode(tb testing.TB, pod *v1.Pod) (feasible []string, best string) {
	ctx, state, bestScore := tb.Context(), framework.NewCycleState(), int64(-1)
	c.plugin.PreFilter(ctx, state, pod, c.nodes)
	for _, info := range c.nodes {
		if !c.plugin.Filter(ctx, state, pod, info).IsSuccess() {
			continue
		}
		feasible = append(feasible, info.Node().Name)
		if points, _ := c.plugin.Score(ctx, state, pod, info); points > bestScore {
			best, bestScore = info.Node().Name, points
		}
	}
	return feasible, best
}

func TestBothFindTheSameFeasibleNodes(t *testing.T) {
	c := newRace(t, 100)
	var set fit.NodeSet
	feasibleCount := 0
	for i, pod := range c.pending {
		expected, _ := c.selectNode(t, pod)
		var actual []string
		c.cluster.Feasible(&set, c.shapes[i])
		for node := range c.cluster.Nodes() {
			if set.Has(node) {
				actual = append(actual, c.cluster.NodeName(node))
			}
		}
		require.Equal(t, expected, actual, pod.Name)
		feasibleCount += len(actual)
	}
	require.InDelta(t, 0.75, float64(feasibleCount)/float64(len(c.nodes)*len(c.pending)), 0.2)
}

// BenchmarkNUMA times one MostAllocated decision on 5,000 nodes with two zones. snug's time also
// includes placing the pod and releasing an earlier one, and it keeps no scores between decisions.
func BenchmarkNUMA(b *testing.B) {
	nodeCount := 5000
	if testing.Short() {
		nodeCount = 200
	}
	c := newRace(b, nodeCount)
	b.Run("impl=scheduler-plugins", func(b *testing.B) {
		b.ReportAllocs()
		for i := 0; b.Loop(); i++ {
			if _, best := c.selectNode(b, c.pending[i%pendingCount]); best == "" {
				b.Fatal("no node")
			}
		}
	})
	b.Run("impl=snug", func(b *testing.B) {
		cluster := fit.NewCluster()
		c.cluster.CopyTo(cluster)
		placer, err := score.NewPlacer(cluster, score.MostAllocated(nil), score.Options{CacheBytes: -1})
		require.NoError(b, err)
		var running [100]fit.Placement
		b.ReportAllocs()
		for i := 0; b.Loop(); i++ {
			shape, slot := c.shapes[i%pendingCount], &running[i%len(running)]
			_ = cluster.Release(*slot) // the slot may be empty
			pick, _ := placer.Best(shape)
			if *slot, err = cluster.Place("", shape, pick); err != nil {
				b.Fatal(err)
			}
		}
	})
}

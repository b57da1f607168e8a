package kueue

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	kueueapi "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	schedulercache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	kueueworkload "sigs.k8s.io/kueue/pkg/workload"
)

const (
	gpuResource = "nvidia.com/gpu"
	objectName  = "default" // of the Topology, the ResourceFlavor, the ClusterQueue and the PodSet
)

func init() { log.SetLogger(logr.Discard()) }

// A listOnlyClient serves the only call that Kueue's cache makes here, and lists no objects.
type listOnlyClient struct{ client.Client }

func (listOnlyClient) List(context.Context, client.ObjectList, ...client.ListOption) error {
	return nil
}

// A kueueScheduler updates one snapshot of Kueue's cache. Kueue itself builds a new snapshot in each
// scheduling cycle, which is not timed here.
type kueueScheduler struct {
	queue           *schedulercache.ClusterQueueSnapshot
	nodeIndexByName map[string]int
}

func newKueueScheduler(tb testing.TB, nodeCount int) scheduler {
	cache, metadata := schedulercache.New(listOnlyClient{}), metav1.ObjectMeta{Name: objectName}
	levels := []kueueapi.TopologyLevel{{NodeLabel: "block"}, {NodeLabel: "rack"}, {NodeLabel: v1.LabelHostname}}
	cache.AddOrUpdateTopology(logr.Discard(), &kueueapi.Topology{ObjectMeta: metadata, Spec: kueueapi.TopologySpec{Levels: levels}})
	flavor := kueueapi.ResourceFlavorSpec{TopologyName: new(kueueapi.TopologyReference(objectName))}
	cache.AddOrUpdateResourceFlavor(logr.Discard(), &kueueapi.ResourceFlavor{ObjectMeta: metadata, Spec: flavor})
	quota := kueueapi.ResourceQuota{Name: gpuResource, NominalQuota: *resource.NewQuantity(int64(nodeCount*gpusPerNode), resource.DecimalSI)}
	group := kueueapi.ResourceGroup{
		CoveredResources: []v1.ResourceName{gpuResource},
		Flavors:          []kueueapi.FlavorQuotas{{Name: objectName, Resources: []kueueapi.ResourceQuota{quota}}},
	}
	queue := &kueueapi.ClusterQueue{ObjectMeta: metadata, Spec: kueueapi.ClusterQueueSpec{ResourceGroups: []kueueapi.ResourceGroup{group}}}
	require.NoError(tb, cache.AddClusterQueue(tb.Context(), queue))

	status := v1.NodeStatus{
		Allocatable: v1.ResourceList{
			v1.ResourceCPU:  *resource.NewMilliQuantity(milliCPUPerNode, resource.DecimalSI),
			v1.ResourcePods: *resource.NewQuantity(110, resource.DecimalSI),
			gpuResource:     *resource.NewQuantity(gpusPerNode, resource.DecimalSI),
		},
		Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}},
	}
	s := &kueueScheduler{nodeIndexByName: map[string]int{}}
	for index := range nodeCount {
		s.nodeIndexByName[formatNodeName(index)] = index
		cache.TASCache().SyncNode(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: formatNodeName(index), Labels: buildNodeLabels(index)}, Status: status})
	}
	snapshot, err := cache.Snapshot(tb.Context())
	require.NoError(tb, err)
	s.queue = snapshot.ClusterQueue(objectName)
	return s
}

func (s *kueueScheduler) admitGang(g gang) (a admission) {
	podSet := &kueueapi.PodSet{Name: objectName, Count: int32(g.memberCount), TopologyRequest: buildTopologyRequest(g)}
	requests := resources.NewRequestsFromMap(resources.MapRequests{v1.ResourceCPU: int64(g.gpusPerMember) * milliCPUPerGPU, gpuResource: int64(g.gpusPerMember)})
	start := time.Now()
	result := s.queue.TASFlavors[objectName].FindTopologyAssignmentsForFlavor(logr.Discard(),
		schedulercache.FlavorTASRequests{{PodSet: podSet, Count: podSet.Count, SinglePodRequests: requests, Flavor: objectName}})
	a.duration = time.Since(start)
	if result.Failure() != nil {
		return a
	}

	usage := kueueworkload.Usage{TAS: kueueworkload.TASUsage{}}
	for _, domain := range result[objectName].TopologyAssignment.Domains {
		usage.TAS[objectName] = append(usage.TAS[objectName], kueueworkload.TopologyDomainRequests{Values: domain.Values, SinglePodRequests: requests, Count: domain.Count})
		node := s.nodeIndexByName[domain.Values[len(domain.Values)-1]]
		a.nodes = append(a.nodes, slices.Repeat([]int{node}, int(domain.Count))...)
	}
	s.queue.AddUsage(usage)
	a.release = func() { s.queue.RemoveUsage(usage) }
	return a
}

func buildTopologyRequest(g gang) *kueueapi.PodSetTopologyRequest {
	request := &kueueapi.PodSetTopologyRequest{Required: &g.requiredLevel}
	if g.requiredLevel == "" {
		request.Required, request.Preferred = nil, &g.preferredLevel
	}
	if g.segmentSize > 0 {
		request.PodSetSliceRequiredTopology, request.PodSetSliceSize = new("rack"), new(int32(g.segmentSize))
	}
	return request
}

package peers

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	gates "k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/interpodaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/podtopologyspread"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/tainttoleration"
	"k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
)

// A kubeScheduler calls kube-scheduler's plugins directly, and only those that a
// workload needs. Leaving out the framework's own overhead favours Kubernetes.
type kubeScheduler struct {
	nodes   []fwk.NodeInfo // in the workload's order
	pending []*v1.Pod
	filters []fwk.FilterPlugin
	fit     *noderesources.Fit

	next     int // where the next sample starts
	active   []fwk.FilterPlugin
	feasible []fwk.NodeInfo
	scores   []int64
}

func newKubeScheduler(tb testing.TB, w *workload) *kubeScheduler {
	k := new(kubeScheduler)
	var nodes []*v1.Node
	var pods []*v1.Pod
	for i, n := range w.nodes {
		nodes = append(nodes, kubeNode(n))
		for _, r := range w.running[i] {
			pods = append(pods, kubePod(fmt.Sprint("running-", len(pods)), n.Name, r))
		}
	}
	for i, r := range w.pending {
		k.pending = append(k.pending, kubePod(fmt.Sprint("pending-", i), "", r))
	}
	snapshot := cache.NewSnapshot(pods, nodes)
	for _, n := range nodes {
		info, err := snapshot.Get(n.Name)
		require.NoError(tb, err)
		k.nodes = append(k.nodes, info)
	}

	metrics.Register()
	ctx, features := tb.Context(), gates.NewSchedulerFeaturesFromGates(feature.DefaultFeatureGate)
	features.EnableDRAExtendedResource = false // it needs a DRA manager, and would only add work
	handle, err := runtime.NewFramework(ctx, nil, nil, runtime.WithSnapshotSharedLister(snapshot), runtime.WithParallelism(1),
		runtime.WithInformerFactory(informers.NewSharedInformerFactory(fake.NewClientset(), 0)))
	require.NoError(tb, err)
	add := func(p fwk.Plugin, err error) {
		require.NoError(tb, err)
		k.filters = append(k.filters, p.(fwk.FilterPlugin))
	}
	if w.labels {
		add(tainttoleration.New(ctx, nil, handle, features))
		add(nodeaffinity.New(ctx, &config.NodeAffinityArgs{}, handle, features))
	}
	strategy := &config.ScoringStrategy{Type: config.MostAllocated}
	for _, name := range slices.Sorted(maps.Keys(w.scoreWeights())) {
		strategy.Resources = append(strategy.Resources, config.ResourceSpec{Name: name, Weight: int64(w.scoreWeights()[name])})
	}
	add(noderesources.NewFit(ctx, &config.NodeResourcesFitArgs{ScoringStrategy: strategy}, handle, features))
	k.fit = k.filters[len(k.filters)-1].(*noderesources.Fit)
	if w.spread {
		add(podtopologyspread.New(ctx, &config.PodTopologySpreadArgs{DefaultingType: config.ListDefaulting}, handle, features))
		add(interpodaffinity.New(ctx, &config.InterPodAffinityArgs{}, handle, features))
	}
	return k
}

// sampleSize is how many feasible nodes kube-scheduler looks for by default.
func sampleSize(nodes int) int { return max(100, nodes*max(5, 50-nodes/125)/100) }

// selectNode filters until enough nodes are feasible, scores those, and returns the
// position of the best among them, or -1.
func (k *kubeScheduler) selectNode(ctx context.Context, pod *v1.Pod, sampleCount int) (int, error) {
	cycle := framework.NewCycleState()
	k.active, k.feasible, k.scores = k.active[:0], k.feasible[:0], k.scores[:0]
	for _, f := range k.filters {
		if pre, ok := f.(fwk.PreFilterPlugin); ok {
			if _, status := pre.PreFilter(ctx, cycle, pod, k.nodes); status.IsSkip() {
				continue
			} else if !status.IsSuccess() {
				return -1, status.AsError()
			}
		}
		k.active = append(k.active, f)
	}
	for seen := 0; seen < len(k.nodes) && len(k.feasible) < sampleCount; seen++ {
		node := k.nodes[k.next]
		if k.next++; k.next == len(k.nodes) {
			k.next = 0
		}
		if !slices.ContainsFunc(k.active, func(f fwk.FilterPlugin) bool { return !f.Filter(ctx, cycle, pod, node).IsSuccess() }) {
			k.feasible = append(k.feasible, node)
		}
	}
	if status := k.fit.PreScore(ctx, cycle, pod, k.feasible); !status.IsSuccess() {
		return -1, status.AsError()
	}
	best := -1
	for i, node := range k.feasible {
		points, status := k.fit.Score(ctx, cycle, pod, node)
		if !status.IsSuccess() {
			return -1, status.AsError()
		}
		if k.scores = append(k.scores, points); best < 0 || points > k.scores[best] {
			best = i
		}
	}
	return best, nil
}

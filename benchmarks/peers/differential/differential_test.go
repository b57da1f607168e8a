package differential

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/tools/cache"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"
	"k8s.io/kubernetes/pkg/features"
	"sigs.k8s.io/yaml"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/score"
)

var (
	firstSeed = flag.Uint64("seed", 1, "seed of the first cluster")
	pairCount = flag.Int("pairs", 250_000, "pod-node pairs to compare")
)

func TestSameAnswersAsKubeScheduler(t *testing.T) {
	klog.SetLogger(logr.Discard())
	// Only a cluster with this gate has pods with status.extraNodeAllocatableResources.
	featuregatetesting.SetFeatureGateDuringTest(t, feature.DefaultFeatureGate, features.DRANodeAllocatableResources, true)
	e := newCoverage()
	for seed := *firstSeed; e.pairs < *pairCount; seed++ {
		compareCluster(t, seed, e)
	}
	t.Log("\n", e)
	for i, r := range rules {
		assert.Positive(t, e.passed[i], "%s never passed", r.name)
		assert.Positive(t, e.failed[i], "%s never failed", r.name)
	}
	for _, plugin := range scorePlugins {
		assert.Positive(t, e.decided[plugin], "%s never told two nodes apart", plugin)
	}
	assert.Positive(t, e.messages)
	assert.Positive(t, e.labelKeys)
	assert.Positive(t, e.ranked)
	assert.Positive(t, e.confinedPods)
}

func compareCluster(t *testing.T, seed uint64, e *coverage) {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	g.nodes, g.related, g.tainted = pickOne(g, 3, 8, 20, 30, 70), pickOne(g, 2, 5, 10), pickOne(g, 10, 40)
	if g.withProbability(3) {
		g.nodes, g.related = 300, pickOne(g, 1, 2) // constraints that match many pods take another code path in a placer
	}
	configuration, err := g.generateConfig()
	require.NoError(t, err)
	config, err := kube.ReadConfig(bytes.NewReader(configuration))
	require.NoError(t, err, "seed %d", seed)
	adapter, err := kube.NewAdapter(kube.Options{Config: config})
	require.NoError(t, err)
	placers := map[*kube.Profile]*score.Placer{}
	for _, profile := range config.Profiles() {
		placers[profile], err = score.NewPlacer(adapter.Cluster(), profile.Scorer(), score.Options{RandomTies: seed%3 == 0, Seed: seed})
		require.NoError(t, err)
	}

	// The scheduler is rebuilt for each state. The adapter goes from one state to the next by
	// shuffled, repeated events.
	var previous []runtime.Object
	for range 2 {
		objects := g.generateCluster()
		g.sendEvents(t, adapter, previous, objects)
		previous = objects

		ctx, stop := context.WithCancel(t.Context())
		theirs := newUpstream(ctx, t, configuration, objects)
		var reserved []kube.Pod
		for _, obj := range objects {
			manifest, ok := obj.(*v1.Pod)
			if !ok || manifest.Spec.NodeName != "" {
				continue
			}
			pod := withServerDefaults(t, manifest)
			ours, ok := adapter.Pod(pod.Namespace + "/" + pod.Name)
			require.True(t, ok)
			require.Equal(t, qos.ComputePodQOS(pod), ours.QoS, "seed %d, pod %s", seed, ours.Key)
			require.Empty(t, ours.Unmodelled)

			expected, got := theirs.evaluatePod(t, pod), explainPod(t, adapter, ours)
			if claimNodes := theirs.listClaimNodes(t, pod); len(claimNodes) > 0 {
				checkFollowsClaim(t, expected, got, claimNodes, seed)
				e.confinedPods++
				continue
			}
			if !reflect.DeepEqual(expected, got) {
				spec, _ := yaml.Marshal(manifest)
				require.Equal(t, expected, got, "seed %d\n%s\n%s", seed, configuration, spec)
			}
			e.addResult(theirs, pod, g.enforces[pod.Spec.SchedulerName], expected)

			if !shapeIsExact(t, adapter, theirs, pod, ours.Shape, expected) {
				continue
			}
			e.ranked += checkRanking(t, adapter, placers[ours.Profile], ours, expected, seed)
			if at, ok := checkBest(t, adapter, placers[ours.Profile], ours, expected, seed); ok && g.withProbability(50) {
				require.NoError(t, adapter.Reserve(ours, at), "seed %d", seed)
				theirs.bindPod(t, pod, adapter.Cluster().NodeName(at.Node))
				reserved = append(reserved, ours)
			}
		}
		for _, pod := range reserved {
			require.True(t, adapter.Unreserve(pod))
		}
		stop()
	}
	e.clusters += 2
}

func (g *generator) sendEvents(t *testing.T, adapter *kube.Adapter, before, after []runtime.Object) {
	key := func(obj runtime.Object) string {
		meta := obj.(metav1.Object)
		return fmt.Sprintf("%T %s/%s", obj, meta.GetNamespace(), meta.GetName())
	}
	var events []func() error
	stays := map[string]bool{}
	for _, obj := range after {
		stays[key(obj)] = true
		events = append(events, func() error { return adapter.Set(obj) })
	}
	for _, obj := range before {
		if !stays[key(obj)] {
			gone := pickOne[any](g, obj, cache.DeletedFinalStateUnknown{Obj: obj})
			events = append(events, func() error { return adapter.Delete(gone) })
		}
	}
	for range len(events) / 10 {
		events = append(events, pickOne(g, events...))
	}
	for _, i := range g.Perm(len(events)) {
		require.NoError(t, events[i]())
	}
}

func explainPod(t *testing.T, adapter *kube.Adapter, pod kube.Pod) podResult {
	explanation, err := adapter.Explain(pod.Key)
	require.NoError(t, err)
	a := newPodResult()
	a.Message = explanation.Message
	for node, reasons := range explanation.Refused {
		a.Rejected[node] = slices.Sorted(slices.Values(reasons))
	}
	weights := pod.Profile.Weights()
	for _, r := range explanation.Ranking {
		a.Totals[r.Node] = r.Total
		a.Scores[r.Node] = map[string]int64{}
		for plugin, points := range r.Plugins {
			if points != 0 {
				a.Scores[r.Node][plugin] = points * int64(weights[plugin])
			}
		}
	}
	return a
}

// checkBest checks that a placer picks a node that kube-scheduler ranks first if ImageLocality is
// ignored.
func checkBest(t *testing.T, adapter *kube.Adapter, placer *score.Placer, pod kube.Pod, expected podResult, seed uint64) (fit.Pick, bool) {
	totals := expected.withoutImages()
	best, ok := placer.Best(pod.Shape)
	require.Equal(t, len(totals) > 0, ok, "seed %d, pod %s", seed, pod.Key)
	if ok {
		total, feasible := totals[adapter.Cluster().NodeName(best.Node)]
		require.True(t, feasible, "seed %d, pod %s", seed, pod.Key)
		require.Equal(t, slices.Max(slices.Collect(maps.Values(totals))), total, "seed %d, pod %s", seed, pod.Key)
	}
	return best, ok
}

func (a podResult) withoutImages() map[string]int64 {
	totals := map[string]int64{}
	for node, total := range a.Totals {
		totals[node] = total - a.Scores[node]["ImageLocality"]
	}
	return totals
}

// checkRanking has a placer rank every node that a filter allows, and returns how many
// there were. A placer finds them from bounds on their scores, so one bound that is too
// low puts a node out of kube-scheduler's order.
func checkRanking(t *testing.T, adapter *kube.Adapter, placer *score.Placer, pod kube.Pod, expected podResult, seed uint64) int {
	totals, cluster := expected.withoutImages(), adapter.Cluster()
	if seed%2 == 0 {
		allow := func(_ fit.Shape, n fit.NodeID) bool { return n.Index()%3 != 0 }
		maps.DeleteFunc(totals, func(name string, _ int64) bool {
			n, _ := cluster.LookupNode(name)
			return !allow(pod.Shape, n)
		})
		placer.SetFilter(fit.Filter{Allow: allow})
		defer placer.SetFilter(fit.Filter{})
	}
	ranking := placer.AppendTop(nil, pod.Shape, cluster.NumNodes())
	got := map[string]int64{}
	for i, r := range ranking {
		got[cluster.NodeName(r.Node)] = int64(r.Points)
		require.LessOrEqual(t, r.Points, ranking[max(i-1, 0)].Points, "seed %d, pod %s", seed, pod.Key)
	}
	require.Equal(t, totals, got, "seed %d, pod %s", seed, pod.Key)
	require.Len(t, ranking, len(totals))
	return len(ranking)
}

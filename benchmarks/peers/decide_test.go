package peers

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/score"
)

// A comparison is one workload, loaded into both schedulers.
type comparison struct {
	*workload
	kube    *kubeScheduler
	cluster *fit.Cluster
	shapes  []fit.Shape
}

func newComparison(tb testing.TB, k decideCase, nodes int) *comparison {
	r := &comparison{workload: generateWorkload(k, nodes)}
	var err error
	r.cluster, r.shapes, err = r.buildCluster()
	require.NoError(tb, err)
	r.kube = newKubeScheduler(tb, r.workload)
	r.requireSameResults(tb)
	return r
}

func (r *comparison) newPlacer(tb testing.TB, c *fit.Cluster, o score.Options) *score.Placer {
	p, err := score.NewPlacer(c, score.MostAllocated(r.scoreWeights()), o)
	require.NoError(tb, err)
	return p
}

// requireSameResults checks that both schedulers find the same feasible nodes, scores and winner
// for every pending pod, and that most nodes are feasible.
func (r *comparison) requireSameResults(tb testing.TB) {
	scan, cached := r.newPlacer(tb, r.cluster, score.Options{CacheBytes: -1}), r.newPlacer(tb, r.cluster, score.Options{})
	feasible := 0
	for i, s := range r.shapes {
		best, err := r.kube.selectNode(tb.Context(), r.kube.pending[i], len(r.nodes))
		require.NoError(tb, err)
		scores := cached.AppendScores(nil, s)
		require.Equal(tb, len(r.kube.feasible), len(scores))
		for j, got := range scores {
			if expected := r.kube.feasible[j].Node().Name; r.cluster.NodeName(got.Node) != expected || got.Points != float64(r.kube.scores[j]) {
				tb.Fatalf("pod %d: snug gives %s %v, Kubernetes %s %d", i, r.cluster.NodeName(got.Node), got.Points, expected, r.kube.scores[j])
			}
		}
		for _, p := range []*score.Placer{scan, cached} {
			pick, _ := p.Best(s)
			require.Equal(tb, r.kube.feasible[best].Node().Name, r.cluster.NodeName(pick.Node))
		}
		feasible += len(scores)
	}
	require.Greater(tb, feasible, len(r.nodes)*len(r.shapes)/2)
}

func TestBothSchedulersAgree(t *testing.T) {
	for _, k := range decideCases() {
		t.Run(k.name, func(t *testing.T) { newComparison(t, k, 500) })
	}
}

// BenchmarkDecide times one decision: filter every node, score the feasible ones, and pick the
// best. It cycles through the pending pods. The case "profile" is kube-scheduler's whole default
// profile, on the pods of many Deployments.
func BenchmarkDecide(b *testing.B) {
	sizes := []int{500, 5000, 50000}
	if testing.Short() {
		sizes = sizes[:1]
	}
	for _, k := range decideCases() {
		for _, nodes := range sizes {
			b.Run(fmt.Sprintf("case=%s/nodes=%d", k.name, nodes), func(b *testing.B) {
				r := newComparison(b, k, nodes)
				b.Run("impl=kube", func(b *testing.B) { r.runKube(b, nodes) })
				b.Run("impl=sampled", func(b *testing.B) { r.runKube(b, sampleSize(nodes)) })
				b.Run("impl=scan", r.runScan)
				b.Run("impl=cached", r.runCached)
			})
		}
	}
	nodes := 5000
	if testing.Short() {
		nodes = 500
	}
	for _, strategy := range []string{"LeastAllocated", "MostAllocated"} {
		b.Run(fmt.Sprintf("case=profile/strategy=%s/nodes=%d", strategy, nodes), func(b *testing.B) {
			newProfileComparison(b, strategy, nodes).runBenchmarks(b)
		})
	}
}

func (r *comparison) runKube(b *testing.B, sampleCount int) {
	ctx := b.Context()
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		if best, err := r.kube.selectNode(ctx, r.kube.pending[i%pendingShapes], sampleCount); best < 0 {
			b.Fatal("no node: ", err)
		}
	}
}

func (r *comparison) runScan(b *testing.B) {
	p := r.newPlacer(b, r.cluster, score.Options{CacheBytes: -1})
	timeDecisions(b, func(i int) {
		if _, ok := p.Best(r.shapes[i%pendingShapes]); !ok {
			b.Fatal("no node")
		}
	})
}

// runCached also places each pod, and releases the one placed 100 decisions before.
func (r *comparison) runCached(b *testing.B) {
	c := fit.NewCluster()
	r.cluster.CopyTo(c)
	p := r.newPlacer(b, c, score.Options{})
	var running [100]fit.Placement
	timeDecisions(b, func(i int) {
		s, oldest := r.shapes[i%pendingShapes], &running[i%len(running)]
		if *oldest != (fit.Placement{}) && c.Release(*oldest) != nil {
			b.Fatal("stale placement")
		}
		pick, _ := p.Best(s)
		var err error
		if *oldest, err = c.Place("", s, pick); err != nil {
			b.Fatal(err)
		}
	})
}

// timeDecisions warms up decide, and then times it.
func timeDecisions(b *testing.B, decide func(i int)) {
	const warmUp = 2000
	for i := range warmUp {
		decide(i)
	}
	runtime.GC()
	b.ReportAllocs()
	for i := warmUp; b.Loop(); i++ {
		decide(i)
	}
}

package cli

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	cp "github.com/snug/snug/kube/internal/controlplane"
)

// BenchmarkControllerMemory runs the controller for an hour. In each cycle of two minutes the
// load falls and rises, and a node and a Deployment are replaced by ones with new names.
//
// It samples the heap that the latest garbage collection left, and the goroutines. A collection
// may happen during a run, so the minimum of each ten minutes is what the controller retains.
func BenchmarkControllerMemory(b *testing.B) {
	if os.Getenv("SNUG_LONG") == "" {
		b.Skip("it takes an hour: set SNUG_LONG=1")
	}
	const windowCount, cyclesPerWindow, phaseDuration = 6, 5, time.Minute
	s := newControllerFixture(b)
	s.createCycleCluster(b)
	p := s.startController(b, "--pool general --make-room --interval 5s --threshold 75 --unneeded-for 5s --delay-after-add 5s")
	p.waitUntilReady(b)

	var heapSamples, goroutineSamples []float64
	sampleUntil := func(deadline time.Time) {
		for time.Now().Before(deadline) {
			time.Sleep(min(5*time.Second, time.Until(deadline)))
			heapSamples = append(heapSamples, p.readMetric(b, "go_gc_heap_live_bytes")/1e6)
			goroutineSamples = append(goroutineSamples, p.readMetric(b, "go_goroutines"))
		}
	}
	var heaps, goroutines []float64 // the minimum of each window
	for b.Loop() {
		for cycle := range windowCount * cyclesPerWindow {
			start := time.Now()
			s.scaleApps(b, troughReplicas)
			sampleUntil(start.Add(phaseDuration))
			s.replaceFreedNode(b, fmt.Sprint("general-", cycleNodes+cycle))
			s.replaceApp(b, fmt.Sprint("app-", cycle), fmt.Sprint("app-", cycleApps+cycle), fmt.Sprint(100+cycle, "Mi"))
			s.scaleApps(b, peakReplicas)
			sampleUntil(start.Add(2 * phaseDuration))
			if (cycle+1)%cyclesPerWindow == 0 {
				heaps, goroutines = append(heaps, slices.Min(heapSamples)), append(goroutines, slices.Min(goroutineSamples))
				heapSamples, goroutineSamples = nil, nil
				b.Logf("window %d: %.2f MB, %.0f goroutines", len(heaps), heaps[len(heaps)-1], goroutines[len(heaps)-1])
			}
		}
	}
	// The first window includes samples from before the first run.
	heapGrowth := heaps[windowCount-1] - heaps[1]
	b.ReportMetric(heaps[windowCount-1], "heap-MB")
	b.ReportMetric(heapGrowth, "heap-growth-MB")
	b.ReportMetric(goroutines[windowCount-1], "goroutines")
	b.ReportMetric(p.readMetric(b, "snug_evictions_total"), "evictions")
	b.ReportMetric(p.readMetric(b, "snug_nodes_freed_total"), "nodes-freed")
	b.ReportMetric(p.readMetric(b, "process_cpu_seconds_total"), "cpu-s")
	assert.Positive(b, heaps[1])
	assert.Less(b, heapGrowth, 1.0, "the caches of Events and of pod specs are bounded, but still filling")
	assert.InDelta(b, goroutines[1], goroutines[windowCount-1], 3)
	assert.GreaterOrEqual(b, p.readMetric(b, "snug_nodes_freed_total"), float64(windowCount*cyclesPerWindow))
	p.requireCleanExit(b)
}

// replaceFreedNode deletes a freed node, as an autoscaler would, and adds a node with the given name.
func (s *controllerFixture) replaceFreedNode(t testing.TB, name string) {
	cp.WaitUntil(t, "a freed node", func() bool { return len(s.listFreedNodes(t)) > 0 })
	require.NoError(t, s.Client.CoreV1().Nodes().Delete(t.Context(), s.listFreedNodes(t)[0], metav1.DeleteOptions{}))
	s.AddNode(t, name, cp.ParseResources("cpu", "4", "memory", "16Gi"), func(n *v1.Node) { n.Labels["pool"] = "general" })
}

// replaceApp deletes the Deployment oldApp with its pods, and creates newApp with the given memory request.
func (s *controllerFixture) replaceApp(t testing.TB, oldApp, newApp, memory string) {
	ctx, apps, owned := t.Context(), s.Client.AppsV1(), metav1.ListOptions{LabelSelector: "app=" + oldApp}
	require.NoError(t, apps.Deployments(cp.Namespace).Delete(ctx, oldApp, metav1.DeleteOptions{}))
	// There is no garbage collector, and a controller may create an object before it observes that the owner is gone.
	cp.WaitUntil(t, "the pods of "+oldApp+" to be deleted", func() bool {
		require.NoError(t, apps.ReplicaSets(cp.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, owned))
		require.NoError(t, s.Client.CoreV1().Pods(cp.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, owned))
		time.Sleep(time.Second)
		return !slices.ContainsFunc(s.ListPods(t), func(pod v1.Pod) bool { return pod.Labels["app"] == oldApp })
	})
	s.AddDeployment(t, newApp, troughReplicas, cp.ParseResources("cpu", "1", "memory", memory))
}

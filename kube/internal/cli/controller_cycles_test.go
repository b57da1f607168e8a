package cli

import (
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	cp "github.com/snug/snug/kube/internal/controlplane"
	"github.com/snug/snug/kube/internal/marks"
)

// The load of the cycle tests: three Deployments of one-core pods on six nodes of four
// cores. At the peak they need all six nodes, and in the trough two.
const (
	cycleNodes, cycleApps        = 6, 3
	peakReplicas, troughReplicas = 8, 2
	idealFreedNodes              = 4
)

func (s *controllerFixture) createCycleCluster(t testing.TB) {
	s.addPoolNodes(t, "general", cycleNodes)
	for i := range cycleApps {
		s.AddDeployment(t, fmt.Sprint("app-", i), peakReplicas, cp.ParseResources("cpu", "1"))
	}
	s.WaitForReadyPods(t, cycleApps*peakReplicas)
	s.SetReadyDelay(time.Second)
}

// scaleApps sets the replica count of every Deployment.
func (s *controllerFixture) scaleApps(t testing.TB, replicas int) {
	deployments := s.Client.AppsV1().Deployments(cp.Namespace)
	list, err := deployments.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, d := range list.Items {
		mergePatch(t, deployments, d.Name, fmt.Sprintf(`{"spec":{"replicas":%d}}`, replicas))
	}
}

// A nodeMonitor observes every state of every node, independently of the controller.
type nodeMonitor struct {
	sync.Mutex
	freedAt      map[string]time.Time // by node that is marked as freed now
	firstTaintAt time.Time            // of any node, since it was last reset
	releaseCount int
}

func (s *controllerFixture) startNodeMonitor(t testing.TB) *nodeMonitor {
	m := &nodeMonitor{freedAt: map[string]time.Time{}}
	informer := coreinformers.NewNodeInformer(s.Client, 0, nil)
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, obj any) { m.observeNode(obj.(*v1.Node)) }})
	require.NoError(t, err)
	go informer.RunWithContext(t.Context())
	cp.WaitUntil(t, "the node monitor", registration.HasSynced)
	return m
}

func (m *nodeMonitor) observeNode(node *v1.Node) {
	m.Lock()
	defer m.Unlock()
	isFreed := marks.IsFreed(node)
	switch _, wasFreed := m.freedAt[node.Name]; {
	case isFreed && !wasFreed:
		m.freedAt[node.Name] = time.Now()
	case !isFreed && wasFreed:
		delete(m.freedAt, node.Name)
		m.releaseCount++
	case len(node.Spec.Taints) > 0 && m.firstTaintAt.IsZero():
		m.firstTaintAt = time.Now()
	}
}

// runLoadCycles lowers and raises the load three times, under a controller whose delays are both
// delay. A trough lasts until all nodes that an ideal plan frees have been freed for delay, and at
// least minTrough. It checks the controller's guarantees, and returns the node time saved as a share
// of that of ideal plans: those free their nodes in an instant, exactly delay after the load falls.
// A node counts as saved only once its run has ended and marked it as freed.
func (s *controllerFixture) runLoadCycles(t testing.TB, interval, delay, minTrough time.Duration) (savedShare float64) {
	const cycleCount = 3
	s.createCycleCluster(t)
	s.addBudget(t, "app-0", 1) // the others have the implicit budget, which is also 1 in the trough
	pods, nodes := s.startPodMonitor(t), s.startNodeMonitor(t)
	p := s.startController(t, fmt.Sprintf("--pool general --threshold 75 --interval %v --unneeded-for %v --delay-after-add %[2]v", interval, delay))
	p.waitUntilReady(t)
	var saved, ideal time.Duration
	for cycle := range cycleCount {
		start := time.Now()
		s.scaleApps(t, troughReplicas)
		p.waitForMetric(t, "snug_freed_nodes", idealFreedNodes)
		time.Sleep(max(delay, minTrough-time.Since(start)))
		s.requireFreed(t, s.listFreedNodes(t))
		evictionCount := p.readMetric(t, "snug_evictions_total")

		nodes.Lock()
		assert.GreaterOrEqual(t, nodes.firstTaintAt.Sub(start), delay, "no node is changed before the delay")
		assert.Equal(t, cycle*idealFreedNodes, nodes.releaseCount, "no node is needed again under a steady load")
		assert.Len(t, nodes.freedAt, idealFreedNodes)
		for _, freedAt := range nodes.freedAt {
			saved += time.Since(freedAt)
		}
		ideal += idealFreedNodes * (time.Since(start) - delay)
		t.Logf("trough %d: the first node was tainted after %v; %v of %v saved so far", cycle, nodes.firstTaintAt.Sub(start), saved, ideal)
		nodes.firstTaintAt = time.Time{}
		nodes.Unlock()

		s.scaleApps(t, peakReplicas)
		s.WaitForReadyPods(t, cycleApps*peakReplicas)
		p.waitForMetric(t, "snug_nodes_released_total", float64((cycle+1)*idealFreedNodes))
		time.Sleep(delay)
		s.requireFreed(t, nil)
		assert.Equal(t, evictionCount, p.readMetric(t, "snug_evictions_total"), "nothing is evicted at the peak")
	}
	assert.Zero(t, p.readMetric(t, "snug_move_failures_total"))
	assert.EqualValues(t, cycleCount*idealFreedNodes, p.readMetric(t, "snug_nodes_freed_total"))
	s.waitForEventCount(t, "Evicted", int(p.readMetric(t, "snug_evictions_total")))
	s.waitForEventCount(t, "Freed", cycleCount*idealFreedNodes)
	s.waitForEventCount(t, "Released", cycleCount*idealFreedNodes)
	p.requireCleanExit(t)
	pods.assertAllScheduled(t) // so no pod was pending beside a freed node
	for i := range cycleApps {
		assert.GreaterOrEqual(t, pods.minReadyCount(fmt.Sprint("app-", i), 0), troughReplicas-1, "no workload exceeds its budget")
	}
	return saved.Seconds() / ideal.Seconds()
}

func (s *controllerFixture) testLoadCycles(t *testing.T) {
	s.runLoadCycles(t, 250*time.Millisecond, 3*time.Second, 0)
}

// BenchmarkControllerSavings reports the result of runLoadCycles for troughs of 24 times the delay,
// which are four hours at the default delays.
func BenchmarkControllerSavings(b *testing.B) {
	if os.Getenv("SNUG_LONG") == "" {
		b.Skip("it takes minutes: set SNUG_LONG=1")
	}
	for b.Loop() {
		savedShare := newControllerFixture(b).runLoadCycles(b, time.Second, 5*time.Second, 2*time.Minute)
		b.ReportMetric(100*savedShare, "%-of-ideal")
		assert.GreaterOrEqual(b, savedShare, 0.9)
	}
}

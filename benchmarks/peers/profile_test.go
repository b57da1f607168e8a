package peers

import (
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/score"
)

// The default profile with a given strategy, as it is and again scoring every node.
const profiles = `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: default-scheduler
  pluginConfig: &args [{name: NodeResourcesFit, args: {scoringStrategy: {type: %s}}}]
- schedulerName: unsampled
  percentageOfNodesToScore: 100
  pluginConfig: *args
`

// A profileComparison is a deploymentCluster, loaded into kube-scheduler with one worker and into
// package kube.
type profileComparison struct {
	*deploymentCluster
	nextDeployment int // the Deployment that the next pod comes from

	sched    *scheduler.Scheduler
	snapshot *cache.Snapshot
	log      klog.Logger

	adapter *kube.Adapter
	placer  *score.Placer
}

func newProfileComparison(tb testing.TB, strategy string, nodes int) *profileComparison {
	klog.SetLogger(logr.Discard())
	r := &profileComparison{deploymentCluster: newDeploymentCluster(nodes), log: klog.Background()}
	text := fmt.Sprintf(profiles, strategy)

	snugConfig, err := kube.ReadConfig(strings.NewReader(text))
	require.NoError(tb, err)
	r.adapter, err = kube.NewAdapter(kube.Options{Config: snugConfig})
	require.NoError(tb, err)
	r.placer, err = score.NewPlacer(r.adapter.Cluster(), snugConfig.Profiles()[0].Scorer(), score.Options{})
	require.NoError(tb, err)

	var upstreamConfig config.KubeSchedulerConfiguration
	_, _, err = scheme.Codecs.UniversalDecoder().Decode([]byte(text), nil, &upstreamConfig)
	require.NoError(tb, err)
	client := fake.NewClientset()
	listers := informers.NewSharedInformerFactory(client, 0)
	r.sched, err = scheduler.New(tb.Context(), client, listers, nil, func(string) events.EventRecorderLogger { return new(events.FakeRecorder) },
		scheduler.WithParallelism(1), scheduler.WithProfiles(upstreamConfig.Profiles...))
	require.NoError(tb, err)
	r.snapshot = r.sched.Profiles[upstreamConfig.Profiles[0].SchedulerName].SnapshotSharedLister().(*cache.Snapshot)

	for _, obj := range r.objects {
		require.NoError(tb, r.adapter.Set(obj))
		switch obj := obj.(type) {
		case *v1.Node:
			r.sched.Cache.AddNode(r.log, obj)
		case *v1.Pod:
			err = r.sched.Cache.AddPod(r.log, obj)
		case *v1.Service:
			err = listers.Core().V1().Services().Informer().GetStore().Add(obj)
		case *appsv1.ReplicaSet:
			err = listers.Apps().V1().ReplicaSets().Informer().GetStore().Add(obj)
		case *v1.Namespace:
			err = listers.Core().V1().Namespaces().Informer().GetStore().Add(obj)
		}
		require.NoError(tb, err)
	}
	r.requireSameResults(tb)
	return r
}

// A podStates holds the pending and the bound state of a pod. The scheduler under test sets the
// node.
type podStates struct {
	pending, bound *v1.Pod
	key            string
	known          kube.Pod
}

// nextPod returns a pod from the next Deployment.
func (r *profileComparison) nextPod() podStates {
	pod := r.newPendingPod(r.templates[r.nextDeployment%len(r.templates)])
	r.nextDeployment++
	l := podStates{pending: pod, bound: pod.DeepCopy(), key: pod.Namespace + "/" + pod.Name}
	l.bound.ResourceVersion = "2"
	return l
}

// checkError replaces require in timed code, where that would cost a tenth of a decision.
func checkError(tb testing.TB, err error) {
	if err != nil {
		tb.Fatal(err)
	}
}

// kubeSchedule is kube-scheduler's scheduling cycle, up to assuming the pod.
func (r *profileComparison) kubeSchedule(tb testing.TB, profile string, l *podStates) {
	checkError(tb, r.sched.Cache.UpdateSnapshot(r.log, r.snapshot))
	info, err := framework.NewPodInfo(l.pending)
	checkError(tb, err)
	result, err := r.sched.SchedulePod(tb.Context(), r.sched.Profiles[profile], framework.NewCycleState(), &framework.QueuedPodInfo{PodInfo: info})
	checkError(tb, err)
	l.bound.Spec.NodeName = result.SuggestedHost
	checkError(tb, r.sched.Cache.AssumePod(r.log, l.bound))
}

func (r *profileComparison) sendPendingEvent(tb testing.TB, l *podStates) {
	checkError(tb, r.adapter.Set(l.pending))
	l.known, _ = r.adapter.Pod(l.key)
}

// requireSameResults checks that the node that kube-scheduler picks from all nodes is one of snug's
// best, for two Deployments with each kind of constraint.
func (r *profileComparison) requireSameResults(tb testing.TB) {
	for range 2 * ruleCycle {
		l := r.nextPod()
		r.sendPendingEvent(tb, &l)
		r.kubeSchedule(tb, "unsampled", &l)
		points := map[string]float64{}
		for _, n := range r.placer.AppendScores(nil, l.known.Shape) {
			points[r.adapter.Cluster().NodeName(n.Node)] = n.Points
		}
		pick, ok := r.placer.Best(l.known.Shape)
		require.True(tb, ok)
		require.Equal(tb, points[l.bound.Spec.NodeName], points[r.adapter.Cluster().NodeName(pick.Node)], l.key)
		require.NoError(tb, r.adapter.Delete(l.pending))
		require.NoError(tb, r.sched.Cache.ForgetPod(r.log, l.bound))
	}
}

func TestBothSchedulersAgreeOnDefaultProfile(t *testing.T) {
	for _, strategy := range []string{"LeastAllocated", "MostAllocated"} {
		t.Run(strategy, func(t *testing.T) { newProfileComparison(t, strategy, 300) })
	}
}

// runBenchmarks times each side from a known pod to its reservation ("decide"), and from the
// pending pod's event to the bound pod's ("events").
func (r *profileComparison) runBenchmarks(b *testing.B) {
	for _, span := range []string{"decide", "events"} {
		b.Run("span="+span, func(b *testing.B) {
			b.Run("impl=kube", func(b *testing.B) { r.runKube(b, "unsampled", span == "events") })
			b.Run("impl=sampled", func(b *testing.B) { r.runKube(b, v1.DefaultSchedulerName, span == "events") })
			b.Run("impl=snug", func(b *testing.B) { r.runSnug(b, span == "events") })
		})
	}
}

func (r *profileComparison) runKube(b *testing.B, profile string, events bool) {
	undo := r.sched.Cache.ForgetPod
	if events {
		undo = r.sched.Cache.RemovePod
	}
	r.timeInBatches(b, 1, func(*podStates) {}, func(l *podStates) {
		r.kubeSchedule(b, profile, l)
		if events {
			checkError(b, r.sched.Cache.AddPod(r.log, l.bound))
		}
	}, func(l *podStates) {
		if l.bound.Spec.NodeName != "" {
			checkError(b, undo(r.log, l.bound))
		}
	})
}

func (r *profileComparison) runSnug(b *testing.B, events bool) {
	r.timeInBatches(b, len(r.templates), func(l *podStates) {
		if !events {
			r.sendPendingEvent(b, l)
		}
	}, func(l *podStates) {
		if events {
			r.sendPendingEvent(b, l)
		}
		pick, _ := r.placer.Best(l.known.Shape)
		checkError(b, r.adapter.Reserve(l.known, pick))
		if events {
			l.bound.Spec.NodeName = r.adapter.Cluster().NodeName(pick.Node)
			checkError(b, r.adapter.Set(l.bound))
		}
	}, func(l *podStates) { checkError(b, r.adapter.Delete(l.bound)) })
}

// timeInBatches times schedule after warmUp pods. It creates the pods before each batch and deletes
// them after it, one for every ten nodes, so that the cluster's utilization stays constant.
func (r *profileComparison) timeInBatches(b *testing.B, warmUp int, prepare, schedule, remove func(*podStates)) {
	var batch []podStates
	drain := func() {
		for i := range batch {
			remove(&batch[i])
		}
		batch = batch[:0]
	}
	defer drain()
	done, cpu := 0, int64(0)
	step := func() {
		if done == len(batch) {
			cpu += cpuTime(b)
			b.StopTimer()
			drain()
			for done = 0; len(batch) < len(r.nodes)/10; {
				batch = append(batch, r.nextPod())
				prepare(&batch[len(batch)-1])
			}
			b.StartTimer()
			cpu -= cpuTime(b)
		}
		schedule(&batch[done])
		done++
	}
	for range warmUp {
		step()
	}
	runtime.GC()
	b.ReportAllocs()
	cpu = -cpuTime(b)
	for b.Loop() {
		step()
	}
	b.ReportMetric(float64(cpu+cpuTime(b))/float64(b.N), "cpu-ns/op")
}

// cpuTime returns the CPU time of the process in nanoseconds, which other load on the machine
// affects less than wall time.
func cpuTime(tb testing.TB) int64 {
	var usage syscall.Rusage
	checkError(tb, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

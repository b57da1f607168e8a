//go:build unix

package main

import (
	"fmt"
	"math/rand/v2"
	goruntime "runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// stockPackingProfile is the fastest way to pack without the plugin: MostAllocated, no
// default topology spread, and the default percentageOfNodesToScore.
const stockPackingProfile = `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: snug
  pluginConfig:
  - name: PodTopologySpread
    args: {defaultingType: List}
  - name: NodeResourcesFit
    args: {scoringStrategy: {type: MostAllocated, resources: [{name: cpu, weight: 1}, {name: memory, weight: 1}, {name: nvidia.com/gpu, weight: 4}]}}
`

func getProcessCPUTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// newReplica returns a pod of one of 200 Deployments, which request 0 to 2 GPUs and 1 to 12 cores.
func newReplica(name string, deployment int) *v1.Pod {
	p := newPod(name, []int64{0, 0, 1, 1, 2}[deployment%5], []int64{1, 2, 4, 8, 12, 6, 3}[deployment%7])
	p.Labels = map[string]string{"app": fmt.Sprint("app-", deployment)}
	p.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(
		&metav1.ObjectMeta{Name: p.Labels["app"]}, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
	return p
}

// generateHalfFullCluster returns nodes with 8 GPUs and 96 cores, and their bound pods.
// Each node is filled to a uniformly random fraction.
func generateHalfFullCluster(r *rand.Rand, nodeCount int) []runtime.Object {
	objects := newNodes(nodeCount)
	for i := range nodeCount {
		fraction := r.Float64()
		for j, gpuCount, cores := 0, 0.0, 0.0; gpuCount < 7*fraction && cores < 84*fraction; j++ {
			p := newReplica(fmt.Sprintf("bound-%d-%d", i, j), r.IntN(200))
			p.Spec.NodeName = fmt.Sprint("n", i)
			requests := p.Spec.Containers[0].Resources.Requests
			gpuCount, cores = gpuCount+requests.Name(gpuResource, "").AsApproximateFloat64(), cores+requests.Cpu().AsApproximateFloat64()
			objects = append(objects, p)
		}
	}
	return objects
}

// BenchmarkThroughput schedules the replicas of 200 Deployments in random order.
func BenchmarkThroughput(b *testing.B) { benchmarkScheduler(b, 1) }

// BenchmarkBurst schedules 20 consecutive replicas of each Deployment. The stock scheduler
// then reuses its ranking of the nodes (the feature OpportunisticBatching).
func BenchmarkBurst(b *testing.B) { benchmarkScheduler(b, 20) }

// benchmarkScheduler reports the CPU time of the whole process, including the fake API
// server, for each bound pod. An iteration creates 500 pods, in runs of burstSize from one
// Deployment, and then deletes them.
func benchmarkScheduler(b *testing.B, burstSize int) {
	const batchCount, batchSize = 25, 20
	nodeCounts := []int{500, 5000}
	if testing.Short() {
		nodeCounts = nodeCounts[:1]
	}
	for _, nodeCount := range nodeCounts {
		for _, c := range [][2]string{{"stock", stockPackingProfile}, {"snug", readProfile(b)}} {
			b.Run(fmt.Sprintf("nodes=%d/impl=%s", nodeCount, c[0]), func(b *testing.B) {
				r := rand.New(rand.NewPCG(1, 0))
				h, _ := startHarness(b, c[1], generateHalfFullCluster(r, nodeCount)...)
				require.NotEmpty(b, h.schedulePod(newReplica("warm-up", 0)))
				var cpuTime time.Duration
				podCount, deployment := 0, 0
				for b.Loop() {
					goruntime.GC()
					start, first := getProcessCPUTime(b), podCount
					for batch := range batchCount {
						for range batchSize {
							if podCount%burstSize == 0 {
								deployment = r.IntN(200)
							}
							h.createPod(newReplica(fmt.Sprint("p", podCount), deployment))
							podCount++
						}
						// At most two batches are pending, so the queue is never empty and stays short.
						if batch > 0 {
							h.waitForBindings(podCount - batchSize + 1)
						}
					}
					h.waitForBindings(podCount + 1)
					cpuTime += getProcessCPUTime(b) - start
					for i := first; i < podCount; i++ {
						h.deletePod(fmt.Sprint("p", i))
						time.Sleep(pollInterval)
					}
				}
				b.ReportMetric(cpuTime.Seconds()*1000/float64(podCount), "cpu-ms/pod")
			})
		}
	}
}

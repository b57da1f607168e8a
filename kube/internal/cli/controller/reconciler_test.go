package controller

import (
	"context"
	"fmt"
	"log/slog"
	goruntime "runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/cli/options"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/kube/internal/live/livetest"
	"github.com/snug/snug/kube/internal/policy"
)

func newTestNode(nodeName string, nodeLabels map[string]string) *v1.Node {
	return &v1.Node{Name: nodeName, Labels: nodeLabels, Status: v1.NodeStatus{
		Allocatable: v1.ResourceList{"cpu": resource.MustParse("8"), "memory": resource.MustParse("32Gi"), "pods": resource.MustParse("110")},
	}}
}

// Every interval replaces a node and five pods, each with a name, a size and an owner of its own.
func TestMemoryStaysFlatOverAnHourOfChurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const interval, podsPerStep, liveSteps = 10 * time.Second, 5, 8
		clients, client := livetest.NewClients()
		env := &environment{clients: clients, metrics: newMetricSet(), options: Options{
			Common: &options.Common{}, Plan: &options.Plan{Timeout: time.Minute, Policy: policy.Policy{Work: 1}},
			Interval: interval, UnneededFor: time.Minute, MakeRoom: true, Logger: slog.New(slog.DiscardHandler),
		}}
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer cancel()

		nodes, pods := client.CoreV1().Nodes(), client.CoreV1().Pods("default")
		churn := func(step int) {
			_, err := nodes.Create(ctx, newTestNode(fmt.Sprint("n", step), map[string]string{v1.LabelHostname: fmt.Sprint("n", step)}), metav1.CreateOptions{})
			require.NoError(t, err)
			for i := step * podsPerStep; i < (step+1)*podsPerStep; i++ {
				pod := &v1.Pod{
					Namespace: "default", Name: fmt.Sprint("p", i), Labels: map[string]string{"app": fmt.Sprint("app", i)},
					OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: fmt.Sprint("app", i), Controller: new(true)}},
					Spec: v1.PodSpec{NodeName: fmt.Sprint("n", step), Containers: []v1.Container{{Resources: v1.ResourceRequirements{
						Requests: v1.ResourceList{"memory": *resource.NewQuantity(int64(100+i)<<20, resource.BinarySI)},
					}}}},
				}
				if i%podsPerStep == 0 {
					pod.Spec.NodeName, pod.Status.Conditions = "", []v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionFalse}}
				}
				_, err := pods.Create(ctx, pod, metav1.CreateOptions{})
				require.NoError(t, err)
				if step >= liveSteps {
					require.NoError(t, pods.Delete(ctx, fmt.Sprint("p", i-liveSteps*podsPerStep), metav1.DeleteOptions{}))
				}
			}
			if step >= liveSteps {
				require.NoError(t, nodes.Delete(ctx, fmt.Sprint("n", step-liveSteps), metav1.DeleteOptions{}))
			}
		}
		churn(0)
		running.Go(func() { assert.NoError(t, env.reconcileUntilDone(ctx)) })
		step := 0
		measureHeapAfter := func(duration time.Duration) int64 {
			for range duration / interval {
				time.Sleep(interval)
				step++
				churn(step)
			}
			synctest.Wait()
			require.True(t, env.isReady.Load(), "the last reconciliation succeeded")
			client.ClearActions()
			var stats goruntime.MemStats
			goruntime.GC()
			goruntime.GC() // also empties the sync.Pools
			goruntime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc)
		}
		before := measureHeapAfter(30 * time.Minute) // long enough to fill the adapter's bounded cache of pod specs
		growth := measureHeapAfter(time.Hour) - before
		t.Logf("the heap grew by %d bytes from %d", growth, before)
		assert.Less(t, growth, int64(1<<20), "maps grow in steps, but retaining the specs of the 1,800 deleted pods would take 2 MB")
	})
}

func TestCheckKarpenter(t *testing.T) {
	adapter, err := kube.NewAdapter(kube.Options{})
	require.NoError(t, err)
	require.NoError(t, adapter.Set(newTestNode("a", map[string]string{karpenterPoolLabel: "general"})))
	s, err := snapshot.New(adapter, nil, time.Time{})
	require.NoError(t, err)
	for field, isAccepted := range map[[2]string]bool{
		{"consolidationPolicy", "WhenEmpty"}:                true,
		{"consolidateAfter", "Never"}:                       true,
		{"consolidationPolicy", "WhenEmptyOrUnderutilized"}: false,
		{"consolidationPolicy", "Balanced"}:                 false,
		{"consolidateAfter", "1m"}:                          false,
	} {
		nodePool := &unstructured.Unstructured{Object: map[string]any{}}
		require.NoError(t, unstructured.SetNestedField(nodePool.Object, field[1], "spec", "disruption", field[0]))
		state := &live.State{NodePools: map[string]*unstructured.Unstructured{"general": nodePool}}
		assert.Equal(t, isAccepted, checkKarpenter(s.Cluster, s.Pools[0], state) == nil, field)
	}
	assert.ErrorContains(t, checkKarpenter(s.Cluster, s.Pools[0], &live.State{}), "--pool general")
}

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	var w workloadRecord
	var hours []float64
	for range 6 {
		w.startBackoff(time.Time{}, time.Hour)
		hours = append(hours, w.BackoffUntil.Sub(time.Time{}).Hours())
	}
	assert.Equal(t, []float64{1, 2, 4, 8, 16, 16}, hours)
}

func TestStoredStateOfVersion1IsRead(t *testing.T) {
	load := func(text string) (*stateStore, error) {
		configMap := &v1.ConfigMap{Namespace: "ns", Name: componentName, Data: map[string]string{stateKey: text}}
		return loadState(t.Context(), fake.NewSimpleClientset(configMap).CoreV1().ConfigMaps("ns"))
	}
	// Never edit this text: later releases must read it.
	store, err := load(`{"version":1,"workloads":{"Deployment shop/api":{"failure_count":1,"backoff_until":"2026-03-02T10:00:00Z"},` +
		`"Deployment shop/web":{"evicted_at":"2026-03-02T09:00:00Z","expected_ready":2,"pod":"shop/web-1","replacement":"shop/web-3","failed":true}}}`)
	require.NoError(t, err)
	evictedAt := time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC)
	assert.Equal(t, &workloadRecord{EvictedAt: evictedAt, ExpectedReady: 2, Pod: "shop/web-1", Replacement: "shop/web-3", Failed: true}, store.Workloads["Deployment shop/web"])
	assert.Equal(t, map[string]bool{"Deployment shop/api": true}, store.listBackoffWorkloads(evictedAt))

	_, err = load(`{"version":2}`)
	assert.ErrorContains(t, err, "got version 2, expected 1")
	_, err = load(`{`)
	assert.ErrorContains(t, err, "ConfigMap snug-controller, entry state.json")
}

// The workload had three Ready replicas before an eviction, and now has two pods.
func TestMissingReplicaBlocksEvictionsUnlessTheWorkloadWasScaledDown(t *testing.T) {
	for kind, isOutstanding := range map[string]bool{"ReplicaSet": false, "CloneSet": true} {
		synctest.Test(t, func(t *testing.T) {
			clients, client := livetest.NewClients()
			_, err := client.CoreV1().Nodes().Create(t.Context(), newTestNode("a", nil), metav1.CreateOptions{})
			require.NoError(t, err)
			set := &appsv1.ReplicaSet{Name: "web", UID: "ReplicaSet", Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(2))}}
			_, err = client.AppsV1().ReplicaSets("default").Create(t.Context(), set, metav1.CreateOptions{})
			require.NoError(t, err)
			for _, name := range []string{"web-1", "web-2"} {
				_, err := client.CoreV1().Pods("default").Create(t.Context(), &v1.Pod{
					Name: name, OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: "web", UID: types.UID(kind), Controller: new(true)}},
					Spec:   v1.PodSpec{NodeName: "a", Containers: []v1.Container{{}}},
					Status: v1.PodStatus{Phase: v1.PodRunning, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}},
				}, metav1.CreateOptions{})
				require.NoError(t, err)
			}
			env := &environment{clients: clients, metrics: newMetricSet(), events: &record.FakeRecorder{}, options: Options{
				Common: &options.Common{}, Plan: &options.Plan{Timeout: time.Minute, Policy: policy.Policy{Work: 1}},
			}}
			w := &workloadRecord{EvictedAt: time.Now(), ExpectedReady: 3, Failed: true}
			r := &reconciler{env: env, options: &env.options, log: slog.New(slog.DiscardHandler), lastMessages: map[string]string{}, store: &stateStore{}}
			defer r.stopWatching()
			r.store.Workloads = map[string]*workloadRecord{kind + " default/web": w}
			require.NoError(t, r.reconcile(t.Context()))
			assert.Equal(t, isOutstanding, w.isOutstanding(), kind)
		})
	}
}

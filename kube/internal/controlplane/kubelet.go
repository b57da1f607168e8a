package controlplane

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// A kubelet simulates the kubelets of all nodes. It reports bound pods as running and
// ready, and removes terminating ones. It starts no container.
type kubelet struct {
	client     kubernetes.Interface
	pods       cache.SharedIndexInformer
	queue      workqueue.TypedRateLimitingInterface[string]
	unready    atomic.Pointer[func(*v1.Pod) bool]
	readyDelay atomic.Int64 // a time.Duration
}

const kubeletWorkers = 4

// HoldUnready keeps the pods that match from becoming ready, until it is called
// again. Nil matches none. A pod that is ready stays so.
func (c *Cluster) HoldUnready(matches func(*v1.Pod) bool) {
	c.kubelet.unready.Store(&matches)
	for _, key := range c.kubelet.pods.GetStore().ListKeys() {
		c.kubelet.queue.Add(key)
	}
}

// SetReadyDelay makes each pod run unready for at least delay before it becomes Ready.
func (c *Cluster) SetReadyDelay(delay time.Duration) { c.kubelet.readyDelay.Store(int64(delay)) }

func (k *kubelet) start(t testing.TB, client kubernetes.Interface) {
	k.client, k.pods = client, coreinformers.NewPodInformer(client, metav1.NamespaceAll, 0, nil)
	k.queue = workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedItemBasedRateLimiter[string]())
	enqueue := func(obj any) { k.queue.Add(cache.MetaObjectToName(obj.(*v1.Pod)).String()) }
	_, err := k.pods.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, obj any) { enqueue(obj) }})
	require.NoError(t, err)

	var running sync.WaitGroup
	running.Go(func() { k.pods.RunWithContext(t.Context()) })
	for range kubeletWorkers {
		running.Go(func() { k.runWorker(t.Context()) })
	}
	t.Cleanup(func() {
		k.queue.ShutDown()
		running.Wait()
	})
}

func (k *kubelet) runWorker(ctx context.Context) {
	for {
		key, shutDown := k.queue.Get()
		if shutDown {
			return
		}
		if obj, exists, _ := k.pods.GetStore().GetByKey(key); exists && k.syncPod(ctx, obj.(*v1.Pod)) != nil {
			k.queue.AddRateLimited(key)
		} else {
			k.queue.Forget(key)
		}
		k.queue.Done(key)
	}
}

func (k *kubelet) syncPod(ctx context.Context, pod *v1.Pod) error {
	pods := k.client.CoreV1().Pods(pod.Namespace)
	switch {
	case pod.Spec.NodeName == "":
		return nil
	case pod.DeletionTimestamp != nil:
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
		})
	case IsPodReady(pod), pod.Status.Phase == v1.PodSucceeded, pod.Status.Phase == v1.PodFailed:
		return nil
	}
	ready, startTime := v1.ConditionTrue, cmp.Or(pod.Status.StartTime, new(metav1.Now()))
	remaining := time.Duration(k.readyDelay.Load())
	if pod.Status.StartTime != nil && remaining > 0 {
		remaining += time.Second - time.Since(startTime.Time) // the stored time is rounded down to seconds
	}
	if remaining > 0 {
		k.queue.AddAfter(cache.MetaObjectToName(pod).String(), remaining)
	}
	if held := k.unready.Load(); remaining > 0 || held != nil && *held != nil && (*held)(pod) {
		if pod.Status.Phase == v1.PodRunning {
			return nil
		}
		ready = v1.ConditionFalse
	}
	pod, now := pod.DeepCopy(), metav1.Now()
	pod.Status.Phase, pod.Status.StartTime = v1.PodRunning, startTime
	pod.Status.Conditions = []v1.PodCondition{
		{Type: v1.PodScheduled, Status: v1.ConditionTrue, LastTransitionTime: now},
		{Type: v1.PodReady, Status: ready, LastTransitionTime: now},
	}
	_, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

// IsPodReady reports whether a pod is ready and not terminating.
func IsPodReady(pod *v1.Pod) bool {
	for _, c := range pod.Status.Conditions {
		if c.Type == v1.PodReady {
			return c.Status == v1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	return false
}

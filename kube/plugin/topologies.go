package plugin

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
)

var topologyResource = schema.GroupVersionResource{Group: "topology.node.k8s.io", Version: "v1alpha2", Resource: "noderesourcetopologies"}

const (
	// discoveryInterval is the time between attempts to list a kind that is absent or forbidden.
	discoveryInterval = 30 * time.Second
	// retryInterval is the time between attempts after another error, and between activations of
	// rejected pods. Activation skips the backoff, and in a large cluster some topology always changes.
	retryInterval = 2 * time.Second
	// syncTimeout limits how long a scheduling cycle waits for the first list of topologies.
	syncTimeout = 10 * time.Second
)

// A topologyWatcher collects the changes of NodeResourceTopologies between scheduling cycles, and
// retries the pods that they may admit. The scheduler's own informers cannot do that: they would
// block its start for as long as the kind is absent or forbidden.
type topologyWatcher struct {
	synced chan struct{} // closed once the topologies are listed, or known to be unavailable

	mu      sync.Mutex
	changes map[string]*unstructured.Unstructured // by node name; nil for a deletion
	// rejectedPods were rejected with the current topologies, and retryPods with earlier ones.
	rejectedPods, retryPods map[string]*v1.Pod
}

// startTopologyWatcher starts a watcher that runs until ctx is done. It finds no topologies if
// handle has no client configuration.
func startTopologyWatcher(ctx context.Context, handle fwk.Handle) (*topologyWatcher, error) {
	w := &topologyWatcher{synced: make(chan struct{}), changes: map[string]*unstructured.Unstructured{},
		rejectedPods: map[string]*v1.Pod{}, retryPods: map[string]*v1.Pod{}}
	if handle == nil || handle.KubeConfig() == nil {
		close(w.synced)
		return w, nil
	}
	client, err := dynamic.NewForConfig(handle.KubeConfig())
	if err != nil {
		return nil, err
	}
	go w.run(ctx, client, handle)
	return w, nil
}

func (w *topologyWatcher) run(ctx context.Context, client dynamic.Interface, activator fwk.PodActivator) {
	markSynced := sync.OnceFunc(func() { close(w.synced) })
	if !waitUntilListable(ctx, client, markSynced) {
		return
	}
	informer := dynamicinformer.NewFilteredDynamicInformer(client, topologyResource, metav1.NamespaceAll, 0, nil, nil).Informer()
	registration, _ := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{ // fails only for a stopped informer
		AddFunc:    func(obj any) { w.recordChange(obj, obj.(*unstructured.Unstructured)) },
		UpdateFunc: func(_, obj any) { w.recordChange(obj, obj.(*unstructured.Unstructured)) },
		DeleteFunc: func(obj any) { w.recordChange(obj, nil) },
	})
	go informer.RunWithContext(ctx)
	if cache.WaitForCacheSync(ctx.Done(), registration.HasSynced) {
		markSynced()
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if pods := w.takeRetryPods(); len(pods) > 0 {
			activator.Activate(klog.FromContext(ctx), pods)
		}
	}, retryInterval)
}

// waitUntilListable returns true once topologies can be listed, or false when ctx is done. It calls
// onUnavailable whenever the kind is absent or forbidden.
func waitUntilListable(ctx context.Context, client dynamic.Interface, onUnavailable func()) bool {
	for {
		_, err := client.Resource(topologyResource).List(ctx, metav1.ListOptions{Limit: 1})
		if err == nil || ctx.Err() != nil {
			return err == nil
		}
		if !apierrors.IsNotFound(err) {
			klog.FromContext(ctx).Error(err, "Cannot list NodeResourceTopologies, so kubelets may reject the pods that they cannot align", "plugin", Name)
		}
		delay := retryInterval
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			onUnavailable()
			delay = discoveryInterval
		}
		select {
		case <-ctx.Done():
		case <-time.After(delay):
		}
	}
}

func (w *topologyWatcher) waitUntilSynced() error {
	select {
	case <-w.synced: // the usual case needs no timer
		return nil
	default:
	}
	select {
	case <-w.synced:
		return nil
	case <-time.After(syncTimeout):
		return errors.New("the NodeResourceTopologies have not been listed yet")
	}
}

func (w *topologyWatcher) recordChange(obj any, current *unstructured.Unstructured) {
	name, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(obj) // fails only for an object without metadata
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changes[name] = current
	maps.Copy(w.retryPods, w.rejectedPods)
	clear(w.rejectedPods)
}

// takeChanges returns the changes since its last call.
func (w *topologyWatcher) takeChanges() (changes map[string]*unstructured.Unstructured) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.changes) > 0 {
		changes, w.changes = w.changes, map[string]*unstructured.Unstructured{}
	}
	return changes
}

// recordRejection has pod retried after the first change that its scheduling cycle did not take.
func (w *topologyWatcher) recordRejection(pod *v1.Pod) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.changes) > 0 {
		w.retryPods[string(pod.UID)] = pod
	} else {
		w.rejectedPods[string(pod.UID)] = pod
	}
}

func (w *topologyWatcher) takeRetryPods() (pods map[string]*v1.Pod) {
	w.mu.Lock()
	defer w.mu.Unlock()
	pods, w.retryPods = w.retryPods, map[string]*v1.Pod{}
	return pods
}

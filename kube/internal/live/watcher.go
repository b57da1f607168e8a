package live

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/kinds"
)

// syncPollInterval is how often [Watch] checks whether the informers have synced.
const syncPollInterval = 50 * time.Millisecond

// A Watcher keeps a [State] up to date with informers. One mutex guards the adapter and
// the objects, so they are always consistent. Only one goroutine at a time may wait on it.
type Watcher struct {
	changed   chan struct{}
	cancel    context.CancelFunc
	informers sync.WaitGroup

	mu    sync.Mutex
	state State
	err   error // the first failure, after which state is unreliable
}

// Watch starts a watcher, and returns it once its state is complete. It skips the kinds
// that the client may not list, except those that [kinds.RequiredToEvict] marks.
//
// The watcher runs until [Watcher.Stop], even after ctx ends, so that an interrupted run
// can still observe what it has done.
func Watch(ctx context.Context, clients Clients, adapterOptions kube.Options) (_ *Watcher, err error) {
	adapter, err := kube.NewAdapter(adapterOptions)
	if err != nil {
		return nil, err
	}
	resources, err := DiscoverResources(clients.Typed.Discovery())
	if err != nil {
		return nil, err
	}
	informerCtx, cancel := context.WithCancel(logr.NewContext(context.WithoutCancel(ctx), logr.Discard()))
	w := &Watcher{changed: make(chan struct{}, 1), cancel: cancel, state: State{
		Adapter: adapter, Nodes: map[string]*v1.Node{}, Pods: map[string]*v1.Pod{}, controllers: map[types.UID]kinds.Object{},
		NodePools: map[string]*unstructured.Unstructured{},
	}}
	defer func() {
		if err != nil {
			w.Stop()
		}
	}()
	var registrations []cache.ResourceEventHandlerRegistration
	for _, resource := range resources {
		if resource.ListOnly {
			poller := &poller{watcher: w, client: clients.Dynamic.Resource(resource.GroupVersionResource)}
			poller.refreshObjects(ctx)
			w.informers.Go(func() {
				for Sleep(informerCtx, pollInterval) {
					poller.refreshObjects(informerCtx)
				}
			})
			continue
		}
		_, err := clients.Dynamic.Resource(resource.GroupVersionResource).List(ctx, metav1.ListOptions{Limit: 1})
		if apierrors.IsForbidden(err) && resource.Requirement != kinds.RequiredToEvict {
			continue // the pods that depend on this kind are pinned
		} else if err != nil {
			return nil, err
		}
		informer := newInformer(clients, resource.GroupVersionResource)
		registration, err := w.addHandlers(informer)
		if err != nil {
			return nil, err
		}
		registrations = append(registrations, registration)
		w.informers.Go(func() { informer.RunWithContext(informerCtx) })
	}
	for !w.WaitUntil(ctx, syncPollInterval, func(*State) bool {
		return w.err != nil || !slices.ContainsFunc(registrations, func(r cache.ResourceEventHandlerRegistration) bool { return !r.HasSynced() })
	}) {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
	return w, nil
}

type watcherKey struct{}

// NewContext returns a context that carries w. A driver that is called with it reads w, and does
// not list and cache the cluster a second time. w must have the driver's adapter options.
func NewContext(ctx context.Context, w *Watcher) context.Context {
	return context.WithValue(ctx, watcherKey{}, w)
}

// FromContext returns the watcher that ctx carries, or nil.
func FromContext(ctx context.Context) *Watcher {
	w, _ := ctx.Value(watcherKey{}).(*Watcher)
	return w
}

// Stop stops the informers, and waits for them to exit.
func (w *Watcher) Stop() {
	w.cancel()
	w.informers.Wait()
}

// Read calls read with the state, which does not change until read returns. If the
// watcher has failed, it returns that error instead.
func (w *Watcher) Read(read func(*State) error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return w.err
	}
	return read(&w.state)
}

// Query is like [Watcher.Read], for a function that returns a value and cannot fail.
func (w *Watcher) Query[T any](query func(*State) T) (result T, err error) {
	err = w.Read(func(state *State) error {
		result = query(state)
		return nil
	})
	return result, err
}

// WaitUntil calls condition after each change, with the state locked, and reports whether
// it returned true before timeout passed or ctx ended.
func (w *Watcher) WaitUntil(ctx context.Context, timeout time.Duration, condition func(*State) bool) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		w.mu.Lock()
		ok := condition(&w.state)
		w.mu.Unlock()
		if ok || !w.WaitForChange(ctx) {
			return ok
		}
	}
}

// WaitForChange returns true once the state has changed since the previous call, or false if ctx ends first.
func (w *Watcher) WaitForChange(ctx context.Context) bool {
	select {
	case <-w.changed:
		return true
	case <-ctx.Done():
		return false
	}
}

// newInformer returns a typed informer for a stable built-in resource, and otherwise an unstructured one.
func newInformer(clients Clients, resource schema.GroupVersionResource) cache.SharedIndexInformer {
	// A list from the server's cache could be older than this process's own writes.
	requireLatest := func(o *metav1.ListOptions) {
		if o.ResourceVersion == "0" {
			o.ResourceVersion = ""
		}
	}
	factory := informers.NewSharedInformerFactoryWithOptions(clients.Typed, 0, informers.WithTweakListOptions(requireLatest))
	if typed, err := factory.ForResource(resource); err == nil && (resource.Version == "v1" || resource.Version == "v2") {
		return typed.Informer()
	}
	return dynamicinformer.NewFilteredDynamicInformer(clients.Dynamic, resource, metav1.NamespaceAll, 0, nil, requireLatest).Informer()
}

// transformObject drops the managed fields of obj, and converts a beta DRA object to the
// stable type, which has the same schema.
func transformObject(obj any) (any, error) {
	if o, ok := obj.(metav1.Object); ok {
		o.SetManagedFields(nil)
	}
	u, ok := obj.(*unstructured.Unstructured)
	if !ok || u.GroupVersionKind().Group != resourcev1.GroupName {
		return obj, nil
	}
	typed, err := scheme.Scheme.New(resourcev1.SchemeGroupVersion.WithKind(u.GetKind()))
	if err != nil {
		return nil, err
	}
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, typed)
}

func (w *Watcher) addHandlers(informer cache.SharedIndexInformer) (cache.ResourceEventHandlerRegistration, error) {
	// The informer itself retries after any error other than Forbidden.
	err := informer.SetWatchErrorHandlerWithContext(func(_ context.Context, _ *cache.Reflector, err error) {
		if apierrors.IsForbidden(err) {
			w.updateState(func() error { return err })
		}
	})
	if err := cmp.Or(err, informer.SetTransform(transformObject)); err != nil {
		return nil, err
	}
	return informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(obj any) { w.updateState(func() error { return w.state.setObject(obj) }) },
		UpdateFunc: func(old, obj any) {
			w.updateState(func() error {
				// After a relist, obj may be a new object with the name of old.
				delete(w.state.controllers, old.(metav1.Object).GetUID())
				return w.state.setObject(obj)
			})
		},
		DeleteFunc: func(obj any) { w.updateState(func() error { return w.state.deleteObject(obj) }) },
	})
}

// updateState calls update with the state locked, records its error, and wakes the waiting goroutine.
func (w *Watcher) updateState(update func() error) {
	w.mu.Lock()
	if err := update(); err != nil && w.err == nil {
		w.err = fmt.Errorf("watching the cluster: %w", err)
	}
	w.mu.Unlock()
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

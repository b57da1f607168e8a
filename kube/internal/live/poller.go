package live

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	toolscache "k8s.io/client-go/tools/cache"
)

// pollInterval is how often a kind that cannot be watched is listed. metrics-server takes a
// sample every 15 seconds by default, and its API should not be listed more often.
const pollInterval = 30 * time.Second

// IsServerError reports whether err is an error status from an API server, as when the
// aggregated server behind a resource is down.
func IsServerError(err error) bool {
	_, ok := errors.AsType[*apierrors.StatusError](err)
	return ok
}

// A poller keeps the objects of one list-only resource in a watcher's state.
type poller struct {
	watcher *Watcher
	client  dynamic.ResourceInterface
	names   map[toolscache.ObjectName]struct{} // of the objects in the previous list
	kind    schema.GroupVersionKind
}

// Sleep returns true after duration, or false as soon as ctx ends.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}

// refreshObjects replaces the objects of the previous list with those of a new one. If listing fails,
// the previous objects stay: old measurements are a better guide than none.
func (p *poller) refreshObjects(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pollInterval)
	defer cancel()
	list, err := p.client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	p.watcher.updateState(func() (err error) {
		removed := p.names
		p.names = make(map[toolscache.ObjectName]struct{}, len(list.Items))
		for i := range list.Items {
			obj := &list.Items[i]
			name := toolscache.MetaObjectToName(obj)
			delete(removed, name)
			p.names[name], p.kind = struct{}{}, obj.GroupVersionKind()
			err = errors.Join(err, p.watcher.state.setObject(obj))
		}
		for name := range removed {
			obj := new(unstructured.Unstructured)
			obj.SetGroupVersionKind(p.kind)
			obj.SetNamespace(name.Namespace)
			obj.SetName(name.Name)
			err = errors.Join(err, p.watcher.state.deleteObject(obj))
		}
		return err
	})
}

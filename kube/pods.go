package kube

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cache"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// A Pod is a snapshot of a pod in an [Adapter].
type Pod struct {
	Key             string // "namespace/name", also the id of its placement
	Namespace, Name string
	UID             types.UID
	Created         time.Time // to the second

	// Node is where the pod is bound or reserved, and is empty while it is pending.
	Node string
	// NominatedNode is the status.nominatedNodeName of a pod that is not bound.
	NominatedNode string
	// Placement is zero if the pod is pending, or its node is unknown.
	Placement fit.Placement
	// Shape is the pod's compiled request. It may become stale when the pod changes, or an object
	// that the request depends on, such as its Namespace, Services, controller or volumes.
	Shape fit.Shape

	SchedulerName string
	// Profile is the profile named SchedulerName. If there is none, it is the default scheduler's,
	// and Notes says so. It is never nil.
	Profile  *Profile
	Priority int32
	QoS      v1.PodQOSClass

	// Devices names the devices that DRA, HAMi or KAI has given the pod, such as
	// "gpu-3" or a UUID. See also [Adapter.CardNames].
	Devices []string

	Reserved    bool // placed by [Adapter.Reserve], and not yet seen bound
	Terminating bool
	Gated       bool // has scheduling gates

	// Unmodelled lists the pod's constraints that Shape omits, such as `DRA resource claim "gpu"`.
	// They may rule out nodes that Shape fits, so do not bind or move such a pod based on Shape
	// alone.
	Unmodelled []string
	// Notes lists warnings that rule out no node. Show them with any result about the pod.
	Notes []string
}

// newPod returns a snapshot of a cached pod. It does not allocate for a pod without
// devices, volumes or caveats.
func newPod(c *cache.Cache, pod *cache.Pod) Pod {
	attributes := pod.Group.Attributes()
	snapshot := Pod{
		Key: pod.Key, Namespace: attributes.Namespace, Name: pod.Key[len(attributes.Namespace)+1:],
		UID: pod.Revision.UID, Created: time.Unix(pod.CreationTime, 0).UTC(),
		Node: pod.NodeName, NominatedNode: attributes.NominatedNodeName, Shape: pod.Group.Shape,
		SchedulerName: attributes.SchedulerName, Profile: (*Profile)(c.ProfileFor(attributes.SchedulerName)),
		Priority: c.PriorityOf(pod), QoS: attributes.QoS,
		Reserved: pod.Reserved, Terminating: pod.Terminating, Gated: attributes.Gated,
		Notes: c.ListNotes(pod.Group),
	}
	for _, entry := range c.ListUnmodelled(pod.Group) {
		snapshot.Unmodelled = append(snapshot.Unmodelled, entry.Description)
	}
	if placement, placed := c.Cluster.LookupPlacement(pod.Key); placed {
		snapshot.Placement, snapshot.Devices = placement, pod.DeviceNames()
	}
	return snapshot
}

// Pod returns the pod with the key "namespace/name". Pods that have succeeded or failed are not
// stored.
func (a *Adapter) Pod(key string) (Pod, bool) {
	if pod := a.cache.Pods[key]; pod != nil {
		return newPod(a.cache, pod), true
	}
	return Pod{}, false
}

// Pods yields all pods in order of key. The loop body may modify a.
func (a *Adapter) Pods() iter.Seq[Pod] {
	return func(yield func(Pod) bool) {
		for _, key := range slices.Sorted(maps.Keys(a.cache.Pods)) {
			if pod, ok := a.Pod(key); ok && !yield(pod) {
				return
			}
		}
	}
}

// Pending returns the pods that have no node, including gated ones, in the order of the scheduling
// queue: by descending priority, then by creation time, then by key.
func (a *Adapter) Pending() []Pod {
	queue := make([]Pod, 0, len(a.cache.PendingPods()))
	for pod := range a.cache.PendingPods() {
		queue = append(queue, newPod(a.cache, pod))
	}
	slices.SortFunc(queue, func(p, q Pod) int {
		return cmp.Or(cmp.Compare(q.Priority, p.Priority), p.Created.Compare(q.Created), strings.Compare(p.Key, q.Key))
	})
	return queue
}

// Reserve places a pending pod before it is bound, so that later decisions count its requests.
// kube-scheduler calls this assuming the pod. It returns [fit.ErrNoFit] if the pod does not fit.
//
// The reservation ends when the binding is observed, when the pod or the node is deleted, or on
// [Adapter.Unreserve].
func (a *Adapter) Reserve(pod Pod, at fit.Pick) error { return a.cache.Reserve(pod.Key, pod.UID, at) }

// Unreserve makes a reserved pod pending again, as when its binding fails, and reports whether it
// did. It does nothing if the binding has been observed, or if a new pod has the same name.
func (a *Adapter) Unreserve(pod Pod) bool { return a.cache.Unreserve(pod.Key, pod.UID) }

// ConvertPod returns the request that [Adapter.Set] would compile for pod, and stores nothing. The
// request reflects the pod's profile, and the Namespaces, Services, controllers and volumes that a
// holds now.
//
// The request of a bound pod does not name its node, so a plan can move it. To find the constraints
// that a request omits, set the pod and read [Pod.Unmodelled].
func (a *Adapter) ConvertPod(pod *v1.Pod) (fit.Request, error) {
	request, err := a.cache.ConvertPod(pod)
	if err != nil {
		return fit.Request{}, fmt.Errorf("%v: %w", object.NewRef(kinds.Pod, object.NamespaceOf(pod), pod.Name), err)
	}
	return request, nil
}

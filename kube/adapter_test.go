package kube_test

import (
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
)

// withResourceVersion gives an object a resource version.
func withResourceVersion[T metav1.Object](version int, obj T) T {
	obj.SetResourceVersion(strconv.Itoa(version))
	return obj
}

func listPendingNames(a *kube.Adapter) (names []string) {
	for _, p := range a.Pending() {
		names = append(names, p.Name)
	}
	return names
}

func TestOnlyUnfinishedPodsUseCapacity(t *testing.T) {
	for phase, expected := range map[v1.PodPhase]int64{v1.PodPending: 1000, v1.PodRunning: 1000, "Unknown": 1000, v1.PodSucceeded: 0, v1.PodFailed: 0} {
		pod := newPod("p", "a", "cpu: 1")
		a := newAdapter(t, newNode("a", ""), pod)
		pod.Status.Phase = phase
		setObjects(t, a, pod)
		require.Equal(t, expected, requestedAmount(t, a, "a", "cpu"), phase)
	}
}

func TestTerminatingPodUsesCapacityButNotSpreadCounts(t *testing.T) {
	terminating, terminatingPending := newPod("leaving", "a", "cpu: 1"), newPod("unwanted", "", "")
	terminating.Labels = map[string]string{"app": "web"}
	a := newAdapter(t, newNode("a", "zone: east"), newNode("b", "zone: west"), terminating, terminatingPending, podWith(`topologySpreadConstraints: [
		{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]`))
	require.Equal(t, []string{"b"}, rankNodes(t, a, "p"))

	terminating.DeletionTimestamp, terminatingPending.DeletionTimestamp = new(metav1.Unix(1, 0)), new(metav1.Unix(1, 0))
	setObjects(t, a, terminating, terminatingPending)
	require.Equal(t, []string{"b", "a"}, rankNodes(t, a, "p"))
	require.EqualValues(t, 1000, requestedAmount(t, a, "a", "cpu"))
	require.Equal(t, []string{"p"}, listPendingNames(a))
}

func TestPodsWaitForTheirNode(t *testing.T) {
	node, pod := newNode("a", ""), newPod("p", "a", "cpu: 1")
	a := newAdapter(t, pod, pod)
	require.Zero(t, lookupPod(t, a, "p").Placement)
	require.Empty(t, a.Pending())
	for range 2 {
		setObjects(t, a, node, node)
		require.EqualValues(t, 1000, requestedAmount(t, a, "a", "cpu"))
		require.NoError(t, a.Delete(node))
		require.NoError(t, a.Delete(node))
	}
	require.NoError(t, a.Delete(pod))
	setObjects(t, a, node)
	require.Zero(t, requestedAmount(t, a, "a", "cpu"))
}

func TestStaleEventsAreIgnored(t *testing.T) {
	a := newAdapter(t, newNode("a", ""), withResourceVersion(5, newPod("p", "a", "cpu: 2")))
	cpu := func() int64 { return requestedAmount(t, a, "a", "cpu") }

	setObjects(t, a, withResourceVersion(4, newPod("p", "a", "cpu: 1")), newPod("p", "", "cpu: 1"))
	require.EqualValues(t, 2000, cpu(), "an older state, with or without a version")

	recreated := withResourceVersion(7, newPod("p", "a", "cpu: 3"))
	recreated.UID = "second"
	setObjects(t, a, recreated)
	require.NoError(t, a.Delete(withResourceVersion(6, newPod("p", "a", ""))))
	require.EqualValues(t, 3000, cpu(), "the deletion of an earlier pod of that name")

	require.NoError(t, a.Delete(withResourceVersion(9, recreated.DeepCopy())))
	setObjects(t, a, recreated)
	require.Zero(t, cpu(), "an update after the deletion")

	done := withResourceVersion(11, newPod("job", "a", "cpu: 1"))
	done.Status.Phase = v1.PodSucceeded
	setObjects(t, a, done, withResourceVersion(10, newPod("job", "a", "cpu: 1")))
	require.Zero(t, cpu(), "an update after the pod finished")
}

func TestDeletedObjectCanBeRecreated(t *testing.T) {
	node := withResourceVersion(3, newNode("a", ""))
	a := newAdapter(t, node)
	require.NoError(t, a.Delete(node))
	setObjects(t, a, node)
	require.Equal(t, 1, a.Cluster().NumNodes())
}

func TestRecentDeletionsAreRememberedAndOldOnesForgotten(t *testing.T) {
	a := newAdapter(t)
	node := func(i, version int) *v1.Node {
		return withResourceVersion(version, &v1.Node{Name: fmt.Sprint(i)})
	}
	const n = 2*4096 + 1
	for i := range n {
		require.NoError(t, a.Delete(node(i, 2)))
	}
	setObjects(t, a, node(n-1, 1), node(n-4096, 1))
	require.Zero(t, a.Cluster().NumNodes())
	setObjects(t, a, node(0, 1))
	require.Equal(t, 1, a.Cluster().NumNodes())
}

func TestHandler(t *testing.T) {
	a := newAdapter(t)
	var mu sync.Mutex
	var results []error
	h := a.Handler(&mu, func(err error) {
		require.True(t, mu.TryLock(), "done may take the lock")
		mu.Unlock()
		results = append(results, err)
	})
	h.OnAdd(newNode("a", ""), true)
	h.OnUpdate(nil, withResourceVersion(2, newPod("p", "a", "cpu: 2")))
	h.OnAdd(&v1.Secret{}, false)
	require.EqualValues(t, 2000, requestedAmount(t, a, "a", "cpu"))

	// A tombstone holds the last state that the informer saw, however old.
	h.OnDelete(cache.DeletedFinalStateUnknown{Key: "default/p", Obj: withResourceVersion(1, newPod("p", "", ""))})
	require.Zero(t, requestedAmount(t, a, "a", "cpu"))
	require.Equal(t, make([]error, 4), results)

	h.OnDelete(cache.DeletedFinalStateUnknown{Key: "default/q"})
	h.OnAdd((*v1.Pod)(nil), false)
	h.OnAdd(&v1.Node{}, false)
	for i, expected := range []string{`tombstone of "default/q"`, "nil Pod", "metadata.name is empty"} {
		require.ErrorContains(t, results[4+i], expected)
	}
	a.Handler(&mu, nil).OnDelete(newNode("a", ""))
	require.Zero(t, a.Cluster().NumNodes())
}

func TestReservation(t *testing.T) {
	start := func(t *testing.T) (*kube.Adapter, kube.Pod) {
		a := newAdapter(t, newNode("a", ""), newNode("b", ""), newPod("p", "", "cpu: 6"))
		reservePod(t, a, "p", "a")
		return a, lookupPod(t, a, "p")
	}
	t.Run("takes the room until it is undone", func(t *testing.T) {
		a, p := start(t)
		setObjects(t, a, newPod("p", "", "cpu: 6"), newPod("q", "", "cpu: 6"))
		require.True(t, lookupPod(t, a, "p").Reserved, "an update of the unbound pod keeps it")
		require.Equal(t, []string{"q"}, listPendingNames(a))
		id, _ := a.Cluster().LookupNode("a")
		require.ErrorIs(t, a.Reserve(lookupPod(t, a, "q"), fit.Pick{Node: id}), fit.ErrNoFit)
		require.ErrorContains(t, a.Reserve(p, fit.Pick{Node: id}), "not pending")
		require.True(t, a.Unreserve(p))
		require.False(t, a.Unreserve(p))
		require.Equal(t, []string{"p", "q"}, listPendingNames(a))
		reservePod(t, a, "q", "a")
	})
	t.Run("gives way to a binding", func(t *testing.T) {
		a, p := start(t)
		setObjects(t, a, newPod("p", "b", "cpu: 6"))
		require.False(t, a.Unreserve(p))
		require.Zero(t, requestedAmount(t, a, "a", "cpu"))
		require.EqualValues(t, 6000, requestedAmount(t, a, "b", "cpu"))
	})
	t.Run("ends with the node", func(t *testing.T) {
		a, _ := start(t)
		require.NoError(t, a.Delete(newNode("a", "")))
		require.Equal(t, []string{"p"}, listPendingNames(a))
	})
	t.Run("does not pass to a new pod of the name", func(t *testing.T) {
		a, p := start(t)
		recreated := newPod("p", "", "cpu: 6")
		recreated.UID = "second"
		setObjects(t, a, recreated)
		require.Zero(t, requestedAmount(t, a, "a", "cpu"))
		id, _ := a.Cluster().LookupNode("a")
		require.Error(t, a.Reserve(p, fit.Pick{Node: id}))
		reservePod(t, a, "p", "a")
		require.False(t, a.Unreserve(p))
	})
}

func TestPendingIsInQueueOrder(t *testing.T) {
	pod := func(name, year, spec string) *v1.Pod {
		return decodeObject[v1.Pod](`metadata: {name: ` + name + `, creationTimestamp: "` + year + `-01-01T00:00:00Z"}, spec: {` + spec + `}`)
	}
	a := newAdapter(t, pod("a-young", "2026", ""), pod("b-young", "2026", ""), pod("old", "2025", ""),
		pod("low", "2020", "priority: -1, priorityClassName: high"), pod("high", "2026", "priorityClassName: high"),
		pod("critical", "2026", "priorityClassName: system-node-critical"),
		decodeObject[schedulingv1.PriorityClass](`metadata: {name: high}, value: 1000`))
	require.Equal(t, []string{"critical", "high", "old", "a-young", "b-young", "low"}, listPendingNames(a))
}

func TestPodsMayBeDeletedWhileListed(t *testing.T) {
	a := newAdapter(t, newPod("c", "", ""), newPod("a", "gone", ""), newPod("b", "", ""))
	var keys []string
	for p := range a.Pods() {
		keys = append(keys, p.Key)
		require.NoError(t, a.Delete(newPod("b", "", "")))
	}
	require.Equal(t, []string{"default/a", "default/c"}, keys)
}

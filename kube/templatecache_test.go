package kube

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"
	"weak"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/kubetest"
	"github.com/snug/snug/kube/internal/proptest"
)

func newAdapterWith(t testing.TB, opts Options) *Adapter {
	t.Helper()
	a, err := NewAdapter(opts)
	require.NoError(t, err)
	return a
}

// mallocs returns how many allocations f makes.
func countMallocs(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.Mallocs - before.Mallocs)
}

func TestKnownTemplateAllocatesLittle(t *testing.T) {
	const replicas = 1000
	for name, edit := range map[string]func(*v1.Pod){
		"plain": func(*v1.Pod) {},
		"pod-level requests": func(p *v1.Pod) {
			p.Spec.Resources = &v1.ResourceRequirements{Requests: v1.ResourceList{"cpu": resource.MustParse("500m")}}
		},
	} {
		a, template := newAdapterWith(t, Options{}), kubetest.Decode[v1.Pod](t, kubetest.PodManifest)
		edit(template)
		require.NoError(t, a.Set(kubetest.Decode[v1.Node](t, kubetest.NodeManifest)))
		node, _ := a.Cluster().LookupNode("n0")
		var states [][3]*v1.Pod
		var keys []string
		for i := range replicas {
			states = append(states, kubetest.ReplicaStates(template, i, "n0"))
			keys = append(keys, "shop/"+states[i][0].Name)
		}
		var errs [replicas][4]error
		total := countMallocs(func() {
			for i, s := range states {
				errs[i][0] = a.Set(s[0])
				pod, _ := a.Pod(keys[i])
				errs[i][1] = a.Reserve(pod, fit.Pick{Node: node})
				errs[i][2], errs[i][3] = a.Set(s[1]), a.Set(s[2])
			}
		})
		require.Zero(t, errs, name)
		require.Less(t, total, 3*replicas, "%s: a pod needs only its key and its record", name)
	}
}

func TestUnchangedNodeDoesNotAllocate(t *testing.T) {
	const reports = 1000
	a, node := newAdapterWith(t, Options{}), kubetest.Decode[v1.Node](t, kubetest.NodeManifest)
	node.Status.NodeInfo.KubeletVersion = "v1.34.3"
	require.NoError(t, a.Set(node))
	var errs [reports]error
	total := countMallocs(func() {
		for i := range reports {
			node.Status.Conditions[0].LastHeartbeatTime = metav1.Unix(int64(i), 0)
			errs[i] = a.Set(node)
		}
	})
	require.Zero(t, errs)
	require.Less(t, total, reports/10)

	node.Status.Allocatable["cpu"], node.Status.Images[0].Names[1] = resource.MustParse("3"), "web:2"
	require.NoError(t, a.Set(node))
	require.EqualValues(t, 3000, a.Cluster().Balance(a.cache.Nodes["n0"].ID, "cpu").Capacity)
	_, nodeCount := a.cache.LookupImage(a.cache.Nodes["n0"].ID, "web:2")
	require.Equal(t, 1, nodeCount)
}

// uncached returns an adapter that converts every pod again.
func newUncachedAdapter(t testing.TB) *Adapter {
	return newAdapterWith(t, Options{EditPod: func(*v1.Pod, *fit.Request) error { return nil }, EditNode: func(*v1.Node, *fit.Node) error { return nil }})
}

func TestCachedEqualsUncached(t *testing.T) {
	parameters := proptest.NewParameters(2)
	parameters.MinSuccessfulTests = 12
	properties := gopter.NewProperties(parameters)
	properties.Property("a replica that arrives after any events is converted as if it were the first", prop.ForAllNoShrink(func(seed uint64) bool {
		r := rand.New(rand.NewPCG(seed, 0))
		cached, uncached := newAdapterWith(t, Options{}), newUncachedAdapter(t)
		var seen []*v1.Pod
		events, _ := generateEvents(r)
		for i, e := range events {
			if pod, ok := e.obj.(*v1.Pod); ok {
				seen = append(seen, pod)
			}
			require.NoError(t, cached.applyEvent(e.obj, e.eventType))
			require.NoError(t, uncached.applyEvent(e.obj, e.eventType))
			uncached.cache.EvictAllIdleGroups()
			if len(seen) == 0 {
				continue
			}
			replica := seen[r.IntN(len(seen))].DeepCopy()
			replica.Name, replica.UID = "replica", types.UID(strconv.Itoa(i))
			replica.ResourceVersion = ""
			require.NoError(t, cached.Set(replica))
			require.NoError(t, uncached.Set(replica))
			expected, _ := uncached.ConvertPod(replica)
			pod, _ := cached.Pod("x0/replica")
			shape, err := cached.Cluster().Compile(expected)
			require.NoError(t, err)
			require.Equal(t, shape, pod.Shape, "seed %d, event %d", seed, i)
			require.NoError(t, cached.Cluster().Forget(shape))
			if i%20 == 0 {
				require.Equal(t, observePods(uncached), observePods(cached), "seed %d, event %d", seed, i)
			}
			require.NoError(t, cached.Delete(replica))
			require.NoError(t, uncached.Delete(replica))
			require.Equal(t, uncached.Warnings(), cached.Warnings())
			require.Equal(t, kubetest.MapSizes(uncached)["cache.namespaces.missing"], kubetest.MapSizes(cached)["cache.namespaces.missing"])
		}
		return true
	}, gen.UInt64()))
	properties.TestingRun(t)
}

func TestTemplateCacheIsBounded(t *testing.T) {
	a, node, pod := newAdapterWith(t, Options{}), kubetest.Decode[v1.Node](t, kubetest.NodeManifest), kubetest.Decode[v1.Pod](t, kubetest.PodManifest)
	require.NoError(t, a.Set(node))
	pod.UID = ""
	for i := range 100 {
		pod.Annotations["example.com/heartbeat"] = strconv.Itoa(i)
		require.NoError(t, a.Set(pod))
	}
	const maxFingerprints, idleGroupsBase, idleLimit = 8, 512, 514
	require.Equal(t, maxFingerprints, kubetest.MapSizes(a)["cache.templates.groupsByFingerprint"])

	// Idle groups must not use up the cluster's 1,024 resource names either.
	for i := range 3 * idleGroupsBase {
		pod.Spec.Containers[0].Resources.Requests = v1.ResourceList{}
		for _, name := range []string{"a", "b", "c"} {
			pod.Spec.Containers[0].Resources.Requests[v1.ResourceName(fmt.Sprint("example.com/", name, min(i, idleGroupsBase)))] = *resource.NewQuantity(int64(i+1), resource.DecimalSI)
		}
		require.NoError(t, a.Set(pod))
	}
	require.Equal(t, idleLimit, kubetest.MapSizes(a)["cache.templates.idle"])
	require.Equal(t, idleLimit+1, kubetest.MapSizes(a)["cache.templates.groupsByFingerprint"])

	require.NoError(t, a.Delete(pod))
	require.NoError(t, a.Delete(node))
	require.Empty(t, kubetest.FindLeaks(a))
	require.NotContains(t, a.Cluster().ResourceNames(), "memory")
}

func TestAdapterKeepsNoReferenceToAPod(t *testing.T) {
	a, pod := newAdapterWith(t, Options{}), kubetest.Decode[v1.Pod](t, kubetest.PodManifest)
	require.NoError(t, a.Set(pod))
	whole, container := weak.Make(pod), weak.Make(&pod.Spec.Containers[0])
	runtime.GC()
	require.Nil(t, whole.Value())
	require.Nil(t, container.Value())
	require.Len(t, a.Pending(), 1)
}

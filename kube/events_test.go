package kube

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/kubetest"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/proptest"
)

type event struct {
	obj       runtime.Object
	eventType object.EventType
}

// generateObject returns a state of one of a few objects of each kind. All that is
// fixed for an object's life, such as a pod's node, follows from life.
func generateObject(r *rand.Rand, kind, i, creationVersion int) runtime.Object {
	one := func(values ...string) string { return values[r.IntN(len(values))] }
	name := func(i int) string { return fmt.Sprint("x", i%3) }
	meta := metav1.ObjectMeta{Name: name(i), Namespace: "x0", Labels: map[string]string{"app": one("a", "b"), "tier": one("a", "b")}}
	amounts := v1.ResourceList{"cpu": resource.MustParse(one("1", "2", "6")), fit.GPU: resource.MustParse(one("0", "1", "4"))}
	switch kind {
	case 0:
		amounts["pods"] = resource.MustParse("9")
		meta.Labels = map[string]string{v1.LabelHostname: meta.Name, v1.LabelTopologyZone: one("east", "west")}
		return &v1.Node{ObjectMeta: meta, Status: v1.NodeStatus{Allocatable: amounts, Images: []v1.ContainerImage{{Names: []string{one("a:1", "b:1")}, SizeBytes: 1 << 29}}}}
	case 1:
		return &v1.Namespace{ObjectMeta: meta}
	case 2:
		meta.Labels = []map[string]string{meta.Labels, {"tier": one("a", "b")}, {"app": "a", "tier": "a"}, nil}[r.IntN(4)]
		return &v1.Service{ObjectMeta: meta, Spec: v1.ServiceSpec{Selector: meta.Labels}}
	case 3:
		return &appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Selector: &metav1.LabelSelector{MatchLabels: meta.Labels}}}
	case 4:
		return &v1.PersistentVolumeClaim{ObjectMeta: meta, Spec: v1.PersistentVolumeClaimSpec{VolumeName: name(r.IntN(3))}}
	case 5:
		meta.Labels = map[string]string{v1.LabelTopologyZone: one("east", "west")}
		return &v1.PersistentVolume{ObjectMeta: meta}
	}
	meta.Name = fmt.Sprint(meta.Name, "-", kind)
	meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name(i), Controller: new(true)}}
	pod := &v1.Pod{ObjectMeta: meta, Spec: v1.PodSpec{Containers: []v1.Container{{Image: "a:1", Resources: v1.ResourceRequirements{Requests: amounts}}}}}
	if creationVersion%2 == 0 {
		pod.Spec.NodeName = name(creationVersion)
	}
	if creationVersion%3 == 0 {
		pod.Spec.Volumes = []v1.Volume{{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: name(i)}}}
	}
	return pod
}

// generateEvents returns what an API server might emit, and the objects left.
func generateEvents(r *rand.Rand) (events []event, remaining []runtime.Object) {
	const kinds, each = 10, 3
	var creationVersions [kinds * each]int // the version that each object was created at
	live := make([]runtime.Object, len(creationVersions))
	for version := 1; version <= 120; version++ {
		slot := r.IntN(len(creationVersions))
		eventType := object.Delete
		if live[slot] == nil || r.IntN(4) > 0 {
			eventType = object.Upsert
		}
		if live[slot] == nil {
			creationVersions[slot] = version
		}
		obj := generateObject(r, slot/each, slot%each, creationVersions[slot])
		obj.(metav1.Object).SetUID(types.UID(strconv.Itoa(creationVersions[slot])))
		obj.(metav1.Object).SetResourceVersion(strconv.Itoa(version))
		events = append(events, event{obj, eventType})
		if live[slot] = obj; eventType == object.Delete {
			live[slot] = nil
		}
	}
	return events, slices.DeleteFunc(live, func(obj runtime.Object) bool { return obj == nil })
}

// An observed is all that a caller can learn about one pod.
type podObservation struct {
	Pod         Pod
	Request     fit.Request
	PlacedOn    string
	Explanation *Explanation
}

func observePods(a *Adapter) (pods []podObservation) {
	for p := range a.Pods() {
		o := podObservation{Pod: p}
		o.Request, _ = a.Cluster().Request(p.Shape)
		if info, ok := a.Cluster().Placement(p.Placement); ok {
			o.PlacedOn = a.Cluster().NodeName(info.Node)
			o.Request, _ = a.Cluster().Request(info.Shape)
		}
		o.Request.Constraints = append([]fit.Constraint(nil), o.Request.Constraints...) // nil if empty
		o.Explanation, _ = a.Explain(p.Key)                                             // a bound pod has none
		o.Pod.Shape, o.Pod.Placement, o.Pod.Profile = fit.Shape{}, fit.Placement{}, nil
		pods = append(pods, o)
	}
	return pods
}

func TestAnyOrderOfEventsGivesTheSameCluster(t *testing.T) {
	parameters := proptest.NewParameters(1)
	parameters.MinSuccessfulTests = 150
	properties := gopter.NewProperties(parameters)
	properties.Property("shuffled and repeated events equal a fresh list", prop.ForAllNoShrink(func(seed uint64) bool {
		r := rand.New(rand.NewPCG(seed, 0))
		events, remaining := generateEvents(r)
		fresh, err := NewAdapter(Options{})
		require.NoError(t, err)
		for _, obj := range remaining {
			require.NoError(t, fresh.Set(obj))
		}

		a, err := NewAdapter(Options{})
		require.NoError(t, err)
		for _, i := range r.Perm(len(events) * 3 / 2) {
			switch e := events[i%len(events)]; {
			case e.eventType == object.Upsert:
				require.NoError(t, a.Set(e.obj))
			case i%2 == 0:
				require.NoError(t, a.Delete(e.obj))
			default:
				require.NoError(t, a.Delete(cache.DeletedFinalStateUnknown{Obj: e.obj}))
			}
		}
		require.Equal(t, observePods(fresh), observePods(a), "seed %d", seed)
		require.Equal(t, fresh.Warnings(), a.Warnings(), "seed %d", seed)

		for _, obj := range remaining {
			require.NoError(t, a.Delete(obj))
		}
		require.Empty(t, kubetest.FindLeaks(a), "seed %d", seed)
		// A shape that leaked would still mention cpu.
		return !slices.Contains(a.Cluster().ResourceNames(), "cpu")
	}, gen.UInt64()))
	properties.TestingRun(t)
}

func TestEveryKindHasAHandler(t *testing.T) {
	a := newAdapterWith(t, Options{})
	for _, kind := range kinds.All {
		obj := kind.New()
		obj.GetObjectKind().SetGroupVersionKind(kind.GroupKind().WithVersion("v1"))
		obj.SetName("example")
		require.NoError(t, a.Set(obj), kind.Name)
		require.NoError(t, a.Delete(obj), kind.Name)
	}
	require.Empty(t, kubetest.FindLeaks(a))
}

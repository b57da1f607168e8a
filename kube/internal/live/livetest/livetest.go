// Package livetest provides in-memory clients that package live can watch, for tests that
// run under testing/synctest.
package livetest

import (
	"cmp"
	"strconv"
	"sync/atomic"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/live"
)

// NewClients returns clients of an empty cluster that serves nodes, pods, Deployments and
// ReplicaSets, and authorizes everything. Unlike a plain fake client, it assigns UIDs and
// resource versions, and honors dry runs. Reactors can be added to the returned clientset.
func NewClients() (live.Clients, *fake.Clientset) {
	client := fake.NewSimpleClientset()
	client.Resources = []*metav1.APIResourceList{
		{GroupVersion: "v1", APIResources: []metav1.APIResource{{Name: "nodes", Kind: kinds.Node}, {Name: "pods", Kind: kinds.Pod, Namespaced: true}}},
		{GroupVersion: "apps/v1", APIResources: []metav1.APIResource{
			{Name: "deployments", Kind: kinds.Deployment, Namespaced: true}, {Name: "replicasets", Kind: kinds.ReplicaSet, Namespaced: true},
		}},
	}
	tracker := &versioningTracker{ObjectTracker: client.Tracker()}
	client.PrependReactor("*", "*", clienttesting.ObjectReaction(tracker))
	client.PrependReactor("create", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		create := action.(clienttesting.CreateActionImpl)
		if review, ok := create.Object.(*authorizationv1.SelfSubjectAccessReview); ok {
			review.Status.Allowed = true
			return true, review, nil
		}
		return len(create.CreateOptions.DryRun) > 0, create.Object, nil
	})
	return live.Clients{Typed: client, Dynamic: dynamicfake.NewSimpleDynamicClient(scheme.Scheme)}, client
}

// A versioningTracker gives each written object a new resource version.
type versioningTracker struct {
	clienttesting.ObjectTracker
	lastVersion atomic.Int64
}

func (t *versioningTracker) assignVersion(obj runtime.Object) runtime.Object {
	object, version := obj.(metav1.Object), strconv.FormatInt(t.lastVersion.Add(1), 10)
	object.SetResourceVersion(version)
	object.SetUID(cmp.Or(object.GetUID(), types.UID("uid-"+version)))
	return obj
}

func (t *versioningTracker) Create(r schema.GroupVersionResource, obj runtime.Object, namespace string, o ...metav1.CreateOptions) error {
	return t.ObjectTracker.Create(r, t.assignVersion(obj), namespace, o...)
}

func (t *versioningTracker) Update(r schema.GroupVersionResource, obj runtime.Object, namespace string, o ...metav1.UpdateOptions) error {
	return t.ObjectTracker.Update(r, t.assignVersion(obj), namespace, o...)
}

func (t *versioningTracker) Patch(r schema.GroupVersionResource, obj runtime.Object, namespace string, o ...metav1.PatchOptions) error {
	return t.ObjectTracker.Patch(r, t.assignVersion(obj), namespace, o...)
}

package live

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/kubetest"
)

func TestPollerReplacesMetricsAndKeepsThemOnFailure(t *testing.T) {
	resource := schema.GroupVersionResource{Group: "metrics.k8s.io", Version: "v1beta1", Resource: "nodes"}
	client := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{resource: "NodeMetricsList"})
	adapter, err := kube.NewAdapter(kube.Options{})
	require.NoError(t, err)
	require.NoError(t, adapter.Set(kubetest.Decode[v1.Node](t, kubetest.NodeManifest)))
	p := &poller{watcher: &Watcher{state: State{Adapter: adapter}}, client: client.Resource(resource)}
	pollUsage := func() int64 {
		p.refreshObjects(t.Context())
		require.NoError(t, p.watcher.err)
		id, _ := adapter.Cluster().LookupNode("n0")
		return adapter.Cluster().Balance(id, "cpu").Measured
	}
	isDown := false
	client.PrependReactor("list", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		return isDown, nil, apierrors.NewServiceUnavailable("metrics-server is down")
	})

	metrics := kubetest.Decode[unstructured.Unstructured](t, `{apiVersion: metrics.k8s.io/v1beta1, kind: NodeMetrics, metadata: {name: n0}, usage: {cpu: 3}}`)
	_, err = p.client.Create(t.Context(), metrics, metav1.CreateOptions{})
	require.NoError(t, err)
	assert.EqualValues(t, 3000, pollUsage())
	require.NoError(t, p.client.Delete(t.Context(), "n0", metav1.DeleteOptions{}))
	isDown = true
	assert.EqualValues(t, 3000, pollUsage())
	isDown = false
	assert.Zero(t, pollUsage())
}

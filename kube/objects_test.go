package kube_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
)

// decodeObject decodes an object written as the inside of a YAML flow mapping.
func decodeObject[T any](fields string) *T {
	var obj T
	if err := yaml.UnmarshalStrict([]byte("{"+fields+"}"), &obj); err != nil {
		panic(err)
	}
	return &obj
}

// newNode returns a node of 10 cpu, 10Gi and 2 GPUs.
func newNode(name, labels string) *v1.Node {
	return decodeObject[v1.Node](`metadata: {name: ` + name + `, labels: {` + labels + `}},
		status: {allocatable: {cpu: 10, memory: 10Gi, pods: 110, nvidia.com/gpu: 2}}`)
}

// newPod returns a pod with one container, bound if node is not empty.
func newPod(name, node, requests string) *v1.Pod {
	return decodeObject[v1.Pod](`metadata: {name: ` + name + `, uid: uid-` + name + `},
		spec: {nodeName: "` + node + `", containers: [{name: main, resources: {requests: {` + requests + `}}}]}`)
}

func podWith(spec string) *v1.Pod {
	return decodeObject[v1.Pod](`metadata: {name: p, labels: {app: web}}, spec: {` + spec + `}`)
}

func newAdapter(t testing.TB, objects ...runtime.Object) *kube.Adapter {
	return newConfiguredAdapter(t, nil, objects...)
}

func newConfiguredAdapter(t testing.TB, config *kube.Config, objects ...runtime.Object) *kube.Adapter {
	t.Helper()
	a, err := kube.NewAdapter(kube.Options{Config: config})
	require.NoError(t, err)
	setObjects(t, a, objects...)
	return a
}

func setObjects(t testing.TB, a *kube.Adapter, objects ...runtime.Object) {
	t.Helper()
	for _, obj := range objects {
		require.NoError(t, a.Set(obj))
	}
}

const configHead = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"

func readConfig(t testing.TB, body string) *kube.Config {
	t.Helper()
	config, err := kube.ReadConfig(strings.NewReader(configHead + body))
	require.NoError(t, err)
	return config
}

func lookupPod(t testing.TB, a *kube.Adapter, name string) kube.Pod {
	t.Helper()
	p, ok := a.Pod("default/" + name)
	require.True(t, ok, "pod %s", name)
	return p
}

func explainPod(t testing.TB, a *kube.Adapter, name string) *kube.Explanation {
	t.Helper()
	e, err := a.Explain("default/" + name)
	require.NoError(t, err)
	return e
}

// rankNodes returns the nodes that a pod fits, best first.
func rankNodes(t testing.TB, a *kube.Adapter, name string) (nodes []string) {
	t.Helper()
	for _, r := range explainPod(t, a, name).Ranking {
		nodes = append(nodes, r.Node)
	}
	return nodes
}

func requestedAmount(t testing.TB, a *kube.Adapter, node, resource string) int64 {
	t.Helper()
	id, ok := a.Cluster().LookupNode(node)
	require.True(t, ok, "node %s", node)
	return a.Cluster().Balance(id, resource).Requested
}

func reservePod(t testing.TB, a *kube.Adapter, name, node string) {
	t.Helper()
	id, _ := a.Cluster().LookupNode(node)
	require.NoError(t, a.Reserve(lookupPod(t, a, name), fit.Pick{Node: id}))
}

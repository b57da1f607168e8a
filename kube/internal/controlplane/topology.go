package controlplane

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
)

// applyManifest creates or replaces the cluster-scoped object at an API path.
func (c *Cluster) applyManifest(t testing.TB, path, manifest string) error {
	return c.Client.Discovery().RESTClient().Patch(types.ApplyYAMLPatchType).AbsPath(path).
		Param("fieldManager", "test").Body([]byte(manifest)).Do(t.Context()).Error()
}

// DefineTopologies installs the kind NodeResourceTopology.
func (c *Cluster) DefineTopologies(t testing.TB) {
	const name = "noderesourcetopologies.topology.node.k8s.io"
	require.NoError(t, c.applyManifest(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+name, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: `+name+`, annotations: {api-approved.kubernetes.io: "unapproved, for a test"}}
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names: {kind: NodeResourceTopology, plural: noderesourcetopologies}
  versions: [{name: v1alpha2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`))
	WaitUntil(t, "the kind to be served", func() bool {
		_, err := c.Client.Discovery().ServerResourcesForGroupVersion("topology.node.k8s.io/v1alpha2")
		return err == nil
	})
}

// SetTopology reports the available CPUs of each zone of a node with the policy single-numa-node.
func (c *Cluster) SetTopology(t testing.TB, node string, zoneCPUs int64, available ...int64) error {
	var zones []string
	for i, cpus := range available {
		zones = append(zones, fmt.Sprintf(`{name: node-%d, type: Node, resources: [{name: cpu, capacity: %d, available: %d}]}`, i, zoneCPUs, cpus))
	}
	return c.applyManifest(t, "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies/"+node, fmt.Sprintf(`
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: %s}
attributes: [{name: topologyManagerPolicy, value: single-numa-node}]
zones: [%s]`, node, strings.Join(zones, ", ")))
}

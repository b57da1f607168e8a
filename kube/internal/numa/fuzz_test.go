package numa

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/object"
)

// Any NodeResourceTopology is either rejected without a change, or gives a node that package fit
// accepts, whose zones hold no more than they have.
func FuzzApplyTopology(f *testing.F) {
	const zone = `{"name":"node-%d","type":"Node","resources":[{"name":"cpu","capacity":"8","allocatable":"7","available":%q},
		{"name":"memory","capacity":"16Gi","available":"1Gi"},{"name":"nvidia.com/gpu","capacity":2,"allocatable":2,"available":1}]}`
	for _, policy := range []string{
		`"attributes":[{"name":"topologyManagerPolicy","value":"single-numa-node"},{"name":"topologyManagerScope","value":"pod"}]`,
		`"attributes":[{"name":"topologyManagerPolicy","value":"restricted"},{"name":"nodeTopologyPodsFingerprint","value":"pfp0"}]`,
		`"topologyPolicies":["SingleNUMANodeContainerLevel"]`, `"topologyPolicies":["BestEffort"]`,
	} {
		for _, available := range []string{"3", "1500m", "9", "-1", "9e18"} {
			f.Add(fmt.Appendf(nil, `{%s,"zones":[`+zone+`,{"name":"socket-0","type":"Socket"},`+zone+`]}`, policy, 1, available, 0, "7"), uint8(4))
		}
	}
	f.Fuzz(func(t *testing.T, text []byte, gpuCount uint8) {
		obj := &unstructured.Unstructured{}
		if json.Unmarshal(text, &obj.Object) != nil {
			return
		}
		store, ref := NewStore(), object.Ref{Name: "a"}
		change, err := store.ApplyTopology(ref, obj, object.Upsert)
		if err != nil || !change.Topology {
			require.Zero(t, change)
			require.Equal(t, NewStore(), store)
			return
		}
		change, err = store.ApplyTopology(ref, obj, object.Upsert)
		require.NoError(t, err)
		require.Zero(t, change, "a repeated event")

		node := fit.Node{Name: "a", Capacity: fit.Resources{"cpu": 14_000, "memory": 32 << 30}}
		node.GPUs.Count = int(gpuCount) % (gpu.MaxDevices + 1)
		isModelled := store.Topology("a").Apply(&node, false)
		require.True(t, !isModelled || len(node.NUMA.Nodes) > 0)
		var assigned gpu.Set
		for _, z := range node.NUMA.Nodes {
			for name, capacity := range z.Capacity {
				require.True(t, 0 <= z.Used[name] && z.Used[name] <= capacity, "%s of %+v", name, z)
			}
			require.Zero(t, z.GPUs&assigned, "a GPU is in one zone")
			require.Zero(t, z.UsedGPUs&^z.GPUs)
			assigned |= z.GPUs
		}
		require.Contains(t, []int{0, node.GPUs.Count}, assigned.Len())

		cluster := fit.NewCluster()
		id, err := cluster.AddNode(node)
		require.NoError(t, err)
		before, _ := cluster.Node(id)
		require.NoError(t, store.Reconcile(cluster, id, nil))
		after, _ := cluster.Node(id)
		require.Equal(t, before, after, "without pods, the report stands")

		_, err = store.ApplyTopology(ref, nil, object.Delete)
		require.NoError(t, err)
		require.Equal(t, NewStore(), store)
	})
}

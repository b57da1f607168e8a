package topology_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/topology"
)

// Each case makes one node of the tighter rack infeasible; that rack would otherwise win.
func TestEveryRuleOfTheFilterApplies(t *testing.T) {
	linked, err := gpu.Box("dgx-1v")
	require.NoError(t, err)
	unlinked, err := gpu.Box("pcie-8")
	require.NoError(t, err)
	onePair, err := gpu.NewAllowed(gpu.SetOf(0, 1))
	require.NoError(t, err)
	for name, exclude := range map[string]func(*fit.Node){
		"nothing":      nil,
		"cordon":       func(n *fit.Node) { n.Cordoned = true },
		"taint":        func(n *fit.Node) { n.Taints = []fit.Taint{{Key: "k", Effect: fit.NoSchedule}} },
		"selector":     func(n *fit.Node) { delete(n.Labels, "pool") },
		"headroom":     func(n *fit.Node) { n.Limits = map[string]fit.Limit{"cpu": {Ceiling: 70}} },
		"pod slots":    func(n *fit.Node) { n.Capacity[fit.Pods] = 0 },
		"model":        func(n *fit.Node) { n.GPUs.Model = "T4" },
		"links":        func(n *fit.Node) { n.GPUs.Links = unlinked },
		"allowed sets": func(n *fit.Node) { n.GPUs.Allowed = onePair },
	} {
		s := newFixture(t, "10 10 | 10 10 10")
		for id := range s.Nodes() {
			node, _ := s.Node(id)
			node.Labels["pool"], node.GPUs = "train", gpu.Devices{Count: 8, Model: "V100", Links: linked}
			if node.Name == "n1" && exclude != nil {
				exclude(&node)
			}
			require.NoError(t, s.UpdateNode(id, node))
		}
		worker := s.compileShape(fit.Request{
			Resources:    fit.Resources{"cpu": 8},
			NodeSelector: map[string]string{"pool": "train"},
			GPU:          gpu.Request{Count: 4, Models: []string{"V100"}, MinLink: gpu.NVLink},
		})
		expected := "n2 n3"
		if exclude == nil {
			expected = "n0 n1"
		}
		assert.Equal(t, expected, s.nodesOf(topology.Gang{Parts: []topology.Part{{Shape: worker, Count: 2}}}), name)
	}
}

func TestReasonsHaveNames(t *testing.T) {
	assert.Equal(t, "[none scatter survivors apart Cause(6)]", fmt.Sprint([...]topology.Cause{0, topology.CauseScatter, topology.CauseSurvivorsApart, 6}))
}

func TestNilClusterIsEmpty(t *testing.T) {
	domains, err := topology.NewPlacer(nil, nil).AppendDomains(nil, topology.NodeLevel, fit.Shape{})
	require.NoError(t, err)
	assert.Empty(t, domains)
}

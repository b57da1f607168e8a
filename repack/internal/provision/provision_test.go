package provision

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/binpack"
	"github.com/snug/snug/repack/internal/snapshot"
)

// newProblem returns an empty cluster, one type of 4 CPUs at price 1, and count requests for 1 CPU.
// If spreadKey is not empty, the requests spread over it with a skew of 1.
func newProblem(t *testing.T, count int, spreadKey string) *Problem {
	c, request := fit.NewCluster(), fit.Request{Resources: fit.Resources{"cpu": 1}, Labels: map[string]string{"app": "web"}}
	if spreadKey != "" {
		request.Spread = []fit.Spread{{Selector: []fit.Requirement{{Key: "app", Operator: fit.Exists}}, TopologyKey: spreadKey, MaxSkew: 1}}
	}
	shape, err := c.Compile(request)
	require.NoError(t, err)
	return &Problem{Cluster: c, Demands: []Demand{{(*state.Cluster)(c).Shape(state.Handle(shape)), count}},
		Types: []snapshot.NodeType{{Name: "t", Node: fit.Node{Capacity: fit.Resources{"cpu": 4}}}}, Prices: []int64{1}, Work: 100_000}
}

func TestOnlyProvisionedNodesAreSpreadDomains(t *testing.T) {
	result, err := new(Packer).Pack(t.Context(), newProblem(t, 12, snapshot.HostnameLabel))
	require.NoError(t, err)
	assert.Len(t, result.Items, 12)
	assert.Equal(t, [2]int64{3, 3}, [2]int64{result.Cost, result.Bound})
}

func TestBoundCoversOnlyPlacedRequests(t *testing.T) {
	problem := newProblem(t, 12, "")
	problem.Types[0].Max = 2
	result, err := new(Packer).Pack(t.Context(), problem)
	require.NoError(t, err)
	assert.Equal(t, 4, result.Unplaced)
	assert.Equal(t, [2]int64{2, 2}, [2]int64{result.Cost, result.Bound})
}

func TestSimulatorRejectsSkewAndRepairsIt(t *testing.T) {
	var p Packer
	require.NoError(t, p.beginModel(t.Context(), newProblem(t, 4, snapshot.HostnameLabel)))
	p.describeModel([]int32{0}, 0)
	rejected, _ := p.simulator.Accept(&binpack.Solution{BinOf: []int32{0, 0, 0, 1}, Open: []bool{true, true}, Type: []int32{0, 0}, Cost: 2})
	assert.Equal(t, []int32{2}, rejected)
	assert.Len(t, p.simulator.best.Items, 4)
}

package fit_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// A cardNode is a cluster of one node.
type cardNode struct {
	*fit.Cluster
	t  *testing.T
	id fit.NodeID
}

func devicesWithMemory(t *testing.T, memory ...int64) gpu.Devices {
	var list []gpu.Card
	for _, size := range memory {
		list = append(list, gpu.Card{Memory: size})
	}
	cards, err := gpu.NewCards(list...)
	require.NoError(t, err)
	return gpu.Devices{Count: len(memory), Cards: cards}
}

func newCardNode(t *testing.T, d gpu.Devices) cardNode {
	c := fit.NewCluster()
	id, err := c.AddNode(fit.Node{Name: "n", GPUs: d})
	require.NoError(t, err)
	return cardNode{c, t, id}
}

func (n cardNode) compile(r gpu.Request) fit.Shape {
	s, err := n.Compile(fit.Request{GPU: r})
	require.NoError(n.t, err)
	return s
}

func (n cardNode) recordRequest(r gpu.Request, devices ...int) fit.Placement {
	p, err := n.Record("", n.compile(r), fit.Pick{Node: n.id, GPUs: gpu.Grant{Devices: gpu.SetOf(devices...)}})
	require.NoError(n.t, err)
	return p
}

func (n cardNode) updateDevices(d gpu.Devices) error {
	return n.UpdateNode(n.id, fit.Node{Name: "n", GPUs: d})
}

func (n cardNode) capacityAndRequested() []int64 {
	b := n.Balance(n.id, fit.GPU)
	return []int64{b.Capacity, b.Requested}
}

func TestAShareOfSeveralCardsIsChargedForAll(t *testing.T) {
	for _, r := range []gpu.Request{{Share: 400, Parts: 2}, {Share: 400}} {
		n := newCardNode(t, gpu.Devices{Count: 2})
		p := n.recordRequest(r, 0, 1)
		assert.Equal(t, []int64{2000, 800}, n.capacityAndRequested())
		require.NoError(t, n.Release(p))
		assert.Equal(t, []int64{2000, 0}, n.capacityAndRequested())
	}
}

func TestCardsMayBeDescribedAfterTheirPods(t *testing.T) {
	n, request := newCardNode(t, gpu.Devices{Count: 2}), gpu.Request{Memory: 8}
	n.recordRequest(request, 0)
	assert.Equal(t, []int64{2000, 1000}, n.capacityAndRequested(), "of a card of unknown size, it takes all")
	before := n.Checkpoint()
	require.NoError(t, n.updateDevices(devicesWithMemory(t, 24, 80)))
	assert.Equal(t, []int64{2000, 333}, n.capacityAndRequested())
	assert.Equal(t, 2+10, n.Copies(n.compile(request), n.id))
	require.NoError(t, n.Rollback(before))
	assert.Equal(t, []int64{2000, 1000}, n.capacityAndRequested())

	n.recordRequest(gpu.Request{Count: 1}, 20)
	assert.ErrorContains(t, n.updateDevices(devicesWithMemory(t, 24, 80)), "cannot have devices {20}")
	assert.Nil(t, n.currentDevices().Cards)
}

func (n cardNode) currentDevices() gpu.Devices {
	spec, _ := n.Node(n.id)
	return spec.GPUs
}

func TestUnhealthyCardLoadDoesNotReduceHealthyCapacity(t *testing.T) {
	n := newCardNode(t, gpu.Devices{Count: 3})
	p, pair := n.recordRequest(gpu.Request{Share: 600}, 1), n.compile(gpu.Request{Count: 2})
	require.NoError(t, n.updateDevices(gpu.Devices{Count: 3, Unhealthy: gpu.SetOf(1)}))
	assert.Equal(t, []int64{2600, 600}, n.capacityAndRequested())
	assert.True(t, n.Fits(pair, n.id))
	assert.False(t, n.FitsWithout(n.compile(gpu.Request{Count: 3}), n.id, []fit.Placement{p}))
	byAmount, err := n.Compile(fit.Request{GPU: gpu.Request{Count: 3}, Waive: fit.RuleGPUs})
	require.NoError(t, err)
	n.recordRequest(gpu.Request{Count: 1}, 1)
	assert.False(t, n.FitsWithout(byAmount, n.id, slices.Collect(n.Placements(n.id))), "what leaves that card frees nothing")
	for other := range n.Placements(n.id) {
		if other != p {
			require.NoError(t, n.Release(other))
		}
	}
	require.NoError(t, n.Release(p))
	assert.Equal(t, []int64{2000, 0}, n.capacityAndRequested())
}

func TestNewCardsRecountWhatFollowedAMeasurement(t *testing.T) {
	n := newCardNode(t, devicesWithMemory(t, 80, 80))
	require.NoError(t, n.SetLimit(fit.GPU, fit.Limit{Ceiling: 100}))
	require.NoError(t, n.SetUsage(n.id, fit.Resources{fit.GPU: 500}))
	n.recordRequest(gpu.Request{Memory: 8}, 0)
	require.NoError(t, n.updateDevices(devicesWithMemory(t, 16, 16)))
	assert.EqualValues(t, 2000-500-500, n.Balance(n.id, fit.GPU).Room)
}

package fit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// numaNode returns a machine with count NUMA nodes of 8 CPUs, 16 of memory and 2 GPUs each.
func numaNode(policy fit.NUMAPolicy, count int) fit.Node {
	n := fit.Node{Capacity: fit.Resources{"cpu": 8 * int64(count), "memory": 16 * int64(count)}, GPUs: gpu.Devices{Count: 2 * count}}
	n.NUMA.Policy = policy
	for i := range count {
		n.NUMA.Nodes = append(n.NUMA.Nodes, fit.NUMANode{Capacity: fit.Resources{"cpu": 8, "memory": 16}, GPUs: 0b11 << (2 * i)})
	}
	return n
}

func alignedRequest(cpus, memory int64, gpus int) fit.Request {
	return fit.Request{Resources: fit.Resources{"cpu": cpus, "memory": memory}, GPU: gpu.Request{Count: gpus},
		NUMA: fit.NUMARequest{Resources: []string{"cpu", "memory", fit.GPU}}}
}

// placeAligned places r on n and returns its grant, which is zero if r does not fit.
func (b fixture) placeAligned(n fit.NodeID, r fit.Request) gpu.Grant {
	p, _ := b.Place("", b.compile(r), fit.Pick{Node: n})
	info, _ := b.Placement(p)
	return info.GPUs
}

func TestKubeletTakesLowestSetAndBestFitTakesFullest(t *testing.T) {
	for policy, expected := range map[fit.NUMAPolicy]gpu.Set{fit.NUMASingleNode: 0b01, fit.NUMARestricted: 0b01, fit.NUMABestFit: 0b10} {
		b := newFixture(t)
		n := b.addNode(numaNode(policy, 2))
		s := b.compile(alignedRequest(4, 4, 0))
		second := fit.Pick{Node: n, GPUs: gpu.Grant{}.WithNUMANodes(0b10)}
		_, err := b.Place("vm", s, second)
		assert.Equal(t, errorUnless(policy == fit.NUMABestFit, fit.ErrNoFit), err, policy)
		_, err = b.Record("vm", s, second)
		require.NoError(t, err)
		assert.Equal(t, expected, b.placeAligned(n, alignedRequest(2, 2, 0)).NUMANodes(), policy)
	}
}

func TestRestrictedNeedsEqualWidthsAndRespectsMemoryGroups(t *testing.T) {
	b := newFixture(t)
	n := b.addNode(numaNode(fit.NUMARestricted, 3))
	assert.Zero(t, b.placeAligned(n, alignedRequest(10, 4, 0)), "the CPUs need two NUMA nodes, and the memory one")
	assert.Equal(t, gpu.SetOf(0, 1), b.placeAligned(n, alignedRequest(10, 20, 0)).NUMANodes())
	assert.Equal(t, gpu.SetOf(1), b.placeAligned(n, alignedRequest(2, 0, 0)).NUMANodes())
	assert.Equal(t, gpu.SetOf(2), b.placeAligned(n, alignedRequest(2, 2, 0)).NUMANodes(), "NUMA node 1 is in a memory group")
}

func TestReservedCPUsCountTowardTheMinimalWidth(t *testing.T) {
	b, spec := newFixture(t), numaNode(fit.NUMARestricted, 2)
	for i := range spec.NUMA.Nodes {
		spec.NUMA.Nodes[i].Reserved = cpu(2)
	}
	n := b.addNode(spec)
	assert.Zero(t, b.placeAligned(n, alignedRequest(9, 0, 0)))
	assert.Equal(t, gpu.SetOf(0, 1), b.placeAligned(n, alignedRequest(11, 0, 0)).NUMANodes())
}

func TestContainerScope(t *testing.T) {
	b, spec := newFixture(t), numaNode(fit.NUMASingleNode, 2)
	podScope := b.addNode(spec)
	spec.NUMA.PerContainer = true
	containerScope := b.addNode(spec)
	r := alignedRequest(12, 0, 0)
	r.NUMA.Containers = []fit.NUMAContainer{{Resources: cpu(6)}, {Resources: cpu(6)}}
	assert.False(t, b.Fits(b.compile(r), podScope))
	assert.True(t, b.Fits(b.compile(r), containerScope))

	r.NUMA.Containers = []fit.NUMAContainer{{Resources: cpu(8), Init: true}, {Resources: cpu(6)}, {Resources: cpu(6)}}
	assert.False(t, b.Fits(b.compile(r), containerScope), "the last container must include the init container's unused CPUs")
}

func TestDevicesStayInsideTheNUMANodes(t *testing.T) {
	b := newFixture(t)
	n := b.addNode(numaNode(fit.NUMASingleNode, 2))
	b.placeAligned(n, alignedRequest(7, 1, 0))
	assert.Equal(t, gpu.Grant{Devices: gpu.SetOf(2, 3)}.WithNUMANodes(0b10), b.placeAligned(n, alignedRequest(2, 1, 2)))
	assert.Equal(t, "0/1 nodes are available: 1 node(s) could not align the request to NUMA nodes.", b.explainText(alignedRequest(2, 1, 1)))
}

func TestEvenSplitDividesTheGPUs(t *testing.T) {
	b := newFixture(t)
	n, r := b.addNode(numaNode(fit.NUMABestFit, 2)), alignedRequest(2, 2, 2)
	r.NUMA.NodeCount = 2
	_, err := b.Place("", b.compile(r), fit.Pick{Node: n, GPUs: gpu.Grant{Devices: gpu.SetOf(0, 1)}})
	assert.ErrorIs(t, err, fit.ErrNoFit)
	assert.Equal(t, gpu.SetOf(0, 2), b.placeAligned(n, r).Devices)
}

func TestMisspeltAlignedResourceIsInvalid(t *testing.T) {
	r := alignedRequest(2, 0, 0)
	r.NUMA.Resources = []string{"cpus"}
	_, err := fit.NewCluster().Compile(r)
	assert.ErrorContains(t, err, `invalid NUMA.Resources: "cpus" is neither in Resources nor the GPU resource "nvidia.com/gpu"`)
}

func TestUnknownNUMANodesFreeNothing(t *testing.T) {
	b, spec := newFixture(t), numaNode(fit.NUMASingleNode, 2)
	spec.NUMA.Nodes[0].Used, spec.NUMA.Nodes[1].Used = cpu(4), cpu(4)
	n, s := b.addNode(spec), b.compile(alignedRequest(6, 0, 0))
	p, err := b.Record("", s, fit.Pick{Node: n, GPUs: gpu.Grant{}.WithUnknownNUMANodes()})
	require.NoError(t, err)
	assert.False(t, b.FitsWithout(s, n, []fit.Placement{p}))
}

func TestUsedGPUsCountTowardTheMinimalWidth(t *testing.T) {
	b, spec := newFixture(t), numaNode(fit.NUMARestricted, 2)
	spec.NUMA.Nodes[0].UsedGPUs, spec.NUMA.Nodes[1].UsedGPUs = gpu.SetOf(0), gpu.SetOf(2)
	n := b.addNode(spec)
	assert.Zero(t, b.placeAligned(n, alignedRequest(0, 0, 2)), "two GPUs must come from one NUMA node")
	assert.Equal(t, gpu.SetOf(1), b.placeAligned(n, alignedRequest(0, 0, 1)).Devices)
}

func TestWidePodCannotAlwaysReuseMemory(t *testing.T) {
	b := newFixture(t)
	n, r := b.addNode(numaNode(fit.NUMARestricted, 2)), alignedRequest(0, 24, 0)
	for memory, fits := range map[int64]bool{8: true, 9: false, 17: true} {
		r.NUMA.Containers = []fit.NUMAContainer{{Resources: fit.Resources{"memory": 24}, Init: true}, {Resources: fit.Resources{"memory": memory}}}
		assert.Equal(t, fits, b.Fits(b.compile(r), n), "memory %d", memory)
	}
}

func TestJSONKeepsMemoryThatWasNotReused(t *testing.T) {
	b, spec, r := newFixture(t), numaNode(fit.NUMASingleNode, 2), alignedRequest(8, 4, 0)
	spec.NUMA.PerContainer, spec.NUMA.Nodes[0].Used = true, cpu(1)
	r.NUMA.Containers = []fit.NUMAContainer{{Resources: fit.Resources{"memory": 4}, Init: true}, {Resources: r.Resources}}
	require.Equal(t, gpu.SetOf(0, 1), b.placeAligned(b.addNode(spec), r).NUMANodes())
	text, err := b.MarshalJSON()
	require.NoError(t, err)
	require.NoError(t, fit.NewCluster().UnmarshalJSON(text))
}

func TestCountingManySmallCopiesIsQuick(t *testing.T) {
	b := newFixture(t)
	n := b.addNode(fit.Node{Capacity: cpu(1 << 40), NUMA: fit.NUMATopology{Nodes: []fit.NUMANode{{Capacity: cpu(1 << 30)}, {Capacity: cpu(1 << 29)}}}})
	assert.Equal(t, 3<<29, b.Copies(b.compile(alignedRequest(1, 0, 0)), n))
}

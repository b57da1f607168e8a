package fit_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// A gpuCluster has one node of each kind in gpuKinds.
type gpuCluster struct {
	*fit.Cluster
	t     *testing.T
	kinds []gpu.Devices
	nodes []fit.NodeID
}

const (
	meshNode = iota
	runsNode
	fixedMIGNode
	freeMIGNode
	bareNode
)

func gpuKinds(t *testing.T) []gpu.Devices {
	mesh, err := gpu.Box("dgx-1v")
	require.NoError(t, err)
	runs, err := gpu.Runs(8, gpu.RunOptions{})
	require.NoError(t, err)
	profiles, err := gpu.Profiles("A100-40GB")
	require.NoError(t, err)
	fixed, err := gpu.NewMIG(profiles, gpu.MIGOptions{Layouts: map[int][]gpu.Instance{
		1: {{Profile: "1g.5gb"}, {Profile: "1g.5gb", Start: 1}, {Profile: "3g.20gb", Start: 4}},
	}})
	require.NoError(t, err)
	free, err := gpu.NewMIG(profiles, gpu.MIGOptions{Repartition: true})
	require.NoError(t, err)
	return []gpu.Devices{
		meshNode: {Count: 8, Links: mesh}, runsNode: {Count: 8, Allowed: runs},
		fixedMIGNode: {Count: 2, MIG: fixed}, freeMIGNode: {Count: 2, MIG: free}, bareNode: {Count: 4},
	}
}

func newGPUCluster(t *testing.T) gpuCluster {
	c := gpuCluster{Cluster: fit.NewCluster(), t: t, kinds: gpuKinds(t)}
	for i, d := range c.kinds {
		node, err := c.AddNode(fit.Node{Name: fmt.Sprint("n", i), GPUs: d})
		require.NoError(t, err)
		c.nodes = append(c.nodes, node)
	}
	return c
}

func (c gpuCluster) compile(r gpu.Request) fit.Shape {
	s, err := c.Compile(fit.Request{GPU: r})
	require.NoError(c.t, err)
	return s
}

func (c gpuCluster) placeRequest(node int, r gpu.Request, g gpu.Grant) (fit.Placement, error) {
	return c.Place("", c.compile(r), fit.Pick{Node: c.nodes[node], GPUs: g})
}

func (c gpuCluster) requireGrant(p fit.Placement, err error) gpu.Grant {
	require.NoError(c.t, err)
	info, _ := c.Placement(p)
	return info.GPUs
}

func (c gpuCluster) countCopies(r gpu.Request) (counts []int) {
	for _, node := range c.nodes {
		counts = append(counts, c.Copies(c.compile(r), node))
	}
	return counts
}

func (c gpuCluster) deviceStates() (states []gpu.State) {
	for _, node := range c.nodes {
		states = append(states, c.GPUs(node))
	}
	return states
}

func TestCopiesHonourLinksRunsAndMIG(t *testing.T) {
	c := newGPUCluster(t)
	c.requireGrant(c.placeRequest(runsNode, gpu.Request{Count: 1}, gpu.Grant{Devices: gpu.SetOf(3)}))
	assert.Equal(t, []int{1, 0, 0, 0, 0}, c.countCopies(gpu.Request{Count: 5}))
	assert.Equal(t, []int{0, 0, 0, 0, 0}, c.countCopies(gpu.Request{Count: 5, MinLink: gpu.NVLink}))
	assert.Equal(t, []int{2, 0, 0, 0, 0}, c.countCopies(gpu.Request{Count: 4, MinLink: gpu.NVLink}))
	assert.Equal(t, []int{8, 7, 1, 2, 4}, c.countCopies(gpu.Request{Count: 1}))
	assert.Equal(t, []int{0, 0, 2, 14, 0}, c.countCopies(gpu.Request{Profile: "1g.5gb"}))
	assert.Equal(t, []int{0, 0, 0, 2, 0}, c.countCopies(gpu.Request{Profile: "4g.20gb"}))

	var why fit.Explanation
	c.ExplainNode(&why, c.compile(gpu.Request{Count: 5}), c.nodes[runsNode])
	assert.Contains(t, why.String(), "no suitable set")
}

func TestPlaceChecksTheCallersDevicesAndRecordDoesNot(t *testing.T) {
	c := newGPUCluster(t)
	for node, invalid := range map[int]struct {
		r gpu.Request
		g gpu.Grant
	}{
		meshNode:     {gpu.Request{Count: 2, MinLink: gpu.NVLink}, gpu.Grant{Devices: gpu.SetOf(0, 5)}},
		runsNode:     {gpu.Request{Count: 2}, gpu.Grant{Devices: gpu.SetOf(0, 2)}},
		fixedMIGNode: {gpu.Request{Profile: "1g.5gb"}, gpu.Grant{Devices: gpu.SetOf(1), Slices: 1 << 2}},
	} {
		_, err := c.placeRequest(node, invalid.r, invalid.g)
		require.ErrorIs(t, err, fit.ErrNoFit)
		g := c.requireGrant(c.Record("", c.compile(invalid.r), fit.Pick{Node: c.nodes[node], GPUs: invalid.g}))
		assert.Equal(t, invalid.g, gpu.Grant{Devices: g.Devices, Slices: g.Slices})
	}
}

func TestFitsWithoutFreesTheRightDevices(t *testing.T) {
	c := newGPUCluster(t)
	edge, err := c.placeRequest(runsNode, gpu.Request{Count: 1}, gpu.Grant{Devices: gpu.SetOf(0)})
	require.NoError(t, err)
	middle, err := c.placeRequest(runsNode, gpu.Request{Count: 1}, gpu.Grant{Devices: gpu.SetOf(4)})
	require.NoError(t, err)
	five := c.compile(gpu.Request{Count: 5})
	assert.False(t, c.FitsWithout(five, c.nodes[runsNode], []fit.Placement{edge}))
	assert.True(t, c.FitsWithout(five, c.nodes[runsNode], []fit.Placement{middle}))
}

// Beside the cluster runs one gpu.State for each node, which package gpu tests
// against brute force.
func TestClusterFollowsItsDeviceStates(t *testing.T) {
	requests := []gpu.Request{
		{Count: 1}, {Count: 2}, {Count: 3}, {Count: 2, MinLink: 2 * gpu.NVLink}, {Count: 3, MaxNUMA: 1},
		{Count: 2, Include: gpu.SetOf(1)}, {Share: 400}, {Share: 300, MinNIC: gpu.PIX},
		{Profile: "1g.5gb"}, {Profile: "1g.5gb+me"}, {Profile: "3g.20gb"},
	}
	for seed := range uint64(20) {
		rng, c := rand.New(rand.NewPCG(seed, 0)), newGPUCluster(t)
		expected, snapshot := c.deviceStates(), c
		snapshot.Cluster = fit.NewCluster()
		var shapes []fit.Shape
		for _, r := range requests {
			shapes = append(shapes, c.compile(r))
		}
		change := func() {
			i, k := rng.IntN(len(c.nodes)), rng.IntN(len(requests))
			node, r := c.nodes[i], &requests[k]
			switch op, held := rng.IntN(12), slices.Collect(c.Placements(node)); {
			case op == 0:
				d := c.kinds[rng.IntN(len(c.kinds))]
				require.NoError(t, c.UpdateNode(node, fit.Node{Name: c.NodeName(node), GPUs: d}))
				require.NoError(t, expected[i].Configure(d))
			case op < 5 && len(held) > 0:
				p := held[rng.IntN(len(held))]
				expected[i].Release(c.requireGrant(p, nil))
				require.NoError(t, c.Release(p))
			case c.Fits(shapes[k], node):
				g, _ := expected[i].Choose(r)
				require.Equal(t, g, c.requireGrant(c.Place("", shapes[k], fit.Pick{Node: node})))
				_, err := expected[i].Take(r, g)
				require.NoError(t, err)
			}
		}
		for range 60 {
			change()
			c.CopyTo(snapshot.Cluster)
			saved, mark := slices.Clone(expected), c.Checkpoint()
			for range 6 {
				change()
			}
			require.True(t, slices.Equal(expected, c.deviceStates()))
			require.True(t, slices.Equal(saved, snapshot.deviceStates()), "a snapshot does not follow its source")
			require.NoError(t, c.Rollback(mark))
			expected = saved
			require.True(t, slices.Equal(expected, c.deviceStates()), "a rollback restores every device")

			k := rng.IntN(len(requests))
			c.requireQueryResults(expected, shapes[k], &requests[k])
			snapshot.requireQueryResults(expected, shapes[k], &requests[k])
		}
	}
}

func (c gpuCluster) requireQueryResults(expected []gpu.State, s fit.Shape, r *gpu.Request) {
	var feasible fit.NodeSet
	c.Feasible(&feasible, s)
	for i, node := range c.nodes {
		copies := c.Copies(s, node)
		require.Equal(c.t, copies > 0, c.Fits(s, node))
		require.Equal(c.t, copies > 0, feasible.Has(node))

		// What is still held on devices that are gone counts against the rest.
		shrunk := false
		for device := expected[i].Len(); device < gpu.MaxDevices; device++ {
			shrunk = shrunk || expected[i].Free(device) < 0
		}
		if shrunk {
			require.LessOrEqual(c.t, copies, expected[i].Copies(r))
		} else {
			require.Equal(c.t, expected[i].Copies(r), copies, "%+v on node %d", *r, i)
		}

		mark, placed := c.Checkpoint(), -1
		for err := error(nil); err == nil; placed++ {
			_, err = c.Place("", s, fit.Pick{Node: node})
		}
		require.NoError(c.t, c.Rollback(mark))
		require.Equal(c.t, copies, placed)
	}
}

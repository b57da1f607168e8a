package descheduler

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/score"
)

// thresholdPercent is the share of a node's CPU or memory above which the node is overloaded.
const thresholdPercent = 80

// A snapshot lists nodes and their pods. Each vector starts with millicores and mebibytes.
type snapshot struct{ Nodes []snapshotNode }

type snapshotNode struct {
	Capacity []int64
	Items    [][]int64
}

func readSnapshot(tb testing.TB, name string) (s snapshot) {
	directory := os.Getenv("SNUG_DATA")
	if directory == "" {
		tb.Skip("SNUG_DATA is not set")
	}
	data, err := os.ReadFile(filepath.Join(directory, "snapshots", name+".json"))
	require.NoError(tb, err)
	require.NoError(tb, json.Unmarshal(data, &s))
	return s
}

// generateSnapshot returns nodes of 32 cores and 128 GiB. Each is filled with pods of 1 to 8 cores,
// up to a random limit between minPercent and 100 percent of its capacity.
func generateSnapshot(seed uint64, nodeCount int, minPercent int64) (s snapshot) {
	random := rand.New(rand.NewPCG(seed, 0))
	for range nodeCount {
		node := snapshotNode{Capacity: []int64{32_000, 128 << 10}}
		percent := minPercent + random.Int64N(101-minPercent)
		freeCPU, freeMemory := node.Capacity[0]*percent/100, node.Capacity[1]*percent/100
		for range 30 {
			cores := int64(1) << random.IntN(4)
			if cpu, memory := 1000*cores, cores<<(10+random.IntN(4)); cpu <= freeCPU && memory <= freeMemory {
				node.Items = append(node.Items, []int64{cpu, memory})
				freeCPU, freeMemory = freeCPU-cpu, freeMemory-memory
			}
		}
		s.Nodes = append(s.Nodes, node)
	}
	return s
}

// A testCluster is the state that both implementations change. Its scheduler uses LeastAllocated,
// as kube-scheduler does by default.
type testCluster struct {
	*fit.Cluster
	tb        testing.TB
	scheduler *score.Placer
}

// newTestCluster loads s, and adds one empty node for every four of its nodes.
func newTestCluster(tb testing.TB, s snapshot) *testCluster {
	toResources := func(vector []int64) fit.Resources { return fit.Resources{"cpu": vector[0], "memory": vector[1] << 20} }
	c := &testCluster{Cluster: fit.NewCluster(), tb: tb}
	for index := range len(s.Nodes) * 5 / 4 {
		node := snapshotNode{Capacity: s.Nodes[0].Capacity}
		if index < len(s.Nodes) {
			node = s.Nodes[index]
		}
		id, err := c.AddNode(fit.Node{Name: fmt.Sprint("node-", index), Capacity: toResources(node.Capacity)})
		require.NoError(tb, err)
		for podIndex, requests := range node.Items {
			shape, err := c.Compile(fit.Request{Resources: toResources(requests)})
			require.NoError(tb, err)
			_, err = c.Place(fmt.Sprintf("pod-%d-%d", index, podIndex), shape, fit.Pick{Node: id})
			require.NoError(tb, err)
		}
	}
	var err error
	c.scheduler, err = score.NewPlacer(c.Cluster, score.LeastAllocated(nil), score.Options{})
	require.NoError(tb, err)
	return c
}

// A move restarts a pod on the node named destination, or wherever the scheduler places it if
// destination is empty.
type move struct{ pod, destination string }

// applyMoves makes the moves one at a time, while the nodes named in cordons accept no pod from the
// scheduler.
func (c *testCluster) applyMoves(moves []move, cordons map[string]bool) {
	c.scheduler.SetFilter(fit.Filter{Allow: func(_ fit.Shape, n fit.NodeID) bool { return !cordons[c.NodeName(n)] }})
	for _, m := range moves {
		placement, _ := c.LookupPlacement(m.pod)
		info, _ := c.Placement(placement)
		require.NoError(c.tb, c.Release(placement))
		pick, found := c.scheduler.Best(info.Shape)
		if m.destination != "" {
			pick.Node, found = c.LookupNode(m.destination)
		}
		require.True(c.tb, found, "pod %s has no destination", m.pod)
		_, err := c.Place(m.pod, info.Shape, pick)
		require.NoError(c.tb, err)
	}
}

func (c *testCluster) countOverloadedNodes() (nodeCount int) {
	for node := range c.Nodes() {
		cpu, memory := c.Balance(node, "cpu"), c.Balance(node, "memory")
		if 100*cpu.Requested > thresholdPercent*cpu.Capacity || 100*memory.Requested > thresholdPercent*memory.Capacity {
			nodeCount++
		}
	}
	return nodeCount
}

// Package stagetest builds the small clusters on which the planner's stages are tested. Its
// functions panic on invalid input.
package stagetest

import (
	"fmt"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/snapshot"
)

// NewCluster returns one node of 10 CPUs for each element of nodes, with items of the listed sizes.
// Nodes and items get their indexes in the order listed.
func NewCluster(nodes ...[]int64) *fit.Cluster {
	c := fit.NewCluster()
	for index, sizes := range nodes {
		node, err := c.AddNode(fit.Node{Name: fmt.Sprint(index), Capacity: fit.Resources{"cpu": 10}})
		mustSucceed(err)
		for _, size := range sizes {
			_, err := c.Place("", CompileShape(c, size), fit.Pick{Node: node})
			mustSucceed(err)
		}
	}
	return c
}

// CompileShape returns the shape of a request for size CPUs.
func CompileShape(c *fit.Cluster, size int64) fit.Shape {
	shape, err := c.Compile(fit.Request{Resources: fit.Resources{"cpu": size}})
	mustSucceed(err)
	return shape
}

// Capture returns a snapshot of c in which every node is a candidate.
func Capture(c *fit.Cluster, o snapshot.Options) *snapshot.Snapshot {
	snap := new(snapshot.Snapshot)
	mustSucceed(snap.Capture(c, o))
	for node := range snap.Nodes {
		snap.Nodes[node].Candidate = true
	}
	return snap
}

func mustSucceed(err error) {
	if err != nil {
		panic(err)
	}
}

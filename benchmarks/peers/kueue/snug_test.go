package kueue

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/topology"
)

type snugScheduler struct {
	tb      testing.TB
	cluster *fit.Cluster
	placer  *topology.Placer
	result  topology.Result

	// restrictsToBlock restricts a gang that requires a block to the fullest block that fits it.
	restrictsToBlock bool
	blocks           []topology.Domain
	allowedNodes     fit.NodeSet
}

func newFullestBlockScheduler(tb testing.TB, nodeCount int) scheduler {
	s := newSnugScheduler(tb, nodeCount).(*snugScheduler)
	s.restrictsToBlock = true
	return s
}

func newSnugScheduler(tb testing.TB, nodeCount int) scheduler {
	cluster := fit.NewCluster()
	for index := range nodeCount {
		_, err := cluster.AddNode(fit.Node{
			Name: formatNodeName(index), Labels: buildNodeLabels(index),
			Capacity: fit.Resources{"cpu": milliCPUPerNode, fit.Pods: 110}, GPUs: gpu.Devices{Count: gpusPerNode},
		})
		require.NoError(tb, err)
	}
	fabric, err := topology.FromLabels("block", "rack")
	require.NoError(tb, err)
	return &snugScheduler{tb: tb, cluster: cluster, placer: topology.NewPlacer(cluster, fabric)}
}

func (s *snugScheduler) admitGang(g gang) (a admission) {
	shape, err := s.cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": int64(g.gpusPerMember) * milliCPUPerGPU}, GPU: gpu.Request{Count: g.gpusPerMember}})
	require.NoError(s.tb, err)
	part := topology.Part{Shape: shape, Count: g.memberCount}
	if g.segmentSize > 0 {
		part.Segment, part.Within = g.segmentSize, "rack"
	}
	start := time.Now()
	err = s.findPlacement(topology.Gang{Parts: []topology.Part{part}, Required: g.requiredLevel, Preferred: g.preferredLevel})
	a.duration = time.Since(start)
	if errors.Is(err, fit.ErrNoFit) {
		return a
	}
	require.NoError(s.tb, err)

	var placements []fit.Placement
	for _, member := range s.result.Members {
		placement, err := s.cluster.Place("", shape, member.Pick)
		require.NoError(s.tb, err)
		placements, a.nodes = append(placements, placement), append(a.nodes, member.Pick.Node.Index())
	}
	a.release = func() {
		for _, placement := range placements {
			require.NoError(s.tb, s.cluster.Release(placement))
		}
	}
	return a
}

// findPlacement sets s.result to the placement of g, which has one part.
func (s *snugScheduler) findPlacement(g topology.Gang) (err error) {
	s.placer.SetFilter(fit.Filter{})
	if !s.restrictsToBlock || g.Required != "block" {
		return s.placer.Best(&s.result, g)
	}
	if s.blocks, err = s.placer.AppendDomains(s.blocks[:0], "block", g.Parts[0].Shape); err != nil {
		return err
	}
	slices.SortStableFunc(s.blocks, func(a, b topology.Domain) int { return a.Holds - b.Holds })
	for _, block := range s.blocks {
		if block.Holds < g.Parts[0].Count {
			continue
		}
		s.allowedNodes.Clear()
		for _, node := range block.Nodes {
			s.allowedNodes.Add(node)
		}
		s.placer.SetFilter(fit.Filter{Nodes: &s.allowedNodes})
		if err := s.placer.Best(&s.result, g); !errors.Is(err, fit.ErrNoFit) {
			return err
		}
	}
	return fit.ErrNoFit
}

package kueue

import (
	"fmt"
	"math"
	"math/rand/v2"
)

// The cluster has identical nodes, in racks and blocks.
const (
	gpusPerNode     = 8
	milliCPUPerNode = 96_000
	milliCPUPerGPU  = 10_000
	nodesPerRack    = 16
	nodesPerBlock   = 256
)

func formatNodeName(index int) string { return fmt.Sprintf("node-%05d", index) }

func buildNodeLabels(index int) map[string]string {
	return map[string]string{
		"block":                  fmt.Sprintf("block-%03d", index/nodesPerBlock),
		"rack":                   fmt.Sprintf("rack-%04d", index/nodesPerRack),
		"kubernetes.io/hostname": formatNodeName(index),
	}
}

// A gang is a job of identical members. It sets either requiredLevel or preferredLevel.
type gang struct {
	memberCount, gpusPerMember    int
	requiredLevel, preferredLevel string
	segmentSize                   int // the members of each segment share a rack; 0 for no segments
	arrival, departure            float64
}

func (g gang) countGPUs() int { return g.memberCount * g.gpusPerMember }

// A workload describes a stream of gangs.
type workload struct {
	nodeCount int
	gpuCounts []int  // each gang draws its gpusPerMember from these
	rule      string // "required", "segments" or "preferred"
}

// offeredLoad is the mean share of the GPUs that would be in use if no gang were rejected.
const offeredLoad = 0.9

// generateGangs returns Poisson arrivals with exponential lifetimes. Their sizes are log-uniform,
// from 2 to 127 members.
func (w workload) generateGangs(seed uint64, gangCount int) []gang {
	random, gangs, totalGPUs := rand.New(rand.NewPCG(seed, uint64(w.nodeCount))), make([]gang, gangCount), 0
	for i := range gangs {
		g := &gangs[i]
		g.memberCount, g.gpusPerMember = int(2*math.Pow(64, random.Float64())), w.gpuCounts[random.IntN(len(w.gpuCounts))]
		switch {
		case w.rule == "preferred":
			g.preferredLevel = "rack"
		case w.rule == "segments":
			g.requiredLevel, g.segmentSize = "block", 4
			g.memberCount = (g.memberCount + g.segmentSize - 1) / g.segmentSize * g.segmentSize
		case g.countGPUs() <= nodesPerRack*gpusPerNode/2:
			g.requiredLevel = "rack"
		default:
			g.requiredLevel = "block"
		}
		totalGPUs += g.countGPUs()
	}
	// By Little's law, the mean lifetime is the mean number of running gangs times the mean interval, 1.
	meanLifetime := offeredLoad * float64(w.nodeCount*gpusPerNode) * float64(gangCount) / float64(totalGPUs)
	now := 0.0
	for i := range gangs {
		now += random.ExpFloat64()
		gangs[i].arrival, gangs[i].departure = now, now+meanLifetime*random.ExpFloat64()
	}
	return gangs
}

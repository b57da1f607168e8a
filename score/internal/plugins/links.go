package plugins

import (
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/framework"
)

// GPULinks returns the term for score.GPULinks.
func GPULinks() framework.Term {
	return framework.Term{NewNodeScorer: func() framework.NodeScorer { return new(gpuLinks) }, Weight: 1, FixedPoint: true, MaxAbsScore: 100 * framework.FixedPointOne}
}

type gpuLinks struct {
	cluster *state.Cluster
	shape   *state.Shape
}

func (l *gpuLinks) Prepare(c *state.Cluster, s *state.Shape) uint64 {
	l.cluster, l.shape = c, s
	return 0
}

func (l *gpuLinks) Score(node int) int64 {
	r, devices := &l.shape.GPU, l.cluster.GPUs(node)
	if r.Count < 2 || devices == nil || l.cluster.GPUResource(node) != l.shape.GPUResource {
		return 0
	}
	g, ok := devices.Choose(r)
	if !ok {
		return 0
	}
	return qualityPoints(devices.Devices().Links.Quality(g.Devices), int64(r.Count))
}

// qualityPoints maps the quality q of two or more devices to fixed-point points. Each worst link
// has an interval of the scale, each total weight has a subinterval of that, and the number of NUMA
// nodes determines the position in the subinterval.
func qualityPoints(q gpu.Quality, devices int64) int64 {
	worst := int64(q.Worst)
	start := worstLinkPoints(worst)
	width := worstLinkPoints(worst+1) - start

	// Half of the interval is reserved for sets whose links are all equal, because on NVSwitch nodes
	// only NUMA distinguishes one set from another.
	pairs := devices * (devices - 1) / 2
	totalPoints := func(excess int64) int64 {
		if excess == 0 {
			return 0
		}
		return width/2 + width/2*excess/(excess+pairs*int64(gpu.NVLink))
	}
	excess := int64(q.Total) - pairs*worst
	from, to := totalPoints(excess), totalPoints(excess+1)
	return start + from + max(to-from-1, 0)/int64(q.NUMANodes)
}

// worstLinkPoints returns the start of the interval for a link weight. It is strictly increasing,
// and jumps after each of the 25 weights that nvidia-smi can report.
func worstLinkPoints(weight int64) int64 {
	const (
		stepPoints    = 7 * framework.FixedPointOne / 2
		gradualPoints = 100*framework.FixedPointOne - 25*stepPoints
		halfWeight    = 5 * int64(gpu.NVLink) // the weight that gets half of gradualPoints
	)
	pcieBelow := min((weight+int64(gpu.SYS)-1)/int64(gpu.SYS), 7) // Unknown to Board
	lanesBelow := min((weight-1)/int64(gpu.NVLink), 18)
	return stepPoints*(pcieBelow+lanesBelow) + gradualPoints*weight/(weight+halfWeight)
}

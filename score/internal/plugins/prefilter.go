package plugins

import (
	"github.com/snug/snug/internal/kernel"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// buildKernelCurve converts points to the kernels' format, in which -1 excludes a resource from
// the mean. Odd entries serve percentages that are too close to an integer to round reliably,
// and take the neighbor that could give the higher score.
func (a *resourceAllocation) buildKernelCurve() *kernel.Curve {
	var curve kernel.Curve
	for utilization, points := range a.points {
		curve[2*utilization] = float32(points)
		if points == 0 && !a.countZeros {
			curve[2*utilization] = -1
		}
	}
	for i := 1; i < len(curve); i += 2 {
		below, above := curve[i-1], curve[i+1]
		curve[i] = max(below, above)
		if (below < 0) != (above < 0) {
			curve[i] = 100
		}
	}
	return &curve
}

func (a *resourceAllocation) ConfigurePrefilter(p *kernel.Prefilter) {
	c, s := a.cluster, a.shape
	p.Terms, p.Limits, p.Curve, p.Offset = a.buildKernelTerms(), p.Limits[:0], a.curve, kernel.Tolerance
	a.prefilterWeight = 0
	for i := range p.Terms {
		a.prefilterWeight += p.Terms[i].Weight
		if a.strategy == strategyLeastAllocated { // as in AddUpperBounds
			p.Terms[i].Weight, p.Offset = -p.Terms[i].Weight, 1-kernel.Tolerance
		}
	}

	idle, share := c.DeviceColumns()
	byDevice := s.GPUResource != state.None && s.SkipRules&rule.GPUs == 0 && !s.HasVariableAmount && len(idle) > 0
	if byDevice && s.GPU.Count > 0 {
		p.Limits = append(p.Limits, kernel.Limit{Available: idle, Need: float32(s.GPU.Count)})
	} else if byDevice {
		p.Limits = append(p.Limits, kernel.Limit{Available: share, Need: float32(s.GPU.Share)})
	}
	for _, amount := range s.CheckedAmounts {
		col := c.Column(amount.Resource)
		if amount.Resource != state.Pods && (!col.HasCeiling() || s.SkipRules&rule.Headroom == 0) {
			p.Limits = append(p.Limits, kernel.Limit{Available: col.Available32, Need: float32(amount.Value)})
		}
	}
	p.Limits = c.NUMA().AppendLimits(p.Limits, s, 0)
}

func (a *resourceAllocation) SetMinScore(p *kernel.Prefilter, minScore int64) bool {
	switch target := float32(minScore); a.strategy {
	case strategyMostAllocated:
		p.Least = target * a.prefilterWeight
	case strategyLeastAllocated:
		p.Least = (target - 100) * a.prefilterWeight
	case strategyRatio:
		// The mean rounds up to target from half a point below. The extra 1/16 keeps such a
		// node's sum above 0, which is the sum of a node whose resources are all excluded.
		p.Base, p.Least = target-0.5-1.0/16, 1.0/32
	}
	return minScore <= 100 && len(p.Terms) > 0
}

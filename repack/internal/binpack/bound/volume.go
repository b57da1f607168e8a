package bound

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/repack/internal/binpack/vec"
)

// The subgradient method takes about 80 steps of decreasing size. The last changes a weight by
// 0.2%, which no longer changes the bound by a bin.
const (
	firstStepSize = 0.6
	stepSizeDecay = 0.93
	lastStepSize  = 0.002
)

// boundByVolume is a surrogate relaxation: it combines the dimensions into one weighted sum and
// covers that with the cheapest capacity, using the last bin fractionally. Any weights give a valid
// bound. A subgradient method improves them by shifting weight to the dimensions that the last
// cover undersupplied.
func (f *Finder) boundByVolume() float64 {
	dims := f.p.Dims
	f.Weights, f.Supply, f.trialWeights = vec.Zeroed(f.Weights, dims), vec.Zeroed(f.Supply, dims), vec.Zeroed(f.trialWeights, dims)
	best := -1.0
	try := func() {
		if cost := f.coverDemand(f.trialWeights); cost > best {
			best = cost
			copy(f.Weights, f.trialWeights)
		}
	}
	for d := range dims {
		f.initWeights(d)
		try()
	}
	f.initWeights(-1)
	// With one kind of bin, the most utilized dimension alone gives the best bound.
	for stride := firstStepSize; stride > lastStepSize && len(f.groups) > 1; stride *= stepSizeDecay {
		try()
		if !f.stepWeights(stride) {
			break
		}
	}
	if total := f.weightedDemand(f.Weights); total > 0 {
		for d := range f.Weights {
			f.Weights[d] /= total
		}
	}
	f.coverDemand(f.Weights)
	return max(best, 0)
}

// initWeights puts all trial weight on dimension only, or equal weight on all dimensions if only is
// negative.
func (f *Finder) initWeights(only int) {
	for d, demand := range f.Demand {
		f.trialWeights[d] = 0
		if demand > 0 && (only < 0 || d == only) {
			f.trialWeights[d] = 1 / demand
		}
	}
}

// stepWeights takes one subgradient step of size stride, and returns false if the subgradient is
// zero.
func (f *Finder) stepWeights(stride float64) bool {
	maxGradient := 0.0
	for d, demand := range f.Demand {
		if demand > 0 {
			maxGradient = max(maxGradient, float64(f.trialWeights[d]*demand)*math.Abs(f.relativeDeficit(d)))
		}
	}
	if maxGradient == 0 {
		return false
	}
	total := f.weightedDemand(f.trialWeights)
	for d, demand := range f.Demand {
		if demand > 0 {
			gradient := max(-1, min(1, f.relativeDeficit(d)*total/maxGradient/4))
			f.trialWeights[d] *= (1 + float64(stride*gradient)) / total
		}
	}
	return true
}

func (f *Finder) weightedDemand(weights []float64) (total float64) {
	for d, demand := range f.Demand {
		total += float64(weights[d] * demand)
	}
	return total
}

// relativeDeficit returns the fraction of the demand in dimension d that the last cover did not
// supply.
func (f *Finder) relativeDeficit(d int) float64 { return max(-1, 1-f.Supply[d]/f.Demand[d]) }

// coverDemand returns the bound for weights. It fills f.Supply and sorts f.groups by unitCost.
func (f *Finder) coverDemand(weights []float64) (cost float64) {
	copy(f.Supply, f.fixedCapacity)
	need := 0.0
	for d, w := range weights {
		need += float64(w * (float64(f.Demand[d]*margin) - f.fixedCapacity[d]))
	}
	for k := range f.groups {
		o := &f.groups[k]
		o.weightedCapacity, o.unitCost = vec.Dot(weights, f.p.siteCapacity(o.site)), math.Inf(1)
		if o.weightedCapacity > 0 {
			o.unitCost = float64(o.cost) / o.weightedCapacity
		}
	}
	slices.SortFunc(f.groups, func(a, b siteGroup) int {
		if a.unitCost != b.unitCost {
			return cmp.Compare(a.unitCost, b.unitCost)
		}
		return cmp.Compare(a.site, b.site)
	})
	for _, o := range f.groups {
		if need <= 0 || o.weightedCapacity == 0 {
			break
		}
		n := min(float64(o.count), need/o.weightedCapacity)
		cost += float64(n * float64(o.cost))
		need -= float64(float64(o.count) * o.weightedCapacity)
		for d, x := range f.p.siteCapacity(o.site) {
			f.Supply[d] += float64(n * float64(x))
		}
	}
	return cost
}

package replay

import (
	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/score"
)

// A Policy is a scorer with its command-line name.
type Policy struct {
	Name   string
	Scorer func(*fragment.Mix) score.Scorer
	Mix    bool // the scorer reads the mix
}

// Policies returns every policy, from least-allocated to snug.
func Policies() []Policy {
	weights := score.Weights{"cpu": 1, "memory": 1, fit.GPU: 1}
	fixed := func(name string, s score.Scorer) Policy {
		return Policy{Name: name, Scorer: func(*fragment.Mix) score.Scorer { return s }}
	}
	// A linear, increasing shape, with the highest weight on GPUs.
	ratio := score.Ratio{
		Weights: score.Weights{"cpu": 1, "memory": 1, fit.GPU: 3},
		Shape:   []score.Point{{Utilization: 0, Score: 0}, {Utilization: 100, Score: 10}},
	}
	return []Policy{
		fixed("least-allocated", score.LeastAllocated(weights)),
		fixed("most-allocated", score.MostAllocated(weights)),
		fixed("ratio", score.RequestedToCapacityRatio(ratio)),
		fixed("least-waste", score.LeastWaste()),
		{"fgd", score.FGD, true},
		{"snug", score.LeastStranded, true},
	}
}

// PolicyNamed returns one of the Policies.
func PolicyNamed(name string) (Policy, bool) {
	for _, p := range Policies() {
		if p.Name == name {
			return p, true
		}
	}
	return Policy{}, false
}

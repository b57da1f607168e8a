package score

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/score/internal/framework"
)

// A Scorer gives a node points for a request; more is better. It is immutable, so placers
// may share one. An invalid argument to its constructor is reported by [NewPlacer]. The zero
// Scorer gives every node 0, which makes a placer choose the first node that fits.
type Scorer struct {
	terms []framework.Term
	err   error
}

func newScorer(term framework.Term) Scorer { return Scorer{terms: []framework.Term{term}} }

func invalidScorer(format string, args ...any) Scorer {
	return Scorer{err: fmt.Errorf("%w scorer: %s", fit.ErrInvalid, fmt.Sprintf(format, args...))}
}

// Sum returns a scorer that adds up the points of the given ones.
func Sum(scorers ...Scorer) Scorer {
	var sum Scorer
	for _, s := range scorers {
		sum.terms = append(sum.terms, s.terms...)
		sum.err = cmp.Or(sum.err, s.err)
	}
	return sum
}

// Times returns s with its points multiplied by a weight, which is not negative.
func (s Scorer) Times(weight int) Scorer {
	switch {
	case weight < 0:
		return invalidScorer("weight is %d, expected a value >= 0", weight)
	case weight == 0:
		return Scorer{err: s.err}
	}
	s.terms = slices.Clone(s.terms)
	for i := range s.terms {
		// A product that saturates is rejected by NewPlacer.
		s.terms[i].Weight, _ = checked.MulDiv(s.terms[i].Weight, int64(weight), 1)
	}
	return s
}

// DefaultProfile returns the scorers of kube-scheduler's default profile, with
// its weights: TaintToleration 3; NodeAffinity, TopologySpread and
// InterPodAffinity 2; LeastAllocated and BalancedAllocation 1. It lacks ImageLocality, because a
// cluster does not record images.
func DefaultProfile() Scorer {
	return Sum(preferenceScorers(), TopologySpread().Times(2), LeastAllocated(nil), BalancedAllocation())
}

// PackingProfile returns a profile that packs nodes. Replacing LeastAllocated with
// MostAllocated in the default profile does not pack, because soft spread outweighs it. Here
// MostAllocated, over CPU, memory and [fit.GPU] with weights 1, 1 and 4, replaces both resource
// scorers. Affinity and taints keep their relative weights, and soft spread only breaks ties.
func PackingProfile() Scorer {
	packing := MostAllocated(Weights{"cpu": 1, "memory": 1, fit.GPU: 4})
	// With the factor 101, one point of another scorer outweighs all 100 of TopologySpread.
	return Sum(Sum(preferenceScorers(), packing.Times(2)).Times(101), TopologySpread())
}

func preferenceScorers() Scorer {
	return Sum(TaintToleration().Times(3), NodeAffinity().Times(2), InterPodAffinity(InterPodOptions{}).Times(2))
}

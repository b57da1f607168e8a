package score

import (
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/score/internal/plugins"
)

// Func returns a scorer that calls f for every feasible node at each decision. To be comparable
// with the built-in scorers, f should return 0 to 100; values outside the range of an int32 are
// clamped. f may query the cluster, but must not change it or use the placer.
func Func(f func(fit.Shape, fit.NodeID) int64) Scorer {
	if f == nil {
		return invalidScorer("function is nil")
	}
	return newScorer(plugins.Func(f))
}

// Column returns a scorer that gives node n the points (*points)[n.Index()], or 0
// if the slice is too short, clamped as by [Func]. It reads the slice at each
// decision, so the caller may change or grow it in between.
func Column(points *[]int64) Scorer {
	if points == nil {
		return invalidScorer("column is nil")
	}
	return Func(func(_ fit.Shape, n fit.NodeID) int64 {
		if i := n.Index(); i < len(*points) {
			return (*points)[i]
		}
		return 0
	})
}

// NodeLocal returns s marked as cacheable. The caller guarantees that the points of each [Func] and
// [Column] in s change only when that node changes in the cluster, or when the caller calls
// [Placer.Invalidate].
func (s Scorer) NodeLocal() Scorer {
	s.terms = slices.Clone(s.terms)
	for i := range s.terms {
		s.terms[i].Volatile = false
	}
	return s
}

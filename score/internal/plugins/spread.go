package plugins

import (
	"math"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/framework"
)

// TopologySpread returns the term for score.TopologySpread.
func TopologySpread() framework.Term {
	return framework.RelativeTerm(func() framework.RelativeScorer { return new(topologySpread) })
}

type topologySpread struct {
	cluster *state.Cluster
	shape   int
	scratch bitset.Set

	handle    state.Handle // of the shape
	hostCache hostCache
}

func (s *topologySpread) Prepare(c *state.Cluster, shape *state.Shape) (int64, bool) {
	s.cluster, s.shape, s.handle = c, shape.ID, shape.Handle
	return 0, c.InterPodIndex().SoftSpreadCount(shape.ID) == 0
}

func (s *topologySpread) ScoreNodes(p *framework.Partition) {
	rules, tags := s.cluster.InterPodIndex(), s.cluster.MatchIndex()
	for i := range rules.SoftSpreadCount(s.shape) {
		if constraint := rules.SoftSpread(tags, s.shape, i); !constraint.KeyOptional {
			p.Restrict(constraint.Key.Has)
		}
	}
	// Each constraint adds to a node exactly once, in order, so that the sums round as in
	// Kubernetes.
	for i := range rules.SoftSpreadCount(s.shape) {
		constraint := rules.SoftSpread(tags, s.shape, i)
		weight, skewOffset := portableLog(constraint.CountDomains(p.Nodes(), tags, &s.scratch)+2), float64(constraint.MaxSkew-1)
		s.scratch.CopyFrom(constraint.Key.Has)
		unoccupied := s.scratch
		valueOf := func(count int64) float64 { return float64(float64(count)*weight) + skewOffset }
		if constraint.PerNode {
			s.addHosts(p, i, constraint.Term, unoccupied, valueOf)
		} else {
			rules.VisitSpreadCounts(s.shape, i, func(d interpod.Domain, count int64) {
				p.AddToDomain(tags, d, valueOf(count))
				tags.Labels.RemoveFrom(unoccupied, d.ID)
			})
		}
		p.AddToSet(unoccupied, skewOffset)
	}
	minSum, maxSum := p.MinMax()
	minValue, maxValue := int64(math.Round(minSum)), int64(math.Round(maxSum))
	p.Normalize(func(sum float64) int64 {
		if maxValue == 0 {
			return 100
		}
		return 100 * (maxValue + minValue - int64(math.Round(sum))) / maxValue
	})
}

// portableLog returns the natural logarithm of n >= 1, to within a few units in the last
// place. Unlike math.Log it gives the same bits on every platform.
func portableLog(n int) float64 {
	m, exp := math.Frexp(float64(n))
	if m < math.Sqrt2/2 {
		m, exp = m+m, exp-1
	}
	// ln m = 2(z + z^3/3 + z^5/5 + ...), and |z| < 0.18.
	z := (m - 1) / (m + 1)
	square, series := float64(z*z), 0.0
	for k := 23.0; k > 0; k -= 2 {
		series = float64(series*square) + 1/k
	}
	return float64(float64(exp)*math.Ln2) + float64((z+z)*series)
}

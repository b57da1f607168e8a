package plugins

import (
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/match"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/framework"
)

// NodeAffinity returns the term for score.NodeAffinity.
func NodeAffinity() framework.Term {
	return framework.RelativeTerm(func() framework.RelativeScorer { return new(nodeAffinity) })
}

type nodeAffinity struct {
	cluster *state.Cluster
	shape   *state.Shape
	matches bitset.Set
	scratch state.Scratch
}

func (a *nodeAffinity) Prepare(c *state.Cluster, s *state.Shape) (int64, bool) {
	a.cluster, a.shape = c, s
	return 0, len(s.Preferred) == 0
}

func (a *nodeAffinity) ScoreNodes(p *framework.Partition) {
	for i := range a.shape.Preferred {
		a.matches.CopyFrom(p.Nodes())
		a.cluster.MatchIndex().Filter(a.matches, &a.shape.Preferred[i], &a.scratch)
		p.AddToSet(a.matches, float64(a.shape.Spec.Preferred[i].Weight))
	}
	_, maxValue := p.MinMax()
	p.Normalize(func(sum float64) int64 { return 100 * int64(sum) / max(int64(maxValue), 1) })
}

// TaintToleration returns the term for score.TaintToleration.
func TaintToleration() framework.Term {
	return framework.RelativeTerm(func() framework.RelativeScorer { return new(taintToleration) })
}

// taintToleration counts each node's soft taints once per node generation, and subtracts those that
// the current request tolerates. This is fast in the common case: an autoscaler gives each
// scale-down candidate a taint with a distinct value, and few requests tolerate any.
type taintToleration struct {
	cluster        *state.Cluster
	nodeGeneration state.Handle
	taints         []int
	atLeast        []bitset.Set // atLeast[i] is the nodes with more than i soft taints
	tolerated      []int
}

func (t *taintToleration) Prepare(c *state.Cluster, s *state.Shape) (int64, bool) {
	t.cluster, t.tolerated = c, t.tolerated[:0]
	if t.nodeGeneration != c.NodeGeneration() {
		t.countTaints()
	}
	if len(t.taints) > 0 && s.Spec.Tolerations.MayTolerate(match.PreferNoSchedule) {
		for _, id := range t.taints {
			if s.Spec.Tolerations.Tolerate(c.MatchIndex().Taints.Tag(id)) {
				t.tolerated = append(t.tolerated, id)
			}
		}
	}
	return 100, len(t.tolerated) == len(t.taints)
}

func (t *taintToleration) countTaints() {
	tags := t.cluster.MatchIndex()
	t.nodeGeneration, t.taints, t.atLeast = t.cluster.NodeGeneration(), t.taints[:0], t.atLeast[:0]
	for id := range tags.Taints.Span() {
		if !tags.IsUntolerated(id, true, nil) {
			continue
		}
		t.taints = append(t.taints, id)
		for node := range tags.Taints.Nodes(id) {
			n := 0
			for n < len(t.atLeast) && t.atLeast[n].Has(node) {
				n++
			}
			if n == len(t.atLeast) {
				containers.Resize(&t.atLeast, n+1)
				t.atLeast[n].Reset(len(t.cluster.LiveNodes()))
			}
			t.atLeast[n].Add(node)
		}
	}
}

func (t *taintToleration) ScoreNodes(p *framework.Partition) {
	for _, nodes := range t.atLeast {
		p.AddToSet(nodes, 1)
	}
	for _, id := range t.tolerated {
		framework.AddToTagged(p, &t.cluster.MatchIndex().Taints, id, -1)
	}
	_, maxValue := p.MinMax()
	p.Normalize(func(taints float64) int64 { return 100 - 100*int64(taints)/max(int64(maxValue), 1) })
}

// InterPodAffinity returns the term for score.InterPodAffinity.
func InterPodAffinity(requiredWeight int64, onlyIfPreferring bool) framework.Term {
	return framework.RelativeTerm(func() framework.RelativeScorer {
		return &interPodAffinity{requiredWeight: requiredWeight, onlyIfPreferring: onlyIfPreferring}
	})
}

type interPodAffinity struct {
	requiredWeight   int64
	onlyIfPreferring bool
	cluster          *state.Cluster
	shape            int
}

func (a *interPodAffinity) Prepare(c *state.Cluster, s *state.Shape) (int64, bool) {
	a.cluster, a.shape = c, s.ID
	return 0, a.onlyIfPreferring && !c.InterPodIndex().HasPreferredTerms(s.ID) || !c.InterPodIndex().HasAffinityScore(s.ID)
}

func (a *interPodAffinity) ScoreNodes(p *framework.Partition) {
	a.cluster.InterPodIndex().VisitAffinityWeights(a.shape, a.requiredWeight, func(d interpod.Domain, weight int64) {
		p.AddToDomain(a.cluster.MatchIndex(), d, float64(weight))
	})
	minValue, maxValue := p.MinMax()
	p.Normalize(func(sum float64) int64 { return int64(100 * ((sum - minValue) / max(maxValue-minValue, 1))) })
}

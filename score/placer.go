package score

import (
	"fmt"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/selection"
)

// Options configures a [Placer]. The zero value is the default.
type Options struct {
	// RandomTies breaks each decision's ties at random, reproducibly for a given Seed.
	// Otherwise the node with the lowest [fit.NodeID.Index] wins.
	RandomTies bool
	Seed       uint64

	// CacheBytes limits the memory for cached scores, which take about 9 bytes per node for each
	// shape. Zero means 64 MiB, or 512 bytes per node if that is more. A negative value disables
	// the cache.
	CacheBytes int
}

// A Placer filters and ranks the nodes of one cluster. It only reads the cluster, and detects
// changes made between its calls. It holds scratch space and a cache, so each goroutine needs
// its own. Create one with [NewPlacer].
type Placer struct {
	cluster  *state.Cluster
	selector selection.Selector
}

// A Ranked is a node that a shape fits, with the devices that it would get there.
type Ranked struct {
	fit.Pick

	// Points is the weighted sum of the scorers' points, by which nodes are ranked. It is an
	// integer for Kubernetes' scorers. [Placer.Score] returns the weighted mean instead.
	Points float64
}

// NewPlacer returns a placer for cluster c. It returns an error that wraps [fit.ErrInvalid] if c
// is nil or s was created with invalid arguments.
func NewPlacer(c *fit.Cluster, s Scorer, o Options) (*Placer, error) {
	if c == nil {
		return nil, fmt.Errorf("%w cluster: got nil, expected a cluster from fit.NewCluster", fit.ErrInvalid)
	}
	if s.err != nil {
		return nil, s.err
	}
	p := &Placer{cluster: (*state.Cluster)(c)}
	if err := p.selector.Init(p.cluster, s.terms, selection.Options(o)); err != nil {
		return nil, err
	}
	return p, nil
}

// SetFilter restricts subsequent decisions to the nodes that f allows. The placer reads f.Nodes
// at each decision. It calls f.Allow for nodes in rank order and stops when it has enough, so
// scores that are normalized over the feasible nodes ignore Allow.
func (p *Placer) SetFilter(f fit.Filter) { p.selector.Filter = f }

// Filter returns the filter that [Placer.SetFilter] set.
func (p *Placer) Filter() fit.Filter { return p.selector.Filter }

// Invalidate reports that the points of a [Scorer.NodeLocal] scorer have changed for node n, or
// for all nodes if n is the zero NodeID.
func (p *Placer) Invalidate(n fit.NodeID) {
	if n == (fit.NodeID{}) {
		p.selector.InvalidateAll()
	} else {
		p.selector.Invalidate(n.Index())
	}
}

// Best returns the node with the most points among those that s fits and the filter allows, with
// the devices to use there. It returns false if there is no such node or s is stale;
// [fit.Cluster.Explain] gives the reasons, other than the filter. [Options] defines the
// tie-break. Best reserves nothing: pass the pick to [fit.Cluster.Place].
func (p *Placer) Best(s fit.Shape) (fit.Pick, bool) {
	if shape := p.resolveShape(s); shape != nil {
		if best := p.selector.Rank(shape, 1); len(best) > 0 {
			return p.selector.Pick(shape, best[0].Node), true
		}
	}
	return fit.Pick{}, false
}

// AppendTop appends to dst up to k of the nodes that s fits and the filter allows, best first.
// Ties are broken as in [Placer.Best].
func (p *Placer) AppendTop(dst []Ranked, s fit.Shape, k int) []Ranked {
	if shape := p.resolveShape(s); shape != nil && k > 0 {
		return p.appendRanked(dst, shape, p.selector.Rank(shape, k))
	}
	return dst
}

// AppendScores appends to dst every node that s fits and the filter allows, with its points, in
// order of [fit.NodeID.Index].
func (p *Placer) AppendScores(dst []Ranked, s fit.Shape) []Ranked {
	if shape := p.resolveShape(s); shape != nil {
		return p.appendRanked(dst, shape, p.selector.ScoreAll(shape))
	}
	return dst
}

// Score returns the score of node n from 0 to 100, and whether s fits n and the filter allows it.
// The score is the weighted mean of the scorers' points, rounded down. It is for a framework that
// runs its own loop over nodes, such as kube-scheduler's.
//
// Score reads only n, unless the request has preferences whose points are normalized over the
// feasible nodes. Each call then costs about half a decision, and one call of
// [Placer.AppendScores] is faster. Like every method it writes to the placer, so goroutines that
// score nodes in parallel must not share one.
func (p *Placer) Score(s fit.Shape, n fit.NodeID) (int64, bool) {
	shape, node := p.resolveShape(s), p.cluster.NodeIndex(state.Handle(n))
	if shape == nil || node == state.None {
		return 0, false
	}
	return p.selector.ScoreNode(shape, node)
}

// resolveShape returns the shape that s refers to, or nil if s is stale.
func (p *Placer) resolveShape(s fit.Shape) *state.Shape {
	if p.cluster == nil {
		panic("score: a Placer must be made by NewPlacer")
	}
	return p.cluster.Shape(state.Handle(s))
}

func (p *Placer) appendRanked(dst []Ranked, shape *state.Shape, nodes []selection.ScoredNode) []Ranked {
	for _, n := range nodes {
		dst = append(dst, Ranked{p.selector.Pick(shape, n.Node), p.selector.Points(n.Total)})
	}
	return dst
}

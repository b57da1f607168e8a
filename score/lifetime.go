package score

import (
	"github.com/snug/snug/fit"
	"github.com/snug/snug/score/internal/plugins"
)

// EndTogether prefers the node whose time of becoming empty the request would delay least, so that
// work that ends at similar times shares a node. Add it to a scorer that packs. It reads the
// request's lifetime from [Placer.SetLifetime], and the placements' lifetimes from
// [fit.Cluster.SetLifetime].
//
// A node loses 120 points for each doubling by which the request outlasts the node's work, and 1
// point for each doubling by which that work outlasts the request. An hour is added to both
// durations first, so that differences of minutes are ignored. [Placer.Score] maps the points to 0
// to 100.
//
// Estimates may be wrong. A placement is assumed to continue for at least an eighth of its age and,
// once past its End, for at least half the time that it is overdue. A placement with only a Start
// is overdue from then. A placement without a lifetime, such as a daemon, is ignored.
func EndTogether() Scorer { return newScorer(plugins.EndTogether()) }

// SetLifetime sets the lifetime of the request in subsequent decisions, for [EndTogether]. l.Start
// is the current time, and l.End is the request's expected end. With a zero End, which is the
// initial value, EndTogether gives every node 0.
func (p *Placer) SetLifetime(l fit.Lifetime) { p.selector.SetLifetime(l) }

package plugins

import (
	"math"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/framework"
)

// EndTogether returns the term for score.EndTogether.
func EndTogether() framework.Term {
	term := framework.NodeTerm(func() framework.NodeScorer { return new(endTogether) })
	term.Volatile = true
	return term
}

// These values performed best on Azure's and Alibaba's timed traces, over exact and noisy
// estimates.
const (
	latePoints         = 120   // lost for each doubling by which the request outlasts the node's work
	earlyPoints        = 1     // lost for each doubling by which that work outlasts the request
	graceSeconds       = 3600  // added to both durations
	minAgeFraction     = 0.125 // a placement continues for at least this fraction of its age,
	minOverdueFraction = 0.5   // and for this fraction of the time since its expected end
)

// endTogether implements EndTogether. It updates the earliest and latest times of each node's
// placements from the cluster's change log. Times are in Unix seconds.
type endTogether struct {
	now, duration float64
	hasEnd        bool
	version       uint64

	logCursor uint64 // position in the cluster's change log
	nodes     []nodeTimes
}

type nodeTimes struct{ firstStart, firstEnd, lastEnd float64 }

func unixSeconds(t time.Time) float64 { return float64(t.Unix()) + float64(t.Nanosecond())/1e9 }

func (e *endTogether) SetLifetime(l fit.Lifetime) {
	e.now, e.hasEnd = unixSeconds(l.Start), !l.End.IsZero()
	e.duration = max(unixSeconds(l.End)-e.now, 0)
	e.version++
}

func (e *endTogether) Prepare(c *state.Cluster, _ *state.Shape) uint64 {
	log := c.ChangeLog()
	if len(e.nodes) != c.NodeSpan() || !log.Covers(e.logCursor) {
		containers.Resize(&e.nodes, c.NodeSpan())
		for node := range c.LiveNodes().All() {
			e.readLifetimes(c, node)
		}
		e.logCursor = log.Position()
	}
	for ; e.logCursor < log.Position(); e.logCursor++ {
		if node := log.At(e.logCursor); c.LiveNodes().Has(node) {
			e.readLifetimes(c, node)
		}
	}
	return e.version
}

func (e *endTogether) readLifetimes(c *state.Cluster, node int) {
	const never = 1e30
	n := nodeTimes{never, never, -never}
	for p := range c.PlacementsOn(node) {
		l := c.Lifetime(p)
		if l.End.IsZero() {
			l.End = l.Start
		}
		if !l.Start.IsZero() {
			n.firstStart = min(n.firstStart, unixSeconds(l.Start))
		}
		if !l.End.IsZero() {
			n.firstEnd, n.lastEnd = min(n.firstEnd, unixSeconds(l.End)), max(n.lastEnd, unixSeconds(l.End))
		}
	}
	e.nodes[node] = n
}

func (e *endTogether) Score(node int) int64 {
	if !e.hasEnd {
		return 0
	}
	n := &e.nodes[node]
	remainingSeconds := max(n.lastEnd-e.now, float64(minAgeFraction*(e.now-n.firstStart)), float64(minOverdueFraction*(e.now-n.firstEnd)), 0)
	doublings := approximateLog2Ratio(remainingSeconds+graceSeconds, e.duration+graceSeconds)
	return -int64(max(latePoints*doublings, -earlyPoints*doublings))
}

// approximateLog2Ratio returns log2(to/from) within 0.09, for positive arguments. It interpolates
// linearly between powers of two, so unlike math.Log2 it gives the same result on every platform.
func approximateLog2Ratio(from, to float64) float64 {
	const mantissaBits = 52
	return float64(int64(math.Float64bits(to)-math.Float64bits(from))) / (1 << mantissaBits)
}

// NormalizeScore gives 50 to a request that outlasts a node's work about fourfold.
func (*endTogether) NormalizeScore(points int64) int64 {
	const pointsAt50 = 2 * latePoints
	return 100 * pointsAt50 / (pointsAt50 - points)
}

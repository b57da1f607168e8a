// Package framework defines the contract between the scorers, in packages plugins and
// lookahead, and the search for the best node, in package selection.
//
// A scorer implements [NodeScorer] or [RelativeScorer]. The other interfaces are optional
// extensions of NodeScorer, which package selection detects by type assertion. Nodes are
// identified by their index in the cluster's columns.
package framework

import (
	"math"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/kernel"
	"github.com/snug/snug/internal/state"
)

// A Term is one term of a weighted sum of scorers. Exactly one of its constructors is set.
// Each selector calls it once, to get an instance with its own scratch space.
type Term struct {
	NewNodeScorer     func() NodeScorer
	NewRelativeScorer func() RelativeScorer
	Weight            int64
	FixedPoint        bool  // scores are in units of 1/FixedPointOne of a point
	MaxAbsScore       int64 // the limit on the absolute value of a score
	Volatile          bool  // scores can change without notice, and must not be cached
	SlowBounds        bool  // its UpperBounder does not use vector kernels, so caching is worthwhile sooner
}

// FixedPointOne is one point of a term that has FixedPoint set.
const FixedPointOne = 1 << 20

// NodeTerm returns a term of weight 1 for a scorer whose scores fit in an int32.
func NodeTerm(newScorer func() NodeScorer) Term {
	return Term{NewNodeScorer: newScorer, Weight: 1, MaxAbsScore: math.MaxInt32}
}

// RelativeTerm returns a term of weight 1 for a relative scorer.
func RelativeTerm(newScorer func() RelativeScorer) Term {
	return Term{NewRelativeScorer: newScorer, Weight: 1, MaxAbsScore: 100}
}

// A NodeScorer computes a score that depends only on one node, the shape and a version,
// so the score can be cached.
type NodeScorer interface {
	// Prepare starts a decision for shape s. The version changes whenever all earlier scores
	// become invalid.
	Prepare(c *state.Cluster, s *state.Shape) (version uint64)

	// Score returns the score of a node that the shape fits.
	Score(node int) int64
}

// A RelativeScorer computes scores that are normalized over the feasible nodes, like a
// kube-scheduler plugin with a NormalizeScore step.
type RelativeScorer interface {
	// Prepare starts a decision for shape s. If every node will get the same score, it returns
	// that score and true.
	Prepare(c *state.Cluster, s *state.Shape) (score int64, constant bool)

	// ScoreNodes sets the value of each node in p, initially zero, to an integer from 0 to 100.
	ScoreNodes(p *Partition)
}

// An UpperBounder can bound the scores of all nodes much faster than it can compute them. If
// every cacheable term is an UpperBounder, only the nodes whose bounds could win are scored.
type UpperBounder interface {
	// CanBound reports whether AddUpperBounds supports the prepared shape.
	CanBound() bool

	// AddUpperBounds adds to bounds[n], for each n in nodes, multiplier times a finite value that
	// is at least n's score. It may also add such values for other nodes. It returns a limit on
	// the absolute values. The shape may not fit the devices of some of the nodes.
	AddUpperBounds(bounds []float32, nodes bitset.Set, multiplier float32) (maxAbs float32)
}

// A Prefilterer can program a vector kernel to skip the nodes that cannot fit or cannot reach a
// minimum score. It is used only if the scorer is the sole cacheable term, and CanBound is true.
type Prefilterer interface {
	// ConfigurePrefilter programs p for the prepared shape.
	ConfigurePrefilter(p *kernel.Prefilter)

	// SetMinScore makes p pass every node that may reach minScore, which is positive. It reports
	// whether any node can reach it.
	SetMinScore(p *kernel.Prefilter, minScore int64) bool
}

// A Pruner can stop scoring a node early when the node cannot win.
type Pruner interface {
	// ScoreAtLeast returns node's score. If that is below minScore, it may return any value
	// below minScore.
	ScoreAtLeast(node int, minScore int64) int64
}

// A ChangeLogger has scores that can change on nodes that the cluster did not log.
type ChangeLogger interface {
	// ChangeLog returns the log of those nodes, which is current as of the last Prepare.
	ChangeLog() *state.ChangeLog
}

// A DeviceChooser has scores that assume particular devices. In a sum, the first one chooses.
type DeviceChooser interface {
	// ChooseDevices returns the devices on node, or the zero grant to let the cluster choose.
	ChooseDevices(node int) gpu.Grant
}

// A Normalizer has scores outside 0 to 100, and a better mapping to that range than clamping.
type Normalizer interface {
	NormalizeScore(score int64) int64
}

// A LifetimeScorer has scores that depend on the lifetime of the request.
type LifetimeScorer interface {
	SetLifetime(l fit.Lifetime)
}

// AddColumnBounds adds multiplier times points, a column of integers from 0 to 100, to the bounds
// of nodes. It implements [UpperBounder] for a scorer that stores its scores.
func AddColumnBounds(bounds []float32, nodes bitset.Set, points []float32, multiplier float32) {
	terms := [...]kernel.Term{{Load: points, Unit: points, Weight: 1}}
	(&kernel.Mean{Terms: terms[:], Sign: 1, Gain: multiplier}).AddTo(bounds, nodes)
}

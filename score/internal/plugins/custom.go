package plugins

import (
	"math"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/framework"
)

// Func returns the term for score.Func.
func Func(f func(fit.Shape, fit.NodeID) int64) framework.Term {
	term := framework.NodeTerm(func() framework.NodeScorer { return &funcScorer{f: f} })
	term.Volatile = true
	return term
}

type funcScorer struct {
	f       func(fit.Shape, fit.NodeID) int64
	cluster *state.Cluster
	shape   fit.Shape
}

func (fs *funcScorer) Prepare(c *state.Cluster, s *state.Shape) uint64 {
	fs.cluster, fs.shape = c, fit.Shape(s.Handle)
	return 0
}

func (fs *funcScorer) Score(node int) int64 {
	return min(max(fs.f(fs.shape, fit.NodeID(fs.cluster.NodeHandle(node))), -math.MaxInt32), math.MaxInt32)
}

package timed

import (
	"errors"
	"fmt"
	"math"

	"github.com/snug/snug/internal/traces/replay"
)

// MaxNodes is the largest cluster that an experiment may need.
const MaxNodes = 100_000

// An Experiment says how a trace and a seed become the input of a run.
type Experiment struct {
	Trace   Trace
	Machine Machine
	Overlay int // see [Trace.Overlay]; at least 1
	Sample  int // see [Trace.Sample]; at least 1

	// Size is the nodes as a multiple of [Trace.Peak], or 0 for an elastic cluster.
	Size float64

	// NodeCount, if positive, is the number of nodes, and Size is ignored.
	NodeCount int
}

// Draw returns the jobs for seed, without those that fit no machine, and the node count to play
// them on, which is 0 for an elastic cluster.
func (e Experiment) Draw(seed uint64) (t Trace, nodes int, err error) {
	switch {
	case e.Overlay < 1:
		return t, 0, fmt.Errorf("overlay %d: expected 1 or more", e.Overlay)
	case e.Sample < 1:
		return t, 0, fmt.Errorf("sample %d: expected 1 or more", e.Sample)
	case e.NodeCount < 0 || e.NodeCount > MaxNodes:
		return t, 0, fmt.Errorf("node count %d: expected 1 to %d", e.NodeCount, MaxNodes)
	case !(e.Size >= 0):
		return t, 0, fmt.Errorf("size %v: expected 0 or more", e.Size)
	}
	if t = e.Trace.Fitting(e.Machine); len(t.Jobs) == 0 {
		return t, 0, errors.New("no job fits the machine")
	}
	t = t.Sample(e.Sample, seed)
	switch {
	case len(t.Jobs) == 0:
		return t, 0, fmt.Errorf("sample %d leaves no job with seed %d: it keeps one app in so many", e.Sample, seed)
	case e.Overlay > replay.MaxArrivals/len(t.Jobs):
		return t, 0, fmt.Errorf("overlay %d takes more than %d arrivals", e.Overlay, replay.MaxArrivals)
	}
	t = t.Overlay(e.Overlay, seed)
	if e.NodeCount > 0 {
		return t, e.NodeCount, nil
	}
	peak := float64(t.Peak(e.Machine))
	if need := max(e.Size, 1) * peak; need > MaxNodes {
		return t, 0, fmt.Errorf("the jobs need %.0f nodes at size %v, and the limit is %d", need, e.Size, MaxNodes)
	}
	if e.Size > 0 {
		nodes = max(int(math.Round(e.Size*peak)), 1)
	}
	return t, nodes, nil
}

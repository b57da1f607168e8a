package executor

import (
	"slices"
)

// Progress is what a run has achieved; see repack.Progress.
type Progress struct {
	Freed, Draining, Relieved []string
	HasCapacity               bool
	StartedCount              int
	Completed                 []CompletedMove
	Failures                  []Failure
	Degraded                  []Degradation
}

// A CompletedMove is a move whose To is the node that its replacement is on.
type CompletedMove struct {
	Move
	Wave     int
	Handover bool
}

// A Failure has the fields of repack.Setback, and converts to it.
type Failure struct{ Node, ID, Reason, Replacement string }

// A Degradation has the fields of repack.Degradation, and converts to it.
type Degradation struct{ Workload, ID, Replacement string }

// Progress returns the state of the run as of the last view.
func (e *Executor) Progress() Progress {
	p := Progress{Relieved: slices.Clone(e.relieved), HasCapacity: e.finished && len(e.members) > 0, StartedCount: len(e.started), Failures: slices.Clone(e.failures)}
	for _, node := range e.nodes {
		if e.emptied[node] {
			p.Freed = append(p.Freed, node)
		} else {
			p.Draining = append(p.Draining, node)
		}
	}
	for _, m := range e.started {
		switch {
		case m.isDegraded():
			p.Degraded = append(p.Degraded, Degradation{m.ownerKey, m.ID, m.replacementID()})
		case m.completed:
			p.Completed = append(p.Completed, CompletedMove{Move{ID: m.ID, From: m.From, To: m.replacement.node}, m.wave, m.handover})
		}
	}
	return p
}

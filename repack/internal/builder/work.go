package builder

import (
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
)

// The work of each operation, in approximate nanoseconds, as measured on clusters of 500 to 5,000
// nodes.
const (
	copyWork  = 20  // for each item and node, to copy the cluster
	startWork = 600 // to start a move and end it
	checkWork = 100 // to check whether a move may start
	itemWork  = 25  // to evaluate one item of a node
	ScanWork  = 4   // to skip a node that lacks capacity
	scoreWork = 8   // for each node, for a scheduler to choose one
)

// RestartWork returns the cost of starting a simulation.
func RestartWork(snap *snapshot.Snapshot) int64 {
	return copyWork * int64(len(snap.Items)+len(snap.Nodes))
}

// MoveWork returns the cost of simulating a move.
func MoveWork(q *ordering.Sequencer) int64 {
	if q.ChoosesDestinations() {
		return startWork
	}
	return 2*startWork + scoreWork*int64(len(q.Snapshot.Nodes))
}

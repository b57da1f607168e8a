package ordering

import (
	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/topology"
)

// A Plan is the result of a goal: a repack.Plan with indexes in place of names. Its nodes are those
// of the simulator, and it is valid until the simulator is used again.
type Plan struct {
	Added           []AddedNode
	Cordons         []Cordon // by wave
	Steps           []Step   // by wave
	Freed, Relieved []int32
	Members         []Member
	SkippedNodes    []SkippedNode

	Savings      int64 // in millionths
	Holes, Bound float64
	Truncated    bool
}

// A Cordon makes a node unschedulable from a wave on.
type Cordon struct{ Node, Wave int32 }

// A Member is one of the pending requests that a plan clears capacity for, and its node.
type Member struct {
	topology.Member
	Shape    fit.Shape
	Priority int
}

// A SkippedNode says why a plan skips a node.
type SkippedNode struct {
	Node int32
	snapshot.Reason
}

// Reset empties the plan. It keeps the storage of all but Added and Steps, which
// belong to the sequencer.
func (p *Plan) Reset() {
	*p = Plan{Cordons: p.Cordons[:0], Freed: p.Freed[:0], Relieved: p.Relieved[:0], Members: p.Members[:0], SkippedNodes: p.SkippedNodes[:0]}
}

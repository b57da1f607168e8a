package repack

import (
	"fmt"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/topology"
)

// A Plan is a list of steps, each of which is valid once the earlier ones are done. To execute one:
//
//  1. Add the nodes in Added, as [NodeType.AddTo] does.
//  2. For each wave, set the Cordons that are due, and then make its Moves: stop the items that
//     stop first or are preempted, start the replacements in the listed order, and once those are
//     ready, stop the other items.
//  3. Remove the Freed nodes, and remove the other cordons that step 2 set.
//  4. Place the Members, in order.
//
// To record a move in the cluster, pass its ID and new node to [fit.Cluster.Record]. For an item
// without an ID, release the placement and record another.
//
// The zero Plan does nothing. Reuse one to plan without allocating.
type Plan struct {
	Added   []Addition
	Cordons []Cordon // by wave
	Moves   []Move   // by wave
	Freed   []string // the nodes left with nothing but daemons
	Members []Member // the pending work, after [Planner.MakeRoom]

	// After [Planner.Rebalance], Thresholds holds its argument, and Relieved lists the nodes that the
	// plan brings within those thresholds.
	Thresholds map[string]int `json:",omitempty"`
	Relieved   []string       `json:",omitempty"`

	// SpendsHeadroom says that moves may take nodes above their ceilings. The plans of
	// [Planner.Drain] have it set.
	SpendsHeadroom bool

	// Savings is the price of the freed nodes minus that of the added nodes. Disruption is the sum
	// of [Item.Cost] over the moves.
	Savings, Disruption float64

	// Holes is the number of holes that [Planner.Defragment] gains.
	Holes float64

	// Bound is a value that no plan for the same goal and MaxMoves can beat, even one that ignores
	// the other limits and the order of moves. It is an upper bound on Savings for Consolidate and
	// Drain, an upper bound on Holes for Defragment, and a lower bound on the number of Moves for MakeRoom and Rebalance.
	Bound float64

	// CutShort says that the search was truncated: it ended without proving the plan optimal. A
	// larger work budget, or more time, might give a better plan.
	CutShort bool

	// Stays lists the skipped nodes. It says why each other candidate was not freed or, when
	// MakeRoom fails, why each node that is large enough could not be cleared. After Rebalance
	// it lists the nodes that are still overloaded.
	Stays []Stay

	// These let Verify check the rest of a partly executed plan against the state that it was made
	// for.
	initialConcentrations map[string]snapshot.Concentration // by workload
	reservedNodes         []string                          // by index in PlanOptions.Waiting
}

// Waves returns the number of the last wave, or 0 if nothing moves.
func (p *Plan) Waves() int {
	if len(p.Moves) == 0 {
		return 0
	}
	return p.Moves[len(p.Moves)-1].Wave
}

// reset empties the plan and keeps its storage.
func (p *Plan) reset() {
	clear(p.initialConcentrations)
	clear(p.Thresholds)
	*p = Plan{Added: p.Added[:0], Cordons: p.Cordons[:0], Moves: p.Moves[:0], Freed: p.Freed[:0],
		Members: p.Members[:0], Stays: p.Stays[:0], Thresholds: p.Thresholds, Relieved: p.Relieved[:0],
		initialConcentrations: p.initialConcentrations, reservedNodes: p.reservedNodes[:0]}
}

// recordConcentration saves the initial concentration of a moved item's workload, unless
// that is one replica in each zone, which any later state reaches too.
func (p *Plan) recordConcentration(snap *snapshot.Snapshot, item int) {
	workload := snap.Items[item].Workload
	if initial := snap.Workloads[workload].Initial; initial.PerZone > 1 {
		if p.initialConcentrations == nil {
			p.initialConcentrations = map[string]snapshot.Concentration{}
		}
		p.initialConcentrations[snap.WorkloadName(workload)] = initial
	}
}

// A Move takes an item to another node, or preempts it.
type Move struct {
	Wave int // from 1

	// ID is the caller's id of the item. [Planner.Verify] finds the item by it, or
	// by Placement if it is empty.
	ID        string
	Placement fit.Placement `json:"-"`

	// From and To name nodes. To may be an [Addition], and is empty if the item
	// is preempted.
	From, To string
	GPUs     gpu.Grant // its devices on To

	// StopFirst says that the item stops before its replacement starts.
	StopFirst bool

	// Handover says that the replacement must be ready before the item stops, because
	// its [Workload] can spare no replica.
	Handover bool
}

// String describes the move: "web-1: a -> b", or "web-1: preempted on a".
func (m Move) String() string {
	if m.To == "" {
		return fmt.Sprintf("%s: preempted on %s", snapshot.ItemName(m.ID, m.Placement), m.From)
	}
	return fmt.Sprintf("%s: %s -> %s", snapshot.ItemName(m.ID, m.Placement), m.From, m.To)
}

// A Cordon marks a node unschedulable while a plan runs, so that no other work takes the capacity
// that is being freed there.
type Cordon struct {
	Node string

	// Wave is the wave before which to set the cordon: 1, unless the plan first moves an item onto
	// the node. It may be one past the last wave.
	Wave int
}

// A Member is one of the pending requests that a plan clears capacity for, and its node. For a
// single request, Part and Rank are 0.
type Member struct {
	topology.Member
	Shape    fit.Shape
	Priority int    // as in [Pending]
	Node     string // the name of Pick.Node

	cluster *fit.Cluster // the cluster of Shape, if a planner made the member
	request *fit.Request // replaces Shape, if the member was decoded
}

// A Stay is a skipped node, and the reason why the plan skips it.
type Stay struct {
	Node  string
	Cause Cause

	// ID and Placement name the blocking item. They are zero if the cause concerns the whole node.
	ID        string
	Placement fit.Placement `json:"-"`
}

// String formats the reason as one line: "a: web-1 fits on no other node".
func (s Stay) String() string {
	if s.Placement == (fit.Placement{}) && s.ID == "" {
		return fmt.Sprintf("%s: %s", s.Node, s.Cause)
	}
	return fmt.Sprintf("%s: %s %s", s.Node, snapshot.ItemName(s.ID, s.Placement), s.Cause)
}

package repack

import (
	"cmp"
	"fmt"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

// PlanOptions configures a [Planner]. With the zero value every item may move, at no cost and with
// no limit, and every node may be freed.
//
// The planner calls the functions and reads the maps and node sets again for each plan, so their
// contents may change between plans. The functions must not modify the cluster.
type PlanOptions struct {
	// Item and Host describe each placement and each node. Nil gives the zero values.
	Item func(fit.Placement) Item
	Host func(fit.NodeID) Host

	// Objective is what Consolidate saves.
	Objective Objective

	// Candidates, if not nil, holds the only nodes that Consolidate may free.
	Candidates *fit.NodeSet

	// NoStepAside disables indirect moves: Consolidate and Drain do not move the items of a node
	// that stays in order to free capacity there. A group still moves as a whole.
	NoStepAside bool

	// Types lists the node types that Consolidate may add to replace more expensive nodes.
	Types []NodeType

	// Filter restricts the destinations among the cluster's nodes. AllowType, if not nil, does the
	// same for added nodes, given the index of their type.
	Filter    fit.Filter
	AllowType func(s fit.Shape, nodeType int) bool

	// Unwanted, if not nil, holds the excluded destinations: nodes on which no plan places anything,
	// such as those that are not ready. It differs from Filter only under EvictOnly: the scheduler
	// obeys Filter but may pick an excluded node, and the plan then omits that move.
	Unwanted *fit.NodeSet

	// Fabric defines the topology levels that a gang or a group names. It may be nil.
	Fabric *topology.Fabric

	// Groups holds the rules of each [Item.Group]. A group that is left out has the zero value.
	Groups map[string]Group

	// Budgets holds the disruption budgets that [Item.Budgets] names: how many items may be moved or
	// preempted in one wave. 0 means none. A budget is restored after each wave, except for what
	// preempted items and those with [Item.NoReturn] have consumed.
	Budgets map[string]int

	// Workloads holds the availability rules of each [Item.Workload]. A workload that
	// is left out has the zero value.
	Workloads map[string]Workload

	// ZoneLabel is the node label that names a node's zone, for the rules of a
	// [Workload]. Empty means [DefaultZoneLabel]. Nodes without it form one zone.
	ZoneLabel string

	// AllowDowntime lets a replica be evicted although its [Workload] can spare none and
	// it cannot be handed over. Such a workload moves one replica, or one group, at a time.
	AllowDowntime bool

	// AllowColocation lifts the rules of a [Workload] about nodes and zones.
	AllowColocation bool

	// Waiting holds a shape for each pending request that needs capacity soon. A plan
	// reserves capacity for each one that fits now, on a node that it then does not free.
	// [Planner.MakeRoom] ignores the entries that have a shape of its own pending work.
	Waiting []fit.Shape

	// MaxMoves limits the moves of a plan, including preemptions. MaxDraining limits the nodes to
	// free that are between their first move and their last in any wave. 0 means no limit.
	MaxMoves, MaxDraining int

	// MinNodes holds, by [Host.Pool], the minimum node count of a pool.
	MinNodes map[string]int

	// MaxFreed holds, by [Host.Pool], the maximum number of a pool's nodes that one plan frees,
	// regardless of the nodes that it adds. A pool that is left out has no limit.
	MaxFreed map[string]int

	// SurviveFailure lets Consolidate free nodes only if, afterwards, the items
	// of any one node fit on the others, headroom included.
	SurviveFailure bool

	// EvictOnly is for executors that cannot choose where an item restarts. Each
	// destination is then the one that a [score.Placer] with this Scorer picks
	// when the cordons are set and the items are evicted one by one, in the
	// order listed. The planner scores a private copy of the cluster.
	EvictOnly bool
	Scorer    score.Scorer

	// Work is the work budget of a search, in units of one to two nanoseconds. 0 selects a budget
	// from the size of the problem; 1 returns the first solution.
	Work int64

	// Seed seeds the search's pseudo-random choices.
	Seed uint64
}

// An Objective is what consolidation saves.
type Objective uint8

const (
	// LeastCost saves the sum of [Host.Price]. If no node has a price, nodes and
	// types are priced by capacity, so that one of average size costs 1.
	LeastCost Objective = iota

	// FewestNodes prices every node and type at 1.
	FewestNodes
)

// An Item describes how a placement may be moved; this package calls placements items. With the
// zero value it moves freely, and its replacement starts before it stops.
type Item struct {
	// A Pinned item is never moved, so its node is not freed.
	Pinned bool

	// Ending says that the item is about to end, so that a move would be wasted.
	// It is treated as pinned, except by [Planner.Drain] and [Planner.Evacuate].
	Ending bool

	// Preemptible lets [Planner.MakeRoom] preempt the item although it is Pinned or Ending. Other
	// items are always preemptible.
	Preemptible bool

	// NoReturn says that no replacement will become ready once the item is stopped, as with a pod
	// that has no controller. Its move consumes its Budgets for the rest of the plan.
	NoReturn bool

	// A Daemon is removed with its node: it neither moves nor keeps the node from being freed, even
	// if it is Pinned.
	Daemon bool

	// StopFirst says that the item and its replacement must never run at the same time.
	StopFirst bool

	// Cost is the cost of moving the item, in the unit of [Host.Price], from 0 to 1e9. Among plans
	// of equal cost, the one with fewer moves is better.
	Cost float64

	// Priority orders items for preemption: the lowest go first.
	Priority int

	// Items with the same Group, if it is not empty, all move in one wave, or
	// are all preempted, or all stay. See also [PlanOptions.Groups].
	Group string

	// Budgets names the entries of [PlanOptions.Budgets] that a move counts against.
	Budgets []string

	// Workload names the set of replicas that the item belongs to, and is a key of
	// [PlanOptions.Workloads]. If it is empty, as it should be for a batch job, no
	// availability rule applies. A Daemon is not counted as a replica.
	Workload string

	// Unready says that the item is not serving, so that it counts as unavailable.
	Unready bool

	// Handover says that the item can surge: a replacement can become ready before the
	// item stops. A plan uses that only where its [Workload] can spare no replica. It is
	// ignored for an item that has StopFirst, NoReturn or a Group.
	Handover bool

	// Shape, if it is not zero, is used for planning in place of the placement's own
	// shape, both on its current node and at its destination, and for pinned items and
	// daemons too. Set it where the replacement will differ from the running item. It
	// should request no less than the item holds now.
	Shape fit.Shape
}

// A Group holds the rules for the items that share an [Item.Group]. With the zero value they move
// or are preempted all together, and may go to any nodes.
type Group struct {
	// Min, if it is above 0, lets members be preempted individually while at least that many remain.
	// The group still moves only as a whole.
	Min int

	// Within, if it is not empty, is a level of [PlanOptions.Fabric]. A group that
	// moves ends up within one domain of it, which need not be the one that it left.
	Within string
}

// A Host holds the attributes of a node that a planner needs. With the zero value the node has no
// price, and is in the pool with the empty name.
type Host struct {
	// Price is what freeing the node saves, in any unit, from 0 to 1e9. It is
	// rounded to millionths.
	Price float64

	// Pool names the node pool that the node belongs to. The empty name is a pool too.
	Pool string
}

// validate returns an error for the first invalid option among those that cannot change between plans.
func (o *PlanOptions) validate() error {
	switch {
	case o.Objective > FewestNodes:
		return fmt.Errorf("%w PlanOptions.Objective: got %d, expected LeastCost or FewestNodes", fit.ErrInvalid, o.Objective)
	case o.MaxMoves < 0:
		return fmt.Errorf("%w PlanOptions.MaxMoves: got %d, expected a value >= 0", fit.ErrInvalid, o.MaxMoves)
	case o.MaxDraining < 0:
		return fmt.Errorf("%w PlanOptions.MaxDraining: got %d, expected a value >= 0", fit.ErrInvalid, o.MaxDraining)
	case o.Work < 0:
		return fmt.Errorf("%w PlanOptions.Work: got %d, expected a value >= 0", fit.ErrInvalid, o.Work)
	}
	return checkTypes(o.Types)
}

// toStageOptions returns the options in the form that the stages take.
func (o *PlanOptions) toStageOptions(types []snapshot.NodeType, levels []string) snapshot.Options {
	return snapshot.Options{
		Describer: (*optionsDescriber)(o), MinimizeNodeCount: o.Objective == FewestNodes, Types: types,
		// A scheduler rarely sends an evicted item to the node that an indirect move needs.
		NoIndirectMoves: o.NoStepAside || o.EvictOnly,
		Filter:          o.Filter, AllowType: o.AllowType, ExcludedDestinations: o.Unwanted, Fabric: o.Fabric, Levels: levels,
		Budgets: o.Budgets, MaxMoves: o.MaxMoves, MaxDraining: o.MaxDraining, MinNodes: o.MinNodes, MaxFreed: o.MaxFreed,
		SurviveFailure: o.SurviveFailure, Work: o.Work, Seed: o.Seed,
		ZoneLabel: cmp.Or(o.ZoneLabel, DefaultZoneLabel), AllowDowntime: o.AllowDowntime, AllowColocation: o.AllowColocation,
		Waiting: o.Waiting, Candidates: o.Candidates,
	}
}

// An optionsDescriber implements snapshot.Describer with the caller's functions.
type optionsDescriber PlanOptions

func (d *optionsDescriber) DescribeItem(p fit.Placement) snapshot.ItemSpec {
	if d.Item == nil {
		return snapshot.ItemSpec{}
	}
	return snapshot.ItemSpec(d.Item(p))
}

func (d *optionsDescriber) DescribeHost(n fit.NodeID) snapshot.HostSpec {
	if d.Host == nil {
		return snapshot.HostSpec{}
	}
	return snapshot.HostSpec(d.Host(n))
}

func (d *optionsDescriber) DescribeGroup(name string) snapshot.GroupSpec {
	return snapshot.GroupSpec(d.Groups[name])
}

func (d *optionsDescriber) DescribeWorkload(name string) snapshot.WorkloadSpec {
	return snapshot.WorkloadSpec(d.Workloads[name])
}

// buildDestinationFilter returns o.Filter, extended to reject the nodes of o.Unwanted.
func (o *PlanOptions) buildDestinationFilter() fit.Filter {
	excluded, allow := o.Unwanted, o.Filter.Allow
	if excluded == nil {
		return o.Filter
	}
	return fit.Filter{Nodes: o.Filter.Nodes, Allow: func(s fit.Shape, n fit.NodeID) bool {
		return !excluded.Has(n) && (allow == nil || allow(s, n))
	}}
}

// Package repack plans changes to a cluster: which nodes to add for new work, and which items to
// move in order to free nodes, clear capacity or relieve overload. It only reads the cluster, and
// returns plans as data. An item is a placement, such as a pod or a virtual machine.
//
// A [Packer] places new requests and finds the cheapest nodes to add for them. A [Planner] moves
// the items that are placed already:
//
//	planner, err := repack.NewPlanner(cluster, repack.PlanOptions{MaxMoves: 50})
//	var plan repack.Plan
//	err = planner.Consolidate(ctx, &plan)
//	// plan.Moves empties the nodes of plan.Freed; plan.Stays explains the other nodes.
//
// # Goals
//
//   - [Planner.Consolidate] frees the most cost or the most nodes, and replaces nodes with cheaper
//     ones. A [Tracker] adds thresholds and timers to it.
//   - [Planner.MakeRoom] finds the cheapest moves after which a request or a gang fits, and
//     preempts only as a last resort.
//   - [Planner.Rebalance] brings overloaded nodes below thresholds of usage.
//   - [Planner.Defragment] maximizes the free slots for a mix of requests, within a limit on moves.
//   - [Planner.Drain] empties the given nodes, and [Planner.CanLose] reports whether the other
//     nodes could take their items if they failed.
//   - [Planner.Evacuate] moves items off unhealthy GPUs.
//
// A [Preemptor] selects victims without moving anything, fast enough for a scheduler's loop. A
// [Stepper] executes a plan, also where a scheduler decides where each item restarts.
//
// A [Timeline] uses the expected end times of placements to find when a blocked gang can start,
// reserve that capacity, and backfill other work around it.
//
// # Plans are safe to execute
//
// Moves are grouped into waves. During its wave a move holds capacity on both its nodes, unless
// its [Item] stops first, and every step passes the whole filter of package fit at its turn. No item
// moves twice. [PlanOptions] holds the limits: pins, groups, disruption budgets, limits on moves,
// and pool sizes. Items that belong to a [Workload] also keep it available and spread out. If the
// cluster may have changed, pass a plan to [Planner.Verify] before each wave.
//
// # Searches are bounded
//
// Each search starts from the result of a greedy method, and only improves on it. It stops when it
// has proved its result optimal, when its work budget is exhausted, or when its context is done.
// The result is valid in every case, and comes with a bound on the optimum. The budget counts
// operations, not time, so equal input gives an equal result on any machine. A reused packer or
// planner allocates nothing.
package repack

// Package executor executes a plan in a closed loop, for repack.Stepper.
//
// A plan has a goal (nodes to empty or relieve, or capacity to clear) and moves that reach the goal if
// they are made in order. A scheduler rarely picks the planned destinations, so an [Executor]
// keeps the remaining moves only as a proof that the goal is still reachable. For each view of
// the cluster it
//
//  1. indexes the view (snapshot.go) and updates the moves in flight (active_move.go);
//  2. abandons the nodes that can no longer be emptied, or that pending work needs (goal.go);
//  3. replays the remaining moves and gives new destinations to those that no longer fit
//     (replay.go), and computes a new plan only if that fails (replan.go);
//  4. selects the next batch (batch.go), which must obey the budgets (limits.go) and the rules
//     of its workloads (workload.go), and must be schedulable whichever nodes the scheduler picks
//     (batch_safety.go);
//  5. sets the cordons (cordon.go) and soft taints (steering.go) that the batch needs, and starts
//     the batch once a view shows them.
//
// A run terminates because an abandoned node is never added to the goal again, the number of
// moves is capped, and every wait has a deadline.
//
// Between calls an Executor keeps only names, so each view may be of a different fit.Cluster.
//
// # Terms
//
// The package does not depend on Kubernetes, but its terms map onto it:
//
//   - An item is a bound pod, and its shape is the compiled form of its requests and constraints.
//   - Waiting work is the pending pods. A member is one of those that the plan makes room for.
//   - The source of a move is the pod that it evicts, and the replacement is the pod that the
//     controller creates for it. In a handover, the replacement is a surge pod, which starts first.
//   - An item stops first if its replacement is created only once it is gone, as in a StatefulSet.
//   - A unit is one move, or the moves of a gang. A batch is the units that start together.
//   - A replay simulates moves, in order, on a copy of the cluster.
//   - A soft taint is a PreferNoSchedule taint. A soft cordon is such a taint on a node to free.
package executor

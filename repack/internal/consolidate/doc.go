// Package consolidate frees nodes. Its input is a snapshot.Snapshot with the candidate nodes
// marked, and its output is an ordering.Plan.
//
// The search is an anytime algorithm. The incumbent starts as the empty plan and is replaced only
// by a better valid plan, so a cancelled call always has a result. The stages are:
//
//  1. A greedy drain empties one node at a time on a simulator, under every rule and option
//     (greedy.go, using package builder). It ranks the nodes by the resource that the bound finds
//     scarcest in their pool. If cordons change which moves are allowed, it must first choose the
//     set of nodes to cordon (cordons.go).
//  2. Package binpack searches for a better assignment, unless the cluster is large and the plan is
//     near the bound (search.go). Its result
//     counts only if package ordering can order the moves. Otherwise it provides destination hints for
//     another greedy drain.
//  3. If nodes hold only a few large items each, those items are repacked from scratch and the new
//     contents are assembled one node at a time (rebuild.go).
//  4. More greedy drains, in other node orders, use the rest of the work budget.
//
// A builder's moves are valid one at a time, so every prefix of them is a valid plan. That lets a
// plan be shortened until it survives a node failure (failover.go).
package consolidate

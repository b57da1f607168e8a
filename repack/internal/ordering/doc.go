// Package ordering makes moves safe to execute. Its input is a snapshot.Assignment, which says only
// where items end. Its output is a list of steps, grouped into waves.
//
// The [Simulator] applies moves to a copy of the cluster, with every check. The [Limiter] counts
// what a wave uses of the budgets and of MaxDraining. The [Sequencer] uses both for list
// scheduling: each wave takes, in order of rank, every move that can start. The [Pruner] then
// removes redundant moves.
//
// For example, take nodes of 10 CPUs that hold A{4} B{6,1} C{8}, and the assignment of the 4 to B
// and the 1 to C. The 4 does not fit while the 1 is on B, so wave 1 has only the 1. Its source
// stops when that wave ends, and wave 2 has the 4.
//
// In an evict-only plan a simulated scheduler selects each destination (scheduler.go).
package ordering

// Package defragment creates holes: capacity for more copies of the shapes of a mix. Its input is a
// snapshot.Snapshot and the mix, and its output is an ordering.Plan.
//
// As in package consolidate, the incumbent starts as the empty plan and is replaced only by a
// better valid plan. The stages are:
//
//  1. A greedy method creates one hole at a time on a builder, under every rule and option, starting
//     with the holes that need the fewest moves (greedy.go).
//  2. A large neighbourhood search improves that plan. Each step gives up one or two holes, and
//     tries to create others with the capacity and moves that this releases (search.go).
//  3. The builder replays the search's moves, and the greedy method uses the moves that remain
//     (planner.go).
//  4. If nodes hold only a few large items each, the moves of a consolidation are replayed in the
//     same way.
//
// For example, nodes of capacity 8 hold A{4} B{4,2} C{6}. No node's items can be moved directly to
// create a hole of 8. The search moves the 2 to C, and then A's 4 to B.
package defragment

// Package binpack solves variable-sized vector bin packing: it assigns items to priced bins at
// minimum cost. It serves both packing, where items start in no bin, and consolidation, where each
// item starts in a source bin and moves have a cost.
//
// [Solver.Solve] takes a [Problem] and returns a [Result] with a lower bound (package bound). A run
// has two phases.
//
// Construction builds an initial solution greedily. For packing it fills one bin at a time
// (fill.go, pattern.go). For consolidation it drains one bin at a time (drain.go), in each
// independent part of the cluster (partition.go). Each is restarted with other weights (restart.go).
//
// Improvement is a local search (improve.go). It changes the set of open bins to a cheaper one
// (neighborhood.go), which leaves some items in a queue. It then follows ejection chains until the
// queue is empty: a queued item enters a bin and ejects items of lower weight, which join the queue
// (exchange.go, eject.go). For example, with bins {6, 3} and {7} of size 10 and a queued 4, the 4
// ejects the 3, which then fits beside the 7. Redundant moves are undone (cleanup.go), the
// remaining moves must not form a dependency cycle (deadlock.go), and the caller's validator may
// reject some of them (validate.go). Where equal bins hold a few items each, package setcover
// replaces the local search (cover.go). Where classes are few and large, package colgen runs first
// (columns.go). Where there are several types and bins hold many items, a linear program over total
// capacities selects the bins first (fleet.go).
//
// The stages share an instance, which holds the data that is constant during a run, and a state,
// which holds the bin of each item and can undo changes.
//
// The solver knows only vectors of amounts. Every other constraint on whether an item may enter a
// bin reaches it through [Class] and [Rules]. A site is an existing bin or a bin type, that is,
// anything that has a capacity vector.
//
// Unless a comment says otherwise, tuning constants were chosen empirically on the benchmarks
// VectorPack and Pack (for packing) and Drifted (for consolidation).
package binpack

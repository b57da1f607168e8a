// Package rebalance plans moves that bring overloaded nodes below their thresholds.
//
// A plan is better if it leaves fewer nodes overloaded, then if it leaves less excess load, then
// if its moves cost less, and then if they are fewer. No move may take its destination above a
// threshold, so every move reduces the total excess, and repeated planning terminates.
//
// All plans are made on a builder.Builder, which checks every rule. The [Planner] first runs a few
// greedy strategies (greedy.go). It then improves the choice of items and destinations by ruin and
// recreate on plain load vectors (search.go, model.go), and replays the result on the builder.
package rebalance

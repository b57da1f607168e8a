// Package failover checks whether the items of failed nodes fit on the remaining nodes. Its input
// is a simulated cluster and the failed nodes, and its result is yes, no or unknown.
//
// Counting proves some cases infeasible: too few copies of one shape fit, or too little of one
// resource is free. Otherwise the items are placed by best fit decreasing, with backtracking. No
// other item moves, as in a real failure.
package failover

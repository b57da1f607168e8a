// Package lookahead implements FGD and LeastStranded, the scorers that evaluate a placement by
// what it leaves for a mix of expected requests.
//
// Both embed a lookaheadState, which tracks the mix (state.go), the node specs that it depends on
// (specs.go) and the current request's options on a node's devices (devices.go).
//
// LeastStranded assigns each node a loss, and scores a placement by the reduction in that loss.
// The loss combines stranded resources (stranded.go), the costs of rare nodes and of remainders
// (demand.go), holes for large requests (stranded_holes.go), and the cost of occupying a node
// that is likely to become empty (turnover.go).
package lookahead

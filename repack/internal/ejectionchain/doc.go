// Package ejectionchain frees capacity for a pending gang. Its input is a snapshot.Snapshot and the
// gang, and its output is an ordering.Plan.
//
// The method is a depth-first search over ejection chains, with iterative deepening and branch and
// bound. To fit an 8 on nodes of capacity 10 that hold A{4} B{6,1} C{8}, it ejects the 4 from A.
// The 4 fits nowhere, so it ejects the 1 from B in turn, and the 1 fits on C. A complete chain
// counts only once package ordering has ordered its moves.
package ejectionchain

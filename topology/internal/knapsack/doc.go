// Package knapsack chooses the hosts of a tree that fit a number of identical members in the fewest
// domains.
//
// The cost of a choice is a vector, compared lexicographically: the number of domains that it opens
// on each level, top first; the free slots in those domains, top first; and the penalty of its
// hosts. Each term is a sum over domains, so a tree knapsack finds the optimum (frontier.go).
// Unpruned, it would take hosts x members steps. Two reductions confine it to a small part of the
// tree.
//
// First, if one domain of some level fits all members, the optimum lies in one domain of the
// deepest such level. Those domains are the candidates (solver.go).
//
// Second, inside a candidate the domain counts are minimized one level at a time. Each level yields
// a Lagrangian bound that prunes most partial choices (stage.go). The bounds hold for any prices,
// so the heuristic that sets the prices affects only the speed.
package knapsack

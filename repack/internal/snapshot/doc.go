// Package snapshot is the first stage of every plan. It calls the caller's description of each item
// and node once, validates it, and stores it by index in a [Snapshot]. It also derives what follows
// from that: which items are pinned, the workloads' implicit budgets and colocation limits, and
// default prices.
//
// The package also defines the data that the later stages exchange. An [Assignment] says where
// items should end, and a [Reason] says why a node is skipped.
//
// Items are placements. Items and nodes are identified by their indexes in package state.
package snapshot

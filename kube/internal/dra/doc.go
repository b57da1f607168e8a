// Package dra converts Dynamic Resource Allocation objects to the types of package gpu.
//
// A [Reader] converts the ResourceSlices of one node to an [Inventory]: indexed cards, their MIG
// table, and counts of other devices. [Inventory.MatchClaim] returns what a claim would take of
// that node, and [Inventory.UsageOf] what an allocated device does take. Both report it if the
// result may differ from that of Kubernetes' allocator.
package dra

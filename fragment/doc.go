// Package fragment measures how much of a cluster's free capacity is unusable, for which requests,
// for what reason, and whether repacking or adding nodes would help.
//
// A [Meter] measures a cluster, a set of its nodes or one node:
//
//	meter := fragment.NewMeter(cluster)
//	var space fragment.Space
//	err := meter.Space(&space, job)
//	// space.Holes copies of the job still fit; space.Causes says why no more do.
//
// # What is measured
//
//   - [Usage] is independent of future requests: utilization, density, imbalance, empty nodes,
//     and amounts that are requested but idle.
//   - [Space] is the remaining capacity for one shape, or on average for a [Mix] of shapes: the
//     number of copies that fit (holes), stranded amounts and their causes, fragmentation versus
//     shortage, the largest request that fits, and expected GPU fragmentation.
//   - [Loss] is the blast radius: the share of work on the most loaded node or zone.
//   - [GangLevel], from a [GangMeter], is the capacity for gangs inside racks or blocks.
//
// Amounts are in the cluster's own units, and GPUs in thousandths of a device. They are summed as
// integers, without overflow, and reported as float64, which is exact up to 2^53. Capacity includes
// overcommit. [fit.Pods] can limit holes, but is not listed among the resources.
//
// # Running totals
//
// A meter caches subtotals for blocks of 64 nodes. Each call recounts only the blocks that contain
// a changed node, and returns exactly what a full recount would. It does not allocate once it and
// the result are warm. To monitor several pools, use one meter for each.
package fragment

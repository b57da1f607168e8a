// Package gpu tracks and chooses the devices inside one node.
//
// A [State] holds a node's [Devices] and what is in use on them. A [Request]
// asks for whole devices, shares or MIG instances. [State.Choose] answers
// with a [Grant], which [State.Take] records and [State.Release] gives
// back. Package fit keeps a State for each node, so a cluster's filter and
// placements follow every rule here.
//
// # Shares
//
// A share takes part of a device's compute, in thousandths, and part of its memory.
// With [Cards], memory is counted in exact units for each device, and the number
// of tenants may be capped. An unhealthy device keeps what it holds and takes
// nothing new.
//
// # Links
//
// [Links] says how devices are connected. Read it from nvidia-smi, rocm-smi or
// amd-smi with [ParseTopo], take a common server from [Box], or give your own weights to
// [NewLinks]. Of the free sets that meet a request's minimums, the choice has
//
//  1. the best worst link between two of its devices, then
//  2. the highest total of its links, then
//  3. the fewest NUMA nodes, then
//  4. the best sets left for later jobs: the devices that stay free are
//     compared by the best set of each size that they hold, largest size first.
//     A set whose worst link is under half of the best that the node has for its
//     size is not useful to any job, and counts only after all the others.
//
// Remaining ties go to the set nearest to the NICs, then to the lowest [Set].
// [Links.Quality] reports what was obtained.
//
// The choice is exact on nodes of up to 16 devices. On larger ones, rule 4
// becomes "the highest total among the devices that stay free, then the most
// pairs of them on one NUMA node". Every set is still tried if there are at
// most 12,870, as there are with up to 16 devices free. Beyond that, a set is
// grown greedily from each free device and the best is improved by swaps; this
// can miss the best set, and so reject a minimum that some set would meet.
//
// # Runs and MIG
//
// Some hardware works only in certain sets. [Allowed] is a table of them, from
// [Runs] or [NewAllowed]. With a table, rule 4 preserves the most capacity for large
// requests: it overlaps the fewest free sets of the table, largest size first.
// [MIG] applies the same rule to the memory slices of a card, whose layout is
// fixed unless [MIGOptions] allows repartitioning.
//
// Once these tables are built, nothing allocates. Errors name the invalid value
// and wrap no sentinel; package fit reports them as its ErrInvalid.
package gpu

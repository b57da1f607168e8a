package gpu

import (
	"math"
	"math/bits"
)

// maxInstanceDevices is the maximum number of devices that the MIG instances of one grant span.
const maxInstanceDevices = 8

// A Grant is the allocation of one request on a node: its devices and its NUMA nodes. It is comparable, and the zero
// value holds nothing.
//
// To name a choice made elsewhere, set the exported fields, or for several MIG
// instances call [Grant.WithSlices], and pass the grant to [State.Take], which
// returns it completed.
type Grant struct {
	// Devices holds the devices that are granted whole, shared or partitioned.
	Devices Set

	// Slices holds the memory slices that MIG instances take on the first of
	// Devices: bit i is slice i. Left zero in a caller's grant, it lets the State
	// choose them.
	Slices uint8

	// The compiler keeps a Grant in registers only if it and grantDetails each have at most four
	// fields. That saves a tenth of the time to place a request.
	grantDetails

	// For a share that states its memory, extra holds that in its low memoryBits, and
	// the Amount above them. For instances, byte i holds the slices on the i'th of
	// Devices, from the second on.
	extra uint64
}

type grantDetails struct {
	kind grantKind
	packedDetails
	numaNodes uint8
	share     uint16 // of shares: the thousandths of each device's compute; of instances: the Amount
}

type packedDetails struct {
	flags     uint8 // unknownNUMAFlag and, for instances, the number of slices of a whole card
	exclusive uint8 // of instances: bit i is set if an Exclusive one is on the i'th of Devices
}

const unknownNUMAFlag = 1 << 7

// instanceDetails returns the details of MIG instances on cards of cardSlices slices.
func instanceDetails(cardSlices, amount int) grantDetails {
	return grantDetails{kind: instances, flags: uint8(cardSlices), share: uint16(amount)}
}

func (g Grant) cardSlices() int { return int(g.flags &^ unknownNUMAFlag) }

// NUMANodes returns the ids of the NUMA nodes that g holds resources on. It is empty unless both
// the request and the node use the NUMA alignment of package fit.
func (g Grant) NUMANodes() Set { return Set(g.numaNodes) }

// WithNUMANodes returns g with the given NUMA nodes in place of its own. The empty set leaves the
// choice to the cluster. Like [SetOf], it panics if an id is out of range, which is above 7.
func (g Grant) WithNUMANodes(nodes Set) Grant {
	if nodes > math.MaxUint8 {
		panic("gpu: a NUMA node id is not between 0 and 7")
	}
	g.numaNodes, g.flags = uint8(nodes), g.flags&^unknownNUMAFlag
	return g
}

// WithUnknownNUMANodes returns g for running work whose NUMA nodes are not known. Such a placement
// can only be recorded. It is charged to no NUMA node, so releasing it frees none.
func (g Grant) WithUnknownNUMANodes() Grant {
	g.numaNodes, g.flags = 0, g.flags|unknownNUMAFlag
	return g
}

// HasUnknownNUMANodes reports whether g comes from [Grant.WithUnknownNUMANodes].
func (g Grant) HasUnknownNUMANodes() bool { return g.flags&unknownNUMAFlag != 0 }

// withNUMAOf returns g, which has no NUMA nodes, with those of other.
func (g Grant) withNUMAOf(other Grant) Grant {
	g.numaNodes, g.flags = other.numaNodes, g.flags|other.flags&unknownNUMAFlag
	return g
}

// shareOf returns a grant of the same part of the compute and memory of some devices.
// Zero thousandths stand for all of them.
func shareOf(devices Set, thousandths int) Grant {
	return Grant{Devices: devices, share: uint16(thousandths)}
}

// A grantKind says what a grant holds of each of its devices.
type grantKind uint8

const (
	proportional grantKind = iota // the same part of compute and memory; all, if share is zero
	exactMemory                   // share of the compute, and so many units of memory
	partOfMemory                  // share of the compute, and so many thousandths of the memory
	instances
)

// Amount returns the thousandths of a device that a grant from a [State] counts
// for, over all its devices. A share that states its memory counts for its part of
// the memory, rounded down, and a MIG instance for its part of the slices.
func (g Grant) Amount() int64 {
	switch g.kind {
	case proportional:
		return int64(g.Devices.Len()) * int64(g.computeShare())
	case instances:
		return int64(g.share)
	}
	return int64(g.extra >> memoryBits)
}

// computeShare returns the thousandths of each device's compute that g holds, unless
// it holds instances.
func (g Grant) computeShare() int {
	if g.share == 0 && g.kind == proportional {
		return Whole
	}
	return int(g.share)
}

// memoryShare returns what g holds of each device's memory, unless it holds instances.
// One of the results is zero.
func (g Grant) memoryShare() (exact int64, thousandths int) {
	switch g.kind {
	case exactMemory:
		return int64(g.extra & maxMemory), 0
	case partOfMemory:
		return 0, int(g.extra & maxMemory)
	}
	return 0, g.computeShare()
}

// SlicesOf returns the memory slices that g's MIG instances take on a device.
func (g Grant) SlicesOf(device int) uint8 {
	if !g.Devices.Has(device) {
		return 0
	}
	return uint8(g.allSlices() >> (8 * g.deviceOrdinal(device)))
}

// WithSlices returns the choice that g names, with the device added and the given
// slices on it. Zero slices leave them to the State. Like [SetOf], it panics if
// the id is out of range.
func (g Grant) WithSlices(device int, slices uint8) Grant {
	shift := 8 * g.deviceOrdinal(device)
	before, after := g.allSlices()&(1<<shift-1), g.allSlices()>>shift
	if g.Devices.Has(device) {
		after >>= 8
	}
	all := before | (after<<8|uint64(slices))<<shift
	return Grant{Devices: g.Devices | SetOf(device), Slices: uint8(all), extra: all &^ 0xff}.withNUMAOf(g)
}

// deviceOrdinal returns how many of g's devices come before the given one.
func (g Grant) deviceOrdinal(device int) int { return (g.Devices & firstN(device)).Len() }

// allSlices returns, in byte i, the slices on the i'th of g's devices.
func (g Grant) allSlices() uint64 {
	if g.kind == exactMemory || g.kind == partOfMemory {
		return uint64(g.Slices)
	}
	return g.extra | uint64(g.Slices)
}

// hasCompleteInstances reports whether g holds completed instances, and its exported fields
// still agree with the rest.
func (g Grant) hasCompleteInstances() bool {
	if g.kind != instances {
		return false
	}
	all := g.allSlices()
	return g.Devices.Len() == (bits.Len64(all)+7)/8 && g.Slices != 0 && g.Slices>>g.cardSlices() == 0 &&
		bits.OnesCount64(all)*(Whole/g.cardSlices()) == int(g.share)
}

// loadOn returns the load that g alone would put on one of its devices.
func (g Grant) loadOn(device int) load {
	if g.kind != instances {
		return load(g.computeShare())
	}
	return partitionLoad(g.cardSlices(), Set(g.SlicesOf(device)), g.exclusive>>g.deviceOrdinal(device)&1 != 0)
}

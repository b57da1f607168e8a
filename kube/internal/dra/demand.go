package dra

import (
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/collections"
)

// A Demand is what claims take of a node. It is comparable, so that one claim's demands on
// different nodes can be checked for equality.
type Demand struct {
	// These are as in a [gpu.Request].
	Count, Share, MemoryShare, Parts int
	Memory                           int64

	profiles collections.StringList // one for each MIG instance
	counted  collections.StringList // for each counted device, its driver and the name of its selection

	oneCard bool // all MIG instances are on one card
	oneRoot bool // all the cards are under one PCIe root
	admin   bool // admin access, which takes nothing but cannot be combined with another demand
}

// newNameList returns names in order, so that equal demands are equal values.
func newNameList(names ...string) (list collections.StringList) {
	list.Append(slices.Sorted(slices.Values(names))...)
	return list
}

// GPU returns the part of d that is GPUs.
func (d Demand) GPU() gpu.Request {
	r := gpu.Request{Count: d.Count, Share: d.Share, MemoryShare: d.MemoryShare, Parts: d.Parts, Memory: d.Memory}
	if profiles := d.profiles.Items(); len(profiles) == 1 {
		r.Profile = profiles[0]
	} else {
		r.Profiles, r.OneDevice = profiles, d.oneCard
	}
	if d.oneRoot {
		r.MinLink = RootLink
	}
	return r
}

// HasGPU reports whether d takes any part of a GPU.
func (d Demand) HasGPU() bool {
	d.counted, d.admin = "", false
	return d != Demand{}
}

// Counted lists, in sorted order, the driver and the [Selection] name of each counted device in d.
// Only the name of a selection contains a slash.
func (d Demand) Counted() []string { return d.counted.Items() }

// Add returns the sum of d and e, or false if one Demand cannot represent it.
func (d Demand) Add(e Demand) (Demand, bool) {
	switch {
	case d == Demand{}:
		return e, true
	case e == Demand{}:
		return d, true
	case d.admin || e.admin:
		return d, false
	}
	sum := d
	switch {
	case !e.HasGPU():
	case !d.HasGPU():
		sum = e
	case d.oneCard || e.oneCard || d.oneRoot || e.oneRoot:
		return d, false
	case d.Count > 0 && e.Count > 0 && d.Memory == e.Memory:
		sum.Count += e.Count
	case d.profiles != "" && e.profiles != "":
		sum.profiles = newNameList((d.profiles + e.profiles).Items()...)
	default:
		return d, false // two shares may or may not get the same card
	}
	sum.counted = newNameList((d.counted + e.counted).Items()...)
	if sum.GPU().Validate() != nil {
		return d, false
	}
	return sum, true
}

// multiplyBy returns the demand for n distinct devices, if d is that for one.
func (d Demand) multiplyBy(n int) Demand {
	d.profiles, d.counted = newNameList(slices.Repeat(d.profiles.Items(), n)...), newNameList(slices.Repeat(d.counted.Items(), n)...)
	d.Count *= n
	if isShare := d.Count == 0 && (d.Share > 0 || d.MemoryShare > 0 || d.Memory > 0); isShare && n > 1 {
		d.Parts = n
	}
	return d
}

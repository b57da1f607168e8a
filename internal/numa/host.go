package numa

import (
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/checked"
)

// A Host is the state of one machine's NUMA nodes, for the resources of one request.
type Host struct {
	Topology

	Aligned gpu.Set               // the request's resource indexes that the NUMA nodes list
	Free    [MaxResources]Amounts // may be negative
	Size    [MaxResources]Amounts // what the minimal width is computed from
	Groups  MemoryGroups

	GPUs          gpu.State
	AlignsDevices bool // the request aligns devices, and the NUMA nodes list some
	SkipDevices   bool // devices count toward the width, but need not be free
}

// Fits reports whether Allocate would succeed without a choice.
func (h *Host) Fits(r *Request) bool {
	var result Allocation
	a := allocator{host: h, request: r, result: &result, candidates: h.AllNodes(), isCheckOnly: true}
	return a.allocateRequest()
}

// Allocate sets dst to what r would get, and reports whether r fits. It does not change h. If
// choice has NUMA nodes or devices, r fits only if it can get those.
func (h *Host) Allocate(r *Request, choice gpu.Grant, dst *Allocation) bool {
	a := allocator{host: h, request: r, result: dst, candidates: h.AllNodes()}
	nodes, devices := choice.NUMANodes(), choice.Devices
	if !h.AlignsDevices {
		devices = 0
	}
	if limit := r.deviceLimit(); limit > 0 && slices.ContainsFunc(h.Devices[:], func(own gpu.Set) bool { return (own & devices).Len() > limit }) {
		return false
	}
	if h.Policy == BestFit { // the kubelet cannot be steered
		a.requiredDevices = devices
		if nodes != 0 {
			a.candidates &= nodes
		}
	}
	return a.allocateRequest() && (nodes == 0 || dst.Nodes == nodes) && devices&^h.DevicesOf(dst.Nodes) == 0 && devices&h.UsedDevices == 0
}

// HasCapacity reports whether nodes have the amounts and devices of r free, whatever the policy.
func (h *Host) HasCapacity(r *Request, nodes gpu.Set) bool {
	var result Allocation
	a := allocator{host: h, request: r, result: &result}
	return a.hasAmounts(&r.Total, nodes) && a.hasDevices(&r.Total, nodes)
}

// Force is Allocate for a request that is already running, and so must get NUMA nodes whether or
// not it fits. It uses those of choice, or else those of Allocate, or else the least loaded.
func (h *Host) Force(r *Request, choice gpu.Grant, dst *Allocation) {
	nodes := choice.NUMANodes()
	a := allocator{host: h, request: r, result: dst, candidates: nodes & h.AllNodes()}
	switch {
	case nodes == 0 && h.Allocate(r, choice, dst):
		return
	case nodes == 0:
		nodes = a.findLeastLoaded(choice.Devices)
	case h.allocatesEachContainer(r) && a.allocateRequest() && dst.Nodes == nodes:
		return
	}
	*dst = Allocation{}
	a = allocator{host: h, request: r, result: dst}
	a.takeContainer(&r.Total, nodes)
}

// findLeastLoaded returns the NUMA nodes of devices, extended to the request's width with the
// NUMA nodes that have the most free.
func (a *allocator) findLeastLoaded(devices gpu.Set) (nodes gpu.Set) {
	h, total := a.host, &a.request.Total
	width := min(a.request.NodeCount, h.NodeCount)
	if width == 0 {
		width = a.findMinWidth(total, h.Aligned, h.AlignsDevices)
	}
	for node := range h.NodeCount {
		if h.AlignsDevices && h.Devices[node]&devices != 0 {
			nodes |= 1 << node
		}
	}
	for nodes.Len() < width {
		best, bestScore := 0, int64(-1)
		for node := range (h.AllNodes() &^ nodes).All() {
			if score := a.scoreFree(1 << node); score > bestScore {
				best, bestScore = node, score
			}
		}
		nodes |= 1 << best
	}
	return nodes
}

// CountCopies returns how many consecutive copies of r fit, up to limit. It modifies h.
func (h *Host) CountCopies(r *Request, limit int64) (copies int64) {
	var next Allocation
	for copies < limit && h.Allocate(r, gpu.Grant{}, &next) {
		// Taking an allocation makes no other one preferable, so it repeats while it fits.
		repeats := limit - copies
		if h.AlignsDevices && !h.SkipDevices {
			repeats = 1
			_, _ = h.GPUs.Take(r.GPU, next.Devices) // Take accepts what Choose returns
		}
		for resource := range h.Aligned.All() {
			for node, amount := range next.Amounts[resource][:h.NodeCount] {
				if amount > 0 {
					repeats = min(repeats, h.Free[resource][node]/amount)
				}
			}
		}
		for resource := range h.Aligned.All() {
			for node, amount := range next.Amounts[resource][:h.NodeCount] {
				h.Free[resource][node] -= repeats * amount
			}
		}
		h.Groups.Merge(&next.Groups)
		copies += repeats
	}
	return copies
}

// FindLargestAmount returns the largest amount of the given resource index, up to limit, with
// which r fits as a single container, or 0. Fitting is not monotonic in the amount, so it tries
// all that each set of NUMA nodes has free.
func (h *Host) FindLargestAmount(r *Request, resource int, limit int64) (largest int64) {
	trial, free := Request{NodeCount: r.NodeCount, Memory: r.Memory, Total: r.Total, GPU: r.GPU}, &h.Free[resource]
	for nodes := gpu.Set(1); nodes <= h.AllNodes(); nodes++ {
		amount := free.sumOver(nodes)
		if r.NodeCount > 1 {
			for node := range nodes.All() {
				even, _ := checked.MulDiv(max(free[node], 0), int64(nodes.Len()), 1)
				amount = min(amount, even)
			}
		}
		trial.Total.Amounts[resource] = min(amount, limit)
		if trial.Total.Amounts[resource] > largest && h.Fits(&trial) {
			largest = trial.Total.Amounts[resource]
		}
	}
	return largest
}

// FindLargestCount is FindLargestAmount for the number of whole devices.
func (h *Host) FindLargestCount(r *Request, limit int) int {
	g := r.GPU
	devices := gpu.Request{Models: g.Models, Class: g.Class, Include: g.Include, MinLink: g.MinLink, MinNIC: g.MinNIC, MaxNUMA: g.MaxNUMA, Memory: g.Memory}
	trial := Request{NodeCount: r.NodeCount, Memory: r.Memory, Total: r.Total, GPU: &devices}
	for devices.Count = min(limit, h.GPUs.Idle().Len()); devices.Count > 0; devices.Count-- {
		if trial.Total.GPUs = devices.Count; h.Fits(&trial) {
			break
		}
	}
	return devices.Count
}

// sumOver returns the total of the positive amounts of nodes, saturating at MaxInt64.
func (a *Amounts) sumOver(nodes gpu.Set) (sum int64) {
	for node := range nodes.All() {
		sum = checked.Sum(sum, max(a[node], 0))
	}
	return sum
}

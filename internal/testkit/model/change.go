package model

import (
	"reflect"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/state"
)

// Overflows reports whether a sum or a capacity has passed MaxInt64, so that the
// change that led here should have been refused.
func (c *Cluster) Overflows() bool {
	for _, n := range c.Nodes {
		resources := n.Resources()
		for _, p := range n.Placements {
			for resource := range p.Request.ScoreAs {
				resources = append(resources, resource)
			}
		}
		for _, r := range resources {
			if !c.Capacity(n, r).IsInt64() || !n.Requested(r).IsInt64() || !n.Scored(r).IsInt64() || !n.sumPlacementUsage(r).IsInt64() {
				return true
			}
		}
	}
	return false
}

// sameDevices reports whether two requests ask the same of their devices.
func sameDevices(a, b *fit.Request) bool {
	x, y := a.GPU, b.GPU
	x.Models, y.Models = slices.Compact(slices.Sorted(slices.Values(x.Models))), slices.Compact(slices.Sorted(slices.Values(y.Models)))
	x.Profiles, y.Profiles = slices.Sorted(slices.Values(x.Profiles)), slices.Sorted(slices.Values(y.Profiles))
	x.Parts, y.Parts = max(x.Parts, 1), max(y.Parts, 1)
	return DeviceResource(a) == DeviceResource(b) && reflect.DeepEqual(x, y)
}

// isDeviceRequestWithin reports whether what served the old request's devices serves the new one's.
func isDeviceRequestWithin(r, old *fit.Request) bool {
	shrunk := *old
	if 0 < r.GPU.Share && r.GPU.Share < old.GPU.Share {
		shrunk.GPU.Share = r.GPU.Share
	}
	if 0 < r.GPU.Memory && r.GPU.Memory < old.GPU.Memory {
		shrunk.GPU.Memory = r.GPU.Memory
	}
	if 0 < r.GPU.MemoryShare && r.GPU.MemoryShare < old.GPU.MemoryShare {
		shrunk.GPU.MemoryShare = r.GPU.MemoryShare
	}
	return sameDevices(r, &shrunk)
}

// MayResize reports whether a placement may take a new request where it is. The
// caller says if the two differ in more than amounts.
func (c *Cluster) MayResize(p *Placement, n *Node, r *fit.Request, newRules bool) bool {
	growth := RequestedAmounts(r)
	for resource := range growth {
		growth[resource] -= p.AmountHeld(resource)
	}
	if c.findShortages(r, n, growth) != nil {
		return false
	}
	before := n.Placements
	defer func() { n.Placements = before }()
	n.Placements = slices.Clone(before)
	n.Release(p)
	rules := *r
	rules.Waive |= fit.RuleResources | fit.RuleCordon
	return (!newRules || c.Fits(&rules, n)) && (isDeviceRequestWithin(r, p.Request) || c.deviceShortage(r, n) == nil) && n.admitsResize(p, r)
}

// Replace gives p, which is on the node from, the request r on the node to. With a zero grant it
// keeps the devices and NUMA nodes if it can. It reports whether the node can hold the grant; if
// not, the placement is lost.
func Replace(p *Placement, from, to *Node, r *fit.Request, g gpu.Grant) bool {
	from.Release(p)
	if from == to && g == (gpu.Grant{}) {
		_, next := alignedContainers(r)
		_, previous := alignedContainers(p.Request)
		switch devices := p.GPUs.WithNUMANodes(0); {
		case DeviceResource(r) == "":
		case next.GPUs > 0 && len(to.NUMA.Nodes) > 0 && (!p.keepsNUMANodes(r) || previous.GPUs == 0):
		case isDeviceRequestWithin(r, p.Request):
			g = devices
		case to.Devices().Allows(&r.GPU, state.StripGrant(devices)):
			g = state.StripGrant(devices)
		}
		if p.keepsNUMANodes(r) {
			g = withNUMAOf(g, p.GPUs)
		}
	}
	moved := to.Record(p.ID, r, g)
	if moved == nil {
		return false
	}
	moved.Handle = p.Handle
	to.CopyUsage(moved, p)
	return true
}

package model

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// Devices builds the state of the node's numbered devices from its placements.
func (n *Node) Devices() *gpu.State {
	var s gpu.State
	if n.GPUs.Count <= gpu.MaxDevices {
		if err := s.Configure(n.GPUs); err != nil {
			panic("model: " + err.Error())
		}
	}
	for _, p := range n.Placements {
		if _, err := s.Take(&p.Request.GPU, p.GPUs); err != nil {
			panic("model: " + err.Error())
		}
	}
	return &s
}

// Choose returns the devices and NUMA nodes that r gets if it names none.
func (n *Node) Choose(r *fit.Request) gpu.Grant {
	if !HasNUMA(r) {
		return n.forceDevices(r)
	}
	a := n.forceAlignment(r, gpu.Grant{})
	return cmp.Or(a.devices, n.forceDevices(r)).WithNUMANodes(a.nodes)
}

// forceDevices returns the devices that r gets regardless of NUMA nodes.
func (n *Node) forceDevices(r *fit.Request) gpu.Grant {
	if kind := DeviceResource(r); kind == "" || kind != n.DeviceResource() {
		return gpu.Grant{}
	}
	return n.Devices().Force(&r.GPU)
}

// retakeGrants recomputes each grant after the node's cards have changed.
func (n *Node) retakeGrants() {
	for _, p := range n.Placements {
		alone := Node{Node: n.Node}
		p.GPUs, _ = alone.Devices().Take(&p.Request.GPU, p.GPUs)
	}
}

// cardAt returns what is known of one device.
func (n *Node) cardAt(device int) gpu.Card {
	if cards := n.GPUs.Cards.All(); device < len(cards) {
		return cards[device]
	}
	return gpu.Card{}
}

// tracksMemory reports whether the node counts memory and tenants.
func (n *Node) tracksMemory() bool {
	return slices.ContainsFunc(n.GPUs.Cards.All(), func(c gpu.Card) bool { return c.Memory != 0 || c.MaxTenants != 0 })
}

// A deviceUsage is what is taken of one device. Its memory is in thousandths of a unit, and
// a card of unknown size has one unit.
type deviceUsage struct{ compute, memory, tenants int64 }

func (n *Node) cardSize(device int) int64 { return max(n.cardAt(device).Memory, 1) }

// usageOf returns what a request for whole devices or shares takes of one device.
func (n *Node) usageOf(g *gpu.Request, device int) deviceUsage {
	compute, size := int64(g.Share), n.cardSize(device)
	memory := cmp.Or(g.Memory*gpu.Whole, size*int64(cmp.Or(g.MemoryShare, g.Share)))
	switch {
	case g.Count > 0 || g.Memory > 0 && !n.tracksMemory():
		compute, memory = gpu.Whole, size*gpu.Whole
	case !n.tracksMemory():
		compute = int64(max(g.Share, g.MemoryShare))
		memory = compute
	case g.Memory > 0 && n.cardAt(device).Memory == 0:
		memory = gpu.Whole
	}
	return deviceUsage{compute, memory, 1}
}

// heldBy returns what a placement holds of one device.
func (n *Node) heldBy(p *Placement, device int) deviceUsage {
	if slices := p.GPUs.SlicesOf(device); slices != 0 {
		all := 0
		for id := range p.GPUs.Devices.All() {
			all += bits.OnesCount8(p.GPUs.SlicesOf(id))
		}
		part := p.GPUs.Amount() / int64(all) * int64(bits.OnesCount8(slices))
		return deviceUsage{compute: part, memory: part * n.cardSize(device)}
	}
	if !p.GPUs.Devices.Has(device) {
		return deviceUsage{}
	}
	return n.usageOf(&p.Request.GPU, device)
}

func (n *Node) heldOf(device int) (sum deviceUsage) {
	for _, p := range n.Placements {
		held := n.heldBy(p, device)
		sum = deviceUsage{sum.compute + held.compute, sum.memory + held.memory, sum.tenants + held.tenants}
	}
	return sum
}

// deviceCapacity counts the healthy devices in full, and the others for what they hold.
func (n *Node) deviceCapacity() int64 {
	capacity := int64(n.GPUs.Count-n.GPUs.Unhealthy.Len()) * gpu.Whole
	for device := range n.GPUs.Unhealthy.All() {
		for _, p := range n.Placements {
			if DeviceResource(p.Request) == n.DeviceResource() {
				capacity += min(n.heldBy(p, device).memory/n.cardSize(device), gpu.Whole)
			}
		}
	}
	return capacity
}

// FreeOf returns the unused thousandths of one device.
func (n *Node) FreeOf(device int) int {
	held, size := n.heldOf(device), n.cardSize(device)
	free := int(gpu.Whole - max(held.compute, (held.memory+size-1)/size))
	if n.GPUs.Unhealthy.Has(device) {
		return min(free, 0)
	}
	return free
}

// canServe reports whether one device could give a request its part.
func (n *Node) canServe(g *gpu.Request, device int) bool {
	card, held, needed := n.cardAt(device), n.heldOf(device), n.usageOf(g, device)
	switch {
	case n.GPUs.Unhealthy.Has(device), card.Memory < g.Memory, g.Class != "" && !slices.Contains(card.Classes, g.Class):
		return false
	case n.tracksMemory() && held.tenants >= int64(cmp.Or(card.MaxTenants, 255)):
		return false
	}
	return held.compute < gpu.Whole && held.compute+needed.compute <= gpu.Whole && held.memory+needed.memory <= n.cardSize(device)*gpu.Whole
}

// hasDevices reports whether some choice of devices serves the request. Links, allowed
// sets and MIG are left to package gpu, whose own tests search them by brute force.
func (n *Node) hasDevices(r *fit.Request) bool {
	g := &r.GPU
	constrained := g.Profile != "" || len(g.Profiles) > 0 || g.Include != 0 || g.MinLink != 0 || g.MinNIC != 0 || g.MaxNUMA != 0
	partitioned := slices.ContainsFunc(n.Placements, func(p *Placement) bool { return p.GPUs.Slices != 0 })
	switch {
	case DeviceResource(r) != n.DeviceResource(), len(g.Models) > 0 && !slices.Contains(g.Models, n.GPUs.Model):
		return false
	case n.GPUs.Count > gpu.MaxDevices:
		return g.Count > 0 && !constrained && g.Memory == 0 && g.Class == ""
	case constrained || partitioned || n.GPUs.Allowed != nil || n.GPUs.MIG != nil:
		_, ok := n.Devices().Choose(g)
		return ok
	}
	serving := 0
	for device := range n.GPUs.Count {
		if n.canServe(g, device) {
			serving++
		}
	}
	return serving >= max(g.Count, g.Parts, 1)
}

package model

import (
	"cmp"
	"math"
	"math/big"
	"math/bits"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// WeightedRequest is a request of a mix, with its fraction of the weight.
type WeightedRequest struct {
	Request *fit.Request
	Weight  float64
}

// A Lookahead gives the points, before rounding, for a request on the given devices
// of a node that it fits. It knows whole devices and shares, on nodes that number them.
type Lookahead func(r *fit.Request, n *Node, on gpu.Set) float64

// ListDeviceChoices returns each choice of devices that can matter to a Lookahead.
func (c *Cluster) ListDeviceChoices(r *fit.Request, n *Node) (choices []gpu.Set) {
	if r.GPU.Count > 0 || DeviceResource(r) == "" {
		return []gpu.Set{n.Choose(r).Devices}
	}
	choices = []gpu.Set{0}
	for range max(r.GPU.Parts, 1) {
		var longer []gpu.Set
		for _, choice := range choices {
			for device := bits.Len64(uint64(choice)); device < n.GPUs.Count; device++ {
				if n.canServe(&r.GPU, device) {
					longer = append(longer, choice|gpu.SetOf(device))
				}
			}
		}
		choices = longer
	}
	return choices
}

func toFloat(v *big.Int) float64 {
	f, _ := v.Float64()
	return f
}

// freeAfter returns what a share could take of each device once a request has taken some.
func freeAfter(r *fit.Request, n *Node, on gpu.Set) (free []int, total float64) {
	after := &Node{Node: n.Node, Placements: append(slices.Clip(n.Placements), &Placement{Request: r, GPUs: gpu.Grant{Devices: on}})}
	for device := range n.GPUs.Count {
		left := max(after.FreeOf(device), 0)
		if n.tracksMemory() && !after.canServe(&gpu.Request{Share: 1}, device) {
			left = 0
		}
		free, total = append(free, left), total+float64(left)
	}
	return free, total
}

// maxCardMemory returns the size of a node's largest card.
func (n *Node) maxCardMemory() (size int64) {
	for _, card := range n.GPUs.Cards.All() {
		size = max(size, card.Memory)
	}
	return size
}

// amountOn returns the thousandths that a request takes of a node's devices while they
// hold nothing, or 0 if it does not fit them.
func amountOn(r *fit.Request, n *Node) int {
	if g, ok := (&Node{Node: n.Node}).Devices().Choose(&r.GPU); ok && allowsModel(r, n) {
		return max(int(g.Amount()), 1)
	}
	return 0
}

// deviceShare returns what a request takes of each device, on the first node that can hold it.
func (c *Cluster) deviceShare(r *fit.Request) int {
	if !IsSizedByGrant(r) {
		return r.GPU.Share
	}
	for _, n := range c.Nodes {
		if amount := amountOn(r, n); amount > 0 {
			return max(amount/max(r.GPU.Parts, 1), r.GPU.Share, 1)
		}
	}
	return 0
}

// demandOn returns the whole devices and the share that a request is for, on cards of one size.
func (c *Cluster) demandOn(r *fit.Request, memory int64) (count, share int) {
	switch g := r.GPU; {
	case g.Memory > memory:
		return 0, 0
	case g.Memory > 0 && g.Count == 0:
		return 0, max(int(g.Memory*gpu.Whole/memory), g.Share, 1)
	}
	return r.GPU.Count, c.deviceShare(r)
}

func allowsModel(r *fit.Request, n *Node) bool {
	return DeviceResource(r) == n.DeviceResource() && (len(r.GPU.Models) == 0 || slices.Contains(r.GPU.Models, n.GPUs.Model))
}

// FGD returns 100 times the sigmoid of the expected GPU fragmentation that is saved.
func (c *Cluster) FGD(mix []WeightedRequest) Lookahead {
	order := func(a, b *fit.Request) int {
		return cmp.Or(cmp.Compare(a.Resources["cpu"], b.Resources["cpu"]), cmp.Compare(c.deviceShare(a), c.deviceShare(b)),
			cmp.Compare(a.GPU.Count, b.GPU.Count), cmp.Compare(a.GPU.Memory, b.GPU.Memory), slices.Compare(a.GPU.Models, b.GPU.Models))
	}
	var kinds, typical []WeightedRequest
	for _, e := range mix {
		if i := slices.IndexFunc(kinds, func(k WeightedRequest) bool { return order(k.Request, e.Request) == 0 }); i >= 0 {
			kinds[i].Weight += e.Weight
		} else {
			kinds = append(kinds, e)
		}
	}
	slices.SortFunc(kinds, func(a, b WeightedRequest) int {
		return cmp.Or(cmp.Compare(math.Round(b.Weight*1e9), math.Round(a.Weight*1e9)), order(a.Request, b.Request))
	})
	var covered float64
	for _, k := range kinds {
		if covered < 0.95-1e-9 {
			typical, covered = append(typical, k), covered+k.Weight
		}
	}

	fragments := func(r *fit.Request, n *Node, on gpu.Set) (expected float64) {
		free, total := freeAfter(r, n, on)
		cpu := max(toFloat(c.Free(n, "cpu"))-float64(r.Resources["cpu"]), 0)
		for _, k := range typical {
			count, share := c.demandOn(k.Request, n.maxCardMemory())
			fitting, remainders := 0, 0
			for _, left := range free {
				if left >= cmp.Or(share, gpu.Whole) {
					fitting++
				} else {
					remainders += left
				}
			}
			if allowsModel(k.Request, n) && count+share > 0 && fitting >= max(count, 1) && cpu >= float64(k.Request.Resources["cpu"]) {
				expected += k.Weight / covered * float64(remainders)
			} else {
				expected += k.Weight / covered * total
			}
		}
		return expected
	}
	return func(r *fit.Request, n *Node, on gpu.Set) float64 {
		saved := fragments(new(fit.Request), n, 0) - fragments(r, n, on)
		return 100 / (1 + math.Exp(-saved/gpu.Whole))
	}
}

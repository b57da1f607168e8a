package model

import (
	"cmp"
	"maps"
	"math"
	"math/big"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// A Usage is what one placement uses of one resource.
type Usage struct {
	Amount  int64
	Covered int64 // the part of the request that Amount accounts for
	IsOwn   bool  // measured for the placement, not apportioned from the node
}

func saturate(v *big.Int) int64 {
	if !v.IsInt64() {
		return math.MaxInt64
	}
	return v.Int64()
}

func (n *Node) sumPlacementUsage(resource string) *big.Int {
	sum := new(big.Int)
	for _, p := range n.Placements {
		sum.Add(sum, big.NewInt(p.Usage[resource].Amount))
	}
	return sum
}

// Measured returns the usage of resource that measurements account for.
func (n *Node) Measured(resource string) int64 {
	return saturate(add(n.sumPlacementUsage(resource), big.NewInt(max(n.Overhead[resource], 0))))
}

// Covered returns the requests for resource that measurements account for.
func (n *Node) Covered(resource string) (covered int64) {
	for _, p := range n.Placements {
		covered += p.Usage[resource].Covered
	}
	return min(covered, n.Requested(resource).Int64())
}

// SetUsage replaces the node's measurement, which covers the placements now on the node.
func (n *Node) SetUsage(measured fit.Resources) {
	n.Overhead = fit.Resources{}
	for _, p := range n.Placements {
		p.editUsage(func(usage map[string]Usage) {
			maps.DeleteFunc(usage, func(_ string, u Usage) bool { return !u.IsOwn })
			for resource := range measured {
				if !usage[resource].IsOwn {
					usage[resource] = Usage{Covered: p.AmountHeld(resource)}
				}
			}
		})
	}
	for resource, total := range measured {
		n.apportionUsage(resource, total)
	}
}

// SetPlacementUsage replaces the measurement of p, which is on n.
func (n *Node) SetPlacementUsage(p *Placement, measured fit.Resources) {
	for _, resource := range sortedUnion(measured, p.Usage) {
		amount, isMeasured := measured[resource]
		previous, isCovered := p.Usage[resource]
		overhead, isNodeMeasured := n.Overhead[resource]
		if !isMeasured && !previous.IsOwn {
			continue
		}
		total := max(saturate(add(n.sumPlacementUsage(resource), big.NewInt(overhead))), 0)
		p.editUsage(func(usage map[string]Usage) {
			usage[resource] = Usage{amount, p.AmountHeld(resource), isMeasured}
			if !isMeasured && !isNodeMeasured {
				delete(usage, resource)
			}
		})
		if isNodeMeasured && isCovered {
			n.apportionUsage(resource, total)
		}
	}
}

func sortedUnion[A, B any](a map[string]A, b map[string]B) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(names)
	return slices.Compact(names)
}

// editUsage applies edit to a copy of p.Usage, because clones share the map.
func (p *Placement) editUsage(edit func(map[string]Usage)) {
	usage := map[string]Usage{}
	maps.Copy(usage, p.Usage)
	edit(usage)
	p.Usage = usage
}

// apportionUsage divides what the placements' own measurements leave of total among the other
// measured placements, newest first, rounding the running total down.
func (n *Node) apportionUsage(resource string, total int64) {
	var totalWeight, weight, assigned int64
	for _, p := range n.Placements {
		if u := p.Usage[resource]; u.IsOwn {
			total -= u.Amount
		} else {
			totalWeight += u.Covered
		}
	}
	for _, p := range slices.Backward(n.Placements) {
		if u, ok := p.Usage[resource]; ok && !u.IsOwn {
			weight += u.Covered
			u.Amount = mulDiv(big.NewInt(max(total, 0)), weight, big.NewInt(max(totalWeight, 1))).Int64() - assigned
			assigned += u.Amount
			p.editUsage(func(usage map[string]Usage) { usage[resource] = u })
		}
	}
	n.Overhead = maps.Clone(n.Overhead)
	n.Overhead[resource] = total - assigned
}

// CopyUsage gives p, a new placement on n, the usage of source.
func (n *Node) CopyUsage(p, source *Placement) {
	for resource, u := range source.Usage {
		if n.HasResource(resource) {
			u.Amount = min(u.Amount, math.MaxInt64-n.sumPlacementUsage(resource).Int64())
			u.Covered = min(u.Covered, p.AmountHeld(resource))
			p.editUsage(func(usage map[string]Usage) { usage[resource] = u })
		}
	}
}

// overcommit returns the percentage by which the capacity of resource is scaled on n.
func (n *Node) overcommit(resource string) int {
	var shared fit.Limit
	if n.cluster != nil {
		shared = n.cluster.Limits[resource]
	}
	return cmp.Or(n.Limits[resource].Overcommit, shared.Overcommit, 100)
}

// ceilingAmount returns a percentage of the scaled capacity. For devices, that includes the
// unhealthy ones.
func (c *Cluster) ceilingAmount(n *Node, resource string, ceiling int) *big.Int {
	if resource == n.DeviceResource() {
		return percentOf(big.NewInt(int64(n.GPUs.Count)*gpu.Whole), ceiling)
	}
	return percentOf(c.Capacity(n, resource), ceiling)
}

// UsageHeadroom returns how far the usage of resource is below its ceiling, in scaled units, or
// nil if there is no ceiling.
func (c *Cluster) UsageHeadroom(n *Node, resource string) *big.Int {
	own, shared := n.Limits[resource], c.Limits[resource]
	ceiling := cmp.Or(own.UsageCeiling, shared.UsageCeiling, own.Ceiling, shared.Ceiling)
	if ceiling == 0 || n.isUnlimited(resource) {
		return nil
	}
	load := new(big.Int).Mul(big.NewInt(n.Measured(resource)), big.NewInt(int64(n.overcommit(resource))))
	load.Quo(add(load, big.NewInt(99)), big.NewInt(100))
	load = add(load, sub(n.Requested(resource), big.NewInt(n.Covered(resource))))
	return sub(c.ceilingAmount(n, resource, ceiling), big.NewInt(saturate(load)))
}

// Available returns the most that a request could get under the ceilings.
func (c *Cluster) Available(n *Node, resource string) *big.Int {
	bounds := []*big.Int{c.Free(n, resource)}
	if ceiling := cmp.Or(n.Limits[resource].Ceiling, c.Limits[resource].Ceiling); ceiling != 0 && !n.isUnlimited(resource) {
		bounds = append(bounds, sub(c.ceilingAmount(n, resource, ceiling), n.Requested(resource)))
	}
	if headroom := c.UsageHeadroom(n, resource); headroom != nil {
		bounds = append(bounds, headroom)
	}
	return slices.MinFunc(bounds, (*big.Int).Cmp)
}

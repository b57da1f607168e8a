package model

import "github.com/snug/snug/fit"

// DomainFill returns the points, before rounding, that FillDomains gives the nodes of
// one domain.
func (c *Cluster) DomainFill(member func(*Node) bool) float64 {
	var sum, nodes float64
	for _, n := range c.Nodes {
		if !member(n) {
			continue
		}
		var load float64
		for _, name := range n.Resources() {
			if capacity := toFloat(c.Capacity(n, name)); name != fit.Pods && capacity > 0 {
				load = max(load, min(1-toFloat(c.Free(n, name))/capacity, 1))
			}
		}
		if n.Cordoned {
			load = 1
		}
		sum, nodes = sum+load, nodes+1
	}
	return 100 * sum / nodes
}

package gen

import (
	"cmp"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// drawTopology usually divides the resources and devices of n among NUMA nodes.
func (g *Gen) drawTopology(n *fit.Node) {
	if g.Features&NUMA == 0 || g.OneIn(6) {
		return
	}
	count := One(g, 1, 2, 2, 2, 3, 4, 4)
	n.NUMA = fit.NUMATopology{Nodes: make([]fit.NUMANode, count), PerContainer: g.OneIn(2),
		Policy: One(g, fit.NUMABestFit, fit.NUMABestFit, fit.NUMASingleNode, fit.NUMARestricted, fit.NUMARestricted)}
	for i := range n.NUMA.Nodes {
		n.NUMA.Nodes[i] = fit.NUMANode{Capacity: fit.Resources{}, Reserved: fit.Resources{}, Used: fit.Resources{}}
	}
	for _, resource := range []string{"cpu", "memory", scalars[1]} {
		total, ok := n.Capacity[resource]
		if !ok || g.OneIn(6) {
			continue
		}
		share := total / int64(count)
		for _, node := range n.NUMA.Nodes {
			node.Capacity[resource] = share
			switch g.IntN(10) {
			case 0:
				node.Capacity[resource], node.Reserved[resource] = share/2, share-share/2
			case 1:
				node.Used[resource] = share / 4
			}
		}
	}
	if n.GPUs.Count <= gpu.MaxDevices && !g.OneIn(6) {
		for device := range n.GPUs.Count {
			n.NUMA.Nodes[device*count/n.GPUs.Count].GPUs |= 1 << device
		}
		if g.OneIn(4) {
			n.NUMA.Nodes[0].UsedGPUs = n.NUMA.Nodes[0].GPUs & 1
		}
	}
}

// drawAlignment usually aligns some of r's resources, and sometimes divides them among containers.
func (g *Gen) drawAlignment(r *fit.Request) {
	if g.Features&NUMA == 0 || g.OneIn(5) {
		return
	}
	r.NUMA.NodeCount = One(g, 0, 0, 0, 0, 1, 2, 3)
	for _, resource := range []string{"cpu", "memory", scalars[1]} {
		if len(r.NUMA.Resources) == 0 || !g.OneIn(4) {
			r.NUMA.Resources = append(r.NUMA.Resources, resource)
			r.Resources[resource] += 0 // an aligned resource must have an entry
		}
	}
	scalarNames, deviceCount := r.NUMA.Resources, 0
	if requestsDevices := r.GPU.Count+r.GPU.Share > 0 || r.GPU.Profile != ""; requestsDevices && !g.OneIn(4) {
		r.NUMA.Resources = append(r.NUMA.Resources, cmp.Or(r.GPUResource, fit.GPU))
		deviceCount = max(r.GPU.Count, r.GPU.Parts, 1)
	}
	if !g.OneIn(3) {
		return
	}
	// The last two containers sum to the request, and the init container needs less than that.
	r.NUMA.Containers = []fit.NUMAContainer{{Init: true}, {}, {GPUs: deviceCount}}
	for i := range r.NUMA.Containers {
		r.NUMA.Containers[i].Resources = fit.Resources{}
	}
	init, first, second := &r.NUMA.Containers[0], &r.NUMA.Containers[1], &r.NUMA.Containers[2]
	for _, resource := range scalarNames {
		total := r.Resources[resource]
		init.Resources[resource], first.Resources[resource] = total*g.Int64N(3)/2, total*g.Int64N(4)/4
		second.Resources[resource] = total - first.Resources[resource]
	}
	if r.GPU.Count > 0 {
		init.GPUs, first.GPUs = g.IntN(deviceCount+1), g.IntN(deviceCount+1)
		second.GPUs -= first.GPUs
	}
}

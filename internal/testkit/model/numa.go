package model

import (
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// The NUMA model uses int64 arithmetic, so it does not support extreme amounts.

// NUMAAmounts holds amounts by resource name and NUMA node.
type NUMAAmounts map[string][8]int64

func (a NUMAAmounts) addAmount(resource string, node int, amount int64) {
	amounts := a[resource]
	amounts[node] += amount
	a[resource] = amounts
}

func isMemory(resource string) bool {
	return resource == "memory" || strings.HasPrefix(resource, "hugepages-")
}

func divideUp(amount int64, parts int) int64 { return (amount + int64(parts) - 1) / int64(parts) }

// alignedContainers returns the aligned amounts of each container of r, and their peak.
func alignedContainers(r *fit.Request) (containers []fit.NUMAContainer, peak fit.NUMAContainer) {
	containers = slices.Clone(r.NUMA.Containers)
	if len(containers) == 0 {
		containers = []fit.NUMAContainer{{Resources: r.Resources}}
		if slices.Contains(r.NUMA.Resources, DeviceResource(r)) {
			containers[0].GPUs = max(r.GPU.Count, r.GPU.Parts, 1)
		}
	}
	peak.Resources = fit.Resources{}
	running, runningGPUs := fit.Resources{}, 0
	for i, c := range containers {
		containers[i].Resources = fit.Resources{}
		for resource, amount := range c.Resources {
			if amount > 0 && resource != fit.Pods && slices.Contains(r.NUMA.Resources, resource) && !slices.Contains(r.Unchecked, resource) {
				containers[i].Resources[resource] = amount
				peak.Resources[resource] = max(peak.Resources[resource], running[resource]+amount)
				if !c.Init {
					running[resource] += amount
				}
			}
		}
		peak.GPUs = max(peak.GPUs, runningGPUs+c.GPUs)
		if !c.Init {
			runningGPUs += c.GPUs
		}
	}
	return containers, peak
}

// HasNUMA reports whether r aligns anything.
func HasNUMA(r *fit.Request) bool {
	if len(r.NUMA.Resources) == 0 {
		return false
	}
	_, peak := alignedContainers(r)
	return len(peak.Resources) > 0 || peak.GPUs > 0
}

func (n *Node) alignsResource(resource string) bool {
	return slices.ContainsFunc(n.NUMA.Nodes, func(z fit.NUMANode) bool {
		_, ok := z.Capacity[resource]
		return ok
	})
}

func (n *Node) devicesOf(nodes gpu.Set) (devices gpu.Set) {
	for i, z := range n.NUMA.Nodes {
		if nodes.Has(i) {
			devices |= z.GPUs
		}
	}
	return devices
}

func (n *Node) usedDevices() (devices gpu.Set) {
	for _, z := range n.NUMA.Nodes {
		devices |= z.UsedGPUs
	}
	return devices
}

func (n *Node) isKubelet() bool { return n.NUMA.Policy != fit.NUMABestFit }

// numaCapacity returns the capacity of one NUMA node, and the size that widths are computed from.
func (n *Node) numaCapacity(resource string, node int) (capacity, size int64) {
	if node >= len(n.NUMA.Nodes) {
		return 0, 0
	}
	z := n.NUMA.Nodes[node]
	switch capacity = z.Capacity[resource]; {
	case !n.isKubelet():
		capacity = capacity * int64(n.overcommit(resource)) / 100
		return max(capacity-z.Used[resource], 0), capacity
	case isMemory(resource):
		return max(capacity-z.Used[resource], 0), capacity
	}
	return max(capacity-z.Used[resource], 0), capacity + z.Reserved[resource]
}

// NUMAFree returns what [fit.Cluster.NUMAFree] should, for a resource that n aligns.
func (n *Node) NUMAFree(resource string, node int) int64 {
	free, _ := n.numaCapacity(resource, node)
	for _, p := range n.Placements {
		if nodes := p.GPUs.NUMANodes(); p.NUMAHeld != nil {
			free -= p.NUMAHeld[resource][node]
		} else if nodes.Has(node) {
			_, peak := alignedContainers(p.Request)
			free -= divideUp(peak.Resources[resource], nodes.Len())
		}
	}
	return free
}

// memoryGroups returns each set of NUMA nodes over which some memory is pinned.
func (n *Node) memoryGroups() (groups []gpu.Set) {
	for i, z := range n.NUMA.Nodes {
		for resource, amount := range z.Used {
			if isMemory(resource) && amount > 0 {
				groups = append(groups, 1<<i)
			}
		}
	}
	for _, p := range n.Placements {
		groups = append(groups, p.MemoryGroups...)
		_, peak := alignedContainers(p.Request)
		for resource := range peak.Resources {
			if p.NUMAHeld == nil && isMemory(resource) && n.alignsResource(resource) {
				groups = append(groups, p.GPUs.NUMANodes())
			}
		}
	}
	return groups
}

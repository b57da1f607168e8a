package state

import (
	"reflect"

	"github.com/snug/snug/gpu"
)

// equalsNode reports whether node n already has spec, ignoring Cordoned. A kubelet reports its
// node's status every few minutes, and the status rarely changes.
func (spec *NodeSpec) equalsNode(c *Cluster, n int) bool {
	return spec.equalsNodeResources(c, n) && hasSameDevices(c, n, spec.GPUs) &&
		c.matchIndex.HasAttributes(n, spec.Labels, spec.Taints, spec.GPUs.Model) && reflect.DeepEqual(spec.NUMA, c.numa.specOf(n))
}

func (spec *NodeSpec) equalsNodeResources(c *Cluster, n int) bool {
	names, listed := listResourceNames(c, spec), 0
	for id := range c.resources.columns {
		if c.resources.columns[id].Listed.Has(n) {
			listed++
		}
	}
	for _, name := range names {
		id := c.ResourceIndex(name)
		if id == None {
			return false
		}
		col := &c.resources.columns[id]
		base, k := spec.resourceCapacity(name)
		if !col.Listed.Has(n) || col.BaseCapacity(n) != base || col.Limit(n) != spec.Limits[name] ||
			k != kindUnspecified && k != col.kind || (k == kindDevice) != (id == c.GPUResource(n)) {
			return false
		}
	}
	return listed == len(names)
}

// hasSameDevices reports whether node n has the devices d. equalsNodeResources compares their count.
func hasSameDevices(c *Cluster, n int, d gpu.Devices) bool {
	if d.Count == 0 || c.HasUnindexedDevices(n) {
		return true
	}
	return c.GPUs(n) != nil && c.GPUs(n).Devices() == d
}

package model

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/state"
)

// FromCluster returns a model of a real cluster, with its handles and its nodes in its
// order. It reads only what the cluster was told, and none of its sums or counts.
func FromCluster(actual *fit.Cluster) *Cluster {
	c, st, requests := new(Cluster), (*state.Cluster)(actual), map[fit.Shape]*fit.Request{}
	resources := actual.ResourceNames()
	for _, resource := range resources {
		c.SetLimit(resource, fit.Limit(st.Limit(resource)))
	}
	for id := range actual.Nodes() {
		spec, _ := actual.Node(id)
		n := c.Add(spec)
		n.Handle, n.Overhead = id, fit.Resources{}
		for _, resource := range resources {
			col := st.Column(st.ResourceIndex(resource))
			if amount, isMeasured := col.Overhead(id.Index()); isMeasured {
				n.Overhead[resource] = amount
			}
		}
		for h := range actual.Placements(id) {
			info, _ := actual.Placement(h)
			if requests[info.Shape] == nil {
				r, _ := actual.Request(info.Shape)
				requests[info.Shape] = &r
			}
			p := &Placement{ID: info.ID, Handle: h, Request: requests[info.Shape], GPUs: info.GPUs}
			p.readState(st)
			n.Placements = append(n.Placements, p)
		}
		slices.Reverse(n.Placements)
	}
	return c
}

// readState copies the usage and the uneven NUMA amounts of p from st.
func (p *Placement) readState(st *state.Cluster) {
	index := p.Handle.Index()
	for resource := range st.ResourceSpan() {
		if u := st.Column(resource).PlacementUsage(index); u.Source != state.UsageUnmeasured {
			p.editUsage(func(usage map[string]Usage) {
				usage[st.ResourceName(resource)] = Usage{u.Amount, u.Covered, u.Source == state.UsageMeasured}
			})
		}
	}
	if a := st.NUMA().Allocation(index); a != nil {
		p.NUMAHeld = NUMAAmounts{}
		for i, resource := range st.ShapeOf(index).Spec.NUMA.Resources {
			p.NUMAHeld[resource] = a.Amounts[i]
		}
		for _, nodes := range a.Groups.Sets {
			p.MemoryGroups = append(p.MemoryGroups, gpu.Set(nodes))
		}
	}
}

// Diff returns the first difference from a real cluster, or nil. Every node and
// placement must have its Handle.
func (c *Cluster) Diff(actual *fit.Cluster) error {
	placements := 0
	for _, n := range c.Nodes {
		if err := c.diffNode(actual, n); err != nil {
			return fmt.Errorf("node %q: %w", n.Name, err)
		}
		placements += len(n.Placements)
	}
	if listed := len(slices.Collect(actual.Nodes())); listed != len(c.Nodes) || actual.NumNodes() != listed || actual.NumPlacements() != placements {
		return fmt.Errorf("%d nodes (%d listed) and %d placements, expected %d and %d", actual.NumNodes(), listed, actual.NumPlacements(), len(c.Nodes), placements)
	}
	return nil
}

func (c *Cluster) diffNode(actual *fit.Cluster, n *Node) error {
	if id, _ := actual.LookupNode(n.Name); id != n.Handle || actual.NodeName(id) != n.Name {
		return fmt.Errorf("the handle is %v, expected %v", id, n.Handle)
	}
	if observed, _ := actual.Node(n.Handle); !sameSpec(&Node{Node: observed}, n) {
		return fmt.Errorf("the spec is %+v, expected %+v", observed, n.Node)
	}
	for _, resource := range append(n.Resources(), actual.ResourceNames()...) {
		if observed, expected := actual.Balance(n.Handle, resource), c.Balance(n, resource); observed != expected {
			return fmt.Errorf("the balance of %s is %+v, expected %+v", resource, observed, expected)
		}
		for node := range n.NUMA.Nodes {
			if free, ok := actual.NUMAFree(n.Handle, node, resource); ok != n.alignsResource(resource) || ok && free != n.NUMAFree(resource, node) {
				return fmt.Errorf("NUMA node %d has %d of %s free (%t), expected %d", node, free, resource, ok, n.NUMAFree(resource, node))
			}
		}
		for i, p := range n.Placements {
			expected, isMeasured := p.Usage[resource]
			if amount, ok := actual.PlacementUsage(p.Handle, resource); ok != isMeasured || amount != expected.Amount {
				return fmt.Errorf("placement %d uses %d of %s (%t), expected %+v", i, amount, resource, ok, expected)
			}
		}
	}
	if observed, expected := actual.GPUs(n.Handle), n.Devices(); !sameLoads(&observed, expected) {
		return fmt.Errorf("the devices are %+v, expected %+v", observed, *expected)
	}
	listed := slices.Collect(actual.Placements(n.Handle))
	if len(listed) != len(n.Placements) {
		return fmt.Errorf("got %d placements, expected %d", len(listed), len(n.Placements))
	}
	for i, p := range n.Placements {
		info, _ := actual.Placement(p.Handle)
		named, _ := actual.LookupPlacement(p.ID)
		if listed[len(listed)-1-i] != p.Handle || info.ID != p.ID || info.Node != n.Handle || info.GPUs != p.GPUs || (named == p.Handle) != (p.ID != "") {
			return fmt.Errorf("placement %d is %+v, expected %+v", i, info, *p)
		}
	}
	return nil
}

func sameSpec(a, b *Node) bool {
	within := func(a, b *Node) bool {
		for resource, l := range a.Limits {
			if b.Limits[resource] != l {
				return false
			}
		}
		for resource, amount := range a.Capacity {
			if !b.HasResource(resource) || b.isUnlimited(resource) || b.Capacity[resource] != amount {
				return false
			}
		}
		return !slices.ContainsFunc(a.Taints, func(t fit.Taint) bool { return !slices.Contains(b.Taints, t) })
	}
	return within(a, b) && within(b, a) && a.Name == b.Name && a.Cordoned == b.Cordoned && maps.Equal(a.Labels, b.Labels) &&
		a.DeviceResource() == b.DeviceResource() && (a.GPUs.Count == 0 || a.GPUs == b.GPUs) &&
		(len(a.NUMA.Nodes)+len(b.NUMA.Nodes) == 0 || reflect.DeepEqual(a.NUMA, b.NUMA))
}

func sameLoads(a, b *gpu.State) bool {
	for device := range gpu.MaxDevices {
		if a.Free(device) != b.Free(device) {
			return false
		}
	}
	return a.Len() == b.Len() && a.Idle() == b.Idle()
}

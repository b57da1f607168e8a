package state

import (
	"fmt"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
)

type nodeRecord struct {
	handle              Handle
	newestPlacement     int32 // the head of the node's list of placements
	placementCount      int32
	gpus                int32 // index into deviceTable.states, or None
	gpuResource         int16
	hasUnindexedDevices bool
}

// A NodeSpec is a fit.Node whose fields have been validated.
type NodeSpec struct {
	Name        string
	Capacity    map[string]int64
	Labels      map[string]string
	Taints      []match.Taint
	Cordoned    bool
	GPUs        gpu.Devices
	GPUResource string
	Limits      map[string]Limit
	NUMA        *NUMASpec // nil if the node lists no NUMA nodes
}

// NodeIndex returns the index of the node that h identifies, or None.
func (c *Cluster) NodeIndex(h Handle) int {
	if i := int(h.index); i < len(c.nodes) && c.nodes[i].handle == h && h.origin != nil {
		return i
	}
	return None
}

// NodeHandle returns the handle of node, or the zero Handle for an unused index.
func (c *Cluster) NodeHandle(node int) Handle { return c.nodes[node].handle }

// NodeCount returns the number of nodes.
func (c *Cluster) NodeCount() int { return c.matchIndex.Names.Len() }

// NodeName returns a node's name.
func (c *Cluster) NodeName(node int) string { return string(c.matchIndex.Names.Key(node)) }

// NodeByName returns the node with the given name, or None.
func (c *Cluster) NodeByName(name string) int {
	return c.matchIndex.Names.Find(containers.String(name))
}

// listResourceNames returns the sorted names of the resources in spec. The result is valid until
// the next use of c.sortedNames.
func listResourceNames(c *Cluster, spec *NodeSpec) []string {
	names := containers.AppendSortedKeys(containers.AppendSortedKeys(c.sortedNames[:0], spec.Capacity), spec.Limits)
	if spec.GPUs.Count > 0 {
		names = append(names, spec.GPUResource)
	}
	slices.Sort(names)
	c.sortedNames = slices.Compact(names)
	return c.sortedNames
}

// resourceCapacity returns the capacity and kind that spec gives the named resource.
func (spec *NodeSpec) resourceCapacity(name string) (int64, resourceKind) {
	if spec.GPUs.Count > 0 && name == spec.GPUResource {
		return int64(spec.GPUs.Count) * gpu.Whole, kindDevice
	}
	if base, ok := spec.Capacity[name]; ok {
		return base, kindScalar
	}
	if name == PodsName {
		return Unlimited, kindScalar
	}
	return 0, spec.Limits[name].impliedKind()
}

// ValidateNodeSpec returns an error if a spec conflicts with the cluster's resources.
func (c *Cluster) ValidateNodeSpec(spec *NodeSpec) error {
	c.resources.ensurePods()
	newCount := 0
	for _, name := range listResourceNames(c, spec) {
		base, k := spec.resourceCapacity(name)
		if err := c.resources.validateUse(name, k, &newCount); err != nil {
			return err
		}
		col := Column{limit: c.Limit(name)}
		if _, ok := col.scaleCapacity(base, spec.Limits[name]); !ok {
			return fmt.Errorf("%w: %d of %q, overcommitted", ErrOverflow, base, name)
		}
	}
	return nil
}

// AddNode adds a node and returns its index. spec must have passed ValidateNodeSpec, and its name
// must be unused. AddNode retains none of spec's maps or slices except NUMA, and outside a checkpoint allocates
// nothing once warm.
func (c *Cluster) AddNode(spec *NodeSpec) int {
	n := insertNode(c, spec, Handle{})
	c.undo.record(undoEntry{kind: undoAddNode, node: int32(n)})
	c.checkInvariants()
	return n
}

func insertNode(c *Cluster, spec *NodeSpec, h Handle) int {
	n, _ := c.matchIndex.Names.Acquire(containers.String(spec.Name))
	if n >= c.NodeSpan() {
		growNodeSpan(c, c.NodeSpan()+64)
	}
	if h == (Handle{}) {
		h = c.issuer.newHandle(n)
	}
	c.nodes[n].handle = h
	c.live.Add(n)
	spec.applyTo(c, n)
	c.interPod.CountNode(&c.matchIndex, n, +1)
	return n
}

var unusedNode = nodeRecord{newestPlacement: None, gpus: None, gpuResource: None}

func growNodeSpan(c *Cluster, span int) {
	containers.Extend(&c.nodes, span, unusedNode)
	c.live.Grow(span)
	c.cordoned.Grow(span)
	c.hasFreeSlot.Grow(span)
	c.matchIndex.Grow(span)
	for id := range c.resources.columns {
		if c.resources.names.Refs(id) > 0 {
			c.resources.columns[id].grow(span, id != Pods)
		}
	}
	if len(c.devices.idle) > 0 {
		c.devices.grow(span)
	}
}

// applyTo applies spec to node n, which must have no labels or taints.
func (spec *NodeSpec) applyTo(c *Cluster, n int) {
	names := listResourceNames(c, spec)
	c.numa.setSpec(n, spec.NUMA)
	if unhealthyDevices(c, n) != 0 {
		c.resources.columns[c.GPUResource(n)].setWithheld(n, 0)
	}
	for id := range c.resources.columns {
		if !c.resources.columns[id].Listed.Has(n) {
			continue
		}
		if _, stored := slices.BinarySearch(names, c.ResourceName(id)); !stored {
			setNodeCapacity(c, id, n, 0, Limit{})
			c.resources.columns[id].Listed.Remove(n)
			c.resources.release(id)
		}
	}
	setNodeCapacity(c, Pods, n, Unlimited, Limit{})
	c.nodes[n].gpuResource = None
	for _, name := range names {
		base, k := spec.resourceCapacity(name)
		id := c.resources.acquire(name, k, c.NodeSpan())
		if c.resources.columns[id].Listed.Has(n) {
			c.resources.release(id)
		}
		c.resources.columns[id].Listed.Add(n)
		setNodeCapacity(c, id, n, base, spec.Limits[name])
		if k == kindDevice {
			c.nodes[n].gpuResource = int16(id)
		}
	}
	configureDevices(c, n, spec.GPUs)
	c.cordoned.Put(n, spec.Cordoned)
	c.matchIndex.SetAttributes(n, spec.Labels, spec.Taints, spec.GPUs.Model)
	c.nodeGeneration = c.issuer.newHandle(0)
	c.log.Add(n)
}

// UpdateNode replaces the spec of node n. spec must have the same name, and must have passed
// ValidateNodeSpec and ValidateNodeUpdate.
func (c *Cluster) UpdateNode(n int, spec *NodeSpec) {
	if spec.equalsNode(c, n) { // a repeated status report must not invalidate caches
		c.SetCordoned(n, spec.Cordoned)
		return
	}
	names := listResourceNames(c, spec)
	for id := range c.resources.columns {
		if _, stored := slices.BinarySearch(names, c.ResourceName(id)); !stored && c.resources.columns[id].Listed.Has(n) {
			c.Usage().clearNode(id, n)
		}
	}
	if c.undo.isRecording() {
		old := c.NodeSpec(n)
		c.undo.recordFunc(func(c *Cluster) { old.replaceOn(c, n) })
	}
	spec.replaceOn(c, n)
	c.checkInvariants()
}

func (spec *NodeSpec) replaceOn(c *Cluster, n int) {
	countNodeInDomains(c, n, -1)
	c.matchIndex.ClearAttributes(n)
	spec.applyTo(c, n)
	countNodeInDomains(c, n, +1)
}

// countNodeInDomains adds (sign +1) or removes (sign -1) node n and its placements in the counts of
// their topology domains.
func countNodeInDomains(c *Cluster, n int, sign int32) {
	c.interPod.CountNode(&c.matchIndex, n, sign)
	for p := range c.PlacementsOn(n) {
		c.interPod.CountPlacement(&c.matchIndex, int(c.placements.list[p].shape), n, sign)
	}
}

// SetCordoned cordons or uncordons node n.
func (c *Cluster) SetCordoned(n int, on bool) {
	if c.cordoned.Has(n) != on {
		c.undo.record(undoEntry{kind: undoCordon, node: int32(n)})
		c.cordoned.Put(n, on)
		c.log.Add(n)
	}
}

// RemoveNode removes a node and its placements.
func (c *Cluster) RemoveNode(n int) {
	for c.nodes[n].newestPlacement != None {
		c.RemovePlacement(int(c.nodes[n].newestPlacement))
	}
	for id := range c.resources.columns {
		if c.resources.columns[id].Listed.Has(n) {
			c.Usage().clearNode(id, n)
		}
	}
	if c.undo.isRecording() {
		old, handle := c.NodeSpec(n), c.NodeHandle(n)
		c.undo.recordFunc(func(c *Cluster) { insertNode(c, &old, handle) })
	}
	deleteNode(c, n)
	c.checkInvariants()
}

func deleteNode(c *Cluster, n int) {
	c.interPod.CountNode(&c.matchIndex, n, -1)
	c.matchIndex.ClearAttributes(n)
	(&NodeSpec{}).applyTo(c, n)
	setNodeCapacity(c, Pods, n, 0, Limit{})
	if id := c.nodes[n].gpus; id != None {
		c.devices.ids.Put(int(id))
	}
	c.nodes[n] = unusedNode
	c.live.Remove(n)
	c.matchIndex.Names.Release(n)
}

// NodeSpec returns the spec of node n, in newly allocated maps and slices.
func (c *Cluster) NodeSpec(n int) NodeSpec {
	spec := NodeSpec{Name: c.NodeName(n), Cordoned: c.cordoned.Has(n), NUMA: c.numa.specOf(n)}
	for id := range c.resources.columns {
		col, name := &c.resources.columns[id], c.ResourceName(id)
		if !col.Listed.Has(n) {
			continue
		}
		l := col.Limit(n)
		if l != (Limit{}) {
			containers.SetEntry(&spec.Limits, name, l)
		}
		if id == c.GPUResource(n) {
			spec.GPUResource = name
			spec.GPUs = gpu.Devices{Count: int(col.BaseCapacity(n) / gpu.Whole)}
		} else if implied, _ := spec.resourceCapacity(name); col.kind == kindScalar && (l == Limit{} || col.BaseCapacity(n) != implied) {
			// A resource that appears only in Limits gets no entry in Capacity.
			containers.SetEntry(&spec.Capacity, name, col.BaseCapacity(n))
		}
	}
	if s := c.GPUs(n); s != nil && s.Len() > 0 {
		spec.GPUs = s.Devices()
	}
	spec.GPUs.Model = c.matchIndex.Model(n)
	for id := range c.matchIndex.Labels.Of(n) {
		containers.SetEntry(&spec.Labels, c.matchIndex.Labels.Tag(id).Key, c.matchIndex.Labels.Tag(id).Value)
	}
	for id := range c.matchIndex.Taints.Of(n) {
		spec.Taints = append(spec.Taints, c.matchIndex.Taints.Tag(id))
	}
	return spec
}

// SetCordonTaint sets whether spread constraints that honor taints see the taint that Kubernetes
// adds to a cordoned node. It is for a private copy: Rollback does not undo it, and the next
// CopyFrom does.
func (c *Cluster) SetCordonTaint(node int, on bool) {
	countNodeInDomains(c, node, -1)
	c.interPod.SetCordonTaint(node, on)
	countNodeInDomains(c, node, +1)
	c.log.Add(node)
}

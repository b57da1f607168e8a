package state

import (
	"fmt"
	"iter"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
)

// A placementTable stores all placements, with one doubly linked list for each node. Devices and
// ids are in separate slices, which stay empty in a cluster that uses none.
type placementTable struct {
	list    []placementRecord
	devices []gpu.Set
	grants  []gpu.Grant // only for shapes with HasVariableAmount
	ids     []string
	byID    containers.HashIndex
	pool    containers.IDPool
	byShape shapeLists
}

type placementRecord struct {
	origin                  *origin // nil if the slot is unused
	serial                  uint32
	shape, node, next, prev int32
}

func (ps *placementTable) copyFrom(src *placementTable) {
	containers.Copy(&ps.list, src.list)
	containers.Copy(&ps.devices, src.devices)
	containers.Copy(&ps.grants, src.grants)
	containers.Copy(&ps.ids, src.ids)
	ps.byID.CopyFrom(&src.byID)
	ps.pool.CopyFrom(&src.pool)
	ps.byShape.isBuilt = false
}

// PlacementIndex returns the index of the placement that h identifies, or None.
func (c *Cluster) PlacementIndex(h Handle) int {
	if i := int(h.index); i < len(c.placements.list) && h.origin != nil && c.PlacementHandle(i) == h {
		return i
	}
	return None
}

// PlacementHandle returns the handle of placement p. For an unused index, the handle's Index is
// None.
func (c *Cluster) PlacementHandle(p int) Handle {
	e := &c.placements.list[p]
	return Handle{e.origin, e.serial, int32(p)}
}

// PlacementCount returns the number of placements.
func (c *Cluster) PlacementCount() int { return c.placements.pool.Len() }

// PlacementSpan returns an upper bound, exclusive, on placement indexes.
func (c *Cluster) PlacementSpan() int { return len(c.placements.list) }

// ShapeOf returns the shape of a placement.
func (c *Cluster) ShapeOf(p int) *Shape { return c.shapes[c.placements.list[p].shape] }

// ShapeIndexOf returns ShapeOf(p).ID, without reading the shape.
func (c *Cluster) ShapeIndexOf(p int) int { return int(c.placements.list[p].shape) }

// NodeOf returns the node of a placement.
func (c *Cluster) NodeOf(p int) int { return int(c.placements.list[p].node) }

// IDOf returns the caller's id for a placement, or "".
func (c *Cluster) IDOf(p int) string {
	if p < len(c.placements.ids) {
		return c.placements.ids[p]
	}
	return ""
}

// PlacementByID returns the placement with the caller's id, or None.
func (c *Cluster) PlacementByID(id string) int {
	if id == "" {
		return None
	}
	return c.placements.byID.Find(containers.String(id).Hash(), func(p int) bool { return c.placements.ids[p] == id })
}

// PlacementCountOn returns the number of placements on a node.
func (c *Cluster) PlacementCountOn(node int) int { return int(c.nodes[node].placementCount) }

// PlacementsOn yields the placements of node, newest first. The loop body may remove the yielded
// placement.
func (c *Cluster) PlacementsOn(node int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for p := c.nodes[node].newestPlacement; p != None; {
			next := c.placements.list[p].next
			if !yield(int(p)) {
				return
			}
			p = next
		}
	}
}

// AddPlacement records a placement of s on node, whether or not it fits, and returns its index. If
// g is zero, it chooses the grant. id must be empty or unused. It returns an error, and changes
// nothing, only if a sum would overflow or g is not a valid grant for s.
func (c *Cluster) AddPlacement(id string, s *Shape, node int, g gpu.Grant) (int, error) {
	return insertPlacement(c, id, s, node, g, Handle{})
}

func insertPlacement(c *Cluster, id string, s *Shape, node int, g gpu.Grant, h Handle) (int, error) {
	if err := s.validateSums(c, node); err != nil {
		return None, err
	}
	var allocation int32
	if s.NeedsGrant || g != (gpu.Grant{}) {
		var err error
		if s.HasNUMA {
			g, allocation, err = s.takeNUMAGrant(c, node, g)
		} else {
			g, err = s.takeDevices(c, node, g)
		}
		if err != nil {
			return None, err
		}
	}
	return appendPlacement(c, id, s, node, g, allocation, h), nil
}

// validateSums returns an error if adding s to node would overflow a sum.
func (s *Shape) validateSums(c *Cluster, node int) error {
	for _, a := range s.Amounts {
		col := &c.resources.columns[a.Resource]
		_, used := checked.Add(col.Used[node], a.Value)
		if _, scored := checked.Add(col.Scored()[node], a.Scored); !used || !scored {
			return fmt.Errorf("%w: %d more of %q on node %q", ErrOverflow, max(a.Value, a.Scored), c.ResourceName(a.Resource), c.NodeName(node))
		}
	}
	return nil
}

// appendPlacement adds a placement whose grant is already taken as the newest of node, and returns
// its index. If h is zero, it issues a handle.
func appendPlacement(c *Cluster, id string, s *Shape, node int, g gpu.Grant, allocation int32, h Handle) int {
	p := c.placements.pool.Get()
	if h == (Handle{}) {
		h = c.issuer.newHandle(p)
	}
	c.shapeKeys.Retain(s.ID)
	linkPlacement(c, p, placementRecord{origin: h.origin, serial: h.serial, shape: int32(s.ID), node: int32(node), prev: None}, g, allocation, id)
	if c.undo.isRecording() {
		c.undo.record(undoEntry{kind: undoAddPlacement, placement: h})
	}
	c.checkInvariants()
	return p
}

// linkPlacement stores e at index p and inserts it after e.prev in its node's list. The devices of
// g must already be taken. allocation is as in numaPlacement.
func linkPlacement(c *Cluster, p int, e placementRecord, g gpu.Grant, allocation int32, id string) {
	ps, n := &c.placements, &c.nodes[e.node]
	containers.Extend(&ps.list, p+1, placementRecord{})
	after := &n.newestPlacement
	if e.prev != None {
		after = &ps.list[e.prev].next
	}
	e.next, *after = *after, int32(p)
	if e.next != None {
		ps.list[e.next].prev = int32(p)
	}
	ps.list[p] = e
	if ps.byShape.isBuilt {
		ps.byShape.insert(e.shape, p)
	}
	if g.Devices != 0 {
		setGrant(c, p, g)
	}
	if c.shapes[e.shape].HasNUMA {
		containers.Extend(&c.numa.placements, p+1, numaPlacement{})
		c.numa.placements[p] = numaPlacement{allocation, uint8(g.NUMANodes()), g.HasUnknownNUMANodes()}
		c.NUMA().accountPlacement(p, +1)
	}
	if id != "" {
		containers.Extend(&ps.ids, len(ps.list), "")
		ps.ids[p] = id
		ps.byID.Insert(containers.String(id).Hash(), p)
	}
	accountPlacement(c, &e, g, +1)
}

// RemovePlacement removes a placement.
func (c *Cluster) RemovePlacement(p int) {
	e, allocation := c.placements.list[p], c.numa.placement(p).allocation
	if c.resources.hasPlacementUsage {
		c.Usage().clearPlacement(p)
	}
	if !c.undo.isRecording() {
		unlinkPlacement(c, p)
		c.numa.freeAllocation(allocation)
		dropShapeReference(c, int(e.shape))
		c.checkInvariants()
		return
	}
	// The undo entry takes over the placement's reference to its shape, and its NUMA allocation.
	c.undo.record(undoEntry{kind: undoRemovePlacement, placement: c.PlacementHandle(p), shape: e.shape, node: e.node,
		prev: e.prev, index: allocation, grant: c.GrantOf(p), name: c.IDOf(p)})
	unlinkPlacement(c, p)
	c.checkInvariants()
}

func unlinkPlacement(c *Cluster, p int) {
	ps := &c.placements
	e, g := ps.list[p], c.GrantOf(p)
	if c.shapes[e.shape].HasNUMA {
		c.NUMA().accountPlacement(p, -1)
		c.numa.placements[p] = numaPlacement{}
	}
	if e.prev == None {
		c.nodes[e.node].newestPlacement = e.next
	} else {
		ps.list[e.prev].next = e.next
	}
	if e.next != None {
		ps.list[e.next].prev = e.prev
	}
	if g.Devices != 0 {
		c.GPUs(int(e.node)).Release(g)
		ps.devices[p] = 0
	}
	if id := c.IDOf(p); id != "" {
		ps.byID.Delete(containers.String(id).Hash(), p)
		ps.ids[p] = ""
	}
	ps.list[p] = placementRecord{}
	ps.pool.Put(p)
	if ps.byShape.isBuilt {
		ps.byShape.remove(e.shape, p)
	}
	accountPlacement(c, &e, g, -1)
}

// accountPlacement adds (sign +1) or removes (sign -1) a placement in every sum and count.
func accountPlacement(c *Cluster, e *placementRecord, g gpu.Grant, sign int32) {
	s, node := c.shapes[e.shape], int(e.node)
	n := &c.nodes[node]
	for _, a := range s.Amounts {
		c.resources.columns[a.Resource].addRequest(node, int64(sign)*a.Value, int64(sign)*a.Scored)
	}
	if g.Devices != 0 {
		accountGrant(c, e, g, sign)
		refreshDevices(c, node)
	}
	n.placementCount += sign
	pods := &c.resources.columns[Pods]
	c.hasFreeSlot.Put(node, pods.Capacity[node] > pods.Used[node])
	c.interPod.CountPlacement(&c.matchIndex, s.ID, node, sign)
	c.log.Add(node)
}

func (col *Column) addRequest(node int, value, scored int64) {
	col.Used[node] += value
	if col.hasScoredAmounts {
		col.scored[node] += scored
	}
	col.refreshAvailable(node)
}

// ReplacePlacement changes the shape, node or grant of placement p, and keeps its handle, id and
// usage. If g is zero, it keeps the current grant where possible. It returns the same errors as
// AddPlacement.
func (c *Cluster) ReplacePlacement(p int, s *Shape, node int, g gpu.Grant) error {
	h, id, previous, held := c.PlacementHandle(p), c.IDOf(p), c.ShapeOf(p), c.GrantOf(p)
	keepsGrant := c.NodeOf(p) == node && g == gpu.Grant{} && held != g
	c.movedUsage = c.movedUsage[:0]
	for resource := 0; c.resources.hasPlacementUsage && resource < c.ResourceSpan(); resource++ {
		c.movedUsage = append(c.movedUsage, c.Column(resource).PlacementUsage(p))
	}
	checkpoint := c.Checkpoint()
	c.RemovePlacement(p)
	if keepsGrant {
		g = s.retainGrant(c, node, previous, held)
	}
	if _, err := insertPlacement(c, id, s, node, g, h); err != nil {
		c.Rollback(checkpoint)
		return err
	}
	for resource, usage := range c.movedUsage {
		if usage.Source != UsageUnmeasured && c.Column(resource).Listed.Has(node) {
			c.Usage().Restore(p, resource, usage)
		}
	}
	c.Commit(checkpoint)
	return nil
}

// retainGrant returns the part of held, a grant for previous that was just released on node, that
// stays valid for s.
func (s *Shape) retainGrant(c *Cluster, node int, previous *Shape, held gpu.Grant) (g gpu.Grant) {
	keepsNUMA := s.keepsNUMANodes(previous, held)
	switch devices := held.WithNUMANodes(0); {
	case s.GPUResource == None || devices.Devices == 0:
	case s.HasNUMA && s.numa.GPU != nil && c.numa.specOf(node) != nil && (!keepsNUMA || previous.numa.GPU == nil):
		// The devices may lie outside the NUMA nodes that s gets.
	case isDeviceRequestWithin(previous, s):
		g = devices
	case c.GPUs(node).Allows(&s.GPU, StripGrant(devices)):
		g = StripGrant(devices)
	}
	if keepsNUMA {
		return withNUMAOf(g, held)
	}
	return g
}

// isDeviceRequestWithin reports whether the device request of b equals that of a, or differs only
// by a smaller share.
func isDeviceRequestWithin(a, b *Shape) bool {
	x, y := &a.GPU, &b.GPU
	within := func(now, previous int64) bool { return now == previous || 0 < now && now < previous }
	return a.GPUResource == b.GPUResource && within(int64(y.Share), int64(x.Share)) &&
		within(y.Memory, x.Memory) && within(int64(y.MemoryShare), int64(x.MemoryShare)) &&
		x.Count == y.Count && x.Parts == y.Parts && x.Profile == y.Profile && slices.Equal(x.Profiles, y.Profiles) &&
		x.OneDevice == y.OneDevice && x.Class == y.Class && slices.Equal(x.Models, y.Models) &&
		x.Include == y.Include && x.MinLink == y.MinLink && x.MinNIC == y.MinNIC && x.MaxNUMA == y.MaxNUMA
}

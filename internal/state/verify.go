package state

import (
	"cmp"
	"fmt"
	"math"

	"github.com/snug/snug/gpu"
)

// checkInvariants runs after each change. With the build tag "invariants", it panics if Verify
// fails. It verifies a small cluster after every change and a large one at intervals, so that the
// amortized cost of a change stays constant.
func (c *Cluster) checkInvariants() {
	if Invariants && !c.isRestoring {
		verifyPeriodically(c)
	}
}

func verifyPeriodically(c *Cluster) {
	const small = 128
	size := c.NodeCount() + c.PlacementCount() + len(c.shapes)
	c.changesSinceVerify++
	if size > small && c.changesSinceVerify < size {
		return
	}
	c.changesSinceVerify = 0
	if err := c.Verify(); err != nil {
		panic("snug: broken invariant: " + err.Error())
	}
}

// Verify recomputes every sum, count and index, and returns an error for the first one that differs
// from the stored value. It only reads, and allocates only to report an error.
func (c *Cluster) Verify() error {
	placements := 0
	for n := range c.nodes {
		if err := cmp.Or(verifyPlacementList(c, n), verifyDevices(c, n)); err != nil {
			return fmt.Errorf("node %d: %w", n, err)
		}
		placements += c.PlacementCountOn(n)
	}
	if placements != c.PlacementCount() || c.live.Len() != c.NodeCount() {
		return fmt.Errorf("%d placements on %d nodes, but %d and %d are counted", placements, c.live.Len(), c.PlacementCount(), c.NodeCount())
	}
	for id := range c.resources.columns {
		if err := verifyColumn(c, id); err != nil {
			return fmt.Errorf("resource %q: %w", c.ResourceName(id), err)
		}
	}
	if c.terminatingCount != 0 { // the per-shape counts include pods without a placement
		return c.matchIndex.Verify(c.live)
	}
	for id, s := range c.shapes {
		if refs := c.shapeKeys.Refs(id); (s != nil) != (refs > 0) || refs < int(c.callerRefs[id])+c.interPod.PlacementCount(id) {
			return fmt.Errorf("shape %d has %d references, for %d compilations and %d placements", id, refs, c.callerRefs[id], c.interPod.PlacementCount(id))
		}
	}
	if c.shapeKeys.Len() == 0 && !c.matchIndex.HasNoSelectors() {
		return fmt.Errorf("labels are still pinned, with none of the %d shapes left", len(c.shapes))
	}
	return cmp.Or(c.matchIndex.Verify(c.live), c.interPod.Verify(&c.matchIndex, c.live, c.PlacementSpan(), func(p int) (int, int) {
		if c.PlacementHandle(p).Index() == None {
			return None, None
		}
		return c.ShapeOf(p).ID, c.NodeOf(p)
	}))
}

func verifyPlacementList(c *Cluster, n int) error {
	if live := c.live.Has(n); live != (c.nodes[n].handle.Index() == n) || !live && (c.nodes[n] != unusedNode || c.cordoned.Has(n)) {
		return fmt.Errorf("live is %t, but the record is %+v", live, c.nodes[n])
	}
	count, prev := 0, int32(None)
	for p := range c.PlacementsOn(n) {
		e := c.placements.list[p]
		if e.origin == nil || int(e.node) != n || e.prev != prev || c.IDOf(p) != "" && c.PlacementByID(c.IDOf(p)) != p {
			return fmt.Errorf("placement %d, after %d, is %+v", p, prev, e)
		}
		count, prev = count+1, int32(p)
	}
	if pods := &c.resources.columns[Pods]; count != c.PlacementCountOn(n) || c.hasFreeSlot.Has(n) != (pods.Capacity[n] > pods.Used[n]) {
		return fmt.Errorf("the list has %d placements and the count is %d; hasFreeSlot is %t", count, c.PlacementCountOn(n), c.hasFreeSlot.Has(n))
	}
	return nil
}

func verifyDevices(c *Cluster, n int) error {
	stored := c.GPUs(n)
	if stored == nil {
		return nil
	}
	if r := c.GPUResource(n); r != None && c.resources.columns[r].withheld(n) != unusedUnhealthyAmount(c, n) {
		return fmt.Errorf("the unused amount of unhealthy devices is %d, stored as %d", unusedUnhealthyAmount(c, n), c.resources.columns[r].withheld(n))
	}
	var rebuilt gpu.State
	err := rebuilt.Configure(stored.Devices())
	for p := range c.PlacementsOn(n) {
		if err == nil {
			_, err = rebuilt.Take(&c.ShapeOf(p).GPU, c.GrantOf(p))
		}
	}
	if d := &c.devices; err == nil && (rebuilt != *stored || len(d.idle) > 0 && !c.HasUnindexedDevices(n) &&
		(d.idle[n] != int64(rebuilt.Idle().Len()) || d.idle32[n] != float32(d.idle[n]) || d.share32[n] != float32(rebuilt.MaxShare()))) {
		return fmt.Errorf("the device state is %+v, but the grants give %+v", *stored, rebuilt)
	}
	return err
}

func verifyColumn(c *Cluster, id int) error {
	col := &c.resources.columns[id]
	if refs := countResourceReferences(c, id); refs != c.resources.names.Refs(id) {
		return fmt.Errorf("the reference count is %d, expected %d", c.resources.names.Refs(id), refs)
	}
	nodeCount := 0
	for n, capacity := range col.Capacity {
		var used, scored, measured, covered int64
		for p := range c.PlacementsOn(n) {
			held, a := c.AmountHeld(p, id), c.ShapeOf(p).Amount(id)
			used, scored = used+held, scored+held-a.Value+a.Scored
			measured, covered = measured+col.PlacementUsage(p).Amount, covered+col.PlacementUsage(p).Covered
		}
		if used != col.Used[n] || scored != col.Scored()[n] || col.hasLimits && (measured != col.limits[n].usage.amount || covered != col.limits[n].usage.covered) {
			return fmt.Errorf("node %d holds %d, scored as %d, and uses %d; the sums differ", n, used, scored, measured)
		}
		if available := col.computeAvailable(n, used, PlacementUsage{}); available != col.Available[n] || id != Pods && !col.hasCurrentApproximations(n) {
			return fmt.Errorf("node %d has %d available, stored as %d; or the float32 approximations are stale", n, available, col.Available[n])
		}
		if err := verifyNUMACell(c, id, n); err != nil {
			return err
		}
		nodeCount += int(min(capacity, 1))
	}
	if nodeCount != col.nodeCount {
		return fmt.Errorf("%d nodes have capacity, stored as %d", nodeCount, col.nodeCount)
	}
	return nil
}

func (col *Column) hasCurrentApproximations(n int) bool {
	if col.Available32[n] != float32(col.Available[n]) {
		return false
	}
	if col.Capacity[n] == 0 {
		return math.IsNaN(float64(col.Unit32[n])) && math.IsNaN(float64(col.Load32[n]))
	}
	return col.Unit32[n] == float32(100/float64(col.Capacity[n])) && col.Load32[n] == float32(float32(col.Scored()[n])*col.Unit32[n]) &&
		col.Used32()[n] == float32(float32(col.Used[n])*col.Unit32[n])
}

// countResourceReferences counts the nodes, limits and shapes that refer to resource id.
func countResourceReferences(c *Cluster, id int) int {
	refs := c.resources.columns[id].Listed.Len()
	if id == Pods {
		refs++
	}
	if c.resources.columns[id].limit != (Limit{}) {
		refs++
	}
	for _, s := range c.shapes {
		if s == nil {
			continue
		}
		if s.GPUResource == id {
			refs++
		}
		for _, a := range s.Amounts {
			if a.Resource == id {
				refs++
			}
		}
	}
	return refs
}

func verifyNUMACell(c *Cluster, resource, node int) error {
	col := c.Column(resource)
	if node >= len(col.numa) {
		return nil
	}
	free := col.numa[node].capacity
	for p := range c.PlacementsOn(node) {
		for i := 0; c.ShapeOf(p).HasNUMA && i < len(c.ShapeOf(p).numa.shares); i++ {
			if c.ShapeOf(p).numa.shares[i].Resource == resource {
				for n, amount := range c.NUMA().Held(p, i) {
					free[n] -= amount
				}
			}
		}
	}
	if free != col.numa[node].free {
		return fmt.Errorf("the NUMA nodes of node %d have %v free, stored as %v", node, free, col.numa[node].free)
	}
	return nil
}

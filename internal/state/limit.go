package state

import "fmt"

func (l Limit) impliedKind() resourceKind {
	if l.Overcommit != 0 {
		return kindScalar
	}
	return kindUnspecified
}

// Limit returns the cluster's limit on a resource.
func (c *Cluster) Limit(name string) Limit {
	if id := c.ResourceIndex(name); id != None {
		return c.resources.columns[id].limit
	}
	return Limit{}
}

// SetLimit sets the limit of the nodes that have none of their own.
func (c *Cluster) SetLimit(name string, l Limit) error {
	c.resources.ensurePods()
	if err := c.resources.validateUse(name, l.impliedKind(), new(int)); err != nil {
		return err
	}
	if id := c.ResourceIndex(name); id != None {
		col, next := &c.resources.columns[id], Column{limit: l}
		for node := range c.live.All() {
			if _, ok := next.scaleCapacity(col.BaseCapacity(node), col.Limit(node)); !ok {
				return fmt.Errorf("%w: %d%% of the %d %q on node %q", ErrOverflow, l.Overcommit, col.BaseCapacity(node), name, c.NodeName(node))
			}
		}
	}
	if old := c.Limit(name); c.undo.isRecording() {
		c.undo.recordFunc(func(c *Cluster) { applyLimit(c, name, old) })
	}
	applyLimit(c, name, l)
	c.checkInvariants()
	return nil
}

func applyLimit(c *Cluster, name string, l Limit) {
	id := c.resources.acquire(name, l.impliedKind(), c.NodeSpan())
	col := &c.resources.columns[id]
	held := col.limit != Limit{}
	col.limit = l
	col.enableLimits(l)
	for node := range c.live.All() {
		setNodeCapacity(c, id, node, col.BaseCapacity(node), col.Limit(node))
	}
	if held {
		c.resources.release(id)
	}
	if l == (Limit{}) {
		c.resources.release(id)
	}
	c.log.Invalidate()
}

// setNodeCapacity sets the capacity and limit of resource id on node and on its NUMA nodes.
// Unlimited pod slots are not scaled.
func setNodeCapacity(c *Cluster, id, node int, base int64, override Limit) {
	col := &c.resources.columns[id]
	col.setCapacity(node, base, override)
	if spec := c.numa.specOf(node); spec != nil || col.numaListed.Has(node) {
		col.refreshNUMACell(c.ResourceName(id), node, spec)
	}
	if id != Pods {
		return
	}
	if base == Unlimited && col.hasLimits {
		col.nodeCount += int(1 - min(col.Capacity[node], 1))
		col.Capacity[node], col.limits[node].ceilingAmount, col.limits[node].usageCeilingAmount = Unlimited, None, None
		col.refreshAvailable(node)
	}
	c.hasFreeSlot.Put(node, col.Capacity[node] > col.Used[node])
}

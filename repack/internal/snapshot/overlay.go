package snapshot

import (
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/state"
)

// An overlay is a private copy of the caller's cluster in which items have the shapes of
// repack.Item.Shape, and each request of Options.Waiting that fits is a pinned item. The
// copy is made only if one of those is used. The caller's handles are valid in it.
type overlay struct {
	cluster      fit.Cluster
	overrides    []shapeOverride
	feasible     bitset.Set
	blockedNodes bitset.Set // the nodes that hold an item which cannot move
	scratch      state.Scratch
}

// A shapeOverride is an item whose repack.Item.Shape differs from its placement's shape.
type shapeOverride struct {
	item  int32
	shape fit.Shape
}

// CopyForPlanning copies src to dst and retains every shape, so that none is freed while
// its only placement is being moved.
func CopyForPlanning(dst, src *fit.Cluster) {
	(*state.Cluster)(dst).CopyForSimulation((*state.Cluster)(src))
	(*state.Cluster)(dst).RetainAllShapes()
}

// applyOverlay points c.Cluster at the overlay if the options need one.
func (c *Snapshot) applyOverlay() error {
	o := &c.overlay
	c.ReservedNodes = c.ReservedNodes[:0]
	if len(o.overrides) == 0 && len(c.Options.Waiting) == 0 {
		return nil
	}
	CopyForPlanning(&o.cluster, c.Cluster)
	c.Cluster = &o.cluster
	st := c.State()
	for _, override := range o.overrides {
		item, err := int(override.item), fit.ErrStale
		if shape := st.Shape(state.Handle(override.shape)); shape != nil {
			err = st.ReplacePlacement(item, shape, st.NodeOf(item), gpu.Grant{})
		}
		if err != nil {
			return c.wrapItemError(item, fmt.Errorf("Item.Shape: %w", err))
		}
	}
	return c.reserveWaiting()
}

// reserveWaiting places each request of Options.Waiting that fits, and pins it.
func (c *Snapshot) reserveWaiting() error {
	st, o := c.State(), &c.overlay
	o.blockedNodes.Reset(bitset.Words(st.NodeSpan()))
	for item := range c.Items {
		if it := &c.Items[item]; !it.Daemon && it.PinCause != 0 {
			o.blockedNodes.Add(st.NodeOf(item))
		}
	}
	for i, handle := range c.Options.Waiting {
		shape := st.Shape(state.Handle(handle))
		if shape == nil {
			return fmt.Errorf("PlanOptions.Waiting[%d]: %w", i, fit.ErrStale)
		}
		c.ReservedNodes = append(c.ReservedNodes, "")
		node := c.selectReservedNode(i, shape)
		if node == state.None {
			continue
		}
		item, err := st.AddPlacement("", shape, node, gpu.Grant{})
		if err != nil {
			return fmt.Errorf("PlanOptions.Waiting[%d] on node %q: %w", i, st.NodeName(node), err)
		}
		if item == len(c.Items) {
			c.Items = append(c.Items, Item{})
		}
		c.Items[item] = Item{PinCause: CauseReserved, nextInGroup: state.None}
		c.ReservedNodes[i] = st.NodeName(node)
		// A reservation has no load, or each rebalancing would find another node overloaded.
		for _, t := range c.Thresholds {
			if st.Column(t.Resource).Listed.Has(node) {
				st.Usage().Restore(item, t.Resource, state.PlacementUsage{Covered: st.AmountHeld(item, t.Resource), Source: state.UsageMeasured})
			}
		}
		o.blockedNodes.Add(node)
	}
	return nil
}

// selectReservedNode returns the node on which to reserve capacity for Options.Waiting[i],
// or state.None if the shape fits nowhere. It prefers, in this order, the node that an
// earlier plan chose, a node that is neither being drained nor excluded, a node that stays
// in any case, and the node with the least free capacity.
func (c *Snapshot) selectReservedNode(i int, shape *state.Shape) int {
	st, o, opts := c.State(), &c.overlay, &c.Options
	st.FindFeasible(&o.feasible, shape, 0, &o.scratch)
	for node := range o.feasible.All() {
		o.feasible.Put(node, Permits(&opts.Filter, fit.Shape(shape.Handle), fit.NodeID(st.NodeHandle(node))))
	}
	if i < len(opts.ReservedNodes) {
		if node := st.NodeByName(opts.ReservedNodes[i]); node != state.None && o.feasible.Has(node) {
			return node
		}
	}
	best, bestKey := state.None, [2]float64{}
	for node := range o.feasible.All() {
		n, key := &c.Nodes[node], [2]float64{1: c.Slack(st, shape, node)}
		switch {
		case n.AlwaysCordoned:
			key[0] = 3
		case n.Excluded:
			key[0] = 2
		case !o.blockedNodes.Has(node) && (opts.Candidates == nil || opts.Candidates.Has(fit.NodeID(st.NodeHandle(node)))):
			key[0] = 1
		}
		if best == state.None || slices.Compare(key[:], bestKey[:]) < 0 {
			best, bestKey = node, key
		}
	}
	return best
}

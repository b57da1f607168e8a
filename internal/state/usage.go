package state

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
)

// A UsageSource says where the usage of a placement comes from.
type UsageSource uint8

// The sources.
const (
	UsageUnmeasured  UsageSource = iota // the request stands in for the usage
	UsageApportioned                    // a share of a measurement of the whole node
	UsageMeasured                       // a measurement of the placement itself
)

// A PlacementUsage is what one placement uses of one resource. The zero value is unmeasured.
type PlacementUsage struct {
	Amount  int64 // not scaled by overcommit
	Covered int64 // the part of the request that Amount accounts for; the rest was added later
	Source  UsageSource
}

// nodeUsage sums the usage of one resource on one node.
type nodeUsage struct {
	amount, covered int64 // the totals over the node's placements

	// overhead is the node's measurement minus amount at that time. It stays on the node. It is
	// negative if the placements' own measurements exceed the node's, and then counts as 0.
	overhead   int64
	isMeasured bool // the node itself was measured
}

// Measured returns the usage on node that measurements account for, not scaled by overcommit.
func (col *Column) Measured(node int) int64 {
	if !col.hasLimits {
		return 0
	}
	u := &col.limits[node].usage
	return checked.Sum(u.amount, max(u.overhead, 0))
}

// HasUsage reports whether a measurement affects the Load of node.
func (col *Column) HasUsage(node int) bool {
	return col.hasLimits && col.limits[node].usage != nodeUsage{}
}

// Overhead returns the part of node's own measurement that belongs to no placement, and whether
// the node was measured. It is negative if the placements' measurements exceed the node's.
func (col *Column) Overhead(node int) (int64, bool) {
	if !col.hasLimits {
		return 0, false
	}
	u := &col.limits[node].usage
	return u.overhead, u.isMeasured
}

// PlacementUsage returns the usage of placement p.
func (col *Column) PlacementUsage(p int) PlacementUsage {
	if p < len(col.placementUsage) {
		return col.placementUsage[p]
	}
	return PlacementUsage{}
}

// Load returns the estimated usage of node, in the units of BaseCapacity: Measured, plus the
// requests that no measurement covers divided by the node's overcommit.
func (col *Column) Load(node int) int64 {
	if !col.hasLimits {
		return col.Used[node]
	}
	uncovered := max(col.Used[node]-col.limits[node].usage.covered, 0)
	return checked.Sum(col.Measured(node), scaleUp(uncovered, 100, col.overcommit(node)))
}

// IdleRequested returns how much of the measured placements' requests on node is unused.
func (col *Column) IdleRequested(node int) int64 {
	if !col.hasLimits {
		return 0
	}
	return max(min(col.limits[node].usage.covered, col.Used[node])-col.Measured(node), 0)
}

func (col *Column) overcommit(node int) int64 {
	return int64(cmp.Or(col.Limit(node).Overcommit, col.limit.Overcommit, 100))
}

// scaleUp returns amount*numerator/denominator rounded up, saturating at MaxInt64.
func scaleUp(amount, numerator, denominator int64) int64 {
	if numerator == denominator {
		return amount
	}
	scaled, _ := checked.MulDiv(amount, numerator, denominator)
	if amount%denominator*numerator%denominator != 0 {
		return checked.Sum(scaled, 1)
	}
	return scaled
}

// computeScaledLoad returns the Load of node in the units of Capacity, if its requests summed to
// used and the usage in removed were gone.
func (col *Column) computeScaledLoad(node int, used int64, removed PlacementUsage) int64 {
	u := &col.limits[node].usage
	measured := checked.Sum(u.amount-removed.Amount, max(u.overhead, 0))
	return checked.Sum(scaleUp(measured, col.overcommit(node), 100), max(used-(u.covered-removed.Covered), 0))
}

// Usage is the view of a cluster that reads and changes measured usage.
type Usage struct{ c *Cluster }

// Usage returns the view of c's measured usage.
func (c *Cluster) Usage() Usage { return Usage{c} }

// IsTracked reports whether any placement may have a usage other than its request.
func (u Usage) IsTracked() bool { return u.c.resources.hasPlacementUsage }

// PlacementLoad returns the part of Column.Load that placement p would contribute on node.
func (u Usage) PlacementLoad(p, resource, node int) int64 {
	col := u.c.Column(resource)
	usage := col.PlacementUsage(p)
	return checked.Sum(usage.Amount, scaleUp(max(u.c.AmountHeld(p, resource)-usage.Covered, 0), 100, col.overcommit(node)))
}

func (u Usage) validateMeasurement(node int, measured map[string]int64) error {
	c := u.c
	c.sortedNames = containers.AppendSortedKeys(c.sortedNames[:0], measured)
	for _, name := range c.sortedNames {
		if id := c.ResourceIndex(name); id == None || !c.Column(id).Listed.Has(node) {
			return fmt.Errorf("%w usage: node %q has no resource %q", ErrInvalid, c.NodeName(node), name)
		}
		if measured[name] < 0 {
			return fmt.Errorf("%w usage of %q on node %q: got %d, expected a value >= 0", ErrInvalid, name, c.NodeName(node), measured[name])
		}
	}
	return nil
}

// SetNode replaces the measurement of node, and apportions it to the node's placements.
func (u Usage) SetNode(node int, measured map[string]int64) error {
	c := u.c
	if err := u.validateMeasurement(node, measured); err != nil {
		return err
	}
	for id := range c.resources.columns {
		col := c.Column(id)
		if !col.Listed.Has(node) {
			continue
		}
		total, isMeasured := measured[c.ResourceName(id)]
		for p := range c.PlacementsOn(node) {
			switch {
			case col.PlacementUsage(p).Source == UsageMeasured:
			case isMeasured:
				u.storePlacement(id, p, PlacementUsage{Covered: c.AmountHeld(p, id), Source: UsageApportioned})
			default:
				u.storePlacement(id, p, PlacementUsage{})
			}
		}
		if isMeasured {
			u.apportionMeasurement(id, node, total)
		} else {
			u.storeOverhead(id, node, 0, false)
		}
	}
	c.log.Add(node)
	c.checkInvariants()
	return nil
}

// SetPlacement replaces the measurement of placement p. If the node's own measurement covers p,
// the rest of that measurement is apportioned again.
func (u Usage) SetPlacement(p int, measured map[string]int64) error {
	c, node := u.c, u.c.NodeOf(p)
	if err := u.validateMeasurement(node, measured); err != nil {
		return err
	}
	for _, name := range c.sortedNames {
		if col := c.Column(c.ResourceIndex(name)); col.hasLimits {
			if _, ok := checked.Add(col.limits[node].usage.amount-col.PlacementUsage(p).Amount, measured[name]); !ok {
				return fmt.Errorf("%w: a usage of %d more of %q on node %q", ErrOverflow, measured[name], name, c.NodeName(node))
			}
		}
	}
	for id := range c.resources.columns {
		col := c.Column(id)
		amount, isMeasured := measured[c.ResourceName(id)]
		previous := col.PlacementUsage(p)
		if !isMeasured && previous.Source != UsageMeasured {
			continue
		}
		overhead, isNodeMeasured := col.Overhead(node)
		next := PlacementUsage{amount, c.AmountHeld(p, id), UsageMeasured}
		switch {
		case isMeasured:
		case isNodeMeasured:
			next.Source = UsageApportioned
		default:
			next = PlacementUsage{}
		}
		u.storePlacement(id, p, next)
		if isNodeMeasured && previous.Source != UsageUnmeasured {
			total, ok := checked.Add(col.limits[node].usage.amount-next.Amount+previous.Amount, overhead)
			if !ok {
				total = math.MaxInt64
			}
			u.apportionMeasurement(id, node, max(total, 0))
		}
	}
	c.log.Add(node)
	c.checkInvariants()
	return nil
}

// apportionMeasurement divides total, minus the placements' own measurements, among the
// UsageApportioned placements of node in proportion to their covered requests. It rounds the
// running total, so that the shares sum exactly.
func (u Usage) apportionMeasurement(resource, node int, total int64) {
	col, remainder, totalWeight := u.c.Column(resource), total, int64(0)
	for p := range u.c.PlacementsOn(node) {
		switch usage := col.PlacementUsage(p); usage.Source {
		case UsageMeasured:
			remainder -= usage.Amount
		case UsageApportioned:
			totalWeight += usage.Covered
		}
	}
	var weight, assigned int64
	for p := range u.c.PlacementsOn(node) {
		if usage := col.PlacementUsage(p); usage.Source == UsageApportioned {
			weight += usage.Covered
			usage.Amount = checked.Scale(weight, max(totalWeight, 1), max(remainder, 0)) - assigned
			assigned += usage.Amount
			u.storePlacement(resource, p, usage)
		}
	}
	u.storeOverhead(resource, node, remainder-assigned, true)
}

// Restore sets the usage of placement p as PlacementUsage returned it. The node must list the
// resource. An amount that would overflow the node's total is reduced.
func (u Usage) Restore(p, resource int, usage PlacementUsage) {
	col, node := u.c.Column(resource), u.c.NodeOf(p)
	if col.hasLimits {
		usage.Amount = min(usage.Amount, math.MaxInt64-(col.limits[node].usage.amount-col.PlacementUsage(p).Amount))
	}
	usage.Covered = min(usage.Covered, u.c.AmountHeld(p, resource))
	u.storePlacement(resource, p, usage)
}

// RestoreOverhead marks node as measured, with an overhead that Overhead returned.
func (u Usage) RestoreOverhead(node, resource int, overhead int64) {
	u.storeOverhead(resource, node, overhead, true)
}

// Copy gives placement p the usage of placement item of source. The cluster must be a copy of
// source. A simulated move calls it after AddPlacement.
func (u Usage) Copy(p int, source *Cluster, item int) {
	if !source.resources.hasPlacementUsage {
		return
	}
	for id := range source.resources.columns {
		if usage := source.Column(id).PlacementUsage(item); usage.Source != UsageUnmeasured && u.c.Column(id).Listed.Has(u.c.NodeOf(p)) {
			u.Restore(p, id, usage)
		}
	}
}

// Check returns rule.Headroom if the usage of placement item of source would take node above a
// ceiling, and otherwise 0. The cluster must be a copy of source. A simulated move calls it in
// addition to Cluster.CheckWithout, which knows only the item's request.
func (u Usage) Check(source *Cluster, item, node int, skip rule.Set, excluded ExcludedPlacements) rule.Set {
	if !source.resources.hasPlacementUsage || (skip.Implied()|source.ShapeOf(item).SkipRules)&rule.Headroom != 0 {
		return 0
	}
	for id := range source.resources.columns {
		usage, col := source.Column(id).PlacementUsage(item), u.c.Column(id)
		if usage.Amount == 0 || !col.hasCeiling || !col.Listed.Has(node) || col.limits[node].usageCeilingAmount == None ||
			slices.Contains(source.ShapeOf(item).Spec.Unchecked, source.ResourceName(id)) {
			continue
		}
		freed, removed, _ := sumExcluded(u.c, id, node, excluded)
		if _, ok := checked.Add(col.limits[node].usage.amount-removed.Amount, usage.Amount); !ok {
			return rule.Headroom
		}
		removed.Amount -= usage.Amount
		used := checked.Sum(col.Used[node]-freed, max(source.AmountHeld(item, id)-usage.Covered, 0))
		if col.computeScaledLoad(node, used, removed) > col.limits[node].usageCeilingAmount {
			return rule.Headroom
		}
	}
	return 0
}

// clearPlacement makes placement p unmeasured.
func (u Usage) clearPlacement(p int) {
	for id := range u.c.resources.columns {
		u.storePlacement(id, p, PlacementUsage{})
	}
}

// clearNode discards all usage of resource on node.
func (u Usage) clearNode(resource, node int) {
	for p := range u.c.PlacementsOn(node) {
		u.storePlacement(resource, p, PlacementUsage{})
	}
	u.storeOverhead(resource, node, 0, false)
}

// storePlacement sets the usage of placement p, and updates the sums and the undo log.
func (u Usage) storePlacement(resource, p int, usage PlacementUsage) {
	c, col := u.c, u.c.Column(resource)
	previous := col.PlacementUsage(p)
	if usage == previous {
		return
	}
	node := c.NodeOf(p)
	c.undo.record(undoEntry{kind: undoPlacementUsage, node: int32(node), index: int32(p), name: c.ResourceName(resource), usage: previous})
	c.resources.hasPlacementUsage = true
	col.enableLimits(Limit{})
	containers.Extend(&col.placementUsage, c.PlacementSpan(), PlacementUsage{})
	col.placementUsage[p] = usage
	sums := &col.limits[node].usage
	sums.amount += usage.Amount - previous.Amount
	sums.covered += usage.Covered - previous.Covered
	col.refreshAvailable(node)
}

func (u Usage) storeOverhead(resource, node int, overhead int64, isMeasured bool) {
	col := u.c.Column(resource)
	previous, wasMeasured := col.Overhead(node)
	if previous == overhead && wasMeasured == isMeasured {
		return
	}
	entry := undoEntry{kind: undoNodeUsage, node: int32(node), name: u.c.ResourceName(resource), usage: PlacementUsage{Amount: previous}}
	if wasMeasured {
		entry.usage.Source = UsageMeasured
	}
	u.c.undo.record(entry)
	col.enableLimits(Limit{})
	col.limits[node].usage.overhead, col.limits[node].usage.isMeasured = overhead, isMeasured
	col.refreshAvailable(node)
}

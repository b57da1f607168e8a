package snapshot

import (
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// A Group describes the items that move together.
type Group struct {
	First int32 // a member; Snapshot.NextOfUnit leads to the others
	Size  int32

	// ElasticCount is how many members may be preempted individually. Preemptible says that all may
	// be preempted at once.
	ElasticCount int32
	Preemptible  bool

	// MaxDistance is the maximum topology.Fabric.Distance between two members after a move, or
	// NoDistanceLimit.
	MaxDistance int
}

// NoDistanceLimit is the MaxDistance of a group that is not kept within a level.
const NoDistanceLimit = -1

// FirstOfUnit returns the first item of item's unit. A unit is the set of items that must move in
// one wave: a group, or else a single item.
func (c *Snapshot) FirstOfUnit(item int) int {
	if g := c.Items[item].Group; g != 0 {
		return int(c.Groups[g].First)
	}
	return item
}

// NextOfUnit returns the next item of the same unit, or state.None.
func (c *Snapshot) NextOfUnit(item int) int { return int(c.Items[item].nextInGroup) }

// captureGroups reads and validates the rules of each group, and pins the groups that cannot move.
func (c *Snapshot) captureGroups() error {
	c.budgetUse = containers.Zeroed(c.budgetUse, len(c.BudgetLimits))
	for k := 1; k < len(c.Groups); k++ {
		g, name := &c.Groups[k], string(c.GroupNames.Key(k-1))
		spec := c.Options.Describer.DescribeGroup(name)
		if spec.Min < 0 {
			return fmt.Errorf("%w PlanOptions.Groups[%q].Min: got %d, expected a value >= 0", fit.ErrInvalid, name, spec.Min)
		}
		if spec.Min > 0 {
			g.ElasticCount = int32(max(int(g.Size)-spec.Min, 0))
		}
		g.MaxDistance = NoDistanceLimit
		if spec.Within != "" {
			level := slices.Index(c.Options.Levels, spec.Within)
			if level < 0 {
				return fmt.Errorf("%w PlanOptions.Groups[%q].Within: got %q, expected one of the fabric's levels %q", fit.ErrInvalid, name, spec.Within, c.Options.Levels)
			}
			g.MaxDistance = len(c.Options.Levels) - 1 - level
		}
		c.pinGroupIfBlocked(g)
	}
	return nil
}

// pinGroupIfBlocked pins a whole group if one member cannot move, or if a budget is too small for
// all the members at once. With Options.AllowDowntime, an implicit budget grows to fit.
func (c *Snapshot) pinGroupIfBlocked(g *Group) {
	var overBudget, overImplicitBudget, hasPinned bool
	g.Preemptible = true
	for item := int(g.First); item != state.None; item = c.NextOfUnit(item) {
		for _, b := range c.MoveBudgetsOf(item) {
			c.budgetUse[b]++
			switch {
			case c.budgetUse[b] <= c.BudgetLimits[b]:
			case !c.IsImplicitBudget(int(b)):
				overBudget = true
			case c.Options.AllowDowntime:
				c.BudgetLimits[b] = c.budgetUse[b]
			default:
				overImplicitBudget = true
			}
		}
		hasPinned = hasPinned || c.Items[item].PinCause != 0
		g.Preemptible = g.Preemptible && c.Items[item].Preemptible && !overBudget
	}
	for item := int(g.First); item != state.None; item = c.NextOfUnit(item) {
		for _, b := range c.MoveBudgetsOf(item) {
			c.budgetUse[b] = 0
		}
		switch it := &c.Items[item]; {
		case it.PinCause != 0:
		case hasPinned:
			it.PinCause = CauseGroup
		case overBudget:
			it.PinCause = CauseBudget
		case overImplicitBudget:
			it.PinCause = CauseUnavailable
		}
	}
}

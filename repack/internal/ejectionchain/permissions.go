package ejectionchain

import (
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A removalMode is a way for an item to leave its node.
type removalMode uint8

const (
	moveUnit     removalMode = iota // it moves, with its group
	preemptAlone                    // it is preempted, and the rest of its group keeps running
	preemptUnit                     // it is preempted, with its group
)

// removalModes lists all modes, least disruptive first.
var removalModes = [...]removalMode{moveUnit, preemptAlone, preemptUnit}

// permissions tracks which items may still leave their nodes, and in which modes. It counts what
// the branch's ejections have consumed permanently: disruption budgets, and the elastic members of
// groups.
type permissions struct {
	snap *snapshot.Snapshot

	// If preempt is set, items with a priority below priorityLimit may be preempted.
	preempt       bool
	priorityLimit int
	minPriority   int // the lowest priority of any item that can be preempted

	budgetUsed       []int32 // by budget: the permanent consumption
	moveCounts       []int32 // by budget: scratch for assignRanks
	preemptedMembers []int32 // by group: the members that were preempted individually
}

func (p *permissions) reset(c *snapshot.Snapshot) {
	p.snap, p.preempt = c, false
	p.budgetUsed, p.moveCounts = containers.Zeroed(p.budgetUsed, len(c.BudgetLimits)), containers.Zeroed(p.moveCounts, len(c.BudgetLimits))
	p.preemptedMembers = containers.Zeroed(p.preemptedMembers, len(c.Groups))
}

// isPreemptible reports whether some plan could preempt item, regardless of its priority.
func isPreemptible(c *snapshot.Snapshot, item int) bool {
	it := &c.Items[item]
	if !it.Preemptible || it.Group == 0 {
		return it.Preemptible
	}
	return c.Groups[it.Group].Preemptible || c.Groups[it.Group].ElasticCount > 0
}

// mayLeave reports whether item may leave its node in some mode.
func (p *permissions) mayLeave(item int) bool {
	return p.snap.Items[item].Movable() || p.mayPreempt(item)
}

// mayPreempt reports whether the current search may preempt item in some mode.
func (p *permissions) mayPreempt(item int) bool {
	return p.preempt && p.snap.Items[item].Priority < p.priorityLimit && isPreemptible(p.snap, item)
}

// allowsMode reports whether item may leave in the given mode, ignoring budgets.
func (p *permissions) allowsMode(item int, mode removalMode) bool {
	c := p.snap
	it := &c.Items[item]
	switch {
	case mode == moveUnit:
		return it.Movable() && p.preemptedMembers[it.Group] == 0
	case !p.preempt || !it.Preemptible || it.Priority >= p.priorityLimit:
		return false
	case mode == preemptAlone:
		return it.Group == 0 || p.preemptedMembers[it.Group] < c.Groups[it.Group].ElasticCount
	case it.Group == 0 || !c.Groups[it.Group].Preemptible || p.preemptedMembers[it.Group] > 0:
		return false
	}
	for member := c.FirstOfUnit(item); member != state.None; member = c.NextOfUnit(member) {
		if c.Items[member].Priority >= p.priorityLimit {
			return false
		}
	}
	return true
}

// appendOutgoing appends the items that leave if item leaves in the given mode.
func (p *permissions) appendOutgoing(dst []int32, item int, mode removalMode) []int32 {
	if mode == preemptAlone {
		return append(dst, int32(item))
	}
	for member := p.snap.FirstOfUnit(item); member != state.None; member = p.snap.NextOfUnit(member) {
		dst = append(dst, int32(member))
	}
	return dst
}

// recordRemoval records (sign +1) or reverts (sign -1) the removal of item, and reports whether its
// budgets are within their limits.
func (p *permissions) recordRemoval(item int, mode removalMode, sign int32) (within bool) {
	it := &p.snap.Items[item]
	if mode == preemptAlone && it.Group != 0 {
		p.preemptedMembers[it.Group] += sign
	}
	within = true
	if mode != moveUnit || it.NoReturn {
		for _, b := range p.snap.BudgetsOf(item) {
			p.budgetUsed[b] += sign
			within = within && p.budgetUsed[b] <= p.snap.BudgetLimits[b]
		}
	}
	return within
}

// assignRanks orders the moves that consume a budget permanently after those that need the same
// budget for one wave only.
func (p *permissions) assignRanks(moves []snapshot.Relocation) {
	c := p.snap
	if len(c.BudgetLimits) == 0 {
		return
	}
	returns := func(m *snapshot.Relocation) bool { return m.To != snapshot.Preempted && !c.Items[m.Item].NoReturn }
	countMovers := func(sign int32) {
		for i := range moves {
			if returns(&moves[i]) {
				for _, b := range c.BudgetsOf(int(moves[i].Item)) {
					p.moveCounts[b] += sign
				}
			}
		}
	}
	contested := func(b int32) bool { return p.moveCounts[b] > 0 && p.budgetUsed[b]+p.moveCounts[b] > c.BudgetLimits[b] }
	countMovers(+1)
	for i := range moves {
		m := &moves[i]
		m.Rank = 0
		if !returns(m) && slices.ContainsFunc(c.BudgetsOf(int(m.Item)), contested) {
			m.Rank = 1
		}
	}
	countMovers(-1)
}

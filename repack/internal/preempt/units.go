package preempt

import (
	"cmp"
	"slices"

	"github.com/snug/snug/internal/state"
)

// A unit is the placements that are preempted together: a single one, or a whole group.
type unit struct {
	from, to   int32          // its range in unitList.placements
	cost       preemptionCost // of preempting all of them
	isGroup    bool
	violations int64 // as kube-scheduler counts them; see nodeSearch.orderByBudgets
}

// A unitList holds units, and their placements in one slice.
type unitList struct {
	units      []unit
	placements []int32
}

func (l *unitList) reset()                       { l.units, l.placements = l.units[:0], l.placements[:0] }
func (l *unitList) placementsOf(u *unit) []int32 { return l.placements[u.from:u.to] }

// add appends a copy of u, which is a unit of other.
func (l *unitList) add(other *unitList, u unit) {
	members := other.placementsOf(&u)
	u.from, u.to = int32(len(l.placements)), int32(len(l.placements)+len(members))
	l.units, l.placements = append(l.units, u), append(l.placements, members...)
}

// appendPlacements appends the units' placements to dst, without duplicates.
func (l *unitList) appendPlacements(dst []int32, states []placementState) []int32 {
	start := len(dst)
	for i := range l.units {
		for _, p := range l.placementsOf(&l.units[i]) {
			if !states[p].listed {
				states[p].listed, dst = true, append(dst, p)
			}
		}
	}
	for _, p := range dst[start:] {
		states[p].listed = false
	}
	return dst
}

// sort puts first the units that are most important to reprieve. By kube-scheduler's criteria those
// have the higher priority, then are groups, then are larger, then are older.
func (l *unitList) sort(byCost bool) {
	size := func(u *unit) int64 {
		if u.isGroup {
			return u.cost.count + 1
		}
		return 0
	}
	slices.SortFunc(l.units, func(a, b unit) int {
		if byCost && a.cost.cost != b.cost.cost {
			return cmp.Compare(b.cost.cost, a.cost.cost)
		}
		return cmp.Or(cmp.Compare(b.cost.maxPriority, a.cost.maxPriority), cmp.Compare(size(&b), size(&a)),
			cmp.Compare(a.cost.started, b.cost.started), cmp.Compare(l.placements[a.from], l.placements[b.from]))
	})
}

// isPreemptible reports whether placement p, ignoring its group, may be a victim.
func (s *Search) isPreemptible(p int32) bool {
	e := &s.index.entries[p]
	return e.isCandidate() && e.Priority < s.priority
}

// addSingle adds placement p to l as a unit.
func (s *Search) addSingle(l *unitList, p int32) {
	at := int32(len(l.placements))
	l.units, l.placements = append(l.units, unit{from: at, to: at + 1, cost: s.itemCost(&s.index.entries[p].Item)}), append(l.placements, p)
}

// addGroup adds group to l as a unit if every member is preemptible, and returns the number of its
// running members.
func (s *Search) addGroup(l *unitList, group int32) (running int) {
	u, stops := unit{from: int32(len(l.placements)), cost: zeroCost, isGroup: true}, true
	for p := s.index.first[group]; p != state.None; p = s.index.entries[p].next {
		if !s.node.states[p].removed {
			l.placements, u.cost = append(l.placements, p), u.cost.plus(s.itemCost(&s.index.entries[p].Item))
			running, stops = running+1, stops && s.isPreemptible(p)
		}
	}
	if stops && running > 0 {
		u.to = int32(len(l.placements))
		slices.Sort(l.placementsOf(&u))
		l.units = append(l.units, u)
	} else {
		l.placements = l.placements[:u.from]
	}
	return running
}

package knapsack

import "slices"

// A Problem asks for Count members on the hosts of Scope. Its slices are
// indexed by domain, and all but Penalty are summed up to Scope.
type Problem struct {
	Tree   *Tree
	Scope  int32
	Count  int64 // at least 1
	Within int   // all members, old and new, share one domain of this level

	Slots     []int64 // members that each host can take
	FreeSlots []int64 // the cost of opening a domain; often aliases Slots
	Placed    []int64 // existing members, whose domains are already open; may be empty
	Penalty   []int64 // of each host; may be empty

	// If Segment is positive, members come in groups of that size, the last
	// perhaps smaller, and each group stays in one domain of SegmentLevel.
	Segment      int64
	SegmentLevel int
	// Pinned counts the members that complete a group begun in an occupied domain of
	// SegmentLevel. They are part of Count. It may be empty.
	Pinned []int64

	Budget int64 // steps after which a greedy result is returned
}

// An Allocation is the number of members given to one host.
type Allocation struct {
	Host  int32
	Count int32
}

func (p *Problem) isOccupied(d int32) bool { return len(p.Placed) > 0 && p.Placed[d] > 0 }

func (p *Problem) pinnedCount(d int32) int64 {
	if len(p.Pinned) == 0 {
		return 0
	}
	return p.Pinned[d]
}

func (p *Problem) freeSlotsAliasSlots() bool { return &p.FreeSlots[0] == &p.Slots[0] }

// areEquivalent reports whether domains a and b, on one level, are interchangeable.
func (p *Problem) areEquivalent(a, b int32) bool {
	if p.Slots[a] != p.Slots[b] || p.FreeSlots[a] != p.FreeSlots[b] || p.isOccupied(a) || p.isOccupied(b) {
		return false
	}
	t := p.Tree
	n := int32(1)
	for level := int(t.Level[a]); level < t.Depth(); level++ {
		shift := t.first[b] - t.first[a]
		for i := int32(1); i <= n; i++ {
			if t.first[b+i]-t.first[a+i] != shift {
				return false
			}
		}
		a, b, n = t.first[a], t.first[b], t.first[a+n]-t.first[a]
	}
	same := func(v []int64) bool { return len(v) == 0 || slices.Equal(v[a:a+n], v[b:b+n]) }
	return same(p.Slots) && (p.freeSlotsAliasSlots() || same(p.FreeSlots)) && same(p.Penalty)
}

// An amount is the capacity of a choice of hosts: twice the number of units, plus one if the short
// last segment also fits. A unit is a segment on SegmentLevel and above, and otherwise a member.
// Amounts are totally ordered, because the slots for a whole segment also fit the short one.
type amount = int64

func unitCount(a amount) int64 { return a >> 1 }

// addAmounts returns the sum of a and b, counting the short segment at most once.
func addAmounts(a, b amount) amount { return a + b - a&b&1 }

package ejectionchain

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// wholeMove is one move in clearingBound.moves, which is fixed-point because one move may free
// several slots.
const wholeMove = 1 << 16

// Bounds are computed for copy counts that grow by a factor of 1+1/slotGrowth, so a node that can
// hold n copies costs O(log n) bounds instead of n.
const slotGrowth = 4

// A clearingBound is a lower bound on the cost and moves of clearing some slots.
type clearingBound struct{ cost, moves int64 }

func (d clearingBound) plus(e clearingBound) clearingBound {
	return clearingBound{d.cost + e.cost, d.moves + e.moves}
}
func (d clearingBound) minus(e clearingBound) clearingBound {
	return clearingBound{d.cost - e.cost, d.moves - e.moves}
}

func compareBounds(a, b clearingBound) int {
	return cmp.Or(cmp.Compare(a.cost, b.cost), cmp.Compare(a.moves, b.moves))
}

// lowerBound returns a lower bound on the disruption of a plan that clears slots whose bounds add
// up to d.
func (k *Search) lowerBound(d clearingBound) disruption {
	t := disruption{cost: d.cost, moves: int((d.moves + wholeMove - 1) / wholeMove)}
	if k.permissions.preempt {
		t.victims, t.priorities = 1, float64(k.permissions.minPriority) // moves alone have already been tried
	}
	return t
}

// A slot is capacity for one member of a part on a node, which is free or could be freed.
type slot struct {
	node, part   int32
	id, previous int32 // a node's slots for a part are taken in order
	bound        clearingBound
	sum          clearingBound // the prefix sum of the bounds in its list, inclusive
}

// A domainOption is a domain, and the sum of the bounds of its cheapest slots.
type domainOption struct {
	domain int32
	count  int
	bound  clearingBound
}

// listSlots lists the slots of all parts, cheapest first, and sets s.bound.
func (s *gangGoal) listSlots() {
	k, st := s.search, s.search.trialState()
	s.slots, s.options, s.conflicts = s.slots[:0], s.options[:0], s.conflicts[:0]
	for i := range s.parts {
		p := &s.parts[i]
		p.conflictRange[0] = len(s.conflicts)
		s.conflicts = k.appendConflictingItems(s.conflicts, p.shape)
		p.conflictRange[1] = len(s.conflicts)
		k.mask.CopyFrom(st.LiveNodes())
		st.FilterByStaticRules(k.mask, p.shape, 0, &k.tmp)
		for node := range k.mask.All() {
			k.Used += listWork
			k.consumeCheckWork(p.shape)
			if k.PollContext() {
				break
			}
			limit := k.maxCopies(p.shape, node, p.count, s.conflicts[p.conflictRange[0]:p.conflictRange[1]])
			if limit == 0 || !k.snap.Permits(fit.Shape(p.shape.Handle), node) {
				continue
			}
			s.addSlots(i, node, limit)
		}
	}
	s.slotCount, s.taken = len(s.slots), containers.Zeroed(s.taken, len(s.slots))

	// s.bound counts moves regardless of their cost.
	s.hasCosts = false
	for i := range s.slots {
		sl := &s.slots[i]
		sl.sum.cost, sl.bound.cost, s.hasCosts = sl.bound.cost, 0, s.hasCosts || sl.bound.cost > 0
	}
	s.sortSlots()
	s.bound = s.minMoves()
	if s.hasCosts {
		for i := range s.slots {
			s.slots[i].bound.cost = s.slots[i].sum.cost
		}
		s.sortSlots()
	}
}

// minMoves returns the higher of two lower bounds on the moves: that of the best domain for the
// gang, and that of the best domain for each segment of a part.
func (s *gangGoal) minMoves() int {
	best := func(t levelConstraint, only, count int) clearingBound {
		s.options = s.options[:0]
		s.listOptions(t, 0, s.slotCount, only, count)
		if len(s.options) == 0 {
			return clearingBound{}
		}
		return s.options[0].bound
	}
	limit := best(s.required, state.None, 0)
	var last segment
	var each, sum clearingBound
	for i, r := range s.segments {
		if r.part != last.part {
			sum = clearingBound{}
		}
		if i == 0 || r.part != last.part || r.within != last.within || r.end-r.first != last.end-last.first {
			each = best(r.within, r.part, r.end-r.first)
		}
		sum, last = sum.plus(each), r
		limit.moves = max(limit.moves, sum.moves)
	}
	return s.search.lowerBound(limit).moves
}

func (s *gangGoal) sortSlots() {
	slices.SortFunc(s.slots, func(a, b slot) int { return cmp.Or(compareBounds(a.bound, b.bound), cmp.Compare(a.id, b.id)) })
}

// addSlots appends up to limit slots of node for part i. Their bounds are non-decreasing, and no
// prefix of them adds up to more than the true cost of clearing that many.
func (s *gangGoal) addSlots(i, node, limit int) {
	k, p, first := s.search, &s.parts[i], len(s.slots)
	add := func(upTo int) {
		for len(s.slots)-first < upTo {
			sl := slot{node: int32(node), part: int32(i), id: int32(len(s.slots)), previous: state.None}
			if len(s.slots) > first {
				sl.previous = sl.id - 1
			}
			s.slots = append(s.slots, sl)
		}
	}
	free := min(limit, k.trialState().CountCopies(p.shape, node, rule.Spread|rule.Affinity))
	add(free)
	if free == limit {
		return
	}
	e := incomingItem{shape: p.shape, node: node, copies: limit, move: state.None}
	k.listBlockers(e, s.conflicts[p.conflictRange[0]:p.conflictRange[1]])
	var paid clearingBound
	for e.copies = free + 1; e.copies <= limit; e.copies = len(s.slots) - first + 1 {
		lowerBound, possible := k.minDisruption(e, k.choices)
		if !possible {
			break
		}
		total := clearingBound{max(lowerBound.cost, paid.cost), max(int64(lowerBound.moves)*wholeMove, paid.moves)}
		// The bound is monotone in the copies, so one count can represent a range.
		at := len(s.slots)
		add(min(limit, e.copies+(e.copies-free)/slotGrowth))
		s.slots[at].bound, paid = total.minus(paid), total
	}
	k.choices = k.choices[:0]
	makeNonDecreasing(s.slots[first+free:], func(sl *slot) *int64 { return &sl.bound.cost })
	makeNonDecreasing(s.slots[first+free:], func(sl *slot) *int64 { return &sl.bound.moves })
}

// makeNonDecreasing shifts amounts toward later slots until the sequence is non-decreasing.
func makeNonDecreasing(slots []slot, amount func(*slot) *int64) {
	for len(slots) > 0 {
		n, lowerBound, sum := 0, int64(math.MaxInt64), int64(0)
		for i := range slots {
			sum += *amount(&slots[i])
			if sum/int64(i+1) <= lowerBound {
				n, lowerBound = i+1, sum/int64(i+1)
			}
		}
		for i := range slots[:n] {
			*amount(&slots[i]) = lowerBound
		}
		slots = slots[n:]
	}
}

// listOptions pushes the domains of t that have enough of s.slots[lo:hi]: count slots for the part
// only, or enough for every part if only is state.None.
func (s *gangGoal) listOptions(t levelConstraint, lo, hi, only, count int) {
	base := len(s.options)
	for d := range t.count {
		s.options = append(s.options, domainOption{domain: int32(d)})
	}
	for i := range s.parts {
		if only == state.None {
			count = s.parts[i].count
		} else if i != only {
			continue
		}
		s.sums = containers.Zeroed(s.sums, t.count)
		for _, sl := range s.slots[lo:hi] {
			if sum := &s.sums[s.domainOf(t, sl.node)]; int(sl.part) == i && !s.taken[sl.id] && sum.count < count {
				sum.count, sum.bound = sum.count+1, sum.bound.plus(sl.bound)
			}
		}
		// One move may serve several parts, so their bounds do not add up.
		for d, sum := range s.sums {
			if o := &s.options[base+d]; sum.count < count {
				o.count = -1
			} else if compareBounds(sum.bound, o.bound) > 0 {
				o.bound = sum.bound
			}
		}
		s.search.Used += int64(hi-lo+t.count) * listWork / 4
	}
	kept := slices.DeleteFunc(s.options[base:], func(o domainOption) bool {
		return o.count < 0 || t.domain != state.None && o.domain != t.domain
	})
	slices.SortFunc(kept, func(a, b domainOption) int {
		return cmp.Or(compareBounds(a.bound, b.bound), cmp.Compare(a.domain, b.domain))
	})
	s.options = s.options[:base+len(kept)]
}

// pushSlots pushes those of s.slots[lo:hi] that are in domain, are not taken, and belong to the
// part only, or to any part if only is state.None.
func (s *gangGoal) pushSlots(t levelConstraint, domain int32, lo, hi, only int) {
	var sum clearingBound
	for i := lo; i < hi; i++ {
		if sl := &s.slots[i]; s.domainOf(t, sl.node) == domain && !s.taken[sl.id] && (only == state.None || int(sl.part) == only) {
			sum = sum.plus(sl.bound)
			s.slots = append(s.slots, *sl)
			s.slots[len(s.slots)-1].sum = sum
		}
	}
	s.search.Used += int64(hi-lo) * listWork / 4
}

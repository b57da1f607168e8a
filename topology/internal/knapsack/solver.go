package knapsack

import (
	"math"
	"slices"

	"github.com/snug/snug/internal/containers"
)

// A Solver holds the scratch space for solving problems, one at a time.
// The zero value is ready to use, and allocates only to grow.
type Solver struct {
	Problem
	depth int
	work  int64

	split     int      // the level on which members become segments, or -1
	shortSize int64    // size of the short segment, or 0
	need      amount   // the whole problem, in the units of the top levels
	packed    []amount // by domain, down to split: its capacity

	candidates, nextCandidates []int32
	best                       [MaxDepth + 1]int64 // by level: fewest domains in any candidate so far
	bestCost                   []int64
	hosts                      []int32 // the result, in tree order
	bins                       []bin
	allocations                []Allocation

	stages
	frontier
}

// Solve returns the cheapest placement in tree order, valid until the next
// call, or nil if there is none. It is optimal unless the budget ran out.
func (s *Solver) Solve(p Problem) (allocations []Allocation, optimal bool) {
	s.Problem, s.depth, s.work = p, p.Tree.Depth(), 0
	if !s.countSegments() || !s.findCandidates() {
		return nil, true
	}
	top := int(s.Tree.Level[s.candidates[0]])
	if top >= s.split {
		s.split, s.need = -1, 2*s.Count // one domain holds all the segments
	}
	if top == s.depth {
		s.hosts = append(s.hosts[:0], s.findTightestHost())
	} else {
		containers.Resize(&s.alive, s.Tree.Len())
		s.keepBestCandidates()
		s.chooseHosts()
	}
	return s.allocateMembers(), !s.isBudgetExhausted()
}

// Work returns the steps that the last Solve took.
func (s *Solver) Work() int64 { return s.work }

// Holds returns how many members of the last problem fit in d, counting whole
// segments only. It may be called after a Solve that found nothing.
func (s *Solver) Holds(d int32) int64 {
	if int(s.Tree.Level[d]) > s.split {
		return min(s.Slots[d], s.Count)
	}
	n := unitCount(s.packed[d])*s.Segment + s.packed[d]&1*s.shortSize
	if s.pinnedCount(d) > 0 {
		lo, hi := s.Tree.Under(d, s.split)
		for e := lo; e < hi; e++ {
			n += min(s.Pinned[e], s.Slots[e])
		}
	}
	return n
}

func (s *Solver) isBudgetExhausted() bool { return s.work > s.Budget }

// countSegments computes the number of segments that each domain fits, and reports whether the
// pinned members fit.
func (s *Solver) countSegments() bool {
	s.split, s.shortSize, s.need = -1, 0, 2*s.Count
	if s.Segment == 0 || s.SegmentLevel <= int(s.Tree.Level[s.Scope]) {
		return true
	}
	free := s.Count - s.pinnedCount(s.Scope)
	s.split, s.shortSize = s.SegmentLevel, free%s.Segment
	s.need = 2*(free/s.Segment) + min(s.shortSize, 1)
	containers.Resize(&s.packed, s.Tree.Len())
	fits := true
	lo, hi := s.Tree.Under(s.Scope, s.split)
	for d := lo; d < hi; d++ {
		fits = fits && s.Slots[d] >= s.pinnedCount(d)
		s.packed[d] = s.toAmount(d, s.Slots[d])
	}
	for level := s.split - 1; level >= int(s.Tree.Level[s.Scope]); level-- {
		lo, hi := s.Tree.Under(s.Scope, level)
		for d := lo; d < hi; d++ {
			var sum amount
			for _, a := range s.packed[s.Tree.first[d]:s.Tree.first[d+1]] {
				sum = addAmounts(sum, a)
			}
			s.packed[d] = min(sum, s.need)
		}
	}
	return fits
}

// toAmount converts a number of member slots in d, on the split level, to an amount.
func (s *Solver) toAmount(d int32, members int64) amount {
	members = max(members-s.pinnedCount(d), 0)
	a := 2 * (members / s.Segment)
	if s.shortSize > 0 && members%s.Segment >= s.shortSize {
		a++
	}
	return min(a, s.need)
}

// capacityOf returns the maximum amount that d, on level, can add to a choice.
func (s *Solver) capacityOf(d int32, level int) amount {
	if level <= s.split {
		return s.packed[d]
	}
	return 2 * min(s.Slots[d], s.Count)
}

// requiredAmount returns the whole problem as an amount on level.
func (s *Solver) requiredAmount(level int) amount {
	if level <= s.split {
		return s.need
	}
	return 2 * s.Count
}

// findCandidates lists the domains that hold everything, on the deepest level
// that has any, and reports whether that level is deep enough.
func (s *Solver) findCandidates() bool {
	level := int(s.Tree.Level[s.Scope])
	if s.capacityOf(s.Scope, level) < s.requiredAmount(level) {
		return false
	}
	s.candidates = append(s.candidates[:0], s.Scope)
	for ; level < s.depth; level++ {
		next, count := s.nextCandidates[:0], s.Count
		for _, d := range s.candidates {
			lo, hi := s.Tree.Children(d)
			for i, slots := range s.Slots[lo:hi] {
				if slots < count {
					continue
				}
				c := lo + int32(i)
				if s.capacityOf(c, level+1) == s.requiredAmount(level+1) && (len(s.Placed) == 0 || s.Placed[c] == s.Placed[s.Scope]) {
					next = append(next, c)
				}
			}
		}
		s.nextCandidates = next
		if len(next) == 0 {
			break
		}
		s.candidates = append(s.candidates[:0], next...)
	}
	return level >= s.Within
}

func (s *Solver) findTightestHost() int32 {
	best := s.candidates[0]
	for _, h := range s.candidates[1:] {
		order := s.Tree.Compare(s.FreeSlots, h, best)
		if order < 0 || order == 0 && len(s.Penalty) > 0 && s.Penalty[h] < s.Penalty[best] {
			best = h
		}
	}
	return best
}

// keepBestCandidates narrows the candidates to those that open the fewest domains and, among them, have the
// fewest free slots in themselves and their ancestors.
func (s *Solver) keepBestCandidates() {
	if len(s.candidates) == 1 {
		return
	}
	top := int(s.Tree.Level[s.candidates[0]])
	kept := s.candidates[:0]
	var price int64 // of a child, in the best candidate
	for i := range s.best {
		s.best[i] = math.MaxInt64
	}
	previous := int32(-1)
	for _, d := range s.candidates {
		slotOrder := -1
		if previous >= 0 {
			slotOrder = s.Tree.Compare(s.FreeSlots, d, kept[0])
			limit := s.best[top+1]
			if slotOrder > 0 && top+1 == s.depth {
				limit-- // a tie would lose
			}
			// The tightest bound uses a price just below the amount that the last child must fit.
			if !s.mayFitInChildren(d, limit, max(price-1, 0)) || !s.mayFitInChildren(d, limit, price) {
				continue
			}
			if s.Tree.Compare(s.FreeSlots, d, previous) >= 0 && s.areEquivalent(d, previous) {
				continue
			}
		}
		previous = d
		if !s.minimizeDomainCounts(d, &s.best) {
			continue
		}
		if s.split >= 0 && s.split < s.depth && s.uniformSlots == 0 && !s.countBelowSplit(d) {
			continue
		}
		order := slices.Compare(s.limit[top+1:s.depth+1], s.best[top+1:s.depth+1])
		if order == 0 {
			order = slotOrder
		}
		if order < 0 || len(kept) == 0 {
			s.best, price, kept = s.limit, s.stage[0].price[top+1], kept[:0]
		}
		if order <= 0 {
			kept = append(kept, d)
		}
	}
	s.candidates = kept
}

// countBelowSplit completes s.limit for the levels that have no stage, and
// reports whether d is worth keeping.
func (s *Solver) countBelowSplit(d int32) bool {
	row := s.findCheapestChoice(d, s.depth, false)
	if row == nil {
		return s.best[s.top+1] == math.MaxInt64 // out of budget: keep one candidate
	}
	copy(s.limit[s.top+1:s.depth+1], row[s.countColumn:])
	return true
}

// mayFitInChildren reports whether n children of d might hold everything. Each holds
// no more than the price plus its excess over the price.
func (s *Solver) mayFitInChildren(d int32, n, price int64) bool {
	lo, hi := s.Tree.Children(d)
	values, shift := s.Slots, 0
	if s.split >= 0 {
		values, shift = s.packed, 1
	}
	bound := n * price
	for _, v := range values[lo:hi] {
		bound += max(v>>(shift&1)-price, 0)
	}
	return bound >= unitCount(s.need)
}

// chooseHosts sets s.hosts to the cheapest choice in any candidate.
func (s *Solver) chooseHosts() {
	s.hosts = s.hosts[:0]
	for _, d := range s.candidates {
		s.minimizeDomainCounts(d, nil)
		// If the hosts are interchangeable, only their parents need to be chosen.
		leaf := s.depth
		if s.uniformSlots > 0 && len(s.Penalty) == 0 && s.freeSlotsAliasSlots() {
			leaf--
		}
		row := s.findCheapestChoice(d, leaf, true)
		if row == nil { // out of budget
			if len(s.hosts) == 0 {
				s.takeHostsOfChosen()
			}
			return
		}
		// The candidates tie on domain counts, so free slots decide.
		cost := row[s.slotColumn:]
		if leaf < s.depth {
			s.keys = append(append(s.keys[:0], cost[:len(cost)-1]...), s.uniformSlots*s.limit[s.depth], 0)
			cost = s.keys
		}
		if len(s.hosts) == 0 || slices.Compare(cost, s.bestCost) < 0 {
			s.bestCost = append(s.bestCost[:0], cost...)
			s.chosen = s.appendLeaves(s.chosen[:0], int32(row[colTrail]))
			s.takeHostsOfChosen()
		}
	}
}

func (s *Solver) takeHostsOfChosen() {
	slices.Sort(s.chosen)
	s.hosts = s.hosts[:0]
	for _, d := range s.chosen {
		for h, end := s.Tree.Hosts(d); h < end; h++ {
			s.hosts = append(s.hosts, h)
		}
	}
}

package backtrack

import (
	"cmp"
	"slices"

	"github.com/snug/snug/topology/internal/knapsack"
)

// maxRotations bounds the orders in which constructAll tries the parts.
const maxRotations = 3

// constructAll places the parts in scope one after another, each optimally given the earlier ones.
// It reports whether that succeeded for any rotation of the order.
func (s *Search) constructAll(scope int32) (succeeded bool) {
	for first := 0; first < min(len(s.order), maxRotations) && !s.meetsLowerBound(); first++ {
		start := s.takeCheckpoint()
		for i := range s.order {
			part := s.order[(first+i)%len(s.order)]
			s.placeSolution(part, s.remaining[part], scope)
			if s.remaining[part] > 0 {
				break
			}
		}
		if s.isComplete() {
			s.recordIfBest()
			succeeded = true
		}
		s.rollBack(start)
	}
	return succeeded
}

// placeSolution solves for count members of part, and places as many of them as the cluster
// accepts.
func (s *Search) placeSolution(part int, count int64, scope int32) {
	allocations, _ := s.solvePart(part, count, scope)
	s.allocations = append(s.allocations[:0], allocations...)
	s.placeAllocations(part)
}

// placeAllocations cycles through s.allocations until no more members fit, because a member that a
// spread constraint rejects may fit after others are placed.
func (s *Search) placeAllocations(part int) {
	for before := int64(-1); s.remaining[part] != before; {
		before = s.remaining[part]
		for i := range s.allocations {
			allocation := &s.allocations[i]
			for allocation.Count > 0 && s.remaining[part] > 0 && s.placeMember(part, allocation.Host) {
				allocation.Count--
			}
		}
		if !s.OrderMatters {
			return
		}
	}
}

// FindLargestPartial returns the domain of the required level in which a greedy pass places the
// most members, and their number. It must follow a Run that found no placement. If the pass places
// all members, it also returns the moves.
func (s *Search) FindLargestPartial() (domain int32, holds int64, moves []Move) {
	bound := func(d int32) (n int64) {
		for _, p := range s.Parts {
			n += min(p.Slots[d], p.Count)
		}
		return n
	}
	s.scopes = s.scopes[:0]
	for d, end := s.Tree.Under(0, s.Within); d < end; d++ {
		if s.Placed[d] == s.Placed[0] {
			s.scopes = append(s.scopes, d)
		}
	}
	slices.SortFunc(s.scopes, func(a, b int32) int { return cmp.Or(cmp.Compare(bound(b), bound(a)), int(a-b)) })
	s.work, holds = 0, -1
	for _, d := range s.scopes {
		if bound(d) <= holds || s.work > s.Budget {
			break
		}
		start := s.takeCheckpoint()
		for before := -1; len(s.moves) != before; {
			before = len(s.moves)
			for _, part := range s.order {
				s.placeGreedily(part, d)
			}
		}
		if n := int64(len(s.moves)); n > holds {
			domain, holds = d, n
		}
		if s.isComplete() {
			s.recordIfBest()
			moves = s.best
		}
		s.rollBack(start)
	}
	return domain, max(holds, 0), moves
}

// placeGreedily places as many more members of part in scope as it can.
func (s *Search) placeGreedily(part int, scope int32) {
	p := &s.Parts[part]
	if p.Segment == 0 || p.SegmentLevel <= int(s.Tree.Level[scope]) {
		s.allocations = s.allocations[:0]
		for h, end := s.Tree.Hosts(scope); h < end && s.remaining[part] > 0; h++ {
			if p.Slots[h] > 0 {
				s.allocations = append(s.allocations, knapsack.Allocation{Host: h, Count: int32(min(p.Slots[h], p.Count))})
			}
		}
		s.placeAllocations(part)
		return
	}
	if s.remaining[part] < p.Count {
		return // the solver cannot complete partly placed segments
	}
	s.solvePart(part, p.Count, scope)
	if n := s.solver.Holds(scope); n > 0 && (len(p.Pinned) == 0 || n >= p.Pinned[0]) {
		s.placeSolution(part, n, scope)
	}
}

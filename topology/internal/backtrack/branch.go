package backtrack

import (
	"math"
	"slices"
)

// branchState is the state of a depth-first search that places one member per step.
//
// The search must not visit every permutation of one set of moves. Unless OrderMatters is set, it
// places the parts one at a time, and excludes a host that it has tried for a part from the rest of
// that branch. Otherwise it uses a table of visited sets.
type branchState struct {
	scope     int32
	workLimit int64 // the value of work at which to stop, or stopAtFirstBacktrack
	stopped   bool
	keys      []int64 // a stack of sorted lists of children

	visited []visit
	round   uint64
}

type visit struct{ hash, round uint64 }

const (
	// stopAtFirstBacktrack is the workLimit for a single greedy descent.
	stopAtFirstBacktrack = math.MaxInt64

	// visitedSize is the number of entries in the table of visited sets, which is small enough to
	// stay in the CPU cache. An evicted set is only searched again.
	visitedSize = 1 << 14
)

// searchScope runs branch and bound inside the domain scope, and reports whether it finished.
func (s *Search) searchScope(scope int32, workLimit int64) bool {
	s.scope, s.workLimit, s.stopped = scope, workLimit, false
	s.round++
	if s.OrderMatters && s.visited == nil {
		s.visited = make([]visit, visitedSize)
	}
	s.expandMoves()
	return !s.stopped
}

// expandMoves tries every next move: first on occupied hosts, then on new hosts in occupied racks,
// and so on outward.
func (s *Search) expandMoves() {
	start := s.takeCheckpoint()
	top := int(s.Tree.Level[s.scope])
	for _, part := range s.order {
		if s.remaining[part] == 0 {
			continue
		}
		for fork := s.depth + 1; fork > top && !s.stopped; fork-- {
			s.expandDomain(part, s.scope, fork)
		}
		if !s.OrderMatters {
			break
		}
	}
	s.rollBack(start)
	s.stopped = s.stopped || s.workLimit == stopAtFirstBacktrack
}

// expandDomain tries the hosts under d whose widest unoccupied domain is on level fork.
func (s *Search) expandDomain(part int, d int32, fork int) {
	level := int(s.Tree.Level[d]) + 1
	if level > s.depth {
		s.tryMove(part, d)
		return
	}
	slots, left, base := s.Parts[part].Slots, s.remaining[part], len(s.keys)
	lo, hi := s.Tree.Children(d)
	s.work += 1 + int64(hi-lo)/solverSteps
	for c := lo; c < hi; c++ {
		if slots[c] == 0 || (s.Placed[c] > 0) != (level < fork) {
			continue
		}
		// Order by best fit among the domains that fit the rest of the part, then by descending size.
		const maxRank = 1 << 29
		rank := min(slots[c]-left, maxRank)
		if rank < 0 {
			rank = maxRank - rank
		}
		s.keys = append(s.keys, rank<<32|int64(c))
	}
	slices.Sort(s.keys[base:])
	for i, end := base, len(s.keys); i < end && !s.stopped && slots[s.scope] >= left; i++ {
		s.expandDomain(part, int32(s.keys[i]), fork)
	}
	s.keys = s.keys[:base]
}

func (s *Search) tryMove(part int, host int32) {
	s.stopped = s.work > s.workLimit
	if s.stopped {
		return
	}
	s.work++
	s.updateCost(host, 1)
	mayImprove := !s.found || s.cheaperThanBest()
	s.updateCost(host, -1)
	if start := s.takeCheckpoint(); mayImprove && s.placeMember(part, host) {
		switch {
		case s.OrderMatters && s.markVisited(), !s.mayFinish(s.scope):
		case s.isComplete():
			s.recordIfBest()
			s.stopped = s.workLimit == stopAtFirstBacktrack || s.meetsLowerBound()
		default:
			s.expandMoves()
		}
		s.rollBack(start)
	}
	if !s.OrderMatters || !mayImprove {
		s.reduceSlots(part, host, 0)
	}
}

// markVisited records the current set of moves, and reports whether this search had already visited
// it.
func (s *Search) markVisited() bool {
	entry, current := &s.visited[s.hash%visitedSize], visit{s.hash, s.round}
	isVisited := *entry == current
	*entry = current
	return isVisited
}

package backtrack

import "github.com/snug/snug/internal/containers"

// partialPlacement is the set of members that the search has currently placed.
type partialPlacement struct {
	members       int64
	moves         []Move
	remaining     []int64   // by part
	segmentCounts [][]int64 // by part and domain, for parts with segments
	cost          cost
	hash          uint64 // of the moves, independent of their order
	reductions    []slotReduction
}

// A slotReduction records a decrease in a host's slots, so that it can be rolled back.
type slotReduction struct {
	part, host int32
	by         int64
}

// A checkpoint is a state to roll back to.
type checkpoint struct{ moves, reductions int }

func (s *Search) resetState() {
	s.members, s.remaining = 0, s.remaining[:0]
	for i, p := range s.Parts {
		s.members, s.remaining = s.members+p.Count, append(s.remaining, p.Count)
		if i == len(s.segmentCounts) {
			s.segmentCounts = append(s.segmentCounts, nil)
		}
		if p.Segment > 0 {
			s.segmentCounts[i] = containers.Zeroed(s.segmentCounts[i], s.Tree.Len())
		}
	}
}

func (s *Search) takeCheckpoint() checkpoint { return checkpoint{len(s.moves), len(s.reductions)} }

func (s *Search) isComplete() bool { return int64(len(s.moves)) == s.members }

// placeMember places a member of part on host if the cluster accepts it. In either case it may
// reduce the host's slots.
func (s *Search) placeMember(part int, host int32) bool {
	s.work++
	if !s.Cluster.TryPlace(part, host) {
		s.reduceSlots(part, host, s.Cluster.Slots(part, host))
		return false
	}
	s.work += int64(len(s.Parts))
	s.moves = append(s.moves, Move{int32(part), host})
	s.updateCounts(part, host, 1)
	for i, p := range s.Parts {
		if s.remaining[i] > 0 && p.Slots[host] > 0 {
			s.reduceSlots(i, host, s.Cluster.Slots(i, host))
		}
	}
	return true
}

func (s *Search) reduceSlots(part int, host int32, to int64) {
	slots := s.Parts[part].Slots
	if by := slots[host] - to; by > 0 {
		s.Tree.Add(slots, host, -by)
		s.reductions = append(s.reductions, slotReduction{int32(part), host, by})
	}
}

func (s *Search) rollBack(to checkpoint) {
	for _, c := range s.reductions[to.reductions:] {
		s.Tree.Add(s.Parts[c.part].Slots, c.host, c.by)
	}
	for _, m := range s.moves[to.moves:] {
		s.Cluster.Undo()
		s.updateCounts(int(m.Part), m.Host, -1)
	}
	s.moves, s.reductions = s.moves[:to.moves], s.reductions[:to.reductions]
}

// updateCounts accounts for one added member if n is 1, or one removed member if n is -1.
func (s *Search) updateCounts(part int, host int32, n int64) {
	s.remaining[part] -= n
	if p := &s.Parts[part]; p.Segment > 0 {
		s.segmentCounts[part][s.Tree.Above(host, p.SegmentLevel)] += n
	}
	s.hash += uint64(n) * containers.MixHash(uint64(part), uint64(host))
	s.updateCost(host, n)
}

func (s *Search) updateCost(host int32, n int64) {
	for d, level := host, s.depth; level > 0; d, level = s.Tree.Parent[d], level-1 {
		if s.Placed[d] == 0 || s.Placed[d]+n == 0 {
			s.cost[level-1] += n
			s.cost[s.depth+level-1] += n * s.FreeSlots[d]
			if d == host && len(s.Penalty) > 0 {
				s.cost[2*s.depth] += n * (s.Penalty[d] - s.basePenalty)
			}
		}
		s.Placed[d] += n
	}
	s.Placed[0] += n
}

// mayFinish reports whether each part, taken alone, can be completed in scope.
func (s *Search) mayFinish(scope int32) bool {
	for i, p := range s.Parts {
		if p.Slots[scope] < s.remaining[i] {
			return false
		}
	}
	for i, p := range s.Parts {
		// A finished part was checked as its last member was placed.
		needsCheck := s.remaining[i] > 0 || int(s.moves[len(s.moves)-1].Part) == i
		if needsCheck && p.Segment > 0 && p.SegmentLevel > int(s.Tree.Level[scope]) && !s.mayFinishSegments(i, scope) {
			return false
		}
	}
	return true
}

// mayFinishSegments reports whether the placed members of part can be extended to the right number
// of whole segments.
func (s *Search) mayFinishSegments(part int, scope int32) bool {
	p := &s.Parts[part]
	free := p.Count
	if len(p.Pinned) > 0 {
		free -= p.Pinned[0]
	}
	whole, short := free/p.Segment, free%p.Segment
	// segmentRange returns the minimum and maximum number of whole segments in d, if excluded of its
	// members belong to the short segment. The range may be empty.
	segmentRange := func(d int32, excluded int64) (minSegments, maxSegments int64) {
		n := s.segmentCounts[part][d] - excluded
		if len(p.Pinned) > 0 {
			n -= p.Pinned[d]
		}
		if n+p.Slots[d] < 0 {
			return 0, -1
		}
		return (max(n, 0) + p.Segment - 1) / p.Segment, (n + p.Slots[d]) / p.Segment
	}
	lo, hi := s.Tree.Under(scope, p.SegmentLevel)
	s.work += int64(hi-lo) / solverSteps
	var minSegments, maxSegments, infeasibleCount int64
	for d := lo; d < hi; d++ {
		a, b := segmentRange(d, 0)
		minSegments, maxSegments = minSegments+a, maxSegments+b
		if a > b {
			infeasibleCount++
		}
	}
	if short == 0 {
		return infeasibleCount == 0 && minSegments <= whole && whole <= maxSegments
	}
	for d := lo; d < hi && infeasibleCount <= 1; d++ {
		a, b := segmentRange(d, 0)
		x, y := segmentRange(d, short)
		if (infeasibleCount == 0 || a > b) && x <= y && minSegments-a+x <= whole && whole <= maxSegments-b+y {
			return true
		}
	}
	return false
}

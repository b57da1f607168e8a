package knapsack

// A bin is a run of chosen hosts in one domain of the split level.
type bin struct {
	end        int   // in Solver.hosts
	free, take int64 // members
}

// allocateMembers distributes the members over the chosen hosts.
func (s *Solver) allocateMembers() []Allocation {
	s.allocations = s.allocations[:0]
	if s.split < 0 {
		s.fillHosts(s.hosts, s.Count)
		return s.allocations
	}

	s.bins = s.bins[:0]
	last := int32(-1)
	for i, h := range s.hosts {
		if d := s.Tree.Above(h, s.split); d != last {
			s.bins, last = append(s.bins, bin{free: -s.pinnedCount(d), take: s.pinnedCount(d)}), d
		}
		b := &s.bins[len(s.bins)-1]
		b.end, b.free = i+1, b.free+s.Slots[h]
	}
	s.placeShortSegment()
	begin, left := 0, unitCount(s.need)
	for _, b := range s.bins {
		n := min(b.free/s.Segment, left)
		s.fillHosts(s.hosts[begin:b.end], b.take+n*s.Segment)
		begin, left = b.end, left-n
	}
	return s.allocations
}

// placeShortSegment puts the short segment in a bin where it displaces no whole segment. If there
// is none, the bins have capacity for a spare whole segment.
func (s *Solver) placeShortSegment() {
	if s.shortSize == 0 {
		return
	}
	var target *bin
	for i := len(s.bins) - 1; i >= 0; i-- {
		b := &s.bins[i]
		if b.free%s.Segment >= s.shortSize {
			target = b
			break
		}
		if target == nil && b.free >= s.shortSize {
			target = b
		}
	}
	target.free, target.take = target.free-s.shortSize, target.take+s.shortSize
}

func (s *Solver) fillHosts(hosts []int32, members int64) {
	for _, h := range hosts {
		if n := min(s.Slots[h], members); n > 0 {
			s.allocations = append(s.allocations, Allocation{h, int32(n)})
			members -= n
		}
	}
}

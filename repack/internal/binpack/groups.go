package binpack

import "github.com/snug/snug/repack/internal/binpack/vec"

// itemsMovingWith returns the items of item i's group, or only i if it has no group.
func (s *state) itemsMovingWith(i int32) []int32 {
	if g := s.Items[i].Group; g > 0 {
		return s.byGroup.itemsOf(g - 1)
	}
	s.singleItem[0] = i
	return s.singleItem[:]
}

// reopenBin opens the existing bin b and moves its original items back.
func (s *state) reopenBin(b int32) {
	s.toggleBin(b)
	for _, i := range s.bySource.itemsOf(b) {
		if g := s.Items[i].Group; g > 0 {
			s.returnGroupToSources(s.byGroup.itemsOf(g - 1))
			continue
		}
		if s.items[i].bin != queued {
			s.moveItem(i, queued)
		}
		if s.itemFits(i, b) {
			s.moveItem(i, b)
		}
	}
}

// returnGroupToSources moves members back to their source bins if all of those are open, and queues
// the items that have entered them since.
func (s *state) returnGroupToSources(members []int32) {
	for _, i := range members {
		if source := s.Items[i].Source; !s.bins[source].open || s.items[i].bin == source {
			return
		}
	}
	for _, i := range members {
		s.moveItem(i, queued)
		s.queueIncomingItems(s.Items[i].Source)
	}
	for _, i := range members {
		s.moveItem(i, s.Items[i].Source)
	}
}

// queueIncomingItems queues the items in bin b that did not start there.
func (s *state) queueIncomingItems(b int32) {
	for k := s.bins[b].len - 1; k >= 0; k-- {
		if i := s.binSlots(b)[k].item; s.Items[i].Source != b {
			s.moveItem(i, queued)
		}
	}
}

// evacuateBin closes bin b and queues its items and the other members of their groups.
func (s *state) evacuateBin(b int32) {
	for s.bins[b].len > 0 {
		slots := s.binSlots(b)
		i := slots[len(slots)-1].item
		s.moveItem(i, queued)
		if spec := &s.Items[i]; spec.Group > 0 && spec.Source == b {
			for _, j := range s.byGroup.itemsOf(spec.Group - 1) {
				if s.items[j].bin == s.Items[j].Source {
					s.moveItem(j, queued)
				}
			}
		}
	}
	s.toggleBin(b)
}

// fitsBesideGroup reports whether item i, which fits bin b, also fits without the capacity that its
// own group has released there, because all members start before any stops. If strict is set,
// capacity released by other groups is excluded too, so that no group depends on another.
func (s *state) fitsBesideGroup(i, b int32, strict bool) bool {
	spec := &s.Items[i]
	if spec.Group <= 0 || s.isAdded(b) {
		return true
	}
	capacity, group := s.scratchVector, s.classes[spec.Class].ExclusiveGroup
	copy(capacity, s.freeCapacity(b))
	s.budget.Consume(len(s.bySource.itemsOf(b)))
	for _, j := range s.bySource.itemsOf(b) {
		if member := &s.Items[j]; s.items[j].bin != b && (member.Group == spec.Group && !member.StopFirst || strict && member.Group > 0 && member.Group != spec.Group) {
			if group > 0 && group == s.classes[member.Class].ExclusiveGroup {
				return false
			}
			vec.Add(capacity, -1, s.classSize(member.Class))
		}
	}
	return vec.Holds(capacity, s.classSize(spec.Class))
}

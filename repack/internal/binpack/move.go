package binpack

import (
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack/internal/binpack/vec"
)

// moveItem moves item i to to, which is a bin, queued or Nowhere.
func (s *state) moveItem(i, to int32) {
	var assignments []DeviceAssignment
	if s.tracking && to >= 0 && s.classes[s.items[i].class].ReassignsDevices {
		assignments = s.Rules.ReassignDevices(i, to)
	}
	if len(assignments) == 0 {
		s.moveItemWithDevices(i, to, gpu.Grant{}, 0)
		return
	}
	for _, assignment := range assignments[:len(assignments)-1] {
		s.moveItemWithDevices(assignment.Item, queued, gpu.Grant{}, 0)
	}
	for _, assignment := range assignments {
		s.moveItemWithDevices(assignment.Item, to, assignment.Devices, 0)
	}
}

// putInRules reports item i in bin b to the Rules without changing the state, for a trial
// placement. It reports whether the devices of other items were reassigned.
func (s *state) putInRules(i, b int32) (reassigned bool) {
	var assignments []DeviceAssignment
	if s.classes[s.items[i].class].ReassignsDevices {
		assignments = s.Rules.ReassignDevices(i, b)
	}
	if len(assignments) == 0 {
		s.Rules.Put(i, b, gpu.Grant{})
		return false
	}
	for _, assignment := range assignments[:len(assignments)-1] {
		s.Rules.Drop(assignment.Item)
	}
	for _, assignment := range assignments {
		s.Rules.Put(assignment.Item, b, assignment.Devices)
	}
	return true
}

// moveItemWithDevices is moveItem with explicit devices and sequence number, for restoring an
// earlier placement. Zero values select new ones.
func (s *state) moveItemWithDevices(i, to int32, devices gpu.Grant, sequence int64) {
	it := &s.items[i]
	from := it.bin
	if s.journaling {
		e := journalEntry{item: i, bin: from}
		if s.tracking {
			e.devices, e.sequence = s.devices[i], s.sequence[i]
		}
		s.journal = append(s.journal, e)
	}
	if !it.dirty {
		it.dirty = true
		s.dirtyItems = append(s.dirtyItems, i)
	}
	s.budget.Consume(moveWork)
	s.changeCount++
	tracked := s.classes[it.class].Tracked
	s.detachItem(i)
	if tracked && from >= 0 {
		s.Rules.Drop(i)
		s.budget.Consume(ruleCheckWork)
	}
	s.attachItem(i, to)
	if s.tracking && to >= 0 {
		if sequence == 0 {
			s.lastSequence++
			sequence = s.lastSequence
		}
		s.sequence[i] = sequence
		if tracked {
			s.devices[i] = s.Rules.Put(i, to, devices)
			s.budget.Consume(ruleCheckWork)
		}
	}
	if spec := &s.Items[i]; spec.Source >= 0 {
		if from == spec.Source {
			s.current.moves++
			s.current.cost += spec.Cost
		}
		if to == spec.Source {
			s.current.moves--
			s.current.cost -= spec.Cost
		}
		s.markDisplaced(i)
	}
}

// detachItem removes item i from its bin, the queue or the unplaced count.
func (s *state) detachItem(i int32) {
	it := &s.items[i]
	c := &s.classes[it.class]
	switch it.bin {
	case Nowhere:
		s.current.unplaced--
		s.addDemand(it.class, 1)
	case queued:
		last := s.queue[len(s.queue)-1]
		s.queue[it.index], s.items[last].index = last, it.index
		s.queue = s.queue[:len(s.queue)-1]
		s.queuedSize -= c.scalarSize
	default:
		b := &s.bins[it.bin]
		b.len--
		last := s.arena[b.start+b.len]
		s.arena[b.start+it.index], s.items[last.item].index = last, it.index
		b.packedFree += c.packedSize
		b.load -= c.scalarSize
		b.sortedEpoch = 0
		vec.Add(s.freeCapacity(it.bin), 1, s.classSize(it.class))
		s.markBinDirty(it.bin)
	}
}

// attachItem is the inverse of detachItem.
func (s *state) attachItem(i, to int32) {
	it := &s.items[i]
	c := &s.classes[it.class]
	it.bin = to
	switch to {
	case Nowhere:
		s.current.unplaced++
		s.addDemand(it.class, -1)
	case queued:
		it.index = int32(len(s.queue))
		s.queue = append(s.queue, i)
		s.queuedSize += c.scalarSize
	default:
		b := &s.bins[to]
		if b.len == b.cap {
			s.reserveSlots(to, b.len+b.len/2+4)
		}
		it.index = b.len
		s.arena[b.start+b.len] = slot{packedSize: c.packedSize, item: i, group: c.ExclusiveGroup}
		b.len++
		b.packedFree -= c.packedSize
		b.load += c.scalarSize
		b.sortedEpoch = 0
		vec.Add(s.freeCapacity(to), -1, s.classSize(it.class))
	}
}

// addDemand subtracts an item of class c from s.slack, or adds it back if sign is -1.
func (s *state) addDemand(c int32, sign float64) {
	for d, x := range s.classSize(c) {
		s.slack[d] -= float64(sign * float64(x))
	}
}

// reserveSlots grows the slots of bin b to capacity n, at the end of the arena.
func (s *state) reserveSlots(b, n int32) {
	if n <= s.bins[b].cap {
		return
	}
	start := len(s.arena)
	s.arena = slices.Grow(s.arena, int(n))[:start+int(n)]
	copy(s.arena[start:], s.binSlots(b))
	s.bins[b].start, s.bins[b].cap = int32(start), n
}

// markDisplaced updates the membership of item i in s.displaced.
func (s *state) markDisplaced(i int32) {
	it, source := &s.items[i], s.Items[i].Source
	switch isDisplaced := it.bin != source && s.bins[source].open; {
	case isDisplaced && it.displacedIndex == 0:
		s.displaced = append(s.displaced, i)
		it.displacedIndex = int32(len(s.displaced))
	case !isDisplaced && it.displacedIndex != 0:
		last := s.displaced[len(s.displaced)-1]
		s.displaced[it.displacedIndex-1], s.items[last].displacedIndex = last, it.displacedIndex
		s.displaced = s.displaced[:len(s.displaced)-1]
		it.displacedIndex = 0
	}
}

// markBinDirty records that bin b may differ from the saved solution.
func (s *state) markBinDirty(b int32) {
	if !s.bins[b].dirty {
		s.bins[b].dirty = true
		s.dirtyBins = append(s.dirtyBins, b)
	}
}

// toggleBin opens bin b if it is closed, or closes it if it is open. The bin must be empty.
func (s *state) toggleBin(b int32) {
	if s.journaling {
		s.journal = append(s.journal, journalEntry{item: -1, bin: b})
	}
	s.markBinDirty(b)
	s.budget.Consume(moveWork)
	s.changeCount++
	bn := &s.bins[b]
	closed := &s.closed[0]
	t := bn.site - int32(len(s.Bins))
	if t >= 0 {
		closed = &s.closed[1+t]
	}
	from, to, sign := closed, &s.open, int32(1)
	if bn.open {
		from, to, sign = to, from, -1
	}
	last := (*from)[len(*from)-1]
	(*from)[bn.index], s.bins[last].index = last, bn.index
	*from = (*from)[:len(*from)-1]
	bn.index = int32(len(*to))
	*to = append(*to, b)

	bn.open = !bn.open
	s.binCost += int64(sign) * bn.cost
	s.current.cost += int64(sign) * bn.cost
	if s.ClosableByPool != nil {
		s.closableByPool[bn.pool] += sign
	}
	for d, x := range s.siteCapacity(bn.site) {
		s.slack[d] += float64(float64(sign) * float64(x))
	}
	if t < 0 {
		for _, i := range s.bySource.itemsOf(b) {
			s.markDisplaced(i)
		}
		return
	}
	s.provisionedCount[t] += sign
	s.current.added += int(sign)
	vec.Add(s.quotaLeft, -int64(sign), s.quotaUsage(int(t)))
	switch {
	case s.Rules == nil:
	case bn.open:
		s.Rules.Open(b, t)
	default:
		s.Rules.Close(b)
	}
}

// provisionBin opens a bin of type t and returns its index.
func (s *state) provisionBin(t int) int32 {
	closed := &s.closed[1+t]
	if len(*closed) == 0 {
		site := s.typeSite(t)
		*closed = append(*closed, int32(len(s.bins)))
		s.bins = append(s.bins, bin{packedFree: s.lanes.Pack(s.siteCapacity(site)), cost: s.Types[t].Cost, site: site, pool: s.Types[t].Pool})
		s.freeAmounts = append(s.freeAmounts, s.siteCapacity(site)...)
		s.saved.Open = append(s.saved.Open, false)
		s.saved.Type = append(s.saved.Type, int32(t))
	}
	b := (*closed)[len(*closed)-1]
	s.toggleBin(b)
	return b
}

package binpack

import (
	"cmp"
	"slices"

	"github.com/snug/snug/repack/internal/binpack/vec"
)

// ejectFromAny searches bins for the one or two items of minimum weight whose ejection makes e.item
// fit, and updates e if that weight is below e.weight.
func (ex *exchanger) ejectFromAny(e *exchange, bins []int32) {
	s := ex.state
	guards := s.lanes.Guards
	c := &s.classes[s.items[e.item].class]
	size, restricted := c.packedSize, s.hasSources || c.Sites != nil
	tests := 0
	for _, b := range bins {
		bn := &s.bins[b]
		if restricted && !s.passesStaticRules(e.item, b) {
			continue
		}
		if bn.sortedEpoch != ex.epoch {
			ex.sortSlots(b)
		}
		ex.ruleCheckCount = 0
		if conflict := s.findConflictingItem(b, c.ExclusiveGroup); conflict != nil {
			if conflict.weight < e.weight && &s.classes[s.items[conflict.item].class] != c && !ex.hasSecondConflict(b, conflict) {
				ex.tryEjection(e, b, conflict.weight, conflict.item)
			}
			continue
		}
		slots := s.arena[bn.start:][:bn.len]
		// Lanes may borrow from each other here; adding a slot's packed size cancels the borrow.
		gap := (bn.packedFree | guards) - size
		for k := range slots {
			first := &slots[k]
			if first.weight >= e.weight {
				break
			}
			with := gap + first.packedSize
			if with&guards == guards && ex.tryEjection(e, b, first.weight, first.item) {
				break
			}
			tests++
			for y := range min(k, maxPairCandidates) {
				second := &slots[y]
				if first.weight+second.weight >= e.weight {
					break
				}
				tests++
				if (with+second.packedSize)&guards == guards {
					ex.tryEjection(e, b, first.weight+second.weight, first.item, second.item)
				}
			}
		}
	}
	s.budget.Consume(3*tests + 4*len(bins))
}

// hasSecondConflict reports whether bin b holds another item of first's exclusive group, as a
// source bin may.
func (ex *exchanger) hasSecondConflict(b int32, first *slot) bool {
	s := ex.state
	return slices.ContainsFunc(s.binSlots(b)[s.items[first.item].index+1:], func(sl slot) bool { return sl.group == first.group })
}

// tryEjection sets e to the exchange that ejects the items out from bin b, if that is allowed and
// makes e.item fit. It reports whether it did.
func (ex *exchanger) tryEjection(e *exchange, b int32, weight int64, out ...int32) bool {
	s := ex.state
	s.budget.Consume(4 + 2*s.Dims)
	capacity := s.scratchVector
	copy(capacity, s.freeCapacity(b))
	after, tracked := s.current, false
	for _, j := range out {
		it := &s.items[j]
		if it.tabuUntil > ex.steps || it.class == s.items[e.item].class && !s.hasSources && len(out) == 1 {
			return false
		}
		if spec := &s.Items[j]; spec.Source == b {
			after.cost += spec.Cost
			after.moves++
		}
		tracked = tracked || s.classes[it.class].Tracked
		vec.Add(capacity, 1, s.classSize(it.class))
	}
	c := s.items[e.item].class
	if !vec.Holds(capacity, s.classSize(c)) || after.moves > s.current.moves && !s.beatsTarget(after) {
		return false
	}
	if s.classes[c].Checked {
		// If the capacity already sufficed, a rule rejected the item, and only removing a Tracked
		// item can change that.
		if ex.ruleCheckCount == maxRuleChecks || !tracked && vec.Holds(s.freeCapacity(b), s.classSize(c)) {
			return false
		}
		ex.ruleCheckCount++
		if !ex.checkRulesWithout(e.item, b, out) {
			return false
		}
	}
	e.bin, e.weight, e.count = b, weight, copy(e.ejected[:], out)
	return true
}

// checkRulesWithout reports whether the Rules allow item i in bin b once the items out are removed.
func (ex *exchanger) checkRulesWithout(i, b int32, out []int32) bool {
	s := ex.state
	for _, j := range out {
		if s.classes[s.items[j].class].Tracked {
			s.Rules.Drop(j)
			s.budget.Consume(2 * ruleCheckWork)
		}
	}
	ok := s.checkRules(i, b)
	for _, j := range out {
		if s.classes[s.items[j].class].Tracked {
			s.Rules.Put(j, b, s.devices[j])
		}
	}
	return ok
}

// sortSlots sorts the slots of bin b by ejection weight, so that the search for an ejection can
// stop at the first slot whose weight is too high.
func (ex *exchanger) sortSlots(b int32) {
	s := ex.state
	slots := s.binSlots(b)
	for k := range slots {
		i := slots[k].item
		slots[k].weight = s.items[i].weight
		switch spec := &s.Items[i]; {
		case s.items[i].rejectionCount >= maxRejections:
			slots[k].weight = immovable
		case spec.Source != b:
		case ex.mayDisplace && spec.Group <= 0 && !s.Bins[b].Rigid:
			slots[k].weight += displaceWeight
		default:
			slots[k].weight = immovable
		}
	}
	if len(slots) > 32 {
		slices.SortFunc(slots, func(a, b slot) int {
			return cmp.Or(cmp.Compare(a.weight, b.weight), cmp.Compare(a.item, b.item))
		})
		s.budget.Consume(20 * len(slots))
	} else {
		for k := 1; k < len(slots); k++ {
			for j := k; j > 0 && slots[j].weight < slots[j-1].weight; j-- {
				slots[j], slots[j-1] = slots[j-1], slots[j]
			}
		}
	}
	for k := range slots {
		s.items[slots[k].item].index = int32(k)
	}
	s.bins[b].sortedEpoch = ex.epoch
	s.budget.Consume(20 * len(slots))
}

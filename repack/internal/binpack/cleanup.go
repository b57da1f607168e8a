package binpack

import "slices"

import "github.com/snug/snug/repack/internal/binpack/vec"

// finalizeCandidate cleans up a state whose queue is empty, and reports whether it is better than
// the saved solution. If indirect moves form a dependency cycle, it queues one of the items and
// returns false.
func (sv *Solver) finalizeCandidate() bool {
	s := sv.state
	sv.cleanUpSolution()
	if !s.beatsTarget(s.current) {
		return false
	}
	if i := sv.deadlocks.findBlockedItem(); i >= 0 {
		s.moveItem(i, queued)
		sv.exchanger.addWeight(meanScalarSize)
		return false
	}
	return true
}

// cleanUpSolution undoes redundant moves, inserts the unplaced items that fit, and closes empty
// bins.
func (sv *Solver) cleanUpSolution() {
	s := sv.state
	sv.removeRedundantMoves()
	sv.insertUnplacedItems()
	for k := 0; k < len(s.dirtyBins); k++ {
		if b := s.dirtyBins[k]; s.bins[b].open && s.bins[b].len == 0 && s.mayClose(b) {
			s.toggleBin(b)
		}
	}
}

// insertUnplacedItems offers the unplaced items to the bins that have changed since the last save,
// so that no saved solution omits an item that fits it.
func (sv *Solver) insertUnplacedItems() {
	s := sv.state
	for again := true; again && s.current.unplaced > s.unplaceable; {
		before := s.current.unplaced
		for c := range int32(len(s.classes)) {
			if s.classes[c].placeable && !s.budget.PollContext() {
				sv.insertUnplacedClass(c)
			}
		}
		// Under Rules, placing one item may have made another feasible.
		again = s.tracking && s.current.unplaced < before
	}
}

func (sv *Solver) insertUnplacedClass(c int32) {
	s := sv.state
	bins, packed := s.dirtyBins, s.classes[c].packedSize
	if s.classes[c].Checked {
		bins = s.open // a change in one bin can change what Rules allow in another
	}
	s.budget.Consume(2 * len(s.byClass.itemsOf(c)))
	for _, i := range s.byClass.itemsOf(c) {
		if s.items[i].bin != Nowhere {
			continue
		}
		for ; len(bins) > 0; bins = bins[1:] {
			s.budget.Consume(2)
			if b := bins[0]; s.bins[b].open && s.lanes.MayHold(s.bins[b].packedFree, packed) && s.itemFits(i, b) {
				s.moveItem(i, b)
				break
			}
		}
		if len(bins) == 0 || s.budget.PollContext() {
			return
		}
	}
}

// removeRedundantMoves returns displaced items to their source bins where they fit.
func (sv *Solver) removeRedundantMoves() {
	s := sv.state
	for again := true; again; {
		again = false
		s.budget.Consume(4 * len(s.displaced))
		for _, i := range slices.Backward(s.displaced) {

			source := s.Items[i].Source
			if sv.swapWithEquivalent(i) {
				again = true
				break // s.displaced has changed by more than this item
			}
			if !s.isAdmitted(i, source) || !vec.Holds(s.freeCapacity(source), s.classSize(s.items[i].class)) {
				continue
			}
			s.begin()
			s.moveItem(i, queued)
			if !s.checkRules(i, source) {
				s.rollback()
				continue
			}
			s.commit()
			s.moveItem(i, source)
			again = true
		}
	}
}

// swapWithEquivalent swaps item i with an item of the same class that has moved into i's source
// bin, and reports whether there is one. The bins' contents stay the same, with one move fewer.
func (sv *Solver) swapWithEquivalent(i int32) bool {
	s := sv.state
	spec, at := &s.Items[i], s.items[i].bin
	if spec.Group > 0 || s.classes[spec.Class].Tracked {
		return false
	}
	s.budget.Consume(2 * int(s.bins[spec.Source].len))
	for _, sl := range s.binSlots(spec.Source) {
		if other := &s.Items[sl.item]; other.Class == spec.Class && other.Source != spec.Source && other.Group <= 0 {
			s.moveItem(i, queued)
			s.moveItem(sl.item, at)
			s.moveItem(i, spec.Source)
			return true
		}
	}
	return false
}

// undoIndirectMove tries to return one random displaced item to its source bin, by finding other
// bins for the items that entered it.
func (sv *Solver) undoIndirectMove() {
	s := sv.state
	i := s.displaced[s.rand.IntN(len(s.displaced))]
	source := s.Items[i].Source
	s.budget.Consume(stepWork)
	if s.Items[i].Group > 0 {
		return
	}
	s.begin()
	s.moveItem(i, queued)
	s.queueIncomingItems(source)
	if s.itemFits(i, source) {
		s.moveItem(i, source)
		sv.exchanger.repairSolution(longRepairSteps)
	}
	if len(s.queue) == 0 && s.beatsTarget(s.current) {
		s.commit()
	} else {
		s.rollback()
	}
	sv.exchanger.resetWeights()
}

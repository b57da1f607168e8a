package binpack

const (
	// maxRejections is the number of rejections after which the search stops moving an item.
	maxRejections = 4

	// The number of times that a rejected solution is repaired and validated again: for the initial
	// solution, and for later ones.
	initialRepairRounds = 12
	laterRepairRounds   = 4
)

// saveCandidate saves the state as the best solution. The work limit is suspended until the
// solution is validated, so that the outcome does not depend on the budget.
func (sv *Solver) saveCandidate() {
	s := sv.state
	s.saveSolution()
	s.budget.IgnoreLimit = true
}

// submitState saves the state as the best solution, and validates it at once.
func (sv *Solver) submitState() {
	sv.saveCandidate()
	sv.submitCandidate(true)
}

// submitCandidate validates the saved solution, unless the last validation was too recent and force
// is false. It reports whether the state is unchanged. If not, the search continues from the best
// solution that passed validation.
func (sv *Solver) submitCandidate(force bool) (unchanged bool) {
	s := sv.state
	if !s.budget.IgnoreLimit || s.budget.Used < sv.nextValidationAt && !force {
		return true
	}
	changes, start := s.changeCount, s.budget.Used
	s.budget.Consume(len(s.Items) * copyWork)
	if sv.validateSaved(laterRepairRounds, sv.incumbentScore) {
		sv.incumbent.copyFrom(&s.saved)
		sv.incumbentScore = s.best
	} else {
		s.revertTo(&sv.incumbent)
	}
	s.budget.IgnoreLimit, sv.nextValidationAt = false, s.budget.Used+(s.budget.Used-start)
	return s.changeCount == changes
}

// validateSaved reports whether the validator accepts the saved solution. It repairs a rejected
// solution up to maxRounds times, as long as it stays better than incumbent.
func (sv *Solver) validateSaved(maxRounds int, incumbent score) bool {
	s := sv.state
	for round := 0; ; round++ {
		if s.Validator == nil || s.budget.Cancelled() && s.hasSources && incumbent.unplaced > len(s.Items) {
			return true // the initial solution is needed immediately, and the caller checks it
		}
		rejected, tries := s.Validator.Accept(&s.saved)
		s.budget.Used += (int64(len(s.Items))/4 + tries) * validationWork
		if len(rejected) == 0 {
			return true
		}
		for _, i := range rejected {
			rejections := uint8(1)
			if s.Items[i].Group > 0 {
				rejections = 2 // a group's rejection rarely disappears, and is expensive to detect
			}
			s.items[i].rejectionCount = min(s.items[i].rejectionCount+rejections, maxRejections)
		}
		if round == maxRounds || !s.hasSources || s.budget.PollContext() {
			return false
		}
		s.restoreSaved()
		sv.reassignRejected(rejected)
		s.saveSolution()
		if !s.best.less(incumbent) {
			return false
		}
	}
}

// reassignRejected finds other bins for the rejected items. Because they are placed last, they are
// checked against the state after all other moves. An item that fits no other bin, or has reached
// maxRejections, returns to its source bin.
func (sv *Solver) reassignRejected(rejected []int32) {
	s := sv.state
	for _, i := range rejected {
		if s.items[i].bin != s.Items[i].Source {
			s.moveItem(i, queued)
		}
	}
	for len(s.queue) > 0 {
		e := exchange{item: s.queue[len(s.queue)-1], bin: Nowhere}
		if len(s.open) > 0 && s.items[e.item].rejectionCount < maxRejections {
			sv.exchanger.findFeasibleBin(&e)
		}
		if e.bin != Nowhere {
			s.moveItem(e.item, e.bin)
		} else {
			sv.returnToSource(e.item)
		}
	}
	sv.cleanUpSolution()
}

// returnToSource moves the queued item i and its group back to their source bins, reopening bins
// and queueing other items as necessary.
func (sv *Solver) returnToSource(i int32) {
	s := sv.state
	unit := s.itemsMovingWith(i)
	for _, j := range unit {
		if source := s.Items[j].Source; !s.bins[source].open {
			s.reopenBin(source)
		}
	}
	if s.items[i].bin == queued {
		s.returnGroupToSources(unit)
	}
}

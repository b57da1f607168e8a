package binpack

import "slices"

// The number of times that each construction method is restarted.
const (
	drainRestarts = 12
	fillRestarts  = 8
	fitRestarts   = 4
)

// fillRestartWork is the work after which the filler is not restarted again.
const fillRestartWork = 30e6

// restartDrain repeats the greedy drain from the initial assignment with perturbed dimension
// weights. The choice of bins to close matters more than later exchanges, and among bins of similar
// cost per capacity a small perturbation changes it.
func (sv *Solver) restartDrain() {
	s := sv.state
	// The work of a restart is consumed in advance, so that a small budget is not exceeded.
	s.budget.Consume(8 * moveWork * s.current.moves)
	if s.isOptimal() {
		return
	}
	for round := 0; round < drainRestarts && !s.budget.IsExhausted() && !s.isOptimal(); round++ {
		s.resetToSources()
		sv.drainer.drainBins(s.rand.Float64())
		if s.current.less(s.best) && !s.budget.IsExhausted() {
			sv.submitState()
		}
	}
	s.restoreSaved()
}

// resetToSources restores the initial assignment of the problem.
func (s *state) resetToSources() {
	for i := range s.Items {
		if s.items[i].bin != s.Items[i].Source {
			s.moveItem(int32(i), queued)
		}
	}
	for b := range int32(len(s.bins)) {
		if s.bins[b].open == s.isAdded(b) {
			s.toggleBin(b)
		}
	}
	for len(s.queue) > 0 {
		i := s.queue[len(s.queue)-1]
		s.moveItem(i, s.Items[i].Source)
	}
}

// restartFill repeats the filler until budget.Used reaches deadline, each time with the class values learned from the previous
// solution. Exchanges repair one bin at a time, which is too slow where a poor pattern was repeated
// hundreds of times.
func (sv *Solver) restartFill(deadline int64) {
	s, f := sv.state, &sv.filler
	for f.round = 1; f.round <= fillRestarts && len(s.Types) > 1 && s.budget.Used < deadline && !s.budget.IsExhausted() && !s.isOptimal(); f.round++ {
		f.correctClassValues()
		s.unassignAll()
		f.fillBins()
		sv.insertUnplacedItems()
		if s.current.less(s.best) {
			sv.submitState()
		}
	}
	s.restoreSaved()
}

// restartFirstFit repeats first fit while items are unplaced, each time with their classes first,
// so that an item that few bins admit is placed before others fill or block those bins. The method
// is known as squeaky wheel optimization. The last round takes the smallest items first, which
// places the most where capacity is insufficient.
func (sv *Solver) restartFirstFit() {
	s, ff := sv.state, &sv.firstFit
	for round := 0; round < fitRestarts && s.best.unplaced > s.unplaceable && !s.budget.IsExhausted(); round++ {
		if round == fitRestarts-1 {
			ff.orderByScalarSize()
			slices.Reverse(ff.order)
		} else {
			ff.promoteUnplaced()
		}
		s.unassignAll()
		ff.buildPlan()
		if s.budget.Cancelled() {
			return
		}
		ff.applyPlan()
		sv.insertUnplacedItems()
		if s.current.less(s.best) {
			sv.submitState()
		}
	}
	s.restoreSaved()
}

// unassignAll removes every item from its bin and closes the added bins.
func (s *state) unassignAll() {
	for i := range s.items {
		if s.items[i].bin != Nowhere {
			s.moveItem(int32(i), Nowhere)
		}
	}
	s.evacuateClosableBins()
}

// evacuateClosableBins closes the bins that may close, and queues their items.
func (s *state) evacuateClosableBins() {
	for _, b := range slices.Backward(s.open) {
		if s.mayClose(b) {
			s.evacuateBin(b)
		}
	}
}

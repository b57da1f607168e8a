package binpack

import (
	"slices"

	"github.com/snug/snug/repack/internal/binpack/vec"
)

// maxChain is the maximum length of a chain of dependent moves. Each link is a wave, in which the
// plan's executor waits for items to start.
const maxChain = 8

// A deadlockFinder checks that the moves of a solution can be executed in some order, by simulating
// the free capacity of their destinations.
type deadlockFinder struct {
	state     *state
	available []int64 // Dims for each bin
	pending   []int32 // the moves not yet simulated; one item represents its group
	started   []int32 // the moves of the current wave
}

// findBlockedItem simulates the indirect moves, each of which needs its destination before it
// releases its source. It returns an item that cannot move within maxChain waves, or -1. Items from
// closed bins can always move last.
func (f *deadlockFinder) findBlockedItem() int32 {
	s := f.state
	if len(s.displaced) == 0 {
		return -1
	}
	// Reset each destination to its initial free capacity. No other entry is read.
	f.available = slices.Grow(f.available[:0], len(s.freeAmounts))[:len(s.freeAmounts)]
	f.pending = f.pending[:0]
	for _, i := range s.displaced {
		unit := s.itemsMovingWith(i)
		if unit[slices.IndexFunc(unit, func(j int32) bool { return s.items[j].displacedIndex > 0 })] != i {
			continue // another item represents the group
		}
		f.pending = append(f.pending, i)
		for _, j := range unit {
			b := s.items[j].bin
			copy(f.availableIn(b), s.siteCapacity(s.bins[b].site))
			if !s.isAdded(b) {
				for _, resident := range s.bySource.itemsOf(b) {
					f.addAvailable(resident, b, -1)
				}
				s.budget.Consume(4 * len(s.bySource.itemsOf(b)))
			}
		}
	}
	for round := 0; len(f.pending) > 0; round++ {
		before := len(f.pending)
		f.started = f.started[:0]
		if round < maxChain {
			f.pending = slices.DeleteFunc(f.pending, f.tryStartMove)
		}
		if round == maxChain || len(f.pending) == before && !f.rotateStopFirstItems() {
			return f.pending[s.rand.IntN(before)]
		}
		for _, i := range f.started {
			f.addAvailable(i, s.Items[i].Source, 1)
		}
	}
	return -1
}

// tryStartMove simulates the start of the moves of item i and its group, and reports whether all of
// them fit at once.
func (f *deadlockFinder) tryStartMove(i int32) bool {
	s := f.state
	unit := s.itemsMovingWith(i)
	s.budget.Consume(16 * len(unit))
	start := func(sign int64) {
		for _, j := range unit {
			f.addAvailable(j, s.items[j].bin, -sign)
			if s.Items[j].StopFirst {
				f.addAvailable(j, s.Items[j].Source, sign)
			}
		}
	}
	start(1)
	if slices.ContainsFunc(unit, f.isOvercommitted) {
		start(-1)
		return false
	}
	for _, j := range unit {
		if s.Items[j].StopFirst {
			f.addAvailable(j, s.Items[j].Source, -1) // other items may use the capacity only in the next wave
		}
	}
	f.started = append(f.started, unit...)
	return true
}

// isOvercommitted reports whether the destination of item i has a negative simulated amount.
func (f *deadlockFinder) isOvercommitted(i int32) bool {
	return slices.ContainsFunc(f.availableIn(f.state.items[i].bin), func(x int64) bool { return x < 0 })
}

// availableIn returns the simulated free capacity of bin b.
func (f *deadlockFinder) availableIn(b int32) []int64 {
	return f.available[int(b)*f.state.Dims:][:f.state.Dims]
}

// addAvailable adds sign times the size of item i to the simulated free capacity of bin b.
func (f *deadlockFinder) addAvailable(i, b int32, sign int64) {
	s := f.state
	vec.Add(f.availableIn(b), sign, s.classSize(s.items[i].class))
}

// rotateStopFirstItems moves simultaneously as many pending StopFirst items as can use each other's
// capacity, and reports whether there are any.
func (f *deadlockFinder) rotateStopFirstItems() bool {
	s := f.state
	shift := func(i int32, sign int64) {
		f.addAvailable(i, s.Items[i].Source, sign)
		f.addAvailable(i, s.items[i].bin, -sign)
	}
	left := len(f.pending) // the items from this index on move
	for k, i := range slices.Backward(f.pending) {
		if s.Items[i].StopFirst && s.Items[i].Group <= 0 {
			left--
			f.pending[k], f.pending[left] = f.pending[left], i
			shift(i, 1)
		}
	}
	for k := left; k < len(f.pending); k++ {
		s.budget.Consume(8)
		if i := f.pending[k]; f.isOvercommitted(i) {
			shift(i, -1)
			f.pending[k], f.pending[left] = f.pending[left], i
			k, left = left, left+1
		}
	}
	some := left < len(f.pending)
	f.pending = f.pending[:left]
	return some
}

package binpack

import (
	"slices"

	"github.com/snug/snug/gpu"
)

// A journalEntry holds the data to undo one change.
type journalEntry struct {
	item     int32 // -1 if bin was opened or closed
	bin      int32 // the item's previous bin
	sequence int64
	devices  gpu.Grant
}

// begin starts a transaction, which ends with commit or rollback.
func (s *state) begin() { s.journaling, s.journal = true, s.journal[:0] }

func (s *state) commit() { s.journaling = false }

func (s *state) rollback() {
	s.journaling = false
	for _, e := range slices.Backward(s.journal) {
		if e.item < 0 {
			s.toggleBin(e.bin)
		} else {
			s.moveItemWithDevices(e.item, e.bin, e.devices, e.sequence)
		}
	}
}

// saveSolution copies the dirty entries into s.saved. The queue must be empty.
func (s *state) saveSolution() {
	for _, i := range s.dirtyItems {
		s.saved.BinOf[i] = s.items[i].bin
		if s.tracking {
			s.saved.Devices[i], s.saved.Sequence[i] = s.devices[i], s.sequence[i]
		}
	}
	for _, b := range s.dirtyBins {
		s.saved.Open[b] = s.bins[b].open
	}
	s.saved.Cost, s.best = s.binCost, s.current
	s.clearDirty()
}

// restoreSaved resets the state to s.saved.
func (s *state) restoreSaved() {
	for _, i := range s.dirtyItems {
		if s.tracking || s.items[i].bin != s.saved.BinOf[i] {
			s.moveItem(i, queued)
		}
	}
	for _, b := range s.dirtyBins {
		if s.bins[b].open != s.saved.Open[b] {
			s.toggleBin(b)
		}
	}
	for len(s.queue) > 0 {
		if i := s.queue[len(s.queue)-1]; s.tracking {
			s.moveItemWithDevices(i, s.saved.BinOf[i], s.saved.Devices[i], s.saved.Sequence[i])
		} else {
			s.moveItem(i, s.saved.BinOf[i])
		}
	}
	s.clearDirty()
}

// revertTo resets the state to to, an earlier solution of this run, and saves it.
func (s *state) revertTo(to *Solution) {
	for i, at := range to.BinOf {
		it := &s.items[i]
		if !it.dirty && (it.bin != at || s.tracking && s.sequence[i] != to.Sequence[i]) {
			it.dirty = true
			s.dirtyItems = append(s.dirtyItems, int32(i))
		}
	}
	copy(s.saved.BinOf, to.BinOf)
	copy(s.saved.Devices, to.Devices)
	copy(s.saved.Sequence, to.Sequence)
	for b := range s.bins {
		s.saved.Open[b] = b < len(to.Open) && to.Open[b]
		s.markBinDirty(int32(b))
	}
	s.restoreSaved()
	s.saveSolution()
}

func (s *state) clearDirty() {
	for _, i := range s.dirtyItems {
		s.items[i].dirty = false
	}
	for _, b := range s.dirtyBins {
		s.bins[b].dirty = false
	}
	s.dirtyItems, s.dirtyBins = s.dirtyItems[:0], s.dirtyBins[:0]
}

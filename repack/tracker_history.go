package repack

import (
	"time"

	"github.com/google/btree"
)

// A sizeHistory records how many nodes a pool has needed recently, as a sliding-window maximum.
//
// Timers belong to pool sizes, not to nodes. If any two of three nodes could be freed, successive
// plans name different pairs, and a per-node timer would never expire.
type sizeHistory struct {
	timers    *btree.BTreeG[sizeTimer] // a larger size has an earlier start
	joinCount int                      // nodes that have joined; the timers' sizes exclude them
}

// A sizeTimer records since when the pool has needed at most size nodes.
type sizeTimer struct {
	size  int
	since time.Time
}

func newSizeHistory() sizeHistory {
	return sizeHistory{timers: btree.NewG(8, func(a, b sizeTimer) bool { return a.size < b.size })}
}

// recordJoin counts a new node as needed throughout the history, so that the full delay applies to
// it.
func (h *sizeHistory) recordJoin() { h.joinCount++ }

// recordSize records that the pool needs size nodes at time now.
func (h *sizeHistory) recordSize(size int, now time.Time) {
	timer := sizeTimer{size - h.joinCount, now}
	for smallest, ok := h.timers.Min(); ok && smallest.size <= timer.size; smallest, ok = h.timers.Min() {
		timer.since = smallest.since
		h.timers.DeleteMin()
	}
	h.timers.ReplaceOrInsert(timer)
}

// maxSizeSince returns the maximum size needed from start on, or false if the history begins later.
// start must not decrease between calls.
func (h *sizeHistory) maxSizeSince(start time.Time) (size int, ok bool) {
	var expired sizeTimer
	for oldest, more := h.timers.Max(); more && !oldest.since.After(start); oldest, more = h.timers.Max() {
		expired, ok = h.timers.DeleteMax()
	}
	if ok {
		h.timers.ReplaceOrInsert(expired)
	}
	return expired.size + h.joinCount, ok
}

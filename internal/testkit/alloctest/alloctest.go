// Package alloctest counts allocations exactly.
package alloctest

import "runtime"

// Mallocs calls f the given number of times to warm it, and returns the total allocations of the
// same number of further calls. Unlike testing.AllocsPerRun it does not average, so it detects a
// function that allocates only occasionally.
//
// The runtime's own goroutines also allocate, so a count above zero is measured up to three times
// and the minimum is returned.
func Mallocs(calls int, f func()) uint64 {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	countOnce := func() uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range calls {
			f()
		}
		runtime.ReadMemStats(&after)
		return after.Mallocs - before.Mallocs
	}
	countOnce()
	minimum := countOnce()
	for try := 1; try < 3 && minimum > 0; try++ {
		minimum = min(minimum, countOnce())
	}
	return minimum
}

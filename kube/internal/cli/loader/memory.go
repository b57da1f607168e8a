package loader

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

// bytesRead is the size of the input so far, which determines the process's memory limit.
var bytesRead atomic.Int64

// AdjustMemoryLimit keeps the runtime's memory limit at [computeMemoryLimit]. It never returns,
// unless GOGC or GOMEMLIMIT is set, in which case it does nothing.
//
// By default Go lets the heap reach twice its live size. That spends much time collecting the
// garbage of decoding, and is more than a very large cluster can afford. A fixed limit would make
// the garbage collector run continuously once the live heap approached it.
func AdjustMemoryLimit() {
	if os.Getenv("GOGC")+os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	debug.SetGCPercent(300)
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	var previous int64
	for range time.Tick(20 * time.Millisecond) {
		metrics.Read(samples)
		if limit := computeMemoryLimit(int64(samples[0].Value.Uint64()), bytesRead.Load()); limit != previous {
			debug.SetMemoryLimit(limit)
			previous = limit
		}
	}
}

// computeMemoryLimit returns the runtime's memory limit in bytes, rounded down to MiB. It is the
// larger of 1.6 times the input, and a multiple of the live heap up to targetBytes. The multiple
// falls from four toward two, because rare collections leave a large heap fragmented.
//
// It is at least 1.5 times the live heap. The limit also counts the free slots of partly used
// spans, which reach 40% of the live heap, so a lower one would keep the collector running.
func computeMemoryLimit(liveBytes, inputBytes int64) int64 {
	const mib = 1 << 20
	const targetBytes = 850 * mib // with the code, the process then stays under 1 GB
	return max(48*mib, inputBytes*8/5-20*mib, min(liveBytes*4, liveBytes*2+100*mib, targetBytes), liveBytes*3/2+12*mib) / mib * mib
}

package repack

import (
	"math/rand"
	"testing"
	"time"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/snug/snug/internal/testkit/proptest"
)

func TestSizeHistoryEqualsWindowMaximum(t *testing.T) {
	properties := gopter.NewProperties(proptest.NewParameters(1))
	properties.Property("matches a list of all samples", prop.ForAllNoShrink(func(seed int64) bool {
		type sample struct {
			size int
			at   time.Time
		}
		r, n, now := rand.New(rand.NewSource(seed)), newSizeHistory(), time.Unix(0, 0)
		window := time.Duration(r.Intn(30))
		var samples []sample
		for range 200 {
			if now = now.Add(time.Duration(r.Intn(4))); r.Intn(8) == 0 {
				n.recordJoin()
				for i := range samples {
					samples[i].size++
				}
			}
			samples = append(samples, sample{r.Intn(12), now})
			n.recordSize(samples[len(samples)-1].size, now)

			// A sample is valid until the next one.
			expected, known := 0, false
			for i := len(samples) - 1; i >= 0 && !known; i-- {
				expected, known = max(expected, samples[i].size), now.Sub(samples[i].at) >= window
			}
			if got, ok := n.maxSizeSince(now.Add(-window)); ok != known || ok && got != expected || n.timers.Len() > int(window)+12 {
				return false
			}
		}
		return true
	}, gen.Int64()))
	properties.TestingRun(t)
}

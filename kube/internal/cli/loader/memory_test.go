package loader

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMemoryLimitFollowsInputSizeAndExceedsLiveHeap(t *testing.T) {
	const mib = 1 << 20
	assert.Equal(t, []int64{48 * mib, 780 * mib, 300 * mib, 850 * mib, 1512 * mib}, []int64{computeMemoryLimit(0, 0), computeMemoryLimit(100*mib, 500*mib), computeMemoryLimit(100*mib, 50*mib),
		computeMemoryLimit(500*mib, 50*mib), computeMemoryLimit(1000*mib, 50*mib)})
}

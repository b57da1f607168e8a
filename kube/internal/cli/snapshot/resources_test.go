package snapshot

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/snug/snug/gpu"
)

func TestDescribeDeviceFraction(t *testing.T) {
	for expected, r := range map[string]gpu.Request{
		"":                                    {Count: 2, Memory: 1 << 30},
		"50% of a gpu":                        {Share: 500},
		"4Gi of a gpu":                        {Memory: 4 << 30},
		"25% of the memory of a gpu":          {MemoryShare: 250},
		"2 × (30% of a gpu with 8Gi)":         {Share: 300, Memory: 8 << 30, Parts: 2},
		"MIG 1g.10gb + 3g.40gb":               {Profiles: []string{"1g.10gb", "3g.40gb"}},
		"10% of a gpu with 50% of the memory": {Share: 100, MemoryShare: 500},
	} {
		assert.Equal(t, expected, describeDeviceFraction(&r, "gpu"))
		assert.Positive(t, estimateDeviceCount(&r))
	}
}

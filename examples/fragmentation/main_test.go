package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSpreadStrandsWhatPackingKeeps(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out))
	spread, packed, _ := strings.Cut(out.String(), "Packed")
	for _, expected := range []string{"40% of the GPUs", "0 jobs fit, of the 6", "48 of the 48", "repacking would make room", "12.5% of the pods"} {
		assert.Contains(t, spread, expected)
	}
	for _, expected := range []string{"40% of the GPUs", "6 jobs fit", " 0 of the 48", "the job fits", "25.0% of the pods"} {
		assert.Contains(t, packed, expected)
	}
	assert.Equal(t, pods, strings.Count(packed, "██"))
}

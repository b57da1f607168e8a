package match

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/bitset"
)

// The label gains a bitset and loses it on the way, and the index grows under it.
func TestPostingsAgreeWithAndWithoutBitset(t *testing.T) {
	var x Index
	var live bitset.Set
	selector := x.Compile(SelectorSpec{All: Requirements{{Key: "pool", Op: In, Values: []string{"a"}}}})
	var members []int
	check := func() {
		mask := slices.Clone(live)
		x.Filter(mask, &selector, new(Scratch))
		require.True(t, slices.Equal(members, slices.Collect(mask.All())), "%v", members)
		require.NoError(t, x.Verify(live))
	}
	for node := range 640 {
		live.Grow(node + 1)
		live.Add(node)
		x.Grow(64 * len(live))
		labels := map[string]string{"host": strconv.Itoa(node)}
		if node%20 == 0 && node < 500 {
			labels["pool"], members = "a", append(members, node)
		}
		x.SetAttributes(node, labels, nil, "")
		check()
	}
	assert.Equal(t, 1, x.Labels.setIDs.Len(), "only the common label has a bitset")
	for len(members) > 0 {
		x.ClearAttributes(members[0])
		members = members[1:]
		check()
	}
	assert.Zero(t, x.Labels.setIDs.Len())

	assert.False(t, x.HasNoSelectors())
	x.ReleaseSelector(&selector)
	assert.True(t, x.HasNoSelectors())
}

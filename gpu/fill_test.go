package gpu_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/proptest"
)

func TestFillSharesEqualsTakingOneCopyAtATime(t *testing.T) {
	parameters := proptest.NewParameters(1)
	parameters.MinSuccessfulTests = 500
	properties := gopter.NewProperties(parameters)
	properties.Property("equal", prop.ForAllNoShrink(func(seed uint64) bool {
		random := rand.New(rand.NewPCG(seed, 0))
		card := gpu.Card{Memory: []int64{80, 24_564, 80 << 30}[random.IntN(3)], MaxTenants: 4 * random.IntN(3)}
		count := 1 + random.IntN(8)
		cards, err := gpu.NewCards(slices.Repeat([]gpu.Card{card}, count)...)
		require.NoError(t, err)
		var state gpu.State
		require.NoError(t, state.Configure(gpu.Devices{Count: count, Cards: cards, Unhealthy: gpu.Set(random.IntN(2))}))
		randomShare := func() *gpu.Request {
			return &[]gpu.Request{
				{Memory: 1 + random.Int64N(card.Memory/2), Share: 100 * random.IntN(4)},
				{MemoryShare: 1 + random.IntN(500), Share: 100 * random.IntN(4)},
				{Share: 1 + random.IntN(500)},
			}[random.IntN(3)]
		}
		for range random.IntN(3 * count) {
			if r, g := randomShare(), (gpu.Grant{Devices: 1 << random.IntN(count)}); state.Allows(r, g) {
				_, err = state.Take(r, g)
				require.NoError(t, err)
			}
		}
		r, limit := randomShare(), random.IntN(20)
		got, ok := state.FillShares(r, limit)
		require.True(t, ok)

		expected := gpu.ShareFill{Copies: state.Copies(r), Amount: got.Amount}
		for device := range count {
			require.GreaterOrEqual(t, state.FreeCompute(device), state.Free(device))
			if state.Allows(r, gpu.Grant{Devices: 1 << device}) {
				expected.Free += int64(state.Free(device))
			}
		}
		for range min(limit, expected.Copies) {
			g, _ := state.Choose(r)
			g, err = state.Take(r, g)
			require.NoError(t, err)
			expected.Amount = g.Amount()
		}
		expected.Usable = state.Usable()
		return assert.Equal(t, expected, got)
	}, gen.UInt64()))
	properties.TestingRun(t)
}

func ExampleState_FillShares() {
	cards, _ := gpu.NewCards(gpu.Card{Memory: 80_000}, gpu.Card{Memory: 80_000})
	var state gpu.State
	_ = state.Configure(gpu.Devices{Count: 2, Cards: cards})
	fill, ok := state.FillShares(&gpu.Request{Memory: 24_000}, 100)
	fmt.Println(fill.Copies, fill.Usable, ok)
	// Output: 6 200 true
}

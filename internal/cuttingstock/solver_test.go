package cuttingstock

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func price(demand Table) *Table {
	var costs Table
	new(Solver).ComputeCosts(&costs, &demand)
	return &costs
}

// regret is how much more a share costs on a device with one free amount than with another.
func regret(costs *Table, share, on, than int) float64 {
	return costs[on-share] - costs[on] - (costs[than-share] - costs[than])
}

func TestWithoutSharesAllThatIsLeftIsWaste(t *testing.T) {
	for free, costs := range price(Table{0: 1})[:DeviceSize] {
		assert.InDelta(t, free, costs, 0.01)
	}
}

func TestScarceFillersGoWhereNothingElseFits(t *testing.T) {
	// A 700 leaves room that only a 300 can use, and a 400 has partners of its own.
	costs := price(Table{700: 0.5, 400: 0.4, 300: 0.1})
	assert.Positive(t, regret(costs, 300, DeviceSize, 300))
	// There are too few of 300 for all that wait, so that room is as good as lost.
	assert.Greater(t, costs[300], 250.0)
	assert.Less(t, price(Table{700: 0.3, 300: 0.7})[300], 0.0)
}

func TestFactorsMatchTheDemand(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var miss float64
	for range 30 {
		var s Solver
		var demand, costs Table
		unit := []int{7, 10, 50}[rng.IntN(3)]
		for range 1 + rng.IntN(12) {
			demand[(100+rng.IntN(890))/unit*unit] += 0.1 + rng.Float64()
		}
		s.ComputeCosts(&costs, &demand)
		s.computeExpectedUses(1)
		var uses float64
		for _, z := range s.sizes {
			uses += z.used
		}
		for _, z := range s.sizes {
			assert.InDelta(t, z.demand, z.used/uses, 0.05)
			miss += math.Abs(z.demand-z.used/uses) / float64(len(s.sizes)) / 30
		}
		assert.InDelta(t, 0, math.Log(s.likelihood[DeviceSize]), 0.1)
	}
	assert.Less(t, miss, 0.003)
}

func TestExtremeDemandStaysInRange(t *testing.T) {
	var many Table
	for share := 1; share < DeviceSize; share += 13 {
		many[share] = 1
	}
	for _, demand := range []Table{{1: 1}, {999: 1}, {501: 1}, {1: 1e-8, 501: 1}, {1: 1, 999: 1e-8}, {2: 1e-300, 998: 1e18}, {1: 1, 2: 1, 3: 1}, many} {
		for free, costs := range price(demand) {
			require.True(t, math.Abs(costs) <= 2*DeviceSize, "%v at %d", costs, free)
		}
	}
}

func TestPortableFunctions(t *testing.T) {
	assert.InDelta(t, math.Exp(-1.0/temperature), decayPerUnit, 1e-15)
	for x := -100.0; x <= 100; x += 2.5 {
		assert.InDelta(t, x, approximateLog(math.Exp(x)), 5e-4)
	}
	assert.Equal(t, 2187.0, integerPower(3, 7))
}

package gpu_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/snug/snug/gpu"
)

func TestRuns(t *testing.T) {
	for name, c := range map[string]struct {
		opts           gpu.RunOptions
		free, expected string
		count          int
	}{
		"scattered devices are no run":   {free: "0,2,4,6", count: 2},
		"the smallest gap is used":       {free: "0-3,5-6", count: 2, expected: "5-6"},
		"a gap is used from its end":     {free: "1-5", count: 1, expected: "1"},
		"a run does not wrap":            {free: "0,6,7", count: 3},
		"unless it may":                  {free: "0,6,7", count: 3, expected: "0,6,7", opts: gpu.RunOptions{Wrap: true}},
		"a ring is kept in one piece":    {free: "0-1,4-7", count: 1, expected: "1", opts: gpu.RunOptions{Wrap: true}},
		"an aligned run skips ahead":     {free: "1-4", count: 2, expected: "2-3", opts: gpu.RunOptions{Aligned: true}},
		"a run out of line is refused":   {free: "1-6", count: 4, opts: gpu.RunOptions{Aligned: true}},
		"a whole half is spared":         {free: "0-6", count: 1, expected: "4", opts: gpu.RunOptions{Aligned: true, Lengths: []int{1, 4, 8}}},
		"a length not listed never fits": {free: "0-7", count: 2, opts: gpu.RunOptions{Lengths: []int{1, 4, 8}}},
	} {
		s := stateWith(gpu.Devices{Count: 8, Allowed: must(gpu.Runs(8, c.opts))}, must(gpu.ParseSet(c.free)))
		g, ok := s.Choose(&gpu.Request{Count: c.count})
		assert.Equal(t, must(gpu.ParseSet(c.expected)), g.Devices, name)
		assert.Equal(t, c.expected != "", ok, name)
	}
}

func TestRunWrapsOnTheLargestRing(t *testing.T) {
	free := gpu.SetOf(62, 63, 0, 30, 31)
	s := stateWith(gpu.Devices{Count: 64, Allowed: must(gpu.Runs(64, gpu.RunOptions{Wrap: true}))}, free)
	g, _ := s.Choose(&gpu.Request{Count: 3})
	assert.Equal(t, gpu.SetOf(0, 62, 63), g.Devices)
}

func TestSharePreservesLongestRun(t *testing.T) {
	s := stateWith(gpu.Devices{Count: 8, Allowed: must(gpu.Runs(8, gpu.RunOptions{Lengths: []int{4}}))}, gpu.SetOf(0, 1, 2, 3, 6))
	g, _ := s.Choose(&gpu.Request{Share: 100})
	assert.Equal(t, gpu.SetOf(6), g.Devices)
}

func TestInvalidTablesAreRejected(t *testing.T) {
	refused := func(_ *gpu.Allowed, err error) error { return err }
	assert.ErrorContains(t, refused(gpu.NewAllowed()), "0 allowed sets")
	assert.ErrorContains(t, refused(gpu.NewAllowed(make([]gpu.Set, 4097)...)), "4097 allowed sets")
	assert.ErrorContains(t, refused(gpu.NewAllowed(1, 0)), "set 1 is empty")
	assert.ErrorContains(t, refused(gpu.Runs(65, gpu.RunOptions{})), "65 devices")
	assert.ErrorContains(t, refused(gpu.Runs(8, gpu.RunOptions{Lengths: []int{9}})), "length 9")
}

func TestChoiceFromATableEqualsBruteForce(t *testing.T) {
	forAll(t, 1500, func(rng *rand.Rand) bool {
		n := 2 + rng.IntN(9)
		var table []gpu.Set
		for range 1 + rng.IntN(40) {
			table = append(table, randomSubset(rng, allDevices(n), 1+rng.IntN(4)))
		}
		d := gpu.Devices{Count: n, Allowed: must(gpu.NewAllowed(table...))}
		table = slices.Compact(slices.Sorted(slices.Values(table)))

		w := groupedWiring(n, gpu.Unknown, nil)
		w.NUMA = rng.Perm(n)
		if rng.IntN(2) == 0 {
			w = randomWiring(rng, n)
			d.Links = must(gpu.NewLinks(w))
		}
		free := randomSubset(rng, allDevices(n), n-rng.IntN(3))
		r := withMinimums(rng, gpu.Request{Count: 1 + rng.IntN(4)}, n)
		s := stateWith(d, free)
		expected := bruteForce(w, table, free, r, freeSetCountsIn(table))
		g, ok := s.Choose(&r)
		other := randomSubset(rng, free, r.Count)
		return assert.Equal(t, expected, g.Devices) && ok == (expected != 0) && s.Fits(&r) == ok &&
			s.Allows(&r, gpu.Grant{Devices: other}) == (slices.Contains(table, other) && naiveMeets(w, other, r))
	})
}

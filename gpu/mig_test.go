package gpu_test

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/gpu"
)

func newA100State(count int, opts gpu.MIGOptions) *gpu.State {
	return stateWith(gpu.Devices{Count: count, MIG: must(gpu.NewMIG(must(gpu.Profiles("A100-40GB")), opts))}, allDevices(count))
}

// cardWith returns one A100 that may be cut, with 1g instances at the starts.
func cardWith(starts ...int) *gpu.State {
	s := newA100State(1, gpu.MIGOptions{Repartition: true})
	for _, start := range starts {
		must(s.Take(&gpu.Request{Profile: "1g.5gb"}, gpu.Grant{Devices: 1, Slices: 1 << start}))
	}
	return s
}

// chooseAndTake takes what Choose returns, which is nothing if r does not fit.
func chooseAndTake(s *gpu.State, r gpu.Request) gpu.Grant {
	g, _ := s.Choose(&r)
	return must(s.Take(&r, g))
}

func TestScatteredSlicesHoldNoLargeInstance(t *testing.T) {
	assert.False(t, cardWith(0, 1, 5).Fits(&gpu.Request{Profile: "3g.20gb"}))
}

func TestSmallInstancePreservesFreeHalf(t *testing.T) {
	assert.Equal(t, uint8(1<<2), chooseAndTake(cardWith(0, 1), gpu.Request{Profile: "1g.5gb"}).Slices)
}

func TestHalfInstanceLeavesRoomForTheLargerHalf(t *testing.T) {
	s := cardWith()
	g := chooseAndTake(s, gpu.Request{Profile: "3g.20gb"})
	assert.Equal(t, uint8(0xF0), g.Slices)
	assert.EqualValues(t, 500, g.Amount())
	assert.Equal(t, 500, s.Free(0))
	assert.True(t, s.Fits(&gpu.Request{Profile: "4g.20gb"}))
}

func TestEmptyCardHoldsThePublishedCounts(t *testing.T) {
	seven := []int{7, 1, 4, 3, 2, 1, 1}
	for card, expected := range map[string][]int{
		"a30": {4, 1, 2, 1, 1}, "A100-40GB": seven, "A100-80GB": seven, "H100-80GB": seven, "H200": seven, "B200": seven,
		"H100 NVL": seven, "GH200": seven, "GH200-144GB": seven, "GB200": seven, "B300": seven, "GB300": seven, "H20": {7, 3, 2},
		"RTX PRO 6000": {4, 1, 4, 4, 2, 2, 2, 1, 1},
	} {
		profiles := must(gpu.Profiles(card))
		s := stateWith(gpu.Devices{Count: 1, MIG: must(gpu.NewMIG(profiles, gpu.MIGOptions{Repartition: true}))}, 1)
		var got []int
		for _, p := range profiles {
			got = append(got, s.Copies(&gpu.Request{Profile: p.Name}))
		}
		assert.Equal(t, expected, got, card)
	}
	_, err := gpu.Profiles("T4")
	assert.ErrorContains(t, err, `"T4"; there are A30`)
}

func TestExclusiveInstanceReturnsWithItsRelease(t *testing.T) {
	s, media := cardWith(0), gpu.Request{Profile: "1g.5gb+me"}
	g := chooseAndTake(s, media)
	assert.False(t, s.Fits(&media))
	s.Release(chooseAndTake(s, gpu.Request{Profile: "1g.5gb"}))
	assert.False(t, s.Fits(&media))
	s.Release(g)
	assert.True(t, s.Fits(&media))
}

var halves = map[int][]gpu.Instance{1: {{Profile: "3g.20gb", Start: 0}, {Profile: "3g.20gb", Start: 4}}}

func TestFixedLayoutServesOnlyItsInstances(t *testing.T) {
	s := newA100State(2, gpu.MIGOptions{Layouts: halves})
	assert.Equal(t, gpu.SetOf(0), s.Idle())
	assert.Equal(t, 2, s.Copies(&gpu.Request{Share: 500}))
	assert.Equal(t, 2, s.Copies(&gpu.Request{Profile: "3g.20gb"}))
	assert.False(t, s.Fits(&gpu.Request{Profile: "4g.20gb"}))
	assert.False(t, s.Fits(&gpu.Request{Profile: "9g.99gb"}))
	assert.False(t, s.Allows(&gpu.Request{Profile: "3g.20gb"}, gpu.Grant{Devices: gpu.SetOf(0)}))
	assert.True(t, s.Allows(&gpu.Request{Profile: "3g.20gb"}, gpu.Grant{Devices: gpu.SetOf(1), Slices: 0x0F}))
	assert.False(t, s.Allows(&gpu.Request{Profile: "3g.20gb"}, gpu.Grant{Devices: gpu.SetOf(1), Slices: 0x3C}))

	// What runs is recorded, even if the layout is out of date.
	assert.Equal(t, uint8(0x0F), s.Force(&gpu.Request{Profile: "4g.20gb"}).Slices)
}

func TestRepartitioningPrefersWhatExists(t *testing.T) {
	s := newA100State(2, gpu.MIGOptions{Layouts: halves, Repartition: true})
	assert.Equal(t, gpu.SetOf(0, 1), s.Idle())
	assert.Equal(t, gpu.SetOf(1), chooseAndTake(s, gpu.Request{Profile: "3g.20gb"}).Devices)
	assert.Equal(t, gpu.SetOf(1), chooseAndTake(s, gpu.Request{Profile: "2g.10gb"}).Devices, "the whole card is spared")
	assert.Equal(t, gpu.SetOf(0), s.Idle())
}

func TestInstancesAndSharesDoNotMix(t *testing.T) {
	s := cardWith(0)
	assert.False(t, s.Fits(&gpu.Request{Share: 1}))
	assert.Zero(t, s.Force(&gpu.Request{Count: 1}))

	s = cardWith()
	chooseAndTake(s, gpu.Request{Share: 1})
	assert.False(t, s.Fits(&gpu.Request{Profile: "1g.5gb"}))
}

func TestTakeRejectsImpossibleInstances(t *testing.T) {
	s := cardWith(0)
	before := *s
	for expected, c := range map[string]struct {
		profile string
		g       gpu.Grant
	}{
		"holds MIG instances":               {"", gpu.Grant{Devices: gpu.SetOf(0, 1)}},
		`no MIG profile "9g"`:               {"9g", gpu.Grant{Devices: 1}},
		`no free placement for "4g.20gb"`:   {"4g.20gb", gpu.Grant{Devices: 1}},
		"slices {0,1} of device 0 are not":  {"2g.10gb", gpu.Grant{Devices: 1, Slices: 0b11}},
		"slices {3,4} of device 0 are not":  {"2g.10gb", gpu.Grant{Devices: 1, Slices: 0b11000}},
		"slices {0,1,2,3} of device 0 are":  {"4g.20gb", chooseAndTake(cardWith(), gpu.Request{Profile: "4g.20gb"})},
		"instance cannot span devices {0,1": {"1g.5gb", gpu.Grant{Devices: gpu.SetOf(0, 1)}},
	} {
		_, err := s.Take(&gpu.Request{Profile: c.profile}, c.g)
		assert.ErrorContains(t, err, expected)
		assert.Equal(t, before, *s)
	}
}

func TestInstanceOutlivesItsTable(t *testing.T) {
	s, r := cardWith(), gpu.Request{Profile: "2g.10gb"}
	g := chooseAndTake(s, r)
	require.NoError(t, s.Configure(gpu.Devices{Count: 1}))
	held := *s
	assert.Equal(t, 750, s.Free(0))
	s.Release(g)
	assert.Equal(t, gpu.SetOf(0), s.Idle())
	assert.Equal(t, g, must(s.Take(&r, g)))
	assert.Equal(t, held, *s)
}

func TestNewMIGRejectsInvalidTables(t *testing.T) {
	one := gpu.Profile{Name: "a", Slices: 1, Starts: []int{0}}
	for expected, profiles := range map[string][]gpu.Profile{
		"0 MIG profiles":       nil,
		"Name is empty":        {{Slices: 1, Starts: []int{0}}},
		"duplicate Name":       {one, one},
		"Slices: got 9":        {{Name: "a", Slices: 9, Starts: []int{0}}},
		"Starts is empty":      {{Name: "a", Slices: 1}},
		"at slice 7 would end": {{Name: "a", Slices: 2, Starts: []int{7}}},
	} {
		_, err := gpu.NewMIG(profiles, gpu.MIGOptions{})
		assert.ErrorContains(t, err, expected)
	}
	for expected, layouts := range map[string]map[int][]gpu.Instance{
		"device 64: the id":        {64: nil},
		`no profile "b"`:           {0: {{Profile: "b"}}},
		"cannot start at slice 1":  {0: {{Profile: "2g.12gb", Start: 1}}},
		"at slice 1 overlaps":      {0: {{Profile: "2g.12gb"}, {Profile: "1g.6gb", Start: 1}}},
		"is a second exclusive on": {0: {{Profile: "2g.12gb+me"}, {Profile: "1g.6gb+me", Start: 2}}},
	} {
		_, err := gpu.NewMIG(must(gpu.Profiles("A30")), gpu.MIGOptions{Layouts: layouts})
		assert.ErrorContains(t, err, expected)
	}
}

func TestInstanceChoiceEqualsBruteForce(t *testing.T) {
	forAll(t, 300, func(rng *rand.Rand) bool {
		profiles := must(gpu.Profiles("H100-80GB"))
		if rng.IntN(2) == 0 {
			for i := range profiles {
				profiles[i].Slices = 1 + rng.IntN(4)
				profiles[i].Starts = rng.Perm(8 - profiles[i].Slices)[:1+rng.IntN(3)]
			}
		}
		// The three cards lie side by side in one set, eight bits each.
		const cards = 3
		positions := func(p gpu.Profile) (sets []gpu.Set) {
			for card := range cards {
				for _, start := range p.Starts {
					sets = append(sets, allDevices(p.Slices)<<(8*card+start))
				}
			}
			return slices.Sorted(slices.Values(sets))
		}
		var table []gpu.Set
		for _, p := range profiles {
			table = append(table, positions(p)...)
		}
		s := stateWith(gpu.Devices{Count: cards, MIG: must(gpu.NewMIG(profiles, gpu.MIGOptions{Repartition: true}))}, allDevices(cards))
		free, exclusive := allDevices(8*cards), [cards]bool{}
		for range 12 {
			p := profiles[rng.IntN(len(profiles))]
			var expected gpu.Set
			for _, at := range positions(p) {
				if at&^free == 0 && (!p.Exclusive || !exclusive[bits.TrailingZeros64(uint64(at))/8]) &&
					(expected == 0 || slices.Compare(freeSetCountsIn(table)(free&^at), freeSetCountsIn(table)(free&^expected)) > 0) {
					expected = at
				}
			}
			var got gpu.Set
			g := chooseAndTake(s, gpu.Request{Profile: p.Name})
			for card := range g.Devices.All() {
				got = gpu.Set(g.Slices) << (8 * card)
				exclusive[card] = exclusive[card] || p.Exclusive
			}
			if !assert.Equal(t, expected, got) {
				return false
			}
			free &^= got
		}
		return true
	})
}

package gpu_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/snug/snug/gpu"
)

func repeatProfile(n int, profile string) []string { return slices.Repeat([]string{profile}, n) }

func TestInstancesAreArrangedTogether(t *testing.T) {
	for _, c := range []struct {
		r    gpu.Request
		fits bool
	}{
		{gpu.Request{Profiles: slices.Concat(repeatProfile(16, "1g.5gb"), repeatProfile(8, "2g.10gb"), repeatProfile(8, "3g.20gb"))}, true},
		{gpu.Request{Profiles: slices.Concat(repeatProfile(4, "1g.5gb"), repeatProfile(8, "4g.20gb"))}, true},
		{gpu.Request{Profiles: repeatProfile(9, "4g.20gb")}, false},
		{gpu.Request{Profiles: slices.Concat(repeatProfile(8, "4g.20gb"), repeatProfile(9, "2g.10gb"))}, false},
		{gpu.Request{Profiles: append(repeatProfile(4, "1g.5gb"), "3g.20gb"), OneDevice: true}, true},
		{gpu.Request{Profiles: append(repeatProfile(5, "1g.5gb"), "3g.20gb"), OneDevice: true}, false},
		{gpu.Request{Profiles: repeatProfile(2, "1g.5gb+me"), OneDevice: true}, false},
	} {
		assert.Equal(t, c.fits, newA100State(8, gpu.MIGOptions{Repartition: true}).Fits(&c.r), "%+v", c.r)
	}
	large := newA100State(16, gpu.MIGOptions{Repartition: true})
	assert.Equal(t, 2, large.Copies(&gpu.Request{Profiles: repeatProfile(8, "7g.40gb")}))
	assert.False(t, large.Fits(&gpu.Request{Profiles: repeatProfile(9, "7g.40gb")}), "a grant has at most 8 cards")
}

func TestRecordingInstances(t *testing.T) {
	s, r := newA100State(4, gpu.MIGOptions{Repartition: true}), gpu.Request{Profiles: []string{"1g.5gb", "3g.20gb", "1g.5gb"}}
	g := must(s.Take(&r, gpu.Grant{}.WithSlices(3, 0b0100_1111).WithSlices(1, 0b100)))
	var got []string
	for device, in := range s.Instances(&r, g) {
		got = append(got, fmt.Sprint(device, in))
	}
	assert.Equal(t, []string{"1 {1g.5gb 2}", "3 {3g.20gb 0}", "3 {1g.5gb 6}"}, got)
	assert.EqualValues(t, 750, g.Amount())
	assert.Equal(t, []int{125, 0, 625}, []int{s.Held(g, 1), s.Held(g, 2), s.Held(g, 3)})

	assert.ErrorContains(t, errorOf(s.Take(&r, g)), "slices {2} of device 1 are not free")
	assert.ErrorContains(t, errorOf(s.Take(&r, gpu.Grant{}.WithSlices(0, 0b1111).WithSlices(2, 0b111))), "slices {0,1,2} of device 2")
	assert.Equal(t, gpu.SetOf(0, 2), must(s.Take(&r, gpu.Grant{Devices: gpu.SetOf(0, 2)})).Devices, "each device named gets an instance")
}

// randomProfiles draws a table in which the greedy order often fails.
func randomProfiles(rng *rand.Rand) []gpu.Profile {
	profiles := make([]gpu.Profile, 4)
	for i := range profiles {
		p := gpu.Profile{Name: fmt.Sprint(i), Slices: 1 + rng.IntN(3), Exclusive: rng.IntN(6) == 0}
		for range 1 + rng.IntN(4) {
			p.Starts = append(p.Starts, rng.IntN(9-p.Slices))
		}
		profiles[i] = p
	}
	return profiles
}

// canPlaceAll tries every place for each of the named instances, one at a time.
func canPlaceAll(s *gpu.State, table []gpu.Profile, names []string, cards gpu.Set) bool {
	if len(names) == 0 {
		return true
	}
	r := gpu.Request{Profile: names[0]}
	p := table[slices.IndexFunc(table, func(p gpu.Profile) bool { return p.Name == r.Profile })]
	for card := range cards.All() {
		for _, start := range p.Starts {
			g := gpu.Grant{Devices: 1 << card, Slices: (1<<p.Slices - 1) << start}
			if trial := *s; trial.Allows(&r, g) && must(trial.Take(&r, g)).Devices != 0 && canPlaceAll(&trial, table, names[1:], cards) {
				return true
			}
		}
	}
	return false
}

func TestInstancesEqualBruteForce(t *testing.T) {
	fitted, refused := 0, 0
	forAll(t, 1500, func(rng *rand.Rand) bool {
		table, cards := randomProfiles(rng), 1+rng.IntN(3)
		s := stateWith(gpu.Devices{Count: cards, MIG: must(gpu.NewMIG(table, gpu.MIGOptions{Repartition: true}))}, allDevices(cards))
		for range rng.IntN(3) {
			chooseAndTake(s, gpu.Request{Profile: table[rng.IntN(4)].Name, Include: 1 << rng.IntN(cards)})
		}
		r := gpu.Request{OneDevice: rng.IntN(4) == 0}
		for range 1 + rng.IntN(3*cards) {
			r.Profiles = append(r.Profiles, table[rng.IntN(4)].Name)
		}
		expected := !r.OneDevice && canPlaceAll(s, table, r.Profiles, allDevices(cards))
		for card := range cards {
			expected = expected || canPlaceAll(s, table, r.Profiles, 1<<card)
		}
		g, ok := s.Choose(&r)
		if !ok {
			refused++
			return !expected && !s.Fits(&r)
		}
		fitted++

		// The grant is the same as its instances, taken one by one.
		single, whole, named := *s, *s, gpu.Grant{}
		var names []string
		for card, in := range s.Instances(&r, g) {
			size := table[in.Profile[0]-'0'].Slices
			must(single.Take(&gpu.Request{Profile: in.Profile}, gpu.Grant{Devices: 1 << card, Slices: (1<<size - 1) << in.Start}))
			names, named = append(names, in.Profile), named.WithSlices(card, g.SlicesOf(card))
		}
		slices.Sort(names)
		valid := expected && s.Fits(&r) && s.Allows(&r, g) && s.Allows(&r, named) && (!r.OneDevice || g.Devices.Len() == 1) &&
			slices.Equal(names, slices.Sorted(slices.Values(r.Profiles))) && must(whole.Take(&r, g)) == g && whole == single
		whole.Release(g)
		return valid && whole == *s
	})
	assert.Greater(t, min(fitted, refused), 250)
}

// Cards are cut at random until they are full. Their instances, asked for all at once, must fit.
func TestPlantedLayoutsAreFound(t *testing.T) {
	forAll(t, 1500, func(rng *rand.Rand) bool {
		table, cards := randomProfiles(rng), 3+rng.IntN(6)
		s := stateWith(gpu.Devices{Count: cards, MIG: must(gpu.NewMIG(table, gpu.MIGOptions{Repartition: true}))}, allDevices(cards))
		cut := func(s *gpu.State) (string, bool) {
			p := table[rng.IntN(len(table))]
			g := gpu.Grant{Devices: 1 << rng.IntN(cards), Slices: (1<<p.Slices - 1) << p.Starts[rng.IntN(len(p.Starts))]}
			r := gpu.Request{Profile: p.Name}
			return p.Name, s.Allows(&r, g) && must(s.Take(&r, g)).Devices != 0
		}
		for range cards {
			cut(s)
		}
		var r gpu.Request
		planted := *s
		for range 200 {
			if name, ok := cut(&planted); ok && len(r.Profiles) < 32 {
				r.Profiles = append(r.Profiles, name)
			}
		}
		return s.Fits(&r)
	})
}

package gpu_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/gpu"
)

const gib = 1 << 30

func withCards(cards ...gpu.Card) *gpu.State {
	return stateWith(gpu.Devices{Count: len(cards), Cards: must(gpu.NewCards(cards...))}, allDevices(len(cards)))
}

func TestMemoryIsExact(t *testing.T) {
	assert.Equal(t, 1, withCards(gpu.Card{Memory: 80e9}).Copies(&gpu.Request{Memory: 60e9, Share: 100}))
	for _, unit := range []int64{1, 1 << 10, gib} {
		s, r := withCards(gpu.Card{Memory: 24 * unit}), gpu.Request{Memory: 8 * unit}
		assert.Equal(t, 3, s.Copies(&r))
		assert.EqualValues(t, 333, chooseAndTake(s, r).Amount())
		assert.Equal(t, 16*unit, s.FreeMemory(0))
		assert.Equal(t, 666, s.Free(0))
		assert.True(t, s.Fits(&gpu.Request{Memory: 16 * unit}))
		assert.False(t, s.Fits(&gpu.Request{Memory: 16*unit + 1}))
		assert.False(t, s.Fits(&gpu.Request{Count: 1}), "a share without compute still occupies the card")
	}
}

func TestPartsOfAnOddSizeFillTheCard(t *testing.T) {
	for _, size := range []int64{3, 81559, 81559<<20 + 1} {
		s := withCards(gpu.Card{Memory: size})
		assert.Equal(t, 2, s.Copies(&gpu.Request{Share: 500}))
		assert.Equal(t, 10, s.Copies(&gpu.Request{MemoryShare: 100}))
	}
}

func TestMemoryGoesToTheSmallestCardThatFits(t *testing.T) {
	s := withCards(gpu.Card{Memory: 80}, gpu.Card{Memory: 24}, gpu.Card{Memory: 16}, gpu.Card{})
	assert.Equal(t, 4+1, s.Copies(&gpu.Request{Memory: 20}))
	assert.Equal(t, gpu.SetOf(1), chooseAndTake(s, gpu.Request{Memory: 20}).Devices)
	assert.Equal(t, gpu.SetOf(0), chooseAndTake(s, gpu.Request{Count: 1, Memory: 17}).Devices)
	assert.False(t, newUnlinkedState(1).Fits(&gpu.Request{Memory: 1}))
}

func TestComputeAndTenantsBindToo(t *testing.T) {
	s := withCards(gpu.Card{Memory: 80, MaxTenants: 3})
	assert.Equal(t, 3, s.Copies(&gpu.Request{Memory: 1}))
	assert.Equal(t, 2, s.Copies(&gpu.Request{Memory: 1, Share: 500}))
	chooseAndTake(s, gpu.Request{Memory: 1, Share: 500})
	last := chooseAndTake(s, gpu.Request{Memory: 1, Share: 500})
	assert.False(t, s.Fits(&gpu.Request{Memory: 1}), "the compute is all taken")
	s.Release(last)
	chooseAndTake(s, gpu.Request{Memory: 1})
	chooseAndTake(s, gpu.Request{Share: 1})
	assert.Equal(t, 3, s.Tenants(0))
	assert.Zero(t, s.MaxShare())
}

func TestPartsLieOnDistinctDevices(t *testing.T) {
	s, r := newUnlinkedState(3), gpu.Request{Share: 400, Parts: 2}
	takeShare(s, 2, 500)
	g := chooseAndTake(s, r)
	assert.Equal(t, gpu.SetOf(0, 2), g.Devices)
	assert.EqualValues(t, 800, g.Amount())
	assert.False(t, s.Fits(&gpu.Request{Share: 400, Parts: 3}))
	assert.False(t, s.Allows(&r, gpu.Grant{Devices: gpu.SetOf(1)}))

	paired := stateWith(gpu.Devices{Count: 8, Links: must(gpu.Box("bridged-8"))}, allDevices(8))
	takeShare(paired, 1, 500)
	takeShare(paired, 2, 500)
	r.MinLink = gpu.NVLink
	assert.Equal(t, 12*gpu.NVLink, paired.Devices().Links.Quality(chooseAndTake(paired, r).Devices).Worst)
}

func TestUnhealthyDeviceTakesNothingNew(t *testing.T) {
	s := newA100State(2, gpu.MIGOptions{Repartition: true})
	held, d := takeShare(s, 0, 300), s.Devices()
	d.Unhealthy = gpu.SetOf(0, 1)
	require.NoError(t, s.Configure(d))
	for _, r := range []gpu.Request{{Count: 1}, {Share: 1}, {Profile: "1g.5gb"}, {Profiles: []string{"1g.5gb"}}} {
		assert.False(t, s.Fits(&r) || s.Allows(&r, gpu.Grant{Devices: gpu.SetOf(1)}))
		assert.NotZero(t, s.Force(&r), "what runs already must be recorded")
	}
	assert.Zero(t, s.Free(0)+s.Free(1))
	d.Unhealthy = 0
	require.NoError(t, s.Configure(d))
	assert.Equal(t, 700, s.Free(0))
	s.Release(held)
	assert.Equal(t, allDevices(2), s.Idle())
}

func TestClassConfinesEveryKindOfRequest(t *testing.T) {
	d := newA100State(3, gpu.MIGOptions{Repartition: true}).Devices()
	d.Cards = must(gpu.NewCards(gpu.Card{}, gpu.Card{Classes: []string{"a"}}, gpu.Card{Classes: []string{"a", "b"}}))
	for _, r := range []gpu.Request{{Count: 1}, {Share: 999}, {Profile: "7g.40gb"}} {
		for class, expected := range map[string]int{"": 3, "a": 2, "b": 1, "c": 0} {
			r.Class = class
			assert.Equal(t, expected, stateWith(d, allDevices(3)).Copies(&r), "%+v", r)
		}
	}
}

func TestSharesAndInstancesUseSeparateCards(t *testing.T) {
	d := newA100State(1, gpu.MIGOptions{Repartition: true}).Devices()
	d.Cards = must(gpu.NewCards(gpu.Card{Memory: 40}))
	s, instance, memory := stateWith(d, 1), gpu.Request{Profile: "3g.20gb"}, gpu.Request{Memory: 1}
	g := chooseAndTake(s, memory)
	_, err := s.Take(&instance, gpu.Grant{Devices: 1})
	assert.ErrorContains(t, err, "no free placement")
	s.Release(g)
	chooseAndTake(s, instance)
	assert.EqualValues(t, 20, s.FreeMemory(0))
	_, err = s.Take(&memory, gpu.Grant{Devices: 1})
	assert.ErrorContains(t, err, "holds MIG instances")
}

func TestLimitsOfCounting(t *testing.T) {
	s, on := withCards(gpu.Card{Memory: 1 << 39}), gpu.Grant{Devices: 1}
	must(s.Take(&gpu.Request{Count: 1}, on))
	for range 254 {
		must(s.Take(&gpu.Request{Memory: 1}, on))
	}
	before := *s
	for expected, err := range map[string]error{
		"more than 255 tenants":          errorOf(s.Take(&gpu.Request{Memory: 1}, on)),
		"cannot have devices {16}":       errorOf(s.Take(&gpu.Request{Count: 1}, gpu.Grant{Devices: 1 << 16})),
		"of memory":                      errorOf(withCards(gpu.Card{Memory: 8}).Take(&gpu.Request{Memory: 1 << 39}, on)),
		"cannot start or stop":           s.Configure(gpu.Devices{Count: 1}),
		"memory of device 0 cannot":      s.Configure(withCards(gpu.Card{Memory: 8}).Devices()),
		"Cards describes 1 devices":      s.Configure(gpu.Devices{Count: 2, Cards: s.Devices().Cards}),
		"Cards is empty":                 s.Configure(gpu.Devices{Count: 1, Cards: new(gpu.Cards)}),
		"Unhealthy names devices {1}":    s.Configure(gpu.Devices{Count: 1, Unhealthy: 2}),
		"0 cards":                        errorOf(gpu.NewCards()),
		"up to 16 cards, not 17":         errorOf(gpu.NewCards(slices.Repeat([]gpu.Card{{Memory: 1}}, 17)...)),
		"card 1: invalid Memory: got -1": errorOf(gpu.NewCards(gpu.Card{}, gpu.Card{Memory: -1})),
		"MaxTenants: got 256":            errorOf(gpu.NewCards(gpu.Card{MaxTenants: 256})),
		"Classes: got an empty name":     errorOf(gpu.NewCards(gpu.Card{Classes: []string{""}})),
		"Memory -1":                      gpu.Request{Memory: -1}.Validate(),
		"MemoryShare 1001":               gpu.Request{MemoryShare: 1001}.Validate(),
		"MemoryShare cannot be combined": gpu.Request{MemoryShare: 1, Memory: 1}.Validate(),
		"Parts is only for a share":      gpu.Request{Count: 1, Parts: 2}.Validate(),
		"sets none of":                   gpu.Request{Profile: "a", Memory: 1}.Validate(),
		"OneDevice is only":              gpu.Request{Count: 1, OneDevice: true}.Validate(),
		"5 different profiles":           gpu.Request{Profiles: []string{"a", "b", "c", "d", "e"}}.Validate(),
		"33 instances":                   gpu.Request{Profiles: slices.Repeat([]string{"a"}, 33)}.Validate(),
	} {
		assert.ErrorContains(t, err, expected)
	}
	assert.Equal(t, before, *s)
}

func errorOf[T any](_ T, err error) error { return err }

// A cluster keeps a State for each node, whether or not it counts memory.
func TestStateStaysSmall(t *testing.T) {
	assert.LessOrEqual(t, unsafe.Sizeof(gpu.State{}), uintptr(216))
}

func TestShareInvariants(t *testing.T) {
	forAll(t, 200, func(rng *rand.Rand) bool {
		cards := make([]gpu.Card, 1+rng.IntN(16))
		unit := []int64{1, gib + 1}[rng.IntN(2)]
		for i := range cards {
			cards[i] = gpu.Card{Memory: []int64{24, 81}[rng.IntN(2)] * unit, MaxTenants: rng.IntN(5)}
		}
		s := withCards(cards...)
		empty := *s
		var held []gpu.Grant
		for range 40 {
			r := gpu.Request{Share: 1 + rng.IntN(600), Parts: rng.IntN(4)}
			switch rng.IntN(3) {
			case 0:
				r.Memory, r.Share = 1+rng.Int64N(30*unit), r.Share*rng.IntN(2)
			case 1:
				r.MemoryShare = 1 + rng.IntN(gpu.Whole)
			}
			trial, copies := *s, 0
			for chooseAndTake(&trial, r).Devices != 0 {
				copies++
			}
			g, ok := s.Choose(&r)
			if s.Copies(&r) != copies || ok != (copies > 0) || ok != s.Fits(&r) || ok && !s.Allows(&r, gpu.Grant{Devices: g.Devices}) {
				return false
			}
			held = append(held, chooseAndTake(s, r))
		}
		for device := range cards {
			amount := 0
			for _, g := range held {
				amount += s.Held(g, device)
			}
			if amount > gpu.Whole || s.Free(device) < 0 || s.FreeMemory(device) < 0 {
				return false
			}
		}
		for _, i := range rng.Perm(len(held)) {
			s.Release(held[i])
		}
		return *s == empty
	})
}

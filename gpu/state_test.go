package gpu_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/gpu"
)

func newUnlinkedState(count int) *gpu.State {
	return stateWith(gpu.Devices{Count: count, Model: "T4"}, allDevices(count))
}

func takeShare(s *gpu.State, device, thousandths int) gpu.Grant {
	return must(s.Take(&gpu.Request{Share: thousandths}, gpu.Grant{Devices: gpu.SetOf(device)}))
}

func TestTwoHalvesAreNotADevice(t *testing.T) {
	s := newUnlinkedState(2)
	takeShare(s, 0, 500)
	takeShare(s, 1, 500)
	assert.False(t, s.Fits(&gpu.Request{Count: 1}))
	assert.False(t, s.Fits(&gpu.Request{Share: 501}))
	assert.Equal(t, 2, s.Copies(&gpu.Request{Share: 500}))
}

func TestShareGoesToTheTightestDevice(t *testing.T) {
	s := newUnlinkedState(5)
	for device, used := range []int{1: 300, 2: 600, 3: 600, 4: 601} {
		if used > 0 {
			takeShare(s, device, used)
		}
	}
	assert.Equal(t, gpu.SetOf(2), chooseAndTake(s, gpu.Request{Share: 400}).Devices)
	assert.Equal(t, gpu.SetOf(0), chooseAndTake(s, gpu.Request{Share: 701}).Devices)
}

func TestShareKeepsAPairWhole(t *testing.T) {
	s := stateWith(gpu.Devices{Count: 8, Links: must(gpu.Box("bridged-8"))}, gpu.SetOf(0, 1, 3))
	assert.Equal(t, gpu.SetOf(3), chooseAndTake(s, gpu.Request{Share: 100}).Devices)
}

func TestNodeWithoutLinksMeetsNoMinimum(t *testing.T) {
	s := newUnlinkedState(4)
	assert.True(t, s.Fits(&gpu.Request{Count: 1, MinLink: gpu.NVLink, MaxNUMA: 1}))
	assert.False(t, s.Fits(&gpu.Request{Count: 2, MinLink: gpu.SYS}))
	assert.False(t, s.Fits(&gpu.Request{Count: 2, MaxNUMA: 1}))
	assert.False(t, s.Fits(&gpu.Request{Share: 1, MinNIC: gpu.SYS}))
	assert.Equal(t, gpu.SetOf(0, 3), chooseAndTake(s, gpu.Request{Count: 2, Include: gpu.SetOf(3)}).Devices)
}

func TestModels(t *testing.T) {
	s := newUnlinkedState(1)
	for _, r := range []gpu.Request{{Count: 1}, {Share: 1}} {
		r.Models = []string{"A10"}
		assert.False(t, s.Fits(&r) || s.Allows(&r, gpu.Grant{Devices: 1}) || s.Copies(&r) > 0)
		assert.Equal(t, gpu.SetOf(0), s.Force(&r).Devices)
		r.Models = []string{"A10", "T4"}
		assert.True(t, s.Fits(&r))
	}
}

func TestEmptyRequestFitsEveryNode(t *testing.T) {
	var s gpu.State
	r := gpu.Request{Models: []string{"A10"}, MinNIC: gpu.PIX}
	assert.True(t, s.Fits(&r) && s.Allows(&r, gpu.Grant{}))
	assert.Equal(t, math.MaxInt, s.Copies(&r))
}

func TestShrinkingKeepsWhatIsInUse(t *testing.T) {
	s := newUnlinkedState(4)
	g := takeShare(s, 3, 250)
	require.NoError(t, s.Configure(gpu.Devices{Count: 0}))
	assert.Equal(t, -250, s.Free(3))
	assert.Zero(t, s.MaxShare())
	require.NoError(t, s.Configure(gpu.Devices{Count: 4, Model: "T4"}))
	assert.Equal(t, 750, s.Free(3))
	s.Release(g)
	assert.Equal(t, newUnlinkedState(4), s)
}

func TestForceOvercommitsTheLeastLoaded(t *testing.T) {
	s := newUnlinkedState(3)
	takeShare(s, 0, 900)
	takeShare(s, 1, 200)
	assert.Equal(t, gpu.SetOf(1, 2), s.Force(&gpu.Request{Count: 2}).Devices)
	assert.Equal(t, gpu.SetOf(0, 2), s.Force(&gpu.Request{Count: 2, Include: gpu.SetOf(0)}).Devices)

	r := gpu.Request{Count: 5}
	assert.EqualValues(t, 3000, must(s.Take(&r, s.Force(&r))).Amount())
	assert.Equal(t, -900, s.Free(0))
	for range 40 {
		must(s.Take(&r, s.Force(&r)))
	}
	before := *s
	_, err := s.Take(&r, gpu.Grant{Devices: gpu.SetOf(1)})
	assert.ErrorContains(t, err, "device 1 cannot hold more")
	assert.Equal(t, before, *s)
}

func TestInvalidDevicesLeaveStateUnchanged(t *testing.T) {
	s := newUnlinkedState(2)
	for expected, d := range map[string]gpu.Devices{
		"-1 devices":               {Count: -1},
		"65 devices":               {Count: 65},
		"Links joins 4 devices":    {Count: 8, Links: must(gpu.Box("gb200"))},
		"Allowed names devices {3": {Count: 3, Allowed: must(gpu.Runs(4, gpu.RunOptions{}))},
		"Allowed is empty":         {Count: 1, Allowed: new(gpu.Allowed)},
		"MIG is empty":             {Count: 1, MIG: new(gpu.MIG)},
		"MIG lays out devices {1}": {Count: 1, MIG: newA100State(2, gpu.MIGOptions{Layouts: halves}).Devices().MIG},
	} {
		assert.ErrorContains(t, s.Configure(d), expected)
		assert.Equal(t, newUnlinkedState(2), s)
	}
}

func TestValidate(t *testing.T) {
	for expected, r := range map[string]gpu.Request{
		"Count -1":      {Count: -1},
		"Share 1000":    {Share: 1000},
		"only one of":   {Count: 1, Share: 1},
		"sets only one": {Share: 1, Profile: "1g.5gb"},
		"MaxNUMA -1":    {Count: 1, MaxNUMA: -1},
		"Include {0,1}": {Share: 1, Include: 3},
	} {
		assert.ErrorContains(t, r.Validate(), expected)
	}
	assert.NoError(t, gpu.Request{Count: 100, Include: 3}.Validate())
}

func randomDevices(rng *rand.Rand) gpu.Devices {
	d := gpu.Devices{Count: 1 + rng.IntN(8)}
	if rng.IntN(10) == 0 {
		d.Count = 17 + rng.IntN(8)
	}
	if rng.IntN(2) == 0 {
		d.Links = must(gpu.NewLinks(randomWiring(rng, d.Count)))
	}
	if rng.IntN(3) == 0 {
		d.Allowed = must(gpu.Runs(d.Count, gpu.RunOptions{Aligned: rng.IntN(2) == 0, Wrap: rng.IntN(2) == 0}))
	}
	if rng.IntN(2) == 0 {
		layout := []gpu.Instance{{Profile: "2g.12gb"}, {Profile: "1g.6gb", Start: 2}, {Profile: "1g.6gb+me", Start: 3}}
		d.MIG = must(gpu.NewMIG(must(gpu.Profiles("A30")), gpu.MIGOptions{
			Layouts:     map[int][]gpu.Instance{rng.IntN(d.Count): layout, rng.IntN(d.Count): layout[:2]},
			Repartition: rng.IntN(2) == 0,
		}))
	}
	return d
}

func randomRequest(rng *rand.Rand, n int) gpu.Request {
	kinds := []gpu.Request{
		{Count: 1 + rng.IntN(4)},
		{Share: 50 * (1 + rng.IntN(19))},
		{Profile: must(gpu.Profiles("A30"))[rng.IntN(5)].Name},
	}
	return withMinimums(rng, kinds[rng.IntN(len(kinds))], n)
}

// The model is the list of grants held.
func TestStateAgreesWithItsGrants(t *testing.T) {
	forAll(t, 300, func(rng *rand.Rand) bool {
		var s gpu.State
		must(0, s.Configure(randomDevices(rng)))
		var held []gpu.Grant
		for range 40 {
			r := randomRequest(rng, max(s.Len(), 4))
			g, ok := s.Choose(&r)
			require.Equal(t, ok, s.Fits(&r))
			require.Equal(t, ok, s.Allows(&r, s.Force(&r)), "%+v", r)

			filled, copies := s, 0
			for filled.Fits(&r) {
				for device := range chooseAndTake(&filled, r).Devices.All() {
					require.GreaterOrEqual(t, filled.Free(device), 0)
				}
				copies++
			}
			require.Equal(t, copies, s.Copies(&r), "%+v", r)

			switch op := rng.IntN(10); {
			case op == 0:
				must(0, s.Configure(randomDevices(rng)))
			case op < 4 && len(held) > 0:
				i := rng.IntN(len(held))
				s.Release(held[i])
				held = slices.Delete(held, i, i+1)
			default:
				if op == 4 {
					g = s.Force(&r)
				}
				before := s
				require.Equal(t, g, must(s.Take(&r, gpu.Grant{Devices: g.Devices, Slices: g.Slices})))
				after := s
				s.Release(g)
				require.True(t, before == s)
				require.Equal(t, g, must(s.Take(&r, g)))
				require.True(t, after == s)
				held = append(held, g)
			}
			requireConsistentLoads(t, &s, held)
		}
		return true
	})
}

func requireConsistentLoads(t *testing.T, s *gpu.State, held []gpu.Grant) {
	t.Helper()
	var expected, got [gpu.MaxDevices]int
	for device := range expected {
		got[device] = s.Free(device)
		if device < s.Len() {
			expected[device] = gpu.Whole
		}
	}
	var busy gpu.Set
	for _, g := range held {
		busy |= g.Devices
		for device := range g.Devices.All() {
			expected[device] -= int(g.Amount()) / g.Devices.Len()
		}
	}
	require.True(t, expected == got)
	require.Zero(t, s.Idle()&busy)
	if s.Devices().MIG == nil {
		require.Equal(t, allDevices(s.Len())&^busy, s.Idle())
	}
	maximum := s.MaxShare()
	_, atMost := s.Choose(&gpu.Request{Share: min(maximum, gpu.Whole-1)})
	_, above := s.Choose(&gpu.Request{Share: maximum + 1})
	require.True(t, atMost && !above, "MaxShare is %d", maximum)
}

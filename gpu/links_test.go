package gpu_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/gpu"
)

// groupedWiring wires each group's devices with link, and all others with rest.
func groupedWiring(n int, rest gpu.Link, groups map[gpu.Set]gpu.Link) gpu.Wiring {
	return buildWiring(n, func(a, b int) gpu.Link {
		for group, link := range groups {
			if group.Has(a) && group.Has(b) {
				return link
			}
		}
		return rest
	})
}

func chooseWithLinks(w gpu.Wiring, free gpu.Set, r gpu.Request) gpu.Set {
	s, _ := must(gpu.NewLinks(w)).Choose(free, &r)
	return s
}

func TestOneDeviceKeepsAPairWhole(t *testing.T) {
	w := groupedWiring(4, gpu.SYS, map[gpu.Set]gpu.Link{gpu.SetOf(0, 1): gpu.NVLink, gpu.SetOf(2, 3): gpu.NVLink})
	assert.Equal(t, gpu.SetOf(3), chooseWithLinks(w, gpu.SetOf(0, 1, 3), gpu.Request{Count: 1}))
}

func TestWorstLinkDecidesBeforeTotal(t *testing.T) {
	w := groupedWiring(5, gpu.SYS, map[gpu.Set]gpu.Link{gpu.SetOf(0, 1): 12 * gpu.NVLink, gpu.SetOf(2, 3, 4): gpu.PIX})
	assert.Equal(t, gpu.SetOf(2, 3, 4), chooseWithLinks(w, allDevices(5), gpu.Request{Count: 3}))
}

func TestNUMADecidesAmongEqualLinks(t *testing.T) {
	w := groupedWiring(8, gpu.SYS, nil)
	w.NUMA = []int{0, 0, 0, 0, 1, 1, 1, 1}
	assert.Equal(t, gpu.SetOf(4, 5), chooseWithLinks(w, gpu.SetOf(3, 4, 5), gpu.Request{Count: 2}))
}

func TestSYSSeparatesUnknownNUMANodes(t *testing.T) {
	// NVLink hides that 0 and 1 are on two nodes, which 2 gives away.
	between := map[[2]int]gpu.Link{{0, 1}: gpu.NVLink, {0, 2}: gpu.NODE, {1, 2}: gpu.SYS}
	w := buildWiring(3, func(a, b int) gpu.Link { return between[[2]int{a, b}] })
	w.NUMA = nil
	links := must(gpu.NewLinks(w))
	for pair, expected := range map[gpu.Set]int{0b011: 2, 0b101: 1, 0b110: 2} {
		assert.Equal(t, expected, links.Quality(pair).NUMANodes, "%v", pair)
	}
	assert.Zero(t, chooseWithLinks(w, gpu.SetOf(1, 2), gpu.Request{Count: 2, MaxNUMA: 1}))
}

func TestSetsThatNoJobWouldTakeAreNotKept(t *testing.T) {
	w := must(gpu.Box("dgx-b200")).Wiring()
	for other := range 8 { // device 2 has lost its NVLinks
		w.Links[2][other] = []gpu.Link{gpu.NODE, gpu.SYS}[other/4]
		w.Links[other][2] = w.Links[2][other]
	}
	assert.Equal(t, gpu.SetOf(0, 1, 3), chooseWithLinks(w, allDevices(8), gpu.Request{Count: 3}))
}

func TestBridgesNeedNotJoinNeighbours(t *testing.T) {
	w := groupedWiring(4, gpu.SYS, map[gpu.Set]gpu.Link{gpu.SetOf(0, 2): 12 * gpu.NVLink, gpu.SetOf(1, 3): 12 * gpu.NVLink})
	assert.Equal(t, gpu.SetOf(0, 2), chooseWithLinks(w, gpu.SetOf(0, 1, 2), gpu.Request{Count: 2}))
}

func TestUnknownLinkIsTheWorst(t *testing.T) {
	w := groupedWiring(6, gpu.Unknown, map[gpu.Set]gpu.Link{gpu.SetOf(2, 3): gpu.SYS, gpu.SetOf(4, 5): gpu.SYS})
	assert.Equal(t, gpu.SetOf(2, 3), chooseWithLinks(w, gpu.SetOf(2, 3, 4, 5), gpu.Request{Count: 2}))
}

func TestSmallJobPreservesFreeNUMANode(t *testing.T) {
	got, _ := must(gpu.Box("dgx-h100")).Choose(allDevices(7), &gpu.Request{Count: 2})
	assert.Equal(t, gpu.SetOf(4, 5), got)
}

func TestNewLinksRejectsInvalidWiring(t *testing.T) {
	pair := [][]gpu.Link{{0, gpu.PIX}, {gpu.PIX, 0}}
	for expected, w := range map[string]gpu.Wiring{
		"from device 0 to 1 is NV1, but from 1 to 0 it is SYS": {Links: [][]gpu.Link{{0, gpu.NVLink}, {gpu.SYS, 0}}},

		"links for 0 devices":         {},
		"links for 65 devices":        groupedWiring(65, gpu.SYS, nil),
		"device 1 has 1 links":        {Links: [][]gpu.Link{{0, 0}, {0}}},
		"must weigh less than 65535":  groupedWiring(2, gpu.Self, nil),
		"NUMA has 1 entries":          {Links: pair, NUMA: []int{0}},
		"device 1 is on NUMA node -2": {Links: pair, NUMA: []int{0, -2}},
		`NIC "ib0" has 0 links`:       {Links: pair, NICs: []gpu.NIC{{Name: "ib0"}}},
	} {
		_, err := gpu.NewLinks(w)
		assert.ErrorContains(t, err, expected)
	}
}

func TestLinksShareNothingWithTheCaller(t *testing.T) {
	w := groupedWiring(2, gpu.PIX, nil)
	w.NICs = []gpu.NIC{{Links: []gpu.Link{gpu.PHB, gpu.PHB}}}
	links := must(gpu.NewLinks(w))
	for _, w := range []gpu.Wiring{w, links.Wiring()} {
		w.Links[0][1], w.NUMA[0], w.NICs[0].Links[0] = 1, 1, 1
	}
	assert.Equal(t, gpu.Wiring{
		Links: [][]gpu.Link{{gpu.Self, gpu.PIX}, {gpu.PIX, gpu.Self}},
		NUMA:  []int{0, 0},
		NICs:  []gpu.NIC{{Links: []gpu.Link{gpu.PHB, gpu.PHB}}},
	}, links.Wiring())
}

func TestDevicesThatLinksDoNotKnow(t *testing.T) {
	var none *gpu.Links
	assert.Equal(t, gpu.Quality{Worst: gpu.Self, NUMANodes: 1}, none.Quality(gpu.SetOf(3)))
	assert.Equal(t, gpu.Quality{NUMANodes: 2}, none.Quality(gpu.SetOf(0, 1)))
	_, ok := none.Choose(allDevices(8), &gpu.Request{Count: 1})
	assert.False(t, ok)

	tray := must(gpu.Box("gb200"))
	assert.Equal(t, gpu.Quality{Total: 1800, NUMANodes: 2}, tray.Quality(gpu.SetOf(0, 1, 9)))
	for _, count := range []int{5, 17, -1} {
		_, ok = tray.Choose(allDevices(64), &gpu.Request{Count: count})
		assert.False(t, ok)
	}
}

func TestChoiceEqualsBruteForce(t *testing.T) {
	forAll(t, 500, func(rng *rand.Rand) bool {
		n := 1 + rng.IntN(9)
		w := randomWiring(rng, n)
		links := must(gpu.NewLinks(w))
		for range 8 {
			free := randomSubset(rng, allDevices(n), n-rng.IntN(n/2+1))
			r := withMinimums(rng, gpu.Request{Count: 1 + rng.IntN(free.Len())}, n)
			expected := bruteForce(w, subsetsOfSize(free, r.Count), free, r, bestSetsIn(w))
			got, ok := links.Choose(free, &r)
			s := stateWith(gpu.Devices{Count: n, Links: links}, free)
			g, _ := s.Choose(&r)
			if !assert.Equal(t, expected, got, "%v from %v for %+v", w, free, r) || ok != (expected != 0) ||
				g.Devices != expected || s.Fits(&r) != ok || links.Quality(free) != naiveQuality(w, free) {
				return false
			}
			if other := randomSubset(rng, allDevices(n), r.Count); s.Allows(&r, gpu.Grant{Devices: other}) != (other&^free == 0 && naiveMeets(w, other, r)) {
				return false
			}
		}
		return true
	})
}

func TestChoiceOnSixteenDevicesEqualsBruteForce(t *testing.T) {
	forAll(t, 4, func(rng *rand.Rand) bool {
		w := randomWiring(rng, 16)
		links := must(gpu.NewLinks(w))
		for range 6 {
			free := randomSubset(rng, allDevices(15), 9) | gpu.SetOf(15)
			r := withMinimums(rng, gpu.Request{Count: 1 + rng.IntN(9)}, 16)
			if got, _ := links.Choose(free, &r); got != bruteForce(w, subsetsOfSize(free, r.Count), free, r, bestSetsIn(w)) {
				return false
			}
		}
		r := gpu.Request{Count: 8 + rng.IntN(8)}
		got, _ := links.Choose(allDevices(16), &r)
		return slices.Equal(qualityKey(w, got), qualityKey(w, bruteForce(w, subsetsOfSize(allDevices(16), r.Count), allDevices(16), r, func(gpu.Set) []int { return nil })))
	})
}

func TestLargeNodeWithFewSetsEqualsBruteForce(t *testing.T) {
	forAll(t, 300, func(rng *rand.Rand) bool {
		n := 17 + rng.IntN(48)
		w := randomWiring(rng, n)
		free := randomSubset(rng, allDevices(n), 2+rng.IntN(10))
		r := withMinimums(rng, gpu.Request{Count: 1 + rng.IntN(free.Len())}, n)
		if r.Include != 0 {
			r.Include = randomSubset(rng, free, r.Include.Len())
		}
		return assert.Equal(t, bruteForce(w, subsetsOfSize(free, r.Count), free, r, totalsIn(w)), chooseWithLinks(w, free, r))
	})
}

func TestLargeNodeWithEquivalentDevices(t *testing.T) {
	forAll(t, 200, func(rng *rand.Rand) bool {
		n, kinds := 17+rng.IntN(48), randomWiring(rng, 5)
		kind := make([]int, n)
		for device := range kind {
			kind[device] = rng.IntN(5)
		}
		w := buildWiring(n, func(a, b int) gpu.Link { return max(kinds.Links[kind[a]][kind[b]], gpu.NODE) })
		for device := range kind {
			w.NUMA[device] = kind[device] / 2
		}
		links := must(gpu.NewLinks(w))
		r := withMinimums(rng, gpu.Request{Count: 1 + rng.IntN(6)}, n)
		few := randomSubset(rng, allDevices(n), 9) | r.Include
		got, _ := links.Choose(few, &r)
		s := stateWith(gpu.Devices{Count: n, Links: links}, randomSubset(rng, allDevices(n), n-rng.IntN(8)))
		g, ok := s.Choose(&r)
		return got == bruteForce(w, subsetsOfSize(few, r.Count), few, r, totalsIn(w)) && ok == s.Fits(&r) && (!ok || naiveMeets(w, g.Devices, r))
	})
}

func TestGreedyChoiceIsValid(t *testing.T) {
	found := 0
	forAll(t, 150, func(rng *rand.Rand) bool {
		n := 32 + rng.IntN(33)
		w := randomWiring(rng, n)
		free := randomSubset(rng, allDevices(n), n-rng.IntN(4))
		r := withMinimums(rng, gpu.Request{Count: 5 + rng.IntN(12)}, n)
		got := chooseWithLinks(w, free, r)
		if got == 0 {
			return r.MinLink != 0 || r.MinNIC != 0 || r.MaxNUMA != 0 || r.Include&^free != 0
		}
		found++
		return got&^free == 0 && naiveMeets(w, got, r)
	})
	assert.Greater(t, found, 75)
}

func TestNoSwapImprovesAGreedyChoice(t *testing.T) {
	forAll(t, 20, func(rng *rand.Rand) bool {
		w := buildWiring(32, func(int, int) gpu.Link { return gpu.Link(1 + rng.IntN(4)) })
		got := chooseWithLinks(w, allDevices(32), gpu.Request{Count: 12})
		for out := range got.All() {
			for in := range (allDevices(32) &^ got).All() {
				if slices.Compare(qualityKey(w, got^gpu.SetOf(out, in)), qualityKey(w, got)) > 0 {
					return false
				}
			}
		}
		return true
	})
}

func TestGreedyChoiceFindsTheSmallestIslandThatHoldsIt(t *testing.T) {
	forAll(t, 60, func(rng *rand.Rand) bool {
		ids := rng.Perm(64)
		w := buildWiring(64, func(a, b int) gpu.Link {
			if ids[a]/16 == ids[b]/16 {
				return gpu.NVLink
			}
			return gpu.SYS
		})
		free := randomSubset(rng, allDevices(64), 40)
		var islands [4]int
		for device := range free.All() {
			islands[ids[device]/16]++
		}
		count := 5 + rng.IntN(8)
		got := chooseWithLinks(w, free, gpu.Request{Count: count, MinLink: gpu.NVLink})
		slices.Sort(islands[:])
		i, _ := slices.BinarySearch(islands[:], count)
		if i == len(islands) {
			return got == 0
		}
		device := slices.Collect(got.All())[0]
		size := 0
		for other := range free.All() {
			if ids[other]/16 == ids[device]/16 {
				size++
			}
		}
		return size == islands[i]
	})
}

func TestBuiltInBoxes(t *testing.T) {
	for name, expected := range map[string]gpu.Quality{
		"dgx-1p":    {Worst: gpu.SYS, Total: 16*100 + 12*10, NUMANodes: 2, NIC: gpu.PIX},
		"DGX-1V":    {Worst: gpu.SYS, Total: 24*100 + 12*10, NUMANodes: 2, NIC: gpu.PIX},
		"dgx-2":     {Worst: 600, Total: 120 * 600, NUMANodes: 2, NIC: gpu.PIX},
		"dgx-a100":  {Worst: 1200, Total: 28 * 1200, NUMANodes: 4, NIC: gpu.PXB},
		"dgx-h100":  {Worst: 1800, Total: 28 * 1800, NUMANodes: 2, NIC: gpu.PXB},
		"gb200":     {Worst: 1800, Total: 6 * 1800, NUMANodes: 2, NIC: gpu.NODE},
		"mi100":     {Worst: gpu.SYS, Total: 12*100 + 16*10, NUMANodes: 2},
		"mi300x":    {Worst: 100, Total: 28 * 100, NUMANodes: 2},
		"bridged-8": {Worst: gpu.SYS, Total: 4*1200 + 8*20 + 16*10, NUMANodes: 2},
		"pcie-8":    {Worst: gpu.SYS, Total: 4*50 + 8*20 + 16*10, NUMANodes: 2},
	} {
		links, err := gpu.Box(name)
		require.NoError(t, err)
		assert.Equal(t, expected, links.Quality(allDevices(links.Len())), name)
	}
	_, err := gpu.Box("dgx-3")
	assert.ErrorContains(t, err, `"dgx-3"; there are dgx-1p`)
}

func TestLinkText(t *testing.T) {
	for text, link := range map[string]gpu.Link{"SYS": 10, "NODE": 20, "PIX": 50, "NV1": 100, "NV18": 1800, "X": gpu.Self, "unknown": 0, "64": 64} {
		assert.Equal(t, text, link.String())
		assert.Equal(t, link, must(gpu.ParseLink(text)))
	}
	assert.Equal(t, gpu.SYS, must(gpu.ParseLink("soc")))
	for _, text := range []string{"", "NV", "NV0", "NV656", "NV-1", "65536", "fast"} {
		_, err := gpu.ParseLink(text)
		assert.ErrorContains(t, err, "is not a link", text)
	}
}

func TestSetText(t *testing.T) {
	s := gpu.SetOf(0, 2, 3, 4, 63)
	assert.Equal(t, "{0,2,3,4,63}", s.String())
	for _, text := range []string{s.String(), "0,2-4,63", " 63, 0 2-4,3,"} {
		assert.Equal(t, s, must(gpu.ParseSet(text)))
	}
	assert.Zero(t, must(gpu.ParseSet("")))
	for _, text := range []string{"64", "-1", "3-1", "0-999999999999", "a", "{1"} {
		_, err := gpu.ParseSet(text)
		assert.ErrorContains(t, err, "is not a device id", text)
	}
	assert.False(t, s.Has(-1) || s.Has(64) || s.Has(1))
	assert.Panics(t, func() { gpu.SetOf(64) })
}

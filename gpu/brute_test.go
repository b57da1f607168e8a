package gpu_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/proptest"
)

// forAll checks a property on inputs drawn from seeded generators.
func forAll(t *testing.T, runs int, property func(rng *rand.Rand) bool) {
	t.Helper()
	params := proptest.NewParameters(1)
	params.MinSuccessfulTests = runs
	properties := gopter.NewProperties(params)
	properties.Property(t.Name(), prop.ForAllNoShrink(func(seed uint64) bool {
		return property(rand.New(rand.NewPCG(seed, 0)))
	}, gen.UInt64()))
	properties.TestingRun(t)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func allDevices(n int) gpu.Set { return 1<<n - 1 }

// buildWiring returns a wiring of n devices whose links come from between(a, b), a < b.
func buildWiring(n int, between func(a, b int) gpu.Link) gpu.Wiring {
	w := gpu.Wiring{Links: make([][]gpu.Link, n), NUMA: make([]int, n)}
	for b := range n {
		w.Links[b] = make([]gpu.Link, n)
		for a := range b {
			w.Links[a][b] = between(a, b)
			w.Links[b][a] = w.Links[a][b]
		}
	}
	return w
}

var someLinks = []gpu.Link{gpu.Unknown, gpu.SYS, gpu.NODE, gpu.PHB, gpu.PIX, gpu.NVLink, 2 * gpu.NVLink}

// randomWiring draws from few kinds of link, so that ties reach every rule.
func randomWiring(rng *rand.Rand, n int) gpu.Wiring {
	kinds := rng.Perm(len(someLinks))[:1+rng.IntN(3)]
	link := func(int, int) gpu.Link { return someLinks[kinds[rng.IntN(len(kinds))]] }
	w := buildWiring(n, link)
	nodes := 1 + rng.IntN(4)
	for i := range w.NUMA {
		w.NUMA[i] = rng.IntN(nodes)*3 - 1
		for j, node := range w.NUMA[:i] {
			if node < 0 && w.NUMA[i] < 0 && w.Links[i][j] == gpu.SYS { // that would tell the two apart
				w.Links[i][j], w.Links[j][i] = gpu.PXB, gpu.PXB
			}
		}
	}
	for range rng.IntN(3) {
		var nic gpu.NIC
		for range n {
			nic.Links = append(nic.Links, someLinks[rng.IntN(5)])
		}
		w.NICs = append(w.NICs, nic)
	}
	return w
}

func randomSubset(rng *rand.Rand, of gpu.Set, size int) gpu.Set {
	ids := slices.Collect(of.All())
	rng.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	return gpu.SetOf(ids[:min(size, len(ids))]...)
}

// withMinimums sometimes narrows a request for some of n devices.
func withMinimums(rng *rand.Rand, r gpu.Request, n int) gpu.Request {
	if rng.IntN(5) == 0 {
		r.Include = randomSubset(rng, allDevices(n), 1+rng.IntN(max(r.Count, 1)))
	}
	if rng.IntN(5) == 0 {
		r.MinLink = someLinks[rng.IntN(len(someLinks))]
	}
	if rng.IntN(8) == 0 {
		r.MinNIC = someLinks[rng.IntN(5)]
	}
	if rng.IntN(5) == 0 {
		r.MaxNUMA = 1 + rng.IntN(2)
	}
	return r
}

// subsetsOfSize returns the sets of one size within free, lowest first.
func subsetsOfSize(free gpu.Set, size int) []gpu.Set {
	if size == 0 {
		return []gpu.Set{0}
	}
	var sets []gpu.Set
	var below gpu.Set
	for top := range free.All() {
		if below.Len() >= size-1 {
			for _, s := range subsetsOfSize(below, size-1) {
				sets = append(sets, s|gpu.SetOf(top))
			}
		}
		below |= gpu.SetOf(top)
	}
	return sets
}

func naiveQuality(w gpu.Wiring, s gpu.Set) gpu.Quality {
	q := gpu.Quality{Worst: gpu.Self, NIC: gpu.Self}
	var nodes []int
	for a := range s.All() {
		for b := range s.All() {
			if a < b {
				q.Worst = min(q.Worst, w.Links[a][b])
				q.Total += int(w.Links[a][b])
			}
		}
		if !slices.Contains(nodes, w.NUMA[a]) {
			nodes = append(nodes, w.NUMA[a])
		}
		nearest := gpu.Unknown
		for _, nic := range w.NICs {
			nearest = max(nearest, nic.Links[a])
		}
		q.NIC = min(q.NIC, nearest)
	}
	q.NUMANodes = len(nodes)
	return q
}

// qualityKey lists the first three rules for s, so that more is better.
func qualityKey(w gpu.Wiring, s gpu.Set) []int {
	q := naiveQuality(w, s)
	return []int{int(q.Worst), q.Total, -q.NUMANodes}
}

func naiveMeets(w gpu.Wiring, s gpu.Set, r gpu.Request) bool {
	q := naiveQuality(w, s)
	return s.Len() == r.Count && s&r.Include == r.Include &&
		q.Worst >= r.MinLink && q.NIC >= r.MinNIC && (r.MaxNUMA == 0 || q.NUMANodes <= r.MaxNUMA)
}

// bruteForce returns the best of the candidates, or none. The fourth rule is
// the function left, applied to the devices that stay free.
func bruteForce(w gpu.Wiring, candidates []gpu.Set, free gpu.Set, r gpu.Request, left func(gpu.Set) []int) gpu.Set {
	var best gpu.Set
	for _, s := range candidates {
		if s&^free != 0 || !naiveMeets(w, s, r) {
			continue
		}
		c := slices.Compare(qualityKey(w, s), qualityKey(w, best))
		if c == 0 && best != 0 {
			c = cmp.Or(
				slices.Compare(left(free&^s), left(free&^best)),
				cmp.Compare(naiveQuality(w, s).NIC, naiveQuality(w, best).NIC),
				cmp.Compare(best, s),
			)
		}
		if c > 0 || best == 0 {
			best = s
		}
	}
	return best
}

// bestSetsIn is the fourth rule up to 16 devices.
func bestSetsIn(w gpu.Wiring) func(gpu.Set) []int {
	best := func(among gpu.Set, size int) (best []int) {
		for _, s := range subsetsOfSize(among, size) {
			if m := qualityKey(w, s); slices.Compare(m, best) > 0 {
				best = m
			}
		}
		return best
	}
	ideal := map[int]int{} // by size: the best worst link of the whole box
	return func(left gpu.Set) []int {
		var needed, criteria []int
		for size := left.Len(); size > 0; size-- {
			if _, known := ideal[size]; !known {
				ideal[size] = best(allDevices(len(w.Links)), size)[0]
			}
			m := best(left, size)
			criteria = append(criteria, m...)
			if 2*m[0] < ideal[size] {
				m = []int{-1, 0, 0}
			}
			needed = append(needed, m...)
		}
		return append(needed, criteria...)
	}
}

// totalsIn is the fourth rule above 16 devices.
func totalsIn(w gpu.Wiring) func(gpu.Set) []int {
	return func(left gpu.Set) []int {
		pairs := 0
		for _, pair := range subsetsOfSize(left, 2) {
			pairs += 2 - naiveQuality(w, pair).NUMANodes
		}
		return []int{naiveQuality(w, left).Total, pairs}
	}
}

// freeSetCountsIn is the fourth rule with a table of allowed sets.
func freeSetCountsIn(table []gpu.Set) func(gpu.Set) []int {
	return func(left gpu.Set) []int {
		counts := make([]int, gpu.MaxDevices)
		for _, s := range table {
			if s&^left == 0 {
				counts[gpu.MaxDevices-s.Len()]++
			}
		}
		return counts
	}
}

// stateWith returns a state of d in which only free is idle.
func stateWith(d gpu.Devices, free gpu.Set) *gpu.State {
	s := new(gpu.State)
	must(0, s.Configure(d))
	busy := allDevices(d.Count) &^ free
	must(s.Take(&gpu.Request{Count: busy.Len()}, gpu.Grant{Devices: busy}))
	return s
}

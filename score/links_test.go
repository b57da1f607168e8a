package score_test

import (
	"cmp"
	"fmt"
	"log"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/score"
)

// A linkedCluster has a placer that scores with GPULinks alone.
type linkedCluster struct {
	*fit.Cluster
	t      *testing.T
	placer *score.Placer
}

func newLinkedCluster(t *testing.T) linkedCluster {
	c := fit.NewCluster()
	placer, err := score.NewPlacer(c, score.GPULinks(), score.Options{})
	require.NoError(t, err)
	return linkedCluster{c, t, placer}
}

func (c linkedCluster) compileShape(r gpu.Request) fit.Shape {
	s, err := c.Compile(fit.Request{GPU: r})
	require.NoError(c.t, err)
	return s
}

func (c linkedCluster) addNode(d gpu.Devices, busy ...int) fit.NodeID {
	node, err := c.AddNode(fit.Node{Name: fmt.Sprint("n", c.NumNodes()), GPUs: d})
	require.NoError(c.t, err)
	_, err = c.Place("", c.compileShape(gpu.Request{Count: len(busy)}), fit.Pick{Node: node, GPUs: gpu.Grant{Devices: gpu.SetOf(busy...)}})
	require.NoError(c.t, err)
	return node
}

func (c linkedCluster) builtinDevices(name string) gpu.Devices {
	links, err := gpu.Box(name)
	require.NoError(c.t, err)
	return gpu.Devices{Count: links.Len(), Links: links}
}

func TestGPULinksTakesTheBetterSetsFirst(t *testing.T) {
	c := newLinkedCluster(t)
	unknown := c.addNode(gpu.Devices{Count: 2})
	pcie := c.addNode(c.builtinDevices("pcie-8"), 0, 1, 2, 3, 4, 5)
	twoNUMA := c.addNode(c.builtinDevices("dgx-h100"), 1, 2, 3, 5, 6, 7)
	oneLane := c.addNode(c.builtinDevices("dgx-1v"), 2, 3, 4, 5, 6, 7)
	oneNUMA := c.addNode(c.builtinDevices("dgx-h100"), 0, 1, 2, 3, 4, 6)

	pair := c.compileShape(gpu.Request{Count: 2})
	for _, expected := range []fit.Pick{
		{Node: oneNUMA, GPUs: gpu.Grant{Devices: gpu.SetOf(5, 7)}},
		{Node: twoNUMA, GPUs: gpu.Grant{Devices: gpu.SetOf(0, 4)}},
		{Node: oneLane, GPUs: gpu.Grant{Devices: gpu.SetOf(0, 1)}},
		{Node: pcie, GPUs: gpu.Grant{Devices: gpu.SetOf(6, 7)}},
		{Node: unknown, GPUs: gpu.Grant{Devices: gpu.SetOf(0, 1)}},
	} {
		pick, _ := c.placer.Best(pair)
		require.Equal(t, expected, pick)
		_, err := c.Place("", pair, pick)
		require.NoError(t, err)
	}
}

func TestGPULinksIgnoresDevicesOfAnotherKind(t *testing.T) {
	c := newLinkedCluster(t)
	_, err := c.AddNode(fit.Node{Name: "amd", GPUs: c.builtinDevices("mi300x"), GPUResource: "amd.com/gpu"})
	require.NoError(t, err)
	pcie := c.addNode(c.builtinDevices("pcie-8"))
	pair, err := c.Compile(fit.Request{GPU: gpu.Request{Count: 2}, Waive: fit.RuleResources})
	require.NoError(t, err)
	pick, _ := c.placer.Best(pair)
	assert.Equal(t, pcie, pick.Node)
}

func TestPlacerHonoursMinimumsRunsAndMIG(t *testing.T) {
	c := newLinkedCluster(t)
	runs, err := gpu.Runs(8, gpu.RunOptions{})
	require.NoError(t, err)
	profiles, err := gpu.Profiles("A30")
	require.NoError(t, err)
	mig, err := gpu.NewMIG(profiles, gpu.MIGOptions{Layouts: map[int][]gpu.Instance{0: {{Profile: "2g.12gb", Start: 2}}}})
	require.NoError(t, err)
	c.addNode(gpu.Devices{Count: 8, Allowed: runs}, 2, 3, 4, 5)
	c.addNode(c.builtinDevices("pcie-8"), 0, 1, 2, 4, 5, 6)
	mesh := c.addNode(c.builtinDevices("dgx-1v"), 0, 1, 2, 3, 4)
	cut := c.addNode(gpu.Devices{Count: 1, MIG: mig})

	for _, scorer := range []score.Scorer{{}, score.GPULinks(), score.MostAllocated(score.Weights{fit.GPU: 1}), score.PackingProfile()} {
		placer, err := score.NewPlacer(c.Cluster, scorer, score.Options{})
		require.NoError(t, err)
		for range 3 { // the first decision scans, later ones use the cache
			for _, r := range []gpu.Request{{Count: 3}, {Count: 2, MinLink: gpu.NVLink}, {Count: 2, MaxNUMA: 1}, {Share: 1, MinNIC: gpu.PIX}} {
				pick, _ := placer.Best(c.compileShape(r))
				assert.Equal(t, mesh, pick.Node, "%+v", r)
			}
			pick, _ := placer.Best(c.compileShape(gpu.Request{Profile: "2g.12gb"}))
			assert.Equal(t, cut, pick.Node)
			assert.Equal(t, uint8(0b1100), pick.GPUs.Slices)
			for _, r := range []gpu.Request{{Count: 4}, {Profile: "1g.6gb"}} {
				_, ok := placer.Best(c.compileShape(r))
				assert.False(t, ok, "%+v", r)
			}
		}
	}
}

func TestGPULinksOrdersNodesAsTheirQuality(t *testing.T) {
	for _, palette := range []struct {
		links  []gpu.Link
		strict bool
	}{
		{[]gpu.Link{gpu.Unknown, gpu.SYS, gpu.NODE, gpu.PIX, gpu.Board, 100, 200, 1200, 1800}, true},
		{[]gpu.Link{1, 9, 10, 11, 59, 61, 99, 101, 1799, 1801, 65533, 65534}, false},
	} {
		rng, c := rand.New(rand.NewPCG(1, 2)), newLinkedCluster(t)
		quality := map[fit.NodeID]gpu.Quality{}
		for range 300 {
			w := gpu.Wiring{NUMA: []int{0, rng.IntN(2), rng.IntN(3), 0}}
			kinds := rng.Perm(len(palette.links))[:1+rng.IntN(2)]
			for a := range 4 {
				w.Links = append(w.Links, make([]gpu.Link, 4))
				for b := range a {
					link := palette.links[kinds[rng.IntN(len(kinds))]]
					w.Links[a][b], w.Links[b][a] = link, link
				}
			}
			links, err := gpu.NewLinks(w)
			require.NoError(t, err)
			quality[c.addNode(gpu.Devices{Count: 4, Links: links})] = links.Quality(0b1111)
		}
		scores := c.placer.AppendScores(nil, c.compileShape(gpu.Request{Count: 4}))
		require.Len(t, scores, 300)
		for _, a := range scores {
			require.True(t, a.Points >= 0 && a.Points <= 100)
			for _, b := range scores {
				expected, got := quality[a.Node].Compare(quality[b.Node]), cmp.Compare(a.Points, b.Points)
				if got != expected && (palette.strict || got != 0) {
					t.Fatalf("%+v gets %v, but %+v gets %v", quality[a.Node], a.Points, quality[b.Node], b.Points)
				}
			}
		}
	}
}

func TestGPULinksFollowsChangesWithoutAllocating(t *testing.T) {
	c := newLinkedCluster(t)
	mesh := c.builtinDevices("dgx-1v")
	for range 20 {
		c.addNode(mesh)
	}
	shapes := []fit.Shape{c.compileShape(gpu.Request{Count: 1}), c.compileShape(gpu.Request{Count: 2}), c.compileShape(gpu.Request{Count: 3, MinLink: gpu.NVLink})}
	var held [60]fit.Placement
	rng := rand.New(rand.NewPCG(3, 4))
	step := func() (fit.Shape, fit.Pick) {
		s, slot := shapes[rng.IntN(len(shapes))], &held[rng.IntN(len(held))]
		_ = c.Release(*slot) // stale until the slot is first filled
		pick, _ := c.placer.Best(s)
		*slot, _ = c.Place("", s, pick)
		return s, pick
	}
	for range 500 {
		s, _ := step()
		fresh, err := score.NewPlacer(c.Cluster, score.GPULinks(), score.Options{})
		require.NoError(t, err)
		expected, _ := fresh.Best(s)
		got, _ := c.placer.Best(s)
		require.Equal(t, expected, got)
	}
	assert.Greater(t, c.NumPlacements(), 50)
	assert.Zero(t, alloctest.Mallocs(1000, func() { step() }))
}

func ExampleGPULinks() {
	cluster := fit.NewCluster()
	for _, box := range []string{"pcie-8", "dgx-1v"} {
		links, err := gpu.Box(box)
		if err != nil {
			log.Fatal(err)
		}
		if _, err := cluster.AddNode(fit.Node{Name: box, GPUs: gpu.Devices{Count: 8, Links: links}}); err != nil {
			log.Fatal(err)
		}
	}
	job, err := cluster.Compile(fit.Request{GPU: gpu.Request{Count: 4, MaxNUMA: 1}})
	if err != nil {
		log.Fatal(err)
	}
	placer, err := score.NewPlacer(cluster, score.GPULinks(), score.Options{})
	if err != nil {
		log.Fatal(err)
	}
	if pick, ok := placer.Best(job); ok {
		fmt.Println(cluster.NodeName(pick.Node), pick.GPUs.Devices)
	}
	// Output: dgx-1v {0,1,2,3}
}

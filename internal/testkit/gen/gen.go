// Package gen draws random nodes, requests and clusters for tests. Everything
// comes from a small vocabulary, so that selectors match, ports collide and
// scores tie often. The same seed always gives the same values.
package gen

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/snug/snug/fit"
)

// Features says what may be drawn beyond CPU, memory and a limit on pods.
type Features uint

// The features.
const (
	Scalars        Features = 1 << iota // more resources, which some nodes lack; ScoreAs
	GPUs                                // whole devices, shares and models
	OddGPUs                             // links, allowed sets, MIG, a second kind, devices without ids
	Selectors                           // node names, selectors, affinity and constraints
	Taints                              // taints, tolerations and cordons
	Relations                           // ports, affinity, anti-affinity and hard spread
	Preferences                         // preferred nodes and placements, and soft spread
	Limits                              // overcommit, ceilings and measured usage
	Waivers                             // Waive and Unchecked
	Extremes                            // amounts near the edges of float32, float64 and int64
	Cards                               // with GPUs: memory, tenants, classes, health, parts and several MIG instances
	NUMA                                // NUMA nodes and aligned requests; not with Extremes
	PlacementUsage                      // with Limits: usage ceilings, and usage measured by placement

	// Ordinary is every feature before Extremes. A cluster accepts all that it draws.
	Ordinary = Extremes - 1
)

// The topology keys of drawn nodes. All have Host; a few lack Zone or Rack.
const (
	Host = "kubernetes.io/hostname"
	Zone = "zone"
	Rack = "rack"
)

// A Gen is a seeded source of values. It is not safe for concurrent use.
type Gen struct {
	*rand.Rand
	Features  Features
	nodeCount int // how many have been named
}

// New returns a generator.
func New(seed uint64, f Features) *Gen { return From(rand.NewPCG(seed, 0), f) }

// From returns a generator that draws from any source, such as a fuzzer's input.
func From(source rand.Source, f Features) *Gen { return &Gen{Rand: rand.New(source), Features: f} }

// OneIn returns true once in n calls.
func (g *Gen) OneIn(n int) bool { return g.IntN(n) == 0 }

// One returns one of the values.
func One[T any](g *Gen, values ...T) T { return values[g.IntN(len(values))] }

// drawFeature returns true once in n calls if a feature is on.
func (g *Gen) drawFeature(f Features, n int) bool { return g.Features&f != 0 && g.OneIn(n) }

// drawList draws from 1 to most values.
func drawList[T any](g *Gen, maxCount int, draw func() T) []T {
	list := make([]T, 1+g.IntN(maxCount))
	for i := range list {
		list[i] = draw()
	}
	return list
}

// drawAmount returns the usual amount, or now and then an extreme one.
func (g *Gen) drawAmount(usual int64) int64 {
	if !g.drawFeature(Extremes, 3) {
		return usual
	}
	edge := One[int64](g, 2, 1<<24, 1<<31, 1<<53/100, 1<<53, math.MaxInt64/100, 100<<50, 1<<62, math.MaxInt64-2)
	return edge/One[int64](g, 1, 1, 1, 2, 4, 10) + g.Int64N(3)
}

// Cluster returns a cluster of the given size, and some shapes. It tries perNode
// placements for each node, of a random shape on a random node, and keeps those
// that fit. Their ids are p0, p1 and so on.
func (g *Gen) Cluster(nodes, shapes, perNode int) (*fit.Cluster, []fit.Shape) {
	c := fit.NewCluster()
	for _, resource := range []string{"cpu", "memory"} {
		if g.drawFeature(Limits, 3) {
			must(c.SetLimit(resource, g.Limit(resource)))
		}
	}
	for c.NumNodes() < nodes {
		if _, err := c.AddNode(g.Node()); g.Features&Extremes == 0 {
			must(err)
		}
	}
	compiled := make([]fit.Shape, shapes)
	for i := range compiled {
		var err error
		compiled[i], err = c.Compile(g.Request())
		must(err)
	}
	ids := slices.Collect(c.Nodes())
	for range nodes * perNode {
		id := One(g, ids...)
		p, err := c.Place(fmt.Sprint("p", c.NumPlacements()), One(g, compiled...), fit.Pick{Node: id})
		if err == nil && g.drawFeature(PlacementUsage, 2) {
			spec, _ := c.Node(id)
			_ = c.SetPlacementUsage(p, g.PlacementUsage(spec)) // extreme amounts may overflow
		}
		if g.drawFeature(Limits, 4*perNode) {
			spec, _ := c.Node(id)
			must(c.SetUsage(id, g.Usage(spec)))
		}
	}
	return c, compiled
}

func must(err error) {
	if err != nil {
		panic("gen: " + err.Error())
	}
}

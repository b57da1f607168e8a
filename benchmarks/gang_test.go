package benchmarks

import (
	"fmt"
	"math/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

// A gangFixture is a partly allocated cluster, with a placer for gangs and one for single members.
type gangFixture struct {
	cluster *fit.Cluster
	member  fit.Shape
	gangs   *topology.Placer
	scan    *score.Placer
}

// newGangFixtures returns clusters filled at random, so that no result depends on one state. On
// each node, every possible number of free member slots is equally likely.
func newGangFixtures(b *testing.B, nodes, gpus int) []gangFixture {
	fixtures := make([]gangFixture, 4)
	for seed := range fixtures {
		c, fabric, ids := newGangCluster(b, nodes)
		member, err := c.Compile(gangMember(gpus))
		require.NoError(b, err)
		r := rand.New(rand.NewSource(int64(seed)))
		for _, id := range ids {
			for range r.Intn(gangNodeGPUs/gpus + 1) {
				_, err := c.Place("", member, fit.Pick{Node: id})
				require.NoError(b, err)
			}
		}
		scan, err := score.NewPlacer(c, score.MostAllocated(nil), score.Options{CacheBytes: -1})
		require.NoError(b, err)
		fixtures[seed] = gangFixture{c, member, topology.NewPlacer(c, fabric), scan}
	}
	return fixtures
}

// timeGangs times Best. Between calls it times scan decisions for one member on
// the same clusters, so that load on the machine cancels out of "scans/op".
func timeGangs(b *testing.B, fixtures []gangFixture, gang func(gangFixture) topology.Gang) {
	var result topology.Result
	var gangs []topology.Gang
	for _, s := range fixtures {
		gangs = append(gangs, gang(s))
		require.NoError(b, s.gangs.Best(&result, gangs[len(gangs)-1]))
		s.scan.Best(s.member)
	}
	const scans = 8
	var placing, scanning time.Duration
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		s, g := fixtures[i%len(fixtures)], gangs[i%len(fixtures)]
		start := time.Now()
		err := s.gangs.Best(&result, g)
		placed := time.Now()
		for range scans {
			if _, ok := s.scan.Best(s.member); !ok || err != nil {
				b.Fatal("no fit", err)
			}
		}
		placing, scanning = placing+placed.Sub(start), scanning+time.Since(placed)
	}
	b.ReportMetric(float64(placing)/float64(b.N), "ns/op")
	b.ReportMetric(float64(scanning)/float64(scans*b.N), "ns/scan")
	b.ReportMetric(scans*float64(placing)/float64(scanning), "scans/op")
}

// BenchmarkGang places a gang of one shape optimally, in half-full clusters.
func BenchmarkGang(b *testing.B) {
	sizes := []struct{ nodes, members int }{{5120, 64}, {5120, 640}, {51200, 64}}
	if testing.Short() {
		sizes = sizes[:1]
	}
	for _, gpus := range []int{8, 1} {
		for _, size := range sizes {
			b.Run(fmt.Sprintf("gpus=%d/nodes=%d/members=%d", gpus, size.nodes, size.members), func(b *testing.B) {
				timeGangs(b, newGangFixtures(b, size.nodes, gpus), func(s gangFixture) topology.Gang {
					return topology.Gang{Parts: []topology.Part{{Shape: s.member, Count: size.members}}, Preferred: "rack"}
				})
			})
		}
	}
}

// BenchmarkGangKinds places 64 whole-node members on 5,120 nodes under further
// rules. The last three need the search, on its default budget.
func BenchmarkGangKinds(b *testing.B) {
	for _, kind := range []string{"segments", "leader", "spread", "anti-affinity"} {
		b.Run("kind="+kind, func(b *testing.B) {
			timeGangs(b, newGangFixtures(b, 5120, 8), func(s gangFixture) topology.Gang {
				compile := func(r fit.Request) fit.Shape {
					shape, err := s.cluster.Compile(r)
					require.NoError(b, err)
					return shape
				}
				request, parts := gangMember(8), []topology.Part{{Count: 64}}
				request.Labels = map[string]string{"job": "j"}
				job := []fit.Requirement{{Key: "job", Operator: fit.Exists}}
				switch kind {
				case "segments":
					parts[0].Segment, parts[0].Within = 4, "rack"
				case "leader":
					parts = append(parts, topology.Part{Shape: compile(gangMember(1)), Count: 1})
				case "spread":
					request.Spread = []fit.Spread{{Selector: job, TopologyKey: "block", MaxSkew: 1}}
				case "anti-affinity":
					request.AntiAffinity = []fit.Term{{Selector: job, TopologyKey: "rack"}}
				}
				parts[0].Shape = compile(request)
				return topology.Gang{Parts: parts}
			})
		})
	}
}

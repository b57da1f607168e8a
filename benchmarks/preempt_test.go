package benchmarks

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

// A fullCluster has every GPU in use, by jobs of 1 to 8 with random priorities and costs.
type fullCluster struct {
	*fit.Cluster
	*rand.Rand
	nodes      []fit.NodeID
	jobs       []fit.Shape   // of 1, 2, 4 and 8 GPUs
	items      []repack.Item // by placement
	priorities int
}

func newFullCluster(b *testing.B, nodes, priorities int) *fullCluster {
	c := &fullCluster{Cluster: fit.NewCluster(), Rand: rand.New(rand.NewPCG(1, 2)), items: make([]repack.Item, 8*nodes), priorities: priorities}
	for gpus := int64(1); gpus <= 8; gpus *= 2 {
		shape, err := c.Compile(fit.Request{Resources: fit.Resources{"cpu": gpus * 10_000, "memory": gpus << 36}, GPU: gpu.Request{Count: int(gpus)}})
		require.NoError(b, err)
		c.jobs = append(c.jobs, shape)
	}
	for i := range nodes {
		node, err := c.AddNode(fit.Node{Name: fmt.Sprint("n", i), Labels: map[string]string{"rack": fmt.Sprint(i / 18)},
			Capacity: fit.Resources{"cpu": 96_000, "memory": 768 << 30}, GPUs: gpu.Devices{Count: 8}})
		require.NoError(b, err)
		c.nodes = append(c.nodes, node)
		c.fillNode(node)
	}
	return c
}

func (c *fullCluster) fillNode(node fit.NodeID) {
	for c.Fits(c.jobs[0], node) {
		if shape := c.jobs[max(0, c.IntN(5)-2)]; c.Fits(shape, node) {
			p, _ := c.Place("", shape, fit.Pick{Node: node})
			c.items[p.Index()] = repack.Item{Priority: c.IntN(c.priorities), Cost: float64(1 + c.IntN(100))}
			_ = c.SetLifetime(p, fit.Lifetime{Start: time.Unix(1+c.Int64N(1e6), 0)})
		}
	}
}

// replaceJobs replaces the jobs of a few nodes, as happens between a scheduler's decisions.
func (c *fullCluster) replaceJobs() {
	for range 4 {
		node := c.nodes[c.IntN(len(c.nodes))]
		for p := range c.Placements(node) {
			_ = c.Release(p)
		}
		c.fillNode(node)
	}
}

// preemptNaively is the baseline. On each node it preempts the lowest priorities until s fits, and
// returns the node whose last victim has the lowest priority, then the fewest victims.
func (c *fullCluster) preemptNaively(s fit.Shape, priority int, victims []fit.Placement) (best fit.NodeID) {
	least := [2]int{priority, 0}
	for _, node := range c.nodes {
		victims = victims[:0]
		for p := range c.Placements(node) {
			if c.items[p.Index()].Priority < priority {
				victims = append(victims, p)
			}
		}
		slices.SortFunc(victims, func(p, q fit.Placement) int {
			return cmp.Compare(c.items[p.Index()].Priority, c.items[q.Index()].Priority)
		})
		for i, p := range victims {
			if c.FitsWithout(s, node, victims[:i+1]) {
				if cost := [2]int{c.items[p.Index()].Priority, i}; slices.Compare(cost[:], least[:]) < 0 {
					least, best = cost, node
				}
				break
			}
		}
	}
	return best
}

// BenchmarkPreempt chooses victims on 5,000 full nodes, for jobs of 1, 2, 4 and 8 GPUs in turn.
func BenchmarkPreempt(b *testing.B) {
	fabric, err := topology.FromLabels("rack")
	require.NoError(b, err)
	for _, priorities := range []int{1, 3, 100} {
		for _, impl := range []string{"loop", "scheduler", "cost", "gang"} {
			b.Run(fmt.Sprintf("priorities=%d/impl=%s", priorities, impl), func(b *testing.B) {
				c := newFullCluster(b, 5000, priorities)
				p, err := repack.NewPreemptor(c.Cluster, repack.PreemptOptions{
					Item: func(p fit.Placement) repack.Item { return c.items[p.Index()] }, ByCost: impl == "cost", Fabric: fabric,
				})
				require.NoError(b, err)
				var found repack.Preemption
				scratch, turn := make([]fit.Placement, 0, 8), 0
				gang := topology.Gang{Required: "rack", Parts: []topology.Part{{Shape: c.jobs[3], Count: 8}}}
				decide := func() {
					c.replaceJobs()
					turn++
					switch job := c.jobs[turn%4]; impl {
					case "loop":
						if c.preemptNaively(job, priorities, scratch) == (fit.NodeID{}) {
							err = fit.ErrNoFit
						}
					case "gang":
						err = cmp.Or(err, p.BestGang(&found, gang, priorities))
					default:
						err = cmp.Or(err, p.Best(&found, job, priorities))
					}
				}
				decide()
				b.ReportAllocs()
				for b.Loop() {
					decide()
				}
				require.NoError(b, err)
			})
		}
	}
}

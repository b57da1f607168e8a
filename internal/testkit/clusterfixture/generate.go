package clusterfixture

import (
	"math/rand/v2"
	"slices"
	"strconv"
)

// A Recipe holds the parameters of [Generate].
type Recipe struct {
	Nodes   int
	PerNode int  // replicas for each node, on average; up to 40
	Rules   bool // some apps require a zone or one replica per node, have a budget, or are pinned
	Spread  bool // four apps in five must be spread evenly over the zones
	Seed    uint64
}

// Generate returns a cluster of five kinds of node, a little over half full.
// Each replica is on the emptier of two random nodes that can hold it, as a
// scheduler that spreads would leave it, so no node is nearly free already.
func Generate(r Recipe) *Cluster {
	rng := rand.New(rand.NewPCG(r.Seed, 0))
	kinds := [][2]int64{{16, 64}, {16, 128}, {32, 64}, {32, 128}, {64, 256}}
	c := &Cluster{Nodes: make([]Node, r.Nodes)}
	free := make([][3]int64, r.Nodes)
	for i := range c.Nodes {
		kind := kinds[rng.IntN(len(kinds))]
		n := Node{Name: "node-" + strconv.Itoa(i), CPU: kind[0]*1000 - 110, Memory: kind[1] * 950, Pods: 110,
			Zone: zoneName(i), DaemonCPU: 150, DaemonMemory: 300}
		c.Nodes[i], free[i] = n, [3]int64{n.CPU - n.DaemonCPU, n.Memory - n.DaemonMemory, n.Pods - 1}
	}
	for left := r.Nodes * r.PerNode; left > 0; {
		a, replicas := drawApp(rng, r, len(c.Apps))
		for range min(left, replicas) {
			best := -1
			for try, found := 0, 0; try < 64 && found < 2; try++ {
				i := rng.IntN(r.Nodes)
				if n := &c.Nodes[i]; free[i][0] < a.CPU || free[i][1] < a.Memory || free[i][2] == 0 ||
					a.Zone != "" && a.Zone != n.Zone || a.Spread && n.Zone != zoneName(len(c.Apps)+len(a.On)) || a.OnePerNode && slices.Contains(a.On, n.Name) {
					continue
				}
				if found++; best < 0 || free[i][0]*c.Nodes[best].CPU > free[best][0]*c.Nodes[i].CPU {
					best = i
				}
			}
			if best >= 0 {
				free[best] = [3]int64{free[best][0] - a.CPU, free[best][1] - a.Memory, free[best][2] - 1}
				a.On = append(a.On, c.Nodes[best].Name)
				left--
			}
		}
		c.Apps = append(c.Apps, a)
	}
	return c
}

func zoneName(i int) string { return "zone-" + strconv.Itoa(i%3) }

func drawApp(rng *rand.Rand, r Recipe, appIndex int) (a App, replicas int) {
	// These average 1,100m, which is scaled so that the replicas fill 55% of a node.
	cpus := []int64{100, 100, 250, 250, 500, 500, 500, 750, 1000, 1500, 2000, 3000, 4000}
	a = App{Name: "app-" + strconv.Itoa(appIndex), CPU: cpus[rng.IntN(len(cpus))] * 16 / int64(r.PerNode)}
	a.Memory = a.CPU << rng.IntN(4)
	if r.Rules {
		a.OnePerNode, a.Pinned = rng.IntN(5) == 0, rng.IntN(200) == 0
		a.MaxDisrupted = max(0, rng.IntN(4)-1)
		if rng.IntN(7) == 0 {
			a.Zone = zoneName(rng.IntN(3))
		}
	}
	a.Spread = r.Spread && a.Zone == "" && appIndex%5 > 0
	return a, 1 + rng.IntN(min(60, 1+r.Nodes/4))
}

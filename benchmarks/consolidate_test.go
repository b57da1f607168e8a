package benchmarks

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/clusterfixture"
	"github.com/snug/snug/repack"
)

// newDriftedPlanner returns a planner that frees as many nodes as it can.
func newDriftedPlanner(b testing.TB, c *clusterfixture.Cluster, o repack.PlanOptions) *repack.Planner {
	built, err := c.Build()
	require.NoError(b, err)
	items := make([]repack.Item, len(c.Apps))
	o.Objective, o.Budgets = repack.FewestNodes, map[string]int{}
	for k, a := range c.Apps {
		if items[k].Pinned = a.Pinned; a.MaxDisrupted > 0 {
			items[k].Budgets, o.Budgets[a.Name] = []string{a.Name}, a.MaxDisrupted
		}
	}
	o.Item = func(p fit.Placement) repack.Item {
		if app := built.AppOf[p.Index()]; app != clusterfixture.Daemon {
			return items[app]
		}
		return repack.Item{Daemon: true}
	}
	planner, err := repack.NewPlanner(built.Cluster, o)
	require.NoError(b, err)
	return planner
}

func TestDriftedClustersAreNearlyEmptied(t *testing.T) {
	var freed, moves, bound float64
	for name, of := range readTable(t, "drifted", "optima.csv") {
		c, err := clusterfixture.Read(openData(t, "drifted", name))
		require.NoError(t, err, name)
		planner := newDriftedPlanner(t, c, repack.PlanOptions{})
		var plan repack.Plan
		require.NoError(t, planner.Consolidate(t.Context(), &plan))
		require.NoError(t, planner.Verify(&plan), name)
		require.GreaterOrEqual(t, plan.Bound, of["solver_freed"], name)
		freed, moves, bound = freed+float64(len(plan.Freed)), moves+float64(len(plan.Moves)), bound+plan.Bound
	}
	require.GreaterOrEqual(t, freed, 203.0)
	require.LessOrEqual(t, moves/freed, 5.5)
	require.LessOrEqual(t, bound, 212.0)
}

func TestFirstPlanBeatsTheNaiveDrain(t *testing.T) {
	c := clusterfixture.Generate(clusterfixture.Recipe{Nodes: 1000, PerNode: 30, Seed: 1})
	var plan repack.Plan
	require.NoError(t, newDriftedPlanner(t, c, repack.PlanOptions{Work: 1}).Consolidate(t.Context(), &plan))
	naive, _ := newNaiveCluster(c).drain()
	require.Greater(t, len(plan.Freed), naive)
	require.Greater(t, plan.Savings, 0.97*plan.Bound)
}

// BenchmarkDrifted prints what consolidation frees on clusters whose optimum without indirect moves
// is known.
func BenchmarkDrifted(b *testing.B) {
	known := readTable(b, "drifted", "optima.csv")
	names := slices.Sorted(maps.Keys(known))
	if testing.Short() {
		names = names[:2]
	}
	for _, aside := range []bool{true, false} {
		b.Run(fmt.Sprint("aside=", aside), func(b *testing.B) {
			planners, plans := make([]*repack.Planner, len(names)), make([]repack.Plan, len(names))
			for k, name := range names {
				c, err := clusterfixture.Read(openData(b, "drifted", name))
				require.NoError(b, err, name)
				planners[k] = newDriftedPlanner(b, c, repack.PlanOptions{NoStepAside: !aside})
			}
			for b.Loop() {
				for k, planner := range planners {
					require.NoError(b, planner.Consolidate(b.Context(), &plans[k]))
				}
			}
			fmt.Println("\n| cluster | nodes | greedy | optimum, none aside | freed | bound | moves |\n|---|---|---|---|---|---|---|")
			var sum [6]float64
			for k, p := range plans {
				require.NoError(b, planners[k].Verify(&p), names[k])
				of := known[names[k]]
				require.GreaterOrEqual(b, p.Bound, of["solver_freed"], names[k])
				row := [6]float64{of["nodes"], of["greedy_freed"], of["solver_freed"], float64(len(p.Freed)), p.Bound, float64(len(p.Moves))}
				printRow(names[k], row[:])
				for i, x := range row {
					sum[i] += x
				}
			}
			printRow("total", sum[:])
			b.ReportMetric(sum[3], "freed")
			b.ReportMetric(sum[4], "bound")
			b.ReportMetric(sum[5]/sum[3], "moves/freed")
		})
	}
}

func printRow(name string, values []float64) {
	for _, x := range values {
		name += fmt.Sprint(" | ", x)
	}
	fmt.Println("|", name, "|")
}

// BenchmarkConsolidate plans for generated clusters of 30 items a node. With
// rules, some items are pinned, held to a zone, kept apart or under a budget.
func BenchmarkConsolidate(b *testing.B) {
	sizes := []int{500, 5000}
	if testing.Short() {
		sizes = sizes[:1]
	}
	for _, nodes := range sizes {
		for _, rules := range []bool{false, true} {
			name := fmt.Sprintf("nodes=%d/rules=%v/impl=", nodes, rules)
			recipe := clusterfixture.Recipe{Nodes: nodes, PerNode: 30, Rules: rules, Seed: 1}
			b.Run(name+"naive", func(b *testing.B) {
				c := clusterfixture.Generate(recipe)
				freed, moves := 0, 0
				for b.Loop() {
					b.StopTimer()
					plain := newNaiveCluster(c)
					b.StartTimer()
					freed, moves = plain.drain()
				}
				b.ReportMetric(float64(freed), "freed")
				b.ReportMetric(float64(moves)/float64(freed), "moves/freed")
			})
			b.Run(name+"snug", func(b *testing.B) { timeConsolidate(b, recipe) })
		}
	}
}

// BenchmarkHugeConsolidate shows how time and memory grow, at 8 items a node.
func BenchmarkHugeConsolidate(b *testing.B) {
	if testing.Short() {
		b.Skip("it needs a few GB")
	}
	for _, nodes := range []int{50_000, 500_000} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			timeConsolidate(b, clusterfixture.Recipe{Nodes: nodes, PerNode: 8, Seed: 1})
		})
	}
}

func timeConsolidate(b *testing.B, r clusterfixture.Recipe) {
	before := heapInUse()
	planner := newDriftedPlanner(b, clusterfixture.Generate(r), repack.PlanOptions{})
	var plan repack.Plan
	require.NoError(b, planner.Consolidate(b.Context(), &plan))
	held := heapInUse() - before
	b.ReportAllocs()
	for b.Loop() {
		if err := planner.Consolidate(b.Context(), &plan); err != nil {
			b.Fatal(err)
		}
	}
	require.NoError(b, planner.Verify(&plan))
	b.ReportMetric(float64(len(plan.Freed)), "freed")
	b.ReportMetric(plan.Bound, "bound")
	b.ReportMetric(float64(len(plan.Moves))/float64(len(plan.Freed)), "moves/freed")
	b.ReportMetric(held/1e6, "MB-held")
}

// A naiveCluster is the state of the naive drain.
type naiveCluster struct {
	apps  []clusterfixture.App
	nodes []naiveNode
	zones []string
	items [][]int // by node: the app of each
}

type naiveNode struct{ cpu, memory, pods, capacity int64 } // the first three are free amounts

func newNaiveCluster(c *clusterfixture.Cluster) *naiveCluster {
	p := &naiveCluster{apps: c.Apps, items: make([][]int, len(c.Nodes))}
	indexByName := map[string]int{}
	for k, n := range c.Nodes {
		indexByName[n.Name] = k
		p.nodes = append(p.nodes, naiveNode{n.CPU - n.DaemonCPU, n.Memory - n.DaemonMemory, n.Pods - 1, n.CPU})
		p.zones = append(p.zones, n.Zone)
	}
	for app, a := range c.Apps {
		for _, name := range a.On {
			p.items[indexByName[name]] = append(p.items[indexByName[name]], app)
			p.addItem(indexByName[name], app, 1)
		}
	}
	return p
}

func (p *naiveCluster) addItem(node, app int, sign int64) {
	n, a := &p.nodes[node], &p.apps[app]
	n.cpu, n.memory, n.pods = n.cpu-sign*a.CPU, n.memory-sign*a.Memory, n.pods-sign
}

// drain visits the nodes in ascending order of CPU in use, and moves each node's items, largest
// first, to the most allocated node that fits. If an item fits nowhere, that node's moves are
// rolled back.
func (p *naiveCluster) drain() (freed, moves int) {
	order := make([]int, len(p.nodes))
	for k := range order {
		order[k] = k
	}
	inUse := func(k int) int64 { return p.nodes[k].capacity - p.nodes[k].cpu }
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(inUse(a), inUse(b)) })
	var destinations []int
	for _, from := range order {
		items, pods := p.items[from], p.nodes[from].pods
		slices.SortFunc(items, func(a, b int) int { return cmp.Compare(p.apps[b].CPU, p.apps[a].CPU) })
		p.nodes[from].pods, destinations = 0, destinations[:0]
		for _, app := range items {
			to := p.findMostAllocated(app)
			if to < 0 {
				break
			}
			p.addItem(to, app, 1)
			p.items[to], destinations = append(p.items[to], app), append(destinations, to)
		}
		if len(destinations) == len(items) {
			freed, moves = freed+1, moves+len(items)
			continue
		}
		for k, to := range slices.Backward(destinations) {
			p.addItem(to, items[k], -1)
			p.items[to] = p.items[to][:len(p.items[to])-1]
		}
		p.nodes[from].pods = pods
	}
	return freed, moves
}

func (p *naiveCluster) findMostAllocated(app int) int {
	a, best, free, capacity := &p.apps[app], -1, int64(2), int64(1)
	if a.Pinned {
		return best
	}
	for k, n := range p.nodes {
		if n.pods > 0 && n.cpu >= a.CPU && n.memory >= a.Memory && n.cpu*capacity < free*n.capacity &&
			(a.Zone == "" || a.Zone == p.zones[k]) && (!a.OnePerNode || !slices.Contains(p.items[k], app)) {
			best, free, capacity = k, n.cpu, n.capacity
		}
	}
	return best
}

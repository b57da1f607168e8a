package entrypoints_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

const (
	hostLabel = "kubernetes.io/hostname"
	zoneLabel = "topology.kubernetes.io/zone"
	rackLabel = "example.com/rack"
	poolLabel = "example.com/pool"
)

// A mixedCluster is a generated cluster with the workloads that production clusters combine.
//
// It has three zones and three pools: general nodes of six sizes, a tainted batch pool, and a
// tainted pool of 8-GPU nodes. Every node runs two daemons. Replica counts follow a Pareto
// distribution. Workloads have soft or hard anti-affinity, hard zone spread, zonal volumes,
// per-pod requests, disruption budgets and three priorities. Some batch nodes run pinned jobs.
type mixedCluster struct {
	*fit.Cluster
	nodes   []fit.NodeID
	shapes  []fit.Shape // of each workload pod, in random order
	options repack.PlanOptions
	fabric  *topology.Fabric
	mix     *fragment.Mix // learned from shapes

	largePod fit.Shape     // needs almost a whole general node
	gang     topology.Gang // one 8-GPU member for every 40 nodes, in one zone

	plan  *repack.Plan // the result of consolidateOnce
	rng   *rand.Rand
	items []repack.Item // by placement index
	pools map[string][]fit.NodeID
	limit []int64 // by node index: the cpu up to which the generator fills it
}

func must[T any](value T, err error) T {
	mustSucceed(err)
	return value
}

func mustSucceed(err error) {
	if err != nil {
		panic(err)
	}
}

func selectOne[T any](rng *rand.Rand, values ...T) T { return values[rng.IntN(len(values))] }

func newMixedCluster(nodeCount int) *mixedCluster {
	c := &mixedCluster{Cluster: fit.NewCluster(), rng: rand.New(rand.NewPCG(1, uint64(nodeCount))), pools: map[string][]fit.NodeID{}}
	c.fabric = must(topology.FromLabels(zoneLabel, rackLabel))
	c.options = repack.PlanOptions{
		Item: func(p fit.Placement) repack.Item { return c.items[p.Index()] },
		Host: func(n fit.NodeID) repack.Host {
			pool, _ := c.Label(n, poolLabel)
			return repack.Host{Pool: pool}
		},
		Budgets: map[string]int{}, Workloads: map[string]repack.Workload{}, Fabric: c.fabric,
	}
	c.addNodes(nodeCount)
	for app, failures := 0, 0; failures < 30 && len(c.items) < 30*nodeCount; app++ {
		if failures++; c.addWorkload(app) > 0 {
			failures = 0
		}
	}
	c.rng.Shuffle(len(c.shapes), func(i, j int) { c.shapes[i], c.shapes[j] = c.shapes[j], c.shapes[i] })
	c.mix = fragment.NewMix(c.Cluster, fragment.MixOptions{})
	for _, shape := range c.shapes {
		mustSucceed(c.mix.Observe(shape))
	}
	c.largePod = must(c.Compile(newRequest("general", 30_000, 64<<10)))
	worker := newRequest("gpu", 64_000, 256<<10)
	worker.GPU.Count = 8
	c.gang = topology.Gang{Required: zoneLabel, Parts: []topology.Part{{Shape: must(c.Compile(worker)), Count: max(2, nodeCount/40)}}}
	return c
}

// consolidateOnce returns a plan that frees nodes of c. Only the first call computes it.
func (c *mixedCluster) consolidateOnce() *repack.Plan {
	if c.plan == nil {
		c.plan = new(repack.Plan)
		mustSucceed(must(repack.NewPlanner(c.Cluster, c.options)).Consolidate(context.Background(), c.plan))
	}
	return c.plan
}

// copyCluster returns a copy of the cluster, for a call whose set-up changes it.
func (c *mixedCluster) copyCluster() *fit.Cluster {
	copied := new(fit.Cluster)
	c.CopyTo(copied)
	return copied
}

// newRequest returns a request for the given pool. Only the general pool has no taint.
func newRequest(pool string, milliCPU, memoryMiB int64) fit.Request {
	r := fit.Request{Resources: fit.Resources{"cpu": milliCPU, "memory": memoryMiB << 20}}
	if pool != "general" {
		r.NodeSelector, r.Tolerations = map[string]string{poolLabel: pool}, []fit.Toleration{{Key: poolLabel, Value: pool}}
	}
	return r
}

func (c *mixedCluster) addNodes(nodeCount int) {
	for index := range nodeCount {
		name, pool := fmt.Sprint("node-", index), "general"
		cores, ratio := selectOne[int64](c.rng, 8, 16, 32), selectOne[int64](c.rng, 4, 8)
		node := fit.Node{Name: name}
		switch index % 10 {
		case 0, 5:
			pool, cores, ratio, node.GPUs = "gpu", 96, 8, gpu.Devices{Count: 8}
		case 1:
			pool = "batch"
		}
		if pool != "general" {
			node.Taints = []fit.Taint{{Key: poolLabel, Value: pool, Effect: fit.NoSchedule}}
		}
		node.Capacity = fit.Resources{"cpu": cores*1000 - 100, "memory": cores * ratio * 950 << 20, fit.Pods: 110}
		node.Labels = map[string]string{hostLabel: name, poolLabel: pool, zoneLabel: fmt.Sprint("zone-", index%3), rackLabel: fmt.Sprint("rack-", index%3, "-", index/120)}
		id := must(c.AddNode(node))
		c.nodes, c.pools[pool] = append(c.nodes, id), append(c.pools[pool], id)
		c.limit = append(c.limit, cores*(250+c.rng.Int64N(650)))
		daemon := newRequest(pool, 50, 64)
		daemon.NodeName = name
		for range 2 {
			c.tryPlace(daemon, repack.Item{Daemon: true}, id)
		}
		for gpus := 0; pool == "gpu" && gpus < 3+index/5%5; {
			r := newRequest(pool, 2000, 16<<10)
			r.GPU.Count = min(selectOne(c.rng, 1, 2, 4), 8-gpus)
			gpus += r.GPU.Count
			c.tryPlace(r, repack.Item{StopFirst: true, Priority: c.rng.IntN(3), Cost: 0.001 * float64(r.GPU.Count)}, id)
		}
		for job := 0; pool == "batch" && index%20 == 1 && job < 12; job++ {
			r := newRequest(pool, 250, 512)
			r.Labels = map[string]string{"job": fmt.Sprint(name, "-", job)}
			c.tryPlace(r, repack.Item{Pinned: true, Preemptible: true}, id)
		}
	}
}

// tryPlace places r on node if it fits, and reports whether it did.
func (c *mixedCluster) tryPlace(r fit.Request, item repack.Item, node fit.NodeID) bool {
	shape := must(c.Compile(r))
	if !c.Fits(shape, node) {
		mustSucceed(c.Forget(shape))
		return false
	}
	must(c.Place(fmt.Sprint("pod-", len(c.items)), shape, fit.Pick{Node: node}))
	c.items = append(c.items, item)
	if !item.Daemon {
		c.shapes = append(c.shapes, shape)
	}
	return true
}

// addWorkload generates one workload, and returns how many of its replicas it could place.
func (c *mixedCluster) addWorkload(app int) (placed int) {
	rng, name := c.rng, fmt.Sprint("app-", app)
	pool := selectOne(rng, append(slices.Repeat([]string{"general"}, 9), "batch")...)
	replicas := min(int(2/math.Pow(1-rng.Float64(), 0.85)), len(c.pools[pool])/2)
	milliCPU, memoryMiB := selectOne[int64](rng, 50, 100, 100, 200, 250, 250, 500, 500, 1000, 2000), selectOne[int64](rng, 128, 256, 512, 512, 1024, 2048, 4096)
	isLarge := app < 3
	if isLarge {
		pool, replicas, milliCPU = "general", len(c.pools["general"]), 250
	}
	base := newRequest(pool, milliCPU, memoryMiB)
	base.Labels = map[string]string{"app": name}
	own := []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{name}}}
	switch percentile := rng.IntN(100); {
	case percentile < 15 && !isLarge:
		base.AntiAffinity = []fit.Term{{Selector: own, TopologyKey: hostLabel}}
	case percentile < 65:
		base.Preferred = []fit.Preference{{Weight: -1, Term: fit.Term{Selector: own, TopologyKey: hostLabel}}}
	}
	if app%5 == 0 {
		base.Spread = []fit.Spread{{Selector: own, TopologyKey: zoneLabel, MaxSkew: 1}}
	}
	item := repack.Item{StopFirst: true, Workload: name, Handover: true, Priority: rng.IntN(3), Cost: 0.0001 * float64(rng.IntN(10))}
	isStateful, isResized := !isLarge && app%5 != 0 && rng.IntN(6) == 0, rng.IntN(10) < 3
	if app%2 == 0 {
		item.Budgets, c.options.Budgets[name] = []string{name}, max(1, replicas/10)
	}
	for ; placed < replicas; placed++ {
		r, ok := base, false
		if isResized {
			r.Resources = newRequest(pool, milliCPU*(700+rng.Int64N(600))/1000, memoryMiB*(700+rng.Int64N(600))/1000).Resources
		}
		for attempt := 0; attempt < 40 && !ok; attempt++ {
			node := selectOne(rng, c.pools[pool]...)
			if c.Balance(node, "cpu").Requested+r.Resources["cpu"] > c.limit[node.Index()] {
				continue
			}
			if zone, _ := c.Label(node, zoneLabel); isStateful {
				r.NodeSelector = map[string]string{poolLabel: pool, zoneLabel: zone}
			}
			ok = c.tryPlace(r, item, node)
		}
		if !ok {
			break
		}
	}
	workload := repack.Workload{HasBudget: app%2 == 0, Quorum: isStateful}
	if !isStateful {
		workload.MaxUnavailable = placed / 4
	}
	c.options.Workloads[name] = workload
	return placed
}

// newNodeTypes returns 72 priced types of 2 to 96 cores, in three zones.
func newNodeTypes() (types []repack.NodeType) {
	for _, cores := range []int64{2, 4, 8, 16, 32, 48, 64, 96} {
		for _, ratio := range []int64{2, 4, 8} {
			for zone := range 3 {
				types = append(types, repack.NodeType{Name: fmt.Sprintf("c%d-r%d-z%d", cores, ratio, zone), Price: float64(cores * (8 + ratio)), Node: fit.Node{
					Capacity: fit.Resources{"cpu": cores*1000 - 100, "memory": cores * ratio * 950 << 20, fit.Pods: 110},
					Labels:   map[string]string{zoneLabel: fmt.Sprint("zone-", zone), poolLabel: "general"}}})
			}
		}
	}
	return types
}

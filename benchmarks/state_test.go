package benchmarks

import (
	"fmt"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/score"
)

// A clusterInput is the caller's data for a cluster: nodes with three resources and four labels, 32
// requests, and an id for each of 8 placements per node. It is built before the measurement, so
// that its strings count toward neither time nor memory.
type clusterInput struct {
	nodes    []fit.Node
	requests []fit.Request
	ids      []string
}

const placementsPerNode = 8

// newClusterInput makes the third resource devices if gpus is set, and otherwise disk.
func newClusterInput(nodes int, gpus bool) *clusterInput {
	e, g := new(clusterInput), gen.New(1, 0)
	var sizes []fit.Resources
	for _, cores := range []int64{32, 64, 96} {
		sizes = append(sizes, fit.Resources{"cpu": 1000 * cores, "memory": cores << 32})
		if !gpus {
			sizes[len(sizes)-1]["ephemeral-storage"] = 1 << 40
		}
	}
	for i := range nodes {
		name, size := "node-"+strconv.Itoa(i), g.IntN(len(sizes))
		n := fit.Node{Name: name, Capacity: sizes[size], Labels: map[string]string{
			gen.Host: name, gen.Zone: strconv.Itoa(i % 3), gen.Rack: strconv.Itoa(i / 40), "type": strconv.Itoa(size)}}
		if gpus {
			n.GPUs = gpu.Devices{Count: 8, Model: "a100"}
		}
		e.nodes = append(e.nodes, n)
	}
	for i := range int64(32) {
		r := fit.Request{Resources: fit.Resources{"cpu": 100 + 100*i, "memory": (1 + i%8) << 29}}
		if gpus {
			r.GPU.Count = int(i % 2)
		} else {
			r.Resources["ephemeral-storage"] = 1 << 30
		}
		e.requests = append(e.requests, r)
	}
	for i := range nodes * placementsPerNode {
		e.ids = append(e.ids, "pod-"+strconv.Itoa(i))
	}
	return e
}

// clearLabelsAndIDs takes away the labels and the ids.
func (e *clusterInput) clearLabelsAndIDs() {
	clear(e.ids)
	for i := range e.nodes {
		e.nodes[i].Labels = nil
	}
}

// loadInto fills an empty cluster.
func (e *clusterInput) loadInto(b *testing.B, c *fit.Cluster) (nodes []fit.NodeID, shapes []fit.Shape) {
	nodes, err := c.AddNodes(e.nodes)
	require.NoError(b, err)
	for _, r := range e.requests {
		s, err := c.Compile(r)
		require.NoError(b, err)
		shapes = append(shapes, s)
	}
	g := gen.New(2, 0)
	for i, id := range e.ids {
		if _, err := c.Record(id, gen.One(g, shapes...), fit.Pick{Node: nodes[i/placementsPerNode]}); err != nil {
			b.Fatal(err)
		}
	}
	return nodes, shapes
}

// sizesForRun keeps only the first size under -short.
func sizesForRun(sizes ...int) []int {
	if testing.Short() {
		return sizes[:1]
	}
	return sizes
}

// BenchmarkLoad loads nodes, shapes and placements, and reports what stays on the heap.
func BenchmarkLoad(b *testing.B) {
	for _, kind := range []struct {
		name        string
		gpus, named bool
	}{{"third=disk/with=nothing", false, false}, {"third=gpus/with=nothing", true, false}, {"third=disk/with=labels+ids", false, true}, {"third=gpus/with=labels+ids", true, true}} {
		for _, nodes := range sizesForRun(5000, 50_000, 500_000) {
			b.Run(fmt.Sprintf("%s/nodes=%d", kind.name, nodes), func(b *testing.B) {
				e := newClusterInput(nodes, kind.gpus)
				if !kind.named {
					e.clearLabelsAndIDs()
				}
				before := heapInUse()
				var c *fit.Cluster
				for b.Loop() {
					c = fit.NewCluster()
					e.loadInto(b, c)
				}
				b.ReportMetric((heapInUse()-before)/float64(c.NumNodes()), "B/node")
				runtime.KeepAlive(c)
				runtime.KeepAlive(e)
			})
		}
	}
}

// timeCalls calls call with an increasing index: warm times untimed, and then timed.
func timeCalls(b *testing.B, name string, warm int, call func(i int) error) {
	b.Run(name, func(b *testing.B) {
		i := 0
		for ; i < warm; i++ {
			require.NoError(b, call(i))
		}
		b.ReportAllocs()
		for ; b.Loop(); i++ {
			if err := call(i); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func placeAndRelease(c *fit.Cluster, s fit.Shape, at fit.Pick) error {
	p, err := c.Place("new", s, at)
	if err != nil {
		return err
	}
	return c.Release(p)
}

func compileAndForget(c *fit.Cluster, r fit.Request) error {
	s, err := c.Compile(r)
	if err != nil {
		return err
	}
	return c.Forget(s)
}

// newSpreadRequest returns a request of an app that spreads over zones, one to a host.
func newSpreadRequest(app string) fit.Request {
	own := []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{app}}}
	return fit.Request{Resources: fit.Resources{"cpu": 10}, Labels: map[string]string{"app": app},
		Spread:       []fit.Spread{{Selector: own, TopologyKey: gen.Zone, MaxSkew: 2}},
		AntiAffinity: []fit.Term{{Selector: own, TopologyKey: gen.Host}}}
}

// BenchmarkChange times each kind of change to a loaded cluster of 5,000 nodes.
func BenchmarkChange(b *testing.B) {
	e, c := newClusterInput(5000, false), fit.NewCluster()
	nodes, shapes := e.loadInto(b, c)
	at := func(i int) int { return i * 7919 % len(nodes) }
	plain, related := fit.Request{Resources: fit.Resources{"cpu": 1, "memory": 1}}, newSpreadRequest("web")
	spare, usage := e.nodes[0], fit.Resources{"cpu": 1000, "memory": 1 << 30}
	spare.Name = "spare"
	var snapshot fit.Cluster

	timeCalls(b, "call=place+release", 1, func(i int) error { return placeAndRelease(c, shapes[i%8], fit.Pick{Node: nodes[at(i%5000)]}) })
	timeCalls(b, "call=checkpoint+place+rollback", 1, func(i int) error {
		cp := c.Checkpoint()
		if _, err := c.Place("new", shapes[i%8], fit.Pick{Node: nodes[at(i%5000)]}); err != nil {
			return err
		}
		return c.Rollback(cp)
	})
	timeCalls(b, "call=compile+forget/request=known", 1, func(i int) error { return compileAndForget(c, e.requests[i%32]) })
	timeCalls(b, "call=compile+forget/request=new", 1, func(int) error { return compileAndForget(c, plain) })
	timeCalls(b, "call=compile+forget/request=first-spread", 1, func(int) error { return compileAndForget(c, related) })
	_, err := c.Compile(newSpreadRequest("db"))
	require.NoError(b, err)
	timeCalls(b, "call=compile+forget/request=another-spread", 1, func(int) error { return compileAndForget(c, related) })
	timeCalls(b, "call=add+remove-node", 1, func(int) error {
		id, err := c.AddNode(spare)
		if err != nil {
			return err
		}
		return c.RemoveNode(id)
	})
	timeCalls(b, "call=update-node/spec=same", 1, func(i int) error { return c.UpdateNode(nodes[at(i%5000)], e.nodes[at(i%5000)]) })
	tainted, busy := make([]bool, len(nodes)), []fit.Taint{{Key: "busy", Effect: fit.PreferNoSchedule}}
	timeCalls(b, "call=update-node/spec=changed", 1, func(i int) error {
		n := at(i % 5000)
		spec := e.nodes[n]
		tainted[n] = !tainted[n]
		if tainted[n] {
			spec.Taints = busy
		}
		return c.UpdateNode(nodes[n], spec)
	})
	timeCalls(b, "call=copy", 1, func(int) error { c.CopyTo(&snapshot); return nil })
	timeCalls(b, "call=set-usage", 1, func(i int) error { return c.SetUsage(nodes[at(i%5000)], usage) })
}

// BenchmarkApps places and releases among 15,000 placements that belong to few apps
// or to many, each app with its own selector. App and node are drawn at random, so
// the processor's caches help no more than they would in a scheduler.
func BenchmarkApps(b *testing.B) {
	const placements = 15_000
	e := newClusterInput(5000, false)
	for _, apps := range sizesForRun(50, 5000) {
		c, shapes := fit.NewCluster(), make([]fit.Shape, apps)
		nodes, err := c.AddNodes(e.nodes)
		require.NoError(b, err)
		// Each app holds a run of nodes, which is even across the zones.
		replicas := placements / apps
		for app := range shapes {
			shapes[app], err = c.Compile(newSpreadRequest(strconv.Itoa(app)))
			require.NoError(b, err)
			first := app * 7919 % (len(nodes) - replicas)
			for _, n := range nodes[first : first+replicas] {
				_, err := c.Place("", shapes[app], fit.Pick{Node: n})
				require.NoError(b, err)
			}
		}
		type arrival struct {
			shape fit.Shape
			node  fit.NodeID
		}
		var arrivals []arrival
		for g := gen.New(3, 0); len(arrivals) < 50_000; {
			if a := (arrival{gen.One(g, shapes...), gen.One(g, nodes...)}); c.Fits(a.shape, a.node) {
				arrivals = append(arrivals, a)
			}
		}
		timeCalls(b, fmt.Sprint("apps=", apps), len(arrivals), func(i int) error {
			a := arrivals[i%len(arrivals)]
			return placeAndRelease(c, a.shape, fit.Pick{Node: a.node})
		})
	}
}

// BenchmarkScale decides and measures on very large clusters. A decision comes with
// a placement and a release. A first measurement has no running totals to use.
func BenchmarkScale(b *testing.B) {
	sizes := []int{50_000, 500_000}
	if testing.Short() {
		sizes = []int{5000}
	}
	for _, size := range sizes {
		b.Run(fmt.Sprint("nodes=", size), func(b *testing.B) {
			c := fit.NewCluster()
			nodes, shapes := newClusterInput(size, false).loadInto(b, c)
			for _, cache := range []struct {
				name  string
				bytes int
			}{{"scan", -1}, {"cached", 0}} {
				p, err := score.NewPlacer(c, score.MostAllocated(nil), score.Options{CacheBytes: cache.bytes})
				require.NoError(b, err)
				timeCalls(b, "task=decide/impl="+cache.name, 12*len(shapes), func(i int) error {
					pick, _ := p.Best(shapes[i%len(shapes)])
					return placeAndRelease(c, shapes[i%len(shapes)], pick)
				})
			}
			var usage fragment.Usage
			var space fragment.Space
			meter := fragment.NewMeter(c)
			measure := func() error {
				meter.Usage(&usage)
				return meter.Space(&space, shapes[len(shapes)-1])
			}
			timeCalls(b, "task=measure/impl=first", 1, func(int) error {
				meter.SetNodes(nil)
				return measure()
			})
			timeCalls(b, "task=measure/impl=running", 1, func(i int) error {
				if err := placeAndRelease(c, shapes[0], fit.Pick{Node: nodes[i%size]}); err != nil {
					return err
				}
				return measure()
			})
		})
	}
}

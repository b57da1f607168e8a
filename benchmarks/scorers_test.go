package benchmarks

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/score"
)

// A scorerCase is a way to use a placer that could be much slower than MostAllocated.
type scorerCase struct {
	name    string
	scorer  func(*fragment.Mix) score.Scorer
	options score.Options
	allow   func(fit.Shape, fit.NodeID) bool
	top     int

	shapes  int  // how many requests there are; each decision draws one
	fresh   bool // each decision has a request that was never seen before
	gpus    bool
	spread  bool // requests have Kubernetes' default soft spread
	idle    bool // the nodes are identical and empty
	reports bool // a node reports an unchanged status before each decision
}

func constantScorer(s score.Scorer) func(*fragment.Mix) score.Scorer {
	return func(*fragment.Mix) score.Scorer { return s }
}

// BenchmarkCliffs times a decision with its placement and a release on 5,000 nodes, and reports it
// as a multiple of the same under MostAllocated with 32 shapes. The two alternate, and each counts
// its fastest round, so that other load on the machine affects neither.
func BenchmarkCliffs(b *testing.B) {
	most := constantScorer(score.MostAllocated(nil))
	base := newChurnBenchmark(b, scorerCase{scorer: most, shapes: 32})
	for _, k := range []scorerCase{
		{name: "default", scorer: constantScorer(score.DefaultProfile()), shapes: 2000, fresh: true},
		{name: "default+spread", scorer: constantScorer(score.DefaultProfile()), shapes: 2000, fresh: true, spread: true},
		{name: "default+spread+huge-apps", scorer: constantScorer(score.DefaultProfile()), shapes: 32, spread: true},
		{name: "packing+spread", scorer: constantScorer(score.PackingProfile()), shapes: 2000, fresh: true, spread: true},
		{name: "waste", scorer: constantScorer(score.LeastWaste()), shapes: 2000, fresh: true},
		{name: "stranded", scorer: score.LeastStranded, shapes: 2000, fresh: true},
		{name: "stranded+gpus", scorer: score.LeastStranded, shapes: 2000, fresh: true, gpus: true},
		{name: "stranded+gpus+reports", scorer: score.LeastStranded, shapes: 32, gpus: true, reports: true},
		{name: "allow-half", scorer: most, shapes: 2000, allow: func(_ fit.Shape, n fit.NodeID) bool { return n.Index()&1 == 0 }},
		{name: "random-ties", scorer: constantScorer(score.LeastAllocated(nil)), shapes: 2000, idle: true, options: score.Options{RandomTies: true}},
		{name: "top10", scorer: most, shapes: 2000, top: 10},
	} {
		b.Run("case="+k.name, func(b *testing.B) {
			c := newChurnBenchmark(b, k)
			actual, baseline := c.timeRound(b), base.timeRound(b)
			for b.Loop() {
				actual, baseline = min(actual, c.timeRound(b)), min(baseline, base.timeRound(b))
			}
			b.ReportMetric(float64(actual)/roundLength, "ns/op")
			b.ReportMetric(float64(actual)/float64(baseline), "x-MostAllocated")
		})
	}
}

// A churnBenchmark keeps a cluster about 60% full while it places requests.
type churnBenchmark struct {
	scorerCase
	*gen.Gen
	cluster *fit.Cluster
	placer  *score.Placer
	nodes   []fit.NodeID
	status  fit.Node // of the first
	known   []fit.Shape
	running []fit.Placement
	ranked  []score.Ranked
	apps    int
}

const roundLength = 200

func newChurnBenchmark(b *testing.B, k scorerCase) *churnBenchmark {
	c := &churnBenchmark{scorerCase: k, Gen: gen.New(9, 0), cluster: fit.NewCluster()}
	for range k.shapes {
		c.known = append(c.known, c.compileApp(b))
	}
	mix := fragment.NewMix(c.cluster, fragment.MixOptions{})
	for _, s := range c.known {
		require.NoError(b, mix.Add(s, 1))
	}
	nodes := 5000
	if testing.Short() {
		nodes = 200
	}
	for i := range nodes {
		c.addNode(b, i)
	}
	c.status, _ = c.cluster.Node(c.nodes[0])
	var err error
	c.placer, err = score.NewPlacer(c.cluster, k.scorer(mix), k.options)
	require.NoError(b, err)
	c.placer.SetFilter(fit.Filter{Allow: k.allow})
	for range 10 {
		c.timeRound(b)
	}
	return c
}

func (c *churnBenchmark) addNode(b *testing.B, i int) {
	name, cores, gibPerCore := fmt.Sprint("node-", i), int64(32), int64(4)
	n := fit.Node{Name: name, Labels: map[string]string{gen.Host: name, gen.Zone: fmt.Sprint(i % 3)}}
	if c.gpus {
		n.GPUs = gpu.Devices{Count: 2 << c.IntN(3)}
		cores = int64(n.GPUs.Count) * gen.One[int64](c.Gen, 12, 16, 32)
	} else if !c.idle {
		cores, gibPerCore = 8<<c.IntN(3), 2<<c.IntN(3)
	}
	n.Capacity = fit.Resources{"cpu": 1000 * cores, "memory": cores * gibPerCore << 30, fit.Pods: 110}
	id, err := c.cluster.AddNode(n)
	require.NoError(b, err)
	c.nodes = append(c.nodes, id)
	for goal, tries := cores*(300+c.Int64N(600)), 0; !c.idle && tries < 100 && c.cluster.Balance(id, "cpu").Requested < goal; tries++ {
		if p, err := c.cluster.Place("", gen.One(c.Gen, c.known...), fit.Pick{Node: id}); err == nil {
			c.running = append(c.running, p)
		}
	}
}

// compileApp returns the shape of a new app.
func (c *churnBenchmark) compileApp(b *testing.B) fit.Shape {
	c.apps++
	cpu := (50 + c.Int64N(50)) << c.IntN(5)
	var r fit.Request
	if c.gpus {
		r.GPU = gen.One(c.Gen, gpu.Request{Share: 50 * (1 + c.IntN(18))}, gpu.Request{Count: 1}, gpu.Request{Count: 1 << c.IntN(4)})
		cpu = int64(r.GPU.Count*gpu.Whole+r.GPU.Share) * (3 + c.Int64N(10))
	}
	r.Resources = fit.Resources{"cpu": cpu, "memory": cpu * (1000 + c.Int64N(5000)) << 10}
	if c.spread {
		app := fmt.Sprint("app-", c.apps)
		own := []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{app}}}
		r.Labels = map[string]string{"app": app}
		r.Spread = []fit.Spread{{Selector: own, TopologyKey: gen.Host, MaxSkew: 3, Soft: true}, {Selector: own, TopologyKey: gen.Zone, MaxSkew: 5, Soft: true}}
	}
	s, err := c.cluster.Compile(r)
	require.NoError(b, err)
	return s
}

// timeRound returns the time that roundLength decisions take, without compiling their requests.
func (c *churnBenchmark) timeRound(b *testing.B) time.Duration {
	var shapes [roundLength]fit.Shape
	for i := range shapes {
		shapes[i] = gen.One(c.Gen, c.known...)
		if c.fresh {
			shapes[i] = c.compileApp(b)
			defer func() { require.NoError(b, c.cluster.Forget(shapes[i])) }()
		}
	}
	start := time.Now()
	for _, s := range shapes {
		if err := c.placeAndReleaseRandom(s); err != nil {
			b.Fatal(err)
		}
	}
	return time.Since(start)
}

// placeAndReleaseRandom places a shape, if it fits, and then releases a random placement.
func (c *churnBenchmark) placeAndReleaseRandom(s fit.Shape) error {
	if c.reports {
		if err := c.cluster.UpdateNode(c.nodes[0], c.status); err != nil {
			return err
		}
	}
	c.ranked = c.placer.AppendTop(c.ranked[:0], s, max(c.top, 1))
	if len(c.ranked) == 0 {
		return nil
	}
	p, err := c.cluster.Place("", s, c.ranked[0].Pick)
	if err != nil {
		return err
	}
	if len(c.running) > 0 {
		i := c.IntN(len(c.running))
		p, c.running[i] = c.running[i], p
	}
	return c.cluster.Release(p)
}

// BenchmarkCharts loads one chart into each of many namespaces: three replicas that are
// labelled app=web, and keep to different hosts.
func BenchmarkCharts(b *testing.B) {
	for _, namespaces := range sizesForRun(1000, 10_000, 100_000) {
		b.Run(fmt.Sprint("namespaces=", namespaces), func(b *testing.B) {
			web := []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{"web"}}}
			r := fit.Request{Labels: map[string]string{"app": "web"}, AntiAffinity: []fit.Term{{Selector: web, TopologyKey: gen.Host}}}
			e := newClusterInput(1000, false)
			for b.Loop() {
				c := fit.NewCluster()
				nodes, err := c.AddNodes(e.nodes)
				require.NoError(b, err)
				for i := range 3 * namespaces {
					r.Namespace = fmt.Sprint("tenant-", i/3)
					s, err := c.Compile(r)
					if err == nil {
						_, err = c.Place("", s, fit.Pick{Node: nodes[i%len(nodes)]})
					}
					require.NoError(b, err)
				}
			}
		})
	}
}

package fragment_test

import (
	"fmt"
	"math/rand"
	"slices"
	"testing"

	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/proptest"
)

// forSeeds checks a property, which fails by way of t, on seeds from a fixed stream.
func forSeeds(t *testing.T, runs int, property func(t *testing.T, seed int64)) {
	parameters := proptest.NewParameters(1)
	parameters.MinSuccessfulTests, parameters.MaxShrinkCount = runs, 0
	result := prop.ForAllNoShrink(func(seed int64) bool {
		return t.Run(fmt.Sprint(seed), func(t *testing.T) { property(t, seed) })
	}, gen.Int64Range(0, 1<<30)).Check(parameters)
	require.True(t, result.Passed())
}

// A randomCluster is a random cluster. Amounts of CPU and memory are multiples of its unit.
type randomCluster struct {
	fixture
	*rand.Rand
	unit      int64
	relations bool
	named     int
}

func newRandomCluster(t testing.TB, seed, unit int64) *randomCluster {
	w := &randomCluster{fixture: newFixture(t), Rand: rand.New(rand.NewSource(seed)), unit: unit}
	w.relations = w.oneIn(3)
	return w
}

func (w *randomCluster) oneIn(in int) bool { return w.Intn(in) == 0 }

func (w *randomCluster) randomNode() fit.Node {
	w.named++
	name := fmt.Sprint("node", w.named)
	n := fit.Node{
		Name:     name,
		Capacity: fit.Resources{"cpu": w.Int63n(17) * 2 * w.unit, "memory": w.Int63n(33) * 2 * w.unit, fit.Pods: 2 + w.Int63n(8)},
		Labels:   map[string]string{"host": name},
		Cordoned: w.oneIn(12),
	}
	if !w.oneIn(5) {
		n.Labels["zone"] = fmt.Sprint(w.Intn(3))
	}
	if w.oneIn(6) {
		n.Taints = []fit.Taint{{Key: "special", Effect: fit.NoSchedule}}
	}
	if w.oneIn(20) {
		n.Capacity["disk"] = w.Int63n(9)
	}
	if w.oneIn(2) {
		n.GPUs = gpu.Devices{Count: 1 + w.Intn(8), Model: fmt.Sprint(w.Intn(2))}
		if w.oneIn(15) {
			n.GPUs.Count = gpu.MaxDevices + 1
		}
	}
	if w.oneIn(5) {
		n.Limits = map[string]fit.Limit{"cpu": {Overcommit: 200}, "memory": {Ceiling: 50}}
	}
	return n
}

func (w *randomCluster) randomRequest() fit.Request {
	r := fit.Request{Resources: fit.Resources{"cpu": w.Int63n(7) * w.unit, "memory": w.Int63n(9) * w.unit}}
	switch w.Intn(4) {
	case 0:
		r.GPU.Count = 1 << w.Intn(3)
	case 1:
		r.GPU.Share = 100 + 50*w.Intn(17)
	}
	if r.GPU.Count+r.GPU.Share > 0 && w.oneIn(3) {
		r.GPU.Models = []string{"0"}
	}
	switch w.Intn(16) {
	case 0, 1:
		r.NodeSelector = map[string]string{"zone": "0"}
	case 2, 3:
		r.Tolerations = []fit.Toleration{{AnyValue: true}}
	case 4:
		r.Waive = fit.RuleHeadroom
	case 5:
		r.Constraints = []fit.Constraint{{Reason: "volume", Terms: []fit.NodeTerm{{Labels: []fit.Requirement{{Key: "zone", Operator: fit.Exists}}}}}}
	case 6:
		r.NodeAffinity = []fit.NodeTerm{{Names: []string{"node1", "node2", "node3"}}}
	case 7:
		r.Unchecked = []string{"memory"}
	case 8:
		r.Resources["disk"] = 2
	case 9:
		r.NodeName = "node2"
	}
	if w.relations {
		r.Labels = map[string]string{"app": fmt.Sprint(w.Intn(4))}
		own := []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{r.Labels["app"]}}}
		switch w.Intn(12) {
		case 0:
			r.Ports = []fit.Port{{Number: 80}}
		case 1:
			r.AntiAffinity = []fit.Term{{Selector: own, TopologyKey: "host"}}
		case 2:
			r.AntiAffinity = []fit.Term{{Selector: own, TopologyKey: "zone"}}
		case 3:
			r.Spread = []fit.Spread{{Selector: own, TopologyKey: "zone", MaxSkew: 1}}
		case 4:
			r.Affinity = []fit.Term{{Selector: own, TopologyKey: "zone"}}
		}
	}
	return r
}

func (w *randomCluster) anyNode() fit.NodeID {
	nodes := slices.Collect(w.Nodes())
	return nodes[w.Intn(len(nodes))]
}

// placeRandomRequest puts a request on a node if it fits, and now and then even if it does not.
func (w *randomCluster) placeRandomRequest(n fit.NodeID) {
	if s := w.compileShape(w.randomRequest()); w.oneIn(8) || w.Fits(s, n) {
		_, err := w.Record("", s, fit.Pick{Node: n})
		require.NoError(w.t, err)
	}
}

func (w *randomCluster) addNodes(nodes int) *randomCluster {
	for range nodes {
		n := w.addNode(w.randomNode())
		for range w.Intn(5) {
			w.placeRandomRequest(n)
		}
		if w.oneIn(6) {
			w.setRandomUsage(n)
		}
	}
	return w
}

func (w *randomCluster) setRandomUsage(n fit.NodeID) {
	require.NoError(w.t, w.SetUsage(n, fit.Resources{"memory": w.Int63n(20) * w.unit}))
}

// mutate makes one change of any kind.
func (w *randomCluster) mutate() {
	n := w.anyNode()
	switch w.Intn(14) {
	case 0:
		w.addNodes(1 + w.Intn(2)*w.Intn(40))
	case 1:
		if w.NumNodes() > 1 {
			require.NoError(w.t, w.RemoveNode(n))
		}
	case 2:
		spec := w.randomNode()
		spec.Name = w.NodeName(n)
		require.NoError(w.t, w.UpdateNode(n, spec))
	case 3:
		require.NoError(w.t, w.SetCordoned(n, w.oneIn(2)))
	case 4:
		w.setRandomUsage(n)
	case 5:
		require.NoError(w.t, w.SetLimit("cpu", fit.Limit{Ceiling: 50 * w.Intn(2)}))
	case 6:
		before := w.Checkpoint()
		w.mutate()
		require.NoError(w.t, w.Rollback(before))
	case 7, 8, 9:
		for p := range w.Placements(n) {
			require.NoError(w.t, w.Release(p))
		}
	default:
		w.placeRandomRequest(n)
	}
}

// randomPool returns some of the nodes, or nil for all, and a list of them.
func (w *randomCluster) randomPool() (*fit.NodeSet, []fit.NodeID) {
	if w.oneIn(2) {
		return nil, slices.Collect(w.Nodes())
	}
	set, from, rarity := new(fit.NodeSet), w.Intn(w.NumNodes()), 1+w.Intn(3)
	for n := range w.Nodes() {
		if n.Index() >= from && w.oneIn(rarity) {
			set.Add(n)
		}
	}
	return set, slices.Collect(set.All())
}

package benchmarks

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/model"
	"github.com/snug/snug/score"
)

// A churnSimulation simulates months of scheduling on a cluster of constant size. No node, label,
// taint, shape or placement id is used twice. The model receives every change, and never reads the
// cluster.
type churnSimulation struct {
	b *testing.B
	g *gen.Gen
	c *fit.Cluster
	m *model.Cluster

	snapshot fit.Cluster
	placers  []*score.Placer
	meter    *fragment.Meter
	space    fragment.Space

	shapes   [64]fit.Shape
	requests [64]*fit.Request
	names    int
	placed   int
}

const churnNodes = 128

func newChurnSimulation(b *testing.B) *churnSimulation {
	h := &churnSimulation{b: b, g: gen.New(1, gen.Scalars|gen.GPUs|gen.Selectors|gen.Taints|gen.Limits|gen.Waivers), c: fit.NewCluster(), m: new(model.Cluster)}
	h.meter = fragment.NewMeter(h.c)
	for _, scorer := range []score.Scorer{score.MostAllocated(nil), score.LeastWaste(), score.PackingProfile()} {
		p, err := score.NewPlacer(h.c, scorer, score.Options{})
		h.requireNoError(err)
		h.placers = append(h.placers, p)
	}
	for range churnNodes {
		h.addNode()
	}
	for i := range h.shapes {
		h.compileShape(i)
	}
	return h
}

func (h *churnSimulation) requireNoError(err error) {
	if err != nil {
		h.b.Fatal(err)
	}
}

func (h *churnSimulation) newName() string {
	h.names++
	return "u" + strconv.Itoa(h.names)
}

func (h *churnSimulation) newNodeSpec(name string) fit.Node {
	spec := h.g.NodeNamed(name)
	spec.Labels[h.newName()], spec.Labels["image"] = "", h.newName()
	if h.g.OneIn(16) {
		spec.Taints = append(spec.Taints, fit.Taint{Key: h.newName(), Effect: fit.NoSchedule})
	}
	if h.g.OneIn(32) {
		spec.Capacity[h.newName()] = 1
	}
	return spec
}

func (h *churnSimulation) addNode() {
	spec := h.newNodeSpec(h.newName())
	id, err := h.c.AddNode(spec)
	h.requireNoError(err)
	h.m.Add(spec).Handle = id
}

func (h *churnSimulation) compileShape(i int) {
	r, app := h.g.Request(), h.newName()
	r.Labels = map[string]string{"release": app}
	own := []fit.Requirement{{Key: "release", Operator: fit.In, Values: []string{app}}}
	switch h.g.IntN(8) {
	case 0:
		r.AntiAffinity = []fit.Term{{Selector: own, TopologyKey: gen.Host}}
	case 1:
		r.Spread = []fit.Spread{{Selector: own, TopologyKey: gen.Zone, MaxSkew: 1}}
	case 2:
		r.NodeAffinity = []fit.NodeTerm{{Labels: []fit.Requirement{{Key: h.newName(), Operator: fit.NotIn, Values: []string{app}}}}}
	case 3:
		r.Affinity, r.Ports = []fit.Term{{Selector: own, TopologyKey: gen.Rack}}, []fit.Port{{Number: 1 + h.names%65535}}
	case 4:
		r.Spread = []fit.Spread{{Selector: own, TopologyKey: gen.Host, MaxSkew: 3, Soft: true}}
		r.Preferred = []fit.Preference{{Weight: 1, Term: fit.Term{Selector: own, TopologyKey: gen.Zone}}}
	}
	s, err := h.c.Compile(r)
	h.requireNoError(err)
	h.shapes[i], h.requests[i] = s, &r
}

func (h *churnSimulation) placeShape(i int) {
	pick, ok := gen.One(h.g, h.placers...).Best(h.shapes[i])
	if !ok {
		return
	}
	n, id := h.m.Nodes[slices.IndexFunc(h.m.Nodes, func(n *model.Node) bool { return n.Handle == pick.Node })], h.newName()
	if h.placed++; h.placed%500 == 0 && !h.m.Allows(h.requests[i], n, pick.GPUs) {
		h.b.Fatalf("the model refuses %+v on %s", h.requests[i], n.Name)
	}
	p, err := h.c.Place(id, h.shapes[i], pick)
	h.requireNoError(err)
	n.Record(id, h.requests[i], pick.GPUs).Handle = p
}

// changeAndRollBack makes one change of each kind and rolls them back, without updating the model.
func (h *churnSimulation) changeAndRollBack(n *model.Node, s fit.Shape) {
	cp := h.c.Checkpoint()
	added, err := h.c.AddNode(h.newNodeSpec(h.newName()))
	h.requireNoError(err)
	_, err = h.c.Record(h.newName(), s, fit.Pick{Node: added})
	h.requireNoError(err)
	h.requireNoError(h.c.RemoveNode(n.Handle))
	h.requireNoError(h.c.Rollback(cp))
}

func (h *churnSimulation) applyRandomOperation() {
	n, i := gen.One(h.g, h.m.Nodes...), h.g.IntN(len(h.shapes))
	switch roll := h.g.IntN(1000); {
	case roll < 400:
		h.placeShape(i)
	case roll < 550:
		id := h.newName()
		p, err := h.c.Record(id, h.shapes[i], fit.Pick{Node: n.Handle})
		h.requireNoError(err)
		n.Record(id, h.requests[i], gpu.Grant{}).Handle = p
	case roll < 850:
		if len(n.Placements) > 0 {
			p := gen.One(h.g, n.Placements...)
			h.requireNoError(h.c.Release(p.Handle))
			n.Release(p)
		}
	case roll < 900:
		h.requireNoError(h.c.Forget(h.shapes[i]))
		h.compileShape(i)
	case roll < 930:
		h.requireNoError(h.c.RemoveNode(n.Handle))
		h.m.Remove(n)
		h.addNode()
	case roll < 950:
		n.Update(h.newNodeSpec(n.Name))
		h.requireNoError(h.c.UpdateNode(n.Handle, n.Node))
	case roll < 975:
		usage := h.g.Usage(n.Node)
		n.SetUsage(usage)
		h.requireNoError(h.c.SetUsage(n.Handle, usage))
	case roll < 990:
		h.changeAndRollBack(n, h.shapes[i])
	case roll < 999:
		h.requireNoError(h.meter.Space(&h.space, h.shapes[i]))
	default:
		h.c.CopyTo(&h.snapshot)
	}
}

// BenchmarkChurn fails if the heap grows after the first tenth of the run, or if
// the cluster then differs from the model. Its time includes the model's.
func BenchmarkChurn(b *testing.B) {
	operations := 10_000_000
	if testing.Short() {
		operations = 50_000
	}
	b.Run(fmt.Sprint("operations=", operations), func(b *testing.B) {
		for range b.N {
			start := heapInUse()
			h := newChurnSimulation(b)
			var heap []float64
			for range 10 {
				for range operations / 10 {
					h.applyRandomOperation()
				}
				heap = append(heap, (heapInUse()-start)/1e6)
				require.NoError(b, h.m.Diff(h.c))
				require.NoError(b, (*state.Cluster)(h.c).Verify())
			}
			b.Logf("heap in MB after each tenth: %.2f; %d names used; %d placed by a placer; %d placements at the end", heap, h.names, h.placed, h.c.NumPlacements())
			b.ReportMetric(heap[0], "first-MB")
			b.ReportMetric(heap[9], "last-MB")
			if !testing.Short() { // a short run ends before the buffers reach their peaks
				require.Less(b, heap[9], 1.25*heap[0])
			}
		}
	})
}

package fragment_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
)

const gib = 1 << 30

// A fixture is a cluster whose set-up calls must succeed.
type fixture struct {
	*fit.Cluster
	t testing.TB
}

func newFixture(t testing.TB) fixture { return fixture{fit.NewCluster(), t} }

func (b fixture) addNode(n fit.Node) fit.NodeID {
	if n.Name == "" {
		n.Name = fmt.Sprint("n", b.NumNodes())
	}
	id, err := b.AddNode(n)
	require.NoError(b.t, err)
	return id
}

func (b fixture) compileShape(r fit.Request) fit.Shape {
	s, err := b.Compile(r)
	require.NoError(b.t, err)
	return s
}

func (b fixture) recordPlacement(n fit.NodeID, r fit.Request, devices ...int) fit.Placement {
	p, err := b.Record("", b.compileShape(r), fit.Pick{Node: n, GPUs: gpu.Grant{Devices: gpu.SetOf(devices...)}})
	require.NoError(b.t, err)
	return p
}

func (b fixture) measureSpace(r fit.Request) *fragment.Space {
	var s fragment.Space
	require.NoError(b.t, fragment.NewMeter(b.Cluster).Space(&s, b.compileShape(r)))
	return &s
}

func (b fixture) measureUsage() *fragment.Usage {
	var u fragment.Usage
	fragment.NewMeter(b.Cluster).Usage(&u)
	return &u
}

func cpuRequest(n int64) fit.Request { return fit.Request{Resources: fit.Resources{"cpu": n}} }
func gpuRequest(n int) fit.Request   { return fit.Request{GPU: gpu.Request{Count: n}} }
func shareRequest(n int) fit.Request { return fit.Request{GPU: gpu.Request{Share: n}} }

func formatCauses(s *fragment.Space) (list []string) {
	for _, c := range s.Causes {
		list = append(list, fmt.Sprint(c.Nodes, " ", c.Rule, " ", c.Detail))
	}
	return list
}

func TestTwoFitAndTheRestIsStranded(t *testing.T) {
	b := newFixture(t)
	b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 4000}})
	s := b.measureSpace(cpuRequest(1500))
	assert.Equal(t, 2.0, s.Holes)
	assert.Equal(t, fragment.ResourceSpace{Name: "cpu", Free: 4000, Stranded: 1000, Largest: 4000}, s.Resource("cpu"))
	assert.Zero(t, s.Scatter)
}

func TestPooledCapacityExceedsHoles(t *testing.T) {
	b := newFixture(t)
	b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 6000, "memory": gib}})
	b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 1000, "memory": 24 * gib}})
	assert.Equal(t, &fragment.Space{
		Pooled: 1, Scatter: 1,
		Resources: []fragment.ResourceSpace{{"cpu", 7000, 7000, 1000}, {"memory", 25 * gib, 25 * gib, gib}},
		Causes: []fragment.Cause{
			{fit.RuleResources, "cpu", 1, []float64{1000, 24 * gib}},
			{fit.RuleResources, "memory", 1, []float64{6000, gib}},
		},
	}, b.measureSpace(fit.Request{Resources: fit.Resources{"cpu": 4000, "memory": 8 * gib}}))
}

func TestSpreadAgainstPacked(t *testing.T) {
	for name, expected := range map[string]struct {
		node                                    func(pod int) int
		holes, stranded, largest, loss, density float64
		empty                                   int
	}{
		"spread": {func(pod int) int { return pod % 10 }, 0, 48_000, 5000, 0.125, 0.4, 0},
		"packed": {func(pod int) int { return pod / 8 }, 6, 0, 8000, 0.25, 1, 6},
	} {
		t.Run(name, func(t *testing.T) {
			b := newFixture(t)
			var nodes []fit.NodeID
			for range 10 {
				nodes = append(nodes, b.addNode(fit.Node{GPUs: gpu.Devices{Count: 8}}))
			}
			for pod := range 32 {
				b.recordPlacement(nodes[expected.node(pod)], gpuRequest(1))
			}
			s, u := b.measureSpace(gpuRequest(8)), b.measureUsage()
			assert.Equal(t, expected.holes, s.Holes)
			assert.Equal(t, fragment.ResourceSpace{fit.GPU, 48_000, expected.stranded, expected.largest}, s.Resource(fit.GPU))
			assert.Equal(t, expected.stranded, s.GPUFragmentation)
			assert.Equal(t, 1-expected.holes/6, s.Scatter)
			assert.Equal(t, 10.0, s.Hosts)
			assert.Equal(t, fragment.Loss{"n0", 32 * expected.loss, expected.loss}, fragment.NewMeter(b.Cluster).WorstLoss(fit.Pods, ""))
			assert.Equal(t, expected.empty, u.Empty)
			assert.Equal(t, 0.4, u.Resource(fit.GPU).Utilization)
			assert.Equal(t, expected.density, u.Resource(fit.GPU).Density)
		})
	}
}

func TestTwoHalvesAreNoWholeDevice(t *testing.T) {
	b := newFixture(t)
	n := b.addNode(fit.Node{GPUs: gpu.Devices{Count: 2}})
	b.recordPlacement(n, shareRequest(500), 0)
	b.recordPlacement(n, shareRequest(400), 1)
	s := b.measureSpace(gpuRequest(1))
	assert.Equal(t, []float64{0, 1, 1100, 600}, []float64{s.Holes, s.Pooled, s.GPUFragmentation, s.Resource(fit.GPU).Largest})
	assert.Equal(t, []string{fmt.Sprint("1 ", fit.RuleGPUs, " ", fit.GPU)}, formatCauses(s))

	s = b.measureSpace(shareRequest(550))
	assert.Equal(t, []float64{1, 2, 500, 550}, []float64{s.Holes, s.Pooled, s.GPUFragmentation, s.Resource(fit.GPU).Stranded})
}

func TestMIGInstancesAreHoles(t *testing.T) {
	b := newFixture(t)
	table, err := gpu.NewMIG([]gpu.Profile{{Name: "1g", Slices: 1, Starts: []int{0, 1, 2, 3}}, {Name: "2g", Slices: 2, Starts: []int{0, 2}}}, gpu.MIGOptions{Repartition: true})
	require.NoError(t, err)
	n := b.addNode(fit.Node{GPUs: gpu.Devices{Count: 1, MIG: table}})
	b.addNode(fit.Node{GPUs: gpu.Devices{Count: 1}})
	for _, slices := range []uint8{0b0010, 0b0100} {
		_, err := b.Record("", b.compileShape(fit.Request{GPU: gpu.Request{Profile: "1g"}}), fit.Pick{Node: n, GPUs: gpu.Grant{Devices: 1, Slices: slices}})
		require.NoError(t, err)
	}
	s := b.measureSpace(fit.Request{GPU: gpu.Request{Profile: "2g"}})
	assert.Equal(t, []float64{0, 1, 1, 1500}, []float64{s.Holes, s.Pooled, s.Hosts, s.Resource(fit.GPU).Stranded})
	s = b.measureSpace(fit.Request{GPU: gpu.Request{Profile: "1g"}})
	assert.Equal(t, []float64{2, 2, 1000, 1000}, []float64{s.Holes, s.Pooled, s.Resource(fit.GPU).Stranded, s.GPUFragmentation})
	assert.Equal(t, 500.0, b.measureSpace(shareRequest(100)).GPUFragmentation, "a cut card takes no shares")
}

func TestEmptyFullAndOvercommitted(t *testing.T) {
	b := newFixture(t)
	assert.Equal(t, &fragment.Usage{}, b.measureUsage())
	assert.Equal(t, &fragment.Space{}, b.measureSpace(cpuRequest(1)))
	assert.Zero(t, fragment.NewMeter(nil).WorstLoss(fit.Pods, "zone"))

	n := b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 4, "memory": 8}})
	assert.Equal(t, fragment.ResourceUsage{Name: "cpu", Capacity: 4, Free: 4}, b.measureUsage().Resource("cpu"))
	assert.Zero(t, fragment.NewMeter(b.Cluster).WorstLoss("cpu", ""))

	for _, requested := range []float64{4, 8} {
		b.recordPlacement(n, cpuRequest(4))
		u, s := b.measureUsage(), b.measureSpace(cpuRequest(1))
		assert.Equal(t, fragment.ResourceUsage{"cpu", 4, requested, 0, 0, requested / 4, requested / 4}, u.Resource("cpu"))
		assert.Equal(t, 0.5, u.Imbalance)
		assert.Equal(t, []float64{0, 0, 0, 8}, []float64{s.Holes, s.Scatter, s.Resource("cpu").Stranded, s.Resource("memory").Stranded})
	}
}

func TestIdleCountsLaterPlacementsAtTheirRequests(t *testing.T) {
	b := newFixture(t)
	n := b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 20}})
	b.recordPlacement(b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 20}}), cpuRequest(9))
	b.recordPlacement(n, cpuRequest(8))
	require.NoError(t, b.SetUsage(n, fit.Resources{"cpu": 3}))
	b.recordPlacement(n, cpuRequest(4))
	assert.Equal(t, 5.0, b.measureUsage().Resource("cpu").Idle)
	require.NoError(t, b.SetUsage(n, fit.Resources{"cpu": 15}))
	assert.Zero(t, b.measureUsage().Resource("cpu").Idle)
}

func TestHugeAmountsDoNotWrap(t *testing.T) {
	b := newFixture(t)
	for range 200 {
		b.recordPlacement(b.addNode(fit.Node{Capacity: fit.Resources{"cpu": math.MaxInt64}}), cpuRequest(1<<62))
	}
	assert.InEpsilon(t, 200*math.Pow(2, 63), b.measureUsage().Resource("cpu").Capacity, 1e-15)
	assert.InDelta(t, 0.5, b.measureUsage().Resource("cpu").Utilization, 1e-15)
	assert.Equal(t, 200.0, b.measureSpace(cpuRequest(1<<61)).Holes)
	assert.Zero(t, b.measureSpace(cpuRequest(math.MaxInt64)).Holes)
	assert.Equal(t, 200.0*(math.MaxInt32-1), b.measureSpace(cpuRequest(1)).Holes)

	unchecked := cpuRequest(1 << 61)
	unchecked.Unchecked = []string{"cpu"}
	assert.Zero(t, b.measureSpace(unchecked).Resource("cpu").Stranded)
}

func TestRulesBetweenPlacements(t *testing.T) {
	b := newFixture(t)
	for i := range 4 {
		labels := map[string]string{"host": fmt.Sprint(i), "zone": fmt.Sprint(i / 2)}
		b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 8}, Labels: labels})
	}
	apart := func(key string) fit.Request {
		r := cpuRequest(1)
		r.Namespace, r.AntiAffinity = key, []fit.Term{{TopologyKey: key}}
		return r
	}
	s := b.measureSpace(apart("host"))
	assert.Equal(t, []float64{4, 4, 28}, []float64{s.Holes, s.Pooled, s.Resource("cpu").Stranded})
	assert.Equal(t, []string{fmt.Sprint("4 ", fit.RuleAntiAffinity, " ")}, formatCauses(s))
	assert.False(t, s.UpperBound)
	assert.True(t, b.measureSpace(apart("zone")).UpperBound)

	// A placement on one node excludes another node, until it is released.
	plain := cpuRequest(1)
	plain.Namespace = "zone"
	meter, shape := fragment.NewMeter(b.Cluster), b.compileShape(plain)
	far := b.addNode(fit.Node{})
	for b.NumNodes() < 70 {
		far = b.addNode(fit.Node{Labels: map[string]string{"zone": "0"}})
	}
	holes := func() float64 { require.NoError(t, meter.Space(s, shape)); return s.Holes }
	assert.Equal(t, 32.0, holes())
	p := b.recordPlacement(far, apart("zone"))
	assert.Equal(t, 16.0, holes())
	require.NoError(t, b.Release(p))
	assert.Equal(t, 32.0, holes())
}

func TestStaleHandles(t *testing.T) {
	b := newFixture(t)
	n := b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 8}})
	meter, s := fragment.NewMeter(b.Cluster), b.measureSpace(cpuRequest(1))
	assert.ErrorIs(t, meter.Space(s, newFixture(t).compileShape(cpuRequest(1))), fit.ErrStale)
	assert.Zero(t, s.Holes)

	var u fragment.Usage
	meter.SetNode(n)
	meter.Usage(&u)
	assert.Equal(t, 1, u.Nodes)
	require.NoError(t, b.RemoveNode(n))
	b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 8}})
	meter.Usage(&u)
	assert.Zero(t, u.Nodes, "the new node has the old one's number, and is not it")
	meter.SetNode(fit.NodeID{})
	meter.Usage(&u)
	assert.Zero(t, u.Nodes)

	meter.SetNode(n)
	b.Reset()
	meter.Usage(&u)
	assert.Zero(t, u.Nodes)
}

func TestZeroMetersNameTheirConstructors(t *testing.T) {
	var m fragment.Meter
	err := m.Space(new(fragment.Space), fit.Shape{})
	require.ErrorContains(t, err, "NewMeter")
	assert.PanicsWithError(t, err.Error(), func() { m.Usage(new(fragment.Usage)) })
	assert.PanicsWithError(t, err.Error(), func() { m.WorstLoss("cpu", "") })
	_, err = new(fragment.GangMeter).AppendLevels(nil, fit.Shape{}, 1)
	assert.ErrorContains(t, err, "NewGangMeter")
}

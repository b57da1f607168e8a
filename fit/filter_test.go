package fit_test

import (
	"math"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/model"
)

// A fixture is a cluster on which setting up cannot fail.
type fixture struct {
	*fit.Cluster
	t *testing.T
}

func newFixture(t *testing.T) fixture { return fixture{fit.NewCluster(), t} }

func cpu(amount int64) fit.Resources { return fit.Resources{"cpu": amount} }

// addNode names a node that has no name, and labels it with its name.
func (b fixture) addNode(n fit.Node) fit.NodeID {
	b.t.Helper()
	if n.Name == "" {
		n.Name = "n" + strconv.Itoa(b.NumNodes())
	}
	if n.Labels == nil {
		n.Labels = map[string]string{}
	}
	n.Labels[gen.Host] = n.Name
	id, err := b.AddNode(n)
	require.NoError(b.t, err)
	return id
}

func (b fixture) compile(r fit.Request) fit.Shape {
	b.t.Helper()
	s, err := b.Compile(r)
	require.NoError(b.t, err)
	return s
}

func (b fixture) recordRequest(n fit.NodeID, r fit.Request) fit.Placement {
	b.t.Helper()
	p, err := b.Record("", b.compile(r), fit.Pick{Node: n})
	require.NoError(b.t, err)
	return p
}

// feasibleNames returns the names of the nodes that a request fits.
func (b fixture) feasibleNames(r fit.Request) (names []string) {
	var set fit.NodeSet
	b.Feasible(&set, b.compile(r))
	for id := range b.Nodes() {
		assert.Equal(b.t, b.Fits(b.compile(r), id), set.Has(id))
		if set.Has(id) {
			names = append(names, b.NodeName(id))
		}
	}
	return names
}

func (b fixture) explainText(r fit.Request) string {
	var why fit.Explanation
	b.Explain(&why, b.compile(r))
	return why.String()
}

// The clusters span several words of a bitset, and common labels earn one.
func TestFilterEqualsModelOnLargerClusters(t *testing.T) {
	var set fit.NodeSet
	for seed := range uint64(8) {
		g := gen.New(seed, gen.Ordinary|gen.Extremes*gen.Features(seed%2)|gen.Cards*gen.Features(seed/2%2))
		c, shapes := g.Cluster(60+g.IntN(90), 12, 3)
		m := model.FromCluster(c)
		require.NoError(t, m.Diff(c), "seed %d", seed)
		for _, s := range shapes {
			r, _ := c.Request(s)
			var expected []fit.NodeID
			for _, n := range m.Feasible(&r) {
				expected = append(expected, n.Handle)
			}
			c.Feasible(&set, s)
			require.Equal(t, expected, slices.Collect(set.All()), "seed %d: %+v", seed, r)
		}
	}
}

func TestOvercommittedNodeTakesOtherResources(t *testing.T) {
	b := newFixture(t)
	n := b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 4, "memory": 8}})
	b.recordRequest(n, fit.Request{Resources: cpu(6)})
	assert.Equal(t, fit.Balance{Capacity: 4, Requested: 6, Room: -2}, b.Balance(n, "cpu"))
	assert.NotEmpty(t, b.feasibleNames(fit.Request{Resources: fit.Resources{"memory": 8, "cpu": 0}}))
	assert.Empty(t, b.feasibleNames(fit.Request{Resources: fit.Resources{"memory": 1, "cpu": 1}}))
}

func TestHugeAmountsNeverWrap(t *testing.T) {
	b := newFixture(t)
	n := b.addNode(fit.Node{Capacity: fit.Resources{"memory": 100 << 50}})
	huge := fit.Request{Resources: fit.Resources{"memory": math.MaxInt64}}
	assert.Equal(t, "0/1 nodes are available: 1 Insufficient memory.", b.explainText(huge))
	assert.Equal(t, math.MaxInt32, b.Copies(b.compile(fit.Request{Resources: fit.Resources{"memory": 1}}), n))

	b.recordRequest(n, huge)
	assert.Empty(t, b.feasibleNames(huge))
	_, err := b.Record("", b.compile(fit.Request{Resources: fit.Resources{"memory": 1}}), fit.Pick{Node: n})
	require.ErrorIs(t, err, fit.ErrOverflow)
	assert.ErrorContains(t, err, `"memory" on node "n0"`)
	assert.ErrorIs(t, b.SetLimit("memory", fit.Limit{Overcommit: 10_000}), fit.ErrOverflow)
	assert.Equal(t, fit.Balance{Capacity: 100 << 50, Requested: math.MaxInt64, Room: 100<<50 - math.MaxInt64}, b.Balance(n, "memory"))
}

func TestScoredAmountsNeverWrap(t *testing.T) {
	b := newFixture(t)
	n, r := b.addNode(fit.Node{}), fit.Request{ScoreAs: cpu(1 << 62)}
	b.recordRequest(n, r)
	_, err := b.Place("", b.compile(r), fit.Pick{Node: n})
	assert.ErrorIs(t, err, fit.ErrOverflow)
}

func TestCeilingKeepsHeadroom(t *testing.T) {
	b := newFixture(t)
	b.recordRequest(b.addNode(fit.Node{Capacity: cpu(10)}), fit.Request{Resources: cpu(5)})
	require.NoError(t, b.SetLimit("cpu", fit.Limit{Ceiling: 80}))
	assert.Equal(t, "0/1 nodes are available: 1 Insufficient headroom for cpu.", b.explainText(fit.Request{Resources: cpu(4)}))
	assert.NotEmpty(t, b.feasibleNames(fit.Request{Resources: cpu(3)}))
	assert.NotEmpty(t, b.feasibleNames(fit.Request{Resources: cpu(4), Waive: fit.RuleHeadroom}))
	assert.Empty(t, b.feasibleNames(fit.Request{Resources: cpu(6), Waive: fit.RuleHeadroom}))

	require.NoError(t, b.SetLimit("cpu", fit.Limit{Ceiling: 90}))
	assert.NotEmpty(t, b.feasibleNames(fit.Request{Resources: cpu(4)}))
}

func TestCeilingReadsMeasuredUsage(t *testing.T) {
	b := newFixture(t)
	n := b.addNode(fit.Node{Capacity: cpu(10)})
	b.recordRequest(n, fit.Request{Resources: cpu(3)})
	require.NoError(t, b.SetLimit("cpu", fit.Limit{Ceiling: 80}))
	require.NoError(t, b.SetUsage(n, cpu(7)))
	assert.Empty(t, b.feasibleNames(fit.Request{Resources: cpu(2)}))
	assert.NotEmpty(t, b.feasibleNames(fit.Request{Resources: cpu(1)}))

	later := b.recordRequest(n, fit.Request{Resources: cpu(1)})
	assert.Empty(t, b.feasibleNames(fit.Request{Resources: cpu(1)}), "a later placement adds to the measurement")
	assert.True(t, b.FitsWithout(b.compile(fit.Request{Resources: cpu(1)}), n, []fit.Placement{later}))

	require.NoError(t, b.SetUsage(n, cpu(1)))
	assert.Equal(t, fit.Balance{Capacity: 10, Requested: 4, Measured: 1, Room: 4}, b.Balance(n, "cpu"))
}

func TestTwoHalvesAreNotOneDevice(t *testing.T) {
	b := newFixture(t)
	n := b.addNode(fit.Node{GPUs: gpu.Devices{Count: 2}})
	for device := range 2 {
		_, err := b.Place("", b.compile(fit.Request{GPU: gpu.Request{Share: 500}}), fit.Pick{Node: n, GPUs: gpu.Grant{Devices: gpu.SetOf(device)}})
		require.NoError(t, err)
	}
	assert.EqualValues(t, gpu.Whole, b.Balance(n, fit.GPU).Room)
	assert.Equal(t, "0/1 nodes are available: 1 node(s) had no suitable set of nvidia.com/gpu.", b.explainText(fit.Request{GPU: gpu.Request{Count: 1}}))
	assert.Empty(t, b.feasibleNames(fit.Request{GPU: gpu.Request{Share: 501}}))
}

func TestExplanationMatchesKubernetesMessages(t *testing.T) {
	b := newFixture(t)
	r := fit.Request{Resources: fit.Resources{"cpu": 2, "memory": 2}}
	assert.Equal(t, "no nodes available to schedule pods", b.explainText(r))
	for range 10 {
		b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 1, "memory": 2}})
	}
	b.addNode(fit.Node{Capacity: fit.Resources{"cpu": 1, fit.Pods: 0}})
	b.addNode(fit.Node{Cordoned: true, Taints: []fit.Taint{{Key: "k", Effect: fit.NoSchedule}}})
	b.addNode(fit.Node{Taints: []fit.Taint{{Key: "k", Effect: fit.NoExecute}}})
	b.addNode(fit.Node{Taints: []fit.Taint{{Key: "k", Effect: fit.NoSchedule}}})
	assert.Equal(t, "0/14 nodes are available: 1 Insufficient memory, 1 Too many pods, 1 node(s) were unschedulable, "+
		"11 Insufficient cpu, 2 node(s) had untolerated taint(s).", b.explainText(r))
	assert.Equal(t, "cordon|spread", (fit.RuleCordon | fit.RuleSpread).String())
}

func TestIntegerLabelsAtTheEdges(t *testing.T) {
	b := newFixture(t)
	const least, most = "-9223372036854775808", "9223372036854775807"
	for _, value := range []string{least, "0", most, "9223372036854775808", "1.5", ""} {
		b.addNode(fit.Node{Name: "=" + value, Labels: map[string]string{"size": value}})
	}
	with := func(op fit.Operator, bound string) []string {
		return b.feasibleNames(fit.Request{NodeAffinity: []fit.NodeTerm{{Labels: []fit.Requirement{{Key: "size", Operator: op, Values: []string{bound}}}}}})
	}
	assert.Empty(t, with(fit.Gt, most))
	assert.Empty(t, with(fit.Lt, least))
	assert.Equal(t, []string{"=0", "=" + most}, with(fit.Gt, least))
	assert.Equal(t, []string{"=" + least, "=0"}, with(fit.Lt, most))
}

func TestConcurrentQueries(t *testing.T) {
	c, shapes := gen.New(1, gen.Ordinary).Cluster(70, 16, 4)
	var shared fit.NodeSet
	c.Feasible(&shared, shapes[0])
	answers := func() (all []string) {
		var set fit.NodeSet
		var why fit.Explanation
		var snapshot fit.Cluster
		for _, s := range shapes {
			c.Feasible(&set, s)
			c.Explain(&why, s)
			copies := 0
			for id := range c.Nodes() {
				copies += min(c.Copies(s, id), 100)
				if c.FitsWithout(s, id, slices.Collect(c.Placements(id))) && shared.Has(id) {
					copies++
				}
			}
			// Copies share their shapes with the original, and may change meanwhile.
			c.CopyTo(&snapshot)
			for id := range set.All() {
				_, _ = snapshot.Place("", s, fit.Pick{Node: id})
			}
			assert.NoError(t, snapshot.Forget(s))
			all = append(all, why.String(), strconv.Itoa(copies), strconv.Itoa(snapshot.NumPlacements()))
		}
		assert.NoError(t, model.FromCluster(c).Diff(c))
		return all
	}
	expected := answers()
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			assert.Equal(t, expected, answers())
		})
	}
	readers.Wait()
}

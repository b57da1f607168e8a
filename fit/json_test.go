package fit_test

import (
	jsonv1 "encoding/json"
	"encoding/json/v2"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leanovate/gopter"
	gens "github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/model"
	"github.com/snug/snug/internal/testkit/proptest"
)

const encodableFeatures = gen.Ordinary | gen.Cards | gen.NUMA | gen.PlacementUsage

// roundTrip encodes and decodes value with version 1 or 2 of encoding/json.
func roundTrip[T any](t testing.TB, version int, value *T) *T {
	marshal, unmarshal := jsonv1.Marshal, jsonv1.Unmarshal
	if version == 2 {
		marshal = func(v any) ([]byte, error) { return json.Marshal(v) }
		unmarshal = func(data []byte, v any) error { return json.Unmarshal(data, v) }
	}
	data, err := marshal(value)
	require.NoError(t, err)
	decoded := new(T)
	require.NoError(t, unmarshal(data, decoded), "%s", data)
	return decoded
}

func encodeText(t testing.TB, value any) string {
	data, err := json.Marshal(value, json.Deterministic(true))
	require.NoError(t, err)
	return string(data)
}

// requireSameState checks that restored, whose handles differ, equals the model of original.
func requireSameState(t testing.TB, original, restored *fit.Cluster) {
	require.NoError(t, (*state.Cluster)(restored).Verify())
	expected, decoded := model.FromCluster(original), model.FromCluster(restored)
	require.Len(t, decoded.Nodes, len(expected.Nodes))
	for i, n := range expected.Nodes {
		other := decoded.Nodes[i]
		require.Equal(t, n.Handle.Index(), other.Handle.Index())
		require.Equal(t, encodeText(t, n.GPUs), encodeText(t, other.GPUs))
		require.Equal(t, n.Overhead, other.Overhead)
		require.Len(t, other.Placements, len(n.Placements))
		n.Handle, n.GPUs = other.Handle, other.GPUs
		for j, p := range n.Placements {
			require.Equal(t, p.Handle.Index(), other.Placements[j].Handle.Index())
			require.Equal(t, p.MemoryGroups, other.Placements[j].MemoryGroups)
			require.Equal(t, encodeText(t, p.Request), encodeText(t, other.Placements[j].Request))
			require.Equal(t, original.Lifetime(p.Handle), restored.Lifetime(other.Placements[j].Handle))
			p.Handle = other.Placements[j].Handle
		}
	}
	require.NoError(t, expected.Diff(restored))
}

// newChangedCluster returns a cluster after random operations, which may leave checkpoints open.
func newChangedCluster(t testing.TB, seed uint64, operationCount int) *harness {
	w := newHarness(gen.New(seed, encodableFeatures), newOutcomeCounts())
	populate.run(w)
	for range operationCount {
		drawOperation(w.g.Uint64()).run(w)
	}
	if p, _ := w.m.Find(w.anyPlacement()); p != nil {
		require.NoError(t, w.c.SetLifetime(p.Handle, fit.Lifetime{Start: time.Unix(1e9, 0).UTC()}))
	}
	return w
}

func TestJSONRoundTrips(t *testing.T) {
	parameters := proptest.NewParameters(1)
	parameters.MinSuccessfulTests = 40
	properties := gopter.NewProperties(parameters)
	properties.Property("a cluster, its nodes, requests and grants survive", prop.ForAll(func(seed uint64) bool {
		w, version := newChangedCluster(t, seed, 120), 1+int(seed%2)
		requireSameState(t, w.c, roundTrip(t, version, w.c))
		for _, n := range w.m.Nodes {
			require.Equal(t, encodeText(t, n.Node), encodeText(t, roundTrip(t, version, &n.Node)))
			for _, p := range n.Placements {
				require.Equal(t, p.GPUs, *roundTrip(t, version, &p.GPUs))
				info, _ := w.c.Placement(p.Handle)
				s, err := w.c.Compile(*roundTrip(t, version, p.Request))
				require.NoError(t, err)
				require.Equal(t, info.Shape, s)
			}
		}
		return true
	}, gens.UInt64()))
	properties.TestingRun(t, gopter.NewFormatedReporter(false, 200, os.Stdout))
}

// formatVersion1 must keep decoding in every later release.
const formatVersion1 = `{"Version":1,
"Resources":[{"Name":"pods"},{"Index":1,"Name":"cpu","Limit":{"Ceiling":90}},{"Index":2,"Name":"nvidia.com/gpu"}],
"Tables":{"Links":[{"Links":[[0,100],[100,0]]}]},
"Shapes":[{"Request":{"Resources":{"cpu":6},"GPU":{"Count":2},"NUMA":{"Resources":["cpu"]}}}],
"Nodes":[{"Index":1,"Node":{"Name":"a","Capacity":{"cpu":10},"NUMA":{"Nodes":[{"Capacity":{"cpu":5}},{"Capacity":{"cpu":5}}]}},
 "GPUs":{"Count":2,"Links":1},"Overhead":{"cpu":1},
 "Placements":[{"ID":"p","Grant":{"Devices":3,"NUMANodes":3},"NUMA":{"Amounts":{"cpu":[5,1,0,0,0,0,0,0]}},"Usage":{"cpu":{"Amount":7,"Covered":6}}}]}],
"Free":{"Nodes":[0]},"Turnover":{"Level":1}}`

func TestFormatVersion1Decodes(t *testing.T) {
	var c fit.Cluster
	require.NoError(t, json.Unmarshal([]byte(formatVersion1), &c))
	n, _ := c.LookupNode("a")
	free, _ := c.NUMAFree(n, 1, "cpu")
	assert.Equal(t, []int64{1, 4}, []int64{int64(n.Index()), free})
	assert.Equal(t, fit.Balance{Capacity: 10, Requested: 6, Measured: 8, Room: 1}, c.Balance(n, "cpu"))
}

func TestInvalidClusterJSONChangesNothing(t *testing.T) {
	b := newFixture(t)
	b.addNode(fit.Node{Name: "existing"})
	for _, test := range [][3]string{
		{`"Version":1`, `"Version":2`, `Version: got "2", expected 1`},
		{`"Version":1`, `"kind":"List"`, `Version`},
		{`"ID"`, `"Id"`, `/Nodes/0/Placements/0`},
		{`"Nodes":[0]`, `"Nodes":[1]`, `node indexes: got 1 in place of 0`},
		{`"Name":"pods"`, `"Name":"slots"`, `resource "slots" at index 0`},
		{`[[0,100],[100,0]]`, `[[0,100],[10,0]]`, `Tables.Links[0]`},
		{`"Links":1`, `"Links":2`, `Nodes[0]: invalid GPUs.Links: got 2`},
		{`{"cpu":10}`, `{"cpu":-10}`, `Nodes[0]: node "a"`},
		{`"ID":"p"`, `"Shape":7`, `Placements[0]: invalid Shape`},
		{`[5,1,`, `[5,2,`, `NUMA amounts`},
		{`"Amount":7`, `"Amount":-7`, `Usage of "cpu"`},
		{`"Devices":3`, `"Devices":3,"Share":1000`, `Share: got 1000`},
		{`"Name":"a"`, `"Name":"a","GPUs":{}`, `beside Node`},
		{`"Level":1`, `"Level":9`, `Turnover`},
		{`"Nodes":[0]`, `"Resources":[` + strings.Repeat("0,", 1024) + `0]`, `size`},
	} {
		err := b.UnmarshalJSON([]byte(strings.Replace(formatVersion1, test[0], test[1], 1)))
		assert.ErrorIs(t, err, fit.ErrInvalid, test[2])
		assert.ErrorContains(t, err, test[2])
		assert.Equal(t, "existing", b.NodeName(slices.Collect(b.Nodes())[0]))
	}
}

func TestJSONWithoutDeviceTablesDecodesButIsNotAccepted(t *testing.T) {
	for _, table := range []string{"Links", "Allowed", "MIG", "Cards"} {
		var n fit.Node
		require.NoError(t, jsonv1.Unmarshal(fmt.Appendf(nil, `{"Name":"a","GPUs":{"Count":2,%q:{}}}`, table), &n))
		_, err := fit.NewCluster().AddNode(n)
		assert.ErrorContains(t, err, table)
	}
	var g gpu.Grant
	require.NoError(t, jsonv1.Unmarshal([]byte(`{"Devices":2,"Slices":15}`), &g))
	assert.Equal(t, gpu.Grant{Devices: 2, Slices: 15}, g)
}

func FuzzClusterJSON(f *testing.F) {
	f.Add([]byte(formatVersion1))
	f.Add([]byte(`{}`))
	for seed := range uint64(3) {
		f.Add([]byte(encodeText(f, newChangedCluster(f, seed, 25).c)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var c fit.Cluster
		if c.UnmarshalJSON(data) != nil {
			return
		}
		require.NoError(t, (*state.Cluster)(&c).Verify())
		restored := roundTrip(t, 2, &c)
		require.Equal(t, encodeText(t, &c), encodeText(t, restored))
		for n := range c.Nodes() {
			for p := range c.Placements(n) {
				info, _ := c.Placement(p)
				c.Copies(info.Shape, n)
				require.NoError(t, c.Release(p))
			}
		}
		require.NoError(t, (*state.Cluster)(&c).Verify())
	})
}

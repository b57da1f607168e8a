package clusterfixture

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
)

const sample = `{"nodes": [
{"name": "a", "cpu_milli": 4000, "memory_mib": 8000, "max_pods": 9, "zone": "x", "daemon_cpu_milli": 150, "daemon_memory_mib": 300},
{"name": "b", "cpu_milli": 4000, "memory_mib": 8000, "max_pods": 9, "zone": "x"},
{"name": "c", "cpu_milli": 4000, "memory_mib": 8000, "max_pods": 9, "zone": "y"}],
"apps": [{"name": "db", "cpu_milli": 500, "memory_mib": 700, "one_per_node": true, "zone": "x", "replicas_on": ["a"]}]}`

func buildFromJSON(text string) (Built, error) {
	c, err := Read(strings.NewReader(text))
	if err != nil {
		return Built{}, err
	}
	return c.Build()
}

func TestBuildKeepsAmountsAndRules(t *testing.T) {
	b, err := buildFromJSON("\uFEFF" + strings.ReplaceAll(sample, "\n", "\r\n"))
	require.NoError(t, err)
	assert.Equal(t, []int32{Daemon, Daemon, Daemon, 0}, b.AppOf)
	a, _ := b.LookupNode("a")
	for resource, expected := range map[string]int64{"cpu": 650, "memory": 1000, fit.Pods: 2} {
		assert.Equal(t, expected, b.Balance(a, resource).Requested, resource)
	}
	var fits []bool
	for p := range b.Placements(a) {
		db, _ := b.Placement(p)
		for n := range b.Nodes() {
			fits = append(fits, b.Fits(db.Shape, n))
		}
		break
	}
	assert.Equal(t, []bool{false, true, false}, fits)
}

func TestErrorsNameTheLocation(t *testing.T) {
	for expected, text := range map[string]string{
		"line 3: invalid character":      strings.Replace(sample, `"b",`, `"b"`, 1),
		`lists no "nodes"`:               "{}",
		`app "db": there is no node "z"`: strings.Replace(sample, `["a"]`, `["z"]`, 1),
		`node "a"`:                       strings.Replace(sample, "4000", "-1", 1),
	} {
		_, err := buildFromJSON(text)
		assert.ErrorContains(t, err, expected)
	}
}

func TestGeneratedClustersAreAboutHalfFull(t *testing.T) {
	for _, perNode := range []int{8, 30} {
		b, err := Generate(Recipe{Nodes: 200, PerNode: perNode, Rules: true}).Build()
		require.NoError(t, err)
		assert.Equal(t, 200*(perNode+1), b.NumPlacements())
		var capacity, requested float64
		for n := range b.Nodes() {
			require.GreaterOrEqual(t, min(b.Balance(n, "cpu").Room, b.Balance(n, "memory").Room), int64(0))
			capacity += float64(b.Balance(n, "cpu").Capacity)
			requested += float64(b.Balance(n, "cpu").Requested)
		}
		assert.InDelta(t, 0.55, requested/capacity, 0.12)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		if b, err := buildFromJSON(text); err == nil {
			require.Len(t, b.AppOf, b.NumPlacements())
			require.GreaterOrEqual(t, b.NumPlacements(), b.NumNodes())
		}
	})
}

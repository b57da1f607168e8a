// Package mix implements fragment.Mix: weighted shapes, with a version that tells scorers when
// their derived data is out of date.
package mix

import (
	"cmp"
	"iter"
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// A Mix is a set of weighted shapes. It holds a reference to each.
type Mix struct {
	cluster           *state.Cluster
	maxShapes, window int

	entries    []entry
	entryIndex []int32 // by shape ID: its index in entries; may be stale
	version    uint64
	seen       int // applied observations, capped at window
	pending    int // observations in the current batch
}

type entry struct {
	shape   state.Handle
	weight  float64
	pending float64
}

const (
	// A batch is 1/batchDivisor of the observations seen. A scorer therefore rebuilds its model a
	// few dozen times while the mix is new, and rarely afterwards.
	batchDivisor = 4

	// A shape is removed once its weight is below this fraction of one new observation.
	minWeight = 1.0 / 64
)

// Init initializes an empty mix for cluster c.
func (m *Mix) Init(c *state.Cluster, maxShapes, window int) {
	m.cluster, m.maxShapes, m.window = c, maxShapes, window
}

// Cluster returns the cluster that holds the references, or nil before Init.
func (m *Mix) Cluster() *state.Cluster { return m.cluster }

// A Version changes whenever the result of ShapesIn for a cluster changes.
type Version struct{ version, missing uint64 }

// Version returns the version for cluster c. A copy of the cluster can gain or lose the mix's
// shapes without a change to the mix, so it checks each shape.
func (m *Mix) Version(c *state.Cluster) Version {
	version := Version{version: m.version}
	for i := range m.entries {
		if e := &m.entries[i]; c.Shape(e.shape) == nil && e.weight > 0 {
			version.missing = containers.MixHash(version.missing+1, uint64(i))
		}
	}
	return version
}

func (m *Mix) findOrAddEntry(s *state.Shape) *entry {
	containers.Extend(&m.entryIndex, s.ID+1, 0)
	if i := int(m.entryIndex[s.ID]); i < len(m.entries) && m.entries[i].shape == s.Handle {
		return &m.entries[i]
	}
	m.cluster.AcquireShape(s)
	m.entryIndex[s.ID] = int32(len(m.entries))
	m.entries = append(m.entries, entry{shape: s.Handle})
	return &m.entries[len(m.entries)-1]
}

// Add adds a positive weight to the weight of s, with immediate effect.
func (m *Mix) Add(s *state.Shape, weight float64) {
	m.findOrAddEntry(s).weight += weight
	m.version++
}

// Observe counts one request, which takes effect with the rest of its batch.
func (m *Mix) Observe(s *state.Shape) {
	m.findOrAddEntry(s).pending++
	if m.pending++; m.pending*batchDivisor < m.seen {
		return
	}
	// This keeps the total weight at the window, once it is full.
	keep := float64(m.window) / float64(m.window+m.pending)
	for i := range m.entries {
		e := &m.entries[i]
		e.weight, e.pending = float64((e.weight+e.pending)*keep), 0
	}
	m.seen, m.pending = min(m.seen+m.pending, m.window), 0

	slices.SortStableFunc(m.entries, func(a, b entry) int { return cmp.Compare(b.weight, a.weight) })
	n := min(len(m.entries), m.maxShapes)
	for n > 0 && m.entries[n-1].weight < minWeight {
		n--
	}
	m.truncate(n)
	for i, e := range m.entries {
		if m.cluster.Shape(e.shape) != nil {
			m.entryIndex[e.shape.Index()] = int32(i)
		}
	}
}

// Reset empties the mix.
func (m *Mix) Reset() {
	m.truncate(0)
	m.seen, m.pending = 0, 0
}

func (m *Mix) truncate(n int) {
	for _, e := range m.entries[n:] {
		if s := m.cluster.Shape(e.shape); s != nil {
			m.cluster.ReleaseShape(s)
		}
	}
	m.entries = m.entries[:n]
	m.version++
}

// ShapesIn yields the shapes that have weight and exist in c, which may be a copy of the mix's
// cluster, with probabilities that sum to 1.
func (m *Mix) ShapesIn(c *state.Cluster) iter.Seq2[*state.Shape, float64] {
	return func(yield func(*state.Shape, float64) bool) {
		var total float64
		for _, e := range m.entries {
			if c.Shape(e.shape) != nil {
				total += e.weight
			}
		}
		for _, e := range m.entries {
			if s := c.Shape(e.shape); s != nil && e.weight > 0 && !yield(s, e.weight/total) {
				return
			}
		}
	}
}

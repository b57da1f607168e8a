package containers

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/testkit/alloctest"
)

// A collidingKey key has one of few hashes, half of them at the end of any table, so
// that probes are long and wrap around.
type collidingKey int

func (k collidingKey) Hash() uint64 { return uint64(k%24 - 12) }

func TestTableEqualsMap(t *testing.T) {
	type entry struct{ id, refs int }
	rng := rand.New(rand.NewPCG(1, 0))
	var table, saved InternTable[collidingKey]
	expected, expectedSaved := map[collidingKey]entry{}, map[collidingKey]entry{}
	for step := range 20_000 {
		key := collidingKey(rng.IntN(120))
		switch e := expected[key]; {
		case step%2000 == 1006:
			saved.CopyFrom(&table)
			expectedSaved = maps.Clone(expected)
		case step%2000 == 1000:
			table.CopyFrom(new(InternTable[collidingKey]))
			clear(expected)
		case step%250 == 0: // back to a small table, which then grows inside its old storage
			table.CopyFrom(&saved)
			expected = maps.Clone(expectedSaved)
		case e.refs > 0 && rng.IntN(3) > 0:
			require.Equal(t, e.refs == 1, table.Release(e.id))
			expected[key] = entry{e.id, e.refs - 1}
		default:
			id, isNew := table.Acquire(key)
			require.True(t, isNew == (e.refs == 0) && (isNew || id == e.id))
			expected[key] = entry{id, e.refs + 1}
		}
		live := 0
		for key, e := range expected {
			if id := table.Find(key); e.refs == 0 && id != None || e.refs > 0 && (id != e.id || table.Key(id) != key || table.Refs(id) != e.refs) {
				t.Fatalf("step %d: key %d has id %d, expected %+v", step, key, id, e)
			}
			live += min(e.refs, 1)
		}
		require.Equal(t, live, table.Len())
	}
	assert.LessOrEqual(t, table.Span(), 120)
}

func TestKeysThatNeverRepeatDoNotAllocate(t *testing.T) {
	var table, empty InternTable[collidingKey]
	next := collidingKey(0)
	assert.Zero(t, alloctest.Mallocs(200, func() {
		table.CopyFrom(&empty)
		for range 100 {
			next++
			if id, _ := table.Acquire(next); next%2 == 0 {
				table.Release(id)
			}
		}
	}))
}

func TestGraphEqualsListOfEdges(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 0))
	var graph, spare BipartiteGraph
	var edges [][2]int // newest first
	for range 3000 {
		side, v := Side(rng.IntN(2)), rng.IntN(6)
		var expected []int
		for _, e := range edges {
			if e[side] == v {
				expected = append(expected, e[1-side])
			}
		}
		require.Equal(t, expected, slices.Collect(graph.Neighbors(side, v)))
		require.Equal(t, expected != nil, graph.HasEdge(side, v))
		if rng.IntN(2) == 0 {
			edges = slices.Insert(edges, 0, [2]int{rng.IntN(5), rng.IntN(5)})
			graph.AddEdge(edges[0][Left], edges[0][Right])
		} else if i := slices.IndexFunc(edges, func(e [2]int) bool { return e[side] == v }); i >= 0 {
			require.Equal(t, expected[0], graph.Pop(side, v))
			edges = slices.Delete(edges, i, i+1)
		} else {
			require.Equal(t, None, graph.Pop(side, v))
		}
		spare.CopyFrom(&graph)
		graph, spare = spare, graph
	}
}

func TestKeyBuilderDistinguishesValues(t *testing.T) {
	seen := map[string]bool{}
	lists := [][]string{nil, {""}, {"", ""}, {"a"}, {"a", ""}, {"", "a"}, {"ab"}, {"a", "b"}, {"\x02a"}, {"\x00"}}
	for _, first := range lists {
		for _, second := range lists {
			var text KeyBuilder
			text.Strings(first)
			text.Strings(second)
			seen[string(text)] = true
		}
	}
	assert.Len(t, seen, len(lists)*len(lists))
}

func TestHashesAtMostEqualsMixHash(t *testing.T) {
	for a := range uint64(500) {
		salt, block, limit := MixHash(a, 1), MixHash(a, 2)>>(6+a%58), uint32(MixHash(a, 3))>>(a%8)
		var expected uint64
		for i := range uint64(64) {
			if uint32(MixHash(salt, 64*block+i)) <= limit {
				expected |= 1 << i
			}
		}
		require.Equal(t, expected, HashesAtMost(salt, block, limit))
	}
}

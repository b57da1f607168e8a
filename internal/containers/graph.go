package containers

import "iter"

// A Side is one of the two vertex sets of a BipartiteGraph.
type Side int

// The sides of a BipartiteGraph.
const (
	Left Side = iota
	Right
)

// A BipartiteGraph is a many-to-many relation between two kinds of id. Adding or removing an edge
// costs O(1), and each vertex lists its neighbors, newest first.
type BipartiteGraph struct {
	edges []edge
	first [2][]int32
	ids   IDPool
}

type edge struct{ end, next, prev [2]int32 }

// AddEdge adds an edge.
func (g *BipartiteGraph) AddEdge(left, right int) {
	id := g.ids.Get()
	Extend(&g.edges, id+1, edge{})
	e := &g.edges[id]
	for side, v := range [2]int{left, right} {
		Extend(&g.first[side], v+1, None)
		next := g.first[side][v]
		e.end[side], e.next[side], e.prev[side] = int32(v), next, None
		if next != None {
			g.edges[next].prev[side] = int32(id)
		}
		g.first[side][v] = int32(id)
	}
}

func (g *BipartiteGraph) firstEdge(side Side, v int) int32 {
	if first := g.first[side]; v < len(first) {
		return first[v]
	}
	return None
}

// HasEdge reports whether vertex v of the given side has any edge.
func (g *BipartiteGraph) HasEdge(side Side, v int) bool { return g.firstEdge(side, v) != None }

// Pop removes the newest edge of v and returns its other end, or None.
func (g *BipartiteGraph) Pop(side Side, v int) int {
	id := g.firstEdge(side, v)
	if id == None {
		return None
	}
	e := g.edges[id]
	for s := range 2 {
		if e.prev[s] == None {
			g.first[s][e.end[s]] = e.next[s]
		} else {
			g.edges[e.prev[s]].next[s] = e.next[s]
		}
		if e.next[s] != None {
			g.edges[e.next[s]].prev[s] = e.prev[s]
		}
	}
	g.ids.Put(int(id))
	return int(e.end[1-side])
}

// Neighbors yields the other end of each edge of v.
func (g *BipartiteGraph) Neighbors(side Side, v int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for id := g.firstEdge(side, v); id != None; id = g.edges[id].next[side] {
			if !yield(int(g.edges[id].end[1-side])) {
				return
			}
		}
	}
}

// CopyFrom makes g equal to src.
func (g *BipartiteGraph) CopyFrom(src *BipartiteGraph) {
	Copy(&g.edges, src.edges)
	Copy(&g.first[Left], src.first[Left])
	Copy(&g.first[Right], src.first[Right])
	g.ids.CopyFrom(&src.ids)
}

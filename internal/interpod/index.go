package interpod

import (
	"iter"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
)

// An Index holds the terms of all live shapes, and their counts. It uses the cluster's shape and
// node indexes. The zero value is empty.
type Index struct {
	rules           []*Rules // by shape
	placementCounts []int32  // by shape
	termKeys        containers.InternTable[containers.String]
	terms           []*term
	summaries       []termSummary // by term
	scopeTerms      bitset.Set    // the terms that count nodes
	cordonTainted   bitset.Set    // see SetCordonTaint
	counts          countTable
	matchGraph      containers.BipartiteGraph // shapes on the left, the terms that match them on the right

	// The inverted index is needed only to add shapes. If lacksIndex is set, it is empty.
	lacksIndex            bool
	indexKeys             containers.InternTable[indexKey]
	shapeIndex, termIndex containers.BipartiteGraph // index keys on the right

	termKey containers.KeyBuilder // scratch buffer for internTerm
}

// A ClusterView gives AddShape the nodes and placements from which to count a new term.
type ClusterView struct {
	MatchIndex   *match.Index
	Nodes        bitset.Set
	NodesOfShape func(shape int) iter.Seq[int] // the node of each placement
}

// internTerm takes a reference to spec and returns its index. It computes the counts of a new term.
func (r *Index) internTerm(w ClusterView, spec *term) int {
	r.termKey = r.termKey[:0]
	spec.appendKey(&r.termKey)
	id, isNew := r.termKeys.Acquire(containers.String(r.termKey))
	if !isNew {
		return id
	}
	t := *spec
	t.key = perNode
	if t.keyName != "" {
		t.key = w.MatchIndex.Track(t.keyName, false)
	}
	for _, name := range t.scope.keyNames {
		t.keys = append(t.keys, w.MatchIndex.Track(name, false))
	}
	t.selector = w.MatchIndex.Compile(t.scope.selector)
	containers.Extend(&r.terms, id+1, nil)
	containers.Extend(&r.summaries, id+1, termSummary{})
	r.terms[id], r.summaries[id] = &t, t.summarize()
	r.counts.reset(id)
	r.scopeTerms.Grow(id + 1)
	if t.countsNodes() {
		r.scopeTerms.Add(id)
		for node := range w.Nodes.All() {
			r.addCount(w.MatchIndex, id, node, matchCount, 1)
		}
		return id
	}
	for _, h := range r.selectIndexKeys(&t) {
		shared, _ := r.indexKeys.Acquire(h)
		r.termIndex.AddEdge(id, shared)
		for shape := range r.shapeIndex.Neighbors(containers.Right, shared) {
			if !t.matches(r.rules[shape].subject) {
				continue
			}
			r.matchGraph.AddEdge(shape, id)
			if r.placementCounts[shape] > 0 {
				for node := range w.NodesOfShape(shape) {
					r.addCount(w.MatchIndex, id, node, matchCount, 1)
				}
			}
		}
	}
	return id
}

func (r *Index) releaseTerm(x *match.Index, id int) {
	if !r.termKeys.Release(id) {
		return
	}
	t := r.terms[id]
	if t.key != perNode {
		x.Untrack(t.key)
	}
	for _, key := range t.keys {
		x.Untrack(key)
	}
	x.ReleaseSelector(&t.selector)
	r.releaseIndexKeys(&r.termIndex, id)
	for r.matchGraph.HasEdge(containers.Right, id) {
		r.matchGraph.Pop(containers.Right, id)
	}
	r.counts.reset(id)
	r.scopeTerms.Remove(id)
	r.terms[id] = nil
}

func (r *Index) releaseIndexKeys(g *containers.BipartiteGraph, id int) {
	for g.HasEdge(containers.Left, id) {
		r.indexKeys.Release(g.Pop(containers.Left, id))
	}
}

// RemoveShape undoes AddShape, for a shape with no placement.
func (r *Index) RemoveShape(x *match.Index, shape int) {
	r.releaseIndexKeys(&r.shapeIndex, shape)
	for r.matchGraph.HasEdge(containers.Left, shape) {
		r.matchGraph.Pop(containers.Left, shape)
	}
	for _, id := range r.rules[shape].termIDs {
		r.releaseTerm(x, id)
	}
	r.rules[shape] = nil
}

func (r *Index) addCount(x *match.Index, id, node int, k counterKind, delta int32) {
	if domain := r.countedDomain(x, id, node); domain != containers.None {
		n := r.counts.add(id, domain, k, delta)
		if r.summaries[id].hard {
			r.counts.updateMinCount(id, n-delta, n)
		}
	}
}

// CountPlacement adds (+1) or removes (-1) a placement. It must be removed under the
// labels and taints that its node had when it was added.
func (r *Index) CountPlacement(x *match.Index, shape, node int, sign int32) {
	r.placementCounts[shape] += sign
	for id := range r.matchGraph.Neighbors(containers.Left, shape) {
		r.addCount(x, id, node, matchCount, sign)
	}
	for _, c := range r.rules[shape].contributions {
		r.addCount(x, c.term, node, c.counter, sign*c.amount)
	}
}

// CountNode adds (+1) or removes (-1) a node as a member of spread domains.
func (r *Index) CountNode(x *match.Index, node int, sign int32) {
	for id := range r.scopeTerms.All() {
		r.addCount(x, id, node, matchCount, sign)
	}
}

// SetCordonTaint sets whether node has the taint of a cordoned node, which excludes it from the
// spread constraints that honor taints. The node and its placements must be removed from the counts
// during the call.
func (r *Index) SetCordonTaint(node int, on bool) {
	r.cordonTainted.Grow(node + 1)
	r.cordonTainted.Put(node, on)
}

// PlacementCount returns the number of placements of a shape.
func (r *Index) PlacementCount(shape int) int { return int(r.placementCounts[shape]) }

// HasOrMatchesTerms reports whether shape has terms of its own or matches a term of another shape.
// If not, its placements affect no other shape's feasibility or score.
func (r *Index) HasOrMatchesTerms(shape int) bool {
	return len(r.rules[shape].termIDs) > 0 || r.matchGraph.HasEdge(containers.Left, shape)
}

// CopyFrom makes r equal to src. With omitIndex, a copy of many shapes takes a third less memory,
// but the next new shape takes time in proportion to their number.
func (r *Index) CopyFrom(src *Index, omitIndex bool) {
	containers.Copy(&r.rules, src.rules)
	containers.Copy(&r.placementCounts, src.placementCounts)
	containers.Copy(&r.terms, src.terms)
	containers.Copy(&r.summaries, src.summaries)
	r.termKeys.CopyFrom(&src.termKeys)
	r.scopeTerms.CopyFrom(src.scopeTerms)
	r.cordonTainted.CopyFrom(src.cordonTainted)
	r.counts.copyFrom(&src.counts)
	r.matchGraph.CopyFrom(&src.matchGraph)
	if r.lacksIndex = omitIndex || src.lacksIndex; omitIndex {
		src = &Index{}
	}
	r.indexKeys.CopyFrom(&src.indexKeys)
	r.shapeIndex.CopyFrom(&src.shapeIndex)
	r.termIndex.CopyFrom(&src.termIndex)
}

package consolidate

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/repack/internal/binpack"
	"github.com/snug/snug/repack/internal/snapshot"
)

// If nodes hold two or three large items each, no node's items fit in the free capacity of the
// others, and a better packing is hundreds of dependent moves away, which is beyond a local search.
// So the items of the nodes that are not full are packed from scratch, ignoring their current
// nodes. That gives a pattern (a multiset of item classes) for each node that is to remain.
//
// The patterns are then assembled one at a time, each on a node whose items are all part of the
// pattern, using items from the emptiest other nodes. Those nodes become empty in turn, and the
// next patterns are built on them. No item moves twice.
//
// For example, nodes of capacity 12 hold {6,4} {6,4} {4}, and the patterns are {6,6} and {4,4,4}.
// The third node takes both other 4s, and then the first takes the second's 6.

const (
	// With fewer than minRebuildItems items the local search finds such chains itself. More than
	// maxRebuildItems would take seconds, because each pattern scans every node.
	minRebuildItems, maxRebuildItems = 12, 50_000

	// A node counts as full, and is skipped, if less than 1/fullNodeDivisor of its scarcest resource
	// is free. Rebuilding it would cost moves for almost no capacity.
	fullNodeDivisor = 50

	maxKinds = 64 // the limit on node kinds, so that a set of them fits in a uint64
)

// rebuilder holds the reusable buffers of rebuildNodes.
type rebuilder struct {
	problem   binpack.Problem
	nodes     []rebuildNode
	kindNodes []int32  // by node kind: one node of that kind
	masks     []uint64 // by class of the model: the kinds that admit it
	classOf   []int32  // by class of the model: the corresponding class in problem
	sorted    []int32

	items        []rebuildItem // sorted by node, then by class
	itemsByClass []int32       // indexes into items, sorted by class
	classStart   []int32       // by class: its first index in itemsByClass

	patterns    []pattern
	contents    []patternEntry // of all patterns, concatenated
	emptyCounts []int32        // by pool
}

// A rebuildNode is a node whose items are repacked.
type rebuildNode struct {
	node, kind  int32
	first, last int32 // its range in rebuilder.items
	load        float64
	pattern     int32 // the index of a pattern that it can be built into, noPattern or unknownPattern
	built       bool
}

const (
	noPattern      = -1
	unknownPattern = -2
)

// A rebuildItem is an item that is repacked.
type rebuildItem struct{ item, class, nodeIndex int32 }

// A pattern is the intended contents of count nodes of one kind.
type pattern struct {
	kind, count int32
	first, last int32 // its range in rebuilder.contents, sorted by class
}

type patternEntry struct{ bin, class int32 }

// rebuildNodes offers a plan that repacks large items from scratch, if the cluster has such items.
func (p *Planner) rebuildNodes() {
	r, m := &p.rebuilder, &p.localSearch.model
	if p.snap.Options.NoIndirectMoves || p.snap.HonorsTaints || p.budget.IsExhausted() || m.Dims == 0 || !r.selectNodes(p) {
		return
	}
	r.buildProblem(p)
	r.problem.Work, r.problem.Seed = p.snap.Options.Work, p.snap.Options.Seed
	result := m.Solver.Solve(p.budget.Context(), &r.problem)
	savings := -result.Cost
	for _, s := range r.nodes {
		savings += p.nodeValue(int(s.node))
	}
	if savings <= p.best.gain || slices.Contains(result.BinOf, binpack.Nowhere) {
		return
	}
	r.extractPatterns(result.Solution)
	p.beginBuilder(nil)
	r.assemblePatterns(p)
}

// selectNodes selects the nodes to repack, and groups them into kinds of equal capacity and price.
// It reports whether the number and size of their items justify a rebuild.
func (r *rebuilder) selectNodes(p *Planner) bool {
	k := &p.localSearch
	m := &k.model
	capacity := func(node int32) []int64 { return m.Capacities[int(node)*m.Dims:][:m.Dims] }
	scarce := r.findScarcestDimension(&m.Problem)
	r.nodes, r.kindNodes = r.nodes[:0], r.kindNodes[:0]
	items := 0
	for node, bin := range m.Bins {
		first, last := k.itemsOn(node)
		if bin.Cost == 0 || bin.Sealed || bin.Rigid || p.snap.State().CordonedNodes().Has(node) ||
			slices.ContainsFunc(m.Items[first:last], func(it binpack.Item) bool { return it.Group != 0 }) {
			continue
		}
		free := capacity(int32(node))[scarce]
		for _, it := range m.Items[first:last] {
			free -= m.Sizes[int(it.Class)*m.Dims+scarce]
		}
		if last > first && free <= capacity(int32(node))[scarce]/fullNodeDivisor {
			continue
		}
		kind := slices.IndexFunc(r.kindNodes, func(other int32) bool {
			return m.Bins[other].Cost == bin.Cost && slices.Equal(capacity(other), capacity(int32(node)))
		})
		if kind < 0 && len(r.kindNodes) == maxKinds {
			continue
		}
		if kind < 0 {
			kind, r.kindNodes = len(r.kindNodes), append(r.kindNodes, int32(node))
		}
		r.nodes = append(r.nodes, rebuildNode{node: int32(node), kind: int32(kind), pattern: unknownPattern})
		items += last - first
	}
	return minRebuildItems <= items && items <= min(maxRebuildItems, snapshot.LargeItems*len(r.nodes))
}

// findScarcestDimension returns the dimension of m in which the items use the largest share of the
// capacity.
func (r *rebuilder) findScarcestDimension(m *binpack.Problem) (scarcest int) {
	maxShare := 0.0
	for d := range m.Dims {
		var taken, capacity float64
		for _, it := range m.Items {
			taken += float64(m.Sizes[int(it.Class)*m.Dims+d])
		}
		for node := range m.Bins {
			capacity += float64(m.Capacities[node*m.Dims+d])
		}
		if taken > maxShare*capacity && capacity > 0 {
			scarcest, maxShare = d, taken/capacity
		}
	}
	return scarcest
}

// buildProblem builds the packing problem. Items of equal size that the same node kinds admit form
// one class. Other rules are left to the assembly, which can choose among many items of a class.
func (r *rebuilder) buildProblem(p *Planner) {
	k, pr := &p.localSearch, &r.problem
	m := &k.model
	*pr = binpack.Problem{Dims: m.Dims, Classes: pr.Classes[:0], Sizes: pr.Sizes[:0], Items: pr.Items[:0], Types: pr.Types[:0], Capacities: pr.Capacities[:0]}
	for _, node := range r.kindNodes {
		pr.Types = append(pr.Types, binpack.Type{Cost: m.Bins[node].Cost})
		pr.Capacities = append(pr.Capacities, m.Capacities[int(node)*m.Dims:][:m.Dims]...)
	}
	r.masks, r.classOf, r.sorted = containers.Zeroed(r.masks, len(m.Classes)), containers.Zeroed(r.classOf, len(m.Classes)), r.sorted[:0]
	for _, s := range r.nodes {
		pr.Types[s.kind].Max++
		first, last := k.itemsOn(int(s.node))
		for _, it := range m.Items[first:last] {
			if r.masks[it.Class] == 0 {
				r.sorted = append(r.sorted, it.Class)
			}
			r.masks[it.Class] |= 1 << s.kind // an item's current node always admits it
		}
	}
	for _, class := range r.sorted {
		for kind, node := range r.kindNodes {
			if sites := m.Classes[class].Sites; sites == nil || bitset.Set(sites).Has(int(node)) {
				r.masks[class] |= 1 << kind
			}
		}
	}
	size := func(class int32) []int64 { return m.Sizes[int(class)*m.Dims:][:m.Dims] }
	compare := func(a, b int32) int {
		return cmp.Or(slices.Compare(size(b), size(a)), cmp.Compare(r.masks[a], r.masks[b]))
	}
	slices.SortFunc(r.sorted, compare)
	for i, class := range r.sorted {
		if i == 0 || compare(r.sorted[i-1], class) != 0 {
			merged := binpack.Class{Sites: r.masks[class : class+1]}
			if bits.OnesCount64(r.masks[class]) == len(r.kindNodes) {
				merged.Sites = nil
			}
			pr.Classes, pr.Sizes = append(pr.Classes, merged), append(pr.Sizes, size(class)...)
		}
		r.classOf[class] = int32(len(pr.Classes) - 1)
	}

	r.items = r.items[:0]
	for at := range r.nodes {
		s := &r.nodes[at]
		s.first = int32(len(r.items))
		first, last := k.itemsOn(int(s.node))
		for i := first; i < last; i++ {
			r.items = append(r.items, rebuildItem{k.placements[i], r.classOf[m.Items[i].Class], int32(at)})
			s.load += p.itemSize(k.placements[i])
		}
		s.last = int32(len(r.items))
		slices.SortStableFunc(r.items[s.first:], func(a, b rebuildItem) int { return cmp.Compare(a.class, b.class) })
	}
	r.itemsByClass = r.itemsByClass[:0]
	for i := range r.items {
		r.itemsByClass = append(r.itemsByClass, int32(i))
	}
	slices.SortStableFunc(r.itemsByClass, func(a, b int32) int { return cmp.Compare(r.items[a].class, r.items[b].class) })
	r.classStart = containers.Zeroed(r.classStart, len(pr.Classes)+1)
	for i, index := range r.itemsByClass {
		pr.Items = append(pr.Items, binpack.Item{Class: r.items[index].class, Source: binpack.Nowhere})
		r.classStart[r.items[index].class+1] = int32(i + 1)
	}
}

func (p *Planner) itemSize(item int32) float64 {
	return p.snap.ShapeSize(p.snap.State().ShapeOf(int(item)))
}

// extractPatterns sets r.patterns to the distinct bin contents of solution s.
func (r *rebuilder) extractPatterns(s *binpack.Solution) {
	r.contents, r.patterns = r.contents[:0], r.patterns[:0]
	for i, bin := range s.BinOf {
		r.contents = append(r.contents, patternEntry{bin, r.problem.Items[i].Class})
	}
	slices.SortFunc(r.contents, func(a, b patternEntry) int { return cmp.Or(cmp.Compare(a.bin, b.bin), cmp.Compare(a.class, b.class)) })
	for i, c := range r.contents {
		if i == 0 || c.bin != r.contents[i-1].bin {
			r.patterns = append(r.patterns, pattern{kind: s.Type[c.bin], count: 1, first: int32(i)})
		}
		r.patterns[len(r.patterns)-1].last = int32(i + 1)
	}
	compare := func(a, b pattern) int {
		return cmp.Or(cmp.Compare(a.last-a.first, b.last-b.first), cmp.Compare(a.kind, b.kind),
			slices.CompareFunc(r.contents[a.first:a.last], r.contents[b.first:b.last], func(x, y patternEntry) int { return cmp.Compare(x.class, y.class) }))
	}
	slices.SortFunc(r.patterns, compare)
	distinct := r.patterns[:0]
	for _, next := range r.patterns {
		if n := len(distinct); n > 0 && compare(distinct[n-1], next) == 0 {
			distinct[n-1].count++
		} else {
			distinct = append(distinct, next)
		}
	}
	r.patterns = distinct
}

package selection

import (
	"slices"

	"github.com/snug/snug/internal/containers"
)

// fanout makes the children of one parent fill a cache line.
const (
	fanoutBits = 3
	fanout     = 1 << fanoutBits
)

// A tournamentTree indexes the nodes' totals so that the maximum is found in logarithmic time. Each
// value above the leaves is the maximum of a group of fanout children. The top level is one group.
type tournamentTree struct {
	levels  [][]int64 // leaves first; each level is padded to whole groups with infeasible
	storage []int64
}

// treeSize returns the number of values in a tree with span leaves.
func treeSize(span int) int {
	if span <= fanout {
		return fanout
	}
	return span + treeSize(parentLevelSize(span))
}

func parentLevelSize(n int) int { return (n/fanout + fanout - 1) / fanout * fanout }

// reset resizes the tree to span leaves, a multiple of fanout, and sets all to infeasible.
func (t *tournamentTree) reset(span int) {
	containers.Resize(&t.storage, treeSize(span))
	for i := range t.storage {
		t.storage[i] = infeasible
	}
	t.levels = t.levels[:0]
	for rest, n := t.storage, max(span, fanout); len(rest) > 0; rest, n = rest[n:], parentLevelSize(n) {
		t.levels = append(t.levels, rest[:n])
	}
}

func (t *tournamentTree) leaves() []int64 { return t.levels[0] }

func childGroup(level []int64, g int) *[fanout]int64 { return (*[fanout]int64)(level[g*fanout:]) }

func groupMax(g *[fanout]int64) int64 {
	return max(max(max(g[0], g[1]), max(g[2], g[3])), max(max(g[4], g[5]), max(g[6], g[7])))
}

// updateAll recomputes every level above the leaves.
func (t *tournamentTree) updateAll() { t.updateRange(0, len(t.leaves())-1) }

// updateRange recomputes the ancestors of the leaves from first to last, inclusive.
func (t *tournamentTree) updateRange(first, last int) {
	for l, level := range t.levels[:len(t.levels)-1] {
		first, last = first/fanout, last/fanout
		for g := first; g <= last; g++ {
			t.levels[l+1][g] = groupMax(childGroup(level, g))
		}
	}
}

// setLeaf sets leaf i to total, and updates its ancestors up to the first that does not change.
func (t *tournamentTree) setLeaf(i int, total int64) {
	for _, level := range t.levels {
		if level[i] == total {
			return
		}
		level[i] = total
		i /= fanout
		total = groupMax(childGroup(level, i))
	}
}

// findMax returns the first leaf with the greatest total.
func (t *tournamentTree) findMax() ScoredNode {
	node, total := 0, groupMax(childGroup(t.levels[len(t.levels)-1], 0))
	for _, level := range slices.Backward(t.levels) {
		for node *= fanout; level[node] != total; {
			node++
		}
	}
	return ScoredNode{Node: node, Total: total}
}

// offerBestNodes offers to top every node whose total could enter it. If candidates is not nil, it skips
// nodes that are not candidates.
func (t *tournamentTree) offerBestNodes(top *topK, candidates *candidateSet) {
	root := len(t.levels) - 1
	if top.capacity > 1 {
		t.offerSubtree(top, candidates, root, 0)
		return
	}
	best := t.findMax()
	if best.Total != infeasible && candidates != nil && !candidates.contains(best.Node) {
		best = ScoredNode{Total: infeasible}
		t.findBestCandidate(&best, candidates, root, 0)
	}
	switch {
	case best.Total == infeasible:
	case top.random:
		top.minTotal = best.Total
		t.offerSubtree(top, candidates, root, 0)
	default:
		top.offerNode(best.Node, best.Total)
	}
}

// hasNoCandidates reports whether group, on the given level, is known to cover no candidate.
func hasNoCandidates(candidates *candidateSet, level, group int) bool {
	return level == 1 && candidates != nil && (group >= len(candidates.mask) || candidates.mask[group] == 0) // a group on level 1 covers one mask word
}

// findBestCandidate updates best to the first candidate with the greatest total under group on
// the given level. It visits children in descending order of total, so it rarely descends into more
// than one.
func (t *tournamentTree) findBestCandidate(best *ScoredNode, candidates *candidateSet, level, group int) {
	if hasNoCandidates(candidates, level, group) {
		return
	}
	for unvisited := *childGroup(t.levels[level], group); ; {
		total := groupMax(&unvisited)
		i := slices.Index(unvisited[:], total)
		unvisited[i] = infeasible
		child := group*fanout + i
		switch {
		case total < best.Total || total == best.Total && child<<(fanoutBits*level) >= best.Node:
			return
		case level > 0:
			t.findBestCandidate(best, candidates, level-1, child)
		case candidates.contains(child):
			best.Node, best.Total = child, total
		}
	}
}

func (t *tournamentTree) offerSubtree(top *topK, candidates *candidateSet, level, group int) {
	if hasNoCandidates(candidates, level, group) {
		return
	}
	for i, total := range childGroup(t.levels[level], group) {
		switch child := group*fanout + i; {
		case total < top.minTotal:
		case level > 0:
			t.offerSubtree(top, candidates, level-1, child)
		case candidates == nil || candidates.contains(child):
			top.offerNode(child, total)
		}
	}
}

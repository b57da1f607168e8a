package interpod

import (
	"math/bits"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
)

// HasAffinityScore reports whether any placement may contribute to shape's inter-pod affinity
// score.
func (r *Index) HasAffinityScore(shape int) bool {
	for _, p := range r.rules[shape].preferred {
		if r.counts.rows[p.term].total[matchCount] > 0 {
			return true
		}
	}
	for id := range r.matchGraph.Neighbors(containers.Left, shape) {
		if r.counts.rows[id].weighted > 0 {
			return true
		}
	}
	return false
}

// HasPreferredTerms reports whether the shape has preferred terms of its own.
func (r *Index) HasPreferredTerms(shape int) bool { return len(r.rules[shape].preferred) > 0 }

// A Domain is one node, or the nodes that have a label.
type Domain struct {
	ID     int // of the node or the label
	IsNode bool
}

// VisitAffinityWeights calls add with the weights of the preferred terms that would hold between
// the shape and the placements in a domain, in both directions. A domain may come
// more than once.
func (r *Index) VisitAffinityWeights(shape int, required int64, add func(Domain, int64)) {
	own := r.rules[shape].preferred
	for _, p := range own {
		if !r.matchesTerm(shape, p.term) {
			r.sumCells(p.term, [counterKindCount]int64{matchCount: int64(p.amount)}, add)
		}
	}
	// A shape's preferences usually match the shape itself. One pass over the row then covers both
	// directions.
	for id := range r.matchGraph.Neighbors(containers.Left, shape) {
		weights := [counterKindCount]int64{affinityCount: required, preferenceWeight: 1}
		for _, p := range own {
			if p.term == id {
				weights[matchCount] += int64(p.amount)
			}
		}
		if weights[matchCount] != 0 || r.counts.rows[id].weighted > 0 {
			r.sumCells(id, weights, add)
		}
	}
}

// sumCells calls add for each domain of term in which the weighted sum of the counters is not zero.
func (r *Index) sumCells(term int, weights [counterKindCount]int64, add func(Domain, int64)) {
	byNode := r.summaries[term].key == perNode
	for id := r.counts.rows[term].first; id != containers.None; id = r.counts.cells[id].next {
		e := &r.counts.cells[id]
		sum := weights[matchCount]*int64(e.n[matchCount]) + weights[affinityCount]*int64(e.n[affinityCount]) + weights[preferenceWeight]*int64(e.n[preferenceWeight])
		if sum != 0 {
			add(Domain{int(e.domain), byNode}, sum)
		}
	}
}

// A SoftSpread is one of a shape's soft spread constraints.
type SoftSpread struct {
	Key         *match.Key
	PerNode     bool // each node is a domain
	KeyOptional bool
	MaxSkew     int
	Term        int // for CountMatches
}

// SoftSpreadCount returns the number of soft spread constraints that a shape has.
func (r *Index) SoftSpreadCount(shape int) int { return len(r.rules[shape].soft) }

// SoftSpread returns the i'th soft spread constraint of shape.
func (r *Index) SoftSpread(x *match.Index, shape, i int) SoftSpread {
	c := &r.rules[shape].soft[i]
	return SoftSpread{x.Key(c.key), r.summaries[c.term].key == perNode, c.keyOptional, c.maxSkew, c.term}
}

// VisitSpreadCounts calls add once for each domain that has matches of the i'th soft
// constraint, with their number.
func (r *Index) VisitSpreadCounts(shape, i int, add func(Domain, int64)) {
	r.sumCells(r.rules[shape].soft[i].term, [counterKindCount]int64{matchCount: 1}, add)
}

// maxDomainsForBitsetScan is the number of passes over a set's words that cost about as much as one
// pass over its members.
const maxDomainsForBitsetScan = 64

// CountDomains returns the number of domains that the nodes lie in. Nodes without
// the key make up one more.
func (s SoftSpread) CountDomains(nodes bitset.Set, x *match.Index, scratch *bitset.Set) int {
	if s.PerNode {
		return nodes.Len()
	}
	if s.Key.ValueCount() > maxDomainsForBitsetScan {
		scratch.Reset(bitset.Words(x.Labels.Span() + 1))
		for node := range nodes.All() {
			scratch.Add(int(s.Key.Label[node]) + 1)
		}
		return scratch.Len()
	}
	// Remove the domain of the first remaining node, until no node remains.
	scratch.CopyFrom(nodes)
	left, domains := *scratch, 0
	for w := range left {
		for ; left[w] != 0; domains++ {
			if label := int(s.Key.Label[w*64+bits.TrailingZeros64(left[w])]); label == containers.None {
				left.And(s.Key.Has)
			} else {
				x.Labels.RemoveFrom(left, label)
			}
		}
	}
	return domains
}

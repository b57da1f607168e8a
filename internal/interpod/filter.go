package interpod

import (
	"math"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
	"github.com/snug/snug/internal/rule"
)

// Filter removes from mask the nodes that Check rejects. Its cost is linear in the number of
// occupied domains of shape's terms.
func (r *Index) Filter(mask bitset.Set, x *match.Index, shape int, skip rule.Set, scratch *match.Scratch) {
	r.filterNodes(mask, x, shape, skip, scratch, filterOptions{maxRowLength: math.MaxInt32})
}

// FilterIgnoringOwnSkew is like Filter, but keeps a node that is rejected only for a skew that
// copies of shape on other nodes could remove.
func (r *Index) FilterIgnoringOwnSkew(mask bitset.Set, x *match.Index, shape int, skip rule.Set, scratch *match.Scratch) {
	r.filterNodes(mask, x, shape, skip, scratch, filterOptions{ignoreOwnSkew: true, maxRowLength: math.MaxInt32})
}

// FilterApproximately is like Filter, but skips the forbidding terms that occupy many domains, and
// returns the number of cells skipped. Unless that is 0, some nodes in mask may fail Check.
func (r *Index) FilterApproximately(mask bitset.Set, x *match.Index, shape int, skip rule.Set, scratch *match.Scratch) (skippedCount int) {
	return r.filterNodes(mask, x, shape, skip, scratch, filterOptions{maxRowLength: maxEagerRowLength})
}

// maxEagerRowLength is about how many domains can be removed from a mask in the time that a
// decision would otherwise spend checking its best candidates one by one.
const maxEagerRowLength = 24

type filterOptions struct {
	ignoreOwnSkew bool  // as for FilterIgnoringOwnSkew
	maxRowLength  int32 // longer rows are skipped
}

func (r *Index) filterNodes(mask bitset.Set, x *match.Index, shape int, skip rule.Set, scratch *match.Scratch, m filterOptions) (skippedCount int) {
	forbid := func(term, matches, antiAffinityLimit int) {
		if cells := r.counts.rows[term].cells; cells > m.maxRowLength {
			skippedCount += int(cells)
		} else {
			r.removeAbove(mask, x, term, matches, antiAffinityLimit)
		}
	}
	s := r.rules[shape]
	if skip&rule.Ports == 0 {
		for _, u := range s.ports {
			forbid(u.term, 0, math.MaxInt32)
		}
	}
	for i := range s.hard {
		c := &s.hard[i]
		if skip&rule.SpreadLabel == 0 {
			mask.And(x.Key(r.terms[c.term].key).Has)
		}
		if skip&rule.Spread == 0 && (!m.ignoreOwnSkew || !c.matchesSelf) {
			forbid(c.term, r.maxCount(x, c, ExcludedPlacements{}), math.MaxInt32)
		}
	}
	if skip&rule.Affinity == 0 && len(s.affinity) > 0 {
		isFirst := r.isFirstOfAffinityGroup(x, s, ExcludedPlacements{})
		for _, u := range s.affinity {
			mask.And(x.Key(r.terms[u.term].key).Has)
			if !isFirst {
				scratch.Test.CopyFrom(mask)
				r.removeAbove(scratch.Test, x, u.term, 0, math.MaxInt32)
				mask.AndNot(scratch.Test)
			}
		}
	}
	// A shape's anti-affinity usually matches the shape itself. One pass over the row then checks
	// both directions.
	own, others := countThreshold(skip&rule.AntiAffinity == 0), countThreshold(skip&rule.ExistingAntiAffinity == 0)
	for _, u := range s.anti {
		if u.matchesSelf {
			forbid(u.term, own, others)
		} else {
			forbid(u.term, own, math.MaxInt32)
		}
	}
	for id := range r.matchGraph.Neighbors(containers.Left, shape) {
		if r.counts.rows[id].total[antiAffinityCount] > 0 && !slices.ContainsFunc(s.anti, func(u termRef) bool { return u.term == id }) {
			forbid(id, math.MaxInt32, others)
		}
	}
	return skippedCount
}

func countThreshold(applies bool) int {
	if applies {
		return 0
	}
	return math.MaxInt32
}

// removeAbove removes from mask the domains of term whose matchCount exceeds matches, or whose
// antiAffinityCount exceeds antiAffinityLimit.
func (r *Index) removeAbove(mask bitset.Set, x *match.Index, term, matches, antiAffinityLimit int) {
	byNode := r.terms[term].key == perNode
	for id := r.counts.rows[term].first; id != containers.None; id = r.counts.cells[id].next {
		switch e := &r.counts.cells[id]; {
		case int(e.n[matchCount]) <= matches && int(e.n[antiAffinityCount]) <= antiAffinityLimit:
		case byNode:
			mask.Remove(int(e.domain))
		default:
			x.Labels.RemoveFrom(mask, int(e.domain))
		}
	}
}

// FindExclusiveNodes sets mask to the nodes for which IsExclusive is true, possibly with unused
// indexes added, and reports whether mask may be non-empty.
func (r *Index) FindExclusiveNodes(mask bitset.Set, x *match.Index, shape int, skip rule.Set) bool {
	s := r.rules[shape]
	if len(s.ports) > 0 && skip&rule.Ports == 0 {
		for i := range mask {
			mask[i] = math.MaxUint64
		}
		return true
	}
	clear(mask)
	found := false
	for _, u := range s.anti {
		if u.matchesSelf && ^skip&antiAffinityRules != 0 {
			mask.Or(x.Key(r.terms[u.term].key).Has)
			found = true
		}
	}
	return found
}

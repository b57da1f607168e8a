package snapshot

import (
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// An affinity dependent is an item with required affinity. Its targets are the placements that the
// affinity selects, one of which must be in its topology domain. A scheduler checks that only when
// it places the dependent, but a plan must not move the last target away.

// dependentIndex lists the affinity dependents of each term.
type dependentIndex struct {
	ends  []int32 // by term: the end of its range in items
	items []int32
}

// HasAffinityDependents reports whether any item has required affinity.
func (c *Snapshot) HasAffinityDependents() bool { return len(c.dependents.items) > 0 }

// AffinityDependentsOf returns the items, except daemons, whose required affinity includes term.
func (c *Snapshot) AffinityDependentsOf(term int32) []int32 {
	f, start := &c.dependents, int32(0)
	if len(f.items) == 0 {
		return nil
	}
	if term > 0 {
		start = f.ends[term-1]
	}
	return f.items[start:f.ends[term]]
}

// IsAffinityTarget reports whether any item has required affinity to shape s.
func (c *Snapshot) IsAffinityTarget(s *state.Shape) bool {
	if !c.HasAffinityDependents() {
		return false
	}
	c.terms = c.State().InterPodIndex().AppendTermsWritten(c.terms[:0], s.ID)
	return slices.ContainsFunc(c.terms, func(term int32) bool { return len(c.AffinityDependentsOf(term)) > 0 })
}

// OnlyAffinity holds the rules to skip in order to check required affinity alone.
const OnlyAffinity = rule.Static | rule.Capacity | rule.Conflicts | rule.Spread

// IsAffinityMet reports whether another placement meets the required affinity of shape s, which is
// placed on node in st.
func IsAffinityMet(st *state.Cluster, s *state.Shape, node int) bool {
	st.CountTerminating(s, node, -1)
	violated := st.Check(s, node, OnlyAffinity)
	st.CountTerminating(s, node, +1)
	return violated == 0
}

// indexAffinityDependents builds the index of affinity dependents by a counting sort, and sets
// c.HonorsTaints.
func (c *Snapshot) indexAffinityDependents() {
	st, f := c.State(), &c.dependents
	interPod, hasAny := st.InterPodIndex(), false
	f.items, c.HonorsTaints = f.items[:0], false
	for id, s := range st.Shapes() {
		if s != nil && interPod.PlacementCount(id) > 0 {
			hasAny = hasAny || s.HasRequiredAffinity()
			c.HonorsTaints = c.HonorsTaints || interPod.HonorsTaints(id)
		}
	}
	if !hasAny {
		return
	}
	termsOf := func(item int) []int32 {
		if c.Items[item].Daemon {
			return nil
		}
		c.terms = interPod.AppendAffinityTerms(c.terms[:0], st.ShapeOf(item).ID)
		return c.terms
	}
	f.ends = containers.Zeroed(f.ends, interPod.TermSpan()+1)
	for item := range c.Items {
		for _, term := range termsOf(item) {
			f.ends[term+1]++
		}
	}
	for term := range interPod.TermSpan() {
		f.ends[term+1] += f.ends[term] // temporarily, the start of the range of term+1
	}
	f.items = containers.Zeroed(f.items, int(f.ends[interPod.TermSpan()]))
	for item := range c.Items {
		terms := termsOf(item)
		for _, term := range terms {
			f.items[f.ends[term]] = int32(item)
			f.ends[term]++
		}
		if len(terms) > 0 {
			itself := state.ExcludedPlacements{Len: 1, At: func(int) int { return item }}
			c.Items[item].HasSatisfiedAffinity = st.CheckWithout(st.ShapeOf(item), st.NodeOf(item), OnlyAffinity, itself) == 0
		}
	}
}

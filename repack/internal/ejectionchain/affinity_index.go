package ejectionchain

import (
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/workbudget"
)

// An affinityIndex lists the movable targets of each affinity term.
type affinityIndex struct {
	snap       *snapshot.Snapshot
	byTerm     [][]int32
	isRequired []bool // by term: some shape has required affinity with it
	terms      []int32
	inUse      bool // some shape, placed or not, has required affinity
}

func (a *affinityIndex) reset(c *snapshot.Snapshot) {
	st := c.State()
	relations := st.InterPodIndex()
	a.snap, a.inUse = c, false
	a.isRequired = containers.Zeroed(a.isRequired, relations.TermSpan())
	for id, s := range st.Shapes() {
		if s != nil && s.HasRequiredAffinity() {
			a.inUse, a.isRequired[a.termOf(id)] = true, true
		}
	}
	if !a.inUse {
		return
	}
	containers.Extend(&a.byTerm, relations.TermSpan(), nil)
	for term := range a.byTerm {
		a.byTerm[term] = a.byTerm[term][:0]
	}
	for item := range c.Items {
		if !c.Items[item].Movable() {
			continue
		}
		a.terms = relations.AppendTermsWritten(a.terms[:0], st.ShapeOf(item).ID)
		for _, term := range a.terms {
			if a.isRequired[term] {
				a.byTerm[term] = append(a.byTerm[term], int32(item))
			}
		}
	}
}

// termOf returns one of the affinity terms of a shape. They differ only in their topology keys,
// because a target must match all of them.
func (a *affinityIndex) termOf(shape int) int32 {
	a.terms = a.snap.State().InterPodIndex().AppendAffinityTerms(a.terms[:0], shape)
	return a.terms[0]
}

// movableTargets returns the movable affinity targets of s.
func (a *affinityIndex) movableTargets(s *state.Shape) []int32 {
	if !a.inUse || !s.HasRequiredAffinity() {
		return nil
	}
	return a.byTerm[a.termOf(s.ID)]
}

// sharesDomain reports whether a target on other satisfies dependent on node.
func (a *affinityIndex) sharesDomain(dependent *state.Shape, node, other int) bool {
	st := a.snap.State()
	a.terms = st.InterPodIndex().AppendAffinityTerms(a.terms[:0], dependent.ID)
	for _, term := range a.terms {
		if !st.InterPodIndex().SameDomain(st.MatchIndex(), int(term), node, other) {
			return false
		}
	}
	return true
}

// findBrokenDependent returns a dependent that has no target in st now that s has left the node
// from, or state.None. nodeOf returns a dependent's node, or state.None to skip it.
func (a *affinityIndex) findBrokenDependent(st *state.Cluster, m *workbudget.Budget, s *state.Shape, from int, nodeOf func(item int) int) int {
	if !a.snap.HasAffinityDependents() {
		return state.None
	}
	relations := st.InterPodIndex()
	a.terms = relations.AppendTermsWritten(a.terms[:0], s.ID)
	for _, term := range a.terms {
		// Of two remaining targets, at least one is not the dependent itself.
		if relations.CountMatches(st.MatchIndex(), int(term), from) >= 2 {
			continue
		}
		m.Used += int64(len(a.snap.AffinityDependentsOf(term))) * listWork
		for _, item := range a.snap.AffinityDependentsOf(term) {
			node := nodeOf(int(item))
			if node != state.None && relations.SameDomain(st.MatchIndex(), int(term), node, from) &&
				!snapshot.IsAffinityMet(st, a.snap.State().ShapeOf(int(item)), node) {
				return int(item)
			}
		}
	}
	return state.None
}

package interpod

import (
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
	"github.com/snug/snug/internal/rule"
)

// TermSpan returns an upper bound, exclusive, on term indexes.
func (r *Index) TermSpan() int { return len(r.terms) }

// AppendTermsRead appends the terms of shape's hard spread constraints and required affinity. A
// decrease in their counts, not only an increase, can make a node infeasible for shape.
func (r *Index) AppendTermsRead(dst []int32, shape int) []int32 {
	s := r.rules[shape]
	for i := range s.hard {
		dst = append(dst, int32(s.hard[i].term))
	}
	return r.AppendAffinityTerms(dst, shape)
}

// AppendAffinityTerms appends the terms of a shape's required affinity.
func (r *Index) AppendAffinityTerms(dst []int32, shape int) []int32 {
	for _, u := range r.rules[shape].affinity {
		dst = append(dst, int32(u.term))
	}
	return dst
}

// A HardTerm is a term by which a shape's own rules can reject a node.
type HardTerm struct {
	ID int32

	// Key is the topology key. It is empty for a host port.
	Key string

	// IsAffinity is set for required affinity. MaxSkew is positive for a hard spread constraint.
	// With neither, the term is an anti-affinity term or a host port.
	IsAffinity bool
	MaxSkew    int
}

// AppendHardTerms appends the host ports, required affinity and anti-affinity terms, and hard
// spread constraints of shape to dst.
func (r *Index) AppendHardTerms(dst []HardTerm, shape int) []HardTerm {
	rules := r.rules[shape]
	for _, uses := range [...][]termRef{rules.ports, rules.anti} {
		for _, u := range uses {
			dst = append(dst, HardTerm{ID: int32(u.term), Key: r.terms[u.term].keyName})
		}
	}
	for _, u := range rules.affinity {
		dst = append(dst, HardTerm{ID: int32(u.term), Key: r.terms[u.term].keyName, IsAffinity: true})
	}
	for _, c := range rules.hard {
		dst = append(dst, HardTerm{ID: int32(c.term), Key: r.terms[c.term].keyName, MaxSkew: c.maxSkew})
	}
	return dst
}

// CountMatches returns how many placements a term counts in a node's domain, or 0 if the
// node has none.
func (r *Index) CountMatches(x *match.Index, term, node int) int {
	if domain := r.domainOf(x, term, node); domain != containers.None {
		return r.counts.get(term, domain, matchCount)
	}
	return 0
}

// HonorsTaints reports whether any spread constraint of a shape leaves out the nodes
// whose taints it does not tolerate.
func (r *Index) HonorsTaints(shape int) bool {
	return slices.ContainsFunc(r.rules[shape].termIDs, func(term int) bool { return r.terms[term].scope.useTaints })
}

// AppendTermsWritten appends the terms that count a shape's placements.
func (r *Index) AppendTermsWritten(dst []int32, shape int) []int32 {
	for id := range r.matchGraph.Neighbors(containers.Left, shape) {
		dst = append(dst, int32(id))
	}
	return dst
}

// ConflictsWith reports whether a placement of shape by on byNode counts against shape on node:
// through a port, anti-affinity in either direction, or a spread constraint. If node is
// containers.None, it reports whether that holds for some node other than byNode.
func (r *Index) ConflictsWith(x *match.Index, by, byNode, shape, node int) bool {
	near := func(term int) bool {
		t := r.terms[term]
		domain := r.countedDomain(x, term, byNode)
		if node == containers.None {
			return domain != containers.None && t.key != perNode && !x.Key(t.key).Unique()
		}
		return domain != containers.None && domain == r.domainOf(x, term, node)
	}
	s := r.rules[shape]
	for _, uses := range [...][]termRef{s.ports, s.anti} {
		for _, u := range uses {
			if r.matchesTerm(by, u.term) && near(u.term) {
				return true
			}
		}
	}
	for i := range s.hard {
		if term := s.hard[i].term; r.matchesTerm(by, term) && near(term) {
			return true
		}
	}
	for _, u := range r.rules[by].anti {
		if r.matchesTerm(shape, u.term) && near(u.term) {
			return true
		}
	}
	return false
}

// RulesUnblockedBy returns the rules of shape that can change from violated to satisfied when shape
// by is placed. No other rule can.
func (r *Index) RulesUnblockedBy(by, shape int) rule.Set {
	var unblocked rule.Set
	s := r.rules[shape]
	for _, c := range s.hard {
		if r.matchesTerm(by, c.term) {
			unblocked |= rule.Spread
		}
	}
	// A shape's own copies join only domains that already match, so they unblock nothing.
	if by != shape && r.MatchesAffinity(by, shape) {
		unblocked |= rule.Affinity
	}
	return unblocked
}

// MatchesAffinity reports whether the required affinity of shape selects the shape target.
func (r *Index) MatchesAffinity(target, shape int) bool {
	affinity := r.rules[shape].affinity
	return len(affinity) > 0 && r.matchesTerm(target, affinity[0].term) // the terms differ only in their topology keys
}

// SameDomain reports whether two nodes lie in one domain of a term, or both in none.
func (r *Index) SameDomain(x *match.Index, term, a, b int) bool {
	return r.domainOf(x, term, a) == r.domainOf(x, term, b)
}

package interpod

import (
	"math"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
	"github.com/snug/snug/internal/rule"
)

// ExcludedPlacements lists placements that a check treats as removed. At returns the shape and node
// of the i'th placement, or a shape of containers.None to skip that entry. The zero value is empty.
type ExcludedPlacements struct {
	Len int
	At  func(i int) (shape, node int)
}

// HasActiveRules reports whether any inter-pod rule can currently reject shape.
func (r *Index) HasActiveRules(shape int) bool {
	if s := r.rules[shape]; len(s.ports)+len(s.affinity)+len(s.anti)+len(s.hard) > 0 {
		return true
	}
	for id := range r.matchGraph.Neighbors(containers.Left, shape) {
		if r.counts.rows[id].total[antiAffinityCount] > 0 {
			return true
		}
	}
	return false
}

// CountsInHardSpread reports whether some hard spread constraint counts the placements of shape.
func (r *Index) CountsInHardSpread(shape int) bool {
	for id := range r.matchGraph.Neighbors(containers.Left, shape) {
		if r.summaries[id].hard {
			return true
		}
	}
	return false
}

// Check returns the first rule not in skip that makes node infeasible for shape, or 0.
func (r *Index) Check(x *match.Index, shape, node int, skip rule.Set, excluded ExcludedPlacements) rule.Set {
	s := r.rules[shape]
	if skip&rule.Ports == 0 && r.hasMatchInDomain(x, s.ports, node, excluded) {
		return rule.Ports
	}
	for i := range s.hard {
		c := &s.hard[i]
		switch domain := r.domainOf(x, c.term, node); {
		case domain == containers.None:
			if skip&rule.SpreadLabel == 0 {
				return rule.SpreadLabel
			}
		case skip&rule.Spread == 0 && r.countWithout(x, c.term, domain, matchCount, excluded) > r.maxCount(x, c, excluded):
			return rule.Spread
		}
	}
	if skip&rule.Affinity == 0 && !r.satisfiesAffinity(x, s, node, excluded) {
		return rule.Affinity
	}
	if skip&rule.AntiAffinity == 0 && r.hasMatchInDomain(x, s.anti, node, excluded) {
		return rule.AntiAffinity
	}
	if skip&rule.ExistingAntiAffinity == 0 {
		for id := range r.matchGraph.Neighbors(containers.Left, shape) {
			if r.counts.rows[id].total[antiAffinityCount] > 0 && r.hasCountInDomain(x, id, node, antiAffinityCount, excluded) {
				return rule.ExistingAntiAffinity
			}
		}
	}
	return 0
}

// hasCountInDomain reports whether counter k of term is positive in node's domain.
func (r *Index) hasCountInDomain(x *match.Index, term, node int, k counterKind, excluded ExcludedPlacements) bool {
	domain := r.domainOf(x, term, node)
	return domain != containers.None && r.countWithout(x, term, domain, k, excluded) > 0
}

// hasMatchInDomain reports whether any of the terms has a match in the node's domain.
func (r *Index) hasMatchInDomain(x *match.Index, terms []termRef, node int, excluded ExcludedPlacements) bool {
	for _, u := range terms {
		if r.hasCountInDomain(x, u.term, node, matchCount, excluded) {
			return true
		}
	}
	return false
}

// satisfiesAffinity reports whether a node meets a shape's required affinity.
func (r *Index) satisfiesAffinity(x *match.Index, s *Rules, node int, excluded ExcludedPlacements) bool {
	for _, u := range s.affinity {
		if r.domainOf(x, u.term, node) == containers.None ||
			!r.hasCountInDomain(x, u.term, node, matchCount, excluded) && !r.isFirstOfAffinityGroup(x, s, excluded) {
			return false
		}
	}
	return true
}

// isFirstOfAffinityGroup reports whether the shape matches all of its own affinity terms and no
// placement does. Kubernetes then allows it in any domain.
func (r *Index) isFirstOfAffinityGroup(x *match.Index, s *Rules, excluded ExcludedPlacements) bool {
	for _, u := range s.affinity {
		if !u.matchesSelf || int(r.counts.rows[u.term].total[matchCount]) > r.countExcluded(x, u.term, anyDomain, matchCount, excluded) {
			return false
		}
	}
	return true
}

// maxCount returns the maximum count at which a domain can accept one more placement under
// constraint c.
func (r *Index) maxCount(x *match.Index, c *spreadRule, excluded ExcludedPlacements) int {
	minCount := 0
	if row, domains := &r.counts.rows[c.term], r.counts.rows[c.scope].cells; row.cells == domains && int(domains) >= c.minDomains {
		minCount = int(row.minCount)
		for i := range excluded.Len {
			if shape, node := excluded.At(i); shape != containers.None {
				if domain := r.countedDomain(x, c.term, node); domain != containers.None {
					minCount = min(minCount, r.countWithout(x, c.term, domain, matchCount, excluded))
				}
			}
		}
	}
	if c.matchesSelf {
		minCount--
	}
	return minCount + c.maxSkew
}

// countWithout returns counter k of term in domain, minus the excluded placements.
func (r *Index) countWithout(x *match.Index, term, domain int, k counterKind, excluded ExcludedPlacements) int {
	n := r.counts.get(term, domain, k)
	if n > 0 && excluded.Len > 0 {
		n -= r.countExcluded(x, term, domain, k, excluded)
	}
	return n
}

const anyDomain = -2

// countExcluded returns the excluded placements' contribution to counter k of term in domain.
func (r *Index) countExcluded(x *match.Index, term, domain int, k counterKind, excluded ExcludedPlacements) int {
	n := 0
	for i := range excluded.Len {
		shape, node := excluded.At(i)
		if shape == containers.None {
			continue
		}
		if d := r.countedDomain(x, term, node); d == containers.None || d != domain && domain != anyDomain {
			continue
		}
		if k == matchCount && r.matchesTerm(shape, term) {
			n++
		}
		for _, c := range r.rules[shape].contributions {
			if c.term == term && c.counter == k {
				n += int(c.amount)
			}
		}
	}
	return n
}

func (r *Index) matchesTerm(shape, term int) bool {
	for id := range r.matchGraph.Neighbors(containers.Left, shape) {
		if id == term {
			return true
		}
	}
	return false
}

// CountCopies returns how many consecutive copies of shape the inter-pod rules allow on node, or
// MaxInt32 if they set no limit. The node must pass Check.
func (r *Index) CountCopies(x *match.Index, shape, node int, skip rule.Set) int {
	s := r.rules[shape]
	if r.IsExclusive(x, shape, node, skip) {
		return 1
	}
	copies := math.MaxInt32
	if skip&rule.Spread != 0 || s.subject.Terminating {
		return copies
	}
	for i := range s.hard {
		c := &s.hard[i]
		domain := r.countedDomain(x, c.term, node)
		if !c.matchesSelf || domain == containers.None {
			continue
		}
		// The domain's count may exceed the minimum of the other domains by maxSkew.
		row, domains := &r.counts.rows[c.term], int(r.counts.rows[c.scope].cells)
		here, occupied, minCount := r.counts.get(c.term, domain, matchCount), int(row.cells), row.minCount
		if here > 0 {
			occupied--
		}
		switch {
		case domains < c.minDomains || occupied < domains-1:
			minCount = 0
		case domains == 1:
			continue
		case here == int(minCount) && row.cellsAtMin == 1:
			minCount, _ = r.counts.findMinCount(c.term, domain)
		}
		copies = min(copies, int(minCount)+c.maxSkew-here)
	}
	return copies
}

// IsExclusive reports whether one copy of shape on node makes the node infeasible for a second
// copy.
func (r *Index) IsExclusive(x *match.Index, shape, node int, skip rule.Set) bool {
	s := r.rules[shape]
	if len(s.ports) > 0 && skip&rule.Ports == 0 {
		return true
	}
	for _, u := range s.anti {
		if u.matchesSelf && ^skip&antiAffinityRules != 0 && r.domainOf(x, u.term, node) != containers.None {
			return true
		}
	}
	return false
}

const antiAffinityRules = rule.AntiAffinity | rule.ExistingAntiAffinity

// AreCopiesIndependent reports whether copies of a shape on one node leave unchanged how
// many fit on every other.
func (r *Index) AreCopiesIndependent(x *match.Index, shape int, skip rule.Set) bool {
	s := r.rules[shape]
	for _, u := range s.anti {
		if u.matchesSelf && ^skip&antiAffinityRules != 0 && !x.Key(r.terms[u.term].key).Unique() {
			return false
		}
	}
	for _, c := range s.hard {
		if c.matchesSelf && skip&rule.Spread == 0 {
			return false
		}
	}
	if len(s.affinity) == 0 || skip&rule.Affinity != 0 {
		return true
	}
	// The first member of an affinity group determines the domains of the others. Later members join
	// domains that already have a match, so they make no new node feasible.
	return !r.isFirstOfAffinityGroup(x, s, ExcludedPlacements{})
}

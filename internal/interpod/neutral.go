package interpod

import (
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
)

// FindNeutralSpread returns the term and the maximum skew of the only order-dependent rule of shape,
// if that is a hard spread constraint whose counts a move between the nodes from and to leaves
// unchanged. Otherwise the term is containers.None.
func (r *Index) FindNeutralSpread(x *match.Index, shape, from, to int) (term, maxSkew int) {
	if s := r.rules[shape]; len(s.hard) == 1 && len(s.affinity) == 0 && r.matchesTerm(shape, s.hard[0].term) {
		c := &s.hard[0]
		if domain := r.countedDomain(x, c.term, to); domain != containers.None && domain == r.countedDomain(x, c.term, from) {
			return c.term, c.maxSkew
		}
	}
	return containers.None, 0
}

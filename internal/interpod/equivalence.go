package interpod

import (
	"slices"

	"github.com/snug/snug/internal/containers"
)

// AreEquivalent reports whether the filtering rules treat shapes a and b identically: they have the
// same ports, required terms and hard spread constraints, and the same terms match them. Labels
// that no term reads may differ.
func (r *Index) AreEquivalent(a, b int) bool {
	x, y := r.rules[a], r.rules[b]
	if !slices.Equal(x.ports, y.ports) || !slices.Equal(x.affinity, y.affinity) || !slices.Equal(x.anti, y.anti) ||
		!slices.Equal(x.hard, y.hard) || x.subject.Terminating != y.subject.Terminating {
		return false
	}
	unmatched := 0
	for term := range r.matchGraph.Neighbors(containers.Left, a) {
		if !r.matchesTerm(b, term) {
			return false
		}
		unmatched++
	}
	for range r.matchGraph.Neighbors(containers.Left, b) {
		unmatched--
	}
	return unmatched == 0
}

// EquivalenceHash returns a hash that is equal for shapes that are [Index.AreEquivalent].
func (r *Index) EquivalenceHash(shape int) (hash uint64) {
	for term := range r.matchGraph.Neighbors(containers.Left, shape) {
		hash += containers.MixHash(0, uint64(term))
	}
	s := r.rules[shape]
	for _, uses := range [...][]termRef{s.ports, s.affinity, s.anti} {
		for _, u := range uses {
			hash = containers.MixHash(hash, uint64(u.term))
		}
	}
	for _, c := range s.hard {
		hash = containers.MixHash(hash, uint64(c.term))
	}
	return hash
}

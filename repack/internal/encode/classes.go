package encode

import (
	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/binpack"
)

// MergeAlike makes [Model.Class] return one class for shapes that no rule distinguishes, such as
// the pods of a StatefulSet, each of which has a unique label. The search is faster and better with
// few large classes. allowType is as for Describe.
func (m *Model) MergeAlike(allowType func(fit.Shape, int) bool) {
	// The caller's filter could distinguish the shapes on any node, and is not called for all nodes.
	m.merging, m.allowType = m.checker.filter.Allow == nil || len(m.Bins) == 0, allowType
	m.classByHash.CopyFrom(&containers.HashIndex{})
}

// Class returns the class index for items of shape s.
func (m *Model) Class(s *state.Shape) int32 {
	if m.classOf[s.ID] == 0 {
		m.checker.clusterState().RetainShape(s)
		m.classOf[s.ID] = 1 + m.findClass(s)
	}
	return m.classOf[s.ID] - 1
}

// findClass returns an existing or new class for s, which has none yet.
func (m *Model) findClass(s *state.Shape) int32 {
	if m.merging {
		hash := containers.MixHash(containers.MixHash(containers.String(s.SelectorKey).Hash(), containers.String(s.AmountsKey).Hash()), m.checker.clusterState().InterPodIndex().EquivalenceHash(s.ID))
		hash = containers.MixHash(hash, m.hashAllowedTypes(s, m.allowType))
		if c := m.classByHash.Find(hash, func(c int) bool { return m.areInterchangeable(s, m.checker.classes[c].shape) }); c != containers.None {
			return int32(c)
		}
		m.classByHash.Insert(hash, len(m.Classes))
	}
	m.checker.classes = append(m.checker.classes, checkedClass{shape: s})
	m.Classes = append(m.Classes, binpack.Class{})
	return int32(len(m.Classes) - 1)
}

func (m *Model) areInterchangeable(a, b *state.Shape) bool {
	return a.SelectorKey == b.SelectorKey && a.AmountsKey == b.AmountsKey && a.SkipRules == b.SkipRules && !a.HasNUMA && !b.HasNUMA &&
		m.checker.clusterState().InterPodIndex().AreEquivalent(a.ID, b.ID) && m.allowsSameTypes(a, b, m.allowType)
}

// hashAllowedTypes returns a hash of the types that allowType, which may be nil, allows for s.
func (m *Model) hashAllowedTypes(s *state.Shape, allowType func(fit.Shape, int) bool) (hash uint64) {
	for t := 0; allowType != nil && t < len(m.checker.types); t++ {
		if !allowType(fit.Shape(s.Handle), t) {
			hash = containers.MixHash(hash+1, uint64(t))
		}
	}
	return hash
}

// allowsSameTypes reports whether allowType, which may be nil, allows the same types for a and b.
func (m *Model) allowsSameTypes(a, b *state.Shape, allowType func(fit.Shape, int) bool) bool {
	for t := 0; allowType != nil && t < len(m.checker.types); t++ {
		if allowType(fit.Shape(a.Handle), t) != allowType(fit.Shape(b.Handle), t) {
			return false
		}
	}
	return true
}

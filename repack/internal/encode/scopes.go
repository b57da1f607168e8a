package encode

import (
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A Scope says how far an item of a valid packing can be moved without checking its inter-pod
// rules again, provided that the items are placed by descending scope and otherwise in their
// original order.
type Scope uint8

const (
	// AnyNode items have no inter-pod rule that the solver does not enforce itself. Spread
	// constraints may count them, but only after all constrained items have been placed.
	AnyNode Scope = iota

	// SameDomain items may move to any added node with the same [TypeTable.Domain].
	SameDomain

	// OnePerNode items are SameDomain items that exclude the others of their group from a node.
	OnePerNode

	// SameNode items must stay with the other SameNode items of their node, and apart from those
	// of other nodes.
	SameNode
)

// A ClassScope is the scope of a class and, for OnePerNode, its group: a positive number that no
// binpack.Class.ExclusiveGroup has.
type ClassScope struct {
	Scope Scope
	Group int32
}

// termUsage is what the classes' own rules do with a term.
type termUsage struct {
	isPerNode   bool // a rule reads it by hostname or as a host port
	isBinding   bool // an affinity, anti-affinity or port rule reads it
	isEntangled bool // it does not simply mean "one of these classes on each node"
}

// AppendScopes appends the scope of each class of a described packing model to dst. It returns
// false if rules other than inter-pod rules need checks, such as device shares or the caller's
// filter.
func (m *Model) AppendScopes(dst []ClassScope) (_ []ClassScope, ok bool) {
	st := m.checker.clusterState()
	relations := st.InterPodIndex()
	if m.hasUncheckedAmounts || m.usesNUMA() || m.checker.filter.Allow != nil && len(m.Bins) > 0 || !m.areDevicesFungible() {
		return dst, false
	}
	isPerNode := func(term interpod.HardTerm) bool { return term.Key == "" || term.Key == snapshot.HostnameLabel }
	m.termUsages = containers.Zeroed(m.termUsages, relations.TermSpan())
	for _, c := range m.checker.classes {
		m.listHardTerms(c.shape)
		for _, term := range m.hardTerms {
			u := &m.termUsages[term.ID]
			u.isPerNode, u.isBinding = isPerNode(term), u.isBinding || term.MaxSkew == 0
			u.isEntangled = u.isEntangled || term.IsAffinity || term.MaxSkew > 1
		}
	}

	// The first pass finds the terms that depend on each other, and the second assigns the scopes.
	for pass := range 2 {
		for k, c := range m.checker.classes {
			m.listHardTerms(c.shape)
			m.terms = relations.AppendTermsWritten(m.terms[:0], c.shape.ID)
			scope, ownTerm, readCount, writesOwnTerm, writesOthers := AnyNode, int32(-1), 0, false, false
			for _, term := range m.hardTerms {
				scope = SameDomain
				if isPerNode(term) {
					ownTerm, readCount = term.ID, readCount+1
				}
			}
			for _, id := range m.terms {
				switch u := &m.termUsages[id]; {
				case id == ownTerm:
					writesOwnTerm = true
				case u.isPerNode && (u.isBinding || readCount > 0):
					u.isEntangled, writesOthers = true, true
				case u.isBinding:
					scope = SameDomain
				}
			}
			if readCount > 1 || !writesOwnTerm || writesOthers {
				for _, term := range m.hardTerms {
					m.termUsages[term.ID].isEntangled = true
				}
			}
			switch {
			case pass == 0:
			case m.Classes[k].ExclusiveGroup > 0:
				dst = append(dst, ClassScope{Scope: AnyNode})
			case writesOthers || readCount > 0 && m.termUsages[ownTerm].isEntangled:
				dst = append(dst, ClassScope{Scope: SameNode})
			case readCount > 0:
				dst = append(dst, ClassScope{OnePerNode, int32(len(m.termUsages)) + 1 + ownTerm})
			default:
				dst = append(dst, ClassScope{Scope: scope})
			}
		}
	}
	return dst, true
}

// listHardTerms sets m.hardTerms to the hard terms of s, without spread constraints if those are skipped.
func (m *Model) listHardTerms(s *state.Shape) {
	m.hardTerms = m.checker.clusterState().InterPodIndex().AppendHardTerms(m.hardTerms[:0], s.ID)
	if m.skippedRules(s)&rule.Spread != 0 {
		m.hardTerms = slices.DeleteFunc(m.hardTerms, func(term interpod.HardTerm) bool { return term.MaxSkew > 0 })
	}
}

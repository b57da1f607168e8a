package fit

import (
	"maps"
	"reflect"
	"slices"

	"github.com/snug/snug/internal/state"
)

// retainFor returns the Spec.Request of the new shape s of r. It shares all that it can with s and
// with sibling, which is nil or differs from s only in amounts.
func (r Request) retainFor(s, sibling *state.Shape) *Request {
	if sibling != nil && r.hasOnlyScalarAmounts() && sibling.Spec.Request.(*Request).hasOnlyScalarAmounts() {
		return sibling.Spec.Request.(*Request)
	}
	retained := new(r)
	retained.cloneAmountLists()
	if sibling != nil {
		retained.shareRules(sibling.Spec.Request.(*Request))
	} else {
		retained.cloneRuleLists()
		retained.Labels, retained.NamespaceLabels = s.Spec.Relations.Labels, s.Spec.Relations.NamespaceLabels
	}
	if retained.Resources, retained.ScoreAs = nil, nil; len(r.NUMA.Resources) > 0 {
		retained.Resources = maps.Clone(r.Resources)
	}
	return retained
}

// hasOnlyScalarAmounts reports whether r consists of Resources, ScoreAs and rules.
func (r *Request) hasOnlyScalarAmounts() bool {
	return r.GPUResource == "" && reflect.ValueOf(&r.GPU).Elem().IsZero() && len(r.NUMA.Resources)+len(r.Unchecked) == 0
}

// requestOf returns the request of s, whose maps and lists must not be modified.
func requestOf(s *state.Shape) Request {
	r := *s.Spec.Request.(*Request)
	if r.ScoreAs = s.Spec.ScoreAs; len(r.NUMA.Resources) == 0 {
		r.Resources = s.Spec.Resources
	}
	return r
}

// clone returns a request that shares no memory with r.
func (r Request) clone() Request {
	r.Resources, r.ScoreAs = maps.Clone(r.Resources), maps.Clone(r.ScoreAs)
	r.NamespaceLabels, r.Labels = maps.Clone(r.NamespaceLabels), maps.Clone(r.Labels)
	r.cloneAmountLists()
	r.cloneRuleLists()
	return r
}

// cloneAmountLists replaces the lists about devices and resources by copies.
func (r *Request) cloneAmountLists() {
	r.GPU.Models, r.GPU.Profiles = slices.Clone(r.GPU.Models), slices.Clone(r.GPU.Profiles)
	r.Unchecked, r.NUMA.Resources = slices.Clone(r.Unchecked), slices.Clone(r.NUMA.Resources)
	r.NUMA.Containers = cloneEach(r.NUMA.Containers, func(k NUMAContainer) NUMAContainer {
		k.Resources = maps.Clone(k.Resources)
		return k
	})
}

// cloneRuleLists replaces the node selector and the lists of rules by copies.
func (r *Request) cloneRuleLists() {
	r.NodeSelector = maps.Clone(r.NodeSelector)
	r.NodeAffinity = cloneEach(r.NodeAffinity, NodeTerm.clone)
	r.Constraints = cloneEach(r.Constraints, func(k Constraint) Constraint {
		k.Terms = cloneEach(k.Terms, NodeTerm.clone)
		return k
	})
	r.PreferredNodes = cloneEach(r.PreferredNodes, func(p NodePreference) NodePreference {
		p.Term = p.Term.clone()
		return p
	})
	r.Tolerations, r.Ports = slices.Clone(r.Tolerations), slices.Clone(r.Ports)
	r.Affinity, r.AntiAffinity = cloneEach(r.Affinity, Term.clone), cloneEach(r.AntiAffinity, Term.clone)
	r.Preferred = cloneEach(r.Preferred, func(p Preference) Preference {
		p.Term = p.Term.clone()
		return p
	})
	r.Spread = cloneEach(r.Spread, func(s Spread) Spread {
		s.Selector = cloneEach(s.Selector, Requirement.clone)
		return s
	})
}

// shareRules makes r use the lists and maps of other, whose rules are equivalent to its own.
func (r *Request) shareRules(other *Request) {
	r.NodeSelector, r.NodeAffinity, r.Constraints = other.NodeSelector, other.NodeAffinity, other.Constraints
	r.PreferredNodes, r.Tolerations, r.Ports = other.PreferredNodes, other.Tolerations, other.Ports
	r.Labels, r.NamespaceLabels = other.Labels, other.NamespaceLabels
	r.Affinity, r.AntiAffinity, r.Preferred, r.Spread = other.Affinity, other.AntiAffinity, other.Preferred, other.Spread
}

func (r Requirement) clone() Requirement {
	r.Values = slices.Clone(r.Values)
	return r
}

func (t NodeTerm) clone() NodeTerm {
	return NodeTerm{cloneEach(t.Labels, Requirement.clone), slices.Clone(t.Names), slices.Clone(t.NotNames)}
}

func (t Term) clone() Term {
	t.Selector, t.NamespaceSelector = cloneEach(t.Selector, Requirement.clone), cloneEach(t.NamespaceSelector, Requirement.clone)
	t.Namespaces = slices.Clone(t.Namespaces)
	return t
}

func cloneEach[T any](list []T, clone func(T) T) []T {
	list = slices.Clone(list)
	for i := range list {
		list[i] = clone(list[i])
	}
	return list
}

// Package interpod maintains the counts that the inter-pod rules depend on: host ports, affinity,
// anti-affinity and topology spread.
//
// Each rule is expressed with terms. A term selects some placements, groups nodes into domains, and
// has a count for each domain that contains a selected placement. The shapes that a term matches
// are computed when the term or the shape is compiled. Placing therefore updates only the terms
// that match the shape, and filtering reads only the occupied domains.
package interpod

import (
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
)

// A Port is a host port. An empty IP stands for every address.
type Port struct {
	Number       int
	Protocol, IP string
}

func (p Port) conflictsWith(q Port) bool {
	return p.Number == q.Number && p.Protocol == q.Protocol && (p.IP == q.IP || p.IP == "" || q.IP == "")
}

// A Subject holds the attributes of a shape that terms match.
type Subject struct {
	Namespace               string
	Labels, NamespaceLabels map[string]string
	Terminating             bool
	Ports                   []Port
}

// A Target selects placements by namespace and label.
type Target struct {
	Selector          match.Requirements
	Namespaces        []string
	NamespaceSelector match.Requirements // ignored if empty
	AllNamespaces     bool
}

func (t *Target) matches(s *Subject) bool {
	return t.Selector.Match(s.Labels) && (t.AllNamespaces || slices.Contains(t.Namespaces, s.Namespace) ||
		len(t.NamespaceSelector) > 0 && t.NamespaceSelector.Match(s.NamespaceLabels))
}

// A Term is an affinity or anti-affinity term.
type Term struct {
	Target
	Key    string
	Weight int // of a preferred term; negative for anti-affinity
}

// A Spread is a topology spread constraint.
type Spread struct {
	Selector                  match.Requirements
	Key                       string
	MaxSkew, MinDomains       int
	Soft, KeyOptional         bool
	IgnoreAffinity, UseTaints bool
}

// A Spec is everything about a request that concerns other placements.
type Spec struct {
	Subject
	Affinity, AntiAffinity, Preferred []Term
	Spread                            []Spread
}

// AppendKey appends the spec to a key.
func (s *Spec) AppendKey(key *containers.KeyBuilder) {
	key.String(s.Namespace)
	key.Map(s.Labels)
	key.Map(s.NamespaceLabels)
	key.Bool(s.Terminating)
	key.Len(len(s.Ports))
	for _, p := range s.Ports {
		p.appendKey(key)
	}
	for _, terms := range [][]Term{s.Affinity, s.AntiAffinity, s.Preferred} {
		key.Len(len(terms))
		for _, t := range terms {
			t.appendKey(key)
			key.String(t.Key)
			key.Len(t.Weight)
		}
	}
	key.Len(len(s.Spread))
	for _, c := range s.Spread {
		c.Selector.AppendKey(key)
		key.String(c.Key)
		key.Len(c.MaxSkew)
		key.Len(c.MinDomains)
		for _, flag := range []bool{c.Soft, c.KeyOptional, c.IgnoreAffinity, c.UseTaints} {
			key.Bool(flag)
		}
	}
}

func (p Port) appendKey(key *containers.KeyBuilder) {
	key.Len(p.Number)
	key.String(p.Protocol)
	key.String(p.IP)
}

func (t *Target) appendKey(key *containers.KeyBuilder) {
	t.Selector.AppendKey(key)
	key.Strings(t.Namespaces)
	t.NamespaceSelector.AppendKey(key)
	key.Bool(t.AllNamespaces)
}

package interpod

import (
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
)

// perNode is the key of a term for which each node is a domain.
const perNode = containers.None

// A term is immutable once interned, and shared between copies of a cluster. It counts the
// placements that use port, or else the placements that match all targets, or else the nodes in
// scope.
type term struct {
	port    Port
	targets []Target
	keyName string // empty for perNode
	spread  bool   // leave out terminating placements, and nodes outside scope
	hard    bool   // maintain the row's minimum count
	scope   scope

	key      int
	keys     []int
	selector match.Selector
}

// A scope selects the nodes that a spread constraint counts.
type scope struct {
	keyNames    []string // all required
	selector    match.SelectorSpec
	useTaints   bool
	tolerations match.Tolerations
}

func (t *term) appendKey(key *containers.KeyBuilder) {
	t.port.appendKey(key)
	key.Len(len(t.targets))
	for i := range t.targets {
		t.targets[i].appendKey(key)
	}
	key.String(t.keyName)
	key.Bool(t.spread)
	key.Bool(t.hard)
	key.Strings(t.scope.keyNames)
	t.scope.selector.AppendKey(key)
	key.Bool(t.scope.useTaints)
	t.scope.tolerations.AppendKey(key)
}

func (t *term) countsNodes() bool { return t.port.Number == 0 && len(t.targets) == 0 }

func (t *term) matches(s *Subject) bool {
	if t.port.Number != 0 {
		return slices.ContainsFunc(s.Ports, t.port.conflictsWith)
	}
	for i := range t.targets {
		// Kubernetes counts nothing for a spread constraint with an empty selector.
		if !t.targets[i].matches(s) || t.spread && len(t.targets[i].Selector) == 0 {
			return false
		}
	}
	return !t.spread || !s.Terminating
}

// A termSummary holds the fields of a term that CountPlacement reads. Summaries are contiguous, so
// thousands of them fit in the CPU cache.
type termSummary struct {
	key            int32
	hard           bool
	hasScopeFilter bool // the scope excludes more than the nodes without the key
}

func (t *term) summarize() termSummary {
	otherKeys := slices.ContainsFunc(t.keys, func(key int) bool { return key != t.key })
	return termSummary{int32(t.key), t.hard, otherKeys || t.scope.useTaints || !t.selector.Empty()}
}

// domainOf returns the domain of a term that a node lies in, or containers.None.
func (r *Index) domainOf(x *match.Index, term, node int) int {
	if key := int(r.summaries[term].key); key != perNode {
		return int(x.Key(key).Label[node])
	}
	return node
}

// countedDomain returns the domain that a node's placements count toward, or containers.None.
func (r *Index) countedDomain(x *match.Index, term, node int) int {
	if r.summaries[term].hasScopeFilter && !r.inScope(x, r.terms[term], node) {
		return containers.None
	}
	return r.domainOf(x, term, node)
}

func (r *Index) inScope(x *match.Index, t *term, node int) bool {
	if t.scope.useTaints && r.cordonTainted.Has(node) && !t.scope.tolerations.Tolerate(match.CordonTaint()) {
		return false
	}
	for _, key := range t.keys {
		if !x.Key(key).Has.Has(node) {
			return false
		}
	}
	return x.Matches(&t.selector, node) && (!t.scope.useTaints || !x.HasUntoleratedTaint(node, t.scope.tolerations))
}

package interpod

import (
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
)

// hostnameLabel is the topology key for which Kubernetes counts soft spread by node, not by label
// value.
const hostnameLabel = "kubernetes.io/hostname"

// Rules is a shape's Spec with its terms interned. It is immutable.
type Rules struct {
	// The fields that every placement reads come first, to share cache lines.
	contributions         []termCount // what a placement adds to the counts of its own terms
	ports, affinity, anti []termRef
	hard, soft            []spreadRule
	preferred             []termCount

	termIDs []int // a reference to each term above
	subject *Subject
}

type termRef struct {
	term        int
	matchesSelf bool // the shape matches it
}

type termCount struct {
	term    int
	counter counterKind
	amount  int32
}

type spreadRule struct {
	termRef
	scope               int // the term that counts its domains, if it is hard
	key                 int // the tracked key, if it is soft
	maxSkew, minDomains int
	keyOptional         bool
}

// AddSibling adds a shape that has the same spec, node selector and tolerations as sibling.
func (r *Index) AddSibling(shape, sibling int) {
	r.indexShape(shape, r.rules[sibling])
	for _, id := range r.rules[sibling].termIDs {
		r.termKeys.Retain(id)
	}
}

// indexShape stores the rules of a new shape, and links it to the existing terms that match it.
func (r *Index) indexShape(shape int, rules *Rules) {
	if r.lacksIndex {
		r.rebuildIndex()
	}
	containers.Extend(&r.rules, shape+1, nil)
	containers.Extend(&r.placementCounts, shape+1, 0)
	r.rules[shape] = rules
	var buffer [16]indexKey
	for _, h := range rules.subject.appendIndexKeys(buffer[:0]) {
		shared, _ := r.indexKeys.Acquire(h)
		r.shapeIndex.AddEdge(shape, shared)
		for id := range r.termIndex.Neighbors(containers.Right, shared) {
			if r.terms[id].matches(rules.subject) {
				r.matchGraph.AddEdge(shape, id)
			}
		}
	}
}

// AddShape compiles a shape's rules, and retains spec. Spread constraints may honour its node
// selector and tolerations.
func (r *Index) AddShape(w ClusterView, shape int, spec *Spec, nodes match.SelectorSpec, tolerations match.Tolerations) {
	rules := &Rules{subject: &spec.Subject}
	r.indexShape(shape, rules)
	acquireTerm := func(t term) termRef {
		id := r.internTerm(w, &t)
		rules.termIDs = append(rules.termIDs, id)
		return termRef{id, t.matches(rules.subject)}
	}
	addContribution := func(t Term, k counterKind, amount int) termRef {
		u := acquireTerm(term{targets: []Target{t.Target}, keyName: t.Key})
		rules.contributions = append(rules.contributions, termCount{u.term, k, int32(amount)})
		return u
	}
	for _, p := range spec.Ports {
		rules.ports = append(rules.ports, acquireTerm(term{port: p}))
	}
	// A placement counts toward required affinity only if it matches every term.
	var all []Target
	for _, t := range spec.Affinity {
		all = append(all, t.Target)
	}
	for _, t := range spec.Affinity {
		rules.affinity = append(rules.affinity, acquireTerm(term{targets: all, keyName: t.Key}))
		addContribution(t, affinityCount, 1)
	}
	for _, t := range spec.AntiAffinity {
		rules.anti = append(rules.anti, addContribution(t, antiAffinityCount, 1))
	}
	for _, t := range spec.Preferred {
		rules.preferred = append(rules.preferred, termCount{addContribution(t, preferenceWeight, t.Weight).term, matchCount, int32(t.Weight)})
	}
	for _, c := range spec.Spread {
		t := term{keyName: c.Key, spread: true, scope: spec.spreadScope(c, nodes, tolerations)}
		s := spreadRule{maxSkew: c.MaxSkew, minDomains: c.MinDomains, keyOptional: c.KeyOptional}
		if !c.Soft {
			s.scope = acquireTerm(t).term
		} else if c.Key == hostnameLabel {
			t.keyName, t.scope = "", scope{keyNames: []string{hostnameLabel}}
		}
		t.hard = !c.Soft
		t.targets = []Target{{Selector: c.Selector, Namespaces: []string{spec.Namespace}}}
		s.termRef = acquireTerm(t)
		if c.Soft {
			s.key = r.terms[s.term].key
			if s.key == perNode {
				s.key = r.terms[s.term].keys[0]
			}
			rules.soft = append(rules.soft, s)
		} else {
			// The skew counts the incoming pod by its labels alone, even if it is terminating.
			s.matchesSelf = s.matchesSelf || spec.Terminating && c.Selector.Match(spec.Labels)
			rules.hard = append(rules.hard, s)
		}
	}
}

// spreadScope returns the nodes that constraint c counts: those that have the keys of all the
// constraints of its kind (hard or soft), restricted by c's affinity and taint policies.
func (s *Spec) spreadScope(c Spread, nodes match.SelectorSpec, tolerations match.Tolerations) scope {
	var sc scope
	for _, other := range s.Spread {
		if other.Soft == c.Soft && !other.KeyOptional {
			sc.keyNames = append(sc.keyNames, other.Key)
		}
	}
	if !c.IgnoreAffinity {
		sc.selector = nodes
	}
	if c.UseTaints {
		sc.useTaints, sc.tolerations = true, tolerations
	}
	return sc
}

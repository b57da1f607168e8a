package match

import (
	"math"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/kernel"
)

// A Selector is a SelectorSpec with its strings resolved to ids. It holds references to its keys
// and labels, so it stays valid as nodes change, in the Index that compiled it and in later copies.
// The zero Selector matches every node.
type Selector struct {
	all   []compiledRequirement
	terms []compiledTerm
}

type compiledTerm struct {
	requirements    []compiledRequirement
	names, notNames []string
}

type compiledRequirement struct {
	op     Op
	key    int
	labels []int32
	number int64
}

// Scratch holds the temporary bitsets of an evaluation over all nodes.
type Scratch struct{ Union, Term, Test bitset.Set }

// Compile resolves spec. ReleaseSelector releases the references that it takes.
func (x *Index) Compile(spec SelectorSpec) Selector {
	s := Selector{all: x.compileRequirements(spec.All)}
	for _, t := range spec.Any {
		s.terms = append(s.terms, compiledTerm{x.compileRequirements(t.Labels), t.Names, t.NotNames})
	}
	return s
}

func (x *Index) compileRequirements(rs Requirements) []compiledRequirement {
	var requirements []compiledRequirement
	for _, r := range rs {
		t := compiledRequirement{op: r.Op, key: x.Track(r.Key, r.Op == Gt || r.Op == Lt), number: r.Number}
		for _, v := range r.Values {
			t.labels = append(t.labels, int32(x.Labels.acquireTag(Label{r.Key, v})))
		}
		requirements = append(requirements, t)
	}
	return requirements
}

// ReleaseSelector undoes Compile.
func (x *Index) ReleaseSelector(s *Selector) {
	x.releaseRequirements(s.all)
	for _, t := range s.terms {
		x.releaseRequirements(t.requirements)
	}
}

func (x *Index) releaseRequirements(requirements []compiledRequirement) {
	for _, t := range requirements {
		x.Untrack(t.key)
		for _, id := range t.labels {
			x.Labels.tags.Release(int(id))
		}
	}
}

// Empty reports whether s tests nothing.
func (s *Selector) Empty() bool { return len(s.all) == 0 && len(s.terms) == 0 }

// ExcludesByName reports whether every term of s lists names, and none lists the node's.
func (x *Index) ExcludesByName(s *Selector, node int) bool {
	for i := range s.terms {
		if names := s.terms[i].names; len(names) == 0 || slices.Contains(names, string(x.Names.Key(node))) {
			return false
		}
	}
	return len(s.terms) > 0
}

// Matches reports whether s matches a node.
func (x *Index) Matches(s *Selector, node int) bool {
	if !x.matchesAll(s.all, node) {
		return false
	}
	for i := range s.terms {
		t := &s.terms[i]
		if t.isEmpty() || !x.matchesAll(t.requirements, node) {
			continue
		}
		if len(t.names)+len(t.notNames) == 0 {
			return true
		}
		name := string(x.Names.Key(node))
		if (len(t.names) == 0 || slices.Contains(t.names, name)) && !slices.Contains(t.notNames, name) {
			return true
		}
	}
	return len(s.terms) == 0
}

func (t *compiledTerm) isEmpty() bool { return len(t.requirements)+len(t.names)+len(t.notNames) == 0 }

func (x *Index) matchesAll(requirements []compiledRequirement, node int) bool {
	for i := range requirements {
		t := &requirements[i]
		k := &x.keys[t.key]
		var ok bool
		switch t.op {
		case In, NotIn:
			ok = slices.Contains(t.labels, k.Label[node]) == (t.op == In)
		case Exists, DoesNotExist:
			ok = k.Has.Has(node) == (t.op == Exists)
		case Gt:
			ok = k.hasInteger.Has(node) && k.integers[node] > t.number
		case Lt:
			ok = k.hasInteger.Has(node) && k.integers[node] < t.number
		}
		if !ok {
			return false
		}
	}
	return true
}

// Filter removes from mask the nodes that s does not match.
func (x *Index) Filter(mask bitset.Set, s *Selector, scratch *Scratch) {
	x.filterByRequirements(mask, s.all, &scratch.Test)
	if len(s.terms) == 0 {
		return
	}
	scratch.Union.Reset(len(mask))
	for i := range s.terms {
		t := &s.terms[i]
		if t.isEmpty() {
			continue
		}
		if len(t.names) == 0 {
			scratch.Term.CopyFrom(mask)
		} else {
			scratch.Term.Reset(len(mask))
		}
		x.putNamed(scratch.Term, t.names, true)
		x.putNamed(scratch.Term, t.notNames, false)
		x.filterByRequirements(scratch.Term, t.requirements, &scratch.Test)
		scratch.Union.Or(scratch.Term)
	}
	mask.And(scratch.Union)
}

func (x *Index) putNamed(mask bitset.Set, names []string, on bool) {
	for _, name := range names {
		if node := x.Names.Find(containers.String(name)); node != containers.None {
			mask.Put(node, on)
		}
	}
}

func (x *Index) filterByRequirements(mask bitset.Set, requirements []compiledRequirement, scratch *bitset.Set) {
	for i := range requirements {
		t := &requirements[i]
		k := &x.keys[t.key]
		switch t.op {
		case In:
			scratch.Reset(len(mask))
			for _, id := range t.labels {
				x.Labels.AddTo(*scratch, int(id))
			}
			mask.And(*scratch)
		case NotIn:
			for _, id := range t.labels {
				x.Labels.RemoveFrom(mask, int(id))
			}
		case Exists:
			mask.And(k.Has)
		case DoesNotExist:
			mask.AndNot(k.Has)
		case Gt:
			mask.And(k.hasInteger)
			if t.number == math.MaxInt64 {
				clear(mask)
			} else {
				kernel.AtLeast(mask, k.integers, t.number+1)
			}
		case Lt:
			mask.And(k.hasInteger)
			scratch.CopyFrom(mask)
			kernel.AtLeast(*scratch, k.integers, t.number)
			mask.AndNot(*scratch)
		}
	}
}

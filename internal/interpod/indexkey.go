package interpod

import (
	"slices"
	"strconv"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
)

// An indexKey is a key of the inverted index that finds the candidate shapes of a new term, and the
// candidate terms of a new shape, without a full scan. A shape is indexed under every key that
// describes it. A term is indexed under a few keys, such that any shape that it matches has exactly
// one of them.
type indexKey struct {
	kind indexKeyKind
	match.Label
}

type indexKeyKind uint8

const (
	everyShape indexKeyKind = iota
	byPort
	byLabel
	byNamespace
	byNamespaceLabel
)

// Hash returns a hash of h.
func (h indexKey) Hash() uint64 { return h.Label.Hash() + uint64(h.kind) }

func portIndexKey(p Port) indexKey {
	return indexKey{byPort, match.Label{Value: strconv.Itoa(p.Number)}}
}

func (s *Subject) appendIndexKeys(keys []indexKey) []indexKey {
	var names [8]string
	keys = append(keys, indexKey{kind: everyShape}, indexKey{byNamespace, match.Label{Value: s.Namespace}})
	for _, k := range containers.AppendSortedKeys(names[:0], s.Labels) {
		keys = append(keys, indexKey{byLabel, match.Label{Key: k, Value: s.Labels[k]}})
	}
	for _, k := range containers.AppendSortedKeys(names[:0], s.NamespaceLabels) {
		keys = append(keys, indexKey{byNamespaceLabel, match.Label{Key: k, Value: s.NamespaceLabels[k]}})
	}
	for _, p := range s.Ports {
		if h := portIndexKey(p); !slices.Contains(keys, h) {
			keys = append(keys, h)
		}
	}
	return keys
}

// rebuildIndex fills the inverted index, which must be empty, with all shapes and terms.
func (r *Index) rebuildIndex() {
	addEdges := func(g *containers.BipartiteGraph, id int, keys []indexKey) {
		for _, key := range keys {
			shared, _ := r.indexKeys.Acquire(key)
			g.AddEdge(id, shared)
		}
	}
	for shape, rules := range r.rules {
		if rules != nil {
			addEdges(&r.shapeIndex, shape, rules.subject.appendIndexKeys(nil))
		}
	}
	for id, t := range r.terms {
		if t != nil && !t.countsNodes() {
			addEdges(&r.termIndex, id, r.selectIndexKeys(t))
		}
	}
	r.lacksIndex = false
}

// selectIndexKeys returns the keys of t's most selective list of alternatives: the values of an In
// requirement, or its namespaces. When many namespaces run the same Helm chart, their labels are
// identical and only the namespace distinguishes their shapes.
func (r *Index) selectIndexKeys(t *term) []indexKey {
	if t.port.Number != 0 {
		return []indexKey{portIndexKey(t.port)}
	}
	best, minCount := []indexKey{{kind: everyShape}}, -1
	consider := func(kind indexKeyKind, key string, values []string) {
		var keys []indexKey
		refCount := 0
		for _, v := range slices.Compact(slices.Sorted(slices.Values(values))) {
			h := indexKey{kind, match.Label{Key: key, Value: v}}
			keys = append(keys, h)
			if id := r.indexKeys.Find(h); id != containers.None {
				refCount += r.indexKeys.Refs(id)
			}
		}
		if minCount < 0 || refCount < minCount {
			best, minCount = keys, refCount
		}
	}
	considerEach := func(kind indexKeyKind, selector match.Requirements) {
		for _, req := range selector {
			if req.Op == match.In {
				consider(kind, req.Key, req.Values)
			}
		}
	}
	target := &t.targets[0]
	considerEach(byLabel, target.Selector)
	switch {
	case target.AllNamespaces:
	case len(target.NamespaceSelector) == 0:
		consider(byNamespace, "", target.Namespaces)
	case len(target.Namespaces) == 0:
		considerEach(byNamespaceLabel, target.NamespaceSelector)
	}
	return best
}

// Package match indexes nodes by label, taint and GPU model, and evaluates
// selectors and tolerations against them: for one node, or for all at once with
// word-wide operations.
package match

import (
	"slices"
	"strconv"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
)

// A Label is a key with its value.
type Label struct{ Key, Value string }

// Hash returns a hash of l.
func (l Label) Hash() uint64 {
	return containers.MixHash(containers.String(l.Key).Hash(), containers.String(l.Value).Hash())
}

// An Index holds the name, labels, taints and GPU model of every node. Node indexes start at zero.
// The zero value is empty.
type Index struct {
	Names  containers.InternTable[containers.String] // a node's index is the id of its name
	Labels Postings[Label]
	Taints Postings[Taint]
	Models Postings[containers.String]

	hardTaints bitset.Set // the ids of NoSchedule and NoExecute taints; may include unused ids

	keyNames   containers.InternTable[containers.String]
	keys       []Key
	span       int
	sortedKeys []string // scratch buffer for SetAttributes
}

// A Key is a label key that some request reads, stored as a column.
type Key struct {
	Label []int32    // by node: the id of its label with this key, or containers.None
	Has   bitset.Set // the nodes that have the key

	nodes, values int

	isNumeric  bool // some request compares the values as integers
	integers   []int64
	hasInteger bitset.Set
}

// Unique reports whether no two nodes share a value of the key.
func (k *Key) Unique() bool { return k.nodes == k.values }

// NodeCount returns how many nodes have the key.
func (k *Key) NodeCount() int { return k.nodes }

// ValueCount returns how many distinct values the nodes have for the key.
func (k *Key) ValueCount() int { return k.values }

// Key returns a tracked key.
func (x *Index) Key(id int) *Key { return &x.keys[id] }

// Grow extends the columns to span nodes, a multiple of 64.
func (x *Index) Grow(span int) {
	x.span = span
	for id := range x.keys {
		if x.keyNames.Refs(id) > 0 {
			x.keys[id].grow(span)
		}
	}
}

func (k *Key) grow(span int) {
	containers.Extend(&k.Label, span, containers.None)
	k.Has.Grow(span)
	if k.isNumeric {
		containers.Extend(&k.integers, span, 0)
		k.hasInteger.Grow(span)
	}
}

func (k *Key) setLabel(node, label int, value string) {
	k.Label[node] = int32(label)
	k.Has.Add(node)
	k.nodes++
	if k.isNumeric {
		n, err := strconv.ParseInt(value, 10, 64)
		k.integers[node] = n
		k.hasInteger.Put(node, err == nil)
	}
}

// Track maintains a column for the label key name until a matching Untrack, and returns the key's
// id. If isNumeric is true, values are also parsed as integers.
func (x *Index) Track(name string, isNumeric bool) int {
	id, isNew := x.keyNames.Acquire(containers.String(name))
	containers.Resize(&x.keys, x.keyNames.Span())
	k := &x.keys[id]
	if !isNew && (k.isNumeric || !isNumeric) {
		return id
	}
	*k = Key{Label: k.Label[:0], Has: k.Has[:0], isNumeric: isNumeric, integers: k.integers[:0], hasInteger: k.hasInteger[:0]}
	k.grow(x.span)
	for label := range x.Labels.Span() {
		if l := x.Labels.Tag(label); l.Key == name && x.Labels.Count(label) > 0 {
			k.values++
			for node := range x.Labels.Nodes(label) {
				k.setLabel(node, label, l.Value)
			}
		}
	}
	return id
}

// Untrack undoes one Track.
func (x *Index) Untrack(id int) { x.keyNames.Release(id) }

// AppendTrackedKeys appends the label keys that some selector or topology rule reads.
func (x *Index) AppendTrackedKeys(dst []string) []string {
	for id := range x.keys {
		if x.keyNames.Refs(id) > 0 {
			dst = append(dst, string(x.keyNames.Key(id)))
		}
	}
	return dst
}

// SetAttributes sets the labels, taints and GPU model of node, which must have none.
func (x *Index) SetAttributes(node int, labels map[string]string, taints []Taint, model string) {
	x.sortedKeys = containers.AppendSortedKeys(x.sortedKeys[:0], labels)
	for _, name := range x.sortedKeys {
		value := labels[name]
		label := x.Labels.attachTag(node, Label{name, value}, x.span)
		if id := x.keyNames.Find(containers.String(name)); id != containers.None {
			x.keys[id].setLabel(node, label, value)
			if x.Labels.Count(label) == 1 {
				x.keys[id].values++
			}
		}
	}
	for _, taint := range slices.Backward(taints) { // so that Of yields them in order
		id := x.Taints.attachTag(node, taint, x.span)
		x.hardTaints.Grow(id + 1)
		x.hardTaints.Put(id, taint.Effect != PreferNoSchedule)
	}
	if model != "" {
		x.Models.attachTag(node, containers.String(model), x.span)
	}
}

// HasAttributes reports whether a node has exactly these labels, taints and GPU model.
func (x *Index) HasAttributes(node int, labels map[string]string, taints []Taint, model string) bool {
	found := 0
	for id := range x.Labels.Of(node) {
		l := x.Labels.Tag(id)
		if value, ok := labels[l.Key]; !ok || value != l.Value {
			return false
		}
		found++
	}
	for id := range x.Taints.Of(node) {
		if len(taints) == 0 || taints[0] != x.Taints.Tag(id) {
			return false
		}
		taints = taints[1:]
	}
	return found == len(labels) && len(taints) == 0 && x.Model(node) == model
}

// ClearAttributes undoes SetAttributes.
func (x *Index) ClearAttributes(node int) {
	for id := range x.keys {
		k := &x.keys[id]
		if x.keyNames.Refs(id) == 0 || k.Label[node] == containers.None {
			continue
		}
		if x.Labels.Count(int(k.Label[node])) == 1 {
			k.values--
		}
		k.nodes--
		k.Label[node] = containers.None
		k.Has.Remove(node)
		if k.isNumeric {
			k.hasInteger.Remove(node)
		}
	}
	x.Labels.detachTags(node, x.span)
	x.Taints.detachTags(node, x.span)
	x.Models.detachTags(node, x.span)
}

// Label returns the value of a node's label.
func (x *Index) Label(node int, key string) (string, bool) {
	for id := range x.Labels.Of(node) {
		if l := x.Labels.Tag(id); l.Key == key {
			return l.Value, true
		}
	}
	return "", false
}

// Model returns the model of a node's GPUs.
func (x *Index) Model(node int) string {
	for id := range x.Models.Of(node) {
		return string(x.Models.Tag(id))
	}
	return ""
}

// CopyFrom makes x equal to src.
func (x *Index) CopyFrom(src *Index) {
	x.Names.CopyFrom(&src.Names)
	x.Labels.copyFrom(&src.Labels)
	x.Taints.copyFrom(&src.Taints)
	x.hardTaints.CopyFrom(src.hardTaints)
	x.Models.copyFrom(&src.Models)
	x.keyNames.CopyFrom(&src.keyNames)
	x.span = src.span
	containers.Resize(&x.keys, len(src.keys))
	for id := range src.keys {
		k, from := &x.keys[id], &src.keys[id]
		containers.Copy(&k.Label, from.Label)
		containers.Copy(&k.integers, from.integers)
		k.Has.CopyFrom(from.Has)
		k.hasInteger.CopyFrom(from.hasInteger)
		k.nodes, k.values, k.isNumeric = from.nodes, from.values, from.isNumeric
	}
}

package match

import (
	"cmp"
	"fmt"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
)

// Verify returns an error if the lists, bitsets and columns disagree with each
// other, or describe a node that is not live.
func (x *Index) Verify(live bitset.Set) error {
	err := cmp.Or(x.Labels.verify(live), x.Taints.verify(live), x.Models.verify(live))
	for id := range x.keys {
		if err == nil && x.keyNames.Refs(id) > 0 {
			err = x.verifyKey(&x.keys[id], string(x.keyNames.Key(id)))
		}
	}
	return err
}

func (x *Index) verifyKey(k *Key, name string) error {
	nodes, values := 0, 0
	for label := range x.Labels.Span() {
		if x.Labels.Tag(label).Key != name || x.Labels.Count(label) == 0 {
			continue
		}
		values++
		for node := range x.Labels.Nodes(label) {
			nodes++
			if int(k.Label[node]) != label || !k.Has.Has(node) {
				return fmt.Errorf("key %q lacks the label of node %d", name, node)
			}
		}
	}
	if nodes != k.nodes || nodes != k.Has.Len() || values != k.values {
		return fmt.Errorf("key %q has %d values on %d nodes, counted as %d on %d", name, values, nodes, k.values, k.nodes)
	}
	return nil
}

func (p *Postings[K]) verify(live bitset.Set) error {
	for id, info := range p.info {
		nodes := 0
		for node := range p.Nodes(id) {
			nodes++
			if !live.Has(node) || info.set != containers.None && !p.sets[info.set].Has(node) {
				return fmt.Errorf("tag %v lists node %d, which is gone or not in its bitset", p.Tag(id), node)
			}
		}
		if nodes != int(info.nodes) || nodes > p.tags.Refs(id) || info.set != containers.None && p.sets[info.set].Len() != nodes {
			return fmt.Errorf("tag %v is on %d nodes, counted as %d", p.Tag(id), nodes, info.nodes)
		}
	}
	return nil
}

// HasNoSelectors reports whether no key is tracked, and only nodes keep labels alive.
func (x *Index) HasNoSelectors() bool {
	for id := range x.Labels.Span() {
		if x.Labels.tags.Refs(id) != x.Labels.Count(id) {
			return false
		}
	}
	return x.keyNames.Len() == 0
}

package match

import (
	"iter"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
)

// Postings is an inverted index from tags (labels, taints or models) to nodes. Every tag has a list
// of its nodes. A common tag also has a bitset.
type Postings[K containers.Key] struct {
	tags   containers.InternTable[K]
	graph  containers.BipartiteGraph // nodes on the left, tags on the right
	info   []posting
	sets   []bitset.Set
	setIDs containers.IDPool
}

type posting struct{ nodes, set int32 }

// Find returns the id of tag, or containers.None.
func (p *Postings[K]) Find(tag K) int { return p.tags.Find(tag) }

// Tag returns the tag with the given id.
func (p *Postings[K]) Tag(id int) K { return p.tags.Key(id) }

// Span returns an upper bound, exclusive, on tag ids.
func (p *Postings[K]) Span() int { return p.tags.Span() }

// Count returns the number of nodes that carry the tag.
func (p *Postings[K]) Count(id int) int { return int(p.info[id].nodes) }

// Of yields the ids of the tags of a node, the last attached first.
func (p *Postings[K]) Of(node int) iter.Seq[int] { return p.graph.Neighbors(containers.Left, node) }

// HasAnyTag reports whether a node has any tag.
func (p *Postings[K]) HasAnyTag(node int) bool { return p.graph.HasEdge(containers.Left, node) }

// Nodes yields the nodes that carry the tag.
func (p *Postings[K]) Nodes(id int) iter.Seq[int] { return p.graph.Neighbors(containers.Right, id) }

// acquireTag takes a reference to tag, which keeps its id valid even while no node has it.
func (p *Postings[K]) acquireTag(tag K) int {
	id, _ := p.tags.Acquire(tag)
	containers.Extend(&p.info, id+1, posting{set: containers.None})
	return id
}

// attachTag gives a tag to a node that does not carry it yet.
func (p *Postings[K]) attachTag(node int, tag K, span int) int {
	id := p.acquireTag(tag)
	p.graph.AddEdge(node, id)
	info := &p.info[id]
	info.nodes++
	if info.set != containers.None {
		p.sets[info.set].Grow(span)
		p.sets[info.set].Add(node)
	}
	p.updateBitset(id, span)
	return id
}

// detachTags removes every tag from node.
func (p *Postings[K]) detachTags(node, span int) {
	for id := p.graph.Pop(containers.Left, node); id != containers.None; id = p.graph.Pop(containers.Left, node) {
		info := &p.info[id]
		info.nodes--
		if info.set != containers.None {
			p.sets[info.set].Remove(node)
		}
		p.updateBitset(id, span)
		p.tags.Release(id)
	}
}

// updateBitset allocates a bitset for tag id when that costs at most 32 bytes per member, and frees
// it at 64 bytes per member.
func (p *Postings[K]) updateBitset(id, span int) {
	info, minMembers := &p.info[id], int32(max(8, span/256))
	switch {
	case info.set == containers.None && info.nodes >= minMembers:
		info.set = int32(p.setIDs.Get())
		containers.Resize(&p.sets, p.setIDs.Span())
		set := &p.sets[info.set]
		set.Reset(bitset.Words(span))
		for n := range p.Nodes(id) {
			set.Add(n)
		}
	case info.set != containers.None && info.nodes < minMembers/2:
		p.setIDs.Put(int(info.set))
		info.set = containers.None
	}
}

// Set returns the nodes of a common tag, or nil for a rare one. The set may be
// shorter than the cluster's.
func (p *Postings[K]) Set(id int) bitset.Set {
	if set := p.info[id].set; set != containers.None {
		return p.sets[set]
	}
	return nil
}

// AddTo adds the tag's nodes to mask.
func (p *Postings[K]) AddTo(mask bitset.Set, id int) {
	if set := p.info[id].set; set != containers.None {
		mask.Or(p.sets[set])
		return
	}
	for n := range p.Nodes(id) {
		mask.Add(n)
	}
}

// RemoveFrom removes the tag's nodes from mask.
func (p *Postings[K]) RemoveFrom(mask bitset.Set, id int) {
	if set := p.info[id].set; set != containers.None {
		mask.AndNot(p.sets[set])
		return
	}
	for n := range p.Nodes(id) {
		mask.Remove(n)
	}
}

func (p *Postings[K]) copyFrom(src *Postings[K]) {
	p.tags.CopyFrom(&src.tags)
	p.graph.CopyFrom(&src.graph)
	containers.Copy(&p.info, src.info)
	p.setIDs.CopyFrom(&src.setIDs)
	containers.Resize(&p.sets, len(src.sets))
	for i, set := range src.sets {
		p.sets[i].CopyFrom(set)
	}
}

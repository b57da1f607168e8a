package interpod

import (
	"fmt"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
)

// Verify recomputes the counts of every term, and returns an error if the stored counts differ. For
// each placement index below span, at returns the shape and node, or containers.None. It takes a
// function because ranging over an iterator argument would allocate.
func (r *Index) Verify(x *match.Index, nodes bitset.Set, span int, at func(int) (shape, node int)) error {
	refs := 0
	for _, rules := range r.rules {
		if rules != nil {
			refs += len(rules.termIDs)
		}
	}
	for id, t := range r.terms {
		refs -= r.termKeys.Refs(id)
		if t == nil {
			continue
		}
		if r.recomputeDigest(x, nodes, span, at, id) != r.storedDigest(id) {
			return fmt.Errorf("the counts of term %+v are wrong", *t)
		}
		if r.counts.rows[id].weighted != r.counts.weightedCells(id) {
			return fmt.Errorf("term %+v has %d weighted domains, kept as %d", *t, r.counts.weightedCells(id), r.counts.rows[id].weighted)
		}
		if row := r.counts.rows[id]; t.hard && row.cells > 0 {
			if minCount, ties := r.counts.findMinCount(id, containers.None); minCount != row.minCount || ties != row.cellsAtMin {
				return fmt.Errorf("term %+v has %d domains of %d, kept as %d of %d", *t, ties, minCount, row.cellsAtMin, row.minCount)
			}
		}
	}
	if refs != 0 {
		return fmt.Errorf("shapes hold %d more terms than there are references", refs)
	}
	return nil
}

func (c *countTable) weightedCells(term int) (n int32) {
	for id := c.rows[term].first; id != containers.None; id = c.cells[id].next {
		if c.cells[id].hasWeight() {
			n++
		}
	}
	return n
}

// A digest summarizes the counts of a term, so that comparing them allocates nothing.
type digest struct {
	total [counterKindCount]int32
	hash  uint64
}

func (d *digest) add(domain int, k counterKind, n int32) {
	if domain != containers.None {
		d.total[k] += n
		d.hash += uint64(n) * containers.MixHash(uint64(domain), uint64(k))
	}
}

func (r *Index) storedDigest(term int) (d digest) {
	for id := r.counts.rows[term].first; id != containers.None; id = r.counts.cells[id].next {
		for k, n := range r.counts.cells[id].n {
			d.add(int(r.counts.cells[id].domain), counterKind(k), n)
		}
	}
	d.total = r.counts.rows[term].total
	return d
}

func (r *Index) recomputeDigest(x *match.Index, nodes bitset.Set, span int, at func(int) (int, int), id int) (d digest) {
	t := r.terms[id]
	if t.countsNodes() {
		for node := range nodes.All() {
			d.add(r.countedDomain(x, id, node), matchCount, 1)
		}
		return d
	}
	for p := range span {
		shape, node := at(p)
		if shape == containers.None {
			continue
		}
		domain := r.countedDomain(x, id, node)
		if t.matches(r.rules[shape].subject) {
			d.add(domain, matchCount, 1)
		}
		for _, c := range r.rules[shape].contributions {
			if c.term == id {
				d.add(domain, c.counter, c.amount)
			}
		}
	}
	return d
}

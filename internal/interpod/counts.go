package interpod

import "github.com/snug/snug/internal/containers"

// A counterKind selects one of the counters that a term has in each domain.
type counterKind int

const (
	matchCount        counterKind = iota // placements that the term matches; for a scope term, nodes
	antiAffinityCount                    // placements that have the term as required anti-affinity
	affinityCount                        // placements that have the term as required affinity
	preferenceWeight                     // total weight of the placements that have the term as a preference
	counterKindCount
)

// A countTable is a sparse table of terms by domains. A dense table would need a column for each
// workload that has per-host anti-affinity.
type countTable struct {
	cells []cell
	ids   containers.IDPool
	slots containers.HashIndex
	rows  []row
}

type cell struct {
	term, domain, next, prev int32
	n                        [counterKindCount]int32
}

// hasWeight reports whether the placements in the cell affect the affinity score of shapes that
// match the term.
func (e *cell) hasWeight() bool { return e.n[affinityCount]|e.n[preferenceWeight] != 0 }

// A row summarizes the cells of one term.
type row struct {
	first, cells         int32
	weighted             int32 // the cells for which hasWeight is true
	total                [counterKindCount]int32
	minCount, cellsAtMin int32 // for a hard spread term: the minimum count, and the number of cells that have it
}

func cellHash(term, domain int) uint64 { return containers.MixHash(uint64(term), uint64(domain)) }

func (c *countTable) find(term, domain int) int {
	return c.slots.Find(cellHash(term, domain), func(id int) bool {
		return c.cells[id].term == int32(term) && c.cells[id].domain == int32(domain)
	})
}

func (c *countTable) get(term, domain int, k counterKind) int {
	if c.rows[term].cells > 0 {
		if id := c.find(term, domain); id != containers.None {
			return int(c.cells[id].n[k])
		}
	}
	return 0
}

// add changes a count and returns its new value.
func (c *countTable) add(term, domain int, k counterKind, delta int32) int32 {
	r := &c.rows[term]
	id := c.find(term, domain)
	if id == containers.None {
		id = c.ids.Get()
		containers.Extend(&c.cells, id+1, cell{})
		c.cells[id] = cell{term: int32(term), domain: int32(domain), next: r.first, prev: containers.None}
		if r.first != containers.None {
			c.cells[r.first].prev = int32(id)
		}
		r.first = int32(id)
		r.cells++
		c.slots.Insert(cellHash(term, domain), id)
	}
	e := &c.cells[id]
	if e.hasWeight() {
		r.weighted--
	}
	e.n[k] += delta
	if e.hasWeight() {
		r.weighted++
	}
	r.total[k] += delta
	if e.n == [counterKindCount]int32{} {
		c.remove(id)
	}
	return e.n[k]
}

func (c *countTable) remove(id int) {
	e := &c.cells[id]
	r := &c.rows[e.term]
	if e.prev == containers.None {
		r.first = e.next
	} else {
		c.cells[e.prev].next = e.next
	}
	if e.next != containers.None {
		c.cells[e.next].prev = e.prev
	}
	r.cells--
	c.slots.Delete(cellHash(int(e.term), int(e.domain)), id)
	c.ids.Put(id)
}

// updateMinCount maintains the minimum of term's row after one cell changed from before to after.
// It scans the row only when no cell has the old minimum any more.
func (c *countTable) updateMinCount(term int, before, after int32) {
	r := &c.rows[term]
	if before > 0 && before == r.minCount {
		r.cellsAtMin--
	}
	if after > 0 && (r.cells == 1 || after < r.minCount) {
		r.minCount, r.cellsAtMin = after, 1
	} else if after > 0 && after == r.minCount {
		r.cellsAtMin++
	}
	if r.cellsAtMin == 0 {
		r.minCount, r.cellsAtMin = c.findMinCount(term, containers.None)
	}
}

// findMinCount returns the minimum count of term outside the domain except, and the number of cells
// that have it.
func (c *countTable) findMinCount(term, except int) (minCount, ties int32) {
	for id := c.rows[term].first; id != containers.None; id = c.cells[id].next {
		switch e := &c.cells[id]; {
		case int(e.domain) == except:
		case ties == 0 || e.n[matchCount] < minCount:
			minCount, ties = e.n[matchCount], 1
		case e.n[matchCount] == minCount:
			ties++
		}
	}
	return minCount, ties
}

// reset empties a term's row.
func (c *countTable) reset(term int) {
	containers.Extend(&c.rows, term+1, row{first: containers.None})
	for c.rows[term].first != containers.None {
		c.remove(int(c.rows[term].first))
	}
	c.rows[term] = row{first: containers.None}
}

func (c *countTable) copyFrom(src *countTable) {
	containers.Copy(&c.cells, src.cells)
	containers.Copy(&c.rows, src.rows)
	c.ids.CopyFrom(&src.ids)
	c.slots.CopyFrom(&src.slots)
}

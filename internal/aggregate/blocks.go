// Package aggregate keeps running totals over a cluster's nodes. Nodes are counted in blocks of 64,
// one bitset word, and each block's subtotals are stored. After a change, its block is recounted by
// the same code as in the first count, and integer arithmetic makes the result equal to that of a
// full recount.
package aggregate

import (
	"slices"

	"github.com/snug/snug/internal/containers"
)

// A Sum holds a total of up to 2^31 amounts exactly, as separate totals of their
// upper and lower 32 bits. The zero value is 0.
type Sum struct{ hi, lo int64 }

// SumOf returns the sum of one amount.
func SumOf(v int64) Sum { return Sum{v >> 32, v & (1<<32 - 1)} }

// Plus returns s+t.
func (s Sum) Plus(t Sum) Sum { return Sum{s.hi + t.hi, s.lo + t.lo} }

// Minus returns s-t.
func (s Sum) Minus(t Sum) Sum { return Sum{s.hi - t.hi, s.lo - t.lo} }

// Times returns s multiplied by n. It is for the sum of one block; s.lo times n must fit in an
// int64.
func (s Sum) Times(n int64) Sum { return Sum{hi: s.hi * n}.Plus(SumOf(s.lo * n)) }

// Float returns the sum, exactly if it is below 2^53.
func (s Sum) Float() float64 {
	return float64(float64(s.hi+s.lo>>32)*(1<<32)) + float64(s.lo&(1<<32-1))
}

// A BlockSums holds a list of totals, called entries, and each block's contribution to them.
type BlockSums struct {
	blocks int
	cells  []Sum // by entry, then block
	totals []Sum
}

// Reset sets the number of blocks, and removes all entries.
func (b *BlockSums) Reset(blocks int) {
	b.blocks, b.cells, b.totals = blocks, b.cells[:0], b.totals[:0]
}

// AddEntries appends n zero entries, and returns the index of the first.
func (b *BlockSums) AddEntries(n int) int {
	first := len(b.totals)
	containers.Resize(&b.totals, first+n)
	containers.Resize(&b.cells, (first+n)*b.blocks)
	clear(b.totals[first:])
	clear(b.cells[first*b.blocks:])
	return first
}

// Put replaces the contribution of block to entry with v.
func (b *BlockSums) Put(entry, block int, v Sum) {
	cell := &b.cells[entry*b.blocks+block]
	b.totals[entry], *cell = b.totals[entry].Plus(v).Minus(*cell), v
}

// Total returns the sum of an entry over all blocks.
func (b *BlockSums) Total(entry int) float64 { return b.totals[entry].Float() }

// A BlockMax tracks the maximum of one non-negative amount per block.
type BlockMax struct {
	values []int64
	first  int // the first block with the maximum, or None after that block's amount decreased
}

// Reset sets the number of blocks, and sets each amount to zero.
func (p *BlockMax) Reset(blocks int) {
	containers.Resize(&p.values, max(blocks, 1))
	clear(p.values)
	p.first = 0
}

// Put replaces a block's amount.
func (p *BlockMax) Put(block int, v int64) {
	switch {
	case p.first == containers.None:
	case block == p.first && v < p.values[block]:
		p.first = containers.None
	case v > p.values[p.first] || v == p.values[p.first] && block < p.first:
		p.first = block
	}
	p.values[block] = v
}

// Max returns the greatest amount, and the first block that has it.
func (p *BlockMax) Max() (amount int64, block int) {
	if p.first == containers.None {
		p.first = slices.Index(p.values, slices.Max(p.values))
	}
	return p.values[p.first], p.first
}

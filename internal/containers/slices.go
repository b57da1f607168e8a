// Package containers provides containers that consist of a few slices, with no pointers between
// elements. Go's maps can allocate whenever keys are inserted and deleted, and copying a map
// rehashes it. These containers allocate only above their previous peak size, are copied with
// memmove, and assign ids deterministically.
//
// Zero values are empty and ready to use. Lookups never write.
package containers

import "slices"

// None is the id that refers to no element.
const None = -1

// Copy makes *dst equal to src, reusing its storage.
func Copy[T any](dst *[]T, src []T) {
	if len(src) < len(*dst) {
		clear((*dst)[len(src):]) // release what the tail points to
	}
	*dst = append((*dst)[:0], src...)
}

// Extend appends fill to *s until it has n elements.
func Extend[T any](s *[]T, n int, fill T) {
	for len(*s) < n {
		*s = append(*s, fill)
	}
}

// Resize sets the length of *s to n. Elements that were truncated earlier keep their values, so
// that the buffers inside them are reused.
func Resize[T any](s *[]T, n int) {
	if missing := n - cap(*s); missing > 0 {
		*s = append((*s)[:cap(*s)], make([]T, missing)...)
	}
	*s = (*s)[:n]
}

// An IDPool allocates ids from zero up. The id freed last is reused first, so undoing changes in
// reverse order restores every id.
type IDPool struct {
	free []int32
	span int
}

// Get returns an id that is not in use.
func (p *IDPool) Get() int {
	if n := len(p.free); n > 0 {
		id := p.free[n-1]
		p.free = p.free[:n-1]
		return int(id)
	}
	p.span++
	return p.span - 1
}

// Put frees id.
func (p *IDPool) Put(id int) { p.free = append(p.free, int32(id)) }

// Len returns the number of ids in use.
func (p *IDPool) Len() int { return p.span - len(p.free) }

// Span returns an upper bound, exclusive, on the ids ever allocated.
func (p *IDPool) Span() int { return p.span }

// Free returns the unused ids below Span. Get returns the last one first.
func (p *IDPool) Free() []int32 { return slices.Clone(p.free) }

// Reserve makes Get return the ids in stack, last first. The pool must be empty, and stack must be
// a permutation of the ids below its length.
func (p *IDPool) Reserve(stack []int32) { p.free, p.span = stack, len(stack) }

// CopyFrom makes p equal to src.
func (p *IDPool) CopyFrom(src *IDPool) {
	Copy(&p.free, src.free)
	p.span = src.span
}

// Zeroed returns n zero elements, in buf's memory if it is large enough.
func Zeroed[T any](buf []T, n int) []T {
	buf = slices.Grow(buf[:0], n)[:n]
	clear(buf)
	return buf
}

// Package bitset holds sets of small integers, 64 to a word.
package bitset

import (
	"iter"
	"math/bits"
	"slices"
)

// A Set has bit i%64 of word i/64 on for each member i. Words past its length
// read as zero, so sets of different lengths combine.
type Set []uint64

// Words returns the length of a Set that can hold members below n.
func Words(n int) int { return (n + 63) / 64 }

// Has reports whether i is a member.
func (s Set) Has(i int) bool {
	w := uint(i) / 64
	return w < uint(len(s)) && s[w]>>(uint(i)%64)&1 != 0
}

// Add adds i to the set, which must be long enough.
func (s Set) Add(i int) { s[uint(i)/64] |= 1 << (uint(i) % 64) }

// Remove removes i from the set, which must be long enough.
func (s Set) Remove(i int) { s[uint(i)/64] &^= 1 << (uint(i) % 64) }

// Put adds i if on is true and removes it otherwise.
func (s Set) Put(i int, on bool) {
	if on {
		s.Add(i)
	} else {
		s.Remove(i)
	}
}

// Grow extends the set so that it can hold members below n.
func (s *Set) Grow(n int) {
	for w := Words(n); len(*s) < w; {
		*s = append(*s, 0)
	}
}

// Reset empties the set and gives it the stated number of words.
func (s *Set) Reset(words int) {
	*s = slices.Grow((*s)[:0], words)[:words]
	clear(*s)
}

// CopyFrom makes s equal to t, reusing its storage.
func (s *Set) CopyFrom(t Set) { *s = append((*s)[:0], t...) }

// And keeps the members that t has too.
func (s Set) And(t Set) {
	n := min(len(s), len(t))
	for i, w := range t[:n] {
		s[i] &= w
	}
	clear(s[n:])
}

// AndNot removes the members of t.
func (s Set) AndNot(t Set) {
	for i, w := range t[:min(len(s), len(t))] {
		s[i] &^= w
	}
}

// Or adds the members of t that lie within the length of s.
func (s Set) Or(t Set) {
	for i, w := range t[:min(len(s), len(t))] {
		s[i] |= w
	}
}

// Len returns the number of members.
func (s Set) Len() int {
	n := 0
	for _, w := range s {
		n += bits.OnesCount64(w)
	}
	return n
}

// Empty reports whether there are no members.
func (s Set) Empty() bool {
	for _, w := range s {
		if w != 0 {
			return false
		}
	}
	return true
}

// All yields the members in ascending order. The loop body may remove the yielded member.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, w := range s {
			for ; w != 0; w &= w - 1 {
				if !yield(i*64 + bits.TrailingZeros64(w)) {
					return
				}
			}
		}
	}
}

// Split moves the members that t has too out of s, and makes them the members of dst.
func (s Set) Split(dst *Set, t Set) {
	t = t[:min(len(s), len(t))]
	*dst = slices.Grow((*dst)[:0], len(s))[:len(s)]
	clear((*dst)[len(t):])
	s, moved := s[:len(t)], (*dst)[:len(t)]
	for i, w := range t {
		moved[i], s[i] = s[i]&w, s[i]&^w
	}
}

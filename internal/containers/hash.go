package containers

import "math/bits"

// Odd constants with well-mixed bits.
const (
	mixA     = 0x9e3779b97f4a7c15
	mixB     = 0xd6e8feb86659fd93
	mixFinal = 0xbf58476d1ce4e5b9
)

// MixHash combines two words into one hash.
func MixHash(a, b uint64) uint64 { return foldProduct(bits.Mul64(a^mixA, b^mixB)) }

func foldProduct(hi, lo uint64) uint64 {
	hi, lo = bits.Mul64(hi^lo, mixFinal)
	return hi ^ lo
}

// HashesAtMost returns a word whose bit i says whether uint32(MixHash(a, 64*block+i)) is at most
// limit. Within a block, b^mixB takes 64 consecutive values, so each first product of MixHash is
// the previous one plus a^mixA.
func HashesAtMost(a, block uint64, limit uint32) (found uint64) {
	a ^= mixA
	hi, lo := bits.Mul64(a, (64*block^mixB)&^63)
	next := func(i uint64) {
		if uint32(foldProduct(hi, lo)) <= limit {
			found |= 1 << ((i ^ mixB) & 63)
		}
		var carry uint64
		lo, carry = bits.Add64(lo, a, 0)
		hi, _ = bits.Add64(hi, 0, carry)
	}
	for i := uint64(0); i < 64; i += 4 {
		next(i)
		next(i + 1)
		next(i + 2)
		next(i + 3)
	}
	return found
}

// String is a string that can be the key of an InternTable.
type String string

// Hash returns a hash of s.
func (s String) Hash() uint64 {
	h := uint64(len(s))
	for ; len(s) >= 8; s = s[8:] {
		h = MixHash(h, uint64(s[0])|uint64(s[1])<<8|uint64(s[2])<<16|uint64(s[3])<<24|
			uint64(s[4])<<32|uint64(s[5])<<40|uint64(s[6])<<48|uint64(s[7])<<56)
	}
	var tail uint64
	for i := range len(s) {
		tail = tail<<8 | uint64(s[i])
	}
	return MixHash(h, tail)
}

// A HashIndex finds ids by the hash of a key that the caller stores. It uses linear probing with
// backward-shift deletion, so deletions leave no tombstones.
type HashIndex struct {
	slots []slot
	n     int
}

type slot struct {
	hash uint32
	id   int32 // plus one; zero marks an empty slot
}

// Find returns the id stored under hash for which same returns true, or None.
func (t *HashIndex) Find(hash uint64, same func(id int) bool) int {
	if t.n == 0 {
		return None
	}
	mask := uint32(len(t.slots) - 1)
	for i := uint32(hash) & mask; t.slots[i].id != 0; i = (i + 1) & mask {
		if s := t.slots[i]; s.hash == uint32(hash) && same(int(s.id-1)) {
			return int(s.id - 1)
		}
	}
	return None
}

// Insert stores id under hash.
func (t *HashIndex) Insert(hash uint64, id int) {
	t.n++
	if t.n*4 > len(t.slots)*3 {
		t.grow()
	}
	t.insertSlot(slot{uint32(hash), int32(id + 1)})
}

// grow doubles the table. A table that CopyFrom shrank still owns the storage
// of its peak, and grows within it.
func (t *HashIndex) grow() {
	old, size := t.slots, max(8, 2*len(t.slots))
	if spare := old[:cap(old)]; len(spare) >= size {
		t.slots = spare[:size]
		clear(t.slots[len(old):])
		t.rehash(len(old))
		return
	}
	t.slots = make([]slot, size)
	for _, s := range old {
		if s.id != 0 {
			t.insertSlot(s)
		}
	}
}

// rehash reinserts the entries after the table doubled in place from n slots. Moving an entry can
// open a gap before one that was moved earlier, so it repeats until a pass moves nothing. Every
// move shortens a probe sequence, so it terminates quickly.
func (t *HashIndex) rehash(n int) {
	for moved := n > 0; moved; {
		moved = false
		for i, s := range t.slots {
			if s.id != 0 {
				t.slots[i] = slot{}
				t.insertSlot(s)
				moved = moved || t.slots[i] != s
			}
		}
	}
}

func (t *HashIndex) insertSlot(s slot) {
	mask := uint32(len(t.slots) - 1)
	i := s.hash & mask
	for t.slots[i].id != 0 {
		i = (i + 1) & mask
	}
	t.slots[i] = s
}

// Delete removes id, which must be stored under hash.
func (t *HashIndex) Delete(hash uint64, id int) {
	mask := uint32(len(t.slots) - 1)
	gap := uint32(hash) & mask
	for t.slots[gap].id != int32(id+1) {
		gap = (gap + 1) & mask
	}
	for i := (gap + 1) & mask; t.slots[i].id != 0; i = (i + 1) & mask {
		if (i-t.slots[i].hash)&mask >= (i-gap)&mask {
			t.slots[gap], gap = t.slots[i], i
		}
	}
	t.slots[gap] = slot{}
	t.n--
}

// CopyFrom makes t equal to src.
func (t *HashIndex) CopyFrom(src *HashIndex) {
	Copy(&t.slots, src.slots)
	t.n = src.n
}

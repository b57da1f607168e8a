package vec

import "math/bits"

// maxLanes leaves five value bits in each lane. With fewer, the test passes too many false
// positives to be useful.
const maxLanes = 10

// Lanes packs a vector into one 64-bit word, with a guard bit above each amount, so that one
// subtraction compares all dimensions. Amounts are rounded down, and a sum of rounded sizes never
// exceeds the rounded capacity, so the test has no false negatives. A positive result must be
// confirmed with [Holds].
type Lanes struct {
	Guards uint64 // the guard bits

	count, width int
	shift        [maxLanes]uint8
}

// Init sizes the lanes for amounts up to maxAmounts.
func (l *Lanes) Init(maxAmounts []int64) {
	*l = Lanes{count: min(len(maxAmounts), maxLanes)}
	l.width = 64 / max(l.count, 1)
	for d := range l.count {
		l.shift[d] = uint8(max(0, bits.Len64(uint64(maxAmounts[d]))-(l.width-1)))
		l.Guards |= 1 << ((d+1)*l.width - 1)
	}
}

// Pack returns v packed into one word.
func (l *Lanes) Pack(v []int64) (packed uint64) {
	limit := uint64(1)<<(l.width-1) - 1
	for d := range l.count {
		packed |= min(uint64(v[d])>>l.shift[d], limit) << (d * l.width)
	}
	return packed
}

// Max returns the lane-wise maximum of the packed vectors a and b.
func (l *Lanes) Max(a, b uint64) uint64 {
	greater := ((a | l.Guards) - b) & l.Guards
	mask := greater - greater>>(l.width-1)
	return a&mask | b&^mask
}

// MayHold returns false if the packed size certainly exceeds the packed capacity.
func (l *Lanes) MayHold(capacity, size uint64) bool {
	return ((capacity|l.Guards)-size)&l.Guards == l.Guards
}

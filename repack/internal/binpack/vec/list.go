package vec

import (
	"cmp"
	"slices"
)

// Zeroed returns a slice of n zero elements, reusing buf if its capacity suffices.
func Zeroed[T any](buf []T, n int) []T {
	buf = slices.Grow(buf[:0], n)[:n]
	clear(buf)
	return buf
}

// A Ranked is an ID with sort keys. It sorts by Key, then Tie, then ID.
type Ranked struct {
	Key float64
	Tie int64
	ID  int32
}

// Sort sorts list in ascending order.
func Sort(list []Ranked) {
	slices.SortFunc(list, func(a, b Ranked) int {
		switch {
		case a.Key < b.Key:
			return -1
		case a.Key > b.Key:
			return 1
		case a.Tie != b.Tie:
			return cmp.Compare(a.Tie, b.Tie)
		}
		return cmp.Compare(a.ID, b.ID)
	})
}

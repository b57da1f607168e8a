package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"
)

// maxAllowed is the maximum number of sets in a table. It covers every run on a ring of MaxDevices.
const maxAllowed = 4096

// Allowed is a table of the only device sets that a node may grant to a request for whole devices.
// It is immutable, so nodes and goroutines can share one. Create one with [NewAllowed] or [Runs].
type Allowed struct {
	bySize [][]Set // each sorted by value
	span   Set     // every device that some set holds

	// setsByDevice is bySize transposed, 64 sets at a time: bit i of setsByDevice[size][word][device]
	// is set if bySize[size][64*word+i] holds the device.
	setsByDevice [][][]uint64
}

// NewAllowed returns a table of the given sets, of which there may be up to
// 4,096. A request for a number of devices that no set has never fits.
func NewAllowed(sets ...Set) (*Allowed, error) {
	if len(sets) < 1 || len(sets) > maxAllowed {
		return nil, fmt.Errorf("gpu: %d allowed sets; expected 1 to %d", len(sets), maxAllowed)
	}
	if i := slices.Index(sets, 0); i >= 0 {
		return nil, fmt.Errorf("gpu: allowed set %d is empty", i)
	}
	return buildAllowedTable(slices.Compact(slices.Sorted(slices.Values(sets)))), nil
}

// buildAllowedTable builds the table of sets, and preserves their order within each size.
func buildAllowedTable(sets []Set) *Allowed {
	a := new(Allowed)
	for _, s := range sets {
		for len(a.bySize) <= s.Len() {
			a.bySize = append(a.bySize, nil)
		}
		a.bySize[s.Len()] = append(a.bySize[s.Len()], s)
		a.span |= s
	}
	a.setsByDevice = make([][][]uint64, len(a.bySize))
	for size, sets := range a.bySize {
		for word := range slices.Chunk(sets, 64) {
			byDevice := make([]uint64, bits.Len64(uint64(a.span)))
			for i, s := range word {
				for device := range s.All() {
					byDevice[device] |= 1 << i
				}
			}
			a.setsByDevice[size] = append(a.setsByDevice[size], byDevice)
		}
	}
	return a
}

// RunOptions narrows or widens the runs that [Runs] allows. The zero value
// allows a run of any length to start anywhere, without wrapping.
type RunOptions struct {
	Aligned bool  // a run starts at a multiple of its length
	Wrap    bool  // a run may go on from the last device to the first
	Lengths []int // the only lengths allowed; empty means all
}

// Runs returns the table of runs of consecutive ids among count devices.
func Runs(count int, opts RunOptions) (*Allowed, error) {
	if count < 1 || count > MaxDevices {
		return nil, fmt.Errorf("gpu: runs over %d devices; expected 1 to %d", count, MaxDevices)
	}
	for _, length := range opts.Lengths {
		if length < 1 || length > count {
			return nil, fmt.Errorf("gpu: run length %d is not between 1 and %d", length, count)
		}
	}
	var sets []Set
	for length := 1; length <= count; length++ {
		if len(opts.Lengths) > 0 && !slices.Contains(opts.Lengths, length) {
			continue
		}
		for start := range count {
			if opts.Aligned && start%length != 0 || !opts.Wrap && start+length > count {
				continue
			}
			run := firstN(length)
			sets = append(sets, (run<<start|run>>(count-start))&firstN(count))
		}
	}
	return NewAllowed(sets...)
}

func (a *Allowed) validate(count int) error {
	switch {
	case a.span == 0:
		return errors.New("gpu: Allowed is empty; make it with NewAllowed or Runs")
	case !firstN(count).contains(a.span):
		return fmt.Errorf("gpu: Allowed names devices %v, but the node has %d", a.span&^firstN(count), count)
	}
	return nil
}

func (a *Allowed) ofSize(size int) []Set {
	if size >= len(a.bySize) {
		return nil
	}
	return a.bySize[size]
}

func (a *Allowed) hasSet(s Set) bool {
	_, ok := slices.BinarySearch(a.ofSize(s.Len()), s)
	return ok
}

// compareLoss returns a negative number if taking x from the free devices preserves more capacity
// for large requests than taking y: if x overlaps fewer free sets, at the largest size where the
// counts differ.
func (a *Allowed) compareLoss(free, x, y Set) int {
	for size := min(len(a.bySize)-1, free.Len()); size > 0; size-- {
		diff := 0
		for _, byDevice := range a.setsByDevice[size] {
			busy := setsContainingAny(byDevice, a.span&^free)
			diff += bits.OnesCount64(setsContainingAny(byDevice, a.span&x)&^busy) - bits.OnesCount64(setsContainingAny(byDevice, a.span&y)&^busy)
		}
		if diff != 0 {
			return diff
		}
	}
	return 0
}

// setsContainingAny returns the sets, of one word of a table, that hold any of the devices.
func setsContainingAny(byDevice []uint64, devices Set) (sets uint64) {
	for ; devices != 0; devices &= devices - 1 {
		sets |= byDevice[devices.first()]
	}
	return sets
}

// hasValidSet reports whether chooseSet would find a set.
func (a *Allowed) hasValidSet(l *Links, pool Set, r *Request) bool {
	return slices.ContainsFunc(a.ofSize(r.Count), func(s Set) bool { return isValidSet(s, l, pool, r) })
}

// isValidSet reports whether s, of the right size, is in pool and is valid for r.
func isValidSet(s Set, l *Links, pool Set, r *Request) bool {
	return pool.contains(s) && (r.acceptsAnySet() || s.contains(r.Include) && r.isSatisfiedBy(l.Quality(s)))
}

// areSetsDisjoint reports whether no two sets of a size share a device.
func (a *Allowed) areSetsDisjoint(size int) bool {
	var seen Set
	for _, s := range a.ofSize(size) {
		if s&seen != 0 {
			return false
		}
		seen |= s
	}
	return true
}

// chooseSet is Links.chooseSet restricted to the allowed sets. It compares the remaining devices
// with compareLoss.
func (a *Allowed) chooseSet(l *Links, free, pool Set, r *Request) Set {
	var best Set
	var bestQuality Quality
	for _, s := range a.ofSize(r.Count) {
		if !pool.contains(s) || !s.contains(r.Include) {
			continue
		}
		q := l.Quality(s)
		if !r.isSatisfiedBy(q) {
			continue
		}
		c := q.Compare(bestQuality)
		if c == 0 && best != 0 {
			c = cmp.Or(a.compareLoss(free, best, s), cmp.Compare(q.NIC, bestQuality.NIC))
		}
		if c > 0 || best == 0 {
			best, bestQuality = s, q
		}
	}
	return best
}

// chooseLeastUseful returns the device of pool that is best to take according to compareLoss.
func (a *Allowed) chooseLeastUseful(free, pool Set) Set {
	best := pool.lowest(1)
	for device := range (pool &^ best).All() {
		if a.compareLoss(free, 1<<device, best) < 0 {
			best = 1 << device
		}
	}
	return best
}

package colgen

import (
	"iter"
	"slices"
)

// diveState holds the buffers of [Search.Dive].
type diveState struct {
	deadline int64
	dives    int
	chosen   []fixedPattern

	// The linear program as Relax left it.
	root          basis
	rootPool      []column
	rootActive    []int32
	rootRemaining []int32
	rootCenter    []float64
}

// A fixedPattern is a pattern and the number of bins that use it.
type fixedPattern struct{ column, times int32 }

func (s *Search) saveRoot() {
	s.root.copyFrom(&s.lp.basis)
	s.rootPool, s.rootActive = append(s.rootPool[:0], s.lp.pool...), append(s.rootActive[:0], s.lp.active...)
	s.rootRemaining, s.rootCenter, s.dives = append(s.rootRemaining[:0], s.remaining...), append(s.rootCenter[:0], s.stabilityCenter...), 0
}

func (s *Search) restoreRoot() {
	lp := &s.lp
	lp.copyFrom(&s.root)
	lp.pool, lp.active = append(lp.pool[:0], s.rootPool...), append(lp.active[:0], s.rootActive...)
	lp.entries = lp.entries[:lp.pool[len(lp.pool)-1].end]
	copy(s.remaining, s.rootRemaining)
	copy(s.stabilityCenter, s.rootCenter)
	s.budget.Consume(lp.rows*lp.rows/2 + 2*len(lp.pool))
}

// Dive searches for a packing cheaper than cost, and reports whether it found one before
// budget.Used reached deadline. It fixes bins for the patterns with the largest values, solves the
// linear program again for the remaining items, and repeats until none remain. Calls after the
// first are randomized.
func (s *Search) Dive(cost, deadline int64) bool {
	s.restoreRoot()
	s.deadline, s.chosen = deadline, s.chosen[:0]
	s.dives++
	for {
		addedCost, chose := s.fixPatterns()
		cost -= addedCost
		if !chose || cost <= 0 {
			return false
		}
		if !slices.ContainsFunc(s.remaining[:len(s.p.Counts)], func(n int32) bool { return n > 0 }) {
			return true
		}
		s.updateRHS()
		if !s.lp.solveDual() {
			return false
		}
		s.dropOversized()
		if _, solved := s.generateColumns(cost); !solved {
			return false
		}
	}
}

// fixPatterns fixes the integer part of every pattern's value or, if all are below 1, one bin of
// the pattern with the largest value. It returns the cost of those bins. After the first dive, the
// choice of the first patterns and of the largest is randomized.
func (s *Search) fixPatterns() (cost int64, chose bool) {
	lp, before := &s.lp, len(s.chosen)
	nearest, maximum := int32(-1), 0.0
	for r, j := range lp.columns {
		value := lp.values[r]
		if lp.pool[j].typ < 0 || value < integralityTolerance {
			continue
		}
		if value > 1-integralityTolerance && (s.dives == 1 || before > 0 || s.rand.IntN(2) == 0) {
			cost += s.fixPattern(j, int32(value+integralityTolerance))
		}
		if s.dives > 1 {
			value *= 1 + s.rand.Float64()
		}
		if value > maximum {
			nearest, maximum = j, value
		}
	}
	if len(s.chosen) == before && nearest >= 0 {
		cost += s.fixPattern(nearest, 1)
	}
	return cost, len(s.chosen) > before
}

// fixPattern fixes up to times bins of pattern j, and returns their cost.
func (s *Search) fixPattern(j, times int32) int64 {
	t, useful := s.lp.pool[j].typ, int32(0)
	for _, e := range s.lp.columnEntries(j) {
		if int(e.Class) < len(s.p.Counts) {
			useful = max(useful, (s.remaining[e.Class]+e.Count-1)/e.Count)
		} else {
			times = min(times, s.remaining[e.Class])
		}
	}
	times = min(times, useful)
	if times == 0 {
		return 0
	}
	for _, e := range s.lp.columnEntries(j) {
		s.remaining[e.Class] = int32(max(0, int64(s.remaining[e.Class])-int64(times)*int64(e.Count)))
	}
	s.chosen = append(s.chosen, fixedPattern{j, times})
	return int64(times) * s.p.Types[t].Cost
}

// dropOversized deactivates the patterns that have more items of some class than remain. Fractions
// of such patterns would weaken the relaxation.
func (s *Search) dropOversized() {
	lp := &s.lp
	oversized := func(j int32) bool {
		return lp.pool[j].typ >= 0 && slices.ContainsFunc(lp.columnEntries(j), func(e Part) bool { return e.Count > s.remaining[e.Class] })
	}
	s.budget.Consume(10 * len(lp.active))
	lp.active = slices.DeleteFunc(lp.active, oversized)
	for r, j := range lp.columns {
		if !oversized(j) || lp.pool[j].cost >= unplacedPenalty {
			continue
		}
		// Add the trimmed pattern, and force the original out of the basis with a high cost.
		trimmed := s.knapsack.chosen[:0]
		for _, e := range lp.columnEntries(j) {
			if int(e.Class) < len(s.p.Counts) && s.remaining[e.Class] > 0 {
				trimmed = append(trimmed, Part{e.Class, min(e.Count, s.remaining[e.Class])})
			}
		}
		s.knapsack.chosen = trimmed
		if len(trimmed) > 0 {
			s.addPattern(int(lp.pool[j].typ), trimmed)
		}
		lp.setCost(r, unplacedPenalty)
	}
}

// Bins yields the type and pattern of each bin after a successful Dive. The patterns may have more
// slots for a class than it has items.
func (s *Search) Bins() iter.Seq2[int, []Part] {
	return func(yield func(int, []Part) bool) {
		for _, c := range s.chosen {
			t, pattern := s.lp.pool[c.column].typ, s.lp.columnEntries(c.column)
			if s.rowOf[t] >= 0 {
				pattern = pattern[:len(pattern)-1]
			}
			for range c.times {
				if !yield(int(t), pattern) {
					return
				}
			}
		}
	}
}

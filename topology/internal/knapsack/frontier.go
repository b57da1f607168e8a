package knapsack

import (
	"cmp"
	"slices"
)

// A row is one partial choice. These columns are followed by its regret in each stage, and then its
// cost: opened domains by level, free slots by level, and penalty.
const (
	colAmount = iota
	colTrail
	colRegret
)

// A frontier is a Pareto frontier: a list of rows in descending order of both amount and cost.
// Frontiers are stacked in one slice and identified by their offset.
type frontier struct {
	rows        []int64
	width       int
	countColumn int  // the first column of domain counts
	slotColumn  int  // the first column of free slots
	leaf        int  // level of the domains being chosen
	exact       bool // the cost includes free slots and penalty

	// bound is, by level, the maximum of each column before slotColumn in a choice among that
	// level's domains.
	bound  [MaxDepth + 1][colRegret + 2*MaxDepth]int64
	table  []pair // by amount: the cheapest pair of rows so far
	trail  []link
	leaves []int32
}

// A pair names two rows by their offsets. b is zero in an empty entry.
type pair struct{ a, b int32 }

// A link says which leaves a row chose: those of links a and b or, if b is
// negative, the -b leaves from offset a. Link 0 chose nothing.
type link struct{ a, b int32 }

// findCheapestChoice returns the best choice of domains on level leaf inside d that satisfies the
// limits and stages. It returns nil if there is none, or the budget is exhausted.
func (s *Solver) findCheapestChoice(d int32, leaf int, exact bool) []int64 {
	s.leaf, s.exact = leaf, exact
	s.countColumn = colRegret + s.stageCount
	s.slotColumn = s.countColumn + leaf - s.top
	s.width = s.slotColumn
	if exact {
		s.width += leaf - s.top + 1
	}
	s.rows, s.leaves, s.trail = s.rows[:0], s.leaves[:0], append(s.trail[:0], link{})
	if n := int(2*s.Count) + 2; len(s.table) < n {
		s.table = make([]pair, n)
	}
	bound := &s.bound[s.top+1]
	for i := range s.stageCount {
		bound[colRegret+i] = s.stage[i].gap
	}
	copy(bound[s.countColumn:s.slotColumn], s.limit[s.top+1:])

	s.pushChoices(d, s.top+1, unitCount(s.need))
	if len(s.rows) == 0 || s.rows[colAmount] < s.need || s.isBudgetExhausted() {
		return nil
	}
	return s.rows[:s.width]
}

// pushRow adds a row of zeros.
func (s *Solver) pushRow() []int64 {
	n := len(s.rows)
	s.rows = slices.Grow(s.rows, s.width)[:n+s.width]
	row := s.rows[n:]
	clear(row)
	return row
}

// pushChoices pushes the frontier of the choices among the children of d, which are on level, that
// fit at least minUnits.
func (s *Solver) pushChoices(d int32, level int, minUnits int64) {
	base := len(s.rows)
	s.pushRow()
	if level == s.leaf {
		s.chooseLeaves(d, base, minUnits)
		return
	}
	// No stage has run below the split level, so no domain there has been pruned.
	staged := level <= s.stage[s.stageCount-1].level
	usable := func(c int32) bool { return staged && s.alive[c] || !staged && s.Slots[c] > 0 }
	lo, hi := s.Tree.Children(d)
	var total int64
	for c := lo; c < hi; c++ {
		if usable(c) {
			total += unitCount(s.capacityOf(c, level))
		}
	}
	rest, equivalentCount := total, int64(0)
	for c := lo; c < hi && len(s.rows) > base && !s.isBudgetExhausted(); c++ {
		equivalentCount++
		if c == lo || !s.areEquivalent(c-1, c) {
			equivalentCount = 0
		}
		if !usable(c) {
			continue
		}
		own := unitCount(s.capacityOf(c, level))
		rest -= own
		options := len(s.rows)
		if equivalentCount < s.limit[level] || s.isOccupied(c) {
			s.pushChoicesUsing(c, level, minUnits-(total-own))
		}
		if opened := len(s.rows) > options; s.pushChoiceWithout(c, level) && !opened {
			s.rows = s.rows[:options] // leaving c out changes nothing
			continue
		}
		s.mergeFrontiers(base, options, level, minUnits-rest)
	}
}

// pushChoicesUsing pushes the frontier of the choices that put at least minUnits in domain c.
func (s *Solver) pushChoicesUsing(c int32, level int, minUnits int64) {
	bound, inner := &s.bound[level], &s.bound[level+1]
	copy(inner[:s.slotColumn], bound[:s.slotColumn])
	for i := range s.stageCount {
		st := &s.stage[i]
		if st.level < level {
			continue
		}
		slack := bound[colRegret+i] + min(st.gain[c], 0)
		if slack < 0 {
			return
		}
		inner[colRegret+i] = slack
		if st.level == level {
			minUnits = max(minUnits, unitCount(s.capacityOf(c, level))-slack)
		}
	}
	if level == s.split {
		minUnits = max(minUnits, 0)*s.Segment + s.pinnedCount(c)
	}
	base := len(s.rows)
	s.pushChoices(c, level+1, minUnits)

	end := base
	for at := base; at < len(s.rows); at += s.width {
		row := s.rows[at : at+s.width]
		if unitCount(row[colAmount]) < minUnits || row[colTrail] == 0 {
			break
		}
		if level == s.split {
			row[colAmount] = s.toAmount(c, unitCount(row[colAmount]))
			if end > base && s.rows[end-s.width+colAmount] == row[colAmount] {
				end -= s.width // the same number of segments at a lower cost
			}
		}
		s.addOpeningCost(row, c, level)
		end += copy(s.rows[end:], row)
	}
	s.rows = s.rows[:end]
}

// addOpeningCost adds the cost of opening c to row, a choice inside c.
func (s *Solver) addOpeningCost(row []int64, c int32, level int) {
	for i := range s.stageCount {
		if st := &s.stage[i]; st.level >= level {
			row[colRegret+i] -= min(st.gain[c], 0)
			if st.level == level {
				row[colRegret+i] += unitCount(s.capacityOf(c, level)) - unitCount(row[colAmount])
			}
		}
	}
	if !s.isOccupied(c) {
		row[s.countColumn+level-s.top-1]++
		if s.exact {
			row[s.slotColumn+level-s.top-1] += s.FreeSlots[c]
		}
	}
}

// pushChoiceWithout pushes the choice that omits c, if that is allowed, and reports whether it has
// no regret.
func (s *Solver) pushChoiceWithout(c int32, level int) (free bool) {
	if level <= s.split && s.pinnedCount(c) > 0 {
		return false
	}
	row, free := s.pushRow(), true
	for i := range s.stageCount {
		if st := &s.stage[i]; st.level >= level && st.gain[c] > 0 {
			row[colRegret+i], free = st.gain[c], false
		}
	}
	return free
}

// chooseLeaves merges the children of d into the frontier at base. Leaves that differ only in
// penalty are taken best first, so only their number is a choice.
func (s *Solver) chooseLeaves(d int32, base int, minUnits int64) {
	lo, hi := s.Tree.Children(d)
	at := len(s.leaves)
	var rest int64
	for c := lo; c < hi; c++ {
		if a := s.capacityOf(c, s.leaf); a > 0 || s.leaf <= s.split && s.pinnedCount(c) > 0 {
			s.leaves = append(s.leaves, c)
			rest += unitCount(a)
		}
	}
	s.work += int64(hi - lo)
	slices.SortFunc(s.leaves[at:], s.compareLeaves)
	for at < len(s.leaves) && len(s.rows) > base && !s.isBudgetExhausted() {
		c, n := s.leaves[at], 1
		for at+n < len(s.leaves) && s.areEqualLeaves(c, s.leaves[at+n]) {
			n++
		}
		rest -= int64(n) * unitCount(s.capacityOf(c, s.leaf))
		options := len(s.rows)
		s.pushLeafRun(at, n, minUnits-rest-unitCount(s.rows[base+colAmount]))
		s.mergeFrontiers(base, options, s.leaf, minUnits-rest)
		at += n
	}
}

func (s *Solver) areEqualLeaves(a, b int32) bool {
	return s.capacityOf(a, s.leaf) == s.capacityOf(b, s.leaf) && (!s.exact || s.FreeSlots[a] == s.FreeSlots[b]) && !s.isOccupied(a) && !s.isOccupied(b)
}

func (s *Solver) compareLeaves(a, b int32) int {
	if x, y := s.capacityOf(a, s.leaf), s.capacityOf(b, s.leaf); x != y {
		return cmp.Compare(y, x)
	}
	if x, y := s.isOccupied(a), s.isOccupied(b); x != y {
		if x {
			return -1
		}
		return 1
	}
	if s.exact && s.FreeSlots[a] != s.FreeSlots[b] {
		return cmp.Compare(s.FreeSlots[a], s.FreeSlots[b])
	}
	if s.exact && len(s.Penalty) > 0 && s.Penalty[a] != s.Penalty[b] {
		return cmp.Compare(s.Penalty[a], s.Penalty[b])
	}
	return cmp.Compare(a, b)
}

// pushLeafRun pushes the choices of a prefix of the n equal leaves at s.leaves[at] that fit at
// least minUnits.
func (s *Solver) pushLeafRun(at, n int, minUnits int64) {
	c, level := s.leaves[at], s.leaf
	each, full := s.capacityOf(c, level), s.requiredAmount(level)
	maxTaken := int64(n)
	if !s.isOccupied(c) {
		maxTaken = min(maxTaken, s.limit[level], unitCount(full)/max(unitCount(each), 1)+1)
	}
	var minTaken, penalty int64
	if level <= s.split && s.pinnedCount(c) > 0 {
		minTaken = 1
	}
	scored := s.exact && len(s.Penalty) > 0 && !s.isOccupied(c)
	if scored {
		for _, h := range s.leaves[at : at+int(maxTaken)] {
			penalty += s.Penalty[h]
		}
	}
	st := &s.stage[s.stageCount-1]
	for take := maxTaken; take >= minTaken && take*unitCount(each) >= minUnits; take-- {
		taken := penalty
		if scored && take > 0 {
			penalty -= s.Penalty[s.leaves[at+int(take)-1]]
		}
		var regret int64
		if st.level == level {
			regret = int64(n)*max(st.gain[c], 0) - take*st.gain[c]
			if regret > s.bound[level][s.countColumn-1] {
				continue
			}
		}
		row := s.pushRow()
		row[s.countColumn-1] += regret
		if take == 0 {
			break
		}
		row[colAmount] = min(take*(each&^1)|each&1, full)
		row[colTrail] = s.addLink(int32(at), -int32(take))
		if !s.isOccupied(c) {
			row[s.slotColumn-1] = take
			if s.exact {
				row[s.width-2], row[s.width-1] = take*s.FreeSlots[c], taken
			}
		}
	}
}

func (s *Solver) addLink(a, b int32) int64 {
	s.trail = append(s.trail, link{a, b})
	return int64(len(s.trail) - 1)
}

// appendLeaves appends the leaves that a link chose.
func (s *Solver) appendLeaves(dst []int32, at int32) []int32 {
	for at != 0 {
		l := s.trail[at]
		if l.b < 0 {
			return append(dst, s.leaves[l.a:l.a-l.b]...)
		}
		dst, at = s.appendLeaves(dst, l.b), l.a
	}
	return dst
}

package knapsack

import (
	"math"
	"slices"

	"github.com/snug/snug/internal/containers"
)

// A stage is the Lagrangian bound that results from minimizing the number of domains on one level.
//
// Each level down to this one has a price. The gain of a choice is the units that its domains on
// this level fit, minus the price of every domain that it opens. One pass finds the maximum gain.
// An optimal choice fits the whole problem and opens known numbers of domains, so its gain is at
// most gap below the maximum. The shortfall of a partial choice, its regret, only increases as the
// choice is extended, so a choice whose regret exceeds gap is pruned.
type stage struct {
	level int
	price [MaxDepth + 1]int64
	gain  []int64 // by domain: the greatest gain inside it, if it is opened
	gap   int64
}

// stages is what is known of the optimum inside one candidate.
type stages struct {
	top          int                 // the candidate's level
	limit        [MaxDepth + 1]int64 // by level: domains that the optimum opens
	stage        [MaxDepth]stage
	stageCount   int
	uniformSlots int64 // the slots of every remaining host if they are equal, or else 0

	alive  []bool                // by domain: may be part of the optimum
	live   [MaxDepth + 1][]int32 // by level: the alive domains, in order
	chosen []int32               // on the last minimized level: a choice that meets every limit
	keys   []int64
	above  []int32
}

const unlimited = math.MaxInt32

// minimizeDomainCounts finds the minimum number of domains on each level inside d, down to the
// split level if there is one. It returns false as soon as the counts compare worse than incumbent.
func (s *Solver) minimizeDomainCounts(d int32, incumbent *[MaxDepth + 1]int64) bool {
	s.top, s.stageCount, s.uniformSlots = int(s.Tree.Level[d]), 0, 0
	for level := range s.limit {
		s.limit[level] = unlimited
	}
	s.live[s.top] = append(s.live[s.top][:0], d)
	s.chosen = append(s.chosen[:0], d)
	last := s.depth
	if s.split >= 0 {
		last = s.split
	}
	for level := s.top + 1; level <= last; level++ {
		maxCount := int64(unlimited)
		if incumbent != nil {
			maxCount = incumbent[level]
		}
		if level == s.depth && s.split < 0 && s.stageCount > 0 && s.countUniformHosts() {
			return s.limit[level] <= maxCount
		}
		if !s.minimizeLevel(d, level, maxCount) {
			return false
		}
		if s.limit[level] < maxCount {
			incumbent = nil
		}
	}
	if s.split == s.depth-1 {
		s.countUniformHosts()
	}
	return true
}

// countUniformHosts sets the limit of the last level if all remaining hosts have equal slots, as
// for members that take a whole node. A stage would prune nothing there.
func (s *Solver) countUniformHosts() bool {
	if len(s.Placed) > 0 {
		return false
	}
	// If every value is zero or n, their bitwise OR is n.
	var union, hosts, sum int64
	for _, d := range s.live[s.depth-1] {
		lo, hi := s.Tree.Children(d)
		for _, n := range s.Slots[lo:hi] {
			union |= n
			hosts += min(n, 1)
		}
		sum += s.Slots[d]
	}
	if sum != union*hosts || s.split >= 0 && union > 1 {
		return false
	}
	s.uniformSlots, s.limit[s.depth] = union, (s.Count+union-1)/union
	return true
}

// minimizeLevel sets the limit of level and adds its stage. It reports whether the limit is at most
// maxCount.
func (s *Solver) minimizeLevel(d int32, level int, maxCount int64) bool {
	st := &s.stage[s.stageCount]
	s.stageCount++
	st.level = level
	containers.Resize(&st.gain, int(s.Tree.start[level+1]))
	opened := s.takeLargest(st)
	s.limit[level] = opened
	s.setPrices(st)

	// Search for a choice that beats the greedy one, if the bound allows one.
	price, gap := st.price[level], st.gap
	trialCount := min(opened-1, maxCount)
	s.limit[level], st.gap = trialCount, gap-(opened-trialCount)*price
	minCount := opened
	if trialCount >= 0 && st.gap >= 0 && (level > s.top+1 || s.need&1 != 0) {
		if row := s.findCheapestChoice(d, level, false); row != nil {
			minCount = row[len(row)-1]
			s.chosen = s.appendLeaves(s.chosen[:0], int32(row[colTrail]))
		}
	}
	s.limit[level], st.gap = minCount, gap-(opened-minCount)*price
	if minCount > maxCount {
		return false
	}
	s.pruneDomains(st)
	return true
}

// sortKey packs a value and a domain so that keys sort by descending value, and then in tree order.
func sortKey(value int64, d int32) int64 { return -value<<32 | int64(d) }

// takeLargest replaces the chosen domains by the largest of their children,
// until those hold everything, and returns how many it opened. The last one
// sets the price of the level.
func (s *Solver) takeLargest(st *stage) (opened int64) {
	keys, occupied := s.keys[:0], s.above[:0]
	var sum amount
	for _, d := range s.chosen {
		lo, hi := s.Tree.Children(d)
		for c := lo; c < hi; c++ {
			if a := s.capacityOf(c, st.level); s.isOccupied(c) {
				occupied, sum = append(occupied, c), addAmounts(sum, a)
			} else if a > 0 {
				keys = append(keys, sortKey(a, c))
			}
		}
	}
	slices.Sort(keys)
	s.keys, s.above, s.chosen = keys, occupied, append(s.chosen[:0], occupied...)
	st.price[st.level] = unitCount(s.need)
	for ; sum < s.need; opened++ {
		c := int32(keys[opened])
		a := s.capacityOf(c, st.level)
		s.chosen, sum, st.price[st.level] = append(s.chosen, c), addAmounts(sum, a), unitCount(a)
	}
	return opened
}

// setPrices sets the prices of the levels above the stage's own, and computes its gains and gap.
func (s *Solver) setPrices(st *stage) {
	st.gap = -unitCount(s.need)
	for level := st.level; level > s.top; level-- {
		if level < st.level {
			st.price[level] = s.marginalGain(st, level)
		}
		price := st.price[level]
		st.gap += price * s.limit[level]
		for _, d := range s.live[level-1] {
			lo, hi := s.Tree.Children(d)
			var sum int64
			for c := lo; c < hi; c++ {
				var gain int64
				switch {
				case level == st.level:
					gain = unitCount(s.capacityOf(c, level))
				case s.alive[c]:
					gain = st.gain[c]
				}
				if !s.isOccupied(c) {
					gain -= price
				}
				st.gain[c] = gain
				sum += max(gain, 0)
			}
			st.gain[d] = sum
		}
	}
	st.gap += st.gain[s.live[s.top][0]]
}

// marginalGain returns the price at which just enough domains of a level are
// worth opening, among the siblings of those in the greedy choice.
func (s *Solver) marginalGain(st *stage, level int) int64 {
	parents := s.above[:0]
	for _, c := range s.chosen {
		if d := s.Tree.Above(c, level-1); len(parents) == 0 || d != parents[len(parents)-1] {
			parents = append(parents, d)
		}
	}
	slices.Sort(parents)
	gains := s.keys[:0]
	for _, d := range slices.Compact(parents) {
		lo, hi := s.Tree.Children(d)
		for c := lo; c < hi; c++ {
			if s.alive[c] && !s.isOccupied(c) {
				gains = append(gains, st.gain[c])
			}
		}
	}
	s.above, s.keys = parents, gains
	if len(gains) == 0 {
		return 0
	}
	slices.Sort(gains)
	return gains[min(max(len(gains)-int(s.limit[level]), 0), len(gains)-1)]
}

// pruneDomains removes the domains whose opening alone violates the bound.
func (s *Solver) pruneDomains(st *stage) {
	for level := s.top + 1; level <= min(st.level, s.depth-1); level++ {
		live := s.live[level][:0]
		for _, d := range s.live[level-1] {
			slack := st.gap
			for e := d; int(s.Tree.Level[e]) > s.top; e = s.Tree.Parent[e] {
				slack += min(st.gain[e], 0)
			}
			lo, hi := s.Tree.Children(d)
			for c := lo; c < hi; c++ {
				if level == st.level {
					s.alive[c] = s.capacityOf(c, level) > 0 || s.isOccupied(c)
				}
				s.alive[c] = s.alive[c] && slack+st.gain[c] >= 0
				if s.alive[c] {
					live = append(live, c)
				}
			}
		}
		s.live[level] = live
	}
}

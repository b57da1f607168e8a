package gpu

const (
	// maxDemands is the maximum number of distinct remaining demands of a request: 8 instances of
	// each of 4 profiles give 9 possible counts of each.
	maxDemands = 9 * 9 * 9 * 9

	// maxLayouts is the maximum number of non-dominated layouts of 8 slices among 4 profiles: the
	// number of ways to write 8 as a sum of 4 counts.
	maxLayouts = 165
)

// A demand counts instances, by profile.
type demand [maxDistinctProfiles]uint8

func (c cardLayout) instanceCounts() (d demand) {
	for k, starts := range c {
		d[k] = uint8(Set(starts).Len())
	}
	return d
}

func (d demand) covers(other demand) bool {
	return d[0] >= other[0] && d[1] >= other[1] && d[2] >= other[2] && d[3] >= other[3]
}

// candidateLayouts lists the non-dominated layouts of one card.
type candidateLayouts struct {
	card    int
	free    cardLayout // where each profile could start
	layouts [maxLayouts]cardLayout
	n       int
}

// An exactSearch tries each card's layouts in turn, and memoizes the demands that failed.
type exactSearch struct {
	*arrangement
	candidates [maxInstanceDevices]candidateLayouts
	n          int

	// failedCardCount holds, for each demand, the length of the longest suffix of candidates that is
	// known to be insufficient for it.
	failedCardCount [maxDemands]uint8
}

// placeExactly finds placements for the instances, if any exist on the maxInstanceDevices cards
// with the most free slices.
func (a *arrangement) placeExactly(loads *deviceLoads, q *instanceQuery) bool {
	s := exactSearch{arrangement: a}
	var all demand
	for k, needed := range a.profiles[:a.distinctCount] {
		all[k] = uint8(needed.count)
	}
	for card := range q.cards.All() {
		s.addCard(card, a.freeStarts(loads[card], q, card))
	}
	for i := range s.n {
		if candidates := &s.candidates[i]; i > 0 && candidates.free == s.candidates[i-1].free {
			candidates.layouts, candidates.n = s.candidates[i-1].layouts, s.candidates[i-1].n
		} else {
			s.enumerateLayouts(candidates, 0, cardLayout{}, all, false)
		}
	}
	a.cards = 0
	return s.satisfyDemand(0, all)
}

// addCard adds card to the candidates. If the list is full, it replaces the card with the fewest
// free slices.
func (s *exactSearch) addCard(card int, free cardLayout) {
	room := func(free cardLayout) int { return s.loadOf(free).usedSlices().Len() }
	i := s.n
	switch {
	case free == cardLayout{}:
		return
	case s.n < maxInstanceDevices:
		s.n++
	default:
		i = 0
		for j := range s.candidates {
			if room(s.candidates[j].free) < room(s.candidates[i].free) {
				i = j
			}
		}
		if room(free) <= room(s.candidates[i].free) {
			return
		}
	}
	s.candidates[i].card, s.candidates[i].free = card, free
}

// enumerateLayouts adds to candidates every extension of layout, from the given slice on, that
// stays within the demand left.
func (s *exactSearch) enumerateLayouts(candidates *candidateLayouts, slice int, layout cardLayout, left demand, hasExclusive bool) {
	if slice >= s.mig.slices {
		candidates.addLayout(layout)
		return
	}
	for k, needed := range s.profiles[:s.distinctCount] {
		if left[k] == 0 || candidates.free[k]>>slice&1 == 0 || needed.exclusive && hasExclusive {
			continue
		}
		next, rest := layout, left
		next[k] |= 1 << slice
		rest[k]--
		s.enumerateLayouts(candidates, slice+needed.slices, next, rest, hasExclusive || needed.exclusive)
	}
	s.enumerateLayouts(candidates, slice+1, layout, left, hasExclusive)
}

func (m *candidateLayouts) addLayout(layout cardLayout) {
	counts, kept := layout.instanceCounts(), 0
	for _, other := range m.layouts[:m.n] {
		if other.instanceCounts().covers(counts) {
			return
		}
	}
	for _, other := range m.layouts[:m.n] {
		if !counts.covers(other.instanceCounts()) {
			m.layouts[kept] = other
			kept++
		}
	}
	m.layouts[kept], m.n = layout, kept+1
}

// satisfyDemand reports whether the candidate cards from index i on can hold the demand left, and
// if so records their instances in the result.
func (s *exactSearch) satisfyDemand(i int, left demand) bool {
	if left == (demand{}) {
		return true
	}
	index := 0
	for k, needed := range s.profiles[:s.distinctCount] {
		index = index*(needed.count+1) + int(left[k])
	}
	if s.n-i <= int(s.failedCardCount[index]) {
		return false
	}
	candidates := &s.candidates[i]
	for _, layout := range candidates.layouts[:candidates.n] {
		rest := left
		for k, count := range layout.instanceCounts() {
			rest[k] -= min(rest[k], count)
		}
		if s.satisfyDemand(i+1, rest) {
			for k, starts := range layout {
				for start := range Set(starts).lowest(int(left[k])).All() {
					s.addInstance(candidates.card, k, start)
				}
			}
			return true
		}
	}
	s.failedCardCount[index] = uint8(s.n - i)
	return false
}

package gpu

import "cmp"

const (
	// maxEnumeratedSets is the most sets that a search tries one by one: as many as
	// there are ways to choose 8 of 16.
	maxEnumeratedSets = 12870

	// maxSwapRounds bounds the improvement of a greedy set.
	maxSwapRounds = 16
)

// A setSearch chooses devices on a node that has too many to rank.
type setSearch struct {
	links      *Links
	free, pool Set
	count      int
	minLink    Link
	numaLimit  int
	first      bool // return the first valid set, not the best

	// linkTotals is, by device, the total of its links to the other free devices. Of two sets with
	// equal quality, the one with the lower sum of linkTotals leaves a higher total among the
	// remaining devices.
	linkTotals [MaxDevices]int32

	best scoredSet
}

// findEquivalentDevices groups the devices that differ only in their ids. A large node has few such
// equivalence classes, and a search needs to try only one device of each.
func (l *Links) findEquivalentDevices() {
	links := l.wiring.Links
	l.equivalentDevices = make([]Set, l.Len())
	for a := range links {
		for b := range links {
			isEquivalent := l.numa[a] == l.numa[b] && l.nic[a] == l.nic[b]
			for other := 0; isEquivalent && other < len(links); other++ {
				isEquivalent = other == a || other == b || links[a][other] == links[b][other]
			}
			if isEquivalent {
				l.equivalentDevices[a] |= 1 << b
			}
		}
	}
}

// lowestPerClass returns the lowest device of each equivalence class in s.
func (l *Links) lowestPerClass(s Set) (lowest Set) {
	for ; s != 0; s &^= l.equivalentDevices[s.first()] {
		lowest |= s & -s
	}
	return lowest
}

// filterConnectable removes from pool the devices that have too few links of at least minimum to be
// in any set of count devices. The result is the (count-1)-core of the graph.
func (l *Links) filterConnectable(pool Set, count int, minimum Link) Set {
	for before := Set(0); minimum != Unknown && pool != before; {
		before = pool
		for device := range l.lowestPerClass(pool).All() {
			linkCount, row := 0, l.wiring.Links[device]
			for other := range pool.All() {
				if row[other] >= minimum {
					linkCount++
				}
			}
			if linkCount < count { // its link to itself is among them
				pool &^= l.equivalentDevices[device]
			}
		}
	}
	return pool
}

// searchSet implements Links.chooseSet above maxRanked devices. It enumerates every set if there
// are few enough. Otherwise it grows a set greedily from each device, and improves the best of them
// by swapping one device at a time. If first is true, it returns the first valid set.
func (l *Links) searchSet(free, pool Set, r *Request, first bool) Set {
	pool = l.filterConnectable(pool, r.Count, r.MinLink)
	s := setSearch{links: l, free: free, pool: pool, count: r.Count, minLink: r.MinLink, numaLimit: r.numaLimit(), first: first}
	base, others := l.scoreSet(r.Include), pool&^r.Include
	if !hasEnoughDevices(pool, r) || !s.isValid(base) {
		return 0
	}
	if isEnumerable(others.Len(), r.Count-r.Include.Len()) {
		if !first {
			s.computeLinkTotals()
		}
		s.tryAll(base, others)
		return s.best.set
	}
	s.computeLinkTotals()
	for seed := range l.lowestPerClass(others).All() {
		s.growGreedily(r.Include | 1<<seed)
		if s.isDone() {
			return s.best.set
		}
	}
	for range maxSwapRounds {
		before := s.best.set
		for device := range l.lowestPerClass(before &^ r.Include).All() {
			s.growGreedily(before &^ (1 << device))
		}
		if s.best.set == before {
			break
		}
	}
	return s.best.set
}

func (s *setSearch) isDone() bool { return s.first && s.best.set != 0 }

func (s *setSearch) computeLinkTotals() {
	for a := range s.links.lowestPerClass(s.pool).All() {
		var linkTotal int32
		for b := range (s.free &^ (1 << a)).All() {
			linkTotal += int32(s.links.wiring.Links[a][b])
		}
		for other := range s.links.equivalentDevices[a].All() {
			s.linkTotals[other] = linkTotal
		}
	}
}

// isEnumerable reports whether there are at most maxEnumeratedSets ways to choose k of n.
func isEnumerable(n, k int) bool {
	ways := 1
	for i := range min(k, n-k) {
		ways = ways * (n - i) / (i + 1)
		if ways > maxEnumeratedSets {
			return false
		}
	}
	return true
}

func (s *setSearch) isValid(m scoredSet) bool {
	return m.Worst >= s.minLink && m.NUMANodes <= s.numaLimit
}

// tryAll offers every way to complete m from others.
func (s *setSearch) tryAll(m scoredSet, others Set) {
	missing := s.count - m.set.Len()
	if missing == 0 {
		s.updateBest(m)
		return
	}
	// A set that has a device but not a lower equivalent one is no better than the set with that
	// one.
	for ; others.Len() >= missing && !s.isDone(); others &^= s.links.equivalentDevices[others.first()] {
		// The worst link can only get worse as the set grows.
		if next := s.links.addDevice(m, others.first()); s.isValid(next) && next.Worst >= s.best.Worst {
			s.tryAll(next, others&(others-1))
		}
	}
}

// growGreedily completes start by repeatedly adding the device that gives the best quality, and
// passes the result to updateBest.
func (s *setSearch) growGreedily(start Set) {
	m := s.links.scoreSet(start)
	if !s.isValid(m) {
		return
	}
	// These hold the worst and the total of the links into the set, for each equivalence class,
	// indexed by its lowest id.
	var worst [MaxDevices]Link
	var total [MaxDevices]int32
	equivalent := s.links.equivalentDevices
	for device := range s.links.lowestPerClass(s.pool).All() {
		worst[equivalent[device].first()] = Self
	}
	for added := start; m.set.Len() < s.count; {
		others := s.links.lowestPerClass(s.pool &^ m.set)
		for member := range added.All() {
			row := s.links.wiring.Links[member]
			for device := range others.All() {
				group := equivalent[device].first()
				worst[group] = min(worst[group], row[device])
				total[group] += int32(row[device])
			}
		}
		var best scoredSet
		var bestLinkTotal int32
		for device := range others.All() {
			group := equivalent[device].first()
			next := s.links.extendSet(m, device, worst[group], int(total[group]))
			if !s.isValid(next) || next.Worst < s.best.Worst {
				continue
			}
			if c := next.Compare(best.Quality); best.set == 0 || c > 0 || c == 0 && s.linkTotals[device] < bestLinkTotal {
				best, bestLinkTotal = next, s.linkTotals[device]
			}
		}
		if best.set == 0 {
			return
		}
		added, m = best.set&^m.set, best
	}
	s.updateBest(m)
}

// updateBest keeps m if it is the best set so far.
func (s *setSearch) updateBest(m scoredSet) {
	c := m.Compare(s.best.Quality)
	if c == 0 && m.set != s.best.set {
		c = cmp.Or(
			cmp.Compare(s.sumLinkTotals(s.best.set), s.sumLinkTotals(m.set)),
			cmp.Compare(s.numaPairsLeft(m.set), s.numaPairsLeft(s.best.set)),
			cmp.Compare(m.NIC, s.best.NIC),
			cmp.Compare(s.best.set, m.set),
		)
	}
	if c > 0 || s.best.set == 0 {
		s.best = m
	}
}

func (s *setSearch) sumLinkTotals(set Set) int {
	sum := 0
	for device := range set.All() {
		sum += int(s.linkTotals[device])
	}
	return sum
}

// numaPairsLeft counts the pairs on one NUMA node among the devices that stay
// free when set is taken.
func (s *setSearch) numaPairsLeft(set Set) int {
	var seen [MaxDevices]uint8
	pairs := 0
	for device := range (s.free &^ set).All() {
		node := Set(s.links.numa[device]).first()
		pairs += int(seen[node])
		seen[node]++
	}
	return pairs
}

package gpu

import (
	"cmp"
	"slices"
)

// The limits of Request.Profiles. The first is DRA's limit on the devices of a claim.
const (
	maxInstances        = 32
	maxDistinctProfiles = 4
)

// An arrangement finds placements for several MIG instances at once.
type arrangement struct {
	mig           *MIG
	profiles      [maxDistinctProfiles]profileCount // the largest profile first
	distinctCount int                               // the number of entries used in profiles
	total         int                               // the number of instances

	// The result.
	cards  Set
	starts [MaxDevices]cardLayout
}

// A profileCount is a profile and the number of instances requested of it.
type profileCount struct {
	*profile
	count int
}

// A cardLayout holds, for each profile, the slices of a card at which its instances start.
type cardLayout [maxDistinctProfiles]uint8

// setRequest sets the instances to place to those of r, and reports whether m has their profiles.
func (a *arrangement) setRequest(m *MIG, r *Request) bool {
	names, one := r.Profiles, [1]string{r.Profile}
	if r.Profile != "" {
		names = one[:]
	}
	a.mig, a.total = m, len(names)
	for _, name := range names {
		k := slices.IndexFunc(a.profiles[:a.distinctCount], func(k profileCount) bool { return k.name == name })
		if k < 0 {
			p := m.findProfile(name)
			if p == nil || a.distinctCount == maxDistinctProfiles {
				return false
			}
			k, a.profiles[a.distinctCount] = a.distinctCount, profileCount{profile: p}
			a.distinctCount++
		}
		a.profiles[k].count++
	}
	// Of two profiles of one size, the one with fewer placements is harder to place.
	slices.SortFunc(a.profiles[:a.distinctCount], func(x, y profileCount) int {
		return cmp.Or(y.slices-x.slices, len(x.placements)-len(y.placements), cmp.Compare(x.name, y.name))
	})
	return 0 < a.total && a.total <= maxInstances
}

// findPlacements reports whether all the instances can be placed, and stores the result in a.
func (a *arrangement) findPlacements(loads *deviceLoads, q instanceQuery, oneDevice bool) bool {
	if !oneDevice {
		return a.findAmong(loads, q)
	}
	m, best, previous := a.mig, -1, -1
	var bestLayout cardLayout
	var bestLoss int64
	for card := range q.cards.All() {
		if !(m.laidOut | q.within.Devices).Has(card) {
			if previous >= 0 && loads[card] == loads[previous] {
				continue // a card with the same load as an earlier one cannot be better
			}
			previous = card
		}
		alone := q
		alone.cards = 1 << card
		if !a.findAmong(loads, alone) {
			continue
		}
		if q.first {
			return true
		}
		if loss := m.valueLost(loads[card], a.loadOf(a.starts[card]).usedSlices()); best < 0 || loss < bestLoss {
			best, bestLayout, bestLoss = card, a.starts[card], loss
		}
	}
	if best < 0 {
		return false
	}
	a.cards, a.starts[best] = 1<<best, bestLayout
	return true
}

func (a *arrangement) findAmong(loads *deviceLoads, q instanceQuery) bool {
	spare := 0
	for card := range q.cards.All() {
		if l := loads[card]; l == 0 || l&isPartitioned != 0 {
			spare += a.mig.slices - l.usedSlices().Len()
		}
	}
	for _, k := range a.profiles[:a.distinctCount] {
		spare -= k.count * k.slices
	}
	return spare >= 0 && (a.placeGreedily(*loads, q) || a.mayFit(loads, &q) && a.placeExactly(loads, &q))
}

// placeGreedily gives each instance, largest first, the placement that it would get alone. That
// nearly always succeeds if any arrangement exists, and preserves the most capacity.
func (a *arrangement) placeGreedily(loads deviceLoads, q instanceQuery) bool {
	a.cards, q.first = 0, false
	left := a.total
	for k, needed := range a.profiles[:a.distinctCount] {
		for range needed.count {
			if unused := q.within.Devices &^ a.cards; unused.Len() >= left {
				q.cards &= unused // each card that a caller named must get an instance
			} else if a.cards.Len() == maxInstanceDevices {
				q.cards &= a.cards
			}
			at, ok := a.mig.choosePlacement(&loads, needed.profile, &q)
			if !ok {
				return false
			}
			loads[at.card] = loads[at.card].plus(partitionLoad(a.mig.slices, at.slices, needed.exclusive))
			a.addInstance(at.card, k, at.slices.first())
			left--
		}
	}
	return true
}

func (a *arrangement) addInstance(card, kind, start int) {
	if !a.cards.Has(card) {
		a.cards, a.starts[card] = a.cards|1<<card, cardLayout{}
	}
	a.starts[card][kind] |= 1 << start
}

// freeStarts returns the slices of card at which each profile could start, if it were the only
// instance added.
func (a *arrangement) freeStarts(l load, q *instanceQuery, card int) (free cardLayout) {
	for k, needed := range a.profiles[:a.distinctCount] {
		if needed.exclusive && q.notExclusive.Has(card) {
			continue
		}
		for _, at := range needed.placements {
			if l.canAdd(partitionLoad(a.mig.slices, at.slices, needed.exclusive)) && a.mig.allowsPlacement(q, card, at) {
				free[k] |= 1 << at.slices.first()
			}
		}
	}
	return free
}

// mayFit reports whether each profile, taken alone, has enough free placements. It rejects most
// infeasible requests before the exact search.
func (a *arrangement) mayFit(loads *deviceLoads, q *instanceQuery) bool {
	var positions [maxDistinctProfiles]int
	for card := range q.cards.All() {
		for k, starts := range a.freeStarts(loads[card], q, card) {
			if starts != 0 && a.profiles[k].exclusive {
				starts = 1
			}
			positions[k] += Set(starts).Len()
		}
	}
	for k, needed := range a.profiles[:a.distinctCount] {
		if positions[k] < needed.count {
			return false
		}
	}
	return true
}

// loadOf returns the load that a layout puts on an empty card.
func (a *arrangement) loadOf(layout cardLayout) load {
	var l load
	for k, needed := range a.profiles[:a.distinctCount] {
		for start := range Set(layout[k]).All() {
			l = l.plus(partitionLoad(a.mig.slices, firstN(needed.slices)<<start, needed.exclusive))
		}
	}
	return l
}

// toGrant returns the result as a completed grant.
func (a *arrangement) toGrant() Grant {
	g := Grant{Devices: a.cards, grantDetails: instanceDetails(a.mig.slices, 0)}
	var all uint64
	for card := range a.cards.All() {
		l, i := a.loadOf(a.starts[card]), g.deviceOrdinal(card)
		all |= uint64(l.usedSlices()) << (8 * i)
		g.share += uint16(l.thousandths())
		if l&holdsExclusive != 0 {
			g.exclusive |= 1 << i
		}
	}
	g.Slices, g.extra = uint8(all), all&^0xff
	return g
}

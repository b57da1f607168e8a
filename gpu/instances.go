package gpu

import "iter"

// devicesWithTenants returns the devices that hold shares. A share may take no compute, and then
// does not appear in the device's load.
func (s *State) devicesWithTenants() Set {
	var shared Set
	if s.devices.tracksMemory() {
		for device := range maxTrackedCards {
			if s.loads.tenantUsage(device).tenants > 0 {
				shared |= 1 << device
			}
		}
	}
	return shared
}

// partitionableDevices returns the cards on which r's instances may lie.
func (s *State) partitionableDevices(r *Request) Set {
	if s.devices.MIG == nil {
		return 0
	}
	return s.eligibleDevices(r) &^ s.devicesWithTenants()
}

func (s *State) chooseInstances(r *Request, q instanceQuery) (Grant, bool) {
	if r.Profile != "" {
		return s.devices.MIG.grantOne(&s.loads, r.Profile, &q)
	}
	var a arrangement
	if !a.setRequest(s.devices.MIG, r) || !a.findPlacements(&s.loads, q, r.OneDevice) {
		return Grant{}, false
	}
	return a.toGrant(), true
}

// instanceCopies is Copies for one instance. Its placement on one card does not depend on the other
// cards, so the cards are filled independently, and equal cards only once.
func (s *State) instanceCopies(r *Request) int {
	m, p := s.devices.MIG, s.devices.MIG.findProfile(r.Profile)
	if p == nil {
		return 0
	}
	loads, total, onPrevious, previous := s.loads, 0, 0, -1
	for card := range s.partitionableDevices(r).All() {
		if previous < 0 || m.laidOut.Has(card) || m.laidOut.Has(previous) || s.loads[card] != s.loads[previous] {
			q := instanceQuery{cards: 1 << card}
			previous, onPrevious = card, 0
			for at, ok := m.choosePlacement(&loads, p, &q); ok; at, ok = m.choosePlacement(&loads, p, &q) {
				loads[card] = loads[card].plus(partitionLoad(m.slices, at.slices, p.exclusive))
				onPrevious++
			}
		}
		total += onPrevious
	}
	return total
}

// findInstances returns the grant for r that has the devices of a caller's choice, and
// its slices on each device for which it names some.
func (s *State) findInstances(r *Request, choice Grant, q instanceQuery) (Grant, bool) {
	q.within = choice
	found, ok := s.chooseInstances(r, q)
	if !ok || found.Devices != choice.Devices {
		return Grant{}, false
	}
	for device := range choice.Devices.All() {
		if named := choice.SlicesOf(device); named != 0 && named != found.SlicesOf(device) {
			return Grant{}, false
		}
	}
	return found, true
}

// queryForGrant returns a query that finds g's instances again.
func queryForGrant(g Grant) instanceQuery {
	q := instanceQuery{cards: g.Devices, within: g}
	if g.kind == instances {
		for device := range g.Devices.All() {
			if g.loadOn(device)&holdsExclusive == 0 {
				q.notExclusive |= 1 << device
			}
		}
	}
	return q
}

func (s *State) allowsInstances(r *Request, g Grant) bool {
	q := queryForGrant(g)
	q.cards &= s.partitionableDevices(r)
	found, ok := s.findInstances(r, g, q)
	return ok && (g.kind != instances || g == found)
}

// forceInstances places r's instances regardless of a fixed layout, on unhealthy cards if no
// healthy card can hold them.
func (s *State) forceInstances(r *Request) Grant {
	q := instanceQuery{cards: s.partitionableDevices(r), ignoreLayout: true}
	g, ok := s.chooseInstances(r, q)
	if unhealthy := s.devices.Unhealthy &^ s.devicesWithTenants(); !ok && unhealthy != 0 {
		if r.Include != 0 {
			unhealthy &= r.Include
		}
		q.cards |= unhealthy
		g, _ = s.chooseInstances(r, q)
	}
	return g
}

// Instances yields the device and the position of each MIG instance in g, a grant for r
// from Choose or Take, in order of device and slice. It yields nothing if the node's
// table has no such instances.
func (s *State) Instances(r *Request, g Grant) iter.Seq2[int, Instance] {
	return func(yield func(int, Instance) bool) {
		var a arrangement
		var empty deviceLoads
		q := queryForGrant(g)
		repartitioned := q
		repartitioned.ignoreLayout = true
		if g.kind != instances || !a.setRequest(s.devices.MIG, r) || !a.findPlacements(&empty, q, false) && !a.findPlacements(&empty, repartitioned, false) {
			return
		}
		for card := range a.cards.All() {
			for start := range maxSlices {
				for k, needed := range a.profiles[:a.distinctCount] {
					if a.starts[card][k]>>start&1 != 0 && !yield(card, Instance{needed.name, start}) {
						return
					}
				}
			}
		}
	}
}

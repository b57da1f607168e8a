package gpu

import "math"

// Fits reports whether Choose would succeed. It takes constant time for whole
// devices, unless r has minimums or the node has a table of allowed sets.
func (s *State) Fits(r *Request) bool {
	switch {
	case r.Count > 0:
		pool := s.filterEligible(s.idle, r)
		switch {
		case !hasEnoughDevices(pool, r) || !r.acceptsModel(s.devices.Model):
			return false
		case s.devices.Allowed != nil:
			return s.devices.Allowed.hasValidSet(s.devices.Links, pool, r)
		}
		return r.acceptsAnySet() || s.devices.Links.hasValidSet(s.idle, pool, r)
	case s.isComputeOnlyShare(r) && r.Include == 0 && r.MinNIC == Unknown && r.Class == "":
		return r.Share <= s.MaxShare() && r.acceptsModel(s.devices.Model)
	case r.requestsShare() && r.acceptsAnySet():
		return s.filterByCapacity(s.eligibleDevices(r), s.perDeviceGrant(r)).Len() >= r.deviceCount() && r.acceptsModel(s.devices.Model)
	case r.requestsInstances():
		_, ok := s.chooseInstances(r, instanceQuery{cards: s.partitionableDevices(r), first: true})
		return ok && r.acceptsModel(s.devices.Model)
	}
	_, ok := s.Choose(r)
	return ok
}

// Choose returns the best grant for r, or false if r does not fit. It changes nothing: pass the
// grant to Take.
//
// Whole devices are chosen in the order that the package comment gives. A share goes to the fullest
// device that can hold it, and ties go to the lowest id. If a share needs an idle device, it gets
// the one least useful to later jobs, which for a share of Memory is the smallest. A MIG instance
// goes to a position that exists in the layout, or else to the one that preserves the most capacity
// for large instances.
func (s *State) Choose(r *Request) (Grant, bool) {
	switch {
	case r.deviceCount() == 0:
		return Grant{}, true
	case !r.acceptsModel(s.devices.Model):
		return Grant{}, false
	case r.Count != 0:
		set := s.chooseWhole(s.idle, r)
		return Grant{Devices: set}, set != 0
	case s.isComputeOnlyShare(r):
		return s.chooseComputeShare(s.eligibleDevices(r), r.Share)
	case r.requestsInstances():
		return s.chooseInstances(r, instanceQuery{cards: s.partitionableDevices(r)})
	}
	return s.chooseShares(s.eligibleDevices(r), r)
}

// filterEligible returns those of the devices that have the class, the size and the NIC
// that r asks for.
func (s *State) filterEligible(devices Set, r *Request) Set {
	if r.MinNIC == Unknown && r.Memory == 0 && r.Class == "" {
		return devices
	}
	return s.filterByAttributes(devices, r)
}

// filterByAttributes is separate from filterEligible so that the common case is inlined.
func (s *State) filterByAttributes(devices Set, r *Request) Set {
	if r.Class != "" {
		devices &= s.devices.Cards.inClass(r.Class)
	}
	if r.Memory != 0 {
		devices &= s.devices.Cards.withMemory(r.Memory)
	}
	return s.devices.Links.nearNIC(devices, r.MinNIC)
}

// eligibleDevices returns the devices on which a share or an instance for r may lie.
func (s *State) eligibleDevices(r *Request) Set {
	eligible := s.devices.healthySet()
	if r.Include != 0 && r.Parts <= 1 {
		eligible &= r.Include
	}
	return s.filterEligible(eligible, r)
}

func (s *State) chooseWhole(free Set, r *Request) Set {
	d := &s.devices
	pool := s.filterEligible(free, r)
	switch {
	case !hasEnoughDevices(pool, r):
		return 0
	case d.Allowed != nil:
		return d.Allowed.chooseSet(d.Links, free, pool, r)
	case d.Links == nil && r.acceptsAnySet():
		return pool.lowest(r.Count)
	}
	return d.Links.chooseSet(free, pool, r)
}

// Allows reports whether g, which may be the caller's own choice, is free and
// gives r all that it asks for.
func (s *State) Allows(r *Request, g Grant) bool {
	d := &s.devices
	if r.requestsInstances() {
		return g.Devices != 0 && r.acceptsModel(d.Model) && s.allowsInstances(r, g.WithNUMANodes(0))
	}
	switch {
	case g.Devices.Len() != r.deviceCount() || g.allSlices() != 0:
		return false
	case g.Devices == 0:
		return true
	case !r.acceptsModel(d.Model) || !g.Devices.contains(r.Include):
		return false
	case r.Count == 0:
		return r.validateAmounts() == nil && s.filterByCapacity(g.Devices&s.eligibleDevices(r), s.perDeviceGrant(r)) == g.Devices &&
			(r.Parts <= 1 || r.isSatisfiedBy(d.Links.Quality(g.Devices)))
	}
	return s.filterEligible(s.idle, r).contains(g.Devices) && (d.Allowed == nil || d.Allowed.hasSet(g.Devices)) &&
		(r.acceptsAnySet() || r.isSatisfiedBy(d.Links.Quality(g.Devices)))
}

// Force is Choose for a request that is running already, and so must get devices
// whether or not it fits. It changes nothing. It tries Choose, then Choose without
// r's models, class and minimums, and then falls back on the included and the least
// loaded devices, or on any free placement for MIG instances. Unhealthy devices come
// last. If the node lacks devices, the grant has fewer than were asked for, or none.
// Take accepts whatever Force returns.
func (s *State) Force(r *Request) Grant {
	if g, ok := s.Choose(r); ok {
		return g
	}
	return s.forceGrant(r)
}

// forceGrant is separate from Force so that the common case does not copy r.
func (s *State) forceGrant(r *Request) Grant {
	relaxed := *r
	relaxed.Models, relaxed.Class, relaxed.MinLink, relaxed.MinNIC, relaxed.MaxNUMA = nil, "", Unknown, Unknown, 0
	if relaxed.Count != 0 {
		relaxed.Memory = 0
	}
	if g, ok := s.Choose(&relaxed); ok {
		return g
	}
	if r.requestsInstances() {
		return s.forceInstances(&relaxed)
	}
	g, chosen := s.perDeviceGrant(r), Set(0)
	for _, among := range [...]Set{r.Include, s.open, ^s.open} {
		for chosen.Len() < r.deviceCount() {
			next := s.leastLoaded(among&firstN(s.devices.Count)&^chosen, g)
			if next == 0 {
				break
			}
			chosen |= next
		}
	}
	if chosen == 0 {
		return Grant{}
	}
	return s.assignDevices(g, chosen)
}

// leastLoaded returns the least loaded device in among that can record g.
func (s *State) leastLoaded(among Set, g Grant) Set {
	var best Set
	for device := range among.All() {
		if s.canRecord(device, g) && (best == 0 || s.Free(device) > s.Free(best.first())) {
			best = 1 << device
		}
	}
	return best
}

// Copies returns how many consecutive calls of Choose and Take would succeed, or math.MaxInt for an
// empty request. Where the count depends on the choices, as with minimums, allowed sets, Parts and
// MIG, it simulates each of them.
func (s *State) Copies(r *Request) int {
	switch {
	case r.deviceCount() == 0:
		return math.MaxInt
	case !r.acceptsModel(s.devices.Model):
		return 0
	case r.Count != 0:
		return s.wholeCopies(r)
	case r.requestsShare() && r.Parts <= 1:
		return s.shareCopies(r)
	case r.Profile != "":
		return s.instanceCopies(r)
	}
	trial := *s
	for n := 0; ; n++ {
		g, ok := trial.Choose(r)
		if !ok {
			return n
		}
		trial.addGrant(g)
	}
}

func (s *State) wholeCopies(r *Request) int {
	n, d := 0, &s.devices
	switch {
	case d.Allowed == nil && r.acceptsAnySet():
		n = s.filterEligible(s.idle, r).Len() / r.Count
	case d.Allowed != nil && d.Allowed.areSetsDisjoint(r.Count):
		// The sets are disjoint, so each valid set is one copy.
		pool := s.filterEligible(s.idle, r)
		for _, set := range d.Allowed.ofSize(r.Count) {
			if isValidSet(set, d.Links, pool, r) {
				n++
			}
		}
	default:
		for free := s.idle; ; n++ {
			set := s.chooseWhole(free, r)
			if set == 0 {
				break
			}
			free &^= set
		}
	}
	return n
}

package gpu

import "math"

// perDeviceGrant returns a grant, without devices, for what r takes of each device that it gets
// whole or in shares.
func (s *State) perDeviceGrant(r *Request) Grant {
	switch {
	case r.Count != 0 || r.Memory == 0 && r.MemoryShare == 0:
		return shareOf(0, r.Share)
	case s.devices.tracksMemory() && r.Memory != 0:
		return Grant{kind: exactMemory, share: uint16(r.Share), extra: uint64(r.Memory)}
	case s.devices.tracksMemory():
		return Grant{kind: partOfMemory, share: uint16(r.Share), extra: uint64(r.MemoryShare)}
	case r.Memory != 0 || r.MemoryShare == Whole:
		return Grant{} // all of the device
	}
	return shareOf(0, max(r.Share, r.MemoryShare))
}

// assignDevices completes g, a result of perDeviceGrant, with its devices.
func (s *State) assignDevices(g Grant, devices Set) Grant {
	g.Devices = devices
	if g.kind != proportional {
		for device := range devices.All() {
			g.extra += uint64(s.limitsOf(device).amountOf(g)) << memoryBits
		}
	}
	return g
}

// filterByCapacity returns the devices in eligible that can hold g, a result of perDeviceGrant.
func (s *State) filterByCapacity(eligible Set, g Grant) Set {
	hasCapacity := s.idle & eligible
	for rest := s.partial & eligible; rest != 0; rest &= rest - 1 {
		device := rest.first()
		if int(s.loads[device])+g.computeShare() <= Whole && (!s.devices.tracksMemory() || s.limitsOf(device).memoryOf(g) <= s.unusedMemory(device)) {
			hasCapacity |= rest & -rest
		}
	}
	return hasCapacity
}

// unusedMemory returns the unused memory of a device whose memory is tracked, in the units of its
// cardLimits.
func (s *State) unusedMemory(device int) int64 {
	return s.limitsOf(device).size - s.loads.tenantUsage(device).memory
}

// countShares returns how many copies of g fit on device, which must be open and not full.
func (s *State) countShares(device int, g Grant) int {
	n := math.MaxInt
	if g.computeShare() > 0 {
		n = (Whole - int(s.loads[device])) / g.computeShare()
	}
	if s.devices.tracksMemory() {
		m := s.limitsOf(device)
		n = int(min(int64(n), int64(m.tenants-s.Tenants(device)), s.unusedMemory(device)/m.memoryOf(g)))
	}
	return n
}

// chooseShares returns the best shares for r among the eligible devices.
func (s *State) chooseShares(eligible Set, r *Request) (Grant, bool) {
	if r.validateAmounts() != nil {
		return Grant{}, false
	}
	g := s.perDeviceGrant(r)
	pool, needed := s.filterByCapacity(eligible, g), Request{Count: r.deviceCount(), Include: r.Include, MinLink: r.MinLink, MaxNUMA: r.MaxNUMA}
	if !hasEnoughDevices(pool, &needed) {
		return Grant{}, false
	}
	chosen := r.Include
	for chosen.Len() < needed.Count {
		chosen |= s.chooseBestFit(pool&^chosen, s.idle&^chosen, g)
	}
	if needed.Count > 1 && !r.acceptsAnySet() && !r.isSatisfiedBy(s.devices.Links.Quality(chosen)) {
		// The fullest devices do not meet r's minimums, so choose by link quality.
		chosen = s.devices.Links.chooseSet(s.idle|pool, pool, &needed)
		if chosen == 0 {
			return Grant{}, false
		}
	}
	return s.assignDevices(g, chosen), true
}

// chooseBestFit returns the device of pool, which is not empty, that should hold g: the fullest
// device in use, or else the idle device least useful to later jobs.
func (s *State) chooseBestFit(pool, idle Set, g Grant) Set {
	if used := pool &^ idle; used != 0 {
		return s.fullestDevices(used, g).lowest(1)
	}
	if g.kind == exactMemory {
		pool = s.fullestDevices(pool, g) // the smallest cards
	}
	return s.chooseLeastUseful(idle, pool)
}

// fullestDevices returns the devices of pool with the least free capacity: by memory if g has an
// exact amount of memory, and otherwise by thousandths.
func (s *State) fullestDevices(pool Set, g Grant) Set {
	var fullest Set
	minimum := int64(math.MaxInt64)
	for rest := pool; rest != 0; rest &= rest - 1 {
		var free int64
		if g.kind == exactMemory {
			free = s.FreeMemory(rest.first())
		} else {
			free = int64(s.Free(rest.first()))
		}
		if free < minimum {
			fullest, minimum = 0, free
		}
		if free == minimum {
			fullest |= rest & -rest
		}
	}
	return fullest
}

// chooseLeastUseful returns the device of pool, a subset of idle, that is least useful to later
// jobs.
func (s *State) chooseLeastUseful(idle, pool Set) Set {
	switch d := &s.devices; {
	case d.Allowed != nil:
		return d.Allowed.chooseLeastUseful(idle, pool)
	case d.Links != nil:
		return d.Links.chooseSet(idle, pool, &Request{Count: 1})
	}
	return pool & -pool
}

// isComputeOnlyShare reports whether r asks for thousandths of one device on a node that tracks
// only compute. That is the common case, and has a fast path.
func (s *State) isComputeOnlyShare(r *Request) bool {
	return 0 < r.Share && r.Share < Whole && r.Memory == 0 && r.MemoryShare == 0 && r.Parts <= 1 && !s.devices.tracksMemory()
}

// chooseComputeShare is chooseShares where isComputeOnlyShare holds.
func (s *State) chooseComputeShare(eligible Set, share int) (Grant, bool) {
	var best Set
	var fullest load
	for rest := s.partial & eligible; rest != 0; rest &= rest - 1 {
		if l := s.loads[rest.first()]; l > fullest && int(l)+share <= Whole {
			best, fullest = rest&-rest, l
		}
	}
	if best == 0 {
		if s.idle&eligible == 0 {
			return Grant{}, false
		}
		best = s.chooseLeastUseful(s.idle, s.idle&eligible)
	}
	return shareOf(best, share), true
}

// shareCopies is Copies for a share of one device.
func (s *State) shareCopies(r *Request) int {
	eligible, n := s.eligibleDevices(r), 0
	if s.isComputeOnlyShare(r) {
		for rest := s.partial & eligible; rest != 0; rest &= rest - 1 {
			n += (Whole - int(s.loads[rest.first()])) / r.Share
		}
		return n + (s.idle&eligible).Len()*(Whole/r.Share)
	}
	g := s.perDeviceGrant(r)
	for rest := (s.idle | s.partial) & eligible; rest != 0; rest &= rest - 1 {
		n += s.countShares(rest.first(), g)
	}
	return n
}

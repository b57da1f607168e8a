package gpu

// Usable returns the thousandths of a device that are free and could be put to use,
// over all healthy devices. It leaves out the slices that no MIG instance can take, so a
// card with seven 1g instances has none. Where memory is counted, it counts free memory.
func (s *State) Usable() int64 {
	sum := 0
	for device := range s.devices.healthySet().All() {
		sum += s.usableAmount(device)
	}
	return int64(sum)
}

func (s *State) usableAmount(device int) int {
	m, l := s.devices.MIG, s.loads[device]
	switch {
	case m != nil && (l&isPartitioned != 0 || m.reservedDevices().Has(device) && l == 0 && s.Tenants(device) == 0):
		var live Set
		for i := range m.profiles {
			live |= m.reachableSlices(&m.profiles[i], device, l.usedSlices())
		}
		return live.Len() * (Whole / m.slices)
	case s.devices.tracksMemory() && l&isPartitioned == 0:
		return max(s.limitsOf(device).freeShare(s.loads.tenantUsage(device).memory), 0)
	}
	return max(s.Free(device), 0)
}

// reachableSlices returns the slices of a card on which an instance could lie, beside some in use.
func (m *MIG) reachableSlices(p *profile, card int, used Set) (reach Set) {
	for _, at := range p.placements {
		if at.slices&used == 0 && (m.repartition || at.cards.Has(card)) {
			reach |= at.slices
		}
	}
	return reach
}

// Pooled returns how many copies of r would fit if the free capacity of all eligible devices were
// contiguous. That is at least [State.Copies], and is more if the capacity is fragmented. It
// ignores r's Include, MinLink and MaxNUMA, and is 0 for an empty request.
func (s *State) Pooled(r *Request) float64 {
	eligible := s.filterEligible(s.devices.healthySet(), r)
	switch {
	case r.deviceCount() == 0 || !r.acceptsModel(s.devices.Model):
		return 0
	case r.requestsInstances():
		return s.pooledInstances(eligible, r)
	}
	g := s.perDeviceGrant(r)
	var compute, memory, tenants float64 // the number of shares that each limit allows
	for device := range (eligible & s.open).All() {
		compute += float64(max(Whole-s.loads[device].thousandths(), 0))
		if s.devices.tracksMemory() && s.loads[device]&isPartitioned == 0 {
			m, usage := s.limitsOf(device), s.loads.tenantUsage(device)
			memory += float64(max(m.size-usage.memory, 0)) / float64(m.memoryOf(g))
			tenants += float64(max(m.tenants-usage.tenants, 0))
		}
	}
	portions := min(memory, tenants)
	switch {
	case !s.devices.tracksMemory():
		portions = compute / float64(g.computeShare())
	case g.computeShare() > 0:
		portions = min(portions, compute/float64(g.computeShare()))
	}
	return portions / float64(r.deviceCount())
}

func (s *State) pooledInstances(eligible Set, r *Request) float64 {
	var a arrangement
	if !a.setRequest(s.devices.MIG, r) {
		return 0
	}
	free, needed := 0, 0
	for _, k := range a.profiles[:a.distinctCount] {
		needed += k.count * k.slices
	}
	for card := range eligible.All() {
		// However empty a card is, 1g instances never reach its eighth slice.
		var reach Set
		for _, k := range a.profiles[:a.distinctCount] {
			reach |= a.mig.reachableSlices(k.profile, card, 0)
		}
		free += min(s.usableAmount(card)/(Whole/a.mig.slices), reach.Len())
	}
	return float64(free) / float64(needed)
}

package gpu

// FreeCompute returns the unused thousandths of a device's compute, regardless of its memory and
// health. The result is negative if the device is overcommitted, and 0 if it does not exist.
func (s *State) FreeCompute(device int) int {
	if uint(device) >= uint(s.devices.Count) {
		return 0
	}
	return Whole - s.loads[device].thousandths()
}

// A ShareFill is the result of [State.FillShares]. Amounts are in thousandths of a device.
type ShareFill struct {
	Copies int   // [State.Copies], regardless of the limit
	Amount int64 // [Grant.Amount] of each copy
	Free   int64 // the sum of [State.Free] over the devices that fit a copy
	Usable int64 // [State.Usable] after taking the copies, up to the limit
}

// FillShares computes the result of calling Choose and Take for r until it does not fit or limit
// copies are taken. It does not change s, and its cost does not depend on the number of copies.
//
// It returns false, and the caller must simulate those calls, unless r requests a share of one
// device without Include, and the node has identical [Cards] that count memory, without MIG.
func (s *State) FillShares(r *Request, limit int) (f ShareFill, ok bool) {
	d := &s.devices
	if !d.tracksMemory() || !d.Cards.isUniform || d.MIG != nil || !r.requestsShare() || r.Parts > 1 || r.Include != 0 || !r.acceptsModel(d.Model) {
		return f, false
	}
	card, g := s.limitsOf(0), s.perDeviceGrant(r)
	for device := range d.Count {
		if s.loads[device]&isPartitioned != 0 {
			return f, false
		}
	}
	var counts [maxTrackedCards]int
	memory, compute := card.memoryOf(g), g.computeShare()
	var fitting Set
	for rest := (s.idle | s.partial) & s.eligibleDevices(r); rest != 0; rest &= rest - 1 {
		device := rest.first()
		usage, freeCompute := s.loads.tenantUsage(device), Whole-int(s.loads[device])
		if memory > card.size-usage.memory || compute > freeCompute {
			continue
		}
		counts[device] = min(divideAmounts(card.size-usage.memory, memory), card.tenants-usage.tenants)
		if counts[device]*compute > freeCompute {
			counts[device] = divideAmounts(int64(freeCompute), int64(compute))
		}
		fitting |= rest & -rest
		f.Copies += counts[device]
		f.Free += int64(min(freeCompute, card.freeShare(usage.memory)))
	}
	if limit < f.Copies {
		// A device that takes a share becomes the best fit for the next, until it is full.
		for rest := fitting; rest != 0; {
			device := rest.first()
			if used := rest &^ s.idle; used != 0 && limit > 0 {
				device = s.fullestDevices(used, g).first()
			}
			counts[device] = min(counts[device], max(limit, 0))
			limit -= counts[device]
			rest &^= 1 << device
		}
	}
	for rest := firstN(d.Count) &^ d.Unhealthy; rest != 0; rest &= rest - 1 {
		device := rest.first()
		f.Usable += int64(max(card.freeShare(s.loads.tenantUsage(device).memory+int64(counts[device])*memory), 0))
	}
	f.Amount = int64(card.amountOf(g))
	return f, true
}

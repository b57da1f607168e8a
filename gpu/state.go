package gpu

import (
	"errors"
	"fmt"
)

// Devices describes the accelerators of one node. The zero value has none.
type Devices struct {
	Count int    // how many there are, at most MaxDevices; ids start at 0
	Model string // matched against Request.Models

	// Links says how the devices are connected. It must know Count devices.
	// If it is nil, one device is as good as another.
	Links *Links

	// Allowed lists the only sets that may be given whole. Nil allows any.
	Allowed *Allowed

	// MIG says how cards are partitioned into instances. If it is nil, none is.
	MIG *MIG

	// Cards gives each device's memory, cap on tenants and classes. It must
	// describe Count devices. If it is nil, none of them is known.
	Cards *Cards

	// Unhealthy holds the devices that accept no new grants. Their existing grants stay.
	Unhealthy Set
}

func (d *Devices) validate() error {
	if d.Count < 0 || d.Count > MaxDevices {
		return fmt.Errorf("gpu: %d devices is not between 0 and %d", d.Count, MaxDevices)
	}
	if d.Links != nil && d.Links.Len() != d.Count {
		return fmt.Errorf("gpu: Links joins %d devices, but the node has %d", d.Links.Len(), d.Count)
	}
	if d.Allowed != nil {
		if err := d.Allowed.validate(d.Count); err != nil {
			return err
		}
	}
	if d.Cards != nil {
		if err := d.Cards.validate(d.Count); err != nil {
			return err
		}
	}
	if missing := d.Unhealthy &^ firstN(d.Count); missing != 0 {
		return fmt.Errorf("gpu: Unhealthy names devices %v, but the node has %d", missing, d.Count)
	}
	if d.MIG != nil {
		return d.MIG.validate(d.Count)
	}
	return nil
}

// tracksMemory reports whether memory and tenants are counted.
func (d *Devices) tracksMemory() bool { return d.Cards != nil && d.Cards.tracksMemory }

// healthySet returns the devices that exist and can take something new.
func (d *Devices) healthySet() Set { return firstN(d.Count) &^ d.Unhealthy }

// A State records what is in use on one node's devices. The zero value has no
// devices. Assignment makes an independent copy.
//
// Only Configure, Take and Release write; between them, any number of
// goroutines may call the other methods. No method allocates, except to return
// an error. Requests must pass [Request.Validate].
type State struct {
	open    Set // the devices that exist, are healthy and are not reserved for MIG
	idle    Set // the open devices that hold nothing
	partial Set // the open devices that hold shares and have room for more
	devices Devices
	loads   deviceLoads
}

// Configure describes the node's devices, or returns an error and changes
// nothing. What is in use stays in use, even on devices that are now gone or
// unhealthy.
//
// Shares are counted against the size of their card. So to change the memory of a
// card in use, or whether [Cards] count memory and tenants at all, release the
// grants first and take them again afterwards. Package fit does that for its nodes.
func (s *State) Configure(d Devices) error {
	if err := d.validate(); err != nil {
		return err
	}
	if err := s.validateReconfiguration(&d); err != nil {
		return err
	}
	s.devices = d
	s.open, s.idle, s.partial = d.healthySet()&^d.MIG.reservedDevices(), 0, 0
	for device := range s.open.All() {
		s.setLoad(device, s.loads[device])
	}
	return nil
}

// validateReconfiguration returns an error if what is in use would count differently under d.
func (s *State) validateReconfiguration(d *Devices) error {
	if s.devices.tracksMemory() != d.tracksMemory() && s.loads != (deviceLoads{}) {
		return errors.New("gpu: counting memory and tenants cannot start or stop while devices are in use")
	}
	if s.devices.tracksMemory() && d.tracksMemory() {
		for device, next := range d.Cards.limits {
			if was := s.limitsOf(device); s.Tenants(device) > 0 && (was.size != next.size || was.scale != next.scale) {
				return fmt.Errorf("gpu: the memory of device %d cannot change while it is in use", device)
			}
		}
	}
	return nil
}

// limitsOf returns the limits of a card, on a node that tracks memory.
func (s *State) limitsOf(device int) *cardLimits { return &s.devices.Cards.limits[device] }

// setLoad sets the load of device, and updates idle and partial. It reads the device's tenantUsage,
// so change that first.
func (s *State) setLoad(device int, l load) {
	s.loads[device] = l
	bit := 1 << device & s.open
	s.idle &^= bit
	s.partial &^= bit
	unused, hasCapacity := l == 0, l < Whole
	if s.devices.tracksMemory() {
		t, m := s.loads.tenantUsage(device), s.limitsOf(device)
		unused, hasCapacity = unused && t.tenants == 0, hasCapacity && t.tenants < m.tenants && t.memory < m.size
	}
	if unused {
		s.idle |= bit
	} else if hasCapacity {
		s.partial |= bit
	}
}

// Devices returns what Configure last accepted.
func (s *State) Devices() Devices { return s.devices }

// Len returns the number of devices.
func (s *State) Len() int { return s.devices.Count }

// maxRecordableCount returns the number of ids that a grant may name.
func (s *State) maxRecordableCount() int {
	if s.devices.tracksMemory() {
		return maxTrackedCards
	}
	return MaxDevices
}

// Free returns the unused thousandths of a device: of its compute or of its memory,
// whichever are fewer. They are negative if it is overcommitted, or is gone but still
// in use. An unhealthy device has none, and a MIG instance uses its part of the
// card's slices.
func (s *State) Free(device int) int {
	if uint(device) < uint(s.devices.Count) && s.devices.Cards == nil && s.devices.Unhealthy == 0 {
		return Whole - s.loads[device].thousandths()
	}
	if device < 0 || device >= s.maxRecordableCount() {
		return 0
	}
	free := Whole - s.loads[device].thousandths()
	if s.devices.tracksMemory() {
		free = min(free, s.limitsOf(device).freeShare(s.loads.tenantUsage(device).memory))
	}
	switch {
	case device >= s.devices.Count:
		return free - Whole
	case s.devices.Unhealthy.Has(device):
		return min(free, 0)
	}
	return free
}

// FreeMemory returns the memory of a device that nothing holds, whatever its health.
// It is negative if the device is overcommitted, and zero if its size is not known.
func (s *State) FreeMemory(device int) int64 {
	if !s.devices.tracksMemory() || device < 0 || device >= s.devices.Count || s.limitsOf(device).scale == 0 {
		return 0
	}
	m := s.limitsOf(device)
	if l := s.loads[device]; l&isPartitioned != 0 {
		return m.size * int64(Whole-l.thousandths()) / Whole / m.scale
	}
	return (m.size - s.loads.tenantUsage(device).memory) / m.scale
}

// Tenants returns how many grants hold a device whole or in shares. They are
// counted only if one of the node's [Cards] has Memory or MaxTenants.
func (s *State) Tenants(device int) int {
	if !s.devices.tracksMemory() || device < 0 || device >= maxTrackedCards {
		return 0
	}
	return s.loads.tenantUsage(device).tenants
}

// Held returns the part of [Grant.Amount] that lies on one device.
func (s *State) Held(g Grant, device int) int {
	switch {
	case !g.Devices.Has(device):
		return 0
	case g.kind == proportional || g.kind == instances:
		return g.loadOn(device).thousandths()
	case !s.devices.tracksMemory() || device >= maxTrackedCards: // g is from some other State
		return 0
	}
	return s.limitsOf(device).amountOf(g)
}

// Idle returns the devices that can be given whole: those that are healthy, hold
// nothing and have no fixed MIG layout.
func (s *State) Idle() Set { return s.idle }

// MaxShare returns the largest Share that fits, or Whole if a device is idle.
func (s *State) MaxShare() int {
	if s.idle != 0 {
		return Whole
	}
	if s.devices.tracksMemory() {
		maximum := 0
		for rest := s.partial; rest != 0; rest &= rest - 1 {
			maximum = max(maximum, s.Free(rest.first()))
		}
		return maximum
	}
	minimum := load(Whole)
	for rest := s.partial; rest != 0; rest &= rest - 1 {
		minimum = min(minimum, s.loads[rest.first()])
	}
	return Whole - int(minimum)
}

package gpu

import (
	"errors"
	"fmt"
	"strings"

	"github.com/snug/snug/internal/textio"
)

// Take records that r holds g, and returns g completed; pass that to Release.
//
// It records observed state, so it checks neither capacity, health nor r's minimums, and accepts
// any number of devices, even ids that the node lacks. A share of Memory takes all of a device
// whose size is not known.
//
// It returns an error, and changes nothing, only for what no device can hold: a load of more than
// 32 whole devices; where [Cards] count them, 256 tenants, 1<<40 of memory or an id above 15; or a
// MIG instance that is not in the node's table, overlaps another, is a second exclusive one or
// shares its card with other kinds of use.
func (s *State) Take(r *Request, g Grant) (Grant, error) {
	if g.numaNodes != 0 || g.HasUnknownNUMANodes() {
		taken, err := s.Take(r, g.WithNUMANodes(0))
		if err != nil {
			return Grant{}, err
		}
		return taken.withNUMAOf(g), nil
	}
	if g.Devices == 0 {
		return Grant{}, nil
	}
	if beyond := g.Devices &^ firstN(s.maxRecordableCount()); beyond != 0 {
		return Grant{}, fmt.Errorf("gpu: a node that counts memory or tenants cannot have devices %v", beyond)
	}
	switch {
	case r.requestsInstances():
		var err error
		if g, err = s.completeInstances(r, g); err != nil {
			return Grant{}, err
		}
	case uint(r.Share) >= Whole || uint64(r.Memory) > maxMemory || uint(r.MemoryShare) > Whole:
		return Grant{}, r.validateAmounts()
	case r.Memory == 0 && r.MemoryShare == 0:
		g = shareOf(g.Devices, r.Share)
	default:
		g = s.assignDevices(s.perDeviceGrant(r), g.Devices)
	}
	if g.kind == proportional && !s.devices.tracksMemory() {
		return s.takeCompute(g)
	}
	for rest := g.Devices; rest != 0; rest &= rest - 1 {
		if device := rest.first(); !s.canRecord(device, g) {
			return Grant{}, s.loadError(device, g)
		}
	}
	s.addGrant(g)
	return g, nil
}

// takeCompute is the rest of Take in the usual case, where there is only one
// number to check and to add on each device.
func (s *State) takeCompute(g Grant) (Grant, error) {
	each := load(g.computeShare())
	for rest := g.Devices; rest != 0; rest &= rest - 1 {
		if !s.loads[rest.first()].canAdd(each) {
			return Grant{}, s.loadError(rest.first(), g)
		}
	}
	for rest := g.Devices; rest != 0; rest &= rest - 1 {
		s.setLoad(rest.first(), s.loads[rest.first()]+each)
	}
	return g, nil
}

func (s *State) completeInstances(r *Request, g Grant) (Grant, error) {
	switch {
	case r.Profile != "" && g.Devices.Len() > 1:
		return Grant{}, fmt.Errorf("gpu: one MIG instance cannot span devices %v; ask for several with Profiles", g.Devices)
	case g.Devices.Len() > maxInstanceDevices:
		return Grant{}, fmt.Errorf("gpu: the MIG instances of one request lie on at most %d devices, not %v", maxInstanceDevices, g.Devices)
	case g.hasCompleteInstances():
		// A completed grant is not looked up, so that it can be taken again after
		// Configure has changed the table.
		return g, nil
	}
	if found, ok := s.findInstances(r, g, instanceQuery{cards: g.Devices &^ s.devicesWithTenants(), ignoreLayout: true}); ok {
		return found, nil
	}
	return Grant{}, s.instanceError(r, g)
}

// canRecord reports whether a device could record g, which is complete, beside what it holds.
func (s *State) canRecord(device int, g Grant) bool {
	switch {
	case !s.loads[device].canAdd(g.loadOn(device)):
		return false
	case !s.devices.tracksMemory():
		return true
	case g.kind == instances:
		return s.Tenants(device) == 0
	}
	t := s.loads.tenantUsage(device)
	return t.tenants < maxTenants && t.memory+s.limitsOf(device).memoryOf(g) <= maxMemory
}

// addGrant records a grant that each of its devices admits.
func (s *State) addGrant(g Grant) {
	for rest := g.Devices; rest != 0; rest &= rest - 1 {
		device := rest.first()
		if g.kind != instances && s.devices.tracksMemory() {
			t := s.loads.tenantUsage(device)
			s.loads.setTenantUsage(device, tenantUsage{t.memory + s.limitsOf(device).memoryOf(g), t.tenants + 1})
		}
		s.setLoad(device, s.loads[device].plus(g.loadOn(device)))
	}
}

// Release undoes the Take that returned g. Grants may be released in any order,
// each of them once.
func (s *State) Release(g Grant) {
	if g.kind == proportional && !s.devices.tracksMemory() {
		for rest, each := g.Devices, load(g.computeShare()); rest != 0; rest &= rest - 1 {
			s.setLoad(rest.first(), s.loads[rest.first()].minus(each))
		}
		return
	}
	for rest := g.Devices & firstN(s.maxRecordableCount()); rest != 0; rest &= rest - 1 {
		device := rest.first()
		if g.kind != instances && s.devices.tracksMemory() {
			t, memory := s.loads.tenantUsage(device), s.limitsOf(device).memoryOf(g)
			if t.tenants == 0 || t.memory < memory {
				continue // the device cannot be holding g
			}
			s.loads.setTenantUsage(device, tenantUsage{t.memory - memory, t.tenants - 1})
		}
		s.setLoad(device, s.loads[device].minus(g.loadOn(device)))
	}
}

func (s *State) instanceError(r *Request, g Grant) error {
	names := r.Profiles
	if r.Profile != "" {
		names = []string{r.Profile}
	}
	for _, name := range names {
		if s.devices.MIG.findProfile(name) == nil {
			return fmt.Errorf("gpu: the node has no MIG profile %s", textio.Quote(name))
		}
	}
	needed := textio.Quote(strings.Join(names, ","))
	switch {
	case g.Devices.Len() > 1:
		var positions []string
		for device := range g.Devices.All() {
			positions = append(positions, fmt.Sprintf("slices %v of device %d", Set(g.SlicesOf(device)), device))
		}
		return errors.New("gpu: " + strings.Join(positions, " and ") + " are not a free placement for " + needed)
	case g.Slices == 0:
		return fmt.Errorf("gpu: device %d has no free placement for %s", g.Devices.first(), needed)
	}
	return fmt.Errorf("gpu: slices %v of device %d are not a free placement for %s", Set(g.Slices), g.Devices.first(), needed)
}

func (s *State) loadError(device int, g Grant) error {
	switch {
	case g.kind == instances:
		return fmt.Errorf("gpu: slices %v of device %d are not free", Set(g.SlicesOf(device)), device)
	case s.loads[device]&isPartitioned != 0:
		return fmt.Errorf("gpu: device %d holds MIG instances and cannot be granted whole or in shares", device)
	case !s.loads[device].canAdd(g.loadOn(device)):
		return fmt.Errorf("gpu: device %d cannot hold more than %d thousandths", device, maxLoad)
	case s.Tenants(device) == maxTenants:
		return fmt.Errorf("gpu: device %d cannot hold more than %d tenants", device, maxTenants)
	}
	return fmt.Errorf("gpu: device %d cannot hold more than %d of memory", device, maxMemory/max(s.limitsOf(device).scale, 1))
}

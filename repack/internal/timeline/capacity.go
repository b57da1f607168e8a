package timeline

import (
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// A nodeCapacity is the capacity that one node has throughout a window.
//
// Amounts are exact: the minimum over the window. For devices, every grant that overlaps the
// window counts as held for all of it. That is exact for whole devices, and conservative for
// shares of one device that do not overlap each other.
type nodeCapacity struct {
	window
	node       int
	isClosed   bool
	isReserved bool // some hold overlaps the window

	// By tracked resource:
	changes []int64 // relative to the amount that is available now
	isHeld  []bool  // some overlapping hold requests the resource

	devices       gpu.State
	devicesLoaded bool
}

// amountOf returns the amount of resource that h holds.
func (h *hold) amountOf(resource int) int64 {
	if resource == h.shape.GPUResource {
		return max(h.shape.Amount(resource).Value, h.grant.Amount())
	}
	return h.shape.Amount(resource).Value
}

// loadCapacity sets t.capacity to the capacity of node in w.
func (t *Timeline) loadCapacity(node int, w window) {
	n, p, length := &t.capacity, t.profileOf(node), t.profiles.rowLength()
	n.window, n.node, n.isClosed, n.isReserved, n.devicesLoaded = w, node, false, false, false
	offset := p.findRow(w.start, length)
	n.changes = append(n.changes[:0], p.rows[offset+columnFreed:offset+length]...)
	n.isHeld = containers.Zeroed(n.isHeld, len(n.changes))

	// Capacity only falls when a hold starts, so the minimum is at one of those times.
	previous := int64(never)
	for h := t.firstHold[node]; h != nil; h = h.next {
		if !h.overlaps(w) {
			continue
		}
		if n.isReserved = true; h.shape == nil {
			n.isClosed = true
			return
		}
		at := max(h.start, w.start)
		if at == previous {
			continue
		}
		previous = at
		freed := p.rows[p.findRow(at, length)+columnFreed:]
		for i, resource := range t.profiles.resources {
			var held int64
			for other := t.firstHold[node]; other != nil; other = other.next {
				if other.shape != nil && other.start <= at && at < other.end {
					held = checked.Sum(held, other.amountOf(resource))
				}
			}
			n.changes[i], n.isHeld[i] = min(n.changes[i], freed[i]-held), n.isHeld[i] || held > 0
		}
	}
}

func (t *Timeline) loadDevices() {
	n := &t.capacity
	n.devices, n.devicesLoaded = *t.cluster.GPUs(n.node), true
	for _, g := range t.profileOf(n.node).grants {
		if g.end <= n.start {
			n.devices.Release(g.grant)
		}
	}
	for h := t.firstHold[n.node]; h != nil; h = h.next {
		if h.shape == nil || !h.overlaps(n.window) {
			continue
		}
		if _, err := n.devices.Take(&h.shape.GPU, h.grant.WithNUMANodes(0)); err != nil {
			// Overlapping MIG instances cannot be recorded, so their cards are excluded instead.
			d := n.devices.Devices()
			d.Unhealthy |= h.grant.Devices & (1<<d.Count - 1)
			_ = n.devices.Configure(d) // cannot fail: only Unhealthy changed
		}
	}
}

// hasAmount reports whether t.capacity has amount of resource, for a shape that skips the given
// rules. Nothing may skip a check at the expense of a reservation.
func (t *Timeline) hasAmount(resource int, amount int64, skip rule.Set) bool {
	n, i := &t.capacity, t.profiles.indexOf(resource)
	if n.isHeld[i] {
		skip = 0
	}
	if amount == 0 || skip&rule.Resources != 0 {
		return true
	}
	available, ok := checked.Add(t.cluster.Available(resource, n.node, skip), n.changes[i])
	return ok && available >= amount
}

// takeCopy subtracts one copy of s from t.capacity and returns its devices, or false if it does
// not fit. It uses the preferred devices if they are available.
func (t *Timeline) takeCopy(s *state.Shape, preferred gpu.Grant) (grant gpu.Grant, ok bool) {
	n := &t.capacity
	if n.isClosed {
		return grant, false
	}
	for _, a := range s.Amounts {
		skip := s.SkipRules
		if len(s.Spec.Unchecked) > 0 && !slices.Contains(s.CheckedAmounts, a) {
			skip |= rule.Resources
		}
		if !t.hasAmount(a.Resource, a.Value, skip) {
			return grant, false
		}
	}
	if s.GPUResource != state.None {
		if grant, ok = t.takeDevices(s, preferred.WithNUMANodes(0)); !ok {
			return grant, false
		}
	}
	for _, a := range s.Amounts {
		t.subtractAmount(a.Resource, a.Value)
	}
	if s.HasNUMA && grant.Devices == preferred.Devices {
		return preferred, true // with its NUMA nodes
	}
	return grant, true
}

func (t *Timeline) subtractAmount(resource int, amount int64) {
	change := &t.capacity.changes[t.profiles.indexOf(resource)]
	*change = max(*change, -never+amount) - amount // saturates
}

func (t *Timeline) takeDevices(s *state.Shape, grant gpu.Grant) (_ gpu.Grant, ok bool) {
	c, n := t.cluster, &t.capacity
	skipsCheck := s.SkipRules&rule.GPUs != 0 && !n.isReserved
	if c.GPUResource(n.node) != s.GPUResource || c.HasUnindexedDevices(n.node) || c.GPUs(n.node) == nil {
		return gpu.Grant{}, skipsCheck || c.DeviceCopies(s, n.node) > 0 // only the amount depends on time
	}
	if !n.devicesLoaded {
		t.loadDevices()
	}
	if grant == (gpu.Grant{}) || !n.devices.Allows(&s.GPU, grant) {
		if grant, ok = n.devices.Choose(&s.GPU); !ok {
			return gpu.Grant{}, skipsCheck
		}
	}
	grant, err := n.devices.Take(&s.GPU, grant)
	if err != nil || s.HasVariableAmount && !skipsCheck && !t.hasAmount(s.GPUResource, grant.Amount(), s.SkipRules) {
		return gpu.Grant{}, false
	}
	if s.HasVariableAmount {
		t.subtractAmount(s.GPUResource, grant.Amount())
	}
	return grant, true
}

// countSlots returns the number of copies of s, at most limit, that node fits throughout w. It
// checks amounts and devices only.
func (t *Timeline) countSlots(s *state.Shape, node int, w window, limit int) (count int) {
	t.loadCapacity(node, w)
	for ; count < limit; count++ {
		if _, ok := t.takeCopy(s, gpu.Grant{}); !ok {
			break
		}
	}
	return count
}

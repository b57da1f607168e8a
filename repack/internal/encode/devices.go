package encode

import (
	"iter"
	"math"
	"math/bits"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// A deviceMetric selects what a dimension of a GPU resource measures.
type deviceMetric uint8

const (
	columnAmount deviceMetric = iota // the amount in the resource's column, as for any other resource
	cardCompute                      // thousandths of the cards' compute
	cardMemory                       // the cards' memory, in exact units

	// instanceSlots counts the slots for the smallest MIG instance. A card of eight slices has only
	// seven, so three 2g instances and one 1g instance fill it.
	instanceSlots
)

// deviceAmounts holds the minimum amounts that a kind of device request uses on any node.
type deviceAmounts struct{ thousandths, slots int64 }

// deviceMetricSize returns the minimum amount of metric g that class c uses.
func (m *Model) deviceMetricSize(g deviceMetric, c *checkedClass) int64 {
	r := &c.shape.GPU
	cards := int64(max(r.Count, r.Parts, 1))
	switch {
	case g == instanceSlots:
		return m.amounts[c.kind].slots
	case g == cardMemory:
		size, _ := checked.MulDiv(cards, r.Memory, 1)
		return size
	case r.Count > 0:
		return cards * gpu.Whole
	}
	return cards * int64(r.Share)
}

// deviceMetricCapacity returns an upper bound on the free amount of metric g on node.
func (m *Model) deviceMetricCapacity(g deviceMetric, node int) (capacity int64) {
	st := m.checker.clusterState()
	devices := st.GPUs(node)
	switch {
	case st.HasUnindexedDevices(node):
		return st.Column(st.GPUResource(node)).Capacity[node]
	case devices == nil:
		return 0
	case g == instanceSlots:
		return int64(devices.Copies(&m.smallestInstance.GPU))
	case g == cardCompute:
		return int64(devices.Len()) * gpu.Whole
	}
	for card := range devices.Len() {
		capacity += max(0, devices.FreeMemory(card))
	}
	return capacity
}

// describeDevices computes the packing data for each kind of device request.
func (m *Model) describeDevices() {
	m.kinds.CopyFrom(&containers.InternTable[containers.String]{})
	m.amounts = m.amounts[:0]
	for k := range m.checker.classes {
		c := &m.checker.classes[k]
		s := c.shape
		if s.GPUResource == state.None {
			continue
		}
		kind, isNew := m.kinds.Acquire(containers.String(s.DevicesKey))
		if isNew {
			m.amounts = append(m.amounts, deviceAmounts{thousandths: m.minDeviceAmount(s)})
			if m.smallestInstance != nil {
				m.amounts[kind].slots = m.minSlotsTaken(s)
			}
		}
		c.kind = int32(kind)
		c.reassignsDevices = isDivisible(&s.GPU) && !s.HasNUMA && m.skippedRules(s)&rule.GPUs == 0
		m.Classes[k].ReassignsDevices = c.reassignsDevices
		// A card whose compute is fully used accepts no more shares, not even memory-only ones.
		if s.HasVariableAmount && s.GPU.Share+s.GPU.Count == 0 && (s.GPU.Memory > 0 || s.GPU.MemoryShare > 0) {
			m.OrderDependent = true
		}
	}
}

// minDeviceAmount returns the minimum amount of the GPU resource that s uses on any node, or 0 if
// its amount does not depend on the node.
func (m *Model) minDeviceAmount(s *state.Shape) int64 {
	st, minimum := m.checker.clusterState(), int64(-1)
	if !s.HasVariableAmount {
		return 0
	}
	for node := range st.Column(s.GPUResource).Listed.All() {
		if amount, ok := st.MinDeviceAmount(s, node); ok && (minimum < 0 || amount < minimum) {
			minimum = amount
		}
	}
	return max(minimum, 0)
}

// isDivisible reports whether r requests a part of one card, or equal parts of any several cards. A
// layoutSearch can place only such requests.
func isDivisible(r *gpu.Request) bool {
	return r.Count == 0 && (r.Parts <= 1 || r.Include == 0) && (len(r.Profiles) == 0 || r.OneDevice)
}

// addDeviceDimensions adds dimensions for the device capacity that a GPU resource's column does not
// capture.
func (m *Model) addDeviceDimensions() {
	// The column measures a share with memory only by its memory, as a fraction of a card.
	m.smallestInstance = nil
	for _, c := range m.checker.classes {
		s := c.shape
		if !s.HasVariableAmount || m.skippedRules(s)&rule.GPUs != 0 {
			continue
		}
		if s.GPU.Share > 0 && (s.GPU.Memory > 0 || s.GPU.MemoryShare > 0) {
			m.addDimension(dimension{resource: s.GPUResource, metric: cardCompute})
		}
		if s.GPU.Memory > 0 {
			m.addDimension(dimension{resource: s.GPUResource, metric: cardMemory})
		}
		if m.smallestInstance == nil && m.takesOneSlice(s) {
			m.smallestInstance = s
			m.addDimension(dimension{resource: s.GPUResource, metric: instanceSlots})
		}
	}
}

// takesOneSlice reports whether s requests a MIG instance that uses a single slice on every node,
// may use any card, and fits several times on a card.
func (m *Model) takesOneSlice(s *state.Shape) bool {
	r, several := &s.GPU, false
	if r.Profile == "" || r.Class != "" || r.Include != 0 || r.MinNIC != 0 {
		return false
	}
	for empty := range m.emptyCards(s.GPUResource) {
		g, ok := empty.Choose(r)
		if ok && bits.OnesCount8(g.Slices) > 1 {
			return false
		}
		several = several || empty.Copies(r) > empty.Len()
	}
	return several
}

// minSlotsTaken returns the minimum number of slots for m.smallestInstance that an instance of s
// removes.
func (m *Model) minSlotsTaken(s *state.Shape) int64 {
	r, minimum := &s.GPU, -1
	if r.Profile == "" {
		return 0
	}
	for empty := range m.emptyCards(s.GPUResource) {
		chosen, ok := empty.Choose(r)
		if !ok {
			continue
		}
		before := empty.Copies(&m.smallestInstance.GPU)
		for at := uint(chosen.Slices) >> bits.TrailingZeros8(chosen.Slices); at <= math.MaxUint8; at <<= 1 {
			g := gpu.Grant{Devices: chosen.Devices, Slices: uint8(at)}
			if !empty.Allows(r, g) {
				continue
			}
			g, _ = empty.Take(r, g) // cannot fail, because Allows returned true
			if taken := before - empty.Copies(&m.smallestInstance.GPU); minimum < 0 || taken < minimum {
				minimum = taken
			}
			empty.Release(g)
		}
	}
	return int64(max(minimum, 0))
}

// emptyCards yields an empty device state for each node that has MIG and the GPU resource resource.
// It skips a node with the same profile table and model as the previous one.
func (m *Model) emptyCards(resource int) iter.Seq[*gpu.State] {
	return func(yield func(*gpu.State) bool) {
		st := m.checker.clusterState()
		var last gpu.Devices
		for node := range st.Column(resource).Listed.All() {
			if st.GPUs(node) == nil {
				continue
			}
			d := st.GPUs(node).Devices()
			if d.MIG == nil || d.MIG == last.MIG && d.Model == last.Model && d.Cards == last.Cards && d.Count == last.Count {
				continue
			}
			d.Unhealthy = 0
			last, m.emptyDevices = d, gpu.State{}
			if m.emptyDevices.Configure(d) == nil && !yield(&m.emptyDevices) {
				return
			}
		}
	}
}

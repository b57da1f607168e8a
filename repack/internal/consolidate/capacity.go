package consolidate

import (
	"cmp"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A capacityModel estimates which nodes could be removed together, without simulating moves.
//
// Nodes that admit the same shapes under the static rules (selectors, taints and cordons) form a
// class, and the free capacity of a class is pooled. An item of a removed node takes capacity from
// its own class, or else from another class that admits it. The model ignores fragmentation and
// the rules between items, so it is optimistic.
type capacityModel struct {
	snap            *snapshot.Snapshot // nil until classifyNodes has run in the current call
	classOf         []int32            // by node
	representatives []int32            // by class: one of its nodes
	available       []float64          // by class, then by resource
	journal         []capacityChange

	signatures []uint64 // by node: a hash of the set of shapes that it admits
	sorted     []int32
	masks      []shapeMask
	shapes     bitset.Set
	mask       bitset.Set
	tmp        state.Scratch
}

// A capacityChange is the undo record of one element of capacityModel.available.
type capacityChange struct {
	index    int
	previous float64
}

// A shapeMask is a shape and a hash of the set of nodes that admit it.
type shapeMask struct {
	hash  uint64
	shape *state.Shape
}

// classifyNodes computes the node classes of snap. A hash collision would merge two classes, which
// only makes the estimate less accurate.
func (m *capacityModel) classifyNodes(snap *snapshot.Snapshot) {
	st := snap.State()
	m.snap, m.masks = snap, m.masks[:0]
	m.shapes.Reset(bitset.Words(len(st.Shapes())))
	for item := range snap.Items {
		if snap.Items[item].Movable() {
			m.shapes.Add(st.ShapeOf(item).ID)
		}
	}
	for id := range m.shapes.All() {
		entry := shapeMask{hash: 1, shape: st.Shapes()[id]}
		for _, word := range m.findAdmittingNodes(entry.shape) {
			entry.hash = (entry.hash ^ word) * 0x9e3779b97f4a7c15
			entry.hash ^= entry.hash >> 32
		}
		m.masks = append(m.masks, entry)
	}
	slices.SortFunc(m.masks, func(a, b shapeMask) int { return cmp.Compare(a.hash, b.hash) })
	m.signatures = containers.Zeroed(m.signatures, st.NodeSpan())
	for _, entry := range slices.CompactFunc(m.masks, func(a, b shapeMask) bool { return a.hash == b.hash }) {
		for node := range m.findAdmittingNodes(entry.shape).All() {
			m.signatures[node] += entry.hash
		}
	}
	m.sorted, m.representatives, m.classOf = m.sorted[:0], m.representatives[:0], containers.Zeroed(m.classOf, st.NodeSpan())
	for node := range st.LiveNodes().All() {
		m.sorted = append(m.sorted, int32(node))
	}
	slices.SortStableFunc(m.sorted, func(a, b int32) int { return cmp.Compare(m.signatures[a], m.signatures[b]) })
	for k, node := range m.sorted {
		if k == 0 || m.signatures[node] != m.signatures[m.sorted[k-1]] {
			m.representatives = append(m.representatives, node)
		}
		m.classOf[node] = int32(len(m.representatives) - 1)
	}
}

// findAdmittingNodes returns the nodes that pass the static rules of s, until the next call.
func (m *capacityModel) findAdmittingNodes(s *state.Shape) bitset.Set {
	m.mask.CopyFrom(m.snap.State().LiveNodes())
	m.snap.State().FilterByStaticRules(m.mask, s, 0, &m.tmp)
	return m.mask
}

// reset restores the capacity of all nodes.
func (m *capacityModel) reset() {
	st := m.snap.State()
	m.available = containers.Zeroed(m.available, len(m.representatives)*st.ResourceSpan())
	for node := range st.LiveNodes().All() {
		m.journal = m.journal[:0]
		m.addFreeCapacity(node, +1)
	}
}

// add adds amount to what class has available of resource.
func (m *capacityModel) add(class, resource int, amount float64) {
	index := class*m.snap.State().ResourceSpan() + resource
	m.journal = append(m.journal, capacityChange{index, m.available[index]})
	m.available[index] += amount
}

// addFreeCapacity adds (sign +1) or subtracts (sign -1) the free capacity of node, if it can be a destination.
func (m *capacityModel) addFreeCapacity(node int, sign float64) {
	st, allowed := m.snap.State(), m.snap.Options.Filter.Nodes
	if m.snap.Nodes[node].Excluded || allowed != nil && !allowed.Has(fit.NodeID(st.NodeHandle(node))) {
		return
	}
	for resource := range st.ResourceSpan() {
		if available := st.Column(resource).Available; len(available) > 0 {
			// The cap keeps an unlimited resource from absorbing the others' amounts in rounding.
			m.add(int(m.classOf[node]), resource, float64(sign*float64(min(max(available[node], 0), 1<<48))))
		}
	}
}

// tryRemove removes node from the model and reports true, if the other nodes have capacity for its
// items. Otherwise it changes nothing.
func (m *capacityModel) tryRemove(node int) bool {
	st, class := m.snap.State(), int(m.classOf[node])
	m.journal = m.journal[:0]
	m.addFreeCapacity(node, -1)
	ok := true
	for item := range st.PlacementsOn(node) {
		ok = ok && (m.snap.Items[item].Daemon || m.placeShape(st.ShapeOf(item), class))
	}
	// The items of nodes that were removed earlier may have been counting on this node.
	for resource := 0; ok && resource < st.ResourceSpan(); resource++ {
		ok = m.available[class*st.ResourceSpan()+resource] >= 0 || m.borrowCapacity(node, resource)
	}
	if !ok {
		for _, change := range slices.Backward(m.journal) {
			m.available[change.index] = change.previous
		}
	}
	return ok
}

// placeShape takes the amounts of s from the first class, starting with the given one, that admits
// s and has them. It reports whether there was one.
func (m *capacityModel) placeShape(s *state.Shape, first int) bool {
	span := m.snap.State().ResourceSpan()
	for k := range m.representatives {
		class := (first + k) % len(m.representatives)
		isShort := func(need state.Amount) bool { return m.available[class*span+need.Resource] < float64(need.Value) }
		if !slices.ContainsFunc(s.CheckedAmounts, isShort) && m.admits(class, s) {
			for _, need := range s.CheckedAmounts {
				m.add(class, need.Resource, -float64(need.Value))
			}
			return true
		}
	}
	return false
}

func (m *capacityModel) admits(class int, s *state.Shape) bool {
	return m.snap.State().Check(s, int(m.representatives[class]), rule.All&^rule.Static) == 0
}

// borrowCapacity covers the deficit of resource in the class of node from other classes that admit
// one of the node's items, and reports whether that was enough. If the node has no item, any class
// may lend.
func (m *capacityModel) borrowCapacity(node, resource int) bool {
	st, own := m.snap.State(), int(m.classOf[node])
	deficit := func() float64 { return -m.available[own*st.ResourceSpan()+resource] }
	for class := 0; class < len(m.representatives) && deficit() > 0; class++ {
		amount := min(deficit(), m.available[class*st.ResourceSpan()+resource])
		if amount <= 0 {
			continue
		}
		canLend := m.snap.Nodes[node].ItemCount == 0
		for item := range st.PlacementsOn(node) {
			canLend = canLend || !m.snap.Items[item].Daemon && m.admits(class, st.ShapeOf(item))
		}
		if canLend {
			m.add(class, resource, -amount)
			m.add(own, resource, amount)
		}
	}
	return deficit() <= 0
}

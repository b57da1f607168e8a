package encode

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A TypeTable compares node types by what matters to a model's items. Labels that no rule reads
// and resources that no item requests are ignored, so a cloud's catalog of several hundred instance
// types in three zones typically reduces to a few dozen types.
//
// Its methods take indexes into the types given to [Model.Begin].
type TypeTable struct {
	types   []snapshot.NodeType
	entries []typeEntry

	// capacities holds two amounts for each type and requested resource: what is free, and what is
	// free below the ceiling.
	resources  []resourceDemand
	capacities []int64

	// Classes with equal static rules share a row. admission holds rowWords words for each type,
	// with a bit for each row that the type admits.
	rowOf     []int32 // by class
	rows      []int32 // by row: one of its classes
	rowByHash containers.HashIndex
	rowWords  int
	admission []uint64

	usesDevices, usesNUMA bool
	keys                  []string // the topology keys in use, except the hostname
	terms                 []interpod.HardTerm
	order                 []int32
	load                  []int64
}

type typeEntry struct {
	cost   int64
	pool   int32
	domain uint64 // see TypeTable.Domain

	size float64 // the sum of its free amounts, before they are capped and rounded

	hasDeviceDaemon bool
}

// A resourceDemand is the total and the greatest common divisor of the items' amounts of a resource.
type resourceDemand struct {
	resource   int
	total, gcd int64
}

// CompareTypes fills m.TypeTable. Call it after the items and the types' costs and pools are set,
// and before Describe. allowType may be nil.
func (m *Model) CompareTypes(allowType func(fit.Shape, int) bool) {
	x := &m.TypeTable
	x.types, x.entries = m.checker.types, x.entries[:0]
	if len(m.Types) == 0 {
		return
	}
	for _, t := range m.Types {
		x.entries = append(x.entries, typeEntry{cost: t.Cost, pool: t.Pool})
	}
	x.listCapacities(m)
	x.hashTopology(m)
	x.listAdmission(m, allowType)
}

// listCapacities fills x.capacities. As in the solver, each amount is capped at the total demand
// and rounded down to a multiple of the sizes' greatest common divisor.
func (x *TypeTable) listCapacities(m *Model) {
	st := m.checker.clusterState()
	x.order = containers.Zeroed(x.order, len(m.Classes))
	for _, it := range m.Items {
		x.order[it.Class]++
	}
	x.resources, x.usesDevices, x.usesNUMA = x.resources[:0], false, m.usesNUMA()
	addDemand := func(resource int, total, unit int64) {
		k := slices.IndexFunc(x.resources, func(r resourceDemand) bool { return r.resource == resource })
		if k < 0 {
			k, x.resources = len(x.resources), append(x.resources, resourceDemand{resource: resource})
		}
		x.resources[k].total, x.resources[k].gcd = checked.Sum(x.resources[k].total, total), vec.GCD(x.resources[k].gcd, unit)
	}
	for c, class := range m.checker.classes {
		for _, a := range class.shape.Amounts {
			total, _ := checked.MulDiv(a.Value, int64(x.order[c]), 1)
			addDemand(a.Resource, total, a.Value)
		}
		if class.shape.HasVariableAmount {
			addDemand(class.shape.GPUResource, math.MaxInt64, 1)
		}
		x.usesDevices = x.usesDevices || class.shape.GPUResource != state.None
	}
	x.capacities = x.capacities[:0]
	for t, node := range m.probes {
		for _, r := range x.resources {
			col := st.Column(r.resource)
			x.entries[t].size += float64(col.Available[node])
			for _, free := range [...]int64{col.Capacity[node] - col.Used[node], col.Available[node]} {
				free = max(0, min(free, r.total))
				x.capacities = append(x.capacities, free-free%max(r.gcd, 1))
			}
		}
	}
}

// hashTopology starts each type's domain hash with its values of the topology keys and its daemons
// that inter-pod rules count.
func (x *TypeTable) hashTopology(m *Model) {
	st := m.checker.clusterState()
	relations := st.InterPodIndex()
	x.keys = x.keys[:0]
	for id, s := range st.Shapes() {
		if s == nil || m.classOf[id] == 0 && relations.PlacementCount(id) == 0 {
			continue
		}
		x.terms = relations.AppendHardTerms(x.terms[:0], id)
		for _, term := range x.terms {
			// The spread constraint of a placement that stays cannot reject an item.
			if term.Key != snapshot.HostnameLabel && (term.MaxSkew == 0 || m.classOf[id] != 0) && !slices.Contains(x.keys, term.Key) {
				x.keys = append(x.keys, term.Key)
			}
		}
	}
	for t, node := range m.probes {
		hash := uint64(0)
		for daemon := range st.PlacementsOn(node) {
			x.entries[t].hasDeviceDaemon = x.entries[t].hasDeviceDaemon || st.ShapeOf(daemon).NeedsGrant
			if id := st.ShapeOf(daemon).ID; relations.HasOrMatchesTerms(id) {
				hash += containers.MixHash(1, relations.EquivalenceHash(id))
			}
		}
		for k, key := range x.keys {
			if value, ok := x.types[t].Node.Labels[key]; ok {
				hash = containers.MixHash(hash+uint64(k), containers.String(value).Hash())
			}
		}
		x.entries[t].domain = hash
	}
}

// listAdmission fills x.admission, and adds to each type's domain hash the spread constraints that
// count its nodes.
func (x *TypeTable) listAdmission(m *Model, allowType func(fit.Shape, int) bool) {
	st, classes := m.checker.clusterState(), m.checker.classes
	x.rowOf, x.rows = x.rowOf[:0], x.rows[:0]
	x.rowByHash.CopyFrom(&containers.HashIndex{})
	for c, class := range classes {
		s := class.shape
		hash := containers.MixHash(containers.String(s.SelectorKey).Hash(), m.hashAllowedTypes(s, allowType))
		row := x.rowByHash.Find(hash, func(row int) bool {
			other := classes[x.rows[row]].shape
			return s.SelectorKey == other.SelectorKey && s.SkipRules == other.SkipRules && s.HasHardSpread() == other.HasHardSpread() &&
				st.InterPodIndex().HonorsTaints(s.ID) == st.InterPodIndex().HonorsTaints(other.ID) && m.allowsSameTypes(s, other, allowType)
		})
		if row == containers.None {
			row, x.rows = len(x.rows), append(x.rows, int32(c))
			x.rowByHash.Insert(hash, row)
		}
		x.rowOf = append(x.rowOf, int32(row))
	}
	x.rowWords = bitset.Words(len(x.rows))
	x.admission = containers.Zeroed(x.admission, x.rowWords*len(m.probes))
	filterNodes := func(s *state.Shape, skipRules rule.Set) {
		m.mask.CopyFrom(st.LiveNodes())
		st.FilterByStaticRules(m.mask, s, skipRules, &m.scratch)
	}
	for row, c := range x.rows {
		s := classes[c].shape
		filterNodes(s, m.checker.skipRules)
		for t, node := range m.probes {
			x.admittedRows(int32(t)).Put(row, m.mask.Has(node) && (allowType == nil || allowType(fit.Shape(s.Handle), t)))
		}
		if !s.HasHardSpread() {
			continue
		}
		addScope := func(keptRule rule.Set) {
			filterNodes(s, rule.Static&^keptRule)
			for t, node := range m.probes {
				if !m.mask.Has(node) {
					x.entries[t].domain = containers.MixHash(x.entries[t].domain+uint64(keptRule), uint64(row))
				}
			}
		}
		addScope(rule.NodeAffinity)
		if st.InterPodIndex().HonorsTaints(s.ID) {
			addScope(rule.Taints | rule.Cordon)
		}
	}
}

func (x *TypeTable) admittedRows(t int32) bitset.Set {
	return x.admission[int(t)*x.rowWords:][:x.rowWords]
}

func (x *TypeTable) capacityOf(t int32) []int64 {
	return x.capacities[int(t)*2*len(x.resources):][:2*len(x.resources)]
}

// Domain returns a hash that is equal for types between whose nodes the inter-pod rules do not
// distinguish: they are in the same topology domains, apart from the hostname.
func (x *TypeTable) Domain(t int32) uint64 { return x.entries[t].domain }

// canReplace reports whether a node of type a can hold any set of items that one of type b can.
func (x *TypeTable) canReplace(a, b int32) bool {
	if x.entries[a].domain != x.entries[b].domain || !vec.Holds(x.capacityOf(a), x.capacityOf(b)) {
		return false
	}
	for k, word := range x.admittedRows(b) {
		if word&^x.admittedRows(a)[k] != 0 {
			return false
		}
	}
	first, second := &x.types[a], &x.types[b]
	if x.usesNUMA && (!haveSameNUMA(&first.Node.NUMA, &second.Node.NUMA) || !x.haveSameDeviceDaemons(a, b)) {
		return false
	}
	if !x.usesDevices || second.Node.GPUs.Count == 0 {
		return true
	}
	devices := first.Node.GPUs
	if devices == (gpu.Devices{Count: devices.Count, Model: devices.Model}) && devices.Count <= gpu.MaxDevices {
		devices.Count = min(devices.Count, second.Node.GPUs.Count)
	}
	return devices == second.Node.GPUs && first.Node.GPUResource == second.Node.GPUResource && x.haveSameDeviceDaemons(a, b)
}

// haveSameNUMA reports whether a and b have equal settings, and share their list of NUMA nodes.
func haveSameNUMA(a, b *fit.NUMATopology) bool {
	return a.Policy == b.Policy && a.PerContainer == b.PerContainer && len(a.Nodes) == len(b.Nodes) && (len(a.Nodes) == 0 || &a.Nodes[0] == &b.Nodes[0])
}

// haveSameDeviceDaemons reports whether types a and b run the same daemons, or no daemon of either
// uses a device or NUMA alignment.
func (x *TypeTable) haveSameDeviceDaemons(a, b int32) bool {
	return !x.entries[a].hasDeviceDaemon && !x.entries[b].hasDeviceDaemon || slices.Equal(x.types[a].Daemons, x.types[b].Daemons)
}

// dominates reports whether any node of type b can be replaced by one of type a at no higher cost,
// without exceeding a limit.
func (x *TypeTable) dominates(a, b int32) bool {
	if x.entries[a].cost > x.entries[b].cost || x.entries[a].pool != x.entries[b].pool || x.types[a].Max > 0 || !x.canReplace(a, b) {
		return false
	}
	for _, use := range x.types[a].Quotas {
		if use.Amount > x.types[b].QuotaAmount(use.Row) {
			return false
		}
	}
	return true
}

// AreEquivalent reports whether types a and b give the same packing when each is the only type.
func (x *TypeTable) AreEquivalent(a, b int32) bool {
	return x.canReplace(a, b) && x.canReplace(b, a) && x.types[a].MaxCount() == x.types[b].MaxCount()
}

// AppendUndominated appends to dst, in ascending order, the types that no other type dominates. Of
// types that dominate each other for these items, it keeps the largest and then the first, so that
// listing a smaller one does not change the order of the result.
func (x *TypeTable) AppendUndominated(dst []int32) []int32 {
	x.order = x.order[:0]
	for t := range x.entries {
		x.order = append(x.order, int32(t))
	}
	slices.SortFunc(x.order, func(a, b int32) int {
		return cmp.Or(cmp.Compare(x.entries[a].cost, x.entries[b].cost), cmp.Compare(x.entries[b].size, x.entries[a].size), cmp.Compare(a, b))
	})
	kept := x.order[:0]
	for _, t := range x.order {
		if !slices.ContainsFunc(kept, func(other int32) bool { return x.dominates(other, t) }) {
			kept = append(slices.DeleteFunc(kept, func(other int32) bool { return x.dominates(t, other) }), t)
		}
	}
	slices.Sort(kept)
	return append(dst, kept...)
}

// RemoveDominatedTypes calls CompareTypes, and keeps only the types that no other dominates.
func (m *Model) RemoveDominatedTypes(allowType func(fit.Shape, int) bool) {
	if len(m.Types) > 1 {
		m.CompareTypes(allowType)
		m.keptTypes = m.TypeTable.AppendUndominated(m.keptTypes[:0])
		m.SetTypes(m.keptTypes, m.checker.skipRules)
	}
}

// FindSubstitute returns the first type that has the cost of type t, has no limit of its own and
// holds an added node's items, or else t. shapes lists the items. Dominance prefers the larger of
// two types of equal cost; this restores the caller's order of preference.
func (m *Model) FindSubstitute(t int32, shapes []*state.Shape) int32 {
	x := &m.TypeTable
	if slices.ContainsFunc(shapes, func(s *state.Shape) bool { return s.NeedsGrant }) {
		return t
	}
	x.load = x.load[:0]
	for other := range t {
		if typ := &x.types[other]; x.entries[other].cost != x.entries[t].cost || typ.Max > 0 || len(typ.Quotas) > 0 || !x.canReplace(t, other) {
			continue
		}
		for _, r := range x.resources[len(x.load)/2:] {
			total := int64(0)
			for _, s := range shapes {
				total = checked.Sum(total, s.Amount(r.resource).Value)
			}
			x.load = append(x.load, total, total)
		}
		if vec.Holds(x.capacityOf(other), x.load) &&
			!slices.ContainsFunc(shapes, func(s *state.Shape) bool { return !x.admittedRows(other).Has(int(x.rowOf[m.classOf[s.ID]-1])) }) {
			return other
		}
	}
	return t
}

// MayHold returns false if an empty node of type t certainly rejects class c.
func (m *Model) MayHold(t, c int32) bool {
	x := &m.TypeTable
	for _, a := range m.checker.classes[c].shape.CheckedAmounts {
		if k := slices.IndexFunc(x.resources, func(r resourceDemand) bool { return r.resource == a.Resource }); a.Value > x.capacityOf(t)[2*k] {
			return false
		}
	}
	return x.admittedRows(t).Has(int(x.rowOf[c]))
}

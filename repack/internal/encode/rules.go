package encode

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// Counting the copies of each class that each node can hold only tightens the bound, so it is
// limited to a small part of a run.
const (
	maxCounted   = 1 << 18 // pairs of a class and a node, for items with source nodes
	maxCountWork = 50e6    // in the solver's units, when packing
	copiesWork   = 50      // of one pair
)

// A fixedMember is a placement that is not an item of the search, and that excludes its exclusive
// group from its node.
type fixedMember struct{ group, node int32 }

func compareGroups(a, b fixedMember) int { return cmp.Compare(a.group, b.group) }

// findExclusiveGroups marks the classes whose one-per-node anti-affinity the solver enforces
// itself.
func (m *Model) findExclusiveGroups(placements []int32) {
	st := m.checker.clusterState()
	m.roles, m.fixed = containers.Zeroed(m.roles, len(st.Shapes())), m.fixed[:0]
	for id, s := range st.Shapes() {
		switch {
		case s == nil || m.classOf[id] == 0 && st.InterPodIndex().PlacementCount(id) == 0:
		case m.skippedRules(s)&(rule.AntiAffinity|rule.ExistingAntiAffinity) != 0:
			m.roles[id] = interpod.RoleExempt
		default:
			m.roles[id] = interpod.RoleEnforcing
		}
	}
	key := ""
	if len(m.Types) > 0 {
		key = snapshot.HostnameLabel // any other label is equal on all nodes of a type
	}
	m.exclusive.Find(st.InterPodIndex(), st.MatchIndex(), st.NodeCount(), key, m.roles)
	hasGroups := false
	for k, c := range m.checker.classes {
		m.Classes[k].ExclusiveGroup = m.exclusive.Of(c.shape.ID)
		hasGroups = hasGroups || m.Classes[k].ExclusiveGroup > 0
	}
	if !hasGroups {
		return
	}
	m.mask = containers.Zeroed(m.mask, bitset.Words(st.PlacementSpan()))
	for _, p := range placements {
		m.mask.Add(int(p))
	}
	for p := range st.PlacementSpan() {
		if !m.mask.Has(p) && st.PlacementHandle(p).Index() != state.None {
			if group := m.exclusive.Of(st.ShapeOf(p).ID); group > 0 {
				m.fixed = append(m.fixed, fixedMember{group, int32(st.NodeOf(p))})
			}
		}
	}
	slices.SortFunc(m.fixed, compareGroups)
}

// fixedMembers returns the fixed members of the exclusive group group.
func (m *Model) fixedMembers(group int32) []fixedMember {
	from, _ := slices.BinarySearchFunc(m.fixed, fixedMember{group: group}, compareGroups)
	to, _ := slices.BinarySearchFunc(m.fixed, fixedMember{group: group + 1}, compareGroups)
	return m.fixed[from:to]
}

// markRules sets Checked, Tracked, HasAffinity and OrderDependent for each class.
func (m *Model) markRules(hasUncheckedAmounts, packing bool) {
	relations := m.checker.clusterState().InterPodIndex()
	hasRules, hasAntiAffinity := false, false
	for k, c := range m.checker.classes {
		if m.Classes[k].ExclusiveGroup == 0 {
			hasRules = hasRules || relations.HasActiveRules(c.shape.ID)
			hasAntiAffinity = hasAntiAffinity || len(c.shape.Spec.Relations.AntiAffinity) > 0
			m.checker.emptyNodesMatter = m.checker.emptyNodesMatter || c.shape.HasHardSpread()
		}
	}
	m.OrderDependent = hasRules || hasUncheckedAmounts || m.usesNUMA()
	// A packing must assign devices. A plan leaves that to its simulation if devices are fungible.
	devices := packing || !m.areDevicesFungible()
	for k, c := range m.checker.classes {
		id, class := c.shape.ID, &m.Classes[k]
		always := hasUncheckedAmounts || c.shape.HasNUMA || devices && c.shape.GPUResource != state.None
		involved := class.ExclusiveGroup == 0 && relations.HasOrMatchesTerms(id)
		needsCheck := always || involved && (hasAntiAffinity || relations.HasActiveRules(id))
		m.checker.classes[k].needsClusterCheck = needsCheck
		if needsCheck {
			m.terms = relations.AppendTermsWritten(m.terms[:0], id)
			m.checker.classes[k].termCount = len(m.terms)
		}
		class.Checked = needsCheck || m.checker.filter.Allow != nil && len(m.Bins) > 0
		class.Tracked = always || hasRules && involved
		class.HasAffinity = c.shape.HasRequiredAffinity() && m.skippedRules(c.shape)&rule.Affinity == 0
		class.OrderDependent = class.Tracked && (class.HasAffinity || c.shape.HasHardSpread())
	}
}

// areDevicesFungible reports whether the amounts alone decide whether device requests fit.
func (m *Model) areDevicesFungible() bool {
	st := m.checker.clusterState()
	for id, s := range st.Shapes() {
		if m.roles[id] != interpod.RoleUnused && (!st.HasFungibleDevices(s) || s.GPUResource != state.None && m.skippedRules(s)&rule.GPUs != 0) {
			return false
		}
	}
	return true
}

// isSpreadDomain reports whether a class with a hard spread constraint is feasible on type t.
func (m *Model) isSpreadDomain(t int) bool {
	st := m.checker.clusterState()
	for c, class := range m.checker.classes {
		sites := bitset.Set(m.Classes[c].Sites)
		if class.shape.HasHardSpread() && (sites == nil || sites.Has(len(m.Bins)+t)) && st.Check(class.shape, m.probes[t], rule.InterPod) == 0 {
			return true
		}
	}
	return false
}

// listSites computes the mask of sites that can admit class c, and its PerBin.
func (m *Model) listSites(c int, packing bool, allowType func(fit.Shape, int) bool) {
	st, class := m.checker.clusterState(), &m.Classes[c]
	s, needsCheck, fixed := m.checker.classes[c].shape, m.checker.classes[c].needsClusterCheck, m.fixedMembers(class.ExclusiveGroup)
	// The gain in the bound is small, and for a large cluster the cost is high.
	counted := packing || len(m.Bins)*len(m.Classes) < maxCounted
	if class.ExclusiveGroup > 0 && counted {
		class.PerBin = 1
	}
	if (!needsCheck || !counted) && s.GPUResource == state.None && s.SkipRules == 0 && len(fixed) == 0 && (allowType == nil || len(m.Types) == 0) {
		selector, isNew := m.selectorKeys.Acquire(containers.String(s.SelectorKey))
		if !isNew {
			class.Sites = m.Classes[m.classBySelector[selector]].Sites
			return
		}
		m.classBySelector = append(m.classBySelector, int32(c))
	}

	m.mask.CopyFrom(st.LiveNodes())
	if m.omitsBins {
		clear(m.mask)
		for _, node := range m.probes {
			m.mask.Add(node)
		}
	}
	siteCount := m.mask.Len()
	st.FilterByStaticRules(m.mask, s, m.checker.skipRules, &m.scratch)
	for _, other := range fixed {
		m.mask.Remove(int(other.node))
	}
	if s.GPUResource != state.None && m.skippedRules(s)&rule.GPUs == 0 {
		for node := range m.mask.All() {
			m.mask.Put(node, st.GPUResource(node) == s.GPUResource &&
				(len(s.GPU.Models) == 0 || slices.Contains(s.GPU.Models, st.MatchIndex().Model(node))))
		}
	}
	if needsCheck && counted {
		class.PerBin = m.maxCopiesPerNode(&m.checker.classes[c], packing)
	}

	start, words := len(m.masks), bitset.Words(len(m.Bins)+len(m.Types))
	m.masks = slices.Grow(m.masks, words)[:start+words]
	sites := bitset.Set(m.masks[start:])
	clear(sites)
	for t, node := range m.probes {
		sites.Put(len(m.Bins)+t, m.mask.Has(node) && (allowType == nil || allowType(fit.Shape(s.Handle), int(m.TypeIndexes[t]))))
		m.mask.Remove(node)
	}
	if !m.omitsBins {
		st.Restrict(m.mask, (*state.NodeSet)(m.checker.filter.Nodes))
		sites.Or(m.mask)
	}
	if sites.Len() == siteCount {
		m.masks = m.masks[:start]
	} else {
		class.Sites = sites
	}
}

// maxCopiesPerNode returns the maximum copies of class c that the rules allow on any node, or 0 if
// unknown. Packing never removes a placement, so for packing it also removes from m.mask the nodes
// that devices or inter-pod rules exclude now.
func (m *Model) maxCopiesPerNode(c *checkedClass, packing bool) (maximum int32) {
	st, s := m.checker.clusterState(), c.shape
	for node := range m.mask.All() {
		if m.countWork > maxCountWork {
			return 0
		}
		n, exclusive := 1, st.InterPodIndex().IsExclusive(st.MatchIndex(), s.ID, node, m.skippedRules(s))
		if packing {
			n = st.CountCopies(s, node, m.checker.skipRules|m.mutableRules)
			m.mask.Put(node, n > 0)
			m.countWork += copiesWork + (1+min(n, gpu.MaxDevices))*m.checker.estimateCheckWork(c, node)
			if n > 0 && (s.HasNUMA || s.GPU.Parts > 1 || len(s.GPU.Profiles) > 0) {
				n = math.MaxInt32 // another layout may hold more than copies placed one at a time
			}
		} else if !exclusive {
			return 0
		}
		if exclusive {
			n = min(n, 1)
		}
		maximum = max(maximum, int32(n))
	}
	if maximum == math.MaxInt32 {
		return 0
	}
	return maximum
}

// usesNUMA reports whether some class aligns resources to NUMA nodes. Which NUMA nodes an item
// gets depends on the items placed before it.
func (m *Model) usesNUMA() bool {
	return slices.ContainsFunc(m.checker.classes, func(c checkedClass) bool { return c.shape.HasNUMA })
}

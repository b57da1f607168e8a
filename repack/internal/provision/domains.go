package provision

import (
	"math"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/repack/internal/binpack"
	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/encode"
	"github.com/snug/snug/repack/internal/workbudget"
)

// A domainAssigner places the items that have inter-pod rules by first fit on large nodes, checking
// every rule. Only the topology domain of each item and the order of placement are kept.
type domainAssigner struct {
	model  *encode.Model
	budget *workbudget.Budget

	scopes   []encode.ClassScope // by class
	binOf    []int32             // by item: an existing bin, an added bin or binpack.Nowhere
	sequence []int64             // by item: its position in the order of placement

	types []int32 // by added bin
	free  []int64 // Dims amounts for each bin
	open  []int32 // the open added bins
	spare []int32 // by type: 1 + an added bin that was opened and closed again, or 0

	pending    []vec.Ranked // the unplaced items, sorted by scope, size and class
	typeOrder  []vec.Ranked // the types, most cost-efficient first
	totals     []float64    // by dimension
	candidates [2][]int32   // the existing and the added bins that may hold the current class
	tried      []uint64     // the domains in which a new bin has rejected the current item
}

func (a *domainAssigner) classSize(c int32) []int64 {
	return a.model.Sizes[int(c)*a.model.Dims:][:a.model.Dims]
}
func (a *domainAssigner) freeCapacity(bin int32) []int64 {
	return a.free[int(bin)*a.model.Dims:][:a.model.Dims]
}

// siteOf returns the index in the model's sites of bin.
func (a *domainAssigner) siteOf(bin int32) int32 {
	if existing := int32(len(a.model.Bins)); bin >= existing {
		return existing + a.types[bin-existing]
	}
	return bin
}

// domainOf returns the domain of the model's type t.
func (a *domainAssigner) domainOf(t int32) uint64 {
	return a.model.TypeTable.Domain(a.model.TypeIndexes[t])
}

// isAdmitted reports whether the static rules admit class c of m to site.
func isAdmitted(m *binpack.Problem, c, site int32) bool {
	sites := bitset.Set(m.Classes[c].Sites)
	return (sites == nil || sites.Has(int(site))) && (int(site) >= len(m.Bins) || !m.Bins[site].Sealed)
}

// assignDomains fills a.binOf and a.sequence, and reports whether it placed every item whose scope
// is not encode.AnyNode. a.scopes must be set.
func (a *domainAssigner) assignDomains(m *encode.Model, budget *workbudget.Budget) bool {
	a.model, a.budget = m, budget
	a.binOf, a.sequence, a.spare = a.binOf[:0], containers.Zeroed(a.sequence, len(m.Items)), containers.Zeroed(a.spare, len(m.Types))
	a.types, a.open, a.free = a.types[:0], a.open[:0], append(a.free[:0], m.Capacities[:len(m.Bins)*m.Dims]...)
	containers.Extend(&a.binOf, len(m.Items), binpack.Nowhere)
	a.sortItemsAndTypes()
	position := int64(-len(m.Items)) // the other items keep position 0, and so go last
	for before := -1; len(a.pending) != before && len(a.pending) > 0; {
		before = len(a.pending)
		class, isBlocked := int32(-1), false
		a.pending = slices.DeleteFunc(a.pending, func(r vec.Ranked) bool {
			if c := m.Items[r.ID].Class; c != class {
				class, isBlocked = c, false
				a.listCandidates(c)
			}
			if isBlocked = isBlocked || budget.IsExhausted() || !a.placeItem(r.ID); !isBlocked {
				a.sequence[r.ID], position = position, position+1
			}
			return !isBlocked
		})
	}
	return len(a.pending) == 0
}

// sortItemsAndTypes fills a.pending and a.typeOrder. A type's efficiency is the cost of as many of
// its nodes as the items need.
func (a *domainAssigner) sortItemsAndTypes() {
	m := a.model
	a.totals, a.pending, a.typeOrder = containers.Zeroed(a.totals, m.Dims), a.pending[:0], a.typeOrder[:0]
	for _, it := range m.Items {
		for d, x := range a.classSize(it.Class) {
			a.totals[d] += float64(x)
		}
	}
	for i, it := range m.Items {
		if scope := a.scopes[it.Class].Scope; scope != encode.AnyNode {
			size := 0.0
			for d, x := range a.classSize(it.Class) {
				size = max(size, float64(x)/(a.totals[d]+1))
			}
			// OnePerNode and SameNode items may be mixed, because neither counts toward the other's terms.
			a.pending = append(a.pending, vec.Ranked{Key: -size - float64(min(scope, encode.OnePerNode)), Tie: int64(it.Class), ID: int32(i)})
		}
	}
	for t, typ := range m.Types {
		nodeCount := 1.0
		for d, capacity := range m.Capacities[(len(m.Bins)+t)*m.Dims:][:m.Dims] {
			if capacity > 0 {
				nodeCount = max(nodeCount, math.Ceil(a.totals[d]/float64(capacity)))
			}
		}
		a.typeOrder = append(a.typeOrder, vec.Ranked{Key: nodeCount * float64(typ.Cost), ID: int32(t)})
	}
	vec.Sort(a.pending)
	vec.Sort(a.typeOrder)
}

func (a *domainAssigner) listCandidates(c int32) {
	a.candidates[0], a.candidates[1] = a.candidates[0][:0], a.candidates[1][:0]
	mayHold := func(bin int32) bool {
		return isAdmitted(&a.model.Problem, c, a.siteOf(bin)) && vec.Holds(a.freeCapacity(bin), a.classSize(c))
	}
	for bin := range int32(len(a.model.Bins)) {
		if mayHold(bin) {
			a.candidates[0] = append(a.candidates[0], bin)
		}
	}
	for _, bin := range a.open {
		if mayHold(bin) {
			a.candidates[1] = append(a.candidates[1], bin)
		}
	}
	a.budget.Consume(4 * (len(a.model.Bins) + len(a.open)))
}

// placeItem puts item i in the first candidate bin that accepts it, or else in a new bin, and
// reports whether it could.
func (a *domainAssigner) placeItem(i int32) bool {
	m := a.model
	c := m.Items[i].Class
	for k, bins := range a.candidates {
		for j, bin := range bins {
			if !a.tryBin(i, bin) {
				continue
			}
			if !m.Classes[c].OrderDependent {
				a.candidates[k] = bins[:copy(bins, bins[j:])] // the earlier bins would reject it again
			}
			return true
		}
	}
	a.tried = a.tried[:0]
	for _, r := range a.typeOrder {
		site := int32(len(m.Bins)) + r.ID
		capacity := m.Capacities[int(site)*m.Dims:][:m.Dims]
		if m.Types[r.ID].Max == 0 || !isAdmitted(&m.Problem, c, site) || !vec.Holds(capacity, a.classSize(c)) || slices.Contains(a.tried, a.domainOf(r.ID)) {
			continue
		}
		if a.spare[r.ID] == 0 {
			a.types, a.free = append(a.types, r.ID), append(a.free, capacity...)
			a.spare[r.ID] = int32(len(m.Bins) + len(a.types))
		}
		bin := a.spare[r.ID] - 1
		m.Rules.Open(bin, r.ID)
		if a.tryBin(i, bin) {
			a.spare[r.ID], a.open, a.candidates[1] = 0, append(a.open, bin), append(a.candidates[1], bin)
			return true
		}
		m.Rules.Close(bin)
		a.tried = append(a.tried, a.domainOf(r.ID))
	}
	return false
}

func (a *domainAssigner) tryBin(i, bin int32) bool {
	m := a.model
	c := m.Items[i].Class
	a.budget.Consume(checkWork)
	if !vec.Holds(a.freeCapacity(bin), a.classSize(c)) {
		return false
	}
	if m.Classes[c].Checked {
		if ok, _ := m.Rules.Allows(i, bin); !ok {
			return false
		}
	}
	if m.Classes[c].Tracked {
		m.Rules.Put(i, bin, gpu.Grant{})
	}
	vec.Add(a.freeCapacity(bin), -1, a.classSize(c))
	a.binOf[i] = bin
	return true
}

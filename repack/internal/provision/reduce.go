package provision

import (
	"math"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/repack/internal/binpack"
	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/encode"
)

// bundleGroup is the exclusive group of all bundles.
const bundleGroup = math.MaxInt32

// A reducer builds a packing problem that needs no rule checks from a domain assignment. Each
// constrained item is restricted to the types of its domain, or stays on its existing node. The
// encode.SameNode items of each added node are merged into one item, a bundle.
//
// Any solution of the reduced problem is valid in the assignment's order of placement, unless it
// adds a node in a spread domain that the assignment did not count.
type reducer struct {
	problem binpack.Problem

	itemOf []int32 // by the model's item: its item in problem, or -1 if it stays on an existing node

	// A new class is built at the end of problem.Sizes and masks.
	masks       []uint64 // words for each class
	words       int
	classByHash containers.HashIndex
	members     []vec.Ranked // the bundled items, sorted by bin
}

func (r *reducer) siteMask(c int) bitset.Set { return r.masks[c*r.words:][:r.words] }

// buildProblem fills r.problem and r.itemOf.
func (r *reducer) buildProblem(a *domainAssigner) {
	m, p := a.model, &r.problem
	*p = binpack.Problem{Dims: m.Dims, Classes: p.Classes[:0], Sizes: p.Sizes[:0], Items: p.Items[:0], Bins: m.Bins, Types: m.Types,
		Capacities: append(p.Capacities[:0], m.Capacities...), Quotas: m.Quotas, QuotaUsage: m.QuotaUsage, Seed: m.Seed}
	copy(p.Capacities, a.free[:len(m.Bins)*m.Dims])
	r.words, r.masks, r.members, r.itemOf = bitset.Words(len(m.Bins)+len(m.Types)), r.masks[:0], r.members[:0], r.itemOf[:0]
	r.classByHash.CopyFrom(&containers.HashIndex{})
	lastClass, lastBin, class := int32(-1), int32(0), int32(0)
	for i, it := range m.Items {
		bin, scope := a.binOf[i], a.scopes[it.Class]
		r.itemOf = append(r.itemOf, -1)
		switch {
		case bin >= 0 && int(bin) < len(m.Bins):
			continue
		case scope.Scope == encode.SameNode:
			r.members = append(r.members, vec.Ranked{Tie: int64(bin), ID: int32(i)})
			continue
		case it.Class != lastClass || bin != lastBin:
			r.beginClass(a, bin)
			r.addToClass(a, it.Class)
			lastClass, lastBin, class = it.Class, bin, r.endClass(max(scope.Group, m.Classes[it.Class].ExclusiveGroup))
		}
		r.itemOf[i], p.Items = int32(len(p.Items)), append(p.Items, binpack.Item{Class: class, Source: binpack.Nowhere})
	}
	vec.Sort(r.members)
	for k, member := range r.members {
		if k == 0 || r.members[k-1].Tie != member.Tie {
			r.beginClass(a, int32(member.Tie))
		}
		r.addToClass(a, m.Items[member.ID].Class)
		r.itemOf[member.ID] = int32(len(p.Items))
		if k+1 == len(r.members) || r.members[k+1].Tie != member.Tie {
			p.Items = append(p.Items, binpack.Item{Class: r.endClass(bundleGroup), Source: binpack.Nowhere})
		}
	}
	for c := range p.Classes {
		p.Classes[c].Sites = r.siteMask(c)
	}
}

// beginClass starts a class of size zero that may use the types in the domain of the assignment's
// added bin bin, or any site if bin is binpack.Nowhere.
func (r *reducer) beginClass(a *domainAssigner, bin int32) {
	p := &r.problem
	c := len(p.Classes)
	containers.Extend(&p.Sizes, (c+1)*p.Dims, 0)
	containers.Extend(&r.masks, (c+1)*r.words, 0)
	mask := r.siteMask(c)
	if bin == binpack.Nowhere {
		for site := range len(p.Bins) + len(p.Types) {
			mask.Add(site)
		}
		return
	}
	domain := a.domainOf(a.types[int(bin)-len(p.Bins)])
	for t := range p.Types {
		mask.Put(len(p.Bins)+t, a.domainOf(int32(t)) == domain)
	}
}

// addToClass adds the size and the static rules of the model's class c to the class being built.
func (r *reducer) addToClass(a *domainAssigner, c int32) {
	p := &r.problem
	vec.Add(p.Sizes[len(p.Classes)*p.Dims:], 1, a.classSize(c))
	if sites := a.model.Classes[c].Sites; sites != nil {
		r.siteMask(len(p.Classes)).And(sites)
	}
}

// endClass returns the index of the class being built, or of an equal earlier one.
func (r *reducer) endClass(group int32) int32 {
	p := &r.problem
	c := len(p.Classes)
	size, hash := p.Sizes[c*p.Dims:], uint64(group)
	for _, x := range size {
		hash = containers.MixHash(hash, uint64(x))
	}
	for _, word := range r.siteMask(c) {
		hash = containers.MixHash(hash, word)
	}
	equal := r.classByHash.Find(hash, func(other int) bool {
		return p.Classes[other].ExclusiveGroup == group && slices.Equal(p.Sizes[other*p.Dims:][:p.Dims], size) && slices.Equal(r.siteMask(other), r.siteMask(c))
	})
	if equal != containers.None {
		p.Sizes, r.masks = p.Sizes[:c*p.Dims], r.masks[:c*r.words]
		return int32(equal)
	}
	r.classByHash.Insert(hash, c)
	p.Classes = append(p.Classes, binpack.Class{ExclusiveGroup: group, PerBin: min(group, 1)})
	return int32(c)
}

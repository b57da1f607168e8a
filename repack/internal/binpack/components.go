package binpack

import (
	"context"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/repack/internal/binpack/vec"
)

// A Splitter divides a packing problem into its connected components: sets of classes that share no
// site and no quota with the others, such as GPU jobs on tainted nodes and the remaining pods. Each
// component is smaller, and gets the methods and the bound that suit it.
//
// The problem must have no source bins, Rules or validator. The zero value is ready to use.
type Splitter struct {
	problem *Problem
	parent  []int32 // a disjoint-set forest over the sites
	siteOf  []int32 // by class: a site that holds it, or -1
	roots   []int32 // the root site of each component

	component Problem
	sites     []int32 // by the component's site: the problem's
	items     []int32 // by the component's item: the problem's
	classOf   []int32 // by the problem's class: the component's
	masks     []uint64
	solution  Solution
}

func (sp *Splitter) findRoot(site int32) int32 {
	for sp.parent[site] != site {
		sp.parent[site] = sp.parent[sp.parent[site]]
		site = sp.parent[site]
	}
	return site
}

// joinSites merges the components of site and *first, or sets *first to site if it is negative.
func (sp *Splitter) joinSites(first *int32, site int32) {
	if *first < 0 {
		*first = site
	}
	sp.parent[sp.findRoot(site)] = sp.findRoot(*first)
}

// Split finds the components of p and returns their number.
func (sp *Splitter) Split(p *Problem) int {
	sp.problem, sp.parent, sp.siteOf, sp.roots = p, sp.parent[:0], sp.siteOf[:0], sp.roots[:0]
	for site := range int32(len(p.Bins) + len(p.Types)) {
		sp.parent = append(sp.parent, site)
	}
	for c := range p.Classes {
		first := int32(-1)
		for site := range int32(len(sp.parent)) {
			if t := int(site) - len(p.Bins); (t < 0 && !p.Bins[site].Sealed || t >= 0 && p.Types[t].Max > 0) && p.Classes[c].admittedAt(site) &&
				vec.Holds(p.Capacities[int(site)*p.Dims:][:p.Dims], p.Sizes[c*p.Dims:][:p.Dims]) {
				sp.joinSites(&first, site)
			}
		}
		sp.siteOf = append(sp.siteOf, first)
	}
	for q := range p.Quotas {
		first := int32(-1)
		for t := range p.Types {
			if p.QuotaUsage[t*len(p.Quotas)+q] > 0 {
				sp.joinSites(&first, int32(len(p.Bins)+t))
			}
		}
	}
	for _, site := range sp.siteOf {
		if site >= 0 && !slices.Contains(sp.roots, sp.findRoot(site)) {
			sp.roots = append(sp.roots, sp.findRoot(site))
		}
	}
	return len(sp.roots)
}

// Solve solves each component of the last split problem with sv and an equal share of work, which
// must be positive. The result is valid until the next call.
func (sp *Splitter) Solve(ctx context.Context, sv *Solver, work int64) Result {
	p, merged := sp.problem, &sp.solution
	*merged = Solution{BinOf: merged.BinOf[:0], Open: merged.Open[:0], Type: merged.Type[:0]}
	for range p.Items {
		merged.BinOf = append(merged.BinOf, Nowhere)
	}
	for range p.Bins {
		merged.Open = append(merged.Open, true)
	}
	total := Result{Solution: merged, Unplaceable: len(p.Items)}
	for _, root := range sp.roots {
		sp.buildComponent(root)
		sp.component.Work = max(1, work/int64(len(sp.roots)))
		result := sv.Solve(ctx, &sp.component)
		existing := len(sp.component.Bins)
		for i, bin := range result.BinOf {
			switch {
			case int(bin) >= existing:
				merged.BinOf[sp.items[i]] = int32(len(merged.Open)-existing) + bin
			case bin != Nowhere:
				merged.BinOf[sp.items[i]] = sp.sites[bin]
			}
		}
		merged.Open, merged.Cost = append(merged.Open, result.Open[existing:]...), merged.Cost+result.Cost
		for _, t := range result.Type {
			merged.Type = append(merged.Type, sp.sites[existing+int(t)]-int32(len(p.Bins)))
		}
		total.Bound, total.Unplaceable, total.Truncated = total.Bound+result.Bound, total.Unplaceable-len(result.BinOf), total.Truncated || result.Truncated
	}
	return total
}

// buildComponent fills sp.component with the sites under root, and their classes and items.
func (sp *Splitter) buildComponent(root int32) {
	p, part := sp.problem, &sp.component
	*part = Problem{Dims: p.Dims, Classes: part.Classes[:0], Sizes: part.Sizes[:0], Items: part.Items[:0], Bins: part.Bins[:0], Types: part.Types[:0],
		Capacities: part.Capacities[:0], Quotas: p.Quotas, QuotaUsage: part.QuotaUsage[:0], Seed: p.Seed}
	sp.sites, sp.items, sp.classOf = sp.sites[:0], sp.items[:0], sp.classOf[:0]
	for site := range int32(len(sp.parent)) {
		if sp.findRoot(site) != root {
			continue
		}
		sp.sites, part.Capacities = append(sp.sites, site), append(part.Capacities, p.Capacities[int(site)*p.Dims:][:p.Dims]...)
		if t := int(site) - len(p.Bins); t < 0 {
			part.Bins = append(part.Bins, p.Bins[site])
		} else {
			part.Types, part.QuotaUsage = append(part.Types, p.Types[t]), append(part.QuotaUsage, p.QuotaUsage[t*len(p.Quotas):][:len(p.Quotas)]...)
		}
	}
	words := bitset.Words(len(sp.sites))
	sp.masks = vec.Zeroed(sp.masks, words*len(p.Classes))
	for c, class := range p.Classes {
		if sp.siteOf[c] < 0 || sp.findRoot(sp.siteOf[c]) != root {
			sp.classOf = append(sp.classOf, -1)
			continue
		}
		mask := bitset.Set(sp.masks[c*words:][:words])
		for k, site := range sp.sites {
			mask.Put(k, class.admittedAt(site))
		}
		if class.Sites = mask; mask.Len() == len(sp.sites) {
			class.Sites = nil
		}
		sp.classOf = append(sp.classOf, int32(len(part.Classes)))
		part.Classes, part.Sizes = append(part.Classes, class), append(part.Sizes, p.Sizes[c*p.Dims:][:p.Dims]...)
	}
	for i, it := range p.Items {
		if it.Class = sp.classOf[it.Class]; it.Class >= 0 {
			sp.items, part.Items = append(sp.items, int32(i)), append(part.Items, it)
		}
	}
}

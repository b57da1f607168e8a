package provision

import (
	"context"
	"slices"

	"github.com/snug/snug/repack/internal/workbudget"
)

// PackEachType solves o once for each type as if it were the only one, and calls report in order of
// type index. o.Work is the budget for each. Types that differ in nothing that matters to the
// demands are solved once: report then receives a nil solution and the index of the earlier type.
// Once ctx is done, the remaining types get a solution that adds no node.
func (p *Packer) PackEachType(ctx context.Context, o *Problem, report func(t int, solution *Solution, sameAs int)) error {
	r := &p.simulator
	defer func() { r.budget = workbudget.Budget{} }() // releases the context
	if err := p.beginModel(ctx, o); err != nil {
		return err
	}
	p.model.Describe(nil, o.AllowType) // finds the exclusive groups once, for all types
	needsNodes := !p.fitsExistingNodes(ctx)
	// As in Pack, the solution without added nodes is a candidate under hard spread. A new node is
	// another domain, so it can lower the number of requests that fit.
	hasInitial := r.hasBest && p.hasSpread()
	p.solvedTypes, p.initialItems = p.solvedTypes[:0], p.initialItems[:0]
	if hasInitial {
		p.initialItems = append(p.initialItems, r.best.Items...)
	}
	for t := range int32(len(o.Types)) {
		r.hasBest, r.holdsBest = hasInitial, false
		r.best.Added, r.best.Items, r.best.Cost = r.best.Added[:0], append(r.best.Items[:0], p.initialItems...), 0
		if needsNodes && ctx.Err() == nil {
			if k := slices.IndexFunc(p.solvedTypes, func(other int32) bool { return p.model.TypeTable.AreEquivalent(other, t) }); k >= 0 {
				report(int(t), nil, int(p.solvedTypes[k]))
				continue
			}
			p.solvedTypes, p.types = append(p.solvedTypes, t), append(p.types[:0], t)
			p.packWithTypes(ctx)
		}
		report(int(t), &r.best, int(t))
	}
	return nil
}

package consolidate

import (
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/builder"
	"github.com/snug/snug/repack/internal/failover"
	"github.com/snug/snug/repack/internal/snapshot"
)

// Under SurviveFailure, a greedy drain first frees as many nodes as it can, and then repairs the
// plan. Each shortage that package failover reports has a region: the nodes that could hold the
// item that found no capacity. The repair cancels only the last drains that took capacity from
// that region, so a full GPU pool does not limit the plan of an unrelated CPU pool.

const (
	// maxFailedExtensions is how many attempts to extend a repaired plan may fail. Each attempt
	// simulates the failure of every node, and a few failures mean that no capacity is left.
	maxFailedExtensions = 8

	// minStagedNodes is the number of candidates from which the first plan is built in stages. Each
	// stage is verified and offered, so that a call that is cancelled early has a result.
	minStagedNodes = 64
)

// A drainRecord is one successful drain of the builder's plan.
type drainRecord struct {
	node      int32
	before    builder.Checkpoint
	moveCount int

	inRegion  bool // it took capacity from the region of a shortage
	cancelled bool
}

// failoverRepair holds the state of drainWithFailover.
type failoverRepair struct {
	drains   []drainRecord // in order
	verified int           // drains[:verified] is known to survive any failure
	redo     []drainRecord

	regionOf      []int32 // by node: the ID of the last region that contained it, or 0
	shortageCount []int32 // by node: how many regions have contained it
	drainCounts   []int32 // by region ID: its drains in the current extension
	region, tried bitset.Set
}

// requiresFailover reports whether a plan must leave capacity for the failure of any one node.
func (p *Planner) requiresFailover() bool { return p.snap.Options.SurviveFailure && !p.isDrain }

// survivesFailure reports whether the simulated plan, which frees the nodes in freed, leaves that
// capacity. It returns true if none is required.
func (p *Planner) survivesFailure(freed []int32) bool {
	if !p.requiresFailover() || len(freed) == 0 {
		return true
	}
	before := p.failover.WorkUsed()
	critical := p.failover.FindCriticalNode(p.budget.Context(), &p.sequencer.Simulator, freed)
	p.budget.Used += builder.RestartWork(p.snap) + p.failover.WorkUsed() - before
	return critical == state.None
}

// drainWithFailover drains the nodes in order as far as the cluster then survives the failure of
// any one node, and offers each plan that it has verified.
func (p *Planner) drainWithFailover(order []int32) {
	r, span := &p.repair, p.sequencer.State().NodeSpan()
	r.drains, r.verified, r.drainCounts = r.drains[:0], 0, append(r.drainCounts[:0], 0)
	r.regionOf, r.shortageCount = containers.Zeroed(r.regionOf, span), containers.Zeroed(r.shortageCount, span)
	if p.best.gain == 0 && len(order) >= minStagedNodes {
		for _, divisor := range [...]int{32, 4} {
			p.sweepNodes(order[:len(order)/divisor])
			p.repairPlan()
		}
	}
	p.sweepNodes(order)
	// On a large cluster an extension takes as long as the plan, and gains a few percent.
	if p.repairPlan() && (!p.isLarge() || !p.budget.IsExhausted()) {
		p.extendPlan(order)
	}
}

// repairPlan cancels unverified drains until the builder's plan survives any failure, and offers
// the plan. It reports whether it found any shortage.
func (p *Planner) repairPlan() (hadShortage bool) {
	r := &p.repair
	for len(r.drains) > r.verified && !p.budget.CheckContext() {
		before := p.failover.WorkUsed()
		shortages := p.failover.FindShortages(p.budget.Context(), &p.sequencer.Simulator, p.builder.Plan.Freed)
		p.budget.Used += builder.RestartWork(p.snap) + p.failover.WorkUsed() - before
		if len(shortages) == 0 {
			r.verified = len(r.drains)
			p.offerBuilderPlan()
		} else if !p.budget.CheckContext() {
			hadShortage = true
			for _, s := range shortages {
				p.cancelDrainsFor(s)
			}
			p.redoDrains()
		}
	}
	return hadShortage
}

// cancelDrainsFor marks as cancelled the last unverified drains that may have caused s. Their
// number grows by half each time that the region has a shortage.
func (p *Planner) cancelDrainsFor(s failover.Shortage) {
	r := &p.repair
	p.failover.FindRegion(&r.region, s)
	count := 1
	for k := int32(1); k < r.shortageCount[s.Node] && count < len(r.drains); k++ {
		count += max(count/2, 1)
	}
	for node := range r.region.All() {
		r.regionOf[node] = int32(len(r.drainCounts))
		r.shortageCount[node]++
	}
	r.drainCounts = append(r.drainCounts, 0)

	// The likeliest cause is a freed node of the region, and next a move into it. If there is
	// neither, the shortage predates these drains or comes from a rule between items.
	isFreedInRegion := func(d drainRecord) bool { return r.region.Has(int(d.node)) }
	movesIntoRegion := func(d drainRecord) bool {
		for _, step := range p.builder.StepsSince(d.before)[:d.moveCount] {
			if r.region.Has(int(step.To)) {
				return true
			}
		}
		return false
	}
	unverified := r.drains[r.verified:]
	for _, isCause := range [...]func(drainRecord) bool{isFreedInRegion, movesIntoRegion, func(drainRecord) bool { return true }} {
		found := 0
		for k := len(unverified) - 1; k >= 0; k-- {
			if d := &unverified[k]; isCause(*d) {
				d.inRegion, d.cancelled = true, d.cancelled || found < count
				found++
			}
		}
		if found > 0 {
			return
		}
	}
}

// redoDrains rolls back to the first cancelled drain, and repeats the later drains that are not
// cancelled. Those in the region of a shortage go last, so that the next rollback is short.
func (p *Planner) redoDrains() {
	b, r := &p.builder, &p.repair
	first := slices.IndexFunc(r.drains, func(d drainRecord) bool { return d.cancelled })
	r.redo, r.drains = append(r.redo[:0], r.drains[first:]...), r.drains[:first]
	b.Rollback(r.redo[0].before)
	b.Rescan()
	for _, inRegion := range [...]bool{false, true} {
		for _, d := range r.redo {
			if d.cancelled {
				p.reasons[d.node] = snapshot.Reason{Cause: snapshot.CauseFailure}
			} else if d.inRegion == inRegion && b.MayFree(int(d.node)) && !p.budget.CheckContext() {
				p.drainNode(int(d.node))
			}
		}
	}
}

// extendPlan tries the remaining nodes of order again, because a repair may have cancelled more
// drains than necessary, or the wrong ones. Each attempt drains a batch of nodes in every region.
// The batch size starts at one, and doubles after each attempt that needs no repair.
func (p *Planner) extendPlan(order []int32) {
	b, r := &p.builder, &p.repair
	r.tried.Reset(bitset.Words(len(r.regionOf)))
	for batch, failures := int32(1), 0; failures < maxFailedExtensions && !p.budget.CheckContext(); {
		clear(r.drainCounts)
		before := len(r.drains)
		for _, node := range order {
			region := r.regionOf[node]
			if r.drainCounts[region] == batch || r.tried.Has(int(node)) || !b.MayFree(int(node)) || p.budget.CheckContext() {
				continue
			}
			drained := p.drainNode(int(node))
			if drained {
				r.drainCounts[region]++
			}
			r.tried.Put(int(node), !drained || batch == 1) // the failure of a batch does not implicate each node
		}
		switch {
		case len(r.drains) == before:
			return
		case !p.repairPlan():
			batch *= 2
		case batch == 1 && len(r.drains) == before && p.budget.IsExhausted():
			return
		default:
			batch, failures = 1, failures+1
		}
	}
}

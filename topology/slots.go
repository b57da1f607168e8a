package topology

import (
	"fmt"
	"math"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/topology/internal/knapsack"
)

// countSlots fills the columns of gr, ignoring the rules in skip. It reports whether all slots can
// be used together; if not, the counts are upper bounds.
func (p *Placer) countSlots(gr *memberGroup, skip rule.Set) (independent bool) {
	independent = p.clusterState().CountCopiesByNode(&p.counts, gr.shape, skip)
	p.loadSlots(gr)
	return independent
}

// loadSlots fills the columns of gr from p.counts, for the nodes of Filter.Nodes.
func (p *Placer) loadSlots(gr *memberGroup) {
	copies := p.counts.Copies
	if p.filter.Nodes != nil {
		p.mask.CopyFrom(p.counts.Mask)
		p.clusterState().Restrict(p.mask, (*state.NodeSet)(p.filter.Nodes))
		p.counts.Mask.AndNot(p.mask)
		for node := range p.counts.Mask.All() {
			copies[node] = 0
		}
	}
	containers.Resize(&gr.freeSlots, p.tree.Len())
	hosts := gr.freeSlots[p.firstHost:][:len(p.order)]
	for i, node := range p.order {
		hosts[i] = int64(copies[node])
	}
	p.tree.Sum(gr.freeSlots, 0)
	gr.slots = gr.freeSlots
	if p.filter.Allow != nil {
		gr.allowed = append(gr.allowed[:0], gr.freeSlots...)
		gr.slots, gr.filtered = gr.allowed, containers.Zeroed(gr.filtered, p.tree.Len())
	}
}

// applyAllowFilter calls Filter.Allow once for each host in domain d that has slots, and removes
// the slots of rejected hosts. It reports whether none was rejected.
func (p *Placer) applyAllowFilter(gr *memberGroup, d int32) (passed bool) {
	if p.filter.Allow == nil {
		return true
	}
	passed = true
	for host, end := p.tree.Hosts(d); host < end; host++ {
		if gr.slots[host] == 0 || gr.filtered[host] {
			continue
		}
		gr.filtered[host] = true
		if !p.filter.Allow(fit.Shape(gr.shape.Handle), p.nodeOf(host)) {
			p.tree.Add(gr.slots, host, -gr.slots[host])
			passed = false
		}
	}
	return passed
}

// maxLazyFilterRounds is the number of solutions that Filter.Allow may invalidate before it is
// called for every node.
const maxLazyFilterRounds = 8

// solveGroup returns the best allocation for gr if it were the only group, or nil.
func (p *Placer) solveGroup(gr *memberGroup) (allocations []knapsack.Allocation, optimal bool) {
	for round := 1; ; round++ {
		allocations, optimal = p.runSolver(gr)
		passed := true
		for _, allocation := range allocations {
			passed = p.applyAllowFilter(gr, allocation.Host) && passed
		}
		switch {
		case passed:
			return allocations, optimal
		case round == maxLazyFilterRounds:
			p.applyAllowFilter(gr, 0)
		case round > 1:
			p.applyAllowFilter(gr, p.tree.Common(allocations[0].Host, allocations[len(allocations)-1].Host))
		}
	}
}

func (p *Placer) runSolver(gr *memberGroup) (allocations []knapsack.Allocation, optimal bool) {
	return p.solver.Solve(knapsack.Problem{
		Tree: &p.tree, Count: gr.count, Within: p.required,
		Slots: gr.slots, FreeSlots: gr.freeSlots, Placed: p.runningCounts, Penalty: p.penalty,
		Segment: gr.segment, SegmentLevel: gr.segmentLevel, Pinned: gr.pinned,
		Budget: maxExactSteps,
	})
}

// explainGroupFailure returns the reason why the last solveGroup found no allocation.
func (p *Placer) explainGroupFailure(gr *memberGroup) Refusal {
	best, holds := p.findLargestDomain()
	for round := 1; !p.applyAllowFilter(gr, best); round++ {
		if round == maxLazyFilterRounds {
			p.applyAllowFilter(gr, 0)
		}
		p.runSolver(gr)
		best, holds = p.findLargestDomain()
	}
	r := Refusal{Cause: CauseScatter, Part: gr.part, Domain: p.nameOf(best), Holds: int(holds), Needs: int(gr.count)}
	r.Level = p.fabric.levelAt(int(p.tree.Level[best]))
	if gr.slots[best] >= gr.count {
		r.Cause = CauseSegments
		return r
	}
	// Distinguishing scatter from shortage needs only gr.count allowed slots.
	var slotCount int64
	for host, end := p.tree.Hosts(0); host < end && slotCount < gr.count; host++ {
		p.applyAllowFilter(gr, host)
		slotCount += gr.slots[host]
	}
	if slotCount < gr.count {
		r.Cause = CauseShortage
	}
	return r
}

// findLargestDomain returns the domain of the required level that fits the most members of the
// solver's last problem. With running members, only their domain qualifies.
func (p *Placer) findLargestDomain() (best int32, holds int64) {
	for d, end := p.tree.Under(0, p.required); d < end; d++ {
		if len(p.runningCounts) > 0 && p.runningCounts[d] < p.runningCounts[0] {
			continue
		}
		if n := p.solver.Holds(d); best == 0 || n > holds {
			best, holds = d, n
		}
	}
	return best, holds
}

// A Domain is one zone, block, rack or node with its remaining capacity, as reported by
// [Placer.AppendDomains].
type Domain struct {
	// Name is the label's value, or the name of the switch, block or node.
	// Label values may repeat under different parents.
	Name string

	// Nodes is owned by the placer, and is valid until the cluster's nodes change.
	Nodes []fit.NodeID

	// Holds is how many more placements of the shape fit in the domain, up to
	// MaxInt32. If they limit each other across nodes, as spread does, it is only
	// an upper bound, and UpperBound is set.
	Holds      int
	UpperBound bool
}

// AppendDomains appends the domains of level to dst in tree order, each with its capacity for shape
// s under the placer's filter. The empty level gives the whole cluster as one domain, and the zero
// shape leaves Holds at 0. It makes one pass over the nodes, and does not allocate once warm.
func (p *Placer) AppendDomains(dst []Domain, level string, s fit.Shape) ([]Domain, error) {
	if p.cluster == nil {
		return dst, errZeroPlacer
	}
	depth, err := p.fabric.depthOf(level)
	if err != nil {
		return dst, fmt.Errorf("topology: %w", err)
	}
	p.updateLayout(p.fabric, p.cluster)
	p.groups = p.groups[:0]
	gr, independent := p.addGroup(s), true
	if gr.shape != nil {
		independent = p.countSlots(gr, 0)
		p.applyAllowFilter(gr, 0)
	} else if s != (fit.Shape{}) {
		return dst, fmt.Errorf("topology: shape: %w", fit.ErrStale)
	}
	for d, end := p.tree.Under(0, depth); d < end; d++ {
		lo, hi := p.tree.Hosts(d)
		lo, hi = lo-p.firstHost, hi-p.firstHost
		domain := Domain{Name: p.nameOf(d), Nodes: p.nodes[lo:hi:hi], UpperBound: !independent}
		if gr.shape != nil {
			domain.Holds = int(min(gr.slots[d], math.MaxInt32))
		}
		dst = append(dst, domain)
	}
	return dst, nil
}

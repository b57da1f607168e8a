package consolidate

import (
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/repack/internal/builder"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
)

// assemblePatterns builds the patterns one at a time. It offers the prefix of the plan with the
// highest gain, which move costs and MaxMoves determine.
func (r *rebuilder) assemblePatterns(p *Planner) {
	b, g := &p.builder, &p.greedy
	for at := range r.nodes {
		if s := &r.nodes[at]; s.last > s.first && r.findPattern(p, s) != noPattern && r.countMissing(b, s) == 0 {
			r.patterns[s.pattern].count--
			s.built = true
		}
	}
	// Each checkpoint is a point at which the gain reached a new maximum.
	g.checkpoints = append(g.checkpoints[:0], b.Checkpoint())
	for maxGain := r.currentGain(p); !p.budget.CheckContext(); {
		s := r.selectNextNode(p)
		if s == nil || !r.buildPattern(p, s) {
			break
		}
		if gain := r.currentGain(p); gain > maxGain {
			maxGain, g.checkpoints = gain, append(g.checkpoints, b.Checkpoint())
		}
		p.budget.Used += 4 * builder.ScanWork * int64(len(r.nodes))
	}
	for at, step := len(g.checkpoints)-1, 1; at > 0 && !p.budget.CheckContext(); at, step = at-step, 2*step {
		b.Rollback(g.checkpoints[at])
		for node := range p.snap.Nodes {
			if b.RemainingItemCount(node) == 0 && b.MayFree(node) {
				b.FreeNode(node)
			}
		}
		if p.compareWithBest(&b.Plan) <= 0 {
			return
		}
		if p.survivesFailure(b.Plan.Freed) {
			p.offerBuilderPlan()
			return
		}
	}
}

// currentGain returns the gain of the builder's plan if it freed the nodes that are empty now.
func (r *rebuilder) currentGain(p *Planner) int64 {
	b := &p.builder
	gain := -b.Cost()
	r.emptyCounts = containers.Zeroed(r.emptyCounts, len(b.Pools()))
	for _, s := range r.nodes {
		pool := p.snap.Nodes[s.node].Pool
		if node := int(s.node); b.RemainingItemCount(node)+b.IncomingCount(node) == 0 && r.emptyCounts[pool] < min(b.Pools()[pool].RemovableCount, b.Pools()[pool].MaxFreed) {
			r.emptyCounts[pool]++
			gain += p.nodeValue(int(s.node))
		}
	}
	return gain
}

// selectNextNode returns the fullest node on which a pattern can be built, with its pattern field
// set, or nil if there is none. An empty node gets the pattern that takes the most items from the
// emptiest other node, so that another node is soon empty.
func (r *rebuilder) selectNextNode(p *Planner) *rebuildNode {
	b := &p.builder
	var fullest, emptiest *rebuildNode
	for at := range r.nodes {
		s := &r.nodes[at]
		if s.built {
			continue
		}
		if b.RemainingItemCount(int(s.node)) > 0 && (emptiest == nil || s.load < emptiest.load) {
			emptiest = s
		}
		if (fullest == nil || s.load > fullest.load) && r.findPattern(p, s) != noPattern {
			fullest = s
		}
	}
	if fullest == nil || emptiest == nil || b.RemainingItemCount(int(fullest.node)) > 0 {
		return fullest
	}
	maxOverlap := 0
	for k, pt := range r.patterns {
		if n := r.countOverlap(b, emptiest, pt); pt.count > 0 && pt.kind == fullest.kind && n > maxOverlap {
			fullest.pattern, maxOverlap = int32(k), n
		}
	}
	return fullest
}

// findPattern sets s.pattern to the smallest unused pattern that contains all of the node's
// remaining items, and returns it.
func (r *rebuilder) findPattern(p *Planner, s *rebuildNode) int32 {
	b := &p.builder
	if s.pattern == noPattern || s.pattern >= 0 && r.patterns[s.pattern].count > 0 {
		return s.pattern
	}
	s.pattern = int32(slices.IndexFunc(r.patterns, func(pt pattern) bool {
		return pt.count > 0 && pt.kind == s.kind && r.countOverlap(b, s, pt) == int(b.RemainingItemCount(int(s.node)))
	}))
	p.budget.Used += 4 * builder.ScanWork * int64(len(r.patterns))
	return s.pattern
}

// countOverlap returns how many of the items still on node s are part of pattern pt.
func (r *rebuilder) countOverlap(b *builder.Builder, s *rebuildNode, pt pattern) (n int) {
	entries := r.contents[pt.first:pt.last]
	for _, held := range r.items[s.first:s.last] {
		for len(entries) > 0 && entries[0].class < held.class {
			entries = entries[1:]
		}
		if len(entries) > 0 && entries[0].class == held.class && !b.IsMoved(int(held.item)) {
			n, entries = n+1, entries[1:]
		}
	}
	return n
}

// countMissing returns how many items of its pattern node s lacks.
func (r *rebuilder) countMissing(b *builder.Builder, s *rebuildNode) int32 {
	return r.patterns[s.pattern].last - r.patterns[s.pattern].first - b.RemainingItemCount(int(s.node))
}

// buildPattern moves the missing items of its pattern onto node s, as far as the rules allow. It
// returns false once MaxMoves is reached.
func (r *rebuilder) buildPattern(p *Planner, s *rebuildNode) bool {
	b := &p.builder
	pt := &r.patterns[s.pattern]
	pt.count--
	s.built = true
	held := r.items[s.first:s.last]
	for _, entry := range r.contents[pt.first:pt.last] {
		for len(held) > 0 && b.IsMoved(int(held[0].item)) {
			held = held[1:]
		}
		if len(held) > 0 && held[0].class == entry.class {
			held = held[1:]
			continue
		}
		if b.RemainingMoves() == 0 {
			return false
		}
		r.moveItemOfClass(p, entry.class, s)
	}
	return true
}

// moveItemOfClass moves one item of the given class onto node to. It takes the item from the
// emptiest node whose item is allowed there.
func (r *rebuilder) moveItemOfClass(p *Planner, class int32, to *rebuildNode) {
	b := &p.builder
	var best [1]ordering.Step
	var from *rebuildNode
	candidates := r.itemsByClass[r.classStart[class]:r.classStart[class+1]]
	for _, candidate := range candidates {
		item, s := r.items[candidate].item, &r.nodes[r.items[candidate].nodeIndex]
		if s.built || b.IsMoved(int(item)) || from != nil && s.load >= from.load {
			continue
		}
		unit := [1]ordering.Step{p.sequencer.StepOf(snapshot.Relocation{Item: item, To: to.node})}
		if b.IsWithinLimits(unit[:]) && p.sequencer.Check(&unit[0]) == (ordering.Rejection{}) {
			best, from = unit, s
		}
	}
	p.budget.Used += builder.ScanWork * int64(len(candidates))
	if from != nil && b.MoveTo(best[:], false) {
		from.load, from.pattern = from.load-p.itemSize(best[0].Item), unknownPattern
	}
}

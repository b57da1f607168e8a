package topology

import (
	"cmp"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/topology/internal/knapsack"
)

// assignRanks assigns each slot in p.allocations, which is in tree order, to a pending member of
// gr. It appends those members to dst, and their hosts to p.hosts.
//
// Members of segments that have running members are assigned first. The rest follow tree order, so
// that a ring of ranks crosses each domain boundary as few times as possible.
func (p *Placer) assignRanks(dst *Result, g *Gang, gr *memberGroup) {
	first := len(dst.Members)
	p.rankHosts = p.rankHosts[:0]
	for i := gr.part; i < len(g.Parts); i++ {
		if !gr.containsPart(g, i) {
			continue
		}
		part := &g.Parts[i]
		for lo := 0; lo < part.Count; lo += part.segmentSize() {
			hi := min(lo+part.segmentSize(), part.Count)
			for rank := lo; rank < hi; rank++ {
				if part.runningNode(rank) == (fit.NodeID{}) {
					dst.Members = append(dst.Members, Member{Part: i, Rank: rank})
				}
			}
			p.assignNearRunningMembers(part, lo, hi, gr.segmentLevel)
		}
	}
	if gr.segment > 0 {
		p.moveShortSegmentLast(gr)
	}
	pool := p.allocations
	for i, host := range p.rankHosts {
		if host == 0 {
			for pool[0].Count == 0 {
				pool = pool[1:]
			}
			host = pool[0].Host
			pool[0].Count--
		}
		dst.Members[first+i].Pick.Node = p.nodeOf(host)
		p.hosts = append(p.hosts, host)
	}
}

// assignNearRunningMembers appends to p.rankHosts a host for each pending rank in [lo, hi): the one
// nearest to its adjacent ranks, or 0 if the segment has no running member.
func (p *Placer) assignNearRunningMembers(part *Part, lo, hi, level int) {
	if part.countPending(lo, hi) == hi-lo {
		for range hi - lo {
			p.rankHosts = append(p.rankHosts, 0)
		}
		return
	}
	var before int32
	for rank, next := lo, lo; rank < hi; rank++ {
		if node := part.runningNode(rank); node != (fit.NodeID{}) {
			before = p.hostIndex[node.Index()]
			continue
		}
		for next < hi && (next < rank || part.runningNode(next) == fit.NodeID{}) {
			next++
		}
		after := before
		if next < hi {
			after = p.hostIndex[part.runningNode(next).Index()]
		}
		before = p.takeNearest(cmp.Or(before, after), after, level)
		p.rankHosts = append(p.rankHosts, before)
	}
}

// takeNearest removes from p.allocations the slot closest to hosts a and b, inside their domain on
// level, and returns its host. In tree order that slot is adjacent to one of them.
func (p *Placer) takeNearest(a, b int32, level int) int32 {
	best, bestCloseness := -1, -1
	for _, neighbor := range [...]int32{a, b} {
		at, _ := slices.BinarySearchFunc(p.allocations, neighbor, func(s knapsack.Allocation, host int32) int { return int(s.Host - host) })
		for _, direction := range [...]struct{ from, step int }{{at, 1}, {at - 1, -1}} {
			i := direction.from
			for i >= 0 && i < len(p.allocations) && p.allocations[i].Count == 0 {
				i += direction.step
			}
			if i < 0 || i == len(p.allocations) || p.commonLevel(p.allocations[i].Host, a) < level {
				continue
			}
			if near := p.commonLevel(p.allocations[i].Host, a) + p.commonLevel(p.allocations[i].Host, b); near > bestCloseness {
				best, bestCloseness = i, near
			}
		}
	}
	p.allocations[best].Count--
	return p.allocations[best].Host
}

// commonLevel returns the level of the lowest domain that has both a and b.
func (p *Placer) commonLevel(a, b int32) int { return int(p.tree.Level[p.tree.Common(a, b)]) }

// moveShortSegmentLast reorders p.allocations so that the domain whose slots are not a multiple of
// the segment size comes last, as does each of its ancestors.
func (p *Placer) moveShortSegmentLast(gr *memberGroup) {
	var short int32
	var slotCount int64
	for _, allocation := range p.allocations {
		if d := p.tree.Above(allocation.Host, gr.segmentLevel); d != short {
			if slotCount%gr.segment != 0 {
				break
			}
			short = d
		}
		slotCount += int64(allocation.Count)
	}
	if slotCount%gr.segment != 0 {
		slices.SortFunc(p.allocations, func(a, b knapsack.Allocation) int {
			return cmp.Or(p.commonLevel(a.Host, short)-p.commonLevel(b.Host, short), int(a.Host-b.Host))
		})
	}
}

package topology

import (
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
)

// A memberGroup is a set of interchangeable pending members: those of one part with segments, or
// those of all unsegmented parts with one shape. A slot is capacity for one member.
type memberGroup struct {
	part  int // the group's first part
	shape *state.Shape
	count int64

	segment      int64 // members per segment, or 0 without segments
	segmentLevel int

	// Columns by domain.
	freeSlots []int64 // the slots that the cluster and Filter.Nodes allow
	slots     []int64 // aliases freeSlots, or allowed if there is a Filter.Allow
	allowed   []int64
	pinned    []int64 // members that must join the running members of their segment; may be empty
	filtered  []bool  // Filter.Allow has been called for the host
}

// containsPart reports whether part i of the gang belongs to the group.
func (gr *memberGroup) containsPart(g *Gang, i int) bool {
	if gr.segment > 0 {
		return i == gr.part
	}
	return g.Parts[i].Within == "" && g.Parts[i].Shape == g.Parts[gr.part].Shape
}

// runningNode returns the node of the running member with rank, or the zero NodeID.
func (part *Part) runningNode(rank int) fit.NodeID {
	if rank < 0 || rank >= len(part.Survivors) {
		return fit.NodeID{}
	}
	return part.Survivors[rank]
}

// countPending returns the number of ranks in [lo, hi) that are not running.
func (part *Part) countPending(lo, hi int) int {
	n := hi - lo
	for rank := lo; rank < min(hi, len(part.Survivors)); rank++ {
		if part.Survivors[rank] != (fit.NodeID{}) {
			n--
		}
	}
	return n
}

// segmentSize returns the ranks in a whole segment. It is at least 1.
func (part *Part) segmentSize() int {
	if part.Segment == 0 || part.Segment > part.Count {
		return max(part.Count, 1)
	}
	return part.Segment
}

// validateGang validates a gang, and resolves its levels.
func (p *Placer) validateGang(g *Gang) (err error) {
	if p.required, err = p.fabric.depthOf(g.Required); err != nil {
		return fmt.Errorf("topology: Required: %w", err)
	}
	if p.preferred, err = p.fabric.depthOf(g.Preferred); err != nil {
		return fmt.Errorf("topology: Preferred: %w", err)
	}
	if len(g.Parts) > maxParts {
		return fmt.Errorf("topology: %w Gang.Parts: got %d parts, expected at most %d", fit.ErrInvalid, len(g.Parts), maxParts)
	}
	members := 0
	for i := range g.Parts {
		if err := p.validatePart(&g.Parts[i], MaxMembers-members); err != nil {
			return fmt.Errorf("topology: part %d: %w", i, err)
		}
		members += g.Parts[i].Count
	}
	if members == 0 {
		return fmt.Errorf("topology: %w Gang.Parts: got no members, expected at least one", fit.ErrInvalid)
	}
	return nil
}

func (p *Placer) validatePart(part *Part, maxCount int) error {
	switch {
	case part.Count < 0 || part.Count > maxCount:
		return fmt.Errorf("%w Count %d: expected a value >= 0, and at most %d members in the gang", fit.ErrInvalid, part.Count, MaxMembers)
	case part.Segment < 0:
		return fmt.Errorf("%w Segment %d: expected a value >= 0", fit.ErrInvalid, part.Segment)
	case part.Segment > 0 && part.Within == "":
		return fmt.Errorf("%w Segment %d: Within must name the level that contains each segment", fit.ErrInvalid, part.Segment)
	case len(part.Survivors) > part.Count:
		return fmt.Errorf("%w Survivors: got %d entries for %d ranks, expected at most one per rank", fit.ErrInvalid, len(part.Survivors), part.Count)
	case p.clusterState().Shape(state.Handle(part.Shape)) == nil:
		return fmt.Errorf("shape: %w", fit.ErrStale)
	}
	for rank, node := range part.Survivors {
		if node != (fit.NodeID{}) && p.clusterState().NodeIndex(state.Handle(node)) == state.None {
			return fmt.Errorf("survivor of rank %d: %w", rank, fit.ErrStale)
		}
	}
	_, err := p.fabric.depthOf(part.Within)
	return err
}

func (p *Placer) groupParts(g *Gang) {
	p.groups = p.groups[:0]
	for i := range g.Parts {
		part := &g.Parts[i]
		pending := int64(part.countPending(0, part.Count))
		if pending == 0 {
			continue
		}
		if gr := p.groupOf(g, i); gr != nil {
			gr.count += pending
			continue
		}
		gr := p.addGroup(part.Shape)
		gr.part, gr.count = i, pending
		if part.Within != "" {
			gr.segment = int64(part.segmentSize())
			gr.segmentLevel, _ = p.fabric.depthOf(part.Within)
		}
	}
}

// addGroup appends a group, and reuses the columns of one that was there before.
func (p *Placer) addGroup(s fit.Shape) *memberGroup {
	p.groups = slices.Grow(p.groups, 1)[:len(p.groups)+1]
	gr := &p.groups[len(p.groups)-1]
	gr.shape, gr.segment, gr.segmentLevel, gr.pinned = p.clusterState().Shape(state.Handle(s)), 0, 0, gr.pinned[:0]
	return gr
}

func (p *Placer) groupOf(g *Gang, part int) *memberGroup {
	for i := range p.groups {
		if p.groups[i].containsPart(g, part) {
			return &p.groups[i]
		}
	}
	return nil
}

// countRunningMembers records the domains of the running members, and pins the pending members of
// their segments to those domains. It returns a rejection if the running members already violate a
// level.
func (p *Placer) countRunningMembers(g *Gang) Refusal {
	p.hosts, p.runningCounts = p.hosts[:0], p.runningCounts[:0]
	apart := Refusal{Cause: CauseSurvivorsApart}
	for i := range p.groups {
		apart.Needs += int(p.groups[i].count)
	}
	for i := range g.Parts {
		part := &g.Parts[i]
		level, _ := p.fabric.depthOf(part.Within)
		for lo := 0; lo < len(part.Survivors); lo += part.segmentSize() {
			hi, firstHost := min(lo+part.segmentSize(), part.Count), len(p.hosts)
			for _, node := range part.Survivors[lo:min(hi, len(part.Survivors))] {
				if node != (fit.NodeID{}) {
					p.hosts = append(p.hosts, p.hostIndex[node.Index()])
				}
			}
			if !p.shareDomain(p.hosts[firstHost:], level) {
				apart.Part, apart.Level = i, part.Within
				return apart
			}
			if pending := part.countPending(lo, hi); level > 0 && pending > 0 && pending < hi-lo {
				gr := p.groupOf(g, i)
				if len(gr.pinned) == 0 {
					gr.pinned = p.zeroColumn(gr.pinned)
				}
				p.tree.Add(gr.pinned, p.tree.Above(p.hosts[firstHost], level), int64(pending))
			}
		}
	}
	if !p.shareDomain(p.hosts, p.required) {
		apart.Part, apart.Level = -1, g.Required
		return apart
	}
	if len(p.hosts) > 0 {
		p.runningCounts = p.zeroColumn(p.runningCounts)
	}
	for _, host := range p.hosts {
		p.tree.Add(p.runningCounts, host, 1)
	}
	return Refusal{}
}

// shareDomain reports whether one domain of level contains all hosts.
func (p *Placer) shareDomain(hosts []int32, level int) bool {
	return len(hosts) == 0 || p.tree.Above(slices.Min(hosts), level) == p.tree.Above(slices.Max(hosts), level)
}

package interpod

import (
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
)

// ExclusiveGroups finds the groups of shapes whose only inter-pod rule is "at most one member per
// node", and which no other rule counts. That is the most common use of anti-affinity, and a search
// can enforce it without a countTable. The zero value is ready to use.
type ExclusiveGroups struct {
	groupByShape     []int32 // by shape: 1 + the index of its only term, or 0
	isRead, isShared []bool  // by term: some rule reads it; it involves more than one group
}

// A ShapeRole says how a shape takes part in a search.
type ShapeRole uint8

// The roles.
const (
	RoleUnused    ShapeRole = iota // the shape is not placed and will not be
	RoleEnforcing                  // the shape obeys anti-affinity
	RoleExempt                     // the shape skips anti-affinity
)

// Find computes the group of every shape, given each shape's role. A term qualifies only if each
// node has a distinct value of its topology key, where nodes is the node count. If onlyKey is not
// empty, the key must also equal it.
func (g *ExclusiveGroups) Find(r *Index, x *match.Index, nodes int, onlyKey string, roles []ShapeRole) {
	g.groupByShape = containers.Zeroed(g.groupByShape, len(roles))
	g.isRead, g.isShared = containers.Zeroed(g.isRead, len(r.terms)), containers.Zeroed(g.isShared, len(r.terms))
	for shape, p := range roles {
		if p == RoleUnused {
			continue
		}
		s := r.rules[shape]
		if p == RoleEnforcing && len(s.anti) == 1 && s.anti[0].matchesSelf && len(s.ports)+len(s.affinity)+len(s.hard) == 0 {
			t := r.terms[s.anti[0].term]
			if key := x.Key(t.key); key.Unique() && key.NodeCount() == nodes && (onlyKey == "" || t.keyName == onlyKey) {
				g.groupByShape[shape], g.isRead[s.anti[0].term] = int32(1+s.anti[0].term), true
				continue
			}
		}
		for _, uses := range [...][]termRef{s.ports, s.affinity, s.anti} {
			for _, u := range uses {
				g.isRead[u.term], g.isShared[u.term] = true, true
			}
		}
		for _, c := range s.hard {
			g.isRead[c.term], g.isShared[c.term] = true, true
		}
	}
	for shape, p := range roles {
		if p == RoleUnused {
			continue
		}
		own := int(g.groupByShape[shape]) - 1
		for term := range r.matchGraph.Neighbors(containers.Left, shape) {
			if g.isRead[term] && term != own {
				g.isShared[term] = true
				if own >= 0 {
					g.isShared[own] = true
				}
			}
		}
	}
}

// Of returns a positive number for a shape's group, or 0 if it is in none.
func (g *ExclusiveGroups) Of(shape int) int32 {
	if group := g.groupByShape[shape]; group > 0 && !g.isShared[group-1] {
		return group
	}
	return 0
}

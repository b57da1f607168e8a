package timeline

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

// A gangFilter is the scratch space of Best and placeGang.
type gangFilter struct {
	shapes  []*state.Shape // by part
	blocked []bitset.Set   // by part; parts with one shape share the first part's set
	allow   func(fit.Shape, fit.NodeID) bool
	allowed state.NodeSet
	mask    bitset.Set
	counts  state.Counts
	order   []int32
	terms   []int32
}

// isPendingAt reports whether h may start after work that starts at the given time. A hold that is
// due has not started, or it would have been cancelled.
func (t *Timeline) isPendingAt(h *hold, at int64) bool {
	return h.start > at || at == t.now || h.start == at && h.isAfterIgnored
}

// mayInteract reports whether placing s can make h violate an inter-pod rule.
func (t *Timeline) mayInteract(s *state.Shape, h *hold, node int) bool {
	rules, labels := t.cluster.InterPodIndex(), t.cluster.MatchIndex()
	return h.shape != nil && t.cluster.Shape(h.shape.Handle) != nil &&
		(rules.ConflictsWith(labels, s.ID, node, h.shape.ID, node) || rules.ConflictsWith(labels, s.ID, node, h.shape.ID, state.None) || t.endsFirstPodException(s, h))
}

// endsFirstPodException reports whether s matches the affinity terms of h, which h matches too.
// Such a hold may have relied on being the first pod to match them, which can go anywhere.
func (t *Timeline) endsFirstPodException(s *state.Shape, h *hold) bool {
	rules := t.cluster.InterPodIndex()
	return rules.MatchesAffinity(s.ID, h.shape.ID) && rules.MatchesAffinity(h.shape.ID, h.shape.ID)
}

// sharesNUMANodes reports whether s could change the NUMA alignment of h on node, or the reverse.
// Alignment depends on the order of arrivals, so s is kept off the node until h has started.
func (t *Timeline) sharesNUMANodes(s *state.Shape, h *hold, node int) bool {
	return h.shape != nil && s.NeedsGrant && h.shape.NeedsGrant && (s.HasNUMA || h.shape.HasNUMA) && t.cluster.NUMA().Spec(node) != nil
}

func (t *Timeline) hasInterPodEffect(s *state.Shape) bool {
	return t.cluster.InterPodIndex().HasOrMatchesTerms(s.ID) || len(s.Spec.Relations.Ports) > 0
}

// findConflicts sets blocked to the nodes on which s, running in w, could make a pending hold
// violate an inter-pod rule or its NUMA alignment. For a spread constraint that is the hold's whole
// domain.
func (t *Timeline) findConflicts(blocked *bitset.Set, s *state.Shape, w window) {
	c := t.cluster
	blocked.Reset(len(c.LiveNodes()))
	if !t.hasInterPodEffect(s) && (!s.NeedsGrant || !t.hasNUMAHolds) {
		return
	}
	rules, labels := c.InterPodIndex(), c.MatchIndex()
	for holdNode, h := range t.allHolds {
		if !h.overlaps(w) || !t.isPendingAt(h, w.start) {
			continue
		}
		if t.sharesNUMANodes(s, h, holdNode) {
			blocked.Add(holdNode)
		}
		if !t.mayInteract(s, h, holdNode) {
			continue
		}
		if rules.ConflictsWith(labels, s.ID, holdNode, h.shape.ID, holdNode) {
			blocked.Add(holdNode)
		}
		terms := t.gangs.terms[:0]
		if t.endsFirstPodException(s, h) {
			terms = rules.AppendAffinityTerms(terms, h.shape.ID)
			t.gangs.terms = terms
		} else if !rules.ConflictsWith(labels, s.ID, holdNode, h.shape.ID, state.None) {
			continue
		}
		for node := range c.LiveNodes().All() {
			if !blocked.Has(node) && (rules.ConflictsWith(labels, s.ID, node, h.shape.ID, holdNode) ||
				slices.ContainsFunc(terms, func(term int32) bool { return !rules.SameDomain(labels, int(term), node, holdNode) })) {
				blocked.Add(node)
			}
		}
	}
}

// Best returns the best pick of placer p for work that starts now and delays no reservation.
func (t *Timeline) Best(p *score.Placer, shape fit.Shape, l fit.Lifetime) (fit.Pick, bool) {
	c, f, s := t.cluster, &t.gangs, t.cluster.Shape(state.Handle(shape))
	t.intersectFilter(p.Filter())
	defer p.SetFilter(t.placerFilter)
	p.SetFilter(t.filter)
	pick, ok := p.Best(shape)
	if !ok || s == nil || len(t.reservations) == 0 {
		return pick, ok && s != nil
	}
	t.beginQuery(l.Start)
	t.profiles.trackShape(s)
	w := t.toWindow(l)
	t.findConflicts(&f.mask, s, w)
	if pick, ok := t.admitPick(s, pick, w); ok {
		return pick, true
	}

	// The best node is reserved. Decide again without any node that is.
	for node := range t.reservedNodes.All() {
		if t.isExcludedByOneHold(s, node, w) || c.FitsLocally(s, node) && t.countSlots(s, node, w, 1) == 0 && t.capacity.isReserved {
			f.mask.Add(node)
		}
	}
	for word, live := range c.LiveNodes() {
		f.mask[word] = live &^ f.mask[word]
	}
	c.Restrict(f.mask, (*state.NodeSet)(t.filter.Nodes))
	f.allowed.AssignNodes(c, f.mask)
	clear(f.mask)
	p.SetFilter(fit.Filter{Nodes: (*fit.NodeSet)(&f.allowed), Allow: t.filter.Allow})
	if pick, ok = p.Best(shape); !ok {
		return pick, false
	}
	return t.admitPick(s, pick, w)
}

// isExcludedByOneHold is a fast path for nodes that are reserved whole. It reports whether some hold
// in w closes node, or leaves too little of its capacity for s.
func (t *Timeline) isExcludedByOneHold(s *state.Shape, node int, w window) bool {
	for h := t.firstHold[node]; h != nil; h = h.next {
		if !h.overlaps(w) {
			continue
		}
		if h.shape == nil {
			return true
		}
		for _, a := range slices.Backward(s.CheckedAmounts) {
			if t.cluster.Column(a.Resource).Capacity[node]-h.amountOf(a.Resource) < a.Value {
				return true
			}
		}
	}
	return false
}

// admitPick returns pick with devices that no reservation needs in w, or false if its node is in
// gangs.mask or lacks the capacity.
func (t *Timeline) admitPick(s *state.Shape, pick fit.Pick, w window) (fit.Pick, bool) {
	node := t.cluster.NodeIndex(state.Handle(pick.Node))
	if node == state.None || t.gangs.mask.Has(node) {
		return fit.Pick{}, false
	}
	if !t.reservedNodes.Has(node) {
		return pick, true
	}
	if t.loadCapacity(node, w); !t.capacity.isReserved {
		return pick, true
	}
	grant, ok := t.takeCopy(s, pick.GPUs)
	if !ok {
		return fit.Pick{}, false
	}
	return fit.Pick{Node: pick.Node, GPUs: grant}, true
}

// BestGang is Best for a gang.
func (t *Timeline) BestGang(p *topology.Placer, dst *topology.Result, g topology.Gang, l fit.Lifetime) error {
	t.beginQuery(l.Start)
	t.intersectFilter(p.Filter())
	defer p.SetFilter(t.placerFilter)
	if len(t.reservations) == 0 || !t.resolveShapes(g) {
		p.SetFilter(t.filter)
		return p.Best(dst, g)
	}
	return t.placeGang(t.cluster, p, dst, g, t.toWindow(l))
}

// resolveShapes sets gangs.shapes, and reports whether g has parts and all their shapes are valid.
func (t *Timeline) resolveShapes(g topology.Gang) bool {
	f := &t.gangs
	f.shapes = f.shapes[:0]
	for _, part := range g.Parts {
		s := t.cluster.Shape(state.Handle(part.Shape))
		if s == nil {
			return false
		}
		t.profiles.trackShape(s)
		f.shapes = append(f.shapes, s)
	}
	return len(f.shapes) > 0
}

// isUniform reports whether all members of g are interchangeable.
func isUniform(g topology.Gang) bool {
	return len(g.Parts) == 1 || !slices.ContainsFunc(g.Parts, func(p topology.Part) bool { return p.Shape != g.Parts[0].Shape || p.Within != "" })
}

// blockedFor returns the set of blocked nodes for shape, which some part must have.
func (f *gangFilter) blockedFor(shape state.Handle) bitset.Set {
	return f.blocked[slices.IndexFunc(f.shapes, func(s *state.Shape) bool { return s.Handle == shape })]
}

func (t *Timeline) isAllowedForGang(s fit.Shape, n fit.NodeID) bool {
	return !t.gangs.blockedFor(state.Handle(s)).Has(n.Index()) && (t.filter.Allow == nil || t.filter.Allow(s, n))
}

// placeGang places g for window w with placer p, whose cluster c is in the state expected at
// w.start. It must follow resolveShapes.
func (t *Timeline) placeGang(c *state.Cluster, p *topology.Placer, dst *topology.Result, g topology.Gang, w window) error {
	f := &t.gangs
	useSlots := isUniform(g) && !c.NUMA().Constrains(f.shapes[0]) && c.CountCopiesByNode(&f.counts, f.shapes[0], 0)
	containers.Resize(&f.blocked, len(f.shapes))
	for i, s := range f.shapes {
		if slices.Index(f.shapes, s) < i {
			continue
		}
		t.findConflicts(&f.blocked[i], s, w)
		for node := range t.reservedNodes.All() {
			if useSlots {
				limit := min(int(f.counts.Copies[node]), countPending(g))
				if count := t.countSlots(s, node, w, limit); count < limit {
					f.counts.Copies[node] = int32(count)
				}
			} else if t.countSlots(s, node, w, 1) == 0 {
				f.blocked[i].Add(node)
			}
		}
	}
	// A search cannot limit the members per node. Where they exceed a node's capacity in the
	// window, assignDevices blocks the node, and the search is repeated.
	for isFirst := true; ; isFirst = false {
		var err error
		if useSlots {
			for node := range f.blocked[0].All() {
				f.counts.Copies[node] = 0
			}
			p.SetFilter(t.filter)
			err = p.BestFromSlots(dst, g, f.counts.Copies)
		} else {
			p.SetFilter(fit.Filter{Nodes: t.filter.Nodes, Allow: f.allow})
			err = p.Best(dst, g)
		}
		dst.Proven = dst.Proven && isFirst
		if err != nil {
			return err
		}
		if slices.ContainsFunc(dst.Members, func(m topology.Member) bool { return t.cluster.NodeIndex(state.Handle(m.Pick.Node)) == state.None }) {
			return fmt.Errorf("repack: the placer chose a node that the timeline's cluster lacks: %w", fit.ErrStale)
		}
		if t.assignDevices(dst.Members, w) {
			return nil
		}
	}
}

// assignDevices gives members devices that are free throughout w, and reports whether all fit. It
// adds the node of each member that does not fit to that member's blocked set.
func (t *Timeline) assignDevices(members []topology.Member, w window) bool {
	f := &t.gangs
	f.order = f.order[:0]
	for i := range members {
		f.order = append(f.order, int32(i))
	}
	slices.SortFunc(f.order, func(a, b int32) int {
		return cmp.Or(members[a].Pick.Node.Index()-members[b].Pick.Node.Index(), int(a-b))
	})
	allFit, loaded := true, state.None
	for _, i := range f.order {
		m := &members[i]
		node, s := m.Pick.Node.Index(), f.shapes[m.Part]
		if node != loaded {
			t.loadCapacity(node, w)
			loaded = node
		}
		var ok bool
		if m.Pick.GPUs, ok = t.takeCopy(s, m.Pick.GPUs); !ok {
			f.blockedFor(s.Handle).Add(node)
			allFit = false
		}
	}
	return allFit
}

// countPending returns the number of members of g that are not running.
func countPending(g topology.Gang) (count int) {
	for _, part := range g.Parts {
		count += part.Count
		for _, node := range part.Survivors {
			if node != (fit.NodeID{}) {
				count--
			}
		}
	}
	return count
}

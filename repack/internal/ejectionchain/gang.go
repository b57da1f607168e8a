package ejectionchain

import (
	"cmp"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/builder"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/topology"
)

// A gangGoal finds a node for every member of a gang. It chooses a domain for the gang, a domain
// for each segment and a slot for each member, in ascending order of lower bound, and has the
// search clear the slot.
type gangGoal struct {
	search  *Search
	placer  *topology.Placer
	direct  topology.Result
	builder builder.Builder

	parts          []part
	segments       []segment
	required       levelConstraint
	members        []ordering.Member // in the order in which they are placed
	best           []ordering.Member // members, as of the search's best plan
	placed         []ordering.Member // members, as the last simulation placed them
	cursor         cursor
	memberAdvances int64 // how many times the search has advanced to another member
	segmentStarts  int64 // how many times a segment has been started
	budget         int64
	hasCosts       bool // some slot has a nonzero cost
	bound          int  // a lower bound on the moves of any plan

	slots     []slot // all slots, followed by a stack of the lists in use
	slotCount int    // the number of slots, without the stack
	taken     []bool // by slot.id
	domains   []int32
	conflicts []int32
	options   []domainOption
	sums      []domainOption

	found      []topology.Domain
	priorities []int
	totals     []float64
}

type part struct {
	shape          *state.Shape
	index          int // in the gang
	count          int // members still to place
	conflictRange  [2]int
	orderDependent bool // the order of its members matters
}

// A levelConstraint keeps members in one domain of a level.
type levelConstraint struct {
	level  int   // the offset of its nodes' domains in gangGoal.domains, or state.None for no constraint
	count  int   // the number of domains
	domain int32 // the domain of the running members, or state.None
}

// A segment is the members of one topology segment, or of a part that has no segments.
type segment struct {
	part       int
	first, end int // in gangGoal.members
	within     levelConstraint
}

// A cursor is the search's position in the gang.
type cursor struct {
	segment, member int
	lo, hi          int           // the slots of the gang's domain
	next, end       int           // the slots that the segment's next member may take
	cleared         clearingBound // for the segment's members so far
}

func (s *gangGoal) reset(k *Search, g topology.Gang, priority int) {
	st := k.trialState()
	s.search, s.parts, s.segments, s.members = k, s.parts[:0], s.segments[:0], s.members[:0]
	s.domains = s.domains[:0]
	k.found = false
	for i, p := range g.Parts {
		shape := st.Shape(state.Handle(p.Shape))
		s.parts = append(s.parts, part{shape: shape, index: i, orderDependent: shape.IsOrderDependent()})
	}
	// Parts with required affinity go last. Otherwise the largest goes first.
	slices.SortStableFunc(s.parts, func(a, b part) int {
		return cmp.Or(cmp.Compare(len(a.shape.Spec.Relations.Affinity), len(b.shape.Spec.Relations.Affinity)),
			cmp.Compare(k.snap.ShapeSize(b.shape), k.snap.ShapeSize(a.shape)))
	})
	s.required = s.constraintAt(g.Required)
	for i := range s.parts {
		s.addSegments(i, &g.Parts[s.parts[i].index], priority)
	}
	s.listSlots()
}

// constraintAt indexes the domains of level, which the placer has validated.
func (s *gangGoal) constraintAt(level string) levelConstraint {
	if level == "" {
		return levelConstraint{level: state.None, count: 1, domain: state.None}
	}
	s.found, _ = s.placer.AppendDomains(s.found[:0], level, fit.Shape{})
	t, span := levelConstraint{len(s.domains), len(s.found), state.None}, s.search.trialState().NodeSpan()
	s.domains = slices.Grow(s.domains, span)[:t.level+span]
	for d := range s.found {
		for _, id := range s.found[d].Nodes {
			s.domains[t.level+id.Index()] = int32(d)
		}
	}
	return t
}

func (s *gangGoal) domainOf(t levelConstraint, node int32) int32 {
	if t.level == state.None {
		return 0
	}
	return s.domains[t.level+int(node)]
}

func (s *gangGoal) addSegments(i int, spec *topology.Part, priority int) {
	within, size := s.constraintAt(spec.Within), spec.Count
	if spec.Within != "" && spec.Segment > 0 {
		size = min(size, spec.Segment)
	}
	for first := 0; first < spec.Count; first += size {
		r := segment{part: i, first: len(s.members), within: within}
		for rank := first; rank < min(first+size, spec.Count); rank++ {
			if rank < len(spec.Survivors) && spec.Survivors[rank] != (fit.NodeID{}) {
				node := int32(spec.Survivors[rank].Index())
				r.within.domain, s.required.domain = s.domainOf(within, node), s.domainOf(s.required, node)
				s.search.pinRunningMembers(s.parts[i].shape, int(node))
			} else {
				s.members = append(s.members, ordering.Member{Part: s.parts[i].index, Rank: rank, Shape: spec.Shape, Priority: priority})
			}
		}
		r.end = len(s.members)
		if r.end > r.first {
			s.segments = append(s.segments, r)
			s.parts[i].count += r.end - r.first
		}
	}
}

// pinRunningMembers pins the placements of s on node, and their groups, because one of them is a
// running member of the gang and must stay.
func (k *Search) pinRunningMembers(s *state.Shape, node int) {
	c := k.snap
	for item := range c.State().PlacementsOn(node) {
		if c.State().ShapeOf(item) == s && !c.Items[item].Daemon {
			for member := c.FirstOfUnit(item); member != state.None; member = c.NextOfUnit(member) {
				it := &c.Items[member]
				it.PinCause, it.Preemptible = cmp.Or(it.PinCause, snapshot.CausePinned), false
			}
		}
	}
}

// runRound runs one round of the search over the domains of the gang's required level.
func (s *gangGoal) runRound() {
	s.slots, s.options = s.slots[:s.slotCount], s.options[:0]
	s.listOptions(s.required, 0, s.slotCount, state.None, 0)
	for i, end := 0, len(s.options); i < end && !s.search.isOutOfWork(); i++ {
		o := s.options[i]
		if s.search.exceedsBound(s.search.lowerBound(o.bound)) {
			continue
		}
		s.pushSlots(s.required, o.domain, 0, s.slotCount, state.None)
		s.cursor = cursor{segment: -1, lo: s.slotCount, hi: len(s.slots)}
		s.search.deadline = s.search.Used + s.search.attemptBudget()
		s.advanceMember()
		s.slots = s.slots[:s.slotCount]
	}
}

// advanceMember continues with the next member. It is called when every ejected item is placed.
func (s *gangGoal) advanceMember() {
	was := s.cursor
	if was.member == len(s.members) {
		s.search.completeBranch()
		return
	}
	s.memberAdvances++
	if was.segment < 0 || was.member == s.segments[was.segment].end {
		s.startSegment(was.segment + 1)
	} else {
		s.placeNext()
	}
	s.cursor = was
}

// startSegment tries each domain that could hold segment i.
func (s *gangGoal) startSegment(i int) {
	k, r, at := s.search, s.segments[i], s.cursor
	s.segmentStarts++
	base, top, deadline, started := len(s.options), len(s.slots), k.deadline, s.segmentStarts
	s.listOptions(r.within, at.lo, at.hi, r.part, r.end-r.first)
	for j, end := base, len(s.options); j < end && !k.isOutOfWork(); j++ {
		o := s.options[j]
		if k.exceedsBound(k.lowerBound(o.bound)) {
			continue
		}
		if (s.segmentStarts != started || k.found && i > 0) && k.isPastDeadline() {
			break
		}
		s.pushSlots(r.within, o.domain, at.lo, at.hi, r.part)
		for _, sl := range s.slots[top : top+r.end-r.first] {
			k.reserved.Put(int(sl.node), len(s.members) > 1)
		}
		s.cursor = cursor{segment: i, member: at.member, lo: at.lo, hi: at.hi, next: top, end: len(s.slots)}
		s.placeNext()
		for _, sl := range s.slots[top : top+r.end-r.first] {
			k.reserved.Put(int(sl.node), k.sequencer.CordonedNodes().Has(int(sl.node)))
		}
		s.slots, k.deadline = s.slots[:top], deadline
	}
	s.options = s.options[:base]
}

// placeNext tries the slots for the next member. Identical members take slots in order, so that
// each set of slots is tried once.
func (s *gangGoal) placeNext() {
	k, at := s.search, s.cursor
	r := &s.segments[at.segment]
	p, left, deadline, reached := &s.parts[r.part], r.end-at.member, k.deadline, s.memberAdvances
	for i := at.next; i+left <= at.end || p.orderDependent && i < at.end; i++ {
		sl := s.slots[i]
		if s.taken[sl.id] || sl.previous != state.None && !s.taken[sl.previous] {
			continue
		}
		s.cursor = at
		if !p.orderDependent {
			lowerBound := k.lowerBound(at.cleared.plus(s.slots[i+left-1].sum.minus(sl.sum)).plus(sl.bound))
			if k.found && !lowerBound.less(k.bestDisruption) {
				break // the later slots have no lower bounds
			}
			if lowerBound.moves > k.maxMoves && (left == 1 || !s.hasCosts) {
				continue
			}
			s.cursor.next, s.cursor.cleared = i+1, at.cleared.plus(sl.bound)
		}
		// Once a slot has led to the next member, trying other slots is backtracking.
		k.deadline = deadline
		if k.isOutOfWork() || s.memberAdvances != reached && k.isPastDeadline() || k.exceedsBound(k.disruption) {
			break
		}
		node := int(sl.node)
		wasCordoned, wasReserved := k.sequencer.CordonedNodes().Has(node), k.reserved.Has(node)
		s.taken[sl.id], k.deadline = true, k.Used+k.attemptBudget()
		k.sequencer.SetCordoned(node, true)
		k.reserved.Add(node)
		k.tryNode(incomingItem{shape: p.shape, node: node, copies: 1, move: state.None}, s.conflicts[p.conflictRange[0]:p.conflictRange[1]])
		s.taken[sl.id] = false
		k.sequencer.SetCordoned(node, wasCordoned)
		k.reserved.Put(node, wasReserved)
	}
	s.cursor, k.deadline = at, deadline
}

// placeMember places the next member on node, which it fits, and continues the search.
func (s *gangGoal) placeMember(node int) {
	st, m := s.search.trialState(), &s.members[s.cursor.member]
	checkpoint := st.Checkpoint()
	shape := st.Shape(state.Handle(m.Shape))
	if p, err := st.AddPlacement("", shape, node, gpu.Grant{}); err == nil {
		m.Pick = fit.Pick{Node: fit.NodeID(st.NodeHandle(node)), GPUs: st.GrantOf(p)}
		s.cursor.member++
		s.search.advanceFrom(shape, node)
		s.cursor.member--
	}
	st.Rollback(checkpoint)
}

// membersFit places the members in the sequencer's cluster, and reports whether all fit.
func (s *gangGoal) membersFit() bool {
	s.placed = append(s.placed[:0], s.members...)
	for i := range s.placed {
		if m := &s.placed[i]; s.search.sequencer.Place(m) != (ordering.Rejection{}) {
			// The moves may have taken other devices than the search expected.
			m.Pick.GPUs = (gpu.Grant{})
			if s.search.sequencer.Place(m) != (ordering.Rejection{}) {
				return false
			}
		}
	}
	return true
}

// recordBest is called when the last simulated plan becomes the best.
func (s *gangGoal) recordBest() {
	s.best = append(s.best[:0], s.members...)
	s.search.Limit = min(s.search.Limit, s.budget)
}

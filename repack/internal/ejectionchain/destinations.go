package ejectionchain

import (
	"cmp"
	"slices"

	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
)

// relocateItem tries destinations for the ejected item e, and continues the search from each: first
// the feasible nodes, and then the nodes that extend the chain by one link.
func (k *Search) relocateItem(e incomingItem) {
	if !k.sequencer.ChoosesDestinations() {
		// In an evict-only plan, a feasible node only indicates that the scheduler will find one.
		k.tryNodes(e, k.listFeasibleNodes(e), 1)
		return
	}
	breadth := k.roundBreadth()
	if k.constrainsOthers(e) {
		breadth *= constrainingBreadthFactor
	}
	k.truncated = k.tryNodes(e, k.listFeasibleNodes(e), breadth) || k.truncated
	if k.exceedsBound(k.disruption.plus(0, 1)) {
		return
	}
	if e.depth > k.round || k.isPastDeadline() {
		k.truncated = true
		return
	}
	k.truncated = k.tryNodes(e, k.listFullNodes(e), breadth) || k.truncated
}

// maxReroutes is how many times the blocked moves may get new destinations. Each attempt leaves far
// fewer blocked moves, and costs a full ordering.
const maxReroutes = 4

// retryOrdering modifies the moves of the branch, which could not be ordered, and tries again.
func (k *Search) retryOrdering() {
	k.blocked = append(k.blocked[:0], k.sequencer.Blocked...)
	assignment := &k.path
	for try := 0; try < maxReroutes && k.rerouteBlocked(assignment); try++ {
		assignment = &k.rerouted
		if k.offerAssignment(assignment) {
			return
		}
	}
	k.sequencer.UndoOrder()
	k.breakDeadlock()
}

// rerouteBlocked sets k.rerouted to t, with each blocked move placed last and sent to a node that
// accepts it then. Spread depends on the order of moves, which the search ignores, so a few of
// thousands of moves are always rejected.
func (k *Search) rerouteBlocked(t *snapshot.Assignment) bool {
	q, st := k.sequencer, k.sequencer.State()
	if len(q.Blocked) == 0 || k.Cancelled() {
		return false
	}
	k.rerouted.CopyFrom(t)
	last := slices.MaxFunc(t.Moves, func(a, b snapshot.Relocation) int { return cmp.Compare(a.Rank, b.Rank) }).Rank
	for _, item := range q.Blocked {
		if slices.ContainsFunc(q.Done, func(s ordering.Step) bool { return s.Item == item }) {
			return false // it has moved, but leaves an affinity dependent without a target
		}
		it := &k.snap.Items[item]
		s := ordering.Step{Item: item, From: int32(st.NodeOf(int(item))), StopFirst: it.StopFirst}
		if it.Group != 0 || t.Moves[q.MoveOf[item]].To == snapshot.Preempted || !st.InterPodIndex().HasActiveRules(q.Shape(&s).ID) || !k.startAnywhere(&s) {
			return false
		}
		q.EndWave([]ordering.Step{s})
		last++
		k.rerouted.Moves[q.MoveOf[item]] = snapshot.Relocation{Item: item, To: s.To, Devices: s.Devices, Rank: last}
	}
	return true
}

func (k *Search) startAnywhere(s *ordering.Step) bool {
	for node := range k.sequencer.State().LiveNodes().All() {
		k.Used += listWork
		k.consumeCheckWork(k.sequencer.Shape(s))
		if k.PollContext() {
			break
		}
		s.To = int32(node)
		if s.To != s.From && !k.sequencer.CordonedNodes().Has(node) && k.sequencer.StartOne(s) == (ordering.Rejection{}) {
			return true
		}
	}
	return false
}

// breakDeadlock handles moves that wait for each other's capacity. It ejects one more item from the
// destination of one of them.
func (k *Search) breakDeadlock() {
	base := len(k.choices)
	for _, m := range k.path.Moves {
		if m.To == snapshot.Preempted || !slices.Contains(k.blocked, m.Item) {
			continue
		}
		for p := range k.trialState().PlacementsOn(int(m.To)) {
			if ch := (choice{id: int32(p)}); k.isEjectable(p) && !slices.Contains(k.choices[base:], ch) {
				k.choices = append(k.choices, ch)
			}
		}
	}
	for i, end := base, len(k.choices); i < end; i++ {
		if k.deadlocks >= k.round || k.isPastDeadline() {
			k.truncated = true
			break
		}
		k.deadlocks++
		k.ejectAndAdvance(int(k.choices[i].id), k.deadlocks)
		k.deadlocks--
	}
	k.choices = k.choices[:base]
}

// findPlacedMemberNode returns the destination of an already placed member of e's group, if the
// group must stay within a topology level. Otherwise it returns state.None.
func (k *Search) findPlacedMemberNode(e incomingItem) int {
	c := k.snap
	group := c.Items[k.path.Moves[e.move].Item].Group
	if group == 0 || c.Groups[group].MaxDistance == snapshot.NoDistanceLimit {
		return state.None
	}
	size := int(c.Groups[group].Size) // a group's moves are adjacent
	for _, m := range k.path.Moves[max(int(e.move)-size, 0):min(int(e.move)+size, len(k.path.Moves))] {
		if c.Items[m.Item].Group == group && m.To != snapshot.Preempted {
			return int(m.To)
		}
	}
	return state.None
}

// constrainsOthers reports whether other items must follow e to its destination: its affinity
// dependents, or the rest of its group.
func (k *Search) constrainsOthers(e incomingItem) bool {
	group := k.snap.Items[k.path.Moves[e.move].Item].Group
	if group != 0 && k.snap.Groups[group].MaxDistance != snapshot.NoDistanceLimit && k.findPlacedMemberNode(e) == state.None {
		return true
	}
	return k.snap.IsAffinityTarget(e.shape)
}

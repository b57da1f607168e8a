package ejectionchain

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
)

// itemWork is what the default budget adds for each item and node: about ten times the work of
// listing it, so that preparation never dominates the search.
const itemWork = 500

// runRounds runs rounds until one is exhaustive, and reports whether it had to stop earlier. To
// find a first plan, the greedy round may use the default budget even if the caller's is smaller.
// With a budget of 1, which asks for the first plan, so may the later rounds.
func (s *gangGoal) runRounds() (truncated bool) {
	k := s.search
	defaultWork := baseWork + itemWork*int64(len(k.snap.Items)+len(k.snap.Nodes)) + int64(len(s.members))*k.memberWork()
	s.budget = k.Used + min(cmp.Or(k.snap.Options.Work, defaultWork), math.MaxInt64/4)
	k.found, k.Limit = false, max(s.budget, k.Used+defaultWork)
	for k.round = 0; !k.isOutOfWork(); k.round++ {
		k.truncated, k.deadline = false, k.Used+k.attemptBudget()
		s.runRound()
		if !k.truncated {
			return false
		}
		if k.snap.Options.Work > 1 {
			k.Limit = s.budget
		}
	}
	return true
}

// memberWork returns the approximate work of clearing one node.
func (k *Search) memberWork() int64 {
	c := k.snap
	return int64(len(c.Items)/max(c.State().NodeCount(), 1)+1) * (8*(placeWork+k.snap.MaxExtraWork().Place) + int64(len(c.Nodes))*listWork/2 + 3*k.snap.MaxExtraWork().Filter)
}

// searchVictims finds by bisection the lowest priority up to which preemption is enough, and leaves
// the best plan for it in the search. pending is the priority of the pending work.
func (s *gangGoal) searchVictims(pending int) (truncated bool) {
	k := s.search
	s.priorities = s.priorities[:0]
	immovable := false // some possible victim cannot move
	for item := range k.snap.Items {
		it := &k.snap.Items[item]
		if it.Priority >= pending || !isPreemptible(k.snap, item) {
			continue
		}
		immovable = immovable || !it.Movable()
		if n := len(s.priorities); n == 0 || s.priorities[n-1] != it.Priority {
			s.priorities = append(s.priorities, it.Priority)
		}
	}
	slices.Sort(s.priorities)
	s.priorities = slices.Compact(s.priorities)
	if len(s.priorities) == 0 {
		return false
	}
	found := false
	k.permissions.preempt, k.permissions.minPriority, k.permissions.priorityLimit = true, s.priorities[0], pending
	if immovable {
		s.listSlots()
	}
	// The search with all priorities comes first: if it fails, so would the others.
	for lo, hi, try := 0, len(s.priorities), len(s.priorities)-1; lo < hi && !k.Cancelled(); try = (lo + hi) / 2 {
		k.permissions.priorityLimit = s.priorities[try] + 1
		k.resetDeficits(s.totals)
		truncated = s.runRounds() || truncated
		if !k.found {
			lo = try + 1
			continue
		}
		highest := s.priorities[0]
		for _, move := range k.best.Moves {
			if move.To == snapshot.Preempted {
				highest = max(highest, k.snap.Items[move.Item].Priority)
			}
		}
		hi, _ = slices.BinarySearch(s.priorities, highest)
		found = true
	}
	k.found = found
	return truncated
}

// exceedsTotalCapacity reports whether the gang needs more of some resource than the whole cluster
// has free, which no move changes. It sets s.totals to the gang's total request.
func (s *gangGoal) exceedsTotalCapacity() bool {
	st := s.search.trialState()
	s.totals = containers.Zeroed(s.totals, st.ResourceSpan())
	for _, p := range s.parts {
		for _, need := range p.shape.CheckedAmounts {
			s.totals[need.Resource] += float64(float64(need.Value) * float64(p.count))
		}
	}
	for resource, total := range s.totals {
		if total > 0 && s.search.snap.TotalAvailable(resource) < total*(1-1e-12) {
			return s.search.snap.ConservesCapacity()
		}
	}
	return false
}

// explainFailure adds to dst a reason for each node that is large enough for a member but cannot
// take one now.
func (s *gangGoal) explainFailure(dst *ordering.Plan) {
	k, c := s.search, s.search.snap
	st := c.State()
	k.permissions.preempt = false // the causes describe moves only
	for node := range st.LiveNodes().All() {
		k.Used += int64(st.PlacementCountOn(node)) * listWork
		if k.PollContext() {
			break
		}
		for i := range s.parts {
			e := incomingItem{shape: s.parts[i].shape, node: node, copies: 1, move: state.None}
			if reason := s.findBlockingReason(e); reason.Cause != 0 {
				dst.SkippedNodes = append(dst.SkippedNodes, ordering.SkippedNode{Node: int32(node), Reason: reason})
				break
			}
		}
	}
	k.choices = k.choices[:0]
}

func (s *gangGoal) findBlockingReason(e incomingItem) snapshot.Reason {
	k, c := s.search, s.search.snap
	st := k.trialState()
	k.choices = k.choices[:0]
	for item := range st.PlacementsOn(e.node) {
		if !c.Items[item].Daemon {
			k.choices = append(k.choices, choice{id: int32(item)})
		}
	}
	all := state.ExcludedPlacements{Len: len(k.choices), At: func(i int) int { return int(k.choices[i].id) }}
	if k.fitsNow(e) || st.CheckWithout(e.shape, e.node, 0, all) != 0 || !c.Permits(fit.Shape(e.shape.Handle), e.node) {
		return snapshot.Reason{}
	}
	pinned, unplaceable := snapshot.Reason{}, snapshot.Reason{Cause: snapshot.CauseNotFound}
	for _, ch := range k.choices {
		switch item := int(ch.id); {
		case !k.removalHelps(e, item):
		case c.Items[item].PinCause != 0:
			pinned = snapshot.Reason{Cause: c.Items[item].PinCause, Item: ch.id}
		case unplaceable.Cause == snapshot.CauseNotFound && k.hasNoDestination(item):
			unplaceable = snapshot.Reason{Cause: snapshot.CauseNoCapacity, Item: ch.id}
		}
	}
	if pinned.Cause != 0 && k.maxCopies(e.shape, e.node, 1, nil) == 0 {
		return pinned
	}
	if lowerBound, _ := k.minDisruption(e, k.choices); lowerBound.moves > k.maxMoves {
		return snapshot.Reason{Cause: snapshot.CauseMaxMoves}
	}
	return unplaceable
}

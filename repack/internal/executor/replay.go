package executor

import (
	"maps"
	"math/bits"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/state"
)

// sortByScarcity extrapolates from about scarcitySampleSize feasible nodes, and counts up to
// maxScarcityCopies on each.
const (
	scarcitySampleSize = 16
	maxScarcityCopies  = 1 << 20
)

// A resolvedMove is a move, and its item in the current view.
type resolvedMove struct {
	Move
	item      *item
	simulated fit.Placement // its replacement in the future copy, until the replay is rolled back
}

// A moveUnit holds the moves that start together: one, or those of a group.
type moveUnit []resolvedMove

func (u moveUnit) hasSource(n fit.NodeID) bool {
	return slices.ContainsFunc(u, func(m resolvedMove) bool { return m.item.nodeID == n })
}

// listMoves returns the moves of units, except those that have started already.
func listMoves(units []moveUnit) []Move {
	moves := make([]Move, 0, len(units))
	for _, u := range units {
		for _, m := range u {
			if !m.item.leaving {
				moves = append(moves, m.Move)
			}
		}
	}
	return moves
}

// resolveMoves looks up the items of moves, and groups them into units. It leaves out the items
// that are gone or may not move, and the groups of which a member would stay behind.
func (s *clusterSnapshot) resolveMoves(moves []Move) []moveUnit {
	units, unitOfGroup := make([]moveUnit, 0, len(moves)), map[string]int{}
	storage := make(moveUnit, len(moves))
	for k, move := range moves {
		it := s.findItem(move.ID)
		if it == nil || it.node != move.From || it.leaving || it.Daemon || s.e.pinReasons[it.ownerKey] != "" ||
			move.To != "" && (s.findPinReason(it) != "" || it.Pinned && len(s.e.active) == 0) {
			continue
		}
		i, ok := unitOfGroup[it.Group]
		if !ok {
			i, units = len(units), append(units, storage[k:k:k+1])
			if it.Group != "" {
				unitOfGroup[it.Group] = i
			}
		}
		units[i] = append(units[i], resolvedMove{Move: move, item: it})
	}
	return slices.DeleteFunc(units, func(u moveUnit) bool {
		return u[0].To != "" && slices.ContainsFunc(s.byGroup[u[0].item.Group], func(member *item) bool {
			return s.e.moveCounts[member.placementKey] == 0 && !slices.ContainsFunc(u, func(m resolvedMove) bool { return m.item == member })
		})
	})
}

// sortByScarcity returns units sorted by how many copies of their first item fit outside the goal.
// An item with few destinations should move before others take them, and one with many is the
// easiest to redirect.
func (s *clusterSnapshot) sortByScarcity(units []moveUnit) []moveUnit {
	st, copyCounts := toState(s.future), map[fit.Shape]int64{}
	var feasible bitset.Set
	var scratch state.Scratch
	stride := max(st.NodeSpan()/scarcitySampleSize, 1)
	countCopies := func(shape fit.Shape) int64 {
		st.FindFeasible(&feasible, st.Shape(state.Handle(shape)), 0, &scratch)
		sum, sampleCount := 0, 0
		for index := findNextMember(feasible, 0); index >= 0; index = findNextMember(feasible, index+stride) {
			if n := fit.NodeID(st.NodeHandle(index)); s.isDestination(shape, n) {
				sum += min(s.future.Copies(shape, n), maxScarcityCopies)
			}
			sampleCount++
		}
		return int64(sum) * int64(feasible.Len()) / int64(max(sampleCount, 1))
	}
	byCount := map[int64][]moveUnit{}
	for _, u := range units {
		shape := u[0].item.Shape
		count, ok := copyCounts[shape]
		if !ok {
			count = countCopies(shape)
			copyCounts[shape] = count
		}
		byCount[count] = append(byCount[count], u)
	}
	sorted := make([]moveUnit, 0, len(units))
	for _, count := range slices.Sorted(maps.Keys(byCount)) {
		sorted = append(sorted, byCount[count]...)
	}
	return sorted
}

// findNextMember returns the lowest member of set that is at least start, or -1.
func findNextMember(set bitset.Set, start int) int {
	for ; start < 64*len(set); start += 64 - start%64 {
		if word := set[start/64] >> (start % 64); word != 0 {
			return start + bits.TrailingZeros64(word)
		}
	}
	return -1
}

// replayToGoal replays the terminating moves and units, and rolls the replay back. It returns the
// units that succeeded, and whether all did and the pending work then fits.
func (s *clusterSnapshot) replayToGoal(units []moveUnit) (done []moveUnit, ok bool) {
	defer mustRollback(s.future, s.future.Checkpoint())
	done, failedCount := s.replayUnits(slices.Concat(s.terminating, units))
	return done, failedCount == 0 && s.placeMembers()
}

// replayHead is like replayToGoal, but returns the moves. If a goal of nodes has more than
// replayHorizon units and the first of those succeed, it returns the others unchecked.
func (s *clusterSnapshot) replayHead(units []moveUnit) (moves []Move, ok bool) {
	if len(units) > replayHorizon && len(s.e.members) == 0 {
		if done, ok := s.replayToGoal(units[:replayHorizon]); ok {
			return listMoves(append(done, units[replayHorizon:]...)), true
		}
	}
	done, ok := s.replayToGoal(units)
	return listMoves(done), ok
}

// replayUnits applies units to the future copy, and leaves them applied. A move that does not fit
// is retried after the others, and if it still does not fit, goes to its best-fit node. The result
// lists the applied units in order, with their new destinations. It overwrites the slice units.
func (s *clusterSnapshot) replayUnits(units []moveUnit) (done []moveUnit, failedCount int) {
	done = make([]moveUnit, 0, len(units))
	runPass := func(mayRedirect bool) bool {
		before := len(units)
		units = slices.DeleteFunc(units, func(u moveUnit) bool {
			applied, ok := s.applyUnit(u, mayRedirect)
			if ok {
				done = append(done, applied)
			}
			return ok
		})
		return len(units) < before
	}
	for progressed := true; progressed && len(units) > 0; {
		progressed = runPass(false) || runPass(true)
	}
	return done, len(units)
}

// applyUnit makes all of a unit's moves on the future copy, or none.
func (s *clusterSnapshot) applyUnit(u moveUnit, mayRedirect bool) (applied moveUnit, ok bool) {
	c := s.future
	checkpoint := c.Checkpoint()
	applied = slices.Clone(u)
	releaseSources := func(first bool) {
		for i := range applied {
			if m := &applied[i]; !m.item.leaving && first == (m.To == "" || s.isReleasedBeforeReplacement(m.item)) {
				mustSucceed(c.Release(m.item.placement))
			}
		}
	}
	releaseSources(true)
	for i := range applied {
		m := &applied[i]
		if m.To == "" {
			continue
		}
		to, _ := c.LookupNode(m.To)
		isPlaced := !u.hasSource(to) && !s.e.isGoal(m.To) && s.placeOnNode(c, m, to)
		hasFixedDestination := s.e.opts.Direct && m.item.leaving
		if !isPlaced && (!mayRedirect || hasFixedDestination || !s.redirectMove(u, m)) {
			mustRollback(c, checkpoint)
			return nil, false
		}
		m.item.simulated = m.simulated
	}
	releaseSources(false)
	mustSucceed(c.Commit(checkpoint))
	return applied, true
}

// placeOnNode places the replacement of m on node n of c, on the planned devices if they are free.
func (s *clusterSnapshot) placeOnNode(c *fit.Cluster, m *resolvedMove, n fit.NodeID) bool {
	shape := s.toPlannedShape(c, m.item)
	if !c.Fits(shape, n) || !s.isDestination(m.item.Shape, n) || s.exceedsColocationLimit(m.item, n) || s.exceedsUsageLimit(c, m.item, n) {
		return false
	}
	p, err := c.Place("", shape, fit.Pick{Node: n, GPUs: m.GPUs})
	if err != nil {
		p, err = c.Place("", shape, fit.Pick{Node: n})
	}
	if err == nil {
		s.recordReplacement(c, m, p)
	}
	return err == nil
}

// recordReplacement makes p, which has just been placed in c, the replacement of m.
func (s *clusterSnapshot) recordReplacement(c *fit.Cluster, m *resolvedMove, p fit.Placement) {
	toState(c).Usage().Copy(p.Index(), s.usageSource(m.item), m.item.placement.Index())
	info, _ := c.Placement(p)
	m.simulated, m.To, m.GPUs = p, c.NodeName(info.Node), info.GPUs
}

// redirectMove places the replacement of m, a move of u, on its best-fit node outside the goal.
// It fails for a group that must share a topology domain, which only a planner can choose.
func (s *clusterSnapshot) redirectMove(u moveUnit, m *resolvedMove) bool {
	if m.item.Group != "" && s.Options.Describer.DescribeGroup(m.item.Group).Within != "" {
		return false
	}
	p, ok := s.placeBestFit(s.toPlannedShape(s.future, m.item), func(n fit.NodeID) bool {
		name := s.future.NodeName(n)
		return !s.e.isGoal(name) && !s.e.hostsMember(name) && !u.hasSource(n) && s.isDestination(m.item.Shape, n) &&
			!s.exceedsColocationLimit(m.item, n) && !s.exceedsUsageLimit(s.future, m.item, n)
	})
	if ok {
		s.recordReplacement(s.future, m, p)
	}
	return ok
}

// placeBestFit places shape in the future copy, on the best-fit node for which isAllowed is true.
func (s *clusterSnapshot) placeBestFit(shape fit.Shape, isAllowed func(fit.NodeID) bool) (fit.Placement, bool) {
	s.bestFit.SetFilter(fit.Filter{Allow: func(_ fit.Shape, n fit.NodeID) bool { return isAllowed(n) }})
	pick, ok := s.bestFit.Best(shape)
	if !ok {
		return fit.Placement{}, false
	}
	p, err := s.future.Place("", shape, pick)
	return p, err == nil
}

// placeMembers places the goal's pending requests in the future copy, and reports whether all fit.
func (s *clusterSnapshot) placeMembers() bool {
	for _, member := range s.e.members {
		n, _ := s.future.LookupNode(member.Node)
		if _, err := s.future.Place("", s.Pending.Parts[member.Part].Shape, fit.Pick{Node: n}); err != nil {
			return false
		}
	}
	return true
}

// listItemsWithoutMoves returns the items on the goal's nodes that none of units moves.
func (s *clusterSnapshot) listItemsWithoutMoves(units []moveUnit) (withoutMoves []*item) {
	var moved bitset.Set
	moved.Reset(bitset.Words(len(s.items)))
	for _, u := range units {
		for i := range u {
			moved.Add(u[i].item.placement.Index())
		}
	}
	for _, node := range s.e.nodes {
		for _, it := range s.onNode[node] {
			if !moved.Has(it.placement.Index()) {
				withoutMoves = append(withoutMoves, it)
			}
		}
	}
	return withoutMoves
}

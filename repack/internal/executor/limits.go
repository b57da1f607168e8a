package executor

import (
	"slices"
)

// A limiter counts what the active moves and a batch use of the run's limits: concurrency,
// disruption budgets, the workloads' implicit budgets and the cap on draining nodes.
type limiter struct {
	s *clusterSnapshot

	// moveCount counts all moves. replacedCount leaves out preemptions, and readinessCheckedCount also the
	// other moves whose replacement need not become ready.
	moveCount, replacedCount, readinessCheckedCount int

	budgetUse     map[string]int
	evictedCounts map[*workload]int // the ready replicas that the batch evicts
	movingOwners  map[string]bool   // by item.ownerKey
	replacements  map[placementKey]bool
	draining      map[string]bool
}

// newLimiter returns a limiter that has counted the active moves.
func newLimiter(s *clusterSnapshot) *limiter {
	l := &limiter{
		s: s, budgetUse: map[string]int{}, evictedCounts: map[*workload]int{},
		movingOwners: map[string]bool{}, replacements: map[placementKey]bool{}, draining: map[string]bool{},
	}
	for node := range s.e.drainStarts {
		l.draining[node] = true
	}
	for _, m := range s.e.active {
		l.addMove(m.Move, m.ownerKey, m.budgets, !m.hasNoReplacement && !m.sourceWasUnready)
		l.replacements[m.replacement] = true
	}
	return l
}

func (l *limiter) addMove(m Move, ownerKey string, budgets []string, needsReadyReplacement bool) {
	l.moveCount++
	if m.To != "" {
		l.replacedCount++
	}
	if needsReadyReplacement {
		l.readinessCheckedCount++
	}
	l.movingOwners[ownerKey] = true
	if l.s.e.isGoal(m.From) {
		l.draining[m.From] = true
	}
	for _, name := range budgets {
		l.budgetUse[name]++
	}
}

// addUnit counts a unit that has joined the batch.
func (l *limiter) addUnit(u moveUnit) {
	for _, m := range u {
		l.addMove(m.Move, m.item.ownerKey, m.item.Budgets, m.needsReadyReplacement())
		if !m.item.Unready {
			l.evictedCounts[m.item.workload]++
		}
	}
}

// needsReadyReplacement reports whether m stops a ready item whose replacement must become ready.
func (m resolvedMove) needsReadyReplacement() bool {
	return m.To != "" && !m.item.NoReturn && !m.item.Unready
}

// allowsUnit reports whether u may start beside the moves that have been counted.
func (l *limiter) allowsUnit(u moveUnit) bool {
	return l.allowsConcurrency(u) && !l.exceedsMaxDraining(u) && !slices.ContainsFunc(u, func(m resolvedMove) bool { return !l.allowsMove(u, m) })
}

// allowsMove applies the budgets and the pins to m, a move of u.
func (l *limiter) allowsMove(u moveUnit, m resolvedMove) bool {
	if l.isBlocked(m.item, m.To == "") || m.To != "" && !l.allowsDisruption(u, m.item) {
		return false
	}
	for _, name := range m.item.Budgets {
		if l.budgetUse[name]+countMatches(u, func(other resolvedMove) bool { return slices.Contains(other.item.Budgets, name) }) > l.s.Options.Budgets[name] {
			return false
		}
	}
	// Moves off a node are wasted if another of its items cannot follow.
	return !l.s.e.isGoal(m.From) || !slices.ContainsFunc(l.s.onNode[m.From], func(it *item) bool { return l.isBlocked(it, false) })
}

// exceedsMaxDraining reports whether u would start to drain too many nodes. A group may exceed the
// limit if no other node is draining.
func (l *limiter) exceedsMaxDraining(u moveUnit) bool {
	limit, newCount := l.s.Options.MaxDraining, 0
	if limit == 0 || len(l.draining) == 0 {
		return false
	}
	for i, m := range u {
		if l.s.e.isGoal(m.From) && !l.draining[m.From] && !u[:i].hasSource(m.item.nodeID) {
			newCount++
		}
	}
	return newCount > 0 && len(l.draining)+newCount > limit
}

// allowsConcurrency applies MaxInFlight and the slow start. A run starts with one move, and allows
// one more for each move that has completed. Only a replacement that was seen ready raises the
// limit on readinessCheckedCount. A group that exceeds a limit moves alone.
func (l *limiter) allowsConcurrency(u moveUnit) bool {
	e := l.s.e
	switch {
	case l.moveCount == 0:
		return true
	case l.moveCount+len(u) > e.opts.MaxInFlight:
		return false
	case u[0].To == "":
		return true
	case l.replacedCount+len(u) > 1+e.completedCount:
		return false
	}
	return l.readinessCheckedCount == 0 || !slices.ContainsFunc(u, resolvedMove.needsReadyReplacement) || l.readinessCheckedCount+len(u) <= 1+e.readyReplacementCount
}

// allowsDisruption reports whether the workload of it, an item of u, can spare u's items now.
func (l *limiter) allowsDisruption(u moveUnit, it *item) bool {
	w, isAlone := it.workload, !l.movingOwners[it.ownerKey]
	switch {
	case l.replacements[it.placementKey]:
		return false // its previous move has not completed
	case it.usesHandover:
		return isAlone
	case w == nil:
		return isAlone || len(it.Budgets) > 0 // without a budget, one item moves at a time
	case it.Unready:
		return isAlone
	}
	evictedCount := l.evictedCounts[w] + countMatches(u, func(m resolvedMove) bool { return m.item.workload == w && !m.item.Unready })
	return evictedCount <= w.countEvictable(w.readyCount) || l.s.Options.AllowDowntime && isAlone
}

// isBlocked reports whether it cannot move now, for a cause other than this run's own moves.
func (l *limiter) isBlocked(it *item, isPreempted bool) bool {
	e := l.s.e
	return !isPreempted && (it.Pinned || l.s.isWorkloadDegraded(it)) || e.now.Before(e.retries[it.id].notBefore) ||
		slices.ContainsFunc(it.Budgets, func(name string) bool { return l.s.Options.Budgets[name] == 0 && l.budgetUse[name] == 0 })
}

// countMatches returns the number of elements of list that match.
func countMatches[T any](list []T, matches func(T) bool) (count int) {
	for _, element := range list {
		if matches(element) {
			count++
		}
	}
	return count
}

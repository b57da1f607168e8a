package executor

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/snug/snug/fit"
)

// A goal is a set of nodes to empty, of pending requests to clear capacity for, or of overloaded
// nodes to relieve.
type goal struct {
	nodes       []string             // sorted; includes the emptied nodes
	drainStarts map[string]time.Time // by node that is not yet empty: when its first move started
	emptied     map[string]bool
	abandoned   map[string]bool
	members     []Member

	thresholds           map[string]int
	overloaded, relieved []string // sorted; relieved is a subset of overloaded

	// uncheckedReplacements holds the replacements of the completed moves that have not yet been
	// checked against the colocation limits.
	uncheckedReplacements []placementKey

	isSorted        bool // the remaining moves have been sorted by sortByScarcity
	needsRecheck    bool // the remaining moves must be replayed again at once
	needsSubstitute bool // a node was abandoned for a cause that another node may not share
	failures        []Failure
}

func (g *goal) isGoal(node string) bool {
	_, found := slices.BinarySearch(g.nodes, node)
	return found
}

func (g *goal) hostsMember(node string) bool {
	return slices.ContainsFunc(g.members, func(m Member) bool { return m.Node == node })
}

// abandonNode removes f.Node from the goal for the rest of the run, and records f.
func (e *Executor) abandonNode(f Failure) {
	e.nodes = slices.DeleteFunc(e.nodes, func(node string) bool { return node == f.Node })
	e.abandoned[f.Node] = true
	delete(e.drainStarts, f.Node)
	e.failures = append(e.failures, f)
	e.remaining = slices.DeleteFunc(e.remaining, func(m Move) bool { return m.From == f.Node })
	e.releaseCordonsOf(f.Node)
}

// releaseCordonsOf drops every reason that a batch or an active move has to cordon node.
func (e *Executor) releaseCordonsOf(node string) {
	e.next = batch{}
	e.current.forbidden = slices.DeleteFunc(slices.Clone(e.current.forbidden), func(other string) bool { return other == node })
	for _, m := range e.active {
		m.sourceNodeInService = m.sourceNodeInService || m.From == node
	}
}

// abandonMembers ends the attempt to clear capacity for pending work.
func (e *Executor) abandonMembers(reason string) {
	if len(e.members) > 0 {
		e.failures = append(e.failures, Failure{Node: e.members[0].Node, Reason: reason})
		e.members, e.remaining, e.next = nil, nil, batch{}
	}
}

// abandonRemaining drops all remaining moves, and keeps only the nodes that need none.
func (e *Executor) abandonRemaining(s *clusterSnapshot, reason string) {
	if len(e.thresholds) > 0 {
		for _, node := range listSourceNodes(e.remaining) {
			e.failures = append(e.failures, Failure{Node: node, Reason: reason})
		}
	}
	e.remaining, e.next, e.needsRecheck = nil, batch{}, false
	for _, node := range slices.Clone(e.nodes) {
		if i := slices.IndexFunc(s.onNode[node], s.isWorkloadDegraded); i >= 0 && !e.stopped {
			e.abandonNode(Failure{Node: node, ID: s.onNode[node][i].id, Reason: "is in a workload that could spare no replica in time"})
		} else if len(s.onNode[node]) > 0 {
			e.abandonNode(Failure{Node: node, Reason: reason})
		}
	}
	e.abandonMembers(reason)
}

// abortRun cancels the active moves, and abandons everything that is unfinished.
func (e *Executor) abortRun(s *clusterSnapshot) {
	const reason = "the run was stopped"
	for _, m := range e.active {
		e.cancelMove(s, m, "was still moving when "+reason)
	}
	e.active = nil
	e.abandonRemaining(s, reason)
}

// abandonUnreachableGoals abandons the parts of the goal that the view shows to be unreachable.
func (e *Executor) abandonUnreachableGoals(s *clusterSnapshot) {
	for _, node := range slices.Sorted(maps.Keys(e.cordoned)) {
		if s.ownCordons[node] {
			continue
		}
		delete(e.cordoned, node)
		switch reason := "someone else removed its cordon"; {
		case !s.hasNode(node):
		case e.isGoal(node):
			e.abandonNode(Failure{Node: node, Reason: reason})
		case e.hostsMember(node):
			e.abandonMembers(reason)
		}
	}
	for _, node := range slices.Clone(e.nodes) {
		e.abandonIfUndrainable(s, node)
	}
	if slices.ContainsFunc(e.members, func(m Member) bool { return m.Part >= len(s.Pending.Parts) }) {
		e.abandonMembers("the work that it was for is no longer pending")
	}
	failed := e.findFailedReplacement()
	switch {
	case len(e.active) > 0:
	case failed != nil && (len(e.remaining) == 0 || !e.now.Before(e.idleSince.Add(e.opts.MoveTimeout))):
		if len(e.remaining) > 0 || len(e.nodes) > 0 {
			e.abandonRemaining(s, "the replacement of "+failed.ID+" is not ready")
		}
	case len(e.remaining) > 0 && !e.now.Before(e.idleSince.Add(e.opts.MoveTimeout)):
		e.timeoutCount, e.idleSince = e.timeoutCount+1, e.now
		e.abandonRemaining(s, "no move could be made safely in time")
	}
}

// abandonIfUndrainable abandons a node of the goal if it can no longer be emptied.
func (e *Executor) abandonIfUndrainable(s *clusterSnapshot, node string) {
	id, exists := s.Cluster.LookupNode(node)
	drainStart, isDraining := e.drainStarts[node]
	isCandidate := e.isDrain || s.Options.Candidates == nil || s.Options.Candidates.Has(id)
	failure := Failure{Node: node}
	switch {
	case !exists && e.emptied[node]: // the caller has removed it, as intended
	case !exists:
		failure.Reason = "it has left the cluster"
	case isDraining && !e.now.Before(drainStart.Add(e.opts.DrainTimeout)):
		failure.Reason = "its drain timed out"
	case !isCandidate && len(s.onNode[node]) > 0 && !slices.ContainsFunc(e.active, (*activeMove).awaitsPlacement):
		failure.Reason = "it may no longer be freed"
	default:
		for _, it := range s.onNode[node] {
			reason := s.findPinReason(it)
			if it.Pinned && len(e.active) == 0 { // an active move may pin its siblings temporarily
				reason = cmp.Or(reason, "is pinned")
			}
			if reason != "" {
				failure.ID, failure.Reason, e.needsSubstitute = it.id, reason, true
				break
			}
		}
	}
	if failure.Reason != "" {
		e.abandonNode(failure)
	}
}

// updateEmptied recomputes which nodes of the goal have neither items nor active moves.
func (e *Executor) updateEmptied(s *clusterSnapshot) {
	e.emptied = map[string]bool{}
	for _, node := range e.nodes {
		if len(s.onNode[node]) == 0 && !slices.ContainsFunc(e.active, func(m *activeMove) bool { return m.From == node }) {
			e.emptied[node] = true
			delete(e.drainStarts, node)
		}
	}
}

// uncordonForWaitingWork returns nodes to service for waiting work that fits nowhere else: a
// replacement whose capacity was taken, a new request, or the work of a node that failed.
func (e *Executor) uncordonForWaitingWork(s *clusterSnapshot) {
	for {
		waiting, node := e.findRequestBlockedByCordon(s, e.next)
		if node == "" {
			return
		}
		// The replacement of a handover is withdrawn instead, since its source is still running.
		i := slices.IndexFunc(e.active, func(m *activeMove) bool { return m.awaitsPlacement() && !m.evicted && m.isReplacedBy(waiting) })
		reason := "it is needed for " + waiting.ID
		switch {
		case i >= 0:
			m := e.active[i]
			e.active = slices.Delete(e.active, i, i+1)
			e.pinReasons[m.ownerKey] = "has no capacity for a surge replica"
			e.cancelMove(s, m, e.pinReasons[m.ownerKey])
		case e.isGoal(node):
			e.abandonNode(Failure{Node: node, Reason: reason})
		default:
			if e.hostsMember(node) {
				e.abandonMembers(reason)
			}
			e.releaseCordonsOf(node)
		}
		s.buildCopies()
	}
}

// findRequestBlockedByCordon simulates the placement of the waiting work under the cordons that next needs.
// It returns the first request that fits only on nodes which this run cordons or frees, and the
// one of those nodes whose drain has progressed the least. The node is "" if there is none.
func (e *Executor) findRequestBlockedByCordon(s *clusterSnapshot, next batch) (blocked Waiting, node string) {
	if len(s.Waiting) == 0 {
		return Waiting{}, ""
	}
	c := s.future
	defer mustRollback(c, c.Checkpoint())
	cordoned := slices.DeleteFunc(sortUnique(e.nodes, e.listTemporaryCordons(next)), s.isCordonedByOther)
	for _, name := range cordoned {
		s.setCordon(c, name, true)
	}
	slices.SortStableFunc(cordoned, func(a, b string) int { return len(s.onNode[b]) - len(s.onNode[a]) })
	for _, waiting := range s.Waiting {
		if e.ignoredWaiting[waiting.ID] || e.preempted[waiting.replacementKey()] {
			continue
		}
		// The scheduler ignores headroom and excluded destinations. But once it has rejected the
		// request, capacity of either kind cannot be relied on.
		shape, isAllowed := waiting.Shape, s.isDestination
		if !waiting.Unschedulable {
			shape, isAllowed = s.withoutHeadroom(c, shape), s.passesFilter
		}
		if _, ok := s.placeBestFit(shape, func(n fit.NodeID) bool { return isAllowed(waiting.Shape, n) }); ok {
			continue
		}
		for _, name := range cordoned {
			id, _ := c.LookupNode(name)
			s.setCordon(c, name, false)
			if c.Fits(shape, id) && s.isDestination(waiting.Shape, id) {
				return waiting, name
			}
			s.setCordon(c, name, true)
		}
	}
	return Waiting{}, ""
}

// listSourceNodes returns, sorted, the nodes that moves leave.
func listSourceNodes(moves []Move) (nodes []string) {
	for _, m := range moves {
		nodes = append(nodes, m.From)
	}
	return sortUnique(nodes)
}

// sortUnique returns the sorted union of lists of node names.
func sortUnique(lists ...[]string) []string {
	union := slices.Concat(lists...)
	slices.Sort(union)
	return slices.Compact(union)
}

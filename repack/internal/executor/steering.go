package executor

import (
	"maps"
	"slices"
	"time"

	"github.com/snug/snug/fit"
)

const (
	// maxAvoided caps the nodes that a batch soft-taints. Each costs two API writes, and in a
	// cluster that needs more, kube-scheduler scores only a sample of the nodes, which may contain
	// none of the untainted ones.
	maxAvoided = 250

	// taintTTL is how long a soft taint stays after the last batch that needed it. The next batch
	// usually needs the same taints, and starts within seconds.
	taintTTL = 10 * time.Second
)

// selectNodesToTaint returns batch.avoid, sorted, for the applied units of a batch. It returns only
// forbidden if more than maxAvoided nodes would need a taint. The future copy must be in the state
// after the replay of rest.
func (s *clusterSnapshot) selectNodesToTaint(units, rest []moveUnit, reachable [][]fit.NodeID, forbidden []string) []string {
	possibleArrivals, laterArrivals := map[fit.NodeID][]resolvedMove{}, map[string][]resolvedMove{}
	for i, m := range slices.Concat(units...) {
		for _, n := range reachable[i] {
			possibleArrivals[n] = append(possibleArrivals[n], m)
		}
	}
	for _, m := range slices.Concat(rest...) {
		laterArrivals[m.To] = append(laterArrivals[m.To], m)
	}
	avoid := slices.Clone(forbidden)
	for n := range s.future.Nodes() {
		name := s.future.NodeName(n)
		_, isForbidden := slices.BinarySearch(forbidden, name)
		isPlanned := len(units) == 1 && slices.ContainsFunc(units[0], func(m resolvedMove) bool { return m.To == name })
		switch {
		case len(possibleArrivals[n]) == 0 || isForbidden || isPlanned || s.keepsPlanValid(n, possibleArrivals[n], laterArrivals[name]):
		case len(avoid) >= maxAvoided:
			return forbidden
		default:
			avoid = append(avoid, name)
		}
	}
	slices.Sort(avoid)
	return avoid
}

// keepsPlanValid reports whether node n may take all of arrivals: the later arrivals that
// they would displace must fit elsewhere. It checks only the final state of the replay, so it can
// be wrong, and the remaining moves are then repaired or planned again.
func (s *clusterSnapshot) keepsPlanValid(n fit.NodeID, arrivals, laterArrivals []resolvedMove) bool {
	c := s.future
	defer mustRollback(c, c.Checkpoint())
	moves := slices.Concat(arrivals, laterArrivals)
	for i := range moves {
		mustSucceed(c.Release(moves[i].simulated))
	}
	for i := range moves {
		m := &moves[i]
		if !s.placeOnNode(c, m, n) && (i == 0 || !s.redirectMove(moveUnit{*m}, m)) {
			return false
		}
	}
	return true
}

// listNodeNames returns the sorted names of the nodes in lists, except those in the sorted slice excluded.
func (s *clusterSnapshot) listNodeNames(lists [][]fit.NodeID, excluded []string) (names []string) {
	var union fit.NodeSet
	for _, n := range slices.Concat(lists...) {
		union.Add(n)
	}
	for n := range union.All() {
		if _, isExcluded := slices.BinarySearch(excluded, s.Cluster.NodeName(n)); !isExcluded {
			names = append(names, s.Cluster.NodeName(n))
		}
	}
	slices.Sort(names)
	return names
}

// syncSteering adds and removes soft taints. A node of the goal has none, because a second taint
// on one node would halve kube-scheduler's penalty for all the nodes that have one.
func (e *Executor) syncSteering(isDone bool) {
	b := e.findEffectiveBatch(e.next)
	for _, node := range b.avoid {
		if e.isGoal(node) {
			continue
		}
		if _, isTainted := e.avoided[node]; !isTainted {
			e.steps = append(e.steps, Step{Action: Avoid, Node: node})
		}
		e.avoided[node] = e.now
	}
	for _, node := range slices.Sorted(maps.Keys(e.avoided)) {
		_, isAcceptable := slices.BinarySearch(b.acceptable, node)
		if isDone || isAcceptable || e.isGoal(node) || !e.now.Before(e.avoided[node].Add(taintTTL)) {
			delete(e.avoided, node)
			e.steps = append(e.steps, Step{Action: Unavoid, Node: node})
		}
	}
}

package executor

import (
	"maps"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/topology"
)

// cordonTaint is the taint that Kubernetes adds to a node soon after it is cordoned.
var cordonTaint = fit.Taint{Key: "node.kubernetes.io/unschedulable", Effect: fit.NoSchedule}

// readCordons sets s.ownCordons, s.eligible and s.destinations, and completes s.hasTaintAwareSpread.
func (s *clusterSnapshot) readCordons() {
	s.hasTaintAwareSpread = s.hasTaintAwareSpread ||
		slices.ContainsFunc(s.Waiting, func(w Waiting) bool { return s.honorsTaints(w.Shape) }) ||
		slices.ContainsFunc(s.Pending.Parts, func(p topology.Part) bool { return s.honorsTaints(p.Shape) })
	allowed, excluded := s.Options.Filter.Nodes, s.Options.ExcludedDestinations
	for n := range s.Cluster.Nodes() {
		name := s.Cluster.NodeName(n)
		wasDestination, isOwn := s.e.cordoned[name]
		if isOwn {
			s.ownCordons[name] = isCordoned(s.Cluster, name)
		}
		wasDestination = wasDestination || s.e.softCordoned[name]
		if wasDestination || allowed == nil || allowed.Has(n) {
			s.eligible.Add(n)
		}
		if wasDestination || s.eligible.Has(n) && (excluded == nil || !excluded.Has(n)) {
			s.destinations.Add(n)
		}
	}
}

func (s *clusterSnapshot) hasNode(node string) bool {
	_, ok := s.Cluster.LookupNode(node)
	return ok
}

func isCordoned(c *fit.Cluster, node string) bool {
	index := toState(c).NodeByName(node)
	return index != state.None && toState(c).CordonedNodes().Has(index)
}

func (s *clusterSnapshot) isCordonedByOther(node string) bool {
	return !s.ownCordons[node] && isCordoned(s.Cluster, node)
}

// toleratesCordon reports whether the replacement of it could be scheduled on a cordoned node.
func (s *clusterSnapshot) toleratesCordon(it *item) bool {
	r := s.requestOf(it.Shape)
	return r.Waive&fit.RuleCordon != 0 || slices.ContainsFunc(r.Tolerations, func(t fit.Toleration) bool {
		return (t.Key == "" || t.Key == cordonTaint.Key) && (t.AnyValue || t.Value == "") && (t.Effect == "" || t.Effect == fit.NoSchedule)
	})
}

// setCordon cordons a node of the copy c, or uncordons it unless someone else has cordoned it. A
// cordon that the view shows keeps the view's taints, and a new one comes with cordonTaint.
func (s *clusterSnapshot) setCordon(c *fit.Cluster, node string, cordoned bool) {
	id, exists := c.LookupNode(node)
	if !exists || isCordoned(c, node) == cordoned || !cordoned && s.isCordonedByOther(node) {
		return
	}
	if !s.hasTaintAwareSpread && !isCordoned(s.Cluster, node) { // changing a taint recounts all items of the node
		mustSucceed(c.SetCordoned(id, cordoned))
		return
	}
	spec, _ := s.Cluster.Node(id)
	if !cordoned || !spec.Cordoned {
		spec.Taints = slices.DeleteFunc(spec.Taints, func(t fit.Taint) bool { return t == cordonTaint })
	}
	if cordoned && !spec.Cordoned {
		spec.Taints = append(spec.Taints, cordonTaint)
	}
	spec.Cordoned = cordoned
	mustSucceed(c.UpdateNode(id, spec))
}

// applyGoalCordons cordons the goal's nodes in each copy, and removes this run's other cordons.
func (s *clusterSnapshot) applyGoalCordons(copies ...*fit.Cluster) {
	for _, node := range slices.Concat(s.e.nodes, slices.Sorted(maps.Keys(s.ownCordons)), slices.Sorted(maps.Keys(s.e.abandoned))) {
		for _, c := range copies {
			s.setCordon(c, node, s.e.isGoal(node))
		}
	}
}

// listTemporaryCordons returns, sorted, the nodes that the members, the active moves and the
// batch next need cordoned.
func (e *Executor) listTemporaryCordons(next batch) []string {
	nodes := map[string]bool{}
	for _, member := range e.members {
		nodes[member.Node] = true
	}
	// A node that is being cleared may first have to take an item.
	for i := 0; len(nodes) > 0 && i < len(e.remaining); i++ {
		delete(nodes, e.remaining[i].To)
	}
	for _, m := range e.active {
		if m.awaitsPlacement() {
			delete(nodes, m.To)
		}
	}
	// A replacement must not be scheduled on its source node, even if that node is to stay. A node
	// of the goal keeps its cordon until the move ends, as its next move usually starts then.
	for _, m := range e.active {
		if m.awaitsPlacement() && !m.sourceNodeInService || e.isGoal(m.From) {
			nodes[m.From] = true
		}
	}
	for _, m := range next.moves {
		nodes[m.From] = true
	}
	if !e.opts.Steer {
		for _, node := range e.findEffectiveBatch(next).forbidden {
			nodes[node] = true
		}
	}
	return slices.Sorted(maps.Keys(nodes))
}

// syncCordons sets and removes this run's cordons and soft cordons, and leaves those of others
// alone. It reports whether it has set a cordon.
func (e *Executor) syncCordons(s *clusterSnapshot, isDone bool) (hasNewCordons bool) {
	var needed []string
	if !isDone {
		needed = e.listTemporaryCordons(e.next)
	}
	if !e.opts.SoftCordon || isDone && e.opts.LeaveCordoned || !isDone && e.findEffectiveBatch(e.next).cordonsGoal {
		needed = sortUnique(needed, e.nodes)
	}
	if e.opts.SoftCordon {
		e.syncNodeSet(s, e.softCordoned, e.nodes, SoftCordon, SoftUncordon)
	}
	return e.syncNodeSet(s, e.cordoned, slices.DeleteFunc(needed, s.isCordonedByOther), Cordon, Uncordon)
}

// syncNodeSet emits the steps that make the keys of current equal the existing nodes of the sorted
// slice needed. It reports whether it has added a node.
func (e *Executor) syncNodeSet(s *clusterSnapshot, current map[string]bool, needed []string, add, remove Action) (hasAdded bool) {
	for _, node := range slices.Sorted(maps.Keys(current)) {
		if _, isNeeded := slices.BinarySearch(needed, node); !isNeeded {
			delete(current, node)
			if s.hasNode(node) {
				e.steps = append(e.steps, Step{Action: remove, Node: node})
			}
		}
	}
	for _, node := range needed {
		id, exists := s.Cluster.LookupNode(node)
		if _, isSet := current[node]; exists && !isSet {
			current[node], hasAdded = s.destinations.Has(id), true
			e.steps = append(e.steps, Step{Action: add, Node: node})
		}
	}
	return hasAdded
}

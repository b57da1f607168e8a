package executor

import (
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// maxSearchPlacements caps the placements that are tried to prove a group schedulable, at some
// tens of milliseconds. It covers four members with ten feasible nodes each.
const maxSearchPlacements = 20_000

// isBatchSchedulable reports whether every replacement of a batch will fit on a node outside
// excluded, whichever nodes the scheduler picks for them and for the waiting work, and in any
// order. That must hold both while terminating items still run and once they are gone.
func (s *clusterSnapshot) isBatchSchedulable(units []moveUnit, excluded []string) bool {
	return s.isSchedulableIn(s.present, units, excluded) && s.isSchedulableIn(s.future, units, excluded)
}

func (s *clusterSnapshot) isSchedulableIn(c *fit.Cluster, units []moveUnit, excluded []string) bool {
	defer mustRollback(c, c.Checkpoint())
	s.evictSources(c, units)
	for _, node := range excluded {
		if id, ok := c.LookupNode(node); ok {
			mustSucceed(c.SetCordoned(id, true))
		}
	}
	moves := slices.DeleteFunc(slices.Concat(units...), func(m resolvedMove) bool { return m.To == "" })
	if s.e.opts.Direct {
		return s.fitsAtDestinations(c, moves, len(units) > 1)
	}
	if countMatches(units, s.hasAlignedReplacement) > 1 {
		return false // the scheduler could send them to a node whose NUMA nodes admit only one
	}
	race := placementRace{clusterSnapshot: s, cluster: c, remainingPlacements: maxSearchPlacements}
	for _, m := range moves {
		race.shapes, race.planned = append(race.shapes, m.item.Shape), append(race.planned, s.toPlannedShape(c, m.item))
	}
	race.shapes = append(race.shapes, s.listCompetingShapes(c)...)
	return race.proveByCounting() || len(units) <= 1+len(s.terminating) && race.proveBySearch(make([]bool, len(race.shapes)))
}

// evictSources puts c in the state in which the replacements of units are scheduled.
func (s *clusterSnapshot) evictSources(c *fit.Cluster, units []moveUnit) {
	for _, node := range s.e.listTemporaryCordons(batch{moves: listMoves(units)}) {
		s.setCordon(c, node, true)
	}
	for _, m := range slices.Concat(units...) {
		switch it := m.item; {
		case it.usesHandover && m.To != "", it.leaving && c == s.future:
		case it.StopFirst || c == s.future:
			mustSucceed(c.Release(it.placement))
		default:
			info, _ := c.Placement(it.placement)
			terminating := s.compileVariant(variantKey{cluster: c, shape: it.Shape, terminating: true})
			_, err := c.Record(it.id, terminating, fit.Pick{Node: it.nodeID, GPUs: info.GPUs})
			mustSucceed(err)
		}
	}
}

// listReachableNodes returns, for each move of units, the nodes that the scheduler could pick. The
// scheduler may see either the item's Shape or its own shape.
func (s *clusterSnapshot) listReachableNodes(units []moveUnit) (reachable [][]fit.NodeID) {
	if s.e.opts.Direct {
		return nil
	}
	c := s.future
	defer mustRollback(c, c.Checkpoint())
	s.evictSources(c, units)
	for _, m := range slices.Concat(units...) {
		var set, own fit.NodeSet
		if m.To != "" {
			c.Feasible(&set, s.toSchedulerShape(c, m.item.Shape))
			c.Feasible(&own, s.toSchedulerShape(c, m.item.ownShape))
			for n := range own.All() {
				set.Add(n)
			}
		}
		reachable = append(reachable, slices.Collect(set.All()))
	}
	return reachable
}

// listForbiddenNodes returns batch.forbidden, sorted, given the result of listReachableNodes.
func (s *clusterSnapshot) listForbiddenNodes(units []moveUnit, reachable [][]fit.NodeID) (forbidden []string) {
	st, moves := toState(s.future), slices.Concat(units...)
	for i, nodes := range reachable {
		it := moves[i].item
		forbidden = s.appendColocatingNodes(forbidden, it, moves, nodes)
		forbidden = s.appendMisalignedNodes(forbidden, it, nodes)
		if it.Shape == it.ownShape {
			continue
		}
		shape := st.Shape(state.Handle(it.Shape))
		for _, n := range nodes {
			if st.Check(shape, n.Index(), rule.All&^rule.Static) != 0 {
				forbidden = append(forbidden, st.NodeName(n.Index()))
			}
		}
	}
	return sortUnique(forbidden)
}

// honorsTaints reports whether shape has a hard spread constraint with HonorTaints.
func (s *clusterSnapshot) honorsTaints(shape fit.Shape) bool {
	return slices.ContainsFunc(s.requestOf(shape).Spread, func(spread fit.Spread) bool { return !spread.Soft && spread.HonorTaints })
}

// fitsAtDestinations reports whether the replacements fit their planned nodes and devices. With
// anyOrder, they may start in any order, so none may depend on another.
func (s *clusterSnapshot) fitsAtDestinations(c *fit.Cluster, moves []resolvedMove, anyOrder bool) bool {
	for _, m := range moves {
		to, _ := c.LookupNode(m.To)
		plannedGPUs := m.GPUs
		isDependent := anyOrder && slices.ContainsFunc(moves, func(other resolvedMove) bool {
			return other.ID != m.ID && (s.hasCrossNodeDependency(other.item.Shape, m.item.Shape) ||
				other.To == m.To && s.isAligned(other.item) && s.isAligned(m.item) && toState(c).NUMA().IsPredicted(to.Index()))
		})
		if isDependent || !s.placeOnNode(c, &m, to) || m.GPUs != plannedGPUs {
			return false
		}
		if c == s.future {
			m.item.simulated = m.simulated
		}
	}
	return true
}

// listCompetingShapes returns the shapes of the waiting work that could be placed in c.
func (s *clusterSnapshot) listCompetingShapes(c *fit.Cluster) (shapes []fit.Shape) {
	for _, waiting := range s.Waiting {
		if !s.e.unschedulableAtStart[waiting.ID] && s.findPossibleNodes(c, waiting.Shape).Len() > 0 {
			shapes = append(shapes, waiting.Shape)
		}
	}
	return shapes
}

// findPossibleNodes returns the nodes on which shape could be placed, now or after other requests.
func (s *clusterSnapshot) findPossibleNodes(c *fit.Cluster, shape fit.Shape) *fit.NodeSet {
	var set fit.NodeSet
	c.Feasible(&set, s.compileVariant(variantKey{cluster: c, shape: shape, skipRules: fit.RuleHeadroom | fit.RuleNUMA | fit.RuleSpread | fit.RuleAffinity}))
	return &set
}

// A placementRace holds the requests that the scheduler is about to place in an unknown order.
type placementRace struct {
	*clusterSnapshot
	cluster *fit.Cluster
	shapes  []fit.Shape // the replacements first, and then the waiting work
	planned []fit.Shape // by replacement: the result of toPlannedShape

	remainingPlacements int // of maxSearchPlacements
}

// proveByCounting proves by the pigeonhole principle that every replacement will fit. A placed
// request makes at most its own node infeasible, unless it has a cross-node dependency. So a
// replacement is safe if filling all its feasible nodes takes more requests than there are.
func (r *placementRace) proveByCounting() bool {
	possible := make([]*fit.NodeSet, len(r.shapes))
	for i, shape := range r.shapes {
		possible[i] = r.findPossibleNodes(r.cluster, shape)
	}
	for i := range r.planned {
		if !r.hasEnoughNodes(i, possible) {
			return false
		}
	}
	return true
}

// hasEnoughNodes reports whether the other requests cannot fill every feasible node of replacement i.
func (r *placementRace) hasEnoughNodes(i int, possible []*fit.NodeSet) bool {
	shape, planned := r.shapes[i], r.planned[i]
	for j, other := range r.shapes {
		if j != i && r.hasCrossNodeDependency(other, shape) {
			return false
		}
	}
	var feasible fit.NodeSet
	r.cluster.Feasible(&feasible, planned)
	neededToFillAll := 0
	for n := range feasible.All() {
		if !r.isDestination(shape, n) {
			continue
		}
		var others []fit.Shape
		for j, other := range r.shapes {
			if j != i && possible[j].Has(n) {
				others = append(others, other)
			}
		}
		neededToFill := 1
		if !slices.ContainsFunc(others, func(other fit.Shape) bool { return other != shape }) {
			neededToFill = min(r.cluster.Copies(planned, n), len(r.shapes))
		}
		neededToFillAll += neededToFill
		if neededToFillAll >= len(r.shapes) || neededToFill > len(others) || r.fitsWithAll(i, n, others) {
			return true
		}
	}
	return false
}

// fitsWithAll reports whether replacement i fits node n even with all of others placed there. It
// returns false if they compete for devices or NUMA nodes, since the result would depend on
// which ones they get.
func (r *placementRace) fitsWithAll(i int, n fit.NodeID, others []fit.Shape) bool {
	c := r.cluster
	defer mustRollback(c, c.Checkpoint())
	needsGrant := func(shape fit.Shape) bool {
		compiled := toState(c).Shape(state.Handle(shape))
		return compiled != nil && compiled.NeedsGrant
	}
	for _, other := range others {
		if _, err := c.Record("", other, fit.Pick{Node: n}); err != nil || needsGrant(r.shapes[i]) && needsGrant(other) {
			return false
		}
	}
	return c.Fits(r.planned[i], n)
}

// proveBySearch tries every order and every node for the requests that are not yet placed. It
// returns false if a replacement can become unschedulable, or if remainingPlacements runs out.
func (r *placementRace) proveBySearch(placed []bool) bool {
	if !slices.Contains(placed[:len(r.planned)], false) {
		return true
	}
	c, tried := r.cluster, map[fit.Shape]bool{}
	for i, shape := range r.shapes {
		isReplacement := i < len(r.planned)
		if placed[i] || isReplacement && tried[shape] {
			continue
		}
		tried[shape] = true
		if isReplacement && len(r.listFeasible(c, shape, r.planned[i])) == 0 {
			return false
		}
		var nodes fit.NodeSet
		c.Feasible(&nodes, r.toSchedulerShape(c, shape))
		for n := range nodes.All() {
			checkpoint := c.Checkpoint()
			_, err := c.Place("", r.toSchedulerShape(c, shape), fit.Pick{Node: n})
			// Each placement is followed by a scan of all nodes.
			placed[i], r.remainingPlacements = true, r.remainingPlacements-1-c.NumNodes()/100
			isSafe := err == nil && r.remainingPlacements > 0 && r.proveBySearch(placed)
			placed[i] = false
			mustRollback(c, checkpoint)
			if !isSafe {
				return false
			}
		}
	}
	return true
}

// hasCrossNodeDependency reports whether binding placed to one node can make another node
// infeasible for pending, through affinity, anti-affinity or hard spread. It may return false
// positives.
func (s *clusterSnapshot) hasCrossNodeDependency(placed, pending fit.Shape) bool {
	a, b := s.requestOf(placed), s.requestOf(pending)
	hasWideAntiAffinity := func(terms []fit.Term, labels map[string]string) bool {
		return slices.ContainsFunc(terms, func(t fit.Term) bool { return mayMatch(t.Selector, labels) && !s.isPerNode(t.TopologyKey) })
	}
	// The first request with affinity to its own labels may go anywhere, and the second must join it.
	hasAffinity := slices.ContainsFunc(b.Affinity, func(t fit.Term) bool { return mayMatch(t.Selector, a.Labels) })
	hasSpread := slices.ContainsFunc(b.Spread, func(spread fit.Spread) bool { return !spread.Soft && mayMatch(spread.Selector, a.Labels) })
	return hasAffinity || hasSpread || hasWideAntiAffinity(a.AntiAffinity, b.Labels) || hasWideAntiAffinity(b.AntiAffinity, a.Labels)
}

// mayMatch returns false only if labels certainly fail selector.
func mayMatch(selector []fit.Requirement, labels map[string]string) bool {
	return !slices.ContainsFunc(selector, func(r fit.Requirement) bool {
		value, has := labels[r.Key]
		return r.Operator == fit.In && (!has || !slices.Contains(r.Values, value)) || r.Operator == fit.Exists && !has
	})
}

// isPerNode reports whether no two nodes share a value of the label key.
func (s *clusterSnapshot) isPerNode(key string) bool {
	if perNode, ok := s.isPerNodeLabel[key]; ok {
		return perNode
	}
	seen, perNode := map[string]bool{}, true
	for n := range s.Cluster.Nodes() {
		if value, has := s.Cluster.Label(n, key); has {
			perNode, seen[value] = perNode && !seen[value], true
		}
	}
	s.isPerNodeLabel[key] = perNode
	return perNode
}

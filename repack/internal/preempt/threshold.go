package preempt

import (
	"slices"
	"sort"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// searchByThreshold finds the lowest priority such that the gang fits once all items up to it are
// preempted, and makes that the best solution. It preempts groups only as a whole.
func (g *gangSearch) searchByThreshold() bool {
	all := &g.attempt
	all.reset(infiniteCost)
	for node := range g.cluster.LiveNodes().All() {
		for _, p := range g.index.nodes[node].placements {
			switch e := &g.index.entries[p]; {
			case e.terminating:
				all.awaited = append(all.awaited, p)
			case e.group == state.None && g.isPreemptible(p):
				g.addSingle(&all.victims, p)
			case e.group != state.None && g.index.first[e.group] == p:
				g.addGroup(&all.victims, e.group)
			}
		}
	}
	g.thresholds = append(g.thresholds[:0], zeroCost.maxPriority)
	for _, u := range all.victims.units {
		g.thresholds = append(g.thresholds, u.cost.maxPriority)
	}
	slices.Sort(g.thresholds)
	g.thresholds = slices.Compact(g.thresholds)
	i := sort.Search(len(g.thresholds), func(i int) bool { return g.fitsAbove(g.thresholds[i]) })
	if i == len(g.thresholds) || !g.fitsAbove(g.thresholds[i]) {
		return false
	}

	// Most removed items are not on the members' nodes, and those rarely block a member.
	g.touched.Reset(len(g.cluster.LiveNodes()))
	for _, m := range g.result.Members {
		g.touched.Add(m.Pick.Node.Index())
	}
	near := func(p int32) bool { return g.touched.Has(g.cluster.NodeOf(int(p))) }
	return g.acceptPlacement(g.thresholds[i], near) || g.acceptPlacement(g.thresholds[i], func(int32) bool { return true })
}

// fitsAbove reports whether the gang fits among the placements whose priority is above threshold.
// It prefers the nodes that lose the least.
func (g *gangSearch) fitsAbove(threshold int64) bool {
	checkpoint := g.trial.Checkpoint()
	defer g.trial.Rollback(checkpoint)
	containers.Resize(&g.scores, g.cluster.NodeSpan())
	clear(g.scores)
	all := &g.attempt
	for _, p := range all.awaited {
		g.trial.RemovePlacement(int(p))
	}
	for i := range all.victims.units {
		if u := &all.victims.units[i]; u.cost.maxPriority <= threshold {
			for _, p := range all.victims.placementsOf(u) {
				g.scores[g.trial.NodeOf(int(p))] -= u.cost.count + u.cost.cost
				g.trial.RemovePlacement(int(p))
			}
		}
	}
	return g.trialPlacer.Best(&g.result, g.gang) == nil
}

// acceptPlacement makes the placer's result the best solution, with the victims up to threshold for
// which include is true, and reports whether they are enough.
func (g *gangSearch) acceptPlacement(threshold int64, include func(placement int32) bool) bool {
	all, a := &g.attempt, &g.best
	a.reset(zeroCost)
	a.members = append(a.members, g.result.Members...)
	for _, u := range all.victims.units {
		if u.cost.maxPriority <= threshold && slices.ContainsFunc(all.victims.placementsOf(&u), include) {
			a.victims.add(&all.victims, u)
		}
	}
	victims := len(a.victims.units)
	for _, p := range all.awaited {
		if include(p) {
			a.awaited = append(a.awaited, p)
			g.addSingle(&a.victims, p)
		}
	}
	for i := range a.victims.units {
		g.addVictimCount(&a.victims.units[i], +1)
	}
	enough := g.membersFit()
	for i := range a.victims.units {
		g.addVictimCount(&a.victims.units[i], -1)
	}
	a.victims.units, a.victims.placements = a.victims.units[:victims], a.victims.placements[:len(a.victims.placements)-len(a.awaited)]
	return enough
}

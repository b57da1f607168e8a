package main

import (
	"cmp"
	"slices"

	"github.com/snug/snug/fit"
)

// removeEmpty returns a scale-down step that moves no item and removes nodes that remain empty.
func removeEmpty(s *simulation) (func() error, error) {
	return (&greedyDrainer{simulation: s}).scaleDown, nil
}

// drainGreedily returns a scale-down step that considers one node at a time, as autoscalers do. A
// node is unneeded if it is underutilized and each of its items, largest first, fits on another
// node.
func drainGreedily(s *simulation) (func() error, error) {
	return (&greedyDrainer{simulation: s, mayMove: true}).scaleDown, nil
}

type greedyDrainer struct {
	*simulation
	mayMove  bool
	unneeded map[fit.NodeID]int // the minute at which each node became unneeded
}

type move struct {
	id string
	to fit.NodeID
}

func (g *greedyDrainer) scaleDown() error {
	if err := g.findUnneeded(); err != nil || g.now-g.lastAdd < delay {
		return err
	}
	isBelowMinAge := func(id string) bool { return g.now-g.running[id].startMinute < minAge }
	for _, node := range g.listUnderutilized() {
		if since, ok := g.unneeded[node]; !ok || g.now-since < delay || slices.ContainsFunc(g.itemsOn(node), isBelowMinAge) {
			continue
		}
		checkpoint := g.cluster.Checkpoint()
		moves, ok, err := g.tryDrain(node)
		if err = cmp.Or(err, g.cluster.Rollback(checkpoint)); err != nil {
			return err
		} else if !ok {
			continue
		}
		for _, m := range moves {
			if err := g.moveItem(m.id, m.to); err != nil {
				return err
			}
		}
		if err := g.removeNode(node); err != nil {
			return err
		}
	}
	return nil
}

// findUnneeded simulates all drains under one checkpoint, so that free capacity is not counted
// twice.
func (g *greedyDrainer) findUnneeded() error {
	checkpoint, found := g.cluster.Checkpoint(), map[fit.NodeID]int{}
	for _, node := range g.listUnderutilized() {
		if _, ok, err := g.tryDrain(node); err != nil {
			return err
		} else if ok {
			found[node] = g.unneededSince(node)
		}
	}
	g.unneeded = found
	return g.cluster.Rollback(checkpoint)
}

func (g *greedyDrainer) unneededSince(node fit.NodeID) int {
	if since, ok := g.unneeded[node]; ok {
		return since
	}
	return g.now
}

// listUnderutilized returns the nodes at or below the threshold. Those that have been unneeded
// longest come first, so that their timers keep running; ties go to the node with the least CPU
// requested.
func (g *greedyDrainer) listUnderutilized() []fit.NodeID {
	nodes := slices.DeleteFunc(slices.Collect(g.cluster.Nodes()), func(node fit.NodeID) bool {
		return slices.ContainsFunc([]string{"cpu", "memory"}, func(resource string) bool {
			b := g.cluster.Balance(node, resource)
			return 100*b.Requested > int64(g.threshold)*b.Capacity
		})
	})
	slices.SortStableFunc(nodes, func(a, b fit.NodeID) int {
		return cmp.Or(g.unneededSince(a)-g.unneededSince(b), cmp.Compare(g.cluster.Balance(a, "cpu").Requested, g.cluster.Balance(b, "cpu").Requested))
	})
	return nodes
}

// tryDrain cordons node and moves each of its items to the best-scoring node. If an item cannot
// move, tryDrain leaves the cluster unchanged.
func (g *greedyDrainer) tryDrain(node fit.NodeID) (moves []move, ok bool, err error) {
	ids := g.itemsOn(node)
	if slices.ContainsFunc(ids, func(id string) bool { return !g.mayMove || g.running[id].pinned }) {
		return nil, false, nil
	}
	slices.SortStableFunc(ids, func(a, b string) int { return g.running[b].size - g.running[a].size })
	attempt := g.cluster.Checkpoint()
	if err := g.cluster.SetCordoned(node, true); err != nil {
		return nil, false, err
	}
	for _, id := range ids {
		pick, ok := g.placer.Best(g.running[id].shape)
		if !ok {
			return nil, false, g.cluster.Rollback(attempt)
		}
		// Recording an id again moves it, so a later drain sees it on its new node.
		if _, err := g.cluster.Record(id, g.running[id].shape, pick); err != nil {
			return nil, false, err
		}
		moves = append(moves, move{id, pick.Node})
	}
	return moves, true, g.cluster.Commit(attempt)
}

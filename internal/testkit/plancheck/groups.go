package plancheck

import (
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/testkit/model"
	"github.com/snug/snug/repack"
)

// checkGroups checks that each group stays, moves as a whole, or loses only elastic members.
func (r *replay) checkGroups() error {
	sizes, moves := map[string]int{}, map[string][]repack.Move{}
	for _, n := range r.now.Nodes {
		for _, p := range n.Placements {
			if !r.daemons[p] {
				sizes[r.describeItem(p.Handle).Group]++
			}
		}
	}
	for _, m := range r.plan.Moves {
		if group := r.describeItem(m.Placement).Group; group != "" {
			moves[group] = append(moves[group], m)
		}
	}
	for group, ms := range moves {
		rules, first := r.opts.Groups[group], ms[0]
		shrinks := first.To == "" && rules.Min > 0 && sizes[group]-len(ms) >= rules.Min
		for _, m := range ms {
			if (m.To == "") != (first.To == "") || !shrinks && (len(ms) < sizes[group] || m.Wave != first.Wave) {
				return fmt.Errorf("group %s is split: %v", group, ms)
			}
			if m.To != "" && rules.Within != "" && r.domainOf(m.To, rules.Within) != r.domainOf(first.To, rules.Within) {
				return fmt.Errorf("group %s is not within one %s: %v", group, rules.Within, ms)
			}
		}
	}
	return nil
}

// domainOf names a node's domain at a level of a fabric that is made from labels. Where
// a label is missing, the domain is that of the next narrower level.
func (r *replay) domainOf(node, level string) string {
	levels := r.opts.Fabric.Levels()
	name, path := "node "+node, ""
	for k := len(levels) - 1; k >= 0; k-- {
		if value := r.now.Node(node).Labels[levels[k]]; value != "" && k < len(levels)-1 {
			name = levels[k] + " " + value
		}
		if k <= slices.Index(levels, level) {
			path += name + "/"
		}
	}
	return path
}

// checkAffinityDependents is called after the waves. It checks that no move has broken the required affinity of
// an item that has moved, or whose affinity was met initially.
func (r *replay) checkAffinityDependents() error {
	if slices.ContainsFunc(r.plan.Moves, func(m repack.Move) bool { return m.To == "" }) {
		return nil // a preemption may remove an affinity target
	}
	start := model.FromCluster(r.source)
	for _, n := range r.now.Nodes {
		for _, p := range n.Placements {
			if r.daemons[p] || len(p.Request.Affinity) == 0 {
				continue
			}
			if was, sourceNode := start.Find(p.Handle); p.Handle != (fit.Placement{}) && (!hasAffinityTarget(start, was, sourceNode) || !r.leavesAffinityDomain(p, n)) {
				continue
			}
			if !hasAffinityTarget(r.now, p, n) {
				return fmt.Errorf("%s on %s has lost its affinity target", p.ID, n.Name)
			}
		}
	}
	return nil
}

// leavesAffinityDomain reports whether a move leaves a topology domain of the required affinity of p, which is
// on n. The first item with affinity to its own labels needs no target, and loses none if a second
// starts elsewhere.
func (r *replay) leavesAffinityDomain(p *model.Placement, n *model.Node) bool {
	return slices.ContainsFunc(r.plan.Moves, func(m repack.Move) bool {
		return slices.ContainsFunc(p.Request.Affinity, func(t fit.Term) bool {
			value, has := r.now.Node(m.From).Labels[t.TopologyKey]
			return has && value == n.Labels[t.TopologyKey]
		})
	})
}

// hasAffinityTarget reports whether other placements meet the required affinity of p, which is on n.
func hasAffinityTarget(c *model.Cluster, p *model.Placement, n *model.Node) bool {
	all := n.Placements
	defer func() { n.Placements = all }()
	n.Placements = slices.DeleteFunc(slices.Clone(all), func(other *model.Placement) bool { return other == p })
	request := *p.Request
	request.Waive |= fit.Rule(rule.All &^ rule.Affinity)
	return c.Fits(&request, n)
}

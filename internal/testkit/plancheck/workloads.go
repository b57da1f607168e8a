package plancheck

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
)

// listReplicas returns the placements of a workload in the source cluster.
func (r *replay) listReplicas(workload string) []fit.Placement {
	if r.replicas == nil {
		r.replicas = map[string][]fit.Placement{}
		for id := range r.source.Nodes() {
			for p := range r.source.Placements(id) {
				if it := r.describeItem(p); it.Workload != "" && !it.Daemon {
					r.replicas[it.Workload] = append(r.replicas[it.Workload], p)
				}
			}
		}
	}
	return r.replicas[workload]
}

// countSpare returns how many ready replicas a workload can lose, and whether more of its
// replicas are unavailable already than its implicit budget allows.
func (r *replay) countSpare(workload string) (spare int, isOverBudget bool) {
	rules, replicas := r.opts.Workloads[workload], r.listReplicas(workload)
	ready := len(slices.DeleteFunc(slices.Clone(replicas), func(p fit.Placement) bool { return r.describeItem(p).Unready }))
	unavailable, budget := max(cmp.Or(rules.Replicas, len(replicas))-ready, 0), max(rules.MaxUnavailable, 1)
	for !rules.RequireHandover && ready-(spare+1) >= 1 && (rules.HasBudget || unavailable+spare+1 <= budget) {
		spare++
	}
	return spare, !rules.HasBudget && unavailable > budget
}

// needsHandover reports whether a move of p must be a handover, and can be one.
func (r *replay) needsHandover(p fit.Placement) bool {
	it := r.describeItem(p)
	if it.Workload == "" || it.Unready || !it.Handover || it.StopFirst || it.NoReturn || it.Group != "" {
		return false
	}
	spare, _ := r.countSpare(it.Workload)
	return spare == 0
}

// checkAvailability checks each move against the implicit budget of its item's workload.
func (r *replay) checkAvailability() error {
	for k, m := range r.plan.Moves {
		it := r.describeItem(m.Placement)
		if m.Handover != (m.To != "" && r.needsHandover(m.Placement)) {
			return fmt.Errorf("%v: Handover is %t, expected %t", m, m.Handover, !m.Handover)
		}
		if it.Workload == "" || m.To == "" {
			continue
		}
		spare, isOverBudget := r.countSpare(it.Workload)
		if it.Unready {
			if isOverBudget && !r.opts.AllowDowntime {
				return fmt.Errorf("%v: workload %s is over its budget", m, it.Workload)
			}
			continue
		}
		if m.Handover || r.opts.AllowDowntime {
			spare = max(spare, 1)
		}
		if r.opts.AllowDowntime {
			spare = max(spare, r.countLargestGroupShare(it.Workload))
		}
		disrupted := 0
		for _, earlier := range r.plan.Moves[:k+1] {
			other := r.describeItem(earlier.Placement)
			if other.Workload == it.Workload && !other.Unready && (earlier.Wave == m.Wave || earlier.To == "" || other.NoReturn) {
				disrupted++
			}
		}
		if disrupted > spare {
			return fmt.Errorf("%v: %d replicas of %s are disrupted, expected at most %d", m, disrupted, it.Workload, spare)
		}
	}
	return nil
}

// countLargestGroupShare returns the highest number of a workload's ready replicas in one group.
func (r *replay) countLargestGroupShare(workload string) (largest int) {
	counts := map[string]int{}
	for _, p := range r.listReplicas(workload) {
		if it := r.describeItem(p); it.Group != "" && !it.Unready {
			counts[it.Group]++
			largest = max(largest, counts[it.Group])
		}
	}
	return largest
}

// checkColocation checks the three colocation rules after each move. A preempted replica
// counts on its source node.
func (r *replay) checkColocation() error {
	for k, m := range r.plan.Moves {
		workload := r.describeItem(m.Placement).Workload
		if workload == "" || r.opts.AllowColocation {
			continue
		}
		rules, size := r.opts.Workloads[workload], len(r.listReplicas(workload))
		nodeBefore, zoneBefore := r.countConcentration(workload, nil)
		nodeAfter, zoneAfter := r.countConcentration(workload, r.plan.Moves[:k+1])
		switch {
		case nodeBefore < size && nodeAfter == size:
			return fmt.Errorf("%v: workload %s ends on one node", m, workload)
		case rules.PrefersZones && zoneBefore < size && zoneAfter == size:
			return fmt.Errorf("%v: workload %s ends in one zone", m, workload)
		case rules.Quorum && (nodeAfter > nodeBefore && 2*nodeAfter > size || zoneAfter > zoneBefore && 2*zoneAfter > size):
			return fmt.Errorf("%v: a node or zone gains a majority of workload %s", m, workload)
		}
	}
	return nil
}

// countConcentration returns a workload's highest replica counts on a node and in a zone after moves.
func (r *replay) countConcentration(workload string, moves []repack.Move) (perNode, perZone int) {
	byNode, byZone := map[string]int{}, map[string]int{}
	for _, p := range r.listReplicas(workload) {
		info, _ := r.source.Placement(p)
		node := r.source.NodeName(info.Node)
		for _, m := range moves {
			if m.Placement == p && m.To != "" {
				node = m.To
			}
		}
		zone := r.now.Node(node).Labels[cmp.Or(r.opts.ZoneLabel, repack.DefaultZoneLabel)]
		byNode[node]++
		byZone[zone]++
		perNode, perZone = max(perNode, byNode[node]), max(perZone, byZone[zone])
	}
	return perNode, perZone
}

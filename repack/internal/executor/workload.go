package executor

import (
	"cmp"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A workload is the state, in one view, of the items that share a repack.Item.Workload.
type workload struct {
	snapshot.WorkloadSpec

	// replicas holds the items that are not leaving, and those of clusterSnapshot.terminating.
	replicas []*item

	// readyCount leaves out the source of each active move, since the view may not show its
	// eviction yet. inTransitCount counts the active moves of ready items whose replacement is
	// not ready, so that the sum is the ready count once those have succeeded.
	readyCount, inTransitCount int

	baseline workloadBaseline
}

// A workloadBaseline is the state of a workload before the run first moved one of its items.
type workloadBaseline struct {
	replicaCount  int
	concentration snapshot.Concentration
}

// addReplica adds it to its workload, if it has one.
func (s *clusterSnapshot) addReplica(it *item) {
	if it.Workload == "" {
		return
	}
	it.workload = s.findWorkload(it.Workload)
	it.workload.replicas = append(it.workload.replicas, it)
	if !it.Unready && !it.leaving {
		it.workload.readyCount++
	}
}

// findWorkload returns the workload with a name, which it creates if the view has no item of it.
func (s *clusterSnapshot) findWorkload(name string) *workload {
	w := s.workloads[name]
	if w == nil {
		w = &workload{WorkloadSpec: s.Options.Describer.DescribeWorkload(name)}
		s.workloads[name] = w
	}
	return w
}

// setBaselines sets the baseline of each workload, and validates it.
func (s *clusterSnapshot) setBaselines() error {
	var err error
	var invalidName string // the lowest, so that the error does not depend on the order of the map
	for name, w := range s.workloads {
		if invalid := w.Validate(name); invalid != nil && (err == nil || name < invalidName) {
			err, invalidName = invalid, name
		}
		w.baseline = cmp.Or(s.e.baselines[name], workloadBaseline{replicaCount: len(w.replicas)})
	}
	return err
}

// measureBaseline returns the baseline of w, whose concentration it computes on first use.
func (s *clusterSnapshot) measureBaseline(w *workload) workloadBaseline {
	if w.baseline.concentration == (snapshot.Concentration{}) {
		w.baseline.concentration = s.countReplicas(w.replicas, map[fit.NodeID]int{}, map[string]int{})
	}
	return w.baseline
}

// countReplicas adds replicas to byNode and byZone, and returns the highest counts.
func (s *clusterSnapshot) countReplicas(replicas []*item, byNode map[fit.NodeID]int, byZone map[string]int) (highest snapshot.Concentration) {
	for _, it := range replicas {
		zone := s.zoneOf(it.nodeID)
		byNode[it.nodeID]++
		byZone[zone]++
		highest = highest.Max(snapshot.Concentration{PerNode: byNode[it.nodeID], PerZone: byZone[zone]})
	}
	return highest
}

func (s *clusterSnapshot) zoneOf(n fit.NodeID) string {
	zone, _ := s.Cluster.Label(n, s.Options.ZoneLabel)
	return zone
}

// markHandovers sets usesHandover on the ready items that can surge, in each workload that will
// have no replica to spare even once its active moves have succeeded.
func (s *clusterSnapshot) markHandovers() {
	for _, m := range s.e.active {
		if m.workload != "" && !m.sourceWasUnready && !m.replacementReady && !m.hasNoReplacement {
			s.findWorkload(m.workload).inTransitCount++
		}
	}
	for _, w := range s.workloads {
		if w.countEvictable(w.readyCount+w.inTransitCount) > 0 {
			continue
		}
		for _, it := range w.replicas {
			it.usesHandover = it.usesHandover || !it.Unready && it.CanSurge()
		}
	}
}

// countEvictable returns how many replicas may be evicted if readyCount of them are ready.
func (w *workload) countEvictable(readyCount int) int {
	count, _ := w.EvictableCount(w.baseline.replicaCount, readyCount)
	return count
}

// findBlockingAvailabilityRule returns the rule that would forbid moving it even if all replicas of its
// workload were ready, or "".
func (s *clusterSnapshot) findBlockingAvailabilityRule(it *item) string {
	w := it.workload
	if w == nil || it.Unready || it.CanSurge() || s.Options.AllowDowntime {
		return ""
	}
	_, cause := w.EvictableCount(w.baseline.replicaCount, max(cmp.Or(w.Replicas, w.baseline.replicaCount), w.readyCount))
	if cause == 0 {
		return ""
	}
	return cause.String()
}

// isWorkloadDegraded reports whether it must wait for replicas of its workload that are
// unavailable for a cause other than this run's active moves.
func (s *clusterSnapshot) isWorkloadDegraded(it *item) bool {
	w := it.workload
	switch {
	case w == nil || it.usesHandover || s.Options.AllowDowntime:
		return false
	case it.Unready:
		return w.RemainingBudget(w.baseline.replicaCount, w.readyCount+w.inTransitCount) < 0
	}
	return w.countEvictable(w.readyCount+w.inTransitCount) == 0
}

// findColocationLimit returns the limit of w, which may be nil, and whether that restricts it.
func (s *clusterSnapshot) findColocationLimit(w *workload) (limit snapshot.Concentration, isRestricted bool) {
	if w == nil || s.Options.AllowColocation {
		return limit, false
	}
	limit = w.ColocationLimit(len(w.replicas), s.measureBaseline(w).concentration)
	return limit, min(limit.PerNode, limit.PerZone) < len(w.replicas)
}

// exceedsColocationLimit reports whether having it on node n would exceed the limits of its
// workload. Replicas that have moved in the future copy count at their destinations.
func (s *clusterSnapshot) exceedsColocationLimit(it *item, n fit.NodeID) bool {
	w := it.workload
	limit, isRestricted := s.findColocationLimit(w)
	if !isRestricted {
		return false
	}
	zone, neededOffNode, neededOffZone := s.zoneOf(n), len(w.replicas)-limit.PerNode, len(w.replicas)-limit.PerZone
	for _, replica := range w.replicas {
		other := replica.nodeID
		if info, ok := s.future.Placement(replica.simulated); ok {
			other = info.Node
		}
		if replica == it || other == n {
			continue
		}
		neededOffNode--
		if neededOffZone > 0 && s.zoneOf(other) != zone {
			neededOffZone--
		}
		if neededOffNode <= 0 && neededOffZone <= 0 {
			return false
		}
	}
	return true
}

// appendColocatingNodes appends the nodes of reachable on which the scheduler could exceed the
// limits of the workload of it, given that it may send any of the batch's moves there.
func (s *clusterSnapshot) appendColocatingNodes(dst []string, it *item, moves []resolvedMove, reachable []fit.NodeID) []string {
	w := it.workload
	limit, isRestricted := s.findColocationLimit(w)
	if !isRestricted {
		return dst
	}
	staying := slices.DeleteFunc(slices.Clone(w.replicas), func(replica *item) bool {
		return slices.ContainsFunc(moves, func(m resolvedMove) bool { return m.item == replica && m.To != "" })
	})
	movingCount, byNode, byZone := len(w.replicas)-len(staying), map[fit.NodeID]int{}, map[string]int{}
	s.countReplicas(staying, byNode, byZone)
	for _, n := range reachable {
		arrivals := movingCount
		if movingCount > 1 && !slices.ContainsFunc(moves, func(m resolvedMove) bool { return m.item.workload == w && m.item.Shape != it.Shape }) {
			arrivals = min(movingCount, max(s.future.Copies(s.toSchedulerShape(s.future, it.Shape), n), 1))
		}
		if byNode[n]+arrivals > limit.PerNode || byZone[s.zoneOf(n)]+movingCount > limit.PerZone {
			dst = append(dst, s.Cluster.NodeName(n))
		}
	}
	return dst
}

// repairColocation is called for the replacement of each completed move. A soft taint does not
// bind the scheduler, so it may have exceeded a colocation limit. The replacement then gets a
// second move if the run has one left, and otherwise a failure is recorded.
func (e *Executor) repairColocation(s *clusterSnapshot, it *item) {
	if !s.exceedsColocationLimit(it, it.nodeID) || e.isGoal(it.node) {
		return
	}
	repair := Move{ID: it.id, From: it.node, To: it.node, isRepair: true}
	if units := s.resolveMoves([]Move{repair}); len(units) > 0 && len(e.remaining) < e.countMovesLeft(s) {
		if done, ok := s.replayToGoal(append(units, s.resolveMoves(e.remaining)...)); ok {
			e.remaining = listMoves(done)
			return
		}
	}
	e.failures = append(e.failures, Failure{Node: it.node, ID: it.id, Reason: "was scheduled where it concentrates its workload, and cannot be moved again"})
}

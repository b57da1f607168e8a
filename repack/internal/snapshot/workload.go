package snapshot

import (
	"cmp"
	"fmt"
	"math"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// A WorkloadSpec has the fields of repack.Workload, which converts to it.
type WorkloadSpec struct {
	Replicas        int
	MaxUnavailable  int
	HasBudget       bool
	RequireHandover bool
	Quorum          bool
	PrefersZones    bool
}

// Validate returns an error if a field of the workload with the given name is out of range.
func (w WorkloadSpec) Validate(name string) error {
	switch {
	case w.Replicas < 0:
		return fmt.Errorf("%w PlanOptions.Workloads[%q].Replicas: got %d, expected a value >= 0", fit.ErrInvalid, name, w.Replicas)
	case w.MaxUnavailable < 0:
		return fmt.Errorf("%w PlanOptions.Workloads[%q].MaxUnavailable: got %d, expected a value >= 0", fit.ErrInvalid, name, w.MaxUnavailable)
	}
	return nil
}

// RemainingBudget returns how many more replicas the implicit budget allows to be
// unavailable, given the numbers of observed and ready replicas. It is negative if the
// workload is over its budget already.
func (w WorkloadSpec) RemainingBudget(observed, ready int) int {
	if w.HasBudget {
		return math.MaxInt32
	}
	return min(cmp.Or(w.MaxUnavailable, 1), math.MaxInt32) - max(cmp.Or(w.Replicas, observed)-ready, 0)
}

// EvictableCount returns how many ready replicas may be stopped at once without a
// handover. If that is 0, it also returns the rule that forbids it.
func (w WorkloadSpec) EvictableCount(observed, ready int) (int, Cause) {
	remaining := w.RemainingBudget(observed, ready)
	switch {
	case ready <= 1:
		return 0, CauseLastReplica
	case w.RequireHandover:
		return 0, CauseNoHandover
	case remaining <= 0:
		return 0, CauseUnavailable
	}
	return min(remaining, ready-1), 0
}

// A Concentration is a number of one workload's replicas on one node, and in one zone.
type Concentration struct{ PerNode, PerZone int }

// Max returns the larger of c and other in each field.
func (c Concentration) Max(other Concentration) Concentration {
	return Concentration{max(c.PerNode, other.PerNode), max(c.PerZone, other.PerZone)}
}

// ColocationLimit returns the highest concentration that moves may cause in a workload of
// replicaCount replicas, whose concentration before any move was initial. A field that
// equals replicaCount is no limit.
func (w WorkloadSpec) ColocationLimit(replicaCount int, initial Concentration) Concentration {
	limit := Concentration{PerNode: replicaCount - 1, PerZone: replicaCount}
	switch {
	case w.Quorum:
		limit = Concentration{replicaCount / 2, replicaCount / 2}
	case w.PrefersZones:
		limit.PerZone--
	}
	return limit.Max(initial)
}

// A Workload is the observed state of the items that share a repack.Item.Workload.
type Workload struct {
	First               int32 // a replica; Snapshot.NextReplica leads to the others
	Count, ReadyCount   int32
	Initial, Limit      Concentration // both are zero if Options.AllowColocation is set
	HasColocationLimits bool

	budget int32 // the index of its implicit budget in Snapshot.BudgetLimits
}

// NextReplica returns the next item of the same workload, or state.None.
func (c *Snapshot) NextReplica(item int) int { return int(c.Items[item].nextReplica) }

// WorkloadName returns the caller's name for a value of Item.Workload.
func (c *Snapshot) WorkloadName(workload int32) string {
	return string(c.workloadNames.Key(int(workload - 1)))
}

// IsColocationLimited reports whether the colocation rules restrict an item's destination.
func (c *Snapshot) IsColocationLimited(item int) bool {
	return c.HasColocationLimits && c.Workloads[c.Items[item].Workload].HasColocationLimits
}

// IsImplicitBudget reports whether an index into BudgetLimits belongs to a workload, and
// not to an entry of Options.Budgets.
func (c *Snapshot) IsImplicitBudget(budget int) bool { return budget >= c.BudgetNames.Len() }

// addReplica links an item into the workload with the given name.
func (c *Snapshot) addReplica(item int, name string) {
	index, isNew := c.workloadNames.Acquire(containers.String(name))
	if isNew {
		c.Workloads = append(c.Workloads, Workload{First: state.None})
	}
	it := &c.Items[item]
	it.Workload = int32(index + 1)
	w := &c.Workloads[it.Workload]
	it.nextReplica, w.First = w.First, int32(item)
	w.Count++
	if !it.Unready {
		w.ReadyCount++
	}
}

// captureWorkloads derives each workload's implicit budget and colocation limits.
func (c *Snapshot) captureWorkloads() error {
	c.HasColocationLimits = false
	if len(c.Workloads) == 1 {
		return nil
	}
	c.captureZones()
	for index := int32(1); int(index) < len(c.Workloads); index++ {
		w, name := &c.Workloads[index], c.WorkloadName(index)
		spec := c.Options.Describer.DescribeWorkload(name)
		if err := spec.Validate(name); err != nil {
			return err
		}
		c.applyAvailabilityRules(w, spec)
		if !c.Options.AllowColocation {
			w.Initial = c.measureConcentration(w).Max(c.Options.InitialConcentrations[name])
			w.Limit = spec.ColocationLimit(int(w.Count), w.Initial)
			w.HasColocationLimits = min(w.Limit.PerNode, w.Limit.PerZone) < int(w.Count)
			c.HasColocationLimits = c.HasColocationLimits || w.HasColocationLimits
		}
	}
	return nil
}

// applyAvailabilityRules gives a workload its implicit budget. If it can spare no replica,
// each ready one is marked for handover or else pinned. Handovers, and the evictions that
// Options.AllowDowntime permits, go one at a time.
func (c *Snapshot) applyAvailabilityRules(w *Workload, spec WorkloadSpec) {
	evictable, cause := spec.EvictableCount(int(w.Count), int(w.ReadyCount))
	isOverBudget := spec.RemainingBudget(int(w.Count), int(w.ReadyCount)) < 0
	w.budget = int32(len(c.BudgetLimits))
	c.BudgetLimits = append(c.BudgetLimits, int32(max(evictable, 1)))
	for item := int(w.First); item != state.None; item = c.NextReplica(item) {
		it := &c.Items[item]
		if !it.Unready {
			c.itemBudgets[it.budgetsEnd] = w.budget
			it.Handover = evictable == 0 && it.CanSurge
		}
		switch {
		case c.Options.AllowDowntime || it.PinCause != 0 || it.Handover:
		case !it.Unready:
			it.PinCause = cause
		case isOverBudget:
			it.PinCause = CauseUnavailable
		}
	}
}

// captureZones sets the zone of each node and node type.
func (c *Snapshot) captureZones() {
	st, label := c.State(), c.Options.ZoneLabel
	intern := func(zone string) int32 {
		index, _ := c.zoneNames.Acquire(containers.String(zone))
		return int32(index)
	}
	for node := range st.LiveNodes().All() {
		zone, _ := st.MatchIndex().Label(node, label)
		c.Nodes[node].Zone = intern(zone)
	}
	for t := range c.Types {
		c.Types[t].Zone = intern(c.Options.Types[t].Node.Labels[label])
	}
	c.nodeCounts, c.zoneCounts = containers.Zeroed(c.nodeCounts, len(c.Nodes)), containers.Zeroed(c.zoneCounts, c.zoneNames.Len())
}

// measureConcentration returns a workload's highest replica counts on a node and in a zone.
func (c *Snapshot) measureConcentration(w *Workload) (highest Concentration) {
	for _, delta := range [...]int{+1, -1} { // the second pass restores the zero counts
		for item := int(w.First); item != state.None; item = c.NextReplica(item) {
			node := c.State().NodeOf(item)
			zone := c.Nodes[node].Zone
			c.nodeCounts[node] += delta
			c.zoneCounts[zone] += delta
			highest = highest.Max(Concentration{c.nodeCounts[node], c.zoneCounts[zone]})
		}
	}
	return highest
}

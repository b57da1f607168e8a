package timeline

import (
	"cmp"
	"context"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/topology"
)

// A simulation is a copy of the cluster, from which placements are released in order of their ends.
type simulation struct {
	cluster    state.Cluster
	placer     *topology.Placer
	checkpoint state.Handle // of the current state
	releases   []release    // in order of end
	released   int          // a prefix of releases
	started    []*hold
	running    []release // of the holds that are placed in the copy

	starts     []int64 // the candidate start times, in ascending order
	boundaries []int64 // the last starts whose window ends before some hold, in ascending order
}

// maxLinearProbes is the number of start times that are tried one by one for a gang with affinity
// or hard spread. Later times are searched as if the gang, once it fits, continued to fit.
const maxLinearProbes = 256

func (t *Timeline) resetSimulation() {
	c, m := t.cluster, &t.simulation
	m.cluster.CopyFrom(c)
	if m.placer == nil {
		m.placer = topology.NewPlacer((*fit.Cluster)(&m.cluster), t.fabric)
	}
	m.checkpoint, m.releases, m.released = m.cluster.Checkpoint(), m.releases[:0], 0
	for node := range c.LiveNodes().All() {
		for p := range c.PlacementsOn(node) {
			if end, _ := t.expectedEnd(p); end != never {
				m.releases = append(m.releases, release{end, p})
			}
		}
	}
	slices.SortFunc(m.releases, compareReleases)
}

// advanceSimulation puts the copy in the state expected at the given time. The caller must roll
// back to the returned checkpoint, which removes the holds that have started.
func (t *Timeline) advanceSimulation(at int64) (checkpoint state.Handle) {
	m := &t.simulation
	t.listStartedHolds(at)
	// A kubelet's choice for a hold depends on what runs at the hold's own start.
	first := at
	if t.hasNUMAHolds && len(m.started) > 0 {
		first = max(m.started[0].start, t.now)
	}
	if m.released > 0 && m.releases[m.released-1].end > first {
		m.cluster.Rollback(m.checkpoint)
		m.checkpoint, m.released = m.cluster.Checkpoint(), 0
	}
	m.released += m.removeEnded(m.releases[m.released:], first)
	checkpoint = m.cluster.Checkpoint()

	releases, current := m.releases[m.released:], first
	m.running = m.running[:0]
	advance := func(to int64) {
		if to > current {
			slices.SortFunc(m.running, compareReleases)
			m.running = slices.Delete(m.running, 0, m.removeEnded(m.running, to))
			releases, current = releases[m.removeEnded(releases, to):], to
		}
	}
	for _, h := range m.started {
		if advance(h.start); h.end <= current {
			continue
		}
		// If it cannot be added, loadCapacity still counts h.
		if p, err := m.cluster.AddPlacement("", h.shape, h.node.Index(), h.grant); err == nil {
			m.running = append(m.running, release{h.end, p})
		}
	}
	advance(at)
	return checkpoint
}

// removeEnded removes the placements of the first releases, which are in order of end, that have
// ended by the given time. It returns their count.
func (m *simulation) removeEnded(releases []release, at int64) (count int) {
	for ; count < len(releases) && releases[count].end <= at; count++ {
		m.cluster.RemovePlacement(releases[count].placement)
	}
	return count
}

// listStartedHolds lists the holds of work that starts by the given time, in the order in which it
// starts. Holds with equal starts are in the order of their reservations.
func (t *Timeline) listStartedHolds(at int64) {
	m := &t.simulation
	m.started = m.started[:0]
	for i := range t.reservations {
		r := &t.reservations[i]
		for j := 0; r != t.ignored && j < len(r.holds); j++ {
			h := &r.holds[j]
			hasStarted := h.start <= at && (!h.isAfterIgnored || max(h.start, t.now) < at)
			if hasStarted && h.shape != nil && m.cluster.Shape(h.shape.Handle) != nil && m.cluster.NodeIndex(h.node) != state.None {
				m.started = append(m.started, h)
			}
		}
	}
	slices.SortStableFunc(m.started, func(a, b *hold) int { return cmp.Compare(a.start, b.start) })
}

// fitsAt reports whether g can start at the given time, and sets t.result.
func (t *Timeline) fitsAt(g topology.Gang, start, duration int64) bool {
	m := &t.simulation
	defer m.cluster.Rollback(t.advanceSimulation(start))
	return t.placeGang(&m.cluster, m.placer, &t.result, g, newWindow(start, duration)) == nil
}

// listStarts lists the times from first on at which the state of the cluster changes.
func (t *Timeline) listStarts(first, duration int64) {
	m := &t.simulation
	m.starts, m.boundaries = append(m.starts[:0], first), m.boundaries[:0]
	for _, r := range m.releases {
		m.starts = append(m.starts, max(r.end, first))
	}
	for _, h := range t.allHolds {
		m.starts = append(m.starts, max(h.start, first))
		if h.end != never {
			m.starts = append(m.starts, max(h.end, first))
		}
		if duration <= h.start-first {
			m.boundaries = append(m.boundaries, h.start-duration)
		}
	}
	slices.Sort(m.starts)
	slices.Sort(m.boundaries)
	m.starts = slices.Compact(m.starts)
}

// searchWithSimulation returns the first time at which g fits, and sets t.result.
//
// Between two boundaries the window overlaps no new hold, so a gang that fits at one start also
// fits at all later ones, and an exponential search finds the first.
func (t *Timeline) searchWithSimulation(ctx context.Context, g topology.Gang, duration int64) (int64, error) {
	m, first := &t.simulation, t.nextCandidate()
	if first == never {
		return 0, fit.ErrNoFit
	}
	if first == t.now && !t.hasDueHold() && t.placeGang(t.cluster, t.placer, &t.result, g, newWindow(first, duration)) == nil {
		return first, nil
	}
	t.resetSimulation()
	t.listStarts(first, duration)
	linearProbes := 0
	if slices.ContainsFunc(t.gangs.shapes, needsOtherPlacements) {
		linearProbes = maxLinearProbes
	}
	// Every start before index low is infeasible.
	for low, step := 0, 1; low < len(m.starts); {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		end := len(m.starts)
		if i, _ := slices.BinarySearch(m.boundaries, m.starts[low]); i < len(m.boundaries) {
			end, _ = slices.BinarySearch(m.starts, m.boundaries[i]+1)
		}
		high := min(low+step, end) - 1
		if t.fitsAt(g, m.starts[high], duration) {
			return t.bisectStarts(ctx, g, duration, low, high)
		}
		if low = high + 1; low > linearProbes {
			step = min(2*step, len(m.starts))
		}
	}
	return 0, fit.ErrNoFit
}

// hasDueHold reports whether some reserved work should have started, and is not in the cluster yet.
func (t *Timeline) hasDueHold() bool {
	for _, h := range t.allHolds {
		if h.shape != nil && h.start <= t.now && t.now < h.end {
			return true
		}
	}
	return false
}

// bisectStarts returns the first feasible start with an index from low to high, and sets t.result.
// The last probe must have been at high, and have succeeded.
func (t *Timeline) bisectStarts(ctx context.Context, g topology.Gang, duration int64, low, high int) (int64, error) {
	starts, hasResult := t.simulation.starts, true
	for low < high {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		middle := (low + high) / 2
		if hasResult = t.fitsAt(g, starts[middle], duration); hasResult {
			high = middle
		} else {
			low = middle + 1
		}
	}
	if !hasResult && !t.fitsAt(g, starts[high], duration) {
		return 0, fit.ErrNoFit // Filter.Allow has changed its result
	}
	return starts[high], nil
}

// fitsInterPodRules reports whether holds, placed in order at the given time, pass the inter-pod
// and NUMA rules.
func (t *Timeline) fitsInterPodRules(holds []hold, at int64) bool {
	t.resetSimulation()
	t.advanceSimulation(at)
	c := &t.simulation.cluster
	for _, h := range holds {
		if h.shape == nil {
			continue
		}
		node := h.node.Index()
		isAligned := !h.shape.HasNUMA || c.NUMA().Copies(h.shape, node, 0, 1) > 0 && c.AllowsGrant(h.shape, node, h.grant)
		if !isAligned || c.Check(h.shape, node, rule.All&^rule.InterPod) != 0 {
			return false
		}
		if _, err := c.AddPlacement("", h.shape, node, h.grant); err != nil {
			return false
		}
	}
	return true
}

package timeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/internal/textio"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/topology"
)

// EarliestStart returns the delay from now until g can first run for duration, which is 0 if it is
// unknown, and its members. They are valid until the next query.
func (t *Timeline) EarliestStart(ctx context.Context, g topology.Gang, now time.Time, duration time.Duration) (time.Duration, []topology.Member, error) {
	t.beginQuery(now)
	t.intersectFilter(fit.Filter{})
	if err := t.validateGang(g); err != nil || countPending(g) == 0 {
		return 0, nil, err
	}
	length := cmp.Or(int64(duration), never)
	// The sweep follows all members if they are interchangeable, and otherwise the largest part.
	part, count := &g.Parts[0], countPending(g)
	if !isUniform(g) {
		count = 0
		for i := range g.Parts {
			if pending := countPending(topology.Gang{Parts: g.Parts[i : i+1]}); pending > count {
				part, count = &g.Parts[i], pending
			}
		}
	}
	t.startSweep(g, part, count, length)

	search := t.searchWithSweep
	if !isUniform(g) || t.needsSimulation(t.gangs.shapes[0]) {
		search = t.searchWithSimulation
	}
	start, err := search(ctx, g, length)
	if err != nil {
		return 0, nil, err
	}
	// A kubelet's choice depends on which placements have ended by then, so it is left to Place.
	for i := range t.result.Members {
		if m := &t.result.Members[i]; t.gangs.shapes[m.Part].HasNUMA && t.cluster.NUMA().IsPredicted(m.Pick.Node.Index()) {
			m.Pick.GPUs = gpu.Grant{}
		}
	}
	return time.Duration(start - t.now), t.result.Members, nil
}

// Reschedule is EarliestStart for a gang that may have the reservation id already, which does not
// count. If that reservation is still valid and no start is earlier, it returns the reservation's
// own delay and members, and isKept is true.
//
// A search alone could not promise that. Some rules depend on the order of arrivals, so they keep
// the gang away from a later reservation, although that one was made to fit beside it.
func (t *Timeline) Reschedule(ctx context.Context, id string, g topology.Gang, now time.Time, duration time.Duration) (delay time.Duration, members []topology.Member, isKept bool, err error) {
	i := t.findReservation(id)
	if i < 0 {
		delay, members, err = t.EarliestStart(ctx, g, now, duration)
		return delay, members, false, err
	}
	holds := t.reservations[i].holds
	isValid := t.Verify(id, now) == nil && t.isReservationFor(holds, g, duration)
	t.ignoreReservation(&t.reservations[i])
	defer t.ignoreReservation(nil)
	delay, members, err = t.EarliestStart(ctx, g, now, duration)
	if !isValid || err != nil && !errors.Is(err, fit.ErrNoFit) || err == nil && t.now+int64(delay) < holds[0].start {
		return delay, members, false, err
	}
	t.result.Members = t.result.Members[:0]
	for _, h := range holds {
		t.result.Members = append(t.result.Members, topology.Member{Part: h.part, Rank: h.rank, Pick: fit.Pick{Node: fit.NodeID(h.node), GPUs: h.grant}})
	}
	return time.Duration(holds[0].start - t.now), t.result.Members, true, nil
}

// isReservationFor reports whether holds have the shapes of the pending members of g, on nodes that
// the filter allows, and last for duration from a time that has not passed.
func (t *Timeline) isReservationFor(holds []hold, g topology.Gang, duration time.Duration) bool {
	return len(holds) > 0 && len(holds) == countPending(g) && !slices.ContainsFunc(holds, func(h hold) bool {
		return h.shape == nil || uint(h.part) >= uint(len(g.Parts)) || g.Parts[h.part].Shape != fit.Shape(h.shape.Handle) ||
			!snapshot.Permits(&t.Filter, g.Parts[h.part].Shape, fit.NodeID(h.node)) ||
			h.start < t.now || h.window != newWindow(h.start, cmp.Or(int64(duration), never))
	})
}

// ignoreReservation leaves r out of the following queries, or no reservation if r is nil.
func (t *Timeline) ignoreReservation(r *reservation) { t.ignored, t.isIndexValid = r, false }

// validateGang returns an error if g is invalid, or its running members already violate a level.
func (t *Timeline) validateGang(g topology.Gang) (err error) {
	t.placer.SetFilter(fit.Filter{})
	if t.resolveShapes(g) && isUniform(g) {
		err = t.placer.BestFromSlots(&t.result, g, nil)
	} else {
		t.placer.SetFilter(fit.Filter{Nodes: &t.noNodes})
		err = t.placer.Best(&t.result, g)
	}
	if errors.Is(err, fit.ErrNoFit) && t.result.Refusal.Cause != topology.CauseSurvivorsApart {
		return nil
	}
	return err
}

// hasOwnRules reports whether the filter may reject s because of another placement, in a way
// that amounts and devices do not capture.
func (t *Timeline) hasOwnRules(s *state.Shape) bool {
	spec := &s.Spec.Relations
	return t.cluster.InterPodIndex().HasActiveRules(s.ID) || len(spec.Ports)+len(spec.AntiAffinity) > 0 || needsOtherPlacements(s) ||
		t.cluster.NUMA().Constrains(s)
}

// needsOtherPlacements reports whether s has affinity or hard spread, the rules that the end of
// another placement can break.
func needsOtherPlacements(s *state.Shape) bool {
	spec := &s.Spec.Relations
	return len(spec.Affinity) > 0 || slices.ContainsFunc(spec.Spread, func(c interpod.Spread) bool { return !c.Soft })
}

func (t *Timeline) needsSimulation(s *state.Shape) bool {
	if t.hasOwnRules(s) {
		return true
	}
	if t.hasInterPodEffect(s) || t.hasNUMAHolds {
		for node, h := range t.allHolds {
			if t.mayInteract(s, h, node) || t.sharesNUMANodes(s, h, node) {
				return true
			}
		}
	}
	return false
}

// searchWithSweep returns the first time at which g fits the sweep's slots, and sets t.result.
func (t *Timeline) searchWithSweep(ctx context.Context, g topology.Gang, duration int64) (int64, error) {
	t.placer.SetFilter(fit.Filter{}) // the sweep has applied it
	for start := t.nextCandidate(); start != never; start = t.nextCandidate() {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		if t.placer.BestFromSlots(&t.result, g, t.sweep.slots) != nil {
			continue
		}
		containers.Resize(&t.gangs.blocked, 1)
		t.gangs.blocked[0].Reset(len(t.cluster.LiveNodes()))
		if t.assignDevices(t.result.Members, newWindow(start, duration)) {
			return start, nil
		}
	}
	return 0, fit.ErrNoFit
}

// Verify returns an error if the reservation id cannot start at its start time or, if that has
// passed, now.
func (t *Timeline) Verify(id string, now time.Time) error {
	i := t.findReservation(id)
	if i < 0 {
		return fmt.Errorf("%w id %s: no such reservation", fit.ErrInvalid, textio.Quote(id))
	}
	t.ignoreReservation(&t.reservations[i])
	defer t.ignoreReservation(nil)
	t.beginQuery(now)
	c, holds := t.cluster, t.ignored.holds
	for _, h := range holds {
		if h.shape != nil && (c.NodeIndex(h.node) == state.None || c.Shape(h.shape.Handle) == nil) {
			return fit.ErrStale
		}
		if h.shape != nil {
			t.profiles.trackShape(h.shape)
		}
	}
	if len(holds) == 0 {
		return nil
	}
	w := window{max(holds[0].start, t.now), holds[0].end}
	// Capacity falls only when a reservation starts. Checking those instants, and not the window as
	// a whole, is exact for shares of a device too.
	for _, other := range t.reservations {
		if len(other.holds) == 0 {
			continue
		}
		if at := other.holds[0].start; w.start < at && at < w.end && !t.fitsCapacity(holds, window{at, at + 1}) {
			return fit.ErrNoFit
		}
	}
	if !t.fitsCapacity(holds, window{w.start, w.start + 1}) || slices.ContainsFunc(holds, func(h hold) bool { return h.shape != nil && t.hasOwnRules(h.shape) }) && !t.fitsInterPodRules(holds, w.start) {
		return fit.ErrNoFit
	}
	return nil
}

// fitsCapacity reports whether the nodes of holds allow them, and have their capacity in w.
func (t *Timeline) fitsCapacity(holds []hold, w window) bool {
	c, f := t.cluster, &t.gangs
	f.order = f.order[:0]
	for i := range holds {
		f.order = append(f.order, int32(i))
	}
	slices.SortFunc(f.order, func(a, b int32) int { return cmp.Or(holds[a].node.Index()-holds[b].node.Index(), int(a-b)) })
	loaded := state.None
	for _, i := range f.order {
		h, node := &holds[i], c.NodeIndex(holds[i].node)
		if h.shape == nil {
			if node != state.None && t.hasWorkAt(node, w.start) {
				return false
			}
			continue
		}
		if node != loaded {
			t.loadCapacity(node, w)
			loaded = node
		}
		grant, ok := t.takeCopy(h.shape, h.grant)
		if !ok || h.grant.Devices != 0 && grant.Devices != h.grant.Devices || c.Check(h.shape, node, rule.All&^rule.Static) != 0 {
			return false
		}
	}
	return true
}

// hasWorkAt reports whether a placement that has a lifetime is expected to be on node at the given
// time. Placements without one, such as daemons, do not delay maintenance.
func (t *Timeline) hasWorkAt(node int, at int64) bool {
	for p := range t.cluster.PlacementsOn(node) {
		if end, _ := t.expectedEnd(p); end > at && t.cluster.Lifetime(p) != (state.Lifetime{}) {
			return true
		}
	}
	return false
}

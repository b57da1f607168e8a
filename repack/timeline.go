package repack

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/timeline"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

var errZeroTimeline = fmt.Errorf("repack: %w Timeline: got the zero value, expected the result of NewTimeline", fit.ErrInvalid)

// A Timeline plans with the expected end times of placements, for a scheduler that backfills. It
// finds when a blocked gang can start, holds capacity for it, and admits other work only if that
// delays no reservation. The queue stays with the caller.
//
// End times come from [fit.Cluster.SetLifetime]. If they are exact, no reservation starts late. A
// placement without an End is expected to run forever. One that is past its End is expected to
// continue for half the time that it is overdue, and for at least a second.
//
// A timeline only reads its cluster, and detects changes between calls. It is not safe for
// concurrent use, and does not allocate once warm. Create one with [NewTimeline].
type Timeline struct {
	cluster  *state.Cluster
	timeline timeline.Timeline
}

// A Reservation is capacity that is held from Start until End, or indefinitely if End is zero. It
// holds handles, which JSON does not encode, so make it again after restoring a cluster.
type Reservation struct {
	fit.Lifetime

	// Members is the work that starts at Start, in an order in which the cluster accepts it. Each
	// member holds its own amounts and devices, so other work may use the rest of its node.
	Members []ReservedMember

	// Nodes are closed to all work, as in a maintenance window.
	Nodes []fit.NodeID
}

// A ReservedMember is one member of a reserved gang. To start it, pass its Shape and Pick to
// [fit.Cluster.Place]. Pick.GPUs is zero if the node's kubelet chooses the member's NUMA nodes.
type ReservedMember struct {
	topology.Member
	Shape fit.Shape
}

// NewTimeline returns a timeline without reservations for cluster c. The fabric f defines the levels
// of gangs. A nil cluster is an empty one, and a nil fabric has only [topology.NodeLevel].
func NewTimeline(c *fit.Cluster, f *topology.Fabric) *Timeline {
	if c == nil {
		c = fit.NewCluster()
	}
	if f == nil {
		f = new(topology.Fabric)
	}
	t := &Timeline{cluster: (*state.Cluster)(c)}
	t.timeline.Init(c, f)
	return t
}

// SetFilter restricts subsequent queries to the nodes that f allows.
func (t *Timeline) SetFilter(f fit.Filter) { t.timeline.Filter = f }

// EarliestStart sets dst to the earliest time from now at which gang g can run for duration without
// delaying a reservation, with its nodes and devices. A duration of 0 means that it is unknown. For
// a single request, pass a gang of one member. It reserves nothing, and an existing
// reservation for g counts as other work; see [Timeline.ReserveEarliest].
//
// It returns [fit.ErrNoFit] if g fits at no time, ctx.Err() if ctx is done, and the errors of
// [topology.Placer.Best] for an invalid gang. After an error dst is empty.
//
// For members of one shape without inter-pod or NUMA rules it makes one pass over the placements. Other
// gangs are tried on a copy of the cluster, which costs tens of times as much. The result is always
// valid. It may be later than necessary if g needs a search (see [topology.Result.Proven]), shares a
// GPU or NUMA nodes with a reservation, or is counted by the spread or affinity rules of one.
func (t *Timeline) EarliestStart(ctx context.Context, dst *Reservation, g topology.Gang, now time.Time, duration time.Duration) error {
	*dst = Reservation{Members: dst.Members[:0], Nodes: dst.Nodes[:0]}
	if err := t.validateQuery(now, duration); err != nil {
		return err
	}
	delay, members, err := t.timeline.EarliestStart(ctx, g, now, duration)
	if err == nil {
		dst.fill(g, members, now.Add(delay), duration)
	}
	return err
}

// ReserveEarliest finds the earliest start of g as [Timeline.EarliestStart] does, reserves it under
// id, and sets dst to the reservation. Call it again with the same arguments and the current time
// whenever work ends: a reservation that is still valid may move to an earlier start, but never to
// a later one. Cancel id first if the topology levels of g have changed.
//
// If g fits at no time, it cancels id and returns [fit.ErrNoFit]. Other errors change no reservation.
func (t *Timeline) ReserveEarliest(ctx context.Context, dst *Reservation, id string, g topology.Gang, now time.Time, duration time.Duration) error {
	*dst = Reservation{Members: dst.Members[:0], Nodes: dst.Nodes[:0]}
	if err := t.validateQuery(now, duration); err != nil {
		return err
	}
	delay, members, isKept, err := t.timeline.Reschedule(ctx, id, g, now, duration)
	if errors.Is(err, fit.ErrNoFit) {
		t.Cancel(id)
	}
	if err != nil {
		return err
	}
	if dst.fill(g, members, now.Add(delay), duration); isKept {
		return nil
	}
	return t.Reserve(id, *dst)
}

func (t *Timeline) validateQuery(now time.Time, duration time.Duration) error {
	switch {
	case t.cluster == nil:
		return errZeroTimeline
	case now.IsZero():
		return fmt.Errorf("repack: %w now: got the zero time, expected the current time", fit.ErrInvalid)
	case duration < 0:
		return fmt.Errorf("repack: %w duration: got %v, expected a value >= 0", fit.ErrInvalid, duration)
	}
	return nil
}

// fill sets the lifetime of r, and appends the given members of g.
func (r *Reservation) fill(g topology.Gang, members []topology.Member, start time.Time, duration time.Duration) {
	if r.Start = start; duration > 0 {
		r.End = start.Add(duration)
	}
	for _, m := range members {
		r.Members = append(r.Members, ReservedMember{m, g.Parts[m.Part].Shape})
	}
}

// Reserve adds r under id, replacing any reservation with that id, and keeps none of its slices. It
// does not check that the capacity is free; [Timeline.Verify] does. Reservations with equal starts
// must be started in the order in which their ids were first reserved.
//
// A reservation stays until [Timeline.Cancel], which the caller must call when it places the
// members. If one of its nodes is removed, it keeps holding the others.
//
// If r has a stale shape or node, no Start, or an End that is not after Start, Reserve returns an
// error and changes nothing.
func (t *Timeline) Reserve(id string, r Reservation) error {
	if err := t.validateReservation(&r); err != nil {
		return err
	}
	t.timeline.Reserve(id)
	for _, m := range r.Members {
		t.timeline.AddHold(r.Lifetime, t.cluster.Shape(state.Handle(m.Shape)), m.Member)
	}
	for _, node := range r.Nodes {
		t.timeline.AddHold(r.Lifetime, nil, topology.Member{Pick: fit.Pick{Node: node}})
	}
	return nil
}

func (t *Timeline) validateReservation(r *Reservation) error {
	c := t.cluster
	switch {
	case c == nil:
		return errZeroTimeline
	case r.Start.IsZero():
		return fmt.Errorf("repack: %w Reservation.Start: got the zero time, expected a start time", fit.ErrInvalid)
	case !r.End.IsZero() && !r.End.After(r.Start):
		return fmt.Errorf("repack: %w Reservation.End: got %v, expected a time after Start, %v", fit.ErrInvalid, r.End, r.Start)
	}
	for i, m := range r.Members {
		if c.Shape(state.Handle(m.Shape)) == nil || c.NodeIndex(state.Handle(m.Pick.Node)) == state.None {
			return fmt.Errorf("repack: shape or node of Reservation.Members[%d]: %w", i, fit.ErrStale)
		}
	}
	for i, node := range r.Nodes {
		if c.NodeIndex(state.Handle(node)) == state.None {
			return fmt.Errorf("repack: Reservation.Nodes[%d]: %w", i, fit.ErrStale)
		}
	}
	return nil
}

// Cancel removes the reservation id, and reports whether it existed.
func (t *Timeline) Cancel(id string) bool { return t.timeline.Cancel(id) }

// Verify returns nil if the reservation id is expected to start on time or, if its Start has
// passed, can start now. It returns [fit.ErrStale] if a member's node or shape was removed, and
// [fit.ErrNoFit] if the capacity will not be free, for example because work has overrun its
// estimate or a node was cordoned. In either case, find a new start. Closed nodes
// count as free once their placements that have a lifetime have ended.
func (t *Timeline) Verify(id string, now time.Time) error {
	if t.cluster == nil {
		return errZeroTimeline
	}
	return t.timeline.Verify(id, now)
}

// Best is [score.Placer.Best] for work that must delay no reservation. l.Start is the current time,
// and l.End is the work's expected end, or zero if it is unknown. A reserved node is eligible if the
// work ends before the reservation starts, or fits beside it. The pick avoids reserved devices.
//
// The placer p must be for the timeline's cluster. Both its filter and the timeline's apply. Best
// costs one decision, or two if the best node turns out to be reserved.
func (t *Timeline) Best(p *score.Placer, s fit.Shape, l fit.Lifetime) (fit.Pick, bool) {
	if t.cluster == nil {
		panic(errZeroTimeline)
	}
	return t.timeline.Best(p, s, l)
}

// BestGang is like [Timeline.Best] for [topology.Placer.Best]. The members on one node must fit
// beside its reservations together.
func (t *Timeline) BestGang(p *topology.Placer, dst *topology.Result, g topology.Gang, l fit.Lifetime) error {
	if t.cluster == nil {
		return errZeroTimeline
	}
	return t.timeline.BestGang(p, dst, g, l)
}

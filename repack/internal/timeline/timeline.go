// Package timeline implements repack.Timeline: reservations, earliest starts and backfill.
//
// The future of a node is its profile, the capacity that its placements free as they end
// (profile.go), minus the holds of the reservations on it (this file). A nodeCapacity is the
// minimum of that over a window of time (capacity.go). Filtering for backfill evaluates only the
// reserved nodes (filter.go).
//
// The earliest start is found by a sweep over the times at which a node's capacity changes
// (sweep.go). That is exact for a gang of one shape without inter-pod rules. For other gangs it
// is a lower bound, from which a search on a copy of the cluster continues (simulate.go).
//
// Times are nanoseconds since the first time that the timeline was given.
package timeline

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/topology"
)

// never is the end of work that has no estimate.
const never = math.MaxInt64

// A window is the half-open interval of time [start, end).
type window struct{ start, end int64 }

func (w window) overlaps(other window) bool { return w.start < other.end && other.start < w.end }

// newWindow returns the window of the given duration, which may be never.
func newWindow(start, duration int64) window {
	if duration == never || start > 0 && duration > never-start {
		return window{start, never}
	}
	return window{start, start + duration}
}

// A hold is the part of a reservation that is on one node.
type hold struct {
	window
	node  state.Handle
	shape *state.Shape // nil if the whole node is closed
	grant gpu.Grant
	next  *hold // on the same node; valid while the index is

	part, rank int // of its member

	isAfterIgnored bool // it was reserved later than Timeline.ignored
}

type reservation struct {
	id    string
	holds []hold
}

// A Timeline holds the reservations of one cluster, and the scratch space for queries.
type Timeline struct {
	Filter fit.Filter // for every query

	// The filters of the current query: that of the caller's placer, and its intersection with Filter.
	placerFilter, filter fit.Filter
	allowBoth            func(fit.Shape, fit.NodeID) bool

	cluster *state.Cluster
	fabric  *topology.Fabric
	levels  []string
	placer  *topology.Placer

	epoch    time.Time
	hasEpoch bool
	now      int64

	reservations []reservation // in order of creation
	latest       int           // the index of the reservation that AddHold extends
	ignored      *reservation  // left out of the index, while it is verified or replaced

	// The index of holds by node:
	isIndexValid   bool
	nodeGeneration state.Handle
	firstHold      []*hold
	reservedNodes  bitset.Set
	hasNUMAHolds   bool // some hold is on a node with NUMA nodes

	profiles   profiles
	capacity   nodeCapacity
	gangs      gangFilter
	sweep      sweep
	simulation simulation
	result     topology.Result
	noNodes    fit.NodeSet
}

// Init prepares a zero Timeline.
func (t *Timeline) Init(c *fit.Cluster, f *topology.Fabric) {
	t.cluster, t.fabric, t.levels, t.placer = (*state.Cluster)(c), f, f.Levels(), topology.NewPlacer(c, f)
	t.gangs.allow = t.isAllowedForGang
	t.allowBoth = func(s fit.Shape, n fit.NodeID) bool {
		return snapshot.Permits(&t.Filter, s, n) && snapshot.Permits(&t.placerFilter, s, n)
	}
}

// intersectFilter sets t.filter to the nodes that both t.Filter and placerFilter allow.
func (t *Timeline) intersectFilter(placerFilter fit.Filter) {
	t.placerFilter, t.filter = placerFilter, fit.Filter{Nodes: cmp.Or(placerFilter.Nodes, t.Filter.Nodes)}
	if placerFilter.Allow != nil || t.Filter.Allow != nil || placerFilter.Nodes != nil && t.Filter.Nodes != nil {
		t.filter.Allow = t.allowBoth
	}
}

// toOffset converts a time to nanoseconds since the epoch. It saturates after about 146 years, so
// that the difference of two offsets cannot overflow.
func (t *Timeline) toOffset(at time.Time) int64 {
	if !t.hasEpoch {
		t.epoch, t.hasEpoch = at.Round(0), true
	}
	const limit = never / 2
	return min(max(int64(at.Sub(t.epoch)), -limit), limit)
}

// toWindow converts a lifetime, whose End may be zero for never.
func (t *Timeline) toWindow(l fit.Lifetime) window {
	w := window{t.toOffset(l.Start), never}
	if !l.End.IsZero() {
		w.end = max(t.toOffset(l.End), w.start+1)
	}
	return w
}

func (t *Timeline) findReservation(id string) int {
	return slices.IndexFunc(t.reservations, func(r reservation) bool { return r.id == id })
}

// Cancel removes the reservation id, and reports whether it existed.
func (t *Timeline) Cancel(id string) bool {
	i := t.findReservation(id)
	if i < 0 {
		return false
	}
	// The storage moves past the end of the slice, where Reserve reuses it.
	holds, last := t.reservations[i].holds, len(t.reservations)-1
	clear(holds)
	copy(t.reservations[i:], t.reservations[i+1:])
	t.reservations[last], t.reservations = reservation{holds: holds[:0]}, t.reservations[:last]
	t.isIndexValid = false
	return true
}

// Reserve empties the reservation id, or adds it after the others. Call AddHold to add its holds.
func (t *Timeline) Reserve(id string) {
	if t.latest = t.findReservation(id); t.latest < 0 {
		t.latest = len(t.reservations)
		containers.Resize(&t.reservations, t.latest+1)
	}
	r := &t.reservations[t.latest]
	r.id, r.holds, t.isIndexValid = id, r.holds[:0], false
}

// AddHold adds member m of shape s to the reservation of the last call to Reserve. A nil shape
// closes the member's node.
func (t *Timeline) AddHold(l fit.Lifetime, s *state.Shape, m topology.Member) {
	r := &t.reservations[t.latest]
	r.holds = append(r.holds, hold{window: t.toWindow(l), node: state.Handle(m.Pick.Node), shape: s, grant: m.Pick.GPUs, part: m.Part, rank: m.Rank})
}

// beginQuery sets the current time, and applies the changes since the last query.
func (t *Timeline) beginQuery(now time.Time) {
	t.now = t.toOffset(now)
	t.profiles.applyChanges(t.cluster)
	if !t.isIndexValid || t.nodeGeneration != t.cluster.NodeGeneration() {
		t.indexHolds()
	}
}

// indexHolds links the holds of each node, except those on nodes that were removed.
func (t *Timeline) indexHolds() {
	c := t.cluster
	for node := range t.reservedNodes.All() {
		t.firstHold[node] = nil
	}
	containers.Extend(&t.firstHold, c.NodeSpan(), nil)
	t.reservedNodes.Reset(len(c.LiveNodes()))
	isAfterIgnored := false
	t.hasNUMAHolds = false
	for i := range t.reservations {
		r := &t.reservations[i]
		isAfterIgnored = isAfterIgnored || r == t.ignored
		for j := range r.holds {
			if h, node := &r.holds[j], c.NodeIndex(r.holds[j].node); node != state.None && r != t.ignored {
				h.next, t.firstHold[node] = t.firstHold[node], h
				t.reservedNodes.Add(node)
				t.hasNUMAHolds = t.hasNUMAHolds || c.NUMA().Spec(node) != nil
				h.isAfterIgnored = isAfterIgnored
			}
		}
	}
	t.isIndexValid, t.nodeGeneration = true, c.NodeGeneration()
}

// allHolds yields the indexed holds with their nodes.
func (t *Timeline) allHolds(yield func(int, *hold) bool) {
	for node := range t.reservedNodes.All() {
		for h := t.firstHold[node]; h != nil; h = h.next {
			if !yield(node, h) {
				return
			}
		}
	}
}

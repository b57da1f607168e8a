package repack_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/leanovate/gopter"
	gopterGen "github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/proptest"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

var timelineEpoch = time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)

func hourAt(hour int) time.Time { return timelineEpoch.Add(time.Duration(hour) * time.Hour) }

// A timelineFixture is a random cluster whose placements have exact ends, on whole hours.
type timelineFixture struct {
	*gen.Gen
	t            *testing.T
	cluster      *fit.Cluster
	fabric       *topology.Fabric
	shapes       []fit.Shape
	timeline     *repack.Timeline
	reservations []repack.Reservation // in order of creation; the id is the index
}

// lastHour is later than every end in a timelineFixture.
const lastHour = 60

func newTimelineFixture(t *testing.T, seed uint64, features gen.Features, nodeCount int) *timelineFixture {
	f := &timelineFixture{Gen: gen.New(seed, features), t: t}
	f.cluster, f.shapes = f.Cluster(nodeCount, 5, 4)
	for node := range f.cluster.Nodes() {
		for p := range f.cluster.Placements(node) {
			if !f.OneIn(8) {
				require.NoError(t, f.cluster.SetLifetime(p, fit.Lifetime{End: hourAt(1 + f.IntN(8))}))
			}
		}
	}
	f.fabric, _ = topology.FromLabels(gen.Zone)
	f.timeline = repack.NewTimeline(f.cluster, f.fabric)
	return f
}

func (f *timelineFixture) randomGang(maxParts int) topology.Gang {
	g := topology.Gang{Required: gen.One(f.Gen, "", "", gen.Zone)}
	for range 1 + f.IntN(maxParts) {
		part := topology.Part{Shape: gen.One(f.Gen, f.shapes...), Count: 1 + f.IntN(3)}
		if f.OneIn(4) {
			part.Within, part.Segment = gen.One(f.Gen, gen.Zone, topology.NodeLevel), f.IntN(3)
		}
		g.Parts = append(g.Parts, part)
	}
	return g
}

func (f *timelineFixture) addReservation(r repack.Reservation) {
	require.NoError(f.t, f.timeline.Reserve(strconv.Itoa(len(f.reservations)), r))
	f.reservations = append(f.reservations, r)
}

// replaySchedule runs reservations hour by hour on a copy of the cluster, and reports whether every
// member can be placed on time, outside every maintenance window.
func (f *timelineFixture) replaySchedule(reservations []repack.Reservation) bool {
	c := fit.NewCluster()
	f.cluster.CopyTo(c)
	for hour := range lastHour {
		for node := range c.Nodes() {
			for p := range c.Placements(node) {
				if end := c.Lifetime(p).End; !end.IsZero() && !end.After(hourAt(hour)) {
					require.NoError(f.t, c.Release(p))
				}
			}
		}
		for _, r := range reservations {
			for _, m := range r.Members {
				if !r.Start.Equal(hourAt(hour)) {
					break
				}
				p, err := c.Place("", m.Shape, m.Pick)
				if err != nil || slices.ContainsFunc(reservations, func(closed repack.Reservation) bool {
					return slices.Contains(closed.Nodes, m.Pick.Node) && closed.Start.Before(r.End) && r.Start.Before(closed.End)
				}) {
					return false
				}
				require.NoError(f.t, c.SetLifetime(p, r.Lifetime))
			}
		}
	}
	return true
}

func (f *timelineFixture) addMaintenance() {
	start := f.IntN(8)
	f.addReservation(repack.Reservation{Start: hourAt(start), End: hourAt(start + 1 + f.IntN(3)), Nodes: []fit.NodeID{gen.One(f.Gen, slices.Collect(f.cluster.Nodes())...)}})
}

func forAllTimelineSeeds(t *testing.T, runs int, check func(seed uint64)) {
	parameters := proptest.NewParameters(1)
	parameters.MinSuccessfulTests = runs
	properties := gopter.NewProperties(parameters)
	properties.Property("holds", prop.ForAllNoShrink(func(seed uint64) bool { check(seed); return true }, gopterGen.UInt64()))
	properties.TestingRun(t)
}

// With exact estimates no reservation starts late, whatever is reserved or backfilled after it.
func TestNoReservationStartsLate(t *testing.T) {
	var delayedCount, backfillCount, rejectedCount int
	forAllTimelineSeeds(t, 200, func(seed uint64) {
		const common = gen.Scalars | gen.GPUs | gen.Selectors | gen.Taints
		features := []gen.Features{gen.GPUs, gen.Relations, common | gen.OddGPUs | gen.Cards, common | gen.Relations | gen.Waivers, gen.GPUs | gen.NUMA}[seed%5]
		f := newTimelineFixture(t, seed, features, 5)
		placer, err := score.NewPlacer(f.cluster, score.MostAllocated(nil), score.Options{})
		require.NoError(t, err)
		gangPlacer := topology.NewPlacer(f.cluster, f.fabric)
		f.addMaintenance()
		for step := range 12 {
			g, hours := f.randomGang(2), 1+f.IntN(4)
			r := repack.Reservation{Start: hourAt(0), End: hourAt(hours)}
			switch step % 3 {
			case 0:
				if f.timeline.EarliestStart(t.Context(), &r, g, hourAt(0), time.Duration(hours)*time.Hour) == nil {
					f.addReservation(r)
					require.NoError(t, f.timeline.Verify(strconv.Itoa(len(f.reservations)-1), hourAt(0)), "seed %d", seed)
					delayedCount += min(int(r.Start.Sub(hourAt(0))/time.Hour), 1)
				}
				r.Members = nil
			case 1:
				if pick, ok := f.timeline.Best(placer, g.Parts[0].Shape, r.Lifetime); ok {
					r.Members = []repack.ReservedMember{{Shape: g.Parts[0].Shape, Pick: pick}}
				} else if _, ok := placer.Best(g.Parts[0].Shape); ok {
					rejectedCount++
				}
			default:
				var result topology.Result
				if f.timeline.BestGang(gangPlacer, &result, g, r.Lifetime) == nil {
					for _, m := range result.Members {
						r.Members = append(r.Members, repack.ReservedMember{Member: m, Shape: g.Parts[m.Part].Shape})
					}
				}
			}
			require.True(t, f.replaySchedule(append([]repack.Reservation{r}, f.reservations...)), "seed %d, step %d", seed, step)
			for _, m := range r.Members {
				p, err := f.cluster.Place("", m.Shape, m.Pick)
				require.NoError(t, err)
				require.NoError(t, f.cluster.SetLifetime(p, r.Lifetime))
				backfillCount++
			}
		}
	})
	assert.Greater(t, min(delayedCount, backfillCount, rejectedCount), 10, "%d delayed, %d backfilled, %d rejected", delayedCount, backfillCount, rejectedCount)
}

// A scheduler that reschedules its reservations every hour, oldest first, starts each by the time
// that it was first given, even if work ends before its estimate.
func TestReschedulingNeverDelaysAReservation(t *testing.T) {
	var advancedCount, keptCount int
	forAllTimelineSeeds(t, 200, func(seed uint64) {
		features := []gen.Features{gen.GPUs, gen.GPUs | gen.Cards, gen.NUMA, gen.GPUs | gen.NUMA, gen.Relations}[seed%5]
		f := newTimelineFixture(t, seed, features, 3)
		// An early end can remove an affinity target, unbalance a spread, or change a kubelet's choice.
		endsEarly := f.OneIn(2)
		mayBeDelayed := endsEarly && (features == gen.Relations || slices.ContainsFunc(slices.Collect(f.cluster.Nodes()), func(id fit.NodeID) bool {
			node, _ := f.cluster.Node(id)
			return node.NUMA.Policy != fit.NUMABestFit
		}))
		type job struct {
			id       string
			gang     topology.Gang
			duration time.Duration
			promised time.Time
		}
		var queue []*job
		for i := range 8 {
			queue = append(queue, &job{id: strconv.Itoa(i), gang: f.randomGang(2), duration: time.Duration(1+f.IntN(4)) * time.Hour})
		}
		for hour := 0; len(queue) > 0; hour++ {
			require.Less(t, hour, lastHour, "seed %d", seed)
			for node := range f.cluster.Nodes() {
				for p := range f.cluster.Placements(node) {
					if end := f.cluster.Lifetime(p).End; !end.IsZero() && (!end.After(hourAt(hour)) || endsEarly && f.OneIn(10)) {
						require.NoError(t, f.cluster.Release(p))
					}
				}
			}
			queue = slices.DeleteFunc(queue, func(j *job) bool {
				if mayBeDelayed {
					j.promised = time.Time{}
				}
				var r repack.Reservation
				if err := f.timeline.ReserveEarliest(t.Context(), &r, j.id, j.gang, hourAt(hour), j.duration); err != nil {
					require.ErrorIs(t, err, fit.ErrNoFit)
					require.Zero(t, j.promised, "seed %d: job %s has lost its reservation", seed, j.id)
					return true
				}
				require.False(t, r.Start.After(cmp.Or(j.promised, r.Start)), "seed %d: job %s has moved from %v to %v", seed, j.id, j.promised, r.Start)
				if r.Start.Before(j.promised) {
					advancedCount++
				} else if r.Start.Equal(j.promised) {
					keptCount++
				}
				if j.promised = r.Start; r.Start.After(hourAt(hour)) {
					return false
				}
				f.timeline.Cancel(j.id)
				for _, m := range r.Members {
					p, err := f.cluster.Place("", m.Shape, m.Pick)
					require.NoError(t, err, "seed %d: job %s", seed, j.id)
					require.NoError(t, f.cluster.SetLifetime(p, r.Lifetime))
				}
				return true
			})
		}
	})
	assert.Greater(t, min(advancedCount, keptCount), 10, "%d advanced, %d kept", advancedCount, keptCount)
}

func TestVerifyRejectsNUMANodesThatTheKubeletWouldNotChoose(t *testing.T) {
	c, socket := fit.NewCluster(), fit.NUMANode{Capacity: fit.Resources{"cpu": 16}}
	node, err := c.AddNode(fit.Node{Name: "a", Capacity: fit.Resources{"cpu": 32}, NUMA: fit.NUMATopology{Policy: fit.NUMASingleNode, Nodes: []fit.NUMANode{socket, socket}}})
	require.NoError(t, err)
	shape, err := c.Compile(fit.Request{Resources: fit.Resources{"cpu": 16}, NUMA: fit.NUMARequest{Resources: []string{"cpu"}}})
	require.NoError(t, err)
	timeline := repack.NewTimeline(c, nil)
	for numaNode, expected := range []error{nil, fit.ErrNoFit} {
		member := repack.ReservedMember{Shape: shape, Pick: fit.Pick{Node: node, GPUs: gpu.Grant{}.WithNUMANodes(gpu.SetOf(numaNode))}}
		require.NoError(t, timeline.Reserve("job", repack.Reservation{Start: hourAt(1), Members: []repack.ReservedMember{member}}))
		assert.Equal(t, expected, timeline.Verify("job", hourAt(1)))
	}
}

// The first pod with affinity to its own labels may go anywhere. A matching pod elsewhere ends that.
func TestBackfillKeepsTheFirstPodException(t *testing.T) {
	c, labels := fit.NewCluster(), map[string]string{"app": "db"}
	for _, name := range []string{"a", "b"} {
		_, err := c.AddNode(fit.Node{Name: name, Capacity: fit.Resources{"cpu": 4}, Labels: map[string]string{gen.Host: name}})
		require.NoError(t, err)
	}
	ownLabels := []fit.Term{{TopologyKey: gen.Host, Selector: []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{"db"}}}}}
	reserved, _ := c.Compile(fit.Request{Resources: fit.Resources{"cpu": 4}, Labels: labels, Affinity: ownLabels})
	matching, _ := c.Compile(fit.Request{Resources: fit.Resources{"cpu": 1}, Labels: labels})
	timeline := repack.NewTimeline(c, nil)
	node, _ := c.LookupNode("a")
	require.NoError(t, timeline.Reserve("db", repack.Reservation{Start: hourAt(1), Members: []repack.ReservedMember{{Shape: reserved, Pick: fit.Pick{Node: node}}}}))
	placer, err := score.NewPlacer(c, score.Scorer{}, score.Options{})
	require.NoError(t, err)
	for endHour, expected := range map[int]bool{1: true, 2: false} {
		_, ok := timeline.Best(placer, matching, fit.Lifetime{Start: hourAt(0), End: hourAt(endHour)})
		assert.Equal(t, expected, ok, "work that ends at hour %d", endHour)
	}
}

func TestTimelineAppliesAndKeepsThePlacersFilter(t *testing.T) {
	c, _ := newBusyCluster(2, 5, 9)
	small, _ := c.Compile(fit.Request{GPU: gpu.Request{Count: 1}})
	excludeNode := func(index int) fit.Filter {
		return fit.Filter{Allow: func(_ fit.Shape, n fit.NodeID) bool { return n.Index() != index }}
	}
	timeline, gangPlacer, lifetime := repack.NewTimeline(c, nil), topology.NewPlacer(c, nil), fit.Lifetime{Start: hourAt(0)}
	placer, err := score.NewPlacer(c, score.Scorer{}, score.Options{})
	require.NoError(t, err)
	timeline.SetFilter(excludeNode(1))
	placer.SetFilter(excludeNode(0))
	gangPlacer.SetFilter(excludeNode(0))

	pick, _ := timeline.Best(placer, small, lifetime)
	assert.Equal(t, "node-2", c.NodeName(pick.Node))
	pick, _ = placer.Best(small)
	assert.Equal(t, "node-1", c.NodeName(pick.Node))

	var result topology.Result
	gang := topology.Gang{Parts: []topology.Part{{Shape: small, Count: 1}}}
	require.NoError(t, timeline.BestGang(gangPlacer, &result, gang, lifetime))
	assert.Equal(t, "node-2", c.NodeName(result.Members[0].Pick.Node))
	require.NoError(t, gangPlacer.Best(&result, gang))
	assert.Equal(t, "node-1", c.NodeName(result.Members[0].Pick.Node))
}

// canStartAt reports whether some assignment of the members of r after the given ones lets it run
// beside the reservations. It tries every node and every set of devices.
func (f *timelineFixture) canStartAt(r repack.Reservation, g topology.Gang) bool {
	part := g.Parts[0]
	if len(r.Members) > 0 && !f.replaySchedule(append(slices.Clone(f.reservations), r)) {
		return false
	}
	if len(r.Members) == part.Count {
		return true
	}
	request, _ := f.cluster.Request(part.Shape)
	for node := range f.cluster.Nodes() {
		if len(r.Members) > 0 && g.Required != "" && f.fabric.Distance(f.cluster, node, r.Members[0].Pick.Node) > 1 {
			continue
		}
		devices := f.cluster.GPUs(node)
		for set := range gpu.Set(1) << devices.Len() {
			r.Members = append(r.Members, repack.ReservedMember{Shape: part.Shape, Pick: fit.Pick{Node: node, GPUs: gpu.Grant{Devices: set}}})
			if set.Len() == request.GPU.Count && f.canStartAt(r, g) {
				return true
			}
			r.Members = r.Members[:len(r.Members)-1]
		}
	}
	return false
}

func TestEarliestStartEqualsBruteForce(t *testing.T) {
	delayedCount := 0
	forAllTimelineSeeds(t, 40, func(seed uint64) {
		f := newTimelineFixture(t, seed, 0, 0)
		for i := range 3 {
			_, err := f.cluster.AddNode(fit.Node{Name: strconv.Itoa(i), Capacity: fit.Resources{"cpu": 8}, GPUs: gpu.Devices{Count: 2},
				Labels: map[string]string{gen.Zone: strconv.Itoa(i / 2), gen.Host: strconv.Itoa(i)}})
			require.NoError(t, err)
		}
		f.addMaintenance()
		for step := range 9 {
			request := fit.Request{Resources: fit.Resources{"cpu": 1 + f.Int64N(7)}, GPU: gpu.Request{Count: f.IntN(3)}, Labels: map[string]string{"app": gen.One(f.Gen, "a", "b")}}
			switch f.IntN(6) {
			case 0:
				request.Ports = []fit.Port{{Number: 80}}
			case 1:
				request.AntiAffinity = []fit.Term{{TopologyKey: gen.One(f.Gen, gen.Host, gen.Zone), Selector: []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{"a"}}}}}
			}
			shape, err := f.cluster.Compile(request)
			require.NoError(t, err)
			g, hours := topology.Gang{Parts: []topology.Part{{Shape: shape, Count: 1 + f.IntN(2)}}, Required: gen.One(f.Gen, "", gen.Zone)}, 1+f.IntN(4)
			var r repack.Reservation
			last := 20 // for a gang that never fits, check a few hours
			if err = f.timeline.EarliestStart(t.Context(), &r, g, hourAt(0), time.Duration(hours)*time.Hour); err == nil {
				last = int(r.Start.Sub(hourAt(0)) / time.Hour)
				delayedCount += min(last, 1)
			}
			for hour := range last {
				require.False(t, f.canStartAt(repack.Reservation{Start: hourAt(hour), End: hourAt(hour + hours)}, g), "seed %d, step %d: hour %d is earlier than %v", seed, step, hour, r.Start)
			}
			if err != nil {
				require.ErrorIs(t, err, fit.ErrNoFit)
				continue
			}
			require.True(t, f.replaySchedule(append(slices.Clone(f.reservations), r)), "seed %d, step %d", seed, step)
			if last > 0 {
				f.addReservation(r)
				continue
			}
			for _, m := range r.Members {
				p, err := f.cluster.Place("", m.Shape, m.Pick)
				require.NoError(t, err)
				require.NoError(t, f.cluster.SetLifetime(p, r.Lifetime))
			}
		}
	})
	assert.Greater(t, delayedCount, 50)
}

// newBusyCluster returns nodes of 8 GPUs, on each of which 6 are in use until the given hour, and
// the shape of a worker that needs a whole node. An hour of 0 means no estimate.
func newBusyCluster(endHours ...int) (*fit.Cluster, fit.Shape) {
	c := fit.NewCluster()
	running, _ := c.Compile(fit.Request{GPU: gpu.Request{Count: 6}})
	for i, hour := range endHours {
		node, _ := c.AddNode(fit.Node{Name: "node-" + strconv.Itoa(i), GPUs: gpu.Devices{Count: 8}})
		if p, _ := c.Place("", running, fit.Pick{Node: node}); hour > 0 {
			_ = c.SetLifetime(p, fit.Lifetime{End: hourAt(hour)})
		}
	}
	worker, _ := c.Compile(fit.Request{GPU: gpu.Request{Count: 8}})
	return c, worker
}

func TestTimelineHandlesOverrunsMissingEstimatesAndRemovedNodes(t *testing.T) {
	c, worker := newBusyCluster(2, 0, 9)
	timeline := repack.NewTimeline(c, nil)
	var r repack.Reservation
	findStart := func(count, hour int) error {
		return timeline.EarliestStart(t.Context(), &r, topology.Gang{Parts: []topology.Part{{Shape: worker, Count: count}}}, hourAt(hour), time.Hour)
	}
	require.ErrorIs(t, findStart(3, 0), fit.ErrNoFit, "work without an estimate never ends")
	require.NoError(t, findStart(1, 0))
	require.NoError(t, timeline.Reserve("gang", r))
	require.NoError(t, timeline.Verify("gang", hourAt(1)))
	require.ErrorIs(t, timeline.Verify("gang", hourAt(2)), fit.ErrNoFit, "the running job has overrun")

	require.True(t, timeline.Cancel("gang"))
	require.NoError(t, findStart(1, 6))
	assert.Equal(t, hourAt(8), r.Start, "4 hours overdue means 2 more")
	require.NoError(t, timeline.Reserve("gang", r))
	require.NoError(t, c.RemoveNode(r.Members[0].Pick.Node))
	require.ErrorIs(t, timeline.Verify("gang", hourAt(6)), fit.ErrStale)

	_, err := c.AddNode(fit.Node{Name: "new", GPUs: gpu.Devices{Count: 8}})
	require.NoError(t, err)
	require.NoError(t, timeline.EarliestStart(t.Context(), &r, topology.Gang{Parts: []topology.Part{{Shape: worker, Count: 1}}}, hourAt(6), 0))
	assert.Equal(t, fit.Lifetime{Start: hourAt(6)}, r.Lifetime, "a node that reuses the index is not reserved")
}

func TestTimelineRejectsInvalidInput(t *testing.T) {
	c, worker := newBusyCluster(2)
	timeline, r := repack.NewTimeline(c, nil), new(repack.Reservation)
	gang := topology.Gang{Parts: []topology.Part{{Shape: worker, Count: 1}}}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for expected, err := range map[string]error{
		"NewTimeline":         new(repack.Timeline).EarliestStart(t.Context(), r, gang, hourAt(0), 0),
		"now: got the zero":   timeline.ReserveEarliest(t.Context(), r, "a", gang, time.Time{}, 0),
		"duration: got -1s":   timeline.EarliestStart(t.Context(), r, gang, hourAt(0), -time.Second),
		"no members":          timeline.EarliestStart(t.Context(), r, topology.Gang{}, hourAt(0), 0),
		`level "rack"`:        timeline.EarliestStart(t.Context(), r, topology.Gang{Parts: gang.Parts, Required: "rack"}, hourAt(0), 0),
		"canceled":            timeline.EarliestStart(cancelled, r, gang, hourAt(0), 0),
		"Reservation.Start":   timeline.Reserve("a", repack.Reservation{}),
		"Reservation.End":     timeline.Reserve("a", repack.Reservation{Start: hourAt(1), End: hourAt(1)}),
		"Nodes[0]: stale":     timeline.Reserve("a", repack.Reservation{Start: hourAt(1), Nodes: []fit.NodeID{{}}}),
		"no such reservation": timeline.Verify("a", hourAt(0)),
	} {
		assert.ErrorContains(t, err, expected)
	}
}

func TestWarmTimelineDoesNotAllocate(t *testing.T) {
	c, worker := newBusyCluster(2, 5, 9, 4)
	small, _ := c.Compile(fit.Request{GPU: gpu.Request{Count: 1}})
	timeline, gangPlacer := repack.NewTimeline(c, nil), topology.NewPlacer(c, nil)
	placer, err := score.NewPlacer(c, score.Scorer{}, score.Options{CacheBytes: -1})
	require.NoError(t, err)
	uniform := topology.Gang{Parts: []topology.Part{{Shape: worker, Count: 2}}}
	mixed := topology.Gang{Parts: []topology.Part{{Shape: worker, Count: 2}, {Shape: small, Count: 1}}}
	backfill := topology.Gang{Parts: []topology.Part{{Shape: small, Count: 3}}}
	var r repack.Reservation
	var result topology.Result
	ctx, lifetime := t.Context(), fit.Lifetime{Start: hourAt(0), End: hourAt(7)}
	runCycle := func() {
		timeline.Cancel("gang")
		err = cmp.Or(err, timeline.EarliestStart(ctx, &r, mixed, hourAt(0), time.Hour), timeline.EarliestStart(ctx, &r, uniform, hourAt(0), time.Hour),
			timeline.Reserve("gang", r), timeline.ReserveEarliest(ctx, &r, "gang", uniform, hourAt(0), time.Hour), timeline.Verify("gang", hourAt(0)), timeline.BestGang(gangPlacer, &result, backfill, lifetime))
		timeline.Best(placer, small, lifetime)
	}
	runCycle()
	runCycle()
	assert.Zero(t, alloctest.Mallocs(200, runCycle))
	require.NoError(t, err)
}

// A gang of two whole nodes is blocked. A short job may use its nodes meanwhile, but a long one may not.
func ExampleTimeline() {
	cluster, worker := newBusyCluster(2, 5, 9) // the hours at which each node's work ends
	now := hourAt(0)
	gang := topology.Gang{Parts: []topology.Part{{Shape: worker, Count: 2}}}

	timeline := repack.NewTimeline(cluster, nil)
	var reservation repack.Reservation
	if err := timeline.ReserveEarliest(context.Background(), &reservation, "training", gang, now, 24*time.Hour); err != nil {
		log.Fatal(err)
	}
	fmt.Println("the gang starts in", reservation.Start.Sub(now))

	placer, _ := score.NewPlacer(cluster, score.MostAllocated(nil), score.Options{})
	job, _ := cluster.Compile(fit.Request{GPU: gpu.Request{Count: 2}})
	for _, duration := range []time.Duration{4 * time.Hour, 6 * time.Hour} {
		if pick, ok := timeline.Best(placer, job, fit.Lifetime{Start: now, End: now.Add(duration)}); ok {
			fmt.Println("a job of", duration, "can start on", cluster.NodeName(pick.Node))
		}
	}
	// Output:
	// the gang starts in 5h0m0s
	// a job of 4h0m0s can start on node-0
	// a job of 6h0m0s can start on node-2
}

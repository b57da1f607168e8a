package timed

import (
	"cmp"
	"container/heap"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/traces/replay"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

// Options says how a trace is played.
type Options struct {
	Machine Machine
	// Nodes is the size of the cluster. Zero makes it elastic: a node is added only when a job fits
	// on no other, and no job waits.
	Nodes  int
	Policy replay.Policy
	Learn  bool // the policy's mix is the arrivals so far, not the whole trace

	// Lifetimes adds score.EndTogether to the policy. Each estimate, for that scorer and for the
	// Backfill queue, is multiplied by a log-normal factor whose sigma is Noise.
	Lifetimes bool
	Noise     float64
	Seed      uint64

	// MakeRoom moves running jobs to make room for a large one that must wait.
	MakeRoom bool

	Queue Queue
	Depth int // the number of blocked jobs that the Backfill queue reserves for; at least 1

	// OnStart, if not nil, is called when a job starts, with the name of each worker's node. The run
	// then continues past the end of the trace, until every job has started.
	OnStart func(job Job, start int64, nodes []string)
}

const (
	planWork    = 200_000 // the work budget of each plan
	planBackoff = 15 * 60 // seconds without planning after a plan fails, since the next would fail too
)

// A jobClass is a set of interchangeable jobs.
type jobClass struct {
	classKey
	shape        fit.Shape
	size         Size
	nodeFraction float64 // of a node's GPUs, or without any of its CPU
	pending      []int   // oldest first
	cursor       int     // the next of pending to try in the current pass
	isTooLarge   bool    // it would not fit the empty cluster
}

type classKey struct {
	Demand
	app         int64 // if it has a limit
	workerCount int
}

type task struct {
	*jobClass
	duration   int64
	estimate   float64
	start, end int64
	workers    []worker
}

type worker struct {
	node      fit.NodeID
	placement fit.Placement
}

type appOnNode struct {
	node fit.NodeID
	app  int64
}

// A scheduler is the state of one run.
type scheduler struct {
	Options
	cluster *fit.Cluster
	mix     *fragment.Mix
	placer  *score.Placer
	planner *repack.Planner
	plan    repack.Plan
	jobs    []Job

	timeline      *repack.Timeline
	gangPlacer    *topology.Placer
	gang          topology.Result
	reservation   repack.Reservation
	reservedCount int
	feasible      fit.NodeSet

	tasks      []task                  // by job
	classes    map[fit.Shape]*jobClass // one class of each shape
	waiting    []*jobClass
	running    byEnd
	busy       fit.NodeSet
	taskCounts []int // by node
	replicas   map[appOnNode]int64
	held       float64 // in nodes

	now, nextPlan int64
	moves         int
}

type byEnd []*task

func (h byEnd) Len() int           { return len(h) }
func (h byEnd) Less(i, j int) bool { return h[i].end < h[j].end }
func (h byEnd) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byEnd) Push(x any)        { *h = append(*h, x.(*task)) }
func (h *byEnd) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// Play runs a trace whose jobs all fit a machine. Pending jobs are tried oldest first whenever a
// job arrives or ends.
func (t Trace) Play(o Options) (Result, error) {
	s, err := newScheduler(t, o)
	if err != nil {
		return Result{}, err
	}
	var nodeSeconds, heldSeconds float64
	for arrived := 0; s.now < t.End || o.OnStart != nil && len(s.waiting) > 0 && len(s.running) > 0; {
		next := int64(math.MaxInt64)
		if arrived < len(t.Jobs) {
			next = t.Jobs[arrived].Arrival
		} else if s.now < t.End {
			next = t.End
		}
		if len(s.running) > 0 {
			next = min(next, s.running[0].end)
		}
		elapsed := float64(min(next, t.End) - min(s.now, t.End))
		nodeSeconds += float64(s.busy.Len()) * elapsed
		heldSeconds += s.held * elapsed
		s.now = next

		hasReleased := false
		for ; err == nil && len(s.running) > 0 && s.running[0].end <= s.now; hasReleased = true {
			err = s.releaseTask(heap.Pop(&s.running).(*task))
		}
		for ; err == nil && arrived < len(t.Jobs) && t.Jobs[arrived].Arrival <= s.now; arrived++ {
			err = s.enqueueJob(arrived)
		}
		if err = errors.Join(err, s.schedulePending(hasReleased)); err != nil {
			return Result{}, err
		}
	}

	r := Result{NodeHours: nodeSeconds / 3600, Moves: float64(s.moves)}
	if o.Nodes > 0 {
		nodeSeconds = float64(o.Nodes) * float64(t.End-t.Start)
	}
	r.Allocated = 100 * heldSeconds / max(nodeSeconds, 1)
	r.addWaits(t, s.tasks)
	return r, nil
}

func newScheduler(t Trace, o Options) (*scheduler, error) {
	s := &scheduler{Options: o, cluster: fit.NewCluster(), jobs: t.Jobs, now: t.Start, classes: map[fit.Shape]*jobClass{}, replicas: map[appOnNode]int64{}}
	nodes := o.Nodes
	if nodes == 0 {
		nodes = 2 * t.Peak(o.Machine) // more are added if necessary, but each addition invalidates the scorer's cache
	}
	for range nodes {
		if err := s.addNode(); err != nil {
			return nil, err
		}
	}
	s.timeline, s.gangPlacer = repack.NewTimeline(s.cluster, nil), topology.NewPlacer(s.cluster, nil)
	s.mix = fragment.NewMix(s.cluster, fragment.MixOptions{})
	if err := s.loadTasks(t); err != nil {
		return nil, err
	}
	scorer := o.Policy.Scorer(s.mix)
	if o.Lifetimes {
		scorer = score.Sum(scorer, score.EndTogether())
	}
	var err error
	if s.placer, err = score.NewPlacer(s.cluster, scorer, score.Options{}); err != nil || !o.MakeRoom {
		return s, err
	}
	// A plan could take an app past its limit with several moves, so those jobs stay, as do gangs.
	s.planner, err = repack.NewPlanner(s.cluster, repack.PlanOptions{Work: planWork, Filter: fit.Filter{Allow: s.isWithinAppLimit},
		Item: func(p fit.Placement) repack.Item {
			info, _ := s.cluster.Placement(p)
			return repack.Item{Pinned: s.classes[info.Shape].MaxPerNode > 0 || info.ID == ""}
		}})
	return s, err
}

func (s *scheduler) addNode() error {
	m := s.Machine
	_, err := s.cluster.AddNode(fit.Node{Name: strconv.Itoa(len(s.taskCounts)), GPUs: gpu.Devices{Count: int(m.GPUs)},
		Capacity: fit.Resources{"cpu": m.CPU, "memory": m.Memory, "rdma": m.RDMA, "disk": m.Disk}})
	s.taskCounts = append(s.taskCounts, 0)
	return err
}

// loadTasks makes a task of each job.
func (s *scheduler) loadTasks(t Trace) error {
	rng, byKey := rand.New(rand.NewPCG(s.Seed, 5)), map[classKey]*jobClass{}
	s.tasks = make([]task, len(t.Jobs))
	for i, j := range t.Jobs {
		key := classKey{Demand: j.Demand, workerCount: j.workerCount()}
		if j.MaxPerNode > 0 {
			key.app = j.App
		}
		if byKey[key] == nil {
			c, err := s.compileClass(key)
			if err != nil {
				return err
			}
			byKey[key], s.classes[c.shape] = c, c
		}
		if j.Censored { // its duration is unknown; extend it by the length of the trace
			j.Duration += t.End - t.Start
		}
		s.tasks[i] = task{jobClass: byKey[key], duration: j.Duration, start: t.End,
			estimate: float64(cmp.Or(j.Estimate, j.Duration)) * math.Exp(s.Noise*rng.NormFloat64())}
		if !s.Learn {
			if err := s.mix.Add(byKey[key].shape, float64(key.workerCount)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *scheduler) compileClass(key classKey) (*jobClass, error) {
	r := replay.Request(key.Demand.Demand)
	r.Resources["rdma"], r.Resources["disk"] = key.RDMA, key.Disk
	if key.MaxPerNode > 0 {
		r.Labels = map[string]string{"app": strconv.FormatInt(key.app, 10), "limit": strconv.FormatInt(key.MaxPerNode, 10)}
	}
	shape, err := s.cluster.Compile(r)
	parts := s.Machine.fractionsOf(key.Demand)
	c := &jobClass{classKey: key, shape: shape, size: sizeOfFraction(float64(key.workerCount) * s.Machine.dominantFraction(key.Demand)), nodeFraction: parts[0]}
	if s.Machine.GPUs == 0 {
		c.nodeFraction = parts[1]
	}
	if first, ok := s.cluster.LookupNode("0"); ok && s.Nodes > 0 {
		perNode := min(int64(s.cluster.Copies(shape, first)), cmp.Or(key.MaxPerNode, math.MaxInt32))
		c.isTooLarge = perNode*int64(s.Nodes) < int64(key.workerCount)
	}
	return c, err
}

// isWithinAppLimit keeps an app to its limit for each node.
func (s *scheduler) isWithinAppLimit(shape fit.Shape, n fit.NodeID) bool {
	c := s.classes[shape]
	return c.MaxPerNode == 0 || s.replicas[appOnNode{n, c.app}] < c.MaxPerNode
}

func (s *scheduler) bestPick(t *task, within *fit.NodeSet) (fit.Pick, bool) {
	filter := fit.Filter{Nodes: within}
	if t.MaxPerNode > 0 {
		filter.Allow = s.isWithinAppLimit
	}
	s.timeline.SetFilter(filter)
	return s.timeline.Best(s.placer, t.shape, s.lifetimeOf(t))
}

// findPick returns where t can start now, if anywhere.
func (s *scheduler) findPick(t *task) (pick fit.Pick, ok bool, err error) {
	if s.Nodes == 0 {
		if pick, ok = s.bestPick(t, &s.busy); ok {
			return pick, true, nil
		}
		if s.busy.Len() == len(s.taskCounts) {
			err = s.addNode()
		}
	}
	pick, ok = s.bestPick(t, nil)
	if !ok && s.MakeRoom && t.size == Large && t.workerCount == 1 && s.now >= s.nextPlan && s.held+t.nodeFraction <= float64(s.Nodes) {
		return s.makeRoom(t)
	}
	return pick, ok, err
}

// makeRoom plans moves for t and executes them at once: moves take no time.
func (s *scheduler) makeRoom(t *task) (fit.Pick, bool, error) {
	if err := s.planner.MakeRoom(context.Background(), &s.plan, repack.Pending{Shape: t.shape}); err != nil {
		s.nextPlan = s.now + planBackoff
		if errors.Is(err, fit.ErrNoFit) {
			err = nil
		}
		return fit.Pick{}, false, err
	}
	for _, m := range s.plan.Moves {
		job, _ := strconv.Atoi(m.ID) // placeWorkers made the ID
		moved := &s.tasks[job]
		w := &moved.workers[0]
		s.countWorker(moved, w.node, -1)
		w.node, _ = s.cluster.LookupNode(m.To)
		s.countWorker(moved, w.node, +1)
		s.moves++
		if _, err := s.cluster.Record(m.ID, moved.shape, fit.Pick{Node: w.node, GPUs: m.GPUs}); err != nil {
			return fit.Pick{}, false, err
		}
	}
	return s.plan.Members[0].Pick, true, nil
}

func (s *scheduler) lifetimeOf(t *task) fit.Lifetime {
	return fit.Lifetime{Start: time.Unix(s.now, 0), End: time.Unix(s.now+t.estimatedSeconds(), 0)}
}

func (t *task) estimatedSeconds() int64 { return max(int64(min(t.estimate, MaxEstimate)), 1) }

func (t *task) asGang() topology.Gang {
	return topology.Gang{Parts: []topology.Part{{Shape: t.shape, Count: t.workerCount}}}
}

// startJob starts all workers of job, or none.
func (s *scheduler) startJob(job int) (started bool, err error) {
	t := &s.tasks[job]
	if t.workerCount == 1 || s.Nodes == 0 {
		started, err = s.placeWorkers(job)
	} else if s.timeline.SetFilter(fit.Filter{}); s.timeline.BestGang(s.gangPlacer, &s.gang, t.asGang(), s.lifetimeOf(t)) == nil {
		// The gang fits, unless its app's limit excludes it. The policy chooses the nodes.
		checkpoint := s.cluster.Checkpoint()
		if started, err = s.placeWorkers(job); started {
			err = errors.Join(err, s.cluster.Commit(checkpoint))
		} else {
			for _, w := range t.workers {
				s.countWorker(t, w.node, -1)
			}
			t.workers, err = nil, errors.Join(err, s.cluster.Rollback(checkpoint))
		}
	}
	if !started || err != nil {
		return false, err
	}
	t.start, t.end = s.now, s.now+t.duration
	heap.Push(&s.running, t)
	if s.OnStart != nil {
		var nodes []string
		for _, w := range t.workers {
			nodes = append(nodes, s.cluster.NodeName(w.node))
		}
		s.OnStart(s.jobs[job], s.now, nodes)
	}
	return true, nil
}

// placeWorkers places the workers of job one at a time, and reports whether all fit.
func (s *scheduler) placeWorkers(job int) (bool, error) {
	t, id := &s.tasks[job], ""
	if t.workerCount == 1 {
		id = strconv.Itoa(job)
	}
	s.placer.SetLifetime(s.lifetimeOf(t))
	for range t.workerCount {
		pick, ok, err := s.findPick(t)
		if !ok || err != nil {
			return false, err
		}
		placement, err := s.cluster.Place(id, t.shape, pick)
		if err != nil {
			return false, err
		}
		t.workers = append(t.workers, worker{pick.Node, placement})
		s.countWorker(t, pick.Node, +1)
		if err := s.cluster.SetLifetime(placement, s.lifetimeOf(t)); err != nil {
			return false, err
		}
	}
	return true, nil
}

func (s *scheduler) releaseTask(t *task) (err error) {
	for _, w := range t.workers {
		s.countWorker(t, w.node, -1)
		err = errors.Join(err, s.cluster.Release(w.placement))
	}
	t.workers = nil
	return err
}

// countWorker adds a worker of t to the counters of node if sign is 1, and removes it if sign is -1.
func (s *scheduler) countWorker(t *task, node fit.NodeID, sign int) {
	s.held += float64(sign) * t.nodeFraction
	if t.MaxPerNode > 0 {
		s.replicas[appOnNode{node, t.app}] += int64(sign)
	}
	s.taskCounts[node.Index()] += sign
	if s.taskCounts[node.Index()] > 0 {
		s.busy.Add(node)
	} else {
		s.busy.Remove(node)
	}
}

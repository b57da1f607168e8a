package main

import (
	"fmt"
	"strconv"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

// Every policy scales down under the same rules, in minutes.
const (
	delay  = 10 // how long a node is unneeded, and the pause after a scale-up
	minAge = 10 // before an item may move, or move again
)

var (
	nodeSize   = fit.Resources{"cpu": 32_000, "memory": 128 << 10, fit.Pods: 110}
	daemonSize = fit.Resources{"cpu": 500, "memory": 1 << 10}
)

// A policy is a scorer for arrivals, and a way to scale down at each minute.
type policy struct {
	name      string
	scorer    score.Scorer
	scaleDown func(*simulation) (func() error, error)
}

var policies = []policy{
	{"spread", score.LeastAllocated(nil), removeEmpty},
	{"packed", score.MostAllocated(nil), removeEmpty},
	{"packed + greedy drain", score.MostAllocated(nil), drainGreedily},
	{"packed + planner", score.MostAllocated(nil), drainByPlan},
}

// An outcome is the cost of one simulated day.
type outcome struct {
	Policy       string  `json:"policy"`
	NodeHours    float64 `json:"node_hours"`
	MinNodeHours float64 `json:"least_node_hours"`
	Moves        int     `json:"moves"`
	Added        int     `json:"nodes_added"`
	Removed      int     `json:"nodes_removed"`
	Reversals    int     `json:"reversals"`
	Nodes        []int   `json:"nodes_by_hour"`

	lastChange int // the minute of the last move, addition or removal
}

// A simulation is a cluster under one policy. Nodes start and items move without delay.
type simulation struct {
	outcome
	cluster   *fit.Cluster
	placer    *score.Placer
	nodeType  repack.NodeType
	threshold int

	now, lastAdd, lastRemoval int
	running                   map[string]*instance // by id; daemons have none
}

type instance struct {
	job
	shape       fit.Shape
	startMinute int // the minute at which it started on its current node
}

func simulateDay(p policy, jobs []job, threshold int) (outcome, error) {
	s := &simulation{cluster: fit.NewCluster(), threshold: threshold, lastRemoval: -day, running: map[string]*instance{}}
	s.Policy = p.name
	daemon, err := s.cluster.Compile(fit.Request{Resources: daemonSize})
	if err != nil {
		return outcome{}, err
	}
	s.nodeType = repack.NodeType{Name: "standard", Node: fit.Node{Capacity: nodeSize}, Daemons: []fit.Shape{daemon}}
	if s.placer, err = score.NewPlacer(s.cluster, p.scorer, score.Options{}); err != nil {
		return outcome{}, err
	}
	scaleDown, err := p.scaleDown(s)
	if err != nil {
		return outcome{}, err
	}
	departures := map[int][]string{}
	for next := 0; s.now < day; s.now++ {
		for _, id := range departures[s.now] {
			if err := s.stopItem(id); err != nil {
				return outcome{}, err
			}
			delete(s.running, id)
		}
		for ; next < len(jobs) && jobs[next].start == s.now; next++ {
			id := strconv.Itoa(next)
			if err := s.startJob(id, jobs[next]); err != nil {
				return outcome{}, err
			}
			departures[jobs[next].end] = append(departures[jobs[next].end], id)
		}
		if err := scaleDown(); err != nil {
			return outcome{}, fmt.Errorf("minute %d: %w", s.now, err)
		}
		s.recordMinute()
	}
	s.NodeHours, s.MinNodeHours = s.NodeHours/hour, s.MinNodeHours/hour
	return s.outcome, nil
}

// startJob places j under id, on a new node if no node has capacity for it.
func (s *simulation) startJob(id string, j job) error {
	shape, err := s.cluster.Compile(fit.Request{Resources: sizes[j.size]})
	if err != nil {
		return err
	}
	pick, ok := s.placer.Best(shape)
	if !ok {
		if pick.Node, err = s.nodeType.AddTo(s.cluster, fmt.Sprint("node-", s.Added)); err != nil {
			return err
		}
		s.Added, s.lastAdd, s.lastChange = s.Added+1, s.now, s.now
		if s.now-s.lastRemoval <= delay {
			s.Reversals++
		}
	}
	s.running[id] = &instance{j, shape, s.now}
	_, err = s.cluster.Place(id, shape, pick)
	return err
}

func (s *simulation) stopItem(id string) error {
	p, _ := s.cluster.LookupPlacement(id)
	return s.cluster.Release(p)
}

func (s *simulation) moveItem(id string, to fit.NodeID) error {
	item := s.running[id]
	if item.pinned || s.now-item.startMinute < minAge {
		return fmt.Errorf("item %s is to move, but is pinned or has only just arrived", id)
	}
	if err := s.stopItem(id); err != nil {
		return err
	}
	s.Moves, item.startMinute = s.Moves+1, s.now
	_, err := s.cluster.Place(id, item.shape, fit.Pick{Node: to})
	return err
}

func (s *simulation) removeNode(node fit.NodeID) error {
	if len(s.itemsOn(node)) > 0 {
		return fmt.Errorf("%s is to be removed, but is not empty", s.cluster.NodeName(node))
	}
	s.Removed, s.lastRemoval, s.lastChange = s.Removed+1, s.now, s.now
	return s.cluster.RemoveNode(node)
}

// itemsOn returns the ids of the items on node, excluding daemons.
func (s *simulation) itemsOn(node fit.NodeID) (ids []string) {
	for p := range s.cluster.Placements(node) {
		if info, _ := s.cluster.Placement(p); s.running[info.ID] != nil {
			ids = append(ids, info.ID)
		}
	}
	return ids
}

// recordMinute adds the current node count to the outcome, and the minimum node count that could
// hold the total request for each resource.
func (s *simulation) recordMinute() {
	nodes, minNodes := s.cluster.NumNodes(), int64(0)
	for resource, daemon := range daemonSize {
		var total int64
		for node := range s.cluster.Nodes() {
			total += s.cluster.Balance(node, resource).Requested - daemon
		}
		allocatable := nodeSize[resource] - daemon
		minNodes = max(minNodes, (total+allocatable-1)/allocatable)
	}
	s.NodeHours, s.MinNodeHours = s.NodeHours+float64(nodes), s.MinNodeHours+float64(minNodes)
	if s.now%hour == hour/2 {
		s.Nodes = append(s.Nodes, nodes)
	}
}

package replay

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/snug/snug/internal/traces/input"
	"github.com/snug/snug/internal/traces/openb"
)

// MaxArrivals is the most pods that one run may offer.
const MaxArrivals = 10_000_000

// A Trace is a cluster and the pods that a run draws from.
type Trace struct {
	Nodes []openb.Node
	Pods  []openb.Pod
}

// ReadTrace reads a node list and a pod list. An error names the file.
func ReadTrace(nodes, pods string) (t Trace, err error) {
	if t.Nodes, err = input.ReadFile(nodes, nil, openb.ReadNodes); err == nil {
		t.Pods, err = input.ReadFile(pods, nil, openb.ReadPods)
	}
	return t, err
}

// A Protocol says how a trace becomes a run.
type Protocol struct {
	// Load is the demand offered, as a multiple of the cluster's GPUs; in a
	// trace without GPU demand, of CPU or memory, whichever runs out first.
	// Zero offers each pod once, with nodes and pods in the trace's order.
	Load float64
	// Turnover continues the run once Load is reached, with this many times as
	// many arrivals again. Pods chosen at random leave to hold the load level.
	Turnover float64
	Seed     uint64
}

// An Event is the arrival of a pod, or the departure of an earlier arrival.
type Event struct {
	Pod     int32 // index in the trace
	Arrival int32 // how many pods arrived before this one did
	Leaves  bool
}

// A Script is the input of one run. It does not depend on the policy, so
// policies are compared on the very same events.
type Script struct {
	Nodes    []openb.Node // in the order that breaks ties
	Pods     []openb.Pod
	Events   []Event
	Arrivals int
	// Resource is the one that load is measured in.
	Resource Resource
}

// A Resource is one of the three that a trace describes.
type Resource int

// The resources of a trace.
const (
	GPU Resource = iota
	CPU
	Memory
)

func (r Resource) String() string { return [...]string{"GPU", "CPU", "memory"}[r] }

// Amounts holds a quantity of each Resource.
type Amounts [3]float64

func (a *Amounts) add(b Amounts, sign float64) {
	for r := range a {
		a[r] += float64(sign * b[r])
	}
}

func demandAmounts(d openb.Demand) Amounts {
	return Amounts{float64(d.GPU()), float64(d.CPU), float64(d.Memory)}
}

func totalCapacity(nodes []openb.Node) (total Amounts) {
	for _, n := range nodes {
		total.add(Amounts{float64(n.GPUs * 1000), float64(n.CPU), float64(n.Memory)}, 1)
	}
	return total
}

// findBottleneck returns the resource that load is measured in, and the load that
// the whole pod list amounts to.
func (t Trace) findBottleneck() (Resource, float64) {
	var requested, load Amounts
	for _, p := range t.Pods {
		requested.add(demandAmounts(p.Demand), 1)
	}
	for r, capacity := range totalCapacity(t.Nodes) {
		if capacity > 0 {
			load[r] = requested[r] / capacity
		}
	}
	switch {
	case load[GPU] > 0:
		return GPU, load[GPU]
	case load[Memory] > load[CPU]:
		return Memory, load[Memory]
	}
	return CPU, load[CPU]
}

// Script follows the experiment of Weng et al., "Beware of Fragmentation"
// (USENIX ATC 2023): nodes and pods are shuffled, and the pods are cut short,
// or extended by draws with replacement, to reach the load. For one seed, a
// lower load gives a prefix of a higher one's arrivals.
func (t Trace) Script(p Protocol) (*Script, error) {
	resource, listLoad := t.findBottleneck()
	s := &Script{Nodes: t.Nodes, Pods: t.Pods, Resource: resource}
	switch {
	case !(p.Load >= 0):
		return nil, fmt.Errorf("load %v: expected 0 or more", p.Load)
	case !(p.Turnover >= 0):
		return nil, fmt.Errorf("turnover %v: expected 0 or more", p.Turnover)
	case p.Load == 0 && p.Turnover > 0:
		return nil, errors.New("turnover needs a load above 0")
	case p.Load == 0:
		for pod := range t.Pods {
			s.addArrival(pod)
		}
		return s, nil
	case listLoad == 0:
		return nil, errors.New("no load can be reached: the pods ask for nothing that the nodes have")
	case p.Load/listLoad*float64(len(t.Pods))*(1+p.Turnover) > MaxArrivals:
		return nil, fmt.Errorf("load %v with turnover %v takes more than %d arrivals", p.Load, p.Turnover, MaxArrivals)
	}

	rng := rand.New(rand.NewPCG(p.Seed, 0))
	s.Nodes = slices.Clone(t.Nodes)
	rng.Shuffle(len(s.Nodes), func(i, j int) { s.Nodes[i], s.Nodes[j] = s.Nodes[j], s.Nodes[i] })
	order := rng.Perm(len(t.Pods))
	next := func() int {
		if s.Arrivals < len(order) {
			return order[s.Arrivals]
		}
		return rng.IntN(len(order))
	}
	size := func(pod int) float64 { return demandAmounts(t.Pods[pod].Demand)[resource] }

	target, offered := float64(p.Load*totalCapacity(t.Nodes)[resource]), 0.0
	for offered < target {
		pod := next()
		s.addArrival(pod)
		offered += size(pod)
	}
	if p.Turnover == 0 {
		return s, nil
	}

	present := slices.Clone(s.Events)
	for range int(p.Turnover * float64(s.Arrivals)) {
		for offered >= target {
			i, last := rng.IntN(len(present)), len(present)-1
			e := present[i]
			present[i], present = present[last], present[:last]
			e.Leaves = true
			s.Events = append(s.Events, e)
			offered -= size(int(e.Pod))
		}
		pod := next()
		present = append(present, s.addArrival(pod))
		offered += size(pod)
	}
	return s, nil
}

func (s *Script) addArrival(pod int) Event {
	e := Event{Pod: int32(pod), Arrival: int32(s.Arrivals)}
	s.Events = append(s.Events, e)
	s.Arrivals++
	return e
}

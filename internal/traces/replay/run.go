// Package replay plays a trace of pods onto a cluster through the public API, by the
// protocol of a published experiment, so that scorers can be compared.
package replay

import (
	"fmt"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/traces/openb"
	"github.com/snug/snug/score"
)

// Rejected is the node index of a pod that fits on no node.
const Rejected = -1

// An Assignment is the node and the devices that an arrival received.
type Assignment struct {
	Node int // index in Script.Nodes, or Rejected
	GPUs gpu.Set
}

// A Run is a script played under one policy.
type Run struct {
	Assignments []Assignment // by arrival
	Cluster     *fit.Cluster
}

// Request returns a pod's demand in the terms of package fit.
func Request(d openb.Demand) fit.Request {
	r := fit.Request{Resources: fit.Resources{"cpu": d.CPU, "memory": d.Memory}}
	if d.Share == gpu.Whole {
		r.GPU.Count = d.GPUs
	} else {
		r.GPU.Share = d.Share
	}
	if d.Models != "" {
		r.GPU.Models = strings.Split(d.Models, "|")
	}
	return r
}

// Load returns an empty cluster of the script's nodes, and the shape of each pod.
func (s *Script) Load() (*fit.Cluster, []fit.Shape, error) {
	cluster := fit.NewCluster()
	for _, n := range s.Nodes {
		node := fit.Node{Name: n.Name, Capacity: fit.Resources{"cpu": n.CPU, "memory": n.Memory}}
		if n.GPUs > 0 {
			node.GPUs = gpu.Devices{Count: n.GPUs, Model: n.Model}
		}
		if _, err := cluster.AddNode(node); err != nil {
			return nil, nil, err
		}
	}
	shapes, compiled := make([]fit.Shape, len(s.Pods)), map[openb.Demand]fit.Shape{}
	for i, p := range s.Pods {
		shape, ok := compiled[p.Demand]
		if !ok {
			var err error
			if shape, err = cluster.Compile(Request(p.Demand)); err != nil {
				return nil, nil, fmt.Errorf("pod %q: %w", p.Name, err)
			}
			compiled[p.Demand] = shape
		}
		shapes[i] = shape
	}
	return cluster, shapes, nil
}

// Options varies how a script is played.
type Options struct {
	Learn  bool // the policy's mix is the arrivals so far, not the whole pod list
	Placer score.Options
}

// Play places each arrival on the policy's best node, or rejects it if it fits on no node.
func (s *Script) Play(policy Policy, o Options) (*Run, error) {
	cluster, shapes, err := s.Load()
	if err != nil {
		return nil, err
	}
	mix := fragment.NewMix(cluster, fragment.MixOptions{})
	for i := 0; i < len(shapes) && !o.Learn; i++ {
		if err := mix.Add(shapes[i], 1); err != nil {
			return nil, err
		}
	}
	placer, err := score.NewPlacer(cluster, policy.Scorer(mix), o.Placer)
	if err != nil {
		return nil, err
	}

	assignments, placements := make([]Assignment, s.Arrivals), make([]fit.Placement, s.Arrivals)
	for _, e := range s.Events {
		shape := shapes[e.Pod]
		switch {
		case e.Leaves && assignments[e.Arrival].Node != Rejected:
			err = cluster.Release(placements[e.Arrival])
		case !e.Leaves:
			assignments[e.Arrival].Node = Rejected
			if pick, ok := placer.Best(shape); ok {
				assignments[e.Arrival] = Assignment{pick.Node.Index(), pick.GPUs.Devices}
				placements[e.Arrival], err = cluster.Place("", shape, pick)
			}
			if o.Learn && policy.Mix && err == nil {
				err = mix.Observe(shape)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("%s: pod %q: %w", policy.Name, s.Pods[e.Pod].Name, err)
		}
	}
	return &Run{assignments, cluster}, nil
}

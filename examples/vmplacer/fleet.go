package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/score"
)

// A fleet joins the program's own records to snug's model of them. One goroutine owns it.
type fleet struct {
	cluster *fit.Cluster
	placer  *score.Placer
	target  int

	hosts map[fit.NodeID]host
	vms   map[string]*vm // by the id that each was placed under

	clock      time.Time
	migrations map[string]migration // by the VM's id
}

func newFleet(hosts []host, target int) (*fleet, error) {
	f := &fleet{cluster: fit.NewCluster(), target: target, hosts: map[fit.NodeID]host{}, vms: map[string]*vm{}}
	f.clock, f.migrations = time.Time{}.Add(2*time.Hour), map[string]migration{}
	for _, h := range hosts {
		n, err := f.cluster.AddNode(fit.Node{Name: h.name, Capacity: h.capacity})
		if err != nil {
			return nil, err
		}
		f.hosts[n] = h
	}

	// The ceiling reads the larger of what is reserved and what was measured.
	limit := fit.Limit{Ceiling: target}
	if err := errors.Join(f.cluster.SetLimit(cpu, limit), f.cluster.SetLimit(ram, limit)); err != nil {
		return nil, err
	}

	// scoreHost depends only on the host and never changes, so the placer may cache it.
	scorer := score.Sum(score.MostAllocated(score.Weights{cpu: 1, ram: 1}), score.Func(f.scoreHost).NodeLocal())
	var err error
	if f.placer, err = score.NewPlacer(f.cluster, scorer, score.Options{}); err != nil {
		return nil, err
	}
	f.placer.SetFilter(fit.Filter{Allow: f.isLicensedFor})
	return f, nil
}

// scoreHost is the program's own scorer. It prefers the hosts that draw least power, and ranks the
// licensed hosts last.
func (f *fleet) scoreHost(_ fit.Shape, n fit.NodeID) int64 {
	if f.hosts[n].licensed {
		return 0
	}
	return 100 - f.hosts[n].watts/10
}

// isLicensedFor is the program's own filter, for both the placer and the planner.
func (f *fleet) isLicensedFor(s fit.Shape, n fit.NodeID) bool {
	request, _ := f.cluster.Request(s)
	return request.Labels["os"] != windows || f.hosts[n].licensed
}

// compileShape returns the shape of v with the given reservation. Equal requests share a shape, so
// the attribute that the filter reads goes in a label. The caller releases the shape with Forget
// after use: a placement holds its own reference.
func (f *fleet) compileShape(v *vm, reserve fit.Resources) (fit.Shape, error) {
	return f.cluster.Compile(fit.Request{Resources: reserve, Labels: map[string]string{"os": v.os}})
}

// startVM places a new VM, which reserves the full size of its flavor.
func (f *fleet) startVM(v *vm) error {
	shape, err := f.compileShape(v, v.flavor.size)
	if err != nil {
		return err
	}
	defer func() { _ = f.cluster.Forget(shape) }()

	pick, ok := f.placer.Best(shape)
	if !ok {
		// Explain applies only snug's rules, so the hosts that it reports as available are those that
		// the program's filter rejected.
		var why fit.Explanation
		f.cluster.Explain(&why, shape)
		return fmt.Errorf("%w: hosts without room: %d; with room but no licence: %d", fit.ErrNoFit, why.Nodes-why.Available, why.Available)
	}
	if _, err := f.cluster.Place(v.id, shape, pick); err != nil {
		return err
	}
	f.vms[v.id] = v
	return nil
}

func (f *fleet) vmOf(p fit.Placement) *vm {
	info, _ := f.cluster.Placement(p)
	return f.vms[info.ID]
}

// measureUsage simulates the agent on each host that reports measured usage. A VM's usage moves
// with it in a plan, and the rest of the host's usage stays.
func (f *fleet) measureUsage() error {
	for n := range f.cluster.Nodes() {
		used := fit.Resources{cpu: f.hosts[n].systemCPU, ram: 0}
		for p := range f.cluster.Placements(n) {
			if err := f.cluster.SetPlacementUsage(p, f.vmOf(p).usage); err != nil {
				return err
			}
			used[cpu] += f.vmOf(p).usage[cpu]
			used[ram] += f.vmOf(p).usage[ram]
		}
		if err := f.cluster.SetUsage(n, used); err != nil {
			return err
		}
	}
	return nil
}

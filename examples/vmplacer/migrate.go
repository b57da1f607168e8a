package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
)

// A migration is a VM being copied to another host. It holds capacity on both hosts until it
// completes.
type migration struct {
	copy fit.Placement
	done time.Time
}

// copySpeed is how fast the network copies a VM's memory, in MiB a second.
const copySpeed = 1024

func copyID(id string) string { return id + " (copy)" }

// executePlan executes a stepper's steps until it has finished, and powers the freed hosts off. The
// fleet may change meanwhile, because the stepper works from the current view.
func (f *fleet) executePlan(ctx context.Context, w io.Writer, plan *repack.Plan) error {
	stepper, err := repack.NewStepper(plan, repack.StepOptions{Control: repack.ControlDirect})
	if err != nil {
		return err
	}
	for finished := false; !finished; {
		steps, err := stepper.Next(ctx, repack.View{Cluster: f.cluster, Now: f.clock, Options: f.planOptions(), Status: f.placementStatus})
		if err != nil {
			return err
		}
		for _, step := range steps {
			if err := f.executeStep(w, step); err != nil {
				return err
			}
			finished = step.Action == repack.ActionFinished
		}
	}

	progress := stepper.Progress()
	for _, name := range progress.Freed {
		n, _ := f.cluster.LookupNode(name)
		if err := f.cluster.RemoveNode(n); err != nil {
			return err
		}
		fmt.Fprintf(w, "  goes off  %s (%d W)\n", name, f.hosts[n].watts)
		delete(f.hosts, n)
	}
	for _, failure := range progress.Setbacks {
		fmt.Fprintf(w, "  stays on  %v\n", failure)
	}
	return nil
}

// placementStatus tells the stepper that a VM and its copy are one workload, and that the copy
// must be complete before the VM leaves its host.
func (f *fleet) placementStatus(p fit.Placement) repack.Status {
	id := f.vmOf(p).id
	m := f.migrations[id]
	return repack.Status{Workload: id, Handover: true, Starting: m.copy == p && f.clock.Before(m.done)}
}

// executeStep is where a real placer would call its hypervisors.
func (f *fleet) executeStep(w io.Writer, step repack.Step) error {
	node, _ := f.cluster.LookupNode(step.Node)
	switch step.Action {
	case repack.ActionCordon, repack.ActionUncordon:
		return f.cluster.SetCordoned(node, step.Action == repack.ActionCordon)
	case repack.ActionCopy:
		fmt.Fprintf(w, "  %s  %-24v %s -> %s\n", f.clock.Format(time.TimeOnly), f.vms[step.ID], step.Node, step.To)
		return f.startCopy(step)
	case repack.ActionEvict:
		// Recording an id that is in use moves that placement, here to the host of its copy.
		info, _ := f.cluster.Placement(f.migrations[step.ID].copy)
		_, err := f.cluster.Record(step.ID, info.Shape, fit.Pick{Node: info.Node})
		return errors.Join(err, f.dropCopy(step.ID))
	case repack.ActionWithdraw:
		return f.dropCopy(step.ID)
	case repack.ActionWait:
		// The clock is simulated, so it advances to the next event.
		f.clock = step.Until
		for _, m := range f.migrations {
			if m.done.Before(f.clock) {
				f.clock = m.done
			}
		}
	}
	return nil
}

func (f *fleet) startCopy(step repack.Step) error {
	original, _ := f.cluster.LookupPlacement(step.ID)
	info, _ := f.cluster.Placement(original)
	to, _ := f.cluster.LookupNode(step.To)
	p, err := f.cluster.Place(copyID(step.ID), info.Shape, fit.Pick{Node: to})
	if err != nil {
		return err
	}
	v := f.vms[step.ID]
	f.vms[copyID(v.id)] = v
	f.migrations[v.id] = migration{p, f.clock.Add(time.Duration(1+v.usage[ram]/copySpeed) * time.Second)}
	return nil
}

func (f *fleet) dropCopy(id string) error {
	p := f.migrations[id].copy
	delete(f.migrations, id)
	delete(f.vms, copyID(id))
	return f.cluster.Release(p)
}
